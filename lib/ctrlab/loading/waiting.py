"""Whether a training loop waits for its data."""

from collections.abc import Callable, Generator, Iterable
from time import perf_counter
from typing import Any, Generic, TypeVar

from ctrlab.util.progress import say

_Item = TypeVar("_Item")
NOTICEABLE = 0.05  # of the loop's time; a faster loader cannot save more than the share that is waited


class Timed(Generic[_Item]):
    """A loader, and the clock of its latest pass: `batches`, `seconds`, `waited` (seconds too) and `share`."""

    def __init__(self, loader: Iterable[_Item], report: Callable[[str], object] | None) -> None:
        self.loader = loader
        self._report = report
        self._reset()

    def _reset(self) -> None:
        self.batches = 0
        self.seconds = 0.0
        self.waited = 0.0
        self.first_wait = 0.0

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        """`set_epoch`, `state_dict` and the like are the loader's."""
        if name == "loader" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.loader, name)

    def __iter__(self) -> Generator[_Item, None, None]:
        self._reset()
        start = asked = perf_counter()
        try:
            for item in self.loader:
                arrived = perf_counter()
                self.batches += 1
                self.seconds = arrived - start
                self.waited += arrived - asked
                self.first_wait = self.first_wait or self.waited
                yield item
                asked = perf_counter()
            self.waited += perf_counter() - asked
        finally:
            self.seconds = perf_counter() - start
            if self._report:
                self._report(str(self))

    @property
    def share(self) -> float:
        """The part of the loop's time that went on waiting for data, from 0 to 1."""
        return self.waited / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        verdict = "A faster loader could save that much" if self.share > NOTICEABLE else "The loader is keeping up"
        return (
            f"Waited for data {self.share:.1%} of the time: {self.waited:.3g} s of {self.seconds:.3g} s over "
            f"{self.batches:,} batches, {self.first_wait:.3g} s of it for the first. {verdict}."
        )


def timed(loader: Iterable[_Item], report: Callable[[str], object] | None = say) -> Timed[_Item]:
    """`for batch in ctrlab.timed(loader):` reports the share of time spent waiting when the loop ends or is left.

    The clock is the host's. A GPU may be working off queued steps while the host waits, so there it is an upper bound.
    """
    return Timed(loader, report)
