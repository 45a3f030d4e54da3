"""Finding the rows that repeat an earlier one, by sorting a word for each row.

From its highest bit, a word holds a hash of the row's features, its label and its period. So equal rows end up side by
side, the earliest first. A log of over `_MOST_WORDS` rows keeps only the hashes in a share of their range. A row and
its copies are then kept or left out together, and the counts are scaled up from those that were kept.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.native import get, inlined, kernel, prefetch, put, shift_right

_MOST_WORDS = 1 << 26  # 512 MiB
_WORDS_AT_ONCE = 1 << 20
_AHEAD = 16  # words


@dataclass(frozen=True)
class Repeats:
    """By period."""

    rows: NDArray[np.int64]  # those that equal an earlier row, label and all
    disagreements: NDArray[np.int64]  # sets of equal features that come both with a click and without one


class RepeatFinder:
    def __init__(self, rows: int, periods: int) -> None:
        self._periods = periods
        self._period_bits = (periods - 1).bit_length()
        self._scale = math.ceil(rows / _MOST_WORDS)
        self._words = np.empty(rows if self._scale == 1 else _MOST_WORDS + _MOST_WORDS // 16, np.int64)
        self._filled = 0

    def add(self, period: int, hashes: NDArray[np.int64], labels: NDArray[np.integer]) -> None:
        words = (hashes << 1 | labels) << self._period_bits | period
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
        counts = np.zeros((2, 2, self._periods), np.int64)  # by reach, by whether the labels differ, and by period
        period_mask = (1 << self._period_bits) - 1
        for start in range(0, len(words), _WORDS_AT_ONCE):
            piece = words[start : start + _WORDS_AT_ONCE + 1]
            differences = (piece[1:] ^ piece[:-1]).view(np.uint64) >> np.uint64(self._period_bits)
            pairs = np.flatnonzero(differences <= 1)
            labels_differ = differences[pairs].astype(np.int64)
            one = piece[pairs] & period_mask
            other = piece[pairs + 1] & period_mask
            np.add.at(counts[0], (labels_differ, np.maximum(one, other)), self._scale)
            np.add.at(counts[1], (labels_differ[one == other], one[one == other]), self._scale)
        return Repeats(*counts[0]), Repeats(*counts[1])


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
