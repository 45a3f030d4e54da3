"""Compiled conversions of fields to numbers. Each gives what the plain parser would, or infinity if it is not sure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs.keys import EACH_BYTE, Bytes, Words, leading_word
from ctrlab.logs.plain import LABEL_WORDS, MISSING_WORDS
from ctrlab.util.native import get, inlined, kernel, put, shift_right

_TAB, _RETURN, _SPACE, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _E = b"\t\r +,-.0e"
_LOWER_CASE = 0x20  # the bit that makes a letter so
_MAX_POWER = 128
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(_MAX_POWER + 1)])
_ERROR = 2.0**-48  # more than a few roundings change a float64 by, relative to it


def _word_table(words: list[bytes]) -> Words:
    """A row for each word: its length, its bytes, and the bits in which its upper case differs."""
    lower = [int.from_bytes(word, "little") for word in words]
    upper = [int.from_bytes(word.upper(), "little") for word in words]
    return np.column_stack([[len(word) for word in words], lower, np.bitwise_xor(lower, upper)])


_WORDS = _word_table([*sorted(MISSING_WORDS), *LABEL_WORDS])
_WORD_VALUES = np.array([np.nan] * len(MISSING_WORDS) + list(LABEL_WORDS.values()))


@inlined
def short_integers(words: Words, lengths: Words, count: int, numbers: NDArray[Any], out: int) -> bool:
    """Convert fields of up to eight characters, each at the high end of its word. Other fields become infinity.

    Returns whether there are any. The loop has no branches, not even an `and`, so that it vectorises.
    """
    others = False
    for r in range(count):
        length = get(lengths, r)
        unused = (64 - 8 * length) & 63  # bits that belong to earlier fields
        # The XOR turns each digit into its value. The shifts drop the unused bits, and the mask drops a minus.
        digits = shift_right(get(words, r) ^ (_ZERO * EACH_BYTE), unused)
        negative = digits & 0xFF == _MINUS ^ _ZERO
        digits = (digits & ~0xFF if negative else digits) << unused
        not_digits = ((digits + 6 * EACH_BYTE) | digits) & ~(0x0F * EACH_BYTE)  # adding 6 carries if over 9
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
def string_numbers(
    offsets: Words, data: Bytes, is_label: bool, decimal_comma: bool, numbers: NDArray[np.float32]
) -> None:
    """Convert the strings of an Arrow array."""
    for i in range(len(numbers)):
        put(numbers, i, any_number(data, get(offsets, i), get(offsets, i + 1), is_label, decimal_comma, 4))


@inlined
def any_number(text: Bytes, start: int, end: int, is_label: bool, decimal_comma: bool, float_bytes: int) -> float:
    """A field in any spelling, for a float of so many bytes. NaN where it is missing."""
    while start < end and _is_space(get(text, start)):
        start += 1
    while start < end and _is_space(get(text, end - 1)):
        end -= 1
    value = _decimal(text, start, end, decimal_comma, float_bytes)
    if value == np.inf:
        word = leading_word(text, start, end - start)
        for k in range(len(_WORDS)):
            if end - start == _WORDS[k, 0] and word | _WORDS[k, 2] == _WORDS[k, 1]:
                value = _WORD_VALUES[k] if is_label or np.isnan(_WORD_VALUES[k]) else np.inf
    elif is_label and 0 < abs(value) < 0.5:
        value = np.inf  # as a float32 it might pass for 0
    return value


@inlined
def _is_space(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN


@inlined
def _decimal(text: Bytes, at: int, end: int, decimal_comma: bool, float_bytes: int) -> float:
    """A decimal that rounds as Python's `float` of it would, or infinity if that is not certain."""
    sign = get(text, at) if at < end else 0
    if sign in (_MINUS, _PLUS):
        at += 1
    first = at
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
        elif not has_point and byte == _POINT:
            has_point = True
        elif not has_point and byte == _COMMA and decimal_comma:
            if end - at == 4 and at - first <= 3 and mantissa:
                break  # it may mark thousands, which is for the plain parser to judge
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
    if at < end or not has_digits:
        return np.inf
    scale = get(_POWERS_OF_TEN, min(abs(power), _MAX_POWER))  # beyond that, a float32 is 0 or too large anyway
    value = mantissa * scale if power >= 0 else mantissa / scale
    if value > 3.4e38:  # near the end of float32's range
        return np.inf
    if inexact or mantissa > 1 << 53 or abs(power) > 22:
        # The mantissa or the power was rounded, so the last bits may be off. In a float32, that shows only if the value
        # is almost halfway between two of them.
        could_show = float_bytes == 8 or np.float32(value * (1 - _ERROR)) != np.float32(value * (1 + _ERROR))
        if could_show:
            return np.inf
    return -value if sign == _MINUS else value
