"""Wide&Deep over fields, each an id and a weight. All fields share one wide and one deep table.

A dense column has one id, and its value as the weight. A sparse column has its own range of ids, and weight 1.
The fields keep the order that they were built in, whatever order a later source has its columns in.
"""

import copy
import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.store import Batch
from ctrlab.training.options import DIM, HIDDEN
from ctrlab.training.schema import Positions, Schema, positions
from ctrlab.util.checks import whole_number

__all__ = ["DIM", "HIDDEN", "Fields", "WideDeep", "layer_widths"]


class Fields:
    """Turns batches of a Store or a TextLog into the ids and weights of the named columns, or of all.

    It reads the batches of one source. `on` gives the same fields for another.
    """

    _dense: Positions  # where the source's batches have each of these columns
    _sparse: Positions
    _widths: tuple[int, int] | None  # how many dense and sparse columns those batches have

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
        self._number_ids(schema)

    def _number_ids(self, schema: Schema) -> None:
        self.schema = schema
        self.names = schema.names
        sizes = np.array([1] * len(schema.dense) + schema.sizes, np.int64)
        self.ids = int(sizes.sum())
        self._first_ids = sizes.cumsum() - sizes

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "schema" not in state:  # pickled by 0.1.0, which kept the columns' names and sizes only
            dense = len(self._dense)
            sizes = np.diff(self._first_ids, append=self.ids)[dense:].tolist()
            self.schema = Schema(self.names[:dense], self.names[dense:], sizes, vocabulary=None, digests=[])
            self._widths = None

    def __len__(self) -> int:
        return len(self.names)

    def select(self, batch: Batch) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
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
            raise DataError(
                f"column {self.schema.sparse[column]} has the id {sparse[row, column]}, which its vocabulary lacks. "
                "The rows are of another vocabulary, or the store is damaged: check it with `ctrlab verify`"
            )

    def _report_other_source(self, dense: int, sparse: int) -> None:
        """A batch has no names, so its width is all that can show it to be from another source."""
        message = (
            f"this batch has {dense} dense and {sparse} sparse columns, so it is not from the model's source. "
            "To match columns by name, first set model.fields = model.fields.on(source)"
        )
        if (self._dense >= dense).any() or (self._sparse >= sparse).any():
            raise UsageError(message)
        warnings.warn(message, DataWarning, stacklevel=2)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        dense, sparse = self.select(batch)
        ids = np.hstack([np.zeros(dense.shape, np.int32), sparse]) + self._first_ids
        weights = np.hstack([dense, np.ones(sparse.shape, np.float32)])
        return torch.from_numpy(ids), torch.from_numpy(weights)


def layer_widths(hidden: Sequence[int]) -> tuple[int, ...]:
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        raise UsageError(f"hidden must be a list with a width for each layer, such as [128, 64], not {hidden!r}")
    return tuple(whole_number("hidden", width, 1) for width in hidden)


class WideDeep(nn.Module):
    """Wide is a weighted sum of one number per id. Deep is a ReLU network on the weighted embeddings, side by side."""

    def __init__(self, fields: Fields, dim: int = DIM, hidden: Sequence[int] = HIDDEN, seed: int = 0) -> None:
        super().__init__()
        self.fields = fields
        dim = whole_number("dim", dim, 1)
        widths = [len(fields) * dim, *layer_widths(hidden), 1]
        random = torch.Generator().manual_seed(whole_number("seed", seed) % 2**64)
        # Checkpoints and parties' YAML files hold these names. As upstream, "dense" here means the network's layers.
        self.wide_table = nn.Parameter(torch.zeros(fields.ids, 1))
        self.wide_bias = nn.Parameter(torch.zeros(1))
        self.deep_table = nn.Parameter(torch.empty(fields.ids, dim).normal_(std=0.01, generator=random))
        self.dense_weights = nn.ParameterList(
            torch.empty(inputs, outputs).normal_(std=math.sqrt(2 / inputs), generator=random)
            for inputs, outputs in itertools.pairwise(widths)
        )
        self.dense_biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])

    def forward(self, ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The wide and the deep part of the logit, each [rows, 1]. The tables get sparse gradients."""
        weights = weights.unsqueeze(2)
        wide = (embedding(ids, self.wide_table, sparse=True) * weights).sum(1) + self.wide_bias
        deep = (embedding(ids, self.deep_table, sparse=True) * weights).flatten(1)
        for layer, (weight, bias) in enumerate(zip(self.dense_weights, self.dense_biases, strict=True)):
            if layer > 0:
                deep = deep.relu()
            deep = torch.addmm(bias, deep, weight)
        return wide, deep

    def logits(self, batch: Batch) -> Tensor:
        """For a batch of the source that `fields` reads."""
        wide, deep = self(*self.fields(batch))
        return (wide + deep).squeeze(1)
