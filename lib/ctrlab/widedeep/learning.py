"""One training step, one pass, and scoring. A source's columns are matched to the model's by name.

With `together`, every rank of the process group must make the same calls.
"""

import copy
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.nn.functional import binary_cross_entropy_with_logits

from ctrlab.errors import DataWarning, UsageError
from ctrlab.loading.batches import Batches
from ctrlab.training.loop import check_weights, diverged
from ctrlab.training.metrics import Scores, auc, logloss
from ctrlab.training.optimizers import FTRL, Adam, Optimizer, tensors_of
from ctrlab.training.schema import label_names
from ctrlab.widedeep.fields import AnyBatch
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
    batches then add up to exactly one larger batch. So a row of weight 2 counts as two rows. Labels count alike.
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

    def step(self, batch: AnyBatch) -> float:
        """Learn from a batch of the model's source, and return its mean loss from before."""
        if batch.label is None:
            raise UsageError("these rows have no labels to train on")
        labels = self.model.fields.labels(batch)
        weights = getattr(batch, "weight", None)
        if weights is not None:
            weights = torch.as_tensor(weights).unsqueeze(1)
        logits = self.model.logits(batch).view_as(labels)
        loss = binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")
        if not loss.isfinite():
            if not np.isfinite(self.model.fields.select(batch)[0]).all():
                raise UsageError('this batch has dense values that are missing: use batches with dense="log"')
            raise diverged("the loss")
        gradients = dict(zip(self._parameters, torch.autograd.grad(loss, [*self._parameters.values()]), strict=True))
        if self._together:
            _sum_over_ranks(gradients)
        for optimizer in self._optimizers.values():
            optimizer.step(gradients)
        rows = len(labels) if weights is None else weights.sum().item()
        return loss.item() / (rows * labels.shape[1]) if rows else 0.0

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


def fit(model: WideDeep, batches: Iterable[AnyBatch]) -> list[float]:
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
def probabilities_of(model: WideDeep, batch: AnyBatch) -> Tensor:
    """[rows, heads]. An overflow would pass for certainty, so it is NaN."""
    logits = model.logits(batch).reshape(len(batch.row), model.fields.heads)
    return torch.where(logits.isfinite(), logits.sigmoid(), math.nan)


def require_finite(probabilities: Tensor) -> None:
    if probabilities.isnan().any():
        raise diverged("a prediction")


def in_order(source: Any) -> Batches:
    """Every row, whatever the rank."""
    return Batches(source, SCORING_ROWS, shuffle=None, rank=0, world_size=1)


class _Predicted(NamedTuple):
    probabilities: NDArray[np.float32]  # [heads, rows]
    labels: NDArray[np.float32]  # [those asked for, rows]
    weights: NDArray[np.float32]  # [1 if asked for, rows]


def _predict(model: WideDeep, source: Any, together: bool, labels: int = 0, weighted: bool = False) -> _Predicted:
    """In the source's order, with that many of the model's labels. Ranks take the batches in turn."""
    model = _view_for(model, source)
    rank, ranks = rank_and_count(together)
    heights = [model.fields.heads, labels, int(weighted)]
    results = torch.zeros(sum(heights), len(source))
    probabilities, true_labels, weights = results.split(heights)
    start = 0
    for number, batch in enumerate(in_order(source)):
        rows = slice(start, start + len(batch.row))
        start = rows.stop
        if number % ranks != rank:
            continue
        probabilities[:, rows] = probabilities_of(model, batch).T
        if labels:
            true_labels[:, rows] = model.fields.labels(batch, labels).T
        if weighted:
            weights[:, rows] = batch.weight
    if together:
        distributed.all_reduce(results)
    require_finite(probabilities)  # only now, so that all ranks stop together
    return _Predicted(probabilities.numpy(), true_labels.numpy(), weights.numpy())


def rank_and_count(together: bool) -> tuple[int, int]:
    if together:
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def predict(model: WideDeep, source: Any) -> NDArray[np.float32]:
    """Each row's probability of a click, or [rows, labels] for several.

    The source must have the model's columns, with their vocabularies.
    """
    probabilities = _predict(model, source, together=False).probabilities
    return probabilities[0] if len(probabilities) == 1 else probabilities.T


def score(model: WideDeep, source: Any, together: bool = False) -> Scores:
    """Of the model's first label, with the source's weights."""
    return _score(model, source, together, labels=1)[0]


def score_labels(model: WideDeep, source: Any, together: bool = False) -> dict[str, Scores]:
    """Of each of the model's labels, by name."""
    names = model.fields.schema.labels or label_names(source)[:1] or ["label"]
    return dict(zip(names, _score(model, source, together, len(names)), strict=True))


def _score(model: WideDeep, source: Any, together: bool, labels: int) -> list[Scores]:
    first_row: Any = source.take(np.zeros(1, np.int64)) if len(source) else None
    if first_row is None or first_row.label is None:
        raise UsageError("a model can only be scored on rows with labels")
    weighted = getattr(first_row, "weight", None) is not None
    predicted = _predict(model, source, together, labels, weighted)
    weights = predicted.weights[0] if weighted else None
    scores = []
    for clicks, probabilities in zip(predicted.labels, predicted.probabilities, strict=False):
        scores.append(Scores(auc(clicks, probabilities, weights), logloss(clicks, probabilities, weights)))
    return scores
