"""Rows whose quoted fields hold line breaks, for parsers that take a line at a time.

Such a row becomes one line, in which `plain.LINE_BREAK` stands for each break. A blank line follows for each, so later
rows keep their lines' numbers.
"""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.plain import LINE_BREAK, BadRowError, parse_line, split_fields


def lines_of(file: io.BufferedReader) -> Iterator[bytes]:
    """One that is past the limit comes in pieces."""
    return iter(partial(file.readline, MAX_LINE + 2), b"")


def whole_rows(lines: Iterable[bytes], layout: Layout) -> Iterator[bytes]:
    """Lines that make no row together stay, for the parser to refuse. A layout without columns allows any width."""
    unread = iter(lines)
    put_back: deque[bytes] = deque()

    def next_line() -> bytes:
        return put_back.popleft() if put_back else next(unread, b"")

    while line := next_line():
        if not has_odd_quotes(line):
            yield line
            continue
        following = _up_to_odd_quotes(iter(next_line, b""))
        if following and _are_one_row([line, *following], layout):
            yield _as_one_line([line, *following]) + b"\n"
            yield from [b"\n"] * len(following)
        else:
            yield line
            put_back.extendleft(reversed(following))


def as_file(lines: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Lines(lines))


def has_odd_quotes(line: bytes) -> bool:
    return line.count(b'"') % 2 == 1


def _up_to_odd_quotes(lines: Iterator[bytes]) -> list[bytes]:
    taken = []
    size = 0
    for line in lines:
        taken.append(line)
        size += len(line)
        if has_odd_quotes(line) or size > MAX_LINE:
            break
    return taken


def _as_one_line(lines: list[bytes]) -> bytes:
    return LINE_BREAK.join(line.removesuffix(b"\n") for line in lines)


def _are_one_row(lines: list[bytes], layout: Layout) -> bool:
    try:
        fields = split_fields(_as_one_line(lines).removesuffix(b"\r"), layout.delimiter.encode(), True, layout.spaced)
    except BadRowError:
        return False
    if sum(field.count(b"\n") for field in fields) != len(lines) - 1:  # some break is outside the quotes
        return False
    return not layout.columns or (len(fields) == len(layout.columns) and not _may_be_rows(lines, layout))


def _may_be_rows(lines: list[bytes], layout: Layout) -> bool:
    """As those between two stray quotes are. The first or the last line of a true row may look like one by itself."""
    filled = [line for line in lines if line.strip()]
    wide = [line for line in filled if line.count(layout.delimiter.encode()) >= len(layout.columns) - 1]
    enough = max(2, len(filled) / 2)
    return len(wide) >= enough and sum(_is_row(line, layout) for line in wide) >= enough


def _is_row(line: bytes, layout: Layout) -> bool:
    try:
        parse_line(line.removesuffix(b"\n"), replace(layout, quoted=not has_odd_quotes(line)))
    except BadRowError:
        return False
    return True


class _Lines(io.RawIOBase):
    def __init__(self, lines: Iterator[bytes]) -> None:
        self._lines = lines
        self._waiting = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(self._waiting) < len(buffer) and (line := next(self._lines, b"")):
            self._waiting += line
        size = min(len(buffer), len(self._waiting))
        buffer[:size] = self._waiting[:size]
        del self._waiting[:size]
        return size
