"""Some rows from all over a file, at a cost that does not grow with it."""

import io
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple, TypeVar

from ctrlab.logs.files import LogPath, open_log, reading
from ctrlab.logs.layout import MAX_LINE

Item = TypeVar("Item")
MOST_SKIPPED = 0.1  # the share of a sample's rows that may be bad, for skipping them to be advised


class Extent(NamedTuple):
    """How much of a file to take."""

    rows: int
    runs: int  # of consecutive rows, at even steps
    most_bytes: int


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At even steps, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[step * (len(items) - 1) // max(most - 1, 1)] for step in range(most)]


def plain_lines(path: LogPath, start: int, size: int, extent: Extent) -> list[bytes]:
    with open_log(path) as file, reading(path):
        return list(_runs(file, start, size, extent))


def unpacked_lines(path: LogPath, start: int, most_unpacked: int, extent: Extent) -> tuple[list[bytes], bool]:
    """An archive has no way to its middle, so these are from its beginning. Also whether that is all of it."""
    with open_log(path) as file, reading(path):
        text = file.read(start + most_unpacked) + file.readline(MAX_LINE)
        is_whole = not file.read(1)
    return list(_runs(io.BytesIO(text), start, len(text), extent)), is_whole


def _runs(file: BinaryIO, start: int, size: int, extent: Extent) -> Iterator[bytes]:
    """A run that reaches the next one goes on into it, so a small file is read whole."""
    file.seek(start)
    for run in range(extent.runs):
        offset = start + (size - start) * run // extent.runs
        if offset > file.tell():
            file.seek(offset - 1)
            file.readline(MAX_LINE)
        bytes_left = extent.most_bytes // extent.runs
        for _ in range(extent.rows // extent.runs):
            line = file.readline(MAX_LINE)
            if not line:
                return
            yield line
            bytes_left -= len(line)
            if bytes_left < 0:
                break
