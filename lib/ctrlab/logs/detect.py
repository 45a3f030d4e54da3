"""How a file is written, from its first lines: the delimiter, quoting, and what stands above the rows."""

import codecs
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_low

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.logs.files import is_parquet, open_log, reading
from ctrlab.logs.layout import DELIMITERS, MAX_COLUMNS, MAX_LINE, Layout
from ctrlab.logs.plain import BadRowError, split_fields
from ctrlab.logs.roles import CRITEO_WIDTHS, NAME_THEM, ColumnChoice, Wishes, assign_roles, is_number, is_numbering
from ctrlab.util.files import PathLike

_SAMPLE_LINES, _SAMPLE_BYTES = 200, 1 << 20
_TITLE_LINES = 20
_SVM_LINE = re.compile(rb"[-+]?[01](\.0)? +(\d+:){1,2}\S+( |$)")

Sample = list[tuple[int, bytes]]  # lines that are not blank, each with its index in the file


class NoRowsError(DataError):
    """An empty file, or one with only a header. Among other files it is passed over."""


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
    wishes = Wishes(label, dense, sparse, ignore)
    if is_parquet(path):
        from ctrlab.logs import parquet

        return replace(_roles(path, *parquet.head(Path(path), _SAMPLE_LINES), wishes), delimiter="")

    lines, mark = _head(path)
    sample = [(i, line.removesuffix(b"\n").removesuffix(b"\r")) for i, line in enumerate(lines) if line.strip(b" \r\n")]
    sample = [(i, line) for i, line in sample if line.strip(b",; \t")] or sample
    if not sample:
        raise NoRowsError(f"{path} is empty")
    delimiter = _delimiter(path, sample) if delimiter is None else _given_delimiter(delimiter)
    quoted, spaced = _decoration(sample, delimiter)
    table = {}
    for index, line in sample:
        with suppress(BadRowError):  # the parser reports it, with its line
            fields = split_fields(line, delimiter.encode(), quoted, spaced)
            table[index] = [field.decode(errors="replace") for field in fields]

    width = _usual_width(list(table.values()))
    header_index = None if header is False else _header_index(table, width, wishes, insist=bool(header))
    above = 0 if header_index is None else header_index + 1
    names = None if header_index is None else table[header_index]
    rows = [fields for index, fields in table.items() if index >= above]
    if sample[-1][0] < above:
        raise NoRowsError(f"{path} has a header and no rows")
    width = len(names) if names else width
    whole = [row for row in rows if len(row) == width] or [(row + [""] * width)[:width] for row in rows]
    layout = _roles(f"{path}, line {sample[0][0] + 1}", names, whole or [[""] * width], wishes)
    _warn_of_grouped_digits(path, layout, whole)
    start = mark + sum(map(len, lines[:above]))
    return replace(layout, delimiter=delimiter, quoted=quoted, spaced=spaced, start=start, lines_before=above)


def _roles(place: object, names: list[str] | None, rows: list[list[str]], wishes: Wishes) -> Layout:
    if not rows:
        raise NoRowsError(f"{place} has no rows")
    if len(rows[0]) > MAX_COLUMNS:
        raise DataError(f"{place}: there are {len(rows[0]):,} columns, and the limit is {MAX_COLUMNS:,}")
    try:
        return assign_roles(names, rows, wishes)
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def _warn_of_grouped_digits(path: PathLike, layout: Layout, rows: list[list[str]]) -> None:
    """Integers beside numbers that all look like 1.382 were probably written with a point between the thousands."""
    positions = layout.positions(layout.dense)
    long = [row[p] for row in rows for p in positions if len(row[p].lstrip("-")) > 3 or "." in row[p]]
    if len(long) > 2 and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", number) for number in long):
        message = f"{path}: numbers such as {long[0]} are read as fractions. If the point marks thousands, remove it."
        warnings.warn(message, DataWarning, stacklevel=1)


def _head(path: PathLike) -> tuple[list[bytes], int]:
    """The first lines, and the size of the byte-order mark that was taken off them."""
    lines: list[bytes] = []
    size = filled = 0
    with open_log(path) as file, reading(path):
        while filled < _SAMPLE_LINES and (size < _SAMPLE_BYTES or filled < 3) and size < 4 * MAX_LINE:
            if not (line := file.readline(MAX_LINE + 2)):
                break
            if not lines:
                _refuse_other_formats(path, line)
            if len(line) > MAX_LINE + 1:
                raise DataError(f"{path}, line {len(lines) + 1}: longer than the limit of {MAX_LINE >> 20} MiB")
            lines.append(line)
            size, filled = size + len(line), filled + bool(line.strip())
    mark = len(codecs.BOM_UTF8) if lines and lines[0].startswith(codecs.BOM_UTF8) else 0
    return [line[mark:] for line in lines[:1]] + lines[1:], mark


def _refuse_other_formats(path: PathLike, line: bytes) -> None:
    if line[257:262] == b"ustar":
        raise DataError(f"{path} is a tar archive. Unpack it, and name the log.")
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or line.count(b"\0") > max(len(line) // 8, 2):
        raise DataError(f"{path} is not UTF-8 text (it may be UTF-16, or binary). Save it as UTF-8 text or Parquet.")
    if b"\r" in line.rstrip(b"\r\n") and not line.endswith(b"\n"):
        raise DataError(f"{path} ends its lines with carriage returns alone. Save it with LF or CRLF line ends.")
    if _SVM_LINE.match(line):
        raise DataError(
            f"{path} is in libsvm or libffm format (index:value pairs), not a table: its tokens are already encoded. "
            "Use the log that it was made from."
        )
    if line.lstrip().startswith((b'{"', b"[{")):
        raise DataError(f"{path} is JSON, not a table. Save it as delimited text or Parquet.")


def _given_delimiter(delimiter: str) -> str:
    delimiter = {name: byte for byte, name in DELIMITERS.items()}.get(delimiter, delimiter.replace("\\t", "\t"))
    if len(delimiter.encode()) != 1 or delimiter in '\0\r\n"':
        raise UsageError(f"the delimiter must be one ASCII character, or tab, comma or semicolon, not {delimiter!r}")
    return delimiter


def _delimiter(path: PathLike, sample: Sample) -> str:
    """The one that gives the most lines the same number of fields. Tokens hold commas more often than tabs."""

    def merit(delimiter: str) -> tuple[bool, float, int]:
        counts = [re.sub(rb'"[^"\t]*"', b"", line).count(delimiter.encode()) for _, line in sample]
        count, lines = Counter(count for count in counts if count).most_common(1)[0] if any(counts) else (0, 0)
        return delimiter == "\t" and median_low(counts) > 0, round(lines / len(counts) * min(count, 10), 1), count

    best = max(DELIMITERS, key=merit)
    if not merit(best)[2]:
        raise DataError(f"{path}, line {sample[0][0] + 1}: found no tabs, commas or semicolons. Give --delimiter.")
    return best


def _decoration(sample: Sample, delimiter: str) -> tuple[bool, bool]:
    """Whether fields are quoted, and whether a space follows each delimiter."""
    lines = [line.split(delimiter.encode()) for _, line in sample]
    if delimiter != "\t":
        later = [field for fields in lines[len(lines) // 2 :] for field in fields[1:] if field]
        return True, len(later) > 1 and all(field.startswith(b" ") for field in later)
    # The original logs know no quotes, so there a quote is part of a token unless it is plainly the writer's habit.
    fields = [field for line in lines[len(lines) // 2 :] for field in line]
    texts = [field for field in fields if field and not is_number(field.decode(errors="replace"))]
    all_quoted = len(texts) > 2 and all(len(text) > 1 and text[0] == text[-1] == ord('"') for text in texts)
    header_quoted = any(
        len(line) > 2 and all(f.startswith(b'"') for f in line if f) and any(line) for line in lines[:1]
    )
    return all_quoted or header_quoted or (fields.count(b'""') > 2 and b"" not in fields), False


def _usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(len(row) for row in rows).most_common() or [(1, 0)]
    # Where empty fields were stripped from the ends of lines, the full width need not be the most common one.
    full = [width for width, lines in widths if width in CRITEO_WIDTHS and lines >= len(rows) / 5]
    if len(full) > 1 and 40 in full and 39 in full:
        return 40 if all(row[-1] for row in rows) or full[0] == 40 else 39
    return full[0] if full else max(widths, key=lambda pair: (pair[0] > 1, pair[1]))[0]


def _header_index(table: dict[int, list[str]], width: int, wishes: Wishes, insist: bool) -> int | None:
    """Lines above a header are a title. Without a header, nothing is passed over."""
    for index, fields in list(table.items())[:_TITLE_LINES]:
        filled = [field for field in fields if field.strip()]
        if wishes.are_among(fields) and len(filled) > 1:
            return index
        wordy = not any(is_number(field) for field in filled)
        if len(filled) < max(2, width / 2) and (wordy or len(filled) < 3):
            continue
        names_like = wordy and len(filled) >= len(fields) - 2 and len(filled) == len(set(filled))
        may_be_data = len(fields) < 10 and is_numbering(fields) and all(map(is_number, fields))
        if (names_like or may_be_data) and not insist and wishes.are_positions():
            raise DataError(f"the first row may be a header or data. Give --header or --no-header. {NAME_THEM}")
        return index if insist or is_numbering(fields) or (wordy and len(filled) >= len(fields) - 2) else None
    return None
