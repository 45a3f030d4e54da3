"""However a log is cut into files, formats, parts and chunks, it gives one store, and errors name the right place."""

import bz2
import gzip
import itertools
import json
import resource
import shutil
import threading
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs_by_hand import plain_vocabulary

import ctrlab
from ctrlab.logs import detect_layout, parser
from ctrlab.preparing import by_rows, chunks, pages, rewrite, run
from ctrlab.preparing.tasks import SharedJobs, on_threads

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

NAMES = ["label", "price", "shop", "ad"]
OPTIONS = {"dense": "price", "sync": False, "quiet": True}
FORMATS = ["tsv", "tsv", "tsv", "crlf", "unended", "blank", "reordered", "csv", "gz", "bz2", "parquet"]
ROWS = [[str(n % 2), str(n), f"s{n * n % 7}", f"a-long-token-{n * n % 31}" if n % 5 else ""] for n in range(90)]
BAD_ROW = ["7", "1", "s0", "a"]


def write(path, rows, form):
    """Returns the line of each row."""
    if form == "parquet":
        columns = {name: pa.array([row[i] for row in rows], pa.string()) for i, name in enumerate(NAMES)}
        pq.write_table(pa.table(columns), path, row_group_size=7)
        return list(range(1, len(rows) + 1))
    table = [row[::-1] if form == "reordered" else row for row in [NAMES, *rows]]
    end = {"crlf": "\r\n", "blank": "\n \t\n"}.get(form, "\n")
    text = "".join(("," if form == "csv" else "\t").join(row) + end for row in table).encode()
    change = {"gz": gzip.compress, "bz2": bz2.compress, "unended": lambda text: text[:-1]}.get(form, bytes)
    path.write_bytes(change(text))
    return [1 + number * end.count("\n") for number in range(1, len(table))]


@st.composite
def cuttings(draw):
    ends = sorted(draw(st.lists(st.integers(0, len(ROWS)), max_size=8)))
    spans = list(itertools.pairwise([0, *ends, len(ROWS)]))
    return {
        "files": [(start, stop, draw(st.sampled_from(FORMATS))) for start, stop in spans],
        "chunk_bytes": draw(st.sampled_from([20, 300, 1 << 16])),
        "work": {"threads": draw(st.integers(1, 4)), "part_bytes": draw(st.sampled_from([333, 1500, 1 << 30]))},
    }


@pytest.fixture
def cut(tmp_path, monkeypatch):
    """Writes the rows as a cutting says. Returns the files that have rows, and each row's file and line."""

    def written(cutting, rows=ROWS):
        monkeypatch.setattr(parser, "CHUNK_BYTES", cutting["chunk_bytes"])
        shutil.rmtree(tmp_path)
        (tmp_path / "log").mkdir(parents=True)
        places = []
        for number, (start, stop, form) in enumerate(cutting["files"]):
            path = tmp_path / "log" / f"day_{number}"
            places += [(str(path), line) for line in write(path, rows[start:stop], form)]
        return list(dict.fromkeys(file for file, _ in places)), places

    return written


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    write(folder / "log", ROWS, "tsv")
    return ctrlab.prepare(folder / "log", folder / "store", threads=1, **OPTIONS)


def assert_is_plainly(store, rows, counted):
    assert store[:].dense[:, 0].tolist() == [float(row[1]) for row in rows]
    for column, field in enumerate((2, 3)):
        ids = plain_vocabulary([row[field] for row in counted])
        assert store[:].sparse[:, column].tolist() == [ids.get(row[field], 1) for row in rows]


def test_one_file_gives_the_store_of_the_first_release(whole):
    assert_is_plainly(whole, ROWS, ROWS)
    assert whole.fingerprint == "154dbea4cc8898c7"


@settings(max_examples=30)
@given(cuttings())
def test_any_cutting_gives_the_store_of_one_file(tmp_path, cut, whole, cutting):
    files, places = cut(cutting)
    options = OPTIONS | {"sparse": "shop,ad"}
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", **options, **cutting["work"])
    assert store.manifest["file_rows"] == [sum(file == place for place, _ in places) for file in files]
    assert store.fingerprint == whole.fingerprint
    assert store.manifest["crc32"] == whole.manifest["crc32"]
    assert ctrlab.prepare(tmp_path / "log", tmp_path / "store", **options).file.samefile(store.file)


@settings(max_examples=30)
@given(cuttings(), st.sets(st.integers(0, len(ROWS) - 1), min_size=1, max_size=4))
def test_bad_rows_are_placed_and_a_split_by_file_leaves_them_out(tmp_path, cut, cutting, bad):
    files, places = cut(cutting, [BAD_ROW if number in bad else row for number, row in enumerate(ROWS)])
    options = OPTIONS | cutting["work"] | {"sparse": "shop,ad"}
    file, line = places[min(bad)]
    with pytest.raises(ctrlab.DataError, match=f"^{file}, (line|row) {line}: column label"):
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", **options)

    good = [number for number in range(len(ROWS)) if number not in bad]
    half = len(files) // 2
    training = [number for number in good if places[number][0] in files[:half]]
    if 0 < len(training) < len(good):
        options |= {"split": (half, len(files) - half), "split_by": "file"}
    else:
        training = good
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", on_bad_row="skip", **options)
    listed = map(json.loads, store.file.with_name("bad_rows.jsonl").read_text().splitlines())
    assert [(row["file"], row["line"]) for row in listed] == [places[number] for number in sorted(bad)]
    assert_is_plainly(store, [ROWS[number] for number in good], [ROWS[number] for number in training])
    assert not store.splits or len(store.split("train")) == len(training)


@settings(max_examples=10)
@given(cuttings(), st.integers(1, 3))
def test_extending_counts_each_file_once_wherever_the_counted_ones_stand(tmp_path, cut, whole, cutting, step):
    files, _ = cut(cutting)
    options = OPTIONS | cutting["work"] | {"sparse": "shop,ad"}
    base = ctrlab.prepare(files[::step], tmp_path / "base", **options)
    store = ctrlab.prepare(files, tmp_path / "store", vocab=base, extend=True, **options)
    for name, column in store.vocab.items():
        expected = whole.vocab[name]
        assert column.counts[column.encode(expected.tokens[2:])].tolist() == expected.counts[2:].tolist()


@settings(max_examples=10)
@given(cuttings(), st.integers(0, 3))
def test_a_stopped_run_goes_on_with_other_threads(tmp_path, cut, whole, monkeypatch, cutting, finished):
    cut(cutting)
    options = OPTIONS | {"sparse": "shop,ad", "part_bytes": 333}
    begun = []

    def stopping(part):
        if len(begun) == finished:
            raise KeyboardInterrupt
        begun.append(part.folder)
        return chunks.jobs_of(part)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(by_rows, "jobs_of", stopping)
        patch.setattr(run, "Vocabularies", mock.Mock(side_effect=KeyboardInterrupt))  # for a log of fewer parts
        ctrlab.prepare(tmp_path / "log", tmp_path / "store", threads=1, **options)
    again = []
    with monkeypatch.context() as patch:
        patch.setattr(by_rows, "jobs_of", lambda part: again.append(part.folder) or chunks.jobs_of(part))
        store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", threads=3, **options)
    assert store.fingerprint == whole.fingerprint
    assert not set(begun) & set(again)


def test_more_files_than_may_be_open_are_one_part_and_one_chunk(tmp_path, monkeypatch):
    rows = [[str(n % 2), str(n), "s", f"a{n}"] for n in range(600)]
    (tmp_path / "log").mkdir()
    for number in range(300):
        write(tmp_path / "log" / f"day_{number}", rows[2 * number : 2 * number + 2], "gz" if number % 2 else "tsv")
    jobs = []
    monkeypatch.setattr(by_rows, "jobs_of", lambda part: jobs.extend(chunks.jobs_of(part)) or jobs)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", **OPTIONS)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert len(jobs) == 1
    assert_is_plainly(store, rows, rows)
    assert ctrlab.verify(store).every_byte


def test_a_long_log_with_a_given_layout_may_have_an_empty_file(tmp_path, whole, monkeypatch):
    monkeypatch.setattr("ctrlab.preparing.cutting.PART_BYTES", 0)
    files = [tmp_path / "full", tmp_path / "empty"]
    write(files[0], ROWS, "tsv")
    files[1].touch()
    layout = detect_layout(files[0], dense="price")
    assert ctrlab.prepare(files, tmp_path / "store", layout=layout, sync=False).fingerprint == whole.fingerprint


def test_compressed_files_that_are_a_part_each_are_parsed_at_once(tmp_path, cut, whole, monkeypatch):
    cut({"chunk_bytes": 300, "files": [(0, 45, "gz"), (45, 90, "bz2")]})
    both_begun = threading.Barrier(2, timeout=20)
    monkeypatch.setattr(by_rows, "jobs_of", lambda part: (both_begun.wait(), chunks.jobs_of(part))[1])
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", threads=4, part_bytes=300, **OPTIONS)
    assert store.fingerprint == whole.fingerprint


@pytest.mark.parametrize("form", ["tsv", "gz", "parquet"])
def test_a_grown_file_is_known_among_many(tmp_path, cut, form):
    files, _ = cut({"chunk_bytes": 1 << 16, "files": [(start, start + 40, form) for start in range(10)]})
    base = ctrlab.prepare(files, tmp_path / "base", **OPTIONS)
    write(tmp_path / "grown", ROWS[9:], form)
    with pytest.warns(ctrlab.DataWarning, match="same rows as the day_9"):
        ctrlab.prepare(tmp_path / "grown", tmp_path / "store", vocab=base, extend=True, **OPTIONS)


def test_jobs_are_read_at_once_and_a_single_one_is_shared():
    """Each barrier opens only if two threads are at it together."""
    both_read = threading.Barrier(2, timeout=20)
    both_work = threading.Barrier(2, timeout=20)
    seen = []

    def job():
        yield both_read.wait() + 1

    on_threads(seen.extend, SharedJobs([job(), job()]), 2)
    on_threads(lambda items: seen.extend(item for item in items if both_work.wait() >= 0), SharedJobs([iter("ab")]), 2)
    assert sorted(place for place, _ in seen) == [(0, 0), (0, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize("declined", [False, True])
@pytest.mark.parametrize(("offset", "size"), [(pages.HUGE_PAGE, pages.HUGE_PAGE), (5004, 9000)])
def test_rows_are_written_while_another_thread_has_the_turn(tmp_path, monkeypatch, declined, offset, size):
    if declined:
        monkeypatch.setattr(pages, "_advise", lambda *_: False)
    words = np.arange(size // 4, dtype=np.int32)
    path = tmp_path / "rows"
    path.write_bytes(b"x" * (offset + size + 8))
    with open(path, "r+b") as file:
        writer = pages.PageWriter(file.fileno(), may_map=True)
        writer._turn.acquire()
        release = threading.Timer(0.05, writer._turn.release)
        release.start()
        writer.write(words, offset)
        release.join()
    assert path.read_bytes() == b"x" * offset + words.tobytes() + b"x" * 8


@given(st.integers(1, 20), st.integers(0, 9), st.integers(1, 300))
def test_records_are_the_columns_transposed(width, start, rows):
    block = np.arange(width * (start + rows + 3), dtype=np.int32).reshape(width, -1)
    records = np.empty((rows, width), np.int32)
    rewrite._transpose(block, start, records)
    assert np.array_equal(records, block.T[start : start + rows])
