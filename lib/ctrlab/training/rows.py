"""The distinct rows of a table that a batch touches, in order of first appearance.

torch finds them by sorting, which was most of a training step. A hash table the size of the batch takes one pass.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.util.native import kernel


@kernel
def _sum_by_row(
    ids: NDArray[np.int64], values: NDArray[np.floating], rows: NDArray[np.int64], sums: NDArray[np.floating]
) -> int:
    bits = 1
    while 1 << bits < 2 * len(ids):
        bits += 1
    places, mask, count = np.full(1 << bits, -1, np.int32), (1 << bits) - 1, 0
    for i, row in enumerate(ids):
        slot = (row * 0x1E3779B97F4A7C15 >> (64 - bits)) & mask
        while places[slot] >= 0 and rows[places[slot]] != row:
            slot = (slot + 1) & mask
        if places[slot] < 0:
            places[slot], rows[count] = count, row
            sums[count] = 0
            count += 1
        place = places[slot]
        for column in range(values.shape[1]):
            sums[place, column] += values[i, column]
    return count


def sum_by_row(ids: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct `ids`, and for each the sum of its rows of the matrix `values`."""
    ids, values = ids.contiguous(), values.contiguous()
    rows, sums = torch.empty_like(ids), torch.empty_like(values)
    count = _sum_by_row(ids.numpy(), values.numpy(), rows.numpy(), sums.numpy())
    return rows[:count], sums[:count]


def distinct(ids: Tensor) -> Tensor:
    return sum_by_row(ids.reshape(-1), torch.empty(ids.numel(), 0))[0]
