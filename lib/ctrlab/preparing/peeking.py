"""What describing a log needs beyond its columns' names: its vectors' lengths, and its times' spelling."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ctrlab.errors import DataError
from ctrlab.logs.arrow import as_text, decoded
from ctrlab.logs.files import folder_columns, open_log, reading
from ctrlab.logs.layout import MAX_COLUMNS
from ctrlab.logs.multiline import lines_of
from ctrlab.logs.plain import BadRowError, split_fields
from ctrlab.preparing.sources import Source

_SAMPLED_TIMES = 200


def vector_lengths(sources: list[Source], names: list[str]) -> dict[str, int]:
    """Of those dense columns that Parquet holds as lists: the length of the first that is not empty."""
    lengths = {}
    for name in names:
        with_lists = [source for source in sources if name in source.list_columns]
        if with_lists:
            lengths[name] = _first_length(with_lists, name)
    return lengths


def _first_length(sources: list[Source], name: str) -> int:
    from ctrlab.logs.lists import flattened

    for source in sources:
        for column in _parquet_column(source, name):
            lengths, _ = flattened(column)
            if lengths.any():
                length = int(lengths[lengths > 0][0])
                if length > MAX_COLUMNS:
                    raise DataError(f"{source.path}: {name} has {length:,} elements, and the limit is {MAX_COLUMNS:,}")
                return length
    raise DataError(f"{sources[0].path}: the vector {name} is empty in every row. Leave it out of --dense.")


def time_format_of(sources: list[Source], name: str, known: str | None) -> str | None:
    """A pattern for times that are only digits. `known` is the vocabulary's format, which stays while it fits."""
    from ctrlab.logs.times import format_of_digits, parse_time

    source = sources[0]
    sample = [value for value in _first_values(source, name) if value.strip()]
    if known:
        with suppress(BadRowError):
            for value in sample[:1]:
                parse_time(value, known)
            return known
    try:
        return format_of_digits(sample)
    except DataError as error:
        raise DataError(f"{source.path}, column {name}: {error}") from None


def _first_values(source: Source, name: str) -> list[str]:
    layout = source.layout
    if name not in layout.columns:
        return [folder_columns(source.path).get(name, "")]
    values: list[Any] = []
    if not layout.delimiter:
        with suppress(pa.ArrowException, StopIteration, UnicodeDecodeError):  # parsing will say what is wrong
            values = as_text(decoded(next(_parquet_column(source, name)))[:_SAMPLED_TIMES]).drop_null().to_pylist()
        return values
    position = layout.columns.index(name)
    with open_log(source.path) as file, reading(source.path):
        file.read(layout.start)
        for row in itertools.islice(source.whole_rows(lines_of(file)), _SAMPLED_TIMES):
            line = row.rstrip(b"\r\n")
            with suppress(BadRowError, IndexError):
                field = split_fields(line, layout.delimiter.encode(), layout.quoted, layout.spaced)[position]
                values.append(field.decode(errors="replace"))
    return values


def _parquet_column(source: Source, name: str) -> Iterator[pa.Array]:
    from ctrlab.logs import parquet

    footer = parquet.read_footer(source.path)
    for group in range(len(source.group_rows)):
        for batch in parquet.batches(source.path, source.layout.positions((name,)), group, footer):
            yield batch.column(0)
