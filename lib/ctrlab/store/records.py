"""A store's rows as they lie in its files, and any of them taken by number.

A *record* is a row as 4-byte words: labels | dense | weight | time | first item | list lengths | sparse. A store has
only the fields that it needs, and format 1 has at most a label, dense and sparse. The items of a row's lists lie
together in a file of their own, so a random row costs two trips to memory however many lists it has.
"""

import io
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.logs.description import Description
from ctrlab.store.batch import Batch, EventBatch, Ragged
from ctrlab.store.gather import SLACK, gather, gather_events, gather_items
from ctrlab.store.kept import KEPT_FILE, Kept
from ctrlab.store.manifest import Manifest, damaged, description_of
from ctrlab.store.views import Mask, Rows, are_among
from ctrlab.util.memory import prefer_huge_pages

ROWS_FILE = "rows.npy"
ITEMS_FILE = "items.npy"
_NPY_PREFIX = 10  # bytes before the text of a .npy's header: the magic, and the text's length


@dataclass(frozen=True)
class RecordShape:
    """The word at which each field begins. The labels begin at 0, and a field ends where the next begins."""

    dense: int
    weight: int
    time: int
    first_item: int
    lengths: int
    sparse: int
    width: int

    @classmethod
    def of(cls, description: Description) -> Self:
        dense = len(description.labels)
        weight = dense + len(description.dense)
        time = weight + (1 if description.weight else 0)
        first_item = time + (2 if description.time else 0)
        lengths = first_item + (2 if description.lists else 0)
        sparse = lengths + len(description.lists)
        return cls(dense, weight, time, first_item, lengths, sparse, sparse + len(description.sparse_names))

    @property
    def dtype(self) -> np.dtype[Any]:
        fields: list[Any] = []
        if self.dense:
            fields.append(("label", "<f4", (self.dense,) if self.dense > 1 else ()))
        fields.append(("dense", "<f4", (self.weight - self.dense,)))
        if self.time > self.weight:
            fields.append(("weight", "<f4"))
        if self.first_item > self.time:
            fields.append(("time", "<i8"))
        if self.sparse > self.lengths:
            fields += [("first_item", "<i8"), ("lengths", "<i4", (self.sparse - self.lengths,))]
        return np.dtype([*fields, ("sparse", "<i4", (self.width - self.sparse,))])


def record_dtype(labelled: bool, dense: int, sparse: int) -> np.dtype[Any]:
    """Of format 1."""
    end = labelled + dense
    return RecordShape(int(labelled), end, end, end, end, end, end + sparse).dtype


class Records:
    """Every row of a store. The caller checks row numbers; what the files say of lists is checked here."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.description = description_of(manifest)
        self.has_events: bool = manifest["version"] > 1
        self.shape = RecordShape.of(self.description)
        self.file = folder / ROWS_FILE
        self.fields = mapped(self.file, self.shape.dtype, manifest["rows"])
        self.words = self.fields.view(np.int32).reshape(len(self.fields), -1)
        self.splits = {name: _rows_of(split, folder) for name, split in manifest["splits"].items()}
        self.mean_items = 0
        if self.description.lists:
            self._items = mapped(folder / ITEMS_FILE, np.dtype(np.int32), manifest["items"])
            self.mean_items = len(self._items) // len(self)
        if self.description.keep:
            self._kept = Kept(folder / KEPT_FILE, manifest["rows"])

    def __len__(self) -> int:
        return len(self.words)

    def take(self, rows: NDArray[np.int64]) -> Batch | EventBatch:
        return self._take_events(rows, self.description) if self.has_events else self.take_plain(rows)

    def take_plain(self, rows: NDArray[np.int64]) -> Batch:
        """With the first label, and without a look at the items."""
        if self.has_events:
            return Batch(*self._take_events(rows, self.description.plain)[: len(Batch._fields)])
        label = np.empty(len(rows), np.float32)
        dense, sparse = self._empty_features(len(rows))
        gather(self.words, rows, label, dense, sparse)
        return Batch(label if self.description.labels else None, dense, sparse, rows)

    def _empty_features(self, rows: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        dense = np.empty((rows, len(self.description.dense)), np.float32)
        return dense, np.empty((rows, len(self.description.sparse_names)), np.int32)

    def _take_events(self, rows: NDArray[np.int64], wanted: Description) -> EventBatch:
        labels = np.empty((len(rows), len(wanted.labels)), np.float32)
        dense, sparse = self._empty_features(len(rows))
        weight = np.empty(len(rows) if wanted.weight else 0, np.float32)
        time = np.empty(len(rows) if wanted.time else 0, np.int64)
        first_items = np.empty(len(rows) if wanted.lists else 0, np.int64)
        offsets = np.empty((len(wanted.lists), len(rows) + 1), np.int64)
        starts = tuple(vars(self.shape).values())
        gather_events(self.words, rows, starts, labels, dense, weight, time, first_items, offsets, sparse)
        label = labels.reshape(-1) if len(wanted.labels) == 1 else labels
        return EventBatch(
            label if wanted.labels else None,
            dense,
            sparse,
            rows,
            weight if wanted.weight else None,
            time if wanted.time else None,
            self._lists(first_items, offsets) if wanted.lists else None,
        )

    def _lists(self, first_items: NDArray[np.int64], offsets: NDArray[np.int64]) -> dict[str, Ragged]:
        sizes = offsets[:, -1]
        ends = np.cumsum(sizes + SLACK)
        starts = ends - SLACK - sizes
        values = np.empty(ends[-1], np.int32)
        if not gather_items(self._items, first_items, offsets, starts, values):
            raise damaged(self.file, "names items that the store does not have")
        lists = {}
        for column, start, size, its_offsets in zip(self.description.lists, starts, sizes, offsets, strict=True):
            lists[column.name] = Ragged(values[start : start + size], its_offsets)
        return lists

    def field(self, name: str, rows: NDArray[np.int64]) -> NDArray[Any]:
        """The "time" or the first "label" of these rows, and nothing else of them."""
        values = self.fields[name]
        return values[rows] if values.ndim == 1 else values[rows, 0]

    def kept(self, rows: NDArray[np.int64]) -> pa.Table:
        return self._kept.take(rows)

    def in_split(self, name: str, rows: NDArray[np.int64]) -> Mask:
        return are_among(rows, self.splits[name])

    def will_read(self, ranges: list[tuple[int, int]], with_items: bool) -> None:
        _read_ahead(self.file, self.words, ranges)
        if with_items:
            # A range's items end where the next row's begin.
            first_items = self.fields["first_item"]
            ends = [first_items[stop] if stop < len(self) else len(self._items) for _, stop in ranges]
            starts = [first_items[start] for start, _ in ranges]
            _read_ahead(self.file.with_name(ITEMS_FILE), self._items, zip(starts, ends, strict=True))


def _read_ahead(file: Path, array: NDArray[Any], ranges: Iterable[tuple[int, int]]) -> None:
    if not hasattr(os, "posix_fadvise"):
        return
    # It is only advice. A later `prepare` may have removed the file, and damage is for `take` to report.
    with suppress(OSError, OverflowError), open(file, "rb") as opened:
        header_bytes = os.fstat(opened.fileno()).st_size - array.nbytes
        row_bytes = array.strides[0]
        for start, stop in ranges:
            if start < stop:  # a length of 0 would mean the rest of the file
                offset = header_bytes + int(start) * row_bytes
                os.posix_fadvise(opened.fileno(), offset, int(stop - start) * row_bytes, os.POSIX_FADV_WILLNEED)


def _rows_of(split: dict[str, Any], folder: Path) -> Rows:
    if "file" in split:
        return mapped(folder / split["file"], np.dtype(np.int64), split["rows"])
    return range(split["start"], split["start"] + split["rows"])


def mapped(file: Path, dtype: np.dtype[Any], length: int) -> NDArray[Any]:
    """The `.npy` that the manifest describes.

    Its header is compared and not parsed: `np.load` reads it with `ast`, which can fail on threads in Python 3.11.
    """
    expected = io.BytesIO()
    write_header(expected, dtype, length)
    with open(file, "rb") as opened:
        magic = opened.read(np.lib.format.MAGIC_LEN)
        text = opened.read(int.from_bytes(opened.read(2), "little"))
        offset = opened.tell()
        # Releases of NumPy may pad the text differently.
        has_its_text = text.rstrip() == expected.getvalue()[_NPY_PREFIX:].rstrip()
        has_its_size = os.fstat(opened.fileno()).st_size == offset + length * dtype.itemsize
        if magic != np.lib.format.magic(1, 0) or not has_its_text or not has_its_size:
            raise damaged(file, "is not the array that the manifest describes")
        array = np.memmap(opened, dtype, "r", offset, (length,))
    prefer_huge_pages(array.base)
    return np.asarray(array)


def write_header(file: Any, dtype: np.dtype[Any], length: int) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(file, header)
