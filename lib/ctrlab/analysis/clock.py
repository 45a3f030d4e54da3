"""The days or hours of a log, in UTC, from its first row's to its last row's.

Some rows may have times far from all the others, as a default of 1970 is. These *strays* get one period at that end,
so that the years between are no periods.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.gaps import Gap, find_gaps
from ctrlab.store import Store
from ctrlab.store.views import BLOCK_ROWS

HOURS_IN = {"day": 24, "hour": 1}
_HOUR = 3600 * 10**6  # microseconds
_SAMPLED_ROWS = 1 << 16
_MOST_STRAYS = 0.02  # of the rows, at each end
_NEAREST_STRAY = 30 * 24  # hours from the others, or as long as those last if that is more
_YEAR = 365 * 24  # hours
_ERA = 5 * _YEAR  # hours without a row, beyond which any number of rows are strays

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


def _without_other_eras(hours: Hours) -> Hours:
    hours = np.sort(hours)
    eras = np.split(hours, np.flatnonzero(np.diff(hours) > _ERA) + 1)

    def likeness_to_a_log(era: Hours) -> tuple[bool, int, bool, int]:
        """Most rows may have a default, or the time of a clock that was never set."""
        has_many_rows = len(era) > _MOST_STRAYS * len(hours)
        distinct_hours = min(len(np.unique(era)), HOURS_IN["day"])
        is_after_1970 = bool(era[0] >= _YEAR)
        return has_many_rows, distinct_hours, is_after_1970, len(era)

    return max(eras, key=likeness_to_a_log)


@dataclass(frozen=True)
class Clock:
    unit: str
    first_hour: int  # since 1970, of the rows that are no strays
    last_hour: int
    has_strays: tuple[bool, bool]  # whether the first period holds some, and the last
    earliest: int  # microseconds, of all rows
    latest: int
    rows_by_hour: NDArray[np.int64]  # from `first_hour` to `last_hour`

    @classmethod
    def of(cls, hours: Hours, earliest: int, latest: int) -> Self:
        """By the hour."""
        sample = _without_other_eras(hours[:: len(hours) // _SAMPLED_ROWS + 1])
        low, high = np.quantile(sample, [_MOST_STRAYS, 1 - _MOST_STRAYS], method="nearest").tolist()
        reach = max(high - low, _NEAREST_STRAY)
        first = int(hours.min(where=hours >= low - reach, initial=low))
        last = int(hours.max(where=hours <= high + reach, initial=high))
        rows = np.zeros(last - first + 3, np.int64)
        for start in range(0, len(hours), BLOCK_ROWS):
            counts = np.bincount(hours[start : start + BLOCK_ROWS].clip(first - 1, last + 1) - (first - 1))
            rows[: len(counts)] += counts
        return cls("hour", first, last, (bool(rows[0]), bool(rows[-1])), earliest, latest, rows[1:-1])

    @property
    def _hours(self) -> int:
        return HOURS_IN[self.unit]

    @property
    def _first(self) -> int:
        """Period 0, in units since 1970."""
        return self.first_hour // self._hours - self.has_strays[0]

    def __len__(self) -> int:
        return self.proper.stop + self.has_strays[1]

    @property
    def proper(self) -> range:
        """The periods that are a day or an hour."""
        return range(self.has_strays[0], self.last_hour // self._hours - self._first + 1)

    @property
    def cycles(self) -> tuple[int, ...]:
        """The periods in a day and in a week."""
        return (7,) if self.unit == "day" else (24, 7 * 24)

    def periods_of(self, hours: Hours) -> NDArray[np.uint16]:
        numbers = hours // self._hours
        numbers -= self._first
        return numbers.clip(0, len(self) - 1, out=numbers).astype(np.uint16)

    def period_of_hour(self, hour: int) -> int:
        """`hour` counts from `first_hour`."""
        return (self.first_hour + hour) // self._hours - self._first

    def first_hours(self) -> NDArray[np.int64]:
        """For each period, and for the end: where it begins among the periods of the same log by the hour."""
        early, late = self.has_strays
        hours = (self._first + np.arange(self.proper.start, self.proper.stop + 1)) * self._hours - self.first_hour
        proper = hours.clip(0, len(self.rows_by_hour)) + early
        return np.array([*[0] * early, *proper, *[proper[-1] + 1] * late])

    def starts(self) -> NDArray[np.datetime64]:
        """Strays have none."""
        starts = ((self._first + np.arange(len(self))) * self._hours * _HOUR).astype("datetime64[us]")
        starts[: self.proper.start] = starts[self.proper.stop :] = np.datetime64("NaT")
        return starts

    def weekend_shares(self) -> NDArray[np.float64]:
        """1 for a period that is a weekend in most of the world, 0 for a working one, and between for the others."""
        middles = (self._first + np.arange(len(self)) + 0.5) * self._hours
        from_its_middle = np.abs((middles + 12) % (7 * 24) - 84)  # 1970 began on a Thursday
        return np.clip((36 - from_its_middle) / 24, 0, 1)

    @cached_property
    def gaps(self) -> list[Gap]:
        return find_gaps(self.rows_by_hour)

    @cached_property
    def coverage(self) -> NDArray[np.float64]:
        """The share of a period's usual rows that are due after the log begins, before it ends and in no gap."""
        hours = (self._first * self._hours) + np.arange(len(self) * self._hours)
        covered = np.diff(np.clip(np.append(hours, hours[-1] + 1) * _HOUR, self.earliest, self.latest)) / _HOUR
        if self.unit == "day":
            covered[:] = 1  # a time may be no more than its date
        covered[(hours < self.first_hour) | (hours > self.last_hour)] = 0
        for gap in self.gaps:
            start = self.first_hour - hours[0] + gap.start
            covered[start : start + gap.stop - gap.start] = 0
        if self.unit == "hour":
            return covered
        usual = np.bincount((self.first_hour + np.arange(len(self.rows_by_hour))) % 24, self.rows_by_hour, 24)
        return covered.reshape(-1, 24) @ usual / usual.sum()

    def names(self) -> list[str]:
        return [self._name(period) for period in range(len(self))]

    def _name(self, period: int) -> str:
        if period < self.proper.start:
            return f"before {self._name(period + 1)}"
        if period >= self.proper.stop:
            return f"after {self._name(period - 1)}"
        hour = (self._first + period) * self._hours
        return _date(hour) if self.unit == "day" else _time(hour)

    def beginning(self, period: int) -> str:
        return self._name(period) + (" UTC" if self.unit == "hour" else "")

    def phrase(self, start: int, stop: int) -> str:
        """For the periods from `start` up to `stop`."""
        if stop - start == 1 and start not in self.proper:
            return self._name(start)
        return _span((self._first + start) * self._hours, (self._first + stop) * self._hours)

    def phrase_of_hours(self, start: int, stop: int) -> str:
        """They count from `first_hour`. Where the log has rows at one hour of the day only, its times are dates."""
        start += self.first_hour
        stop += self.first_hour
        if np.ptp(np.flatnonzero(self.rows_by_hour) % 24) == 0:
            return _span(start // 24 * 24, -(-stop // 24) * 24)
        return _span(start, stop)


def _date(hour: int) -> str:
    return str(np.datetime64(hour // 24, "D"))


def _time(hour: int) -> str:
    return f"{_date(hour)} {hour % 24:02}:00"


def _span(start: int, stop: int) -> str:
    """Of hours since 1970."""
    if start % 24 or stop % 24:
        return f"from {_time(start)} to {_time(stop).removeprefix(_date(start)).strip()} UTC"
    return f"on {_date(start)}" if stop - start == 24 else f"from {_date(start)} to {_date(stop - 1)}"
