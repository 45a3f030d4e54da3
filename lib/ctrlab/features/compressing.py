"""Writing the table that `is_compressed=True` reads, in which samples that share a record store it once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctrlab.errors import UsageError
from ctrlab.features.blocks import INDICATOR
from ctrlab.features.columns import Array
from ctrlab.features.files import ParquetTable
from ctrlab.features.tables import SliceReader, fault, share
from ctrlab.util.checks import whole_number

ROW_GROUP_SAMPLES = 65_536


def write_compressed(
    flat: pa.Table | str | os.PathLike[str],
    path: str | os.PathLike[str],
    shared: Mapping[str, Sequence[str]],
    samples_per_row: int = 256,
) -> Path:
    """Write a flat table, or a Parquet file of any size, as a compressed Parquet file with its samples in order.

    `shared` maps a key column to the columns that it determines, such as `{"request": ["age", "history"]}`. Each key
    and its columns become a group, numbered from 1. A record is stored once in each stored row that uses it.
    """
    samples_per_row = whole_number("samples_per_row", samples_per_row, 1)
    name, schema, batches = _open(flat, max(ROW_GROUP_SAMPLES, samples_per_row))
    groups = [list(dict.fromkeys([key, *([rest] if isinstance(rest, str) else rest)])) for key, rest in shared.items()]
    listed = [column for group in groups for column in group]
    for column in listed:
        if column not in schema.names:
            raise fault(name, column, 0, "there is no such column")
        if listed.count(column) > 1:
            raise UsageError(f"{column!r} can be in only one shared group")
    for key in shared:
        if pa.types.is_nested(schema.field(key).type):
            raise fault(name, key, 0, f"a key is one number or string a row, not {schema.field(key).type}")
    path = Path(path)
    if path.exists() and not isinstance(flat, pa.Table) and path.samefile(flat):
        raise UsageError(f"{path} is the flat table itself: write to another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        empty = _compress(pa.RecordBatch.from_pylist([], schema), groups, samples_per_row, name, 0)
        with pq.ParquetWriter(draft, empty.schema, write_page_checksum=True) as writer:
            first_row = 0
            for batch in batches:
                writer.write_batch(_compress(batch, groups, samples_per_row, name, first_row))
                first_row += len(batch)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _open(flat: pa.Table | str | os.PathLike[str], rows: int) -> tuple[str, pa.Schema, Iterable[pa.RecordBatch]]:
    if isinstance(flat, pa.Table):
        pieces = (flat.slice(start, rows).combine_chunks() for start in range(0, len(flat), rows))
        return "the flat table", flat.schema, (batch for piece in pieces for batch in piece.to_batches())
    table = ParquetTable(Path(flat))
    readers = (SliceReader(part, table.schema.names, threaded=True) for part in share([table], 0, 1))
    taken = (reader.take(number) for reader in readers for number in range(reader.pieces))
    return table.name, table.schema, (batch.cast(table.schema) for piece in taken for _, batch in piece)


def _compress(
    flat: pa.RecordBatch, groups: list[list[str]], samples_per_row: int, name: str, first_row: int
) -> pa.RecordBatch:
    samples = np.append(np.arange(0, len(flat), samples_per_row), len(flat))
    stored_row = np.arange(len(flat)) // samples_per_row
    unshared = [column for column in flat.schema.names if not any(column in group for group in groups)]
    columns = {f"{column}_0": _lists(samples, flat[column]) for column in unshared}
    for number, group in enumerate(groups, 1):
        keys = pc.dictionary_encode(flat[group[0]], null_encoding="encode").indices.fill_null(-1).to_numpy()
        _, firsts, inverse = np.unique((stored_row << 32) + keys, return_index=True, return_inverse=True)
        origin = firsts[inverse]  # for each sample, the first of its stored row that has its key
        firsts.sort()
        records = np.searchsorted(firsts, samples)
        for column in group:
            if (row := _first_difference(flat[column], flat[column].take(origin))) is not None:
                cause = f"it differs from row {first_row + origin[row]}, which has the same {group[0]!r}"
                raise fault(name, column, first_row + row, f"{cause}; share only what the key determines")
            columns[f"{column}_{number}"] = _lists(records, flat[column].take(firsts))
        indicator = np.searchsorted(firsts, origin) - records[stored_row]
        columns[f"{INDICATOR}_{number}"] = _lists(samples, pa.array(indicator, pa.int64()))
    return pa.record_batch(columns)


def _lists(offsets: Array, items: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items)


def _first_difference(ours: pa.Array, theirs: pa.Array) -> int | None:
    if ours.equals(theirs):
        return None
    # By repr, under which NaN equals itself.
    pairs = enumerate(zip(ours.to_pylist(), theirs.to_pylist(), strict=True))
    return next((row for row, (one, other) in pairs if repr(one) != repr(other)), None)
