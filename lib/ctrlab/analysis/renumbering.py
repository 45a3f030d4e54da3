"""Giving a batch the ids that it would have under a variant.

The result is exact but for one case. A store keeps no token that only its held-out rows have. Hashing would send such a
token to a bucket that has nothing to do with it, so it is sent to a random one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.logs.description import MAX_LIST
from ctrlab.logs.tokens import Ids, Words
from ctrlab.store.batch import EventBatch, Ragged
from ctrlab.store.vocab import RESERVED, UNKNOWN
from ctrlab.util.native import get, kernel, prefetch, put, shift_right
from ctrlab.util.splitmix import random_bits

KEEP_EVERY_TOKEN = "Prepare the log again without min_count, max_size, buckets and vocab."
_IDS_AHEAD = 64


@dataclass(frozen=True)
class ColumnIds:
    size: int  # ids from this one on count as unknown
    new_ids: Ids | None = None  # by the store's id; None if they stay as they are
    buckets: int = 0


class Renumbering:
    """Of every sparse column, and of the lists that are used."""

    def __init__(self, sparse: Sequence[ColumnIds], lists: Mapping[str, ColumnIds], seed: int) -> None:
        self.sizes = [column.size for column in sparse]
        self.list_sizes = {name: column.size for name, column in lists.items()}
        self._seed = seed
        self._sparse = _Maps(sparse)
        self._lists = {name: _Maps([column]) for name, column in lists.items()}

    def apply(self, batch: EventBatch, is_training: bool) -> None:
        """In place."""
        if self._sparse.apply(batch.sparse, is_training):
            _draw_buckets(batch.sparse, batch.row, self._sparse.buckets, random_bits(self._seed, 1))
        for name, maps in self._lists.items():
            items = batch.lists[name].values().reshape(-1, 1)
            if maps.apply(items, is_training):
                key = random_bits(self._seed, 2 + list(batch.lists).index(name))
                _draw_buckets(items, _item_numbers(batch.lists[name], batch.row), maps.buckets, key)


class _Maps:
    """They lie end to end, so that one loop can go along each row."""

    def __init__(self, columns: Sequence[ColumnIds]) -> None:
        maps = {position: column.new_ids for position, column in enumerate(columns) if column.new_ids is not None}
        self.buckets = np.array([column.buckets for column in columns], np.int64)
        self._positions = np.array(list(maps), np.int64)
        self._starts = np.cumsum([0, *map(len, maps.values())])
        self._new_ids = np.concatenate([np.empty(0, np.int32), *maps.values()])

    def apply(self, ids: Ids, is_training: bool) -> bool:
        """Returns whether a hashed column is left with unknown ids."""
        if not len(self._positions) or not _renumber(ids, self._positions, self._starts, self._new_ids, self.buckets):
            return False
        if is_training:  # which the counts of another store's vocabulary do not show
            raise UsageError(f"buckets need every token, and the store has merged some. {KEEP_EVERY_TOKEN}")
        return True


def _item_numbers(lists: Ragged, row_numbers: Words) -> Words:
    """From an item's row and its place there, so that they do not depend on the batch."""
    (offsets,) = lists.offsets()
    return (row_numbers * MAX_LIST - offsets[:-1]).repeat(np.diff(offsets)) + np.arange(offsets[-1])


@kernel
def _renumber(sparse: Ids, positions: Words, starts: Words, new_ids: Ids, buckets: Words) -> int:
    """Returns how many of the hashed ones are then unknown."""
    rows, width = sparse.shape
    rows_ahead = max(_IDS_AHEAD // len(positions), 4)
    unknown = 0
    for row in range(rows):
        ahead = min(row + rows_ahead, rows - 1)
        for column in range(len(positions)):
            start = get(starts, column)
            position = get(positions, column)
            prefetch(new_ids, start + get(sparse, ahead * width + position))
            at = row * width + position
            # Ids come from a file: stay in bounds.
            new = get(new_ids, min(start + (get(sparse, at) & 0x7FFFFFFF), len(new_ids) - 1))
            put(sparse, at, new)
            unknown += (new == UNKNOWN) & (get(buckets, position) > 0)
    return unknown


@kernel
def _draw_buckets(sparse: Ids, row_numbers: Words, buckets: Words, key: int) -> None:
    """For each unknown id. One beyond the column's size is an empty bucket, and has the unknown id's weight of 0."""
    rows, width = sparse.shape
    for row in range(rows):
        for position in range(width):
            at = row * width + position
            if get(sparse, at) == UNKNOWN and get(buckets, position):
                bits = random_bits(random_bits(key, get(row_numbers, row)), position)
                put(sparse, at, RESERVED + (shift_right(bits, 32) * get(buckets, position) >> 32))
