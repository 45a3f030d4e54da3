"""`RaggedTensor` by itself, and on its way through loaders and trainers."""

import pytest
import torch
from features.helpers import dataset_of, declare, flat, numbered, write
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

from ctrlab.features import RaggedTensor


def weighted():
    return RaggedTensor(torch.tensor([7, 8, 9]), torch.tensor([0, 2, 2, 3]), torch.tensor([0.5, 1, 2]))


def tensors_of(ragged):
    return [ragged.values(), *ragged.offsets(), ragged.weight()]


def test_a_single_offsets_tensor_is_one_level():
    ragged = weighted()
    assert ragged.tolist() == [[7, 8], [], [9]]
    assert (ragged.shape, ragged.dense_shape) == ((3, 2), (3, -1))
    assert (ragged.dtype, ragged.device) == (torch.int64, torch.device("cpu"))
    assert ragged.to_dense().tolist() == [[7, 8], [0, 0], [9, 0]]
    assert ragged.to_dense(default_value=-1.0).tolist() == [[7, 8], [-1, -1], [9, -1]]


@given(st.lists(st.lists(st.lists(st.integers(1, 99), max_size=3), max_size=3), max_size=4))
def test_dense_forms_match_plain_padding(rows):
    lists = [items for row in rows for items in row]
    offsets = [torch.tensor([0, *map(len, level)]).cumsum(0).int() for level in (rows, lists)]
    ragged = RaggedTensor(torch.tensor([item for items in lists for item in items], dtype=torch.int64), offsets)
    expected = torch.zeros(len(rows), max(map(len, rows), default=0), max(map(len, lists), default=0)).long()
    for i, row in enumerate(rows):
        for j, items in enumerate(row):
            expected[i, j, : len(items)] = torch.tensor(items)
    assert ragged.shape == expected.shape and ragged.tolist() == rows
    assert torch.equal(ragged.to_dense(), expected) and torch.equal(ragged.to_sparse().to_dense(), expected)


def test_a_dtype_leaves_the_offsets_integers():
    assert [tensor.dtype for tensor in tensors_of(weighted().to(torch.half))] == [torch.half, torch.int64, torch.half]


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["lightning", "accelerate"])
def test_trainers_move_every_tensor(trainer):
    pytest.importorskip(trainer)
    if trainer == "lightning":
        from lightning.fabric.utilities import move_data_to_device as move
    else:
        from accelerate.utils import send_to_device as move
    (group,) = move([{"x": weighted()}], torch.device("meta"))
    assert [tensor.device.type for tensor in tensors_of(group["x"])] == ["meta"] * 3


@pytest.mark.parametrize(("method", "apply"), [("pin_memory", pin_memory), ("cuda", lambda batch: [batch[0].cuda()])])
def test_pinning_and_cuda_reach_every_tensor(monkeypatch, method, apply):
    """Both need a GPU, so the meta device stands in for their result."""
    monkeypatch.setattr(torch.Tensor, method, lambda tensor, *_: tensor.to("meta"))
    (ragged,) = apply([weighted()])
    assert [tensor.device.type for tensor in tensors_of(ragged)] == ["meta"] * 3


@pytest.mark.slow
def test_it_comes_whole_from_a_dataloader_worker(tmp_path):
    (ragged,) = DataLoader([weighted()], batch_size=None, num_workers=1)
    assert [tensor.tolist() for tensor in tensors_of(ragged)] == [tensor.tolist() for tensor in tensors_of(weighted())]
    dataset = declare(dataset_of(write(numbered(0, 9), tmp_path / "a.parquet"), 1))  # some batches have no values
    assert flat(DataLoader(dataset, batch_size=None, num_workers=1)) == list(range(9))
