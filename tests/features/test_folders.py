"""`key=value` folders are columns, when a feature names them."""

import pyarrow as pa
import pytest
import torch
from features.helpers import numbered, plain_hash, write

import ctrlab
from ctrlab.features import LakeStreamDataset, OrcDataset, ParquetDataset, write_compressed

FOLDERS = ["day=1/site=12", "day=2/site=a%2Fb", "day=3/site=__HIVE_DEFAULT_PARTITION__"]
DAYS = [1] * 10 + [2] * 10 + [3] * 10
SITES = [plain_hash(site) for site in ("12", "a/b", "") for _ in range(10)]


def partitioned(folder, kind=ParquetDataset, suffix=".parquet", **bounds):
    for number, name in enumerate(FOLDERS):
        write(numbered(10 * number, 10 * number + 10), folder / name / f"part{suffix}")
    dataset = kind(4)
    dataset.add_path(folder, **bounds)
    return dataset


def column(dataset, name):
    return torch.cat([groups[0][name] for groups in dataset])


@pytest.mark.parametrize("with_stored", [True, False])
@pytest.mark.parametrize(
    ("kind", "options"), [(ParquetDataset, {}), (OrcDataset, {"suffix": ".orc"}), (LakeStreamDataset, {"end": 9})]
)
def test_folders_are_columns(kind, options, with_stored, tmp_path):
    dataset = partitioned(tmp_path, kind, **options)
    dataset.varlen_feature("day")
    dataset.varlen_feature("site", "farm")
    if with_stored:
        dataset.varlen_feature("id")
        assert column(dataset, "id").tolist() == list(range(30))
    assert column(dataset, "day").tolist() == DAYS
    assert column(dataset, "site").tolist() == SITES


@pytest.mark.parametrize(("default", "dtype"), [(-1, torch.int64), (-1.0, torch.float32)])
def test_a_number_has_the_kind_of_its_default_which_fills_a_null(default, dtype, tmp_path):
    for name in ("hour=07", "hour=__HIVE_DEFAULT_PARTITION__"):
        write(numbered(0, 2), tmp_path / name / "part.parquet")
    dataset = ParquetDataset(4)
    dataset.add_paths(sorted(tmp_path.iterdir()))
    dataset.fixedlen_feature("hour", [default])
    hours = column(dataset, "hour")
    assert (hours.tolist(), hours.dtype) == ([[7], [7], [-1], [-1]], dtype)


def test_a_stored_column_comes_before_a_folder(tmp_path):
    dataset = partitioned(tmp_path / "id=99")
    dataset.varlen_feature("id")
    assert column(dataset, "id").tolist() == list(range(30))


def test_a_compressed_table_has_them_for_each_sample(tmp_path):
    (tmp_path / "day=5").mkdir()
    flat = pa.table({"user": [1, 1, 2], "age": [30.0, 30.0, 40.0]})
    write_compressed(flat, tmp_path / "day=5/part.parquet", shared={"user": ["age"]})
    dataset = ParquetDataset(4, is_compressed=True)
    dataset.add_path(tmp_path)
    dataset.varlen_feature("day")
    with pytest.raises(ctrlab.DataError, match="declare a stored feature too"):
        list(dataset)
    dataset.fixedlen_feature("age", [0.0])
    assert column(dataset, "day").tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda dataset: dataset.fixedlen_feature("site", [0.0]), "its folder says 'a/b', which is not a number"),
        (lambda dataset: dataset.varlen_feature("site"), "give it a hash_type"),
        (lambda dataset: dataset.varlen_feature("days"), "did you mean 'day'"),
        (lambda dataset: dataset.varlen_feature("day"), r"loose.parquet, column 'day', row 0: there is no such column"),
    ],
)
def test_a_mistake_is_named(declare, message, tmp_path):
    write(numbered(30, 32), tmp_path / "loose.parquet")
    dataset = partitioned(tmp_path)
    declare(dataset)
    with pytest.raises(ctrlab.DataError, match=message):
        list(dataset)
