"""Telling rows that were logged twice from rows that are alike by chance, as they are in any log with few columns."""

import math

import numpy as np

from ctrlab.analysis.alert import Alert, percent
from ctrlab.analysis.changes import episodes, steadied
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.period_alerts import pooled
from ctrlab.store.vocab import RESERVED

_FEWEST = 10  # rows
_LEAST_ANGLE = 0.04  # from none to 0.04%
_SERIOUS_SHARE = 0.005
_HARM = "They were probably logged twice, and count double in training."


def repeat_alerts(counted: Counted, has_leak: bool) -> list[Alert]:
    repeated = counted.repeats.rows
    if repeated.sum() < _FEWEST:
        return []
    if alerts := _jumps(counted):
        return alerts
    share = repeated.sum() / len(counted.store)
    is_proved = _has_witness(counted) or (not has_leak and _labels_agree(counted))
    if not is_proved and not (share >= _SERIOUS_SHARE and _is_beyond_chance(counted)):
        return []
    first, last = np.flatnonzero(repeated)[[0, -1]].tolist()
    is_confined = last - first < len(repeated) // 2
    where = counted.periods.phrase(first, last + 1) if is_confined else f"({percent(share)} of the log)"
    harm = _HARM if is_proved else "They may have been logged twice."
    message = f"{repeated.sum():,} rows {where} repeat an earlier row in every column. {harm}"
    return [Alert(None, first if is_confined else None, "repeated_rows", bool(is_proved and share >= _SERIOUS_SHARE), message)]


def _jumps(counted: Counted) -> list[Alert]:
    repeated = counted.repeats.rows
    sizes = counted.periods.sizes
    alerts = []
    for episode in episodes(*steadied(repeated, sizes), _LEAST_ANGLE, faults_rise=True):
        during, usual = pooled(repeated, sizes, episode)
        # By chance alone, the second period has three times the share of the first, and a larger period has more.
        growth = max(sizes[episode.during].mean() / sizes[episode.usual].mean() / 2, 1)
        if during < 4 * growth * usual and not (during > 0.99 and usual < 0.5):
            continue
        by_chance = f", against {percent(usual)} elsewhere" if usual else ""
        message = (
            f"{repeated[episode.during].sum():,} rows {counted.periods.phrase(episode.start, episode.stop)} repeat "
            f"an earlier row in every column: {percent(during)} of the rows there{by_chance}. {_HARM}"
        )
        alerts.append(Alert(None, episode.start, "repeated_rows", bool(during - usual >= _SERIOUS_SHARE), message))
    return alerts


def _has_witness(counted: Counted) -> bool:
    """Whether some column hardly ever repeats a token except in those rows, as a row id does."""
    if sum(tally.new.sum() > 1 for tally in counted.tokens) + len(counted.numbers) < 3:
        return False  # a column that is all there is to a row would witness anything
    rows = len(counted.store)
    repeated = counted.repeats.rows.sum()
    for tally in counted.tokens:
        distinct = tally.new.sum()
        is_whole = tally.cells[RESERVED:].sum() == rows
        if is_whole and rows - distinct <= 1.1 * repeated and distinct >= rows / 3:
            return True
    return False


def _labels_agree(counted: Counted) -> bool:
    """Rows that are alike by chance often differ in their label. Copies never do."""
    repeats = counted.repeats
    click_rate = counted.clicks.sum() / len(counted.store)
    rarer = min(repeats.clicks, repeats.rows.sum() - repeats.clicks)
    expected = repeats.rows.sum() * click_rate * (1 - click_rate)
    return rarer >= max(_FEWEST, expected / 2) and repeats.disagreements <= rarer / 10


def _is_beyond_chance(counted: Counted) -> bool:
    """For a log whose labels cannot tell. Columns depend on each other, so the margin is very wide."""
    if counted.repeats.disagreements > counted.repeats.rows.sum() / 100:
        return False
    rows = len(counted.store)
    log_pairs = 2 * math.log10(rows)
    for tally in counted.tallies:
        shares = tally.cells.sum(axis=1) / rows
        log_pairs += math.log10((shares**2).sum())
    return log_pairs < -10
