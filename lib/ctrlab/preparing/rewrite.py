"""The passes over a saved part: taking held-out rows off its counts, and renumbering it into the store."""

import itertools
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ctrlab.logs.layout import Layout
from ctrlab.logs.tokens import Ids, Words
from ctrlab.preparing.parts import Part, SavedBlock, Summary, saved_blocks, write_at
from ctrlab.preparing.splits import Split
from ctrlab.preparing.tasks import on_threads
from ctrlab.store import record_dtype
from ctrlab.store.vocab import column_file, read_tokens
from ctrlab.util.native import get, kernel, prefetch, put, put_word, shift_right
from ctrlab.util.splitmix import GOLDEN

_AHEAD = 32
_HUGE_PAGE = 2 << 20
_ROWS_IN_CACHE = 2048
_RUN_BLOCKS = 12  # that one thread writes in a row; only a run's ends fall short of a huge page


@dataclass(frozen=True)
class Placed:
    """A saved part, and where its rows belong in the log."""

    part: Part
    summary: Summary
    first_row: int
    scratch: Path  # this run's files about this part

    def blocks(self) -> list[SavedBlock]:
        firsts = itertools.accumulate((rows for *_, rows in self.summary.blocks), initial=self.first_row)
        return [SavedBlock(first, *block) for first, block in zip(firsts, self.summary.blocks, strict=False)]

    def training_counts(self, column: int) -> Words:
        file = self.scratch / f"counts-{column}.npy"
        return np.load(file) if file.exists() else read_tokens(column_file(self.part.folder, column))[1]

    def save(self, name: str, array: Ids | Words) -> None:
        draft = self.scratch / f"{uuid.uuid4().hex}.npy"  # a cluster may run one task twice
        np.save(draft, array)
        draft.replace(self.scratch / f"{name}.npy")


def discount_held_out(placed: Placed, split: Split) -> None:
    """Parts count every row, so that they serve any split."""
    part, numbers = placed.part, len(placed.part.layout.numbers)
    held = (block for block in placed.blocks() if split.codes(block.first_row, block.first_row + block.rows).any())
    counts = None
    for first, block in saved_blocks(part, held):
        counts = counts or [read_tokens(column_file(part.folder, c))[1].copy() for c in range(len(part.layout.sparse))]
        rows = np.flatnonzero(split.codes(first, first + block.shape[1]))
        for column_counts, ids in zip(counts, block[numbers:], strict=True):
            _discount(column_counts, ids, rows)
    for column, column_counts in enumerate(counts or []):
        placed.save(f"counts-{column}", column_counts)


def create_rows_file(file: Path, layout: Layout, rows: int) -> int:
    """Returns the size of its header."""
    dtype = record_dtype(layout.label is not None, len(layout.dense), len(layout.sparse))
    with open(file, "wb") as target:
        np.lib.format.write_array_header_1_0(target, {"descr": dtype.descr, "fortran_order": False, "shape": (rows,)})
        if sys.platform == "linux":  # finds a full disk at once, and makes the writes cheaper
            os.posix_fallocate(target.fileno(), 0, target.tell() + rows * dtype.itemsize)
        return target.tell()


def rewrite_part(
    placed: Placed, file: Path, header: int, threads: int, advance: Callable[[int], object] | None = None
) -> int:
    """Returns the sum of a hash of each row and its number."""
    layout = placed.part.layout
    final_ids = [np.load(placed.scratch / f"ids-{column}.npy") for column in range(len(layout.sparse))]
    width = len(layout.numbers + layout.sparse)
    checksums: list[int] = []

    def work(runs: Iterator[list[SavedBlock]]) -> None:
        writer = _PageWriter(target.fileno(), width)
        for run in runs:
            writer.offset = header + run[0][0] * width * 4
            for first, block in saved_blocks(placed.part, run, last_use=True):
                for final, ids in zip(final_ids, block[len(layout.numbers) :], strict=True):
                    _renumber(ids, final)
                writer.append(block, first)
                if advance:
                    advance(block.shape[1])
            writer.flush()
        checksums.append(writer.checksum)

    blocks = placed.blocks()
    with open(file, "r+b", buffering=0) as target:
        on_threads(work, (blocks[at : at + _RUN_BLOCKS] for at in range(0, len(blocks), _RUN_BLOCKS)), threads)
    return sum(checksums)


class _PageWriter:
    """Writes that cover whole huge pages of a file are cached as such, which makes random reads up to twice as fast."""

    def __init__(self, file: int, width: int) -> None:
        self._file, self._width, self._words, self._filled = file, width, np.empty(_HUGE_PAGE // 4 + width, np.int32), 0
        self.offset = self.checksum = 0

    def append(self, block: Ids, first_row: int) -> None:
        start = 0
        while start < block.shape[1]:
            to_page_end = (_HUGE_PAGE - self.offset % _HUGE_PAGE) // 4
            rows = min(-((self._filled - to_page_end) // self._width), block.shape[1] - start, _ROWS_IN_CACHE)
            records = self._words[self._filled : self._filled + rows * self._width].reshape(rows, self._width)
            _transpose(block, start, records)
            self.checksum += _checksum(records, first_row + start)
            start, self._filled = start + rows, self._filled + records.size
            if self._filled >= to_page_end:
                self.flush(to_page_end)

    def flush(self, words: int | None = None) -> None:
        words = self._filled if words is None else words
        write_at(self._file, self._words[:words], self.offset)
        self.offset, self._filled = self.offset + 4 * words, self._filled - words
        self._words[: self._filled] = self._words[words : words + self._filled]


@kernel
def _discount(counts: Words, ids: Ids, rows: Words) -> None:
    for i in range(len(rows)):
        prefetch(counts, get(ids, get(rows, min(i + _AHEAD, len(rows) - 1))))
        token = min(get(ids, get(rows, i)) & 0x7FFFFFFF, len(counts) - 1)  # ids come from a file: stay in bounds
        put(counts, token, get(counts, token) - 1)


@kernel
def _renumber(ids: Ids, final: Ids) -> None:
    last = len(final) - 1
    ahead = len(ids) - _AHEAD if len(final) > 1 << 16 else 0
    for i in range(len(ids)):
        if i < ahead:
            prefetch(final, get(ids, i + _AHEAD))
        put(ids, i, get(final, min(get(ids, i) & 0x7FFFFFFF, last)))


@kernel
def _transpose(block: Ids, start: int, records: Ids) -> None:
    """Two columns make one 8-byte store, over few enough rows that both sides stay in the first-level cache."""
    (width, stride), rows = block.shape, len(records)
    for top in range(0, rows, 64):
        bottom = min(top + 64, rows)
        for column in range(0, width - 1, 2):
            left = column * stride + start
            for row in range(top, bottom):
                pair = get(block, left + row) & 0xFFFFFFFF | get(block, left + stride + row) << 32
                put_word(records, row * width + column, pair)
        for row in range(top, bottom if width % 2 else top):
            put(records, row * width + width - 1, get(block, (width - 1) * stride + start + row))


@kernel
def _checksum(records: Ids, first_row: int) -> int:
    (rows, width), total = records.shape, 0
    for row in range(rows):
        hashed = (first_row + row) * GOLDEN
        for column in range(width):
            hashed += get(records, row * width + column) * np.int32(column * 0x9E3779B2 + 0x7FEB352D)
        hashed = (hashed ^ shift_right(hashed, 32)) * GOLDEN
        total += hashed ^ shift_right(hashed, 32)
    return total
