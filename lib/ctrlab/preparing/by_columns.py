"""Parsing a part of Parquet column by column, which suits large row groups.

A thread then holds one column's reader and table, and not all of them. That takes far less memory, keeps the table in
the processor's cache, and gives every thread work however few the row groups are. A thread takes a column of its own
while there is one, and then helps with another's row groups.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ctrlab.errors import DataError
from ctrlab.logs.layout import Layout
from ctrlab.logs.tokens import Ids, TokenTable
from ctrlab.preparing.cutting import Part
from ctrlab.preparing.drafts import BlockFile, Draft
from ctrlab.preparing.parts import BlockEntry, Place, Summary
from ctrlab.preparing.sources import Source
from ctrlab.preparing.tasks import SharedJobs, on_threads

FEWEST_GROUP_ROWS = 100_000  # on average; opening a smaller group once for each column costs more than it gains
# Of a file. Each opening goes through them all, used or not, and more would leave a block too few rows.
_MOST_COLUMNS = 160
_BLOCK_FIELDS = 5 << 18


class HasBadRowError(Exception):
    """The part must be parsed by rows."""


class _Group(NamedTuple):
    number: int  # in the part
    source: Source
    in_file: int

    @property
    def rows(self) -> int:
        return self.source.group_rows[self.in_file]


@dataclass
class _Column:
    position: int  # among the numbers, or among the tokens
    table: TokenTable | None  # None for numbers, and once the tokens are saved
    lock: threading.Lock
    places: dict[int, list[Place]] = field(default_factory=dict)  # of its blocks, by the groups that are done
    distinct: int = 0

    def alone_in(self, layout: Layout) -> Layout:
        """In which no other column has a role. It goes by position, as each file has its own name for the label."""
        bare = replace(layout, label=None, dense=(), sparse=())
        if self.table is not None:
            return replace(bare, sparse=(layout.sparse[self.position],))
        name = layout.numbers[self.position]
        return replace(bare, label=name) if name == layout.label else replace(bare, dense=(name,))


def suits(part: Part) -> bool:
    for source, _, _ in part.spans:
        if not source.group_rows or source.converter or len(source.layout.columns) > _MOST_COLUMNS:
            return False
    groups = _groups(part)
    return sum(group.rows for group in groups) >= FEWEST_GROUP_ROWS * len(groups)


def _groups(part: Part) -> list[_Group]:
    in_order = [(source, group) for source, start, stop in part.spans for group in range(start, stop or 0)]
    return [_Group(number, *group) for number, group in enumerate(in_order)]


class ByColumns:
    def __init__(self, part: Part, draft: Draft, advance: Callable[[int], object] | None) -> None:
        from ctrlab.logs import parquet

        self._part = part
        self._draft = draft
        self._advance = advance
        self._groups = _groups(part)
        self._footers = {span.source.path: parquet.read_footer(span.source.path) for span in part.spans}
        self._numbers = [_Column(at, None, threading.Lock()) for at in range(part.shape.sparse)]
        self._tokens = [_Column(at, TokenTable(), threading.Lock()) for at in range(len(part.description.sparse))]
        self._clicks: list[int] = []  # threads append to these two, which needs no lock
        self._advances: list[int] = []
        # With that bit set, a column is no multiple of a page long. If it were, all columns would share cache sets.
        self._block_rows = (_BLOCK_FIELDS // max(part.width, 10)) | 16

    def run(self, threads: int) -> Summary:
        columns = self._numbers + self._largest_first()  # numbers first, as they are the likeliest to show a bad row
        jobs = SharedJobs([iter([(column, group) for group in self._groups]) for column in columns])
        try:
            on_threads(self._work, jobs, threads)
        except HasBadRowError:
            if self._advance:
                self._advance(-sum(self._advances))  # those rows will be counted again
            raise
        span_rows = [sum(source.group_rows[start:stop]) for source, start, stop in self._part.spans]
        distinct = [column.distinct for column in self._tokens]
        return Summary(span_rows, span_rows, self._blocks(), distinct=distinct, clicks=sum(self._clicks))

    def _largest_first(self) -> list[_Column]:
        """So that the threads finish together."""
        _, source, in_file = self._groups[0]
        group = self._footers[source.path].row_group(in_file)
        chunks = map(group.column, range(group.num_columns))
        sizes = Counter({chunk.path_in_schema: chunk.total_uncompressed_size for chunk in chunks})
        return sorted(self._tokens, key=lambda column: -sizes[source.layout.sparse[column.position]])

    def _work(self, tasks: Iterator[tuple[object, tuple[_Column, _Group]]]) -> None:
        """One thread's share."""
        with self._draft.block_file() as file:
            for _, (column, group) in tasks:
                self._parse(column, group, file)

    def _parse(self, column: _Column, group: _Group, file: BlockFile) -> None:
        places = self._save_blocks(self._values(column, group, file), file)
        with column.lock:
            column.places[group.number] = places
            is_done = len(column.places) == len(self._groups)
        if is_done and column.table is not None:
            column.distinct = column.table.size
            self._draft.save_tokens(column.position, column.table)
            column.table = None
        if self._advance:
            share = group.rows // self._part.width
            self._advances.append(share)
            self._advance(share)

    def _values(self, column: _Column, group: _Group, file: BlockFile) -> Iterator[Ids]:
        """The bits of its numbers, or its tokens' provisional ids, in runs of any length that share one buffer."""
        from ctrlab.logs import parquet

        source = group.source
        rows = 0
        layout = column.alone_in(source.layout)
        for block in parquet.blocks(source.path, layout, group.in_file, self._footers[source.path]):
            if block.bad:
                raise HasBadRowError
            rows += block.rows
            if column.table is None:
                if layout.label is not None:
                    self._clicks.append(int(np.count_nonzero(block.numbers)))
                yield block.numbers[0].view(np.int32)
            else:
                (ids,) = file.space(1, block.rows)
                with column.lock:
                    block.add_to(column.table, 0, ids)
                yield ids
        if rows != group.rows:
            (name,) = layout.numbers + layout.sparse
            raise DataError(
                f"{source.path} is damaged: a row group of {group.rows:,} rows has {rows:,} values of {name}. "
                "Copy or download it again."
            )

    def _save_blocks(self, runs: Iterator[Ids], file: BlockFile) -> list[Place]:
        """Every column of a group is cut at the same rows, wherever its reader's batches end."""
        places = []
        block = np.empty((1, self._block_rows), np.int32)
        filled = 0
        for run in runs:
            while len(run):
                taken = run[: self._block_rows - filled]
                block[0, filled : filled + len(taken)] = taken
                filled += len(taken)
                run = run[len(taken) :]
                if filled == self._block_rows:
                    places.append(file.append(block))
                    filled = 0
        if filled:
            places.append(file.append(block[:, :filled].copy()))
        return places

    def _blocks(self) -> list[BlockEntry]:
        blocks = []
        for group in self._groups:
            by_block = zip(*(column.places[group.number] for column in self._numbers + self._tokens), strict=True)
            for start, places in zip(range(0, group.rows, self._block_rows), by_block, strict=True):
                blocks.append((min(self._block_rows, group.rows - start), list(places)))
        return blocks
