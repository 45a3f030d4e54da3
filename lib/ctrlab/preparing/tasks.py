"""Running the steps: on threads here, or on the workers of a Dask cluster.

A cluster may run a task twice, after an error or the loss of a worker, so every task must be safe to repeat.
"""

import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ctrlab.errors import DataWarning, Error
from ctrlab.util.threads import is_abandoned, prefetched

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_RETRIES = 2
_POLL_SECONDS = 2.0  # between looks at a cluster that has not delivered


def on_threads(worker: Callable[[Iterator[_Item]], None], shared: Iterable[_Item], threads: int) -> None:
    """Run `worker` on each thread, over the items that it gets from `shared`. An error or an interrupt stops them all.

    Unlike `each`, this lets a thread keep its buffers from one item to the next. `shared` must give each item to one
    thread only, as a list's iterator and `SharedJobs` do.
    """
    failed = threading.Event()

    def own_items() -> Iterator[_Item]:
        for item in shared:
            if failed.is_set() or is_abandoned():
                raise _StoppedError
            yield item

    def work(_: int) -> None:
        try:
            worker(own_items())
        except _StoppedError:
            if is_abandoned():  # the caller must not take the work for done; otherwise it gets the other thread's error
                raise
        except BaseException:
            failed.set()
            raise

    list(each(work, range(threads), threads))


class _StoppedError(Exception):
    """Ends a thread whose work is no longer wanted."""


@dataclass
class _Job(Generic[_Item]):
    number: int
    items: Iterator[_Item]
    turn: threading.Lock
    given: int = 0  # items so far
    threads: int = 0  # that have joined it


class SharedJobs(Generic[_Item]):
    """Jobs that each make their items in turn, such as the chunks of a compressed file. Each thread iterates over this.

    A thread begins a job of its own while there is one, and then joins the job that has the fewest threads. So several
    files are unpacked at once, and a single one is unpacked by one thread while the others parse.
    """

    def __init__(self, jobs: Iterable[Iterator[_Item]]) -> None:
        self._waiting = (_Job(number, items, threading.Lock()) for number, items in enumerate(jobs))
        self._running: dict[int, _Job[_Item]] = {}
        self._lock = threading.Lock()
        self._last: tuple[int, int] | None = None

    def __iter__(self) -> Iterator[tuple[tuple[int, int], _Item]]:
        """Each item with its place: its job's number, and its own in that job."""
        while job := self._join():
            while placed := self._next_of(job):
                yield placed
            with self._lock:
                self._running.pop(job.number, None)

    def end_at(self, place: tuple[int, int]) -> None:
        """Give out no more items that come after this one."""
        with self._lock:
            self._last = min(place, self._last or place)

    def _join(self) -> _Job[_Item] | None:
        with self._lock:
            job = next(self._waiting, None) or min(self._running.values(), key=lambda job: job.threads, default=None)
            if job:
                job.threads += 1
                self._running[job.number] = job
            return job

    def _next_of(self, job: _Job[_Item]) -> tuple[tuple[int, int], _Item] | None:
        with job.turn:
            place = (job.number, job.given)
            if self._last and place > self._last:
                return None
            item = next(job.items, None)
            job.given += 1
        return None if item is None else (place, item)


def each(
    task: Callable[[_Item], _Result], items: Sequence[_Item], threads: int, client: Any = None
) -> Generator[_Result, None, None]:
    """Results in order. Closing the generator drops the tasks that have not begun."""
    if client is not None:
        return _on_cluster(task, items, client)
    return prefetched(task, items, threads, ahead=len(items) if threads > 1 else 0, large_results=False)


def _on_cluster(
    task: Callable[[_Item], _Result], items: Sequence[_Item], client: Any
) -> Generator[_Result, None, None]:
    from distributed import KilledWorker

    futures = []
    try:
        futures = client.map(task, items, pure=False, retries=_RETRIES)
        for future in futures:
            _wait_for(future, client)
            yield future.result()
    except KilledWorker as error:
        raise Error(f"workers keep dying, probably for lack of memory. Run again to continue. {error}") from None
    except Exception as error:
        # Dask has many errors for a closed cluster, depending on when the client finds out.
        a_task_failed = any(future.status == "error" for future in futures)
        is_cut_off = client.status != "running" or isinstance(error, CancelledError | OSError)
        if a_task_failed or not is_cut_off:
            raise
        raise Error(
            "the Dask cluster is closed or out of reach. Connect to one that is running, and run again: "
            "finished parts are kept."
        ) from error
    finally:
        if client.status == "running":
            with suppress(OSError):  # the client may not yet know that the cluster is gone
                client.cancel(futures)


def _wait_for(future: Any, client: Any) -> None:
    """Without workers it goes on waiting, since a cluster that adapts starts them only once it has tasks."""
    told = False
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=_POLL_SECONDS)  # waits, without raising what the task raised
        if not future.done() and not told and not client.nthreads():
            message = "the Dask cluster has no workers, so the run is waiting. Start some, or interrupt it."
            warnings.warn(message, DataWarning, stacklevel=1)
            told = True
