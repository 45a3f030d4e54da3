"""The hash table behind word2id: it numbers one column's tokens in order of first sight, and counts them.

A slot is two words: a token's key or, if it is long, its hash; then `count << 31 | id`. A second word of 0 marks a free
slot. Probing is linear, and the table is never more than 3/4 full. Slot 0 always holds the empty token, with id 0.

Long tokens lie end to end in a *heap*, and each has a *place* there, `offset << 25 | length`, which is kept by id.

A table holds keys of one kind: text, or integers of one type. When it meets a second kind, it turns what it has, and
all later integers, into decimal text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import carray  # type: ignore[attr-defined]
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.logs.keys import (
    Bytes,
    Ids,
    Keys,
    Words,
    decimal_text,
    is_long,
    keys_in_slices,
    leading_word,
    referenced,
    string_array,
    string_buffers,
    string_keys,
)
from ctrlab.util.memory import zeroed_words
from ctrlab.util.native import (
    copy,
    get,
    get_word,
    inlined,
    kernel,
    pointer_to,
    prefetch,
    put,
    put_word,
    read_only,
    shift_right,
)
from ctrlab.util.splitmix import GOLDEN

__all__ = [
    "Bytes",
    "Ids",
    "TokenTable",
    "TokenTables",
    "Words",
    "at_least",
    "string_array",
    "string_buffers",
    "string_keys",
]

_ID_BITS = 31
_ID_MASK = (1 << _ID_BITS) - 1
_ONE_MORE = 1 << _ID_BITS  # added to a slot's second word, it raises the count by one
_LENGTH_BITS = 25  # of a place
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1

_AHEAD = 48  # keys between a prefetch and its use
_STEP = 12  # keys between one prefetch for a long token and the next, which depends on it
_RUN = 512  # keys that `_add` takes through all of its loops at a time
_MAX_SIZE = _ID_MASK - _RUN
_CACHED_SLOTS = 1 << 13  # a table this small stays in the cache, and gains nothing from prefetching
_NO_TEXT = read_only(np.empty(0, np.uint8))


class TokenTable:
    """`add` needs the table to itself. `find` may run on many threads at once, unless the table holds integers."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.size = 1
        self._integers: pa.DataType | None = None
        self._slots = np.zeros(2 * 256, np.int64)
        self._slots[1] = _ONE_MORE
        self._heap = np.empty(0, np.uint8)
        self._heap_size = 0
        self._places = np.zeros(1, np.int64)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a table that version 0.1.0 pickled, a long token's key is `serial << 8`, and it ends at `ends[serial]`."""
        self._clear()
        vars(self).update({name: state[name] for name in vars(self) if name in state})
        if state.get("_long_count"):
            keys = self._pairs()[::2]
            serials = np.where(keys & 0xFF, 0, keys >> 8)
            ends = state["_heap_ends"]
            self._places = ends[serials - 1] << _LENGTH_BITS | (ends[serials] - ends[serials - 1])
            self._heap_size = int(ends[state["_long_count"]])
            self._rebuild_as_text()

    def add(self, keys: Keys, ids: Ids) -> None:
        """Count the tokens, and write their ids to `ids`."""
        if self.size == 1:
            self._integers = keys.integers
        if keys.integers != self._integers and keys.words.any():  # empty tokens are the same in every kind
            if self._integers is not None:
                self._rebuild_as_text()
            if keys.integers is not None:
                ids[:] = self.add_strings(decimal_text(keys.words, keys.integers))
                return
        done = 0
        while True:
            if keys.long is None:
                done, self.size = _add(self._slots, self.size, self._limit(), keys.words, done, ids)
            else:
                done = self._add_some_long(keys, done, ids)
            if done == len(keys.words):
                return
            self.reserve(self.size + 1)

    def find(self, keys: Keys, ids: Ids, default: int) -> None:
        """As `add`, for keys of text, but nothing is counted and a token that the table lacks gets `default`."""
        assert keys.integers is None
        if self._integers is not None:
            self._rebuild_as_text()
        if keys.long is None:
            _find(self._slots, keys.words, ids, default)
        else:
            _find_long(self._slots, self._places, self._heap, keys.words, *keys.long, ids, default)

    def add_strings(self, tokens: pa.Array) -> Ids:
        ids = np.empty(len(tokens), np.int32)
        for place, keys in keys_in_slices(tokens):
            self.add(keys, ids[place])
        return ids

    def find_strings(self, tokens: pa.Array, default: int) -> Ids:
        ids = np.empty(len(tokens), np.int32)
        for place, keys in keys_in_slices(tokens):
            self.find(keys, ids[place], default)
        return ids

    def contents(self) -> tuple[pa.Array, Words]:
        """Tokens and counts, by id."""
        pairs = self._pairs()
        counts = pairs[1::2].copy()
        counts[0] -= 1  # the empty token starts at 1, or its slot would look free
        if self._integers is not None:
            return decimal_text(pairs[::2], self._integers), counts
        offsets = np.empty(self.size + 1, np.int64)
        data = np.empty(8 * self.size + self._heap_size, np.uint8)
        _spell(pairs, self._places, self._heap, offsets, data)
        return string_array(offsets, data), counts

    def reserve(self, size: int) -> None:
        """Make room for this many tokens."""
        if size > _MAX_SIZE:
            raise DataError("a column has more than 2^31 distinct tokens. Leave it out with --ignore.")
        slots = len(self._slots) // 2
        while _limit(slots) < size:
            slots *= 2
        if 2 * slots > len(self._slots):
            old = self._slots
            self._slots = zeroed_words(2 * slots)
            _move(old, self._slots)

    def _pairs(self) -> Words:
        """Each token's key and count, by id."""
        pairs = np.empty(2 * self.size, np.int64)
        _by_id(self._slots, pairs)
        return pairs

    def _limit(self) -> int:
        return _limit(len(self._slots) // 2)

    def _add_some_long(self, keys: Keys, start: int, ids: Ids) -> int:
        """Returns how many keys are done by the time that the slots or the heap are full."""
        assert keys.long is not None
        self._places = at_least(self._places, min(self._limit(), self.size + len(keys.words)))
        sizes = (self.size, self._limit(), self._heap_size)
        done, self.size, self._heap_size, heap_needed = _add_long(
            self._slots, self._places, self._heap, sizes, keys.words, *keys.long, start, ids
        )
        self._heap = at_least(self._heap, heap_needed)
        return done

    def _rebuild_as_text(self) -> None:
        """Ids and counts stay as they are."""
        tokens, counts = self.contents()
        self._clear()
        self.reserve(len(tokens))
        self.add_strings(tokens)  # which counts each once
        entries = self._slots[1::2]
        taken = np.flatnonzero(entries)
        entries[taken] += (counts[entries[taken] & _ID_MASK] - 1) * _ONE_MORE


class TokenTables:
    """Tables of text that no longer change, searched in one call. A few tokens cost less than a call does."""

    def __init__(self, tables: Sequence[TokenTable]) -> None:
        self._arrays = [array for table in tables for array in (table._slots, table._places, table._heap)]
        spans = [(array.ctypes.data, len(array)) for array in self._arrays]
        self._spans = np.array(spans, np.int64).reshape(-1, 3, 2)

    def find(self, keys: Keys, starts: Words, default: int) -> Ids:
        """Table `i` is asked for the keys from `starts[i]` to the next table's, and the last for the rest."""
        assert keys.integers is None and len(starts) == len(self._spans)
        ids = np.empty(len(keys.words), np.int32)
        text, hashes = keys.long or (_NO_TEXT, keys.words)
        _find_in_each(self._spans, starts, keys.words, text, hashes, ids, default)
        return ids


def _limit(slots: int) -> int:
    """The size at which a table grows."""
    if slots <= 4 * _CACHED_SLOTS:
        return slots // 4  # a collision is a mispredicted branch, and in a small table spare slots cost little
    return min(slots * 5 // 8, _MAX_SIZE)


def at_least(array: NDArray[Any], size: int) -> NDArray[Any]:
    """The array itself if it has `size` items, or else a longer copy."""
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger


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
    homes = np.zeros(_RUN + _AHEAD, np.int64)
    elsewhere = np.empty(_RUN + 1, np.int32)
    while start <= last and size < limit:
        run = min(_RUN, len(slots) // 16, len(keys) - start)
        # Each loop does one thing, so that the processor can overlap its turns, or take several keys at once.
        for i in range(min(run + _AHEAD, len(keys) - start)):
            put(homes, i, _home(get(keys, start + i), shift))
        for i in range(run):
            if beyond_cache:
                prefetch(slots, get(homes, i + _AHEAD))
            slot = get(homes, i)
            known = get(slots, slot + 1) & _ID_MASK
            put(ids, start + i, known if get(slots, slot) == get(keys, start + i) else -1)
        # Count the keys that are in their home slot, and list the others. An `if` here could not be predicted.
        others = 0
        for i in range(run):
            slot = get(homes, i)
            at_home = get(ids, start + i) >= 0
            put(slots, slot + 1, get(slots, slot + 1) + at_home * _ONE_MORE)
            put(elsewhere, others, i)
            others += 1 - at_home
        # Probe for the others, and give the next id to each that is new.
        for j in range(others):
            i = start + get(elsewhere, j)
            key = get(keys, i)
            slot = get(homes, i - start)
            while get(slots, slot) != key and get(slots, slot + 1):
                slot = (slot + 2) & mask
            entry = get(slots, slot + 1)
            new = entry == 0
            entry = size if new else entry
            size += new
            put(slots, slot, key)
            put(slots, slot + 1, entry + _ONE_MORE)
            put(ids, i, entry & _ID_MASK)
        start += run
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
def _add_long(
    slots: Words,
    places: Words,
    heap: Bytes,
    sizes: tuple[int, int, int],
    keys: Words,
    text: Bytes,
    hashes: Words,
    start: int,
    ids: Ids,
) -> tuple[int, int, int, int]:
    """As `_add`, for keys of which some are long. It also stops when the heap is full.

    Returns how many keys are done, the new sizes of the table and the heap, and the room that the heap needs.
    """
    size, limit, heap_size = sizes
    shift = _shift(slots)
    beyond_cache = len(slots) > 2 * _CACHED_SLOTS
    for i in range(start, len(keys)):
        _prefetch_long(slots, shift, places, heap, keys, text, hashes, i, beyond_cache)
        key = get(keys, i)
        slot = _probe_long(slots, shift, places, heap, key, text, get(hashes, i))
        entry = get(slots, slot + 1)
        if not entry:
            offset, length = referenced(key if is_long(key) else 0)
            if size >= limit or heap_size + length > len(heap):
                return i, size, heap_size, heap_size + length
            copy(heap, heap_size, text, offset, length)
            put(places, size, heap_size << _LENGTH_BITS | length)
            put(slots, slot, get(hashes, i))
            heap_size += length
            entry = size
            size += 1
        put(slots, slot + 1, entry + _ONE_MORE)
        put(ids, i, entry & _ID_MASK)
    return len(keys), size, heap_size, heap_size


@kernel
def _find_long(
    slots: Words, places: Words, heap: Bytes, keys: Words, text: Bytes, hashes: Words, ids: Ids, default: int
) -> None:
    shift = _shift(slots)
    for i in range(len(keys)):
        _prefetch_long(slots, shift, places, heap, keys, text, hashes, i, True)
        entry = get(slots, _probe_long(slots, shift, places, heap, get(keys, i), text, get(hashes, i)) + 1)
        put(ids, i, entry & _ID_MASK if entry else default)


@kernel
def _find_in_each(spans: Words, starts: Words, keys: Words, text: Bytes, hashes: Words, ids: Ids, default: int) -> None:
    for table in range(len(spans)):
        slots = carray(pointer_to(spans[table, 0, 0]), spans[table, 0, 1], np.int64)
        places = carray(pointer_to(spans[table, 1, 0]), spans[table, 1, 1], np.int64)
        heap = carray(pointer_to(spans[table, 2, 0]), spans[table, 2, 1], np.uint8)
        start = starts[table]
        stop = starts[table + 1] if table + 1 < len(starts) else len(keys)
        if len(heap):
            _find_long(slots, places, heap, keys[start:stop], text, hashes[start:stop], ids[start:stop], default)
        else:  # the table has no long token, so it has no such hash
            _find(slots, hashes[start:stop], ids[start:stop], default)


@inlined
def _prefetch_long(
    slots: Words, shift: int, places: Words, heap: Bytes, keys: Words, text: Bytes, hashes: Words, i: int, deep: bool
) -> None:
    """A slot leads to a place, and that to the heap, so each of the three is asked for at its own distance."""
    last = len(keys) - 1
    offset, length = referenced(get(keys, min(i + _STEP, last)))
    prefetch(text, offset)
    prefetch(text, offset + length - 1)
    if deep:
        prefetch(slots, _home(get(hashes, min(i + 3 * _STEP, last)), shift))
        prefetch(places, _likely_id(slots, shift, get(hashes, min(i + 2 * _STEP, last))))
        likely_id = _likely_id(slots, shift, get(hashes, min(i + _STEP, last)))
        known = get(places, min(likely_id, len(places) - 1)) >> _LENGTH_BITS
        prefetch(heap, known)
        prefetch(heap, known + length - 1)


@inlined
def _likely_id(slots: Words, shift: int, hashed: int) -> int:
    """The id in the home slot if that has this hash, or else the id in the next."""
    slot = _home(hashed, shift)
    slot = (slot + 2 * (get(slots, slot) != hashed)) & (len(slots) - 1)
    return get(slots, slot + 1) & _ID_MASK & -(get(slots, slot) == hashed)


@inlined
def _probe_long(slots: Words, shift: int, places: Words, heap: Bytes, key: int, text: Bytes, hashed: int) -> int:
    """The token's slot, or the free one that it would get. Equal hashes are not trusted: the bytes are compared."""
    offset, length = referenced(key)
    slot = _home(hashed, shift)
    while get(slots, slot + 1):
        if get(slots, slot) == hashed:
            if not is_long(key):
                break
            place = get(places, get(slots, slot + 1) & _ID_MASK)
            if place & _LENGTH_MASK == length and _same_bytes(heap, place >> _LENGTH_BITS, text, offset, length):
                break
        slot = (slot + 2) & (len(slots) - 1)
    return slot


@inlined
def _same_bytes(one: Bytes, start: int, other: Bytes, other_start: int, length: int) -> bool:
    if length < 8:
        return leading_word(one, start, length) == leading_word(other, other_start, length)
    k = length - 8  # from the back, so that only the word at the front overlaps another
    while k > 0 and get_word(one, start + k) == get_word(other, other_start + k):
        k -= 8
    return k <= 0 and get_word(one, start) == get_word(other, other_start)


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
def _spell(pairs: Words, places: Words, heap: Bytes, offsets: Words, data: Bytes) -> None:
    """Turn the keys in `pairs` back into strings."""
    end = 0
    put(offsets, 0, 0)
    for i in range(len(offsets) - 1):
        key = get(pairs, 2 * i)
        if is_long(key):
            length = get(places, i) & _LENGTH_MASK
            copy(data, end, heap, get(places, i) >> _LENGTH_BITS, length)
        else:
            put_word(data, end, key)
            length = 8
            while length and not shift_right(key, 8 * length - 8):
                length -= 1
        end += length
        put(offsets, i + 1, end)
