"""One worker's pass over its rows: slices are read on threads, kept in order, and packed into batches.

Rows come in runs, each shared out among the workers by itself: all the tables of a fixed dataset, or one file of a
lake. Each batch carries the position just after its last sample, so resuming owes nothing to what was read ahead.
"""

import warnings
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctrlab.errors import DataWarning, UsageError
from ctrlab.features.blocks import Block, Decoder, join_cuts
from ctrlab.features.columns import unnest
from ctrlab.features.tables import Slice, SliceReader, Table, share
from ctrlab.util.threads import prefetched


class Run(NamedTuple):
    name: str
    tables: Sequence[Table]

    def share(self, worker: int, workers: int) -> list[Slice]:
        # Turned by the name, or else the odd row of every small file would go to the same worker.
        return share(self.tables, (worker + zlib.crc32(self.name.encode())) % workers, workers)


class Position(NamedTuple):
    runs: int = 0  # how many were begun; the next two are within the last of them
    slices: int = 0  # how many are finished
    offset: int = 0  # samples delivered from the next slice
    steps: int = 0  # batches delivered in all
    samples: int = 0  # and the samples in them


class _Piece(NamedTuple):
    runs: int
    slices: int
    reader: SliceReader
    number: int


@dataclass
class Pass:
    decoder: Decoder
    worker: int
    workers: int
    threads: int
    shuffle: tuple[int, int] | None  # the seed and the epoch
    begun: list[str]  # names of runs, which only grows: a position needs only its length
    start: Position

    def batches(
        self, rounds: Iterable[Sequence[Run]], sizes: Iterator[int], keep_short: bool
    ) -> Generator[tuple[Block, Position] | None, None, None]:
        """A round is all that can be read now. None follows each, so that waiting for the next can be interrupted."""
        position, size = self.start, next(sizes, 0)
        cuts: list[Block] = []
        held = 0
        for runs in rounds:
            with closing(self._blocks(runs)) as blocks:
                for piece, offset, block in blocks:
                    resumed = (piece.runs, piece.slices) == self.start[:2]
                    at = max(self.start.offset - offset, 0) if resumed else 0
                    while size and at < block.samples:
                        cuts.append(block.cut(at, min(at + size - held, block.samples)))
                        at, held = at + cuts[-1].samples, held + cuts[-1].samples
                        end = Position(*piece[:2], offset + at, position.steps + 1, position.samples + held)
                        if held == size:
                            yield join_cuts(cuts), end
                            position, size, cuts, held = end, next(sizes, 0), [], 0
                    if not size:
                        return
            yield None
        if cuts and keep_short:
            yield join_cuts(cuts), end

    def _blocks(self, runs: Sequence[Run]) -> Generator[tuple[_Piece, int, Block], None, None]:
        """Each with the number of samples that its slice had before it."""
        offset = 0
        with closing(prefetched(self._read, self._pieces(runs), self.threads, self.threads)) as results:
            for piece, blocks in results:
                offset = offset if piece.number else 0
                for block in blocks:
                    yield piece, offset, block
                    offset += block.samples

    def _pieces(self, runs: Sequence[Run]) -> Iterator[_Piece]:
        for run in runs:
            for table in run.tables:
                self.decoder.check(table)
            resumed = self.begun[-1:] == [run.name]
            if not resumed:
                self.begun.append(run.name)
            slices = run.share(self.worker, self.workers)
            if self.shuffle and len(slices) == 1 and not run.name:  # a lake's files are shuffled among themselves
                warnings.warn(
                    "shuffle has no effect: it reorders row groups, stripes or ODPS requests, and this worker has only "
                    "one. Write smaller row groups or stripes, or lower worker_slice_batch_num.",
                    DataWarning,
                    stacklevel=1,
                )
            if self.shuffle:
                order = np.random.default_rng([*self.shuffle, self.worker, zlib.crc32(run.name.encode())])
                slices = [slices[i] for i in order.permutation(len(slices))]
            for index in range(self.start.slices if resumed else 0, len(slices)):
                reader = SliceReader(slices[index], self.decoder.columns, self.threads > 1)
                yield from (_Piece(len(self.begun), index, reader, number) for number in range(reader.pieces))

    def _read(self, piece: _Piece) -> tuple[_Piece, list[Block]]:
        table = piece.reader.part.table
        return piece, [self.decoder.decode(table, first, rows) for first, rows in piece.reader.take(piece.number)]


def count_samples(runs: Sequence[Run], worker: int, workers: int, listed_in: str | None) -> int:
    """A flat table's rows are its samples. A compressed table's are counted by reading the column that lists them."""
    slices = [part for run in runs for part in run.share(worker, workers)]
    if listed_in is None:
        return sum(part.stop - part.start for part in slices)
    readers = (SliceReader(part, [listed_in], threaded=False) for part in slices)
    pieces = (reader.take(number) for reader in readers for number in range(reader.pieces))
    return sum(int(unnest(rows.column(0))[0][-1]) for piece in pieces for _, rows in piece)


def agree_on_steps(counts: Sequence[int], batch_size: int, drop_remainder: bool) -> int:
    """Steps for every worker, given the samples that each has."""
    if drop_remainder:
        return min(counts) // batch_size
    steps = -(-max(counts) // batch_size)
    if steps > min(counts):
        raise UsageError(
            f"equal_steps needs {steps:,} batches from each of {len(counts)} workers, and one has only {min(counts):,} "
            "samples: use fewer workers, or drop_remainder=True"
        )
    return steps


def batch_sizes(samples: int, steps: int, batch_size: int) -> Iterator[int]:
    """Full batches while that leaves half a batch for each later step; then what is left, spread evenly."""
    for left in range(steps, 0, -1):
        size = batch_size if 2 * (samples - batch_size) >= (left - 1) * max(batch_size, 2) else -(-samples // left)
        samples -= size
        yield size
