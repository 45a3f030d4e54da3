import gzip
import os
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctrlab
from ctrlab.logs import detect_layout, line_index, lines, segments, write_segments

texts = st.lists(st.sampled_from(["a", "é点", "\n", "\r\n", "\t", "x" * 70]), max_size=60).map(
    lambda p: "".join(p).encode()
)


def plain_lines(text):
    return [line + b"\n" for line in text.split(b"\n")[:-1]] + [line for line in text.split(b"\n")[-1:] if line]


@given(texts, st.sampled_from([1, 7, 64, 1 << 20]))
def test_index_has_every_line_start(tmp_path, monkeypatch, text, task_bytes):
    monkeypatch.setattr(lines, "_TASK_BYTES", task_bytes)
    (tmp_path / "log").write_bytes(text)
    index = line_index(tmp_path / "log", tmp_path / "index.npy")
    assert index.dtype == np.int64
    assert index.tolist() == np.cumsum([0, *map(len, plain_lines(text))])[:-1].tolist()


def test_index_is_reused_until_the_text_or_the_index_changes(tmp_path):
    log, cache = tmp_path / "log", tmp_path / "index.npy"
    log.write_bytes(b"ab\ncd\n" * 50_000)
    assert isinstance(line_index(log, cache), np.memmap)
    built = cache.stat().st_ino
    assert len(line_index(log, cache)) == 100_000 and cache.stat().st_ino == built

    before = log.stat()
    with open(log, "r+b") as file:  # in the middle, with the same size and the same mtime
        file.seek(150_002)
        file.write(b"_")
    os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(line_index(log, cache)) == 99_999

    np.save(cache, np.arange(5))
    assert len(line_index(log, cache)) == 99_999


def test_offsets_pass_four_gigabytes(tmp_path):
    start = 2**32 + 5
    with open(tmp_path / "log", "wb") as file:
        file.seek(start)
        file.write(b"a\nbc\nd")
    assert np.concatenate(list(lines.line_starts(tmp_path / "log", start=start))).tolist() == [
        start,
        start + 2,
        start + 5,
    ]


@given(texts, st.integers(1, 9), st.sampled_from([1, 5, 100]))
def test_segments_are_runs_of_lines(tmp_path, monkeypatch, text, size, read_bytes):
    monkeypatch.setattr(sys.modules[segments.__module__], "_READ_BYTES", read_bytes)
    (tmp_path / "log").write_bytes(text)
    every = plain_lines(text)
    expected = [every[at : at + size] for at in range(0, len(every), size)]
    found = segments(tmp_path / "log", size)
    assert [(text[start:stop], count) for start, stop, count in found] == [
        (b"".join(run), len(run)) for run in expected
    ]
    files = write_segments(tmp_path / "log", tmp_path / "out", size)
    assert [file.read_bytes() for file in files] == [b"".join(run) for run in expected]
    assert set((tmp_path / "out").iterdir()) == set(files)  # nothing stays of earlier examples


def test_what_has_no_offsets_is_refused(tmp_path):
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"a\nb\n"))
    with pytest.raises(ctrlab.Error, match="compressed"):
        line_index(tmp_path / "log.gz")
    (tmp_path / "log").write_bytes(b"a\n")
    with pytest.raises(ctrlab.Error, match="over the text"):
        line_index(tmp_path / "log", tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == b"a\n"


def test_paths_and_counts_as_users_type_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert ctrlab.synth("~/log", rows=1e3, seed=1.0, threads=2.0) == tmp_path / "home/log"
    assert len(line_index("~/log", "~/index.npy")) == len(np.load("home/index.npy")) == 1000
    assert [segment.lines for segment in segments("~/log", 6e2)] == [600, 400]
    assert write_segments("~/log", "~/cut", 1e3) == [tmp_path / "home/cut/segment_0.txt"]
    assert detect_layout("~/log").is_criteo
    with pytest.raises(ctrlab.DataError, match="no such file"):
        detect_layout("~/absent")

    mistakes = [
        ("URL", lambda: ctrlab.synth("s3://bucket/log", 5)),
        ("URL", lambda: line_index("~/log", "s3://bucket/index.npy")),
        ("URL", lambda: write_segments("~/log", "gs://bucket/cut")),
        ("is a folder", lambda: ctrlab.synth("home", 5)),
        ("is a folder", lambda: line_index("~/log", "home")),
        ("rows must be a whole number", lambda: ctrlab.synth("log", 2.5)),
        ("lines must be 1 or more", lambda: segments("~/log", 0)),
        ("lines must be a whole number", lambda: write_segments("~/log", "cut", "5")),
    ]
    for cause, mistake in mistakes:
        with pytest.raises(ctrlab.UsageError, match=cause):
            mistake()
    assert os.listdir() == ["home"]


def test_a_failed_cut_leaves_the_earlier_one_and_a_killed_one_leaves_nothing_for_long(tmp_path, monkeypatch):
    log, out = tmp_path / "log", tmp_path / "out"
    log.write_bytes(b"a\nb\nc\n")
    files = write_segments(log, out, 2)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules[segments.__module__], "fingerprint", lambda path: {"bytes": 0, "mtime_ns": 0})
        with pytest.raises(ctrlab.DataError, match="changed while"):
            write_segments(log, out, 1)
    assert [file.read_bytes() for file in sorted(out.iterdir())] == [b"a\nb\n", b"c\n"]

    (out / ".segment_1.txt.0123abcd.partial").touch()
    assert write_segments(log, out, 2) == files == sorted(out.iterdir())
