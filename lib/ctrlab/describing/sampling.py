"""Some rows from all over a log. Beyond a glance at each file, the cost does not grow with the log.

Files are taken at even steps from the first to the last, and so is any that has other columns. Each gives a few runs of
consecutive rows. An archive or a row group can only be read from its beginning, so a large one is not seen to its end.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ctrlab.describing.columns import Cell, Column
from ctrlab.describing.headers import guess_form
from ctrlab.describing.names import Name
from ctrlab.errors import DataError
from ctrlab.logs import parquet
from ctrlab.logs.arrow import as_field, as_python
from ctrlab.logs.detect import NoRowsError, TextForm, check_width
from ctrlab.logs.files import LogPath, folder_columns, reading
from ctrlab.logs.files.glances import Glance, glances
from ctrlab.logs.known_logs import column_names
from ctrlab.logs.layout import Layout
from ctrlab.logs.multiline import has_odd_quotes, whole_rows
from ctrlab.logs.plain import BadRowError, shown, split_fields
from ctrlab.logs.roles import spelled_as
from ctrlab.logs.samples import Extent, plain_lines, spread, unpacked_lines
from ctrlab.util.threads import thread_count

_MOST_FILES = 32
_FEWEST_ROWS = 50  # of a run, however wide the table
# These are for all the files together.
_MOST_ROWS = 20_000
_MOST_CELLS = 600_000
_MOST_BYTES = 16 << 20  # of text
_RUNS = 64
_MOST_UNPACKED_BYTES = 64 << 20
_MOST_DECODED_CELLS = 40_000_000


@dataclass
class FileSample:
    path: LogPath
    size: int  # in bytes
    names: list[str]
    rows: list[Sequence[Cell]]
    is_spread: bool  # over all of the file
    form: TextForm | None = None  # None for Parquet
    arrow_types: list[Any] = field(default_factory=list)
    short_rows: int = 0  # which are in `rows`, padded
    broken: list[str] = field(default_factory=list)  # why each of the other lines is no row
    ends_filled: bool = True  # whether no line ends with an empty field

    @property
    def has_names(self) -> bool:
        return self.form is None or self.form.has_names

    @property
    def delimiter(self) -> str | None:
        return self.form.delimiter if self.form else None

    @property
    def has_header(self) -> bool | None:
        return self.form.header is not None if self.form else None


@dataclass
class LogSample:
    files: list[LogPath]
    samples: list[FileSample]
    columns: list[Column]
    given_delimiter: str | None
    given_header: bool | None

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells)


def sample_log(files: list[LogPath], delimiter: str | None, header: bool | None) -> LogSample:
    chosen = _chosen(files)
    samples = []
    for file in glances(chosen, thread_count(None)):
        share = 1 / len(chosen)
        try:
            is_text = file.footer is None
            samples.append(_text_sample(file, share, delimiter, header) if is_text else _parquet_sample(file, share))
        except NoRowsError:
            if len(files) == 1:
                raise
    if not samples:
        raise DataError(f"none of the {len(files)} files has any rows")
    return LogSample(files, samples, as_columns(samples), delimiter, header)


def _chosen(files: list[LogPath]) -> list[LogPath]:
    if len(files) <= _MOST_FILES:
        return files
    filled = []  # most of Spark's files may be empty
    first_with: dict[Hashable, LogPath] = {}
    for file in glances(files, thread_count(None)):
        has_rows = b"\n" in file.head.strip() if file.footer is None else file.footer.num_rows
        if has_rows:
            filled.append(file.path)
            first_with.setdefault(_header_of(file), file.path)
    chosen = {*spread(filled, _MOST_FILES), *spread(list(first_with.values()), _MOST_FILES)}
    return [path for path in files if path in chosen] or spread(files, _MOST_FILES)


def _header_of(file: Glance) -> Hashable:
    """Enough to tell files with different columns apart."""
    if file.footer is not None:
        return tuple(file.footer.schema.to_arrow_schema().names)
    return file.head.lstrip().partition(b"\n")[0]


def _extent(cells_in_a_row: float, share: float) -> Extent:
    rows = max(int(min(_MOST_ROWS, _MOST_CELLS / cells_in_a_row) * share), _FEWEST_ROWS)
    runs = max(min(int(_RUNS * share), rows // _FEWEST_ROWS), 1)
    return Extent(rows, runs, int(_MOST_BYTES * share))


def _text_sample(file: Glance, share: float, delimiter: str | None, header: bool | None) -> FileSample:
    form = guess_form(file.path, delimiter, header)
    check_width(form.place, form.width)
    size = file.fingerprint["bytes"]
    extent = _extent(form.width, share)
    if file.is_compressed:
        lines, is_spread = unpacked_lines(file.path, form.start, int(_MOST_UNPACKED_BYTES * share), extent)
    else:
        lines = plain_lines(file.path, form.start, size, extent)
        is_spread = True
    sample = FileSample(file.path, size, column_names(form.header, form.width), [], is_spread, form)
    if form.quoted:
        lines = _whole_rows(lines, form)
    blank = b" \r\n\t" + form.delimiter.encode()
    for line in lines:
        if line.strip(blank):
            _add_line(sample, form, line.removesuffix(b"\n").removesuffix(b"\r"))
    if not sample.rows:
        cause = next(iter(sample.broken), "they are blank")
        raise DataError(f"{file.path}: none of its rows can be read: {cause}. Mend the file, or give --delimiter.")
    return sample


def _whole_rows(lines: list[bytes], form: TextForm) -> list[bytes]:
    """Where rows span lines, a run may begin or end within one. What is left of that is no fault of the log's."""
    columns = tuple(map(str, range(form.width)))
    rows = list(whole_rows(lines, Layout(columns, None, (), (), form.delimiter, quoted=True, spaced=form.spaced)))
    if rows == lines:
        return rows
    return [row for row in rows if not has_odd_quotes(row) and row.count(form.delimiter.encode()) >= form.width - 1]


def _add_line(sample: FileSample, form: TextForm, line: bytes) -> None:
    try:
        row = _fields(form, line)
    except BadRowError as error:
        sample.broken.append(str(error))
        return
    sample.ends_filled &= bool(row[-1])
    sample.short_rows += len(row) < form.width
    sample.rows.append(row + [""] * (form.width - len(row)))


def _fields(form: TextForm, line: bytes) -> list[str]:
    try:
        row = [field.decode() for field in split_fields(line, form.delimiter.encode(), form.quoted, form.spaced)]
    except UnicodeDecodeError as error:
        raise BadRowError(f"{shown(error.object)} is not UTF-8 text") from None
    if row == form.header:  # as where files were joined
        raise BadRowError("the header is repeated")
    if not 1 < len(row) <= form.width:
        raise BadRowError(f"a line has {len(row)} fields, not {form.width}")
    return row


def _parquet_sample(file: Glance, share: float) -> FileSample:
    footer = file.footer
    with reading(file.path), parquet.opened(file.path, metadata=footer) as reader:
        schema = reader.schema_arrow
    check_width(file.path, len(schema))
    groups = [group for group in range(footer.num_row_groups) if footer.row_group(group).num_rows]
    if not groups:
        raise NoRowsError(f"{file.path} has no rows")
    first = footer.row_group(groups[0])
    cells_in_a_row = sum(first.column(at).num_values for at in range(first.num_columns)) / first.num_rows
    extent = _extent(cells_in_a_row, share)
    groups = spread(groups, extent.runs)
    runs = extent.runs // len(groups)  # in each
    run_rows = extent.rows // (runs * len(groups))
    reach = int(_MOST_DECODED_CELLS * share / cells_in_a_row / len(groups))
    names = column_names(schema.names, len(schema))
    sample = FileSample(file.path, file.fingerprint["bytes"], names, [], is_spread=True, arrow_types=schema.types)
    for group in groups:
        rows = footer.row_group(group).num_rows
        sample.is_spread &= rows <= reach or len(groups) > 3
        wanted = spread(range(math.ceil(min(rows, reach) / run_rows) or 1), runs)
        for batch in _runs_of_group(file, group, run_rows, wanted):
            sample.rows += zip(*map(_cells, batch.columns), strict=True)
    return sample


def _runs_of_group(file: Glance, group: int, run_rows: int, wanted: list[int]) -> Iterator[pa.RecordBatch]:
    with reading(file.path), parquet.opened(file.path, metadata=file.footer) as reader:
        runs = itertools.islice(reader.iter_batches(run_rows, [group], use_threads=False), wanted[-1] + 1)
        yield from (batch for run, batch in enumerate(runs) if run in wanted)


def _cells(column: pa.Array) -> list[Cell]:
    cells: list[Cell] = []
    for value in map(as_python, column):
        cells.append(tuple(map(as_field, value)) if isinstance(value, list) else as_field(value))
    return cells


def as_columns(samples: list[FileSample]) -> list[Column]:
    """By name, in the order in which they first come."""
    own_names: dict[str, None] = {}
    for sample in samples:
        sample.names = list(spelled_as(sample.names, own_names))
        own_names |= dict.fromkeys(sample.names)
    in_files = [dict(zip(sample.names, zip(*sample.rows, strict=True), strict=True)) for sample in samples]
    in_folders = [folder_columns(sample.path) for sample in samples]
    names = own_names | dict.fromkeys(name for values in in_folders for name in values)
    bare_names = Counter(Name(name).bare for name in names)
    have_names = any(sample.has_names for sample in samples)
    columns = []
    for name in names:
        is_folder = name not in own_names
        is_unique = bare_names[Name(name).bare] == 1
        column = Column(Name(name, have_names or is_folder, is_unique), [], is_folder=is_folder)
        for sample, in_file, in_folder in zip(samples, in_files, in_folders, strict=True):
            column.cells += in_file.get(name) or [in_folder.get(name)] * len(sample.rows)
            if column.arrow_type is None and sample.arrow_types and name in in_file:
                column.arrow_type = sample.arrow_types[sample.names.index(name)]
            column.decimal_comma |= sample.delimiter == ";"
        columns.append(column)
    return columns
