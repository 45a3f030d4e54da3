"""Noticing that a log's rows span lines. Such a file cannot be cut at any line, so it is read as an archive is."""

import itertools
from collections import defaultdict
from dataclasses import replace

from ctrlab.logs.files import reading
from ctrlab.logs.multiline import lines_of
from ctrlab.logs.plain import LINE_BREAK, OPEN_QUOTE
from ctrlab.preparing.chunks import opened
from ctrlab.preparing.cutting import Part, Span
from ctrlab.preparing.parts import Summary, bad_rows
from ctrlab.preparing.sources import Source


class RowsSpanLinesError(Exception):
    """The run must begin again, with the sources that `spanning_lines` gives."""


def spanning_lines(sources: list[Source]) -> list[Source]:
    """All that have quotes, since the files of one log are written alike."""
    return [replace(source, spans_lines=bool(source.layout.delimiter) and source.layout.quoted) for source in sources]


def check_rows_are_lines(part: Part, summary: Summary) -> None:
    if not any(span.source.layout.quoted and not span.source.spans_lines for span in part.spans):
        return  # which spares reading the list of skipped rows
    open_lines = defaultdict(set)
    for span, row in bad_rows(part, summary):
        if OPEN_QUOTE in row.cause and not part.spans[span].source.spans_lines:
            open_lines[span].add(row.line)
    if any(_goes_on(part.spans[span], numbers) for span, numbers in open_lines.items()):
        raise RowsSpanLinesError


def _goes_on(span: Span, numbers: set[int]) -> bool:
    """Whether one of these lines of the span begins a row of several."""
    with opened(span) as file, reading(span.source.path):
        lines = itertools.islice(lines_of(file), min(numbers) - 1, None)
        rows = itertools.islice(span.source.whole_rows(lines), max(numbers) - min(numbers) + 1)
        return any(LINE_BREAK in row for row in rows)
