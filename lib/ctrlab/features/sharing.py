"""Which rows are whose, in how many batches, and where a number of batches ends. All of it without decoding a row.

Rows come in runs, each shared out among the workers by itself: all the tables of a fixed dataset, or one file of a
lake.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.features.columns import unnest
from ctrlab.features.tables import Slice, SliceReader, Table, share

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


class SampleCounts:
    """The samples of each share. The latest answer is kept, as counting a compressed table reads one of its columns."""

    def __init__(self) -> None:
        self._question: object = None
        self._counts: list[int] = []

    def of(self, runs: Sequence[Run], shares: int, listed_in: str | None) -> list[int]:
        question = (shares, listed_in, [(run.name, len(run.tables)) for run in runs])
        if question != self._question:
            self._counts = [Share(number, shares).count_samples(runs, listed_in) for number in range(shares)]
            self._question = question
        return self._counts


def count_batches(counts: Sequence[int], batch_size: int, drop_remainder: bool, equal_steps: bool) -> list[int]:
    """Of each share, given the samples that each has."""
    if equal_steps:
        return [agree_on_steps(counts, batch_size, drop_remainder)] * len(counts)
    rounded = math.floor if drop_remainder else math.ceil
    return [rounded(count / batch_size) for count in counts]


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
