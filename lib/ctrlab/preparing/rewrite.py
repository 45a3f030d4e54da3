"""The third step: a saved part gets its final ids, and is written as records into its place in `rows.npy`.

A part holds its values column by column, and the store holds them row by row. Each record is hashed for the store's
fingerprint and checksum on its way out, while it is still in the processor's cache.
"""

import errno
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctrlab.logs.tokens import Ids
from ctrlab.preparing import pages
from ctrlab.preparing.bins import binned_words
from ctrlab.preparing.fingerprints import hash_rows
from ctrlab.preparing.items import by_list, by_row, list_vocabularies
from ctrlab.preparing.parts import ParsedPart, SavedBlock, read_blocks, read_items, write_at
from ctrlab.preparing.tasks import on_threads
from ctrlab.store.checksums import Piece, crc32, file_crc
from ctrlab.store.records import ITEMS_FILE, write_header
from ctrlab.store.vocab import bin_ids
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
    item_pieces: list[Piece]  # of items.npy


@dataclass(frozen=True)
class Target:
    """The files that parts are written into, and what the last step needs beside the ids."""

    file: Path
    header_bytes: int
    item_header_bytes: int
    edges: list[list[float]]  # of each binned column


def create_array_file(file: Path, dtype: np.dtype[Any], length: int) -> Piece:
    """Returns its header, as the first piece of the file."""
    with open(file, "wb") as target:
        write_header(target, dtype, length)
        header_bytes = target.tell()
        _reserve(target.fileno(), header_bytes + length * dtype.itemsize)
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
    target: Target,
    threads: int,
    advance: Callable[[int], object] | None = None,
    sync: bool = False,
    on_cluster: bool = False,
) -> Rewritten:
    part = parsed.part
    description = part.description
    shape = part.shape
    first_bin = len(description.sparse)
    with_tokens = {*range(first_bin), *list_vocabularies(description)}
    final_ids = {column: parsed.load(f"ids-{column}") for column in with_tokens}
    items_file = target.file.with_name(ITEMS_FILE)
    results: list[Rewritten] = []

    def rewrite_items(saved: SavedBlock, block: Ids) -> Rewritten:
        items = read_items(part, saved)
        for column, ids in zip(list_vocabularies(description), by_list(items, block, shape), strict=True):
            _renumber(ids, final_ids[column])
        items = by_row(items, block, shape, saved.first_item)
        piece = Piece(target.item_header_bytes + 4 * saved.first_item, items.nbytes, crc32(items.data))
        with open(items_file, "r+b", buffering=0) as file:
            write_at(file.fileno(), items, piece.offset)
        return Rewritten(hash_rows(items.reshape(-1, 1), saved.first_item), [], [piece])

    def work(own_stretches: Iterator[list[SavedBlock]]) -> None:
        writer = _RecordWriter(page_writer, target.header_bytes, part.width)
        for stretch in own_stretches:
            writer.begin_at(stretch[0].first_row)
            for saved, block in read_blocks(part, stretch, last_use=True):
                for column in range(first_bin):
                    _renumber(block[shape.sparse + column], final_ids[column])
                for column, word in enumerate(binned_words(description)):
                    values = block[word].view(np.float32)
                    block[shape.sparse + first_bin + column] = bin_ids(values, target.edges[column])
                if description.lists:
                    results.append(rewrite_items(saved, block))
                writer.append(block, saved.first_row)
                if advance:
                    advance(saved.rows)
            results.append(writer.finish())

    with open(target.file, "r+b", buffering=0) as file:
        page_writer = pages.PageWriter(file.fileno(), may_map=threads > 1 and not on_cluster)
        on_threads(work, iter(_stretches(parsed, threads)), threads)
    if sync:
        force_to_disk(target.file)
        if description.lists:
            force_to_disk(items_file)
    return summed(results)


def _stretches(parsed: ParsedPart, threads: int) -> list[list[SavedBlock]]:
    """Runs of blocks, enough of them for the threads to finish together."""
    row_bytes = 4 * parsed.part.width
    share = parsed.summary.rows * row_bytes // (4 * threads)
    rows = min(max(share, _SHORTEST_STRETCH), _LONGEST_STRETCH) // row_bytes
    return [list(run) for _, run in itertools.groupby(parsed.blocks(), lambda block: block.first_row // rows)]


def summed(results: list[Rewritten]) -> Rewritten:
    pieces = [piece for result in results for piece in result.pieces]
    item_pieces = [piece for result in results for piece in result.item_pieces]
    return Rewritten(sum(result.row_hash_sum for result in results), pieces, item_pieces)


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
        return Rewritten(self._row_hash_sum, [Piece(self._start, self._offset - self._start, self._crc)], [])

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
