"""Lists of different lengths as tensors: flat values, and a level of offsets for each nesting, outermost first.

`RaggedTensor` is deliberately no tuple, sequence or dataclass. DataLoader, Lightning and Accelerate take those apart;
any other object they pass on whole, calling its `pin_memory` and `to`.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch

from ctrlab.errors import UsageError
from ctrlab.features.hashing import check_hash, hash_bytes


class RaggedTensor:
    """Each level of offsets starts at 0 and has one entry more than it has lists, as `include_last_offset` expects."""

    def __init__(
        self, values: torch.Tensor, offsets: torch.Tensor | Sequence[torch.Tensor], weight: torch.Tensor | None = None
    ) -> None:
        self._values = values
        self._offsets = [offsets] if isinstance(offsets, torch.Tensor) and offsets.ndim == 1 else list(offsets)
        self._weight = weight

    def values(self) -> torch.Tensor:
        return self._values

    def offsets(self) -> list[torch.Tensor]:
        return self._offsets

    def weight(self) -> torch.Tensor | None:
        return self._weight

    @property
    def dtype(self) -> torch.dtype:
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        return self._values.device

    @property
    def dense_shape(self) -> tuple[int, ...]:
        """The rows, then -1 for each level. Unlike `shape` it reads no offsets, so it never waits for a GPU."""
        rows = len(self._offsets[0]) - 1
        return (rows,) + (-1,) * len(self._offsets)

    @property
    def shape(self) -> torch.Size:
        """The rows, then the length of the longest list of each level."""
        longest = [int(level.diff().max()) if len(level) > 1 else 0 for level in self._offsets]
        return torch.Size([self.dense_shape[0], *longest])

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "RaggedTensor":
        """The same lists, with every tensor passed through a function."""
        weight = None if self._weight is None else function(self._weight)
        return RaggedTensor(function(self._values), [function(level) for level in self._offsets], weight)

    def to(self, device: str | int | torch.device | torch.dtype, non_blocking: bool = False) -> "RaggedTensor":
        """As `Tensor.to`. A dtype applies to the values and weights, as offsets must stay integers."""
        if isinstance(device, torch.dtype):
            weight = None if self._weight is None else self._weight.to(device)
            return RaggedTensor(self._values.to(device), self._offsets, weight)
        return self.map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def cuda(self, device: int | torch.device | None = None, non_blocking: bool = False) -> "RaggedTensor":
        return self.map(lambda tensor: tensor.cuda(device, non_blocking))

    def cpu(self) -> "RaggedTensor":
        return self.to("cpu")

    def pin_memory(self) -> "RaggedTensor":
        """What `DataLoader(pin_memory=True)` calls."""
        return self.map(torch.Tensor.pin_memory)

    def tolist(self) -> list[object]:
        items = self._values.tolist()
        for level in reversed(self._offsets):
            items = [items[start:stop] for start, stop in pairwise(level.tolist())]
        return items

    def to_dense(self, default_value: float = 0) -> torch.Tensor:
        """A tensor of `shape`, in which shorter lists are padded at their end."""
        dense = self._values.new_full(self.shape, default_value)
        dense[tuple(self._indices())] = self._values
        return dense

    def to_sparse(self) -> torch.Tensor:
        """A sparse COO tensor of `shape`."""
        indices = torch.stack(self._indices())
        return torch.sparse_coo_tensor(indices, self._values, self.shape, is_coalesced=True, check_invariants=False)

    def _indices(self) -> list[torch.Tensor]:
        """For each dimension of the dense form, every value's index. Found from the values outwards."""
        items = torch.arange(len(self._values), device=self.device)
        indices: list[torch.Tensor] = []
        for level in reversed(self._offsets):
            lists = torch.repeat_interleave(level.diff().long())[items]  # the list that holds each item
            indices.insert(0, items - level[lists])
            items = lists
        return [items, *indices]

    def __repr__(self) -> str:
        weight = "" if self._weight is None else f", weight={self._weight}"
        return f"RaggedTensor(values={self._values}, offsets={self._offsets}{weight})"


def hash_strings(strings: RaggedTensor, hash_type: str = "farm", hash_bucket: int = 0) -> RaggedTensor | torch.Tensor:
    """Hash a feature that was read with `trans_int8`, to exactly what `hash_type` gives while reading."""
    check_hash(hash_type, hash_bucket)
    if not isinstance(strings, RaggedTensor) or strings.dtype != torch.int8:
        raise UsageError("hash_strings takes the bytes of a feature declared with trans_int8=True and no hash_type")
    *list_offsets, string_offsets = strings.offsets()
    text = strings.values().cpu().numpy().view("u1")
    hashes = hash_bytes(text, string_offsets.cpu().numpy(), hash_type, hash_bucket)
    values = torch.from_numpy(hashes).to(strings.device)
    return RaggedTensor(values, list_offsets, strings.weight()) if list_offsets else values
