"""Private memory, which the system cannot take back, of a process and its children."""

import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil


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
