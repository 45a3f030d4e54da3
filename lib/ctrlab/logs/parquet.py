"""Reading Parquet, a row group at a time, into the same blocks as text."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ctrlab.logs.arrow import as_field, as_python, to_block
from ctrlab.logs.files import LogPath, reading
from ctrlab.logs.files.remote import RemotePath
from ctrlab.logs.layout import Layout
from ctrlab.logs.parser import Block

_BATCH_FIELDS = 5 << 18  # Arrow spends a fixed time on each column of a batch, so small batches are slow
_BUFFER_BYTES = 1 << 16  # without a buffer, the reader holds all of a row group's compressed bytes at once
_REMOTE_BUFFER_BYTES = 1 << 20  # each filling of it may be a request
_WORTH_A_REQUEST = 1 << 20  # bytes that come in the time that a server takes to answer
_DICTIONARY_BYTES = 4  # for each row of a batch


def head(path: LogPath, rows: int) -> tuple[list[str], list[list[str]]]:
    """The names, and some rows as text."""
    with reading(path), opened(path) as file:
        names = file.schema_arrow.names
        batch = next(file.iter_batches(rows, use_threads=False), None)
    pa.default_memory_pool().release_unused()  # a page of every column, which Arrow would keep for this thread
    if batch is None:
        return names, []
    columns = [[as_field(as_python(value)) for value in column] for column in batch.columns]
    return names, [list(row) for row in zip(*columns, strict=True)]


def read_footer(path: LogPath) -> pq.FileMetaData:
    """It describes every row group, so parsing it again for each would take quadratic time. Threads may share it."""
    with reading(path):
        return pq.read_metadata(path.open() if isinstance(path, RemotePath) else path)


def blocks(path: LogPath, layout: Layout, group: int, footer: pq.FileMetaData | None = None) -> Iterator[Block]:
    """One row group, decoded on the calling thread. Lines count from its first row, as they do from a chunk's."""
    lines_before = 0
    for batch in batches(path, layout.positions(layout.numbers + layout.sparse), group, footer):
        block = to_block(batch, layout, path, lines_before)
        yield block
        lines_before = block.lines


def opened(path: LogPath, wanted: range | None = None, **options: Any) -> pq.ParquetFile:
    """Read it without Arrow's threads, which for a remote file would call into Python."""
    options |= {"pre_buffer": False, "page_checksum_verification": True}
    if isinstance(path, RemotePath):
        return pq.ParquetFile(path.open(wanted), buffer_size=_REMOTE_BUFFER_BYTES, **options)
    return pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, **options)


def batches(
    path: LogPath, positions: list[int], group: int, footer: pq.FileMetaData | None
) -> Iterator[pa.RecordBatch]:
    """These columns of one row group. Long lists make for fewer rows in a batch."""
    footer = footer or read_footer(path)
    batch_rows = _BATCH_FIELDS // max(len(positions), 10)
    with reading(path):
        coded = _small_dictionaries(footer.row_group(group), batch_rows)
        wanted = _bytes_of(footer, group, positions) if isinstance(path, RemotePath) else None
        file = opened(path, wanted, metadata=footer, read_dictionary=coded)
    with reading(path), file:
        schema = file.schema_arrow
        names = [schema.field(position).name for position in positions]
        if any(schema.field(position).type.num_fields for position in positions):
            values = sum(chunk.num_values for chunk in _chunks(footer, group, positions))
            batch_rows = min(batch_rows, _BATCH_FIELDS * footer.row_group(group).num_rows // max(values, 1) + 1)
        # A name brings every column that has it, and these say which of them is meant.
        namesakes = [schema.get_all_field_indices(name).index(at) for name, at in zip(names, positions, strict=True)]
        for batch in file.iter_batches(batch_rows, [group], list(dict.fromkeys(names)), use_threads=False):
            places_of = batch.schema.get_all_field_indices
            yield batch.select([places_of(name)[which] for name, which in zip(names, namesakes, strict=True)])


def _bytes_of(footer: pq.FileMetaData, group: int, positions: list[int]) -> range | None:
    """From the first of these columns to the last, unless it is quicker to ask for each than for what lies between."""
    chunks = _chunks(footer, group, positions)
    if not chunks:
        return None
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    sizes = [chunk.total_compressed_size for chunk in chunks]
    whole = range(min(starts), max(start + size for start, size in zip(starts, sizes, strict=True)))
    return whole if len(whole) - sum(sizes) <= _WORTH_A_REQUEST * (len(chunks) - 1) else None


def _chunks(footer: pq.FileMetaData, group: int, positions: list[int]) -> list[pq.ColumnChunkMetaData]:
    firsts = list(accumulate(_leaf_counts(footer), initial=0))
    row_group = footer.row_group(group)
    return [row_group.column(leaf) for at in set(positions) for leaf in range(firsts[at], firsts[at + 1])]


def _leaf_counts(footer: pq.FileMetaData) -> list[int]:
    """Parquet stores a nested column as one chunk for each of its leaves."""

    def leaves(kind: pa.DataType) -> int:
        kind = getattr(kind, "storage_type", kind)
        return sum(leaves(kind.field(child).type) for child in range(kind.num_fields)) or 1

    return [leaves(kind) for kind in footer.schema.to_arrow_schema().types]


def _small_dictionaries(group: pq.RowGroupMetaData, batch_rows: int) -> list[int]:
    """The columns of strings that are read faster as codes. Arrow hashes a dictionary, and copies it for each batch."""
    most = _DICTIONARY_BYTES * min(batch_rows, group.num_rows // 4)
    small = []
    for position in range(group.num_columns):
        column = group.column(position)
        is_nested = "." in column.path_in_schema
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page and not is_nested:
            dictionary_bytes = column.data_page_offset - column.dictionary_page_offset
            if dictionary_bytes <= most:
                small.append(position)
    return small
