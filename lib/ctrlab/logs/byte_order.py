"""Sorting tokens of any length by their bytes.

Tokens mostly use few distinct bytes, such as digits, so one word can hold a token's first dozen and its position too.
Sorting such words is several times faster than sorting strings, which is left for the tokens that tie.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.logs.keys import Bytes, Words, leading_word, string_buffers
from ctrlab.util.native import get, kernel, put, shift_right
from ctrlab.util.sorting import sort_words

_MOST_DIGITS = 16


def in_byte_order(tokens: pa.Array, positions: Words) -> Words:
    """The positions, sorted by the tokens that stand there."""
    if len(positions) < 2:
        return positions
    offsets, data = string_buffers(tokens)
    used = np.zeros(256, np.bool_)
    shared = _survey(offsets, data, positions, used)
    used[0] = True  # it stands for the end of a token
    base = int(used.sum())
    position_bits = len(tokens).bit_length()
    digits = _MOST_DIGITS
    while base**digits << position_bits >= 1 << 63:
        digits -= 1
    weights = np.zeros((_MOST_DIGITS, 256), np.int64)  # what each byte adds to a word, in each place
    weights[:digits] = np.outer(base ** np.arange(digits)[::-1] << position_bits, np.cumsum(used) - 1)

    words = np.empty(len(positions), np.int64)
    _pack(offsets, data, positions, shared, weights, words)
    sort_words(words, ignored_bits=position_bits)
    order = words & ((1 << position_bits) - 1)
    words >>= position_bits
    as_next = np.flatnonzero(words[:-1] == words[1:])
    if len(as_next):
        import pyarrow.compute as pc

        tied = np.zeros(len(order), np.bool_)
        tied[as_next] = True
        tied[as_next + 1] = True
        # The runs of ties are in order already, so one sort of them all leaves each where it is.
        unsettled = order[tied]
        indices = pa.Array.from_buffers(pa.int64(), len(unsettled), [None, pa.py_buffer(unsettled)])
        by_bytes = np.from_dlpack(pc.sort_indices(tokens.take(indices))).view(np.int64)
        order[tied] = unsettled[by_bytes]
    return order


@kernel
def _survey(offsets: Words, data: Bytes, positions: Words, used: NDArray[np.bool_]) -> int:
    """Returns the length of the prefix that all tokens share, and sets `used` for the bytes that follow it."""
    first = get(offsets, get(positions, 0))
    shared = get(offsets, get(positions, 0) + 1) - first
    for i in range(len(positions)):
        if not shared:
            break
        start = get(offsets, get(positions, i))
        most = min(shared, get(offsets, get(positions, i) + 1) - start)
        shared = 0
        while shared < most and get(data, start + shared) == get(data, first + shared):
            shared += 1
    for i in range(len(positions)):
        start = get(offsets, get(positions, i)) + shared
        length = min(get(offsets, get(positions, i) + 1) - start, _MOST_DIGITS)
        for at in range(0, length, 8):
            word = leading_word(data, start + at, length - at)
            for k in range(8):
                put(used, shift_right(word, 8 * k) & 0xFF, True)
    return shared


@kernel
def _pack(offsets: Words, data: Bytes, positions: Words, shared: int, weights: Words, words: Words) -> None:
    for i in range(len(positions)):
        packed = get(positions, i)
        start = get(offsets, packed) + shared
        length = min(get(offsets, packed + 1) - start, _MOST_DIGITS)
        for at in range(0, length, 8):
            word = leading_word(data, start + at, length - at)
            for k in range(8):
                packed += get(weights, 256 * (at + k) + (shift_right(word, 8 * k) & 0xFF))
        put(words, i, packed)
