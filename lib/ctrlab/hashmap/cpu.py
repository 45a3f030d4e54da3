"""The table in main memory. Readers share out the keys and writers the pages, so no thread needs a lock.

Of a key's repeats in one call, `insert` keeps the first and `assign` the last, whatever the number of threads.
"""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import psutil

from ctrlab.hashmap import cpu_kernels as kernels
from ctrlab.hashmap.layout import BUCKET_BYTES, PAGE_BUCKETS, SPARE_BUCKETS, Array, Layout
from ctrlab.util.threads import thread_count

KEYS_PER_THREAD = 32_768  # fewer do not repay starting it
_MOST_WRITERS = 16  # each one hashes every key to find its own
_NO_FLAGS = np.empty(0, bool)

_Result = TypeVar("_Result")


def _together(work: Callable[[int], _Result], threads: int) -> list[_Result]:
    """No pool outlives a call, so a map works in a forked worker."""
    if threads == 1:
        return [work(0)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(work, range(1, threads))
        return [work(0), *others]


def _shares(count: int, threads: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * thread // threads for thread in range(threads + 1)))


class Device:
    name = "cpu"
    xp: Any = np
    index_part = 2**18  # keys that `index` takes at a time

    def __init__(self, threads: int | None) -> None:
        self._threads = thread_count(threads)

    def threads_for(self, keys: int) -> int:
        return max(1, min(self._threads, keys // KEYS_PER_THREAD))

    def in_parts(self, work: Callable[[slice], None], count: int) -> None:
        parts = [slice(*share) for share in _shares(count, self.threads_for(count))]
        _together(lambda thread: work(parts[thread]), len(parts))

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def adopt(self, array: Any) -> Array:
        """A NumPy, CuPy or torch array as this device's own kind, copied only if it is elsewhere."""
        if hasattr(array, "detach"):
            return array.numpy(force=True)
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Zeros that begin on a cache line."""
        size = math.prod(shape) * dtype.itemsize
        # The system would promise the memory, and kill the process when it came to use it.
        if size > psutil.virtual_memory().available:
            raise MemoryError(f"{size:,} bytes are more than is free")
        raw = np.zeros(size + BUCKET_BYTES, np.uint8)
        start = -raw.ctypes.data % BUCKET_BYTES
        return raw[start : start + size].view(dtype).reshape(shape)

    def table(self, layout: Layout, pages: int) -> "Table":
        return Table(self, layout, pages)

    def gather(self, rows: Array, numbers: Array, default: np.generic) -> Array:
        out = np.empty((len(numbers), rows.shape[1]), rows.dtype)
        source, target, filler = (array.view(np.uint8) for array in (rows, out, np.full(rows.shape[1], default)))
        self.in_parts(lambda part: kernels.gather(source, numbers[part], filler, target[part]), len(numbers))
        return out

    def scatter(self, rows: Array, numbers: Array, values: Array, repeats: bool) -> None:
        """`rows[numbers] = values`, but for negative numbers. Without `repeats`, no number comes twice."""
        target, source = rows.view(np.uint8), values.view(np.uint8)
        if repeats:
            threads = self.threads_for(len(numbers))
            _together(lambda thread: kernels.scatter(target, numbers, source, thread, threads), threads)
        else:
            self.in_parts(lambda part: kernels.scatter(target, numbers[part], source[part], 0, 1), len(numbers))


class Table:
    """A fixed number of slots. The caller makes sure that there is room."""

    def __init__(self, device: Device, layout: Layout, pages: int) -> None:
        self._device, self.layout, self.pages = device, layout, pages
        words = device.allocate(((pages * PAGE_BUCKETS + SPARE_BUCKETS) * layout.bucket_slots * 2,), layout.word)
        self._table = (words, pages, layout.salt)
        self._no_values = np.empty(0, layout.value)
        self.count = 0
        self.erased = 0  # in this table's life, so no fewer than its erased slots

    def find(self, keys: Array, default: int, out: Array | None = None) -> Array:
        values = np.empty(len(keys), self.layout.value) if out is None else out
        self._device.in_parts(
            lambda part: kernels.find(*self._table, keys[part], default, values[part], _NO_FLAGS), len(keys)
        )
        return values

    def contains(self, keys: Array) -> Array:
        found = np.empty(len(keys), bool)
        self._device.in_parts(
            lambda part: kernels.find(*self._table, keys[part], 0, self._no_values, found[part]), len(keys)
        )
        return found

    def insert(self, keys: Array, values: Array, overwrite: bool, skipped: Array | None = None) -> None:
        """`skipped` starts false, and is set wherever no key was added."""
        self.count += self._change(keys, values, kernels.ASSIGN if overwrite else kernels.INSERT, skipped)

    def erase(self, keys: Array, skipped: Array | None = None) -> None:
        erased = self._change(keys, self._no_values, kernels.ERASE, skipped)
        self.count -= erased
        self.erased += erased

    def _change(self, keys: Array, values: Array, how: int, skipped: Array | None) -> int:
        flags = _NO_FLAGS if skipped is None else skipped
        reuse = self.erased > 0 and how != kernels.ERASE
        all_pages = self.pages + 1  # the spare buckets count as one
        threads = min(self._device.threads_for(len(keys)), self.pages, _MOST_WRITERS)
        put_off = np.zeros(len(keys), bool) if threads > 1 else _NO_FLAGS
        owned = _shares(all_pages, threads)

        def run(keys: Array, values: Array, pages: tuple[int, int], flags: Array, put_off: Array) -> int:
            return kernels.change(*self._table, keys, values, how, reuse, pages, flags, put_off)

        changed = sum(_together(lambda thread: run(keys, values, owned[thread], flags, put_off), threads))
        if put_off.any():
            late = np.flatnonzero(put_off)
            late_values, late_flags = values if how == kernels.ERASE else values[late], np.zeros(len(late), bool)
            changed += run(keys[late], late_values, (0, all_pages), late_flags, _NO_FLAGS)
            if skipped is not None:
                skipped[late] = late_flags
        return changed

    def index(self, keys: Array) -> Array:
        ids = np.empty(len(keys), self.layout.value)
        self.count = kernels.index(*self._table, keys, self.erased > 0, self.count, ids)
        return ids

    def items(self) -> tuple[Array, Array]:
        keys, values = (self._device.allocate((self.count + 1,), of) for of in (self.layout.key, self.layout.value))
        kernels.collect(self._table[0], self.pages, keys, values)
        return keys[:-1], values[:-1]

    def rebuilt(self, pages: int) -> "Table":
        """The same pairs without erased slots. They come in order of page, so this streams through memory."""
        keys, values = self.items()
        table = Table(self._device, self.layout, pages)
        table.insert(keys, values, overwrite=False)
        return table
