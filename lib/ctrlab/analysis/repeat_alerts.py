"""Telling rows that were logged twice from rows that are alike by chance, as they are in any log with few columns."""

import math
from collections.abc import Iterator

import numpy as np

from ctrlab.analysis.alert import Alert, counted_rows, named, percent
from ctrlab.analysis.changes import Episode, episodes, pooled, steadied
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.repeats import Repeats
from ctrlab.analysis.tallies import Counts, TokenTally
from ctrlab.store.vocab import MISSING, RESERVED

_FEWEST = 10  # rows
_LEAST_ANGLE = 0.04  # from none to 0.04%
_LEAST_FACTOR = 3
_SERIOUS_SHARE = 0.005


def repeat_alerts(counted: Counted, has_leak: bool) -> list[Alert]:
    repeated = counted.repeats.rows
    if repeated.sum() < (1 if counted.row_id else _FEWEST):
        return []
    # Rows that are alike by chance often differ in their label, unless a leak is among what they share.
    click_rate = counted.clicks.sum() / len(counted.store)
    disagreeing = 0 if has_leak else 2 * click_rate * (1 - click_rate)
    has_witness = bool(counted.row_id) or _has_witness(counted)
    alerts = list(_jumps(counted, counted.repeats_in_period, disagreeing, has_witness))
    for alert in _jumps(counted, counted.repeats, disagreeing, has_witness):
        if not any(_is_near(alert, earlier) for earlier in alerts):
            alerts.append(alert)
    if alerts:
        return alerts

    share = repeated.sum() / len(counted.store)
    is_large = bool(share >= _SERIOUS_SHARE)
    originals = counted.repeats.originals.sum()
    are_copies = has_witness or _labels_agree(originals, counted.repeats.disagreements.sum(), disagreeing)
    if not (are_copies or (are_copies is None and is_large and _is_beyond_chance(counted))):
        return []
    first, last = np.flatnonzero(repeated)[[0, -1]].tolist()
    is_confined = last - first < len(repeated) // 2
    where = counted.periods.phrase(first, last + 1) if is_confined else f"({percent(share)} of the log)"
    harm = _harm(counted) if are_copies else "They may have been logged twice."
    message = f"{_finding(counted, repeated.sum(), where)}. {harm}"
    return [Alert(None, first if is_confined else None, "repeated_rows", bool(are_copies) and is_large, message)]


def _finding(counted: Counted, rows: int, where: str) -> str:
    how = f", with the same {named(counted.row_id)}" if counted.row_id else " in every column"
    return f"{counted_rows(rows)} {where} repeat{'s' if rows == 1 else ''} an earlier row{how}"


def _harm(counted: Counted) -> str:
    return f"They were {'' if counted.row_id else 'probably '}logged twice, and count double in training."


def _is_near(one: Alert, other: Alert) -> bool:
    return abs((one.period or 0) - (other.period or 0)) <= 1


def _episodes(repeated: Counts, sizes: Counts) -> list[Episode]:
    """Other faults change how often rows are alike by chance. A period far above both its neighbours shows even so."""
    angles, variances = steadied(repeated, sizes)
    found = episodes(angles, variances, _LEAST_ANGLE, faults_rise=True)
    shares = repeated / np.maximum(sizes, 1)
    for period in np.flatnonzero(shares[1:-1] > _LEAST_FACTOR * np.maximum(shares[:-2], shares[2:])) + 1:
        neighbours = np.array([period - 1, period + 1])
        errors = np.sqrt(variances[period] + variances[neighbours])
        is_clear = (angles[period] - angles[neighbours] > 6 * errors).all()
        if not is_clear:
            continue
        found = [episode for episode in found if episode.during != slice(period, period + 1)]
        if not any(episode.is_higher and episode.start <= period < episode.stop for episode in found):
            found.append(Episode(int(period), int(period) + 1, neighbours, True))
    return found


def _jumps(counted: Counted, repeats: Repeats, disagreeing: float, has_witness: bool) -> Iterator[Alert]:
    sizes = counted.periods.sizes
    for episode in _episodes(repeats.rows, sizes):
        during, usual = pooled(repeats.rows, sizes, episode)
        # By chance alone, a larger period has a larger share, and the second has three times the share of the first.
        by_chance = usual * max(sizes[episode.during].mean() / sizes[episode.usual].mean(), 1)
        if repeats is counted.repeats:
            by_chance *= 1.5
        if during < _LEAST_FACTOR * by_chance and not (during > 0.99 and usual < 0.5):
            continue
        rows = sizes[episode.during].sum()
        is_large = bool(during - usual >= _SERIOUS_SHARE)
        disagreements, usual_disagreements = rows * np.array(pooled(repeats.disagreements, sizes, episode))
        more_disagreements = disagreements - usual_disagreements - 3 * math.sqrt(usual_disagreements)
        originals, usual_originals = rows * np.array(pooled(repeats.originals, sizes, episode))
        are_copies = has_witness or _labels_agree(originals - usual_originals, more_disagreements, disagreeing)
        if are_copies or (are_copies is None and is_large and not _loses_detail(counted, episode)):
            elsewhere = f", against {percent(usual)} elsewhere" if usual else ""
            when = counted.periods.phrase(episode.start, episode.stop)
            message = (
                f"{_finding(counted, repeats.rows[episode.during].sum(), when)}: "
                f"{percent(during)} of the rows there{elsewhere}. {_harm(counted)}"
            )
            yield Alert(None, episode.start, "repeated_rows", is_large, message)


def _has_witness(counted: Counted) -> bool:
    """Whether some column hardly ever repeats a token except in those rows, as a row id does."""
    if len(counted.originals) < 3:
        return False  # a column that is all there is to a row would witness anything
    rows = len(counted.store)
    originals = rows - counted.repeats.rows.sum()
    fewest = max(originals - 0.1 * (rows - originals), rows / 3)
    return any(tally.cells[RESERVED:].sum() == rows and tally.new.sum() >= fewest for tally in counted.tokens)


def _labels_agree(originals: float, disagreements: float, disagreeing: float) -> bool | None:
    """As those of copies do. None if there are too few to tell, where chance has `disagreeing` for each original."""
    expected = originals * disagreeing
    if disagreements > max(expected / 10, 1):
        return False
    return True if expected >= 2 * _FEWEST else None


def _loses_detail(counted: Counted, episode: Episode) -> bool:
    """Whether more values are missing or unknown then, which makes more rows look alike."""
    for tally in counted.tallies:
        blank = tally.classes[:, : RESERVED if isinstance(tally, TokenTally) else MISSING + 1].sum(axis=1)
        during, usual = pooled(blank, tally.classes.sum(axis=1), episode)
        if during > usual + 0.1:
            return True
    return False


def _is_beyond_chance(counted: Counted) -> bool:
    """Whether independent columns would never give two equal rows. They are not independent, so the margin is wide."""
    rows = len(counted.store)
    log_pairs = 2 * math.log10(rows)
    for tally in counted.originals:
        if isinstance(tally, ListTally):
            continue
        shares = tally.cells.sum(axis=1) / rows
        log_pairs += math.log10((shares**2).sum())
    return log_pairs < -10
