"""What notebook 05 concludes about orders and their costs, and the words for it.

`shuffle_training` has the part on the model, and `shuffle_figures` draws both.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Choice, Comparison, Estimate, Ratio
from ctrlab.lab.measure.comparison import WORTH
from ctrlab.lab.studies.phrases import in_bytes
from ctrlab.lab.studies.supply import keeps_up, speedup
from ctrlab.loading.batches import MOST_THREADS
from ctrlab.logs.description import Description
from ctrlab.store import Store
from ctrlab.store.records import ITEMS_FILE
from ctrlab.util.threads import thread_count

ORDERS = {"file order": None, "reservoir": "reservoir", "block": "block", "global": "global"}  # as `shuffle=` has them
THEORY = "theory of the reservoir"
IN_FILE_ORDER = ("store", "file order")
BLOCK = ("store", "block")
GLOBAL = ("store", "global")
BARE_READ = ("store", "bare read")
_BUFFER_SHARE = 0.05  # of the memory; the block order keeps about three buffers in the page cache


def trace_buffer(shuffled: Callable[[Iterable[int]], Iterable[int]], rows: Iterable[int]) -> pd.DataFrame:
    """Watches a streaming shuffle from outside: its buffer is whatever it has read and not yet given out."""
    held: list[int] = []
    just_read: list[int] = []

    def source() -> Iterator[int]:
        for row in rows:
            just_read.append(row)
            yield row

    steps = []
    for row in shuffled(source()):
        held += just_read
        held.remove(row)
        steps.append({"reads": " ".join(map(str, just_read)), "gives out": row, "then holds": " ".join(map(str, held))})
        just_read.clear()
    return pd.DataFrame(steps, index=pd.RangeIndex(1, len(steps) + 1, name="step"))


def theory_gap(sweep: pd.DataFrame) -> float:
    """The furthest that the reservoir's mixing lies from its theory, as a share of that."""
    curves = sweep.pivot(index="buffer_share", columns="method", values="mixing")
    return (curves["reservoir"] / curves[THEORY] - 1).abs().max()


def usual_reservoir(mixing: float, inputs: Inputs) -> str:
    log = f"these {inputs.total_rows:,} synthetic rows" if inputs.is_synthetic else "your whole log"
    if inputs.total_rows <= 100_000:
        return f"A common buffer is 100,000 rows. That holds {log}, so there a reservoir is a true shuffle."
    return f"A common buffer is 100,000 rows. On {log}, a reservoir of that size has a mixing of {mixing:.2g}."


def costs(warm: Comparison, cold: Comparison | None, mixings: Mapping[str, float]) -> pd.DataFrame:
    tables = [result.table().assign(cache=cache) for cache, result in (("warm", warm), ("cold", cold)) if result]
    table = pd.concat(tables, ignore_index=True)
    return table.assign(mixing=table.order.map(mixings))


def speedups(warm: Comparison, cold: Comparison | None) -> pd.DataFrame:
    """Orders of a store against each other."""
    pairs = [("warm", warm, BLOCK, IN_FILE_ORDER), ("warm", warm, GLOBAL, IN_FILE_ORDER)]
    if cold:
        pairs.append(("cold", cold, BLOCK, BARE_READ))
    rows = [
        {"cache": cache, "order": ours[1], "peer": peer[1]} | speedup(result, ours, peer)
        for cache, result, ours, peer in pairs
    ]
    return pd.DataFrame(rows)


def cold_finding(cold: Comparison, data: str) -> str:
    return f"On {data}, read cold, the block order runs at {cold.ratio(BLOCK, BARE_READ)} the rate of a bare read."


@dataclass(frozen=True)
class Plan:
    """An order for a store of this size. It rests on no timing."""

    store_bytes: int
    rows: int
    memory_bytes: float

    @property
    def fits(self) -> bool:
        return self.store_bytes <= self.memory_bytes / 2

    @property
    def settings(self) -> dict[str, Any]:
        """For `Batches`."""
        if self.fits:
            return {"shuffle": "global"}
        affordable = _BUFFER_SHARE * self.memory_bytes / (self.store_bytes / self.rows)
        return {"shuffle": "block", "buffer_size": int(np.clip(round(affordable, -4), 10_000, 1_000_000))}

    def orders_to_try(self) -> dict[str, dict[str, Any]]:
        """Settings of `Batches` for each order, with the advised ones first."""
        advised = self.settings["shuffle"]
        return {advised: self.settings} | {name: {"shuffle": kind} for name, kind in ORDERS.items() if name != advised}

    def describe(self, is_synthetic: bool) -> str:
        store = f"the store of {self.rows:,} synthetic rows" if is_synthetic else "your log's store"
        sizes = f"{store} takes {in_bytes(self.store_bytes)} of {in_bytes(self.memory_bytes)} of memory"
        if self.fits:
            return f"Shuffle the whole log, with `ctrlab.Batches` in its global order: {sizes}."
        buffer = f"a buffer of {self.settings['buffer_size']:,} rows"
        return f"Shuffle by blocks, with `ctrlab.Batches` and {buffer}: {sizes}, which is over half."


def _bytes_of(store: Store) -> int:
    """Of its rows, with the items of their lists."""
    files = [store.file, store.file.with_name(ITEMS_FILE)]
    return sum(file.stat().st_size for file in files if file.exists())


def plan_order(store: Store, memory_gib: float) -> Plan:
    return Plan(_bytes_of(store), len(store), memory_gib * 2**30 or psutil.virtual_memory().total)


def default_threads() -> int:
    return min(MOST_THREADS, thread_count())


def thread_counts() -> list[int]:
    return sorted({default_threads(), *(count for count in (1, 2, 4, 8) if count <= thread_count())})


def disk_rate(cold: Comparison | None, timed: Store, whole: Store) -> Estimate | None:
    """Rows of the whole log a second, at the bytes a second that the block order read cold."""
    if cold is None:
        return None
    scale = (_bytes_of(timed) / len(timed)) / (_bytes_of(whole) / len(whole))
    rate = cold.mean(BLOCK)
    return Estimate(scale * rate.value, scale * rate.low, scale * rate.high)


@dataclass(frozen=True)
class Advice:
    """`supplied` has the warm rate of each number of threads, and `demand` is the rows a second that a model takes."""

    plan: Plan
    supplied: Comparison
    disk_rate: Estimate | None
    demand: float

    @property
    def _threads(self) -> Choice:
        return self.supplied.choose(default_threads())

    @property
    def _rate(self) -> Estimate:
        warm = self.supplied.mean(self._threads.pick)
        if self.plan.fits or self.disk_rate is None:
            return warm
        return min(warm, self.disk_rate, key=lambda rate: rate.value)

    @property
    def _keeps_up(self) -> str:
        verdict = keeps_up(self._rate, self.demand, self.supplied.busy)
        is_disk_unknown = not self.plan.fits and self.disk_rate is None
        return "cannot tell" if verdict == "yes" and is_disk_unknown else verdict

    def values(self) -> dict[str, Any]:
        return self.plan.settings | {
            "threads": self._threads.pick,
            "prefetch": 2,
            "workers": 0,
            "fits_in_memory": self.plan.fits,
            "headroom": self._rate.value / self.demand,
            "loader_is_bottleneck": self._keeps_up == "no",
            "verdict_threads": self._threads.verdict,
            "verdict_keeps_up": self._keeps_up,
        }

    def decision(self, log_is_synthetic: bool, timed_on_synthetic: bool) -> str:
        rate = self._rate
        headroom = Ratio(rate.value / self.demand, rate.low / self.demand, rate.high / self.demand)
        endings = {
            "yes": "so it is not the bottleneck",
            "no": "so it is the bottleneck",
            "cannot tell": "but this run cannot tell whether it is the bottleneck",
        }
        subject = "Timed on synthetic rows, it" if timed_on_synthetic else "It"
        source = "" if self.plan.fits or self.disk_rate else " (with the disk left out)"
        supply = f"{subject} supplies {headroom} the rows that your model takes{source}, {endings[self._keeps_up]}."
        return f"{self.plan.describe(log_is_synthetic)} {supply} {self._threads_finding()}"

    def _threads_finding(self) -> str:
        choice = self._threads
        if choice.verdict == "better":
            return f"Set `threads={choice.pick}`, which runs at {choice.gain} the default's rate."
        if choice.verdict == "no gain":
            return f"Keep the default `threads`: no other number is over {WORTH - 1:.0%} faster."
        return "Keep the default `threads`: this run cannot tell that another number is faster."

    def code(self, store: Path, batch_size: int, description: Description | None = None) -> str:
        """It is passed on, so it holds no absolute path."""
        further = [role for role in ("weight", "time", "lists") if getattr(description, role, None)]
        fields = ", ".join(f"batch.{field}" for field in ["label", "dense", "sparse", *further])
        settings = {"batch_size": batch_size} | self.plan.settings
        if not self._threads.is_default:
            settings["threads"] = self._threads.pick
        arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items())
        return f"""import ctrlab

store = ctrlab.Store({json.dumps(store.name)})  # in the folder that `out` names
batches = ctrlab.Batches(store, {arguments})
for epoch in range(3):
    batches.set_epoch(epoch)
    for batch in ctrlab.timed(batches):  # reports the share of time spent waiting
        ...  # {fields}"""
