"""Whether other work took the processor during a measurement.

Other work is what the cores that we may use did, less what this process and its children did. A virtual machine's
neighbours count where the host reports them, as stolen time.
"""

import os
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

_BUSY_SHARE = 0.1  # of the cores
# The system writes our files to disk on threads of its own, which look like another's work in the kernel.
_BUSY_SHARE_WITH_KERNEL = 0.4
_LEAST_SECONDS = 0.25  # the counters tick only a hundred times a second

_latest: dict[Hashable, "Load"] = {}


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
def watching(experiment: Hashable) -> Iterator[Load]:
    """Fills in the load as the block ends. It replaces that of an earlier run of this experiment."""
    load = Load()
    before = _totals()
    yield load
    after = _totals()
    load.available = after.available - before.available
    load.others = after.others - before.others
    load.others_in_kernel = after.others_in_kernel - before.others_in_kernel
    _latest[experiment] = load


def was_busy() -> bool:
    """During any of this process's experiments, as each was last run."""
    return any(load.is_busy for load in _latest.values())


def _totals() -> Load:
    """Counters that only mean something as differences."""
    cores = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        cores = [core for number, core in enumerate(cores) if number in allowed] or cores
    user = sum(core.user + getattr(core, "nice", 0) + getattr(core, "steal", 0) for core in cores)
    kernel = sum(core.system for core in cores)

    me = psutil.Process()
    for process in [me, *me.children(recursive=True)]:
        with suppress(psutil.Error):  # a worker may end while it is being read
            own = process.cpu_times()
            user -= own.user + own.children_user
            kernel -= own.system + own.children_system
    return Load(time.monotonic() * len(cores), user, kernel)
