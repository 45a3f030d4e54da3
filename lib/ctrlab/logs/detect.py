"""A file's `Layout`, from its first lines: their dialect, what stands above the rows, and the columns' roles.

Detection does not judge rows. A bad one in the sample is left for the parser, which reports it with its line.
"""

import codecs
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from ctrlab.errors import DataError, warn_of_data
from ctrlab.logs.dialect import find_delimiter, given_delimiter, is_quoted, is_spaced
from ctrlab.logs.files import LogPath, is_parquet, open_log, reading
from ctrlab.logs.header import find_header, fitted_header
from ctrlab.logs.known_logs import CRITEO_WIDTHS, USE_INIT, is_numbering
from ctrlab.logs.layout import MAX_COLUMNS, MAX_LINE, Layout
from ctrlab.logs.layout_warnings import layout_warnings
from ctrlab.logs.multiline import whole_rows
from ctrlab.logs.other_formats import JUDGED_BYTES, refuse_by_beginning, refuse_by_lines
from ctrlab.logs.plain import LINE_BREAK, BadRowError, split_fields
from ctrlab.logs.roles import ColumnChoice, RoleOptions, TwoRolesError, assign_roles
from ctrlab.util.files import PathLike, local_path

SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 20


class NoRowsError(DataError):
    """An empty file, or one with only a header. Among other files it is passed over."""


class NoDelimiterError(DataError):
    """None of the usual ones."""


@dataclass(frozen=True)
class TextForm:
    """How a text file is written, and what its first lines hold."""

    place: str  # of the first line that is not blank
    delimiter: str
    quoted: bool
    spaced: bool
    start: int
    lines_before: int
    lines: list[bytes]  # those that are not blank
    header: list[str] | None
    rows: list[list[str]]  # of one width
    is_regular: bool  # whether nearly all lines have that width, and it is more than 1

    @property
    def width(self) -> int:
        return len(self.rows[0])

    @property
    def has_names(self) -> bool:
        return self.header is not None and not is_numbering(self.header)


def detect_layout(
    path: PathLike,
    label: str | int | None = None,
    dense: ColumnChoice = None,
    sparse: ColumnChoice = None,
    ignore: ColumnChoice = None,
    delimiter: str | None = None,
    header: bool | None = None,
) -> Layout:
    """Recognises Criteo and Avazu. For another table, name its columns, or number them from 0 if it has no header."""
    path = local_path(path)
    if not path.is_file():
        raise DataError(f"{path}: no such file")
    return layout_of_file(path, RoleOptions(label, dense, sparse, ignore), delimiter, header)


def layout_of_file(path: LogPath, options: RoleOptions, delimiter: str | None, header: bool | None) -> Layout:
    if is_parquet(path):
        layout, rows = _parquet_layout(path, options)
    else:
        layout, rows = _text_layout(path, options, delimiter, header)
    for subject, message in layout_warnings(layout, rows, options):
        if subject not in options.warned_of:
            options.warned_of.add(subject)
            warn_of_data(f"{path}: {message}")
    return layout


def _parquet_layout(path: LogPath, options: RoleOptions) -> tuple[Layout, list[list[str]]]:
    from ctrlab.logs import parquet

    names, rows = parquet.head(path, SAMPLE_LINES)
    if not rows:
        raise NoRowsError(f"{path} has no rows")
    return replace(_roles(str(path), names, rows, options), delimiter=""), rows


def _text_layout(
    path: LogPath, options: RoleOptions, delimiter: str | None, has_header: bool | None
) -> tuple[Layout, list[list[str]]]:
    form = text_form(path, options, delimiter, has_header)
    try:
        roles = _roles(form.place, form.header, form.rows, options)
    except DataError:
        refuse_by_lines(path, form.lines)
        raise
    layout = replace(
        roles,
        delimiter=form.delimiter,
        quoted=form.quoted,
        spaced=form.spaced,
        start=form.start,
        lines_before=form.lines_before,
    )
    return layout, form.rows


def text_form(path: LogPath, options: RoleOptions, delimiter: str | None, has_header: bool | None) -> TextForm:
    """The columns that `options` name help to tell a header from a row."""
    head = _head(path)
    filled = filled_lines(head)
    if not filled:
        raise NoRowsError(f"{path} is empty")
    place = f"{path}, line {min(filled) + 1}"

    lines = list(filled.values())
    delimiter = find_delimiter(lines) if delimiter is None else given_delimiter(delimiter)
    if delimiter is None:
        refuse_by_lines(path, lines)
        raise NoDelimiterError(f"{place}: found no tabs, commas or semicolons. Give --delimiter. {USE_INIT}")
    quoted = is_quoted(lines, delimiter)
    spaced = is_spaced(lines, delimiter)
    if quoted:
        filled = _with_whole_rows(head, delimiter, spaced)
    table = {}
    for index, line in filled.items():
        with suppress(BadRowError):
            fields = split_fields(line, delimiter.encode(), quoted, spaced)
            table[index] = [field.decode(errors="replace") for field in fields]

    width = _usual_width(list(table.values()))
    header_index = find_header(place, table, width, options, has_header)
    if header_index is None:
        names = None
        lines_before = 0
        start = len(codecs.BOM_UTF8) if head[0].startswith(codecs.BOM_UTF8) else 0
    else:
        names = fitted_header(table[header_index], [fields for index, fields in table.items() if index > header_index])
        width = len(names)
        lines_before = header_index + 1 + filled[header_index].count(LINE_BREAK)
        start = sum(map(len, head[:lines_before]))
    if max(filled) < lines_before:
        raise NoRowsError(f"{path} has a header and no rows")

    below = [fields for index, fields in table.items() if index >= lines_before]
    is_regular = width > 1 and sum(len(fields) == width for fields in below) >= 0.9 * len(below)
    rows = _rows_of_width(below, width)
    return TextForm(place, delimiter, quoted, spaced, start, lines_before, lines, names, rows, is_regular)


def _with_whole_rows(head: list[bytes], delimiter: str, spaced: bool) -> dict[int, bytes]:
    lines = [head[0].removeprefix(codecs.BOM_UTF8), *head[1:]]
    dialect = Layout((), None, (), (), delimiter, quoted=True, spaced=spaced)
    return filled_lines(list(whole_rows(lines, dialect)))


def _head(path: LogPath) -> list[bytes]:
    """The first lines, just as they are in the file."""
    lines: list[bytes] = []
    size = 0
    filled = 0
    with open_log(path) as file, reading(path):
        while line := file.readline(MAX_LINE + 2):
            if not lines:
                refuse_by_beginning(path, line, file.peek(JUDGED_BYTES))
            if len(line) > MAX_LINE + 1:
                raise DataError(f"{path}, line {len(lines) + 1}: longer than the limit of {MAX_LINE >> 20} MiB")
            lines.append(line)
            size += len(line)
            if line.strip():
                filled += 1
            # Very long lines make a shorter sample, but it should reach past a title and a header.
            if filled == SAMPLE_LINES or (size >= _SAMPLE_BYTES and filled >= 3) or size >= 4 * MAX_LINE:
                break
    return lines


def filled_lines(head: list[bytes]) -> dict[int, bytes]:
    """By index in the file, without line ends or a byte-order mark."""
    lines = {}
    for index, line in enumerate(head):
        if index == 0:
            line = line.removeprefix(codecs.BOM_UTF8)
        if line.strip(b" \r\n"):
            lines[index] = line.removesuffix(b"\n").removesuffix(b"\r")
    # Spreadsheets save an empty row as its delimiters. Such lines are only of use if there are no others.
    with_values = {index: line for index, line in lines.items() if line.strip(b",; \t")}
    return with_values or lines


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows)).most_common()
    # Where empty fields were stripped from the ends of lines, the full width need not be the most common one.
    criteo_widths = [width for width, count in widths if width in CRITEO_WIDTHS and count >= len(rows) / 5]
    if 39 in criteo_widths and 40 in criteo_widths:
        is_stripped = all(row[-1] for row in rows)
        return 40 if is_stripped or criteo_widths[0] == 40 else 39
    if criteo_widths:
        return criteo_widths[0]
    return next((width for width, _ in widths if width > 1), 1)  # a line of one field is a title or a note


def _rows_of_width(rows: list[list[str]], width: int) -> list[list[str]]:
    """If no row has it, they are cut or padded, so that roles can be found and the parser can say what is wrong."""
    whole = [row for row in rows if len(row) == width]
    if whole:
        return whole
    empty = [""] * width
    return [(row + empty)[:width] for row in rows] or [empty]


def check_width(place: object, width: int) -> None:
    if width > MAX_COLUMNS:
        raise DataError(f"{place}: there are {width:,} columns, and the limit is {MAX_COLUMNS:,}")


def _roles(place: str, names: list[str] | None, rows: list[list[str]], options: RoleOptions) -> Layout:
    check_width(place, len(rows[0]))
    options.first_place = options.first_place or place
    try:
        return assign_roles(names, rows, options)
    except TwoRolesError:
        raise  # which is no fault of the file's
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
