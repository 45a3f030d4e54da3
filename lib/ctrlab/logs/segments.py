"""Segments of a fixed number of lines: byte ranges, which cost one scan, or files, which cost a copy."""

import itertools
import os
import re
from collections.abc import Generator
from contextlib import ExitStack, closing
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ctrlab.errors import UsageError
from ctrlab.logs.files import check_unchanged, fingerprint
from ctrlab.logs.lines import after_newlines, line_starts, require_plain_text, search_buffers
from ctrlab.logs.tokens import Bytes, Words
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, local_path, remove_drafts, replacing
from ctrlab.util.threads import prefetched, thread_count

SEGMENT_LINES = 204_800
_READ_BYTES = 1 << 20
_READS_AHEAD = 5


class Segment(NamedTuple):
    start: int  # bytes
    stop: int
    lines: int


def segments(path: PathLike, lines: int = SEGMENT_LINES, threads: int | None = None) -> list[Segment]:
    """Only the last may be shorter."""
    lines = whole_number("lines", lines, least=1)
    path = require_plain_text(path)
    cuts = []
    total = 0
    for starts in line_starts(path, threads):
        left_of_segment = -total % lines
        cuts += starts[left_of_segment::lines].tolist()
        total += len(starts)
    spans = itertools.pairwise([*cuts, os.path.getsize(path)])
    return [Segment(start, stop, min(lines, total - number * lines)) for number, (start, stop) in enumerate(spans)]


def write_segments(
    path: PathLike, folder: PathLike, lines: int = SEGMENT_LINES, prefix: str = "segment", threads: int | None = None
) -> list[Path]:
    """Write `<folder>/<prefix>_<i>.txt` from 0, and remove higher-numbered ones that an earlier cut left."""
    path = require_plain_text(path)
    folder = local_path(folder)
    lines = whole_number("lines", lines, least=1)
    threads = thread_count(threads)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = {file for file in folder.iterdir() if re.fullmatch(rf"{re.escape(prefix)}_\d+\.txt", file.name)}
    if any(file.samefile(path) for file in earlier):
        raise UsageError(f"the segments of {path} would replace it. Choose another folder or prefix.")
    has_hidden_files = any(name.startswith(f".{prefix}_") for name in os.listdir(folder))

    before = fingerprint(path)
    files = []
    # No segment gets its name until all are written, so that a failed cut leaves the earlier one whole.
    with ExitStack() as drafts, closing(_pieces(path, lines, threads)) as all_pieces:
        for number, pieces in itertools.groupby(all_pieces, key=itemgetter(0)):
            files.append(folder / f"{prefix}_{number}.txt")
            if has_hidden_files:
                remove_drafts(files[-1])  # of a cut that was killed
            draft = drafts.enter_context(replacing(files[-1]))
            with open(draft, "wb") as target:
                target.writelines(piece.data for _, piece in pieces)
        check_unchanged(path, before)
    for stale in earlier - set(files):
        stale.unlink()
    return files


def _pieces(path: Path, lines: int, threads: int) -> Generator[tuple[int, Bytes], None, None]:
    """The file in order, each piece with its segment's number. Threads read and search while the caller writes."""
    ring = [search_buffers(_READ_BYTES) for _ in range(_READS_AHEAD + 1)]  # one more, for the piece being written

    def read(position: int) -> tuple[Bytes, Words]:
        text, found = ring[position // _READ_BYTES % len(ring)]
        length = os.preadv(file.fileno(), [text[:_READ_BYTES].data], position)
        count = after_newlines(text, length, 0, found)
        return text[:length], found[:count]

    positions = range(0, os.path.getsize(path), _READ_BYTES)
    reads = prefetched(read, positions, max(1, threads - 1), _READS_AHEAD)
    lines_so_far = 0
    with open(path, "rb", buffering=0) as file, closing(reads):
        for text, line_ends in reads:
            left_of_segment = lines - lines_so_far % lines
            cuts = [0, *line_ends[left_of_segment - 1 :: lines].tolist(), len(text)]
            for number, (start, stop) in enumerate(itertools.pairwise(cuts), lines_so_far // lines):
                if stop > start:
                    yield number, text[start:stop]
            lines_so_far += len(line_ends)
