"""Segments of a fixed number of lines: byte ranges, which cost one scan, or files, which cost a copy."""

import itertools
import os
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctrlab.errors import UsageError
from ctrlab.logs.files import check_unchanged, fingerprint
from ctrlab.logs.lines import after_newlines, line_starts, require_plain_text
from ctrlab.logs.tokens import Bytes, Words
from ctrlab.util.files import PathLike
from ctrlab.util.threads import thread_count

SEGMENT_LINES = 204_800
_READ_BYTES, _BUFFERS = 1 << 20, 6


class Segment(NamedTuple):
    start: int  # bytes
    stop: int
    lines: int


def segments(path: PathLike, lines: int = SEGMENT_LINES, threads: int | None = None) -> list[Segment]:
    """Only the last may be shorter."""
    _check_lines(lines)
    require_plain_text(path)
    cuts, total = [], 0
    for starts in line_starts(path, threads):
        cuts += starts[-total % lines :: lines].tolist()
        total += len(starts)
    stops = [*cuts[1:], os.path.getsize(path)]
    return [Segment(start, stops[i], min(lines, total - i * lines)) for i, start in enumerate(cuts)]


def write_segments(
    path: PathLike, folder: PathLike, lines: int = SEGMENT_LINES, prefix: str = "segment", threads: int | None = None
) -> list[Path]:
    """Write `<folder>/<prefix>_<i>.txt` from 0, and remove higher-numbered ones that an earlier cut left."""
    require_plain_text(path)
    _check_lines(lines)
    Path(folder).mkdir(parents=True, exist_ok=True)
    earlier = {file for file in Path(folder).iterdir() if re.fullmatch(rf"{re.escape(prefix)}_\d+\.txt", file.name)}
    if any(file.samefile(path) for file in earlier):
        raise UsageError(f"the segments of {path} would replace it. Choose another folder or prefix.")
    before, drafts = fingerprint(path), []
    try:
        for number, pieces in itertools.groupby(_pieces(path, lines, thread_count(threads)), key=itemgetter(0)):
            drafts.append(Path(folder, f".{prefix}_{number}.txt.partial"))
            with open(drafts[-1], "wb") as target:
                target.writelines(piece.data for _, piece in pieces)
        check_unchanged(path, before)
        files = [draft.replace(Path(folder, f"{prefix}_{number}.txt")) for number, draft in enumerate(drafts)]
    finally:
        for leftover in drafts:
            leftover.unlink(missing_ok=True)
    for stale in earlier - set(files):
        stale.unlink()
    return files


def _check_lines(lines: int) -> None:
    if lines < 1:
        raise UsageError(f"a segment needs at least one line, not {lines}")


def _pieces(path: PathLike, lines: int, threads: int) -> Iterator[tuple[int, Bytes]]:
    """The file in order, each piece with its segment's number. Threads read and search while the caller writes."""
    ring = [(np.empty(_READ_BYTES + 64, np.uint8), np.empty(_READ_BYTES + 64, np.int64)) for _ in range(_BUFFERS)]

    def read(position: int) -> tuple[Bytes, Words]:
        text, found = ring[position // _READ_BYTES % _BUFFERS]
        length = os.preadv(file.fileno(), [text[:_READ_BYTES].data], position)
        return text[:length], found[: after_newlines(text, length, 0, found)]

    with open(path, "rb", buffering=0) as file, ThreadPoolExecutor(max(1, threads - 1)) as pool:
        reads = (pool.submit(read, position) for position in range(0, os.path.getsize(path), _READ_BYTES))
        ahead, ended = deque(itertools.islice(reads, _BUFFERS)), 0
        while ahead:
            text, line_ends = ahead.popleft().result()
            cuts = [0, *line_ends[(-1 - ended) % lines :: lines].tolist(), len(text)]
            for number, (start, stop) in enumerate(itertools.pairwise(cuts), ended // lines):
                if stop > start:
                    yield number, text[start:stop]
            ended += len(line_ends)
            ahead.extend(itertools.islice(reads, 1))  # only now is this buffer free
