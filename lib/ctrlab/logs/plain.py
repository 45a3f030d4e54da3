"""The plain parser, one line at a time. It defines what a row means, and words the errors.

The compiled parser hands over any line it is unsure of, and the tests hold it to this one.
"""

import math
import re

from ctrlab.logs.layout import MAX_LINE, Layout

MISSING_WORDS = {b"", b"nan", b"-nan", b"na", b"n/a", b"#n/a", b"<na>", b"null", b"none", b"\\n"}
LABEL_WORDS = {b"true": 1.0, b"false": 0.0}
NOT_A_LABEL = "a label is 0 or 1, not"
NOT_A_NUMBER = "is not a number"
OPEN_QUOTE = "opens a quote that does not close where it ends"
_BACKSLASH = "A quote within quotes is doubled, and not put after a backslash: in Spark, write with escape='\"'"
LINE_BREAK = b"\xff\xfe"  # stands for one within quotes; it is not UTF-8, so the compiled parser hands its line over
TOO_LONG = f"the line is longer than the limit of {MAX_LINE >> 20} MiB"
_NUMBER = re.compile(rb"[+-]?(\d++\.?\d*+|\.\d++)([eE][+-]?\d++)?")
_NUMBER_IN_ANY_DIALECT = re.compile(r"\s*+[+-]?(\d++[.,]?\d*+|\.\d++)([eE][+-]?\d++)?\s*+")
_MAYBE_THOUSANDS = re.compile(rb"[+-]?[1-9]\d{0,2},\d{3}")
_QUOTED = re.compile(rb'"((?:[^"]++|"")*+)"')
FLOAT32_LIMIT = 2.0**128 - 2.0**103  # from here on a number rounds to infinity


class BadRowError(Exception):
    """Why a line is no row. Whoever catches this knows the file and the line."""


def is_missing(field: bytes) -> bool:
    """Whether a field stands for a missing number. A token is missing only if it is empty."""
    return field.strip().lower() in MISSING_WORDS


def looks_like_number(field: str) -> bool:
    """For detection, which does not yet know whether a comma may mark decimals."""
    return bool(_NUMBER_IN_ANY_DIALECT.fullmatch(field))


def split_fields(line: bytes, delimiter: bytes, quoted: bool, spaced: bool = False) -> list[bytes]:
    """The fields of a line that has no line end."""
    spaces = b" " if spaced else b""
    if not quoted or b'"' not in line:
        return [field.strip(spaces) for field in line.split(delimiter)]
    fields: list[bytes] = []
    start = 0
    while start <= len(line):
        while spaced and line.startswith(b" ", start):
            start += 1
        in_quotes = _QUOTED.match(line, start)
        end = line.find(delimiter, in_quotes.end() if in_quotes else start)
        if end < 0:
            end = len(line)
        if not line.startswith(b'"', start):
            fields.append(line[start:end].strip(spaces))
        elif in_quotes and not line[in_quotes.end() : end].strip(spaces):
            fields.append(in_quotes[1].replace(b'""', b'"').replace(LINE_BREAK, b"\n"))
        else:
            cause = f"the field at position {len(fields)} {OPEN_QUOTE}"
            raise BadRowError(f"{cause}. {_BACKSLASH}" if b'\\"' in line[start:] else cause)
        start = end + 1
    return fields


def parse_number(field: bytes, decimal_comma: bool = False) -> float:
    """NaN where missing."""
    if is_missing(field):
        return math.nan
    text = field.strip()
    if decimal_comma and _MAYBE_THOUSANDS.fullmatch(text):
        raise BadRowError(f"the comma in {shown(field)} may mark decimals or thousands; save numbers with a point")
    if decimal_comma:
        text = text.replace(b",", b".")
    if not _NUMBER.fullmatch(text):
        raise BadRowError(f"{shown(field)} {NOT_A_NUMBER}")
    number = float(text)
    if abs(number) >= FLOAT32_LIMIT:
        raise BadRowError(f"{shown(field)} is too large for float32")
    return number


def parse_label(field: bytes, decimal_comma: bool = False) -> float:
    try:
        label = parse_number(field, decimal_comma)
    except BadRowError:
        label = LABEL_WORDS.get(field.strip().lower(), math.nan)
    if label not in (0, 1):
        raise BadRowError(f"{NOT_A_LABEL} {shown(field) if field else 'empty'}")
    return label


def parse_line(line: bytes, layout: Layout, pad: bool = False) -> tuple[list[float], list[bytes]]:
    """The label and dense values, and the tokens."""
    if len(line) > MAX_LINE:
        raise BadRowError(TOO_LONG)
    fields = split_fields(line.removesuffix(b"\r"), layout.delimiter.encode(), layout.quoted, layout.spaced)
    width = len(layout.columns)
    if len(fields) > width or (len(fields) < width and not pad):
        raise BadRowError(_wrong_width(len(fields), layout))
    fields += [b""] * (width - len(fields))

    decimal_comma = layout.delimiter == ";"
    numbers = []
    tokens = []
    position = 0
    try:
        for position in layout.positions(layout.numbers):
            parse = parse_label if layout.columns[position] == layout.label else parse_number
            numbers.append(parse(fields[position], decimal_comma))
        for position in layout.positions(layout.sparse):
            tokens.append(_parse_token(fields[position]))
    except BadRowError as error:
        raise BadRowError(f"column {layout.columns[position]} (position {position}): {error}") from None
    return numbers, tokens


def _parse_token(field: bytes) -> bytes:
    try:
        field.decode()
    except UnicodeDecodeError:
        raise BadRowError(f"{shown(field)} is not UTF-8 text") from None
    return field


def _wrong_width(found: int, layout: Layout) -> str:
    cause = f"the line has {found} fields, not {len(layout.columns)}"
    if not 1 < found < len(layout.columns):
        return cause
    return (
        f"{cause}, so it ends before column {layout.columns[found]}. If empty fields were stripped from its end, "
        "restore them with --on-bad-row pad"
    )


def shown(field: bytes) -> str:
    """For a message."""
    text = field[:40].decode(errors="replace")
    return repr(f"{text}..." if len(field) > 40 else text)
