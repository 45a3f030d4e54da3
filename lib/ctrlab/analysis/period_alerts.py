"""Alerts about a column in a stretch of periods: it is missing or stuck, or its unit or its lists' length changes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctrlab.analysis.alert import FEWEST_ROWS, MOST_CATEGORIES, Alert, named, percent
from ctrlab.analysis.changes import Flags, Floats, against, pooled, runs_of
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.tallies import Counts, NumberTally, Tally, TokenTally
from ctrlab.store.vocab import MISSING, UNKNOWN

# The least changes that are worth an alert.
_UNIT_FACTOR = 1.5  # a mile is 1.6 kilometres
_LENGTH_FACTOR = 1.5
_WEIGHT_FACTOR = 3
_MISSING_POINTS = 0.05
_MISSING_ANGLE = 0.2  # from 3% to 7%, or from 45% to 55%

_FEWEST_VALUES = 30  # that a period has, or should have had
_FEWEST_IDS = 50  # in a usual period
_COVERAGE_MARGIN = 0.15  # of a day
_COVERAGE_BOUNDS = (0.25, 0.9)  # less of a day never shows a stuck value, and more always does


class Stuck(NamedTuple):
    start: int  # periods
    stop: int
    alert: Alert


def missing_alerts(counted: Counted, tally: Tally, is_stuck: Flags) -> Iterator[Alert]:
    periods = counted.periods
    missing = tally.classes[:, MISSING] * periods.are_dated
    sizes = periods.sizes * periods.are_dated
    filled = sizes - missing
    name = named(tally.name)
    for start, stop in _absences(filled, sizes):
        sizes[start:stop] = 0  # so that the same cause is no jump as well
        if start:
            message = f"{name} vanishes: it is empty {periods.phrase(start, stop)}, and was filled in before."
            yield Alert(tally.name, start, "vanishes", True, f"{message} Its source may have broken.")
        else:
            first = int(np.argmax(filled > 0.01 * filled.max()))
            message = f"{name} first appears {periods.onset(first)}, and is empty before that."
            yield Alert(tally.name, first, "appears", True, f"{message} A model may take it for a sign of the date.")
    state = "empty" if isinstance(tally, ListTally) else "missing"
    sizes[is_stuck] = 0  # a default replaces missing values too
    missing = missing * (sizes > 0)
    for episode in periods.share_episodes(missing, sizes, _MISSING_ANGLE, tests=len(counted.tallies), faults_rise=True):
        during, usual = pooled(missing, sizes, episode)
        if abs(during - usual) >= _MISSING_POINTS:
            message = (
                f"{name} is {state} in {percent(during)} of the rows {periods.phrase(episode.start, episode.stop)}, "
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
    runs = [[start, stop] for start, stop in runs_of(~is_present) if expected[start:stop].sum() >= _FEWEST_VALUES]
    if len(runs) > 3 or usual < 0.005:
        return []  # it comes and goes by nature
    is_partial = is_present & (expected - filled > np.maximum(0.03 * expected, 5 * np.sqrt(expected * (1 - usual))))
    is_partial &= usual - shares > 5 * np.median(np.abs(shares[is_present] - usual))
    is_partial = np.append(is_partial, False)  # for both ends
    return [[start - int(is_partial[start - 1]), stop + int(is_partial[stop])] for start, stop in runs]


def stuck_numbers(counted: Counted, tally: NumberTally) -> Iterator[Stuck]:
    """A broken source often gives a default, such as 0, where it should give nothing."""
    least, most, _ = tally.extremes.T
    filled = tally.classes[:, MISSING + 1 :]
    counts = filled.sum(axis=1)
    varied = filled[least < most]
    if np.count_nonzero(varied.sum(axis=0)) < 3:
        return  # such as a flag for the weekend
    is_stuck = (least == most) & _can_vary(counted, filled, varied)
    runs = runs_of(is_stuck)
    if not 1 <= len(runs) <= 3 or len(set(least[is_stuck])) > 1:
        return  # such as a date
    unusual_share = np.median(1 - varied.max(axis=1) / varied.sum(axis=1))
    for start, stop in runs:
        if unusual_share * counts[start:stop].sum() >= _FEWEST_VALUES:
            message = (
                f"{named(tally.name)} has no value but {least[start]:g} {counted.periods.phrase(start, stop)}, and "
                f"varies {'before' if start else 'afterwards'}. That may be a default, given when its source is broken."
            )
            yield Stuck(start, stop, Alert(tally.name, start, "vanishes", True, message))


def stuck_tokens(counted: Counted, tally: TokenTally) -> Iterator[Stuck]:
    """A column that begins with one token may simply have grown."""
    filled = tally.classes[:, UNKNOWN:]
    counts = filled.sum(axis=1)
    varied = filled[tally.distinct > 1]
    if len(varied) < 2:
        return
    is_stuck = (tally.distinct == 1) & (tally.classes[:, UNKNOWN] == 0) & _can_vary(counted, filled, varied)
    runs = runs_of(is_stuck)
    if not 1 <= len(runs) <= 3 or len(set(filled[is_stuck].argmax(axis=1))) > 1:
        return
    if tally.new.sum() > MOST_CATEGORIES and np.median(tally.distinct[counts > 0]) < _FEWEST_IDS:
        return  # a quiet day may have one user
    unusual_share = np.median(1 - varied[:, 1:-1].max(axis=1, initial=0) / varied.sum(axis=1))
    for start, stop in runs:
        if (tally.distinct[:start] > 1).sum() >= 2 and unusual_share * counts[start:stop].sum() >= 3 * _FEWEST_VALUES:
            message = (
                f"{named(tally.name)} has only one value {counted.periods.phrase(start, stop)}, and varies before. "
                "That may be a default, given when its source is broken."
            )
            yield Stuck(start, stop, Alert(tally.name, start, "vanishes", True, message))


def _can_vary(counted: Counted, filled: Counts, varied: Counts) -> Flags:
    """Which periods are long enough to show a second value. Both tables count rows by period and class.

    A column such as am or pm has one value in a log's last morning. So a part of a day must be clearly longer than the
    share that its value has in the `varied` periods.
    """
    has_values = filled.sum(axis=1) >= _FEWEST_VALUES
    clock = counted.periods.clock
    if not clock:
        return has_values
    usual_shares = varied.sum(axis=0) / varied.sum()
    least_coverage = usual_shares[filled.argmax(axis=1)] + _COVERAGE_MARGIN
    return has_values & (clock.coverage > least_coverage.clip(*_COVERAGE_BOUNDS))


def weight_alerts(counted: Counted) -> Iterator[Alert]:
    """A new rate of sampling changes the mean weight too, but leaves the sum."""
    name = counted.store.description.weight
    sums = counted.labels.totals
    if not name or not sums.any():
        return
    sizes = np.where(counted.periods.sizes >= FEWEST_ROWS, counted.periods.sizes, np.nan)
    least = math.log(_WEIGHT_FACTOR)
    floor = sums.max() * 1e-9  # for a logarithm
    clock = counted.periods.clock
    of_whole_periods = np.maximum(sums / clock.coverage.clip(0.01) if clock else sums, floor)
    is_serious = not counted.periods.are_cut_by_size  # or else their rows cannot show the sampling
    cause = "the number of rows does not make up for it" if is_serious else "only new sampling would justify that"
    for episode in counted.periods.episodes(np.log(np.maximum(sums, floor) / sizes), 4 / sizes, least):
        during, usual = pooled(sums, counted.periods.sizes, episode)
        of_means = math.log(max(during / max(usual, floor), 1e-9))
        of_sums = math.log(np.median(of_whole_periods[episode.during]) / np.median(of_whole_periods[episode.usual]))
        if abs(of_means) >= least and of_sums / of_means > 0.75:
            message = (
                f"The weight {named(name)} is {during:.3g} on average "
                f"{counted.periods.phrase(episode.start, episode.stop)}, {against(episode, f'{usual:.3g}')}, and "
                f"{cause}. Training counts those rows accordingly."
            )
            yield Alert(name, episode.start, "unit", is_serious, message)


def _means(sums: Floats) -> tuple[Floats, Floats]:
    """With their variances, from each period's sums of the powers 0, 1 and 2."""
    count, total, squares = sums.T
    count = np.where(count >= _FEWEST_VALUES, count, np.nan)
    means = total / count
    return means, np.maximum(squares / count - means**2, 0) / count


def length_alerts(counted: Counted, tally: ListTally) -> Iterator[Alert]:
    means, variances = _means(tally.length_sums)
    least = math.log(_LENGTH_FACTOR)
    for episode in counted.periods.episodes(np.log(means), variances / means**2, least, len(counted.lists)):
        during, usual = pooled(tally.length_sums[:, 1], tally.length_sums[:, 0], episode)
        if abs(math.log(during / usual)) >= least:
            message = (
                f"The lists of {named(tally.name)} have {during:.3g} items on average "
                f"{counted.periods.phrase(episode.start, episode.stop)}, {against(episode, f'{usual:.3g}')}. "
                "Their source, their limit or their separator may have changed."
            )
            yield Alert(tally.name, episode.start, "length", bool(during < usual), message)


def unit_alerts(counted: Counted, tally: NumberTally) -> Iterator[Alert]:
    """A change of unit multiplies every value, so it moves the mean of their logarithms, which outliers hardly do."""
    least, most, _ = tally.extremes.T
    if np.count_nonzero(least == most) > np.count_nonzero(least < most):
        return  # such as the day of the month
    means, variances = _means(tally.log_sums)
    for episode in counted.periods.episodes(means, variances, math.log(_UNIT_FACTOR), len(counted.numbers)):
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
