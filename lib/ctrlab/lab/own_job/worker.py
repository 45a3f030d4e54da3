"""The process in which the user's code runs. It answers one request at a time, and ends at its first failure."""

import functools
import inspect
import itertools
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

import ctrlab
from ctrlab.errors import UsageError
from ctrlab.lab.own_job import naming
from ctrlab.lab.own_job.loop import Endless, Loop, copy_of, rows_in

_KEPT_BATCHES = 8
_IDLE_SHARE = 0.3  # of a core
_GLANCE_SECONDS = 0.05


class TheirError(Exception):
    """Its argument is "loader" or "step", and its cause is what that raised."""


def _blaming(role: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except BaseException as error:  # sys.exit too
            raise TheirError(role) from error

    return call


def _check_call(function: Any, arguments: list[None], wanted: str) -> None:
    if not callable(function):
        raise UsageError(f"it is {type(function).__name__}, and must be {wanted}")
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:  # a built-in one may have no signature
        return
    except TypeError as error:
        raise UsageError(f"it must be {wanted}: {error}") from None


def _open_loader(name: str) -> Endless:
    found = naming.find("loader", name)
    if isinstance(found, Iterable) and not inspect.isclass(found):
        return Endless(lambda: found)
    _check_call(found, [], "a function without arguments that returns an iterable of batches")
    return Endless(found)


def _find_step(name: str) -> Callable[[Any], object]:
    found = naming.find("step", name)
    _check_call(found, [None], "a function that takes one batch")
    if inspect.isgeneratorfunction(found) or inspect.iscoroutinefunction(found):
        raise UsageError("calling it runs none of its code. Give a plain function, without `yield` or `async`.")
    return found


class Job:
    """Its public methods are the requests, in the order in which they come."""

    def __init__(self) -> None:
        self._theirs: Endless | None = None
        self._feeds: dict[str, Endless] = {}

    def load(self, loader: str, store: Path, batch_size: int) -> dict[str, Any]:
        """Keeps a few batches of the loader, or of `Batches` if there is none."""
        self._store = ctrlab.Store(store)
        self._rows = batch_size
        if loader:
            self._theirs = _blaming("loader", _open_loader)(loader)
            take = _blaming("loader", self._theirs)
        else:
            take = self._batches({})
        kept = [copy_of(take()) for _ in range(_KEPT_BATCHES)]
        self._kept = itertools.cycle(kept)
        rows = max(map(rows_in, kept))
        self._rows = rows or batch_size
        return {"batch_rows": self._rows, "rows_are_known": bool(rows)}

    def first_step(self, step: str, step_ms: float) -> dict[str, Any]:
        """Which may compile, and so is not timed."""
        if step:
            self._step = _blaming("step", _blaming("step", _find_step)(step))
        else:
            self._step = lambda _: time.sleep(step_ms / 1e3)
        self._step(self._kept_batch())
        return {}

    def with_their_loader(self, seconds: float) -> dict[str, Any]:
        assert self._theirs
        loop = Loop(_blaming("loader", self._theirs), self._step, cycle=self._theirs.cycle)
        loop.settle(seconds / 2)
        restarts = self._theirs.restarts
        measured = loop.run(seconds)
        _let_workers_finish(3 * seconds)
        return measured | {"restarts": self._theirs.restarts - restarts}

    def with_no_loading(self, seconds: float) -> dict[str, Any]:
        loop = Loop(lambda: None, self._step, self._kept_batch)
        loop.run(seconds / 4)
        return loop.run(seconds)

    def with_batches(self, seconds: float, settings: dict[str, Any]) -> dict[str, Any]:
        """A step that was written for another loader could not read these batches, so it gets that loader's."""
        loop = Loop(self._batches(settings), self._step, self._kept_batch if self._theirs else None)
        loop.settle(seconds / 2)
        return loop.run(seconds)

    def _kept_batch(self) -> Any:
        return copy_of(next(self._kept))

    def _batches(self, settings: dict[str, Any]) -> Endless:
        key = repr(settings)
        if key not in self._feeds:
            options: dict[str, Any] = settings | {
                "drop_last": len(self._store) >= self._rows,
                "rank": 0,
                "world_size": 1,
            }
            self._feeds[key] = Endless(functools.partial(ctrlab.Batches, self._store, self._rows, **options))
        return self._feeds[key]


def _processor_seconds() -> float:
    total = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # a worker may end while it is being read
            total += sum(child.cpu_times()[:2])
    return total


def _let_workers_finish(most_seconds: float) -> None:
    """They go on until their queue is full, and would take cores from the next loop."""
    until = time.perf_counter() + most_seconds
    while time.perf_counter() < until:
        before = _processor_seconds()
        time.sleep(_GLANCE_SECONDS)
        if _processor_seconds() - before < _IDLE_SHARE * _GLANCE_SECONDS:
            return


def _failure(role: str, error: BaseException) -> dict[str, str]:
    """Without our own frames. An error from a DataLoader's worker ends with the line that says what went wrong."""
    ours = str(Path(ctrlab.__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]
    if isinstance(error, UsageError) and not theirs:
        return {"role": role, "cause": str(error), "details": ""}
    message = "".join(traceback.format_exception_only(error)).strip()
    lines = message.splitlines()
    cause = lines[-1] if "Traceback" in message or isinstance(error, SyntaxError) else lines[0]
    return {"role": role, "cause": cause, "details": "".join([*traceback.format_list(theirs), message])}


def serve(notebook: Connection) -> None:
    job = Job()
    with suppress(EOFError):
        while True:
            request, arguments = notebook.recv()
            try:
                answer = getattr(job, request)(*arguments)
            except TheirError as error:
                answer = {"failure": _failure(error.args[0], error.__cause__ or error)}
            except Exception as error:  # ours, which must not pass for a crash of theirs
                answer = {"failure": _failure("", error)}
            notebook.send(answer)
            if "failure" in answer:
                return


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
