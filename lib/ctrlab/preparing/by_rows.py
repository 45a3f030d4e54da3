"""Parsing a part by rows: threads take its chunks at once, and share one table of tokens for each column.

Provisional ids depend on which thread comes first. Final ids do not, as they follow from the tokens and counts alone.
"""

import bisect
import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ctrlab.logs.keys import Keys
from ctrlab.logs.parser import BadRow, Block
from ctrlab.logs.plain import TOO_LONG
from ctrlab.logs.tokens import Ids, TokenTable
from ctrlab.preparing import keeping
from ctrlab.preparing.chunks import Chunk, ChunkReader, Share, jobs_of
from ctrlab.preparing.converting import EventBlock
from ctrlab.preparing.cutting import Part
from ctrlab.preparing.drafts import BlockFile, Draft
from ctrlab.preparing.items import list_vocabularies
from ctrlab.preparing.parts import BlockEntry, ExtraEntry, Summary
from ctrlab.preparing.sources import Source
from ctrlab.preparing.tasks import SharedJobs, each, on_threads


@dataclass
class _ParsedChunk:
    """Its lines count from its own start."""

    blocks: list[BlockEntry] = field(default_factory=list)
    extras: list[ExtraEntry] = field(default_factory=list)
    lines: int = 0
    shares: list[tuple[Source, int, int]] = field(default_factory=list)  # each file's lines and rows
    clicks: int = 0
    padded: int = 0
    skipped: int = 0
    fault: BadRow | None = None


class ByRows:
    def __init__(
        self, part: Part, draft: Draft, tables: list[TokenTable], advance: Callable[[int], object] | None
    ) -> None:
        self._part = part
        self._draft = draft
        self._advance = advance
        self._tables = tables
        self._table_locks = [threading.Lock() for _ in self._tables]
        self._chunks: dict[tuple[int, int], _ParsedChunk] = {}  # by job, and by place in the job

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
        with self._draft.block_file() as file:
            for place, chunk in chunks:
                parsed = self._parse(chunk, file, self._draft.folder / _bad_file(place))
                self._chunks[place] = parsed
                if parsed.fault:
                    jobs.end_at(place)  # the chunks before it go on, as they may hold an earlier fault

    def _parse(self, chunk: Chunk, file: BlockFile, bad_file: Path) -> _ParsedChunk:
        parsed = _ParsedChunk()
        skipped: list[BadRow] = []
        rows = 0
        for block in chunk.blocks:
            parsed.lines = block.lines
            parsed.fault = self._fault_in(block)
            if parsed.fault:
                break
            if block.rows:
                self._save(block, file, parsed)
            if self._part.description.labels:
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

    def _save(self, block: Block, file: BlockFile, parsed: _ParsedChunk) -> None:
        """As the bits of the block's numbers, and then its tokens' provisional ids."""
        columns = file.space(self._part.width, block.rows)
        first_token = len(block.numbers)
        columns[:first_token] = block.numbers.view(np.int32)
        columns[first_token + len(block.keys) :] = 0  # the bins, whose edges are not known yet
        runs = list(zip(range(len(block.keys)), block.keys, columns[first_token:], strict=False))
        lists = block.items if isinstance(block, EventBlock) else []
        items = np.empty((1, sum(len(keys.words) for keys in lists)), np.int32)
        start = 0
        for table, keys in zip(list_vocabularies(self._part.description), lists, strict=True):
            runs.append((table, keys, items[0, start : start + len(keys.words)]))
            start += len(keys.words)
        self._encode(runs)

        parsed.blocks.append((block.rows, [file.append(columns)]))
        if isinstance(block, EventBlock) and (block.items or block.kept):
            items_place = file.append(items) if items.size else None
            kept_place = file.append_bytes(keeping.packed(block.kept)) if block.kept else None
            parsed.extras.append((items.size, items_place, kept_place))

    def _encode(self, runs: list[tuple[int, Keys, Ids]]) -> None:
        """Each run is a table's position, some tokens, and where their ids go."""
        waiting = deque(runs)
        passed_over = 0
        while waiting:
            table, keys, ids = waiting.popleft()
            # Come back later to a table that another thread holds, and wait only when all that are left are held.
            if not self._table_locks[table].acquire(blocking=passed_over > len(waiting)):
                waiting.append((table, keys, ids))
                passed_over += 1
                continue
            try:
                self._tables[table].add(keys, ids)
            finally:
                self._table_locks[table].release()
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
            total.extras += chunk.extras
            total.clicks += chunk.clicks
            total.padded += chunk.padded
            total.skipped += chunk.skipped
            lines_before += chunk.lines
        return total

    def _save_tokens(self, column: int) -> None:
        self._draft.save_tokens(column, self._tables[column])
        self._tables[column] = TokenTable()  # frees the memory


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
