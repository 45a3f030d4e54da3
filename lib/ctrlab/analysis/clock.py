"""The days or hours of a log, in UTC, from its first row's to its last row's.

A few rows may have times far from all the others, as a default of 1970 is. These *strays* get one period at that end,
so that the years between are no periods.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctrlab.store import Store

HOURS_IN = {"day": 24, "hour": 1}
_HOUR = 3600 * 10**6  # microseconds
_SAMPLED_ROWS = 1 << 16
_MOST_STRAYS = 0.02  # of the rows, at each end
_NEAREST_STRAY = 30 * 24  # hours from the others, or as long as those last if that is more

Hours = NDArray[np.int32]  # since 1970


def times_of(store: Store) -> Iterator[tuple[slice, NDArray[np.int64]]]:
    """Block by block, and without a look at the rest of each row."""
    for block in store._blocks():
        yield block, store._records.field("time", store._numbers(block))


def hours_of(store: Store) -> tuple[Hours, int, int]:
    """The hour of each row, and the earliest and the latest time."""
    hours = np.empty(len(store), np.int32)
    extremes = []
    for block, times in times_of(store):
        hours[block] = times // _HOUR
        extremes += [int(times.min()), int(times.max())]
    return hours, min(extremes), max(extremes)


@dataclass(frozen=True)
class Clock:
    unit: str
    first: int  # period 0, in units since 1970
    last: int
    has_strays: tuple[bool, bool]  # whether the first period holds them, and the last
    earliest: int  # microseconds
    latest: int

    @classmethod
    def of(cls, hours: Hours, earliest: int, latest: int, unit: str) -> Self:
        sample = hours[:: len(hours) // _SAMPLED_ROWS + 1]
        low, high = np.quantile(sample, [_MOST_STRAYS, 1 - _MOST_STRAYS], method="nearest").tolist()
        reach = max(high - low, _NEAREST_STRAY)
        first = earliest // _HOUR
        last = latest // _HOUR
        has_early = first < low - reach
        has_late = last > high + reach
        if has_early:
            first = int(hours.min(where=hours >= low - reach, initial=low))
        if has_late:
            last = int(hours.max(where=hours <= high + reach, initial=high))
        length = HOURS_IN[unit]
        return cls(
            unit, first // length - has_early, last // length + has_late, (has_early, has_late), earliest, latest
        )

    def __len__(self) -> int:
        return self.last - self.first + 1

    @property
    def proper(self) -> range:
        """The periods that are a day or an hour."""
        return range(self.has_strays[0], len(self) - self.has_strays[1])

    def periods_of(self, hours: Hours) -> NDArray[np.uint16]:
        numbers = hours // HOURS_IN[self.unit]
        numbers -= self.first
        return numbers.clip(0, len(self) - 1, out=numbers).astype(np.uint16)

    def starts(self) -> NDArray[np.datetime64]:
        """Strays have none."""
        starts = ((self.first + np.arange(len(self))) * HOURS_IN[self.unit] * _HOUR).astype("datetime64[us]")
        starts[: self.proper.start] = starts[self.proper.stop :] = np.datetime64("NaT")
        return starts

    def coverage(self) -> NDArray[np.float64]:
        """The share of each period that lies between the earliest time and the latest. That of strays is 0."""
        length = HOURS_IN[self.unit] * _HOUR
        edges = np.clip((self.first + np.arange(len(self) + 1)) * length, self.earliest, self.latest)
        return np.diff(edges) / length * ~np.isnat(self.starts())

    def names(self) -> list[str]:
        return [self._name(period) for period in range(len(self))]

    def _name(self, period: int) -> str:
        if period < self.proper.start:
            return f"before {self._moment(period + 1)}"
        if period >= self.proper.stop:
            return f"after {self._moment(period - 1)}"
        return self._moment(period)

    def _moment(self, period: int) -> str:
        if self.unit == "day":
            return str(np.datetime64(self.first + period, "D"))
        return str(np.datetime64(60 * (self.first + period), "m")).replace("T", " ")

    def beginning(self, period: int) -> str:
        return self._moment(period) + (" UTC" if self.unit == "hour" else "")

    def phrase(self, start: int, stop: int) -> str:
        if stop - start == 1 and start not in self.proper:
            return self._name(start)
        if self.unit == "hour":
            first_day = self._moment(start).split()[0]
            return f"from {self._moment(start)} to {self.beginning(stop).removeprefix(first_day).strip()}"
        if stop - start == 1:
            return f"on {self._moment(start)}"
        return f"from {self._moment(start)} to {self._moment(stop - 1)}"
