"""A parsed part, as it waits on disk for the later steps. Its folder holds:

- `rows-N.bin`: what thread N parsed of the blocks of rows, as `planes` of their numbers and ids, and of the items of
  their lists; and their kept columns, as Arrow;
- `vocab/NNN.arrow`: each column's tokens and counts, by provisional id;
- `bad-*.json`: the rows that a chunk skipped;
- `part.json`: the `Summary`, and a digest of it and of the other files.

The folder gets its name only when it is complete. A part numbers its lines from 1, straight through its files.
"""

import bisect
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ctrlab.errors import DataError
from ctrlab.logs.parser import BadRow
from ctrlab.logs.tokens import Bytes, Ids, Words, at_least
from ctrlab.preparing import planes
from ctrlab.preparing.cutting import Part
from ctrlab.preparing.tasks import each
from ctrlab.store.token_files import column_file, read_tokens
from ctrlab.util.files import replacing

Place = tuple[int, int, int]  # in the files of blocks: thread, offset, bytes
BlockEntry = tuple[int, list[Place]]  # its rows, and where its columns are, all together or one by one
ExtraEntry = tuple[int, Place | None, Place | None]  # a block's items, where they are, and where its kept columns are
_Result = TypeVar("_Result")
_BLOCKS_AT_ONCE = 8  # in one job of a thread


@dataclass
class Summary:
    """What parsing found in a part."""

    span_lines: list[int]
    span_rows: list[int]
    blocks: list[BlockEntry] = field(default_factory=list)  # in the log's order
    bad_files: dict[str, int] = field(default_factory=dict)  # in the log's order, with the lines before each's chunk
    distinct: list[int] = field(default_factory=list)  # tokens, in each sparse column
    clicks: int = 0
    padded: int = 0
    skipped: int = 0
    fault: BadRow | None = None  # the first bad row that ends the run
    extras: list[ExtraEntry] = field(default_factory=list)  # for each block, if the log has lists or kept columns

    @property
    def rows(self) -> int:
        return sum(self.span_rows)

    @property
    def items(self) -> int:
        return sum(items for items, _, _ in self.extras)


class SavedBlock(NamedTuple):
    first_row: int  # in the whole log
    rows: int
    places: list[Place]
    first_item: int
    items: int
    items_place: Place | None
    kept: Place | None


@dataclass(frozen=True)
class ParsedPart:
    """A saved part, and where its rows belong in the log."""

    part: Part
    summary: Summary
    first_row: int
    first_item: int
    is_counted: bool  # whether the vocabulary that is being extended has counted its rows already
    scratch: Path  # this run's arrays about this part, which `save` writes and `load` reads

    def blocks(self) -> list[SavedBlock]:
        blocks = []
        first_row = self.first_row
        first_item = self.first_item
        extras = self.summary.extras or [(0, None, None)] * len(self.summary.blocks)
        for (rows, places), (items, items_place, kept) in zip(self.summary.blocks, extras, strict=True):
            blocks.append(SavedBlock(first_row, rows, places, first_item, items, items_place, kept))
            first_row += rows
            first_item += items
        return blocks

    def token_file(self, column: int) -> Path:
        return column_file(self.part.folder, column)

    def training_counts(self, column: int) -> Words:
        """By provisional id. They are saved apart only if the part has held-out rows."""
        if (self.scratch / f"counts-{column}").exists():
            return self.load(f"counts-{column}", np.int64)
        _, counts = read_tokens(self.token_file(column))
        return counts

    def save(self, name: str, array: Ids | Words) -> None:
        """As bare bytes. `np.load` parses its header with `ast`, which can fail on threads in Python 3.11."""
        with replacing(self.scratch / name) as draft:
            draft.write_bytes(array.data)

    def load(self, name: str, dtype: DTypeLike = np.int32) -> NDArray[Any]:
        return np.fromfile(self.scratch / name, dtype)


@lru_cache
def rows_file(folder: Path, thread: int) -> Path:
    """Each thread has its own, since a file takes only one write at a time."""
    return folder / f"rows-{thread}.bin"


def write_at(file: int, array: Ids | Bytes, offset: int, most: int | None = None) -> None:
    """In writes of at most `most` bytes."""
    data = array.reshape(-1).view(np.uint8).data
    while data:  # a write is cut short when the disk fills, and only the next one says so
        written = os.pwrite(file, data[:most], offset)
        data = data[written:]
        offset += written


def read_blocks(
    part: Part, blocks: Iterable[SavedBlock], last_use: bool = False, columns: int | None = None
) -> Iterator[tuple[SavedBlock, Ids]]:
    """Each block's values, or those of its first `columns`, as `[columns, rows]` in a buffer that the next reuses."""
    columns = columns or part.width
    buffer = np.empty(0, np.int32)
    packed = np.empty(0, np.uint8)
    for saved in blocks:
        room = planes.room_for(columns, saved.rows)
        buffer = at_least(buffer, columns * saved.rows)
        packed = at_least(packed, room)
        unfilled = packed[:room]
        for thread, offset, size in saved.places:
            _read_into(unfilled[:size], part, thread, offset, last_use)
            unfilled = unfilled[size:]
        block = buffer[: columns * saved.rows].reshape(columns, saved.rows)
        planes.unpack(packed, block)
        yield saved, block


def leading_columns(
    task: Callable[[int, Ids], _Result], parsed: list[ParsedPart], columns: int, threads: int
) -> list[_Result]:
    """What `task` makes of each block's first row and first columns, in the log's order."""
    jobs = []
    for one in parsed:
        blocks = one.blocks()
        jobs += [(one.part, blocks[at : at + _BLOCKS_AT_ONCE]) for at in range(0, len(blocks), _BLOCKS_AT_ONCE)]

    def run(job: tuple[Part, list[SavedBlock]]) -> list[_Result]:
        return [task(saved.first_row, block) for saved, block in read_blocks(*job, columns=columns)]

    return [result for results in each(run, jobs, threads) for result in results]


def read_items(part: Part, saved: SavedBlock) -> Ids:
    """The provisional ids of a block's lists, one list after another."""
    items = np.empty((1, saved.items), np.int32)
    if saved.items_place:
        thread, offset, size = saved.items_place
        packed = np.empty(planes.room_for(1, saved.items), np.uint8)
        _read_into(packed[:size], part, thread, offset)
        planes.unpack(packed, items)
    return items[0]


def read_place(part: Part, place: Place) -> Bytes:
    thread, offset, size = place
    data = np.empty(size, np.uint8)
    _read_into(data, part, thread, offset)
    return data


def _read_into(data: Bytes, part: Part, thread: int, offset: int, last_use: bool = False) -> None:
    with open(rows_file(part.folder, thread), "rb", buffering=0) as file:
        if os.preadv(file.fileno(), [data.data], offset) != len(data):
            raise DataError(f"{file.name} was cut short. Run again.")
        if last_use:
            part.drop_from_cache(file.fileno(), offset, offset + len(data))


def bad_rows(part: Part, summary: Summary) -> Iterator[tuple[int, BadRow]]:
    """The fault, or else the rows that were skipped. Each comes with its span, from whose start its line is counted."""
    lines_before = list(itertools.accumulate(summary.span_lines[:-1], initial=0))
    for row in [summary.fault] if summary.fault else _skipped_rows(part, summary):
        span = bisect.bisect_left(lines_before, row.line) - 1
        yield span, row._replace(line=row.line - lines_before[span])


def _skipped_rows(part: Part, summary: Summary) -> Iterator[BadRow]:
    for name, lines_before in summary.bad_files.items():
        for line, cause, text in json.loads((part.folder / name).read_text()):
            yield BadRow(lines_before + line, cause, text)
