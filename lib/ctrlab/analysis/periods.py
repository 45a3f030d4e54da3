"""Cutting a store into periods: days, hours, files, or equal runs of rows.

A period may have no rows. Counting asks for the rows of one period after another, so they need not be in order of time.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.changes import Episode, Floats, apart_from, episodes, exceeds_chance, known_cycle, steadied
from ctrlab.analysis.clock import HOURS_IN, Clock, hours_of
from ctrlab.errors import UsageError
from ctrlab.logs.files.paths import short_names
from ctrlab.store import Store
from ctrlab.store.views import count_below
from ctrlab.util.checks import whole_number

MOST_PERIODS = 10_000
_MOST_FILES = 200  # beyond which files are no longer the default
_FEWEST_ROWS_IN_A_FILE = 500  # on average, and likewise
_FEWEST_DAYS_OR_HOURS = 4  # likewise
_FEWEST_ROWS_IN_AN_HOUR = 250  # on average, for hours to be the default in a log of two or three days
_FEWEST_ROWS_IN_AN_EPISODE = 20  # as those of one request are all alike
_USUAL_RUNS = 24
_FEWEST_ROWS_IN_A_RUN = 2000
_DATE = re.compile(r"(?<!\d)(20\d\d)[-_/]?(\d\d)[-_/]?(\d\d)(?!\d)")


@dataclass(frozen=True)
class Periods:
    by: str | int
    names: list[str]
    edges: NDArray[np.int64]  # period `i` is the rows from `edges[i]` up to `edges[i + 1]`, in the `order`
    order: NDArray[Any] | None = None  # of the store's rows, unless that is their own
    clock: Clock | None = None  # of days and hours

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The rows in each period."""
        return np.diff(self.edges)

    @cached_property
    def are_dated(self) -> NDArray[np.bool_]:
        """False for the periods of stray times, whose rows may be from any other."""
        return ~np.isnat(self.clock.starts()) if self.clock else np.ones(len(self), bool)

    @cached_property
    def dates(self) -> list[date]:
        """The one in each name, or none if any name lacks one."""
        found = [_DATE.search(name) for name in self.names]
        with suppress(ValueError):
            return [date(*map(int, match.groups())) for match in found if match] if all(found) else []
        return []

    @property
    def are_cut_by_size(self) -> bool:
        """Then the last is what was left over. Days with the same number of rows are not."""
        if self.clock or self.dates or len(self) < 2:
            return False
        sizes = self.sizes[:-1]
        return bool(sizes.min() > 0.98 * sizes.max())

    def blocks(self, most_rows: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """A period and some of its row numbers, until every row has come. Periods come in order."""
        for period, end in enumerate(self.edges[1:]):
            for start in range(self.edges[period], end, most_rows):
                stop = min(start + most_rows, end)
                yield period, np.arange(start, stop) if self.order is None else self.order[start:stop].astype(np.int64)

    def phrase(self, start: int, stop: int) -> str:
        """Says when, for the periods from `start` up to `stop`. It follows a verb."""
        if stop == len(self) and stop - start > 1:
            return f"from {self._beginning(start)} on"
        if not isinstance(self.by, str):
            return f"between rows {self.edges[start]:,} and {self.edges[stop]:,}"
        if self.clock:
            return self.clock.phrase(start, stop)
        if stop - start == 1:
            return f"in {self.names[start]}"
        return f"from {self.names[start]} to {self.names[stop - 1]}"

    def onset(self, period: int) -> str:
        """As `phrase`, for what begins in that period."""
        return f"at {self._beginning(period)}" if self.by == "hour" else self.phrase(period, period + 1)

    @property
    def cycles(self) -> tuple[int, ...]:
        """Their lengths, where those are known."""
        return self.clock.cycles if self.clock else ()

    def episodes(
        self,
        values: Floats,
        variances: Floats,
        least: float,
        tests: int = 1,
        faults_rise: bool = False,
        daily_swing: float | None = None,
    ) -> list[Episode]:
        """As `changes.episodes`, with what the clock knows.

        A part of a day may differ from the whole by about `daily_swing`, which is `least` unless it is given.
        """
        if self.clock:
            values = np.where(self.are_dated, values, np.nan)
            cycle = known_cycle(values, variances, self.cycles)
            values = values - cycle
            if cycle.any():  # which has its own error
                variances = variances * (1 + 1.5 * self.cycles[0] / len(self))
            if self.by == "day":
                variances = variances + ((daily_swing or least) * (1 - self.clock.coverage)) ** 2
        return episodes(values, variances, least, tests, faults_rise)

    def share_episodes(self, counts: NDArray[Any], rows: NDArray[Any], least: float, **rules: Any) -> list[Episode]:
        """Of a share. Hours are also added up to days, which have no daily cycle and so show a smaller jump."""
        found = self.episodes(*steadied(counts, rows), least, **rules)
        found = [episode for episode in found if rows[episode.during].sum() >= _FEWEST_ROWS_IN_AN_EPISODE]
        found = [episode for episode in found if exceeds_chance(counts, rows, episode)]
        if not self.clock or self.by != "hour":
            return found
        clock = replace(self.clock, unit="day")
        if len(clock.proper) < _FEWEST_DAYS_OR_HOURS:
            return found
        hours = clock.first_hours()
        days = Periods("day", clock.names(), self.edges[hours], self.order, clock)
        daily_counts = np.add.reduceat(counts, hours[:-1])
        daily_rows = np.add.reduceat(rows, hours[:-1])
        by_day = days.share_episodes(daily_counts, daily_rows, least, **rules)
        as_hours = []
        for day in by_day:
            usual = np.concatenate([np.arange(hours[each], hours[each + 1]) for each in day.usual])
            as_hours.append(Episode(int(hours[day.start]), int(hours[day.stop]), usual, day.is_higher))
        return found + apart_from(found, as_hours)

    def _beginning(self, period: int) -> str:
        if self.clock:
            return self.clock.beginning(period)
        return self.names[period] if isinstance(self.by, str) else f"about row {self.edges[period]:,}"


def cut(store: Store, by: str | int | None) -> Periods:
    if by is None:
        return _by_time(store, None) or cut(store, _default_without_time(store))
    if by == "file":
        return _files(store)
    if isinstance(by, str) and by in HOURS_IN:
        if periods := _by_time(store, by):
            return periods
        raise UsageError(
            f"{store.path} has no time, so it has no {by}s. Prepare the log with --time NAME, "
            'or profile it by "file" or by a number of equal runs of rows.'
        )
    if isinstance(by, str | bool):
        raise UsageError(f'by must be "day", "hour", "file" or a number of equal runs of rows, not {by!r}')
    return _equal_runs(len(store), whole_number("by", by, 1, min(len(store), MOST_PERIODS)))


def _by_time(store: Store, unit: str | None) -> Periods | None:
    """Without a unit, by the longer one of which the log has enough. None if it has no time, or if neither suits it."""
    if not store.description.time:
        return None
    hours, earliest, latest = hours_of(store)
    by_hour = Clock.of(hours, earliest, latest)
    clock = replace(by_hour, unit=unit) if unit else _suited(by_hour, len(store))
    if clock is None:
        return None
    if len(clock) > MOST_PERIODS:
        raise UsageError(
            f"the {len(clock):,} {unit}s {clock.phrase(0, len(clock))} are too many periods: the most is "
            f"{MOST_PERIODS:,}. Leave out --by, or profile a part of the log with store.between(start, end)."
        )
    period_of_row = clock.periods_of(hours)
    del hours
    order = None
    if (period_of_row[1:] < period_of_row[:-1]).any():
        order = np.argsort(period_of_row, kind="stable").astype(np.min_scalar_type(len(store)))
        period_of_row.sort(kind="stable")
    edges = np.searchsorted(period_of_row, np.arange(len(clock) + 1, dtype=np.uint16))
    return Periods(clock.unit, clock.names(), edges, order, clock)


def _suited(by_hour: Clock, rows: int) -> Clock | None:
    """An hour of a small log holds a few visits, and so differs from the next in every way."""
    by_day = replace(by_hour, unit="day")
    hours = len(by_hour.proper)
    has_thin_hours = hours >= 2 * HOURS_IN["day"] and rows < _FEWEST_ROWS_IN_AN_HOUR * hours
    if len(by_day.proper) >= _FEWEST_DAYS_OR_HOURS or has_thin_hours:
        return by_day if len(by_day) <= MOST_PERIODS else None
    return by_hour if hours >= _FEWEST_DAYS_OR_HOURS else None


def _default_without_time(store: Store) -> str | int:
    files = len(store.manifest.get("file_rows", ()))
    if is_whole(store) and 2 <= files <= min(_MOST_FILES, len(store) // _FEWEST_ROWS_IN_A_FILE):
        return "file"
    return max(1, min(_USUAL_RUNS, len(store) // _FEWEST_ROWS_IN_A_RUN))


def is_whole(store: Store) -> bool:
    """Whether it has every row of its files."""
    return all(len(each) == each.manifest["rows"] for each in [store, *store._stored])


def _equal_runs(rows: int, count: int) -> Periods:
    edges = np.arange(count + 1) * rows // count
    names = [f"rows {edges[run]:,} to {edges[run + 1] - 1:,}" for run in range(count)]
    return Periods(count, names, edges)


def _files(store: Store) -> Periods:
    paths = [source["path"] for source in store.manifest["sources"]]
    if len(paths) > MOST_PERIODS:
        raise UsageError(f"{len(paths):,} files are too many periods. Give a number of equal runs, such as --by 24.")
    if len(paths) > 1 and "file_rows" not in store.manifest:
        raise UsageError(
            f"{store.path} does not record where its files begin. Run `ctrlab prepare` on the log again, "
            "with --force, or give a number of equal runs of rows, such as --by 24."
        )
    edges = np.cumsum([0, *store.manifest.get("file_rows", [store.manifest["rows"]])])
    names = short_names(paths)
    if not is_whole(store):  # a view keeps the files from its first row to its last
        edges = count_below(edges, store._rows)
        with_rows = np.flatnonzero(np.diff(edges))
        edges = edges[with_rows[0] : with_rows[-1] + 2]
        names = names[with_rows[0] : with_rows[-1] + 1]
    return Periods("file", names, edges)
