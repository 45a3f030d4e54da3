"""Alerts about a stretch of periods: its volume, its click rate, or a column's missing values or unit."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.alert import Alert, named, percent
from ctrlab.analysis.changes import Episode, episodes, steadied
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.periods import is_whole
from ctrlab.analysis.tallies import Counts, NumberTally, Tally
from ctrlab.store.vocab import MISSING

# The least changes that are worth an alert.
_VOLUME_FACTOR = 1.8  # more than a weekend's
_CLICK_RATE_FACTOR = 1.08
_UNIT_FACTOR = 1.5  # a mile is 1.6 kilometres
_MISSING_POINTS = 0.05
_MISSING_ANGLE = 0.2  # from 3% to 7%, or from 45% to 55%

_SERIOUS_CLICK_RATE_FACTOR = 1.25
_ROWS_ALIKE = 1.3  # a user's clicks go together, so this many rows tell as much as one would alone
_FEWEST_VALUES = 30  # that a period has, or should have had
_DATE = re.compile(r"(?<!\d)(20\d\d)[-_/]?(\d\d)[-_/]?(\d\d)(?!\d)")


def pooled(counts: Counts, totals: Counts, episode: Episode) -> tuple[float, float]:
    """A share during the episode, and in its usual periods."""
    during = counts[episode.during].sum() / totals[episode.during].sum()
    return during, counts[episode.usual].sum() / totals[episode.usual].sum()


def against(episode: Episode, usual: str) -> str:
    return f"against {usual} {'before' if episode.usual[0] < episode.start else 'afterwards'}"


def _runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The start and stop of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


def volume_alerts(counted: Counted, explained: set[int | None]) -> Iterator[Alert]:
    """`explained` are the periods in which repeated rows begin, which are no new traffic."""
    periods = counted.periods
    if not isinstance(periods.by, str):
        return  # equal runs of rows
    for start, stop in _runs(periods.sizes == 0):
        if periods.clock or is_whole(counted.store):  # a split may pass over a file
            yield Alert(None, start, "gap", True, f"The log has no rows {periods.phrase(start, stop)}.")
    if not periods.clock:
        yield from _missing_dates(periods.names)
    if len(periods) < 4 or not (periods.clock or is_whole(counted.store)):
        return
    sizes = np.where(periods.sizes > 0, periods.sizes, np.nan)
    if sizes[-1] < np.nanmin(sizes[:-1]) and _is_cut_by_size(counted):
        sizes[-1] = np.nan
    for episode in episodes(np.log(sizes), 1 / sizes, math.log(_VOLUME_FACTOR)):
        if episode.is_higher and episode.start in explained:
            continue
        usual = np.median(sizes[episode.usual])
        odd = episode.start + np.flatnonzero(np.abs(np.log(sizes[episode.during] / usual)) >= math.log(_VOLUME_FACTOR))
        if not len(odd):
            continue
        start = int(odd[0])  # the episode may have taken in a weekend
        stop = int(odd[-1]) + 1
        each = f" a {periods.by}" if stop - start > 1 else ""
        cause = "Traffic rose, or another source was added" if episode.is_higher else "Rows may have been lost"
        message = (
            f"The log has {np.median(sizes[odd]):,.0f} rows{each} {periods.phrase(start, stop)}, "
            f"{against(episode, f'about {usual:,.0f}')}. {cause}."
        )
        yield Alert(None, start, "volume", not episode.is_higher, message)


def _is_cut_by_size(counted: Counted) -> bool:
    """Then the last file is what was left over. Days with the same number of rows are not."""
    sizes = counted.periods.sizes[:-1]
    return sizes.min() > 0.98 * sizes.max() and not _dates(counted.periods.names)


def _dates(names: list[str]) -> list[date]:
    """The one in each name, or none if any name lacks one."""
    found = [_DATE.search(name) for name in names]
    with suppress(ValueError):
        return [date(*map(int, match.groups())) for match in found if match] if all(found) else []
    return []


def _missing_dates(names: list[str]) -> Iterator[Alert]:
    """A day without a file is no period, but the files' names can show it."""
    dates = _dates(names)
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


def click_rate_alerts(counted: Counted) -> Iterator[Alert]:
    if not counted.store.labelled:
        return
    clicks = counted.clicks
    sizes = counted.periods.sizes
    rate = clicks.sum() / sizes.sum()
    if rate in (0, 1):
        if sizes.sum() >= _FEWEST_VALUES:
            finding = "Every row is a click" if rate else "No row is a click"
            yield Alert(None, None, "constant", True, f"{finding}, so there is nothing to learn. Check the label.")
        return
    rarer = min(rate, 1 - rate)
    least = 2 * (math.asin(math.sqrt(rarer * _CLICK_RATE_FACTOR)) - math.asin(math.sqrt(rarer)))
    for episode in episodes(*steadied(clicks / _ROWS_ALIKE, sizes / _ROWS_ALIKE), least):
        during, usual = pooled(clicks, sizes, episode)
        if abs(during - usual) < (_CLICK_RATE_FACTOR - 1) * min(during, usual, 1 - during, 1 - usual):
            continue
        verb = "is" if not episode.start else "rises to" if episode.is_higher else "falls to"
        is_serious = max(during, usual) >= _SERIOUS_CLICK_RATE_FACTOR * min(during, usual)
        message = (
            f"The click rate {verb} {100 * during:.3g}% "
            f"{counted.periods.phrase(episode.start, episode.stop)}, {against(episode, f'{100 * usual:.3g}%')}. "
            "Either the traffic or the logging of clicks changed, and a model trained on the other rows will be off."
        )
        yield Alert(None, episode.start, "click_rate", bool(is_serious), message)


def missing_alerts(counted: Counted, tally: Tally) -> Iterator[Alert]:
    periods = counted.periods
    missing = tally.classes[:, MISSING]
    sizes = periods.sizes.copy()
    name = named(tally.name)
    for start, stop in _absences(sizes - missing, sizes):
        sizes[start:stop] = 0  # so that the same cause is no jump as well
        if start:
            message = f"{name} vanishes: it is empty {periods.phrase(start, stop)}, and was filled in before."
            yield Alert(tally.name, start, "vanishes", True, f"{message} Its source may have broken.")
        else:
            first = int(np.argmax(periods.sizes - missing > 0.01 * (periods.sizes - missing).max()))
            message = f"{name} first appears {periods.phrase(first, first + 1)}, and is empty before that."
            yield Alert(tally.name, first, "appears", True, f"{message} A model may take it for a sign of the date.")
    for episode in episodes(*steadied(missing, sizes), _MISSING_ANGLE, len(counted.tallies), faults_rise=True):
        during, usual = pooled(missing * (sizes > 0), sizes, episode)
        if abs(during - usual) >= _MISSING_POINTS:
            message = (
                f"{name} is missing in {percent(during)} of the rows {periods.phrase(episode.start, episode.stop)}, "
                f"{against(episode, percent(usual))}. Its source may have {'broken' if during > usual else 'changed'}."
            )
            yield Alert(tally.name, episode.start, "missing", bool(during > usual), message)


def _absences(filled: Counts, sizes: Counts) -> list[list[int]]:
    """The runs of periods that lack the column, each with any period beside it that lacks a part of it."""
    shares = filled / np.maximum(sizes, 1)
    is_present = shares > 0.002 * shares.max()
    if not is_present.any():
        return []
    usual = np.median(shares[is_present])
    expected = usual * sizes
    runs = [[start, stop] for start, stop in _runs(~is_present) if expected[start:stop].sum() >= _FEWEST_VALUES]
    if len(runs) > 3 or usual < 0.005:
        return []  # it comes and goes by nature
    is_partial = is_present & (expected - filled > np.maximum(0.03 * expected, 5 * np.sqrt(expected * (1 - usual))))
    is_partial &= usual - shares > 5 * np.median(np.abs(shares[is_present] - usual))
    is_partial = np.append(is_partial, False)  # for both ends
    return [[start - int(is_partial[start - 1]), stop + int(is_partial[stop])] for start, stop in runs]


def stuck_alerts(counted: Counted, tally: NumberTally) -> Iterator[Alert]:
    """A broken source often gives a default, such as 0, where it should give nothing."""
    least, most, _ = tally.extremes.T
    filled = tally.classes[:, MISSING + 1 :]
    counts = filled.sum(axis=1)
    is_stuck = (least == most) & (counts >= _FEWEST_VALUES)
    varied = filled[least < most]
    runs = _runs(is_stuck)
    if not 1 <= len(runs) <= 3 or len(set(least[is_stuck])) > 1 or np.count_nonzero(varied.sum(axis=0)) < 3:
        return  # such as a date, or a flag for the weekend
    unusual_share = np.median(1 - varied.max(axis=1) / varied.sum(axis=1))
    for start, stop in runs:
        if unusual_share * counts[start:stop].sum() >= _FEWEST_VALUES:
            message = (
                f"{named(tally.name)} has no value but {least[start]:g} {counted.periods.phrase(start, stop)}, and "
                f"varies {'before' if start else 'afterwards'}. That may be a default, given when its source is broken."
            )
            yield Alert(tally.name, start, "vanishes", True, message)


def unit_alerts(counted: Counted, tally: NumberTally) -> Iterator[Alert]:
    """A change of unit multiplies every value, so it moves the mean of their logarithms, which outliers hardly do."""
    least, most, _ = tally.extremes.T
    if np.count_nonzero(least == most) > np.count_nonzero(least < most):
        return  # such as the day of the month
    count, total, squares = tally.log_sums.T
    count = np.where(count >= _FEWEST_VALUES, count, np.nan)
    means = total / count
    variances = np.maximum(squares / count - means**2, 0) / count
    for episode in episodes(means, variances, math.log(_UNIT_FACTOR), len(counted.numbers)):
        during = means[episode.during]
        shift = np.nanmedian(during[1:] if np.isfinite(during[2:]).any() else during) - np.median(means[episode.usual])
        if abs(shift) >= math.log(_UNIT_FACTOR):
            factor = float(f"{math.exp(abs(shift)):.2g}")
            when = counted.periods.phrase(episode.start, episode.stop)
            message = (
                f"{named(tally.name)} is about {factor:,.7g} times {'larger' if shift > 0 else 'smaller'} {when} than "
                f"{'before' if episode.start else 'afterwards'}, as if its unit had changed. "
                "A model will misread those values."
            )
            yield Alert(tally.name, episode.start, "unit", True, message)
