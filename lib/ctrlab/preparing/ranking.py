"""Putting tokens in the order of their ids: by falling count, ties in byte order."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.logs.tokens import Bytes, Words, string_array, string_buffers, string_keys
from ctrlab.util.native import copy, get, kernel, prefetch, put, shift_right

_LOWEST_INT16 = -32768


def ranked(tokens: pa.Array, counts: Words, candidates: Words) -> tuple[Words, Words]:
    """The candidates in order, and their counts."""
    by_bytes = _in_byte_order(tokens, candidates)
    negated = -counts.take(by_bytes)  # so that a rising sort puts the highest count first
    # NumPy's radix sort takes 16-bit keys. The few counts beyond that tie at the front, and are then sorted apart.
    order = np.argsort(np.maximum(negated, _LOWEST_INT16).astype(np.int16), kind="stable")
    front = order[: np.count_nonzero(negated <= _LOWEST_INT16)]
    front[:] = front[np.argsort(negated[front], kind="stable")]
    return by_bytes.take(order), -negated.take(order)


def _in_byte_order(tokens: pa.Array, candidates: Words) -> Words:
    keys, long_tokens = string_keys(tokens)
    if long_tokens is not None:
        import pyarrow.compute as pc

        return candidates[pc.sort_indices(tokens.take(candidates)).to_numpy()]
    used = np.zeros(256, np.bool_)
    _mark_bytes(keys, candidates, used)
    alphabet = int(used.sum())
    position_bits = len(tokens).bit_length()
    if alphabet**8 << position_bits >= 1 << 63:
        # With its first byte highest, a short token's key sorts as its text does.
        return candidates.take(np.argsort(keys.take(candidates).byteswap().view(np.uint64)))
    # Hex and decimal tokens use so few distinct bytes that a word holds a token and its position too. Sorting such
    # words is several times faster than `argsort`.
    packed = np.empty(len(candidates), np.int64)
    _pack(keys, candidates, np.cumsum(used) - 1, alphabet, position_bits, packed)
    packed.sort()
    packed &= (1 << position_bits) - 1
    return packed


def reordered(tokens: pa.Array, order: Words, first: list[str]) -> pa.Array:
    """`first`, and then `tokens[order]`."""
    offsets, data = string_buffers(tokens)
    leading = np.frombuffer("".join(first).encode(), np.uint8)
    new_offsets = np.zeros(len(first) + len(order) + 1, np.int64)
    new_data = np.empty(len(leading) + len(data), np.uint8)
    new_offsets[1 : len(first) + 1] = np.cumsum([len(token) for token in first])
    new_data[: len(leading)] = leading
    _take_strings(offsets, data, order, new_offsets[len(first) :], new_data)
    return string_array(new_offsets, new_data)


@kernel
def _mark_bytes(keys: Words, candidates: Words, used: NDArray[np.bool_]) -> None:
    """Set `used` for each byte that occurs in a candidate's key."""
    for i in range(len(candidates)):
        key = get(keys, get(candidates, i))
        for shift in range(0, 64, 8):
            put(used, shift_right(key, shift) & 0xFF, True)


@kernel
def _pack(keys: Words, candidates: Words, digit_of: Words, base: int, position_bits: int, packed: Words) -> None:
    """Write each candidate as a number of eight digits in `base`, above the bits of its position."""
    for i in range(len(candidates)):
        key = get(keys, get(candidates, i))
        number = 0
        for shift in range(0, 64, 8):
            number = number * base + get(digit_of, shift_right(key, shift) & 0xFF)
        put(packed, i, number << position_bits | get(candidates, i))


@kernel
def _take_strings(offsets: Words, data: Bytes, order: Words, new_offsets: Words, new_data: Bytes) -> None:
    end = get(new_offsets, 0)
    last = len(order) - 1
    for i in range(len(order)):
        # A string's offset is asked for well before its bytes, which cannot be found without it.
        prefetch(offsets, get(order, min(i + 32, last)))
        prefetch(data, get(offsets, get(order, min(i + 16, last))))
        start = get(offsets, get(order, i))
        length = get(offsets, get(order, i) + 1) - start
        copy(new_data, end, data, start, length)
        end += length
        put(new_offsets, i + 1, end)
