"""Running the steps: on threads here, or on the workers of a Dask cluster.

A cluster may run a task twice, after an error or the loss of a worker, so every task must be safe to repeat.
"""

import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from ctrlab.errors import DataWarning, Error
from ctrlab.util.threads import prefetched

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_RETRIES = 2
_POLL_SECONDS = 2.0  # between looks at a cluster that has not delivered


def on_threads(worker: Callable[[Iterator[_Item]], None], items: Iterable[_Item], threads: int) -> None:
    """Run `worker` on each thread, over items that they take in turns. An error or an interrupt stops them all.

    Unlike `each`, this lets a thread keep its buffers from one item to the next, and `items` is advanced by the thread
    that will work on the item.
    """
    source = iter(items)
    turn = threading.Lock()
    stopped = threading.Event()

    def own_items() -> Iterator[_Item]:
        with suppress(StopIteration):
            while not stopped.is_set():
                with turn:
                    item = next(source)
                yield item

    def work() -> None:
        try:
            worker(own_items())
        finally:
            stopped.set()

    with ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(work) for _ in range(threads)]
            for future in futures:
                future.result()
        finally:
            stopped.set()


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
