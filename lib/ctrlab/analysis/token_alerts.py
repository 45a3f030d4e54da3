"""Telling a token that was renamed from the ordinary coming and going of ids."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.alert import MOST_CATEGORIES, Alert, named, percent
from ctrlab.analysis.changes import Flags
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.tallies import Counts, TokenTally
from ctrlab.store.vocab import MISSING, UNKNOWN

_FEWEST_ROWS = 25  # that a token would have had, for its absence to mean anything
_LEAST_SHARE = 0.01
_LEAST_SHARE_AMONG_MANY = 0.25  # a popular id that gives way to another is no news
_MOST_TOKENS_TO_QUOTE = 60
_NAME_OF_IDS = re.compile(r"(?i:(?<![a-z])(?:[ug]?u?ids?|ip)(?![a-z])|user|account|mail|name)|[a-z]I[dD]")
_CATEGORY = re.compile(r"[^\W\d](?:[^\W\d]|[ /+-]){0,23}|\w{1,2}")


@dataclass(frozen=True)
class _Renaming:
    place: int  # among the periods that have the column
    old: int  # class
    new: int
    share: float
    is_likely: bool  # or else one id may simply have followed another


def renaming_alerts(counted: Counted, tally: TokenTally, is_stuck: Flags) -> Iterator[Alert]:
    filled = tally.classes[:, MISSING + 1 :].sum(axis=1)
    periods = np.flatnonzero((filled >= 4 * _FEWEST_ROWS) & counted.periods.are_dated & ~is_stuck)
    if len(periods) < 2:
        return
    shares = tally.classes[periods, :-1] / filled[periods, None]
    shares[:, MISSING] = 0
    rows = (counted.periods.sizes - tally.classes[:, MISSING])[periods]  # the items of one list are no more evidence
    ends = _ends(shares, rows)
    ends[:, UNKNOWN] = 0
    beginnings = np.roll(_ends(shares[::-1], rows[::-1])[::-1], 1, axis=0)
    earlier = np.cumsum(shares, axis=0) - shares
    beginnings *= earlier < beginnings / 5  # a token that comes back is no new name
    tokens = _tokens(counted, tally) if beginnings.any() else []
    name = named(tally.name)

    is_known = shares[:, UNKNOWN] < 0.9  # the others have an alert of their own
    period = _wholesale(tally, periods[is_known], shares[is_known], ends[is_known], beginnings[is_known])
    if period is not None:
        message = (
            f"Nearly all the values of {name} give way to new ones {counted.periods.onset(period)}, "
            "as if their format had changed. What a model learnt from the old ones is lost."
        )
        yield Alert(tally.name, period, "renamed", True, message)
        return
    reported = set()
    for renaming in [*_renamings(tally, tokens, ends, beginnings), *_respellings(tally, tokens, earlier, beginnings)]:
        if renaming.place in reported:
            continue
        reported.add(renaming.place)
        period = int(periods[renaming.place])
        old = _quoted(tally, tokens, renaming.old) or "a common value"
        new = _quoted(tally, tokens, renaming.new) or "a new one"
        if renaming.new == UNKNOWN:
            new = "a value that the vocabulary lacks"
        cause = "It was probably renamed" if renaming.is_likely else "It was either renamed or replaced"
        message = (
            f"In {name}, {old} gives way to {new} {counted.periods.onset(period)}, on "
            f"{percent(renaming.share)} of {'its items' if isinstance(tally, ListTally) else 'the rows'}. "
            f"{cause}, and a model takes the two for unrelated."
        )
        yield Alert(tally.name, period, "renamed", renaming.is_likely, message)


def _ends(shares: NDArray[np.float64], filled: Counts) -> NDArray[np.float64]:
    """By period and class: the share that a token had, at the first period in which it has under a tenth of that."""
    last = np.zeros_like(shares)
    last[1:] = shares[:-1]
    level = last.copy()
    level[2:] = np.maximum(last[2:], shares[:-2])  # it may have ended part of the way through the last period
    rows = np.minimum(filled, np.roll(filled, 1))[:, None]
    return level * ((shares < level / 10) & (last >= level / 10) & (level * rows >= _FEWEST_ROWS))


def _wholesale(
    tally: TokenTally,
    periods: Counts,
    shares: NDArray[np.float64],
    ends: NDArray[np.float64],
    beginnings: NDArray[np.float64],
) -> int | None:
    """The period in which nearly every token is replaced, unless that happens all the time, as it does to sessions."""
    if len(periods) < 3:
        return None
    common = shares[:, UNKNOWN + 1 :].sum(axis=1)
    common_before = np.maximum(np.roll(common, 1), np.roll(common, 2) * (np.arange(len(common)) > 1))
    common_ones_end = (np.count_nonzero(ends, axis=1) >= 3) & (ends.sum(axis=1) > 0.7 * common_before)
    distinct = tally.distinct[periods]
    new_share = tally.new[periods] / np.maximum(distinct, 1)
    if np.median(new_share[1:]) > 0.8:
        return None
    # Early in a log of many ids, nearly all are new by chance. They are then in the periods beside it too.
    beside = np.concatenate([[1, new_share[2]], new_share[1:-1]])
    seen_before = (np.cumsum(tally.new) - tally.new)[periods]  # few after a first day that began late
    all_are_new = (new_share > 0.97) & (beside < 0.8) & (distinct >= 100) & (2 * seen_before >= distinct)
    places = np.flatnonzero(common_ones_end | all_are_new)
    times = np.count_nonzero(np.diff(places, prepend=-2) > 1)
    if not 1 <= times <= 2 or len(places) > max(2, len(periods) // 8) or 2 * len(places) > len(periods) - 1:
        return None
    place = int(places[0])
    began_earlier = place > 1 and beginnings[place - 1].sum() > beginnings[place].sum()
    return int(periods[place - bool(began_earlier)])


def _renamings(
    tally: TokenTally, tokens: list[str], ends: NDArray[np.float64], beginnings: NDArray[np.float64]
) -> Iterator[_Renaming]:
    """A token ends where another begins with the same share. In each period, the largest come first."""
    is_small = _holds_categories(tally)
    churns = np.count_nonzero(ends.any(axis=1)) > 2 or np.count_nonzero(beginnings[:, UNKNOWN + 1 :].any(axis=1)) > 1
    for place, old in sorted(np.argwhere(ends).tolist(), key=lambda end: (end[0], -ends[end[0], end[1]])):
        share = ends[place, old]
        if share > 0.95:
            continue  # such as the date
        for start in (place, place - 1):
            successors = beginnings[start].copy()
            successors[old] = 0  # a token may last for one period only
            misfits = np.abs(np.log(np.maximum(successors, 1e-9) / share))
            respelt = [new for new in np.flatnonzero(successors) if tokens and _is_respelt(tokens[old], tokens[new])]
            new = int(respelt[0] if respelt else misfits.argmin())
            is_category = is_small and not (tokens and _is_renumbered(tokens[old], tokens[new]))
            least = _LEAST_SHARE if is_category else _LEAST_SHARE_AMONG_MANY
            if respelt or (misfits[new] < 0.35 and share >= least and not churns):
                yield _Renaming(start, old, new, share, bool(respelt) or is_category)
                break


def _respellings(
    tally: TokenTally, tokens: list[str], earlier: NDArray[np.float64], beginnings: NDArray[np.float64]
) -> Iterator[_Renaming]:
    """A category begins beside its old spelling, which has not ended yet. `earlier` has the sums of earlier shares."""
    if not tokens or not _holds_categories(tally):
        return
    for place, new in np.argwhere(beginnings >= _LEAST_SHARE).tolist():
        for old in np.flatnonzero(earlier[place] >= _LEAST_SHARE).tolist():
            if old != new and _is_respelt(tokens[old], tokens[new]):
                yield _Renaming(place, old, new, beginnings[place, new], is_likely=True)


def _holds_categories(tally: TokenTally) -> bool:
    has_long_tail = tally.classes[0, UNKNOWN] > tally.classes[0].sum() / 20  # which a `min_count` has merged
    return tally.new.sum() <= MOST_CATEGORIES and not has_long_tail and not _NAME_OF_IDS.search(tally.name)


def _is_respelt(old: str, new: str) -> bool:
    """Whether they differ only in case, in spaces and punctuation, or as 7 and 7.0 do. -1 is not 1."""
    old, new = (re.sub(r"\.0+$|(?!^-\d)(?<!\d)[\s_-]", "", token).casefold() for token in (old, new))
    return bool(old) and old == new


def _is_renumbered(old: str, new: str) -> bool:
    """Whether they differ only in their numbers, as two campaigns or two versions do."""
    return re.split(r"\d+", old) == re.split(r"\d+", new)


def _tokens(counted: Counted, tally: TokenTally) -> list[str]:
    """By class. A hashed column has none."""
    column = counted.store.vocab[tally.name]
    return [] if column.buckets else column.decode(tally.class_ids)


def _quoted(tally: TokenTally, tokens: list[str], of_class: int) -> str:
    """A report is passed on, so a token is shown only if it is a common word among few, in a column that is no id."""
    if not tokens or tally.new.sum() > _MOST_TOKENS_TO_QUOTE or _NAME_OF_IDS.search(tally.name):
        return ""
    rows = tally.classes[:, of_class]
    is_common = rows.sum() >= 100 and (rows >= _LEAST_SHARE * tally.classes.sum(axis=1)).any()
    return f'"{tokens[of_class]}"' if is_common and _CATEGORY.fullmatch(tokens[of_class]) else ""
