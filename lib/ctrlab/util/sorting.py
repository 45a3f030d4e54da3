"""A radix sort of words. NumPy's own sort uses an AVX-512 instruction that makes it six times slower on AMD's Zen 4."""

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.native import get, kernel, put

_Words = NDArray[np.int64]
_DIGIT_BITS = 11
_DIGITS = 1 << _DIGIT_BITS
_BUCKET_BITS = 14  # a bucket of so many words stays in the cache


def sort_words(words: _Words, ignored_bits: int) -> None:
    """In place, for words that are not negative. Those that differ only in their lowest bits keep their order."""
    bucket_bits = min(max(len(words).bit_length() - _BUCKET_BITS, 0), _DIGIT_BITS)
    used_bits = int(words.max(initial=0)).bit_length()
    _sort(words, np.empty_like(words), ignored_bits, max(used_bits - bucket_bits, ignored_bits))


@kernel
def _sort(words: _Words, spare: _Words, lowest_bit: int, bucket_bit: int) -> None:
    """The top bits, from `bucket_bit` on, choose a bucket. Each bucket is then sorted from its lowest digit up."""
    start = 0
    for stop in _sort_by_digit(words, spare, bucket_bit):
        source = spare[start:stop]
        target = words[start:stop]
        if stop > start:
            for shift in range(lowest_bit, bucket_bit, _DIGIT_BITS):
                _sort_by_digit(source, target, shift)
                source, target = target, source
        for i in range(stop - start):
            put(words, start + i, get(source, i))
        start = stop


@kernel
def _sort_by_digit(source: _Words, target: _Words, shift: int) -> _Words:
    """Returns where each digit's words end."""
    places = np.zeros(_DIGITS, np.int64)
    for i in range(len(source)):
        digit = (get(source, i) >> shift) & (_DIGITS - 1)
        put(places, digit, get(places, digit) + 1)
    before = 0
    for digit in range(_DIGITS):
        count = get(places, digit)
        put(places, digit, before)
        before += count
    for i in range(len(source)):
        digit = (get(source, i) >> shift) & (_DIGITS - 1)
        place = get(places, digit)
        put(target, place, get(source, i))
        put(places, digit, place + 1)
    return places
