"""The third step: a saved part gets its final ids, and is written as records into its place in `rows.npy`.

A part holds its values column by column, and the store holds them row by row. Each record is hashed for the store's
fingerprint and checksum on its way out, while it is still in the processor's cache.
"""

import errno
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctrlab.logs.layout import Layout
from ctrlab.logs.tokens import Ids
from ctrlab.preparing import pages
from ctrlab.preparing.fingerprints import hash_rows
from ctrlab.preparing.parts import ParsedPart, SavedBlock, read_blocks
from ctrlab.preparing.tasks import on_threads
from ctrlab.store import record_dtype
from ctrlab.store.checksums import Piece, crc32, file_crc
from ctrlab.util.files import force_to_disk
from ctrlab.util.native import TILE, get, kernel, prefetch, put, transpose_tile

_AHEAD = 32  # ids between a prefetch and its use
_CACHED_IDS = 1 << 16  # a map of ids this small gains nothing from prefetching
_ROWS_IN_CACHE = 2048
_ROWS_IN_FIRST_CACHE = 128
# Bytes that one thread writes in a row. Long stretches have few ends, which fall short of a huge page.
_SHORTEST_STRETCH = 8 << 20
_LONGEST_STRETCH = 32 << 20
_CANNOT_RESERVE = (errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL, errno.ENODEV)


class Rewritten(NamedTuple):
    row_hash_sum: int
    pieces: list[Piece]  # of rows.npy


def create_rows_file(file: Path, layout: Layout, rows: int) -> Piece:
    """Returns its header, as the first piece of the file."""
    dtype = record_dtype(layout.label is not None, len(layout.dense), len(layout.sparse))
    with open(file, "wb") as target:
        np.lib.format.write_array_header_1_0(target, {"descr": dtype.descr, "fortran_order": False, "shape": (rows,)})
        header_bytes = target.tell()
        _reserve(target.fileno(), header_bytes + rows * dtype.itemsize)
    return Piece(0, header_bytes, file_crc(file, 0, header_bytes))


def _reserve(file: int, size: int) -> None:
    """Finds a full disk at once, and makes the writes cheaper. Where that cannot be done, the file just grows."""
    if not hasattr(os, "posix_fallocate"):
        return
    try:
        os.posix_fallocate(file, 0, size)
    except OSError as error:
        if error.errno not in _CANNOT_RESERVE:
            raise


def rewrite_part(
    parsed: ParsedPart,
    file: Path,
    header_bytes: int,
    threads: int,
    advance: Callable[[int], object] | None = None,
    sync: bool = False,
    on_cluster: bool = False,
) -> Rewritten:
    part = parsed.part
    final_ids = [parsed.load(f"ids-{column}") for column in range(len(part.roles.sparse))]
    results: list[Rewritten] = []

    def work(own_stretches: Iterator[list[SavedBlock]]) -> None:
        writer = _RecordWriter(page_writer, header_bytes, part.width)
        for stretch in own_stretches:
            writer.begin_at(stretch[0].first_row)
            for first_row, block in read_blocks(part, stretch, last_use=True):
                for final, ids in zip(final_ids, block[len(part.roles.numbers) :], strict=True):
                    _renumber(ids, final)
                writer.append(block, first_row)
                if advance:
                    advance(block.shape[1])
            results.append(writer.finish())

    with open(file, "r+b", buffering=0) as target:
        page_writer = pages.PageWriter(target.fileno(), may_map=threads > 1 and not on_cluster)
        on_threads(work, iter(_stretches(parsed, threads)), threads)
    if sync:
        force_to_disk(file)
    return summed(results)


def _stretches(parsed: ParsedPart, threads: int) -> list[list[SavedBlock]]:
    """Runs of blocks, enough of them for the threads to finish together."""
    row_bytes = 4 * parsed.part.width
    share = parsed.summary.rows * row_bytes // (4 * threads)
    rows = min(max(share, _SHORTEST_STRETCH), _LONGEST_STRETCH) // row_bytes
    return [list(run) for _, run in itertools.groupby(parsed.blocks(), lambda block: block.first_row // rows)]


def summed(results: list[Rewritten]) -> Rewritten:
    pieces = []
    for result in results:
        pieces += result.pieces
    return Rewritten(sum(result.row_hash_sum for result in results), pieces)


class _RecordWriter:
    """Writes stretches of consecutive records, in writes that end where a huge page of the file does.

    The system caches such writes as huge pages, which makes random reads up to twice as fast.
    """

    def __init__(self, file: pages.PageWriter, header_bytes: int, width: int) -> None:
        self._file = file
        self._header_bytes = header_bytes
        self._width = width
        self._buffer = np.empty(pages.HUGE_PAGE // 4 + width, np.int32)  # the record that crosses a page's end fits too
        self.begin_at(0)

    def begin_at(self, row: int) -> None:
        self._start = self._header_bytes + 4 * self._width * row
        self._offset = self._start  # where the buffer's first word belongs
        self._filled = 0  # words in the buffer
        self._row_hash_sum = 0
        self._crc = 0

    def append(self, block: Ids, first_row: int) -> None:
        done = 0
        while done < block.shape[1]:
            words_to_page_end = (pages.HUGE_PAGE - self._offset % pages.HUGE_PAGE) // 4
            rows_to_page_end = (words_to_page_end - self._filled + self._width - 1) // self._width
            rows = min(rows_to_page_end, block.shape[1] - done, _ROWS_IN_CACHE)
            words = self._buffer[self._filled : self._filled + rows * self._width]
            records = words.reshape(rows, self._width)
            _transpose(block, done, records)
            self._row_hash_sum += hash_rows(records, first_row + done)
            self._crc = crc32(words.data, self._crc)
            done += rows
            self._filled += len(words)
            if self._filled >= words_to_page_end:
                self._write(words_to_page_end)

    def finish(self) -> Rewritten:
        self._write(self._filled)
        return Rewritten(self._row_hash_sum, [Piece(self._start, self._offset - self._start, self._crc)])

    def _write(self, words: int) -> None:
        """Write the buffer's first words, and move the rest to its front."""
        self._file.write(self._buffer[:words], self._offset)
        self._offset += 4 * words
        self._filled -= words
        self._buffer[: self._filled] = self._buffer[words : words + self._filled]


@kernel
def _renumber(ids: Ids, final: Ids) -> None:
    last = len(final) - 1
    prefetch_until = len(ids) - _AHEAD if len(final) > _CACHED_IDS else 0
    for i in range(len(ids)):
        if i < prefetch_until:
            prefetch(final, get(ids, i + _AHEAD))
        put(ids, i, get(final, min(get(ids, i) & 0x7FFFFFFF, last)))  # ids come from a file: stay in bounds


@kernel
def _transpose(block: Ids, start: int, records: Ids) -> None:
    """Fill `records` from the block's rows, from `start` on."""
    width, stride = block.shape
    rows = len(records)
    tiled_rows = rows - rows % TILE if width >= TILE else 0
    for top in range(0, tiled_rows, _ROWS_IN_FIRST_CACHE):
        for column in range(0, width, TILE):
            left = min(column, width - TILE)  # the last tile may overlap the one before
            for row in range(top, min(top + _ROWS_IN_FIRST_CACHE, tiled_rows), TILE):
                transpose_tile(records, row * width + left, width, block, left * stride + start + row, stride)
    for column in range(width):
        for row in range(tiled_rows, rows):
            put(records, row * width + column, get(block, column * stride + start + row))
