"""The compiled loops of the parser.

Lines are taken `BAND` at a time, few enough to stay in the first-level cache. A first pass finds each line's
delimiters, 64 bytes at a time, and notes where its fields start. A second converts the band column by column, so that
the same arithmetic runs on neighbouring values and vectorises.

The text ends with a newline and has `MARGIN` readable bytes on either side. A line with quotes is rewritten without
them `shadow` bytes further on, which leaves the original for error messages.

Nothing here refuses a line. Infinity stands for a number that a step could not convert, and a row that still has
one at the end, or is odd in any other way, is flagged for the plain parser.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs.keys import FIRST_BYTES, LENGTH_SHIFT, OFFSET_SHIFT, Bytes, Ids, Words
from ctrlab.logs.layout import MAX_COLUMNS, MAX_LINE
from ctrlab.logs.scan_numbers import any_number, short_integers
from ctrlab.util.native import (
    bytes_below,
    bytes_equal,
    count_ones,
    get,
    get_word,
    inlined,
    kernel,
    put,
    put_word,
    trailing_zeros,
)

MARGIN = MAX_COLUMNS + 128  # the absent fields of a short line take a byte each past its end
BAND = 128
# Flags of a row.
UNSURE = 1  # the plain parser must look at it
NOT_ASCII = 2  # it has a byte above 127, or a NUL
PADDED = 4  # it was short, and its last fields are taken as missing
# What `places` holds for a row.
START, END, LINE = range(3)

_NEWLINE, _RETURN, _SPACE, _QUOTE, _SEMICOLON = b'\n\r ";'


@kernel
def scan(
    text: Bytes,
    span: tuple[int, int, int, int],
    dialect: tuple[int, int, bool, bool, bool, bool],
    blank: NDArray[np.bool_],
    number_fields: Words,
    token_fields: Words,
    numbers: NDArray[Any],
    keys: Words,
    has_long: NDArray[np.bool_],
    places: Ids,
    flags: Bytes,
) -> tuple[int, int, int]:
    """Parse until the text or the room for rows ends. Returns the rows found, and the position and line reached.

    The last five arrays are the results. `numbers` and `keys` have a row for each column of the log. `has_long` says
    which sparse columns have a key that points into the text.
    """
    position, stop, shadow, line = span
    delimiter, width, labelled, quoted, spaced, pad = dialect
    room = len(flags)
    # Each line of a band has an entry for where each field starts, and one for where a further field would.
    stride = width + 1
    starts = np.empty(BAND * stride + 128, np.int32)  # `_split` may write 72 entries past a line's own
    words = np.empty(BAND, np.int64)
    lengths = np.empty(BAND, np.int64)
    others = np.empty(BAND, np.int64)
    rows = 0
    while position < stop and rows < room:
        # First pass: find the fields of a band of lines.
        band = 0
        most = min(BAND, room - rows)
        while position < stop and band < most:
            first = band * stride
            start = position
            fields, end, flag, has_quote = _split(text, start, delimiter, quoted, starts, first, width)
            position = end + 1
            line += 1
            visible = start
            while visible < end and get(blank, get(text, visible)):
                visible += 1
            if visible == end:
                continue
            content_end = end - 1 if get(text, end - 1) == _RETURN else end
            if has_quote or spaced:
                fields = _rewrite(text, start, content_end, shadow, delimiter, quoted, spaced, starts, first, width)
            else:
                put(starts, first + min(fields, width), content_end + 1)
            if fields != width or end - start > MAX_LINE:
                can_pad = pad and 0 < fields < width and end - start <= MAX_LINE
                flag |= PADDED if can_pad else UNSURE
                # Make the absent fields empty, or all of a bad line's, so that the second pass needs no checks.
                for field in range(fields if can_pad else 0, width):
                    put(starts, first + field + 1, get(starts, first + field) + 1)
            row = rows + band
            put(flags, row, flag)
            put(places, 3 * row + START, start)
            put(places, 3 * row + END, end)
            put(places, 3 * row + LINE, line)
            band += 1

        # Second pass: convert the band, a column at a time.
        for column in range(len(number_fields)):
            field = get(number_fields, column)
            out = column * room + rows
            for r in range(band):
                next_start = get(starts, r * stride + field + 1)
                put(words, r, get_word(text, next_start - 9))  # the eight bytes before the delimiter
                put(lengths, r, next_start - 1 - get(starts, r * stride + field))
            if not short_integers(words, lengths, band, numbers, out):
                continue
            # List the fields that are left. A branch for each of the band's could not be predicted.
            count = 0
            for r in range(band):
                put(others, count, r)
                count += get(numbers, out + r) == np.inf
            is_label = labelled and column == 0
            last_field = 0
            value = np.inf
            for k in range(count):
                r = get(others, k)
                length = get(lengths, r)
                # A column spells its missing values alike, so a short field is often the same as the one before.
                short_field = get(words, r) & ~get(FIRST_BYTES, 8 - length) | length if length < 8 else 0
                if not short_field or short_field != last_field:
                    start = get(starts, r * stride + field)
                    value = any_number(text, start, start + length, is_label, delimiter == _SEMICOLON, numbers.itemsize)
                last_field = short_field
                put(numbers, out + r, value)
                if value == np.inf:
                    put(flags, rows + r, get(flags, rows + r) | UNSURE)
        if labelled:
            for row in range(rows, rows + band):
                label = get(numbers, row)
                is_odd = (label != 0) & (label != 1)  # `and` would branch on each click, which cannot be predicted
                put(flags, row, get(flags, row) | (UNSURE if is_odd else 0))
        for column in range(len(token_fields)):
            if _tokens(text, starts, get(token_fields, column), stride, band, keys, column * room + rows):
                put(has_long, column, True)
        rows += band
    return rows, position, line


@inlined
def _split(
    text: Bytes, start: int, delimiter: int, quoted: bool, starts: Ids, first: int, width: int
) -> tuple[int, int, int, bool]:
    """Note where a line's fields start. Returns their number, the line's end, its flags, and if it has a quote."""
    put(starts, first, start)
    fields = 1
    unusual = 0
    quotes = 0
    at = start
    while True:
        # Each mask has a bit for each of the 64 bytes from `at` on.
        newlines = bytes_equal(text, at, _NEWLINE)
        in_line = (newlines - 1) & ~newlines  # the bits below the first newline
        found = bytes_equal(text, at, delimiter) & in_line
        unusual |= bytes_below(text, at, 1) & in_line  # bytes are signed, so those above 127 are below 1 too
        if quoted:
            quotes |= bytes_equal(text, at, _QUOTE) & in_line
        out = first + min(fields, width)
        fields += count_ones(found)
        # Eight at a time whether or not there are eight: spare entries cost less than a mispredicted branch.
        while True:
            for k in range(8):
                put(starts, out + k, at + 1 + trailing_zeros(found))
                found &= found - 1
            if not found:
                break
            out += 8
        if newlines:
            return fields, at + trailing_zeros(newlines), NOT_ASCII if unusual else 0, quotes != 0
        at += 64


@kernel
def _rewrite(
    text: Bytes,
    at: int,
    end: int,
    shadow: int,
    delimiter: int,
    quoted: bool,
    spaced: bool,
    starts: Ids,
    first: int,
    width: int,
) -> int:
    """Copy a line's fields to its shadow, without quotes and decoration. Returns their number, or 0 for a bad line."""
    out = at + shadow
    fields = 0
    put(starts, first, out)
    while at <= end:
        while spaced and at < end and get(text, at) == _SPACE:
            at += 1
        if quoted and at < end and get(text, at) == _QUOTE:
            at += 1
            while True:
                length = _copy_until(text, at, end, _QUOTE, out)
                at += length
                out += length
                if at + 1 >= end or get(text, at + 1) != _QUOTE:
                    break
                put(text, out, _QUOTE)  # two quotes stand for one
                at += 2
                out += 1
            at += 1
            while spaced and at < end and get(text, at) == _SPACE:
                at += 1
            if at > end or (at < end and get(text, at) != delimiter):
                return 0
        else:
            field_start = out
            length = _copy_until(text, at, end, delimiter, out)
            at += length
            out += length
            while spaced and out > field_start and get(text, out - 1) == _SPACE:
                out -= 1
        at += 1
        out += 1
        fields += 1
        if fields > width:
            return 0
        put(starts, first + fields, out)
    return fields


@inlined
def _copy_until(text: Bytes, start: int, end: int, byte: int, out: int) -> int:
    """Copy what precedes the next `byte`, or `end`, and return its length. Up to 16 more bytes are overwritten."""
    length = 0
    while True:
        put_word(text, out + length, get_word(text, start + length))
        put_word(text, out + length + 8, get_word(text, start + length + 8))
        step = trailing_zeros(bytes_equal(text, start + length, byte) | 1 << 16)
        length += step
        if step < 16 or start + length >= end:
            return min(length, end - start)


@inlined
def _tokens(text: Bytes, starts: Ids, field: int, stride: int, count: int, keys: Words, out: int) -> bool:
    """Write the keys of one column of a band. Returns whether any token is long, so that its key points to it."""
    longest = 0
    for r in range(count):
        start = get(starts, r * stride + field)
        length = get(starts, r * stride + field + 1) - 1 - start
        put(keys, out + r, get_word(text, start) & get(FIRST_BYTES, min(length, 8)))
        longest = max(longest, length)
    if longest <= 8:
        return False
    for r in range(count):
        start = get(starts, r * stride + field)
        length = get(starts, r * stride + field + 1) - 1 - start
        if length > 8:
            put(keys, out + r, start << OFFSET_SHIFT | length << LENGTH_SHIFT)
    return True
