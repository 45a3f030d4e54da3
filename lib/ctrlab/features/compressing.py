"""Writing the table that `is_compressed=True` reads, in which samples that share a record store it once."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctrlab.errors import DataError, UsageError
from ctrlab.features.blocks import INDICATOR
from ctrlab.features.columns import Array
from ctrlab.features.files import ParquetTable
from ctrlab.features.tables import fault, read_in_order, share
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, local_path, replacing

ROW_GROUP_SAMPLES = 65_536


def write_compressed(
    flat: pa.Table | PathLike,
    path: PathLike,
    shared: Mapping[str, Sequence[str]],
    samples_per_row: int = 256,
) -> Path:
    """Write a flat table, or a Parquet file of any size, as a compressed Parquet file with its samples in order.

    `shared` maps a key column to the columns that it determines, such as `{"request": ["age", "history"]}`. Each key
    and its columns become a group, numbered from 1. A record is stored once in each stored row that uses it.
    """
    samples_per_row = whole_number("samples_per_row", samples_per_row, 1)
    path = local_path(path)
    if path.is_dir():
        raise UsageError(f"{path} is a folder: name a file in it, such as {path / 'shared.parquet'}")
    if isinstance(flat, pa.Table):
        name = "the flat table"
        schema = flat.schema
        batches = _batches_of_table(flat, max(ROW_GROUP_SAMPLES, samples_per_row))
    else:
        table = _open_flat_file(local_path(flat), path)
        name = table.name
        schema = table.schema
        batches = _batches_of_file(table)
    groups = _shared_groups(shared, schema, name)

    empty = _compress(pa.RecordBatch.from_pylist([], schema), groups, samples_per_row, name, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, pq.ParquetWriter(draft, empty.schema, write_page_checksum=True) as writer:
        first_row = 0
        for batch in batches:
            writer.write_batch(_compress(batch, groups, samples_per_row, name, first_row))
            first_row += len(batch)
    return path


def _open_flat_file(source: Path, target: Path) -> ParquetTable:
    if not source.is_file():
        raise DataError(f"{source}: no such file. The flat table is one Parquet file, or an Arrow table.")
    if target.exists() and target.samefile(source):
        raise UsageError(f"{target} is the flat table itself: write to another file")
    return ParquetTable(source)


def _batches_of_table(table: pa.Table, rows: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(table), rows):
        yield from table.slice(start, rows).combine_chunks().to_batches()


def _batches_of_file(table: ParquetTable) -> Iterator[pa.RecordBatch]:
    for part in share([table], worker=0, workers=1):
        for _, batch in read_in_order(part, table.schema.names, threaded=True):
            yield batch.cast(table.schema)  # repetitive strings are read as dictionaries


def _shared_groups(shared: Mapping[str, Sequence[str]], schema: pa.Schema, name: str) -> list[list[str]]:
    """The columns of each group, with its key first."""
    groups = []
    for key, determined in shared.items():
        columns = [determined] if isinstance(determined, str) else determined
        groups.append(list(dict.fromkeys([key, *columns])))
    listed = [column for group in groups for column in group]
    for column in listed:
        if column not in schema.names:
            raise fault(name, column, 0, "there is no such column")
        if listed.count(column) > 1:
            raise UsageError(f"{column!r} can be in only one shared group")
    for key in shared:
        if pa.types.is_nested(schema.field(key).type):
            raise fault(name, key, 0, f"a key is one number or string a row, not {schema.field(key).type}")
    return groups


def _compress(
    flat: pa.RecordBatch, groups: list[list[str]], samples_per_row: int, name: str, first_row: int
) -> pa.RecordBatch:
    """A record is stored as the values of its source: the first sample of the stored row that has its key."""
    sample_offsets = np.append(np.arange(0, len(flat), samples_per_row), len(flat))
    stored_row = np.arange(len(flat)) // samples_per_row
    unshared = [column for column in flat.schema.names if not any(column in group for group in groups)]
    columns = {f"{column}_0": _lists(sample_offsets, flat[column]) for column in unshared}
    for number, group in enumerate(groups, 1):
        key = group[0]
        key_numbers = pc.dictionary_encode(flat[key], null_encoding="encode").indices.fill_null(-1).to_numpy()
        row_and_key = (stored_row << 32) + key_numbers
        _, sources, inverse = np.unique(row_and_key, return_index=True, return_inverse=True)
        source_of_sample = sources[inverse]
        sources.sort()
        record_offsets = np.searchsorted(sources, sample_offsets)
        for column in group:
            row = _first_difference(flat[column], flat[column].take(source_of_sample))
            if row is not None:
                cause = f"it differs from row {first_row + source_of_sample[row]}, which has the same {key!r}"
                raise fault(name, column, first_row + row, f"{cause}; share only what the key determines")
            columns[f"{column}_{number}"] = _lists(record_offsets, flat[column].take(sources))
        indicator = np.searchsorted(sources, source_of_sample) - record_offsets[stored_row]
        columns[f"{INDICATOR}_{number}"] = _lists(sample_offsets, pa.array(indicator, pa.int64()))
    return pa.record_batch(columns)


def _lists(offsets: Array, items: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)


def _first_difference(ours: pa.Array, theirs: pa.Array) -> int | None:
    if ours.equals(theirs):
        return None
    for row, (one, other) in enumerate(zip(ours.to_pylist(), theirs.to_pylist(), strict=True)):
        if repr(one) != repr(other):  # under which NaN equals itself
            return row
    return None
