"""A training loop with a clock, over batches of any kind."""

import copy
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from ctrlab.errors import UsageError

_MOST_FIELDS = 8  # a longer list of like things is taken for a list of rows


class Endless:
    """A loader's batches, pass after pass. One that can be read only once is made anew."""

    def __init__(self, make: Callable[[], Iterable[Any]]) -> None:
        self._make = make
        self._batches = self._made_anew()
        self.restarts = 0

    def _made_anew(self) -> Iterator[Any]:
        self._loader = self._make()
        try:
            return iter(self._loader)
        except TypeError:
            if isinstance(self._loader, Iterable):
                raise
            raise UsageError(f"it returned {type(self._loader).__name__}, and not an iterable of batches") from None

    @property
    def cycle(self) -> int:
        """A DataLoader's workers deliver in turn, so its batches come in bursts of this many."""
        return max(1, self._loader.num_workers) if isinstance(self._loader, torch.utils.data.DataLoader) else 1

    def __call__(self) -> Any:
        with suppress(StopIteration):
            return next(self._batches)
        self.restarts += 1
        self._batches = iter(self._loader)
        with suppress(StopIteration):
            return next(self._batches)
        self._batches = self._made_anew()
        with suppress(StopIteration):
            return next(self._batches)
        raise UsageError("it gave no batches. It must return a new iterable each time that it is called.")


def rows_in(batch: Any) -> int:
    """The length that most of its arrays share. 0 if it has nothing with a length."""
    lengths = Counter(_lengths(batch))
    return max(lengths, key=lengths.__getitem__, default=0)


def _lengths(batch: Any) -> Iterator[int]:
    if hasattr(batch, "shape"):
        yield from list(batch.shape)[:1]
    elif isinstance(batch, list | tuple) and _is_list_of_rows(batch):
        yield len(batch)
    else:
        for field in _fields(batch):
            yield from _lengths(field)


def _is_list_of_rows(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = {(type(item), str(getattr(item, "shape", ""))) for item in items}
    is_plain = all(isinstance(item, str | bytes | int | float) for item in items)
    return is_plain or (len(items) > _MOST_FIELDS and len(kinds) == 1)


def _fields(batch: Any) -> Iterable[Any]:
    if isinstance(batch, Mapping):
        return batch.values()
    if dataclasses.is_dataclass(batch):
        return [getattr(batch, field.name) for field in dataclasses.fields(batch)]
    return batch if isinstance(batch, list | tuple) else []


def copy_of(batch: Any) -> Any:
    """A step may change its batch, as `batch.pop("label")` does. Tensors are cloned, which is quicker than deepcopy."""
    if isinstance(batch, torch.Tensor):
        return batch.detach().clone()
    if type(batch) is dict:
        return {name: copy_of(field) for name, field in batch.items()}
    if type(batch) in (list, tuple):
        return type(batch)(map(copy_of, batch))
    try:
        return copy.deepcopy(batch)
    except (TypeError, RuntimeError):  # it holds a lock or a file
        return batch


@dataclasses.dataclass
class Loop:
    """`stand_in` gives the batch that the step gets in place of the one taken. Its time is not counted."""

    take: Callable[[], Any]
    step: Callable[[Any], object]
    stand_in: Callable[[], Any] | None = None
    cycle: int = 1

    def settle(self, seconds: float) -> None:
        """Empties the queue that filled while other loops ran, and then lets it find its level."""
        until = time.perf_counter() + seconds / 2
        self.take()
        while time.perf_counter() < until:
            self.take()
        self.run(seconds / 2)

    def run(self, seconds: float) -> dict[str, float]:
        """Steps a second, over whole cycles, and the share of the time that went on waiting."""
        steps = 0
        waited = 0.0
        copying = 0.0
        began = time.perf_counter()
        while not steps or steps % self.cycle or time.perf_counter() - began < seconds:
            asked = time.perf_counter()
            batch = self.take()
            arrived = time.perf_counter()
            waited += arrived - asked
            if self.stand_in:
                batch = self.stand_in()
                copying += time.perf_counter() - arrived
            self.step(batch)
            steps += 1
        if torch.cuda.is_initialized():  # steps may still be queued there
            torch.cuda.synchronize()
        elapsed = time.perf_counter() - began - copying
        return {"rate": steps / elapsed, "waiting": waited / elapsed, "steps": steps}
