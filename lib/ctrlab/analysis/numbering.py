"""The ids that a store would have if it were prepared another way, as a map from those that it has.

Most variants need no array for that. Ids fall by count, so `min_count` is a size from which on they count as unknown.

The result is exact but for one case. A store keeps no token that only its held-out rows have. Hashing would send such a
token to a bucket that has nothing to do with it, so it is sent to a random one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.variants import Variant
from ctrlab.errors import UsageError
from ctrlab.logs.tokens import Ids, Words
from ctrlab.store import Batch, Store
from ctrlab.store.manifest import damaged
from ctrlab.store.token_files import RARE, TokenFile, column_file, recorded_crc
from ctrlab.store.vocab import RESERVED, UNKNOWN, bucket_ids
from ctrlab.util.native import get, kernel, prefetch, put, shift_right
from ctrlab.util.splitmix import random_bits

_ROWS_AT_ONCE = 1 << 14
_ROWS_AHEAD = 4  # for a loop along rows
_IDS_AHEAD = 32  # for one down a column
_KEEP_EVERY_TOKEN = "Prepare the log again without min_count, max_size, buckets and vocab."


@dataclass(frozen=True)
class ColumnIds:
    size: int  # ids from this one on count as unknown
    new_ids: Ids | None = None  # by the store's id; None if they stay as they are


class Renumbering:
    """Of every sparse column, for one variant. The maps lie end to end, so that one loop can go along each row."""

    def __init__(self, variant: Variant, columns: Sequence[ColumnIds]) -> None:
        self.sizes = [column.size for column in columns]
        self._variant = variant
        maps = {position: column.new_ids for position, column in enumerate(columns) if column.new_ids is not None}
        self._positions = np.array(list(maps), np.int64)
        self._starts = np.cumsum([0, *map(len, maps.values())])
        self._new_ids = np.concatenate([np.empty(0, np.int32), *maps.values()])

    def apply(self, batch: Batch, is_training: bool) -> None:
        """In place."""
        if not len(self._positions):
            return
        unknown = _renumber(batch.sparse, self._positions, self._starts, self._new_ids)
        if not unknown or not self._variant.buckets:
            return
        if is_training:  # which the counts of another store's vocabulary do not show
            raise UsageError(f"buckets need every token, and the store has merged some. {_KEEP_EVERY_TOKEN}")
        _draw_buckets(batch.sparse, batch.row, self._variant.buckets, self._variant.seed)


class Tokens:
    """A store's tokens, with the counts of its vocabulary, or else counted anew on the first `rows` of `train`."""

    def __init__(self, train: Store, rows: int | None = None) -> None:
        self._store = train
        self._columns = list(train.vocab.values())
        self._facts = train.vocab.facts
        self._sizes = np.array(train.vocab.sizes, np.uint32)
        self._recounted = None if rows is None or self._facts["buckets"] else self._count(rows)

    def _count(self, rows: int) -> list[Words]:
        counts = [np.zeros(size, np.int64) for size in self._sizes]
        for start in range(0, rows, _ROWS_AT_ONCE):
            batch = self._store[start : min(start + _ROWS_AT_ONCE, rows)]
            self.check_ids(batch)
            for position, of_column in enumerate(counts):
                _count(batch.sparse, position, of_column)
        return counts

    def check_ids(self, batch: Batch) -> None:
        if _has_stray_id(batch.sparse.view(np.uint32), self._sizes):
            raise damaged(self._store.file, "has an id that its vocabulary lacks")

    def _counts(self, position: int) -> Words:
        return self._columns[position].counts if self._recounted is None else self._recounted[position]

    @cached_property
    def _most_merged(self) -> list[int]:
        """For each column, the count of the most common token that has no id, or 0."""
        vocab = self._store.vocab
        files = [column_file(vocab.folder, position, RARE) for position in range(len(vocab))]
        crcs = vocab.manifest.get("crc32", {})
        return [int(TokenFile(file, recorded_crc(crcs, file)).checked()[1].max(initial=0)) for file in files]

    def _used(self, variant: Variant) -> Sequence[int]:
        return [position for position, column in enumerate(self._columns) if column.name not in variant.ignore]

    def check(self, variant: Variant) -> None:
        """Refuses a variant that needs tokens which the store has merged."""
        needed = 1 if variant.buckets else variant.min_count  # the least count of a token that it tells apart
        stored = self._facts["buckets"]
        if needed is None or not self._used(variant):
            return
        if stored:
            if not variant.buckets or stored % variant.buckets:
                raise UsageError(
                    f"the store is hashed into {stored:,} buckets and has no tokens, so only buckets that divide "
                    f"{stored:,} can be priced. {_KEEP_EVERY_TOKEN}"
                )
            return
        most, name = max(
            (self._most_merged[position], self._columns[position].name) for position in self._used(variant)
        )
        if most >= needed:
            choice = "buckets need" if variant.buckets else f"min_count={needed} needs"
            raise UsageError(
                f"{choice} tokens of {name} that the store has merged into the unknown id, so only a min_count "
                f"above {most:,} can be priced. {_KEEP_EVERY_TOKEN}"
            )

    def ids(self, variant: Variant) -> dict[str, int]:
        """How many each column that it uses would have."""
        return {self._columns[position].name: self._ids(position, variant) for position in self._used(variant)}

    def _ids(self, position: int, variant: Variant) -> int:
        if variant.buckets:
            return RESERVED + variant.buckets
        kept = self._kept(position, variant)
        return len(self._columns[position]) if kept is None else RESERVED + int(np.count_nonzero(kept))

    def _kept(self, position: int, variant: Variant) -> NDArray[np.bool_] | None:
        """Whether each token keeps an id. None if the variant leaves the vocabulary alone."""
        min_count = variant.min_count
        if self._recounted is not None:
            min_count = min_count or self._facts["min_count"]
        return None if min_count is None else self._counts(position)[RESERVED:] >= min_count

    def renumbering(self, variant: Variant) -> Renumbering:
        columns = [ColumnIds(RESERVED)] * len(self._columns)
        for position in self._used(variant):
            if variant.buckets:
                columns[position] = self._hashed(position, variant.buckets)
            else:
                columns[position] = self._thresholded(position, self._kept(position, variant))
        return Renumbering(variant, columns)

    def _thresholded(self, position: int, kept: NDArray[np.bool_] | None) -> ColumnIds:
        stored = len(self._columns[position])
        if kept is None:
            return ColumnIds(stored)
        tokens = int(np.count_nonzero(kept))
        if kept[:tokens].all():
            return ColumnIds(RESERVED + tokens)
        if self._recounted is not None:
            counts = self._recounted[position]
            if not counts[UNKNOWN] and np.count_nonzero(counts[RESERVED:]) == tokens:
                return ColumnIds(stored)  # training meets neither the others nor the unknown id, so all keep weight 0
        new_ids = np.full(stored, UNKNOWN, np.int32)
        new_ids[:RESERVED] = range(RESERVED)
        new_ids[RESERVED:][kept] = np.arange(RESERVED, RESERVED + tokens, dtype=np.int32)
        return ColumnIds(RESERVED + tokens, new_ids)

    def _hashed(self, position: int, buckets: int) -> ColumnIds:
        column = self._columns[position]
        new_ids = np.arange(len(column), dtype=np.int32)
        of_tokens = new_ids[RESERVED:]
        if column.buckets:
            of_tokens[:] = RESERVED + (of_tokens - RESERVED) % buckets
        else:
            of_tokens[:] = bucket_ids(column.tokens[RESERVED:], buckets)
        if buckets <= len(of_tokens):
            return ColumnIds(RESERVED + buckets, new_ids)
        # Empty buckets get no weights, so memory follows the vocabulary however many are asked for.
        filled, places = np.unique(of_tokens, return_inverse=True)
        of_tokens[:] = RESERVED + places
        return ColumnIds(RESERVED + len(filled), new_ids)


@kernel
def _has_stray_id(sparse: NDArray[np.uint32], sizes: NDArray[np.uint32]) -> bool:
    rows, width = sparse.shape
    found = False
    for row in range(rows):
        for position in range(width):
            found |= get(sparse, row * width + position) >= get(sizes, position)
    return found


@kernel
def _count(sparse: Ids, position: int, counts: Words) -> None:
    """The caller has checked the ids."""
    rows, width = sparse.shape
    for row in range(rows):
        prefetch(counts, get(sparse, min(row + _IDS_AHEAD, rows - 1) * width + position))
        given = get(sparse, row * width + position)
        put(counts, given, get(counts, given) + 1)


@kernel
def _renumber(sparse: Ids, positions: Words, starts: Words, new_ids: Ids) -> int:
    """Returns how many are then unknown."""
    rows, width = sparse.shape
    unknown = 0
    for row in range(rows):
        ahead = min(row + _ROWS_AHEAD, rows - 1)
        for column in range(len(positions)):
            start = get(starts, column)
            prefetch(new_ids, start + get(sparse, ahead * width + get(positions, column)))
            at = row * width + get(positions, column)
            # Ids come from a file: stay in bounds.
            new = get(new_ids, min(start + (get(sparse, at) & 0x7FFFFFFF), len(new_ids) - 1))
            put(sparse, at, new)
            unknown += new == UNKNOWN
    return unknown


@kernel
def _draw_buckets(sparse: Ids, row_numbers: Words, buckets: int, seed: int) -> None:
    """For each unknown id. One beyond the column's size is an empty bucket, and has the unknown id's weight of 0."""
    rows, width = sparse.shape
    key = random_bits(seed, 1)
    for row in range(rows):
        for position in range(width):
            if get(sparse, row * width + position) == UNKNOWN:
                bits = random_bits(random_bits(key, get(row_numbers, row)), position)
                put(sparse, row * width + position, RESERVED + (shift_right(bits, 32) * buckets >> 32))
