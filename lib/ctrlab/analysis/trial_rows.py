"""The rows on which a choice is priced: those to train on, those to score, and what each of them weighs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.clock import times_of
from ctrlab.errors import UsageError
from ctrlab.store import Store
from ctrlab.store.batch import Batch, EventBatch, Ragged
from ctrlab.store.views import Mask, clicked, survive
from ctrlab.util.checks import share
from ctrlab.util.threads import is_abandoned

_ROWS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class Rows:
    store: Store
    start: int
    stop: int

    @classmethod
    def of(cls, store: Store) -> "Rows":
        return cls(store, 0, len(store))

    def __len__(self) -> int:
        return self.stop - self.start

    def batches(self) -> Iterator[EventBatch]:
        for start in range(self.start, self.stop, _ROWS_AT_ONCE):
            if is_abandoned():
                raise InterruptedError
            yield EventBatch(*self.store[start : min(start + _ROWS_AT_ONCE, self.stop)])

    def last(self, part: float) -> "Rows":
        """The latest by their time, or else by the log's order. They keep that order."""
        count = self._count(part)
        if count == len(self) or not self.store.description.time:
            return replace(self, start=self.stop - count)
        return Rows.of(self.store.where(self._are_latest(count)))

    def divided(self, part: float) -> tuple["Rows", "Rows"]:
        """The earlier rows, and the `last`."""
        count = self._count(part)
        if not self.store.description.time:
            return replace(self, stop=self.stop - count), self.last(part)
        are_latest = self._are_latest(count)
        return Rows.of(self.store.where(~are_latest)), Rows.of(self.store.where(are_latest))

    def _count(self, part: float) -> int:
        return max(1, round(part * len(self)))

    def _are_latest(self, count: int) -> Mask:
        """Among rows of one time, the later in the log are the later. Rows that have a time are a whole view."""
        times = np.empty(len(self), np.int64)
        for block, its_times in times_of(self.store):
            times[block] = its_times
        times.partition(-count)  # in place, and read again below, to spare a copy
        first = times[-count]
        tied_too = np.count_nonzero(times[-count:] == first)
        for block, its_times in times_of(self.store):
            times[block] = its_times
        are_latest = times > first
        are_latest[np.flatnonzero(times == first)[-tied_too:]] = True
        return are_latest

    def unit_of_weight(self) -> float:
        """The mean weight of a click, which sampling the other rows leaves as it is. Training counts in this unit."""
        if not self.store.description.weight:
            return 1.0
        total = 0.0
        clicks = 0
        for start in range(self.start, self.stop, _ROWS_AT_ONCE):
            rows = self.store._numbers(slice(start, min(start + _ROWS_AT_ONCE, self.stop)))
            weights = self.store._records.field("weight", rows[clicked(self.store._records.field("label", rows))])
            total += float(weights.sum(dtype=np.float64))
            clicks += int(np.count_nonzero(weights))
        return total / clicks if clicks else 1.0


def divide(store: Store, hold_out: float | None) -> tuple[Rows, Rows]:
    """The rows to train on, and those to score."""
    train = Rows.of(store.split("train") if store.splits else store)
    if not len(train):
        raise UsageError(f"{store!r} has no training rows. Take a wider view.")
    if hold_out is None:
        val = Rows.of(store.split("val")) if "val" in store.splits else None
        if not val:
            lack = "has no val split to score on. Prepare it with --split 8:1:1"
            if val is not None:
                lack = "has no row of val in this view. Take a wider one"
            raise UsageError(
                f"{store.path} {lack}, or give hold_out=0.2 to hold out the last fifth of its training rows."
            )
        return train, val
    earlier, held_out = train.divided(share("hold_out", hold_out))
    if not len(earlier):
        raise UsageError(
            f"hold_out={hold_out} leaves none of the {len(train):,} rows to train on. Give a smaller share."
        )
    return earlier, held_out


def sample_negatives(
    batch: Batch | EventBatch, kept: float, seed: int, draw: int = 0
) -> tuple[Any, NDArray[np.float32]]:
    """Every click and that share of the other rows, with their own weights times those that undo it.

    A row's number decides its fate. `draw` is how often these rows have been sampled before.
    """
    if kept == 1:
        own = getattr(batch, "weight", None)
        return batch, np.ones(len(batch.row), np.float32) if own is None else own
    survivors = survive(batch.label, batch.row, kept, seed, draw)
    chosen = np.flatnonzero(survivors)
    sample = type(batch)(*(_taken(field, survivors, chosen) for field in batch))
    weight = np.where(clicked(sample.label), np.float32(1), np.float32(1 / kept))
    own = getattr(sample, "weight", None)
    return sample, weight if own is None else weight * own


def _taken(field: Any, mask: Mask, rows: NDArray[np.int64]) -> Any:
    if field is None:
        return None
    if isinstance(field, dict):
        return {name: _taken(lists, mask, rows) for name, lists in field.items()}
    if isinstance(field, Ragged):
        lengths = np.diff(field.offsets()[0])
        return Ragged(field.values()[mask.repeat(lengths)], np.append(0, lengths[rows].cumsum()))
    return field.take(rows, axis=0)
