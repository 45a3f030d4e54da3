"""A changed byte never crashes the interpreter, `verify` finds it, and `prepare` mends it."""

import json
import os
import shutil
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs_by_hand import assert_holds, criteo_rows, write_log

import ctrlab
from ctrlab.preparing import pages, verifying
from ctrlab.store import checksums, manifest

pytestmark = pytest.mark.filterwarnings("ignore:.*without checksums", "ignore::DeprecationWarning")

ROWS = criteo_rows(50)
STRIDE = int(os.environ.get("CTRLAB_DAMAGE_STRIDE", 7))  # 1 changes every byte, in a few minutes
FILES = ["manifest.json", "rows.npy", "val.npy", "vocab/000.arrow", "vocab/000.rare.arrow", "bad_rows.jsonl"]


def prepare(tmp_path, **options):
    log = tmp_path / "log"
    if not log.exists():
        write_log(log, [*ROWS, ["oops"]])
    options = {"split": "8:1:1", "split_by": "row", "dense": "I1", "sparse": "C1", **options}
    with pytest.warns(ctrlab.DataWarning, match="skipped 1"):
        return ctrlab.prepare(log, tmp_path / "store", 2, on_bad_row="skip", quiet=True, sync=False, **options)


def without_checksums(store):
    """As the first release wrote it."""
    kept = {key: value for key, value in store.manifest.items() if key not in ("crc32", "manifest_crc32", "beginnings")}
    (store.path / "manifest.json").write_text(json.dumps(kept, indent=1))
    return ctrlab.Store(store.path)


def file_of(store, name):
    return store.path / name if name == "manifest.json" else store.file.parent / name


@contextmanager
def changed(file, position, bits):
    def flip():
        with open(file, "r+b") as opened:
            (byte,) = os.pread(opened.fileno(), 1, position)
            os.pwrite(opened.fileno(), bytes([byte ^ bits]), position)

    flip()
    try:
        yield
    finally:
        flip()


def each_change(file):
    for position in range(0, file.stat().st_size, STRIDE):
        for bits in (0x01, 0x40 << position % 2):
            with changed(file, position, bits):
                yield position


def read_all(path):
    """Through every compiled loop that takes something from a store."""
    store = ctrlab.Store(path)
    found = [store[:].sparse.tolist(), store[:].dense.tobytes()]
    for name in store.splits:
        split = store.split(name)
        split.will_read([(0, len(split))])
        found.append(split[:].row.tolist())
    for column in store.vocab.values():
        found += [column.encode([row[14] for row in ROWS]).tolist(), column.decode(range(len(column)))]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_any_changed_byte_is_found(tmp_path, name):
    store = prepare(tmp_path)
    for _ in each_change(file_of(store, name)):
        with suppress(ctrlab.DataError):
            read_all(store.path)
        with pytest.raises(ctrlab.DataError, match="ctrlab prepare"):
            ctrlab.verify(store.path, 1, quiet=True)
    assert ctrlab.verify(store.path).every_byte


@pytest.mark.slow
@pytest.mark.parametrize(("name", "split_by"), [("manifest.json", "time"), *((name, "row") for name in FILES[:5])])
def test_without_checksums_a_changed_byte_is_found_if_it_changes_a_row_or_a_token(tmp_path, name, split_by):
    store = without_checksums(prepare(tmp_path, split_by=split_by))
    sound = read_all(store.path)
    for position in each_change(file_of(store, name)):
        with suppress(ctrlab.DataError):
            read_all(store.path)
        with suppress(ctrlab.DataError):
            ctrlab.verify(store.path, 1, quiet=True)
            assert read_all(store.path) == sound, position


@pytest.mark.parametrize("entry", [{"start": 10**12}, {"start": 41}, {"rows": 6}, {"rows": -5}, {"start": 40.0}])
def test_a_split_that_does_not_fit_is_refused_on_opening(tmp_path, entry):
    store = without_checksums(prepare(tmp_path, split_by="time"))
    store.manifest["splits"]["val"] |= entry
    (store.path / "manifest.json").write_text(json.dumps(store.manifest))
    with pytest.raises(ctrlab.DataError, match="contradicts itself"):
        ctrlab.Store(store.path)


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("extend", [True, False])
def test_a_damaged_vocabulary_is_not_passed_on(tmp_path, has_checksums, extend):
    store = prepare(tmp_path) if has_checksums else without_checksums(prepare(tmp_path))
    file = file_of(store, "vocab/000.arrow")
    offsets = store.vocab["C1"].tokens.buffers()[1].to_pybytes()
    log = write_log(tmp_path / "next", ROWS[::-1])
    with changed(file, file.read_bytes().index(offsets) + 3 * 8 + 4, 0x01):
        with pytest.raises(ctrlab.DataError, match=r"000\.arrow"):
            ctrlab.prepare(log, tmp_path / "other", vocab=store.path, extend=extend, sparse="C1")
        with pytest.raises(ctrlab.DataError, match=r"000\.arrow"):
            ctrlab.TextLog(log, store.path, sparse="C1")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("position", [15, -3])
def test_a_damaged_store_is_not_reused(tmp_path, name, position):
    store = prepare(tmp_path)
    sound = read_all(store.path)
    content = bytearray(file_of(store, name).read_bytes())
    content[position] ^= 1
    file_of(store, name).write_bytes(content)
    assert ctrlab.verify(prepare(tmp_path)).every_byte
    assert read_all(store.path) == sound


def test_a_store_that_lacks_its_files_rows_is_reused(tmp_path):
    store = prepare(tmp_path)
    older = {key: value for key, value in store.manifest.items() if key not in ("file_rows", "manifest_crc32")}
    manifest.write_manifest(store.path, older, sync=False)
    assert "file_rows" not in prepare(tmp_path).manifest
    assert prepare(tmp_path, force=True).manifest["file_rows"] == [len(ROWS)]


def test_a_manifest_of_many_files_is_not_indented_and_is_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "_MOST_SOURCES_INDENTED", 0)
    store = prepare(tmp_path)
    file = file_of(store, "manifest.json")
    others = {key: value for key, value in store.manifest.items() if key != "manifest_crc32"}
    assert file.read_text() == json.dumps(others | {"manifest_crc32": zlib.crc32(json.dumps(others).encode())})
    for _ in each_change(file):
        with pytest.raises(ctrlab.DataError, match="ctrlab prepare"):
            ctrlab.verify(store.path, 1, quiet=True)


@pytest.mark.parametrize("later_ns", [0, 10**9])
def test_a_large_store_is_read_before_reuse_only_if_it_was_touched(tmp_path, monkeypatch, later_ns):
    monkeypatch.setattr(verifying, "_SMALL_STORE", 0)
    store = prepare(tmp_path)
    store.file.write_bytes(store.file.read_bytes()[:-1] + b"\x01")
    modified = (store.path / "manifest.json").stat().st_mtime_ns + later_ns
    os.utime(store.file, ns=(modified, modified))
    assert (prepare(tmp_path).file != store.file) == bool(later_ns)
    assert ctrlab.verify(prepare(tmp_path, force=True)).every_byte


def test_checksums_are_zlibs_however_the_work_is_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "HUGE_PAGE", 1024)
    monkeypatch.setattr(verifying, "_PIECE_BYTES", 1000)
    store = ctrlab.prepare(write_log(tmp_path / "log", ROWS), tmp_path / "store", threads=3, part_bytes=5000)
    assert_holds(store, ROWS)
    files = {name: file_of(store, name).read_bytes() for name in store.manifest["files"]}
    assert store.manifest["crc32"] == {name: zlib.crc32(content) for name, content in files.items()}
    total = sum(map(len, files.values())) + file_of(store, "manifest.json").stat().st_size
    assert ctrlab.verify(store, 3) == (len(files) + 1, total, True)


@given(st.lists(st.binary(), min_size=1), st.randoms())
def test_pieces_join_in_any_order(stretches, random):
    offsets = np.cumsum([0, *map(len, stretches)]).tolist()
    pieces = [checksums.Piece(at, len(some), zlib.crc32(some)) for at, some in zip(offsets, stretches, strict=False)]
    random.shuffle(pieces)
    assert checksums.joined(pieces) == (0, offsets[-1], zlib.crc32(b"".join(stretches)))


def test_a_frozen_store_without_checksums_is_verified_in_part(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("store-format-1.zip"), tmp_path)
    with pytest.warns(ctrlab.DataWarning, match="written without checksums"):
        assert not ctrlab.verify(tmp_path).every_byte
    with changed(ctrlab.Store(tmp_path).file, 1000, 0x01), pytest.raises(ctrlab.DataError, match=r"rows\.npy"):
        ctrlab.verify(tmp_path)


def test_a_frozen_store_with_checksums(tmp_path):
    """It is of ROWS with `min_count=2, split="8:1:1", split_by="row"`. Never write it again."""
    shutil.unpack_archive(Path(__file__).with_name("store-format-1-checksums.zip"), tmp_path / "store")
    store = ctrlab.Store(tmp_path / "store")
    assert_holds(store, ROWS, 2, training=store.split("train")[:].row)
    assert ctrlab.verify(store).every_byte
    grown = write_log(tmp_path / "grown", [*ROWS, ROWS[0]])
    with pytest.warns(ctrlab.DataWarning, match="begins with the same rows"):
        ctrlab.prepare(grown, tmp_path / "more", vocab=store, extend=True)
