"""How much of `prepare` only one thread can do, and what that predicts for more cores than this machine has.

`prepare` runs with a thread for each imagined core, and its tasks and locks are timed in CPU seconds, which waiting for
a real core does not add to. A *step* is a group of tasks that threads share. On any number of cores it takes at least
its *floor*: its longest task, or the time for which its busiest lock is held. Only one thread can work for as long as
that task or lock outlasts the next, and while the calling thread works.

Python's global lock and the bandwidth of memory and disks are not counted, so a prediction is an upper limit.
"""

import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from unittest import mock

from ctrlab.logs.files import Logs, glances
from ctrlab.preparing import by_columns, by_rows, pages, prepare, rewrite, tasks
from ctrlab.util.files import PathLike
from ctrlab.util.threads import prefetched


@dataclass
class Step:
    name: str
    tasks: list[float] = field(default_factory=list)  # seconds of each
    locks: Counter[object] = field(default_factory=Counter)  # seconds for which each is held

    @property
    def floor(self) -> float:
        return max([0.0, *self.tasks, *self.locks.values()])

    @property
    def alone(self) -> float:
        """The seconds in which only one thread can work."""
        return max(_lead(self.tasks), _lead(self.locks.values()))


def _lead(seconds: Iterable[float]) -> float:
    longest, second, *_ = sorted([*seconds, 0.0, 0.0], reverse=True)
    return longest - second


@dataclass(frozen=True)
class SerialShare:
    cores: int
    serial: float  # seconds of the calling thread
    steps: list[Step]

    @property
    def seconds(self) -> float:
        """On one core."""
        return self.serial + sum(sum(step.tasks) for step in self.steps)

    @property
    def share(self) -> float:
        """Of those seconds, the share that no number of cores shortens: the serial time, and every step's floor."""
        return (self.serial + sum(step.floor for step in self.steps)) / self.seconds

    @property
    def one_thread_share(self) -> float:
        """The share in which only one thread can work. Five equal tasks make a floor, but keep five threads busy."""
        return (self.serial + sum(step.alone for step in self.steps)) / self.seconds

    @property
    def predicted_speedup(self) -> float:
        """Of `cores` cores over one."""
        shared = sum(max(sum(step.tasks) / self.cores, step.floor) for step in self.steps)
        return self.seconds / (self.serial + shared)


def serial_share(logs: Logs, cores: int = 16, work: PathLike | None = None, **options: Any) -> SerialShare:
    """Prepare `logs` once, in a temporary folder under `work`. Call it after a first `prepare`, which may compile."""
    recorder = _Recorder()
    with tempfile.TemporaryDirectory(dir=work) as out, recorder.watching():
        start = time.thread_time()
        prepare(logs, out, threads=cores, quiet=True, sync=False, **options)
        serial = time.thread_time() - start
    return SerialShare(cores, serial, [step for step in recorder.steps if step.tasks])


class _Recorder:
    """Stands in for the library's ways of sharing work, so that they need no clocks of their own."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._local = threading.local()  # `step` is the one that the thread works for

    @contextmanager
    def watching(self) -> Iterator[None]:
        timed_threading = SimpleNamespace(Event=threading.Event, Lock=lambda: _TimedLock(self._local))
        with ExitStack() as patches:
            for module in (by_columns, by_rows, pages, tasks):
                patches.enter_context(mock.patch.object(module, "threading", timed_threading))
            for module in (glances, tasks):
                patches.enter_context(mock.patch.object(module, "prefetched", self._prefetched))
            for module in (by_columns, by_rows, rewrite):
                patches.enter_context(mock.patch.object(module, "on_threads", self._on_threads))
            yield

    def _prefetched(self, work: Callable[[Any], Any], jobs: Any, threads: int, ahead: int, **options: Any) -> Any:
        if not ahead or getattr(self._local, "shares_items", False):
            return prefetched(work, jobs, threads, ahead, **options)
        step = self._new_step(work)

        def timed(job: Any) -> Any:
            start = time.thread_time()
            result = work(job)
            step.tasks.append(time.thread_time() - start)
            return result

        return prefetched(timed, jobs, threads, ahead, **options)

    def _on_threads(self, worker: Callable[[Iterator[Any]], None], shared: Any, threads: int) -> None:
        """Here a task is one item, with the making of it."""
        step = self._new_step(worker)

        def timed(items: Iterator[Any]) -> Iterator[Any]:
            self._local.step = step
            start = time.thread_time()
            for item in items:
                yield item
                step.tasks.append(time.thread_time() - start)
                start = time.thread_time()

        self._local.shares_items = True
        try:
            tasks.on_threads(lambda items: worker(timed(items)), shared, threads)
        finally:
            self._local.shares_items = False

    def _new_step(self, work: Any) -> Step:
        self.steps.append(Step(getattr(work, "func", work).__qualname__))
        return self.steps[-1]


class _TimedLock:
    def __init__(self, local: threading.local) -> None:
        self._local = local
        self._lock = threading.Lock()
        self._taken_at = 0.0

    def acquire(self, blocking: bool = True) -> bool:
        if not self._lock.acquire(blocking):
            return False
        self._taken_at = time.thread_time()
        return True

    def release(self) -> None:
        self._local.step.locks[self] += time.thread_time() - self._taken_at
        self._lock.release()

    def locked(self) -> bool:
        """As on many cores, so that a thread with another way takes it, and only the need for the lock is counted."""
        return True

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
