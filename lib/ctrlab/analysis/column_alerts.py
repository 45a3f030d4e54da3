"""Alerts about a column as a whole: it leaks the label, names the row, says nothing new, or is unknown later on."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.alert import Alert, named, percent
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.tallies import HELD_OUT, Counts, NumberTally, Tally, TokenTally
from ctrlab.store.vocab import MISSING, RESERVED, UNKNOWN
from ctrlab.util.files import digest

FEWEST_ROWS = 200  # to say what a column is like
_LEAKING_AUC = 0.9
_PURE = 0.99  # the click rate of a value that gives the click away
_CHANCE = 1e-8  # of a leak's evidence, were it an ordinary column
_ROWS_AT_ONCE = 1 << 16


def column_alerts(counted: Counted) -> list[Alert]:
    """At most one for each column."""
    alerts = []
    for tally in counted.tallies:
        if alert := _constant(counted, tally) or _leak(counted, tally) or _row_id(counted, tally):
            alerts.append(alert)
    alerts += _duplicates(counted, {alert.column for alert in alerts})
    return alerts


def _constant(counted: Counted, tally: Tally) -> Alert | None:
    rows = tally.cells.sum(axis=1)
    if rows.sum() < FEWEST_ROWS:
        return None
    if rows[MISSING] == rows.sum():
        finding = "is empty in every row"
    elif not rows[MISSING] and _has_one_value(tally):
        finding = "has the same value in every row"
    else:
        return None
    message = f"{named(tally.name)} {finding}, so a model can learn nothing from it. Leave it out."
    return Alert(tally.name, None, "constant", False, message)


def _has_one_value(tally: Tally) -> bool:
    if isinstance(tally, TokenTally):
        return tally.new.sum() == 1 and not tally.cells[UNKNOWN].any()
    return np.nanmin(tally.extremes[:, 0]) == np.nanmax(tally.extremes[:, 1])


def _leak(counted: Counted, tally: Tally) -> Alert | None:
    clicks = tally.cells[:, 1::2].sum(axis=1)
    rows = tally.cells.sum(axis=1)
    if not 0 < clicks.sum() < rows.sum():
        return None
    finding = _leak_by_being_missing(clicks, rows) or _leak_by_rank(counted, tally) or _leak_by_value(clicks, rows)
    if not finding:
        return None
    message = (
        f"{named(tally.name)} gives the label away: {finding}. It is probably recorded after the click, "
        "so a model that uses it will look good in tests and fail in use. Leave it out."
    )
    return Alert(tally.name, None, "leak", True, message)


def _only_clicks(clicks: Counts, rows: Counts, click_rate: float) -> NDArray[np.bool_]:
    """Whether nearly all the rows of each group are clicks, and too many of them for luck."""
    hopeful_rate = math.sqrt(click_rate)  # what a good and honest feature might reach
    return (clicks >= _PURE * rows) & (clicks * math.log(hopeful_rate) < math.log(_CHANCE)) & (hopeful_rate < 0.9)


def _leak_by_being_missing(clicks: Counts, rows: Counts) -> str:
    sides = {"is empty": slice(MISSING, MISSING + 1), "is filled in": slice(MISSING + 1, None)}
    for state, side in sides.items():
        found = clicks[side].sum()
        if _only_clicks(found, rows[side].sum(), clicks.sum() / rows.sum()) and found >= 0.01 * clicks.sum():
            return (
                f"of the rows where it {state}, {percent(found / rows[side].sum())} are clicks, "
                f"and they are {percent(found / clicks.sum())} of all the clicks"
            )
    return ""


def _leak_by_rank(counted: Counted, tally: Tally) -> str:
    rows = len(counted.store)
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


def _leak_by_value(clicks: Counts, rows: Counts) -> str:
    click_rate = clicks.sum() / rows.sum()
    chosen = _only_clicks(clicks, rows, click_rate)
    unusual = np.arange(len(rows)) != rows.argmax()  # such as any amount but zero
    if _only_clicks(clicks[unusual].sum(), rows[unusual].sum(), click_rate):
        chosen = unusual
    found = clicks[chosen].sum()
    if found < 0.02 * clicks.sum():
        return ""
    return (
        f"{rows[chosen].sum():,} rows have values that all but guarantee a click "
        f"({percent(found / rows[chosen].sum())} are clicks, against {percent(click_rate)} of all rows)"
    )


def _row_id(counted: Counted, tally: Tally) -> Alert | None:
    if isinstance(tally, NumberTally):
        values = counted.sample.dense[:, counted.numbers.index(tally)]
        with np.errstate(invalid="ignore", over="ignore"):
            rises = np.count_nonzero(np.diff(values) > 0)
            falls = np.count_nonzero(np.diff(values) < 0)
        if rises < FEWEST_ROWS or falls > rises / 100:
            return None
        finding = "keeps rising from row to row, like a row number or a clock. Later rows lie outside all it has taught"
    elif _is_unique(counted, tally):
        finding = "has a different value in nearly every row, like a row id. A model can only memorise it"
    else:
        return None
    return Alert(tally.name, None, "row_id", True, f"{named(tally.name)} {finding}. Leave it out.")


def _is_unique(counted: Counted, tally: TokenTally) -> bool:
    rows = len(counted.store)
    known = tally.cells[RESERVED:].sum()
    if rows < FEWEST_ROWS or tally.cells[MISSING].sum() > rows / 2:
        return False
    vocab = counted.store.vocab
    if known < rows / 100:  # a `min_count` has merged them all, unless the vocabulary is another log's
        return vocab.facts["min_count"] == 2 and not is_all_held_out(counted)
    distinct = float(tally.new.sum())
    if buckets := vocab.facts["buckets"]:
        if distinct > 0.95 * buckets:
            return False
        distinct = -buckets * math.log1p(-distinct / buckets)  # how many tokens it takes to fill so many
    originals = known - counted.repeats.rows.sum()
    was_cut = vocab.facts["min_count"] > 1 or vocab.facts["max_size"] or is_all_held_out(counted)
    if was_cut and tally.cells[UNKNOWN, :HELD_OUT].sum() > known:
        return False
    share = 0.98 if rows >= 10 * FEWEST_ROWS or buckets else 1  # in a few rows, even users are nearly all different
    return distinct >= max(share * originals, known / 2.5, FEWEST_ROWS * 0.75)


def _duplicates(counted: Counted, passed_over: set[str | None]) -> Iterator[Alert]:
    """Columns that match in the sample are compared in every row."""
    first_with: dict[bytes, Tally] = {}
    for tally, values in zip(counted.tallies, [*counted.sample.dense.T, *counted.sample.sparse.T], strict=True):
        if tally.name in passed_over or not _varies_enough(tally):
            continue
        first = first_with.setdefault(_pattern(tally, values), tally)
        if first is not tally and _match_everywhere(counted, first, tally):
            message = (
                f"{named(tally.name)} says the same as {named(first.name)} in every row, so it adds nothing. "
                "Leave one of them out."
            )
            yield Alert(tally.name, None, "duplicate", False, message)


def _varies_enough(tally: Tally) -> bool:
    """Two columns that nearly always hold one value can agree by chance."""
    rows = tally.cells.sum(axis=1)
    has_many_tokens = isinstance(tally, TokenTally) and tally.new.sum() >= 20
    return rows.sum() >= FEWEST_ROWS and (rows.sum() - rows.max() >= 20 or has_many_tokens)


def _pattern(tally: Tally, values: np.ndarray) -> bytes:
    """What renaming a column's tokens, or scaling its numbers, leaves as it is."""
    head = values[:: len(values) // 4096 + 1]
    _, firsts, places = np.unique(head, return_index=True, return_inverse=True)
    missing = tally.classes[:, MISSING].tobytes()
    if isinstance(tally, TokenTally):
        return b"tokens" + missing + tally.distinct.tobytes() + firsts[places].tobytes()
    return b"numbers" + missing + places.tobytes()


def _match_everywhere(counted: Counted, first: Tally, second: Tally) -> bool:
    store = counted.store
    batches = (store[start : start + _ROWS_AT_ONCE] for start in range(0, len(store), _ROWS_AT_ONCE))
    if isinstance(first, NumberTally):
        pair = [store.dense_names.index(tally.name) for tally in (first, second)]
        sizes = np.nansum(np.abs(counted.sample.dense[:, pair]), axis=0, dtype=np.float64)
        with np.errstate(all="ignore"):
            scaled = ((batch.dense[:, pair] / sizes).T for batch in batches)
            return all(np.allclose(one, other, rtol=1e-5, atol=0, equal_nan=True) for one, other in scaled)
    pair = [store.sparse_names.index(tally.name) for tally in (first, second)]
    partner = np.full(len(store.vocab[first.name]), -1, np.int32)
    for batch in batches:
        ids, others = batch.sparse[:, pair].T
        is_new = partner[ids] < 0
        partner[ids[is_new]] = others[is_new]
        if (partner[ids] != others).any():
            return False
    return True


def is_all_held_out(counted: Counted) -> bool:
    """Whether the vocabulary was counted on none of these rows: it is another log's, or they are val or test."""
    store = counted.store
    if counted.is_val_or_test or store._split_name == "train":
        return counted.is_val_or_test
    files = {digest(source["bytes"], source["ends_sha256"]) for source in store.manifest["sources"]}
    return files.isdisjoint(store.vocab.facts["counted"])


def held_out_rows(counted: Counted, tally: TokenTally) -> Counts:
    """By class: those that the vocabulary was not counted on."""
    if counted.store.vocab.facts["buckets"]:
        return np.zeros(len(tally.cells), np.int64)  # every token has a bucket
    if is_all_held_out(counted):
        return tally.cells.sum(axis=1)
    return tally.cells[:, HELD_OUT:].sum(axis=1) * counted.has_own_split


def unknown_alert(counted: Counted, tally: TokenTally) -> Alert | None:
    rows = held_out_rows(counted, tally)
    if not rows.any():
        return _never_returns(tally)
    filled = rows[UNKNOWN:].sum()
    if filled < FEWEST_ROWS / 2 or rows[UNKNOWN] < filled / 2:
        return None
    share = rows[UNKNOWN] / filled
    counts = counted.store.vocab[tally.name].counts
    # Good and Turing: about as many new rows are unknown as training rows would be without their own count.
    scarce = counts[UNKNOWN] + np.count_nonzero(counts[RESERVED:] == 1)
    expected = scarce / max(counts[UNKNOWN:].sum(), 1)
    if share - 5 * math.sqrt(share * (1 - share) / filled) < min((1 + expected) / 2, 0.9):
        return None
    message = (
        f"In {percent(share)} of the held-out rows that have a {named(tally.name)}, its value is one that training "
        "never saw, or saw too seldom to keep. What a model learns from this column will seldom apply to new rows."
    )
    return Alert(tally.name, None, "unknown", False, message)


def _never_returns(tally: TokenTally) -> Alert | None:
    """Without held-out rows, the later periods stand for them. Tokens that are merely rare do not count."""
    distinct = tally.distinct[1:].sum()
    new = tally.new[1:].sum()
    rows = tally.classes[1:, RESERVED:].sum()
    if distinct < FEWEST_ROWS or new < 0.97 * distinct or rows < 1.5 * distinct:
        return None
    message = (
        f"The values of {named(tally.name)} come for a few rows and hardly ever return, like the ids of requests. "
        "In later rows they are unknown, so what a model learns from this column will seldom apply."
    )
    return Alert(tally.name, None, "unknown", False, message)
