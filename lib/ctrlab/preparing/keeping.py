"""The kept columns: saved with each block, and then joined into the store's one file.

A column keeps the type that the files give it. Where they differ it becomes int64 if all are integers, and else text.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrlab.errors import DataError
from ctrlab.logs.arrow import as_text
from ctrlab.logs.keys import Bytes
from ctrlab.preparing.parts import ParsedPart, read_place


def packed(columns: dict[str, pa.Array]) -> Bytes:
    batch = pa.record_batch(columns)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def write_kept(parsed: list[ParsedPart], file: Path) -> None:
    types: dict[str, set[pa.DataType]] = {}
    for batch in _saved_batches(parsed):
        for field in batch.schema:
            types.setdefault(field.name, set()).add(field.type)
    schema = pa.schema({name: _common_type(found - {pa.null()}) for name, found in types.items()})
    with pa.ipc.new_file(str(file), schema) as writer:
        for batch in _saved_batches(parsed):
            columns = [_as_field(column, field) for column, field in zip(batch.columns, schema, strict=True)]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _saved_batches(parsed: list[ParsedPart]) -> Iterator[pa.RecordBatch]:
    for one in parsed:
        for block in one.blocks():
            assert block.kept is not None
            yield pa.ipc.open_stream(pa.py_buffer(read_place(one.part, block.kept))).read_next_batch()


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1 and pa.string() not in types:
        return next(iter(types))
    are_integers = bool(types) and all(map(pa.types.is_integer, types)) and pa.uint64() not in types
    return pa.int64() if are_integers else pa.large_string()


def _as_field(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.type == field.type:
        return column
    try:
        return as_text(column) if field.type == pa.large_string() else column.cast(field.type)
    except pa.ArrowException:
        message = f"the files give {field.name} types that cannot be joined, such as {column.type}"
        raise DataError(f"{message}. Leave it out of --keep.") from None
