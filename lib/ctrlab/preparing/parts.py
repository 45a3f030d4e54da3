"""The first step: parse one part of a log and save it with provisional ids.

A part is a byte range of plain text, some row groups of Parquet, or a whole compressed file. Its folder holds:

- `rows.bin`: blocks of rows in the order that threads finished them, each as `planes` of its numbers and ids;
- `vocab/NNN.arrow`: each column's tokens and counts, by provisional id;
- `bad-N.json`: the rows that chunk N skipped;
- `part.json`: where each block lies, in the log's order.

The folder gets its name only when it is complete.
"""

import itertools
import json
import os
import shutil
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctrlab.errors import DataError
from ctrlab.logs.files import check_unchanged, is_plain_text, open_log, reading
from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.parser import BadRow, Block, Parser
from ctrlab.logs.tokens import Bytes, Ids, TokenTable, at_least
from ctrlab.preparing import planes
from ctrlab.preparing.tasks import each, on_threads
from ctrlab.store import manifest
from ctrlab.store.vocab import column_file, write_tokens
from ctrlab.util.files import digest, write_json

PART_BYTES = 1 << 31
_SMALL_WRITE = 1 << 18  # bytes; larger ones would use up the huge pages that the store has more need of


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
        return self.work / f"part-{digest(manifest.VERSION, facts)}"

    def done_with(self, file: int, start: int, stop: int) -> None:
        """What was read of a long log would push out of the page cache the parts and rows that are still needed."""
        if self.fingerprint["bytes"] > PART_BYTES and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file, start, stop - start, os.POSIX_FADV_DONTNEED)


class SavedBlock(NamedTuple):
    first_row: int
    offset: int
    size: int
    rows: int


@dataclass
class Summary:
    blocks: list[list[int]]  # offset in rows.bin, bytes, rows
    chunk_lines: list[int]
    clicks: int = 0
    padded: int = 0
    skipped: int = 0
    fault: tuple[int, str] | None = None  # the line within the part, and the cause

    @property
    def rows(self) -> int:
        return sum(rows for *_, rows in self.blocks)


def cut_points(path: Path, layout: Layout, part_bytes: int) -> list[tuple[int, int | None]]:
    if not layout.delimiter:
        from ctrlab.logs.parquet import row_group_sizes

        sizes = [size for _, size in row_group_sizes(path)]
        share = (np.cumsum(sizes) - sizes) // part_bytes
        return list(itertools.pairwise([*np.flatnonzero(np.diff(share, prepend=-1)).tolist(), len(sizes)]))
    if not is_plain_text(path):
        return [(layout.start, None)]
    cuts, size = [layout.start], path.stat().st_size
    with open(path, "rb") as file:
        while size - cuts[-1] > part_bytes:
            file.seek(cuts[-1] + part_bytes - 1)
            if len(file.readline(MAX_LINE + 2)) > MAX_LINE + 1 or file.tell() >= size:
                break  # a line that is too long stays whole, for the parser to report
            cuts.append(file.tell())
    return list(itertools.pairwise([*cuts, size]))


def encode_part(part: Part, threads: int, advance: Callable[[int], object] | None = None) -> Summary:
    """A bad row comes back as the summary's `fault`, since only the caller knows how many lines precede the part."""
    with suppress(OSError, ValueError):
        saved = json.loads((part.folder / "part.json").read_text())
        if saved["files"] == manifest.file_sizes(part.folder, but="part.json"):
            return Summary(**saved["summary"])
    shutil.rmtree(part.folder, ignore_errors=True)
    draft = part.work / f"draft-{uuid.uuid4().hex}"
    draft.mkdir()  # fails if the run that asked for this is over
    try:
        (draft / "vocab").mkdir()
        with open(draft / "rows.bin", "wb", buffering=0) as rows:
            summary = _Encoder(part, draft, rows.fileno(), advance).run(threads)
        check_unchanged(part.path, part.fingerprint)
        if summary.fault is None:
            write_json(draft / "part.json", {"summary": asdict(summary), "files": manifest.file_sizes(draft)})
            if not part.folder.exists():  # a worker that was given up for dead may have finished after all
                draft.rename(part.folder)
            return Summary(**json.loads((part.folder / "part.json").read_text())["summary"])
        return summary
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_at(file: int, array: Ids | Bytes, offset: int, most: int | None = None) -> None:
    data = array.reshape(-1).view(np.uint8).data
    while data:  # a write is cut short when the disk fills, and only the next one says so
        written = os.pwrite(file, data[:most], offset)
        data, offset = data[written:], offset + written


def saved_blocks(part: Part, blocks: Iterable[SavedBlock], last_use: bool = False) -> Iterator[tuple[int, Ids]]:
    """Each block's first row, and its columns in a buffer that the next one reuses."""
    width, buffer, packed = len(part.layout.numbers + part.layout.sparse), np.empty(0, np.int32), np.empty(0, np.uint8)
    with open(part.folder / "rows.bin", "rb", buffering=0) as file:
        for first, offset, size, rows in blocks:
            buffer, packed = at_least(buffer, width * rows), at_least(packed, planes.room_for(width, rows))
            if os.preadv(file.fileno(), [packed[:size].data], offset) != size:
                raise DataError(f"{file.name} was cut short. Run again.")
            if last_use:
                part.done_with(file.fileno(), offset, offset + size)
            planes.unpack(packed, block := buffer[: width * rows].reshape(width, rows))
            yield first, block


def skipped_rows(part: Part, summary: Summary) -> Iterator[BadRow]:
    """With their lines counted from the start of the part."""
    for chunk, lines_before in enumerate(itertools.accumulate(summary.chunk_lines, initial=0)):
        with suppress(FileNotFoundError):
            for line, cause, text in json.loads((part.folder / f"bad-{chunk}.json").read_text()):
                yield BadRow(lines_before + line, cause, text)


class _Encoder:
    """Threads take chunks in turn and share the tables, one lock a column. Who comes first changes no final id."""

    def __init__(self, part: Part, folder: Path, rows_file: int, advance: Callable[[int], object] | None) -> None:
        self._part, self._folder, self._rows_file, self._advance = part, folder, rows_file, advance
        self._tables = [TokenTable() for _ in part.layout.sparse]
        self._locks = [threading.Lock() for _ in self._tables]
        self._books, self._written, self._local = threading.Lock(), 0, threading.local()
        self._chunks: dict[int, Summary] = {}

    def run(self, threads: int) -> Summary:
        chunks = self._text_chunks() if self._part.layout.delimiter else self._parquet_chunks()
        on_threads(self._work, enumerate(chunks), threads)
        total = Summary([], [])
        for _, chunk in sorted(self._chunks.items()):
            if chunk.fault:
                total.fault = sum(total.chunk_lines) + chunk.fault[0], chunk.fault[1]
                return total
            total.blocks += chunk.blocks
            total.chunk_lines += chunk.chunk_lines
            total.clicks, total.padded = total.clicks + chunk.clicks, total.padded + chunk.padded
            total.skipped += chunk.skipped
        largest_first = sorted(range(len(self._tables)), key=lambda column: -self._tables[column].size)
        list(each(self._save_tokens, largest_first, threads))
        return total

    def _save_tokens(self, column: int) -> None:
        write_tokens(column_file(self._folder, column), *self._tables[column].contents())
        self._tables[column] = TokenTable()

    def _text_chunks(self) -> Iterator[Iterator[Block]]:
        """Reads into the buffer of whichever thread asks; that thread parses it after its turn."""
        part = self._part
        with open_log(part.path) as file, reading(part.path):
            if part.stop is None:
                file.read(part.start)
            else:
                file.seek(part.start)
            while True:
                if not hasattr(self._local, "parser"):
                    self._local.parser = Parser(part.layout, part.on_bad_row)
                if not self._local.parser.read(file, None if part.stop is None else max(part.stop - file.tell(), 0)):
                    return
                if part.stop is not None:
                    part.done_with(file.fileno(), part.start, file.tell())
                yield self._local.parser.blocks()

    def _parquet_chunks(self) -> Iterator[Iterator[Block]]:
        from ctrlab.logs import parquet

        part = self._part
        for batch in parquet.batches(part.path, part.layout, range(part.start, part.stop or 0)):
            yield (parquet.to_block(rows, part.layout, part.path) for rows in [batch])

    def _work(self, chunks: Iterator[tuple[int, Iterator[Block]]]) -> None:
        layout, buffer, packed = self._part.layout, np.empty(0, np.int32), np.empty(0, np.uint8)
        width = len(layout.numbers + layout.sparse)
        for number, blocks in chunks:
            chunk, bad = self._chunks.setdefault(number, Summary([], [0])), []
            for block in blocks:
                if fatal := [row for row in block.bad if self._part.on_bad_row != "skip" or len(row.text) > MAX_LINE]:
                    chunk.fault = fatal[0].line, fatal[0].cause
                    return
                if rows := block.rows:
                    buffer, packed = at_least(buffer, width * rows), at_least(packed, planes.room_for(width, rows))
                    self._encode(block, columns := buffer[: width * rows].reshape(width, rows))
                    chunk.blocks.append(self._save(packed[: planes.pack(columns, packed)], rows))
                chunk.clicks += int(np.count_nonzero(block.numbers[0])) if layout.label is not None else 0
                chunk.chunk_lines, chunk.padded = [block.lines], chunk.padded + block.padded
                bad += block.bad
            if bad:
                chunk.skipped = len(bad)
                (self._folder / f"bad-{number}.json").write_text(json.dumps(bad))

    def _encode(self, block: Block, out: Ids) -> None:
        numbers = len(block.numbers)
        out[:numbers] = block.numbers.view(np.int32)
        waiting, passed_over = deque(range(len(self._tables))), 0
        while waiting:
            column = waiting.popleft()
            # Come back later to a column that another thread holds, and wait only when all that are left are held.
            if not self._locks[column].acquire(blocking=passed_over > len(waiting)):
                waiting.append(column)
                passed_over += 1
                continue
            try:
                self._tables[column].add(block.keys[column], block.texts[column], out[numbers + column])
            finally:
                self._locks[column].release()
            passed_over = 0

    def _save(self, packed: Bytes, rows: int) -> list[int]:
        with self._books:
            offset, self._written = self._written, self._written + len(packed)
            if self._advance:
                self._advance(rows)
        write_at(self._rows_file, packed, offset, _SMALL_WRITE)
        return [offset, len(packed), rows]
