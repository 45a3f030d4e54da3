"""A block of arrays to a batch of tensors: `send` on the prefetching thread, then `receive` on the consumer's."""

import math
from collections.abc import Generator
from contextlib import closing
from itertools import repeat
from typing import Any

import torch

from ctrlab.features.blocks import Block
from ctrlab.features.columns import Array, Column, Lists
from ctrlab.features.ragged import RaggedTensor
from ctrlab.features.sharing import Position
from ctrlab.loading.devices import Placement
from ctrlab.util.threads import prefetched

Batch = list[dict[str, Any]]
Packed = Generator[tuple[Block, Position] | None, None, None]


def sent_ahead(
    packed: Packed, dtype: torch.dtype, placement: Placement, prefetch: int, batch_size: int
) -> Generator[tuple[Batch, Position], None, None]:
    """Each block after `send`, which runs on one thread and about `prefetch` batches ahead."""
    # Batches in ordinary memory are views that cost less than a switch of threads, so they go several at a time.
    burst_size = 1
    if placement.device == "cpu" and prefetch:
        burst_size = max(1, min(16, 65_536 // batch_size))

    def send_burst(_: None) -> list[tuple[Batch, Position]] | None:
        """Short where a round ends, and None after the last."""
        burst: list[tuple[Batch, Position]] = []
        for item in packed:
            if item is None:
                return burst
            block, position = item
            burst.append((send(block, dtype, placement), position))
            if len(burst) == burst_size:
                return burst
        return burst or None

    bursts = prefetched(send_burst, repeat(None), 1, math.ceil(prefetch / burst_size))
    with closing(packed), closing(bursts):
        for burst in bursts:
            if burst is None:
                return
            yield from burst


def send(block: Block, dtype: torch.dtype, placement: Placement) -> Batch:
    is_half = dtype.itemsize == 2  # other floats were cast while reading; NumPy has no bfloat16

    def cast_and_send(array: Array) -> torch.Tensor:
        values = torch.from_numpy(array)
        if is_half and values.is_floating_point():
            values = values.to(dtype)
        return placement.send(values)

    # The usual case is spared a Python call for each tensor, which small batches would notice.
    tensor = cast_and_send if is_half or placement.device != "cpu" else torch.from_numpy

    def feature(column: Column) -> Any:
        """Strings that are neither hashed nor bytes stay in NumPy, in a list with their offsets."""
        if not isinstance(column, Lists):
            return [column] if column.dtype.hasobject else tensor(column)
        if column.values.dtype.hasobject:
            return [column.values, *column.offsets]
        weight = None if column.weights is None else tensor(column.weights)
        return RaggedTensor(tensor(column.values), [tensor(level) for level in column.offsets], weight)

    return [{name: feature(column) for name, column in group.items()} for group in block.groups]


def receive(batch: Batch, placement: Placement, ragged_format: bool) -> Batch:
    if placement.device.startswith("cuda"):
        for group in batch:
            for feature in group.values():
                if isinstance(feature, RaggedTensor):
                    feature.map(placement.receive)
                elif isinstance(feature, torch.Tensor):
                    placement.receive(feature)
    return batch if ragged_format else [_as_sparse(group) for group in batch]


def _as_sparse(group: dict[str, Any]) -> dict[str, Any]:
    sparse = dict(group)
    for name, feature in group.items():
        if isinstance(feature, RaggedTensor):
            sparse[name] = feature.to_sparse()
            weight = feature.weight()
            if weight is not None:
                sparse[f"{name}_weight"] = RaggedTensor(weight, feature.offsets()).to_sparse()
    return sparse
