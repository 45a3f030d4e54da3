"""Many threads writing `rows.npy`, a huge page at a time.

The system serves one write to a file at a time, and most of a write is the making of its pages. So a thread that would
have to wait copies into a map of the file instead. That takes no turn, but is slower on some file systems.
"""

import ctypes
import mmap
import sys
import threading
from contextlib import suppress

import numpy as np

from ctrlab.logs.tokens import Ids
from ctrlab.preparing.parts import write_at
from ctrlab.store.gather import prefer_huge_pages

HUGE_PAGE = 2 << 20  # bytes
_POPULATE_WRITE = 23  # a request to Linux, for which Python has no name


class PageWriter:
    def __init__(self, file: int, threads: int) -> None:
        self._file = file
        self._turn = threading.Lock()
        self._mapped: Ids | None = None
        if threads > 1 and sys.platform == "linux":
            with suppress(OSError, ValueError):  # not every file can be mapped
                mapping = mmap.mmap(file, 0)
                prefer_huge_pages(mapping)
                mapping.madvise(mmap.MADV_RANDOM)  # or pages further on would be filled with zeros too
                self._mapped = np.frombuffer(mapping, np.int32)

    def write(self, words: Ids, offset: int) -> None:
        # Part of a page is never mapped: on a cluster, another machine may be writing the rest of it.
        if words.nbytes == HUGE_PAGE and self._turn.locked() and self._copy_to_map(words, offset):
            return
        with self._turn:
            write_at(self._file, words, offset)

    def _copy_to_map(self, words: Ids, offset: int) -> bool:
        """False if the system declines. A write then either works or gives the reason."""
        if self._mapped is None:
            return False
        page = self._mapped[offset // 4 : offset // 4 + len(words)]
        # Asking for the memory first turns a full disk into a refusal, where the copy would kill the process.
        if len(page) < len(words) or not _advise(page, _POPULATE_WRITE):
            return False
        page[:] = words
        _advise(page, mmap.MADV_DONTNEED)  # the page stays in the file's cache, and no longer counts as our memory
        return True


def _advise(page: Ids, request: int) -> bool:
    """`mmap.madvise` would hold the GIL."""
    address = ctypes.c_void_p(page.ctypes.data)
    return ctypes.CDLL(None).madvise(address, ctypes.c_size_t(page.nbytes), request) == 0
