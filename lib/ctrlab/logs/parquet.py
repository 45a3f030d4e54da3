"""Parquet to the same blocks as text. A token that is stored as a number is its decimal text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.logs.files import reading
from ctrlab.logs.layout import Layout
from ctrlab.logs.parser import BadRow, Block
from ctrlab.logs.plain import BadRowError, parse_label, parse_number
from ctrlab.logs.tokens import string_keys

_BATCH_ROWS = 1 << 14


def head(path: Path, rows: int) -> tuple[list[str], list[list[str]]]:
    """The names, and some rows as text."""
    with reading(path), pq.ParquetFile(path) as file:
        names = file.schema_arrow.names
        batch = next(file.iter_batches(rows), None)
    if batch is None:
        return names, []
    columns = [map(_as_field, column.to_pylist()) for column in batch.columns]
    return names, [list(row) for row in zip(*columns, strict=True)]


def read_footer(path: Path) -> pq.FileMetaData:
    """It describes every row group, so parsing it again for each would take quadratic time. Threads may share it."""
    with reading(path):
        return pq.read_metadata(path)


def blocks(path: Path, layout: Layout, group: int, footer: pq.FileMetaData | None = None) -> Iterator[Block]:
    """One row group, decoded on the calling thread. Lines count from its first row, as they do from a chunk's."""
    lines_before = 0
    for batch in _batches(path, layout, group, footer):
        block = to_block(batch, layout, path)
        block.lines += lines_before
        block.bad = [row._replace(line=lines_before + row.line) for row in block.bad]
        yield block
        lines_before = block.lines


def _batches(path: Path, layout: Layout, group: int, footer: pq.FileMetaData | None) -> Iterator[pa.RecordBatch]:
    with reading(path), pq.ParquetFile(path, metadata=footer) as file:
        all_names = file.schema_arrow.names
        names = [all_names[position] for position in layout.positions(layout.numbers + layout.sparse)]
        for batch in file.iter_batches(_BATCH_ROWS, [group], names, use_threads=False):
            yield batch.select(names)


def row_group_sizes(path: Path) -> list[tuple[int, int]]:
    """Rows and uncompressed bytes."""
    metadata = read_footer(path)
    groups = (metadata.row_group(group) for group in range(metadata.num_row_groups))
    return [(group.num_rows, group.total_byte_size) for group in groups]


def batches(path: Path, layout: Layout, groups: range) -> Iterator[pa.RecordBatch]:
    """The numbers, then the tokens."""
    with reading(path), pq.ParquetFile(path) as file:
        names = [file.schema_arrow.names[position] for position in layout.positions(layout.numbers + layout.sparse)]
        for group in groups:  # one at a time, or the reader keeps them all
            for batch in file.iter_batches(_BATCH_ROWS, [group], names):
                yield batch.select(names)


def to_block(batch: pa.RecordBatch, layout: Layout, path: Path) -> Block:
    numbers = np.empty((len(layout.numbers), len(batch)), np.float32)
    causes: dict[int, str] = {}  # the first of each bad row
    for position, name in enumerate(layout.numbers):
        for row, cause in _convert_numbers(batch.column(position), name == layout.label, numbers[position]):
            causes.setdefault(row, f"column {name}: {cause}")
    bad = [BadRow(row + 1, causes[row], str(batch[row : row + 1].to_pylist()[0])) for row in sorted(causes)]
    kept = ~np.isin(np.arange(len(batch)), list(causes))

    block = Block(int(kept.sum()), numbers[:, kept], keys=[], texts=[], lines=len(batch), bad=bad)
    for name, column in zip(layout.sparse, batch.columns[len(numbers) :], strict=True):
        keys, long_tokens = string_keys(_as_tokens(column, f"{path}, column {name}").filter(kept))
        block.keys.append(keys)
        block.texts.append(long_tokens)
    return block


def _convert_numbers(column: pa.Array, is_label: bool, out: NDArray[np.float32]) -> list[tuple[int, str]]:
    """Arrow converts what it can, and the plain parser settles the rest. Returns the bad rows, with their causes."""
    try:
        with np.errstate(over="ignore"):
            out[:] = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        out[:] = np.inf  # so that every row is doubtful
    doubtful = (out != 0) & (out != 1) if is_label else np.isinf(out)
    parse = parse_label if is_label else parse_number
    bad = []
    for row in np.flatnonzero(doubtful).tolist():
        try:
            out[row] = parse(_as_field(column[row].as_py()).encode())
        except BadRowError as error:
            bad.append((row, str(error)))
    return bad


def _as_field(value: object) -> str:
    return "" if value is None else str(value)


def _as_tokens(column: pa.Array, place: str) -> pa.Array:
    try:
        if pa.types.is_floating(column.type):
            # pandas stores integers as floats when some are missing, so whole numbers must read as integers do.
            column = pc.if_else(pc.is_nan(column), None, column)
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
            integers = column.cast(pa.int64(), safe=False).cast(pa.large_string())
            column = pc.if_else(whole, integers, column.cast(pa.large_string()))
        return column.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:
        raise DataError(f"{place}: {column.type} values are not tokens. Leave it out with --ignore.") from None
