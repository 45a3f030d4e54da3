"""A split that follows the time column, whatever order the rows are in.

Rows are ordered by time, and those of one time by their place in the log. A split begins at a *cut* in that order.
The times wait in a file of the run, and are read in stretches, so memory does not follow the rows.
"""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.logs.keys import Words
from ctrlab.logs.times import as_iso
from ctrlab.preparing.parts import ParsedPart, leading_columns, write_at
from ctrlab.preparing.splits import ROWS_AT_ONCE, Split, save_row_numbers
from ctrlab.store.manifest import SPLIT_NAMES

_NEVER = (2**63 - 1, 0)  # the cut of a last split that has no rows
_HISTOGRAM_BINS = 1 << 16


def save_times(parsed: list[ParsedPart], file: Path, threads: int) -> tuple[int, int]:
    """Returns the earliest and the latest."""
    shape = parsed[0].part.shape
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)

    def save(first_row: int, block: Any) -> tuple[int, int]:
        halves = np.ascontiguousarray(block[shape.time :].T)
        write_at(descriptor, halves, 8 * first_row)
        times = halves.view(np.int64)
        return int(times.min()), int(times.max())

    try:
        earliest, latest = zip(*leading_columns(save, parsed, shape.first_item, threads), strict=True)
    finally:
        os.close(descriptor)
    return min(earliest), max(latest)


@dataclass(frozen=True)
class TimeSplit:
    file: Path
    rows: int
    cuts: list[tuple[int, int]]  # the time and the row at which val begins, and test

    @classmethod
    def at_dates(cls, file: Path, rows: int, dates: dict[str, int]) -> "TimeSplit":
        test = (dates["test"], 0) if "test" in dates else _NEVER
        return cls(file, rows, [(dates["val"], 0) if "val" in dates else test, test])

    @classmethod
    def by_shares(cls, file: Path, rows: int, shares: list[Fraction], span: tuple[int, int]) -> "TimeSplit":
        _, *ranks, _ = Split.plan(shares, "time", [rows], 0, None).cuts
        uncut = cls(file, rows, [])
        return cls(file, rows, [uncut._cut_at(rank, *span) if rank < rows else _NEVER for rank in ranks])

    def facts(self) -> dict[str, Any]:
        """For the store's fingerprint."""
        return {"cuts": self.cuts}

    def codes(self, start: int, stop: int) -> NDArray[np.intp]:
        """For each row, 0 for train, 1 for val or 2 for test."""
        times = self._times(start, stop)
        codes = np.zeros(len(times), np.intp)
        for time, row in self.cuts:
            before_row = min(max(row - start, 0), len(times))
            codes[:before_row] += times[:before_row] > time
            codes[before_row:] += times[before_row:] >= time
        return codes

    def save(self, folder: Path) -> dict[str, dict[str, Any]]:
        """As `Split.save`. A log that is in the order of its splits needs no row numbers."""
        counts = np.zeros(len(SPLIT_NAMES), np.int64)
        is_in_order = True
        last_code = 0
        for start, stop in self._stretches():
            codes = self.codes(start, stop)
            counts += np.bincount(codes, minlength=len(counts))
            is_in_order = is_in_order and last_code <= codes[0] and bool((codes[:-1] <= codes[1:]).all())
            last_code = codes[-1]
        sizes = {name: count for name, count in zip(SPLIT_NAMES, counts.tolist(), strict=True) if count}
        if not is_in_order:
            return save_row_numbers(folder, sizes, self.codes)
        starts = itertools.accumulate(sizes.values(), initial=0)
        return {
            name: {"start": start, "rows": size} for (name, size), start in zip(sizes.items(), starts, strict=False)
        }

    def _stretches(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise([*range(0, self.rows, ROWS_AT_ONCE), self.rows])

    def _times(self, start: int, stop: int) -> Words:
        return np.fromfile(self.file, np.int64, stop - start, offset=8 * start)

    def _cut_at(self, rank: int, earliest: int, latest: int) -> tuple[int, int]:
        """The row that has `rank` rows before it. Each pass narrows its time to one bin of a histogram."""
        while earliest < latest:
            shift = max((latest - earliest).bit_length() - _HISTOGRAM_BINS.bit_length() + 1, 0)
            counts = np.zeros(_HISTOGRAM_BINS, np.int64)
            for stretch in self._stretches():
                times = self._times(*stretch)
                within = times[(times >= earliest) & (times <= latest)]
                counts += np.bincount((within - earliest) >> shift, minlength=_HISTOGRAM_BINS)
            found = int(np.searchsorted(np.cumsum(counts), rank, "right"))
            rank -= int(counts[:found].sum())
            earliest += found << shift
            latest = min(latest, earliest + (1 << shift) - 1)
        for start, stop in self._stretches():
            ties = np.flatnonzero(self._times(start, stop) == earliest)
            if rank < len(ties):
                return earliest, start + int(ties[rank])
            rank -= len(ties)
        raise AssertionError("the histogram counted that row")


def require_rows(splits: dict[str, Any], wanted: list[str], span: tuple[int, int]) -> None:
    for name in wanted:
        if name not in splits:
            raise UsageError(
                f"the split leaves no rows for {name}: the log's times are from {as_iso(span[0])} to "
                f"{as_iso(span[1])}. Give dates within those, or shares such as 8:1:1."
            )
