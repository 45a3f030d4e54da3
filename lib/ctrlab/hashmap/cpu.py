"""The table in main memory. Readers share out the keys and writers the pages, so no thread needs a lock.

Of a key's repeats in one call, `insert` keeps the first and `assign` the last, whatever the number of threads.
"""

import itertools
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
import psutil

from ctrlab.hashmap import cpu_kernels as kernels
from ctrlab.hashmap.arrays import is_tensor
from ctrlab.hashmap.layout import BUCKET_BYTES, Array, Layout
from ctrlab.util.threads import thread_count

KEYS_PER_THREAD = 32_768  # fewer do not repay starting it
_MOST_WRITERS = 16  # each one hashes every key to find its own
_NO_FLAGS = np.empty(0, bool)

_Result = TypeVar("_Result")


class _Share:
    """One thread's part of a call. Whichever thread comes first does it, and any other waits for that one.

    An interrupt can strike while a thread starts, or while one is awaited. A pool could then not say whether the work
    is still to come, but once `cancel` has returned it is not.
    """

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work: Callable[[], Any] | None = work
        self._lock = threading.RLock()
        self.result: Any = None

    def do(self) -> None:
        with self._lock:
            if self._work:
                self.result = self._work()
                self._work = None

    def help(self) -> None:
        """If this fails, the share is left to the caller's thread, which then meets the error itself."""
        with suppress(Exception):
            self.do()

    def cancel(self) -> None:
        with self._lock:
            self._work = None


def _ranges(count: int, threads: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(count * thread // threads for thread in range(threads + 1)))


class Device:
    """What a map needs of the place where it lives. cuda.py has the same methods."""

    name = "cpu"
    xp: Any = np
    index_part = 2**18  # keys that `index` takes at a time

    def __init__(self, threads: int | None) -> None:
        self._threads = thread_count(threads)
        self._shares: list[_Share] = []

    def run(self, work: Callable[..., _Result], *given: Any) -> _Result:
        return work(*given)

    def wait(self) -> None:
        """Until no thread works for this device. Only a call that was cut short can have left one."""
        for share in self._shares:
            share.cancel()

    def threads_for(self, keys: int) -> int:
        return max(1, min(self._threads, keys // KEYS_PER_THREAD))

    def together(self, work: Callable[[int], _Result], threads: int) -> list[_Result]:
        """`work(0)`, `work(1)` and so on, at once. No thread outlives a call, so a map works in a forked worker."""
        if threads == 1:
            return [work(0)]
        shares = [_Share(partial(work, thread)) for thread in range(threads)]
        self._shares = shares
        helpers = []
        with suppress(RuntimeError, MemoryError):  # the system has no more threads to give
            for share in shares[1:]:
                helper = threading.Thread(target=share.help, name="ctrlab-hashmap", daemon=True)
                helper.start()
                helpers.append(helper)
        for share in shares:
            share.do()
        for helper in helpers:
            helper.join()
        return [share.result for share in shares]

    def in_parts(self, work: Callable[[slice], object], count: int) -> None:
        threads = self.threads_for(count)
        if threads == 1:
            work(slice(0, count))
            return
        parts = [slice(start, stop) for start, stop in _ranges(count, threads)]
        self.together(lambda thread: work(parts[thread]), threads)

    def is_ready(self, array: Any, dtype: np.dtype[Any]) -> bool:
        """Whether the kernels can take this as it is, which spares the usual call every other check."""
        return type(array) is np.ndarray and array.dtype == dtype and array.strides == (dtype.itemsize,)

    def adopt(self, array: Any) -> Array:
        """A NumPy, CuPy or torch array as this device's own kind, copied only if it is elsewhere."""
        if is_tensor(array):
            return array.numpy(force=True)
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    def result(self, given: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An array for the answer to the `given` keys, which `adopt` takes without a copy."""
        return np.empty(shape, dtype)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Zeros that begin on a cache line."""
        size = math.prod(shape) * dtype.itemsize
        # The system would promise the memory, and kill the process when it came to use it.
        free = psutil.virtual_memory().available
        if size > free:
            raise MemoryError(f"{size:,} bytes are needed and {free:,} are free")
        raw = np.zeros(size + BUCKET_BYTES, np.uint8)
        start = -raw.ctypes.data % BUCKET_BYTES
        return raw[start : start + size].view(dtype).reshape(shape)

    def table(self, layout: Layout, pages: int) -> "Table":
        return Table(self, layout, pages)

    def gather(self, rows: Array, numbers: Array, default: np.generic, out: Array | None = None) -> Array:
        """`rows[numbers]`, with the default where a number is negative."""
        if out is None:
            out = np.empty((len(numbers), rows.shape[1]), rows.dtype)
        source = rows.view(np.uint8)
        target = out.view(np.uint8)
        filler = np.full(rows.shape[1], default).view(np.uint8)
        self.in_parts(lambda part: kernels.gather(source, numbers[part], filler, target[part]), len(numbers))
        return out

    def expect_repeats(self, rows: Array) -> None:
        """Allocates what `scatter` needs for repeats, which here is nothing."""

    def scatter(self, rows: Array, numbers: Array, values: Array, repeats: bool) -> None:
        """`rows[numbers] = values`, but for negative numbers. Without `repeats`, no number comes twice."""
        target = rows.view(np.uint8)
        source = values.view(np.uint8)
        if repeats:
            threads = self.threads_for(len(numbers))
            self.together(lambda thread: kernels.scatter(target, numbers, source, thread, threads), threads)
        else:
            self.in_parts(lambda part: kernels.scatter(target, numbers[part], source[part], 0, 1), len(numbers))

    def set_aside(self, numbers: Array, flags: Array, aside: Array) -> None:
        """Moves each flagged number to the start of `aside`, and leaves -1 in its place."""
        kernels.set_aside(numbers, flags, aside)


class Table:
    """A fixed number of slots. The caller makes sure that there is room.

    A method allocates before it changes a slot. If it is interrupted, the slots are sound and `recount` mends the rest.
    """

    def __init__(self, device: Device, layout: Layout, pages: int) -> None:
        self._device = device
        self.layout = layout
        self.pages = pages
        self.words = device.allocate((layout.words(pages),), layout.word)
        self._table = (self.words, pages, layout.salt)  # every kernel's first arguments
        self._no_values = np.empty(0, layout.value)
        self.count = 0
        self.erased = 0  # in this table's life, so no fewer than its erased slots

    def recount(self) -> None:
        count = kernels.count_keys(self.words)
        self.erased += max(0, self.count - count)
        self.count = count

    def find(self, keys: Array, default: int, out: Array) -> Array:
        self._device.in_parts(
            lambda part: kernels.find(*self._table, keys[part], default, out[part], _NO_FLAGS), len(keys)
        )
        return out

    def contains(self, keys: Array, out: Array) -> Array:
        self._device.in_parts(
            lambda part: kernels.find(*self._table, keys[part], 0, self._no_values, out[part]), len(keys)
        )
        return out

    def insert(self, keys: Array, values: Array, overwrite: bool, skipped: Array | None = None) -> None:
        """`skipped` starts false, and is set wherever no key was added."""
        self.count += self._change(keys, values, kernels.ASSIGN if overwrite else kernels.INSERT, skipped)

    def erase(self, keys: Array, skipped: Array | None = None) -> None:
        erased = self._change(keys, self._no_values, kernels.ERASE, skipped)
        self.erased += erased
        self.count -= erased

    def _change(self, keys: Array, values: Array, how: int, skipped: Array | None) -> int:
        flags = _NO_FLAGS if skipped is None else skipped
        reuse = self.erased > 0 and how != kernels.ERASE
        call = (*self._table, keys, values, how, reuse)
        all_pages = self.pages + 1  # the spare buckets count as one
        threads = min(self._device.threads_for(len(keys)), self.pages, _MOST_WRITERS)
        if threads == 1:
            scratch = np.empty(kernels.SCRATCH_SHAPE, np.int64)
            return kernels.change(*call, (0, all_pages), flags, _NO_FLAGS, scratch)
        put_off = np.zeros(len(keys), bool)
        owned = _ranges(all_pages, threads)
        scratches = np.empty((threads, *kernels.SCRATCH_SHAPE), np.int64)

        def change(thread: int) -> int:
            return kernels.change(*call, owned[thread], flags, put_off, scratches[thread])

        changed = sum(self._device.together(change, threads))
        if put_off.any():
            changed += kernels.change_put_off(*call, flags, put_off, scratches[0])
        return changed

    def index(self, keys: Array) -> Array:
        ids = np.empty(len(keys), self.layout.value)
        self.count = kernels.index(*self._table, keys, self.erased > 0, self.count, ids)
        return ids

    def erase_ids_from(self, first_id: int) -> None:
        kernels.erase_ids_from(self.words, first_id)
        self.recount()

    def items(self) -> tuple[Array, Array]:
        keys = self._device.allocate((self.count + 1,), self.layout.key)
        values = self._device.allocate((self.count + 1,), self.layout.value)
        kernels.collect(self.words, self.pages, keys, values)
        return keys[:-1], values[:-1]

    def rebuilt(self, pages: int) -> "Table":
        """The same pairs without erased slots. They come in order of page, so this streams through memory."""
        keys, values = self.items()
        table = Table(self._device, self.layout, pages)
        table.insert(keys, values, overwrite=False)
        return table
