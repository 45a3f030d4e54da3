"""What the hash maps are compared with, and the keys and the clock of the comparison.

Every peer is used as our maps are: `insert(keys, values)`, and `find(keys)`, which gives -1 for an absent key.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from pandas._libs import hashtable

from ctrlab.errors import UsageError
from ctrlab.hashmap.cuda_source import OPTIONS, THREADS
from ctrlab.hashmap.layout import BUCKET_BYTES, Array
from ctrlab.hashmap.maps import open_device
from ctrlab.util.native import get, kernel, prefetch, shift_right
from ctrlab.util.splitmix import GOLDEN, MIX_A

DISTRIBUTIONS = ("unique", "uniform", "gaussian")


class Workload(NamedTuple):
    keys: Array
    values: Array  # each key's position
    queries: Array  # the keys in another order
    absent: Array


def benchmark_keys(distribution: str, count: int, dtype: Any, scale: float, seed: int) -> Array:
    """The published benchmark's keys, none negative. At `scale` times its size, as large a share of them repeat."""
    random = np.random.default_rng(seed)
    if distribution == "unique":
        return np.arange(count, dtype=dtype)
    if distribution == "gaussian":
        return random.normal(1e9, 1e7 * min(scale, 10), count).astype(dtype)
    # The published uniform keys come from a 32-bit generator, even for int64.
    highest = min(int(2**32 * scale), int(np.iinfo(dtype).max * min(scale, 1)) - 2)
    return random.integers(0, highest, count, dtype)


@kernel
def _random_reads(memory: Array, first: int, count: int) -> int:
    lines = len(memory) // 8
    coming = np.zeros(32, np.int64)  # a ring of the places that have been prefetched
    total = 0
    for i in range(first, first + count):
        total += get(memory, coming[i & 31])
        mixed = i * GOLDEN
        mixed = (mixed ^ shift_right(mixed, 32)) * MIX_A
        coming[i & 31] = 8 * shift_right(shift_right(mixed, 32) * lines, 32)
        prefetch(memory, coming[i & 31])
    return total


def gpu_probe(cupy: Any, name: str, memory: Array, count: int) -> Callable[[], object]:
    """Work that runs a kernel of random_reads.cu."""
    constants = f"#define GOLDEN {GOLDEN % 2**64}ull\n#define MIX_A {MIX_A % 2**64}ull\n"
    source = Path(__file__).with_name("random_reads.cu").read_text(encoding="utf-8")
    launch = cupy.RawKernel(constants + source, name, options=OPTIONS)
    return lambda: launch((count // THREADS + 1,), (THREADS,), (memory, memory.nbytes // BUCKET_BYTES, count))


class Bench:
    """A device to measure on. `xp` is its array library, and `device` has its bare `gather` and `scatter` of rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_gpu = name != "cpu"
        self.device: Any = open_device(name, None)
        self.xp = self.device.xp

    @classmethod
    def gpu(cls) -> "Bench | None":
        try:
            return cls("cuda")
        except UsageError:
            return None

    def seconds(self, work: Callable[[], object]) -> float:
        """By the wall clock, until the device is idle again."""
        self._wait()
        start = time.perf_counter()
        work()
        self._wait()
        return time.perf_counter() - start

    def _wait(self) -> None:
        if self.is_gpu:
            self.xp.cuda.runtime.deviceSynchronize()

    def release(self) -> int:
        """Gives back the memory that CuPy keeps for reuse, and returns how many bytes are free."""
        if not self.is_gpu:
            return psutil.virtual_memory().available
        self.xp.get_default_memory_pool().free_all_blocks()
        return self.xp.cuda.runtime.memGetInfo()[0]

    def workload(self, keys: Array) -> Workload:
        keys = self.xp.asarray(keys)
        positions = self.xp.arange(len(keys), dtype=np.int64)
        queries = keys[positions * 2_654_435_761 % len(keys)]  # a prime, so this is a permutation
        return Workload(keys, positions.astype(keys.dtype), queries, -3 - queries)

    def random_reads(self, size: int, count: int) -> Callable[[], object]:
        """Work that reads `count` random lines of `size` bytes of memory, and does nothing else."""
        memory = self.device.allocate((size // 8,), np.dtype(np.int64))
        memory.fill(-1)
        if self.is_gpu:
            return gpu_probe(self.xp, "random_reads", memory, count)
        return lambda: self.device.in_parts(
            lambda part: _random_reads(memory, part.start, part.stop - part.start), count
        )


class DictMap:
    def __init__(self) -> None:
        self._pairs: dict[int, int] = {}

    def insert(self, keys: Array, values: Array) -> None:
        self._pairs.update(zip(keys.tolist(), values.tolist(), strict=True))

    def find(self, keys: Array) -> Array:
        return np.array([self._pairs.get(key, -1) for key in keys.tolist()])


class PandasMap:
    """The table behind `Index.get_indexer` and `factorize`, given its full size at once. Values must be positions."""

    def __init__(self, count: int, dtype: Any) -> None:
        self._table = (hashtable.Int32HashTable if dtype == np.int32 else hashtable.Int64HashTable)(count)

    def insert(self, keys: Array, _: Array) -> None:
        self._table.map_locations(keys)

    def find(self, keys: Array) -> Array:
        return self._table.lookup(keys)


class SortedMap:
    """Sorts once and searches by halves, in NumPy or CuPy."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp

    def insert(self, keys: Array, values: Array) -> None:
        order = self._xp.argsort(keys)
        self._keys = keys[order]
        self._values = values[order]

    def find(self, keys: Array) -> Array:
        places = self._xp.searchsorted(self._keys[:-1], keys)
        return self._xp.where(self._keys[places] == keys, self._values[places], -1)


def dict_index(keys: Array) -> list[int]:
    ids: dict[int, int] = {}
    return [ids.setdefault(key, len(ids)) for key in keys.tolist()]
