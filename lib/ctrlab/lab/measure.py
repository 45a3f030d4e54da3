"""Timing and memory, for any work. A speed is a median with its spread, beside a baseline measured in turn with it.

`in_turns` gives a row for each run, and `summarise` a row for each method. `race` does both for plain rates.
"""

import multiprocessing
import os
import platform
import shutil
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd
import psutil

from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike
from ctrlab.util.threads import thread_count

_Method = TypeVar("_Method")
Measurement = Mapping[str, Any]  # a row of a table of runs
_READ_BYTES = 4 << 20


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(
    run: Callable[[_Method], Measurement | list[Measurement]],
    methods: Iterable[_Method],
    repeats: int,
    warm_up: int = 0,
) -> pd.DataFrame:
    """The rows that `run` returns for each method, over `repeats` rounds that follow `warm_up` discarded ones.

    Methods take turns, so a busy spell of the machine falls on all alike. `run` does its own timing, which keeps its
    setup out of the result.
    """
    methods = list(methods)
    rows: list[Measurement] = []
    for round_number in range(warm_up + whole_number("repeats", repeats, 1)):
        for method in methods:
            measured = run(method)
            if round_number >= warm_up:
                rows += measured if isinstance(measured, list) else [measured]
    return pd.DataFrame(rows)


def race(
    methods: Mapping[str, Callable[[], float]],
    repeats: int = 3,
    baseline: str | None = None,
    before_each: Callable[[], object] = lambda: None,
) -> pd.DataFrame:
    """Rates of methods that each return how many items they handled, so a slow one can be given less to do.

    Compile before calling this.
    """

    def run(name: str) -> Measurement:
        before_each()
        start = time.perf_counter()
        items = methods[name]()
        return {"method": name, "rate": items / (time.perf_counter() - start)}

    return summarise(in_turns(run, methods, repeats), baseline=baseline)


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
    lines = [line for line in rollup.read_text().splitlines() if line.startswith("Pss_Anon")]
    return 1024 * sum(int(line.split()[1]) for line in lines)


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

    def sample(self) -> None:
        me = psutil.Process()
        total = 0
        for process in [me, *me.children(recursive=True)]:
            with suppress(psutil.Error, OSError):  # a worker may end while it is being read
                total += private_bytes(process)
        self.peak = max(self.peak, total)

    def _watch(self) -> None:
        while not self._done.wait(self._interval):
            self.sample()

    def __enter__(self) -> Self:
        self.sample()
        self.start = self.peak
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self.sample()


def _peak_of(work: Callable[[], object]) -> int:
    with PeakMemory(interval=0.01) as memory:
        work()
    return memory.peak


def peak_memory_alone(work: Callable[[], object]) -> int:
    """Peak private bytes of a new process that does this work, where no earlier run has left memory to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_of, work).result()


def allow_any_number_of_workers() -> None:
    """Silences torch's warning, for experiments that start more DataLoader workers than there are cores on purpose."""
    warnings.filterwarnings("ignore", "This DataLoader will create")


@contextmanager
def any_number_of_workers() -> Iterator[None]:
    """The same, for one block."""
    with warnings.catch_warnings():
        allow_any_number_of_workers()
        yield


def read_through(path: PathLike) -> None:
    """Read a file from start to end and keep nothing. It leaves the file in the page cache."""
    buffer = bytearray(_READ_BYTES)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def forget_file(path: PathLike) -> bool:
    """Drop a file from the page cache, but for pages that are mapped. False where the system has no way to."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def hardware() -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "cores": thread_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": _gpu_name(),
        "system": platform.system(),
    }


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.split(":")[1].strip()
    return platform.processor() or platform.machine()


def _gpu_name() -> str | None:
    """Of the first card."""
    if not shutil.which("nvidia-smi"):
        return None
    cards = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    if cards.returncode != 0:
        return None
    return cards.stdout.partition("\n")[0] or None


def describe_hardware() -> str:
    found = hardware()
    return f"{found['cpu']}, {found['cores']} cores, {found['memory_gib']} GiB, {found['gpu'] or 'no GPU'}"


def versions(*packages: str) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
