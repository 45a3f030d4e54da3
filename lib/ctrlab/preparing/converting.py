"""Blocks from a file that the parsers cannot read by themselves: it has further roles, or lacks a column.

The parser of text reads such roles as tokens, which leaves their text as it is. `logs.events` then gives them their
meaning, as it does for Arrow's columns, and the result is laid out as the store's records are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ctrlab.errors import DataError
from ctrlab.logs.arrow import row_text
from ctrlab.logs.description import Description
from ctrlab.logs.files import LogPath
from ctrlab.logs.keys import Keys, strings_of
from ctrlab.logs.layout import Layout
from ctrlab.logs.parser import BadRow, Block, Parser
from ctrlab.store.records import RecordShape

if TYPE_CHECKING:  # it brings in Arrow's compute functions, which a Criteo log has no need of
    from ctrlab.logs.events import Columns, Events


@dataclass
class EventBlock(Block):
    """Its `numbers` are the bits of all that a record has before its ids."""

    items: list[Keys] = field(default_factory=list)  # of each list
    kept: dict[str, pa.Array] = field(default_factory=dict)


@dataclass(frozen=True)
class _RawLayout(Layout):
    """What the parser follows. It has no label, but a line is blank if it would be so with one."""

    own_blank: bytes = b""

    @property
    def blank(self) -> bytes:
        return self.own_blank


@dataclass(frozen=True)
class Converter:
    description: Description
    layout: Layout  # its dense and sparse columns are those of the description that the file has
    folder_values: tuple[tuple[str, str], ...]  # of the columns that its folders stand for

    @cached_property
    def _raw_names(self) -> tuple[str, ...]:
        """The file's columns that have a further role."""
        description = self.description
        names = [self.layout.label, *description.labels[1:], description.time, description.weight, *description.keep]
        names += [*(column.name for column in description.lists), *dict(description.vectors)]
        return tuple(name for name in dict.fromkeys(names) if name and name in self.layout.columns)

    @cached_property
    def parsed_layout(self) -> Layout:
        raw = replace(self.layout, label=None, sparse=self.layout.sparse + self._raw_names, start=0, lines_before=0)
        return _RawLayout(**vars(raw), own_blank=self.layout.blank)

    def text_blocks(self, parser: Parser, path: LogPath) -> Iterator[Block]:
        """Of the chunk in a parser that follows `parsed_layout`."""
        from ctrlab.logs.events import Columns

        layout = self.layout
        for block in parser.blocks():
            raw = dict(zip(self._raw_names, map(strings_of, block.keys[len(layout.sparse) :]), strict=True))
            numbers = dict(zip(layout.dense, block.numbers, strict=True))
            tokens = dict(zip(layout.sparse, block.keys, strict=False))
            columns = Columns(block.rows, self._completed(raw, block.rows), numbers, tokens, layout.delimiter == ";")
            converted = self._block(columns, path, block.lines, partial(parser.bad_row, block))
            converted.padded = block.padded
            converted.bad = sorted(block.bad + converted.bad)
            yield converted

    def parquet_blocks(self, path: LogPath, group: int, footer: Any) -> Iterator[Block]:
        """Of one row group, from whose first row the lines count."""
        from ctrlab.logs import parquet
        from ctrlab.logs.events import Columns

        names = tuple(dict.fromkeys(self.layout.dense + self.layout.sparse + self._raw_names))
        lines = 0
        for batch in parquet.batches(path, self.layout.positions(names), group, footer):
            raw = dict(zip(names, batch.columns, strict=True))
            bad_row = partial(_bad_parquet_row, batch, lines)
            lines += len(batch)
            yield self._block(Columns(len(batch), self._completed(raw, len(batch))), path, lines, bad_row)

    def _completed(self, raw: dict[str, pa.Array], rows: int) -> dict[str, pa.Array]:
        """With the folders' columns, and the label under the first file's name for it."""
        if self.layout.label is not None:
            raw[self.description.labels[0]] = raw[self.layout.label]
        for name, value in self.folder_values:
            raw[name] = pa.repeat(pa.scalar(value or None, pa.large_string()), rows)
        return raw

    def _block(
        self, columns: "Columns", path: LogPath, lines: int, bad_row: Callable[[int, str], BadRow]
    ) -> EventBlock:
        from ctrlab.logs.events import Events

        try:
            events = Events(self.description, columns)
            bad = [bad_row(row, cause) for row, cause in sorted(events.causes.items())]
            if bad:
                events = Events(self.description, columns.without(list(events.causes)))
        except DataError as error:
            raise DataError(f"{path}, {error}") from None
        items = [lists.items for lists in events.lists]
        return EventBlock(events.rows, self._numbers(events), events.sparse, lines, 0, bad, None, items, events.kept)

    def _numbers(self, events: "Events") -> Any:
        """A row's first item is not known until all the rows before it are, and is left 0."""
        shape = RecordShape.of(self.description)
        numbers = np.empty((shape.sparse, events.rows), np.float32)
        floats = [*events.labels, *events.dense, *([] if events.weight is None else [events.weight])]
        for position, values in enumerate(floats):
            numbers[position] = values
        words = numbers.view(np.int32)
        if events.time is not None:
            words[shape.time : shape.first_item] = np.ascontiguousarray(events.time).view(np.int32).reshape(-1, 2).T
        words[shape.first_item : shape.lengths] = 0
        for position, lists in enumerate(events.lists, shape.lengths):
            words[position] = lists.lengths
        return numbers


def _bad_parquet_row(batch: pa.RecordBatch, lines_before: int, row: int, cause: str) -> BadRow:
    return BadRow(lines_before + row + 1, cause, row_text(batch, row))
