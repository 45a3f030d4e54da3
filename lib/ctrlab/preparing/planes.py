"""A block of columns as it waits on disk between the steps, two fifths smaller than in memory.

A column of 4-byte values is saved as *planes*: the first byte of every value, then the second, and so on. A plane of
only zeros is left out, as are the high bytes of small ids and the low bytes of small whole floats. One byte before the
planes says which are there.
"""

import numpy as np

from ctrlab.logs.tokens import Bytes, Ids
from ctrlab.util.native import get, kernel, put


def room_for(columns: int, rows: int) -> int:
    return columns * (1 + 4 * rows)


@kernel
def pack(block: Ids, packed: Bytes) -> int:
    """Returns the bytes used."""
    (columns, rows), at = block.shape, 0
    for first in range(0, columns * rows, rows):
        used = np.int32(0)
        for row in range(rows):
            used = np.int32(used | get(block, first + row))
        mark, present, at = at, 0, at + 1
        for plane in range(4):
            if used >> 8 * plane & 0xFF:
                for row in range(rows):
                    put(packed, at + row, np.int32(get(block, first + row)) >> 8 * plane)
                present, at = present | 1 << plane, at + rows
        put(packed, mark, present)
    return at


@kernel
def unpack(packed: Bytes, block: Ids) -> None:
    """`packed` must have `room_for` the block, whatever it holds."""
    (columns, rows), at = block.shape, 0
    for first in range(0, columns * rows, rows):
        present, at = get(packed, at), at + 1
        for row in range(rows):
            put(block, first + row, 0)
        for plane in range(4):
            if present >> plane & 1:
                for row in range(rows):
                    put(block, first + row, get(block, first + row) | get(packed, at + row) << 8 * plane)
                at += rows
