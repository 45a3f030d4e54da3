"""What `Encoder` is measured against: the quickest plain Python that we could write for the same arrays.

It has a `dict` for each vocabulary, keyed by the values as they arrive, so it converts no integer to text. It takes its
rows on trust: each has every key, with one type for each column and no empty item, and nothing is checked.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from ctrlab.logs.description import bin_name
from ctrlab.store import EventBatch, Ragged, Store
from ctrlab.store.manifest import column_setting
from ctrlab.store.vocab import MISSING, RESERVED, UNKNOWN

Row = dict[str, Any]
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


class DictLoop:
    """For a store without buckets or vectors, and rows that have the keys and the types of `example`."""

    def __init__(self, store: Store, example: Row) -> None:
        description = store.description
        self._description = description
        self._labels = description.labels if example.keys() >= set(description.labels) else ()
        self._weight = description.weight if description.weight in example else None
        self._time = description.time if description.time in example else None
        names = [*description.dense, *self._labels, *description.sparse, *store.list_names]
        self._names = [*names, *filter(None, [self._weight, self._time])]
        self._values_of = itemgetter(*self._names)
        ids = {name: _ids_by_value(store, name, type(example[name])) for name in description.sparse}
        ids |= {
            column.name: _ids_by_value(store, column.name, str)
            for column in description.lists
            if column.vocab == column.name
        }
        self._sparse = [(name, ids[name].get) for name in description.sparse]
        self._lists = [(column, ids[column.vocab].get) for column in description.lists]
        self._bins = [(description.dense.index(name), _edges_of(store, name)) for name, _ in description.bins]

    def __call__(self, rows: list[Row]) -> EventBatch:
        count = len(rows)
        columns = dict(zip(self._names, zip(*map(self._values_of, rows), strict=True), strict=True))
        dense = np.array([columns[name] for name in self._description.dense], np.float32).T.copy()
        sparse = np.empty((count, len(self._sparse) + len(self._bins)), np.int32)
        for position, (name, id_of) in enumerate(self._sparse):
            sparse[:, position] = np.fromiter(map(id_of, columns[name], repeat(UNKNOWN)), np.int32, count)
        for position, (source, edges) in enumerate(self._bins, len(self._sparse)):
            values = dense[:, source]
            sparse[:, position] = np.where(np.isnan(values), MISSING, RESERVED + edges.searchsorted(values, "right"))
        lists = {
            column.name: _ragged(columns[column.name], column.sep, column.last, id_of) for column, id_of in self._lists
        }
        label = np.array([columns[name] for name in self._labels], np.float32).T.copy() if self._labels else None
        weight = np.array(columns[self._weight], np.float32) if self._weight else None
        time = _microseconds(columns[self._time]) if self._time else None
        return EventBatch(label, dense, sparse, np.arange(count), weight, time, lists)


def _edges_of(store: Store, name: str) -> Any:
    return np.array(column_setting(store.vocab.facts, bin_name(name), "edges"), np.float32)


def _ids_by_value(store: Store, name: str, kind: type) -> dict[Any, int]:
    tokens = store.vocab[name].tokens[RESERVED:].to_pylist()
    return {None: MISSING} | {kind(token): its_id for its_id, token in enumerate(tokens, RESERVED)}


def _ragged(lists: Sequence[Any], sep: str, last: int | None, id_of: Callable[[Any, int], int]) -> Ragged:
    if isinstance(lists[0], str):
        lists = [text.split(sep) if text else () for text in lists]
    if last:
        lists = [items[-last:] if len(items) > last else items for items in lists]
    offsets = np.fromiter(accumulate(map(len, lists), initial=0), np.int64, len(lists) + 1)
    return Ragged(np.fromiter(map(id_of, chain.from_iterable(lists), repeat(UNKNOWN)), np.int32, offsets[-1]), offsets)


def _microseconds(times: Sequence[Any]) -> Any:
    """ISO text or `datetime`s, in UTC and without an offset."""
    if isinstance(times[0], str):
        return np.array(times, "datetime64[us]").view(np.int64)
    return np.fromiter([(time - _EPOCH) // _MICROSECOND for time in times], np.int64, len(times))
