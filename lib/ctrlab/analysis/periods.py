"""Cutting a store into periods: days, hours, files, or equal runs of rows.

A period may have no rows. Counting asks for the rows of one period after another, so they need not be in order of time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
_USUAL_RUNS = 24
_FEWEST_ROWS_IN_A_RUN = 2000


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
    clocks = (Clock.of(hours, earliest, latest, each) for each in ([unit] if unit else HOURS_IN))
    clock = next((each for each in clocks if unit or _FEWEST_DAYS_OR_HOURS <= len(each) <= MOST_PERIODS), None)
    if clock is None:
        return None
    if len(clock) > MOST_PERIODS:
        raise UsageError(
            f"the {len(clock):,} {unit}s {clock.phrase(0, len(clock))} are too many periods: the most is "
            f"{MOST_PERIODS:,}. Leave out --by, or profile a part of the log with store.between(start, end)."
        )
    period_of_row = clock.periods_of(hours)
    edges = np.cumsum([0, *np.bincount(period_of_row, minlength=len(clock))])
    order = None
    if (period_of_row[1:] < period_of_row[:-1]).any():
        order = np.argsort(period_of_row, kind="stable").astype(np.min_scalar_type(len(store)))
    return Periods(clock.unit, clock.names(), edges, order, clock)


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
