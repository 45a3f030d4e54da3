"""How good predicted probabilities are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Scores(NamedTuple):
    auc: float | None
    logloss: float

    def __str__(self) -> str:
        shown = "undefined" if self.auc is None else f"{self.auc:.4f}"
        return f"AUC {shown}, log loss {self.logloss:.4f}"


def auc(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """How often a click scores above a row without one, ties counting half. None without both kinds of row."""
    clicked = np.asarray(labels) > 0.5
    scores = np.asarray(scores)
    positives = np.sort(scores[clicked])  # sorted queries make the searches fast
    negatives = np.sort(scores[~clicked])
    if not len(positives) or not len(negatives):
        return None
    below = int(np.searchsorted(negatives, positives, "left").sum())
    below_or_tied = int(np.searchsorted(negatives, positives, "right").sum())
    return (below + below_or_tied) / (2 * len(positives) * len(negatives))


def row_losses(labels: ArrayLike, probabilities: ArrayLike) -> NDArray[np.float64]:
    """Probabilities are kept 1e-7 from 0 and 1, so that one confident mistake does not cost infinitely."""
    clicks = np.asarray(labels)
    clipped = np.asarray(probabilities, np.float64).clip(1e-7, 1 - 1e-7)
    return -(clicks * np.log(clipped) + (1 - clicks) * np.log1p(-clipped))


def logloss(labels: ArrayLike, probabilities: ArrayLike) -> float:
    return float(row_losses(labels, probabilities).mean())
