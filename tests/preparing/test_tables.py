"""Tables that are not Criteo's: columns that come and go, folders, vectors, and public samples."""

import numpy as np
import pandas as pd
import pytest
from events_by_hand import ROLES, assert_holds_events, event_rows, vocabularies, without, write_events

import ctrlab
from ctrlab.logs import parquet

ROWS = event_rows(40)


@pytest.fixture
def prepare(tmp_path):
    def run(log, out="store", **options):
        return ctrlab.prepare(log, tmp_path / out, quiet=True, sync=False, **options)

    return run


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(("column", "missing"), [("user", None), ("price", None), ("tags", []), ("w", 1)])
def test_a_column_that_the_first_file_lacks_is_missing_there(tmp_path, prepare, suffix, column, missing):
    write_events(tmp_path / f"log/1{suffix}", without(ROWS[:20], column))
    write_events(tmp_path / f"log/2{suffix}", ROWS[20:])
    with pytest.warns(ctrlab.DataWarning, match=f"1{suffix} lacks .*{column}"):
        store = prepare(tmp_path / "log", **ROLES)
    rows = [row | {column: missing} for row in ROWS[:20]] + ROWS[20:]
    assert_holds_events(store, rows, vocabularies(rows)[0])


@pytest.mark.parametrize("column", ["click", "buy", "at"])
def test_a_label_or_a_time_that_a_file_lacks_is_an_error(tmp_path, prepare, column):
    write_events(tmp_path / "log/1.csv", ROWS[:20])
    write_events(tmp_path / "log/2.csv", without(ROWS[20:], column))
    with pytest.raises(ctrlab.Error, match=rf"2\.csv.*{column}"):
        prepare(tmp_path / "log", **ROLES)


def test_folders_are_columns_when_a_role_names_them(tmp_path, prepare):
    write_events(tmp_path / "log/day=2026-05-01/site=a%2Fb/part.parquet", ROWS[:2])
    write_events(tmp_path / "log/day=2026-05-02/site=__HIVE_DEFAULT_PARTITION__/part.parquet", ROWS[2:4])
    assert prepare(tmp_path / "log", label="click", sparse=["item"]).sparse_names == ["item"]
    store = prepare(tmp_path / "log", label="click", sparse=["item", "site"], time="day", split={"val": "2026-05-02"})
    assert store.to_pandas()["site"].fillna("").tolist() == ["a/b", "a/b", "", ""]
    assert store.split("val")[:].row.tolist() == [2, 3]


def test_a_vector_becomes_dense_columns(tmp_path, prepare):
    frame = pd.DataFrame({"click": [0, 1, 0], "vec": [None, [1.0, 2.0], [3.0, None]], "price": [7, 8, 9]})
    frame.to_parquet(tmp_path / "log.parquet")
    store = prepare(tmp_path / "log.parquet", dense=["vec", "price"])
    assert store.dense_names == ["vec_0", "vec_1", "price"]
    np.testing.assert_array_equal(store[:].dense, [[np.nan, np.nan, 7], [1, 2, 8], [3, np.nan, 9]])

    frame.assign(vec=[[1.0, 2.0], [1.0], None]).to_parquet(tmp_path / "day.parquet")
    with pytest.raises(ctrlab.Error, match="row 2: column vec: the vector has 1 elements, not 2"):
        prepare(tmp_path / "day.parquet", "day", vocab=store)


def test_a_typed_header_answers_to_its_bare_names(tmp_path, prepare):
    (tmp_path / "log.tsv").write_text("user:token\tseen:token_seq\trating:float\nu\tu v\t5\nv\tv\t2\n")
    lists = {"seen": {"sep": " ", "vocab": "user"}}
    store = prepare(tmp_path / "log.tsv", label="rating", positive=">=4", sparse=["user"], lists=lists)
    assert store[:].label.tolist() == [1, 0]
    assert store[:].lists[store.list_names[0]].tolist() == [[3, 2], [2]]


def test_names_in_capitals_answer_to_every_setting_and_to_a_vocabulary(tmp_path, prepare):
    first = prepare(write_events(tmp_path / "log.csv", ROWS), min_count={"user": 2}, **ROLES)
    header, rows = (tmp_path / "log.csv").read_text(encoding="utf-8").split("\n", 1)
    (tmp_path / "capitals.csv").write_text(f"{header.upper()}\n{rows}", encoding="utf-8")
    store = prepare(tmp_path / "capitals.csv", "capitals", min_count={"user": 2}, **ROLES)
    assert store.manifest["crc32"]["rows.npy"] == first.manifest["crc32"]["rows.npy"]
    assert prepare(tmp_path / "capitals.csv", "day", vocab=first).fingerprint == first.fingerprint


def test_long_lists_are_read_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_FIELDS", 1000)
    pd.DataFrame({"seen": [list(range(200))] * 50}).to_parquet(tmp_path / "log.parquet")
    sizes = [len(batch) for batch in parquet.batches(tmp_path / "log.parquet", [0], 0, None)]
    assert sum(sizes) == 50
    assert max(sizes) <= 6


def test_avazus_hours_are_times(tmp_path, prepare):
    (tmp_path / "log.csv").write_text("click,hour,site\n0,14102100,a\n1,14102223,b\n")
    store = prepare(tmp_path / "log.csv", time="hour", sparse=["site"])
    assert store.to_pandas()["hour"].astype(str).tolist() == ["2014-10-21 00:00:00+00:00", "2014-10-22 23:00:00+00:00"]


def test_an_ambiguous_time_is_refused_and_the_remedy_works(tmp_path, prepare):
    (tmp_path / "log.csv").write_text("click,at,site\n0,03/04/2026 10:00,a\n1,04/04/2026 11:00,b\n")
    with pytest.raises(ctrlab.Error, match=r"line 2: column at.*'%d/%m/%Y %H:%M'"):
        prepare(tmp_path / "log.csv", time="at", sparse=["site"])
    store = prepare(tmp_path / "log.csv", time="at", time_format="%d/%m/%Y %H:%M", sparse=["site"])
    assert len(store.between("2026-04-04", None)) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": "ta"}, "ta"),
        ({"bins": {"prize": 4}}, "prize.*price"),
        ({"min_count": {"itme": 2}}, "itme.*item"),
        ({"min_count": {"seen": 2}}, "has the vocabulary of item"),
        ({"lists": {"seen": {"vocab": "iten"}}}, "seen cannot share a vocabulary.*item"),
        ({"lists": {"seen": {"lats": 2}}}, "last"),
        ({"lists": {"seen": {"last": 10**6}}}, "65,?536"),
        ({"lists": ["item"]}, "item"),
        ({"time": None, "split": {"val": "2026-05-03"}}, "need a time column"),
        ({"split": {"val": "2026-05-04", "test": "2026-05-03"}}, "val"),
        ({"split": {"val": "3 May"}}, "such as 2026-12-19"),
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(tmp_path, prepare, change, message):
    with pytest.raises(ctrlab.Error, match=message):
        prepare(write_events(tmp_path / "log.csv", ROWS), **ROLES | change)


def test_open_bandit(samples, prepare):
    store = prepare(samples / "events/open_bandit.csv", label="click", time="timestamp", sparse=["item_id", "user_f*"])
    assert store[:].label.sum() == 69
    days = store.to_pandas()["timestamp"].dt.date
    assert days.value_counts().sort_index().tolist() == [1837, 1236, 1307, 1493, 1423, 1362, 1342]


def test_movielens(samples, prepare):
    roles = {"label": "rating", "positive": ">=4", "time": "timestamp", "sparse": ["user_id", "item_id"]}
    store = prepare(samples / "events/ml-100k.inter", **roles)
    assert store[:].label.sum() == 55_375
    assert store.vocab.sizes == [2 + 943, 2 + 1682]
    store = prepare(samples / "events/ml-100k.inter", split={"val": "1998-03-01", "test": "1998-04-01"}, **roles)
    assert [len(store.split(name)) for name in store.splits] == [77_985, 12_656, 9_359]


def test_taobao(samples, prepare):
    roles = {"label": "clk", "sparse": ["userid"], "lists": {"click_sequence": {"sep": "^"}}}
    train = prepare(samples / "events/taobao_train.csv", **roles)
    valid = prepare(samples / "events/taobao_valid.csv", "valid", vocab=train)
    assert [store[:].label.sum() for store in (train, valid)] == [4, 4]
    assert [len(store[:].lists["click_sequence"].values()) for store in (train, valid)] == [40, 19]
    assert len(train.vocab["click_sequence"]) == 2 + 9


def test_two_labels_among_names_that_are_numbers(samples, prepare):
    store = prepare(samples / "events/ali_ccp.csv", label=["click", "purchase"], dense="D*")
    assert (len(store), store[:].label.sum(axis=0).tolist()) == (100, [7, 1])
    store = prepare(samples / "events/aliexpress.csv", label=["click", "conversion"], dense="numerical*")
    assert (len(store), store[:].label.sum(axis=0).tolist()) == (100, [60, 2])
