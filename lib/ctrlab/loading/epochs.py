"""How far an epoch has come, and which positions of its order are still to be delivered, by whom.

An epoch is a series of legs. A leg is a number of ranks and the steps they took, and a new one begins when a job
resumes on another number of ranks. Each leg divides afresh what the earlier ones left. All ranks take their steps
together, so the legs are the same on every rank and one rank's state serves for all.
"""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.loading.sharding import SharedIntegers, Steps
from ctrlab.shuffle import Rows

MOST_LEGS = 500
MOST_WORKERS = 1024


@dataclass
class Position:
    """`step` is the next one of the current leg; `earlier` has the (ranks, steps) of the legs before it."""

    epoch: int
    ranks: int
    step: int = 0
    earlier: tuple[tuple[int, int], ...] = ()

    def on(self, ranks: int) -> Self:
        """The same place in the epoch, for a job that carries on with this many ranks."""
        if ranks == self.ranks:
            return type(self)(self.epoch, ranks, self.step, self.earlier)
        return type(self)(self.epoch, ranks, 0, (*self.earlier, (self.ranks, self.step)) if self.step else self.earlier)


class Leg:
    """Divides what earlier legs left among the ranks: a batch each in turn or, `apart`, one long stretch each.

    What is left is a few spans of the order's positions. A *place* counts through those spans laid end to end.
    """

    def __init__(self, position: Position, rows: int, batch_size: int, drop_last: bool, apart: bool) -> None:
        self._apart = apart
        spans = [(0, rows)]
        for ranks, steps in [*position.earlier, (position.ranks, 0)]:
            self._edges = np.cumsum([0, *(stop - start for start, stop in spans)])
            self._shifts = np.array([start for start, _ in spans], dtype=np.int64) - self._edges[:-1]
            self.steps = Steps(int(self._edges[-1]), batch_size, ranks, drop_last)
            shares = self.steps.taken(len(self.steps))
            self._stretches = np.cumsum(shares) - shares
            if steps:
                spans = self._left_after(steps)

    def _left_after(self, steps: int) -> list[tuple[int, int]]:
        taken, end = self.steps.taken(steps), self._edges[-1]
        left = [(taken.sum(), end)]
        if self._apart:
            left = list(zip(self._stretches + taken, [*self._stretches[1:], end], strict=True))
        spans = []
        for first, last in left:
            cuts = [first, *self._edges[(first < self._edges) & (self._edges < last)], last] if first < last else []
            for start, stop in itertools.pairwise(cuts):
                shift = self._shifts[np.searchsorted(self._edges, start, side="right") - 1]
                spans.append((int(start + shift), int(stop + shift)))
        return spans

    def positions(self, run: range, rank: int) -> Rows:
        """The positions of a rank's batches in one of `steps.runs`, batch after batch."""
        size = self.steps.sizes(run[0])[rank]
        if self._apart:
            first, stride = self._stretches[rank] + self.steps.taken(run[0])[rank], size
        else:
            first, stride = self.steps.dealt(run[0], rank)[0], size * self.steps.world_size
        places = np.add.outer(first + np.arange(len(run)) * run.step * stride, np.arange(size)).ravel()
        places += self._shifts[0 if len(self._shifts) == 1 else np.searchsorted(self._edges, places, side="right") - 1]
        return places


class Noticeboard:
    """What a dataset shares with its DataLoader workers, persistent ones too.

    That is the epoch, a loaded position for the next pass alone, and whether the latest pass went through workers.
    """

    def __init__(self) -> None:
        self._shared = SharedIntegers(2 + MOST_WORKERS + 4 + 2 * MOST_LEGS)

    @property
    def epoch(self) -> int:
        return int(self._shared.values[0])

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._shared.values[0] = epoch

    @property
    def in_workers(self) -> bool:
        return bool(self._shared.values[1])

    @in_workers.setter
    def in_workers(self, value: bool) -> None:
        self._shared.values[1] = value

    @property
    def _unclaimed(self) -> Rows:
        """A flag for each worker, so that one that starts late is not misled by one that started early."""
        return self._shared.values[2 : 2 + MOST_WORKERS]

    @property
    def _posted(self) -> Rows:
        return self._shared.values[2 + MOST_WORKERS :]

    def post(self, position: Position | None) -> None:
        if position is not None:
            if len(position.earlier) > MOST_LEGS:
                raise UsageError(f"the number of ranks can change at most {MOST_LEGS} times in one epoch")
            legs = [number for leg in position.earlier for number in leg]
            self._posted[: 4 + len(legs)] = [position.epoch, position.ranks, position.step, len(legs), *legs]
        self._unclaimed[:] = position is not None

    def posted(self, worker: int = 0) -> Position | None:
        if not self._unclaimed[worker]:
            return None
        epoch, ranks, step, length = self._posted[:4].tolist()
        legs = self._posted[4 : 4 + length].tolist()
        return Position(epoch, ranks, step, tuple(zip(legs[::2], legs[1::2], strict=True)))

    def claim(self, worker: int, workers: int) -> None:
        self._unclaimed[worker] = self._unclaimed[workers:] = False
