"""Putting tokens in the order of their ids: by falling count, ties in byte order."""

import numpy as np
import pyarrow as pa

from ctrlab.logs.byte_order import in_byte_order
from ctrlab.logs.keys import Bytes, Words, string_array, string_buffers
from ctrlab.util.native import copy, get, get_word, kernel, prefetch, put, put_word

_LOWEST_INT16 = -32768


def ranked(tokens: pa.Array, counts: Words, candidates: Words) -> tuple[Words, Words]:
    """The candidates in order, and their counts."""
    by_bytes = in_byte_order(tokens, candidates)
    negated = -counts.take(by_bytes)  # so that a rising sort puts the highest count first
    # NumPy's radix sort takes 16-bit keys. The few counts beyond that tie at the front, and are then sorted apart.
    order = np.argsort(np.maximum(negated, _LOWEST_INT16).astype(np.int16), kind="stable")
    front = order[: np.count_nonzero(negated <= _LOWEST_INT16)]
    front[:] = front[np.argsort(negated[front], kind="stable")]
    return by_bytes.take(order), -negated.take(order)


def reordered(tokens: pa.Array, order: Words, first: list[str]) -> pa.Array:
    """`first`, and then `tokens[order]`."""
    offsets, data = string_buffers(tokens)
    leading = np.frombuffer("".join(first).encode(), np.uint8)
    new_offsets = np.zeros(len(first) + len(order) + 1, np.int64)
    new_data = np.empty(len(leading) + len(data) + 16, np.uint8)  # `_take_strings` writes beyond a string's end
    new_offsets[1 : len(first) + 1] = np.cumsum([len(token) for token in first])
    new_data[: len(leading)] = leading
    _take_strings(offsets, data, order, new_offsets[len(first) :], new_data)
    return string_array(new_offsets, new_data)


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
        if length <= 16 and start + 16 <= len(data):
            # Two words are quicker than a call. The next string overwrites what is copied beyond this one.
            put_word(new_data, end, get_word(data, start))
            put_word(new_data, end + 8, get_word(data, start + 8))
        else:
            copy(new_data, end, data, start, length)
        end += length
        put(new_offsets, i + 1, end)
