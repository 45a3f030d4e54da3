"""Parquet that is read a column at a time gives the store, and the errors, that reading it by rows gives."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrlab
from ctrlab.logs import parquet
from ctrlab.preparing import by_columns, run
from ctrlab.preparing.parse import parse_part

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

OPTIONS = {"label": "click", "dense": "price,age", "sparse": "user,ad,url", "sync": False, "quiet": True, "force": True}


def table(rows, seed=0):
    rng = random.Random(seed)

    def sometimes(value):
        return [value() if rng.random() < 0.8 else None for _ in range(rows)]

    return pa.table(
        {
            "user": pa.array(sometimes(lambda: rng.randrange(-50, 50)), pa.int64()),
            "price": pa.array(sometimes(rng.random), pa.float64()),
            "unread": pa.array([[1]] * rows, pa.list_(pa.int8())),
            "ad": pa.array(sometimes(lambda: f"é{rng.randrange(5)}"), pa.string()),
            "click": pa.array([rng.randrange(2) for _ in range(rows)], pa.int8()),
            "url": pa.array(sometimes(lambda: f"a-long-token-{rng.randrange(200)}"), pa.string()),
            "age": pa.array(sometimes(lambda: rng.randrange(99)), pa.int32()),
        }
    )


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Blocks have 23 rows and batches 30, so their ends differ."""
    monkeypatch.setattr(by_columns, "_BLOCK_FIELDS", 70)
    monkeypatch.setattr(parquet, "_BATCH_FIELDS", 300)

    def prepared(logs, way, **options):
        monkeypatch.setattr(by_columns, "FEWEST_GROUP_ROWS", {"columns": 0, "rows": 10**9}[way])
        return ctrlab.prepare(logs, tmp_path / way, **OPTIONS | options)

    return prepared


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 150), st.integers(10, 100)), max_size=3),
    st.integers(1, 8),
    st.sampled_from([{}, {"part_bytes": 3000}, {"split": "2:1", "split_by": "row", "min_count": 2}]),
)
def test_both_ways_give_one_store(tmp_path, prepare, files, threads, options):
    logs = []
    for number, (rows, group_rows) in enumerate([(46, 46), *files]):
        logs.append(tmp_path / f"{number}.parquet")
        written = table(rows, number)
        pq.write_table(written.select(written.column_names[:: (-1) ** number]), logs[-1], row_group_size=group_rows)
    found = prepare(logs, "columns", threads=threads, **options)
    expected = prepare(logs, "rows", threads=1, **options)
    for key in ("crc32", "fingerprint", "clicks", "file_rows"):
        assert found.manifest[key] == expected.manifest[key]


def test_large_row_groups_are_read_by_columns(tmp_path, monkeypatch):
    rows = by_columns.FEWEST_GROUP_ROWS
    pq.write_table(pa.table({"click": [0, 1] * rows, "ad": [7, 8] * rows}), tmp_path / "log", row_group_size=rows)
    monkeypatch.setattr("ctrlab.preparing.parse.ByRows", None)
    store = ctrlab.prepare(tmp_path / "log", tmp_path / "store", sparse="ad", quiet=True, sync=False)
    assert store[:].sparse[:, 0].tolist() == [2, 3] * rows


def test_a_wide_file_is_read_by_rows_however_few_columns_are_used(tmp_path, prepare, monkeypatch):
    pq.write_table(table(10), tmp_path / "log")
    monkeypatch.setattr(by_columns, "_MOST_COLUMNS", 6)
    monkeypatch.setattr(by_columns, "ByColumns", None)
    assert len(prepare(tmp_path / "log", "columns")) == 10


def test_a_bad_row_is_placed_or_listed_whole(tmp_path, prepare):
    good = table(100)
    clicks = good["click"].to_pylist()
    clicks[70] = 5
    pq.write_table(good.set_column(4, "click", [clicks]), tmp_path / "log", row_group_size=60)
    with pytest.raises(ctrlab.DataError, match="row 71: column click"):
        prepare(tmp_path / "log", "columns")
    found = prepare(tmp_path / "log", "columns", on_bad_row="skip")
    assert len(found) == 99
    assert found.manifest["crc32"] == prepare(tmp_path / "log", "rows", on_bad_row="skip").manifest["crc32"]


def test_a_column_with_too_few_values_is_damage(tmp_path, prepare, monkeypatch):
    pq.write_table(table(100), tmp_path / "log")
    blocks = parquet.blocks
    monkeypatch.setattr(parquet, "blocks", lambda *arguments: list(blocks(*arguments))[:-1])
    with pytest.raises(ctrlab.DataError, match="is damaged: a row group of 100 rows has 90 values of click"):
        prepare(tmp_path / "log", "columns", threads=1)


@pytest.mark.parametrize("way", ["columns", "rows"])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_late_token_that_is_not_utf8_is_a_bad_row(tmp_path, prepare, way, use_dictionary):
    tokens = pa.array([b"a"] * 399 + [b"caf\xe9"]).view(pa.string())
    pq.write_table(table(400).set_column(3, "ad", [tokens]), tmp_path / "log", use_dictionary=use_dictionary)
    with pytest.raises(ctrlab.DataError, match=r"row 400: column ad: 'caf.' is not UTF-8"):
        prepare(tmp_path / "log", way)
    assert prepare(tmp_path / "log", way, on_bad_row="skip").vocab["ad"].tokens[2:].to_pylist() == ["a"]


def test_files_may_differ_in_their_name_for_the_label(tmp_path, prepare):
    logs = [tmp_path / "click", tmp_path / "label"]
    for log in logs:
        written = table(50)
        pq.write_table(written.rename_columns({"click": log.name}), log)
    store = prepare(logs, "columns", label=None)
    assert store[:].label.tolist() == 2 * written["click"].to_pylist()
    assert store.manifest["clicks"] == store[:].label.sum()


def test_progress_counts_a_part_once_if_a_bad_row_has_it_read_again(tmp_path, prepare, monkeypatch):
    pq.write_table(table(100).set_column(6, "age", [["1"] * 99 + ["old"]]), tmp_path / "log")
    advances = []
    monkeypatch.setattr(run, "parse_part", lambda part, sizes, **_: parse_part(part, sizes, 1, advances.append))
    assert len(prepare(tmp_path / "log", "columns", on_bad_row="skip")) == sum(advances) == 99


@pytest.mark.parametrize("way", ["columns", "rows"])
def test_columns_of_one_name_stay_apart(tmp_path, prepare, way):
    columns = [["a", "b"], [0, 1], [1.5, 2.5], ["c", "c"]]
    pq.write_table(pa.table(columns, names=["x", "click", "x", "x"]), tmp_path / "log")
    store = prepare(tmp_path / "log", way, dense="x.2", sparse="x.0,x.3")
    assert store[:].dense.tolist() == [[1.5], [2.5]]
    assert store[:].sparse.tolist() == [[2, 2], [3, 2]]
