"""The built-in nets: parts of Wide&Deep, with the tensor names of upstream's Criteo examples.

A net that takes the label is a top: one linear layer over the embeddings it is given, and over those of its own
Wide&Deep, its *tower*, if it takes ids and weights too. A net that takes only ids and weights is a bottom. Outputs are
known by how their names end, so `follower_wide_embedding` is a bottom's wide part.
"""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, embedding

from ctrlab.errors import UsageError
from ctrlab.federated.config import PHASES, Config, Phase, lacks, names
from ctrlab.federated.features import FIELD_TENSORS, WEIGHT
from ctrlab.training.rows import distinct
from ctrlab.widedeep.model import Fields, WideDeep

PENALTY = 8e-5
_BOTTOM_OUTPUTS = dict.fromkeys(PHASES, ("wide_embedding", "deep_embedding", "l2_regu"))
_TOP_OUTPUTS: dict[Phase, Sequence[str]] = {
    "train_net": ("out", "logits", "deep_loss", "loss"),  # `deep_loss` comes first, since it also ends in `loss`
    "eval_net": ("out", "logits", "pred_probs"),
}
TowerResult = tuple[list[Tensor], Tensor | None]  # its wide and deep parts, and its penalty if that is wanted


def _penalty(tower: WideDeep, ids: Tensor) -> Tensor:
    """Over the rows of the deep table that a batch touches, which keeps the gradient sparse."""
    return PENALTY / 2 * embedding(distinct(ids), tower.deep_table, sparse=True).square().sum()


def _phase(training: bool) -> Phase:
    return "train_net" if training else "eval_net"


class _Ports:
    """Translates between a configuration's names and those of a built-in net."""

    def __init__(self, config: Config, outputs: Mapping[Phase, Sequence[str]]) -> None:
        self._inputs = {phase: names(config.signature(phase).inputs) for phase in PHASES}
        self._outputs: dict[Phase, dict[str, str]] = {phase: {} for phase in PHASES}
        for phase, known in outputs.items():
            for key, port in config.outputs(phase):
                kinds = [kind for kind in known if port.name == kind or port.name.endswith(f"_{kind}")]
                if not kinds:
                    raise config.error(key, lacks("this built-in net has no output", port.name, known))
                self._outputs[phase][port.name] = kinds[0]

    def inputs(self, training: bool, tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self._inputs[_phase(training)], tensors, strict=True))

    def outputs(self, training: bool) -> dict[str, str]:
        """For each name in the configuration, the net's own."""
        return self._outputs[_phase(training)]


class Bottom(nn.Module):
    def __init__(self, config: Config, tower: WideDeep) -> None:
        super().__init__()
        self.tower = tower
        self._fields = FIELD_TENSORS[config.role]
        self._ports = _Ports(config, _BOTTOM_OUTPUTS)

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        given = self._ports.inputs(self.training, tensors)
        wanted = self._ports.outputs(self.training)
        ids, weights = (given[name] for name in self._fields)
        wide, deep = self.tower(ids, weights)
        made = {"wide_embedding": wide, "deep_embedding": deep}
        if "l2_regu" in wanted.values():
            made["l2_regu"] = _penalty(self.tower, ids) / self.tower.deep_table.numel()
        return {name: made[kind] for name, kind in wanted.items()}


class Top(nn.Module):
    def __init__(self, config: Config, tower: WideDeep | None, embeddings: Sequence[str]) -> None:
        super().__init__()
        self.tower = tower
        self._embeddings = embeddings
        self._ports = _Ports(config, _TOP_OUTPUTS)
        # It starts as the sum that an unsplit Wide&Deep takes.
        self.dense_weight = nn.Parameter(torch.ones(len(embeddings) + (2 if tower else 0), 1))
        self.dense_bias = nn.Parameter(torch.zeros(1))

    def ahead(self, local: Mapping[str, Tensor]) -> TowerResult:
        """What needs nothing of the follower."""
        if not self.tower:
            return [], None
        ids, weights = (local[name] for name in FIELD_TENSORS["leader"])
        parts = list(self.tower(ids, weights))
        if "deep_loss" in self._ports.outputs(self.training).values():
            return parts, _penalty(self.tower, ids)
        return parts, None

    def forward(self, *tensors: Tensor, ahead: TowerResult | None = None) -> dict[str, Tensor]:
        given = self._ports.inputs(self.training, tensors)
        own_parts, penalty = ahead or self.ahead(given)
        parts = [given[name] for name in self._embeddings]
        if any(part.shape[1:] != (1,) or part.dtype != torch.float32 for part in parts):
            raise UsageError("the built-in top takes float32 embeddings of shape [rows, 1]: give the leader a module")
        logits = torch.addmm(self.dense_bias, torch.cat([*own_parts, *parts], 1), self.dense_weight)
        made = {"out": logits, "logits": logits}
        if self.training:
            row_weights = None if WEIGHT in self._embeddings else given.get(WEIGHT)
            made["loss"] = binary_cross_entropy_with_logits(logits, given["label"], row_weights)
            made["deep_loss"] = made["loss"] if penalty is None else made["loss"] + penalty
        else:
            # An overflow would pass for certainty. As NaN it is reported.
            made["pred_probs"] = torch.where(logits.isfinite(), logits.sigmoid(), torch.nan)
        return {name: made[kind] for name, kind in self._ports.outputs(self.training).items()}


def builtin_net(config: Config, fields: Fields, dim: int, hidden: Sequence[int], seed: int) -> Bottom | Top:
    """The one that takes the configuration's inputs."""
    field_tensors = FIELD_TENSORS[config.role]
    inputs = names(config.model.train_net.inputs)
    remote = [port.name for port in config.model.train_net.inputs if port.source == "remote"]
    of_the_loss = ["label"] if WEIGHT in remote else ["label", WEIGHT]  # a follower's output may have any name
    embeddings = [name for name in inputs if name not in (*field_tensors, *of_the_loss)]
    is_top = "label" in inputs and config.role == "leader"
    _check_inputs(config, embeddings, is_top)
    if field_tensors[0] not in inputs:
        return Top(config, None, embeddings)
    tower_seed = 2 * seed if config.role == "leader" else 2 * seed + 1  # the parties share `seed`
    tower = WideDeep(fields, dim, hidden, tower_seed)
    return Top(config, tower, embeddings) if is_top else Bottom(config, tower)


def _check_inputs(config: Config, embeddings: Sequence[str], is_top: bool) -> None:
    ids, weights = FIELD_TENSORS[config.role]
    known = [ids, weights]
    if config.role == "leader":
        known.append("label and, with it, weight and embeddings")
    for key, port in config.inputs("train_net"):
        may_be_embedding = port.source == "remote" or port.name.endswith("embedding")
        if (port.name in embeddings and not (is_top and may_be_embedding)) or (port.name == WEIGHT and not is_top):
            raise config.error(key, lacks("no built-in net takes", port.name, known))
    inputs = set(names(config.model.train_net.inputs))
    if (ids in inputs) != (weights in inputs) or (ids not in inputs and not embeddings):
        raise config.error(("model", "train_net", "inputs"), f"a built-in net takes {ids} and {weights} together")
    if set(names(config.model.eval_net.inputs)) - {"label", WEIGHT} != inputs - {"label", WEIGHT}:
        raise config.error(
            ("model", "eval_net", "inputs"), "they must be train_net's, but for the label and the weight"
        )
