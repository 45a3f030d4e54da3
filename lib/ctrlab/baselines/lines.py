"""The line index in NumPy, and one table of numbers as text, as `.npy` and as HDF5."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from ctrlab.logs.lines import map_text
from ctrlab.store import Store
from ctrlab.util.threads import thread_count

_PIECE_BYTES = 1 << 20  # the comparison's result stays in the cache


def index_with_numpy(path: Path, save_path: Path) -> NDArray[np.int64]:
    """Where each line starts, found by comparing pieces of the file with a newline on all cores."""
    text = map_text(path)[:-1]  # a newline in the last byte starts no line

    def starts_in(first: int) -> NDArray[np.int64]:
        return np.flatnonzero(text[first : first + _PIECE_BYTES] == ord("\n")) + (first + 1)

    with ThreadPoolExecutor(thread_count()) as pool:
        later_starts = list(pool.map(starts_in, range(0, len(text), _PIECE_BYTES)))
    offsets = np.concatenate([np.zeros(1, np.int64), *later_starts])
    np.save(save_path, offsets)
    return offsets


def numeric_rows(store: Store) -> NDArray[np.float32]:
    """Label, dense values with 0 for missing, and ids, as one table."""
    rows = store[:]
    labels = [rows.label[:, None]] if store.labelled else []
    return np.concatenate([*labels, np.nan_to_num(rows.dense), rows.sparse], axis=1, dtype=np.float32)


def write_numeric_text(table: NDArray[np.float32], path: Path) -> None:
    columns = pa.table({str(position): np.ascontiguousarray(column) for position, column in enumerate(table.T)})
    csv.write_csv(columns, path, csv.WriteOptions(include_header=False, delimiter=" "))


class SavedTable(NamedTuple):
    text: Path
    npy: NDArray[np.float32]  # mapped
    hdf5: Any  # an open h5py dataset, or None


@contextmanager
def saved_as_text_and_binary(table: NDArray[np.float32], parent: Path, with_hdf5: bool) -> Iterator[SavedTable]:
    """The files lie in a folder of their own under `parent`, until the block ends."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        write_numeric_text(table, folder / "rows.txt")
        np.save(folder / "rows.npy", table)
        mapped = np.asarray(np.load(folder / "rows.npy", mmap_mode="c"))  # indexing a plain array costs less
        hdf5 = None
        if with_hdf5:
            import h5py

            with h5py.File(folder / "rows.h5", "w") as file:
                file["rows"] = table
            hdf5 = stack.enter_context(h5py.File(folder / "rows.h5", "r"))["rows"]  # h5py is faster when read-only
        yield SavedTable(folder / "rows.txt", mapped, hdf5)


def take_from_hdf5(dataset: Any, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """`rows` must rise. A slice is much faster than a list in h5py, so neighbours are read as one."""
    if rows[-1] - rows[0] == len(rows) - 1:
        return dataset[rows[0] : rows[-1] + 1]
    return dataset[rows]
