"""The line index: the byte offset at which each line starts, as a one-dimensional int64 `.npy`.

A line ends at LF, so CRLF and multi-byte text need no special care. A JSON file beside the index holds the fingerprint
of the text and of the index itself; if either differs, the index is built again.
"""

import json
import mmap
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.files import check_unchanged, fingerprint, is_plain_text
from ctrlab.logs.layout import Layout
from ctrlab.logs.tokens import Bytes, Words
from ctrlab.util.files import PathLike, digest, write_json
from ctrlab.util.native import bytes_equal, copy, get, kernel, prefetch, put, trailing_zeros
from ctrlab.util.threads import thread_count

_READ_BYTES = 1 << 18  # stays in the second-level cache between the read and the scan
_TASK_BYTES = 1 << 24
_HEADER_BYTES = 128
_VERSION = 1


def line_index(
    path: PathLike, cache: PathLike | None = None, threads: int | None = None, rows_of: Layout | None = None
) -> Words:
    """Memory-mapped from `cache`, or else from the user's cache folder. `rows_of` leaves out lines that are no rows."""
    require_plain_text(path)
    start, blank = (rows_of.start, rows_of.blank) if rows_of else (0, b"")
    wanted = {"version": _VERSION, "text": fingerprint(path), "start": start, "blank": list(blank)}
    if cache is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        cache = home / "ctrlab" / f"lines-{digest(str(Path(path).resolve()), start, list(blank))}.npy"
    index, note = Path(cache), Path(f"{cache}.json")
    if index.exists() and index.samefile(path):
        raise UsageError(f"the index of {path} cannot be saved over the text itself")
    with suppress(OSError, ValueError):
        if json.loads(note.read_text()) == {**wanted, "index": fingerprint(index)}:
            return np.load(index, mmap_mode="r")

    index.parent.mkdir(parents=True, exist_ok=True)
    draft = index.with_name(f".{index.name}.{uuid.uuid4().hex}")
    try:
        with open(draft, "wb") as file:
            file.seek(_HEADER_BYTES)
            lines = sum(file.write(starts.data) for starts in line_starts(path, threads, start, blank)) // 8
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (lines,)})
        check_unchanged(path, wanted["text"])  # type: ignore[arg-type]
        offsets = np.load(draft, mmap_mode="r")
        draft.replace(index)
    finally:
        draft.unlink(missing_ok=True)
    write_json(note, {**wanted, "index": fingerprint(index)})
    return offsets


def require_plain_text(path: PathLike) -> None:
    if not Path(path).is_file():
        raise DataError(f"{path}: no such file")
    if not is_plain_text(path):
        raise DataError(f"{path} is compressed or Parquet, so its lines have no byte offsets. Unpack or prepare it.")


def line_starts(path: PathLike, threads: int | None = None, start: int = 0, blank: bytes = b"") -> Iterator[Words]:
    """The index in pieces, in order. Lines of only `blank` bytes are left out."""
    size, threads = os.path.getsize(path), thread_count(threads)
    is_blank = np.isin(np.arange(256), list(blank))

    def starts_in(first: int) -> Words:
        # Reading from one byte earlier shows whether a line starts at `first` itself.
        text, found = np.empty(_READ_BYTES + 64, np.uint8), np.empty(_READ_BYTES + 64, np.int64)
        pieces, stop = [np.array([start][: first == start], np.int64)], min(first + _TASK_BYTES, size) - 1
        for position in range(max(first - 1, start), stop, _READ_BYTES):
            length = os.preadv(file.fileno(), [text[: min(_READ_BYTES, stop - position)].data], position)
            pieces.append(found[: after_newlines(text, length, position, found)].copy())
        starts = np.concatenate(pieces)
        return starts[_are_filled(mapped, starts, is_blank)] if blank else starts

    with open(path, "rb", buffering=0) as file, ThreadPoolExecutor(threads) as pool:
        mapped = map_text(path)
        firsts = range(start, size, _TASK_BYTES)
        for round_start in range(0, len(firsts), 8 * threads):  # in rounds, so that results do not pile up
            yield from pool.map(starts_in, firsts[round_start : round_start + 8 * threads])


def map_text(path: PathLike) -> Bytes:
    with open(path, "rb") as file:
        empty = os.fstat(file.fileno()).st_size == 0
        return np.frombuffer(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


@kernel
def line_ends(text: Bytes, starts: Words, first_start: int) -> Words:
    """Where each line's newline is, or the text ends. -1 where no line starts at the given offset."""
    ends = np.full(len(starts), -1, np.int64)
    for i in range(len(starts)):
        ahead = get(starts, min(i + 8, len(starts) - 1))
        for position in range(ahead - 1, ahead + 320, 64):
            prefetch(text, position)
        at = get(starts, i)
        if not (0 <= at < len(text) and (at in (0, first_start) or get(text, at - 1) == 10)):
            continue
        while at + 64 <= len(text):
            newlines = bytes_equal(text, at, 10)
            at += trailing_zeros(newlines)
            if newlines:
                break
        while at < len(text) and get(text, at) != 10:
            at += 1
        put(ends, i, at)
    return ends


@kernel
def copy_lines(text: Bytes, starts: Words, ends: Words, out: Bytes) -> None:
    """Lay lines end to end, each with a newline."""
    size = 0
    for i in range(len(starts)):
        length = get(ends, i) - get(starts, i)
        copy(out, size, text, get(starts, i), length)
        put(out, size + length, 10)
        size += length + 1


@kernel
def after_newlines(text: Bytes, length: int, base: int, found: Words) -> int:
    count = 0
    for at in range(0, length, 64):
        newlines = bytes_equal(text, at, 10)
        if length - at < 64:
            newlines &= (1 << (length - at)) - 1
        # Write the first without asking whether there is one: that branch would be a coin toss.
        put(found, count, base + at + 1 + trailing_zeros(newlines))
        count += newlines != 0
        newlines &= newlines - 1
        while newlines:
            put(found, count, base + at + 1 + trailing_zeros(newlines))
            count, newlines = count + 1, newlines & (newlines - 1)
    return count


@kernel
def _are_filled(text: Bytes, starts: Words, is_blank: NDArray[Any]) -> NDArray[np.bool_]:
    filled = np.zeros(len(starts), np.bool_)
    for i in range(len(starts)):
        prefetch(text, get(starts, min(i + 16, len(starts) - 1)))
        at = get(starts, i)
        while at < len(text) and get(text, at) != 10 and get(is_blank, get(text, at)):
            at += 1
        filled[i] = at < len(text) and get(text, at) != 10
    return filled
