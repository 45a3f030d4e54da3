"""A job's rows, cut into equal batches of tensors.

`stage` does all that takes time, on a prefetching thread. `cut` runs on the consumer's, and only slices.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from ctrlab.loading.devices import Placement
from ctrlab.store import Batch, EventBatch, Ragged


class _StagedList(NamedTuple):
    values: Any
    offsets: Any  # each batch's own, from 0, one batch after another
    edges: list[int]  # where each batch's values begin, and the last one's end


def stage(taken: Batch | EventBatch, count: int, placement: Placement) -> list[Any]:
    """The fields of rows that are to become `count` batches, on their device."""
    fields: list[Any] = []
    for field in taken:
        if isinstance(field, dict):
            fields.append({name: _stage_list(lists, count, placement) for name, lists in field.items()})
        else:
            fields.append(_sent(field, placement))
    return fields


def _stage_list(lists: Ragged, count: int, placement: Placement) -> _StagedList:
    (offsets,) = lists.offsets()
    size = (len(offsets) - 1) // count
    by_batch = sliding_window_view(offsets, size + 1)[::size]
    from_zero = by_batch - by_batch[:, :1]
    edges = offsets[::size].tolist()
    return _StagedList(_sent(lists.values(), placement), _sent(from_zero.reshape(-1), placement), edges)


def _sent(array: Any, placement: Placement) -> Any:
    if array is None or placement.device == "cpu":
        return array
    return placement.send(torch.from_numpy(array))


def cut(fields: Iterable[Any], count: int, placement: Placement) -> Iterator[Any]:
    """`count` equal batches out of whole arrays or placed tensors, made only as they are asked for."""
    columns: list[Iterable[Any]] = []
    for field in fields:
        if field is None:
            columns.append(itertools.repeat(None))
        elif isinstance(field, dict):
            columns.append(_cut_lists(field, count, placement))
        else:
            columns.append(_cut_evenly(field, count, placement))
    kind = Batch if len(columns) == len(Batch._fields) else EventBatch
    make_batch = partial(tuple.__new__, kind)  # `_make` without its call in Python, which shows at small sizes
    return map(make_batch, zip(*columns, strict=False))


def _cut_evenly(field: Any, count: int, placement: Placement) -> Iterable[torch.Tensor]:
    shape = (count, len(field) // count, *field.shape[1:])
    if isinstance(field, np.ndarray):
        # Unlike a view, such a tensor is saved or sent to another process without the rest of its job.
        return map(torch.from_numpy, field.reshape(shape))
    return placement.receive(field).view(shape).unbind()


def _cut_lists(lists: dict[str, _StagedList], count: int, placement: Placement) -> Iterator[dict[str, Ragged]]:
    columns = {}
    for name, staged in lists.items():
        values = _cut_at(staged.values, staged.edges, placement)
        columns[name] = map(Ragged, values, _cut_evenly(staged.offsets, count, placement))
    for _ in range(count):
        yield {name: next(column) for name, column in columns.items()}


def _cut_at(values: Any, edges: list[int], placement: Placement) -> Iterable[torch.Tensor]:
    spans = itertools.starmap(slice, itertools.pairwise(edges))
    if isinstance(values, np.ndarray):
        return map(torch.from_numpy, map(values.__getitem__, spans))
    return map(placement.receive(values).__getitem__, spans)
