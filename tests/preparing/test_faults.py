"""Whatever goes wrong, the folder holds the earlier store or the new one, and a rerun equals a clean run."""

import errno
import fcntl
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from logs_by_hand import assert_holds, criteo_rows, write_log

import ctrlab
from ctrlab.preparing import by_rows, chunks, drafts, folder, run
from ctrlab.store import manifest, records, token_files

OLD, NEW = criteo_rows(50), criteo_rows(300, seed=1)

# Forks a run for each step of `prepare` that changes the folder, kills it at that step, and reports what opens.
KILLER = """
import itertools, os, shutil, signal, sys, ctrlab
old, new, out = sys.argv[1:]
ctrlab.prepare(new, out + "-compiled", part_bytes=30_000)
for step in itertools.count():
    shutil.rmtree(out, ignore_errors=True)
    ctrlab.prepare(old, out, sparse="C1,C2")
    if not (child := os.fork()):
        steps = itertools.count()
        def hook(event, _):
            if event in ("os.rename", "os.mkdir", "os.rmdir") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        ctrlab.prepare(new, out, sparse="C1,C2", part_bytes=30_000)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    left = ctrlab.Store(out)
    again = ctrlab.prepare(new, out, sparse="C1,C2", part_bytes=30_000)
    print(len(left), left.fingerprint, again.fingerprint, len([name for name in os.listdir(out) if "lock" not in name]))
    if not os.WIFSIGNALED(status):
        break
"""


@pytest.fixture
def store(tmp_path):
    return ctrlab.prepare(write_log(tmp_path / "old", OLD), tmp_path / "store")


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "new", NEW)


@pytest.mark.slow
def test_a_kill_at_every_step(tmp_path, log):
    old = write_log(tmp_path / "old", OLD)
    clean = {
        str(len(s)): s.fingerprint for s in (ctrlab.prepare(f, tmp_path / "clean", sparse="C1,C2") for f in (old, log))
    }
    done = subprocess.run([sys.executable, "-c", KILLER, old, log, tmp_path / "out"], capture_output=True, text=True)
    outcomes = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 0 and len(outcomes) > 25 and {rows for rows, *_ in outcomes} == {"50", "300"}, done.stderr
    for rows, left, again, entries in outcomes:
        assert (left, again, entries) == (clean[rows], clean["300"], "2")


def test_a_rerun_keeps_finished_parts(tmp_path, store, monkeypatch):
    days = [write_log(tmp_path / f"day_{i}", NEW[100 * i : 100 * i + 100]) for i in range(3)]
    write_log(days[2], [*NEW[200:], ["oops"]])
    with pytest.raises(ctrlab.Error, match="day_2, line 101"):
        ctrlab.prepare(days, store.path, part_bytes=30_000)
    assert_holds(ctrlab.Store(store.path), OLD)

    write_log(days[2], NEW[200:])
    parsed = []
    monkeypatch.setattr(by_rows, "jobs_of", lambda part: parsed.extend(part.spans) or chunks.jobs_of(part))
    assert_holds(ctrlab.prepare(days, store.path, 2, part_bytes=30_000), NEW, 2)
    assert [span.source.path.name for span in parsed] == ["day_2"]


@pytest.mark.parametrize("name", ["rows-0.bin", "vocab/003.arrow", "part.json"])
@pytest.mark.parametrize("kept_size", [False, True])
def test_a_damaged_part_is_parsed_again(tmp_path, log, monkeypatch, name, kept_size):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(run, "Vocabularies", lambda *_, **__: 1 / 0)
        ctrlab.prepare(log, tmp_path / "store", threads=1)
    (file,) = (tmp_path / "store").glob(f"{folder.WORK}/part-*/{name}")
    content = file.read_bytes()
    file.write_bytes(content.replace(b"3", b"2") if kept_size else content[:100])
    assert_holds(ctrlab.prepare(log, tmp_path / "store"), NEW)


@pytest.mark.parametrize("room", [2_000, 30_000])
def test_a_full_disk(store, log, room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(ctrlab.Error, match="Free some disk space"):
            ctrlab.prepare(log, store.path, part_bytes=20_000, quiet=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert_holds(ctrlab.Store(store.path), OLD)
    assert_holds(ctrlab.prepare(log, store.path, part_bytes=20_000), NEW)


@pytest.mark.parametrize(("module", "step"), [(drafts, "write_at"), (run, "rewrite_part")])
def test_a_source_that_changes_during_the_run(store, log, monkeypatch, module, step):
    original = getattr(module, step)
    monkeypatch.setattr(module, step, lambda *args, **kwargs: write_log(log, NEW[:299]) and original(*args, **kwargs))
    with pytest.raises(ctrlab.Error, match="changed while"):
        ctrlab.prepare(log, store.path)
    assert_holds(ctrlab.Store(store.path), OLD)


def test_a_source_that_changes_afterwards(tmp_path, store):
    text = ctrlab.TextLog(tmp_path / "old", store.vocab)
    write_log(tmp_path / "old", OLD[:3])
    assert_holds(ctrlab.Store(store.path), OLD)
    with pytest.raises(ctrlab.Error, match="changed"):
        text[40:]


@pytest.mark.parametrize("name", ["rows.npy", "vocab/003.arrow"])
def test_a_cut_array(tmp_path, store, name):
    file = store.file.parent / name
    os.truncate(file, file.stat().st_size - 8)
    with pytest.raises(ctrlab.Error, match=f"{name} has .* damaged"):
        ctrlab.Store(store.path)
    assert_holds(ctrlab.prepare(tmp_path / "old", store.path), OLD)


@pytest.mark.slow
def test_two_runs_into_one_folder(store, log):
    with folder.claimed(store.path):
        done = subprocess.run(
            [sys.executable, "-m", "ctrlab", "prepare", log, "--out", store.path], capture_output=True, text=True
        )
    assert done.returncode == 1 and "another run" in done.stderr
    assert_holds(ctrlab.Store(store.path), OLD)


def test_other_files_are_left_alone(tmp_path, log):
    (tmp_path / "notes.txt").write_text("mine")
    for min_count in (1, 2):
        assert_holds(ctrlab.prepare(log, tmp_path, min_count), NEW, min_count)
    assert (tmp_path / "notes.txt").read_text() == "mine" and log.exists()
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(ctrlab.Error, match="another folder"):
        ctrlab.prepare(log, tmp_path)
    assert "web app" in (tmp_path / "manifest.json").read_text()


def test_a_store_from_a_later_release_is_refused(store):
    (store.path / "manifest.json").write_text(json.dumps(store.manifest | {"version": 3}))
    with pytest.raises(ctrlab.Error, match="Upgrade"):
        ctrlab.Store(store.path)


def test_a_store_of_format_1_opens(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("store-format-1.zip"), tmp_path)
    store = ctrlab.Store(tmp_path)
    assert_holds(store, OLD, 2, training=store.split("train")[:].row)
    assert [len(store.split(name)) for name in store.splits] == [40, 5, 5]


@pytest.mark.parametrize("opener", [ctrlab.Store, ctrlab.Vocab, ctrlab.verify])
@pytest.mark.parametrize(
    ("owner", "step"), [(manifest, "_vocab_fits"), (token_files.pa, "memory_map"), (records, "mapped")]
)
@pytest.mark.slow
def test_opening_while_a_run_commits(store, log, monkeypatch, opener, owner, step):
    original = getattr(owner, step)

    def commit_first(*args, **kwargs):
        monkeypatch.setattr(owner, step, original)
        ctrlab.prepare(log, store.path, sync=False)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, step, commit_first)
    opened = opener(store.path)
    current = ctrlab.Store(store.path)
    assert len(current) == len(NEW)  # the run has committed by now
    if opener is ctrlab.Store:
        assert_holds(opened, NEW)
    elif opener is ctrlab.Vocab:
        assert opened.fingerprint in (store.vocab.fingerprint, current.vocab.fingerprint)
    else:
        assert opened == ctrlab.verify(current)


def test_a_store_that_is_rebuilt_as_it_was_can_be_opened_throughout(tmp_path, store, monkeypatch):
    seen, write = [], manifest.write_manifest
    monkeypatch.setattr(manifest, "write_manifest", lambda *args: seen.append(ctrlab.Store(store.path)) or write(*args))
    rebuilt = ctrlab.prepare(tmp_path / "old", store.path, force=True)
    assert seen[0].file == store.file != rebuilt.file
    assert not store.file.exists()
    assert ctrlab.prepare(tmp_path / "old", store.path).file == rebuilt.file


@pytest.fixture
def synced(monkeypatch):
    """The inode of each file and folder that is forced to disk, in order."""
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    return inodes


def test_everything_is_on_the_disk_before_the_manifest_names_it(tmp_path, log, synced):
    store = ctrlab.prepare(log, tmp_path / "store", split="8:1:1", split_by="row")
    data = [*store.file.parent.rglob("*"), store.file.parent, store.path, tmp_path]
    assert set(synced[:-2]) == {path.stat().st_ino for path in data}
    assert synced[-2:] == [path.stat().st_ino for path in (store.path / "manifest.json", store.path)]


def test_without_sync_nothing_is_forced_until_the_store_is_reused_with_it(tmp_path, log, synced):
    store = ctrlab.prepare(log, tmp_path / "store", sync=False)
    inode = store.file.stat().st_ino
    assert synced == []
    assert ctrlab.prepare(log, store.path).file.stat().st_ino == inode
    assert {inode, (store.path / "manifest.json").stat().st_ino} <= set(synced)


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("call", ["posix_fallocate", "fsync"])
@pytest.mark.parametrize("code", [errno.EOPNOTSUPP, errno.EINVAL])
def test_a_file_system_that_declines_a_call(tmp_path, log, monkeypatch, call, code):
    monkeypatch.setattr(os, call, failing(code), raising=False)
    store = ctrlab.prepare(log, tmp_path / "store", part_bytes=30_000)
    assert_holds(store, NEW)
    assert ctrlab.verify(store).every_byte


def test_a_disk_that_fails_to_sync_keeps_the_earlier_store(store, log, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(ctrlab.Error, match="Free some disk space"):
        ctrlab.prepare(log, store.path)
    assert_holds(ctrlab.Store(store.path), OLD)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(tmp_path, log, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", failing(code))
    with pytest.warns(ctrlab.DataWarning, match="has no locks"):
        assert_holds(ctrlab.prepare(log, tmp_path / "store"), NEW)


def test_windows_is_told_at_the_start(tmp_path, log, monkeypatch):
    monkeypatch.delattr(os, "pwrite")
    with pytest.raises(ctrlab.Error, match="WSL"):
        ctrlab.prepare(log, tmp_path / "store")
    assert not (tmp_path / "store").exists()
