"""How a file begins: a hash of each of its first rows, which packing it or changing its line ends leaves as it is."""

import hashlib
from itertools import islice

from ctrlab.logs.files import LogPath, open_log, reading
from ctrlab.logs.layout import MAX_LINE, Layout

_ROWS = 32


def of_file(path: LogPath, layout: Layout) -> list[str]:
    if layout.delimiter:
        with open_log(path) as file, reading(path):
            file.read(layout.start)
            return _of_lines(list(islice(iter(lambda: file.readline(MAX_LINE), b""), _ROWS)))
    from ctrlab.logs import parquet

    _, rows = parquet.head(path, _ROWS)
    return _of_lines([repr(row).encode() for row in rows])


def of_head(head: bytes, layout: Layout) -> list[str] | None:
    """The same from the first bytes of a text, if they hold enough rows."""
    *lines, _ = head[layout.start :].split(b"\n", _ROWS)
    return _of_lines(lines) if len(lines) == _ROWS else None


def _of_lines(lines: list[bytes]) -> list[str]:
    return [hashlib.sha256(line.rstrip(b"\r\n")).hexdigest() for line in lines]
