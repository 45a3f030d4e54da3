"""The line index in NumPy, and the numeric text that the line-index recipe reads."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
