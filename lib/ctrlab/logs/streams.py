"""Frames, queries and other Arrow streams as a log.

A stream can be read only once, and a log is read several times, so each is *spooled*: saved as Parquet, a row group at
a time. Where its batches happened to end leaves no trace in the file, whose digest therefore tells if the rows changed.
"""

import hashlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.logs.detect import check_width
from ctrlab.logs.files.paths import SpooledTable
from ctrlab.util.files import PathLike
from ctrlab.util.progress import progress

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 1 << 26  # at most, to judge by the first rows
_FIRST_ROWS = 1 << 10
_BATCH_ROWS = 1 << 15  # that a source is asked for, where it can be asked


def spool_tables(logs: Any, make_folder: Callable[[], Path], quiet: bool) -> list[PathLike]:
    """The arguments in `logs`, with each table saved in a folder that is made only if there is one."""
    is_single = isinstance(logs, str | os.PathLike) or _is_table(logs)
    if not is_single and (isinstance(logs, Mapping) or not isinstance(logs, Iterable)):
        raise _not_a_log(logs)
    arguments: list[PathLike] = []
    empty = None
    for number, log in enumerate([logs] if is_single else logs, 1):
        if isinstance(log, str | os.PathLike):
            arguments.append(log)
        elif _is_table(log):
            name = "the table" if is_single else f"table {number}"
            if spooled := _spool(log, name, make_folder() / f"{number}.parquet", quiet):
                arguments.append(spooled)
            else:
                empty = name  # among several it is passed over, as an empty file is
        else:
            raise _not_a_log(log)
    if empty and not arguments:
        raise DataError(f"{empty} has no rows. If it is a stream that was read before, make it again.")
    return arguments


def _not_a_log(thing: object) -> UsageError:
    return UsageError(
        f"a {type(thing).__name__} is not a log. Give a path, a URL, a pandas or polars frame, an Arrow table, "
        "a DuckDB relation, or a list of these."
    )


def _is_table(log: object) -> bool:
    """A Series has a stream too, but is one column, such as of paths."""
    kind = type(log)  # a frame's own attributes include its columns
    has_stream = any(hasattr(kind, method) for method in ("__arrow_c_stream__", "collect_batches", "to_batches"))
    return has_stream and not hasattr(kind, "dtype") and not isinstance(log, pa.ChunkedArray)


def _spool(table: Any, name: str, file: Path, quiet: bool) -> SpooledTable | None:
    """None if it has no rows."""
    import pyarrow.parquet as pq

    groups = _row_groups(_batches(table, name))
    first = next(groups, None)
    if first is None:
        return None
    # A dictionary pays only while it is small. Past this limit Arrow gives it up, and stops hashing the column.
    writer = pq.ParquetWriter(file, first.schema, compression="lz4", dictionary_pagesize_limit=1 << 16)
    with writer, progress(f"reading {name}", None, "rows", quiet) as bar:
        for group in itertools.chain([first], groups):
            writer.write_table(group)
            bar.update(len(group))
    pa.default_memory_pool().release_unused()
    with open(file, "rb") as written:
        return SpooledTable(name, file, hashlib.file_digest(written, "sha256").hexdigest())


def _batches(table: Any, name: str) -> Iterator[pa.Table]:
    """Of types that Parquet holds."""
    with _blaming(name):
        reader = _reader(table, name)
        check_width(name, len(reader.schema))
        schema = _plain_schema(reader.schema, name)
        for batch in reader:
            # In slices, as one batch may be a whole frame, and casting copies.
            for start in range(0, len(batch), _BATCH_ROWS):
                yield _cast(batch.slice(start, _BATCH_ROWS), schema)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """A query runs as it is read, and each library has errors of its own."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"{name} could not be read: {cause}") from error


def _reader(table: Any, name: str) -> pa.RecordBatchReader:
    pandas = sys.modules.get("pandas")
    datasets = sys.modules.get("pyarrow.dataset")
    if isinstance(table, pa.RecordBatchReader):
        return table
    if pandas and isinstance(table, pandas.DataFrame):
        return _pandas_reader(table, name)
    if datasets and isinstance(table, datasets.Dataset):
        return _dataset_reader(table)
    if datasets and isinstance(table, datasets.Scanner):
        return table.to_reader()
    if hasattr(type(table), "collect_batches"):  # a lazy frame of polars
        return pa.RecordBatchReader.from_stream(table.collect_batches(chunk_size=_BATCH_ROWS))
    return pa.RecordBatchReader.from_stream(table)


def _dataset_reader(dataset: Any) -> pa.RecordBatchReader:
    """Arrow's threads would read far ahead, and by default it keeps all that it has read of a Parquet file."""
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    is_parquet = isinstance(getattr(dataset, "format", None), ParquetFileFormat)
    options = ParquetFragmentScanOptions(pre_buffer=False, page_checksum_verification=True) if is_parquet else None
    scanner = dataset.scanner(
        batch_size=_BATCH_ROWS,
        batch_readahead=1,
        fragment_readahead=1,
        fragment_scan_options=options,
        use_threads=False,
    )
    return scanner.to_reader()


def _pandas_reader(frame: Any, name: str) -> pa.RecordBatchReader:
    """A frame's own stream would convert all its rows at once, and make a column of its index."""
    columns = [(str(label), _with_named_intervals(column)) for label, column in frame.items()]
    starts = range(0, len(frame), _BATCH_ROWS)

    def converted(label: str, column: Any, start: int, kind: pa.DataType | None = None) -> pa.Array:
        with _converting(name, label):
            array = pa.array(column.iloc[start : start + _BATCH_ROWS], kind, from_pandas=True)
        return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

    def type_of(label: str, column: Any) -> pa.DataType:
        """Python objects show theirs only when all are seen: the first may be missing, or empty lists."""
        telling = starts if column.dtype == object else [0]
        schemas = [pa.schema({label: converted(label, column, start).type}) for start in telling or [0]]
        with _converting(name, label):
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]

    schema = pa.schema([(label, type_of(label, column)) for label, column in columns])

    def batch_at(start: int) -> pa.RecordBatch:
        arrays = [converted(*column, start, kind) for column, kind in zip(columns, schema.types, strict=True)]
        return pa.record_batch(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, map(batch_at, starts))


def _with_named_intervals(column: Any) -> Any:
    """The categories that `pandas.cut` makes are meant as tokens, and Arrow would hold each as two numbers."""
    is_cut = column.dtype.name == "category" and column.cat.categories.dtype.name == "interval"
    return column.cat.rename_categories(str) if is_cut else column


@contextmanager
def _converting(name: str, label: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        cause = error.args[0] if isinstance(error, pa.ArrowException) else error
        raise DataError(
            f"{name}, column {label}: its values have no one type that Arrow holds ({cause}). "
            'Convert it, as with .astype("string"), or drop it.'
        ) from None


def _plain_schema(schema: pa.Schema, name: str) -> pa.Schema:
    import pyarrow.parquet as pq

    fields = [field.with_type(_plain_type(field.type)) for field in schema]
    for field in fields:
        try:
            pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
        except pa.ArrowException:
            raise DataError(
                f"{name}, column {field.name}: a log cannot hold {field.type}. Cast it, or drop it."
            ) from None
    return pa.schema(fields, schema.metadata)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Without views, or dictionaries: each row group would repeat all of a categorical's values."""
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_plain_type(kind.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    columns = [_cast_column(column, kind) for column, kind in zip(batch.columns, schema.types, strict=True)]
    return pa.table(columns, schema=schema)


def _cast_column(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(column.type):  # Arrow cannot decode a dictionary of views
        return column.dictionary.cast(kind).take(column.indices)
    if pa.types.is_large_list(kind) and column.type != kind:
        lengths = column.value_lengths().fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        items = _cast_column(column.flatten(), kind.value_type)
        return pa.LargeListArray.from_arrays(offsets, items, kind, mask=column.is_null())
    return column.cast(kind)


def _row_groups(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Of equal rows but for the last, each in one piece."""
    waiting: list[pa.Table] = []
    waiting_rows = 0
    group_rows = 0
    for batch in batches:
        waiting.append(batch)
        waiting_rows += len(batch)
        if not group_rows and waiting_rows >= _FIRST_ROWS:
            group_rows = _rows_in_a_group(pa.concat_tables(waiting))
        while group_rows and waiting_rows >= group_rows:
            rows = pa.concat_tables(waiting)
            yield rows.slice(0, group_rows).combine_chunks()
            waiting = [rows.slice(group_rows)]
            waiting_rows -= group_rows
    if waiting_rows:
        yield pa.concat_tables(waiting).combine_chunks()


def _rows_in_a_group(rows: pa.Table) -> int:
    """A power of two, so that the few bytes which depend on the batches hardly ever matter."""
    first_bytes = rows.slice(0, _FIRST_ROWS).combine_chunks().nbytes
    fitting = max(_GROUP_BYTES * _FIRST_ROWS // max(first_bytes, 1), 1)
    return min(1 << (fitting.bit_length() - 1), _GROUP_ROWS)
