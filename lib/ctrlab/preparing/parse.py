"""The first step: parse one part of a log, and save it with provisional ids.

Threads take the part's chunks in turn, and share one table of tokens for each column. Provisional ids depend on which
thread comes first. Final ids do not, because they follow from the tokens and their counts alone.
"""

import json
import shutil
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.logs.files import check_unchanged, open_log, reading
from ctrlab.logs.layout import MAX_LINE
from ctrlab.logs.parser import BadRow, Block, Parser
from ctrlab.logs.tokens import Bytes, Ids, TokenTable, at_least
from ctrlab.preparing import planes
from ctrlab.preparing.parts import Part, Summary, write_at
from ctrlab.preparing.tasks import each, on_threads
from ctrlab.store.checksums import Piece, crc32, file_crc, folder_crcs, joined
from ctrlab.store.token_files import column_file, write_tokens
from ctrlab.util.files import digest, write_json

_SMALL_WRITE = 1 << 18  # bytes; larger writes would take the page cache's huge pages, which the store needs more

Chunk = Iterator[Block]  # some lines that have been read, and are parsed as this is advanced


def parse_part(part: Part, threads: int, advance: Callable[[int], object] | None = None) -> Summary:
    """A bad row comes back as the summary's `fault`, since only the caller knows how many lines precede the part."""
    if _is_saved_whole(part.folder):
        return _saved_summary(part.folder)
    shutil.rmtree(part.folder, ignore_errors=True)
    draft = part.work / f"draft-{uuid.uuid4().hex}"
    draft.mkdir()  # on a cluster, this fails if the run that asked for the part is over
    try:
        (draft / "vocab").mkdir()
        with open(draft / "rows.bin", "wb", buffering=0) as rows_file:
            writer = _PartWriter(part, draft, rows_file.fileno(), advance)
            summary = writer.run(threads)
        check_unchanged(part.path, part.fingerprint)
        if summary.fault:
            return summary
        facts = asdict(summary)
        write_json(draft / "part.json", {"summary": facts, "digest": _digest(draft, facts, writer.crcs)})
        if not part.folder.exists():  # a worker that was given up for dead may have finished after all
            draft.rename(part.folder)
        return _saved_summary(part.folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _saved_summary(folder: Path) -> Summary:
    return Summary(**json.loads((folder / "part.json").read_text())["summary"])


def _is_saved_whole(folder: Path) -> bool:
    """Parts are not forced to disk, so after a power cut a file may have its size and not its bytes."""
    try:
        saved = json.loads((folder / "part.json").read_text())
        return saved["digest"] == _digest(folder, saved["summary"], {})
    except (OSError, ValueError, KeyError):
        return False


def _digest(folder: Path, summary: dict[str, Any], known_crcs: dict[Path, int]) -> str:
    crcs = folder_crcs(folder, known_crcs)
    crcs.pop("part.json", None)  # it holds this digest
    return digest(summary, crcs)


class _PartWriter:
    def __init__(self, part: Part, folder: Path, rows_file: int, advance: Callable[[int], object] | None) -> None:
        self.crcs: dict[Path, int] = {}
        self._part = part
        self._folder = folder
        self._rows_file = rows_file
        self._advance = advance
        self._tables = [TokenTable() for _ in part.layout.sparse]
        self._table_locks = [threading.Lock() for _ in self._tables]
        self._local = threading.local()  # holds each thread's parser
        self._chunks: dict[int, Summary] = {}
        self._pieces = [Piece(0, 0, 0)]  # of rows.bin; the empty one serves a part without rows
        self._end_lock = threading.Lock()
        self._end = 0  # of rows.bin, where the next block goes

    def run(self, threads: int) -> Summary:
        chunks = self._text_chunks() if self._part.layout.delimiter else self._parquet_chunks()
        on_threads(self._work, enumerate(chunks), threads)
        total = self._sum_of_chunks()
        if not total.fault:
            self.crcs[self._folder / "rows.bin"] = joined(self._pieces).crc
            largest_first = sorted(range(len(self._tables)), key=lambda column: -self._tables[column].size)
            list(each(self._save_tokens, largest_first, threads))
        return total

    def _text_chunks(self) -> Iterator[Chunk]:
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
                parser = self._local.parser
                bytes_left = None if part.stop is None else max(part.stop - file.tell(), 0)
                if not parser.read(file, bytes_left):
                    return
                if part.stop is not None:
                    part.drop_from_cache(file.fileno(), part.start, file.tell())
                yield parser.blocks()

    def _parquet_chunks(self) -> Iterator[Chunk]:
        from ctrlab.logs import parquet

        part = self._part
        assert part.stop is not None

        def as_chunk(batch: Any) -> Chunk:
            yield parquet.to_block(batch, part.layout, part.path)  # a generator, so it runs after the thread's turn

        for batch in parquet.batches(part.path, part.layout, range(part.start, part.stop)):
            yield as_chunk(batch)

    def _work(self, chunks: Iterator[tuple[int, Chunk]]) -> None:
        """One thread's share. Returning early stops the other threads too."""
        width = self._part.width
        buffer = np.empty(0, np.int32)
        packed = np.empty(0, np.uint8)
        for number, blocks in chunks:
            chunk = Summary(chunk_lines=[0])
            self._chunks[number] = chunk
            skipped: list[BadRow] = []
            for block in blocks:
                chunk.fault = self._fault_in(block)
                if chunk.fault:
                    return
                if block.rows:
                    buffer = at_least(buffer, width * block.rows)
                    packed = at_least(packed, planes.room_for(width, block.rows))
                    columns = buffer[: width * block.rows].reshape(width, block.rows)
                    self._encode(block, columns)
                    size = planes.pack(columns, packed)
                    offset = self._append(packed[:size], block.rows)
                    chunk.blocks.append([offset, size, block.rows])
                if self._part.layout.label is not None:
                    chunk.clicks += int(np.count_nonzero(block.numbers[0]))
                chunk.chunk_lines = [block.lines]
                chunk.padded += block.padded
                skipped += block.bad
            if skipped:
                chunk.skipped = len(skipped)
                (self._folder / f"bad-{number}.json").write_text(json.dumps(skipped))

    def _fault_in(self, block: Block) -> tuple[int, str] | None:
        """The first bad row that ends the run. A line past the limit does so even with `skip`: its end is unknown."""
        for row in block.bad:
            if self._part.on_bad_row != "skip" or len(row.text) > MAX_LINE:
                return row.line, row.cause
        return None

    def _encode(self, block: Block, columns: Ids) -> None:
        """Fill `columns` with the bits of the block's numbers, and then its tokens' provisional ids."""
        numbers = len(block.numbers)
        columns[:numbers] = block.numbers.view(np.int32)
        waiting = deque(range(len(self._tables)))
        passed_over = 0
        while waiting:
            column = waiting.popleft()
            # Come back later to a column that another thread holds, and wait only when all that are left are held.
            if not self._table_locks[column].acquire(blocking=passed_over > len(waiting)):
                waiting.append(column)
                passed_over += 1
                continue
            try:
                self._tables[column].add(block.keys[column], block.texts[column], columns[numbers + column])
            finally:
                self._table_locks[column].release()
            passed_over = 0

    def _append(self, packed: Bytes, rows: int) -> int:
        """Write a block to rows.bin, and return its offset."""
        with self._end_lock:
            offset = self._end
            self._end += len(packed)
            if self._advance:
                self._advance(rows)
        self._pieces.append(Piece(offset, len(packed), crc32(packed.data)))
        write_at(self._rows_file, packed, offset, _SMALL_WRITE)
        return offset

    def _sum_of_chunks(self) -> Summary:
        total = Summary()
        for _, chunk in sorted(self._chunks.items()):
            if chunk.fault:
                line, cause = chunk.fault
                total.fault = sum(total.chunk_lines) + line, cause
                break
            total.blocks += chunk.blocks
            total.chunk_lines += chunk.chunk_lines
            total.clicks += chunk.clicks
            total.padded += chunk.padded
            total.skipped += chunk.skipped
        return total

    def _save_tokens(self, column: int) -> None:
        file = column_file(self._folder, column)
        write_tokens(file, *self._tables[column].contents())
        self._tables[column] = TokenTable()  # frees the memory
        self.crcs[file] = file_crc(file)
