import itertools
import json
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from tqdm.asyncio import tqdm  # the one behind tqdm.auto, which calls iter() twice

import ctrlab
from ctrlab import Batch, Batches, UsageError, shuffle
from ctrlab.lab.measure import private_bytes
from ctrlab.loading import batches, devices

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")
ROWS = 211
every_order = pytest.mark.parametrize("order", shuffle.KINDS)


class Numbers:
    """A source that records what is read from it."""

    def __init__(self, rows):
        self.rows, self.read = rows, []

    def __len__(self):
        return self.rows

    def take(self, rows):
        self.read.extend(rows.tolist())
        return Batch(None, rows.astype(np.float32)[:, None], np.empty((len(rows), 0), np.int32), rows.copy())


class Head:
    """The first rows of a real source, so that a property can range over lengths."""

    def __init__(self, source, rows):
        self.take, self.rows = source.take, rows

    def __len__(self):
        return self.rows


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return ctrlab.synth(tmp_path_factory.mktemp("log") / "log.tsv", ROWS)


@pytest.fixture(scope="module")
def store(text):
    return ctrlab.prepare(text, text.parent / "prepared", split="8:1:1", split_by="row")


@pytest.fixture(scope="module", params=["store", "text"])
def source(request, store, text):
    return store if request.param == "store" else ctrlab.TextLog(text, store.vocab)


@pytest.fixture(autouse=True)
def small_jobs(monkeypatch):
    monkeypatch.setattr(batches, "JOB_ROWS", 24)


def rows_of(loader, steps=None):
    return [batch.row.tolist() for batch in itertools.islice(loader, steps)]


def flat(*batch_lists):
    return [row for batch_list in batch_lists for batch in batch_list for row in batch]


def through_json(state):
    return json.loads(json.dumps(state))


def as_workers(loader, workers):
    """What a DataLoader delivers, without the cost of its processes."""
    shares = []
    with pytest.MonkeyPatch.context() as patch:
        for worker in range(workers):
            patch.setattr(batches, "find_worker", lambda worker=worker: (worker, workers))
            shares.append(rows_of(loader))
    return [batch for turn in itertools.zip_longest(*shares) for batch in turn if batch]


settings_of_a_job = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 30),
        "buffer_size": st.integers(1, 80),
        "seed": st.integers(0, 99),
        "drop_last": st.booleans(),
    }
)


def ranks_of(source, world_size, state=None, **settings):
    try:
        ranks = [Batches(source, rank=rank, world_size=world_size, **settings) for rank in range(world_size)]
        for rank in ranks if state else []:
            rank.load_state_dict(through_json(state))
    except UsageError as error:
        assert "drop_last" in str(error) and not settings["drop_last"]
        assume(False)
    return ranks


@every_order
@given(rows=st.integers(0, ROWS), world=st.integers(1, 4), workers=st.integers(1, 5), settings=settings_of_a_job)
def test_each_row_comes_once_in_equal_steps(source, order, rows, world, workers, settings):
    ranks = ranks_of(Head(source, rows), world, shuffle=order, **settings)
    delivered = [rows_of(rank) for rank in ranks]
    assert {len(steps) for steps in delivered} == {len(rank) for rank in ranks} == {len(ranks[0])}
    seen, size = flat(*delivered), settings["batch_size"]
    if settings["drop_last"]:
        assert len(set(seen)) == len(seen) > rows - size * world
    else:
        assert sorted(seen) == list(range(rows))
    for steps in delivered:
        assert all(len(batch) == size for batch in steps[: None if settings["drop_last"] else -2])
        assert all(1 <= len(batch) <= size for batch in steps)
    assert as_workers(ranks[-1], workers) == delivered[-1]


@every_order
def test_batches_hold_the_sources_rows_in_the_orders_order(source, store, order):
    loader = Batches(source, 10, order, buffer_size=50, seed=3, dense="raw")
    loader.set_epoch(2)
    kept = list(loader)  # all at once, which also shows that none was overwritten
    rows = shuffle.order(order, ROWS, 3, 2, 50)[:]
    for fields, expected in zip(zip(*kept, strict=True), store[:], strict=True):
        np.testing.assert_array_equal(torch.cat(fields).numpy(), expected[rows], strict=True)
        assert all(field.is_contiguous() and field.untyped_storage().nbytes() == field.nbytes for field in fields)


def test_a_split_gives_positions_in_the_whole_log(store):
    assert sorted(flat(rows_of(Batches(store.split("val"), 4, "block")))) == store.split("val")[:].row.tolist()


@every_order
@given(threads=st.integers(1, 4), prefetch=st.integers(0, 3))
def test_threads_do_not_change_the_batches(source, order, threads, prefetch):
    plain = Batches(source, 7, order, 40, prefetch=0)
    assert rows_of(Batches(source, 7, order, 40, prefetch=prefetch, threads=threads)) == rows_of(plain)


@given(st.lists(st.floats(width=32), min_size=1, max_size=70))
def test_log_dense_is_finite_and_equals_the_plain_formula(values):
    values = np.array([*values, *np.geomspace(1e-9, 1e9, 500), np.nan, np.inf, -np.inf, -1, 0], np.float32)
    source = Numbers(len(values))
    source.take = lambda rows: Batch(None, values[rows, None], rows[:, None], rows)
    (batch,) = Batches(source, len(values), None, prefetch=0)
    finite = np.nan_to_num(values).astype(np.float64)
    np.testing.assert_allclose(batch.dense[:, 0], np.sign(finite) * np.log1p(abs(finite)), rtol=5e-7, atol=1e-37)
    assert batch.label is None


@every_order
@given(world=st.integers(1, 3), stops=st.lists(st.integers(0, 12), min_size=1, max_size=3), settings=settings_of_a_job)
@pytest.mark.slow
def test_a_resumed_job_gets_exactly_the_remaining_batches(source, order, world, stops, settings):
    def job(state=None):
        loader = ranks_of(source, world, state, shuffle=order, **settings)[-1]
        loader.set_epoch(4)
        return loader

    delivered, state = [], None
    for steps in [*stops, None]:
        loader = job(state)
        delivered += rows_of(loader, steps)
        state = loader.state_dict()
    assert delivered == rows_of(job()) == rows_of(loader)  # a loaded position holds for one pass only
    assert len(json.dumps(state)) < 400


@every_order
@given(legs=st.lists(st.tuples(st.integers(1, 4), st.integers(0, 5)), min_size=2, max_size=5), job=settings_of_a_job)
@pytest.mark.slow
def test_a_job_can_change_its_ranks_again_and_again(source, order, legs, job):
    seen, state = [], None
    for world, steps in [*legs[:-1], (legs[-1][0], None)]:
        ranks = ranks_of(source, world, state, shuffle=order, **job)
        delivered = [rows_of(rank, steps) for rank in ranks]
        state = ranks[0].state_dict()
        assert all(rank.state_dict() == state for rank in ranks) and len(set(map(len, delivered))) == 1
        seen += flat(*delivered)
    assert len(set(seen)) == len(seen) > ROWS - (job["batch_size"] * world if job["drop_last"] else 1)


@every_order
def test_resuming_reads_nothing_that_it_skips(order):
    first, second = (Batches(Numbers(500), 10, order, 60) for _ in range(2))
    done = flat(rows_of(first, 31))
    second.load_state_dict(first.state_dict())
    assert sorted(flat(rows_of(second))) == sorted(second.source.read) == sorted(set(range(500)) - set(done))


def test_little_is_read_ahead_of_very_wide_rows():
    source = Numbers(500)
    source.sparse_names = range(64 * 12)
    rows_of(Batches(source, 1, prefetch=0), 101)
    assert len(source.read) == 102


def test_ranks_of_the_block_order_read_separate_parts():
    windows = shuffle.order("block", 8000, buffer_size=1000)
    for rank in range(4):
        rows = flat(rows_of(Batches(Numbers(8000), 100, "block", 1000, rank=rank, world_size=4)))
        blocks = windows.blocks(2 * rank) + windows.blocks(2 * rank + 1)
        assert sorted(rows) == sorted(row for block in blocks for row in range(*block))


def test_the_block_order_announces_each_row_once_before_reading_it():
    source, announced = Numbers(30_000), []
    source.will_read = lambda ranges: announced.extend(row for block in ranges for row in range(*block))
    for step, batch in enumerate(Batches(source, 1000, "block", 5000, prefetch=0)):
        assert set(batch.row.tolist()) <= set(announced) and len(announced) <= 1000 * step + 10_000
    assert sorted(announced) == list(range(30_000))


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="the system takes no advice")
def test_a_store_asks_the_disk_for_the_bytes_of_announced_rows(store, monkeypatch):
    asked, train = [], store.split("train")
    monkeypatch.setattr(os, "posix_fadvise", lambda file, start, size, _: asked.append(os.pread(file, size, start)))
    train.will_read([(5, 40)])
    first, last = train.take([5, 39]).row
    assert asked == [np.load(store.file)[first : last + 1].tobytes()]


@pytest.mark.slow
def test_a_new_process_continues(store, tmp_path):
    loader = Batches(store, 16, "reservoir", 50)
    loader.set_epoch(1)
    expected = rows_of(loader)
    rows_of(loader, 5)
    script = """import ctrlab, json, sys
loader = ctrlab.Batches(ctrlab.Store(sys.argv[1]), 16, "reservoir", 50)
loader.load_state_dict(json.loads(sys.argv[2]))
print([batch.row.tolist() for batch in loader])
kept = iter(loader); next(kept)  # must not keep the process from ending"""
    command = [sys.executable, "-c", script, store.path, json.dumps(loader.state_dict())]
    assert json.loads(subprocess.run(command, capture_output=True, check=True, timeout=100).stdout) == expected[5:]


@pytest.mark.parametrize("steps", [2, None])
def test_a_progress_bar_keeps_a_loaded_position(steps):
    first, second = Batches(Numbers(50), 10), Batches(Numbers(50), 10)
    done = rows_of(first, steps)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert done + rows_of(tqdm(second, disable=True)) == rows_of(first) == rows_of(second)


def test_another_epoch_discards_a_loaded_position():
    first, second = Batches(Numbers(50), 10), Batches(Numbers(50), 10)
    first.set_epoch(3)
    rows_of(first, 2)
    second.set_epoch(1)
    second.load_state_dict(first.state_dict())
    assert second.epoch == 3 and second.state_dict() == first.state_dict()
    first.set_epoch(4)
    second.set_epoch(4)
    assert second.state_dict()["legs"] == [[1, 0]] and rows_of(second) == rows_of(first)


@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"batch_size": 9}, {"shuffle": None}, {"buffer_size": 7}, {"drop_last": True}, {"dense": "raw"}],
)
def test_a_state_from_other_settings_is_refused(store, change):
    state = Batches(store, shuffle="block").state_dict()
    with pytest.raises(UsageError, match=f"its {next(iter(change))} is"):
        Batches(store, **{"shuffle": "block", **change}).load_state_dict(state)


def test_a_state_from_other_data_or_a_damaged_one_is_refused(store):
    loader = Batches(store.split("val"))
    with pytest.raises(UsageError, match="its data is"):
        loader.load_state_dict(Batches(store.split("test")).state_dict())
    for damage in ({"legs": []}, {"legs": [[1, 99]]}, {"legs": [[0, 1]]}, {"legs": 3}, {"epoch": "2"}):
        with pytest.raises(UsageError, match="damaged"):
            loader.load_state_dict(loader.state_dict() | damage)
    with pytest.raises(UsageError, match="not a state"):
        loader.load_state_dict({"model": {}})


@every_order
@pytest.mark.slow
def test_real_workers_change_nothing_even_with_more_workers_than_rows(source, order):
    for loader in (Batches(source, 50, order, 40, rank=1, world_size=2), Batches(Head(source, 2), 1, order)):
        through = DataLoader(loader, batch_size=None, num_workers=3, multiprocessing_context="fork")
        assert rows_of(through) == rows_of(loader) and len(through) == len(loader)


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_epoch_and_position_reach_persistent_workers(store, text, start):
    source = ctrlab.TextLog(text, store.vocab)
    loader, plain = Batches(source, 32), Batches(store, 32)
    through = DataLoader(loader, None, num_workers=2, persistent_workers=True, multiprocessing_context=start)
    for epoch in (0, 5):
        loader.set_epoch(epoch)
        plain.set_epoch(epoch)
        assert rows_of(through) == rows_of(plain)
    with pytest.raises(UsageError, match="StatefulDataLoader"):
        loader.state_dict()
    done = rows_of(loader, 3)
    loader.load_state_dict(loader.state_dict())
    assert done + rows_of(through) == rows_of(plain) == rows_of(through)


def test_a_position_loaded_in_the_parent_serves_one_pass_of_new_workers(store):
    loader = Batches(store, 32)
    done = rows_of(loader, 3)
    loader.load_state_dict(loader.state_dict())
    rest = rows_of(DataLoader(loader, None, num_workers=2))
    assert done + rest == rows_of(DataLoader(loader, None, num_workers=3)) == rows_of(Batches(store, 32))


@pytest.mark.parametrize("order", ["reservoir", "block"])
@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.slow
def test_a_stateful_loader_resumes_within_an_epoch_and_after_it(store, order, workers):
    def job(epoch, state=None):
        loader = StatefulDataLoader(Batches(store, 25, order, 60), batch_size=None, **workers)
        loader.load_state_dict(state or {})
        loader.dataset.set_epoch(epoch)
        return loader

    def whole(epoch):
        return rows_of(job(epoch).dataset)

    delivered, state = [], None
    for steps in (3, 2, None):
        loader = job(1, state)
        delivered += rows_of(loader, steps)
        state = loader.state_dict()
    assert delivered == whole(1)
    assert rows_of(job(2, state)) == whole(2)


def test_a_pickled_copy_continues_on_its_own(store):
    loader = Batches(store, 32)
    done = rows_of(loader, 2)
    loader.load_state_dict(loader.state_dict())
    copy = pickle.loads(pickle.dumps(loader))
    assert done + rows_of(copy) == done + rows_of(loader) == rows_of(copy)


def test_leaving_a_loop_in_any_way_leaves_no_thread():
    before, source = set(threading.enumerate()), Numbers(10_000)
    loader = Batches(source, 8, threads=3)
    for _ in loader:
        break
    assert set(threading.enumerate()) <= before
    with pytest.raises(KeyboardInterrupt):
        for _ in loader:
            raise KeyboardInterrupt
    assert set(threading.enumerate()) <= before
    source.take = lambda rows: 1 / 0
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert set(threading.enumerate()) <= before and loader.state_dict()["legs"] == [[1, 0]]


@every_order
@pytest.mark.slow
def test_a_workers_memory_stays_level(source, order, monkeypatch):
    class Long(Head):
        def __init__(self):
            self.rows, self.take = 1_000_000, lambda rows: source.take(rows % ROWS)

    monkeypatch.setattr(batches, "JOB_ROWS", 8192)
    # One thread, as a second may make its buffers only late on a busy machine.
    sizes = DataLoader(Batches(Long(), 8192, order, threads=1), None, num_workers=1, multiprocessing_context="fork")
    is_read = itertools.cycle([True] + [False] * 5)  # a reading takes longer than a batch
    sizes.collate_fn = lambda batch: private_bytes(psutil.Process()) if next(is_read) else 0
    levels = list(sizes)
    assert max(levels) - max(levels[:31]) < 16 * 2**20  # the rows that pass meanwhile are 120 MiB


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"batch_size": 0}, "batch_size must be 1 or more"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"batch_size": True}, "batch_size must be a whole number"),
        ({"shuffle": "random"}, "shuffle must be"),
        ({"dense": "sqrt"}, "dense must be"),
        ({"prefetch": -1}, "prefetch must be"),
        ({"device": "gpu"}, "device must be"),
        ({"rank": 0, "world_size": 9}, "drop_last"),
        ({"source": "prepared"}, "not a str"),
    ],
)
def test_a_mistake_is_named_at_once(mistake, message):
    with pytest.raises(UsageError, match=message):
        Batches(**{"source": Numbers(5), **mistake})


def test_placed_tensors_are_cut_as_arrays_are():
    fields = Numbers(6).take(np.arange(6))
    placed = [None if field is None else torch.from_numpy(field) for field in fields]
    cuts = [list(batches.cut(whole, 3, devices.Placement("cpu"))) for whole in (fields, placed)]
    assert rows_of(cuts[1]) == [[0, 1], [2, 3], [4, 5]]
    torch.testing.assert_close(*cuts)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("device", ["pin", "cuda"])
def test_batches_reach_the_device(store, device):
    for placed, plain in zip(list(Batches(store, 8, device=device)), Batches(store, 8), strict=True):
        assert all(field.is_pinned() if device == "pin" else field.is_cuda for field in placed)
        torch.testing.assert_close(placed, plain, check_device=False)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_source_that_raises_stop_iteration_does_not_end_the_epoch(prefetch):
    source = Numbers(50)
    source.take = lambda rows: next(iter(()))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Batches(source, 10, prefetch=prefetch))


@every_order
@pytest.mark.parametrize(("rows", "size", "steps"), [(21, 10, 2), (12, 1, 3), (23, 4, 5)])
def test_drop_last_is_a_remedy_for_too_few_rows_left_to_the_new_ranks(order, rows, size, steps):
    first = Batches(Numbers(rows), size, order, 6)
    seen = flat(rows_of(first, steps))
    with pytest.raises(UsageError, match="drop_last=True"):
        Batches(Numbers(rows), size, order, 6, rank=0, world_size=4).load_state_dict(first.state_dict())
    state = first.state_dict()
    for steps in (1, None):  # its own states load too
        ranks = ranks_of(Numbers(rows), 4, state, batch_size=size, shuffle=order, buffer_size=6, drop_last=True)
        seen += flat(*(rows_of(rank, steps) for rank in ranks))
        state = ranks[0].state_dict()
    assert len(set(seen)) == len(seen) > rows - 4 * size


def test_the_rank_is_that_of_a_group_that_starts_later(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")  # and no RANK, as Lightning leaves it
    loader = Batches(Numbers(40), 10, None)
    with pytest.raises(UsageError, match="rank is unknown"):
        iter(loader)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 3)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 4)
    assert (loader.rank, loader.world_size, len(loader), rows_of(loader)) == (3, 4, 1, [list(range(30, 40))])
