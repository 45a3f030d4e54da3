"""What every source of rows takes and gives: row numbers, and a `Batch` or an `EventBatch`.

`Ragged` is deliberately no tuple, sequence or dataclass. DataLoader, Lightning and Accelerate take those apart, and
Accelerate would cut the values to the number of rows. Any other object they pass on whole.
"""

from itertools import pairwise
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

    def to(self, device: Any, non_blocking: bool | None = None) -> "Batch":
        """With its tensors on that device. NumPy arrays stay: trainers call this, and have always passed them on."""
        return Batch(*(_moved(field, device, non_blocking) for field in self))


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

    def tolist(self) -> list[list[int]]:
        values = self._values.tolist()
        return [values[start:stop] for start, stop in pairwise(self._offsets.tolist())]

    def to(self, device: Any, non_blocking: bool | None = None) -> "Ragged":
        return Ragged(_moved(self._values, device, non_blocking), _moved(self._offsets, device, non_blocking))

    def pin_memory(self) -> "Ragged":
        """What `DataLoader(pin_memory=True)` calls."""
        if isinstance(self._values, np.ndarray):
            return self
        return Ragged(self._values.pin_memory(), self._offsets.pin_memory())

    def __repr__(self) -> str:
        return f"Ragged(values={self._values!r}, offsets={self.offsets()!r})"


class EventBatch(NamedTuple):
    """The rows of a log that has more than `Batch` can hold. What the log lacks is None."""

    label: Any  # float32 [n], or [n, labels] if there are several
    dense: Any
    sparse: Any
    row: Any
    weight: Any = None  # float32 [n]
    time: Any = None  # int64 [n], microseconds since 1970 in UTC
    lists: Any = None  # a `Ragged` for each list's name

    def to(self, device: Any, non_blocking: bool | None = None) -> "EventBatch":
        """With its tensors on that device, those of its lists too. NumPy arrays stay as they are."""
        return EventBatch(*(_moved(field, device, non_blocking) for field in self))


def _moved(field: Any, device: Any, non_blocking: bool | None) -> Any:
    if isinstance(field, dict):
        return {name: _moved(lists, device, non_blocking) for name, lists in field.items()}
    if not hasattr(field, "to"):
        return field
    if non_blocking is None:  # as Lightning moves bare tensors; it gives a batch's `to` only the device
        non_blocking = str(device).startswith("cuda")
    return field.to(device=device, non_blocking=non_blocking)  # by name, so that a dtype cannot round the ids


class RowError(UsageError, IndexError):
    """A row number outside the source."""


class RowSliceError(UsageError, TypeError):
    """A slice of something other than row numbers, such as dates."""


def row_numbers(rows: ArrayLike | slice, length: int) -> NDArray[np.int64]:
    """A checked copy of the row numbers, in which negative ones have counted from the end."""
    if isinstance(rows, slice):
        try:
            return np.arange(*rows.indices(length), dtype=np.int64)
        except (TypeError, ValueError) as error:
            raise RowSliceError(f"{rows} is no slice of row numbers: {error}") from None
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
