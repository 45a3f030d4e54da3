"""How a text file is written, judged from a sample of its lines: the delimiter, quotes, and spaces around fields."""

import re
from collections import Counter
from statistics import median_low

from ctrlab.errors import UsageError
from ctrlab.logs.layout import DELIMITERS
from ctrlab.logs.plain import is_missing, looks_like_number

_QUOTED_TEXT = re.compile(rb'"[^"\t]*"')
_BROKEN_IN_QUOTES = re.compile(rb'(?<![^\t\n])"(?:[^"\t\n]|"")*+\n(?:[^"\t]|"")*+"(?![^\t\n])')
_ENOUGH_DELIMITERS = 10  # in a line; more of them are no better evidence


def given_delimiter(text: str) -> str:
    """As a user types it: the character, its name, or a backslash and a t."""
    by_name = {name: character for character, name in DELIMITERS.items()}
    delimiter = by_name.get(text, text.replace("\\t", "\t"))
    if len(delimiter.encode()) != 1 or delimiter in '\0\r\n"':
        raise UsageError(f"the delimiter must be one ASCII character, or tab, comma or semicolon, not {delimiter!r}")
    return delimiter


def find_delimiter(lines: list[bytes]) -> str | None:
    """The one that gives the most lines the same number of fields."""
    unquoted = [_QUOTED_TEXT.sub(b"", line) for line in lines]
    scores = {}
    for delimiter in DELIMITERS:
        counts = [line.count(delimiter.encode()) for line in unquoted]
        if delimiter == "\t" and median_low(counts) > 0:
            return delimiter  # tokens often hold commas, and hardly ever tabs
        if any(counts):
            usual_count, agreeing_lines = Counter(filter(None, counts)).most_common(1)[0]
            evidence = agreeing_lines / len(lines) * min(usual_count, _ENOUGH_DELIMITERS)
            scores[delimiter] = (round(evidence, 1), usual_count)
    return max(scores, key=lambda delimiter: scores[delimiter], default=None)


def is_spaced(lines: list[bytes], delimiter: str) -> bool:
    """Whether a space follows each delimiter, as in `1, 2, 3`."""
    if delimiter == "\t":
        return False
    fields: list[bytes] = []
    for line in _surely_rows(lines):
        fields += filter(None, line.split(delimiter.encode())[1:])
    return len(fields) > 1 and all(field.startswith(b" ") for field in fields)


def is_quoted(lines: list[bytes], delimiter: str) -> bool:
    """Criteo's own files know no quotes, so between tabs a quote is text unless the writer plainly quotes."""
    if delimiter != "\t":
        return True
    fields = b"\t".join(_surely_rows(lines)).split(b"\t")
    texts = [
        field for field in fields if not is_missing(field) and not looks_like_number(field.decode(errors="replace"))
    ]
    quotes_all_text = len(texts) > 2 and all(map(_is_in_quotes, texts))
    quotes_empty_fields = fields.count(b'""') > 2 and b"" not in fields

    first_fields = lines[0].split(b"\t")
    names = [field for field in first_fields if field]
    quotes_header = len(first_fields) > 2 and bool(names) and all(name.startswith(b'"') for name in names)
    if quotes_all_text or quotes_empty_fields or quotes_header:
        return True
    return bool(_BROKEN_IN_QUOTES.search(b"\n".join(lines)))


def _surely_rows(lines: list[bytes]) -> list[bytes]:
    """The later half, which is clear of any title and header."""
    return lines[len(lines) // 2 :]


def _is_in_quotes(field: bytes) -> bool:
    return len(field) > 1 and field.startswith(b'"') and field.endswith(b'"')
