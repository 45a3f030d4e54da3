"""How many threads to use, and working ahead on them with results in order."""

import inspect
import os
import queue
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import numpy as np

from ctrlab.util.checks import whole_number

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
IDLE_SECONDS = 0.2  # a thread without work ends after this long, so an abandoned iterator keeps none
_CALLERS_OF_A_TARGET = ("_bootstrap", "_bootstrap_inner", "run")  # in `threading`, at the base of every thread
_this_thread = threading.local()  # `pool` is the one that it serves


def thread_count(threads: int | None = None) -> int:
    """The number asked for, or else the cores this process may use."""
    if threads is not None:
        return whole_number("threads", threads, 1)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def prefetched(
    work: Callable[[_Job], _Result], jobs: Iterable[_Job], threads: int, ahead: int, large_results: bool = True
) -> Generator[_Result, None, None]:
    """`map(work, jobs)`, with up to `ahead` jobs done on threads before they are asked for. 0 uses no thread.

    `jobs` is advanced by the caller's thread. An error in `work` is raised when that job's turn comes. However the
    generator ends, it waits for the jobs that are running and starts no other, so a job must not block for long
    without asking `is_abandoned`. It does not wait if the garbage collector closes it from within `threading`.
    """
    if not ahead:
        for job in jobs:  # `map` would take a StopIteration from `work` for the end
            yield work(job)
        return
    if large_results:
        # Once glibc has freed a block this large, it reuses results' memory instead of returning it to the system,
        # which would cost a page fault for every 4 KiB of every result. The price is a higher peak of memory.
        np.empty(31 * 2**20, np.uint8)  # never touched
    pool = _Pool(work, threads)
    try:
        for job in jobs:
            pool.submit(job)
            if len(pool) > ahead:
                yield pool.oldest()
        while len(pool):
            yield pool.oldest()
    finally:
        pool.close()


def is_abandoned() -> bool:
    """Whether nobody waits for this thread's job any more. A job that can block for long asks this as it waits."""
    pool = getattr(_this_thread, "pool", None)
    while pool is not None and not pool.closed:
        pool = pool.outer
    return pool is not None


def _has_interrupted_threading() -> bool:
    """Whether the garbage collector called us from within `threading`, which may hold a lock that a join needs."""
    stack = traceback.walk_stack(inspect.currentframe())
    names = [frame.f_code.co_name for frame, _ in stack if frame.f_globals is vars(threading)]
    return any(name not in _CALLERS_OF_A_TARGET for name in names)


class _Pool(Generic[_Job, _Result]):
    """Unlike a ThreadPoolExecutor's, these threads end by themselves: a notebook keeps interrupted frames alive."""

    def __init__(self, work: Callable[[_Job], _Result], threads: int) -> None:
        self._work, self._vacancies = work, threads
        self._lock = threading.Lock()  # keeps a thread from leaving just as a job arrives
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outcomes: deque[queue.SimpleQueue[Any]] = deque()
        self._threads: list[threading.Thread] = []
        self.closed = False
        self.outer = getattr(_this_thread, "pool", None)  # whose job this pool works for

    def __len__(self) -> int:
        return len(self._outcomes)

    def submit(self, job: _Job) -> None:
        self._outcomes.append(queue.SimpleQueue())
        with self._lock:
            self._jobs.put((job, self._outcomes[-1]))
            if not self._vacancies:
                return
            self._vacancies -= 1
        thread = threading.Thread(target=self._serve, name="ctrlab-prefetch")
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def oldest(self) -> _Result:
        result, error = self._outcomes.popleft().get()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self.closed = True
        for _ in self._threads:
            self._jobs.put(None)
        if not _has_interrupted_threading():
            self._join()
        self._outcomes.clear()

    def _join(self) -> None:
        for thread in self._threads:
            # An interrupt can come before a thread has started, and the garbage collector can call this from one.
            with suppress(RuntimeError):
                thread.join()

    def _serve(self) -> None:
        _this_thread.pool = self
        while True:
            try:
                task = self._jobs.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._vacancies += 1
                        return
                continue
            if self.closed:
                return
            job, outcome = task
            try:
                outcome.put((self._work(job), None))
            except BaseException as error:
                outcome.put((None, error))
