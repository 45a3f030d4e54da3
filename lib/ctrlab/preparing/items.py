"""The items of lists, on their way from a saved block into `items.npy`.

A block holds them list by list, with provisional ids. The store holds them row by row, with final ones.
"""

import numpy as np

from ctrlab.logs.description import Description
from ctrlab.logs.keys import Ids, Words
from ctrlab.store.records import RecordShape
from ctrlab.util.native import get, kernel, put


def list_vocabularies(description: Description) -> list[int]:
    """The position of each list's vocabulary."""
    return [description.vocabularies.index(column.vocab) for column in description.lists]


def by_list(items: Ids, block: Ids, shape: RecordShape) -> list[Ids]:
    sizes = block[shape.lengths : shape.sparse].sum(axis=1)
    assert sizes.sum() == len(items)
    return np.split(items, np.cumsum(sizes)[:-1])


def by_row(items: Ids, block: Ids, shape: RecordShape, first_item: int) -> Ids:
    """Also gives the block's records their first items."""
    lengths = block[shape.lengths : shape.sparse]
    sizes = lengths.sum(axis=1)
    first_items = np.empty(block.shape[1], np.int64)
    reordered = np.empty_like(items)
    _interleave(items, np.cumsum(sizes) - sizes, lengths, first_items, reordered)
    block[shape.first_item : shape.lengths] = (first_items + first_item).view(np.int32).reshape(-1, 2).T
    return reordered


@kernel
def _interleave(items: Ids, starts: Words, lengths: Ids, first_items: Words, reordered: Ids) -> None:
    rows = len(first_items)
    filled = 0
    for row in range(rows):
        put(first_items, row, filled)
        for column in range(len(starts)):
            start = get(starts, column)
            length = get(lengths, column * rows + row)
            for k in range(length):
                put(reordered, filled + k, get(items, start + k))
            put(starts, column, start + length)
            filled += length
