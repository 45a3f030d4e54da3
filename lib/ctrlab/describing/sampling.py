"""Some rows from all over a log. The cost does not grow with the log.

Files are taken at even steps from the first to the last. Each gives a few runs of consecutive rows, spread over it, but
an archive can only give its beginning.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from ctrlab.describing.columns import Cell, Column
from ctrlab.describing.headers import guess_form
from ctrlab.describing.names import Name
from ctrlab.errors import DataError
from ctrlab.logs import parquet
from ctrlab.logs.arrow import as_field, as_python
from ctrlab.logs.detect import NoRowsError, check_width
from ctrlab.logs.files import LogPath, file_size, folder_columns, is_parquet, is_plain_text, open_log, reading
from ctrlab.logs.known_logs import column_names
from ctrlab.logs.layout import MAX_LINE
from ctrlab.logs.plain import BadRowError, split_fields

Item = TypeVar("Item")

_MOST_FILES = 32
_MOST_ROWS = 20_000
_MOST_CELLS = 600_000
_MOST_BYTES = 16 << 20  # of text
_RUNS = 32  # in all the files together
_FEWEST_ROWS = 50  # of a run, however wide the table


@dataclass
class FileSample:
    path: LogPath
    names: list[str]
    rows: list[Sequence[Cell]]
    has_names: bool = True
    has_header: bool | None = None  # None for Parquet
    delimiter: str = ""
    arrow_types: dict[str, Any] = field(default_factory=dict)
    short_rows: int = 0  # which are in `rows`, padded
    broken_rows: int = 0  # which are not
    ends_filled: bool = True  # whether no line ends with an empty field


@dataclass
class LogSample:
    files: list[LogPath]
    samples: list[FileSample]
    columns: list[Column]
    given_delimiter: str | None

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells)


def sample_log(files: list[LogPath], delimiter: str | None, header: bool | None) -> LogSample:
    chosen = _spread(files, _MOST_FILES)
    samples = list(_samples(chosen, delimiter, header))
    if not samples:  # most of Spark's files may be empty
        samples = [sample for _, sample in zip(range(1), _samples(files, delimiter, header), strict=False)]
    if not samples:
        raise DataError(f"none of the {len(files)} files has any rows")
    return LogSample(files, samples, as_columns(samples), delimiter)


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """With the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // max(most - 1, 1)] for step in range(most)]


def _samples(files: list[LogPath], delimiter: str | None, header: bool | None) -> Iterator[FileSample]:
    share = 1 / min(len(files), _MOST_FILES)
    for path in files:
        try:
            yield _parquet_sample(path, share) if is_parquet(path) else _text_sample(path, share, delimiter, header)
        except NoRowsError:
            if len(files) == 1:
                raise


def _rows_wanted(cells_in_a_row: float, share: float) -> int:
    return max(int(min(_MOST_ROWS, _MOST_CELLS / cells_in_a_row) * share), _FEWEST_ROWS)


def _runs_wanted(rows: int, share: float) -> int:
    return max(min(int(_RUNS * share), rows // _FEWEST_ROWS), 1)


def _text_sample(path: LogPath, share: float, delimiter: str | None, header: bool | None) -> FileSample:
    form = guess_form(path, delimiter, header)
    check_width(form.place, form.width)
    names = column_names(form.header, form.width)
    sample = FileSample(path, names, [], form.has_names, form.header is not None, form.delimiter)
    blank = b" \r\n\t" + form.delimiter.encode()
    for line in _lines(path, form.start, _rows_wanted(form.width, share), share):
        if not line.strip(blank):
            continue
        line = line.removesuffix(b"\n").removesuffix(b"\r")
        fields = None
        with suppress(BadRowError):
            fields = split_fields(line, form.delimiter.encode(), form.quoted, form.spaced)
        if fields is None or not 1 < len(fields) <= form.width:
            sample.broken_rows += 1
            continue
        row = [field.decode(errors="replace") for field in fields]
        if row == form.header:  # as where files were joined
            sample.broken_rows += 1
            continue
        sample.ends_filled &= bool(row[-1])
        if len(row) < form.width:
            sample.short_rows += 1
        sample.rows.append(row + [""] * (form.width - len(row)))
    if not sample.rows:
        raise DataError(f"{path}: no row has the {form.width} fields of the first line. Give --delimiter, or mend it.")
    return sample


def _lines(path: LogPath, start: int, rows: int, share: float) -> Iterator[bytes]:
    """A run that reaches the next one goes on into it, so a small file is read whole."""
    runs = _runs_wanted(rows, share) if is_plain_text(path) else 1
    size = file_size(path)
    with open_log(path) as file, reading(path):
        file.read(start)
        for run in range(runs):
            offset = start + (size - start) * run // runs
            if run and offset > file.tell():
                file.seek(offset - 1)
                file.readline(MAX_LINE)
            bytes_left = _MOST_BYTES * share / runs
            for _ in range(rows // runs):
                line = file.readline(MAX_LINE)
                yield line
                bytes_left -= len(line)
                if not line or bytes_left < 0:
                    break


def _parquet_sample(path: LogPath, share: float) -> FileSample:
    with reading(path), parquet.opened(path) as file:
        schema = file.schema_arrow
        check_width(path, len(schema))
        groups = [group for group in range(file.num_row_groups) if file.metadata.row_group(group).num_rows]
        if not groups:
            raise NoRowsError(f"{path} has no rows")
        first = file.metadata.row_group(groups[0])
        cells = sum(first.column(position).num_values for position in range(first.num_columns))
        wanted = _rows_wanted(cells / first.num_rows, share)
        groups = _spread(groups, _runs_wanted(wanted, share))
        batches = [next(file.iter_batches(wanted // len(groups), [group], use_threads=False)) for group in groups]
    names = column_names(schema.names, len(schema))
    rows: list[Sequence[Cell]] = []
    for batch in batches:
        rows += zip(*map(_cells, batch.columns), strict=True)
    return FileSample(path, names, rows, arrow_types=dict(zip(names, schema.types, strict=True)))


def _cells(column: pa.Array) -> list[Cell]:
    cells: list[Cell] = []
    for value in map(as_python, column):
        cells.append(tuple(map(as_field, value)) if isinstance(value, list) else as_field(value))
    return cells


def as_columns(samples: list[FileSample]) -> list[Column]:
    """By name, in the order in which they first come."""
    in_files = [dict(zip(sample.names, zip(*sample.rows, strict=True), strict=True)) for sample in samples]
    in_folders = [folder_columns(sample.path) for sample in samples]
    own_names = dict.fromkeys(name for sample in samples for name in sample.names)
    folder_names = dict.fromkeys(name for values in in_folders for name in values)
    columns = []
    for name in own_names | folder_names:
        is_given = any(sample.has_names for sample in samples) or name not in own_names
        column = Column(Name(name, is_given), [], is_folder=name not in own_names)
        for sample, in_file, in_folder in zip(samples, in_files, in_folders, strict=True):
            column.cells += in_file.get(name) or [in_folder.get(name)] * len(sample.rows)
            column.arrow_type = column.arrow_type or sample.arrow_types.get(name)
            column.decimal_comma |= sample.delimiter == ";"
        columns.append(column)
    return columns
