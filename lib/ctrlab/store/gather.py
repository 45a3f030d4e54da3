"""Random rows out of a store's packed records.

The time goes to cache misses, so rows are requested well ahead, and to translating addresses, so the file is held in
huge pages where the system can. Pages of 4 KiB make a gather up to twice as slow.
"""

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs.description import MAX_LIST
from ctrlab.util.memory import prefer_huge_pages  # it was released from here
from ctrlab.util.native import copy, get, get_word, inlined, kernel, prefetch, put

__all__ = ["SLACK", "gather", "gather_events", "gather_items", "group_by_part", "prefer_huge_pages"]

SLACK = 16  # items that `gather_items` may write past a list's end
_AHEAD = 16  # rows
_FAR_AHEAD = 64  # rows, where each is so short that fewer would leave the memory idle
_LINE = 16  # 4-byte words in a cache line


@inlined
def _prefetch_record(records: NDArray[np.int32], start: int, width: int) -> None:
    for word in range(0, width, _LINE):
        prefetch(records, start + word)
    prefetch(records, start + width - 1)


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
            _prefetch_record(records, get(rows, i + _AHEAD) * width, width)
        start = get(rows, i) * width
        if label_width:
            copy(label, i, records, start, 1)
        copy(dense, i * dense_width, records, start + label_width, dense_width)
        copy(sparse, i * sparse_width, records, start + label_width + dense_width, sparse_width)


@kernel
def gather_events(
    records: NDArray[np.int32],
    rows: NDArray[np.int64],
    shape: tuple[int, ...],
    label: NDArray[np.float32],
    dense: NDArray[np.float32],
    weight: NDArray[np.float32],
    time: NDArray[np.int64],
    first_items: NDArray[np.int64],
    offsets: NDArray[np.int64],
    sparse: NDArray[np.int32],
) -> None:
    """The same for records of any `RecordShape`. The lengths of each list are summed into its row of `offsets`.

    A field is passed over if its array is empty, and `label` has a column for each of the first labels that are wanted.
    """
    dense_at, weight_at, time_at, first_item_at, lengths_at, sparse_at, width = shape
    labels = label.shape[1]
    offsets[:, 0] = 0
    distance = _FAR_AHEAD if width <= 2 * _LINE else _AHEAD
    for i in range(len(rows)):
        if i + distance < len(rows):
            _prefetch_record(records, get(rows, i + distance) * width, width)
        start = get(rows, i) * width
        for k in range(labels):
            copy(label, i * labels + k, records, start + k, 1)
        copy(dense, i * (weight_at - dense_at), records, start + dense_at, weight_at - dense_at)
        if len(weight):
            copy(weight, i, records, start + weight_at, 1)
        if len(time):
            put(time, i, get_word(records, start + time_at))
        if len(first_items):
            put(first_items, i, get_word(records, start + first_item_at))
        for k in range(len(offsets)):
            at = k * (len(rows) + 1) + i
            length = min(get(records, start + lengths_at + k) & 0x7FFFFFFF, MAX_LIST)  # it comes from a file
            put(offsets, at + 1, get(offsets, at) + length)
        copy(sparse, i * (width - sparse_at), records, start + sparse_at, width - sparse_at)


@kernel
def gather_items(
    items: NDArray[np.int32],
    first_items: NDArray[np.int64],
    offsets: NDArray[np.int64],
    starts: NDArray[np.int64],
    values: NDArray[np.int32],
) -> bool:
    """Copy each list's items into `values`, from its own start on. False if a row names items that are not there."""
    rows = len(first_items)
    for i in range(rows):
        ahead = get(first_items, min(i + _FAR_AHEAD, rows - 1))
        for word in range(0, 3 * _LINE, _LINE):  # a few short lists, with the slack, often reach a third line
            prefetch(items, ahead + word)
        item = get(first_items, i)
        for k in range(len(starts)):
            offset = get(offsets, k * (rows + 1) + i)
            length = get(offsets, k * (rows + 1) + i + 1) - offset
            if item < 0 or item > len(items) - length:
                return False
            if length <= SLACK and item + SLACK <= len(items):
                # A fixed size needs no call and no branch on the length. The next row overwrites the excess.
                copy(values, get(starts, k) + offset, items, item, SLACK)
            else:
                copy(values, get(starts, k) + offset, items, item, length)
            item += length
    return True


@kernel
def group_by_part(
    rows: NDArray[np.int64],
    starts: NDArray[np.int64],
    positions: NDArray[np.int64],
    back: NDArray[np.int64],
    ends: NDArray[np.int64],
) -> None:
    """A counting sort of checked rows of joined stores, which begin at `starts`.

    `positions` gets each row's position in its part, part after part, and `ends` where each part's end there.
    Row `i` is then at `back[i]`.
    """
    ends[:] = 0
    for i in range(len(rows)):
        part = 0
        left = len(starts) - 1
        while left:  # a binary search with no branch on a comparison, which could not be predicted
            half = (left + 1) >> 1
            part += half * (get(starts, part + half) <= get(rows, i))
            left -= half
        put(back, i, part)
        put(ends, part, get(ends, part) + 1)
    before = 0
    for part in range(len(ends)):
        count = get(ends, part)
        put(ends, part, before)
        before += count
    for i in range(len(rows)):
        part = get(back, i)
        place = get(ends, part)
        put(positions, place, get(rows, i) - get(starts, part))
        put(back, i, place)
        put(ends, part, place + 1)
