"""A model's log loss and AUC on held-out rows, kept so that two models can be compared row by row.

The rows are cut into up to 200 *runs* of neighbours, and only each run's sums are kept. A difference between two
models is a sum over runs, so its spread over runs gives its standard error. That allows for neighbouring rows being
alike, as those of one visit are. For AUC, a row's term is its placement among the other class (DeLong's method).
Where rows have weights, every sum is weighted.

An interval holds the luck of which rows were held out. Where training rows were sampled it holds that luck too, which
is about as large, from the spread of five draws. The training rows themselves are taken as given.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.native import get, inlined, kernel, put

FEWEST_OF_A_CLASS = 30  # with fewer clicks, or fewer other rows, sums are too skewed for a normal interval
DRAWS = 5  # `_student` relies on this number
_MOST_RUNS = 200  # few, so that a run outlasts a visit, but enough for a normal interval on half of them
_LOW_HALF = 0xFFFFFFFF

Sums = NDArray[np.float64]


class Difference(NamedTuple):
    value: float
    error: float  # standard, from the held-out rows; infinite if there are too few to know it
    draw_error: float = 0.0  # standard, from the draws

    def bounds(self, confidence: float = 0.95) -> tuple[float, float]:
        normal = NormalDist().inv_cdf((1 + confidence) / 2)
        margin = math.hypot(normal * self.error, _student(confidence) * self.draw_error)
        return self.value - margin, self.value + margin

    def as_share_of(self, whole: float) -> "Difference":
        return Difference(*(part / whole for part in self))


@dataclass(frozen=True)
class Scores:
    """Each array has an entry for each run."""

    rows: NDArray[np.int64]
    clicks: NDArray[np.int64]
    losses: Sums
    auc: float
    auc_terms: Sums  # how far each run pulls the AUC
    draws: Sequence["Scores"] = ()  # of which these are the mean
    weights: Sums | None = None  # [power, class, run]: the sums of the rows' weights, and of their squares

    @classmethod
    def of(
        cls, clicked: NDArray[np.bool_], logits: NDArray[np.float32], weights: NDArray[np.float32] | None = None
    ) -> "Scores":
        """Both classes must be there, and weigh something."""
        runs = min(len(clicked), _MOST_RUNS)
        edges = np.arange(runs + 1) * len(clicked) // runs

        def by_run(values: NDArray[Any]) -> Sums:
            return np.add.reduceat(values, edges[:-1], dtype=np.float64)

        rows = np.diff(edges)
        click_rows = by_run(clicked).astype(np.int64)
        row_losses = _row_losses(clicked, logits)
        sums = None
        if weights is None:
            weights = np.empty(0, np.float32)
            others, clicks = rows - click_rows, click_rows
        else:
            weights = weights / weights.max()  # so that their squares fit a float32
            row_losses *= weights
            sums = np.array([[by_run(each * ~clicked), by_run(each * clicked)] for each in (weights, weights**2)])
            others, clicks = sums[0]

        keys = _sort_keys(logits.view(np.int32), clicked.view(np.uint8))
        keys.sort()
        of_others, of_clicks = _wins(keys, weights, float(clicks.sum()), runs).T
        pairs = float(clicks.sum()) * float(others.sum())
        auc = float(of_clicks.sum() / pairs)
        expected = auc * (clicks / clicks.sum() + others / others.sum())
        return cls(rows, click_rows, by_run(row_losses), auc, (of_clicks + of_others) / pairs - expected, (), sums)

    @classmethod
    def mean_of(cls, draws: Sequence["Scores"]) -> "Scores":
        """Of one model, or of `DRAWS` that were trained on different samples."""
        if len(draws) == 1:
            return draws[0]
        losses = np.mean([draw.losses for draw in draws], axis=0)
        auc = float(np.mean([draw.auc for draw in draws]))
        auc_terms = np.mean([draw.auc_terms for draw in draws], axis=0)
        return cls(draws[0].rows, draws[0].clicks, losses, auc, auc_terms, draws, draws[0].weights)

    def of_guessing(self) -> "Scores":
        """On the same rows, of giving each their click rate. No model without a column does better."""
        others, clicks = self._sums[0]
        rate = clicks.sum() / self._sizes.sum()
        losses = -clicks * math.log(rate) - others * math.log1p(-rate)
        return Scores(self.rows, self.clicks, losses, 0.5, np.zeros(len(losses)), (), self.weights)

    @property
    def _sums(self) -> Sums:
        """`weights`, where a row without one has 1."""
        return np.array([[self.rows - self.clicks, self.clicks]] * 2, float) if self.weights is None else self.weights

    @property
    def _sizes(self) -> Sums:
        return self._sums[0].sum(axis=0)

    @property
    def logloss(self) -> float:
        return float(self.losses.sum() / self._sizes.sum())

    def logloss_less(self, baseline: "Scores", runs: slice = slice(None)) -> Difference:
        """On all the runs or on some, so that a choice can be made on one half and tested on the other."""
        sizes = self._sizes[runs]
        size = sizes.sum() or math.inf
        differences = (self.losses - baseline.losses)[runs]
        mean = float(differences.sum() / size)
        error = self._error((differences - mean * sizes) / size, runs)
        return Difference(mean, error, _error_of_mean([draw.losses[runs].sum() / size for draw in self.draws]))

    def auc_less(self, baseline: "Scores") -> Difference:
        error = self._error(self.auc_terms - baseline.auc_terms, slice(None))
        return Difference(self.auc - baseline.auc, error, _error_of_mean([draw.auc for draw in self.draws]))

    def _error(self, terms: Sums, runs: slice) -> float:
        """Of a sum of independent terms, given less their means."""
        totals, squares = self._sums[:, :, runs].sum(axis=2)
        if not totals.all() or (totals**2 / squares).min() < FEWEST_OF_A_CLASS:  # uneven weights count as fewer rows
            return math.inf
        return math.sqrt(np.square(terms).sum() * len(terms) / (len(terms) - 1))


def _student(confidence: float) -> float:
    """The half-width of Student's interval. With four degrees of freedom it has this closed form."""
    root = math.sqrt(1 - confidence**2)
    return 2 * math.sqrt(math.cos(math.acos(root) / 3) / root - 1)


def _error_of_mean(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if values else 0.0


def _row_losses(clicked: NDArray[np.bool_], logits: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.maximum(logits, 0) - logits * clicked + np.log1p(np.exp(-np.abs(logits)))


@kernel
def _sort_keys(logit_bits: NDArray[np.int32], clicked: NDArray[np.uint8]) -> NDArray[np.int64]:
    """A word for each row: its logit, then its number and class. Sorting them is several times as fast as `argsort`."""
    keys = np.empty(len(clicked), np.int64)
    for row in range(len(clicked)):
        bits = get(logit_bits, row)
        rising = bits if bits >= 0 else -(bits & 0x7FFFFFFF)
        put(keys, row, rising << 32 | 2 * row + get(clicked, row))
    return keys


@inlined
def _weight(key: int, weights: NDArray[np.float32]) -> float:
    return float(get(weights, (key & _LOW_HALF) >> 1)) if len(weights) else 1.0


@kernel
def _wins(keys: NDArray[np.int64], weights: NDArray[np.float32], all_clicks: float, runs: int) -> Sums:
    """By run and class: in how many pairs with a row of the other class the click scores higher. A tie is half.

    A pair counts as the product of its weights, unless `weights` is empty.
    """
    wins = np.zeros((runs, 2))
    clicks_above = all_clicks
    others_below = 0.0
    start = 0
    while start < len(keys):
        stop = start
        tied = 0.0
        tied_clicks = 0.0
        while stop < len(keys) and get(keys, stop) >> 32 == get(keys, start) >> 32:
            weight = _weight(get(keys, stop), weights)
            tied += weight
            tied_clicks += weight * (get(keys, stop) & 1)
            stop += 1
        tied_others = tied - tied_clicks
        clicks_above -= tied_clicks
        of_a_click = others_below + tied_others / 2
        of_another = clicks_above + tied_clicks / 2
        for place in range(start, stop):
            key = get(keys, place)
            row = (key & _LOW_HALF) >> 1
            run = ((row + 1) * runs - 1) // len(keys)
            at = 2 * run + (key & 1)
            put(wins, at, get(wins, at) + _weight(key, weights) * (of_a_click if key & 1 else of_another))
        others_below += tied_others
        start = stop
    return wins
