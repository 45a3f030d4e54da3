"""The compiled loops of the CPU table, whose geometry is in layout.py.

A table is a flat array of words, and `at` is the position of a bucket's first word. Empty is 0, so that the system's
zeroed pages are an empty table. Keys go a block at a time, in rounds: every key reads one bucket, fetched well ahead,
and those that must read another wait for the next round. A key's repeats stay in order through the rounds.
For the keys that wait, four arrays hold the position in the call, the key as stored, the next bucket and the stride.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ctrlab.hashmap.layout import BUCKET_BYTES, LOCAL_PROBES, PAGE_BUCKETS, Array
from ctrlab.util.native import copy, get, intrinsic, kernel, prefetch, put, shift_right, trailing_zeros
from ctrlab.util.splitmix import mix

EMPTY = 0
ERASED = 1
STAND_IN = 2  # how the keys 0 and 1 are stored, in their spare buckets
INSERT, ASSIGN, ERASE = range(3)

_BLOCK = 2048  # keys whose searches are under way together
_AHEAD = 32  # keys between a prefetch and its use
SCRATCH_SHAPE = (4, _BLOCK + _AHEAD)  # of the int64 array that `change` works in


@intrinsic
def _stops(_: Any, table: Any, at: Any, key: Any) -> Any:
    """A bit for each word of the bucket that is a slot's key, and is this key or empty."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(table.dtype.bitwidth)
        count = 8 * BUCKET_BYTES // table.dtype.bitwidth
        lanes = ir.VectorType(word, count)
        lane = ir.IntType(32)
        start = builder.gep(context.make_array(table)(context, builder, args[0]).data, [args[1]])
        bucket = builder.load(builder.bitcast(start, lanes.as_pointer()), align=1)
        zeros = ir.Constant(lanes, None)
        first = builder.insert_element(zeros, builder.trunc(args[2], word), lane(0))
        wanted = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(lane, count), None))
        stops = builder.or_(builder.icmp_signed("==", bucket, wanted), builder.icmp_signed("==", bucket, zeros))
        bits = builder.zext(builder.bitcast(stops, ir.IntType(count)), ir.IntType(64))
        return builder.and_(bits, bits.type(0x5555))  # keys are the even words

    return types.int64(table, types.int64, types.int64), build


@intrinsic
def _bucket_words(_: Any, table: Any) -> Any:
    """A constant to the compiler, which `table.itemsize` is not."""
    words = 8 * BUCKET_BYTES // table.dtype.bitwidth
    return types.int64(table), lambda context, *_: context.get_constant(types.int64, words)


@kernel
def _start(key: int, pages: int, salt: int) -> tuple[int, int, int]:
    """The key as it is stored, its first bucket and its stride."""
    mixed = mix(key ^ salt)
    page = shift_right(shift_right(mixed, 32) * pages, 32)
    home = page * PAGE_BUCKETS + (mixed & (PAGE_BUCKETS - 1))
    stride = shift_right(mixed, 9) | 1
    is_mark = shift_right(key, 1) == 0
    stored = STAND_IN if is_mark else key
    bucket = pages * PAGE_BUCKETS + key if is_mark else home
    return stored, bucket, stride


@kernel
def _next(bucket: int, stride: int, probes: int, pages: int) -> int:
    """The bucket to read after `probes` full ones."""
    if probes < LOCAL_PROBES:
        return (bucket & -PAGE_BUCKETS) | ((bucket + stride) & (PAGE_BUCKETS - 1))
    # An odd stride visits every number below a power of two, and so every bucket.
    span = PAGE_BUCKETS
    while span < pages * PAGE_BUCKETS:
        span *= 2
    bucket = (bucket + stride) & (span - 1)
    while bucket >= pages * PAGE_BUCKETS:
        bucket = (bucket + stride) & (span - 1)
    return bucket


@kernel
def _vacancy(table: Array, pages: int, salt: int, given: int) -> int:
    """The first erased or empty slot on the way of a key that was absent, unless a repeat of it has just taken that."""
    width = _bucket_words(table)
    key, bucket, stride = _start(given, pages, salt)
    probes = 0
    while True:  # no further than the search that found the key absent
        stops = _stops(table, bucket * width, key) | _stops(table, bucket * width, ERASED)
        if stops:
            return bucket * width + trailing_zeros(stops)
        probes += 1
        bucket = _next(bucket, stride, probes, pages)


@kernel
def find(table: Array, pages: int, salt: int, keys: Array, default: int, values: Array, found: Array) -> None:
    """Fills `values`, or `found` if that is not empty."""
    width = _bucket_words(table)
    positions = np.empty(_BLOCK, np.int64)
    stored = np.empty(_BLOCK, np.int64)
    buckets = np.empty(_BLOCK + _AHEAD, np.int64)
    strides = np.empty(_BLOCK, np.int64)
    for first in range(0, len(keys), _BLOCK):
        waiting = min(_BLOCK, len(keys) - first)
        for i in range(waiting):
            key, bucket, stride = _start(get(keys, first + i), pages, salt)
            positions[i] = first + i
            stored[i] = key
            buckets[i] = bucket
            strides[i] = stride
        for probes in range(1, LOCAL_PROBES + pages * PAGE_BUCKETS + 1):
            for i in range(min(_AHEAD, waiting)):
                prefetch(table, buckets[i] * width)
            kept = 0
            for i in range(waiting):
                prefetch(table, get(buckets, i + _AHEAD) * width)
                position = positions[i]
                key = stored[i]
                bucket = buckets[i]
                stops = _stops(table, bucket * width, key)
                if not stops:
                    positions[kept] = position
                    stored[kept] = key
                    strides[kept] = strides[i]
                    buckets[kept] = _next(bucket, strides[i], probes, pages)
                    kept += 1
                    continue
                at = bucket * width + trailing_zeros(stops)
                present = get(table, at) == key
                value = get(table, at + 1)
                if len(found):
                    found[position] = present
                else:
                    put(values, position, value if present else default)
            waiting = kept
            if not waiting:
                break


@kernel
def change(
    table: Array,
    pages: int,
    salt: int,
    keys: Array,
    values: Array,
    how: int,
    reuse: bool,
    owned: tuple[int, int],
    skipped: Array,
    put_off: Array,
    scratch: Array,
) -> int:
    """Inserts, assigns or erases the keys that start in the `owned` range of pages, and counts those added or erased.

    The others of them are flagged in `skipped`, unless that is empty. If `put_off` is not empty then other threads own
    other pages, and a key that would leave its page is flagged there instead. `reuse` says to look for erased slots.
    This allocates nothing, so it cannot run out of memory after another thread has changed the table.
    """
    width = _bucket_words(table)
    low = owned[0] * PAGE_BUCKETS
    high = owned[1] * PAGE_BUCKETS
    most_probes = LOCAL_PROBES if len(put_off) else LOCAL_PROBES + pages * PAGE_BUCKETS
    positions = scratch[0]
    stored = scratch[1]
    buckets = scratch[2]
    strides = scratch[3]
    changed = 0
    first = 0
    while first < len(keys):
        waiting = 0
        while first < len(keys) and waiting < _BLOCK // 2:
            count = min(_BLOCK // 2, len(keys) - first)
            for i in range(count):
                key, bucket, stride = _start(get(keys, first + i), pages, salt)
                put(positions, waiting, first + i)
                put(stored, waiting, key)
                put(buckets, waiting, bucket)
                put(strides, waiting, stride)
                waiting += (low <= bucket) & (bucket < high)  # a branch here could not be predicted
            first += count
        for probes in range(1, most_probes + 1):
            for i in range(min(_AHEAD, waiting)):
                prefetch(table, buckets[i] * width)
            kept = 0
            for i in range(waiting):
                prefetch(table, get(buckets, i + _AHEAD) * width)
                position = positions[i]
                key = stored[i]
                bucket = buckets[i]
                stops = _stops(table, bucket * width, key)
                if not stops:
                    positions[kept] = position
                    stored[kept] = key
                    strides[kept] = strides[i]
                    buckets[kept] = _next(bucket, strides[i], probes, pages)
                    kept += 1
                    continue
                at = bucket * width + trailing_zeros(stops)
                if reuse and get(table, at) != key:
                    at = _vacancy(table, pages, salt, get(keys, position))
                present = get(table, at) == key
                if how == ERASE:
                    if present:
                        put(table, at, ERASED)
                elif how == ASSIGN or not present:
                    put(table, at, key)
                    put(table, at + 1, get(values, position))
                if present == (how == ERASE):
                    changed += 1
                elif len(skipped):
                    skipped[position] = True
            waiting = kept
            if not waiting:
                break
        if len(put_off):
            for i in range(waiting):
                put_off[positions[i]] = True
    return changed


@kernel
def change_put_off(
    table: Array,
    pages: int,
    salt: int,
    keys: Array,
    values: Array,
    how: int,
    reuse: bool,
    skipped: Array,
    put_off: Array,
    scratch: Array,
) -> int:
    """`change` for the few keys that were put off. One at a time, as there may be no memory to gather them."""
    changed = 0
    for i in range(len(keys)):
        if put_off[i]:
            key = keys[i : i + 1]
            value = values[i : i + 1]
            flag = skipped[i : i + 1]
            changed += change(table, pages, salt, key, value, how, reuse, (0, pages + 1), flag, put_off[:0], scratch)
    return changed


@kernel
def index(table: Array, pages: int, salt: int, keys: Array, reuse: bool, next_id: int, ids: Array) -> int:
    """Numbers new keys in the order in which they come, so each search ends before the next. Returns the next id."""
    width = _bucket_words(table)
    for i in range(len(keys)):
        prefetch(table, _start(get(keys, min(i + _AHEAD, len(keys) - 1)), pages, salt)[1] * width)
        key, bucket, stride = _start(get(keys, i), pages, salt)
        for probes in range(1, LOCAL_PROBES + pages * PAGE_BUCKETS + 1):
            stops = _stops(table, bucket * width, key)
            if stops:
                at = bucket * width + trailing_zeros(stops)
                if get(table, at) == EMPTY:
                    at = _vacancy(table, pages, salt, get(keys, i)) if reuse else at
                    put(table, at, key)
                    put(table, at + 1, next_id)
                    next_id += 1
                put(ids, i, get(table, at + 1))
                break
            bucket = _next(bucket, stride, probes, pages)
    return next_id


@kernel
def collect(table: Array, pages: int, keys: Array, values: Array) -> None:
    """Every pair, into arrays that have one place to spare."""
    width = _bucket_words(table)
    count = 0
    spare = pages * PAGE_BUCKETS * width
    for at in range(0, len(table), 2):
        key = get(table, at)
        put(keys, count, key if at < spare else (at - spare) // width)
        put(values, count, get(table, at + 1))
        count += shift_right(key, 1) != 0  # so what a vacant slot wrote is overwritten, without a branch


@kernel
def count_keys(table: Array) -> int:
    count = 0
    for at in range(0, len(table), 2):
        count += shift_right(get(table, at), 1) != 0
    return count


@kernel
def erase_ids_from(table: Array, first_id: int) -> None:
    for at in range(0, len(table), 2):
        if get(table, at) != EMPTY and get(table, at + 1) >= first_id:
            put(table, at, ERASED)


@kernel
def set_aside(numbers: Array, flags: Array, aside: Array) -> None:
    """Moves each flagged number to `aside`, and leaves -1 in its place."""
    count = 0
    for i in range(len(flags)):
        if flags[i]:
            put(aside, count, numbers[i])
            numbers[i] = -1
            count += 1


@kernel
def _prefetch_row(rows: Array, number: int) -> None:
    width = rows.shape[1]
    for byte in range(0, min(width, 8 * BUCKET_BYTES), BUCKET_BYTES):
        prefetch(rows, number * width + byte)


@kernel
def gather(rows: Array, numbers: Array, default: Array, out: Array) -> None:
    """`out = rows[numbers]` for rows of bytes, with the default where a number is negative."""
    width = rows.shape[1]
    for i in range(len(numbers)):
        _prefetch_row(rows, get(numbers, min(i + _AHEAD // 4, len(numbers) - 1)))
        if numbers[i] < 0:
            copy(out, i * width, default, 0, width)
        else:
            copy(out, i * width, rows, get(numbers, i) * width, width)


@kernel
def scatter(rows: Array, numbers: Array, values: Array, thread: int, threads: int) -> None:
    """`rows[numbers] = values` for rows of bytes, but for negative numbers. Threads own runs of rows, in turn."""
    width = rows.shape[1]
    for i in range(len(numbers)):
        coming = get(numbers, min(i + _AHEAD // 2, len(numbers) - 1))
        if coming // _BLOCK % threads == thread:
            _prefetch_row(rows, coming)
        if numbers[i] >= 0 and numbers[i] // _BLOCK % threads == thread:
            copy(rows, get(numbers, i) * width, values, i * width, width)
