"""Batches of sources that give an `EventBatch`."""

import itertools
import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from ctrlab import Batch, Batches, EventBatch, shuffle
from ctrlab.loading import batches, cutting, devices
from ctrlab.store import Ragged

ROWS = 101
LISTS = {"history": lambda row: list(range(row, row + row % 5)), "never": lambda row: []}


class Events:
    """Every field follows from the row's number."""

    def __len__(self):
        return ROWS

    def take(self, rows):
        lists = {}
        for name, items_of in LISTS.items():
            items = [items_of(row) for row in rows.tolist()]
            lists[name] = Ragged(np.fromiter(itertools.chain(*items), np.int32), np.cumsum([0, *map(len, items)]))
        label = np.stack([rows % 2, rows % 3 == 0], axis=1).astype(np.float32)
        column = rows[:, None]
        weight = (rows / 4).astype(np.float32)
        return EventBatch(label, column.astype(np.float32), column.astype(np.int32), rows, weight, rows << 40, lists)


@pytest.fixture(autouse=True)
def small_jobs(monkeypatch):
    monkeypatch.setattr(batches, "JOB_ROWS", 24)


def arrays_of(batch):
    arrays = []
    for leaf in tree_leaves(batch):
        arrays += [leaf.values(), *leaf.offsets()] if isinstance(leaf, Ragged) else [leaf]
    return arrays


def checked_rows(loader, steps=None):
    """Each batch is what the source gives for its rows alone, as tensors."""
    rows = []
    for batch in list(itertools.islice(loader, steps)):
        assert type(batch) is EventBatch and list(batch.lists) == list(LISTS)
        expected = Events().take(batch.row.numpy())
        for tensor, array in zip(arrays_of(batch), arrays_of(expected), strict=True):
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        rows += batch.row.tolist()
    return rows


@pytest.mark.parametrize("order", shuffle.KINDS)
@given(size=st.integers(2, 30), worlds=st.tuples(st.integers(1, 3), st.integers(1, 2)), stop=st.integers(0, 1))
def test_every_row_comes_once_with_its_lists_through_a_change_of_ranks(order, size, worlds, stop):
    seen = []
    state = None
    for world, steps in zip(worlds, (stop, None), strict=True):
        ranks = [Batches(Events(), size, order, 20, dense="raw", rank=rank, world_size=world) for rank in range(world)]
        for rank in ranks:
            if state:
                rank.load_state_dict(state)
            seen += checked_rows(rank, steps)
        state = json.loads(json.dumps(ranks[0].state_dict()))
    assert sorted(seen) == list(range(ROWS))


def test_lists_feed_an_embedding_bag():
    bag = torch.nn.EmbeddingBag(ROWS + 5, 3, mode="sum", include_last_offset=True)
    for batch in Batches(Events(), 8):
        for name, items_of in LISTS.items():
            lists = batch.lists[name]
            expected = [bag.weight[items_of(row)].sum(dim=0) for row in batch.row.tolist()]
            torch.testing.assert_close(bag(lists.values(), lists.offsets()[0]), torch.stack(expected))
            assert lists.tolist() == [items_of(row) for row in batch.row.tolist()]


def test_a_batch_is_sent_without_the_rest_of_its_job():
    batch = next(iter(Batches(Events(), 4, dense="raw")))
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in arrays_of(batch))
    assert checked_rows([pickle.loads(pickle.dumps(batch))]) == batch.row.tolist()


def test_placed_lists_are_cut_as_arrays_are():
    placement = devices.Placement("cpu")
    placement.device = "elsewhere"
    placement.send = torch.clone
    staged = cutting.stage(Events().take(np.arange(12)), 3, placement)
    assert checked_rows(cutting.cut(staged, 3, placement)) == list(range(12))


@pytest.mark.parametrize("mover", ["to", "lightning", "accelerate"])
def test_every_kind_of_batch_moves_whole(mover):
    if mover == "lightning":
        move = pytest.importorskip("lightning.fabric.utilities").move_data_to_device
    elif mover == "accelerate":
        move = pytest.importorskip("accelerate.utils").send_to_device
    else:
        move = lambda batch, device: batch.to(device)  # noqa: E731
    events = next(iter(Batches(Events(), 8)))
    for batch in (events, events._replace(time=None, lists=None), Batch(None, *events[1:4])):
        moved = move(batch, torch.device("meta"))
        assert type(moved) is type(batch)
        for after, before in zip(arrays_of(moved), arrays_of(batch), strict=True):
            assert after is None if before is None else (after.is_meta and after.shape == before.shape)
    arrays = Events().take(np.arange(3))
    assert all(isinstance(array, np.ndarray) for array in arrays_of(move(arrays, torch.device("meta"))))


def test_a_dtype_is_no_device():
    with pytest.raises(TypeError):
        next(iter(Batches(Events(), 8))).to(torch.float16)


def test_pinning_reaches_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))  # the real one needs a GPU
    pinned = pin_memory(next(iter(Batches(Events(), 8))))
    assert type(pinned) is EventBatch and all(tensor.is_meta for tensor in arrays_of(pinned))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("device", ["pin", "cuda"])
def test_lists_reach_the_device(device):
    placed = list(Batches(Events(), 8, dense="raw", device=device))
    for tensor in itertools.chain(*map(arrays_of, placed)):
        assert (tensor.is_pinned() or not tensor.numel()) if device == "pin" else tensor.is_cuda
    assert sorted(checked_rows(batch.to("cpu") for batch in placed)) == list(range(ROWS))


@pytest.mark.slow
def test_lists_cross_from_workers():
    loader = Batches(Events(), 16, dense="raw")
    assert checked_rows(DataLoader(loader, None, num_workers=2, multiprocessing_context="fork")) == checked_rows(loader)


@pytest.mark.slow
def test_lists_come_whole_from_a_loader_that_accelerate_has_prepared():
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader(Batches(Events(), 16, dense="raw"), batch_size=None))
    assert sorted(checked_rows(loader)) == list(range(ROWS))
