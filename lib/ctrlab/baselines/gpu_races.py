"""Our GPU maps timed beside cuCollections, sorting, their own other forms and the limits of the card's memory.

Notebook 06 and the GPU check both run these. A *run* is one timing: a dict of `type`, `load`, `operation`, `method`,
`keys` and `ms`. Methods take turns on the same arrays, every answer is checked, and a first round is not kept.
"""

import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctrlab.baselines import cuco
from ctrlab.baselines.hashmaps import Bench, SortedMap, Workload, benchmark_keys, gpu_probe
from ctrlab.hashmap import DynamicMap, StaticMap
from ctrlab.hashmap.cuda_source import DEFAULT_TUNING, Tuning
from ctrlab.hashmap.layout import FULLEST, Array

PUBLISHED_SLOTS = 100_000_000
BYTES_PER_SLOT = 180  # that a race needs, with keys, results and scratch
CASE = ["type", "load", "operation"]  # the columns in which runs that compete are equal

OURS = "ctrlab"
TENSORS = "ctrlab, tensors"  # so that scratch memory comes from torch's cache
WARM = "ctrlab, warm pool"  # CuPy's pool holds the scratch memory already, so none comes from the driver
SORTING = "sort and searchsorted"
# Each runs with a warm pool, so that it differs from WARM in one thing.
FORMS = {
    "split loads": Tuning(whole_loads=False),
    "2 blocks": Tuning(bulk_blocks=2),
    "4 blocks": Tuning(bulk_blocks=4),
    "general kernels": Tuning(clean_kernels=False),
    "direct insert": Tuning(by_page=False),
}

Run = dict[str, Any]
Makers = dict[str, Callable[[], Any]]  # each method's empty map


class Outcome(NamedTuple):
    runs: list[Run]
    failures: list[str]  # a method or a race that fails drops out, and the others go on


class _GivenTensors:
    def __init__(self, table: StaticMap) -> None:
        self._table = table
        self.find = table.find

    def insert(self, keys: Array, values: Array) -> None:
        torch = sys.modules["torch"]
        self._table.insert(torch.from_dlpack(keys), torch.from_dlpack(values))


class Races:
    def __init__(self, gpu: Bench, libraries: dict[str, Path], slots: int, repeats: int, seed: int = 0) -> None:
        """`libraries` are those of `cuco.build`. Every size is scaled as `slots` is."""
        self._gpu = gpu
        self._libraries = libraries
        self._slots = slots
        self._repeats = repeats
        self._seed = seed
        self._scale = slots / PUBLISHED_SLOTS

    def __iter__(self) -> Iterator[Outcome]:
        """One race after another, those that matter most first."""
        races: dict[str, Callable[[], Outcome]] = {"the limits": self._limits}
        for dtype in ("int64", "int32"):
            races[f"{dtype} at a load of 0.8"] = partial(self._static, dtype, 0.8)
            races[f"{dtype} in a growing map"] = partial(self._growing, dtype)
            races[f"{dtype} at a load of 0.9"] = partial(self._static, dtype, 0.9)
        for name, race in races.items():
            try:
                yield race()
            except Exception as error:
                yield Outcome([], [f"{name}: {error!r}"])

    def _workload(self, count: float, dtype: str) -> Workload:
        self._gpu.release()
        return self._gpu.workload(benchmark_keys("uniform", int(count), np.dtype(dtype), self._scale, self._seed))

    def _static(self, dtype: str, load: float) -> Outcome:
        work = self._workload(load * self._slots, dtype)
        makers: Makers = {OURS: partial(self._ours, dtype)}
        for name, library in self._libraries.items():
            if name != cuco.DYNAMIC:
                makers[name] = partial(cuco.CucoMap, library, self._slots, dtype)
        scratch = 6 * work.keys.nbytes + 2**20  # three times the pairs, which is more than an insert takes
        makers[WARM] = partial(self._ours, dtype, scratch)
        for name, tuning in FORMS.items():
            makers[name] = partial(self._ours, dtype, scratch, tuning)
        case = {"type": dtype, "load": load}
        in_batches = self._race(case, makers, work, partial(self._in_batches, work))

        makers[SORTING] = partial(SortedMap, self._gpu.xp)
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_available():
            makers[TENSORS] = lambda: _GivenTensors(self._ours(dtype))
        at_once = self._race(case, makers, work, partial(self._at_once, work))
        if TENSORS in makers:
            sys.modules["torch"].cuda.empty_cache()
        return Outcome(at_once.runs + in_batches.runs, at_once.failures + in_batches.failures)

    def _ours(self, dtype: str, pool_bytes: int = 0, tuning: Tuning = DEFAULT_TUNING) -> StaticMap:
        table = StaticMap(int(self._slots * FULLEST), dtype, dtype, device="cuda")
        table._device.tuning = tuning  # type: ignore[union-attr]
        self._gpu.release()
        self._gpu.xp.empty(pool_bytes, np.uint8)  # freed at once, into the pool
        return table

    def _growing(self, dtype: str) -> Outcome:
        batch = math.ceil(1e6 * self._scale)
        work = self._workload(150 * batch, dtype)
        first_slots = round(2**27 * self._scale)

        def ours() -> DynamicMap:
            self._gpu.release()  # so that growing pays for its memory, as that of cuCollections does
            return DynamicMap(first_slots, cuco.DYNAMIC_MAX_LOAD, dtype, dtype, device="cuda")

        def times(table: Any) -> dict[str, float]:
            inserting = self._insert(table, work, batch)
            self._check(table, work)
            return {"dynamic insert": inserting, "dynamic find": self._gpu.seconds(partial(table.find, work.queries))}

        makers: Makers = {OURS: ours}
        if cuco.DYNAMIC in self._libraries:
            makers[cuco.DYNAMIC] = partial(cuco.CucoMap, self._libraries[cuco.DYNAMIC], first_slots, dtype)
        return self._race({"type": dtype, "load": cuco.DYNAMIC_MAX_LOAD}, makers, work, times)

    def _at_once(self, work: Workload, table: Any) -> dict[str, float]:
        inserting = self._insert(table, work, len(work.keys))
        self._check(table, work)  # which also leaves room in the pool for the results of the timed calls
        finding = self._gpu.seconds(partial(table.find, work.queries))
        missing = self._gpu.seconds(partial(table.find, work.absent))
        return {"insert": inserting, "find": finding, "miss": missing}

    def _in_batches(self, work: Workload, table: Any) -> dict[str, float]:
        inserting = self._insert(table, work, math.ceil(3e6 * self._scale))
        self._check(table, work)
        return {"insert in batches": inserting}

    def _insert(self, table: Any, work: Workload, batch: int) -> float:
        parts = [slice(start, start + batch) for start in range(0, len(work.keys), batch)]
        return sum(self._gpu.seconds(partial(table.insert, work.keys[part], work.values[part])) for part in parts)

    @staticmethod
    def _check(table: Any, work: Workload) -> None:
        if not (work.keys[table.find(work.queries)] == work.queries).all():
            raise AssertionError("a key has a wrong value")
        if not (table.find(work.absent) == -1).all():
            raise AssertionError("an absent key was found")

    def _race(self, case: Run, makers: Makers, work: Workload, times: Callable[[Any], dict[str, float]]) -> Outcome:
        outcome = Outcome([], [])
        running = dict(makers)
        for turn in range(self._repeats + 1):
            for method, make in list(running.items()):
                try:
                    seconds = times(make())
                except Exception as error:
                    outcome.failures.append(f"{method}, {case['type']} at a load of {case['load']}: {error!r}")
                    del running[method]
                    continue
                if turn:
                    outcome.runs.extend(_runs(case, method, len(work.keys), seconds))
        return Outcome([run for run in outcome.runs if run["method"] in running], outcome.failures)

    def _limits(self) -> Outcome:
        """In memory as large as the int64 table, with as many accesses as that has keys at a load of 0.8."""
        xp = self._gpu.xp
        count = int(0.8 * self._slots)
        memory = xp.empty(2 * self._slots, np.int64)
        target = xp.empty(2 * count, np.int64)
        limits: dict[str, Callable[[], object]] = {
            "random reads": gpu_probe(xp, "random_reads", memory, count),
            "random compare-and-swaps": gpu_probe(xp, "random_swaps", memory, count),
            "pairs copied": partial(xp.copyto, target, memory[: 2 * count]),
        }
        runs = []
        for turn in range(self._repeats + 1):
            for method, work in limits.items():
                memory.fill(-1)
                seconds = self._gpu.seconds(work)
                if turn:
                    runs += _runs({"type": "int64", "load": 0.8}, method, count, {"limit": seconds})
        return Outcome(runs, [])


def _runs(case: Run, method: str, keys: int, seconds: dict[str, float]) -> list[Run]:
    return [case | {"operation": name, "method": method, "keys": keys, "ms": 1e3 * seconds[name]} for name in seconds]


def medians(runs: list[Run]) -> pd.DataFrame:
    """For each method in each case: its median `ms` and `rate` in keys a second, and the `low` and `high` rate."""
    table = pd.DataFrame(runs, columns=[*CASE, "method", "keys", "ms"]).astype({"method": str, "ms": float})
    table["rate"] = table["keys"].astype(float) / table.ms * 1e3
    groups = table.groupby([*CASE, "method"], sort=False)
    columns = {"ms": ("ms", "median"), "rate": ("rate", "median"), "low": ("rate", "min"), "high": ("rate", "max")}
    return groups.agg(keys=("keys", "first"), **columns, repeats=("ms", "size")).reset_index()


def best_of_cuco(table: pd.DataFrame) -> pd.DataFrame:
    """Of the `medians`, the fastest configuration's row in each case."""
    return table[table.method.str.startswith("cuCollections")].sort_values("ms").drop_duplicates(CASE)


def ratios(table: pd.DataFrame) -> pd.DataFrame:
    """How many times as fast as the best of cuCollections we are. Only a large insert takes scratch memory."""
    with_scratch_at_hand = table.method.isin([WARM, TENSORS]) & (table.operation == "insert")
    ours = table.loc[(table.method == OURS) | with_scratch_at_hand, [*CASE, "method", "ms"]]
    best = best_of_cuco(table)[[*CASE, "method", "ms"]]
    both = ours.rename(columns={"method": "ours"}).merge(best, on=CASE, suffixes=("", " of the best"))
    return both.assign(ratio=both["ms of the best"] / both.ms)


def forms(table: pd.DataFrame) -> pd.DataFrame:
    """How many times as fast as the shipped kernels each other form is: a column for each."""
    times = table.pivot_table("ms", CASE, "method", sort=False)
    if WARM not in times:
        return pd.DataFrame(columns=CASE)
    speeds = times.filter(FORMS).rdiv(times[WARM], axis=0)
    return speeds.dropna(how="all").rename_axis(columns=None).reset_index()
