"""Whether a column gives the label away: by being missing, by its order, by some values, or as a second label."""

import math

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.alert import FEWEST_ROWS, Alert, named, percent
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.tallies import HELD_OUT, Counts, NumberTally, Tally, TokenTally
from ctrlab.store.views import clicked
from ctrlab.store.vocab import MISSING, RESERVED

_LEAKING_AUC = 0.9
_PURE = 0.99  # the click rate of a value that gives the click away
_CHANCE = 1e-8  # of a leak's evidence, were it an ordinary column
_HARM = "so a model that uses it will look good in tests and fail in use"


def leak_alert(counted: Counted, tally: Tally) -> Alert | None:
    """Of a list, `clicks` and `rows` count the items, and its empty lists."""
    clicks = tally.cells[:, 1::2].sum(axis=1)
    rows = tally.cells.sum(axis=1)
    if not 0 < counted.clicks.sum() < len(counted.store):
        return None
    if finding := _as_second_label(counted, tally, clicks, rows):
        cause = f"It looks like a second label, {_HARM}. Make it a label, or leave it out."
    elif finding := (
        _by_being_missing(counted, clicks[MISSING], rows[MISSING])
        or _by_holding_the_row(counted, tally)
        or _by_rank(counted, tally)
        or _by_value(counted, tally, clicks, rows)
    ):
        cause = f"It is probably recorded after the click, {_HARM}. Leave it out."
    else:
        return None
    return Alert(tally.name, None, "leak", True, f"{named(tally.name)} gives the label away: {finding}. {cause}")


def _click_rate(counted: Counted) -> float:
    """Of rows, whatever they weigh: it is rows that are the evidence."""
    return counted.clicks.sum() / len(counted.store)


def _only_clicks(clicks: Counts, rows: Counts, click_rate: float) -> NDArray[np.bool_]:
    """Whether nearly all the rows of each group are clicks, and too many of them for luck."""
    hopeful_rate = math.sqrt(click_rate)  # what a good and honest feature might reach
    return (clicks >= _PURE * rows) & (clicks * math.log(hopeful_rate) < math.log(_CHANCE)) & (hopeful_rate < 0.9)


def _as_second_label(counted: Counted, tally: Tally, clicks: Counts, rows: Counts) -> str:
    """A column of 0 and 1, whose 1 implies the click or is implied by it."""
    if not (classes := _zero_and_one(counted, tally)):
        return ""
    zero, one = classes
    rate = _click_rate(counted)
    if _only_clicks(clicks[one], rows[one], rate):
        share = percent(clicks[one] / rows[one])
        return f"it implies the click, as {share} of the {rows[one]:,} rows where it is 1 are clicks"
    expected = rate * rows[zero]
    is_beyond_chance = expected / 3 > -math.log(_CHANCE)  # even at a third of the click rate
    if is_beyond_chance and clicks[zero] <= expected / 200 and rows[zero] >= rows.sum() / 5:
        return (
            f"the click implies it, as it is 1 in {percent(clicks[one] / clicks.sum())} of the clicks "
            f"and in {percent(rows[one] / rows.sum())} of all rows"
        )
    return ""


def _zero_and_one(counted: Counted, tally: Tally) -> list[int]:
    """Their classes, if the column has these values and no others."""
    classes = (1 + np.flatnonzero(tally.cells[MISSING + 1 :].sum(axis=1))).tolist()
    if len(classes) != 2 or isinstance(tally, ListTally):
        return []
    if isinstance(tally, NumberTally):
        sample = counted.sample.dense[:, counted.numbers.index(tally)]
        is_flag = np.nanmin(tally.extremes[:, 0]) == 0 and np.nanmax(tally.extremes[:, 1]) == 1
        return classes if is_flag and not ((sample > 0) & (sample < 1)).any() else []
    column = counted.store.vocab[tally.name]
    if column.buckets or classes != [RESERVED, RESERVED + 1] or len(tally.class_ids) != RESERVED + 2:
        return []
    tokens = [token.lower().removesuffix(".0") for token in column.decode(tally.class_ids[RESERVED:])]
    if sorted(tokens) not in (["0", "1"], ["false", "true"], ["no", "yes"]):
        return []
    return classes if tokens == sorted(tokens) else classes[::-1]


def _by_being_missing(counted: Counted, empty_clicks: int, empty_rows: int) -> str:
    all_clicks = counted.clicks.sum()
    sides = {
        "is empty": (empty_clicks, empty_rows),
        "is filled in": (all_clicks - empty_clicks, len(counted.store) - empty_rows),
    }
    for state, side in sides.items():
        clicks, rows = np.array(side)
        if _only_clicks(clicks, rows, _click_rate(counted)) and clicks >= 0.01 * all_clicks:
            return (
                f"of the rows where it {state}, {percent(clicks / rows)} are clicks, "
                f"and they are {percent(clicks / all_clicks)} of all the clicks"
            )
    return ""


def _by_holding_the_row(counted: Counted, tally: Tally) -> str:
    """As a history does that was read once the row's own click had been added to it."""
    store = counted.store
    shared = {column.name: column.vocab for column in store.description.lists}.get(tally.name)
    if shared not in store.sparse_names:
        return ""
    own = counted.sample.sparse[:, store.sparse_names.index(shared)]
    lists = counted.sample.lists[tally.name]
    rows = np.arange(len(own)).repeat(np.diff(lists.offsets()[0]))
    holds = np.bincount(rows[lists.values() == own[rows]], minlength=len(own))[own >= RESERVED] > 0
    is_click = clicked(counted.sample.label)[own >= RESERVED]
    if not 30 <= np.count_nonzero(is_click) <= len(is_click) - 30:
        return ""
    of_clicks = holds[is_click].mean()
    of_others = holds[~is_click].mean()
    if (1 + of_clicks - of_others) / 2 < _LEAKING_AUC and (of_clicks < 0.99 or of_others > 0.5):
        return ""
    return (
        f"it holds the row's own {named(shared)} in {percent(of_clicks)} of the clicks, "
        f"and in {percent(of_others)} of the other rows"
    )


def _by_rank(counted: Counted, tally: Tally) -> str:
    rows = len(counted.store)
    if rows < FEWEST_ROWS:  # they may be of a few requests, which any column tells apart
        return ""
    if isinstance(tally, TokenTally) and counted.repeats.rows.sum() > rows / 10 and tally.new.sum() > rows / 20:
        return ""  # a rare token would be scored by a copy of its own row
    fewest = counted.cells.sum(axis=0)[HELD_OUT:].min()
    # No AUC has a variance above this, and it is far from an honest column's only if it stays high without its error.
    if (
        fewest < 10
        or not tally.auc >= _LEAKING_AUC
        or tally.auc - 3 * math.sqrt(tally.auc * (1 - tally.auc) / fewest) < 0.8
    ):
        return ""
    return f"by itself it ranks a click above another row {percent(tally.auc)} of the time, which real features do not"


def _by_value(counted: Counted, tally: Tally, clicks: Counts, rows: Counts) -> str:
    click_rate = _click_rate(counted)
    chosen = _only_clicks(clicks, rows, click_rate)
    unusual = np.arange(len(rows)) != rows.argmax()  # such as any amount but zero
    if _only_clicks(clicks[unusual].sum(), rows[unusual].sum(), click_rate):
        chosen = unusual
    found = clicks[chosen].sum()
    if found < 0.02 * counted.clicks.sum():
        return ""
    what = "of its items are ones" if isinstance(tally, ListTally) else "rows have values"
    return (
        f"{rows[chosen].sum():,} {what} that all but guarantee a click "
        f"({percent(found / rows[chosen].sum())} are clicks, against {percent(click_rate)} of all rows)"
    )
