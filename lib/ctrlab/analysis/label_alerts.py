"""Alerts about the labels: one has a single class, its rate jumps, or it repeats another."""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from ctrlab.analysis.alert import Alert, named
from ctrlab.analysis.changes import Episode, against, apart_from, pooled
from ctrlab.analysis.counting import Counted

_FACTOR = 1.08  # the least change of a rate that is worth an alert
_SERIOUS_FACTOR = 1.25
_ROWS_ALIKE = 1.3  # a user's clicks go together, so this many rows tell as much as one would alone
_FEWEST_ROWS = 30
_CHANCE = 1e-4  # that unrelated labels would be equal in every row


def label_alerts(counted: Counted) -> list[Alert]:
    names = counted.store.label_names
    if not names:
        return []
    alerts = list(_rate_alerts(counted, 0))
    # A later label tends to move with the first, and may be slower to show it.
    of_first = [alert.period or 0 for alert in alerts]
    reach = 24 if counted.periods.by == "hour" else 1
    for label in range(1, len(names)):
        for alert in _rate_alerts(counted, label):
            if alert.period is None or all(abs(alert.period - period) > reach for period in of_first):
                alerts.append(alert)
        alerts += _duplicate(counted, label)
    return alerts


def _rate_alerts(counted: Counted, label: int) -> Iterator[Alert]:
    """Those of the first label concern the whole log, and so name no column."""
    column = counted.store.label_names[label] if label else None
    ones = counted.labels.ones(label)
    totals = counted.labels.totals
    if not 0 < ones.sum() < totals.sum():
        if len(counted.store) >= _FEWEST_ROWS:
            yield _one_class(counted, column, bool(ones.any()))
        return
    subject = "The weighted" if counted.is_weighted else "The"
    subject += f" rate of {named(column)}" if column else " click rate"
    for episode in _jumps(counted, label):
        during, usual = pooled(ones, totals, episode)
        verb = "is" if not episode.start else "rises to" if episode.is_higher else "falls to"
        is_serious = max(during, usual) >= _SERIOUS_FACTOR * min(during, usual)
        message = (
            f"{subject} {verb} {100 * during:.3g}% {counted.periods.phrase(episode.start, episode.stop)}, "
            f"{against(episode, f'{100 * usual:.3g}%')}. Either the traffic or the logging of "
            f"{'that label' if column else 'clicks'} changed, and a model trained on the other rows will be off."
        )
        yield Alert(column, episode.start, "click_rate", bool(is_serious), message)


def _jumps(counted: Counted, label: int) -> list[Episode]:
    """Of the weighted rate. Weights blur it, so a jump of the plain rate counts too where it shows in both."""
    ones = counted.labels.ones(label)
    totals = counted.labels.totals
    unit = counted.labels.weight_of_a_row(label)
    views: list[tuple[NDArray[Any], NDArray[Any]]] = [(ones / unit, totals / unit)]
    if counted.is_weighted:
        views.append((counted.labels.rows_with[:, label] * (totals > 0), counted.periods.sizes * (totals > 0)))
    found: list[Episode] = []
    for counts, rows in views:
        rarer = min(counts.sum(), rows.sum() - counts.sum()) / rows.sum()
        least = 2 * (math.asin(math.sqrt(rarer * _FACTOR)) - math.asin(math.sqrt(rarer)))
        jumps = counted.periods.share_episodes(counts / _ROWS_ALIKE, rows / _ROWS_ALIKE, least, daily_swing=2 * least)
        found += apart_from(found, [episode for episode in jumps if _is_large(episode, *pooled(ones, totals, episode))])
    return found


def _is_large(episode: Episode, during: float, usual: float) -> bool:
    change = during - usual if episode.is_higher else usual - during
    return change >= (_FACTOR - 1) * min(during, usual, 1 - during, 1 - usual)


def _one_class(counted: Counted, column: str | None, has_ones: bool) -> Alert:
    rows = "row that weighs more than 0" if counted.is_weighted else "row"
    if column:
        message = f"The label {named(column)} is {has_ones:d} in every {rows}, so there is nothing to learn of it."
        return Alert(column, None, "constant", False, message)
    message = f"{'Every' if has_ones else 'No'} {rows} is a click, so there is nothing to learn. Check the label."
    return Alert(None, None, "constant", True, message)


def _duplicate(counted: Counted, label: int) -> Iterator[Alert]:
    """A label that only implies the first, as a purchase does a click, is no fault."""
    names = counted.store.label_names
    (neither, second_alone), (first_alone, both) = counted.labels.together[label].tolist()
    if not first_alone and not second_alone and neither and (both / len(counted.store)) ** both <= _CHANCE:
        equality = f"The label {named(names[label])} equals {named(names[0])} in every row"
        yield Alert(names[label], None, "duplicate", False, f"{equality}, so it adds nothing. Leave one of them out.")
