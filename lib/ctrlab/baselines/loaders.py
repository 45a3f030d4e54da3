"""The best plain way to shuffled batches, and a source that stalls."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ctrlab.loading.batches import JOB_ROWS
from ctrlab.shuffle import RowNumbers
from ctrlab.store import Batch
from ctrlab.util.threads import prefetched


class Take:
    """A permutation from NumPy, and `take` on threads out of memory maps of the labels, dense values and ids.

    An array for each field is NumPy's fastest way to contiguous batches: splitting packed records costs it a copy.
    """

    def __init__(self, files: Sequence[Path], batch_size: int, threads: int = 2) -> None:
        self._arrays = [np.asarray(np.load(file, mmap_mode="r")) for file in files]
        self._batch_size = batch_size
        self._threads = threads

    def _take(self, rows: RowNumbers) -> list[Any]:
        return [*(array.take(rows, axis=0) for array in self._arrays), rows]

    def __iter__(self) -> Iterator[Batch]:
        size = self._batch_size
        order = np.random.default_rng(0).permutation(len(self._arrays[0]))
        job_rows = max(1, JOB_ROWS // size) * size  # as many batches at once as `Batches` gathers
        jobs = (order[start : start + job_rows] for start in range(0, len(order), job_rows))
        tensor = torch.from_numpy
        for label, dense, sparse, row in prefetched(self._take, jobs, self._threads, 2 * self._threads):
            for start in range(0, len(row), size):
                part = slice(start, start + size)
                yield Batch(tensor(label[part]), tensor(dense[part]), tensor(sparse[part]), tensor(row[part]))


class Jittery:
    """A source or a map-style dataset in which one row in `every` takes `seconds` longer, as on a network disk."""

    def __init__(self, source: Any, every: int, seconds: float) -> None:
        self._source = source
        self._every = every
        self._seconds = seconds

    def __len__(self) -> int:
        return len(self._source)

    def _stall(self, rows: RowNumbers | Sequence[int]) -> None:
        is_slow = np.asarray(rows) % self._every == self._every - 1
        time.sleep(self._seconds * np.count_nonzero(is_slow))

    def take(self, rows: RowNumbers) -> Batch:
        self._stall(rows)
        return self._source.take(rows)

    def __getitems__(self, rows: Sequence[int]) -> Any:
        self._stall(rows)
        return self._source.__getitems__(rows)
