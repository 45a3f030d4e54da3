"""A batch in the making. Each column is filled in by whichever road can read it."""

from typing import Any

import numpy as np

from ctrlab.logs.description import Description
from ctrlab.store.batch import Batch, EventBatch, Ragged


class Encoded:
    """`labels`, `dense` and `sparse` are `[columns, rows]`. What stays None is not in the rows."""

    def __init__(self, description: Description, rows: int) -> None:
        self.labels: Any = None
        self.dense = np.empty((len(description.dense), rows), np.float32)
        self.sparse = np.empty((len(description.sparse_names), rows), np.int32)
        self.weight: Any = None
        self.time: Any = None
        self.lists: dict[str, Ragged | None] = {column.name: None for column in description.lists}

    def batch(self, with_events: bool) -> Batch | EventBatch:
        label = self.labels
        if label is not None:
            label = label[0] if len(label) == 1 else label.T.copy()
        fields = (label, self.dense.T.copy(), self.sparse.T.copy(), np.arange(self.dense.shape[1], dtype=np.int64))
        return EventBatch(*fields, self.weight, self.time, self.lists or None) if with_events else Batch(*fields)
