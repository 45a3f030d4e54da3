"""Notebook 06's maps and keys, a look into a map's memory, and the runs that are too long for a cell."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ctrlab.baselines.gpu_races import PUBLISHED_SLOTS
from ctrlab.baselines.hashmaps import Bench, Workload, benchmark_keys
from ctrlab.hashmap import StaticMap
from ctrlab.hashmap.cpu_kernels import EMPTY
from ctrlab.hashmap.layout import FULLEST, PAGE_BUCKETS, Array
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Measurement
from ctrlab.store import Store
from ctrlab.store.vocab import MISSING
from ctrlab.util.splitmix import mix

_BUCKET_SLOTS = 4  # for int64
_SLOT_BYTES = 16
_CHECKED_ON_THE_CPU = 50_000  # keys
_WIDE_CALLS = 31
_FEWEST_TOKENS = 10_000  # with fewer, a call's time is mostly its set-up
_PRIME = 2_654_435_761  # multiplying by it scatters positions, and keeps them distinct


def one_page(keys: Array) -> StaticMap:
    """The keys go in one at a time, since those of one call may pass each other."""
    table = StaticMap(int(PAGE_BUCKETS * _BUCKET_SLOTS * FULLEST))
    for key in keys[:, None]:
        table.insert(key, key)
    return table


def hashes(table: StaticMap, keys: Array) -> list[int]:
    """Each map has a salt of its own."""
    return [mix(key ^ table._layout.salt) % 2**64 for key in keys.tolist()]


def buckets_of(table: StaticMap) -> list[list[int]]:
    """The hashes of the keys in each bucket of `one_page`, as they lie in memory."""
    keys = table._table.words[::2].reshape(-1, _BUCKET_SLOTS)[:PAGE_BUCKETS]
    return [hashes(table, bucket[bucket != EMPTY]) for bucket in keys]


def static_map(bench: Bench, slots: int, dtype: DTypeLike, **options: Any) -> StaticMap:
    """A map of that many slots. Its capacity is lower, since a map keeps a twentieth of its slots free."""
    options.setdefault("value_dtype", dtype)
    return StaticMap(int(slots * FULLEST), dtype, device=bench.name, **options)


def workload(bench: Bench, distribution: str, count: float, dtype: str, slots: int, seed: int) -> Workload:
    bench.release()
    return bench.workload(benchmark_keys(distribution, int(count), np.dtype(dtype), slots / PUBLISHED_SLOTS, seed))


def insert_seconds(bench: Bench, table: Any, work: Workload, batch: int | None) -> list[float]:
    """Of each call."""
    batch = batch or len(work.keys)
    parts = [slice(start, start + batch) for start in range(0, len(work.keys), batch)]
    return [bench.seconds(partial(table.insert, work.keys[part], work.values[part])) for part in parts]


def check_finds(bench: Bench, table: Any, work: Workload) -> None:
    checked = slice(None if bench.is_gpu else _CHECKED_ON_THE_CPU)
    assert (work.keys[table.find(work.queries[checked])] == work.queries[checked]).all()
    assert (table.find(work.absent[checked]) == -1).all()


def limit_of_reads(bench: Bench, slots: int, count: int) -> Callable[[], Measurement]:
    reads = bench.random_reads(_SLOT_BYTES * slots, count)
    reads()  # compiles
    return lambda: dict.fromkeys(("insert", "find", "miss"), count / bench.seconds(reads))


def wide_workload(bench: Bench, slots: int, seed: int) -> Workload:
    count = int(FULLEST * slots) // _WIDE_CALLS * _WIDE_CALLS
    work = workload(bench, "uniform", count, "int64", slots, seed)
    repeating = work.keys[:_WIDE_CALLS] % 2  # a key that is already there takes a kernel of its own
    wide_run(bench, slots, 4, bench.workload(repeating))  # compiles
    return work


def _wide_calls(bench: Bench, work: Workload, width: int) -> Iterator[tuple[Array, Array, Array]]:
    """For each call: the positions of its keys, their rows, and as many positions from all the calls so far."""
    for number, positions in enumerate(work.values.reshape(_WIDE_CALLS, -1), 1):
        earlier = positions * _PRIME % (number * len(positions))
        yield positions, bench.xp.full((len(positions), width // 4), 0.5, np.float32), earlier


def wide_run(bench: Bench, slots: int, width: int, work: Workload) -> Measurement:
    """Keys a second for each operation: over the whole run, and as a curve by load."""
    bench.release()
    table = static_map(bench, slots, np.int64, value_dtype=np.float32, value_dim=width // 4)
    calls = []
    for new, values, earlier in _wide_calls(bench, work, width):
        inserting = bench.seconds(partial(table.insert, work.keys[new], values))
        assert (table.find(work.keys[earlier]) == 0.5).all()
        finding = bench.seconds(partial(table.find, work.keys[earlier]))
        calls.append({"load": len(table) / slots, "insert": inserting, "find": finding})
    seconds = pd.DataFrame(calls).set_index("load")
    curves = {f"{name} curve": len(work.keys) / _WIDE_CALLS / seconds[name] for name in seconds}
    return (len(work.keys) / seconds.sum()).to_dict() | curves


def yardstick_run(bench: Bench, slots: int, width: int, work: Workload) -> Measurement:
    bench.release()
    table = static_map(bench, slots, np.int64)
    pool = bench.device.allocate((slots, width // 4), np.dtype(np.float32))
    places = (work.values * _PRIME % slots).astype(np.int32)
    inserting = 0.0
    finding = 0.0
    for new, values, earlier in _wide_calls(bench, work, width):
        inserting += bench.seconds(partial(table.insert, work.keys[new], new))
        inserting += bench.seconds(partial(bench.device.scatter, pool, places[new], values, repeats=False))
        for step in (
            partial(table.find, work.keys[earlier]),
            partial(bench.device.gather, pool, places[earlier], np.float32(0)),
        ):
            step()  # as the check in `wide_run` does
            finding += bench.seconds(step)
    return {"insert": len(work.keys) / inserting, "find": len(work.keys) / finding}


def rows_to_number(inputs: Inputs) -> Inputs:
    if inputs.is_synthetic or inputs.token_count >= _FEWEST_TOKENS:
        return inputs
    return inputs.synthetic()


def token_keys(store: Store, rows: int) -> Array:
    """A 64-bit key for each token of the first rows, row by row. The same string has another key in each column."""
    ids = store[:rows].sparse
    columns = []
    for number, name in enumerate(store.sparse_names):
        used, uses = np.unique(ids[:, number], return_inverse=True)
        words = np.array(store.vocab[name].decode(used), object)
        columns.append(pd.util.hash_array(words, categorize=False).view(np.int64)[uses] + number)
    return np.stack(columns, axis=1)[ids != MISSING]
