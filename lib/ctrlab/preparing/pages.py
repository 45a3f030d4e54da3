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
from ctrlab.util.memory import prefer_huge_pages

HUGE_PAGE = 2 << 20  # bytes
_POPULATE_WRITE = 23  # a request to Linux, for which Python has no name


class PageWriter:
    def __init__(self, file: int, may_map: bool) -> None:
        """Machines that share a file must not map it: each would write back whole pages, over the others' rows."""
        self._file = file
        self._turn = threading.Lock()
        self._mapped: Ids | None = None
        if may_map and sys.platform == "linux":
            with suppress(OSError, ValueError):  # not every file can be mapped
                mapping = mmap.mmap(file, 0)
                prefer_huge_pages(mapping)
                mapping.madvise(mmap.MADV_RANDOM)  # or pages further on would be filled with zeros too
                self._mapped = np.frombuffer(mapping, np.int32)

    def write(self, words: Ids, offset: int) -> None:
        if self._turn.locked() and self._copy_to_map(words, offset):
            return
        with self._turn:
            write_at(self._file, words, offset)

    def _copy_to_map(self, words: Ids, offset: int) -> bool:
        """False if the system declines. A write then either works or gives the reason."""
        if self._mapped is None:
            return False
        start = offset // 4
        stop = start + len(words)
        pages = self._mapped[(offset - offset % mmap.PAGESIZE) // 4 : stop]
        # Asking for the memory first turns a full disk into a refusal, where the copy would kill the process.
        if stop > len(self._mapped) or not _advise(pages, _POPULATE_WRITE):
            return False
        self._mapped[start:stop] = words
        _advise(pages, mmap.MADV_DONTNEED)  # they stay in the file's cache, and no longer count as our memory
        return True


def _advise(pages: Ids, request: int) -> bool:
    """`mmap.madvise` would hold the GIL."""
    address = ctypes.c_void_p(pages.ctypes.data)
    return ctypes.CDLL(None).madvise(address, ctypes.c_size_t(pages.nbytes), request) == 0
