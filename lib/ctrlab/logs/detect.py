"""A file's `Layout`, from its first lines: their dialect, what stands above the rows, and the columns' roles.

Detection does not judge rows. A bad one in the sample is left for the parser, which reports it with its line.
"""

import codecs
import re
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace

from ctrlab.errors import DataError, DataWarning
from ctrlab.logs.dialect import find_delimiter, given_delimiter, is_quoted, is_spaced
from ctrlab.logs.files import LogPath, is_parquet, open_log, reading
from ctrlab.logs.known_logs import CRITEO_WIDTHS, HOW_TO_NAME, is_numbering
from ctrlab.logs.layout import MAX_COLUMNS, MAX_LINE, Layout
from ctrlab.logs.plain import BadRowError, looks_like_number, split_fields
from ctrlab.logs.roles import ColumnChoice, RoleOptions, assign_roles
from ctrlab.util.files import PathLike, local_path

SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 20
_MOST_TITLE_LINES = 20
_SVM_LINE = re.compile(rb"[-+]?[01](\.0)? +(\d+:){1,2}\S+( |$)")
_POINT_BETWEEN_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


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
    if not is_parquet(path):
        return _text_layout(path, options, delimiter, header)
    from ctrlab.logs import parquet

    names, rows = parquet.head(path, SAMPLE_LINES)
    if not rows:
        raise NoRowsError(f"{path} has no rows")
    return replace(_roles(str(path), names, rows, options), delimiter="")


def _text_layout(path: LogPath, options: RoleOptions, delimiter: str | None, has_header: bool | None) -> Layout:
    form = text_form(path, options, delimiter, has_header)
    layout = _roles(form.place, form.header, form.rows, options)
    _warn_of_grouped_digits(path, layout, form.rows)
    return replace(
        layout,
        delimiter=form.delimiter,
        quoted=form.quoted,
        spaced=form.spaced,
        start=form.start,
        lines_before=form.lines_before,
    )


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
        raise NoDelimiterError(f"{place}: found no tabs, commas or semicolons. Give --delimiter.")
    quoted = is_quoted(lines, delimiter)
    spaced = is_spaced(lines, delimiter)
    table = {}
    for index, line in filled.items():
        with suppress(BadRowError):
            fields = split_fields(line, delimiter.encode(), quoted, spaced)
            table[index] = [field.decode(errors="replace") for field in fields]

    width = _usual_width(list(table.values()))
    header_index = _header_index(place, table, width, options, has_header)
    if header_index is None:
        names = None
        lines_before = 0
        start = len(codecs.BOM_UTF8) if head[0].startswith(codecs.BOM_UTF8) else 0
    else:
        names = table[header_index]
        width = len(names)
        lines_before = header_index + 1
        start = sum(map(len, head[:lines_before]))
    if max(filled) < lines_before:
        raise NoRowsError(f"{path} has a header and no rows")

    below = [fields for index, fields in table.items() if index >= lines_before]
    is_regular = width > 1 and sum(len(fields) == width for fields in below) >= 0.9 * len(below)
    rows = _rows_of_width(below, width)
    return TextForm(place, delimiter, quoted, spaced, start, lines_before, names, rows, is_regular)


def _head(path: LogPath) -> list[bytes]:
    """The first lines, just as they are in the file."""
    lines: list[bytes] = []
    size = 0
    filled = 0
    with open_log(path) as file, reading(path):
        while line := file.readline(MAX_LINE + 2):
            if not lines:
                _refuse_other_formats(path, line)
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


def _refuse_other_formats(path: LogPath, first_line: bytes) -> None:
    if first_line[257:262] == b"ustar":
        raise DataError(f"{path} is a tar archive. Unpack it, and name the log.")
    has_many_nuls = first_line.count(b"\0") > max(len(first_line) // 8, 2)
    if first_line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or has_many_nuls:
        raise DataError(f"{path} is not UTF-8 text (it may be UTF-16, or binary). Save it as UTF-8 text or Parquet.")
    if b"\r" in first_line.rstrip(b"\r\n") and not first_line.endswith(b"\n"):
        raise DataError(f"{path} ends its lines with carriage returns alone. Save it with LF or CRLF line ends.")
    if _SVM_LINE.match(first_line):
        raise DataError(
            f"{path} is in libsvm or libffm format (index:value pairs), not a table: its tokens are already encoded. "
            "Use the log that it was made from."
        )
    if first_line.lstrip().startswith((b'{"', b"[{")):
        raise DataError(f"{path} is JSON, not a table. Save it as delimited text or Parquet.")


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


def _header_index(
    place: str, table: dict[int, list[str]], width: int, options: RoleOptions, has_header: bool | None
) -> int | None:
    """Lines above a header are a title. Without a header, nothing is passed over."""
    if has_header is False:
        return None
    for index, fields in list(table.items())[:_MOST_TITLE_LINES]:
        filled = [field for field in fields if field.strip()]
        if options.are_named_in(fields) and len(filled) > 1:
            return index
        only_words = not any(map(looks_like_number, filled))
        is_title = len(filled) < max(2, width / 2) and (only_words or len(filled) < 3)
        if is_title:
            continue
        if has_header:
            return index
        looks_like_names = only_words and len(filled) >= len(fields) - 2  # an index column or two may have no name
        if options.are_all_positions():  # which suggests that the user knows of no header
            could_be_names = looks_like_names and len(set(filled)) == len(filled)
            could_be_numbering = len(fields) < 10 and is_numbering(fields) and all(map(looks_like_number, fields))
            if could_be_names or could_be_numbering:
                raise DataError(
                    f"{place}: the first row may be a header or data. Give --header or --no-header. {HOW_TO_NAME}"
                )
        return index if looks_like_names or is_numbering(fields) else None
    return None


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
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def _warn_of_grouped_digits(path: LogPath, layout: Layout, rows: list[list[str]]) -> None:
    """Where every number is a short integer, has a comma or looks like 1.382, the point probably marks thousands."""
    positions = layout.positions(layout.dense)
    values = [row[position] for row in rows for position in positions]
    present = [value for value in values if looks_like_number(value) and "," not in value]
    long = [value for value in present if len(value.lstrip("-")) > 3 or "." in value]
    if len(long) > 2 and all(map(_POINT_BETWEEN_THOUSANDS.fullmatch, long)):
        message = f"{path}: numbers such as {long[0]} are read as fractions. If the point marks thousands, remove it."
        warnings.warn(message, DataWarning, stacklevel=1)
