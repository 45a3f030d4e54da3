"""A part of a log: the unit of parsing, of resuming, and of work on a cluster.

A part is a byte range of plain text, some row groups of Parquet, or a whole compressed file. Once it is parsed, its
folder holds:

- `rows.bin`: blocks of rows in the order that threads finished them, each as `planes` of its numbers and ids;
- `vocab/NNN.arrow`: each column's tokens and counts, by provisional id;
- `bad-N.json`: the rows that chunk N skipped;
- `part.json`: the `Summary`, and a digest of it and of the other files.

The folder gets its name only when it is complete.
"""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ctrlab.errors import DataError
from ctrlab.logs.files import is_plain_text
from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.parser import BadRow
from ctrlab.logs.tokens import Bytes, Ids, Words, at_least
from ctrlab.preparing import planes
from ctrlab.store.token_files import column_file, read_tokens
from ctrlab.util.files import digest, replacing

PART_BYTES = 1 << 31
_VERSION = 2  # of a part's folder; a run parses again what another version has left


@dataclass(frozen=True)
class Part:
    path: Path
    fingerprint: dict[str, Any]
    layout: Layout
    on_bad_row: str
    start: int  # bytes of text, or row groups
    stop: int | None  # None to read a compressed file to its end
    work: Path

    @cached_property
    def folder(self) -> Path:
        facts = str(self.path), self.fingerprint, asdict(self.layout), self.on_bad_row, self.start, self.stop
        return self.work / f"part-{digest(_VERSION, facts)}"

    @property
    def width(self) -> int:
        """The values in a row."""
        return len(self.layout.numbers) + len(self.layout.sparse)

    def drop_from_cache(self, file: int, start: int, stop: int) -> None:
        """For bytes that the run is done with. In a long log they would push out of the page cache what it needs."""
        if self.fingerprint["bytes"] > PART_BYTES and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file, start, stop - start, os.POSIX_FADV_DONTNEED)


@dataclass
class Summary:
    """What parsing found, in a part or in one chunk of it."""

    blocks: list[list[int]] = field(default_factory=list)  # in the log's order: offset in rows.bin, bytes, rows
    chunk_lines: list[int] = field(default_factory=list)
    clicks: int = 0
    padded: int = 0
    skipped: int = 0
    fault: tuple[int, str] | None = None  # the line, from the start of the part or chunk, and the cause

    @property
    def rows(self) -> int:
        return sum(rows for _, _, rows in self.blocks)


class SavedBlock(NamedTuple):
    first_row: int  # in the whole log
    offset: int
    size: int
    rows: int


@dataclass(frozen=True)
class ParsedPart:
    """A saved part, and where its rows belong in the log."""

    part: Part
    summary: Summary
    first_row: int
    scratch: Path  # this run's arrays about this part, which `save` writes and `load` reads

    def blocks(self) -> list[SavedBlock]:
        blocks = []
        first_row = self.first_row
        for offset, size, rows in self.summary.blocks:
            blocks.append(SavedBlock(first_row, offset, size, rows))
            first_row += rows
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


def cut_points(path: Path, layout: Layout, part_bytes: int) -> list[tuple[int, int | None]]:
    """The `start` and `stop` of each part of a file."""
    if not layout.delimiter:
        return list(itertools.pairwise(_row_group_cuts(path, part_bytes)))
    if not is_plain_text(path):
        return [(layout.start, None)]
    return list(itertools.pairwise(_line_cuts(path, layout.start, part_bytes)))


def _row_group_cuts(path: Path, part_bytes: int) -> list[int]:
    from ctrlab.logs.parquet import row_group_sizes

    sizes = [size for _, size in row_group_sizes(path)]
    bytes_before = np.cumsum(sizes) - sizes
    _, first_groups = np.unique(bytes_before // part_bytes, return_index=True)
    return [*first_groups.tolist(), len(sizes)]


def _line_cuts(path: Path, start: int, part_bytes: int) -> list[int]:
    size = path.stat().st_size
    cuts = [start]
    with open(path, "rb") as file:
        while size - cuts[-1] > part_bytes:
            file.seek(cuts[-1] + part_bytes - 1)
            rest_of_line = file.readline(MAX_LINE + 2)
            if len(rest_of_line) > MAX_LINE + 1 or file.tell() >= size:
                break  # a line that is too long stays whole, for the parser to report
            cuts.append(file.tell())
    return [*cuts, size]


def write_at(file: int, array: Ids | Bytes, offset: int, most: int | None = None) -> None:
    """In writes of at most `most` bytes."""
    data = array.reshape(-1).view(np.uint8).data
    while data:  # a write is cut short when the disk fills, and only the next one says so
        written = os.pwrite(file, data[:most], offset)
        data = data[written:]
        offset += written


def read_blocks(part: Part, blocks: Iterable[SavedBlock], last_use: bool = False) -> Iterator[tuple[int, Ids]]:
    """Each block's first row, and its values as `[columns, rows]` in a buffer that the next one reuses."""
    buffer = np.empty(0, np.int32)
    packed = np.empty(0, np.uint8)
    with open(part.folder / "rows.bin", "rb", buffering=0) as file:
        for first_row, offset, size, rows in blocks:
            buffer = at_least(buffer, part.width * rows)
            packed = at_least(packed, planes.room_for(part.width, rows))
            if os.preadv(file.fileno(), [packed[:size].data], offset) != size:
                raise DataError(f"{file.name} was cut short. Run again.")
            if last_use:
                part.drop_from_cache(file.fileno(), offset, offset + size)
            block = buffer[: part.width * rows].reshape(part.width, rows)
            planes.unpack(packed, block)
            yield first_row, block


def skipped_rows(part: Part, summary: Summary) -> Iterator[BadRow]:
    """With their lines counted from the start of the part."""
    if not summary.skipped:
        return
    lines_before = 0
    for chunk, lines in enumerate(summary.chunk_lines):
        file = part.folder / f"bad-{chunk}.json"
        if file.exists():
            for line, cause, text in json.loads(file.read_text()):
                yield BadRow(lines_before + line, cause, text)
        lines_before += lines
