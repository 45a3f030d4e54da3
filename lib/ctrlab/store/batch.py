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


class Ragged:
    """A list of ids for each row, read as a `RaggedTensor` is. Row `i` has the values from offset `i` to the next."""

    def __init__(self, values: Any, offsets: Any) -> None:
        self._values = values
        self._offsets = offsets

    def values(self) -> Any:
        """int32"""
        return self._values

    def offsets(self) -> list[Any]:
        """One level of nesting: int64 [n + 1], from 0."""
        return [self._offsets]


class EventBatch(NamedTuple):
    """The rows of a log that has more than `Batch` can hold. What the log lacks is None."""

    label: Any  # float32 [n], or [n, labels] if there are several
    dense: Any
    sparse: Any
    row: Any
    weight: Any = None  # float32 [n]
    time: Any = None  # int64 [n], microseconds since 1970 in UTC
    lists: Any = None  # a `Ragged` for each list's name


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
