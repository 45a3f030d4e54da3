"""One training step, and scoring. With `together`, every rank of the process group must make the same calls."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.nn.functional import binary_cross_entropy_with_logits

from ctrlab.errors import UsageError
from ctrlab.loading.batches import Batches
from ctrlab.store import Batch
from ctrlab.training.metrics import Scores, auc, logloss
from ctrlab.training.optimizers import FTRL, Adam, Optimizer
from ctrlab.widedeep.model import WideDeep

WIDE_RATE = 0.03
DEEP_RATE = 0.001
SCORING_ROWS = 4096


class Learner:
    """FTRL on the wide part and Adam on the rest.

    The loss is summed over rows, not averaged: FTRL's rate is meant for single rows' gradients, and ranks with uneven
    batches then add up to exactly one larger batch.
    """

    def __init__(
        self, model: WideDeep, wide_rate: float = WIDE_RATE, deep_rate: float = DEEP_RATE, together: bool = False
    ) -> None:
        self.model, self._together = model, together
        self._parameters = dict(model.named_parameters())
        wide = {name: weight for name, weight in self._parameters.items() if "wide" in name}
        deep = {name: weight for name, weight in self._parameters.items() if name not in wide}
        self._optimizers = {
            "ftrl": Optimizer(FTRL(learning_rate=wide_rate, initial_accum=1.0, l1=1e-8, l2=1e-8), wide),
            "adam": Optimizer(Adam(learning_rate=deep_rate), deep),
        }

    def step(self, batch: Batch) -> float:
        """Learn from a batch, and return its mean loss from before."""
        if batch.label is None:
            raise UsageError("these rows have no labels to train on")
        loss = binary_cross_entropy_with_logits(self.model.logits(batch), batch.label, reduction="sum")
        if not loss.isfinite():
            raise UsageError('the loss is not finite: lower the learning rates, and use batches with dense="log"')
        gradients = dict(zip(self._parameters, torch.autograd.grad(loss, [*self._parameters.values()]), strict=True))
        if self._together:
            _sum_over_ranks(gradients)
        for optimizer in self._optimizers.values():
            optimizer.step(gradients)
        return loss.item() / len(batch.label)

    def tensors(self) -> dict[str, Tensor]:
        """All that a checkpoint must hold, not copied."""
        kept = {f"{name}/{key}": t for name, one in self._optimizers.items() for key, t in one.tensors().items()}
        return self.model.state_dict() | kept


def _sum_over_ranks(gradients: Mapping[str, Tensor]) -> None:
    for pending in [distributed.all_reduce(gradient, async_op=True) for gradient in gradients.values()]:
        pending.wait()


def fit(model: WideDeep, batches: Iterable[Batch]) -> list[float]:
    """One pass over the batches with fresh optimizers and nothing saved. Returns each step's loss."""
    return list(map(Learner(model).step, batches))


@torch.no_grad()
def _predict(model: WideDeep, source: Any, together: bool) -> NDArray[np.float32]:
    """The label and the predicted chance of each row, in the source's order."""
    rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if together else (0, 1)
    found, start = torch.zeros(2, len(source)), 0
    for number, batch in enumerate(Batches(source, SCORING_ROWS, shuffle=None, rank=0, world_size=1)):
        mine, start = found[:, start : start + len(batch.row)], start + len(batch.row)
        if number % ranks == rank:
            mine[0], mine[1] = 0 if batch.label is None else batch.label, model.logits(batch).sigmoid()
    if together:
        distributed.all_reduce(found)
    return found.numpy()


def predict(model: WideDeep, source: Any) -> NDArray[np.float32]:
    """Each row's chance of a click. The source must have the model's vocabulary."""
    return _predict(model, source, together=False)[1]


def score(model: WideDeep, source: Any, together: bool = False) -> Scores:
    if not len(source) or source.take(np.zeros(1, np.int64)).label is None:
        raise UsageError("a model can only be scored on rows with labels")
    labels, chances = _predict(model, source, together)
    return Scores(auc(labels, chances), logloss(labels, chances))
