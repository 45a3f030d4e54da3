"""A model's columns as *fields*, each an id and a weight, and its lists as *bags* of ids.

A dense column has one id, and its value as the weight. A sparse column has its own range of ids, and weight 1. The
fields keep the order that they were built in, whatever order a later source has its columns in.

Both of the model's tables begin with those ids. After them the deep table has each vocabulary that only lists use, so
a token has one embedding wherever it occurs. The wide table has each list's ids anew, since an ad that was seen before
says something else about a click than the ad being shown.
"""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.store import Batch, EventBatch
from ctrlab.training.schema import Positions, Schema, label_names, positions

AnyBatch = Batch | EventBatch


class Bags(NamedTuple):
    """The items of a batch's lists, as `embedding_bag` takes them: the first list of every row, then the second."""

    wide_ids: Tensor
    deep_ids: Tensor
    starts: Tensor  # [lists * rows]


class Fields:
    """Turns batches of a Store, a TextLog or an Encoder into the ids and weights of the named columns, or of all.

    It reads the batches of one source. `on` gives the same fields for another.
    """

    _dense: Positions  # where the source's batches have each of these columns
    _sparse: Positions
    _widths: tuple[int, int] | None  # how many dense and sparse columns those batches have
    _labels: Sequence[str] = ()  # the names of their labels
    extra_wide_ids = 0  # by how many the wide table is longer than `ids`

    def __init__(self, source: Any, columns: Sequence[str] | None = None) -> None:
        self._read_from(source, Schema.of(source, columns))

    @classmethod
    def from_schema(cls, schema: Schema, source: Any) -> Self:
        fields = object.__new__(cls)
        fields._read_from(source, schema)
        return fields

    def on(self, source: Any) -> Self:
        """For a source with its columns in any order. One that names no columns is taken to have the same order."""
        if not all(hasattr(source, name) for name in ("dense_names", "sparse_names", "vocab")):
            return self
        fields = copy.copy(self)
        fields._read_from(source, self.schema)
        return fields

    def reorder(self, schema: Schema) -> None:
        """Give the same columns in another order: that of the weights in a checkpoint."""
        self._dense = self._dense[positions(schema.dense, self.schema.dense, "dense")]
        self._sparse = self._sparse[positions(schema.sparse, self.schema.sparse, "sparse")]
        self._number_ids(schema)

    def _read_from(self, source: Any, schema: Schema) -> None:
        self._dense, self._sparse = schema.locate(source)
        self._widths = (len(source.dense_names), len(source.sparse_names))
        self._labels = label_names(source)
        self._number_ids(schema)

    def _number_ids(self, schema: Schema) -> None:
        self.schema = schema
        self.names = schema.names
        sizes = np.array([1] * len(schema.dense) + schema.sizes, np.int64)
        self.ids = int(sizes.sum())
        self._first_ids = sizes.cumsum() - sizes
        first_deep_ids = dict(zip(schema.sparse, self._first_ids[len(schema.dense) :].tolist(), strict=True))
        wide_ids = self.ids
        self._first_item_ids = {}  # of each list, in the wide table and in the deep one
        for field in schema.lists:
            if field.vocab not in first_deep_ids:
                first_deep_ids[field.vocab] = self.ids
                self.ids += field.size
            self._first_item_ids[field.name] = (wide_ids, first_deep_ids[field.vocab])
            wide_ids += field.size
        self.extra_wide_ids = wide_ids - self.ids

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "schema" not in state:  # pickled by 0.1.0, which kept the columns' names and sizes only
            dense = len(self._dense)
            sizes = np.diff(self._first_ids, append=self.ids)[dense:].tolist()
            self.schema = Schema(self.names[:dense], self.names[dense:], sizes, vocabulary=None, digests=[])
            self._widths = None

    def __len__(self) -> int:
        return len(self.names)

    def select(self, batch: AnyBatch) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Its dense and its sparse columns."""
        dense = np.asarray(batch.dense)
        sparse = np.asarray(batch.sparse)
        if self._widths not in (None, (dense.shape[1], sparse.shape[1])):
            self._report_other_source(dense.shape[1], sparse.shape[1])
        sparse = sparse.take(self._sparse, axis=1)
        self._require_known(sparse)
        return dense.take(self._dense, axis=1), sparse

    def _require_known(self, sparse: NDArray[np.int32]) -> None:
        """The columns share a table, so an id past its own column's would pass for one of the next."""
        is_outside = (sparse < 0) | (sparse >= self.schema.sizes)
        if is_outside.any():
            row, column = np.argwhere(is_outside)[0]
            raise _unknown_id(self.schema.sparse[column], sparse[row, column])

    def _report_other_source(self, dense: int, sparse: int) -> None:
        """A batch has no names, so its width is all that can show it to be from another source."""
        message = (
            f"this batch has {dense} dense and {sparse} sparse columns, so it is not from the model's source. "
            "To match columns by name, first set model.fields = model.fields.on(source)"
        )
        if (self._dense >= dense).any() or (self._sparse >= sparse).any():
            raise UsageError(message)
        warnings.warn(message, DataWarning, stacklevel=2)

    def __call__(self, batch: AnyBatch) -> tuple[Tensor, Tensor]:
        """Of the dense and the sparse columns. `bags` has the lists."""
        dense, sparse = self.select(batch)
        ids = np.hstack([np.zeros(dense.shape, np.int32), sparse]) + self._first_ids
        weights = np.hstack([dense, np.ones(sparse.shape, np.float32)])
        return torch.from_numpy(ids), torch.from_numpy(weights)

    def bags(self, batch: AnyBatch) -> Bags | None:
        """None if there are no lists among the fields."""
        if not self.schema.lists:
            return None
        lists = getattr(batch, "lists", None) or {}
        positions(self.schema.list_names, list(lists), "list")
        wide_ids = []
        deep_ids = []
        starts = []
        items_before = 0
        for field in self.schema.lists:
            items = np.asarray(lists[field.name].values()).astype(np.int64)
            is_outside = (items < 0) | (items >= field.size)
            if is_outside.any():
                raise _unknown_id(field.name, items[is_outside][0])
            first_wide_id, first_deep_id = self._first_item_ids[field.name]
            wide_ids.append(items + first_wide_id)
            deep_ids.append(items + first_deep_id)
            starts.append(np.asarray(lists[field.name].offsets()[0])[:-1] + items_before)
            items_before += len(items)
        return Bags(*(torch.from_numpy(np.concatenate(parts)) for parts in (wide_ids, deep_ids, starts)))

    @property
    def heads(self) -> int:
        """How many labels a model of these fields predicts."""
        return max(1, len(self.schema.labels))

    def labels(self, batch: AnyBatch, count: int | None = None) -> Tensor:
        """[rows, heads], or the first few of those."""
        return self.schema.labels_of(torch.as_tensor(batch.label), self._labels, count)


def _unknown_id(column: str, number: int) -> DataError:
    return DataError(
        f"column {column} has the id {number}, which its vocabulary lacks. "
        "The rows are of another vocabulary, or the store is damaged: check it with `ctrlab verify`"
    )
