import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs_by_hand import assert_holds, assert_same_rows, criteo_rows, plain_vocabulary, write_log

import ctrlab
from ctrlab.logs import Layout, parser

ROWS = criteo_rows(500)
tokens = st.text(st.characters(exclude_characters="\t\r\n", exclude_categories=["Cs"]), max_size=12)
tokens |= st.sampled_from(
    ["", "a", "a\0", "ffffffff", "FFFFFFFF", "00000000", "0", '"q"', "<unknown>", "x" * 300, "NA"]
)


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.tsv", ROWS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
@settings(max_examples=25)
@given(st.lists(tokens, min_size=1, max_size=60), st.integers(1, 3), st.integers(1, 3), st.sampled_from([2000, 10**9]))
def test_any_tokens_however_the_work_is_divided(tmp_path, monkeypatch, some, min_count, threads, part_bytes):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 700)
    rows = [[*row[:20], token, *row[21:39], token] for row, token in zip(ROWS, some + some[::2], strict=False)]
    log = write_log(tmp_path / "log", rows)
    store = ctrlab.prepare(log, tmp_path / "store", min_count, threads=threads, part_bytes=part_bytes, sync=False)
    assert_holds(store, rows, min_count)
    assert store.vocab["C7"].encode([row[20] for row in rows]).tolist() == store[:].sparse[:, 6].tolist()
    assert_same_rows(ctrlab.TextLog(log, store.vocab)[::-1], store[::-1])


@pytest.mark.parametrize("spelling", ["{:x}", "{:08d}", "user-{}-of-many"])
@pytest.mark.slow
def test_a_large_vocabulary_and_high_counts(tmp_path, spelling):
    numbers = np.random.default_rng(0).zipf(1.2, 450_000) % 10**8
    column = [spelling.format(number) for number in numbers.tolist()]
    (tmp_path / "log").write_text("\n".join(column))
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "s", layout=Layout.plain(False, (), ("c",)), part_bytes=2 << 20)
    ids = plain_vocabulary(column)
    assert store.vocab["c"].counts[3] > 2**15 and len(ids) > 2**15
    assert store[:].sparse[:, 0].tolist() == [ids[token] for token in column]


def test_the_fingerprint_follows_the_rows_alone(tmp_path, log):
    changed = [*ROWS[:250], [ROWS[250][0], "77", *ROWS[250][2:]], *ROWS[251:]]
    logs = [log, write_log(tmp_path / "commas", ROWS, ","), write_log(tmp_path / "changed", changed)]
    first, same, other = (
        ctrlab.prepare(each, tmp_path / "s", part_bytes=50_000 - i).fingerprint for i, each in enumerate(logs)
    )
    assert first == same != other


@pytest.mark.parametrize("split_by", ["time", "segment", "row"])
@pytest.mark.filterwarnings("ignore:seed has no effect")
def test_splits_count_training_rows_only(tmp_path, log, split_by):
    store = ctrlab.prepare(log, tmp_path / "store", 2, split="8:1:1", split_by=split_by, part_bytes=30_000)
    train, val, test = (store.split(name)[:] for name in ("train", "val", "test"))
    assert [len(part.row) for part in (train, val, test)] == [400, 50, 50]
    assert sorted([*train.row, *val.row, *test.row]) == list(range(500))
    assert (test.row.tolist() == list(range(450, 500))) == (split_by == "time")
    assert (set(np.bincount(val.row // 5)) <= {0, 5}) == (split_by != "row")
    assert_holds(store, ROWS, 2, training=train.row)
    assert_same_rows(val, store.take(val.row))
    assert_same_rows(pickle.loads(pickle.dumps(store.split("val")))[:], val)
    other = ctrlab.prepare(log, tmp_path / "other", split=(0.8, 0.1, 0.1), split_by=split_by, seed=1)
    assert (other.split("val")[:].row.tolist() == val.row.tolist()) == (split_by == "time")


def test_a_short_last_segment_and_a_split_by_file(tmp_path, log):
    store = ctrlab.prepare(log, tmp_path / "a", split="1:1", split_by="segment", segment_rows=33)
    assert sorted(row for name in store.splits for row in store.split(name)[:].row) == list(range(500))
    days = [write_log(tmp_path / f"day_{i}", rows) for i, rows in enumerate([ROWS[:90], ROWS[90:400], ROWS[400:]])]
    store = ctrlab.prepare(days, tmp_path / "b", split="2:0.5:0.5", split_by="file")
    assert [len(store.split(name)) for name in store.splits] == [400, 50, 50]


def test_a_split_has_no_other_split_in_it(tmp_path, log):
    val = ctrlab.prepare(log, tmp_path / "store", split="8:1:1").split("val")
    for view in (val, pickle.loads(pickle.dumps(val))):
        with pytest.raises(ctrlab.UsageError, match="none of its rows is in 'train'"):
            view.split("train")
        assert view.splits == ["train", "val", "test"]
        assert_same_rows(view.split("val")[:], val[:])


def test_opening_parses_no_python_source_which_can_fail_on_threads(tmp_path, log, monkeypatch):
    def fail(_):
        raise SystemError("AST constructor recursion depth mismatch")

    store = ctrlab.prepare(log, tmp_path / "store", split="8:1:1", split_by="row")
    expected = store.split("val")[:]
    with monkeypatch.context() as patch:
        patch.setattr("ast.literal_eval", fail)
        assert_same_rows(ctrlab.Store(store.path).split("val")[:], expected)
        for _ in ("built", "cached"):
            assert len(ctrlab.logs.line_index(log, tmp_path / "index.npy")) == len(store)


def test_reading_a_store(tmp_path, log):
    store = ctrlab.prepare(log, tmp_path / "store")
    for source in (store, ctrlab.TextLog(log, store.vocab)):
        assert_same_rows(source.take([499, 0, 0]), store.take([-1, 0, -500]))
        assert source[7:7].sparse.shape == (0, 26) and source[490:600].row.tolist() == list(range(490, 500))
        assert [field.dtype for field in source[:2]] == [np.float32, np.float32, np.int32, np.int64]
        assert_same_rows(pickle.loads(pickle.dumps(source))[:], store[:])
        assert len(pickle.dumps(source)) < 3000
        for outside in ([500], [-501], [1.5], [True]):
            with pytest.raises(ctrlab.Error):
                source.take(outside)
    assert (np.load(store.file)["sparse"] == store[:].sparse).all()
    assert pd.read_feather(store.vocab.folder / "vocab/000.arrow")["count"].sum() == 500
    with pytest.raises(ctrlab.Error, match="--split"):
        store.split("train")


def test_work_is_reused_only_for_the_same_log_and_settings(tmp_path, log):
    first = ctrlab.prepare(log, tmp_path / "store")
    written = first.file.stat().st_mtime_ns
    assert ctrlab.prepare(log, tmp_path / "store", threads=1).file.stat().st_mtime_ns == written
    assert_holds(ctrlab.prepare(log, tmp_path / "store", 3), ROWS, 3)
    assert_holds(ctrlab.prepare(write_log(log, ROWS[::-1]), tmp_path / "store", 3), ROWS[::-1], 3)
    assert_holds(first, ROWS)  # an open store outlives its replacement


BAD = {
    "column I3 (position 3): 'abc' is not a number": (3, "abc"),
    "column I13 (position 13): '1e39' is too large": (13, "1e39"),
    "column label (position 0): a label is 0 or 1, not '2'": (0, "2"),
    "column label (position 0): a label is 0 or 1, not empty": (0, ""),
    "the line has 41 fields, not 40": (20, "a\tb"),
}


@pytest.mark.parametrize("cause", BAD)
@pytest.mark.parametrize("line", [1, 371])
def test_the_first_bad_row_is_reported_and_leaves_no_store(tmp_path, monkeypatch, cause, line):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 3000)
    rows = [list(row) for row in ROWS]
    for row in (rows[line - 1], rows[line + 12]):
        row[BAD[cause][0]] = BAD[cause][1]
    log = write_log(tmp_path / "log.tsv", rows)
    with pytest.raises(ctrlab.Error) as caught:
        ctrlab.prepare(log, tmp_path / "store", part_bytes=40_000)
    assert f"log.tsv, line {line}: {cause}" in str(caught.value)
    with pytest.raises(ctrlab.Error, match="not a prepared store"):
        ctrlab.Store(tmp_path / "store")
    with pytest.raises(ctrlab.Error) as caught:
        ctrlab.TextLog(log, ctrlab.prepare(write_log(tmp_path / "good", ROWS), tmp_path / "vocab"))[:]
    assert f"log.tsv, line {line}: {cause}" in str(caught.value)


def test_skipped_rows_are_saved_with_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(parser, "CHUNK_BYTES", 3000)
    log = write_log(tmp_path / "log", [*ROWS[:100], ["oops"], [""], *ROWS[100:450], ["7", *ROWS[0][1:]], *ROWS[450:]])
    log.write_bytes(log.read_bytes() + b"\t".join([b"0"] * 39 + [b"caf\xe9"]))
    with pytest.warns(ctrlab.DataWarning, match="skipped 3 bad rows"):
        store = ctrlab.prepare(log, tmp_path / "store", on_bad_row="skip", part_bytes=40_000)
    assert_holds(store, ROWS)
    saved = [json.loads(line) for line in store.file.with_name("bad_rows.jsonl").read_text().splitlines()]
    assert [row["line"] for row in saved] == [101, 453, 504]
    assert saved[0]["text"] == "oops" and "not UTF-8" in saved[2]["cause"]


def test_padding_restores_stripped_fields(tmp_path, log):
    log.write_text("".join(line.rstrip("\t") + "\n" for line in log.read_text().splitlines()))
    store = ctrlab.prepare(log, tmp_path / "store", on_bad_row="pad")
    assert_holds(store, ROWS)
    assert store.manifest["padded"] == sum(not row[-1] for row in ROWS)


def test_a_token_of_megabytes_and_a_line_past_the_limit(tmp_path):
    rows = [*ROWS[:300], [*ROWS[0][:-1], "x" * (9 << 20)], *ROWS[:3]]
    assert_holds(ctrlab.prepare(write_log(tmp_path / "log", rows), tmp_path / "store"), rows)
    rows[300][-1] = "é" * (9 << 20)  # the limit is in bytes
    with pytest.raises(ctrlab.Error, match=r"line 301: .* limit of 16 MiB"):
        ctrlab.prepare(write_log(tmp_path / "log", rows), tmp_path / "store", on_bad_row="skip")


def test_a_bad_line_within_the_limit_is_skipped_however_long_its_escapes(tmp_path, log):
    log.write_bytes(log.read_bytes() + b"\xff" * (5 << 20))
    with pytest.warns(ctrlab.DataWarning, match="skipped 1 bad row"):
        assert_holds(ctrlab.prepare(log, tmp_path / "store", on_bad_row="skip"), ROWS)


@pytest.mark.parametrize(
    ("warning", "rows"),
    [
        ("label is constant", [["0", *row[1:]] for row in ROWS]),
        ("begin or end with a space", [*ROWS, [*ROWS[0][:-1], "4be07c9a "]]),
        ("marks thousands", [[row[0], "1.382", *["7"] * 12, *row[14:]] for row in ROWS]),
        ("2.87E.05, in C26", [*ROWS, [*ROWS[0][:-1], "2.87E+05"]]),
    ],
)
def test_warnings_are_repeated_on_reuse(tmp_path, warning, rows):
    log = write_log(tmp_path / "log", rows)
    for _ in range(2):
        with pytest.warns(ctrlab.DataWarning, match=warning):
            ctrlab.prepare(log, tmp_path / "store")


@pytest.mark.parametrize(
    "options",
    [
        {"min_count": 0}, {"min_count": 1.5}, {"split": "8:x"}, {"split": "1:-1"}, {"split": "9999:1:1"},
        {"split": "0:1"},
        {"split_by": "day"}, {"threads": 0}, {"on_bad_row": "drop"}, {"extend": True}, {"buckets": 8, "min_count": 2},
        {"vocab": "nowhere"}, {"sparse": ["C99"]}, {"dense": "I1", "sparse": "I1"}, {"delimiter": "::"},
    ],
    ids=str,
)  # fmt: skip
def test_a_setting_that_cannot_work(tmp_path, log, options):
    with pytest.raises(ctrlab.Error):
        ctrlab.prepare(log, tmp_path / "store", **options)


@pytest.mark.slow
def test_preparing_imports_neither_torch_nor_pandas(tmp_path, log):
    program = (
        "import sys, ctrlab; ctrlab.prepare(*sys.argv[1:], split='8:1:1')\n"
        "print({'torch', 'pandas'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", program, log, tmp_path / "s"], capture_output=True).stdout == b"set()\n"
    )
