"""A frame or a query gives the store that its rows give as Parquet."""

import json
import os
from itertools import pairwise

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrlab
from ctrlab.logs import streams

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

ROWS = 300
QUICK = dict(quiet=True, sync=False)
PLAIN = dict(label="click", dense=["price"], sparse=["user"], **QUICK)
ROLES = PLAIN | dict(sparse=["user", "site"], time="ts", lists={"tags": {}})


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(streams, "_BATCH_ROWS", 50)
    monkeypatch.setattr(streams, "_FIRST_ROWS", 16)
    monkeypatch.setattr(streams, "_GROUP_ROWS", 128)


@pytest.fixture(scope="module")
def table():
    """The first batch has no tag, and so does not show their type."""
    random = np.random.default_rng(0)
    tags = [[f"tag {tag}" for tag in random.integers(0, 9, row % 4)] if row % 7 else None for row in range(ROWS)]
    columns = {
        "click": random.integers(0, 2, ROWS),
        "price": pa.array(random.random(ROWS), mask=random.random(ROWS) < 0.1),
        "user": pa.array(2**60 + random.integers(0, 40, ROWS), mask=random.random(ROWS) < 0.1),
        "site": pa.array(random.choice(["news", "é", "a rather long name of a site"], ROWS), mask=np.arange(ROWS) < 9),
        "ts": pa.array(1_700_000_000_000_000 + np.arange(ROWS) * 10**9, pa.timestamp("us", "UTC")),
        "tags": [[]] * 60 + tags[60:],
    }
    return pa.table(columns)


@pytest.fixture(scope="module")
def from_parquet(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    pq.write_table(table, folder / "log.parquet")
    return ctrlab.prepare(folder / "log.parquet", folder / "store", **ROLES)


def in_pandas_own_types(table):
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    frame["click"] = frame["click"].astype(bool)
    frame["site"] = frame["site"].astype("category")
    frame["ts"] = frame["ts"].dt.tz_convert("Asia/Tokyo")
    frame["tags"] = table["tags"].to_pylist()
    frame.index = [f"row {row}" for row in range(ROWS)]
    return frame


def in_polars_own_types(table):
    return pl.from_arrow(table).cast({"site": pl.Categorical, "tags": pl.List(pl.Categorical)})


class OnlyAStream:
    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


KINDS = {
    "table": lambda table: table,
    "record batch": lambda table: table.to_batches()[0],
    "reader": lambda table: table.to_reader(7),
    "dataset": ds.dataset,
    "scanner": lambda table: ds.dataset(table).scanner(),
    "any stream": OnlyAStream,
    "pandas": in_pandas_own_types,
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars categoricals": in_polars_own_types,
    "lazy polars": lambda table: pl.from_arrow(table).lazy().filter(pl.col("click") >= 0),
    "duckdb": lambda table: duckdb.connect().from_arrow(table).order("ts"),
    "several": lambda table: (rows for rows in (table[:100], table[:0], pl.from_arrow(table[100:]))),
}


def visible(out):
    return sorted(name.partition("-")[0] for name in os.listdir(out) if name != ".ctrlab-lock")


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_gives_the_store_of_its_parquet(kind, table, from_parquet, tmp_path):
    store = ctrlab.prepare(KINDS[kind](table), tmp_path, **ROLES)
    assert store.fingerprint == from_parquet.fingerprint
    assert visible(tmp_path) == ["manifest.json", "store"]
    assert str(tmp_path) not in (tmp_path / "manifest.json").read_text()


def test_tables_and_files_go_together(table, from_parquet, tmp_path):
    pq.write_table(table[100:], tmp_path / "later.parquet")
    store = ctrlab.prepare([table[:100], tmp_path / "later.parquet"], tmp_path / "store", **ROLES)
    assert store.fingerprint == from_parquet.fingerprint


def test_a_series_of_paths_is_still_a_list_of_files(table, from_parquet, tmp_path):
    paths = pd.Series([from_parquet.manifest["sources"][0]["path"]])
    assert ctrlab.prepare(paths, tmp_path, **ROLES).fingerprint == from_parquet.fingerprint


@pytest.mark.parametrize("index", [pd.Index([7, 3, 5]), pd.Index(list("xyz"), name="key")])
def test_an_index_is_no_feature(index, tmp_path):
    frame = pd.DataFrame({"click": [0, 1, 0], "price": [1.5, 2, 3], "dtype": list("aba")}, index)
    store = ctrlab.prepare(frame, tmp_path, label="click", dense=["price"], **QUICK)
    assert list(store.sparse_names) == ["dtype"]


def test_the_intervals_of_cut_are_tokens(tmp_path):
    frame = pd.DataFrame({"click": [0, 1, 0], "band": pd.cut([1, 7, np.nan], [0, 5, 10])})
    bands = ctrlab.prepare(frame, tmp_path, label="click", sparse=["band"], **QUICK).to_pandas()["band"]
    assert bands[:2].tolist() == ["(0, 5]", "(5, 10]"]
    assert pd.isna(bands[2])


def test_unchanged_rows_reuse_the_store_and_any_change_rebuilds_it(table, tmp_path):
    def folder_of(log):
        folder = tmp_path / ctrlab.prepare(log, tmp_path, **PLAIN).manifest["data"]
        return folder.name, folder.stat().st_ino

    first = folder_of(table)
    assert folder_of(table.to_reader(11)) == first
    prices = table["price"].to_pylist()
    prices[ROWS // 2] = 0.125
    assert folder_of(table.set_column(1, "price", [prices])) != first
    assert ctrlab.Store(tmp_path)[ROWS // 2].dense.item() == 0.125


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, ROWS), max_size=6))
def test_where_batches_end_leaves_no_trace(cuts, table, tmp_path):
    edges = [0, *sorted(cuts), ROWS]
    pieces = pa.concat_tables(table[start:stop] for start, stop in pairwise(edges))
    (whole,) = streams.spool_tables(table, lambda: tmp_path, quiet=True)
    (cut,) = streams.spool_tables(pieces, lambda: tmp_path, quiet=True)
    assert cut.sha256 == whole.sha256
    assert pq.read_table(cut.file).to_pylist() == table.to_pylist()


def test_a_long_stream_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_BATCH_ROWS", 1000)
    monkeypatch.setattr(streams, "_GROUP_BYTES", 1 << 18)
    monkeypatch.setattr(streams, "_GROUP_ROWS", 1 << 17)
    batches = (pa.record_batch({"wide": [f"{batch:1000}"] * 100}) for batch in range(200))
    held = []
    noted = (held.append(pa.total_allocated_bytes()) or batch for batch in batches)
    reader = pa.RecordBatchReader.from_batches(pa.schema({"wide": pa.string()}), noted)
    streams.spool_tables(reader, lambda: tmp_path, quiet=True)
    assert len(held) == 200
    assert max(held) - held[0] < 200 * 100 * 1000 / 5


def test_a_bad_row_is_named_by_its_place_in_the_table(table, tmp_path):
    clicks = table["click"].to_pylist()
    clicks[199] = 5
    bad = table.set_column(0, "click", [clicks])
    with pytest.raises(ctrlab.DataError, match=r"^the table, row 200: column click"):
        ctrlab.prepare(bad, tmp_path, **PLAIN)
    assert visible(tmp_path) == []
    store = ctrlab.prepare([table, bad], tmp_path, on_bad_row="skip", **PLAIN)
    skipped = json.loads((tmp_path / store.manifest["data"] / "bad_rows.jsonl").read_text())
    assert (skipped["file"], skipped["line"]) == ("table 2", 200)


def failing(table):
    def batches():
        yield from table.to_batches()
        raise OSError("the warehouse went away")

    return pa.RecordBatchReader.from_batches(table.schema, batches())


MISTAKES = {
    "the table could not be read: the warehouse went away": failing,
    "the table has no rows": lambda table: table.to_pandas()[:0],
    "the table, column user: its values have no one type": lambda _: pd.DataFrame({"user": [1] * 50 + ["a"]}),
    "the table, column user: its values have no one": lambda _: pd.DataFrame({"user": ["a", 1]}),
    "the table, column gap: a log cannot hold": lambda _: duckdb.connect().sql("select interval 1 day as gap"),
    "the table: --label names": lambda table: table.drop_columns("click"),
    "a dict is not a log": lambda table: table.to_pylist(),
    "a NoneType is not a log": lambda _: None,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_leaves_the_earlier_store(message, table, tmp_path):
    before = ctrlab.prepare(table, tmp_path, **PLAIN)
    with pytest.raises(ctrlab.Error, match=f"^{message}"):
        ctrlab.prepare(MISTAKES[message](table), tmp_path, **PLAIN)
    assert visible(tmp_path) == ["manifest.json", "store"]
    assert ctrlab.Store(tmp_path).fingerprint == before.fingerprint


def test_the_next_run_removes_what_a_killed_one_had_spooled(from_parquet, tmp_path):
    (tmp_path / ".ctrlab-tables").mkdir()
    (tmp_path / ".ctrlab-tables/1.parquet").write_bytes(b"PAR1")
    ctrlab.prepare(from_parquet.manifest["sources"][0]["path"], tmp_path, **PLAIN)
    assert visible(tmp_path) == ["manifest.json", "store"]
