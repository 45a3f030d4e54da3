"""What is counted of a log's labels. Rates are weighted, as a weight says how many rows a row stands for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LabelSums:
    weights: Floats  # [period, label, power, class]: the sums of the rows' weights, and of their squares
    rows_with: NDArray[np.int64]  # [period, label]
    together: NDArray[np.int64]  # [label, first label's class, its own]: rows

    @classmethod
    def zeros(cls, periods: int, labels: int) -> Self:
        """A log without a label has one that is always 0."""
        count = max(labels, 1)
        return cls(
            np.zeros((periods, count, 2, 2)), np.zeros((periods, count), np.int64), np.zeros((count, 2, 2), np.int64)
        )

    def add(self, period: int, labels: NDArray[np.bool_], weight: NDArray[np.float32] | None) -> None:
        """`labels` has a row for each label."""
        firsts = np.count_nonzero(labels[0])
        for label, its_values in enumerate(labels):
            ones = np.count_nonzero(its_values)
            both = np.count_nonzero(its_values & labels[0])
            rows = len(its_values)
            self.rows_with[period, label] += ones
            self.together[label] += [[rows - firsts - ones + both, ones - both], [firsts - both, both]]
            if weight is None:
                self.weights[period, label] += rows - ones, ones
                continue
            for power in (1, 2):
                self.weights[period, label, power - 1] += np.bincount(its_values, weight.astype(float) ** power, 2)

    @property
    def totals(self) -> Floats:
        """The weight of each period."""
        return self.weights[:, 0, 0].sum(axis=1)

    def ones(self, label: int) -> Floats:
        """The weight of the rows that have it, by period."""
        return self.weights[:, label, 0, 1]

    def weight_of_a_row(self, label: int) -> Floats:
        """By period: so much weight tells as much of the rate as one row would in a log without weights."""
        sums, squares = self.weights[:, label].transpose(1, 0, 2)
        of_class = np.maximum(squares / np.where(sums > 0, sums, 1), squares.sum(axis=0) / sums.sum(axis=0))
        rate = sums[:, 1].sum() / sums.sum()
        return rate * of_class[:, 0] + (1 - rate) * of_class[:, 1]
