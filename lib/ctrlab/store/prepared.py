"""A prepared log: one packed record a row in a memory-mapped `.npy`, so a random row costs one trip to memory.

A split is a range of rows, or a sorted array of row numbers. Opening a store maps every file it will need, so it stays
readable when a later `prepare` replaces the folder's contents. No row number reaches the compiled loop unchecked, even
one from the store's own files.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import DataError, UsageError
from ctrlab.store.batch import row_numbers
from ctrlab.store.kept import KEPT_FILE, Kept
from ctrlab.store.manifest import Manifest, damaged, open_current
from ctrlab.store.preview import preview
from ctrlab.store.records import ROWS_FILE, Records, mapped, record_dtype
from ctrlab.store.vocab import Vocab
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.showing import Shown, Summary

__all__ = ["ROWS_FILE", "Store", "mapped", "record_dtype"]  # the others were released from here


class Store(Shown):
    """The rows in a folder that `prepare` wrote, or one split of them."""

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path).absolute()
        open_current(self.path, self._open)

    def _open(self, manifest: Manifest) -> None:
        folder = self.path / manifest["data"]
        self.manifest = manifest
        self.file = folder / ROWS_FILE
        self.labelled: bool = manifest["labelled"]
        self.dense_names: list[str] = manifest["dense"]
        self.sparse_names: list[str] = manifest["sparse"]
        self.fingerprint: str = manifest["fingerprint"]
        self.vocab = Vocab(self.path, manifest)

        self._records = Records(folder, manifest)
        self.description = self._records.description
        self.label_names = list(self.description.labels)
        self.list_names = [column.name for column in self.description.lists]
        self._kept = Kept(folder / KEPT_FILE, manifest["rows"]) if self.description.keep else None
        self._splits = {name: _rows_of(split, folder) for name, split in manifest["splits"].items()}
        self._rows: range | NDArray[np.int64] = range(len(self._records))
        self._split_name: str | None = None
        self._is_plain = False

    @property
    def splits(self) -> list[str]:
        """Those of the whole store, also for one split of it."""
        return list(self._splits)

    def split(self, name: str) -> "Store":
        """The rows of `train`, `val` or `test`, in the log's order."""
        if self._split_name not in (None, name):
            raise UsageError(
                f"this is the {self._split_name} split of {self.path}, and none of its rows is in {name!r}. "
                "Take each split from the whole store."
            )
        if name not in self._splits:
            remedy = f"it has {', '.join(self._splits)}" if self._splits else "prepare it with --split 8:1:1"
            raise UsageError(f"{self.path} has no split {name!r}: {remedy}")
        view = self._copy()
        view._rows = self._splits[name]
        view._split_name = name
        view.fingerprint = digest(self.manifest["fingerprint"], name, *(["plain"] if self._is_plain else []))
        return view

    def plain(self) -> "Store":
        """The same rows as a four-field `Batch`: with the first label, and no weight, time or lists."""
        if self._is_plain or not self._records.has_events:
            return self
        view = self._copy()
        view._is_plain = True
        view.description = self.description.plain
        view.label_names = self.label_names[:1]
        view.list_names = []
        view.fingerprint = digest(self.manifest["fingerprint"], self._split_name, "plain")
        return view

    def _copy(self) -> "Store":
        view = object.__new__(Store)  # copy.copy would go through `__reduce__`, and open the files again
        vars(view).update(vars(self))
        return view

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: ArrayLike | slice) -> Any:
        return self.take(rows)

    def take(self, rows: ArrayLike | slice) -> Any:
        """A `Batch`, or an `EventBatch` from a store of format 2."""
        numbers = self._in_whole_log(row_numbers(rows, len(self)))
        return self._records.take_plain(numbers) if self._is_plain else self._records.take(numbers)

    def _in_whole_log(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Turns row numbers of this split into those of the log, in place where it can."""
        if isinstance(self._rows, range):
            if self._rows.start:
                numbers += self._rows.start
            return numbers
        numbers = self._rows.take(numbers)
        if numbers.view(np.uint64).max(initial=0) >= len(self._records):  # unsigned, a negative number is too large
            raise damaged(self.file.with_name(f"{self._split_name}.npy"), "names a row that the store does not have")
        return numbers

    def will_read(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Have the system start to read these (start, stop) ranges of rows from disk, where it takes such advice."""
        if not hasattr(os, "posix_fadvise"):
            return
        # It is only advice. A later `prepare` may have removed the file, and a damaged split is for `take` to report.
        with suppress(OSError, OverflowError), open(self.file, "rb") as file:
            header_bytes = os.fstat(file.fileno()).st_size - self._records.words.nbytes
            row_bytes = self._records.words.strides[0]
            for start, stop in ranges:
                first = int(self._rows[start])
                end = int(self._rows[stop - 1]) + 1
                offset = header_bytes + first * row_bytes
                os.posix_fadvise(file.fileno(), offset, (end - first) * row_bytes, os.POSIX_FADV_WILLNEED)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.manifest["fingerprint"], self._split_name, self._is_plain)

    def _summary(self) -> Summary:
        facts = {"folder": self.path.name}
        if self._split_name:
            facts["split"] = self._split_name
        elif self._splits:
            facts["splits"] = ", ".join(f"{name} {len(rows):,}" for name, rows in self._splits.items())
        return preview(self, facts)

    def __repr__(self) -> str:
        name = f"{self.path}, {self._split_name}" if self._split_name else self.path
        return f"Store({name}: {len(self):,} rows, {len(self.dense_names)} dense, {len(self.sparse_names)} sparse)"


def _rows_of(split: dict[str, Any], folder: Path) -> range | NDArray[np.int64]:
    if "file" in split:
        return mapped(folder / split["file"], np.dtype(np.int64), split["rows"])
    return range(split["start"], split["start"] + split["rows"])


def _reopen(path: Path, fingerprint: str, split: str | None, is_plain: bool = False) -> Store:
    store = Store(path)
    if store.fingerprint != fingerprint:
        raise DataError(f"{path} was prepared again, with other data or settings, while in use. Open it anew.")
    if is_plain:
        store = store.plain()
    return store.split(split) if split else store
