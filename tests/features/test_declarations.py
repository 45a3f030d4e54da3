"""What each kind of feature gives, and what a table that does not fit it is told."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from features.helpers import column, dataset_of, declare, flat, numbered, plain_hash, write
from hypothesis import given
from hypothesis import strategies as st

from ctrlab import DataError, UsageError
from ctrlab.features import OrcDataset, ParquetDataset, hash_strings

PAIRS = pa.list_(pa.struct([("k", pa.int64()), ("v", pa.float64())]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("declarations")


@pytest.fixture(params=["parquet", "orc"], scope="module")
def holding(request, folder):
    def make(values, kind=None, batch_size=5, rows=3, **settings):
        path = write(pa.table({"x": pa.array(values, kind)}), folder / f"x.{request.param}", rows)
        return dataset_of(path, batch_size, **settings)

    return make


def only(dataset):
    ((group,),) = list(dataset)
    return group["x"]


def test_ragged_ids(holding):
    dataset = holding([[7, 8], [], [9], None])
    dataset.varlen_feature("x")
    ragged = only(dataset)
    assert (ragged.values().tolist(), ragged.offsets()[0].tolist()) == ([7, 8, 9], [0, 2, 2, 3, 3])
    assert (ragged.offsets()[0].dtype, ragged.weight(), ragged.dense_shape) == (torch.int32, None, (4, -1))


def test_bytes_of_strings(holding):
    dataset = holding([["ab", "c"], ["d"]])
    dataset.varlen_feature("x", trans_int8=True)
    ragged = only(dataset)
    assert (ragged.values().dtype, ragged.values().tolist()) == (torch.int8, [97, 98, 99, 100])
    assert [level.tolist() for level in ragged.offsets()] == [[0, 2, 3], [0, 2, 3, 4]]


def test_strings_without_options_stay_text(holding):
    dataset = holding([["ab", "点"], [], [], ["d"]])
    dataset.varlen_feature("x")
    assert [part.tolist() for part in only(dataset)] == [["ab", "点", "d"], [0, 2, 2, 2, 3]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_weighted_ids_go_straight_into_an_embedding_bag(holding, dtype):
    dataset = holding([[(1, 0.5), (2, 2.0)], [], [], [(3, -1.0)]], PAIRS, dtype=dtype)
    dataset.varlen_feature("x")
    ragged = only(dataset)
    weights = torch.arange(4, dtype=dtype)[:, None]
    bag = torch.nn.EmbeddingBag.from_pretrained(weights, mode="sum", include_last_offset=True)
    assert bag(ragged.values(), ragged.offsets()[0], ragged.weight()).tolist() == [[4.5], [0], [0], [-3]]


def test_a_map_of_strings_is_hashed_with_its_weights(holding):
    dataset = holding([[("a", 0.5), ("b", 2)], None], pa.map_(pa.string(), pa.float32()))
    dataset.varlen_feature("x", "murmur", 99)
    ragged = only(dataset)
    assert ragged.tolist() == [[plain_hash(key, "murmur", 99) for key in "ab"], []]
    assert ragged.weight().tolist() == [0.5, 2]


def test_sparse_format(holding):
    dataset = holding([[[(1, 0.5)], [(2, 2.0), (3, 4.0)]], [], [[], [(4, 1.0)]]], pa.list_(PAIRS), ragged_format=False)
    dataset.varlen_feature("x")
    ((group,),) = list(dataset)
    assert group["x"].to_dense().tolist() == [[[1, 0], [2, 3]], [[0, 0], [0, 0]], [[0, 0], [4, 0]]]
    assert group["x_weight"].values().tolist() == [0.5, 2, 4, 1]


def nested(depth, leaves):
    return leaves if depth == 0 else st.none() | st.lists(nested(depth - 1, leaves), max_size=3)


def walk(value, depth, function):
    return function(value) if depth == 0 else [walk(item, depth - 1, function) for item in value or []]


@given(st.data(), st.integers(0, 3), st.integers(1, 9), st.sampled_from(["farm", "murmur"]), st.sampled_from([0, 97]))
def test_hashing_while_reading_and_afterwards_match_python(holding, data, depth, batch_size, kind, buckets):
    rows = data.draw(
        st.lists(nested(depth, st.text(max_size=40) | st.sampled_from(["often", None])), min_size=1, max_size=12)
    )
    arrow_type = pa.string()
    for _ in range(depth):
        arrow_type = pa.list_(arrow_type)
    expected = [walk(row, depth, lambda text: plain_hash(text or "", kind, buckets)) for row in rows]
    during = holding(rows, arrow_type, batch_size)
    during.varlen_feature("x", kind, buckets)
    assert column(during, "x") == expected
    after = holding(rows, arrow_type, batch_size).map(lambda batch: [{"x": hash_strings(batch[0]["x"], kind, buckets)}])
    after.varlen_feature("x", trans_int8=True)
    assert column(after, "x") == expected


@pytest.mark.parametrize(
    "strings", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int8(), pa.string())]
)
def test_repetitive_strings_of_any_arrow_type(tmp_path, strings):
    rows = [[f"word {row % 5}" if row % 7 else None] * (row % 3) for row in range(3000)]
    path = write(pa.table({"x": pa.array(rows, pa.large_list(strings))}), tmp_path / "x.parquet", 2000)
    hashed, raw = dataset_of(path, 700), dataset_of(path, 700)
    hashed.varlen_feature("x", "farm")
    raw.varlen_feature("x", trans_int8=True)
    assert column(hashed, "x") == [walk(row, 1, lambda text: plain_hash(text or "")) for row in rows]
    assert column(raw, "x") == [walk(row, 1, lambda text: list((text or "").encode())) for row in rows]
    assert next(iter(hashed))[0]["x"].offsets()[0].dtype == torch.int64


def test_a_column_of_nothing_but_nulls_hashes_like_the_files_beside_it(tmp_path):
    write(pa.table({"x": [None, None]}), tmp_path / "a.parquet")
    write(pa.table({"x": ["ad", None, ""]}), tmp_path / "b.parquet")
    dataset = dataset_of(tmp_path)
    dataset.varlen_feature("x", "farm", 1000)
    assert column(dataset, "x") == [plain_hash(text, "farm", 1000) for text in ("", "", "ad", "", "")]


@given(st.lists(st.none() | st.just([]) | st.lists(st.integers(-9, 9), min_size=2, max_size=2), min_size=1))
def test_fixed_length_lists_take_the_whole_default(holding, rows):
    dataset = holding(rows, pa.list_(pa.int32()))
    dataset.fixedlen_feature("x", [-1.0, 5])
    assert column(dataset, "x") == [row or [-1, 5] for row in rows]
    assert next(iter(dataset))[0]["x"].dtype == torch.int32


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.int64(), pa.bool_()])
@pytest.mark.parametrize("worker", range(3))  # shares begin in the middle of a byte of the null bitmap
def test_single_numbers_with_nulls(holding, kind, worker):
    random = np.random.default_rng(0)
    values = pa.array(random.integers(0, 9, 1005), mask=random.random(1005) < 0.4).cast(kind)
    dataset = holding(values, batch_size=100, rows=2000, worker_idx=worker, worker_num=3)
    dataset.fixedlen_feature("x", [1.0])
    expected = [[1 if value is None else value] for value in values.to_pylist()]
    assert column(dataset, "x") == expected[335 * worker : 335 * worker + 335]


def test_fixed_size_lists_and_a_default_of_nan(tmp_path):
    path = write(pa.table({"x.y": pa.array([[1, 2], [3, 4]], pa.list_(pa.float64(), 2))}), tmp_path / "x.parquet")
    dataset = dataset_of(path)
    for _ in range(2):
        dataset.fixedlen_feature("x.y", [float("nan"), math.nan])
    assert column(dataset, "x.y") == [[1, 2], [3, 4]]
    with pytest.raises(UsageError, match="already declared"):
        dataset.varlen_feature("x.y")


@pytest.mark.parametrize(
    ("rows", "default", "message"),
    [
        ([[1, 2]] * 4 + [[1], [1, 2, 3]], [0, 0], "row 4: it has 1 values where the default has 2"),
        ([[1, 2]] * 4 + [[], [1, None]], [0, 0], "row 5: a value is null"),
        ([1, 2], [0, 0], "row 0: it holds single numbers"),
        ([1, 2], [0.5], r"row 0: the default \[0.5\] does not fit"),
        ([["a"]], [0], "row 0: .* not lists of string"),
        ([[["a"]], [], [[]], [], [["b"], ["c", None]]], None, "row 4: a string is null; with hash_type"),
        ([1, None], None, "row 1: a value is null; fixedlen_feature"),
        ([[1], [], [2], [3], [None]], None, "row 4: a value is null"),
        ([[{"k": 1, "v": 1.0}], [{"k": 1, "v": None}]], None, "row 1: a weight is null"),
        ([[{"k": 1, "v": 1.0}], [None]], None, "row 1: .* is null"),
        ([[{"a": 1, "b": 1.0}]], None, "row 0: a struct must have"),
        ([[{"k": "a", "v": 1.0}]], None, "row 0: weighted strings must be hashed"),
        ([np.datetime64("2020-01-01").item()], None, "row 0: values of type date32"),
    ],
)
def test_a_misfit_names_file_column_and_row(holding, rows, default, message):
    dataset = holding(rows)
    dataset.varlen_feature("x") if default is None else dataset.fixedlen_feature("x", default)
    with pytest.raises(DataError, match=rf"x\.(parquet|orc), column 'x', {message}"):
        list(dataset)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (numbered(9, 12).rename_columns(["id", "Tags"]), "'tags', row 0: there is no such column; did you mean 'Tags'"),
        (
            numbered(9, 12).set_column(0, "id", [[1.0, 2, 3]]),
            r"'id', row 0: its type is double, but int64 in .*a\.parquet",
        ),
    ],
)
def test_a_later_file_is_checked_before_any_batch(tmp_path, second, message):
    write(numbered(0, 9), tmp_path / "a.parquet")
    write(second, tmp_path / "b.parquet")
    with pytest.raises(DataError, match=rf"b\.parquet, column {message}"):
        next(iter(declare(dataset_of(tmp_path))))


def test_files_may_differ_in_what_is_not_read(tmp_path):
    write(numbered(0, 9), tmp_path / "a.parquet")
    write(numbered(9, 12).select(["tags", "id"]).append_column("new", [[1, 2, 3]]), tmp_path / "b.parquet")
    assert flat(declare(dataset_of(tmp_path))) == list(range(12))


def test_a_damaged_page_is_found(tmp_path):
    path = write(numbered(0, 30), tmp_path / "a.parquet", 10)
    data, start = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(2).column(1).data_page_offset
    data[start : start + 20] = b"\xff" * 20
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"a\.parquet, column 'tags', row 20: damaged"):
        list(declare(dataset_of(path)))


@pytest.mark.parametrize(("kind", "name"), [(ParquetDataset, "a.parquet"), (OrcDataset, "a.orc")])
def test_files_that_cannot_be_opened(tmp_path, kind, name):
    with pytest.raises(DataError, match="no such file"):
        kind(4).add_path(tmp_path / name)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DataError, match="for other names give a pattern"):
        kind(4).add_path(tmp_path)
    path = write(numbered(0, 30), tmp_path / name)
    whole, dataset = path.read_bytes(), declare(dataset_of(path))
    for data in (whole[:-20], b"", b"id,tags\n1,2\n"):
        path.write_bytes(data)
        with pytest.raises(DataError, match=f"{name}: .*damaged, half-written or not"):
            kind(4).add_path(path)
    with pytest.raises(DataError, match=f"{name}: the file was changed"):
        list(dataset)
