"""Memory that is mapped from the system."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_MAPPED_BYTES = 1 << 20


def prefer_huge_pages(mapping: Any) -> None:
    """Ask that this `mmap.mmap` be held in huge pages. Only Linux knows the request."""
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)


def zeroed_words(count: int) -> NDArray[np.int64]:
    """Zeros that go back to the system when dropped. `malloc` would keep up to 64 MiB of them for each thread."""
    if 8 * count < _LEAST_MAPPED_BYTES:
        return np.zeros(count, np.int64)
    try:
        mapping = mmap.mmap(-1, 8 * count, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"cannot allocate {8 * count:,} bytes") from error
    prefer_huge_pages(mapping)
    return np.frombuffer(mapping, np.int64)
