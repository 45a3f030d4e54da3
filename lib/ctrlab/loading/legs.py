"""How far an epoch of `Batches` has come, and which positions of its order are still to be delivered, by whom.

An epoch is a series of legs. A leg is a number of ranks and the steps they took, and a new one begins when a job
resumes on another number of ranks. Each leg divides afresh what the earlier ones left. All ranks take their steps
together, so the legs are the same on every rank and one rank's state serves for all.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctrlab.loading.steps import Steps
from ctrlab.shuffle import RowNumbers

_Span = tuple[int, int]  # the start and stop of some positions of the order


@dataclass(frozen=True)
class EpochProgress:
    epoch: int
    ranks: int  # of the current leg
    step: int = 0  # the next one of the current leg
    earlier: tuple[tuple[int, int], ...] = ()  # the ranks and steps of each leg before it
    legs_without_drop_last: int = 0  # the first ones, where a job set drop_last as it changed its ranks

    def on(self, ranks: int) -> Self:
        """The same place in the epoch, for a job that carries on with this many ranks."""
        return self if ranks == self.ranks else self.new_leg(ranks)

    def new_leg(self, ranks: int) -> Self:
        earlier = (*self.earlier, (self.ranks, self.step)) if self.step else self.earlier
        return replace(self, ranks=ranks, step=0, earlier=earlier)


class Leg:
    """Divides what earlier legs left among the ranks: a batch each in turn or, `apart`, one long stretch each.

    What is left is a few spans of the order's positions. A *place* counts through those spans laid end to end.
    """

    def __init__(self, progress: EpochProgress, rows: int, batch_size: int, drop_last: bool, apart: bool) -> None:
        self._apart = apart
        spans = [(0, rows)]
        for number, (ranks, steps) in enumerate(progress.earlier):
            self._divide(spans, ranks, batch_size, drop_last and number >= progress.legs_without_drop_last)
            spans = self._left_after(steps)
        self._divide(spans, progress.ranks, batch_size, drop_last)

    def positions(self, run: range, rank: int) -> RowNumbers:
        """The positions of a rank's batches in one of `steps.runs`, batch after batch."""
        size = self.steps.sizes(run[0])[rank]
        if self._apart:
            first = self._stretch_starts[rank] + self.steps.taken(run[0])[rank]
            places_a_step = size
        else:
            first, _ = self.steps.dealt(run[0], rank)
            places_a_step = size * self.steps.world_size
        batch_starts = first + np.arange(len(run)) * run.step * places_a_step
        places = np.add.outer(batch_starts, np.arange(size)).ravel()
        if len(self._shifts) == 1:  # the usual case, which needs no search
            places += self._shifts[0]
        else:
            places += self._shifts[np.searchsorted(self._span_starts, places, side="right") - 1]
        return places

    def _divide(self, spans: list[_Span], ranks: int, batch_size: int, drop_last: bool) -> None:
        first_positions = np.array([start for start, _ in spans], np.int64)
        lengths = np.array([stop - start for start, stop in spans], np.int64)
        self._places = int(lengths.sum())
        self._span_starts = np.cumsum(lengths) - lengths
        self._shifts = first_positions - self._span_starts  # from a place to its position
        self.steps = Steps(self._places, batch_size, ranks, drop_last)
        shares = self.steps.taken(len(self.steps))
        self._stretch_starts = np.cumsum(shares) - shares

    def _left_after(self, steps: int) -> list[_Span]:
        taken = self.steps.taken(steps)
        if not self._apart:
            return self._spans_between(taken.sum(), self._places)
        stops = [*self._stretch_starts[1:], self._places]
        spans = []
        for start, stop in zip(self._stretch_starts + taken, stops, strict=True):
            spans += self._spans_between(start, stop)
        return spans

    def _spans_between(self, first_place: int, end_place: int) -> list[_Span]:
        if first_place >= end_place:
            return []
        inside = (first_place < self._span_starts) & (self._span_starts < end_place)
        spans = []
        for start, stop in itertools.pairwise([first_place, *self._span_starts[inside], end_place]):
            shift = self._shifts[np.searchsorted(self._span_starts, start, side="right") - 1]
            spans.append((int(start + shift), int(stop + shift)))
        return spans
