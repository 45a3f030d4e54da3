"""Alerts about how many rows a log has: gaps, jumps, and rows whose times lie far from all the others."""

import math
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import pairwise

import numpy as np

from ctrlab.analysis.alert import Alert, counted_rows
from ctrlab.analysis.changes import Episode, Floats, against, episodes, known_cycle, runs_of
from ctrlab.analysis.clock import Clock
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.gaps import burst_size, joined_gaps
from ctrlab.analysis.periods import is_whole

_FACTOR = 1.8  # the least that is worth an alert, and more than most weekends'
_WEEKEND_FACTOR = 5  # the most that a weekend explains, where the log has too few to show its own
_FEWEST_ROWS = 30  # in a period, on the fuller side of a jump; fewer come in bursts of one visit
_MOST_GAPS = 3  # to name one by one
_SERIOUS_STRAYS = 0.005


def volume_alerts(counted: Counted, explained: set[int | None]) -> Iterator[Alert]:
    """`explained` are the periods in which repeated rows begin, which are no new traffic."""
    periods = counted.periods
    sizes = np.where(periods.sizes > 0, periods.sizes, np.nan)
    if clock := periods.clock:
        yield from _gaps(clock)
        yield from _strays(counted, clock)
        sizes[clock.coverage < 0.9] = np.nan
    elif periods.by == "file":
        yield from _missing_dates(periods.dates)
        if not is_whole(counted.store):
            return  # a view may pass over a file
        for start, stop in runs_of(periods.sizes == 0):
            yield Alert(None, start, "gap", True, f"The log has no rows {periods.phrase(start, stop)}.")
        if len(periods) >= 4 and sizes[-1] == np.nanmin(sizes) and periods.are_cut_by_size:
            sizes[-1] = np.nan
    if isinstance(periods.by, str) and len(periods) >= 4:
        for alert in _jumps(counted, sizes):
            if alert.serious or alert.period not in explained:
                yield alert


def _gaps(clock: Clock) -> Iterator[Alert]:
    largest = sorted(joined_gaps(clock.rows_by_hour, clock.gaps), key=lambda gap: -gap.rows)
    others = largest[1:] if len(largest) > _MOST_GAPS else []
    for gap in largest[: len(largest) - len(others)]:
        almost = "almost " if clock.rows_by_hour[gap.start : gap.stop].any() else ""
        message = (
            f"The log has {almost}no rows {clock.phrase_of_hours(gap.start, gap.stop)}, "
            f"where about {float(f'{gap.rows:.2g}'):,.0f} would be usual."
        )
        if others:
            message += f" It has {len(others):,} smaller gaps too."
        yield Alert(None, clock.period_of_hour(gap.start), "gap", True, message)


def _strays(counted: Counted, clock: Clock) -> Iterator[Alert]:
    ends = zip((0, len(clock) - 1), clock.has_strays, (clock.earliest, clock.latest), ("back", "ahead"), strict=True)
    for period, has_strays, time, way in ends:
        if has_strays:
            rows = int(counted.periods.sizes[period])
            message = (
                f"The time of {counted_rows(rows)} lies far from that of all the others, as far {way} as "
                f"{np.datetime64(time, 'us').astype('datetime64[D]')}. It may be a default, or in another unit, "
                "and a split by date will misplace such rows."
            )
            yield Alert(None, period, "stray_times", rows >= _SERIOUS_STRAYS * len(counted.store), message)


def _jumps(counted: Counted, sizes: Floats) -> Iterator[Alert]:
    """`sizes` is NaN for the periods to pass over."""
    periods = counted.periods
    clock = periods.clock
    variances = (burst_size(clock.rows_by_hour) if clock else 1) / sizes
    cycle = np.exp(known_cycle(np.log(sizes), variances, periods.cycles))
    levels = sizes / cycle
    for episode in episodes(np.log(levels), variances, math.log(_FACTOR)):
        usual = np.median(levels[episode.usual])
        odd = episode.start + np.flatnonzero(np.abs(np.log(levels[episode.during] / usual)) >= math.log(_FACTOR))
        if not len(odd) or _is_sampled_otherwise(counted, episode, cycle):
            continue
        if max(np.median(sizes[odd]), usual * np.median(cycle[odd])) < _FEWEST_ROWS:
            continue
        start = int(odd[0])  # the episode may have taken in a weekend
        stop = int(odd[-1]) + 1
        if clock and _is_the_week(clock, levels, start, stop):
            continue
        each = "" if stop - start == 1 else " an hour" if periods.by == "hour" else f" a {periods.by}"
        cause = "Traffic rose, or another source was added" if episode.is_higher else "Rows may have been lost"
        message = (
            f"The log has {counted_rows(round(np.median(sizes[odd])))}{each} {periods.phrase(start, stop)}, "
            f"{against(episode, f'about {usual * np.median(cycle[odd]):,.0f}')}. {cause}."
        )
        yield Alert(None, start, "volume", not episode.is_higher, message)


def _is_sampled_otherwise(counted: Counted, episode: Episode, cycle: Floats) -> bool:
    """Whether the rows' weights make up for their number."""
    weights = counted.labels.totals / cycle
    during = weights[episode.during][counted.periods.sizes[episode.during] > 0]
    usual = np.median(weights[episode.usual])
    return bool(counted.is_weighted and (during < 1.4 * usual).all() and (usual < 1.4 * during).all())


def _is_the_week(clock: Clock, levels: Floats, start: int, stop: int) -> bool:
    """Whether these periods are a weekend like the log's others, or the working days beside such a weekend."""
    weekend = clock.weekend_shares()
    is_weekend = (weekend > 0) & (weekend == weekend[np.isfinite(levels)].max()) & np.isfinite(levels)
    is_working = (weekend == 0) & np.isfinite(levels)
    if not is_weekend.any() or not is_working.any():
        return False
    is_during = np.zeros(len(levels), bool)
    is_during[start:stop] = True
    own, other = (is_weekend, is_working) if (is_weekend & is_during).any() else (is_working, is_weekend)
    if (other & is_during).any():
        return False
    level = np.median(levels[is_during & np.isfinite(levels)])
    rest = levels[own & ~is_during]
    if len(rest):
        return bool(abs(math.log(level / np.median(rest))) < math.log(_FACTOR) / 2)
    return bool(abs(math.log(level / np.median(levels[other]))) < math.log(_WEEKEND_FACTOR))


def _missing_dates(dates: list[date]) -> Iterator[Alert]:
    """A day without a file is no period, but the files' names can show it."""
    steps = [(later - earlier).days for earlier, later in pairwise(dates)]
    gaps = [period for period, days in enumerate(steps, 1) if days > 1]
    weekdays = [dates[period].weekday() for period in gaps]
    if min(steps, default=0) < 0 or 2 * len(gaps) > steps.count(1):
        return  # not a daily log
    for period in gaps:
        if weekdays.count(dates[period].weekday()) > 1 and len(set(weekdays)) == 1:
            continue  # it rests each week
        first = dates[period - 1] + timedelta(1)
        last = dates[period] - timedelta(1)
        days = first if first == last else f"{first} to {last}"
        yield Alert(None, period, "gap", True, f"The log has no rows for {days}, by the dates in its files' names.")
