"""The pass over a store that a profile is made from.

Rows come in blocks, each from one period. Threads turn a block into columns, and then share out the columns. A column
is only ever counted in the order of its rows, so no result depends on the threads.
"""

import operator
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.label_sums import LabelSums
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.periods import Periods
from ctrlab.analysis.repeats import RepeatFinder, Repeats
from ctrlab.analysis.row_hashes import Identity
from ctrlab.analysis.tallies import CELLS, HELD_OUT, Counts, NumberTally, Tally, TokenTally, auc_of
from ctrlab.logs.description import bin_name
from ctrlab.store import Store
from ctrlab.store.batch import EventBatch, Ragged
from ctrlab.store.manifest import damaged
from ctrlab.store.views import clicked
from ctrlab.util.native import get, kernel, put
from ctrlab.util.progress import progress
from ctrlab.util.splitmix import GOLDEN, mix, random_bits
from ctrlab.util.threads import prefetched

_SAMPLE_ROWS = 1 << 15
_BLOCK_VALUES = 1 << 22
_BLOCK_ITEMS = 1 << 22  # of lists
_PIECE_ROWS = 1 << 12  # gathered at once, so that they are still in the cache when they are turned
_TILE_ROWS = 64
_ONE_HELD_OUT_IN = 5  # rows, where the store has no split to go by


@dataclass(frozen=True)
class Counted:
    store: Store
    periods: Periods
    sample: EventBatch  # rows from all over the store, in order
    numbers: list[NumberTally]
    tokens: list[TokenTally]
    lists: list[ListTally]
    cells: Counts  # the rows in each period and cell
    labels: LabelSums
    repeats: Repeats
    repeats_in_period: Repeats
    row_id: str | None  # the kept column that names each row
    has_own_split: bool  # whether the held-out rows are the store's val and test
    is_val_or_test: bool  # whether all its rows are

    @property
    def tallies(self) -> list[Tally]:
        return [*self.numbers, *self.tokens, *self.lists]

    @property
    def bins(self) -> dict[str, TokenTally]:
        """By the names of their dense columns."""
        by_name = {tally.name: tally for tally in self.tokens}
        return {name: by_name[bin_name(name)] for name, _ in self.store.description.bins}

    @property
    def originals(self) -> list[Tally]:
        """Those that are no bins."""
        bins = set(self.bins.values())
        return [tally for tally in self.tallies if tally not in bins]

    @property
    def clicks(self) -> Counts:
        """Rows, by period."""
        return self.cells[:, 1::2].sum(axis=1)

    @property
    def is_weighted(self) -> bool:
        return self.sample.weight is not None


@dataclass(frozen=True)
class _Block:
    period: int
    columns: NDArray[np.int32]  # [columns, rows]: the bits of the dense values, and then the ids
    lists: dict[str, Ragged]
    labels: NDArray[np.bool_]  # [labels, rows]
    weight: NDArray[np.float32] | None
    cells: NDArray[np.uint8]
    hashes: Counts  # of each row without its label


def count(store: Store, periods: Periods, threads: int, quiet: bool = False) -> Counted:
    sample = _sample(store)
    sizes = periods.sizes
    numbers = [NumberTally(name, sample.dense[:, at], sizes) for at, name in enumerate(store.dense_names)]
    tokens = [
        TokenTally(name, len(column), sample.sparse[:, at], sizes)
        for at, (name, column) in enumerate(store.vocab.items())
    ]
    lists = [
        ListTally(name, len(store.vocab[name]), sample.lists[name], sizes, store._mean_items)
        for name in store.list_names
    ]
    _check_ids(store, all(tally.class_ids.max() < len(store.vocab[tally.name]) for tally in [*tokens, *lists]))
    tallies: list[Tally] = [*numbers, *tokens, *lists]
    cells = np.zeros((len(periods), CELLS), np.int64)
    labels = LabelSums.zeros(len(periods), len(store.label_names))
    finder = RepeatFinder(len(store), len(periods))
    identity = Identity.of(store)
    training_rows = _training_rows(store)
    has_own_split = training_rows not in (None, 0, len(store))
    read = partial(_read, store, identity, has_own_split)

    with (
        closing(prefetched(read, periods.blocks(_block_rows(store)), threads, threads * (threads > 1))) as blocks,
        progress("profile", len(store), "rows", quiet) as bar,
    ):
        for block in blocks:
            cells[block.period] += np.bincount(block.cells, minlength=CELLS)
            labels.add(block.period, block.labels, block.weight)
            finder.add(block.period, block.hashes, block.cells & 1)
            ends_period = cells[block.period].sum() == sizes[block.period]
            shares = [range(first, len(tallies), threads) for first in range(threads)]
            list(prefetched(partial(_tally, tallies, block, ends_period), shares, threads, threads * (threads > 1)))
            bar.update(len(block.cells))
    _check_ids(store, all(tally.is_sound for tally in [*tokens, *lists]))

    totals = cells.sum(axis=0)
    list(prefetched(lambda tally: tally.finish(totals), tallies, threads, len(tallies)))
    if lists and totals.all():
        _score_lists(store, lists, has_own_split, threads)
    anywhere, in_period = finder.finish()
    return Counted(
        store, periods, sample, numbers, tokens, lists, cells, labels, anywhere, in_period, identity.row_id,
        has_own_split, training_rows == 0,
    )  # fmt: skip


def _score_lists(store: Store, lists: list[ListTally], has_own_split: bool, threads: int) -> None:
    """Gives each its AUC."""
    block_rows = _block_rows(store)

    def by_score(start: int) -> Counts:
        in_log = store._numbers(slice(start, start + block_rows))
        batch = store[start + np.flatnonzero(_is_held_out(store, in_log, has_own_split))]
        return np.array([tally.by_score(batch.lists[tally.name], clicked(batch.label)) for tally in lists])

    blocks = prefetched(by_score, range(0, len(store), block_rows), threads, threads * (threads > 1))
    totals: Counts = reduce(operator.add, blocks)
    for tally, levels in zip(lists, totals, strict=True):
        tally.auc = auc_of(levels)


def _check_ids(store: Store, are_sound: bool) -> None:
    if not are_sound:
        raise damaged(store.file, "holds an id that its vocabulary lacks")


def _sample(store: Store) -> EventBatch:
    """One row from each of many equal runs, so that a pattern in the rows' order cannot hide a value."""
    rows = min(len(store), _SAMPLE_ROWS, _BLOCK_ITEMS // (store._mean_items + 1))
    edges = np.linspace(0, len(store), rows + 1).round().astype(np.int64)
    return EventBatch(*store[np.random.default_rng(0).integers(edges[:-1], edges[1:])])


def _training_rows(store: Store) -> int | None:
    """How many of its rows are in the train split. None if it has no splits."""
    if not store.splits:
        return None
    has_some = "train" in store.splits and store._split_name in (None, "train")
    return len(store.split("train")) if has_some else 0


def _is_held_out(store: Store, rows: Counts, has_own_split: bool) -> NDArray[np.bool_]:
    """`rows` are those of the whole log."""
    if has_own_split:
        return ~store._records.in_split("train", rows)
    return (rows * GOLDEN).view(np.uint64) < 2**64 // _ONE_HELD_OUT_IN


def _block_rows(store: Store) -> int:
    """An odd number of cache lines to a column keeps the columns from competing for the same places in the cache."""
    width = len(store.dense_names) + len(store.sparse_names)
    rows = min(max(_BLOCK_VALUES // max(width, 16), _PIECE_ROWS), _BLOCK_ITEMS // (store._mean_items + 1))
    return (rows // 16 | 1) * 16


def _read(store: Store, identity: Identity, has_own_split: bool, job: tuple[int, Counts]) -> _Block:
    period, rows = job
    dense = len(store.dense_names)
    columns = np.empty((dense + len(store.sparse_names), len(rows)), np.int32)
    labels = np.zeros((max(len(store.label_names), 1), len(rows)), bool)
    hashes = np.zeros(len(rows), np.int64)
    piece_rows = len(rows) if store._has_events else _PIECE_ROWS  # lists would have to be joined again
    for start in range(0, len(rows), piece_rows):
        piece = slice(start, start + piece_rows)
        batch = EventBatch(*store[rows[piece]])
        _turn(batch.dense.view(np.int32), columns[:dense], start, hashes)
        _turn(batch.sparse, columns[dense:], start, hashes)
        identity.stir(store, batch, hashes[piece])
        if store.labelled:
            labels[:, piece] = batch.label.T > 0.5
    cells = labels[0] + np.uint8(HELD_OUT) * _is_held_out(store, store._in_whole_log(rows), has_own_split)
    return _Block(period, columns, batch.lists or {}, labels, batch.weight, cells, hashes)


def _tally(tallies: list[Tally], block: _Block, ends_period: bool, columns: range) -> None:
    for column in columns:
        tally = tallies[column]
        if isinstance(tally, ListTally):
            tally.add_lists(block.period, block.lists[tally.name], block.cells)
        else:
            tally.add(block.period, block.columns[column], block.cells)
        if ends_period:
            tally.end(block.period)


@kernel
def _turn(rows: NDArray[np.int32], columns: NDArray[np.int32], start: int, hashes: Counts) -> None:
    """Copy rows into columns from `start` on, and stir their values into their hashes.

    A hash is a sum of values times random factors, which the processor does for many rows at once. Round numbers differ
    only in their high bits, so those are folded onto the low ones first.
    """
    count, width = rows.shape
    length = columns.shape[1]
    for first in range(0, count, _TILE_ROWS):
        stop = min(first + _TILE_ROWS, count)
        for column in range(width):
            for row in range(first, stop):
                put(columns, column * length + start + row, get(rows, row * width + column))
    for column in range(width):
        factor = random_bits(0, column) | 1
        for row in range(start, start + count):
            bits = get(columns, column * length + row) & 0xFFFFFFFF
            put(hashes, row, get(hashes, row) + (bits ^ bits >> 16) * factor)
    for row in range(start, start + count):
        put(hashes, row, mix(get(hashes, row)))
