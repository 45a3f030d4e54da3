"""Logs with times, lists, weights, bins and several labels, against their plain twin."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from events_by_hand import ROLES, START, assert_holds_events, event_rows, vocabularies, without, write_events
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrlab
from ctrlab.preparing import bins, by_rows, time_splits

ROWS = event_rows(60)
DATES = {"val": "2026-05-03", "test": "2026-05-04"}
SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".parquet"])


def prepare(log, out, **options):
    return ctrlab.prepare(log, out, **{**ROLES, "quiet": True, "sync": False, **options})


def again(log, out, vocab, **options):
    return ctrlab.prepare(log, out, vocab=vocab, quiet=True, sync=False, **options)


def day_of(row):
    return (row["at"] - START).days


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return prepare(write_events(folder / "log.csv", ROWS), folder / "store")


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    suffixes=st.lists(st.sampled_from([".csv", ".parquet"]), min_size=1, max_size=3),
    split=st.sampled_from([None, DATES, {"test": "2026-05-03"}, "2:1:1"]),
    min_count=st.sampled_from([None, {"*": 2}, {"*": 2, "item": 12}, {"tags": 2}]),
    buckets=st.sampled_from([None, {"user": 5}]),
    part_bytes=st.sampled_from([900, 1 << 30]),
    threads=st.integers(1, 3),
)
def test_a_store_holds_what_its_twin_does(tmp_path_factory, seed, suffixes, split, min_count, buckets, **cutting):
    folder = tmp_path_factory.mktemp("twin")
    rows = event_rows(48, seed)
    for number, suffix in enumerate(suffixes):
        its_rows = rows[48 * number // len(suffixes) : 48 * (number + 1) // len(suffixes)]
        write_events(folder / f"log/{number}{suffix}", its_rows, group_rows=10)
    store = prepare(folder / "log", folder / "store", split=split, min_count=min_count, buckets=buckets, **cutting)

    by_time = sorted(range(48), key=lambda number: rows[number]["at"])
    expected = {"train": by_time[:24], "val": by_time[24:36], "test": by_time[36:]}
    if split == {"test": "2026-05-03"}:
        expected = {"train": by_time[:24], "test": by_time[24:]}
    found = {name: store.split(name)[:].row.tolist() for name in store.splits}
    assert found == ({name: sorted(numbers) for name, numbers in expected.items()} if split else {})

    training = [rows[number] for number in expected["train"]] if split else rows
    ids, counts = vocabularies(training, min_count)
    assert_holds_events(store, rows, ids, buckets)
    for name in ids.keys() - (buckets or {}):
        assert store.vocab[name].counts[2:].tolist() == [counts[name][token] for token in ids[name]]
    prices = np.array([row["price"] for row in training], np.float32)
    assert store.vocab.facts["by_column"]["price_bin"]["edges"] == bins.edges_of(prices, 4).tolist()
    assert store.vocab["price_bin"].counts.sum() == len(training)
    ctrlab.verify(store.path, quiet=True)


@settings(max_examples=15)
@given(st.lists(st.integers(-5, 5) | st.integers(-(2**55), 2**55), min_size=8, max_size=30), st.integers(1, 9))
def test_shares_follow_time_and_then_the_order_of_rows(tmp_path_factory, times, rows_at_once):
    file = tmp_path_factory.mktemp("times") / "times"
    np.array(times, np.int64).tofile(file)
    shares = ctrlab.preparing.splits.parse_shares("2:1:1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_splits, "ROWS_AT_ONCE", rows_at_once)
        split = time_splits.TimeSplit.by_shares(file, len(times), shares, (min(times), max(times)))
    codes = split.codes(0, len(times))[np.argsort(times, kind="stable")]
    assert codes.tolist() == sorted(codes)
    assert np.abs(np.bincount(codes) - np.array([0.5, 0.25, 0.25]) * len(times)).max() <= 1


def test_dates_outside_the_log_are_refused_with_its_span(tmp_path):
    with pytest.raises(ctrlab.Error, match=r"no rows for val: the log's times are from 2026-05-01 .* to 2026-05-04"):
        prepare(write_events(tmp_path / "log.csv", ROWS), tmp_path / "store", split={"val": "2027-01-01"})


@given(st.lists(st.floats(width=32, allow_infinity=False) | st.sampled_from([0.0, 1.0])), st.integers(2, 9))
def test_quantile_edges_rise_and_leave_no_bin_empty(values, count):
    values = np.array(values, np.float32)
    edges = bins.edges_of(values, count)
    assert (edges[1:] > edges[:-1]).all()
    assert len(edges) < count
    filled = {int((edges <= value).sum()) for value in values[~np.isnan(values)]}
    assert filled in (set(), set(range(len(edges) + 1)))


def test_quantile_bins_are_equal_and_zero_is_told_from_a_small_count():
    assert bins.edges_of(np.arange(100, dtype=np.float32), 4).tolist() == [25, 50, 75]
    assert bins.edges_of(np.array([0] * 90 + [1] * 9 + [5], np.float32), 4).tolist() == [1]


def test_log_square_bins_are_the_floor_of_the_squared_logarithm(tmp_path):
    values = [3, 4, 5, 10, 11, 1000, 1050, 1100, 10**6]
    (tmp_path / "log.csv").write_text("click,n\n" + "".join(f"{n % 2},{n}\n" for n in [-7, 0, 1, 2, *values]))
    store = ctrlab.prepare(tmp_path / "log.csv", tmp_path / "store", dense=["n"], bins={"n": "log_square"}, quiet=True)
    ids = store[:].sparse[:, 0]
    assert len(set(ids[:5])) == 5
    assert len(set((ids[4:] - np.floor(np.log(values) ** 2)).tolist())) == 1


def test_the_sample_for_bins_does_not_depend_on_the_cutting(tmp_path, monkeypatch):
    monkeypatch.setattr(bins, "SAMPLED_ROWS", 20)
    log = write_events(tmp_path / "log.csv", ROWS)
    assert prepare(log, tmp_path / "a").fingerprint == prepare(log, tmp_path / "b", part_bytes=700).fingerprint


@SUFFIXES
@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("at", None, "the time is missing"), ("w", -1, "a weight is 0 or more, not -1"), ("buy", 2, "2")],
)
def test_a_bad_row_is_named_or_left_out_with_its_lists(tmp_path, suffix, column, value, cause):
    log = write_events(tmp_path / f"log{suffix}", [*ROWS[:30], ROWS[30] | {column: value}, *ROWS[31:]], group_rows=20)
    place = "line 32" if suffix == ".csv" else "row 31"
    with pytest.raises(ctrlab.Error, match=f"{place}: column {column}: .*{cause}"):
        prepare(log, tmp_path / "store")
    with pytest.warns(ctrlab.DataWarning, match="skipped"):
        store = prepare(log, tmp_path / "store", on_bad_row="skip")
    good = ROWS[:30] + ROWS[31:]
    assert_holds_events(store, good, vocabularies(good)[0])
    (listed,) = map(json.loads, (store.vocab.folder / "bad_rows.jsonl").read_text().splitlines())
    assert "r0-30" in listed["text"]


@SUFFIXES
def test_a_new_day_needs_only_the_vocabulary(tmp_path, first, suffix):
    rows = event_rows(30, seed=1)
    reordered = [dict(reversed(row.items())) for row in rows]
    store = again(write_events(tmp_path / f"day{suffix}", reordered), tmp_path / "store", first)
    assert store.description == first.description
    assert store.vocab.facts == first.vocab.facts
    assert_holds_events(store, rows, vocabularies(ROWS)[0])


def test_a_new_day_without_labels_is_unlabelled(tmp_path, first):
    store = again(write_events(tmp_path / "day.csv", without(ROWS, "click", "buy")), tmp_path / "store", first)
    assert store[:].label is None
    assert store[:].sparse.tolist() == first[:].sparse.tolist()


def test_extending_appends_ids_and_keeps_the_bins(tmp_path, first):
    rows = [row | {"seen": [*row["seen"], "new"], "price": 1e6} for row in event_rows(30, seed=1)]
    store = again(write_events(tmp_path / "day.parquet", rows), tmp_path / "store", first, extend=True)
    old_ids, _ = vocabularies(ROWS)
    _, counts = vocabularies(ROWS + rows)
    ids = {name: dict(zip(counts[name], store.vocab[name].encode(list(counts[name])), strict=True)) for name in counts}
    assert_holds_events(store, rows, ids)
    for name in counts:
        assert old_ids[name].items() <= ids[name].items()
        assert sorted(ids[name].values()) == list(range(2, len(counts[name]) + 2))
        assert store.vocab[name].counts[list(ids[name].values())].tolist() == list(counts[name].values())
    assert store.vocab.facts["by_column"] == first.vocab.facts["by_column"]
    assert store.vocab["price_bin"].counts.sum() == 90


def test_a_stopped_run_keeps_its_parts_and_ends_as_a_clean_one(tmp_path, first, monkeypatch):
    log = write_events(tmp_path / "log.csv", ROWS)
    parse = by_rows.ByRows.run
    runs = []

    def stop_at_the_third(self, threads):
        runs.append(self._part.folder)
        if len(runs) == 3:
            raise KeyboardInterrupt
        return parse(self, threads)

    monkeypatch.setattr(by_rows.ByRows, "run", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        prepare(log, tmp_path / "store", part_bytes=900, threads=1)
    assert prepare(log, tmp_path / "store", part_bytes=900, threads=1).fingerprint == first.fingerprint
    assert runs.count(runs[0]) == runs.count(runs[1]) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"lists": ROLES["lists"] | {"seen": {"vocab": "item", "last": 2}}},
        {"lists": ROLES["lists"] | {"seen": {"last": 3}}},
        {"lists": ROLES["lists"] | {"tags": {"sep": " "}}},
        {"bins": {"price": 2}},
        {"positive": 0},
        {"label": ["buy", "click"]},
        {"weight": None},
        {"min_count": {"tags": 2}},
        {"buckets": {"tags": 2}},
        {"split": DATES},
    ],
    ids=str,
)
def test_a_store_is_not_reused_after_a_setting_has_changed(tmp_path, first, change):
    shutil.copytree(first.path, tmp_path / "store")
    store = prepare(first.path.parent / "log.csv", tmp_path / "store", **change)
    assert store.fingerprint != first.fingerprint


def test_an_unchanged_log_reuses_its_store(first):
    assert prepare(first.path.parent / "log.csv", first.path).manifest["data"] == first.manifest["data"]


@pytest.mark.parametrize("name", ["items.npy", "kept.arrow", "rows.npy"])
def test_damage_is_found(tmp_path, first, name):
    shutil.copytree(first.path, tmp_path / "store")
    file = tmp_path / "store" / first.manifest["data"] / name
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(ctrlab.Error, match=name):
        ctrlab.verify(tmp_path / "store", quiet=True)
    file.write_bytes(content[:-9])
    with pytest.raises(ctrlab.Error, match=name):
        ctrlab.Store(tmp_path / "store")


def test_a_log_that_format_1_can_hold_is_written_in_it(tmp_path):
    log = write_events(tmp_path / "log.csv", ROWS)
    options = {"label": "buy", "positive": "<1", "sparse": ["user", "item"], "min_count": {"item": 9}}
    store = ctrlab.prepare(log, tmp_path / "store", quiet=True, **options)
    assert store.manifest["version"] == 1
    assert type(store[:]) is ctrlab.Batch
    assert store[:].label.tolist() == [1 - row["buy"] for row in ROWS]


def test_the_frozen_store_of_format_2_opens_whole_and_extends(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("store-format-2.zip"), tmp_path / "frozen")
    ctrlab.verify(tmp_path / "frozen", quiet=True)
    store = ctrlab.Store(tmp_path / "frozen")
    training = [row for row in ROWS if day_of(row) < 2]
    ids, _ = vocabularies(training, {"item": 12})
    assert_holds_events(store, ROWS, ids, {"user": 5})
    assert store.split("val")[:].row.tolist() == [number for number, row in enumerate(ROWS) if day_of(row) == 2]

    log = write_events(tmp_path / "log.csv", ROWS)
    fresh = prepare(log, tmp_path / "fresh", split=DATES, min_count={"item": 12}, buckets={"user": 5})
    assert fresh.fingerprint == store.fingerprint
    later = [row | {"at": row["at"] + timedelta(days=4), "tags": ["new"]} for row in ROWS]
    extended = again(write_events(tmp_path / "later.csv", later), tmp_path / "extended", store, extend=True)
    assert extended[:1].lists["tags"].tolist() == [[len(store.vocab["tags"])]]
