"""Timing and memory, for any work. A speed is a median with its spread, beside a baseline measured in turn with it."""

import multiprocessing
import os
import platform
import shutil
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import pandas as pd
import psutil

from ctrlab.util.threads import thread_count


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(
    methods: Mapping[str, Callable[[], float]],
    repeats: int = 3,
    baseline: str | None = None,
    before_each: Callable[[], object] = lambda: None,
) -> pd.DataFrame:
    """Rates of methods that each return how many items they handled, so a slow one can be given less to do.

    Methods take turns, so a busy spell of the machine falls on all alike. Compile before calling this.
    """
    runs = []
    for _ in range(repeats):
        for name, method in methods.items():
            before_each()
            start = time.perf_counter()
            items = method()
            runs.append({"method": name, "rate": items / (time.perf_counter() - start)})
    return summarise(pd.DataFrame(runs), baseline=baseline)


def summarise(
    runs: pd.DataFrame, value: str = "rate", by: str | list[str] = "method", baseline: str | None = None
) -> pd.DataFrame:
    """A row a group: each numeric column's median, and the `low`, `high` and `ratio` to a baseline of `value`."""
    groups = runs.groupby(by, sort=False, dropna=False)
    table = groups.median(numeric_only=True).assign(low=groups[value].min(), high=groups[value].max())
    if baseline is not None:
        table["ratio"] = table[value] / table.loc[baseline, value]
    return table.assign(repeats=groups.size()).reset_index()


def private_bytes(process: psutil.Process) -> int:
    """Memory that the system cannot take back: mapped files do not count, and forked pages count once."""
    rollup = Path(f"/proc/{process.pid}/smaps_rollup")
    if not rollup.exists():
        return int(process.memory_full_info().uss)
    return sum(int(line.split()[1]) for line in rollup.read_text().splitlines() if line.startswith("Pss_Anon")) * 1024


class PeakMemory:
    """Samples the private memory of this process and its children. `bytes` is the peak above the level at entry."""

    def __init__(self, interval: float = 0.05) -> None:
        self._interval = interval
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch, daemon=True)
        self.start = self.peak = 0

    @property
    def bytes(self) -> int:
        return self.peak - self.start

    def _sample(self) -> None:
        me, total = psutil.Process(), 0
        for process in [me, *me.children(recursive=True)]:
            with suppress(psutil.Error, OSError):  # a worker may end while it is being read
                total += private_bytes(process)
        self.peak = max(self.peak, total)

    def _watch(self) -> None:
        while not self._done.wait(self._interval):
            self._sample()

    def __enter__(self) -> Self:
        self._sample()
        self.start = self.peak
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self._sample()


def _peak_of(work: Callable[[], object]) -> int:
    with PeakMemory(interval=0.01) as memory:
        work()
    return memory.peak


def peak_memory_alone(work: Callable[[], object]) -> int:
    """Peak private bytes of a new process that does this work, where no earlier run has left memory to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_of, work).result()


@contextmanager
def any_number_of_workers() -> Iterator[None]:
    """For experiments that start more DataLoader workers than there are cores, on purpose."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")
        yield


def forget_file(path: str | os.PathLike[str]) -> bool:
    """Drop a file from the page cache, but for pages that are mapped. False where the system has no way to."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def hardware() -> dict[str, Any]:
    cpu, gpu = platform.processor() or platform.machine(), None
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next(line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    if shutil.which("nvidia-smi"):
        cards = subprocess.run(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True
        )
        gpu = cards.stdout.partition("\n")[0] or None if cards.returncode == 0 else None
    memory = round(psutil.virtual_memory().total / 2**30)
    return {"cpu": cpu, "cores": thread_count(), "memory_gib": memory, "gpu": gpu, "system": platform.system()}


def describe_hardware() -> str:
    found = hardware()
    return f"{found['cpu']}, {found['cores']} cores, {found['memory_gib']} GiB, {found['gpu'] or 'no GPU'}"


def versions(*packages: str) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
