"""What is counted of one column, as its values come in, period by period.

Each row falls in one of four *cells*: twice whether it is held out, plus its label. A column has one table of four
counts for each id, or for each narrow bin of numbers. That is all the memory that follows the vocabulary. When a period
ends, only a few *classes* of values are kept of it: class 0 is missing, and the others are common tokens or ranges.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.store.vocab import MISSING, RESERVED, UNKNOWN
from ctrlab.util.native import count_ones, get, kernel, prefetch, put

CELLS = 4
HELD_OUT = 2  # what being held out adds to a row's cell
_COMMON_TOKENS = 64
_RANGES = 32
_BINS = 4096  # bin 0 is missing
_PRIOR_ROWS = 10  # a value's click rate is drawn towards the log's, as if by this many more rows
SCORE_LEVELS = 1 << 13
_AHEAD = 24  # rows
_INFINITY = 0x7F800000  # as a float32's bits

Counts = NDArray[np.int64]


class TokenTally:
    """Class 1 is unknown, then come the common tokens, and the last class is all the others."""

    def __init__(self, name: str, ids: int, sample: NDArray[np.int32], sizes: Counts) -> None:
        self.name = name
        found, counts = np.unique(sample[sample >= RESERVED], return_counts=True)
        common = found[np.argsort(-counts, kind="stable")[:_COMMON_TOKENS]]
        self.class_ids = np.concatenate([[MISSING, UNKNOWN], common])
        self.classes = np.zeros((len(sizes), len(self.class_ids) + 1), np.int64)  # rows, by period
        self.distinct = np.zeros(len(sizes), np.int64)
        self.new = np.zeros(len(sizes), np.int64)
        self._table = _table(ids, sizes)
        self._seen = np.zeros((2, ids // 64 + 1), np.int64)  # a bit for each id: in this period, and in any before
        self._before = np.zeros(len(self.class_ids), np.int64)
        self._sizes = sizes
        self.is_sound = True

    def add(self, period: int, words: NDArray[np.int32], cells: NDArray[np.uint8]) -> None:
        self.is_sound &= _count_ids(words, cells, self._table, self._seen[0])

    def end(self, period: int) -> None:
        so_far = self._table[self.class_ids].sum(axis=1, dtype=np.int64)
        self.classes[period, :-1] = so_far - self._before
        self.classes[period, -1] = self._sizes[period] - self.classes[period].sum()
        self._before = so_far
        self.distinct[period], self.new[period] = _end_period(self._seen[0], self._seen[1])

    def finish(self, totals: Counts) -> None:
        """`totals` are the log's rows in each cell."""
        common = self._table[self.class_ids].astype(np.int64)
        self.cells = np.vstack([common, totals - common.sum(axis=0)])  # by class
        self.auc = _auc(self._table, totals)
        del self._table, self._seen


class NumberTally:
    """Bins divide the sample's range evenly in the order of float32's bits, so a wide range is divided by ratio."""

    def __init__(self, name: str, sample: NDArray[np.float32], sizes: Counts) -> None:
        self.name = name
        keys = _ordered(sample[~np.isnan(sample)].view(np.int32).astype(np.int64))
        lowest, highest = (int(keys.min()), int(keys.max())) if len(keys) else (-_INFINITY, _INFINITY)
        self._shift = ((highest - lowest) // (_BINS - 4)).bit_length()
        self._first = (lowest >> self._shift) - 2  # so that bin 1 is all that lies below the sample
        self._class_of_bin = _ranges(np.bincount((keys >> self._shift) - self._first, minlength=_BINS))
        self.classes = np.zeros((len(sizes), self._class_of_bin[-1] + 1), np.int64)
        self.extremes = np.tile([np.inf, -np.inf, 0.0], (len(sizes), 1))  # the least, the most and the sum
        self.log_sums = np.zeros((len(sizes), 3))  # of log |value| to the powers 0, 1 and 2, without zeros
        self._log_powers = self._powers_of_logarithms()
        self._table = _table(_BINS, sizes)
        self._before = np.zeros(_BINS, np.int64)

    def _powers_of_logarithms(self) -> NDArray[np.float64]:
        keys = np.clip((np.arange(_BINS) + self._first) << self._shift, -_INFINITY + 1, _INFINITY - 1)
        sizes = np.abs(keys).astype(np.int32).view(np.float32).astype(np.float64)
        is_counted = sizes > 0
        is_counted[0] = False
        logarithms = np.log(np.where(is_counted, sizes, 1))
        return np.stack([is_counted, logarithms, logarithms**2])

    def add(self, period: int, words: NDArray[np.int32], cells: NDArray[np.uint8]) -> None:
        _count_numbers(
            words, words.view(np.float32), cells, self._first, self._shift, self._table, self.extremes[period]
        )

    def end(self, period: int) -> None:
        so_far = np.einsum("ij->i", self._table, dtype=np.int64)  # `sum` is slow over so short an axis
        bins = so_far - self._before
        self._before = so_far
        self.classes[period] = np.bincount(self._class_of_bin, bins)
        self.log_sums[period] = (self._log_powers * bins).sum(axis=1)

    def finish(self, totals: Counts) -> None:
        by_class = np.zeros((self.classes.shape[1], CELLS), self._table.dtype)
        np.add.at(by_class, self._class_of_bin, self._table)
        self.cells = by_class.astype(np.int64)
        self.auc = _auc(by_class, totals)
        self.extremes[self.classes[:, 1:].sum(axis=1) == 0] = np.nan
        del self._table


Tally = TokenTally | NumberTally


def _table(length: int, sizes: Counts) -> NDArray[Any]:
    return np.zeros((length, CELLS), np.uint32 if sizes.sum() < 2**32 else np.int64)


def _ordered(bits: Counts) -> Counts:
    """Integers in the order of the floats that have these bits. Both zeros give 0."""
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _ranges(sampled: Counts) -> Counts:
    """The class of each bin. Classes hold about equal shares of the sample, and a common value has one to itself."""
    share = max(sampled.sum() / _RANGES, 1)
    is_common = sampled >= share
    begins = np.diff((np.cumsum(sampled) - sampled) // share, prepend=0) > 0
    begins |= is_common
    begins[1:] |= is_common[:-1]
    begins[:2] = False, True
    return np.cumsum(begins)


def _auc(table: NDArray[Any], totals: Counts) -> float:
    """Of the held-out rows, each scored by the click rate of its value in the other rows."""
    if not totals.all():
        return math.nan
    return auc_of(_by_score(table, totals[1] / totals[:HELD_OUT].sum()))


def auc_of(by_score: Counts) -> float:
    """From the rows without and with a click, by rising score."""
    others, clicks = by_score.T
    below = np.cumsum(others) - others / 2
    return float((clicks * below).sum() / clicks.sum() / others.sum())


def click_rates(table: NDArray[Any], totals: Counts) -> NDArray[np.float32]:
    """Of each value, as `_by_score` has them."""
    click_rate = totals[1] / max(totals[:HELD_OUT].sum(), 1)
    others, clicks = table[:, :HELD_OUT].T
    return ((clicks + _PRIOR_ROWS * click_rate) / (others + clicks + _PRIOR_ROWS)).astype(np.float32)


@kernel
def _by_score(table: NDArray[Any], click_rate: float) -> Counts:
    """The held-out rows without and with a click, by rising score. The root spreads small rates over more levels."""
    levels = np.zeros((SCORE_LEVELS + 1, 2), np.int64)
    for at in range(0, table.size, CELLS):
        clicks = get(table, at + 1)
        score = (clicks + _PRIOR_ROWS * click_rate) / (get(table, at) + clicks + _PRIOR_ROWS)
        level = 2 * int(math.sqrt(score) * SCORE_LEVELS)
        put(levels, level, get(levels, level) + get(table, at + HELD_OUT))
        put(levels, level + 1, get(levels, level + 1) + get(table, at + HELD_OUT + 1))
    return levels


@kernel
def _count_ids(ids: NDArray[np.int32], cells: NDArray[np.uint8], table: NDArray[Any], seen: Counts) -> bool:
    """Counts nothing, and returns False, if the table lacks an id."""
    highest = 0
    for row in range(len(ids)):
        highest = max(highest, get(ids, row) & 0xFFFFFFFF)
    if highest >= len(table):
        return False
    last = len(ids) - 1
    for row in range(len(ids)):
        prefetch(table, get(ids, min(row + _AHEAD, last)) * CELLS)
        token = get(ids, row)
        at = token * CELLS + get(cells, row)
        put(table, at, get(table, at) + 1)
        put(seen, token >> 6, get(seen, token >> 6) | 1 << (token & 63))
    return True


@kernel
def _end_period(seen: Counts, seen_before: Counts) -> tuple[int, int]:
    """How many tokens the period had, and how many of them no earlier one had."""
    seen[0] &= -1 << RESERVED
    distinct = 0
    new = 0
    for word in range(len(seen)):
        bits = get(seen, word)
        distinct += count_ones(bits)
        new += count_ones(bits & ~get(seen_before, word))
        put(seen_before, word, get(seen_before, word) | bits)
        put(seen, word, 0)
    return distinct, new


@kernel
def _count_numbers(
    words: NDArray[np.int32],
    values: NDArray[np.float32],
    cells: NDArray[np.uint8],
    first: int,
    shift: int,
    table: NDArray[Any],
    extremes: NDArray[np.float64],
) -> None:
    """`words` are the bits of `values`. Missing values come at random, so nothing here branches on them."""
    least, most, total = extremes[0], extremes[1], extremes[2]
    for row in range(len(words)):
        bits = get(words, row)
        size = bits & 0x7FFFFFFF
        key = -size if bits < 0 else size
        found = min(max((key >> shift) - first, 1), _BINS - 1) * (size <= _INFINITY)
        at = found * CELLS + get(cells, row)
        put(table, at, get(table, at) + 1)
        value = get(values, row)
        least = value if value < least else least
        most = value if value > most else most
        total += value if value == value else 0.0
    extremes[0] = least
    extremes[1] = most
    extremes[2] = total
