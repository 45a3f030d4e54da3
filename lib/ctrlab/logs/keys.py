"""Tokens as 64-bit *keys*, which is how they travel from a reader to a `TokenTable`. The empty token is always 0.

- Text of up to eight bytes is its own key, first byte lowest, so a Criteo token needs no conversion and no comparison.
- Any other text (longer, or holding a NUL) is *long*. Its key is a *reference* to its place in a text, and the table
  looks it up by a hash. Both have a low byte of 0, which tells them from a short token's key.
- An integer's key is its bits, some of them flipped so that the number 0 differs from the empty token.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.util.native import copy, get, get_word, inlined, kernel, prefetch, put, put_word, read_only, shift_right
from ctrlab.util.splitmix import GOLDEN

Bytes = NDArray[np.uint8]
Ids = NDArray[np.int32]
Words = NDArray[np.int64]

MAX_TOKEN = 1 << 24  # bytes
MAX_TEXT = 1 << 31  # bytes that references reach
OFFSET_SHIFT = 33  # a reference is offset << 33 | length << 8
LENGTH_SHIFT = 8
FLIPPED_BITS = 0x6A09E667F3BCC908  # the integer with just these bits has no key, and travels as text
EACH_BYTE = 0x0101010101010101
FIRST_BYTES = np.array([(1 << 8 * length) - 1 for length in range(8)] + [-1])  # masks, by length
_AHEAD = 16  # tokens between a prefetch and its use


class LongTokens(NamedTuple):
    text: Bytes  # what the references point into
    hashes: Words  # the keys, with a hash in place of each reference


class Keys(NamedTuple):
    """A run of one column's tokens."""

    words: Words
    long: LongTokens | None = None
    integers: pa.DataType | None = None  # int64 or uint64 if the words stand for integers, and not for text

    @classmethod
    def of_text(cls, words: Words, text: Bytes | None) -> "Keys":
        """`text` is what the references among `words` point into, or None if there are none."""
        if text is None:
            return cls(words)
        text = read_only(text)
        hashes = np.empty_like(words)
        _hash_long(words, text, hashes)
        return cls(words, LongTokens(text, hashes))

    def take(self, positions: NDArray[Any]) -> "Keys":
        """A position out of range, as a null in Arrow may have, gives some other token."""
        long = self.long and LongTokens(self.long.text, self.long.hashes.take(positions, mode="clip"))
        return Keys(self.words.take(positions, mode="clip"), long, self.integers)


def string_array(offsets: Words, data: Bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def string_buffers(tokens: pa.Array) -> tuple[Words, Bytes]:
    """The offsets and bytes of a `large_string` array, uncopied. Those of a `string` array have int32 offsets."""
    _, offsets, data = tokens.buffers()
    offset_type = np.int32 if pa.types.is_string(tokens.type) else np.int64
    ends = np.frombuffer(offsets or bytes(8), offset_type, len(tokens) + 1, tokens.offset * offset_type().itemsize)
    return read_only(ends), read_only(np.frombuffer(data or b"", np.uint8))


def string_keys(tokens: pa.Array) -> tuple[Words, Bytes | None]:
    """Keys, and the text that their references point into. References reach only its first `MAX_TEXT` bytes."""
    return buffer_keys(*string_buffers(tokens))


def buffer_keys(offsets: Words, data: Bytes) -> tuple[Words, Bytes | None]:
    """As `string_keys`, from what `string_buffers` gives."""
    keys = np.empty(len(offsets) - 1, np.int64)
    longest = _string_keys(offsets, data, keys)
    if longest > MAX_TOKEN:
        raise DataError(f"a token has {longest:,} bytes, and the limit is {MAX_TOKEN:,}")
    return keys, data[offsets[0] : offsets[-1]] if longest else None


def keys_in_slices(tokens: pa.Array) -> Iterator[tuple[slice, Keys]]:
    """In slices of at most 65,536 tokens and 64 MiB, so that references reach all of their text."""
    offsets, _ = string_buffers(tokens)
    start = 0
    while start < len(tokens):
        fitting = int(np.searchsorted(offsets, int(offsets[start]) + (1 << 26)))
        stop = min(max(fitting - 1, start + 1), start + (1 << 16))
        yield slice(start, stop), Keys.of_text(*string_keys(tokens[start:stop]))
        start = stop


def decimal_text(words: Words, integers: pa.DataType) -> pa.Array:
    """The tokens that these keys of integers stand for."""
    present = np.packbits(words != 0, bitorder="little")
    numbers = pa.Array.from_buffers(integers, len(words), [pa.py_buffer(present), pa.py_buffer(words ^ FLIPPED_BITS)])
    return string_array(*string_buffers(numbers.cast(pa.large_string())))  # the cast leaves a null's text empty


def strings_of(keys: Keys) -> pa.Array:
    """The text that keys of text stand for. The empty token is null."""
    text = read_only(np.empty(0, np.uint8)) if keys.long is None else keys.long.text
    offsets, data = _spell_keys(np.ascontiguousarray(keys.words), text)
    present = np.packbits(keys.words != 0, bitorder="little")
    buffers = [pa.py_buffer(array) for array in (present, offsets, data[: offsets[-1]])]
    return pa.Array.from_buffers(pa.large_string(), len(keys.words), buffers)


@inlined
def is_long(key: int) -> bool:
    return (key != 0) & (key & 0xFF == 0)


@inlined
def referenced(reference: int) -> tuple[int, int]:
    """The offset and the length."""
    return shift_right(reference, OFFSET_SHIFT), (reference & ((1 << OFFSET_SHIFT) - 1)) >> LENGTH_SHIFT


@inlined
def leading_word(data: Bytes, start: int, length: int) -> int:
    """The first eight bytes at most of a token, with zeros after them."""
    if start + 8 <= len(data):
        return get_word(data, start) & get(FIRST_BYTES, min(length, 8))
    word = 0
    for k in range(length):
        word |= get(data, start + k) << 8 * k
    return word


@kernel
def _string_keys(offsets: Words, data: Bytes, keys: Words) -> int:
    """Returns the length of the longest token that became a reference."""
    longest = 0
    for i in range(len(keys)):
        start = get(offsets, i)
        length = get(offsets, i + 1) - start
        word = leading_word(data, start, length)
        # With the unused bytes set, subtracting 1 from each byte borrows only where the token has a NUL.
        filled = word | ~get(FIRST_BYTES, min(length, 8))
        has_nul = (filled - EACH_BYTE) & ~filled & (EACH_BYTE << 7)
        if length > 8 or has_nul:
            word = (start - get(offsets, 0)) << OFFSET_SHIFT | length << LENGTH_SHIFT
            longest = max(longest, length)
        put(keys, i, word)
    return longest


@kernel
def _spell_keys(keys: Words, text: Bytes) -> tuple[Words, Bytes]:
    offsets = np.zeros(len(keys) + 1, np.int64)
    for i in range(len(keys)):
        key = get(keys, i)
        _, length = referenced(key if is_long(key) else 0)
        while not is_long(key) and length < 8 and shift_right(key, 8 * length):
            length += 1
        put(offsets, i + 1, get(offsets, i) + length)
    data = np.empty(offsets[-1] + 8, np.uint8)
    for i in range(len(keys)):
        key = get(keys, i)
        if is_long(key):
            start, length = referenced(key)
            copy(data, get(offsets, i), text, start, length)
        else:
            put_word(data, get(offsets, i), key)
    return offsets, data


@kernel
def _hash_long(keys: Words, text: Bytes, hashes: Words) -> None:
    last = len(keys) - 1
    for i in range(len(keys)):
        coming, coming_length = referenced(get(keys, min(i + _AHEAD, last)))
        prefetch(text, coming)
        prefetch(text, coming + coming_length - 1)
        key = get(keys, i)
        if is_long(key):
            start, length = referenced(key)
            hashed = length * GOLDEN
            for k in range(0, length, 8):
                hashed = (hashed ^ leading_word(text, start + k, length - k)) * GOLDEN
                hashed ^= shift_right(hashed, 32)
            key = hashed << 9 | 1 << 8  # that bit keeps it from being 0
        put(hashes, i, key)
