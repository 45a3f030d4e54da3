"""A party's features: the named tensors that it makes of a batch of its own rows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from ctrlab.errors import UsageError
from ctrlab.federated.config import Role
from ctrlab.store import Batch, Store
from ctrlab.widedeep.model import Fields

Features = Callable[[Batch], Mapping[str, Tensor]]
FIELD_TENSORS = {"leader": ("id_hldr", "wt_hldr"), "follower": ("id_hldr0", "wt_hldr0")}  # ids and weights, as upstream


class Columns:
    """A party's features: the ids and weights of its columns, those columns as they are, and the leader's label."""

    def __init__(self, store: Store, role: Role, columns: Sequence[str] | None = None) -> None:
        if role not in FIELD_TENSORS:
            raise UsageError(f'role must be "leader" or "follower", not {role!r}')
        self.fields = Fields(store, columns)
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
            features["label"] = batch.label.unsqueeze(1)
        return features
