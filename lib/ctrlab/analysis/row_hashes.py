"""What makes two rows the same: their features and their row id, or without one their time and all that is kept.

A copy may have been given a new time, so a row id takes its place. Weights and labels are left out: rows that are alike
only by chance are known by their differing labels, and a weight often follows the label.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.analysis.tallies import Counts
from ctrlab.store import Store
from ctrlab.store.batch import EventBatch
from ctrlab.store.vocab import bucket_ids
from ctrlab.util.native import get, kernel, put
from ctrlab.util.splitmix import GOLDEN, mix

_RUNS = 16  # of neighbours, since the rows of one request are neighbours
_RUN_ROWS = 2048
_FEWEST_IDS = 50


@dataclass(frozen=True)
class Identity:
    row_id: str | None  # the kept column that names each row
    kept: tuple[str, ...]  # those that are compared

    @classmethod
    def of(cls, store: Store) -> Self:
        names = tuple(name for name in store.description.keep if name != store.description.weight)
        if not names:
            return cls(None, ())
        starts = np.linspace(0, max(len(store) - _RUN_ROWS, 0), _RUNS).astype(np.int64)
        batch = store[np.unique(starts[:, None] + np.arange(min(_RUN_ROWS, len(store))))]
        kept = store._records.kept(batch.row)
        features = np.zeros(len(batch.row), np.int64)
        for column in [*batch.dense.view(np.int32).T, *batch.sparse.T]:
            _stir(features, column)
        candidates = (name for name in names if name != store.description.time)
        row_id = next((name for name in candidates if _names_rows(kept[name], features)), None)
        return cls(row_id, (row_id,) if row_id else tuple(name for name in names if name not in store.label_names))

    def stir(self, store: Store, batch: EventBatch, hashes: Counts) -> None:
        """Into the hashes of the rows' dense and sparse values."""
        for lists in (batch.lists or {}).values():
            _stir_lists(hashes, lists.values(), lists.offsets()[0])
        if batch.time is not None and not self.row_id:
            _stir(hashes, batch.time)
        if self.kept:
            kept = store._records.kept(batch.row)
            for name in self.kept:
                _stir(hashes, _words(kept[name]))


def _names_rows(column: pa.ChunkedArray, features: Counts) -> bool:
    """Whether rows that share a value are equal in their features too, and most rows have their own."""
    if column.null_count or pa.types.is_floating(column.type) or pa.types.is_temporal(column.type):
        return False
    words = _words(column)
    ids = len(np.unique(words))
    _stir(words, features)
    return ids >= max(0.999 * len(np.unique(words)), len(words) / 2.5, _FEWEST_IDS)


def _words(column: pa.ChunkedArray) -> Counts:
    """Equal for equal values. Those of a column that has no text, such as one of lists, are all equal."""
    values = column.combine_chunks()
    if pa.types.is_integer(values.type):
        return values.fill_null(0).to_numpy().astype(np.int64)
    try:
        text = values.cast(pa.large_binary() if pa.types.is_binary(values.type) else pa.large_string())
    except pa.ArrowException:
        return np.zeros(len(values), np.int64)
    return bucket_ids(text.view(pa.large_string()).fill_null(""), 1 << 30).astype(np.int64)


def _stir(hashes: Counts, words: NDArray[np.integer]) -> None:
    hashes += words
    hashes *= GOLDEN
    hashes ^= (hashes.view(np.uint64) >> np.uint64(32)).view(np.int64)


@kernel
def _stir_lists(hashes: Counts, values: NDArray[np.int32], offsets: Counts) -> None:
    for row in range(len(hashes)):
        bits = get(hashes, row)
        for item in range(get(offsets, row), get(offsets, row + 1)):
            bits = (bits + get(values, item)) * GOLDEN
        put(hashes, row, mix(bits))
