"""How good predicted probabilities are. A row of weight 2 counts as two rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import UsageError


class Scores(NamedTuple):
    auc: float | None
    logloss: float

    def __str__(self) -> str:
        shown = "undefined" if self.auc is None else f"{self.auc:.4f}"
        return f"AUC {shown}, log loss {self.logloss:.4f}"


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float | None:
    """How often a click scores above a row without one, ties counting half. None without both kinds of row."""
    clicked = np.asarray(labels) > 0.5
    scores = np.asarray(scores)
    if weights is not None:
        return _weighted_auc(clicked, scores, np.asarray(weights))
    positives = np.sort(scores[clicked])  # sorted queries make the searches fast
    negatives = np.sort(scores[~clicked])
    if not len(positives) or not len(negatives):
        return None
    below = int(np.searchsorted(negatives, positives, "left").sum())
    below_or_tied = int(np.searchsorted(negatives, positives, "right").sum())
    return (below + below_or_tied) / (2 * len(positives) * len(negatives))


def _weighted_auc(clicked: NDArray[np.bool_], scores: NDArray[Any], weights: NDArray[Any]) -> float | None:
    order = np.argsort(scores)
    clicked = clicked[order]
    scores = scores[order]
    weights = weights[order]
    negatives = scores[~clicked]
    weight_before = np.concatenate([[0], np.cumsum(weights[~clicked], dtype=np.float64)])  # of each negative
    positive_weights = weights[clicked].astype(np.float64)
    pairs = positive_weights.sum() * weight_before[-1]
    if not pairs:
        return None
    below = weight_before[np.searchsorted(negatives, scores[clicked], "left")]
    below_or_tied = weight_before[np.searchsorted(negatives, scores[clicked], "right")]
    return float((positive_weights * (below + below_or_tied)).sum() / (2 * pairs))


def row_losses(labels: ArrayLike, probabilities: ArrayLike) -> NDArray[np.float64]:
    """Probabilities are kept 1e-7 from 0 and 1, so that one confident mistake does not cost infinitely."""
    clicks = np.asarray(labels)
    clipped = np.asarray(probabilities, np.float64).clip(1e-7, 1 - 1e-7)
    return -(clicks * np.log(clipped) + (1 - clicks) * np.log1p(-clipped))


def logloss(labels: ArrayLike, probabilities: ArrayLike, weights: ArrayLike | None = None) -> float:
    losses = row_losses(labels, probabilities)
    if weights is None:
        return float(losses.mean())
    if not np.any(weights):
        raise UsageError(
            "every row to be scored has the weight 0. Check the weight column, or prepare the log without."
        )
    return float(np.average(losses, weights=np.asarray(weights)))
