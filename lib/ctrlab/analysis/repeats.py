"""Finding the rows that repeat an earlier one, by sorting a word for each row.

From its highest bit, a word holds a hash of the row's features, its period and its label. So equal rows end up side by
side, the earliest first. A log of over `_MOST_WORDS` rows keeps only the hashes in a share of their range. A row and
its copies are then kept or left out together, and the counts are scaled up from those that were kept.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.native import get, inlined, kernel, prefetch, put, shift_right

_MOST_WORDS = 1 << 26  # 512 MiB
_AHEAD = 16  # words


@dataclass(frozen=True)
class Repeats:
    """By period."""

    rows: NDArray[np.int64]  # those that equal an earlier row, label and all
    originals: NDArray[np.int64]  # the different rows among those, each at its first repeat
    disagreements: NDArray[np.int64]  # sets of equal features that come both with a click and without one


class RepeatFinder:
    def __init__(self, rows: int, periods: int) -> None:
        self._periods = periods
        self._period_bits = (periods - 1).bit_length()
        self._scale = math.ceil(rows / _MOST_WORDS)
        self._words = np.empty(rows if self._scale == 1 else _MOST_WORDS + _MOST_WORDS // 16, np.int64)
        self._filled = 0

    def add(self, period: int, hashes: NDArray[np.int64], labels: NDArray[np.integer]) -> None:
        words = (hashes << self._period_bits | period) << 1 | labels
        if self._scale > 1:
            words = words[hashes.view(np.uint64) < 2**64 // self._scale]
        end = self._filled + len(words)
        if end > len(self._words):  # a few rows that repeat very often happen to be among those kept
            self._words = np.resize(self._words, end + end // 4)
        self._words[self._filled : end] = words
        self._filled = end

    def finish(self) -> tuple[Repeats, Repeats]:
        """The repeats of any earlier row, and those of a row in the same period, which do not grow with the log."""
        words = self._words[: self._filled]
        slots = np.zeros(len(words) // 4 + 1, np.int64)
        words = words[: _keep_suspects(words, slots)]
        words.sort()
        counts = np.zeros((2, 3, self._periods), np.int64)
        _count_alike(words, self._period_bits, counts)
        anywhere, in_period = self._scale * counts
        return Repeats(*anywhere), Repeats(*in_period)


@kernel
def _count_alike(words: NDArray[np.int64], period_bits: int, counts: NDArray[np.int64]) -> None:
    """`counts` are by reach, which is the log or the period, then by field of `Repeats`, and by period."""
    for reach in range(2):
        ignored_bits = 1 if reach else 1 + period_bits
        same = 0  # earlier rows with this row's features and its label
        other = 0  # and with the other label
        for at in range(len(words)):
            change = words[at] ^ words[max(at - 1, 0)]
            if change >> ignored_bits:
                same = other = 0
            elif change & 1:
                same, other = other, same
            period = words[at] >> 1 & (1 << period_bits) - 1
            counts[reach, 0, period] += same > 0
            counts[reach, 1, period] += same == 1
            counts[reach, 2, period] += same == 0 and other > 0
            same += 1


@inlined
def _slot(word: int, slots: NDArray[np.int64]) -> int:
    """From the word's highest bits. Each item of `slots` holds 32."""
    return shift_right(shift_right(word, 32) * len(slots), 27)


@kernel
def _keep_suspects(words: NDArray[np.int64], slots: NDArray[np.int64]) -> int:
    """Move the words that share a slot with another to the front, and count them. That spares sorting most.

    A slot has two bits: one word has come, and a second has.
    """
    last = len(words) - 1
    for at in range(len(words)):
        prefetch(slots, _slot(get(words, min(at + _AHEAD, last)), slots) >> 5)
        slot = _slot(get(words, at), slots)
        first_bit = 1 << 2 * (slot & 31)
        bits = get(slots, slot >> 5)
        put(slots, slot >> 5, bits | first_bit | (bits & first_bit) << 1)
    kept = 0
    for at in range(len(words)):
        prefetch(slots, _slot(get(words, min(at + _AHEAD, last)), slots) >> 5)
        word = get(words, at)
        slot = _slot(word, slots)
        put(words, kept, word)
        kept += get(slots, slot >> 5) >> 2 * (slot & 31) + 1 & 1
    return kept
