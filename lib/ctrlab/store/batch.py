"""What every source of rows takes and gives: row numbers, and a `Batch`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import UsageError


class Batch(NamedTuple):
    """Rows as NumPy arrays from a source, or as tensors from `Batches`."""

    label: Any  # float32 [n], or None for an unlabelled log
    dense: Any  # float32 [n, dense columns], NaN where missing
    sparse: Any  # int32 [n, sparse columns], ids per column
    row: Any  # int64 [n], positions in the whole log


class RowError(UsageError, IndexError):
    """A row number outside the source."""


def row_numbers(rows: ArrayLike | slice, length: int) -> NDArray[np.int64]:
    """A checked copy of the row numbers, in which negative ones have counted from the end."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(length), dtype=np.int64)
    given = np.atleast_1d(np.asarray(rows))
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise UsageError(f"row numbers must be a flat sequence of integers, not {given.dtype} of shape {given.shape}")
    if not given.size:
        return np.empty(0, np.int64)
    lowest = int(given.min())
    highest = int(given.max())
    if highest >= length:
        raise RowError(f"there is no row {highest} among {length:,} rows")
    if lowest < -length:
        raise RowError(f"there is no row {lowest} among {length:,} rows")
    numbers = given.astype(np.int64)
    if lowest < 0:
        numbers[numbers < 0] += length
    return numbers
