"""The distinct rows of a table that a batch touches, in order of first appearance.

torch finds them by sorting, which was most of a training step. A hash table the size of the batch takes one pass.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.util.native import kernel

_SPREAD = 0x1E3779B97F4A7C15  # a large odd multiplier, after which an id's top bits make a good slot
_EMPTY = -1


@kernel
def _sum_by_row(
    ids: NDArray[np.int64], values: NDArray[np.floating], rows: NDArray[np.int64], sums: NDArray[np.floating]
) -> int:
    """Fills the start of `rows` and `sums`, and returns how much of them."""
    bits = 1
    while 1 << bits < 2 * len(ids):  # at most half full, so that probes are short and always end
        bits += 1
    places = np.full(1 << bits, _EMPTY, np.int32)  # for each slot, a place in `rows`
    mask = (1 << bits) - 1
    count = 0
    for i, row in enumerate(ids):
        slot = ((row * _SPREAD) >> (64 - bits)) & mask
        while places[slot] != _EMPTY and rows[places[slot]] != row:
            slot = (slot + 1) & mask
        if places[slot] == _EMPTY:
            places[slot] = count
            rows[count] = row
            sums[count] = 0
            count += 1
        place = places[slot]
        for column in range(values.shape[1]):
            sums[place, column] += values[i, column]
    return count


def sum_by_row(ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct `ids`, and for each the sum of its rows of the matrix `values`."""
    ids = ids.contiguous()
    values = values.contiguous()
    rows = torch.empty_like(ids)
    sums = torch.empty_like(values)
    count = _sum_by_row(ids.numpy(), values.numpy(), rows.numpy(), sums.numpy())
    return rows[:count], sums[:count]


def distinct(ids: Tensor) -> Tensor:
    no_values = torch.empty(ids.numel(), 0)
    rows, _ = sum_by_row(ids.reshape(-1), no_values)
    return rows
