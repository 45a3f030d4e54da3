"""The columns that a store keeps as the log has them, such as a row's id. No batch holds them.

A column keeps the type that its files give it. Where files or joined stores differ, it becomes int64 if all are
integers, and else text.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.logs.arrow import as_text
from ctrlab.store.manifest import damaged
from ctrlab.store.token_files import arrow_integers

KEPT_FILE = "kept.arrow"


class Kept:
    """The file is mapped, and a batch of it is checked whenever rows are taken from it."""

    def __init__(self, file: Path, rows: int) -> None:
        self._file = file
        try:
            with pa.memory_map(str(file)) as source:
                reader = pa.ipc.open_file(source.read_buffer())
            self._batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(file, f"is not a sound Arrow file ({error})") from None
        self.schema = reader.schema
        self._starts = np.cumsum([0, *map(len, self._batches)])
        if self._starts[-1] != rows:
            raise damaged(file, "does not have as many rows as the manifest says")

    def take(self, rows: NDArray[np.int64]) -> pa.Table:
        """Batch by batch, as Arrow's own `take` would first copy them all into one."""
        order = np.argsort(rows, kind="stable")
        rising = rows[order]
        cuts = np.searchsorted(rising, self._starts)
        pieces = []
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            wanted = rising[cuts[number] : cuts[number + 1]] - self._starts[number]
            pieces.append(self._checked(number).take(arrow_integers(wanted)))
        return pa.Table.from_batches(pieces, self.schema).take(arrow_integers(np.argsort(order)))

    def _checked(self, number: int) -> pa.RecordBatch:
        try:
            self._batches[number].validate(full=True)
        except pa.ArrowException as error:
            raise damaged(self._file, f"has unsound values ({error})") from None
        return self._batches[number]


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    types: dict[str, set[pa.DataType]] = {}
    for schema in schemas:
        for field in schema:
            types.setdefault(field.name, set()).add(field.type)
    return pa.schema({name: _common_type(found - {pa.null()}) for name, found in types.items()})


def in_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A column that the batch lacks is null."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    cast = [_as_field(columns.get(field.name, pa.nulls(len(batch))), field) for field in schema]
    return pa.record_batch(cast, schema=schema)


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
