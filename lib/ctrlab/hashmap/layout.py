"""The table's geometry, which both devices share.

A slot is a key and its value side by side, each in a word as wide as the wider of the two. A 64-byte bucket of slots
fills from the left, and a page is 512 buckets. The hash's high bits choose a page, and its low bits a bucket there and
an odd stride. A search ends at its key or at the first empty slot. After `LOCAL_PROBES` full buckets it strides
over the whole table instead, so a crowded page loses nothing.

An erased slot is marked, and searches pass over it. An insert may take it only after searching on to an empty slot, or
it could miss its own key further on. The two keys that equal the marks each have a spare bucket after the last page.

numba's cache does not notice an edit to the constants here: delete the `__pycache__` folder after one.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

BUCKET_BYTES = 64
PAGE_BUCKETS = 512  # 32 KiB, which fits in a block's shared memory on every card
SPARE_BUCKETS = 2
LOCAL_PROBES = 64
FULLEST = 0.95  # of the slots: beyond this a search for an absent key soon reads the whole table

Array = Any  # NumPy's on the CPU, CuPy's on a GPU


@dataclass(frozen=True)
class Layout:
    key: np.dtype[Any]
    value: np.dtype[Any]  # a signed integer that carries the value's bits
    salt: int  # mixed into the hash

    @cached_property
    def word(self) -> np.dtype[Any]:
        return max(self.key, self.value, key=lambda dtype: dtype.itemsize)

    @cached_property
    def bucket_slots(self) -> int:
        return BUCKET_BYTES // (2 * self.word.itemsize)

    @cached_property
    def page_slots(self) -> int:
        return PAGE_BUCKETS * self.bucket_slots

    def pages(self, slots: float) -> int:
        return math.ceil(slots / self.page_slots)

    def words(self, pages: int) -> int:
        """In a table of this many pages, with its spare buckets."""
        return 2 * self.bucket_slots * (pages * PAGE_BUCKETS + SPARE_BUCKETS)
