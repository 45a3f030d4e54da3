"""Every setting has its effect, or says that it has none."""

import warnings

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
