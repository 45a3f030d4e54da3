"""The figures of a profile, against pandas."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from analysis.faulty_logs import Log, clean_log, plant
from hypothesis import given, settings
from hypothesis import strategies as st
from released.thawing import FILES, unpack
from sklearn.metrics import roc_auc_score

import ctrlab
from ctrlab.analysis import counting, repeats
from ctrlab.analysis.periods import Periods, cut
from ctrlab.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def as_frame(store):
    batch = store[:]
    rows = pd.concat(
        [
            pd.DataFrame(batch.dense.astype(float), columns=store.dense_names),
            pd.DataFrame(batch.sparse, columns=store.sparse_names),
        ],
        axis=1,
    )
    return rows.assign(click=batch.label if store.labelled else np.nan)


def plain_periods(store, period_of_row):
    rows = as_frame(store)
    is_repeat = rows.duplicated()
    table = []
    seen = {name: set() for name in store.sparse_names}
    for period, part in rows.groupby(period_of_row):
        shared = {"period": period, "rows": len(part), "click_rate": part["click"].mean()}
        shared["repeated"] = is_repeat[part.index].sum()
        for name in store.dense_names:
            figures = part[name].agg(["min", "max", "mean"]).to_dict()
            table.append(shared | figures | {"column": name, "missing": part[name].isna().mean()})
        for name in store.sparse_names:
            tokens = set(part[name]) - {0, 1}
            figures = {"missing": (part[name] == 0).mean(), "distinct": len(tokens), "new": len(tokens - seen[name])}
            table.append(shared | figures | {"column": name})
            seen[name] |= tokens
    return pd.DataFrame(table)


def assert_as_plain(periods, plain):
    assert periods["column"].tolist() == plain.pop("column").tolist()
    for figure in plain:
        np.testing.assert_allclose(periods[figure].astype(float), plain[figure], atol=1e-30, err_msg=figure)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    log = clean_log(1, 12_000, 5, calm=True)
    plant("repeated_rows", log, np.random.default_rng(0))
    log.settings = {"split": "8:1:1", "split_by": "row", "min_count": 2}
    return log.prepare(tmp_path_factory.mktemp("profiled"))


NUMBERS = st.sampled_from([np.nan, 0.0, 1.0, -1.0, 2.5, 1e-20, 1e9, -1e9, 1000.0, 1000.25])
TOKENS = st.sampled_from([None, "a", "b", "c", "d"])


@settings(max_examples=25)
@given(
    rows=st.lists(st.tuples(st.integers(0, 1), NUMBERS, NUMBERS, TOKENS, TOKENS), min_size=1, max_size=40),
    dense=st.sampled_from([[], ["x"], ["x", "z"]]),
    sparse=st.sampled_from([["s"], ["s", "t"]]),
    without=st.sampled_from(["nothing", "label", "sparse"]),
    buckets=st.sampled_from([None, 3]),
    runs=st.integers(1, 6),
)
def test_any_few_rows_are_counted_as_pandas_does(tmp_path_factory, rows, dense, sparse, without, buckets, runs):
    table = pd.DataFrame(rows, columns=["click", "x", "z", "s", "t"]).assign(period=0, filler=1)
    if without == "label":
        del table["click"]
    if without == "sparse":
        dense, sparse = ["x", "z"], []
    store = Log(table, dense, sparse, {"buckets": buckets}).prepare(tmp_path_factory.mktemp("few"))
    runs = min(runs, len(store))
    found = ctrlab.profile(store, runs)
    period_of_row = np.searchsorted(np.arange(1, runs) * len(store) // runs, np.arange(len(store)), side="right")
    assert_as_plain(found.periods, plain_periods(store, period_of_row))
    assert found.columns.index.tolist() == dense + sparse
    assert set(found.alerts["kind"]) <= {"constant", "repeated_rows"}


def test_columns_are_as_pandas_finds_them(store):
    columns = ctrlab.profile(store).columns
    rows = as_frame(store)
    train = rows.loc[store.split("train")[:].row]
    held_out = rows.drop(train.index)
    assert list(columns)[:6] == ["missing", "distinct", "min", "max", "unknown", "auc"]
    for name in store.sparse_names:
        sums = train.groupby(name)["click"].agg(["sum", "size"])
        rates = (sums["sum"] + 10 * train["click"].mean()) / (sums["size"] + 10)
        auc = roc_auc_score(held_out["click"], held_out[name].map(rates).fillna(train["click"].mean()))
        expected = [(rows[name] == 0).mean(), rows[name][rows[name] > 1].nunique(), (held_out[name] == 1).mean(), auc]
        assert columns.loc[name, ["missing", "distinct", "unknown", "auc"]].tolist() == pytest.approx(
            expected, abs=1e-3
        )
    price = rows["price"]
    assert columns.loc["price", ["missing", "min", "max"]].tolist() == [price.isna().mean(), price.min(), price.max()]
    by_value = roc_auc_score(held_out["click"], -held_out["price"].fillna(price.median()))
    assert columns.loc["price", "auc"] == pytest.approx(by_value, abs=0.04)


@pytest.mark.parametrize("split", [None, "val"])
def test_a_period_is_a_file_by_default(store, split):
    rows = store.split(split) if split else store
    found = ctrlab.profile(rows, "file" if split else None)
    file_of_row = np.repeat(np.arange(5), store.manifest["file_rows"])[rows[:].row]
    assert found.by == "file" and found.periods["name"].iloc[-1] == "part-004.csv"
    assert_as_plain(found.periods, plain_periods(rows, file_of_row))


def test_many_small_files_are_not_many_periods(tmp_path):
    store = clean_log(1, 6000, 300, calm=True).prepare(tmp_path)
    assert ctrlab.profile(store).by == 3


def test_the_rows_of_a_period_may_lie_anywhere(store, monkeypatch):
    period_of_row = np.random.default_rng(0).choice([0, 1, 3], len(store))
    order = np.argsort(period_of_row, kind="stable")
    scattered = Periods("file", list("abcd"), np.searchsorted(period_of_row[order], range(5)), order)
    monkeypatch.setattr("ctrlab.analysis.profiling.cut", lambda *_: scattered)
    found = ctrlab.profile(store)

    class InOrder:
        dense_names, sparse_names, labelled = store.dense_names, store.sparse_names, True

        def __getitem__(self, _):
            return store[order]

    assert_as_plain(found.periods.query("rows > 0"), plain_periods(InOrder(), period_of_row[order]))
    assert found.alerts.query("kind == 'gap'")["message"].tolist() == ["The log has no rows in c."]


def test_neither_threads_nor_blocks_change_a_profile(store, monkeypatch):
    alone = ctrlab.profile(store, 2, threads=1)
    monkeypatch.setattr(counting, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(counting, "_PIECE_ROWS", 700)
    together = pickle.loads(pickle.dumps(ctrlab.profile(store, 2, threads=3)))
    for table in ("columns", "periods", "alerts"):
        pd.testing.assert_frame_equal(getattr(alone, table), getattr(together, table), check_exact=True)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-2, 2), st.integers(0, 1)), min_size=1, max_size=30))
def test_rows_that_are_alike_are_counted_as_pandas_does(rows):
    table = pd.DataFrame(sorted(rows), columns=["period", "hash", "label"])
    finder = repeats.RepeatFinder(len(table), 3)
    for period, part in table.groupby("period"):
        finder.add(period, part["hash"].to_numpy(), part["label"].to_numpy())
    for found, alike in zip(finder.finish(), (["hash"], ["hash", "period"]), strict=True):
        copies_before = table.groupby([*alike, "label"]).cumcount()
        expected = [copies_before > 0, copies_before == 1, (copies_before == 0) & table.duplicated(alike)]
        assert np.array_equal(list(vars(found).values()), [np.bincount(table["period"], each, 3) for each in expected])


def test_a_long_logs_repeats_are_estimated_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_WORDS", 20_000)
    hashes = np.random.default_rng(0).integers(-(2**63), 2**63, 100_000)
    finder = repeats.RepeatFinder(130_000, 2)
    finder.add(0, hashes, np.zeros(100_000, np.uint8))
    finder.add(1, hashes[:30_000], np.zeros(30_000, np.uint8))
    assert len(finder._words) < 22_000
    anywhere, in_period = finder.finish()
    assert anywhere.rows.tolist() == pytest.approx([0, 30_000], rel=0.05) and not in_period.rows.any()


def test_drift_is_the_share_of_rows_that_differ_from_the_usual_period(tmp_path):
    colours = ["red", "blue"] * 200 + ["red"] * 150 + ["green"] * 50
    table = pd.DataFrame({"period": 0, "click": [0, 1] * 300, "colour": colours})
    found = ctrlab.profile(Log(table, [], ["colour"], {}).prepare(tmp_path), 3)
    assert found.periods["drift"].tolist() == [0, 0, 0.5]


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("week", 'by must be "day", "hour"'),
        ("day", "has no time"),
        (0, "1 or more"),
        (10**6, "at most"),
        (1.5, "whole"),
    ],
)
def test_a_period_that_cannot_be_is_refused(store, by, message):
    with pytest.raises(ctrlab.UsageError, match=message):
        ctrlab.profile(store, by)


def test_only_a_store_is_profiled(store):
    with pytest.raises(ctrlab.UsageError, match=r"ctrlab\.Store\(folder\)"):
        ctrlab.profile(store.path)


def test_a_store_that_does_not_know_its_files_rows_is_cut_into_runs(store):
    older = ctrlab.Store(store.path)
    del older.manifest["file_rows"]
    assert cut(older, None).by == 6
    with pytest.raises(ctrlab.UsageError, match="with --force"):
        cut(older, "file")


def test_a_store_of_the_first_release_is_profiled(tmp_path):
    store = ctrlab.Store(unpack(FILES, tmp_path) / "prepared")
    assert_as_plain(ctrlab.profile(store).periods, plain_periods(store, np.zeros(len(store), int)))


@pytest.mark.parametrize("bad_id", [-1, 10**6])
@pytest.mark.parametrize("sample_rows", [10, 10**6])
def test_an_id_beyond_the_vocabulary_is_damage(store, tmp_path, monkeypatch, bad_id, sample_rows):
    monkeypatch.setattr(counting, "_SAMPLE_ROWS", sample_rows)
    damaged = ctrlab.Store(shutil.copytree(store.path, tmp_path / "copy"))
    np.load(damaged.file, mmap_mode="r+")["sparse"][7, 1] = bad_id
    with pytest.raises(ctrlab.DataError, match="damaged"):
        ctrlab.profile(damaged)


def test_the_command_prints_the_profile_and_is_strict_on_request(store, tmp_path, capsys):
    assert main(["profile", str(store.path), "--by", "4"]) == 0
    printed = capsys.readouterr().out
    assert (
        "in 4 equal runs" in printed and "user_id" in printed and "repeat an earlier row" in " ".join(printed.split())
    )
    assert main(["profile", str(store.path), "--strict"]) == 1
    assert "1 serious alert." in capsys.readouterr().err

    log = clean_log(1, 3000, 3, calm=True)
    log.rows["version"] = "v1"
    log.sparse.append("version")
    assert main(["profile", str(log.prepare(tmp_path).path), "--strict"]) == 0
    assert "note     `version` has the same value" in capsys.readouterr().out
    assert main(["profile", str(tmp_path)]) == 1
    assert "not a prepared store" in capsys.readouterr().err
