"""Alerts about a column as a whole: it leaks the label, names the row, says nothing new, or is unknown later on."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ctrlab.analysis.alert import FEWEST_ROWS, Alert, named, percent
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.leaks import leak_alert
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.tallies import HELD_OUT, Counts, NumberTally, Tally, TokenTally
from ctrlab.store import Store
from ctrlab.store.manifest import column_setting
from ctrlab.store.vocab import MISSING, RESERVED, UNKNOWN
from ctrlab.util.files import digest
from ctrlab.util.splitmix import GOLDEN

_ROWS_AT_ONCE = 1 << 16


def column_alerts(counted: Counted) -> list[Alert]:
    """At most one for each column. A bin shares the fate of its dense column, unless it alone shows a leak."""
    alerts = []
    for tally in counted.originals:
        if alert := _constant(counted, tally) or leak_alert(counted, tally) or _row_id(counted, tally):
            alerts.append(alert)
    alerts += _duplicates(counted, {alert.column for alert in alerts})
    concerned = {alert.column for alert in alerts}
    for dense, tally in counted.bins.items():
        if dense not in concerned and (alert := leak_alert(counted, tally)):
            alerts.append(alert)
    return alerts


def _constant(counted: Counted, tally: Tally) -> Alert | None:
    rows = tally.cells.sum(axis=1)
    if len(counted.store) < FEWEST_ROWS:
        return None
    if rows[MISSING] == rows.sum():
        finding = "is empty in every row"
    elif not rows[MISSING] and rows.sum() == len(counted.store) and _has_one_value(tally):
        finding = "has the same value in every row"
    else:
        return None
    message = f"{named(tally.name)} {finding}, so a model can learn nothing from it. Leave it out."
    return Alert(tally.name, None, "constant", False, message)


def _has_one_value(tally: Tally) -> bool:
    if isinstance(tally, TokenTally):
        return tally.new.sum() == 1 and not tally.cells[UNKNOWN].any()
    return np.nanmin(tally.extremes[:, 0]) == np.nanmax(tally.extremes[:, 1])


def _row_id(counted: Counted, tally: Tally) -> Alert | None:
    if isinstance(tally, NumberTally):
        values = counted.sample.dense[:, counted.numbers.index(tally)]
        in_order_of_time = () if counted.sample.time is None else values[np.argsort(counted.sample.time, kind="stable")]
        if not _keeps_rising(values) and not _keeps_rising(in_order_of_time):
            return None
        finding = "keeps rising from row to row, like a row number or a clock. Later rows lie outside all it has taught"
    elif not isinstance(tally, ListTally) and _is_unique(counted, tally):
        finding = "has a different value in nearly every row, like a row id. A model can only memorise it"
    else:
        return None
    return Alert(tally.name, None, "row_id", True, f"{named(tally.name)} {finding}. Leave it out.")


def _keeps_rising(values: ArrayLike) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values)
    rises = np.count_nonzero(steps > 0)
    return bool(rises >= FEWEST_ROWS and np.count_nonzero(steps < 0) <= rises / 100)


def _is_unique(counted: Counted, tally: TokenTally) -> bool:
    rows = len(counted.store)
    known = tally.cells[RESERVED:].sum()
    if rows < FEWEST_ROWS or tally.cells[MISSING].sum() > rows / 2:
        return False
    vocab = counted.store.vocab
    min_count = column_setting(vocab.facts, tally.name, "min_count")
    if known < rows / 100:  # a `min_count` has merged them all, unless the vocabulary is another log's
        return min_count == 2 and not is_all_held_out(counted)
    distinct = float(tally.new.sum())
    if buckets := vocab[tally.name].buckets:
        if distinct > 0.95 * buckets:
            return False
        distinct = -buckets * math.log1p(-distinct / buckets)  # how many tokens it takes to fill so many
    originals = known - counted.repeats.rows.sum()
    was_cut = min_count > 1 or vocab.facts["max_size"] or is_all_held_out(counted)
    if was_cut and tally.cells[UNKNOWN, :HELD_OUT].sum() > known:
        return False
    share = 0.98 if rows >= 10 * FEWEST_ROWS or buckets else 1  # in a few rows, even users are nearly all different
    return distinct >= max(share * originals, known / 2.5, FEWEST_ROWS * 0.75)


def _duplicates(counted: Counted, passed_over: set[str | None]) -> Iterator[Alert]:
    """Columns that match in the sample are compared in every row."""
    first_with: dict[bytes, Tally] = {}
    sample = counted.sample
    of_lists = [lists.values() for lists in (sample.lists or {}).values()]
    bins = {tally.name for tally in counted.bins.values()}
    for tally, values in zip(counted.tallies, [*sample.dense.T, *sample.sparse.T, *of_lists], strict=True):
        if tally.name in passed_over or tally.name in bins or not _varies_enough(tally):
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
        lengths = tally.length_sums.tobytes() if isinstance(tally, ListTally) else b""
        return b"tokens" + lengths + missing + tally.distinct.tobytes() + firsts[places].tobytes()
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
    partner = np.full(len(store.vocab[first.name]), -1, np.int32)
    for batch in batches:
        if isinstance(first, ListTally):
            one, other = batch.lists[first.name], batch.lists[second.name]
            if not np.array_equal(one.offsets(), other.offsets()):
                return False
            ids, others = one.values(), other.values()
        else:
            ids, others = (batch.sparse[:, store.sparse_names.index(tally.name)] for tally in (first, second))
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
    if counted.store.vocab[tally.name].buckets:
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
    # Good and Turing: about as many new rows are unknown as training rows would be without their own visit.
    together = _rows_together(counted.store, tally)
    scarce = counts[UNKNOWN] + counts[RESERVED:].sum(where=counts[RESERVED:] <= round(2 * together - 1))
    expected = scarce / max(counts[UNKNOWN:].sum(), 1)
    if share - 5 * math.sqrt(together * share * (1 - share) / filled) < min((1 + expected) / 2, 0.9):
        return None
    finding = f"In {percent(share)} of the held-out rows that have a {named(tally.name)}, its value is one"
    if isinstance(tally, ListTally):
        finding = f"In held-out rows, {percent(share)} of the items of {named(tally.name)} are ones"
    message = (
        f"{finding} that training never saw, or saw too seldom to keep. "
        "What a model learns from this column will seldom apply to new rows."
    )
    return Alert(tally.name, None, "unknown", False, message)


def _rows_together(store: Store, tally: TokenTally) -> float:
    """How many rows have one token at one time, as those of a request do."""
    if not store.description.time or isinstance(tally, ListTally):
        return 1.0
    batch = store[:_ROWS_AT_ONCE]
    ids = batch.sparse[:, store.sparse_names.index(tally.name)]
    visits = np.unique((batch.time * GOLDEN + ids)[ids >= RESERVED])
    return np.count_nonzero(ids >= RESERVED) / len(visits) if len(visits) else 1.0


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
