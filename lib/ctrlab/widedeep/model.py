"""Wide&Deep over fields, each an id and a weight. All fields share one wide and one deep table.

A dense column has one id, and its value as the weight. A sparse column has its own range of ids, and weight 1.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding

from ctrlab.errors import UsageError
from ctrlab.store import Batch
from ctrlab.util.checks import whole_number

DIM = 16
HIDDEN = (128, 64)


class Fields:
    """Turns batches of a Store or a TextLog into the ids and weights of the named columns, or of all."""

    def __init__(self, source: Any, columns: Sequence[str] | None = None) -> None:
        known = [*source.dense_names, *source.sparse_names]
        for name in columns or ():
            if name not in known:
                raise UsageError(f"there is no column {name!r}: the data has {', '.join(known)}")
        self.names = [name for name in known if columns is None or name in columns]
        if not self.names:
            raise UsageError("a model needs at least one column")
        self._dense = np.flatnonzero([name in self.names for name in source.dense_names])
        self._sparse = np.flatnonzero([name in self.names for name in source.sparse_names])
        sizes = np.array([1] * len(self._dense) + [source.vocab.sizes[column] for column in self._sparse], np.int64)
        self.ids = int(sizes.sum())
        self._first_ids = sizes.cumsum() - sizes

    def __len__(self) -> int:
        return len(self.names)

    def select(self, batch: Batch) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Its dense and its sparse columns."""
        return np.asarray(batch.dense).take(self._dense, 1), np.asarray(batch.sparse).take(self._sparse, 1)

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        dense, sparse = self.select(batch)
        ids = np.hstack([np.zeros(dense.shape, np.int32), sparse]) + self._first_ids
        weights = np.hstack([dense, np.ones(sparse.shape, np.float32)])
        return torch.from_numpy(ids), torch.from_numpy(weights)


class WideDeep(nn.Module):
    """Wide is a weighted sum of one number per id. Deep is a ReLU network on the weighted embeddings, side by side."""

    def __init__(self, fields: Fields, dim: int = DIM, hidden: Sequence[int] = HIDDEN, seed: int = 0) -> None:
        super().__init__()
        self.fields = fields
        widths = [len(fields) * whole_number("dim", dim, 1), *(whole_number("hidden", h, 1) for h in hidden), 1]
        random = torch.Generator().manual_seed(seed % 2**64)
        self.wide_table = nn.Parameter(torch.zeros(fields.ids, 1))
        self.wide_bias = nn.Parameter(torch.zeros(1))
        self.deep_table = nn.Parameter(torch.empty(fields.ids, dim).normal_(std=0.01, generator=random))
        self.dense_weights = nn.ParameterList(
            torch.empty(before, after).normal_(std=math.sqrt(2 / before), generator=random)
            for before, after in itertools.pairwise(widths)
        )
        self.dense_biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])

    def forward(self, ids: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The wide and the deep part of the logit, each [rows, 1]. The tables get sparse gradients."""
        weights = weights.unsqueeze(2)
        wide = (embedding(ids, self.wide_table, sparse=True) * weights).sum(1) + self.wide_bias
        deep = (embedding(ids, self.deep_table, sparse=True) * weights).flatten(1)
        for depth, (weight, bias) in enumerate(zip(self.dense_weights, self.dense_biases, strict=True)):
            deep = torch.addmm(bias, deep.relu() if depth else deep, weight)
        return wide, deep

    def logits(self, batch: Batch) -> Tensor:
        wide, deep = self(*self.fields(batch))
        return (wide + deep).squeeze(1)
