"""A block of columns as it waits on disk between the steps, two fifths smaller than in memory.

A column of 4-byte values is saved as *planes*: the first byte of every value, then the second, and so on. A plane of
only zeros is left out, as are the high bytes of small ids and the low bytes of small whole floats. A byte of flags
before the planes says which are there.
"""

import numpy as np

from ctrlab.logs.tokens import Bytes, Ids
from ctrlab.util.native import get, kernel, put


def room_for(columns: int, rows: int) -> int:
    """The most bytes that a block can take."""
    return columns * (1 + 4 * rows)


@kernel
def pack(block: Ids, packed: Bytes) -> int:
    """Returns the bytes used."""
    columns, rows = block.shape
    at = 0
    for first in range(0, columns * rows, rows):
        used_bits = np.int32(0)  # staying within int32 lets the compiler take more values at a time
        for row in range(rows):
            used_bits = np.int32(used_bits | get(block, first + row))
        flags_at = at
        at += 1
        flags = 0
        for plane in range(4):
            if (used_bits >> 8 * plane) & 0xFF:
                for row in range(rows):
                    put(packed, at + row, np.int32(get(block, first + row)) >> 8 * plane)
                flags |= 1 << plane
                at += rows
        put(packed, flags_at, flags)
    return at


@kernel
def unpack(packed: Bytes, block: Ids) -> None:
    """`packed` must have `room_for` the block, whatever it holds."""
    columns, rows = block.shape
    at = 0
    for first in range(0, columns * rows, rows):
        flags = get(packed, at)
        at += 1
        for row in range(rows):
            put(block, first + row, 0)
        for plane in range(4):
            if (flags >> plane) & 1:
                for row in range(rows):
                    put(block, first + row, get(block, first + row) | get(packed, at + row) << 8 * plane)
                at += rows
