"""What a source of rows must offer, how its rows are shared out, and how a share is read in bounded pieces.

A table is a row of segments (row groups, stripes, row ranges), each of which can be read without the others. Rows are
numbered from 0 within their table.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, Protocol

import pyarrow as pa

from ctrlab.errors import DataError

Columns = Sequence[str]
Rows = tuple[int, pa.RecordBatch]  # with the number of the first
UNREADABLE_TYPE = b"ctrlab.unreadable_type"  # a key of a field's metadata
_SEARCH_ROWS = 256  # how closely damage is placed


class Table(Protocol):
    name: str  # for messages
    identity: str  # changes with the contents, but not when they are moved
    schema: pa.Schema
    segments: list[int]  # the rows in each

    @property
    def folders(self) -> Mapping[str, str]:
        """The columns that its `key=value` folders stand for, and that it does not store."""

    def piece_rows(self, segment: int, columns: Columns) -> int:
        """How many rows to decode at once."""

    def read(self, part: "Slice", columns: Columns, rows: int, threaded: bool) -> Iterable[Rows]:
        """At least the slice, in order, `rows` at a time. Those of `columns` that are folders are left out."""


class Slice(NamedTuple):
    """The rows from `start` up to `stop`, which lie in one segment."""

    table: Table
    segment: int
    segment_start: int
    start: int
    stop: int


def fault(table: str, column: str, row: int, cause: str) -> DataError:
    return DataError(f"{table}, column {column!r}, row {row}: {cause}")


def unreadable_field(name: str, source_type: str) -> pa.Field:
    """Stands in a schema for a column that Arrow has no type for. It is an error only if a feature asks for it."""
    return pa.field(name, pa.null(), metadata={UNREADABLE_TYPE: source_type})


def share(tables: Sequence[Table], worker: int, workers: int) -> list[Slice]:
    """One of as many equal, consecutive runs of rows as there are workers, whatever the files and their segments."""
    total = sum(sum(table.segments) for table in tables)
    # Both count from the start of the table at hand.
    first = total * worker // workers
    end = total * (worker + 1) // workers
    slices = []
    for table in tables:
        row = 0
        for segment, rows in enumerate(table.segments):
            start = max(first, row)
            stop = min(end, row + rows)
            if start < stop:
                slices.append(Slice(table, segment, row, start, stop))
            row += rows
        first -= row
        end -= row
    return slices


class SliceReader:
    """A slice as numbered pieces, which several threads may ask for in any order.

    A segment decodes only from its start, so whoever comes first also decodes the earlier pieces and leaves them here.
    """

    def __init__(self, part: Slice, columns: Columns, threaded: bool) -> None:
        rows = part.table.piece_rows(part.segment, columns)
        self.part = part
        self.pieces = len(range(part.start, part.stop, rows))
        # Slices of one piece keep every reading thread busy. In a longer one, only its columns can go side by side.
        self._batches = _checked_rows(part, columns, rows, threaded and self.pieces > 1)
        self._lock = threading.Lock()
        self._ready: dict[int, list[Rows]] = {}
        self._next = 0
        self._error: Exception | None = None

    def take(self, piece: int) -> list[Rows]:
        with self._lock:
            while piece not in self._ready:
                if self._error is not None:
                    raise self._error
                try:
                    self._decode_next()
                except Exception as error:
                    self._error = error
            return self._ready.pop(piece)

    def _decode_next(self) -> None:
        # The last piece takes all that is left: a slice that starts inside a batch can span one batch more.
        is_last = self._next == self.pieces - 1
        self._ready[self._next] = list(self._batches if is_last else islice(self._batches, 1))
        self._next += 1


def read_in_order(part: Slice, columns: Columns, threaded: bool) -> Iterator[Rows]:
    """A whole slice, for a single thread."""
    reader = SliceReader(part, columns, threaded)
    for piece in range(reader.pieces):
        yield from reader.take(piece)


def _checked_rows(part: Slice, columns: Columns, rows: int, threaded: bool) -> Iterator[Rows]:
    """Exactly the slice's rows, or an error that places the damage."""
    reached = part.start
    try:
        for first, batch in part.table.read(part, columns, rows, threaded):
            if first + len(batch) > reached:
                batch = batch.slice(reached - first, part.stop - reached)
                yield reached, batch
                reached += len(batch)
                if reached == part.stop:
                    return
        cause = "its rows end early"
    except (pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split())
    column, row = _find_damage(part, columns)
    raise fault(part.table.name, column, row, f"damaged at or after this row ({cause}); write or copy it again")


def _find_damage(part: Slice, columns: Columns) -> tuple[str, int]:
    """Arrow does not say where it failed, so read each column alone and see which gets least far."""
    reached = dict.fromkeys(columns, part.segment_start)
    for column in columns:
        with suppress(pa.ArrowException, OSError):
            for first, batch in part.table.read(part, [column], _SEARCH_ROWS, threaded=False):
                reached[column] = first + len(batch)
    return min(reached.items(), key=lambda found: found[1])
