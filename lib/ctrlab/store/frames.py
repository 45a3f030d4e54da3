"""Rows as a pandas frame, with tokens for their ids."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctrlab.logs.description import Description
from ctrlab.store.batch import Batch, EventBatch
from ctrlab.store.manifest import damaged
from ctrlab.store.vocab import MISSING, RESERVED, Column, Vocab


def as_frame(batch: Batch | EventBatch, kept: pa.Table | None, description: Description, vocab: Vocab) -> pd.DataFrame:
    """A column with two roles comes once, as the first of: label, time, weight, kept, dense, sparse, list."""
    events = EventBatch(*batch)
    columns: dict[str, Any] = {}
    if description.labels:
        labels = events.label.reshape(len(events.row), len(description.labels))
        columns.update(zip(description.labels, labels.T, strict=True))
    if description.time:
        columns[description.time] = pd.to_datetime(events.time.view("datetime64[us]"), utc=True)
    if events.weight is not None:
        columns[description.weight or _free_name("weight", description)] = events.weight
    if kept is not None:
        for name in description.keep:
            # As floats, which is how pandas would hold them beside a null, long ids would be rounded.
            columns.setdefault(name, kept[name].to_pandas(integer_object_nulls=True))
    for name, values in zip(description.dense, events.dense.T, strict=True):
        columns.setdefault(name, values)
    for name, ids in zip(description.sparse_names, events.sparse.T, strict=True):
        columns.setdefault(name, _tokens(vocab, name, ids).to_pandas())
    for name, lists in (events.lists or {}).items():
        tokens = pa.LargeListArray.from_arrays(lists.offsets()[0], _tokens(vocab, name, lists.values()))
        columns.setdefault(name, pd.Series(tokens.to_pylist(), dtype=object))
    frame = pd.DataFrame(columns)
    frame.index = pd.Index(events.row, name="row")
    return frame


def _free_name(name: str, description: Description) -> str:
    lists = (column.name for column in description.lists)
    taken = {*description.labels, description.time, *description.keep, *description.dense, *description.sparse, *lists}
    while name in taken:
        name += "_"
    return name


def _tokens(vocab: Vocab, name: str, ids: NDArray[np.int32]) -> pa.Array:
    column: Column = vocab[name]
    if (ids.astype(np.uint32) >= len(column)).any():
        raise damaged(vocab.folder, f"holds an id of {name} that its vocabulary lacks")
    numbers = pa.array(ids, mask=ids == MISSING)
    if not column.buckets:
        return column.tokens.take(numbers)
    buckets = pc.subtract(numbers, RESERVED).cast(pa.string())
    return pc.binary_join_element_wise("<bucket ", buckets, ">", "")
