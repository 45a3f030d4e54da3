"""The runs of some methods that took turns, and what may be concluded from them.

Every method has one run in each round. Ratios and differences are taken within a round and then averaged, so a slow
spell that covers a round cancels out.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ctrlab.lab.measure.intervals import CONFIDENCE, Estimate, Ratio, mean_of, ratio_of

WORTH = 1.05  # a smaller gain is no reason to leave a default
WORTH_WHEN_BUSY = 2.0  # other work slows methods unequally, which no interval shows
_UNSTEADY = 0.1  # standard deviation over mean

Verdict = Literal["better", "no gain", "cannot tell"]


@dataclass(frozen=True)
class Choice:
    """`pick` is the default unless the verdict is "better". With "no gain", every interval rules a gain out."""

    pick: Any
    verdict: Verdict
    challenger: Any  # the pick, or else the other method that may yet gain most; the default if there is no other
    gain: Ratio  # the challenger's over the default, and above 1 if it is better

    @property
    def is_default(self) -> bool:
        return self.verdict != "better"


@dataclass(frozen=True, eq=False)
class Comparison:
    runs: Mapping[Any, pd.DataFrame]  # by method: a row a round
    value: str = "rate"  # the column that is compared, unless another is named
    by: str | Sequence[str] = "method"  # names for the parts of a method's key
    busy: bool = False  # whether other work took the processor

    @classmethod
    def of(
        cls,
        values: Mapping[Any, Iterable[float]],
        value: str = "rate",
        by: str | Sequence[str] = "method",
        busy: bool = False,
    ) -> "Comparison":
        """From each method's values, in the order of the rounds."""
        return cls({key: pd.DataFrame({value: list(runs)}) for key, runs in values.items()}, value, by, busy)

    @property
    def rounds(self) -> int:
        return len(next(iter(self.runs.values())))

    def values(self, method: Any, value: str | None = None) -> pd.Series:
        return self.runs[method][value or self.value]

    def mean(self, method: Any, value: str | None = None) -> Estimate:
        """Geometric, so that the ratio of two means is `ratio`. It is arithmetic if a run gave zero or less."""
        values = self.values(method, value)
        if not (values > 0).all():
            return mean_of(values)
        geometric = ratio_of(values, 1)
        return Estimate(geometric.value, geometric.low, geometric.high)

    def ratio(self, method: Any, baseline: Any, value: str | None = None, confidence: float = CONFIDENCE) -> Ratio:
        return ratio_of(self.values(method, value), self.values(baseline, value), confidence)

    def difference(self, method: Any, baseline: Any, value: str | None = None) -> Estimate:
        """For a value that may be zero, such as a wait."""
        return mean_of(self.values(method, value) - self.values(baseline, value))

    def best(self, among: Iterable[Any] | None = None) -> Any:
        """The method with the highest mean: a fair baseline, but no ground for advice."""
        return max(self.runs if among is None else among, key=lambda method: self.mean(method).value)

    def choose(
        self,
        default: Any,
        among: Iterable[Any] | None = None,
        *,
        value: str | None = None,
        lower_is_better: bool = False,
        worth: float = WORTH,
    ) -> Choice:
        """The default, unless another method's whole interval lies beyond a gain of `worth`.

        Give `among` cheapest first: of those that beat the default, the pick is the first that the best does not beat.
        """
        others = [method for method in (self.runs if among is None else among) if method != default]
        if not others:
            return Choice(default, "cannot tell", default, Ratio(1.0, 0.0, np.inf))
        # The more methods are tried, the likelier one is to win by luck, so each interval is widened to match.
        confidence = 1 - (1 - CONFIDENCE) / len(others)
        margin = max(worth, WORTH_WHEN_BUSY) if self.busy else worth

        def gain(method: Any, over: Any) -> Ratio:
            if lower_is_better:
                return self.ratio(over, method, value, confidence)
            return self.ratio(method, over, value, confidence)

        gains = {method: gain(method, default) for method in others}
        winners = [method for method in others if gains[method].low > margin]
        ceiling = 1 / margin if self.busy else worth
        undecided = [method for method in others if gains[method].high > ceiling]
        best = max(winners or undecided or others, key=lambda method: np.nan_to_num(gains[method].value))
        if winners:
            pick = next(method for method in winners if method == best or gain(best, method).low <= margin)
            return Choice(pick, "better", pick, gains[pick])
        return Choice(default, "cannot tell" if undecided else "no gain", best, gains[best])

    def table(self, baseline: Any = None, value: str | None = None) -> pd.DataFrame:
        """A row a method: the mean of `value` between `low` and `high`, and the medians of its other measurements.

        With a baseline there is a `ratio` too, between `ratio_low` and `ratio_high`. One round leaves the bounds NaN.
        """
        value = value or self.value
        rows = []
        for method, runs in self.runs.items():
            row = {self.by: method} if isinstance(self.by, str) else dict(zip(self.by, method, strict=True))
            row |= _columns(self.mean(method, value), value, "low", "high")
            if baseline is not None:
                row |= _columns(self.ratio(method, baseline, value), "ratio", "ratio_low", "ratio_high")
            row |= runs.drop(columns=value).median(numeric_only=True).to_dict()
            rows.append(row | {"repeats": self.rounds})
        return pd.DataFrame(rows)

    @property
    def unsteady(self) -> list[Any]:
        """The methods whose runs vary by more than a tenth."""
        return [method for method in self.runs if self.values(method).std() > _UNSTEADY * self.values(method).mean()]

    @property
    def note(self) -> str:
        """How this was measured, for a figure's footnote."""
        if self.rounds == 1:
            sentences = ["One run of each, which gives no interval."]
        else:
            sentences = [f"Means of {self.rounds} runs in turn, with {CONFIDENCE:.0%} intervals."]
        if self.unsteady:
            sentences.append(f"The runs of {len(self.unsteady)} of the {len(self.runs)} vary by more than a tenth.")
        if self.busy:
            sentences.append("The machine was busy with other work.")
        return " ".join(sentences)


def _columns(estimate: Estimate, value: str, low: str, high: str) -> dict[str, float]:
    if not estimate.is_bounded:
        return {value: estimate.value, low: np.nan, high: np.nan}
    return {value: estimate.value, low: estimate.low, high: estimate.high}
