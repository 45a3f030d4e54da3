"""Means and ratios with Student's t intervals, which stay honest for the handful of runs that a notebook can afford.

A slow spell multiplies a time, so ratios are averaged as logarithms. One run gives an interval without bounds.
"""

import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 0.95
_NEARLY_NORMAL = 1000  # degrees of freedom


@dataclass(frozen=True)
class Estimate:
    """A format applies to all three numbers: `f"{estimate:+.3f}"` gives `+0.012 (-0.004 to +0.028)`."""

    value: float
    low: float
    high: float

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.high)

    def includes(self, number: float) -> bool:
        return not (number < self.low or number > self.high)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        bounds = f"{self.low:{spec}} to {self.high:{spec}}" if self.is_bounded else "too few runs for an interval"
        return f"{self.value:{spec}} ({bounds})"

    def __str__(self) -> str:
        return format(self)


class Ratio(Estimate):
    """Reads as `2.4× (2.1 to 2.7)`."""

    @property
    def value_text(self) -> str:
        """Without the interval: `2.4×`."""
        return f"{_rounded(self.value)}×"

    def __format__(self, spec: str) -> str:
        if not self.is_bounded:
            return f"{self.value_text} (too few runs for an interval)"
        return f"{self.value_text} ({_rounded(self.low)} to {_rounded(self.high)})"


def _rounded(ratio: float) -> str:
    """Two significant digits, and three just above 1, where the third tells a gain from none."""
    if 0.995 <= ratio < 1.995:
        return f"{ratio:.2f}"
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def mean_of(values: ArrayLike, confidence: float = CONFIDENCE) -> Estimate:
    """Of independent values, such as the differences between two methods over several seeds."""
    sample = np.asarray(values, float)
    mean = float(sample.mean())
    if len(sample) < 2 or math.isnan(mean):
        return Estimate(mean, -math.inf, math.inf)
    standard_error = float(sample.std(ddof=1)) / math.sqrt(len(sample))
    margin = t_quantile(confidence, len(sample) - 1) * standard_error
    return Estimate(mean, mean - margin, mean + margin)


def ratio_of(values: ArrayLike, baseline: ArrayLike, confidence: float = CONFIDENCE) -> Ratio:
    """The geometric mean of the ratios of pairs. A value that is not positive leaves it unknown."""
    above, below = np.broadcast_arrays(np.asarray(values, float), np.asarray(baseline, float))
    if not ((above > 0) & (below > 0)).all():
        return Ratio(math.nan, 0.0, math.inf)
    logarithm = mean_of(np.log(above / below), confidence)
    with np.errstate(over="ignore"):
        return Ratio(*np.exp([logarithm.value, logarithm.low, logarithm.high]).tolist())


@cache
def t_quantile(confidence: float, freedom: int) -> float:
    """The t between whose negative and itself lies that share of Student's distribution."""
    if freedom >= _NEARLY_NORMAL:
        return NormalDist().inv_cdf((1 + confidence) / 2)
    # With t = sqrt(freedom) * tan(angle), the density is cos(angle) ** (freedom - 1), over a finite range.
    edges = np.linspace(0, math.pi / 2, 20_001)
    middles = (edges[:-1] + edges[1:]) / 2
    mass = np.concatenate([[0], np.cumsum(np.cos(middles) ** (freedom - 1))])
    angle = np.interp(confidence, mass / mass[-1], edges)
    return math.sqrt(freedom) * math.tan(angle)
