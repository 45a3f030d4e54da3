"""Cutting a store into periods.

The rows are cut into runs, and each run belongs to one period. A period may have any number of runs, anywhere in the
store, or none. Counting asks only for the rows of one period after another, so rows need not be in order of period.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.store import Store
from ctrlab.util.checks import whole_number

MOST_PERIODS = 10_000
_MOST_FILES = 200  # beyond which files are no longer the default
_FEWEST_ROWS_IN_A_FILE = 500  # on average, and likewise
_USUAL_RUNS = 24
_FEWEST_ROWS_IN_A_RUN = 2000


@dataclass(frozen=True)
class Periods:
    by: str | int
    names: list[str]
    edges: NDArray[np.int64]  # run `i` is the rows from `edges[i]` up to `edges[i + 1]`
    period_of_run: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The rows in each period."""
        return np.bincount(self.period_of_run, np.diff(self.edges), len(self)).astype(np.int64)

    def blocks(self, most_rows: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """A period and some of its row numbers, until every row has come. Periods come in order."""
        order = np.argsort(self.period_of_run, kind="stable")
        first_runs = np.searchsorted(self.period_of_run[order], np.arange(1, len(self)))
        for period, runs in enumerate(np.split(order, first_runs)):
            ends = np.cumsum(self.edges[runs + 1] - self.edges[runs])
            shifts = self.edges[runs + 1] - ends
            for start in range(0, self.sizes[period], most_rows):
                places = np.arange(start, min(start + most_rows, self.sizes[period]))
                run = np.searchsorted(ends, places, side="right") if len(runs) > 1 else 0
                yield period, places + shifts[run]

    def phrase(self, start: int, stop: int) -> str:
        """Says when, for the periods from `start` up to `stop`. It follows a verb."""
        if stop == len(self) and stop - start > 1:
            return f"from {self._beginning(start)} on"
        if not isinstance(self.by, str):
            return f"between rows {self.edges[start]:,} and {self.edges[stop]:,}"
        if stop - start == 1:
            return f"in {self.names[start]}"
        return f"from {self.names[start]} to {self.names[stop - 1]}"

    def _beginning(self, period: int) -> str:
        return self.names[period] if isinstance(self.by, str) else f"about row {self.edges[period]:,}"


def cut(store: Store, by: str | int | None) -> Periods:
    if by is None:
        by = _default(store)
    if by == "file":
        return _files(store)
    if isinstance(by, str | bool):
        raise UsageError(f'by must be "file" or a number of equal runs of rows, not {by!r}')
    return _equal_runs(len(store), whole_number("by", by, 1, min(len(store), MOST_PERIODS)))


def _default(store: Store) -> str | int:
    files = len(store.manifest.get("file_rows", ()))
    is_whole = len(store) == store.manifest["rows"]
    if is_whole and 2 <= files <= min(_MOST_FILES, len(store) // _FEWEST_ROWS_IN_A_FILE):
        return "file"
    return max(1, min(_USUAL_RUNS, len(store) // _FEWEST_ROWS_IN_A_RUN))


def _equal_runs(rows: int, count: int) -> Periods:
    edges = np.arange(count + 1) * rows // count
    names = [f"rows {edges[run]:,} to {edges[run + 1] - 1:,}" for run in range(count)]
    return Periods(count, names, edges, np.arange(count))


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
    if len(store) < store.manifest["rows"]:  # a split keeps the files from its first row to its last
        edges = np.array([bisect_left(range(len(store)), edge, key=lambda row: store[row].row[0]) for edge in edges])
        with_rows = np.flatnonzero(np.diff(edges))
        edges = edges[with_rows[0] : with_rows[-1] + 2]
        names = names[with_rows[0] : with_rows[-1] + 1]
    return Periods("file", names, edges, np.arange(len(names)))


def short_names(paths: list[str]) -> list[str]:
    """Without the folders that they share, since a profile is passed on."""
    shared = os.path.commonpath([Path(path).parent for path in paths])
    return [Path(path).relative_to(shared).as_posix() for path in paths]
