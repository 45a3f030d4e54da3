"""One training step, one pass, and scoring. A source's columns are matched to the model's by name.

With `together`, every rank of the process group must make the same calls.
"""

import copy
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, SupportsFloat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.nn.functional import binary_cross_entropy_with_logits

from ctrlab.errors import DataWarning, UsageError
from ctrlab.loading.batches import Batches
from ctrlab.store import Batch
from ctrlab.training.loop import check_weights, diverged
from ctrlab.training.metrics import Scores, auc, logloss
from ctrlab.training.optimizers import FTRL, Adam, Optimizer, tensors_of
from ctrlab.widedeep.model import WideDeep

WIDE_RATE = 0.03
DEEP_RATE = 0.001
SCORING_ROWS = 4096
_FLOAT32 = torch.finfo(torch.float32)


def learning_rate(name: str, value: Any) -> float:
    """Updates are in float32. FTRL divides by `wide_rate`, and a `deep_rate` of 0 freezes the deep part."""
    least = _FLOAT32.tiny if name == "wide_rate" else 0
    if not isinstance(value, SupportsFloat) or not least <= float(value) <= _FLOAT32.max:
        raise UsageError(f"{name} must be a number from {least:.2g} to {_FLOAT32.max:.2g}, not {value!r}")
    return float(value)


class Learner:
    """FTRL on the wide part and Adam on the rest.

    The loss is summed over rows, not averaged: FTRL's rate is meant for single rows' gradients, and ranks with uneven
    batches then add up to exactly one larger batch.
    """

    def __init__(
        self, model: WideDeep, wide_rate: float = WIDE_RATE, deep_rate: float = DEEP_RATE, together: bool = False
    ) -> None:
        self.model = model
        self._together = together
        self._parameters = dict(model.named_parameters())
        wide = {name: weight for name, weight in self._parameters.items() if "wide" in name}
        deep = {name: weight for name, weight in self._parameters.items() if name not in wide}
        ftrl = FTRL(learning_rate=learning_rate("wide_rate", wide_rate), initial_accum=1.0, l1=1e-8, l2=1e-8)
        adam = Adam(learning_rate=learning_rate("deep_rate", deep_rate))
        self._optimizers = {"ftrl": Optimizer(ftrl, wide), "adam": Optimizer(adam, deep)}

    def step(self, batch: Batch) -> float:
        """Learn from a batch of the model's source, and return its mean loss from before."""
        if batch.label is None:
            raise UsageError("these rows have no labels to train on")
        loss = binary_cross_entropy_with_logits(self.model.logits(batch), batch.label, reduction="sum")
        if not loss.isfinite():
            if not np.isfinite(self.model.fields.select(batch)[0]).all():
                raise UsageError('this batch has dense values that are missing: use batches with dense="log"')
            raise diverged("the loss")
        gradients = dict(zip(self._parameters, torch.autograd.grad(loss, [*self._parameters.values()]), strict=True))
        if self._together:
            _sum_over_ranks(gradients)
        for optimizer in self._optimizers.values():
            optimizer.step(gradients)
        return loss.item() / len(batch.label)

    def tensors(self) -> dict[str, Tensor]:
        """All that a checkpoint must hold, not copied."""
        return self.model.state_dict() | tensors_of(self._optimizers)


def _sum_over_ranks(gradients: Mapping[str, Tensor]) -> None:
    pending = [distributed.all_reduce(gradient, async_op=True) for gradient in gradients.values()]
    for reduction in pending:
        reduction.wait()


def _view_for(model: WideDeep, source: Any) -> WideDeep:
    """A view of the model, with the same weights, that takes the source's batches."""
    view = copy.copy(model)
    view.fields = model.fields.on(source)
    return view


def fit(model: WideDeep, batches: Iterable[Batch]) -> list[float]:
    """One pass over the batches with fresh optimizers and nothing saved. Returns each step's loss.

    Columns are matched by name for `Batches`, also in a DataLoader or tqdm. Others must be of the model's source.
    """
    loader = getattr(batches, "iterable", batches)  # inside tqdm
    loader = getattr(loader, "dataset", loader)  # inside a DataLoader
    if isinstance(loader, Batches):
        model = _view_for(model, loader.source)
        if loader.dense == "raw" and model.fields.schema.dense:
            message = 'predict and score give the model logarithms of dense values, so fit it with dense="log"'
            warnings.warn(message, DataWarning, stacklevel=2)
    learner = Learner(model)
    losses = [learner.step(batch) for batch in batches]
    check_weights(model)
    return losses


@torch.no_grad()
def _predict(model: WideDeep, source: Any, together: bool) -> NDArray[np.float32]:
    """The labels and the predicted probabilities, as two rows in the source's order. Ranks take the batches in turn."""
    model = _view_for(model, source)
    rank, ranks = rank_and_count(together)
    results = torch.zeros(2, len(source))
    labels, probabilities = results
    start = 0
    for number, batch in enumerate(Batches(source, SCORING_ROWS, shuffle=None, rank=0, world_size=1)):
        rows = slice(start, start + len(batch.row))
        start = rows.stop
        if number % ranks != rank:
            continue
        if batch.label is not None:
            labels[rows] = batch.label
        logits = model.logits(batch)
        # An overflow would pass for certainty. As NaN it reaches all ranks, which then stop together.
        probabilities[rows] = torch.where(logits.isfinite(), logits.sigmoid(), math.nan)
    if together:
        distributed.all_reduce(results)
    if probabilities.isnan().any():
        raise diverged("a prediction")
    return results.numpy()


def rank_and_count(together: bool) -> tuple[int, int]:
    if together:
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def predict(model: WideDeep, source: Any) -> NDArray[np.float32]:
    """Each row's probability of a click. The source must have the model's columns, with their vocabularies."""
    _, probabilities = _predict(model, source, together=False)
    return probabilities


def score(model: WideDeep, source: Any, together: bool = False) -> Scores:
    if not len(source) or source.take(np.zeros(1, np.int64)).label is None:
        raise UsageError("a model can only be scored on rows with labels")
    labels, probabilities = _predict(model, source, together)
    return Scores(auc(labels, probabilities), logloss(labels, probabilities))
