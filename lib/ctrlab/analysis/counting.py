"""The one pass over a store that a profile is made from.

Rows come in blocks, each from one period. Threads turn a block into columns, and then share out the columns. A column
is only ever counted in the order of its rows, so no result depends on the threads.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.periods import Periods
from ctrlab.analysis.repeats import RepeatFinder, Repeats
from ctrlab.analysis.tallies import CELLS, HELD_OUT, Counts, NumberTally, Tally, TokenTally
from ctrlab.store import Batch, Store
from ctrlab.store.manifest import damaged
from ctrlab.store.views import clicked
from ctrlab.util.native import get, kernel, put
from ctrlab.util.progress import progress
from ctrlab.util.splitmix import GOLDEN, mix, random_bits
from ctrlab.util.threads import prefetched

_SAMPLE_ROWS = 1 << 15
_BLOCK_VALUES = 1 << 22
_PIECE_ROWS = 1 << 12  # gathered at once, so that they are still in the cache when they are turned
_TILE_ROWS = 64
_ONE_HELD_OUT_IN = 5  # rows, where the store has no split to go by


@dataclass(frozen=True)
class Counted:
    store: Store
    periods: Periods
    sample: Batch  # rows from all over the store, in order
    numbers: list[NumberTally]
    tokens: list[TokenTally]
    cells: Counts  # the rows in each period and cell
    repeats: Repeats
    repeats_in_period: Repeats
    has_own_split: bool  # whether the held-out rows are the store's val and test
    is_val_or_test: bool  # whether all its rows are

    @property
    def tallies(self) -> list[Tally]:
        return [*self.numbers, *self.tokens]

    @property
    def clicks(self) -> Counts:
        """By period."""
        return self.cells[:, 1::2].sum(axis=1)


@dataclass(frozen=True)
class _Block:
    period: int
    columns: NDArray[np.int32]  # [columns, rows]: the bits of the dense values, and then the ids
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
    _check_ids(store, bool((sample.sparse.view(np.uint32) < store.vocab.sizes).all()))
    tallies: list[Tally] = [*numbers, *tokens]
    cells = np.zeros((len(periods), CELLS), np.int64)
    finder = RepeatFinder(len(store), len(periods))
    training_rows = _training_rows(store)
    has_own_split = training_rows not in (None, 0, len(store))

    with (
        closing(_blocks(store, periods, has_own_split, threads)) as blocks,
        progress("profile", len(store), "rows", quiet) as bar,
    ):
        for block in blocks:
            cells[block.period] += np.bincount(block.cells, minlength=CELLS)
            finder.add(block.period, block.hashes, block.cells & 1)
            ends_period = cells[block.period].sum() == sizes[block.period]
            shares = [range(first, len(tallies), threads) for first in range(threads)]
            list(prefetched(partial(_tally, tallies, block, ends_period), shares, threads, threads * (threads > 1)))
            bar.update(len(block.cells))
    _check_ids(store, all(tally.is_sound for tally in tokens))

    totals = cells.sum(axis=0)
    list(prefetched(lambda tally: tally.finish(totals), tallies, threads, len(tallies)))
    return Counted(store, periods, sample, numbers, tokens, cells, *finder.finish(), has_own_split, training_rows == 0)


def _check_ids(store: Store, are_sound: bool) -> None:
    if not are_sound:
        raise damaged(store.file, "holds an id that its vocabulary lacks")


def _sample(store: Store) -> Batch:
    """One row from each of many equal runs, so that a pattern in the rows' order cannot hide a value."""
    edges = np.linspace(0, len(store), min(len(store), _SAMPLE_ROWS) + 1).round().astype(np.int64)
    return store[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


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


def _blocks(store: Store, periods: Periods, has_own_split: bool, threads: int) -> Generator[_Block, None, None]:
    dense = len(store.dense_names)
    width = dense + len(store.sparse_names)

    def read(job: tuple[int, Counts]) -> _Block:
        period, rows = job
        columns = np.empty((width, len(rows)), np.int32)
        cells = np.zeros(len(rows), np.uint8)
        hashes = np.zeros(len(rows), np.int64)
        in_log = np.empty(len(rows), np.int64)
        for start in range(0, len(rows), _PIECE_ROWS):
            piece = slice(start, start + _PIECE_ROWS)
            batch = store[rows[piece]]
            _turn(batch.dense.view(np.int32), columns[:dense], start, hashes)
            _turn(batch.sparse, columns[dense:], start, hashes)
            in_log[piece] = batch.row
            if store.labelled:
                cells[piece] = clicked(batch.label)
        cells += np.uint8(HELD_OUT) * _is_held_out(store, in_log, has_own_split)
        return _Block(period, columns, cells, hashes)

    # An odd number of cache lines to a column keeps the columns from competing for the same places in the cache.
    block_rows = (max(_BLOCK_VALUES // max(width, 16), _PIECE_ROWS) // 16 | 1) * 16
    return prefetched(read, periods.blocks(block_rows), threads, threads * (threads > 1))


def _tally(tallies: list[Tally], block: _Block, ends_period: bool, columns: range) -> None:
    for column in columns:
        tallies[column].add(block.period, block.columns[column], block.cells)
        if ends_period:
            tallies[column].end(block.period)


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
