"""The best plain ways to shuffled batches, with and without lists, and a source that stalls."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ctrlab.loading.batches import JOB_ROWS
from ctrlab.shuffle import RowNumbers
from ctrlab.store import Batch, EventBatch, Ragged, Store
from ctrlab.util.native import read_only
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
        jobs = _shuffled_jobs(len(self._arrays[0]), size)
        tensor = torch.from_numpy
        for label, dense, sparse, row in prefetched(self._take, jobs, self._threads, 2 * self._threads):
            for start in range(0, len(row), size):
                part = slice(start, start + size)
                yield Batch(tensor(label[part]), tensor(dense[part]), tensor(sparse[part]), tensor(row[part]))


def _shuffled_jobs(rows: int, batch_size: int) -> Iterator[RowNumbers]:
    order = np.random.default_rng(0).permutation(rows)
    job_rows = max(1, JOB_ROWS // batch_size) * batch_size  # as many batches at once as `Batches` gathers
    return (order[start : start + job_rows] for start in range(0, rows, job_rows))


class TakeEvents:
    """As `Take`, for rows with lists that are in memory. `take` is `arrow_take(rows)` or `numpy_take(rows)`."""

    def __init__(self, take: Callable[[RowNumbers], EventBatch], rows: int, batch_size: int, threads: int = 2) -> None:
        self._take = take
        self._rows = rows
        self._batch_size = batch_size
        self._threads = threads

    def __iter__(self) -> Iterator[EventBatch]:
        size = self._batch_size
        tensor = torch.from_numpy
        with warnings.catch_warnings(action="ignore"):
            tensor(read_only(np.zeros(1)))  # torch warns once of such an array, and Arrow's are all so
        jobs = _shuffled_jobs(self._rows, size)
        for *fields, lists in prefetched(self._take, jobs, self._threads, 2 * self._threads):
            for start in range(0, len(fields[1]), size):
                part = slice(start, start + size)
                cut = {}
                for name, ragged in lists.items():
                    offsets = ragged.offsets()[0][start : start + size + 1]
                    cut[name] = Ragged(tensor(ragged.values()[offsets[0] : offsets[-1]]), tensor(offsets - offsets[0]))
                tensors = [None if field is None else tensor(field[part]) for field in fields]
                yield EventBatch._make([*tensors, cut])


def arrow_take(whole: EventBatch) -> Callable[[RowNumbers], EventBatch]:
    """`take` of one record batch, in the types that Arrow is fastest with: fixed-size lists, and 32-bit offsets."""
    arrays = _arrays_of(whole)
    columns = {
        name: pa.FixedSizeListArray.from_arrays(array.reshape(-1), array[0].size) for name, array in arrays.items()
    }
    for name, lists in whole.lists.items():
        columns[f"list {name}"] = pa.ListArray.from_arrays(lists.offsets()[0].astype(np.int32), lists.values())
    table = pa.record_batch(columns)

    def take(rows: RowNumbers) -> EventBatch:
        taken = table.take(rows)
        fields = {name: taken[name].values.to_numpy().reshape(-1, *array.shape[1:]) for name, array in arrays.items()}
        lists = {}
        for name in whole.lists:
            column = taken[f"list {name}"]
            lists[name] = Ragged(column.values.to_numpy(), column.offsets.to_numpy().astype(np.int64))
        return whole._replace(**fields, row=rows, lists=lists)

    return take


def numpy_take(whole: EventBatch) -> Callable[[RowNumbers], EventBatch]:
    """It computes the position of every item that is wanted, which is less obvious than Arrow's way, and faster."""
    arrays = _arrays_of(whole)
    spans = {}  # each row's first item and length lie together, so that they cost one trip to memory
    for name, lists in whole.lists.items():
        (offsets,) = lists.offsets()
        spans[name] = np.stack([offsets[:-1], np.diff(offsets)], axis=1)

    def take(rows: RowNumbers) -> EventBatch:
        lists = {}
        for name, its_spans in spans.items():
            firsts, lengths = its_spans.take(rows, axis=0).T
            offsets = np.append(0, np.cumsum(lengths))
            items = np.repeat(firsts - offsets[:-1], lengths)
            items += np.arange(len(items))
            lists[name] = Ragged(whole.lists[name].values().take(items), offsets)
        fields = {name: array.take(rows, axis=0) for name, array in arrays.items()}
        return whole._replace(**fields, row=rows, lists=lists)

    return take


def _arrays_of(whole: EventBatch) -> dict[str, Any]:
    """Those that have to be taken. A batch's row numbers are known already."""
    return {name: field for name, field in whole._asdict().items() if isinstance(field, np.ndarray) and name != "row"}


def require_rows_of(store: Store, loader: Iterable[EventBatch]) -> None:
    """That a side of a race gives every row once, in tensors that equal what the store gives for those rows."""
    times_seen = np.zeros(len(store), np.int64)
    for batch in loader:
        rows = batch.row.numpy()
        np.add.at(times_seen, rows, 1)
        for tensor, array in zip(_leaves(batch), _leaves(store[rows]), strict=True):
            given = tensor.numpy()
            if (given.dtype, given.shape, given.tobytes()) != (array.dtype, array.shape, array.tobytes()):
                raise AssertionError(f"the batch that begins with row {rows[0]} differs from the store's")
    if (times_seen != 1).any():
        raise AssertionError("the epoch does not have every row once")


def _leaves(batch: EventBatch) -> list[Any]:
    *fields, lists = batch
    of_lists = [part for ragged in lists.values() for part in (ragged.values(), *ragged.offsets())]
    return [field for field in fields if field is not None] + of_lists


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
