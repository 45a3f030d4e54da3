import math
from itertools import islice

import pyarrow as pa
import pyarrow.orc as orc
import pyarrow.parquet as pq
import pytest
from features.helpers import column, dataset_of, write
from hypothesis import given
from hypothesis import strategies as st

from ctrlab import DataError, UsageError
from ctrlab.features import write_compressed

STORED = {"y_0": [[1, 2, 3], [4, 5]], "age_1": [[[20], [30]], [[40]]], "_indicator_1": [[0, 0, 1], [0, 0]]}
SHARED = {"user": ["history", "age"], "item": ["price"]}


def stored(tmp_path, batch_size=5, **changes):
    columns = {name: rows for name, rows in (STORED | changes).items() if rows is not None}
    dataset = dataset_of(write(pa.table(columns), tmp_path / "c.parquet"), batch_size, is_compressed=True)
    dataset.varlen_feature("y")
    dataset.fixedlen_feature("age", [0])
    return dataset


def test_indicators_are_rebased_to_each_batch(tmp_path):
    ((samples, users),) = stored(tmp_path)
    assert samples["y"].tolist() == [1, 2, 3, 4, 5]
    assert (users["_indicator"].tolist(), users["age"].tolist()) == ([0, 0, 1, 2, 2], [[20], [30], [40]])
    batches = [users for _, users in stored(tmp_path, 2)]
    assert [users["_indicator"].tolist() for users in batches] == [[0, 0], [0, 1], [0]]
    batches[1]["age"].zero_()
    assert batches[2]["age"].tolist() == [[40]]


def test_a_record_that_no_sample_uses_shifts_nothing(tmp_path):
    dataset = stored(tmp_path, age_1=[[[20], [30], [99]], [[40]]])
    assert column(dataset, "age") == [[20], [20], [30], [40], [40]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_indicator_1": None}, "'_indicator_1', row 0: there is no such column"),
        ({"_indicator_1": [[0, 0, 1], [0, 1]]}, "'_indicator_1', row 1: it points at record 1 of 1"),
        ({"_indicator_1": [[0, 0, 1], [0]]}, "'_indicator_1', row 1: it has 1 entries where 'y_0' has 2"),
        ({"_indicator_1": [[0.0], [0.0]]}, "'_indicator_1', row 0: an indicator is a list of integers"),
        ({"age_1": [[[20], [30]], [[40, 1]]]}, "'age_1', row 1: it has 2 values"),
        ({"y_0": [1, 2]}, "'y_0', row 0: every column of a compressed table is a list"),
        ({"y_0": None, "y": [1, 2]}, "'y_<group>', row 0: .*is_compressed=False"),
        ({"y_1": [[1], [2]]}, "'y_1', row 0: 'y' is in 'y_0' too"),
    ],
)
def test_a_malformed_table_names_column_and_row(tmp_path, changes, message):
    with pytest.raises(DataError, match=rf"c\.parquet, column {message}"):
        list(stored(tmp_path, **changes))


def log(pairs):
    return pa.table(
        {
            "row": pa.array(range(len(pairs)), pa.int64()),
            "user": pa.array([f"u{user}" if user else None for user, _ in pairs], pa.string()),
            "history": pa.array([list(range(user)) for user, _ in pairs], pa.list_(pa.int64())),
            "age": pa.array([user or math.nan for user, _ in pairs], pa.float32()),
            "item": pa.array([item for _, item in pairs], pa.int64()),
            "price": pa.array([item / 2 for _, item in pairs], pa.float32()),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compressed")


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), max_size=40),
    st.integers(1, 9),
    st.integers(1, 12),
    st.sampled_from(["memory", "file", "orc"]),
)
def test_a_written_table_expands_to_the_flat_one(folder, pairs, samples_per_row, batch_size, route):
    flat = log(pairs)
    source = write(flat, folder / "flat.parquet", 13) if route == "file" else flat
    path = write_compressed(source, folder / "c.parquet", SHARED, samples_per_row)
    assert all(len(set(users)) == len(users) for users in pq.read_table(path)["user_1"].to_pylist())
    if route == "orc":
        orc.write_table(pq.read_table(path), path := folder / "c.orc")

    def reader(worker):
        dataset = dataset_of(path, batch_size, is_compressed=True, worker_idx=worker, worker_num=2, save_interval=1)
        for name in ("row", "history", "price"):
            dataset.varlen_feature(name)
        return dataset

    for name in ("row", "history", "price"):
        assert column(reader(0), name) + column(reader(1), name) == flat[name].to_pylist()
    first, resumed = reader(1), reader(1)
    head = column(islice(first, 1), "history")
    resumed.load_io_state(first.dump_io_state())
    assert head + column(resumed, "history") == column(reader(1), "history")


@pytest.mark.parametrize("name", ["row", "price"])
def test_ranks_with_unequal_samples_agree_on_steps(tmp_path, name):
    flat = log([(row % 5, row % 3) for row in range(50)])
    path = write_compressed(flat, tmp_path / "c.parquet", SHARED, 20)
    ranks = [dataset_of(path, 4, is_compressed=True, worker_idx=i, worker_num=2, equal_steps=True) for i in range(2)]
    for rank in ranks:
        rank.varlen_feature(name)
    assert [len(list(rank)) for rank in ranks] == [8, 8]
    assert column(ranks[0], name) + column(ranks[1], name) == flat[name].to_pylist()


def test_a_column_that_its_key_does_not_determine_is_refused(tmp_path):
    source = write(log([(1, 0), (2, 0), (1, 1)]), tmp_path / "flat.parquet")
    with pytest.raises(DataError, match=r"flat\.parquet, column 'price', row 2: it differs from row 0"):
        write_compressed(source, tmp_path / "c.parquet", {"user": ["price"]})
    with pytest.raises(DataError, match="'agee', row 0: there is no such column"):
        write_compressed(source, tmp_path / "c.parquet", {"user": ["agee"]})
    with pytest.raises(UsageError, match="flat table itself"):
        write_compressed(source, source, SHARED)
    assert list(tmp_path.iterdir()) == [source]


def test_paths_are_taken_as_users_type_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write(log([(1, 0), (2, 0)]), tmp_path / "home/flat.parquet")
    written = write_compressed("~/flat.parquet", "~/new/c.parquet", SHARED, 1e3)
    assert written == tmp_path / "home/new/c.parquet" and pq.read_table(written)["row_0"].to_pylist() == [[0, 1]]
    with pytest.raises(UsageError, match="is a URL"):
        write_compressed("~/flat.parquet", "s3://bucket/c.parquet", SHARED)
    with pytest.raises(UsageError, match="is a folder"):
        write_compressed("~/flat.parquet", "~", SHARED)
    with pytest.raises(DataError, match="one Parquet file"):
        write_compressed("~", "c.parquet", SHARED)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
