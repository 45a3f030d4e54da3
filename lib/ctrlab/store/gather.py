"""Random rows out of a store's packed records.

The time goes to cache misses, so rows are requested well ahead, and to translating addresses, so the file is held in
huge pages where the system can. Pages of 4 KiB make a gather up to twice as slow.
"""

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.memory import prefer_huge_pages
from ctrlab.util.native import copy, get, kernel, prefetch

__all__ = ["gather", "prefer_huge_pages"]  # the second was released from here

_AHEAD = 16  # rows
_LINE = 16  # 4-byte words in a cache line


@kernel
def gather(
    records: NDArray[np.int32],
    rows: NDArray[np.int64],
    label: NDArray[np.float32],
    dense: NDArray[np.float32],
    sparse: NDArray[np.int32],
) -> None:
    """Split `records[rows]`, each a label, the dense values and the ids. The caller has checked the row numbers."""
    width = records.shape[1]
    dense_width = dense.shape[1]
    sparse_width = sparse.shape[1]
    label_width = width - dense_width - sparse_width
    for i in range(len(rows)):
        if i + _AHEAD < len(rows):
            ahead = get(rows, i + _AHEAD) * width
            for word in range(0, width, _LINE):
                prefetch(records, ahead + word)
            prefetch(records, ahead + width - 1)
        start = get(rows, i) * width
        if label_width:
            copy(label, i, records, start, 1)
        copy(dense, i * dense_width, records, start + label_width, dense_width)
        copy(sparse, i * sparse_width, records, start + label_width + dense_width, sparse_width)
