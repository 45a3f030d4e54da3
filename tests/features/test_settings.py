"""Every setting has its effect, or says that it has none."""

import warnings

import pyarrow as pa
import pytest
from features.helpers import column, dataset_of, declare, flat, numbered, plain_hash, write

from ctrlab import DataWarning, UsageError
from ctrlab.features import hash_strings


@pytest.fixture
def parquet(tmp_path):
    return write(numbered(0, 9), tmp_path / "a.parquet", 1)


@pytest.mark.parametrize("settings", [{"pack_threads_num": 2}, {"shuffle_seed": 7}])
def test_a_setting_without_effect_says_so(parquet, settings):
    with pytest.warns(DataWarning, match=f"{next(iter(settings))} has no effect"):
        assert flat(declare(dataset_of(parquet, **settings))) == list(range(9))


def test_one_row_group_cannot_be_shuffled_and_smaller_ones_can(parquet, tmp_path):
    single = write(numbered(0, 9), tmp_path / "single.parquet", 9)
    with pytest.warns(DataWarning, match="shuffle has no effect.*smaller row groups"):
        assert flat(declare(dataset_of(single, shuffle=True))) == list(range(9))
    with warnings.catch_warnings(action="error"):
        assert flat(declare(dataset_of(parquet, shuffle=True, shuffle_seed=1))) != list(range(9))


def test_counts_may_be_written_as_floats(parquet):
    counts = {"worker_idx": 0.0, "worker_num": 1.0, "read_threads_num": 2.0, "prefetch": 1e1, "save_interval": 1e2}
    hashed = dataset_of(parquet, 1e3, **counts)
    hashed.varlen_feature("tags", "farm", 1e3)
    expected = [[plain_hash(tag, "farm", 1000) for tag in tags] for tags in numbered(0, 9)["tags"].to_pylist()]
    assert column(hashed, "tags") == expected

    as_bytes = dataset_of(parquet, 1e3)
    as_bytes.varlen_feature("tags", trans_int8=True)
    ((group,),) = as_bytes
    assert hash_strings(group["tags"], "farm", 1e3).tolist() == expected
    with pytest.raises(UsageError, match="hash_bucket must be a whole number"):
        hash_strings(group["tags"], "farm", 2.5)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([5, 10**12], {"hash_type": "farm", "hash_bucket": 1000}, "hash_type and hash_bucket have no effect on int64"),
        ([[5], [10**12]], {"hash_type": "murmur"}, "hash_type and hash_bucket have no effect on int64"),
        ([[5], [7]], {"trans_int8": True}, "trans_int8 has no effect on int64"),
    ],
)
def test_options_for_strings_leave_numbers_alone_and_say_so(tmp_path, rows, options, message):
    dataset = dataset_of(write(pa.table({"user_id": rows}), tmp_path / "a.parquet"))
    dataset.varlen_feature("user_id", **options)
    with pytest.warns(DataWarning, match=f"a.parquet, column 'user_id': {message}") as caught:
        assert column(dataset, "user_id") == rows
    assert len(caught) == 1


def test_weighted_integer_ids_are_not_hashed_either(tmp_path):
    pairs = pa.array([[(7000, 0.5)]], pa.map_(pa.int64(), pa.float32()))
    dataset = dataset_of(write(pa.table({"x": pairs}), tmp_path / "a.parquet"))
    dataset.varlen_feature("x", "farm", 10)
    with pytest.warns(DataWarning, match="no effect on int64"):
        assert column(dataset, "x") == [[7000]]


def test_a_hash_overrides_bytes_and_says_so(parquet):
    dataset = dataset_of(parquet)
    dataset.varlen_feature("id")
    dataset.varlen_feature("tags", "farm", trans_int8=True)
    with pytest.warns(DataWarning, match="trans_int8 has no effect beside a hash_type"):
        assert flat(dataset) == list(range(9))
