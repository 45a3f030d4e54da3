"""Public logs go through `init` and `prepare` with no correction. The figures were computed with pandas."""

import numpy as np
import pytest
from real_logs import CLICK_LOGS

import ctrlab
from ctrlab.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:a spreadsheet")]


@pytest.fixture
def prepared(samples, tmp_path):
    def run(name, **options):
        assert main(["init", str(samples / name), "--out", str(tmp_path / "log.yaml")]) == 0
        return ctrlab.prepare(samples / name, tmp_path / "store", config=tmp_path / "log.yaml", sync=False, **options)

    return run


def test_open_bandit(prepared):
    store = prepared("events/open_bandit.csv")
    assert (len(store), store[:].label.sum()) == (10_000, 69)
    _, rows_a_day = np.unique(store[:].time // (86_400 * 10**6), return_counts=True)
    assert rows_a_day.tolist() == [1837, 1236, 1307, 1493, 1423, 1362, 1342]
    assert not {"0", "propensity_score"} & {*store.dense_names, *store.sparse_names}
    assert [len(store.split(name)) for name in store.splits] == [7296, 1362, 1342]


def test_movielens(prepared):
    store = prepared("events/ml-100k.inter", split=None)
    assert (len(store), store[:].label.sum()) == (100_000, 55_375)
    assert {name: len(store.vocab[name]) - 2 for name in store.sparse_names} == {"user_id": 943, "item_id": 1682}
    months = [("1990-01-01", "1998-03-01"), ("1998-03-01", "1998-04-01"), ("1998-04-01", "2000-01-01")]
    assert [len(store.between(*month)) for month in months] == [77_985, 12_656, 9359]


@pytest.mark.parametrize(("name", "items"), [("train", 40), ("valid", 19)])
def test_taobao(prepared, name, items):
    store = prepared(f"events/taobao_{name}.csv", split=None)
    assert (len(store), store.label_names, store[:].label.sum()) == (100, ["clk"], 4)
    values = store[:].lists["click_sequence"].values()
    assert len(values) == items and (name == "valid" or len(set(values.tolist())) == 9)


@pytest.mark.parametrize(
    ("name", "positives"), [("ali_ccp", {"click": 7, "purchase": 1}), ("aliexpress", {"click": 60, "conversion": 2})]
)
def test_two_labels(prepared, name, positives):
    store = prepared(f"events/{name}.csv")
    assert len(store) == 100 and "search_id" not in store.sparse_names + store.dense_names
    assert dict(zip(store.label_names, store[:].label.sum(axis=0), strict=True)) == positives


def test_vectors(prepared):
    store = prepared("events/vectors.parquet")
    assert store[:].dense.shape == (100, 98) and store.dense_names[-1] == "feat3_95"


@pytest.mark.parametrize("name", CLICK_LOGS)
def test_criteo_and_avazu(prepared, name):
    """Avazu's hour, which has one value in each sample, is the time here, and so no token."""
    store = prepared(f"clicklogs/{name}", split=None)
    clicks = store[:].label.sum() if store.labelled else None
    tokens = sum(size - 2 for size in store.vocab.sizes) + ("avazu" in name)
    assert (len(store), clicks, tokens) == CLICK_LOGS[name]
