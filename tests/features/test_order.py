"""Which rows come, in what order, to whom, and what a saved position brings back."""

import json
import signal
import subprocess
import sys
import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from features.helpers import dataset_of, declare, flat, ids, numbered, write
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from ctrlab import DataError, DataWarning, UsageError
from ctrlab.features import ParquetDataset, files

ROWS = 61
readings = st.fixed_dictionaries({"read_threads_num": st.integers(1, 4), "prefetch": st.sampled_from([0, 1, 40])})


@pytest.fixture(scope="module", params=["many_parquet", "many_orc", "one.parquet"])
def table(request, tmp_path_factory):
    """Several uneven files, or a single row group that is read in many pieces."""
    path = tmp_path_factory.mktemp("order") / request.param
    with pytest.MonkeyPatch.context() as patch:
        if path.suffix:
            patch.setattr(files, "PIECE_BYTES", 400)
            write(numbered(0, ROWS), path, ROWS)
        else:
            for name, start, stop in (("b/10", 31, ROWS), ("a", 0, 30), ("b/9", 30, 31), ("b/1", 0, 0), ("_t/x", 0, 5)):
                write(numbered(start, stop), path / f"{name}.{request.param[5:]}")
        yield path


@pytest.fixture
def parquet(tmp_path):
    return write(numbered(0, ROWS), tmp_path / "a.parquet")


@given(st.integers(1, 70), st.sampled_from([1, 2, 3, 7, 64]), st.booleans(), readings)
def test_workers_cover_each_row_once_and_in_order(table, batch_size, workers, drop, reading):
    for worker in sorted({0, 1 % workers, workers // 2, workers - 1}):
        rows = list(range(ROWS * worker // workers, ROWS * (worker + 1) // workers))
        batches = [rows[at : at + batch_size] for at in range(0, len(rows), batch_size)]
        dataset = dataset_of(table, batch_size, worker_idx=worker, worker_num=workers, drop_remainder=drop, **reading)
        assert ids(declare(dataset)) == [batch for batch in batches if len(batch) == batch_size or not drop]
        assert dataset.count_steps() == len(list(dataset))


@given(st.integers(2, 35), st.integers(1, 5), st.booleans())
def test_ranks_agree_on_steps(table, batch_size, workers, drop):
    settings = {"worker_num": workers, "drop_remainder": drop, "equal_steps": True}
    ranks = [declare(dataset_of(table, batch_size, worker_idx=rank, **settings)) for rank in range(workers)]
    batches = [ids(rank) for rank in ranks]
    assert {len(mine) for mine in batches} == {rank.count_steps() for rank in ranks} == {len(batches[0])}
    sizes = {len(batch) for mine in batches for batch in mine}
    assert sizes <= ({batch_size} if drop else set(range(1, batch_size + 1)))
    assert drop or [row for mine in batches for batch in mine for row in batch] == list(range(ROWS))


def test_steps_that_cannot_be_equal_name_the_remedy(parquet):
    with pytest.raises(UsageError, match="drop_remainder"):
        iter(declare(dataset_of(parquet, worker_idx=0, worker_num=ROWS + 1, equal_steps=True)))


def test_shuffle_depends_on_seed_and_epoch_alone(parquet):
    def order(epoch=0, **settings):
        dataset = declare(dataset_of(parquet, shuffle=True, **settings))
        dataset.set_epoch(epoch)
        return tuple(flat(dataset))

    orders = {order(), order(1), order(shuffle_seed=1), tuple(range(ROWS))}
    assert len(orders) == 4 and all(sorted(rows) == list(range(ROWS)) for rows in orders)
    assert order() == order(read_threads_num=1, prefetch=0)


@given(st.data(), st.integers(2, 20), st.integers(1, 4), st.booleans(), st.booleans(), readings)
@pytest.mark.slow
def test_restarts_never_skip_and_repeat_fewer_than_the_interval(table, data, size, interval, shuffle, equal, reading):
    def fresh():
        settings = {"shuffle": shuffle, "equal_steps": equal, "save_interval": interval, **reading}
        return declare(dataset_of(table, size, worker_idx=1, worker_num=2, **settings))

    dataset = fresh()
    dataset.set_epoch(3)
    expected, at = ids(dataset), 0
    for _ in range(2):
        steps = data.draw(st.integers(0, len(expected) - at))
        assert ids(islice(dataset, steps)) == expected[at : at + steps]
        state, at = json.loads(json.dumps(dataset.dump_io_state())), (at + steps) // interval * interval
        dataset = fresh()
        dataset.load_io_state(state)
        assert dataset.dump_io_state() == state
    dataset.set_epoch(3)
    assert ids(dataset) == expected[at:]
    dataset.load_io_state(dataset.dump_io_state())
    assert ids(dataset) == []
    assert ids(dataset) == expected


JOB = """
import json, sys
from ctrlab.features import ParquetDataset
datasets = [ParquetDataset(3, shuffle=True, prefetch=4, save_interval=interval) for interval in (1, 4)]
for dataset in datasets:
    dataset.add_path(sys.argv[1])
    dataset.varlen_feature("id")
for batch, _ in zip(*datasets):
    print(json.dumps([batch[0]["id"].tolist(), *(dataset.dump_io_state() for dataset in datasets)]), flush=True)
    input()
"""


@pytest.mark.slow
def test_a_killed_process_resumes(parquet):
    command = [sys.executable, "-c", JOB, parquet]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        print("\n" * 6, end="", file=job.stdin, flush=True)
        steps = [json.loads(job.stdout.readline()) for _ in range(7)]
        job.kill()
    assert job.returncode == -signal.SIGKILL
    before, whole = [step[0] for step in steps], ids(declare(dataset_of(parquet, 3, shuffle=True)))
    for state, repeated in zip(steps[-1][1:], (0, 3), strict=True):
        dataset = declare(dataset_of(parquet, 3, shuffle=True))
        dataset.load_io_state(state)
        assert before[: 7 - repeated] + ids(dataset) == whole


def test_a_state_follows_its_data_and_is_refused_elsewhere(parquet, tmp_path):
    dataset = declare(dataset_of(parquet, save_interval=1))
    next(iter(dataset))
    state, moved = dataset.dump_io_state(), parquet.rename(tmp_path / "moved.parquet")
    others = [dataset_of(write(numbered(1, ROWS + 1), parquet)), dataset_of(moved, 6), dataset_of(moved, shuffle=True)]
    for other in [*others, dataset_of(moved, worker_idx=0, worker_num=2)]:
        other.load_io_state(state)
        with pytest.raises(UsageError, match="other data or settings"):
            iter(declare(other))
    dataset = declare(dataset_of(moved, save_interval=None))
    dataset.load_io_state(state)
    assert flat(dataset) == list(range(5, ROWS)) and dataset.dump_io_state() is None
    for broken in ({}, "text", state | {"format": 99}, state | {"runs": []}, state | {"epoch": "0"}):
        with pytest.raises(UsageError, match="state"):
            dataset.load_io_state(broken)


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_dataloader_workers(parquet, start):
    dataset = declare(dataset_of(parquet, shuffle=True))
    workers = 2 if start == "fork" else 1  # each spawned worker imports torch
    loader = DataLoader(dataset, None, num_workers=workers, multiprocessing_context=start, persistent_workers=True)
    first = flat(loader)
    dataset.set_epoch(1)
    second = flat(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(ROWS))
    with pytest.raises(UsageError, match="StatefulDataLoader"):
        dataset.dump_io_state()


@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_dataloader_resumes(parquet, workers):
    first, second = (StatefulDataLoader(declare(dataset_of(parquet)), None, num_workers=workers) for _ in range(2))
    whole, head = ids(first), ids(islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert head + ids(second) == whole


def test_rank_comes_from_the_environment(parquet, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert flat(declare(dataset_of(parquet))) == list(range(30, ROWS))


def test_transforms_paths_and_the_stop_flag(parquet):
    dataset = declare(ParquetDataset(100, transform_fn=[lambda group: group["id"], len]).map(lambda batch: batch[0]))
    dataset.add_paths([parquet, parquet.with_name("*.parquet")])
    assert dataset.get_table_size() == [ROWS, ROWS]
    assert list(islice(dataset.with_stop_flag(), 4)) == [(False, 100), (False, 22), (True, None), (True, None)]


def test_breaking_out_or_an_error_leaves_no_thread(parquet):
    before = set(threading.enumerate())
    for _ in declare(dataset_of(parquet, 1)):
        break
    with pytest.raises(ZeroDivisionError):
        list(declare(dataset_of(parquet, 1, transform_fn=lambda batch: 1 / 0)))
    assert set(threading.enumerate()) <= before


def test_memory_is_bounded_even_within_one_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", 1 << 18)
    peaks = []
    for rows in (1 << 20, 1 << 22):
        dataset = dataset_of(write(pa.table({"id": np.arange(rows)}), tmp_path / f"{rows}.parquet", rows), 32_768)
        dataset.varlen_feature("id")
        before = pa.total_allocated_bytes()
        peaks.append(max(pa.total_allocated_bytes() - before for _ in dataset))
    assert 0 < peaks[1] < peaks[0] + (2 << 20) < 12 << 20


@pytest.mark.parametrize("device", ["pin", "cuda"])
def test_devices(parquet, device):
    if not torch.cuda.is_available():
        with pytest.raises(UsageError, match="GPU"):
            dataset_of(parquet, device=device)
        return
    batches = list(declare(dataset_of(parquet, device=device)))
    assert flat(batches) == list(range(ROWS))
    for tensor in (batches[0][0]["id"], batches[0][0]["tags"].values(), *batches[0][0]["tags"].offsets()):
        assert tensor.is_cuda if device == "cuda" else tensor.is_pinned()


def test_every_tensor_is_sent_ahead_and_received_by_the_consumer(parquet, monkeypatch):
    sent, received = [], []

    class Recorder:
        def __init__(self, device):
            self.device = "cuda"

        def send(self, tensor):
            sent.append((tensor, threading.current_thread()))
            return tensor

        def receive(self, tensor):
            received.append((tensor, threading.current_thread()))
            return tensor

    monkeypatch.setattr("ctrlab.features.dataset.Placement", Recorder)
    ((group,),) = declare(dataset_of(parquet, ROWS))
    tensors = {group["id"], group["tags"].values(), *group["tags"].offsets()}
    assert set(received) == {(tensor, threading.current_thread()) for tensor in tensors}
    assert {tensor for tensor, thread in sent if thread is not threading.current_thread()} == tensors


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 0},
        {"worker_idx": 2, "worker_num": 2},
        {"read_threads_num": 0},
        {"prefetch": -1},
        {"save_interval": 1.5},
        {"dtype": torch.int64},
        {"device": "cpu,"},
        {"transform_fn": [3]},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        ParquetDataset(**{"batch_size": 4} | settings)


def test_an_unfinished_declaration_is_named(parquet):
    with pytest.raises(UsageError, match="add_path"):
        iter(declare(ParquetDataset(4)))
    dataset = dataset_of(parquet)
    with pytest.raises(UsageError, match="no features"):
        iter(dataset)
    with pytest.raises(UsageError, match="needs a hash_type"):
        dataset.varlen_feature("tags", hash_bucket=10)
    with pytest.raises(UsageError, match="default_value"):
        dataset.fixedlen_feature("id", ["0"])


@pytest.mark.parametrize("statistics", [True, False])
def test_files_that_end_alike_are_told_apart(tmp_path, statistics):
    def dataset(first):
        table = pa.table({"id": np.arange(first, first + 50)}, metadata={"schema": "x" * 9000})
        pq.write_table(table, tmp_path / "a.parquet", compression="none", write_statistics=statistics)
        dataset = dataset_of(tmp_path / "a.parquet")
        dataset.varlen_feature("id")
        return dataset

    first = dataset(0)
    next(iter(first))
    state = first.state_dict()
    other = dataset(100)
    assert other.state_dict()["fingerprint"] == state["fingerprint"]
    other.load_state_dict(state)
    with pytest.raises(UsageError, match="other data"):
        iter(other)
    other.load_io_state(None)
    assert next(iter(other))[0]["id"].tolist() == [100, 101, 102, 103, 104]
    with pytest.raises(DataError, match="changed"):
        list(first)


def test_files_that_are_left_out_or_added_twice_are_named(parquet):
    write(numbered(0, 3), parquet.with_name("b.pq"))
    with pytest.warns(DataWarning, match=r"left out, such as .*b\.pq"):
        dataset = dataset_of(parquet.parent)
    with pytest.warns(DataWarning, match="a.parquet was added before"):
        dataset.add_path(parquet)
