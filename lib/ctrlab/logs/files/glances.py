"""All that is needed of a file before its rows are read, from one short look at it. A log may have thousands."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from ctrlab.logs.files.names import is_archive
from ctrlab.logs.files.opening import fingerprint_and_head, has_lone_returns, open_log, reading
from ctrlab.logs.files.paths import REQUESTS_AT_ONCE, LogPath, any_is_remote
from ctrlab.util.threads import prefetched

_HEAD_BYTES = 1 << 16
_SURELY_TEXT = re.compile(rb"(?!BZh)[\t\r\n -~]{4}")  # no archive but bzip2's begins with text
_FILES_AT_ONCE = 16  # in one job of a thread


class Glance(NamedTuple):
    path: LogPath
    fingerprint: dict[str, Any]
    head: bytes  # the first bytes of text, unpacked; empty for Parquet
    is_compressed: bool  # or otherwise not read as its bytes stand
    footer: Any  # Parquet's, or None


def glances(files: list[LogPath], threads: int) -> Iterator[Glance]:
    """In order. Threads hide the time that a network file system takes to open each."""
    in_a_job = _FILES_AT_ONCE
    if any_is_remote(files):
        in_a_job = 1
        threads = max(threads, REQUESTS_AT_ONCE)
    jobs = [files[first : first + in_a_job] for first in range(0, len(files), in_a_job)]
    ahead = 2 * threads if threads > 1 and len(jobs) > 1 else 0
    with closing(prefetched(_glances_at, jobs, threads, ahead, large_results=False)) as results:
        for result in results:
            yield from result


def _glances_at(files: list[LogPath]) -> list[Glance]:
    return [_glance_at(file) for file in files]


def _glance_at(path: LogPath) -> Glance:
    fingerprint, raw = fingerprint_and_head(path)
    if raw.startswith(b"PAR1"):
        from ctrlab.logs.parquet import read_footer

        return Glance(path, fingerprint, b"", False, read_footer(path))
    if _SURELY_TEXT.match(raw) and not is_archive(path) and not has_lone_returns(raw):  # so it needs no second look
        return Glance(path, fingerprint, raw, False, None)
    with open_log(path) as log, reading(path):
        head = log.read(_HEAD_BYTES)
    return Glance(path, fingerprint, head, head != raw, None)
