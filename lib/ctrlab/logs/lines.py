"""The line index: the byte offset at which each line starts, as a one-dimensional int64 `.npy`.

A line ends at LF, so CRLF and multi-byte text need no special care. A JSON file beside the index holds the fingerprint
of the text and of the index itself; if either differs, the index is built again.
"""

import json
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.files import cache_folder, check_unchanged, fingerprint, is_plain_text
from ctrlab.logs.layout import Layout
from ctrlab.logs.tokens import Bytes, Words
from ctrlab.util.files import PathLike, digest, local_path, replacing, write_json
from ctrlab.util.native import bytes_equal, copy, get, kernel, prefetch, put, trailing_zeros
from ctrlab.util.threads import prefetched, thread_count

_READ_BYTES = 1 << 18  # stays in the second-level cache between the read and the scan
_TASK_BYTES = 1 << 24
_HEADER_BYTES = 128  # of a one-dimensional .npy of any length
_VERSION = 1
_NEWLINE = ord("\n")


def line_index(
    path: PathLike, cache: PathLike | None = None, threads: int | None = None, rows_of: Layout | None = None
) -> Words:
    """Memory-mapped from `cache`, or else from the user's cache folder. `rows_of` leaves out lines that are no rows."""
    path = require_plain_text(path)
    start = rows_of.start if rows_of else 0
    blank = rows_of.blank if rows_of else b""
    if cache is None:
        index = cache_folder() / f"lines-{digest(str(path.resolve()), start, list(blank))}.npy"
    else:
        index = local_path(cache)
    if index.is_dir():
        raise UsageError(f"{index} is a folder. Give a file for the index, such as {index / 'lines.npy'}.")
    if index.exists() and index.samefile(path):
        raise UsageError(f"the index of {path} cannot be saved over the text itself")

    before = fingerprint(path)
    made_from = {"version": _VERSION, "text": before, "start": start, "blank": list(blank)}
    note = Path(f"{index}.json")
    with suppress(OSError, ValueError):
        if json.loads(note.read_text()) == {**made_from, "index": fingerprint(index)}:
            return _mapped(index)

    index.parent.mkdir(parents=True, exist_ok=True)
    with replacing(index) as draft:
        _save_pieces(draft, line_starts(path, threads, start, blank))
        check_unchanged(path, before)
        offsets = _mapped(draft)  # before the rename, after which another process may replace it
    write_json(note, {**made_from, "index": fingerprint(index)})
    return offsets


def _mapped(index: Path) -> Words:
    """`np.load` would read the header with `ast`, which can fail on threads in Python 3.11."""
    return np.memmap(index, np.int64, "r", _HEADER_BYTES)


def _save_pieces(path: Path, pieces: Iterator[Words]) -> None:
    """As one array. Its length is only known at the end, so the header is written last."""
    length = 0
    with open(path, "wb") as file:
        file.seek(_HEADER_BYTES)
        for piece in pieces:
            file.write(piece.data)
            length += len(piece)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (length,)})


def require_plain_text(path: PathLike) -> Path:
    """The path with `~` expanded, if its lines have byte offsets."""
    path = local_path(path)
    if not path.is_file():
        raise DataError(f"{path}: no such file")
    if not is_plain_text(path):
        raise DataError(
            f"{path} is compressed or Parquet, or has no line feeds, so its lines have no byte offsets. "
            "Unpack or prepare it."
        )
    return path


def line_starts(path: PathLike, threads: int | None = None, start: int = 0, blank: bytes = b"") -> Iterator[Words]:
    """The index from byte `start` on, in pieces, in order. Lines of only `blank` bytes are left out."""
    threads = thread_count(threads)
    mapped = map_text(path)
    size = len(mapped)
    is_blank = np.isin(np.arange(256), list(blank))

    def starts_in_task(first: int) -> Words:
        text, found = search_buffers(_READ_BYTES)
        # A line starts after a newline, so the search runs from one byte before the task to one before its end.
        stop = min(first + _TASK_BYTES, size) - 1
        if first == start:
            pieces = [np.array([start], np.int64)]
        else:
            pieces = []
            first -= 1
        for position in range(first, stop, _READ_BYTES):
            wanted = min(_READ_BYTES, stop - position)
            length = os.preadv(file.fileno(), [text[:wanted].data], position)
            count = after_newlines(text, length, position, found)
            pieces.append(found[:count].copy())
        starts = np.concatenate(pieces)
        return starts[_are_filled(mapped, starts, is_blank)] if blank else starts

    with open(path, "rb", buffering=0) as file:
        yield from prefetched(starts_in_task, range(start, size, _TASK_BYTES), threads, ahead=8 * threads)


def search_buffers(size: int) -> tuple[Bytes, Words]:
    """For `after_newlines` on up to `size` bytes. It reads and writes a little past the end."""
    return np.empty(size + 64, np.uint8), np.empty(size + 64, np.int64)


def map_text(path: PathLike) -> Bytes:
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:  # an empty file cannot be mapped
            return np.frombuffer(b"", np.uint8)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


@kernel
def line_ends(text: Bytes, starts: Words, first_start: int) -> Words:
    """Where each line's newline is, or the text ends. -1 where no line starts at the given offset."""
    ends = np.full(len(starts), -1, np.int64)
    for i in range(len(starts)):
        # Rows come in any order, so fetch a later one now, as far as a usual line goes.
        ahead = get(starts, min(i + 8, len(starts) - 1))
        for position in range(ahead - 1, ahead + 320, 64):
            prefetch(text, position)
        at = get(starts, i)
        if not (0 <= at < len(text) and (at in (0, first_start) or get(text, at - 1) == _NEWLINE)):
            continue
        while at + 64 <= len(text):
            newlines = bytes_equal(text, at, _NEWLINE)
            at += trailing_zeros(newlines)
            if newlines:
                break
        while at < len(text) and get(text, at) != _NEWLINE:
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
        put(out, size + length, _NEWLINE)
        size += length + 1


@kernel
def after_newlines(text: Bytes, length: int, base: int, found: Words) -> int:
    """Write to `found` the offset after each newline in `text[:length]`, plus `base`. Returns how many there are."""
    count = 0
    for at in range(0, length, 64):
        newlines = bytes_equal(text, at, _NEWLINE)
        if length - at < 64:
            newlines &= (1 << (length - at)) - 1
        # The first is written even if there is none, and then not counted, as a branch here is often mispredicted.
        put(found, count, base + at + 1 + trailing_zeros(newlines))
        count += 1 if newlines else 0
        newlines &= newlines - 1
        while newlines:
            put(found, count, base + at + 1 + trailing_zeros(newlines))
            count += 1
            newlines &= newlines - 1
    return count


@kernel
def _are_filled(text: Bytes, starts: Words, is_blank: NDArray[Any]) -> NDArray[np.bool_]:
    filled = np.zeros(len(starts), np.bool_)
    for i in range(len(starts)):
        prefetch(text, get(starts, min(i + 16, len(starts) - 1)))
        at = get(starts, i)
        while at < len(text) and get(text, at) != _NEWLINE and get(is_blank, get(text, at)):
            at += 1
        filled[i] = at < len(text) and get(text, at) != _NEWLINE
    return filled
