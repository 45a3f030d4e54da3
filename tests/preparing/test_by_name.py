"""Columns are matched by their names, and a file goes into the split that its name says."""

import pickle

import numpy as np
import pandas as pd
import pytest
from logs_by_hand import assert_same_rows

import ctrlab

pytestmark = pytest.mark.filterwarnings("error::ctrlab.DataWarning")

OTHER_ORDER = ["city", "age", "label", "shop", "price", "ad"]


def table(seed, rows=30):
    rng = np.random.default_rng(seed)
    columns = {"label": np.arange(rows) % 2, "price": rng.integers(99, size=rows), "age": rng.integers(9, size=rows)}
    for name, tokens in (("shop", 3), ("ad", 40), ("city", 7)):
        columns[name] = [f"{name}{number}" for number in rng.integers(tokens, size=rows)]
    return pd.DataFrame(columns)


def saved(frame, path):
    path.parent.mkdir(exist_ok=True, parents=True)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False)
    return path


def prepare(logs, out, **options):
    return ctrlab.prepare(logs, out, **{"dense": "price,age", "sync": False, **options})


@pytest.fixture
def base(tmp_path):
    return prepare(saved(table(0), tmp_path / "monday.csv"), tmp_path / "base")


@pytest.mark.parametrize("extend", [False, True])
def test_a_vocabulary_whose_columns_are_in_another_order(tmp_path, base, extend):
    expected = prepare(saved(table(1), tmp_path / "same.csv"), tmp_path / "a", vocab=base, extend=extend)
    store = prepare(saved(table(1)[OTHER_ORDER], tmp_path / "other.csv"), tmp_path / "b", vocab=base, extend=extend)
    assert store.sparse_names == base.sparse_names
    assert store.fingerprint == expected.fingerprint
    assert (store.vocab.fingerprint == base.vocab.fingerprint) == (not extend)
    assert store.vocab["city"].decode(store[:].sparse[:, 2]) == table(1)["city"].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_files_whose_columns_are_in_different_orders(tmp_path, suffix):
    days = [saved(table(0), tmp_path / "day_0.csv"), saved(table(1)[OTHER_ORDER], tmp_path / f"day_1{suffix}")]
    whole = saved(pd.concat([table(0), table(1)]), tmp_path / "whole.csv")
    roles = {"dense": "[pa]*e"}  # a pattern follows each file's own order
    store = prepare(days, tmp_path / "a", **roles)
    assert store.dense_names == ["price", "age"]
    assert_same_rows(store[:], prepare(whole, tmp_path / "b", **roles)[:])


def test_a_column_that_differs_is_named(tmp_path, base):
    other = saved(table(1).rename(columns={"city": "town"}), tmp_path / "other.csv")
    with pytest.raises(ctrlab.Error, match=r"lacks city, .* has town, .* --ignore town"):
        prepare(other, tmp_path / "a", vocab=base)
    with pytest.warns(ctrlab.DataWarning, match="lacks city, which is missing there"):
        assert not prepare(other, tmp_path / "a", vocab=base, ignore="town")[:].sparse[:, 2].any()
    with pytest.warns(ctrlab.DataWarning, match="monday.csv lacks town|other.csv lacks city"):
        both = prepare([tmp_path / "monday.csv", other], tmp_path / "a")
    assert both.sparse_names == ["shop", "ad", "city", "town"]
    assert len(prepare([tmp_path / "monday.csv", other], tmp_path / "a", sparse="shop,ad")) == 60
    with pytest.raises(ctrlab.Error, match=r"ignore=\['town'\]"):
        ctrlab.TextLog(other, base, dense="price,age")
    assert ctrlab.TextLog(other, base, dense="price,age", ignore=["town"]).sparse_names == ["shop", "ad"]


@pytest.mark.parametrize("names", [["city", "shop", "ad"], ["city", "ad"]])
def test_a_text_log_with_other_or_fewer_columns(tmp_path, base, names):
    log = saved(table(1), tmp_path / "tuesday.csv")
    store = prepare(log, tmp_path / "extended", vocab=base, extend=True)
    positions = [store.sparse_names.index(name) for name in names]
    opened = ctrlab.TextLog(log, store, dense="price,age", sparse=names)
    for text in (opened, pickle.loads(pickle.dumps(opened))):
        assert list(text.vocab) == text.sparse_names == names
        assert text.vocab.sizes == [len(store.vocab[name]) for name in names]
        assert text.vocab.fingerprint == store.vocab.fingerprint
        assert (text[:].sparse == store[:].sparse[:, positions]).all()
        assert (text.vocab.table_ids(text[:].sparse) == store.vocab.table_ids(store[:].sparse)[:, positions]).all()
    assert_same_rows(prepare(log, tmp_path / "again", vocab=opened)[:], store[:])


def named_files(folder, *names):
    """Each file's rows have its place among `names` as their age."""
    for number, name in enumerate(names):
        saved(table(number, 10 + number).assign(age=number), folder / "log" / name)
    return folder / "log"


def files_in_splits(store):
    return {name: sorted(set(store.split(name)[:].dense[:, 1].tolist())) for name in store.splits}


@pytest.mark.parametrize("split", [None, "1:1:1"])
@pytest.mark.parametrize(
    "names",
    [
        ["train.csv", "valid.csv", "test.csv"],
        ["ads_Train.csv", "ads_dev.csv", "ads_TEST.csv"],
        ["training/part-0.csv", "validation/part-0.csv", "test/part-0.csv"],
    ],
)
def test_each_file_goes_into_the_split_that_it_names(tmp_path, names, split):
    store = prepare(named_files(tmp_path, *names), tmp_path / "store", split=split, split_by="file")
    assert files_in_splits(store) == {"train": [0], "val": [1], "test": [2]}
    assert store.vocab["shop"].counts.sum() == 10


def test_the_names_outweigh_the_shares(tmp_path):
    log = named_files(tmp_path, "train_1.csv", "train_2.csv", "val.csv", "test.csv")
    with pytest.warns(ctrlab.DataWarning, match="split has no effect"):
        store = prepare(log, tmp_path / "store", split="8:1:1", split_by="file")
    assert files_in_splits(store) == {"train": [0, 1], "val": [2], "test": [3]}


def test_a_split_that_no_file_names_is_cut_by_the_shares_but_never_trains_on_held_out_files(tmp_path):
    log = named_files(tmp_path, "train.csv", "test.csv")
    with pytest.warns(ctrlab.DataWarning, match="cut by the shares"):
        store = prepare(log, tmp_path / "store", split="1:0.5:0.5", split_by="file")
    assert files_in_splits(store) == {"train": [0], "val": [1], "test": [1]}
    with pytest.raises(ctrlab.Error, match=r"would train on .*test\.csv.*leave out --split"):
        prepare(log, tmp_path / "store", split="8:1:1", split_by="file")
    assert files_in_splits(prepare(log, tmp_path / "store", split_by="file")) == {"train": [0], "test": [1]}


@pytest.mark.parametrize(
    ("split", "expected"), [("2:0:1", {"train": [0, 1], "test": [2]}), ("1:2", {"train": [0], "val": [1, 2]})]
)
def test_shares_stand_if_the_files_are_in_order_and_none_leaks(tmp_path, split, expected):
    names = ["train.csv", "val.csv", "test.csv"]
    log = named_files(tmp_path, *names)
    with pytest.warns(ctrlab.DataWarning, match="cut by the shares"):
        store = prepare([log / name for name in names], tmp_path / "store", split=split, split_by="file")
    assert files_in_splits(store) == expected


def test_a_file_that_names_no_split_among_those_that_do(tmp_path):
    log = named_files(tmp_path, "train.csv", "test.csv", "extra.csv")
    with pytest.raises(ctrlab.Error, match=r"would train on .*test\.csv"):
        prepare(log, tmp_path / "store", split="2:0:1", split_by="file")


def test_another_kind_of_split_says_that_it_ignores_the_names(tmp_path):
    with pytest.warns(ctrlab.DataWarning, match="Give --split-by file"):
        prepare(named_files(tmp_path, "train.csv", "test.csv"), tmp_path / "store", split="8:1:1")


@pytest.mark.parametrize("second", ["ab_test_2.csv", "dev_2.csv"])
def test_names_that_leave_nothing_to_train_on_mean_nothing(tmp_path, second):
    log = named_files(tmp_path, "ab_test_1.csv", second)
    store = prepare(log, tmp_path / "store", split="1:1", split_by="file")
    assert files_in_splits(store) == {"train": [0], "val": [1]}
