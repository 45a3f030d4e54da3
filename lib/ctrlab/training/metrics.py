"""How good predicted probabilities are."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Scores(NamedTuple):
    auc: float | None
    logloss: float

    def __str__(self) -> str:
        return f"AUC {'undefined' if self.auc is None else format(self.auc, '.4f')}, log loss {self.logloss:.4f}"


def auc(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """The chance that a click scores above a row without one, ties counting half. None without both kinds of row."""
    clicked, scores = np.asarray(labels) > 0.5, np.asarray(scores)
    positives, negatives = np.sort(scores[clicked]), np.sort(scores[~clicked])
    if not len(positives) or not len(negatives):
        return None
    beaten = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
    return beaten / (2 * len(positives) * len(negatives))


def logloss(labels: ArrayLike, probabilities: ArrayLike) -> float:
    clicks, chances = np.asarray(labels), np.asarray(probabilities, np.float64).clip(1e-7, 1 - 1e-7)
    return float(-np.mean(clicks * np.log(chances) + (1 - clicks) * np.log1p(-chances)))
