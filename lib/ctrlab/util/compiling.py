"""Telling the user why a first run is slow."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from ctrlab.util.progress import say

MESSAGE = "compiling for this machine, which takes some seconds; later runs reuse the result"


class _Announcer(event.Listener):
    """numba sends this event only when its cache lacks a function, and under its lock, so from one thread at a time."""

    def __init__(self, quiet: bool) -> None:
        self._silent = quiet

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("ctrlab."):
            say(MESSAGE, self._silent)
            self._silent = True

    def on_end(self, compilation: event.Event) -> None:
        pass


@contextmanager
def announcing_compilation(quiet: bool = False) -> Iterator[None]:
    """Says one line if a kernel has to be compiled during the block, on any thread."""
    with event.install_listener("numba:compile", _Announcer(quiet)):
        yield
