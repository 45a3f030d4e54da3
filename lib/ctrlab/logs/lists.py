"""A column of lists, as each row's length and the tokens of all rows end to end. An empty item is no item.

In text, spaces around an item are decoration. Between commas or spaces, so are the brackets and quotes with which
Python, NumPy, JSON and SQL write a list.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.logs.arrow import Causes, tokens_of, values_of
from ctrlab.logs.description import MAX_LIST, ListColumn
from ctrlab.logs.keys import Bytes, Ids, Keys, Words, string_array, string_buffers
from ctrlab.util.native import copy, get, inlined, kernel, put

_SPACE, _SINGLE_QUOTE, _DOUBLE_QUOTE, _OPEN_SQUARE, _CLOSE_SQUARE, _OPEN_CURLY, _CLOSE_CURLY = b" '\"[]{}"


class Lists(NamedTuple):
    lengths: Ids
    items: Keys


def is_list_type(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def flattened(column: pa.Array) -> tuple[Ids, pa.Array]:
    """The lengths and the items of an Arrow column of lists. A null is an empty list."""
    lengths = pc.list_value_length(column).cast(pa.int32())
    return values_of(lengths.fill_null(0) if lengths.null_count else lengths), column.flatten()


def lists_of(column: pa.Array, rules: ListColumn) -> tuple[Lists, Causes]:
    """A value that is neither a list nor text is a list of one."""
    if is_list_type(column.type):
        lengths, items = flattened(column)
    elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        lengths, items = _split(column, rules.sep)
    else:
        lengths, items = np.ones(len(column), np.int32), column
    keys, item_causes = tokens_of(items)
    causes = {}
    if item_causes:
        rows = np.searchsorted(np.cumsum(lengths), list(item_causes), "right")
        causes = dict(zip(rows.tolist(), item_causes.values(), strict=True))

    longest = int(lengths.max(initial=0))
    if longest > (rules.last or longest) or not keys.words.all():
        lengths, keys = _final_items(lengths.copy(), keys, rules.last or longest)
    for row in np.flatnonzero(lengths > MAX_LIST).tolist():
        causes[row] = (
            f"the list has {lengths[row]:,} items, and the limit is {MAX_LIST:,}. "
            f"Keep its final ones, with `last` under {rules.name} in `lists`"
        )
    return Lists(lengths, keys), causes


def _split(column: pa.Array, sep: str) -> tuple[Ids, pa.Array]:
    cells = column.cast(pa.large_string())
    offsets, text = string_buffers(cells.fill_null("") if cells.null_count else cells)
    mark = np.frombuffer(sep.encode(), np.uint8)
    lengths, item_offsets, item_text = _split_cells(offsets, text, mark, sep.strip() in (",", ""))
    return lengths, string_array(item_offsets, item_text)


@kernel
def _split_cells(offsets: Words, text: Bytes, sep: Bytes, may_be_bracketed: bool) -> tuple[Ids, Words, Bytes]:
    lengths = np.zeros(len(offsets) - 1, np.int32)
    most_items = len(lengths) + np.count_nonzero(text[offsets[0] : offsets[-1]] == sep[0])
    item_offsets = np.zeros(most_items + 1, np.int64)
    item_text = np.empty(offsets[-1] - offsets[0], np.uint8)
    items = 0
    for row in range(len(lengths)):
        at, end = _trimmed(text, get(offsets, row), get(offsets, row + 1))
        is_bracketed = may_be_bracketed and _is_bracketed(text, at, end)
        if is_bracketed:
            at += 1
            end -= 1
        while at < end:
            start, _ = _trimmed(text, at, end)
            closing = _closing_quote(text, start, end) if is_bracketed else 0
            stop = _next_separator(text, max(start, closing), end, sep)
            at = stop + len(sep)
            start, stop = _trimmed(text, start, stop)
            if closing and closing == stop - 1:
                start += 1
                stop -= 1
            if start < stop:
                copy(item_text, get(item_offsets, items), text, start, stop - start)
                put(item_offsets, items + 1, get(item_offsets, items) + stop - start)
                put(lengths, row, get(lengths, row) + 1)
                items += 1
    return lengths, item_offsets[: items + 1], item_text


@inlined
def _trimmed(text: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and get(text, start) == _SPACE:
        start += 1
    while start < end and get(text, end - 1) == _SPACE:
        end -= 1
    return start, end


@inlined
def _is_bracketed(text: Bytes, start: int, end: int) -> bool:
    if end - start < 2:
        return False
    first = get(text, start)
    last = get(text, end - 1)
    return (first == _OPEN_SQUARE and last == _CLOSE_SQUARE) or (first == _OPEN_CURLY and last == _CLOSE_CURLY)


@inlined
def _closing_quote(text: Bytes, start: int, end: int) -> int:
    """Where the quote that opens at `start` closes, or 0."""
    if start < end and get(text, start) in (_SINGLE_QUOTE, _DOUBLE_QUOTE):
        for at in range(start + 1, end):
            if get(text, at) == get(text, start):
                return at
    return 0


@inlined
def _next_separator(text: Bytes, start: int, end: int, sep: Bytes) -> int:
    """Or `end`."""
    for at in range(start, end - len(sep) + 1):
        matched = 0
        while matched < len(sep) and get(text, at + matched) == get(sep, matched):
            matched += 1
        if matched == len(sep):
            return at
    return end


def _final_items(lengths: Ids, keys: Keys, last: int) -> Lists:
    """Each row's `last` items that are not empty. Both arguments are overwritten."""
    hashes = keys.long.hashes if keys.long else keys.words
    count = _move_to_front(lengths, keys.words, hashes, last)
    long = keys.long and keys.long._replace(hashes=hashes[:count])
    return Lists(lengths, keys._replace(words=keys.words[:count], long=long))


@kernel
def _move_to_front(lengths: Ids, keys: Words, hashes: Words, last: int) -> int:
    taken = 0
    end = 0
    for row in range(len(lengths)):
        start = end
        end += get(lengths, row)
        first = end
        found = 0
        while first > start and found < last:
            first -= 1
            found += get(keys, first) != 0
        for position in range(first, end):
            key = get(keys, position)
            put(hashes, taken, get(hashes, position))
            put(keys, taken, key)
            taken += key != 0
        put(lengths, row, found)
    return taken
