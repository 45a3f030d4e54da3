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

from ctrlab.logs.layout import MAX_COLUMNS, MAX_LINE
from ctrlab.logs.tokens import LENGTH_SHIFT, OFFSET_SHIFT, Bytes, Ids, Words
from ctrlab.util.native import (
    bytes_below,
    bytes_equal,
    count_ones,
    get,
    get_word,
    inlined,
    kernel,
    put,
    shift_right,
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

_NEWLINE, _RETURN, _SPACE, _QUOTE, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _SEMICOLON, _E = b'\n\r "+,-.0;e'
_LOWER_CASE = 0x20  # the bit that makes a letter so
_EACH_BYTE = 0x0101010101010101
_FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(8)] + [-1])  # masks, by length
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(65)])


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
            has_others = _short_integers(words, lengths, band, numbers, out)
            if has_others:
                for r in range(band):
                    if get(numbers, out + r) == np.inf:
                        start = get(starts, r * stride + field)
                        value = _decimal(text, start, start + get(lengths, r), delimiter, numbers.itemsize)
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
            while at < end and (get(text, at) != _QUOTE or get(text, at + 1) == _QUOTE):
                put(text, out, get(text, at))
                at += 2 if get(text, at) == _QUOTE else 1  # two quotes stand for one
                out += 1
            at += 1
            while spaced and at < end and get(text, at) == _SPACE:
                at += 1
            if at > end or (at < end and get(text, at) != delimiter):
                return 0
        else:
            field_start = out
            while at < end and get(text, at) != delimiter:
                put(text, out, get(text, at))
                at += 1
                out += 1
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
def _short_integers(words: Words, lengths: Words, count: int, numbers: NDArray[Any], out: int) -> bool:
    """Convert fields of up to eight characters, each at the high end of its word. Other fields become infinity.

    Returns whether there are any. The loop has no branches, not even an `and`, so that it vectorises.
    """
    others = False
    for r in range(count):
        length = get(lengths, r)
        unused = (64 - 8 * length) & 63  # bits that belong to earlier fields
        # The XOR turns each digit into its value. The shifts drop the unused bits, and the mask drops a minus.
        digits = shift_right(get(words, r) ^ (_ZERO * _EACH_BYTE), unused)
        negative = digits & 0xFF == _MINUS ^ _ZERO
        digits = (digits & ~0xFF if negative else digits) << unused
        not_digits = ((digits + 6 * _EACH_BYTE) | digits) & ~(0x0F * _EACH_BYTE)  # adding 6 carries if over 9
        other = (length > 0) & ((not_digits != 0) | (length > 8) | (negative & (length == 1)))
        # Add neighbours, weighted: digits to pairs, pairs to fours, fours to the whole.
        pairs = (digits * 10 + shift_right(digits, 8)) & 0x00FF00FF00FF00FF
        fours = (pairs * 100 + shift_right(pairs, 16)) & 0x0000FFFF0000FFFF
        value: Any = np.float64(np.int32((fours & 0xFFFF) * 10000 + shift_right(fours, 32)))
        value = -value if negative else value
        value = np.inf if other else value
        put(numbers, out + r, np.nan if length == 0 else value)
        others |= other
    return others


@kernel
def _decimal(text: Bytes, at: int, end: int, delimiter: int, float_bytes: int) -> float:
    """A decimal that rounds as Python's `float` of it would, or infinity if that is not certain."""
    sign = get(text, at)
    if sign in (_MINUS, _PLUS):
        at += 1
    # The value is mantissa * 10**power.
    mantissa = 0
    power = 0
    has_digits = False
    has_point = False
    inexact = False
    while at < end:
        byte = get(text, at)
        if _ZERO <= byte <= _ZERO + 9:
            has_digits = True
            if mantissa < 10**17:
                mantissa = mantissa * 10 + byte - _ZERO
            else:
                power += 1
                inexact = True
            if has_point:
                power -= 1
        # A comma with three digits after it may mark thousands, which is for the plain parser to judge.
        elif not has_point and (byte == _POINT or (byte == _COMMA and delimiter == _SEMICOLON and end - at != 4)):
            has_point = True
        else:
            break
        at += 1
    if at + 1 < end and get(text, at) | _LOWER_CASE == _E:
        at += 1
        exponent_sign = get(text, at)
        if exponent_sign in (_MINUS, _PLUS) and at + 1 < end:
            at += 1
        exponent = 0
        while at < end and _ZERO <= get(text, at) <= _ZERO + 9 and exponent < 1000:
            exponent = exponent * 10 + get(text, at) - _ZERO
            at += 1
        power += -exponent if exponent_sign == _MINUS else exponent
    if at < end or not has_digits or abs(power) >= len(_POWERS_OF_TEN):
        return np.inf
    value = mantissa * _POWERS_OF_TEN[power] if power >= 0 else mantissa / _POWERS_OF_TEN[-power]
    if value > 1e38 or 0 < value < 1e-37:  # near the ends of float32's range
        return np.inf
    if inexact or mantissa > 1 << 53 or abs(power) > 22:
        # The mantissa or the power was rounded, so the last bits may be off. A float32 drops the last 29, and then
        # the error shows only if the value is almost halfway between two of them.
        dropped_bits = np.float64(value).view(np.int64) & ((1 << 29) - 1)
        if float_bytes == 8 or abs(dropped_bits - (1 << 28)) < 16:
            return np.inf
    return -value if sign == _MINUS else value


@inlined
def _tokens(text: Bytes, starts: Ids, field: int, stride: int, count: int, keys: Words, out: int) -> bool:
    """Write the keys of one column of a band. Returns whether any token is long, so that its key points to it."""
    longest = 0
    for r in range(count):
        start = get(starts, r * stride + field)
        length = get(starts, r * stride + field + 1) - 1 - start
        put(keys, out + r, get_word(text, start) & get(_FIRST_BYTES, min(length, 8)))
        longest = max(longest, length)
    if longest <= 8:
        return False
    for r in range(count):
        start = get(starts, r * stride + field)
        length = get(starts, r * stride + field + 1) - 1 - start
        if length > 8:
            put(keys, out + r, start << OFFSET_SHIFT | length << LENGTH_SHIFT)
    return True
