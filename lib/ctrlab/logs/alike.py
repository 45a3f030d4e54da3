"""The layouts of many files, detected once for each way in which they are written.

Detection takes as long as parsing several megabytes. So a file gets the layout of an earlier one if the two have the
same *outline*: the header, and all that detection judges from the rows, in brief. Any other file is detected in full.
"""

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from ctrlab.logs.detect import SAMPLE_LINES, filled_lines, layout_of_file
from ctrlab.logs.dialect import is_quoted, is_spaced
from ctrlab.logs.files.glances import Glance
from ctrlab.logs.known_logs import is_numbering
from ctrlab.logs.layout import DELIMITERS, Layout
from ctrlab.logs.plain import BadRowError, is_missing, looks_like_number, split_fields
from ctrlab.logs.roles import ROLES, RoleOptions

_OUTLINED_LINES = 8
_MOST_HEADERS = 8  # that a file is compared with, so that a log whose every file has its own title stays linear
_BINARY = {b"0", b"1", b"0.0", b"1.0", b"true", b"false", b"True", b"False"}
_BINARY_BOUNDS = {0, 1, *_BINARY}  # in Parquet's statistics, of numbers or of strings
_THREE_DECIMALS = re.compile(rb"\.\d{3}\b")  # detection warns that the point may mark thousands
_NUMBER_BYTES = b"0123456789+-., "


class LayoutFinder:
    def __init__(self, given: Layout | None, options: dict[str, Any], roles: RoleOptions | None = None) -> None:
        """`options` are those of `detect_layout`, and `roles` stands for its roles. A `given` layout holds for all."""
        self._given = given
        self._roles = roles or RoleOptions(*map(options.get, ROLES))
        self._dialect = options.get("delimiter"), options.get("header")
        self._headers: dict[tuple[bytes, str], None] = {}  # with their delimiters, the newest last
        self._known: dict[Hashable, Layout] = {}  # by outline

    def layout_of(self, file: Glance) -> Layout:
        if self._given:
            return self._given
        if file.footer is not None:
            return self._parquet_layout(file)
        for header, delimiter in list(self._headers)[-_MOST_HEADERS:]:
            if layout := self._known.get(_text_outline(file.head, header, delimiter)):
                return layout
        layout = layout_of_file(file.path, self._roles, *self._dialect)
        header = file.head[: layout.start]
        if outline := _text_outline(file.head, header, layout.delimiter):
            self._headers[header, layout.delimiter] = None
            self._known[outline] = layout
        return layout

    def _parquet_layout(self, file: Glance) -> Layout:
        outline = _parquet_outline(file.footer)
        if outline not in self._known:
            self._known[outline] = layout_of_file(file.path, self._roles, *self._dialect)
        return self._known[outline]


def _parquet_outline(footer: Any) -> Hashable:
    """The schema, and which of the places where a label may stand hold only 0 and 1."""
    if not footer.num_rows:
        return None  # detection will say so
    group = footer.row_group(0)
    edges = []
    for position in _edges(footer.num_columns):
        statistics = group.column(position).statistics
        has_bounds = bool(statistics and statistics.has_min_max)
        edges.append(has_bounds and {statistics.min_raw, statistics.max_raw} <= _BINARY_BOUNDS)
    _, _, schema = str(footer.schema).partition("\n")  # its first line holds its address
    return schema, tuple(edges)


def _text_outline(head: bytes, header: bytes, delimiter: str) -> Hashable:
    """None unless `header` is followed by a few rows of one width, which cannot be taken for a title or a header."""
    if not head.startswith(header):
        return None
    text = head[len(header) :]
    lines = _first_lines(text, _OUTLINED_LINES)
    if not lines or not lines[0].strip(b",; \t") or text.startswith(b"\xef\xbb\xbf"):
        return None
    quoted, spaced = _quoted_and_spaced(head, text, delimiter)
    rows = []
    if quoted or spaced:
        with suppress(BadRowError):
            rows = [split_fields(line, delimiter.encode(), quoted, spaced) for line in lines]
    else:
        rows = [line.split(delimiter.encode()) for line in lines]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 2 or not (header.strip(b"\xef\xbb\xbf") or _is_data(rows[0])):
        return None

    columns = list(zip(*rows, strict=True))
    edges = tuple(_kind(columns[position]) for position in _edges(len(columns)))
    first_tokens = next((position for position, values in enumerate(columns) if _has_tokens(values)), None)
    sample = b"\n".join(lines)
    marks = (*(mark.encode() in sample for mark in DELIMITERS), bool(_THREE_DECIMALS.search(sample)))
    return header, delimiter, quoted and delimiter == "\t", spaced, marks, len(columns), edges, first_tokens


def _quoted_and_spaced(head: bytes, text: bytes, delimiter: str) -> tuple[bool, bool]:
    """They change what a token is, so they are judged from as many lines as detection reads, and not from a few."""
    has_quotes = b'"' in text
    has_spaces = delimiter != "\t" and b" " in text and f"{delimiter} ".encode() in text
    if not has_quotes and not has_spaces:
        return False, False
    lines = list(filled_lines(_first_lines(head, SAMPLE_LINES)).values())
    return has_quotes and is_quoted(lines, delimiter), has_spaces and is_spaced(lines, delimiter)


def _first_lines(text: bytes, count: int) -> list[bytes]:
    """Without their ends. A last one that has none may have been cut, and is left out."""
    lines: list[bytes] = []
    start = 0
    while len(lines) < count and (end := text.find(b"\n", start)) >= 0:
        lines.append(text[start:end].removesuffix(b"\r"))
        start = end + 1
    return lines


def _is_data(row: list[bytes]) -> bool:
    """A header has no numbers, unless it counts the columns."""
    fields = b"\n".join(row).decode(errors="replace").split("\n")
    may_count = len(set(fields)) == len(fields)
    return any(map(looks_like_number, fields)) and not (may_count and is_numbering(fields))


def _edges(width: int) -> list[int]:
    """Where a label, an id or a trailing delimiter may be. They shift the other columns of a log without names."""
    return [*range(min(width - 1, 3)), width - 1]


def _kind(values: tuple[bytes, ...]) -> str:
    if not any(values):
        return "empty"
    return "binary" if _BINARY.issuperset(values) else "other"


def _has_tokens(values: tuple[bytes, ...]) -> bool:
    if not b"".join(values).translate(None, _NUMBER_BYTES):
        return False
    return any(not is_missing(value) and not looks_like_number(value.decode(errors="replace")) for value in values)
