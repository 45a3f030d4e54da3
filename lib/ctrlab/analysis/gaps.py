"""Finding the hours in which a log has no rows, or almost none, and should have had many.

They are looked for by the hour even where a period is a day, which would hide a short outage. Hours are no gap if the
log rests then every day or every week, or has so few rows, or has them in such bursts, that chance explains it.
"""

from dataclasses import dataclass

import numpy as np

from ctrlab.analysis.changes import Flags, Floats, runs_of
from ctrlab.analysis.tallies import Counts

_DAY = 24
_WEEK = 7 * _DAY
_NEAR = 3 * _DAY  # the hours on each side that show what to expect
_FEWEST_BURSTS = 15  # that a gap should have had
_LARGEST_BURST = 100  # rows
_TRICKLE = 0.1  # of an hour's usual rows
_THIN = 0.35  # likewise, for an hour between the pieces of a trickle
_THIN_TOGETHER = 0.18  # likewise, for all those hours; a weekend has more
_MANY_RUNS = 10  # of empty hours, from which on they are the log's nature


@dataclass(frozen=True)
class Gap:
    start: int  # hours from the log's first
    stop: int
    rows: float  # that it should have had


def find_gaps(rows_by_hour: Counts) -> list[Gap]:
    gaps = [_gap(rows_by_hour, start, stop) for start, stop in runs_of(_are_empty(rows_by_hour))]
    expected = [gap.rows for gap in gaps if gap.rows]
    fewest = _FEWEST_BURSTS * burst_size(rows_by_hour)
    if len(expected) >= _MANY_RUNS:
        fewest = max(fewest, min(8 * float(np.quantile(expected, 0.75)), _FEWEST_BURSTS * _LARGEST_BURST))
    return [gap for gap in gaps if gap.rows >= fewest and not _comes_weekly(rows_by_hour, gap)]


def joined_gaps(rows: Counts, gaps: list[Gap]) -> list[Gap]:
    """Chance lifts some hours of a long trickle over the bar, and so cuts it into pieces that have one cause."""
    usual = _on_the_nearest_days(rows)
    for start, stop in runs_of((rows < _THIN * usual) | (rows == 0)):
        pieces = [gap for gap in gaps if start <= gap.start and gap.stop <= stop]
        rest = start + np.flatnonzero(rows[start:stop] >= _TRICKLE * usual[start:stop])
        if len(pieces) > 1 and rows[rest].sum() < _THIN_TOGETHER * usual[rest].sum():
            whole = Gap(start, stop, float(np.nansum(usual[start:stop])))
            gaps = [*(gap for gap in gaps if gap not in pieces), whole]
    return gaps


def _are_empty(rows: Counts) -> Flags:
    """Or nearly so. The last hour may be cut, and a log begins with a trickle if some of its rows arrived late."""
    usual = _on_the_nearest_days(rows)
    is_trickle = (rows < _TRICKLE * usual) & (usual >= 3 * _FEWEST_BURSTS * burst_size(rows))
    is_empty: Flags = (rows == 0) | is_trickle
    is_empty[-1] = False
    is_empty[: is_empty.argmin()] = False
    return is_empty


def _on_the_nearest_days(rows: Counts) -> Floats:
    """The fewer rows of the same hour on two other days, since one may have had a rush."""
    padded = np.pad(rows.astype(float), 2 * _DAY, constant_values=np.nan)
    earlier, before, _, after, later = (padded[day * _DAY :][: len(rows)] for day in range(5))
    one = np.where(np.isnan(before), later, before)
    other = np.where(np.isnan(after), earlier, after)
    fewer = np.fmin(one, other)
    has_a_single_day = np.isnan(one) | np.isnan(other)
    return np.where(has_a_single_day, np.minimum(fewer, np.median(rows)), fewer)


def burst_size(rows: Counts) -> float:
    """About how many rows come together, as those of a visit do, by how much neighbouring counts differ."""
    before, after = rows[:-1], rows[1:]
    both = (before > 0) & (after > 0)
    if not both.any():
        return 1.0
    squares = (after - before)[both] ** 2.0 / (after + before)[both]
    return float(np.clip(np.median(squares) / 0.455, 1, _LARGEST_BURST))  # the median of a normal's square


def _gap(rows: Counts, start: int, stop: int) -> Gap:
    """By the same hours of the days before or after it, whichever had fewer rows. Its ends may have had none."""
    phases = np.arange(start, stop) % _DAY
    sides = [_usual_day(rows, max(start - _NEAR, 0), start)[phases], _usual_day(rows, stop, stop + _NEAR)[phases]]
    beside = min(rows[start - 1], rows[stop])
    one, other = (np.nan_to_num(np.where(np.isnan(side), np.fmin(*sides), side), nan=beside) for side in sides)
    busy = np.flatnonzero(one + other)
    if not len(busy):
        return Gap(start, stop, 0)
    return Gap(start + int(busy[0]), start + int(busy[-1]) + 1, float(min(one.sum(), other.sum())))


def _usual_day(rows: Counts, start: int, stop: int) -> Floats:
    """The mean of each hour of the day among these, and NaN for one that is not among them."""
    phases = np.arange(start, min(stop, len(rows))) % _DAY
    days = np.bincount(phases, minlength=_DAY)
    return np.bincount(phases, rows[start:stop], _DAY) / np.where(days, days, np.nan)


def _comes_weekly(rows: Counts, gap: Gap) -> bool:
    """An hour's leeway is for the change to summer time."""
    leeway = int(gap.stop - gap.start > 2)
    firsts = [first for first in (gap.start - _WEEK, gap.start + _WEEK) if gap.start - gap.stop < first < len(rows)]
    others = [rows[max(first + leeway, 0) : first + gap.stop - gap.start - leeway] for first in firsts]
    usual = gap.rows / (gap.stop - gap.start)
    are_quiet = [other.mean() < usual / 10 for other in others if len(other)]
    return bool(are_quiet) and all(are_quiet) and gap.stop - gap.start < _WEEK / 2
