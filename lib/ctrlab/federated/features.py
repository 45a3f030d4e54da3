"""A party's features: the named tensors that it makes of a batch of its own rows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from ctrlab.errors import UsageError
from ctrlab.federated.config import Role
from ctrlab.logs.layout import few
from ctrlab.store import Batch, Store
from ctrlab.training.schema import Schema
from ctrlab.widedeep.fields import Fields

Features = Callable[[Batch], Mapping[str, Tensor]]
FIELD_TENSORS = {"leader": ("id_hldr", "wt_hldr"), "follower": ("id_hldr0", "wt_hldr0")}  # ids and weights, as upstream
WEIGHT = "weight"  # how much each row counts


def single_valued(store: Store) -> list[str]:
    """The columns that `Columns` can give: all but the lists."""
    return [*store.dense_names, *store.sparse_names]


class Columns:
    """A party's features: the ids and weights of its columns, and those columns as they are.

    The leader also has its first label and, if its rows have one, their weight.
    """

    def __init__(self, store: Store, role: Role, columns: Sequence[str] | None = None) -> None:
        if role not in FIELD_TENSORS:
            raise UsageError(f'role must be "leader" or "follower", not {role!r}')
        schema = Schema.of(store, single_valued(store) if columns is None else columns)
        if schema.lists:
            raise UsageError(
                f"a party's columns cannot be lists, so leave out {few(schema.list_names, 8)}. "
                "A net of your own can take them, from a function that reads batch.lists"
            )
        labels = schema.labels[:1] if role == "leader" else ()
        self.fields = Fields.from_schema(replace(schema, labels=labels), store)
        self._role = role

    @property
    def columns(self) -> list[str]:
        return self.fields.names

    def on(self, store: Store) -> Self:
        """The same features, from a store that has these columns in any order."""
        features = copy.copy(self)
        features.fields = self.fields.on(store)
        return features

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        features = dict(zip(FIELD_TENSORS[self._role], self.fields(batch), strict=True))
        dense, sparse = self.fields.select(batch)
        features["dense"] = torch.from_numpy(dense)
        features["sparse"] = torch.from_numpy(sparse)
        if self._role == "leader":
            features["label"] = self.fields.labels(batch)
            if (weight := getattr(batch, "weight", None)) is not None:
                features[WEIGHT] = weight.unsqueeze(1)
        return features
