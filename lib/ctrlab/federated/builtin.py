"""Wide&Deep parties for a store, with the tensor names of upstream's Criteo examples.

A net that takes the label is a top: one linear layer over the embeddings it is given, and over its own Wide&Deep's if
it takes ids and weights too. A net that takes only ids and weights is a bottom. Outputs are known by how their names
end, so `follower_wide_embedding` is a bottom's wide part.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

from ctrlab.errors import UsageError
from ctrlab.federated.config import PHASES, Config, Phase, Role, lacks, names
from ctrlab.federated.nets import Net, refuse_unsupported
from ctrlab.federated.party import Party
from ctrlab.federated.transport import run_together
from ctrlab.store import Batch, Store
from ctrlab.training.rows import distinct
from ctrlab.widedeep.model import DIM, HIDDEN, Fields, WideDeep

PENALTY = 8e-5
_FIELDS = {"leader": ("id_hldr", "wt_hldr"), "follower": ("id_hldr0", "wt_hldr0")}
_BOTTOM_OUTPUTS = dict.fromkeys(PHASES, ("wide_embedding", "deep_embedding", "l2_regu"))
_TOP_OUTPUTS: dict[Phase, Sequence[str]] = {
    "train_net": ("out", "logits", "deep_loss", "loss"),
    "eval_net": ("out", "logits", "pred_probs"),
}


class Columns:
    """A party's features: the ids and weights of its columns, those columns as they are, and the leader's label."""

    def __init__(self, store: Store, role: Role, columns: Sequence[str] | None = None) -> None:
        self.fields, self._role = Fields(store, columns), role
        self.columns = self.fields.names

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        features = dict(zip(_FIELDS[self._role], self.fields(batch), strict=True))
        features["dense"], features["sparse"] = map(torch.from_numpy, self.fields.select(batch))
        return features | ({"label": batch.label.unsqueeze(1)} if self._role == "leader" else {})


def leader_columns(store: Store) -> list[str]:
    """The first half of the dense columns and of the sparse ones, rounded up: on Criteo, I1-I7 and C1-C13."""
    return [name for kind in (store.dense_names, store.sparse_names) for name in kind[: -(-len(kind) // 2)]]


def _penalty(tower: WideDeep, ids: Tensor) -> Tensor:
    """Over the rows of the deep table that a batch touches, which keeps the gradient sparse."""
    return PENALTY / 2 * embedding(distinct(ids), tower.deep_table, sparse=True).square().sum()


class _Ports:
    """Translates between a configuration's names and those of a built-in net."""

    def __init__(self, config: Config, outputs: Mapping[Phase, Sequence[str]]) -> None:
        self._inputs = {phase: names(config.signature(phase).inputs) for phase in PHASES}
        self._outputs: dict[Phase, dict[str, str]] = {phase: {} for phase in PHASES}
        for phase, known in outputs.items():
            for key, port in config.outputs(phase):
                if not (kind := next((kind for kind in known if f"_{port.name}".endswith(f"_{kind}")), None)):
                    raise config.error(key, lacks("this built-in net has no output", port.name, known))
                self._outputs[phase][port.name] = kind

    def inputs(self, training: bool, tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self._inputs[PHASES[not training]], tensors, strict=True))

    def outputs(self, training: bool) -> dict[str, str]:
        return self._outputs[PHASES[not training]]


class Bottom(nn.Module):
    def __init__(self, config: Config, tower: WideDeep) -> None:
        super().__init__()
        self.tower, self._fields, self._ports = tower, _FIELDS[config.role], _Ports(config, _BOTTOM_OUTPUTS)

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        given, wanted = self._ports.inputs(self.training, tensors), self._ports.outputs(self.training)
        ids, weights = (given[name] for name in self._fields)
        made = dict(zip(("wide_embedding", "deep_embedding"), self.tower(ids, weights), strict=True))
        if "l2_regu" in wanted.values():
            made["l2_regu"] = _penalty(self.tower, ids) / self.tower.deep_table.numel()
        return {name: made[kind] for name, kind in wanted.items()}


class Top(nn.Module):
    def __init__(self, config: Config, tower: WideDeep | None, embeddings: Sequence[str]) -> None:
        super().__init__()
        self.tower, self._embeddings, self._ports = tower, embeddings, _Ports(config, _TOP_OUTPUTS)
        # It starts as the sum that an unsplit Wide&Deep takes.
        self.dense_weight = nn.Parameter(torch.ones(len(embeddings) + (2 if tower else 0), 1))
        self.dense_bias = nn.Parameter(torch.zeros(1))

    def ahead(self, local: Mapping[str, Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """Its own Wide&Deep's two parts and penalty, which need nothing of the follower."""
        if not self.tower:
            return [], None
        ids, weights = (local[name] for name in _FIELDS["leader"])
        penalised = "deep_loss" in self._ports.outputs(self.training).values()
        return [*self.tower(ids, weights)], _penalty(self.tower, ids) if penalised else None

    def forward(self, *tensors: Tensor, ahead: tuple[list[Tensor], Tensor | None] | None = None) -> dict[str, Tensor]:
        given = self._ports.inputs(self.training, tensors)
        own, penalty = ahead or self.ahead(given)
        parts = [given[name] for name in self._embeddings]
        if any(part.shape[1:] != (1,) or part.dtype != torch.float32 for part in parts):
            raise UsageError("the built-in top takes float32 embeddings of shape [rows, 1]: give the leader a module")
        logits = torch.addmm(self.dense_bias, torch.cat([*own, *parts], 1), self.dense_weight)
        made = {"out": logits, "logits": logits}
        if self.training:
            made["loss"] = binary_cross_entropy_with_logits(logits, given["label"])
            made["deep_loss"] = made["loss"] if penalty is None else made["loss"] + penalty
        else:
            made["pred_probs"] = logits.sigmoid()
        return {name: made[kind] for name, kind in self._ports.outputs(self.training).items()}


def _module(config: Config, fields: Fields, dim: int, hidden: Sequence[int], seed: int) -> nn.Module:
    own, key = _FIELDS[config.role], ("model", "train_net", "inputs")
    taken, evaluated = (names(config.signature(phase).inputs) for phase in PHASES)
    embeddings = [name for name in taken if name not in (*own, "label")]
    is_top, has_tower = "label" in taken and config.role == "leader", set(own) <= set(taken)
    for place, port in config.inputs("train_net"):
        if port.name in embeddings and not (is_top and (port.source == "remote" or port.name.endswith("embedding"))):
            known = [*own, "label and, with it, embeddings"] if config.role == "leader" else own
            raise config.error(place, lacks("no built-in net takes", port.name, known))
    if not has_tower and (set(own) & set(taken) or not embeddings):
        raise config.error(key, f"a built-in net takes {own[0]} and {own[1]} together")
    if set(evaluated) - {"label"} != set(taken) - {"label"}:
        raise config.error(("model", "eval_net", "inputs"), "they must be train_net's, but for the label")
    if has_tower:
        tower = WideDeep(fields, dim, hidden, 2 * seed + (config.role == "follower"))
        return Top(config, tower, embeddings) if is_top else Bottom(config, tower)
    return Top(config, None, embeddings)


def read_configs(configs: Iterable[Config | str | os.PathLike[str]]) -> list[Config]:
    found = [config if isinstance(config, Config) else Config.read(config) for config in configs]
    for config in found:
        refuse_unsupported(config)
    return found


def wide_deep_party(
    configs: Iterable[Config | str | os.PathLike[str]],
    store: Store,
    columns: Sequence[str] | None = None,
    dim: int = DIM,
    hidden: Sequence[int] = HIDDEN,
    seed: int = 0,
    **options: Any,
) -> Party:
    """One role's files with built-in nets, on the named columns or on all. `options` are those of `Party`."""
    first, *_ = found = read_configs(configs)
    for config in found:
        if config.role != first.role:
            raise config.error(("role",), f"one party's files must have one role, but see {first.place('role')}")
    features = Columns(store, first.role, columns)
    nets = [Net(config, _module(config, features.fields, dim, hidden, seed)) for config in found]
    return Party(nets, store, features, seed=seed, **options)


def wide_deep_pair(
    configs: Iterable[Config | str | os.PathLike[str]],
    store: Store,
    columns: Sequence[str] | None = None,
    quiet: bool = False,
    **options: Any,
) -> list[Party]:
    """The leader, on `columns` or else on half, and the follower on the rest if there is a file for it."""
    found, mine = read_configs(configs), leader_columns(store) if columns is None else columns
    leaders, followers = ([config for config in found if config.role == role] for role in ("leader", "follower"))
    if not leaders:
        raise UsageError("no configuration has the role leader: give one, or use --listen or --connect")
    rest = [name for name in (*store.dense_names, *store.sparse_names) if name not in mine]
    if followers and not rest:
        raise UsageError("the leader has all the columns, so none is left for the follower")
    leader = wide_deep_party(leaders, store, mine, quiet=quiet, **options)
    return [leader, wide_deep_party(followers, store, rest, quiet=True, **options)] if followers else [leader]


def federate(configs: Iterable[Config | str | os.PathLike[str]], store: Store, **options: Any) -> dict[str, Any]:
    """Train built-in parties in this process, and return the leader's metrics. `options` are `wide_deep_pair`'s."""
    return run_together(wide_deep_pair(configs, store, **options))
