"""One worker's pass over its rows: slices are read on threads, kept in order, and packed into batches.

Rows come in runs, each shared out among the workers by itself: all the tables of a fixed dataset, or one file of a
lake. Each batch carries the position just after its last sample, so resuming owes nothing to what was read ahead.
"""

import math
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

Shuffle = tuple[int, int] | None  # the seed and the epoch


class Run(NamedTuple):
    name: str
    tables: Sequence[Table]


class Position(NamedTuple):
    runs: int = 0  # how many were begun; the next two are within the last of them
    slices: int = 0  # how many are finished
    offset: int = 0  # samples delivered from the next slice
    steps: int = 0  # batches delivered in all
    samples: int = 0  # and the samples in them


class Share(NamedTuple):
    """One worker's part of every run. `listed_in` is always the column that lists a compressed table's samples."""

    number: int
    among: int

    def slices(self, run: Run, shuffle: Shuffle = None) -> list[Slice]:
        """In the order of reading."""
        # Turned by the name, or else the odd row of every small file would go to the same worker.
        turn = zlib.crc32(run.name.encode())
        slices = share(run.tables, (self.number + turn) % self.among, self.among)
        if shuffle is None:
            return slices
        order = np.random.default_rng([*shuffle, self.number, turn]).permutation(len(slices))
        return [slices[index] for index in order]

    def count_samples(self, runs: Sequence[Run], listed_in: str | None) -> int:
        return sum(_count_samples(part, listed_in) for run in runs for part in self.slices(run))

    def locate(
        self, runs: Sequence[Run], shuffle: Shuffle, listed_in: str | None, steps: int, samples: int
    ) -> tuple[list[str], Position]:
        """The runs begun and the position after that many samples, or at the end, found without decoding them."""
        begun = []
        position = Position()
        left = samples
        for run in runs:
            begun.append(run.name)
            position = Position(len(begun), 0, 0, steps, samples - left)
            for index, part in enumerate(self.slices(run, shuffle)):
                offset = min(left, _count_samples(part, listed_in))
                left -= offset
                position = Position(len(begun), index, offset, steps, samples - left)
                if not left:
                    return begun, position
        return begun, position


def _count_samples(part: Slice, listed_in: str | None) -> int:
    if listed_in is None:
        return part.stop - part.start
    reader = SliceReader(part, [listed_in], threaded=False)
    samples = 0
    for number in range(reader.pieces):
        for _, rows in reader.take(number):
            offsets, _ = unnest(rows.column(0))
            samples += int(offsets[-1])
    return samples


class _Piece(NamedTuple):
    runs: int  # these two as in a `Position`
    slices: int
    reader: SliceReader
    number: int


@dataclass
class Packer:
    decoder: Decoder
    share: Share
    threads: int
    shuffle: Shuffle
    begun: list[str]  # names of runs, which only grows: a position needs only its length
    start: Position

    def batches(
        self, rounds: Iterable[Sequence[Run]], sizes: Iterator[int], keep_short: bool
    ) -> Generator[tuple[Block, Position] | None, None, None]:
        """A round is all that can be read now. None follows each, so that waiting for the next can be interrupted."""
        delivered = self.start
        size = next(sizes, 0)
        cuts: list[Block] = []  # of the batch being filled
        held = 0  # the samples in them
        for runs in rounds:
            with closing(self._blocks(runs)) as blocks:
                for piece, offset, block in blocks:
                    at = self._already_delivered(piece, offset)
                    while size and at < block.samples:
                        count = min(size - held, block.samples - at)
                        cuts.append(block.cut(at, at + count))
                        at += count
                        held += count
                        steps = delivered.steps + 1
                        end = Position(piece.runs, piece.slices, offset + at, steps, delivered.samples + held)
                        if held == size:
                            yield join_cuts(cuts), end
                            delivered = end
                            size = next(sizes, 0)
                            cuts = []
                            held = 0
                    if not size:
                        return
            yield None
        if cuts and keep_short:
            yield join_cuts(cuts), end

    def _already_delivered(self, piece: _Piece, offset: int) -> int:
        """The samples, from that offset in its slice on, that came before the position which the pass resumes."""
        is_resumed_slice = (piece.runs, piece.slices) == (self.start.runs, self.start.slices)
        return max(self.start.offset - offset, 0) if is_resumed_slice else 0

    def _blocks(self, runs: Sequence[Run]) -> Generator[tuple[_Piece, int, Block], None, None]:
        """Each with the number of samples that its slice had before it."""
        offset = 0
        with closing(prefetched(self._read, self._pieces(runs), self.threads, self.threads)) as results:
            for piece, blocks in results:
                if piece.number == 0:
                    offset = 0
                for block in blocks:
                    yield piece, offset, block
                    offset += block.samples

    def _pieces(self, runs: Sequence[Run]) -> Iterator[_Piece]:
        for run in runs:
            for table in run.tables:
                self.decoder.check(table)
            is_resumed = bool(self.begun) and self.begun[-1] == run.name
            if not is_resumed:
                self.begun.append(run.name)
            slices = self.share.slices(run, self.shuffle)
            if self.shuffle and len(slices) == 1 and not run.name:  # a lake's files are shuffled among themselves
                warnings.warn(
                    "shuffle has no effect: it reorders row groups, stripes or ODPS requests, and this worker has only "
                    "one. Write smaller row groups or stripes, or lower worker_slice_batch_num.",
                    DataWarning,
                    stacklevel=1,
                )
            for index in range(self.start.slices if is_resumed else 0, len(slices)):
                reader = SliceReader(slices[index], self.decoder.columns, self.threads > 1)
                for number in range(reader.pieces):
                    yield _Piece(len(self.begun), index, reader, number)

    def _read(self, piece: _Piece) -> tuple[_Piece, list[Block]]:
        table = piece.reader.part.table
        return piece, [self.decoder.decode(table, first, rows) for first, rows in piece.reader.take(piece.number)]


def agree_on_steps(counts: Sequence[int], batch_size: int, drop_remainder: bool) -> int:
    """Steps for every worker, given the samples that each has."""
    if drop_remainder:
        return min(counts) // batch_size
    steps = math.ceil(max(counts) / batch_size)
    if steps > min(counts):
        raise UsageError(
            f"equal_steps needs {steps:,} batches from each of {len(counts)} workers, and one has only {min(counts):,} "
            "samples: use fewer workers, or drop_remainder=True"
        )
    return steps


def batch_sizes(samples: int, steps: int, batch_size: int) -> Iterator[int]:
    """Full batches while that leaves half a batch for each later step; then what is left, spread evenly."""
    for left in range(steps, 0, -1):
        leaves_enough = 2 * (samples - batch_size) >= (left - 1) * max(batch_size, 2)
        size = batch_size if leaves_enough else math.ceil(samples / left)
        samples -= size
        yield size
