"""The hash table behind word2id: it numbers one column's tokens in order of first sight, and counts them.

A token travels as a 64-bit *key*. Up to eight bytes are their own key, first byte lowest, so a Criteo token needs no
conversion and no string comparison, and the empty token is 0. Any other token (longer, or holding a NUL) has a key
whose low byte is 0: first a *reference* to its place in a text, which the table exchanges for a serial number.

A slot is two words: the key, then `count << 31 | id`. A second word of 0 marks a free slot. Probing is linear, and the
table is never more than 3/4 full. Slot 0 always holds the empty token, with id 0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.util.native import copy, get, get_word, kernel, prefetch, put, put_word, read_only, shift_right
from ctrlab.util.splitmix import GOLDEN

Bytes = NDArray[np.uint8]
Ids = NDArray[np.int32]
Words = NDArray[np.int64]

MAX_TOKEN = 1 << 24  # bytes
OFFSET_SHIFT = 33  # a reference is offset << 33 | length << 8
LENGTH_SHIFT = 8
_ID_BITS = 31
_ID_MASK = (1 << _ID_BITS) - 1
_ONE_MORE = 1 << _ID_BITS  # added to a slot's second word, it raises the count by one
_EACH_BYTE = 0x0101010101010101

_AHEAD = 48  # keys between a prefetch and its use
_RUN = 1024  # keys that `_add` takes through both of its passes at a time
_MAX_SIZE = _ID_MASK - _RUN
_CACHED_SLOTS = 1 << 13  # a table this small stays in the cache, and gains nothing from prefetching
_ABSENT = -1 << 56  # the key of a long token that the table lacks


class TokenTable:
    """`find` may run on many threads at once; `add` needs the table to itself."""

    def __init__(self) -> None:
        self.size = 1
        self._slots = np.zeros(2 * 256, np.int64)
        self._slots[1] = _ONE_MORE
        # Long tokens lie end to end in the heap, and have slots of their own: a hash and a serial number from 1.
        self._long_slots = np.zeros(2 * 16, np.int64)
        self._long_count = 0
        self._heap = np.empty(0, np.uint8)
        self._heap_ends = np.zeros(1, np.int64)  # by serial number

    def add(self, keys: Words, text: Bytes | None, ids: Ids) -> None:
        """Write each key's id to `ids`. `text` is what the references point into, or None if there are none."""
        if text is not None:
            self._make_room_for_long(keys)
            self._long_count = _number_long(keys, text, *self._long_tokens(), self._long_count, True)
        done = 0
        while True:
            done, self.size = _add(self._slots, self.size, self._limit(), keys, done, ids)
            if done == len(keys):
                return
            self.reserve(self._limit() + 1)

    def find(self, keys: Words, text: Bytes | None, ids: Ids, default: int) -> None:
        """As `add`, but a token that the table lacks gets `default`."""
        if text is not None:
            _number_long(keys, text, *self._long_tokens(), self._long_count, False)
        _find(self._slots, keys, ids, default)

    def add_strings(self, tokens: pa.Array) -> Ids:
        ids = np.empty(len(tokens), np.int32)
        for place, keys, text in _keys_in_slices(tokens):
            self.add(keys, text, ids[place])
        return ids

    def find_strings(self, tokens: pa.Array, default: int) -> Ids:
        ids = np.empty(len(tokens), np.int32)
        for place, keys, text in _keys_in_slices(tokens):
            self.find(keys, text, ids[place], default)
        return ids

    def contents(self) -> tuple[pa.Array, Words]:
        """Tokens and counts, by id."""
        pairs = np.empty(2 * self.size, np.int64)
        _by_id(self._slots, pairs)
        offsets = np.empty(self.size + 1, np.int64)
        data = np.empty(8 * self.size + self._heap_ends[self._long_count], np.uint8)
        _spell(pairs, self._heap, self._heap_ends, offsets, data)
        counts = pairs[1::2].copy()
        counts[0] -= 1  # the empty token starts at 1, or its slot would look free
        return string_array(offsets, data), counts

    def reserve(self, size: int) -> None:
        """Make room for this many tokens."""
        if size > _MAX_SIZE:
            raise DataError("a column has more than 2^31 distinct tokens. Leave it out with --ignore.")
        old = self._slots
        while self._limit() < size:
            self._slots = np.zeros(2 * len(self._slots), np.int64)
        if self._slots is not old:
            _move(old, self._slots)

    def _limit(self) -> int:
        """The size at which the table grows."""
        slots = len(self._slots) // 2
        if slots <= 4 * _CACHED_SLOTS:
            return slots // 4  # a collision is a mispredicted branch, and in a small table spare slots cost little
        return min(slots * 5 // 8, _MAX_SIZE)

    def _long_tokens(self) -> tuple[Words, Bytes, Words]:
        return self._long_slots, self._heap, self._heap_ends

    def _make_room_for_long(self, keys: Words) -> None:
        count = self._long_count + len(keys) + 1
        size = int(self._heap_ends[self._long_count] + _referenced_bytes(keys))
        self._heap = at_least(self._heap, size)
        self._heap_ends = at_least(self._heap_ends, count)
        if 4 * count > len(self._long_slots):
            old = self._long_slots
            self._long_slots = np.zeros(4 << count.bit_length(), np.int64)
            _move(old, self._long_slots)


def at_least(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array itself if it has `size` items, or else a longer copy."""
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger


def string_array(offsets: Words, data: Bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data[: offsets[-1]])]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def string_buffers(tokens: pa.Array) -> tuple[Words, Bytes]:
    """The offsets and bytes of a `large_string` array without nulls, uncopied."""
    _, offsets, data = tokens.buffers()
    ends = np.frombuffer(offsets or bytes(8), np.int64)[tokens.offset : tokens.offset + len(tokens) + 1]
    return read_only(ends), read_only(np.frombuffer(data or b"", np.uint8))


def string_keys(tokens: pa.Array) -> tuple[Words, Bytes | None]:
    """Keys, and the text that their references point into. References reach only its first 2 GiB."""
    offsets, data = string_buffers(tokens)
    keys = np.empty(len(tokens), np.int64)
    longest = _string_keys(offsets, data, keys)
    if longest > MAX_TOKEN:
        raise DataError(f"a token has {longest:,} bytes, and the limit is {MAX_TOKEN:,}")
    return keys, read_only(data[offsets[0] : offsets[-1]]) if longest else None


def _keys_in_slices(tokens: pa.Array) -> Iterator[tuple[slice, Words, Bytes | None]]:
    """In slices of at most 65,536 tokens and 64 MiB, so that references reach all of their text."""
    offsets, _ = string_buffers(tokens)
    start = 0
    while start < len(tokens):
        fitting = int(np.searchsorted(offsets, offsets[start] + (1 << 26)))
        stop = min(max(fitting - 1, start + 1), start + (1 << 16))
        yield slice(start, stop), *string_keys(tokens[start:stop])
        start = stop


@kernel
def _string_keys(offsets: Words, data: Bytes, keys: Words) -> int:
    """Returns the length of the longest token that became a reference."""
    longest = 0
    for i in range(len(keys)):
        start = get(offsets, i)
        length = get(offsets, i + 1) - start
        word = _leading_word(data, start, min(length, 8))
        # With the unused bytes set, subtracting 1 from each byte borrows only where the token has a NUL.
        filled = word | (-1 << 8 * length if length < 8 else 0)
        has_nul = (filled - _EACH_BYTE) & ~filled & (_EACH_BYTE << 7)
        if length > 8 or has_nul:
            word = (start - get(offsets, 0)) << OFFSET_SHIFT | length << LENGTH_SHIFT
            longest = max(longest, length)
        put(keys, i, word)
    return longest


@kernel
def _leading_word(data: Bytes, start: int, length: int) -> int:
    if length == 8:
        return get_word(data, start)
    word = 0
    for k in range(length):
        word |= get(data, start + k) << 8 * k
    return word


@kernel
def _home(key: int, shift: int) -> int:
    """Where a key's probe starts. It is a hash's top bits, so `_move` fills a doubled table from front to back."""
    return 2 * shift_right((key ^ shift_right(key, 29)) * GOLDEN, shift)


@kernel
def _shift(slots: Words) -> int:
    """How far `_home` shifts a hash, to keep as many bits as number these slots."""
    shift = 64
    while 2 << (64 - shift) < len(slots):
        shift -= 1
    return shift


@kernel
def _add(slots: Words, size: int, limit: int, keys: Words, start: int, ids: Ids) -> tuple[int, int]:
    """Stops early once the table may pass `limit`. Returns how many keys are done, and the new size."""
    shift = _shift(slots)
    mask = len(slots) - 1
    last = len(keys) - 1
    beyond_cache = len(slots) > 2 * _CACHED_SLOTS
    elsewhere = np.empty(_RUN + 1, np.int32)
    while start <= last and size < limit:
        stop = min(start + min(_RUN, len(slots) // 16), last + 1)
        # The first pass settles the keys that are in their home slot, and lists the others. It does arithmetic on
        # `at_home` where an `if` would be plainer, because that branch could not be predicted.
        others = 0
        for i in range(start, stop):
            if beyond_cache:
                prefetch(slots, _home(get(keys, min(i + _AHEAD, last)), shift))
            key = get(keys, i)
            slot = _home(key, shift)
            at_home = get(slots, slot) == key
            entry = get(slots, slot + 1)
            put(slots, slot + 1, entry + at_home * _ONE_MORE)
            put(ids, i, entry & _ID_MASK)
            put(elsewhere, others, i)
            others += 1 - at_home
        # The second pass probes for the others, and gives the next id to each that is new.
        for j in range(others):
            i = get(elsewhere, j)
            key = get(keys, i)
            slot = _home(key, shift)
            while get(slots, slot) != key and get(slots, slot + 1):
                slot = (slot + 2) & mask
            entry = get(slots, slot + 1)
            new = entry == 0
            entry = size if new else entry
            size += new
            put(slots, slot, key)
            put(slots, slot + 1, entry + _ONE_MORE)
            put(ids, i, entry & _ID_MASK)
        start = stop
    return start, size


@kernel
def _find(slots: Words, keys: Words, ids: Ids, default: int) -> None:
    shift = _shift(slots)
    mask = len(slots) - 1
    last = len(keys) - 1
    for i in range(len(keys)):
        prefetch(slots, _home(get(keys, min(i + _AHEAD, last)), shift))
        key = get(keys, i)
        slot = _home(key, shift)
        while get(slots, slot) != key and get(slots, slot + 1):
            slot = (slot + 2) & mask
        entry = get(slots, slot + 1)
        put(ids, i, entry & _ID_MASK if entry else default)


@kernel
def _move(old: Words, slots: Words) -> None:
    shift = _shift(slots)
    mask = len(slots) - 1
    for at in range(0, len(old), 2):
        if get(old, at + 1):
            slot = _home(get(old, at), shift)
            while get(slots, slot + 1):
                slot = (slot + 2) & mask
            copy(slots, slot, old, at, 2)


@kernel
def _by_id(slots: Words, pairs: Words) -> None:
    """Write each token's key and count to `pairs`, at its id."""
    # Free slots look like id 0. Slot 0 comes last and overwrites what they wrote, which saves testing for them.
    for slot in range(len(slots) - 2, -1, -2):
        prefetch(pairs, 2 * (get(slots, max(slot - 4 * _AHEAD, 0) + 1) & _ID_MASK))
        entry = get(slots, slot + 1)
        put(pairs, 2 * (entry & _ID_MASK), get(slots, slot))
        put(pairs, 2 * (entry & _ID_MASK) + 1, shift_right(entry, _ID_BITS))


@kernel
def _spell(pairs: Words, heap: Bytes, heap_ends: Words, offsets: Words, data: Bytes) -> None:
    """Turn the keys in `pairs` back into strings."""
    end = 0
    put(offsets, 0, 0)
    for i in range(len(offsets) - 1):
        key = get(pairs, 2 * i)
        if _is_long(key):
            start = get(heap_ends, (key >> 8) - 1)
            length = get(heap_ends, key >> 8) - start
            copy(data, end, heap, start, length)
        else:
            put_word(data, end, key)
            length = 8
            while length and not shift_right(key, 8 * length - 8):
                length -= 1
        end += length
        put(offsets, i + 1, end)


@kernel
def _is_long(key: int) -> bool:
    return key != 0 and key & 0xFF == 0


@kernel
def _length(reference: int) -> int:
    return (reference & ((1 << OFFSET_SHIFT) - 1)) >> LENGTH_SHIFT


@kernel
def _referenced_bytes(keys: Words) -> int:
    total = 0
    for key in keys:
        total += _length(key) if _is_long(key) else 0
    return total


@kernel
def _number_long(keys: Words, text: Bytes, slots: Words, heap: Bytes, ends: Words, count: int, insert: bool) -> int:
    """Replace each reference by `serial number << 8`. Equal hashes are not trusted: the bytes are compared."""
    shift = _shift(slots)
    mask = len(slots) - 1
    for i in range(len(keys)):
        if not _is_long(get(keys, i)):
            continue
        start = shift_right(get(keys, i), OFFSET_SHIFT)
        length = _length(get(keys, i))
        hashed = length
        for k in range(0, length, 8):
            hashed = (hashed ^ _leading_word(text, start + k, min(length - k, 8))) * GOLDEN
            hashed ^= shift_right(hashed, 32)
        slot = _home(hashed, shift)
        while get(slots, slot + 1):
            known = get(ends, get(slots, slot + 1) - 1)
            if get(slots, slot) == hashed and get(ends, get(slots, slot + 1)) - known == length:
                differences = 0
                for k in range(length):
                    differences |= get(heap, known + k) ^ get(text, start + k)
                if not differences:
                    break
            slot = (slot + 2) & mask
        serial = get(slots, slot + 1)
        if not serial and insert:
            copy(heap, get(ends, count), text, start, length)
            count += 1
            serial = count
            put(ends, serial, get(ends, serial - 1) + length)
            put(slots, slot, hashed)
            put(slots, slot + 1, serial)
        put(keys, i, serial << 8 if serial else _ABSENT)
    return count
