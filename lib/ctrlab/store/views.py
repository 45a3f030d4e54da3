"""What a view of a store is, and how its rows are chosen.

A view holds row numbers of the whole log, which rise. They are a `range` where they have no gap. Choosing them passes
over the rows in blocks, so nothing else grows with the log. A view of a view names the whole log's rows too.
"""

import hashlib
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctrlab import shuffle
from ctrlab.errors import UsageError
from ctrlab.shuffle import RowNumbers
from ctrlab.store.batch import Batch, EventBatch
from ctrlab.util.files import digest
from ctrlab.util.splitmix import uniform

Rows = range | RowNumbers
Mask = NDArray[np.bool_]
BLOCK_ROWS = 1 << 18
_EPOCH_OF_SAMPLES = -1  # no loader and no split has this order, so a sample is unrelated to theirs


@dataclass(frozen=True, eq=False)
class View:
    """How a store differs from its whole log. Pickles hold these fields."""

    split: str | None = None  # the one that all its rows are in
    rows: Rows | None = None  # None for all of that split, or of the log
    rows_digest: str | None = None
    is_plain: bool = False
    negative_weight: float | None = None  # by which the weight of a row without a click is multiplied
    downsamplings: int = 0  # how many there have been, as each must draw anew
    steps: tuple[str, ...] = ()  # for people

    def fingerprint(self, of_log: str) -> str:
        facts: list[object] = [self.rows_digest or self.split]
        if self.is_plain:
            facts.append("plain")
        if self.negative_weight is not None:
            facts.append(self.negative_weight)
        return of_log if facts == [None] else digest(of_log, *facts)


def collect(blocks: Iterable[RowNumbers]) -> Rows:
    numbers = array("q")  # grows in place, where joining the blocks would hold them twice
    for block in blocks:
        numbers.frombytes(block.tobytes())
    return compact(np.frombuffer(numbers, np.int64))


def compact(rows: RowNumbers) -> Rows:
    if not len(rows):
        return range(0)
    span = range(int(rows[0]), int(rows[-1]) + 1)
    return span if len(span) == len(rows) else rows


def digest_of(rows: Rows) -> str:
    if isinstance(rows, range):
        return f"{rows.start} to {rows.stop}"
    return hashlib.sha256(rows.data).hexdigest()


def are_among(numbers: RowNumbers, rows: Rows) -> Mask:
    return count_below(numbers + 1, rows) > count_below(numbers, rows)


def count_below(numbers: RowNumbers, rows: Rows) -> RowNumbers:
    """How many of the rows come before each of these numbers."""
    if isinstance(rows, range):
        return np.clip(numbers - rows.start, 0, len(rows))
    return np.searchsorted(rows, numbers)


def sampled(count: int, length: int, seed: int) -> RowNumbers:
    """That many distinct positions, rising."""
    positions = shuffle.order("global", length, seed, _EPOCH_OF_SAMPLES)[:count]
    positions.sort()
    return positions


def clicked(label: NDArray[np.float32]) -> Mask:
    """By the first label."""
    return (label if label.ndim == 1 else label[:, 0]) > 0.5


def survive(label: NDArray[np.float32], rows: RowNumbers, negatives: float, seed: int, draw: int = 0) -> Mask:
    """Every click, and that share of the other rows. A row's number decides its fate."""
    return clicked(label) | (uniform(rows, seed, draw) < negatives)


def reweighted(batch: Batch | EventBatch, negative_weight: float) -> EventBatch:
    events = EventBatch(*batch)
    weight = np.where(clicked(events.label), np.float32(1), np.float32(negative_weight))
    if events.weight is not None:
        weight *= events.weight
    return events._replace(weight=weight)


def as_mask(mask: ArrayLike, length: int) -> Mask:
    given = np.asarray(mask)
    if given.shape != (length,):
        raise UsageError(
            f"where takes a boolean for each of the {length:,} rows of the store that it is called on, "
            f"not an array of shape {given.shape}"
        )
    if length and given.dtype != bool:
        raise UsageError(
            f"where takes booleans, not {given.dtype}. Compare a column with a value, and fill what is missing."
        )
    return given.astype(bool, copy=False)


def rows_named_by(mask: Any) -> RowNumbers | None:
    """The index of a mask that was made from `to_pandas`, which says what rows it is about."""
    index: Any = getattr(mask, "index", None)
    return index.to_numpy() if getattr(index, "name", None) == "row" else None
