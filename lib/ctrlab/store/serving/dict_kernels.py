"""Compiled loops that take numbers and tokens out of a list of dicts. They read what JSON can hold, and no more.

For each column they report what they *found*, as the bits below. A column with `DOUBT` is left for the general road.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs.keys import Bytes, Words
from ctrlab.logs.plain import FLOAT32_LIMIT
from ctrlab.util.native import get, inlined, put
from ctrlab.util.objects import as_float, as_integer, copy_utf8, holding_gil, item_of, length_of, type_of, value_in

GAP, NUMBER, NOT_BINARY, NEGATIVE, DOUBT = (1 << bit for bit in range(5))

TYPES = np.array([id(kind) for kind in (dict, list, str, int, float, bool, type(None))])  # differ between processes
_DICT, _LIST, _STR, _INT, _FLOAT, _BOOL, _NONE = range(len(TYPES))
_TRUTHS = np.frombuffer(b"falsetrue", np.uint8)
_MINUS, _ZERO, _SPACE, _OPEN_SQUARE, _OPEN_CURLY = b"-0 [{"
_EXACT_FLOATS = 2.0**53
_LEAST_INTEGER = -(2**63)


@holding_gil
def read_numbers(
    rows: int, names: Words, features: Words, types: Words, out: NDArray[np.float32], found: Words
) -> bool:
    """Into `out[column, row]`. False, with nothing read, unless each row is a `dict` that has one of the features."""
    count = length_of(rows)
    for row in range(count):
        if not _has_any(item_of(rows, row), features, types):
            return False
    for column in range(len(names)):
        bits = 0
        for row in range(count):
            number, its_bits = _number(value_in(item_of(rows, row), get(names, column)), types)
            put(out, column * count + row, number)
            bits |= its_bits
        put(found, column, bits)
    return True


@inlined
def _has_any(row: int, names: Words, types: Words) -> bool:
    if type_of(row) == get(types, _DICT):
        for column in range(len(names)):
            if value_in(row, get(names, column)):
                return True
    return False


@inlined
def _number(value: int, types: Words) -> tuple[float, int]:
    kind = type_of(value) if value else get(types, _NONE)
    if kind == get(types, _FLOAT):
        number = as_float(value)
    elif kind == get(types, _INT) or kind == get(types, _BOOL):
        integer, overflow = as_integer(value)
        number = np.inf if overflow else float(integer)
    else:
        number = np.nan if kind == get(types, _NONE) else np.inf
    if number != number:
        return np.nan, GAP
    if abs(number) >= FLOAT32_LIMIT:
        return np.nan, DOUBT
    return number, NUMBER | NEGATIVE * (number < 0) | NOT_BINARY * (number != 0 and number != 1)


@holding_gil
def read_tokens(
    rows: int, names: Words, rules: Words, types: Words, text: Bytes, ends: Words, offsets: Words, found: Words
) -> tuple[int, int]:
    """Column after column, for rows that `read_numbers` has passed. Returns the sizes that `text` and `ends` need.

    The last columns are lists, each with its `rules`: the most items that a row keeps, and the separator or -1.
    Token `i` is `text[ends[i]:ends[i + 1]]`. `offsets[list]` says where each row's items begin among the list's.
    `found` gets each column's bits in its first row, and its first token in the second.
    """
    count = length_of(rows)
    sparse = len(names) - len(rules)
    tokens = 0
    size = 0
    ends[0] = 0
    for column in range(len(names)):
        first = tokens
        bits = 0
        for row in range(count):
            value = value_in(item_of(rows, row), get(names, column))
            if column < sparse:
                length, its_bits = _spell(value, types, text, size)
                tokens += 1
                size += length
                put(ends, min(tokens, len(ends) - 1), size)
            else:
                last = rules[column - sparse, 0]
                sep = rules[column - sparse, 1]
                tokens, size, its_bits = _add_list(value, last, sep, types, text, ends, tokens, size)
                offsets[column - sparse, row + 1] = tokens - first
            bits |= its_bits
        found[0, column] = bits
        found[1, column] = first
    offsets[:, 0] = 0
    return size, tokens + 1


@inlined
def _add_list(
    value: int, last: int, sep: int, types: Words, text: Bytes, ends: Words, tokens: int, size: int
) -> tuple[int, int, int]:
    """Returns the new numbers of tokens and of bytes, and what it found."""
    if value and type_of(value) == get(types, _STR):
        length = copy_utf8(value, text, size)
        if length < 0 or sep < 0:
            return tokens, size, DOUBT
        if size + length > len(text):  # no room: ask for the most that it can need
            return tokens + length, size + length, 0
        return _split(last, sep, text, ends, tokens, size, size + length)
    is_list = value != 0 and type_of(value) == get(types, _LIST)
    items = length_of(value) if is_list else 1
    bits = 0
    for position in range(max(items - last, 0), items):
        length, its_bits = _spell(item_of(value, position) if is_list else value, types, text, size)
        if its_bits == DOUBT or (items > last and not length):  # an earlier item would take an empty one's place
            return tokens, size, DOUBT
        bits |= its_bits
        if length:
            tokens += 1
            size += length
            put(ends, min(tokens, len(ends) - 1), size)
    return tokens, size, bits


@inlined
def _split(last: int, sep: int, text: Bytes, ends: Words, tokens: int, size: int, end: int) -> tuple[int, int, int]:
    """The text from `size` to `end`, in place. Brackets, spaces and empty items leave it in doubt."""
    if size == end:
        return tokens, size, 0
    if get(text, size) in (_OPEN_SQUARE, _OPEN_CURLY, _SPACE):
        return tokens, size, DOUBT
    start = size
    if end - size > 2 * last:  # only then can it have more items
        start = end
        items = 1
        while start > size and items + (get(text, start - 1) == sep) <= last:
            start -= 1
            items += get(text, start) == sep
    item_start = size
    for at in range(start, end + 1):
        if at < end and get(text, at) != sep:
            put(text, size, get(text, at))
            size += 1
        elif size == item_start or get(text, item_start) == _SPACE or get(text, size - 1) == _SPACE:
            return tokens, item_start, DOUBT
        else:
            tokens += 1
            put(ends, min(tokens, len(ends) - 1), size)
            item_start = size
    return tokens, size, 0


@inlined
def _spell(value: int, types: Words, text: Bytes, at: int) -> tuple[int, int]:
    """Writes the token if there is room. Returns its length, and what it was."""
    kind = type_of(value) if value else get(types, _NONE)
    if kind == get(types, _STR):
        length = copy_utf8(value, text, at)
        return (length, 0) if length >= 0 else (0, DOUBT)
    if kind == get(types, _INT):
        integer, overflow = as_integer(value)
        return (0, DOUBT) if overflow or integer == _LEAST_INTEGER else (_spell_integer(integer, text, at), NUMBER)
    if kind == get(types, _FLOAT):
        number = as_float(value)
        if number != number:
            return 0, GAP
        is_whole = abs(number) < _EXACT_FLOATS and number == np.floor(number)
        return (_spell_integer(int(number), text, at), NUMBER) if is_whole else (0, DOUBT)
    if kind == get(types, _BOOL):
        truth, _ = as_integer(value)
        for k in range(min(5 - truth, len(text) - at)):
            put(text, at + k, _TRUTHS[5 * truth + k])
        return 5 - truth, NUMBER
    return 0, GAP if kind == get(types, _NONE) else DOUBT


@inlined
def _spell_integer(integer: int, text: Bytes, at: int) -> int:
    rest: Any = abs(integer)
    digits = 1
    bound = 10
    while digits < 19 and rest >= bound:
        digits += 1
        bound *= 10
    length = digits + (integer < 0)
    if at + length <= len(text):
        put(text, at, _MINUS)
        for k in range(digits):
            put(text, at + length - 1 - k, _ZERO + rest % 10)
            rest //= 10
    return length
