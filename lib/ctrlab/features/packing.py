"""One worker's pass over its rows: slices are read on threads, kept in order, and packed into batches.

Each batch carries the position just after its last sample, so resuming owes nothing to what was read ahead.
"""

import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from ctrlab.errors import DataWarning
from ctrlab.features.blocks import Block, Decoder, join_cuts
from ctrlab.features.sharing import Position, Run, Share, Shuffle
from ctrlab.features.tables import SliceReader
from ctrlab.util.threads import prefetched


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
