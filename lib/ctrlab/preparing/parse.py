"""The first step: parse one part of a log, and save it with provisional ids.

Threads read and parse the part's chunks at once, and share one table of tokens for each column. Provisional ids depend
on which thread comes first. Final ids do not, because they follow from the tokens and their counts alone.
"""

import bisect
import itertools
import json
import shutil
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.logs.files import check_unchanged
from ctrlab.logs.parser import BadRow, Block
from ctrlab.logs.plain import TOO_LONG
from ctrlab.logs.tokens import Ids, TokenTable, at_least
from ctrlab.preparing import planes
from ctrlab.preparing.chunks import Chunk, ChunkReader, Share, jobs_of
from ctrlab.preparing.cutting import Part
from ctrlab.preparing.parts import Summary, rows_file, write_at
from ctrlab.preparing.sources import Source
from ctrlab.preparing.tasks import SharedJobs, each, on_threads
from ctrlab.store.checksums import crc32, file_crc, folder_crcs
from ctrlab.store.token_files import column_file, write_tokens
from ctrlab.util.files import digest

_SMALL_WRITE = 1 << 18  # bytes; larger writes would take the page cache's huge pages, which the store needs more


class TableSizes:
    """Starts a part's tables at the size that the last part's reached, which spares growing them step by step."""

    def __init__(self) -> None:
        self._last: tuple[int, list[int]] | None = None  # the part's bytes, and its distinct tokens

    def note(self, part: Part, summary: Summary) -> None:
        self._last = part.size, summary.distinct

    def tables_for(self, part: Part) -> list[TokenTable]:
        tables = [TokenTable() for _ in part.roles.sparse]
        if self._last:
            size, distinct = self._last
            for table, tokens in zip(tables, distinct, strict=True):
                table.reserve(tokens * min(part.size, size) // max(size, 1))
        return tables


def shared_threads(parts: list[Part], threads: int) -> tuple[int, int]:
    """How many parts to parse at once, and the threads of each.

    One at a time takes the least memory. But a compressed file keeps only two threads busy: one unpacks, one parses.
    """
    if any(span.stop is not None for part in parts for span in part.spans):
        return 1, threads
    busy = 2 * max(len(part.spans) for part in parts)
    at_once = min(max(threads // busy, 1), len(parts))
    return at_once, threads // at_once


def parse_part(part: Part, sizes: TableSizes, threads: int, advance: Callable[[int], object] | None = None) -> Summary:
    """A bad row comes back as the summary's `fault`, since only the caller knows how many lines precede the part."""
    if _is_saved_whole(part.folder):
        return _saved_summary(part.folder)
    shutil.rmtree(part.folder, ignore_errors=True)
    draft = part.work / f"draft-{uuid.uuid4().hex}"
    draft.mkdir()  # on a cluster, this fails if the run that asked for the part is over
    try:
        (draft / "vocab").mkdir()
        writer = _PartWriter(part, draft, sizes.tables_for(part), advance)
        summary = writer.run(threads)
        for source, _, _ in part.spans:
            check_unchanged(source.path, source.fingerprint)
        if summary.fault:
            return summary
        sizes.note(part, summary)
        facts = vars(summary)
        (draft / "part.json").write_text(json.dumps({"summary": facts, "digest": _digest(draft, facts, writer.crcs)}))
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


@dataclass
class _ParsedChunk:
    """Its lines count from its own start."""

    blocks: list[list[int]] = field(default_factory=list)
    lines: int = 0
    shares: list[tuple[Source, int, int]] = field(default_factory=list)  # each file's lines and rows
    clicks: int = 0
    padded: int = 0
    skipped: int = 0
    fault: BadRow | None = None


class _BlockFile:
    """One thread's blocks, and its buffers for them."""

    def __init__(self, folder: Path, thread: int) -> None:
        self.path = rows_file(folder, thread)
        self.crc = 0
        self._thread = thread
        self._end = 0
        self._values = np.empty(0, np.int32)
        self._packed = np.empty(0, np.uint8)

    def space(self, width: int, rows: int) -> Ids:
        self._values = at_least(self._values, width * rows)
        return self._values[: width * rows].reshape(width, rows)

    def append(self, columns: Ids) -> list[int]:
        """Returns the block's entry in the summary."""
        width, rows = columns.shape
        self._packed = at_least(self._packed, planes.room_for(width, rows))
        size = planes.pack(columns, self._packed)
        offset = self._end
        self._end += size
        self.crc = crc32(self._packed[:size].data, self.crc)
        with open(self.path, "ab", buffering=0) as file:
            write_at(file.fileno(), self._packed[:size], offset, _SMALL_WRITE)
        return [self._thread, offset, size, rows]


class _PartWriter:
    def __init__(
        self, part: Part, folder: Path, tables: list[TokenTable], advance: Callable[[int], object] | None
    ) -> None:
        self.crcs: dict[Path, int] = {}
        self._part = part
        self._folder = folder
        self._advance = advance
        self._tables = tables
        self._table_locks = [threading.Lock() for _ in self._tables]
        self._chunks: dict[tuple[int, int], _ParsedChunk] = {}  # by job, and by place in the job
        self._thread_numbers = itertools.count()

    def run(self, threads: int) -> Summary:
        reader = ChunkReader(self._part)
        jobs = SharedJobs([reader.chunks(job) for job in jobs_of(self._part)])
        on_threads(partial(self._work, jobs=jobs), jobs, threads)
        total = self._sum_of_chunks()
        if not total.fault:
            total.distinct = [table.size for table in self._tables]
            largest_first = sorted(range(len(self._tables)), key=lambda column: -total.distinct[column])
            list(each(self._save_tokens, largest_first, threads))
        return total

    def _work(self, chunks: Iterator[tuple[tuple[int, int], Chunk]], jobs: SharedJobs[Chunk]) -> None:
        """One thread's share."""
        file = _BlockFile(self._folder, next(self._thread_numbers))
        for place, chunk in chunks:
            parsed = self._parse(chunk, file, self._folder / _bad_file(place))
            self._chunks[place] = parsed
            if parsed.fault:
                jobs.end_at(place)  # the chunks before it go on, as they may hold an earlier fault
        self.crcs[file.path] = file.crc

    def _parse(self, chunk: Chunk, file: _BlockFile, bad_file: Path) -> _ParsedChunk:
        parsed = _ParsedChunk()
        skipped: list[BadRow] = []
        rows = 0
        for block in chunk.blocks:
            parsed.lines = block.lines
            parsed.fault = self._fault_in(block)
            if parsed.fault:
                break
            if block.rows:
                columns = file.space(self._part.width, block.rows)
                self._encode(block, columns)
                parsed.blocks.append(file.append(columns))
            if self._part.roles.label is not None:
                parsed.clicks += int(np.count_nonzero(block.numbers[0]))
            if self._advance:
                self._advance(block.rows)
            rows += block.rows
            parsed.padded += block.padded
            skipped += block.bad
        if skipped:
            parsed.skipped = len(skipped)
            bad_file.write_text(json.dumps(skipped))
        parsed.shares = _less_skipped(chunk.shares, skipped) or [(chunk.source, parsed.lines, rows)]
        return parsed

    def _fault_in(self, block: Block) -> BadRow | None:
        """The first bad row that ends the run. A line past the limit does so even with `skip`: its end is unknown."""
        for row in block.bad:
            if self._part.on_bad_row != "skip" or row.cause == TOO_LONG:
                return row._replace(text="")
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
                block.add_to(self._tables[column], column, columns[numbers + column])
            finally:
                self._table_locks[column].release()
            passed_over = 0

    def _sum_of_chunks(self) -> Summary:
        span_of = {span.source.path: number for number, span in enumerate(self._part.spans)}
        total = Summary([0] * len(self._part.spans), [0] * len(self._part.spans))
        lines_before = 0
        for place, chunk in sorted(self._chunks.items()):
            for source, lines, rows in chunk.shares:
                total.span_lines[span_of[source.path]] += lines
                total.span_rows[span_of[source.path]] += rows
            if chunk.fault:
                total.fault = chunk.fault._replace(line=lines_before + chunk.fault.line)
                break
            if chunk.skipped:
                total.bad_files[_bad_file(place)] = lines_before
            total.blocks += chunk.blocks
            total.clicks += chunk.clicks
            total.padded += chunk.padded
            total.skipped += chunk.skipped
            lines_before += chunk.lines
        return total

    def _save_tokens(self, column: int) -> None:
        file = column_file(self._folder, column)
        write_tokens(file, *self._tables[column].contents())
        self._tables[column] = TokenTable()  # frees the memory
        self.crcs[file] = file_crc(file)


def _bad_file(place: tuple[int, int]) -> str:
    job, number = place
    return f"bad-{job}-{number}.json"


def _less_skipped(shares: list[Share], skipped: list[BadRow]) -> list[tuple[Source, int, int]]:
    """Each file's lines and rows."""
    bad_lines = sorted(row.line for row in skipped)
    found = []
    lines_before = 0
    for source, lines, filled_lines in shares:
        bad = bisect.bisect(bad_lines, lines_before + lines) - bisect.bisect(bad_lines, lines_before)
        found.append((source, lines, filled_lines - bad))
        lines_before += lines
    return found
