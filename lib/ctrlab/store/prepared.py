"""A prepared log: one packed record a row in a memory-mapped `.npy`, so a random row costs one trip to memory.

A split is a range of rows, or a sorted array of row numbers. Opening a store maps every file it will need, so it stays
readable when a later `prepare` replaces the folder's contents.
"""

import copy
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import DataError, UsageError
from ctrlab.store.batch import Batch, row_numbers
from ctrlab.store.gather import gather, prefer_huge_pages
from ctrlab.store.manifest import read_manifest
from ctrlab.store.vocab import Vocab
from ctrlab.util.files import digest


def record_dtype(labelled: bool, dense: int, sparse: int) -> np.dtype[Any]:
    return np.dtype([("label", "<f4")] * labelled + [("dense", "<f4", (dense,)), ("sparse", "<i4", (sparse,))])


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.manifest = manifest = read_manifest(self.path)
        folder = self.path / manifest["data"]
        self.file = folder / "rows.npy"
        self.labelled: bool = manifest["labelled"]
        self.dense_names: list[str] = manifest["dense"]
        self.sparse_names: list[str] = manifest["sparse"]
        self.fingerprint: str = manifest["fingerprint"]
        self.vocab = Vocab(self.path, manifest)

        dtype = record_dtype(self.labelled, len(self.dense_names), len(self.sparse_names))
        self._records = _mapped(self.file, dtype, manifest["rows"]).view(np.int32).reshape(manifest["rows"], -1)
        self._splits: dict[str, range | NDArray[np.int64]] = {
            name: _mapped(folder / split["file"], np.dtype(np.int64), split["rows"])
            if "file" in split
            else range(split["start"], split["start"] + split["rows"])
            for name, split in manifest["splits"].items()
        }
        self._rows: range | NDArray[np.int64] = range(manifest["rows"])
        self._split: str | None = None

    @property
    def splits(self) -> list[str]:
        return list(self._splits)

    def split(self, name: str) -> "Store":
        """The rows of `train`, `val` or `test`, in the log's order."""
        if name not in self._splits:
            has = f"it has {', '.join(self._splits)}" if self._splits else "prepare it with --split 8:1:1"
            raise UsageError(f"{self.path} has no split {name!r}: {has}")
        part = object.__new__(Store)
        part.__dict__ = copy.copy(self.__dict__)
        part._rows, part._split = self._splits[name], name
        part.fingerprint = digest(self.manifest["fingerprint"], name)
        return part

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: ArrayLike | slice) -> Batch:
        return self.take(rows)

    def take(self, rows: ArrayLike | slice) -> Batch:
        numbers = row_numbers(rows, len(self))
        if not isinstance(self._rows, range):
            numbers = row_numbers(self._rows.take(numbers), len(self._records))
        elif self._rows.start:
            numbers += self._rows.start
        label = np.empty(len(numbers), np.float32)
        dense = np.empty((len(numbers), len(self.dense_names)), np.float32)
        sparse = np.empty((len(numbers), len(self.sparse_names)), np.int32)
        gather(self._records, numbers, label, dense, sparse)
        return Batch(label if self.labelled else None, dense, sparse, numbers)

    def will_read(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Have the system start to read these (start, stop) ranges of rows from disk, where it takes such advice."""
        if not hasattr(os, "posix_fadvise"):
            return
        with suppress(FileNotFoundError), open(self.file, "rb") as file:  # a later `prepare` may have removed it
            header, size = os.fstat(file.fileno()).st_size - self._records.nbytes, self._records.strides[0]
            for start, stop in ranges:
                first, end = int(self._rows[start]), int(self._rows[stop - 1]) + 1
                os.posix_fadvise(file.fileno(), header + first * size, (end - first) * size, os.POSIX_FADV_WILLNEED)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.manifest["fingerprint"], self._split)

    def __repr__(self) -> str:
        name = f"{self.path}, {self._split}" if self._split else self.path
        return f"Store({name}: {len(self):,} rows, {len(self.dense_names)} dense, {len(self.sparse_names)} sparse)"


def _mapped(file: Path, dtype: np.dtype[Any], length: int) -> NDArray[Any]:
    try:
        array = np.load(file, mmap_mode="r")
    except ValueError as error:
        raise DataError(f"{file} is damaged ({error}). Run `ctrlab prepare` on the log again.") from None
    if array.dtype != dtype or array.shape != (length,):
        raise DataError(f"{file} is not the array that the manifest describes. Run `ctrlab prepare` on the log again.")
    prefer_huge_pages(array.base)
    return np.asarray(array)


def _reopen(path: Path, fingerprint: str, split: str | None) -> Store:
    store = Store(path)
    if store.fingerprint != fingerprint:
        raise DataError(f"{path} was prepared again, with other data or settings, while in use. Open it anew.")
    return store.split(split) if split else store
