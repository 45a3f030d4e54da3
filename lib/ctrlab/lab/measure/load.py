"""Whether other work took the processor during a measurement.

Other work is what the cores that we may use did, less what this process and its children did. A virtual machine's
neighbours count where the host reports them, as stolen time.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from ctrlab.util.progress import notebook_kernel

_BUSY_SHARE = 0.1  # of the cores
# The system writes our files to disk on threads of its own, which look like another's work in the kernel.
_BUSY_SHARE_WITH_KERNEL = 0.4
_LEAST_SECONDS = 0.25  # the counters tick only a hundred times a second

# For each cell whose experiments met other work: the run of that cell in which they did.
_busy_runs: dict[str | None, str | None] = {}


@dataclass
class Load:
    """All in seconds."""

    available: float = 0.0  # the time that passed, on each core
    others: float = 0.0  # in other programs' code, or stolen
    others_in_kernel: float = 0.0

    @property
    def is_busy(self) -> bool:
        if self.others > max(_BUSY_SHARE * self.available, _LEAST_SECONDS):
            return True
        return self.others + self.others_in_kernel > max(_BUSY_SHARE_WITH_KERNEL * self.available, _LEAST_SECONDS)


@contextmanager
def watching() -> Iterator[Load]:
    """Fills in the load as the block ends."""
    load = Load()
    before = _totals()
    yield load
    after = _totals()
    load.available = after.available - before.available
    load.others = after.others - before.others
    load.others_in_kernel = after.others_in_kernel - before.others_in_kernel
    cell, run = _running_cell()
    if load.is_busy:
        _busy_runs[cell] = run
    elif _busy_runs.get(cell, run) != run:
        del _busy_runs[cell]


def was_busy() -> bool:
    """During any of this process's experiments. Of a notebook's cell, only the latest run counts."""
    return bool(_busy_runs)


def _running_cell() -> tuple[str | None, str | None]:
    """The ids of the cell and of this run of it. papermill names no cell, but runs each only once."""
    kernel = notebook_kernel()
    if kernel is None:
        return None, None
    request = kernel.get_parent()
    run = request.get("header", {}).get("msg_id")
    return request.get("metadata", {}).get("cellId", run), run


def _totals() -> Load:
    """Counters that only mean something as differences."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        cores = [core for number, core in enumerate(cores) if number in allowed] or cores
    user = sum(core.user + getattr(core, "nice", 0) + getattr(core, "steal", 0) for core in cores)
    kernel = sum(core.system for core in cores)

    ours: list[Any] = [os.times()]  # on macOS, psutil leaves out the children that have ended
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # a worker may end while it is being read
            ours.append(child.cpu_times())
    user -= sum(times.user + times.children_user for times in ours)
    kernel -= sum(times.system + times.children_system for times in ours)
    return Load(time.monotonic() * len(cores), user, kernel)
