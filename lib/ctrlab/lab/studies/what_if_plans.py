"""Notebook 09: the choices to price, and the plan that their prices support.

Among many choices some look cheap by luck, and savings do not add up. So plans are drawn up from half of the held-out
rows, trained as wholes, and judged only on the other half, with a margin that allows for how many there are.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ctrlab.analysis.paired import Difference
from ctrlab.analysis.pricing import Price, Trial
from ctrlab.analysis.variants import Variant
from ctrlab.errors import UsageError

CONFIDENCE = 0.95
CHOOSING = slice(0, None, 2)  # of the runs of held-out rows, so that each half spans them all
JUDGING = slice(1, None, 2)
_BUDGETS = (0.25, 0.5, 1, 1.5, 2, 4)  # times the tolerance. Some are above 1, as a sum of upper bounds overstates.
_WORTH = 0.01  # of the cost: one more choice must save this much to be worth its trouble

Verdict = Literal["advised", "no saving", "too few rows", "nothing learnt"]


def menu(
    trial: Trial,
    min_counts: Iterable[int],
    hashed_shares: Iterable[float],
    most_columns: int,
    negatives: Iterable[float],
    recent: Iterable[float],
    seed: int = 0,
) -> list[Variant]:
    """Variants of one choice each. A threshold or a hash that saves no more than the one before it is left out."""
    sizes = trial.ids(Variant())
    thresholds = [{"min_count": count} for count in sorted(min_counts)]
    mean_size = sum(sizes.values()) / max(1, len(sizes))
    hashes = [{"buckets": _power_of_two(share * mean_size)} for share in sorted(hashed_shares, reverse=True)]
    choices: list[Mapping[str, object]] = []
    for ladder in (thresholds, hashes):
        fewest = sum(sizes.values())
        for choice in ladder:
            ids = sum(trial.ids(Variant.of(choice, trial.columns)).values())
            if ids < fewest:
                choices.append(choice)
                fewest = ids
    columns = sorted(usable_columns(trial), key=lambda name: -sizes.get(name, 0))
    if len(columns) > 1:
        choices += [{"ignore": [name]} for name in columns[:most_columns]]
    choices += [{"negatives": share} for share in sorted(negatives, reverse=True) if share != 1]
    choices += [{"recent": share} for share in sorted(recent, reverse=True) if share != 1]
    return list(dict.fromkeys(Variant.of(choice, trial.columns, seed) for choice in choices))


def _power_of_two(most: float) -> int:
    return 2 ** int(math.log2(max(2, most)))


def usable_columns(trial: Trial) -> list[str]:
    return [name for name in trial.columns if name not in trial.ignored]


def kind_of(choice: Variant) -> str:
    (kind,) = choice.choices
    return kind


def parts_of(plan: Variant) -> list[Variant]:
    """Its single choices, as the menu has them."""
    others = [{key: value} for key, value in plan.choices.items() if key != "ignore"]
    columns = [Variant(ignore=(name,), seed=plan.seed) for name in plan.ignore]
    return [Variant(**choice, seed=plan.seed) for choice in others] + columns


@dataclass(frozen=True)
class Prices:
    """Of single choices, against a baseline."""

    baseline: Price
    singles: Mapping[Variant, Price]

    @classmethod
    def of(cls, trial: Trial, choices: Sequence[Variant]) -> "Prices":
        baseline, *singles = trial.price([Variant(), *choices])
        return cls(baseline, dict(zip(choices, singles, strict=True)))

    def loss(self, price: Price, runs: slice = slice(None)) -> Difference:
        """The log loss that it adds, as a share of the baseline's."""
        return price.scores.logloss_less(self.baseline.scores, runs).as_share_of(self.baseline.scores.logloss)

    @property
    def loss_of_guessing(self) -> Difference:
        """The same, for giving every row the click rate."""
        return self.loss(Price(0, 0, self.baseline.scores.of_guessing()))

    def memory_share(self, ids: float) -> float:
        return ids / self.baseline.ids if self.baseline.ids else 1

    def cost(self, ids: float, rows: float) -> float:
        """The mean of two shares of the baseline's: of embedding memory, and of training rows."""
        return (self.memory_share(ids) + rows / self.baseline.rows) / 2

    def saves(self, price: Price) -> bool:
        return self.cost(price.ids, price.rows) <= 1 - _WORTH


def draw_up(trial: Trial, prices: Prices, tolerance: float) -> list[Variant]:
    """For each of a few budgets of loss, the cheapest combination whose parts' upper bounds add up to no more.

    The best single choice is a candidate too, in case its companions turn out to be dear together.
    """
    if not isinstance(tolerance, int | float) or not 0 < tolerance < 1:
        raise UsageError(f"tolerance is a share of the log loss between 0 and 1, such as 0.002, not {tolerance!r}")
    forecasts = sorted(_forecasts(trial, prices), key=lambda forecast: (forecast.cost, forecast.risk))
    singles = [forecast for forecast in forecasts if forecast.plan in prices.singles]
    found = []
    for among, budget in [(singles, 1), *((forecasts, budget) for budget in _BUDGETS)]:
        found += [forecast.plan for forecast in among if forecast.risk <= budget * tolerance][:1]
    return list(dict.fromkeys(found))


class _Forecast(NamedTuple):
    plan: Variant
    cost: float
    risk: float  # the sum of its parts' upper bounds, on the half for choosing


def _forecasts(trial: Trial, prices: Prices) -> Iterator[_Forecast]:
    """Of every combination: one vocabulary, the safest few columns to drop, a share of negatives and one of rows."""
    saving = {choice: price for choice, price in prices.singles.items() if prices.saves(price)}
    risks = {choice: max(0, prices.loss(price, CHOOSING).bounds()[1]) for choice, price in saving.items()}

    def one_or_none(*kinds: str) -> list[tuple[Variant, ...]]:
        return [(), *((choice,) for choice in saving if kind_of(choice) in kinds)]

    drops = [choice for choice in saving if choice.ignore]
    drops.sort(key=lambda drop: risks[drop] / (prices.baseline.ids - saving[drop].ids))
    most_drops = min(len(drops), len(usable_columns(trial)) - 1)
    safest_drops = [tuple(drops[:count]) for count in range(most_drops + 1)]

    for vocabulary in one_or_none("min_count", "buckets"):
        sizes = trial.ids(_combined(vocabulary))
        for dropped, sampled, late in itertools.product(safest_drops, one_or_none("negatives"), one_or_none("recent")):
            if parts := (*vocabulary, *dropped, *sampled, *late):
                plan = _combined(parts)
                ids = sum(size for name, size in sizes.items() if name not in plan.ignore)
                rows = prices.baseline.rows * math.prod(saving[part].rows / prices.baseline.rows for part in parts)
                cost = prices.cost(ids, rows) + _WORTH * len(parts)
                yield _Forecast(plan, cost, sum(risks[part] for part in parts))


def _combined(parts: Sequence[Variant]) -> Variant:
    if not parts:
        return Variant()
    choices = {key: value for part in parts for key, value in part.choices.items()}
    choices["ignore"] = tuple(name for part in parts for name in part.ignore)
    return Variant(**choices, seed=parts[0].seed)


@dataclass(frozen=True)
class Judged:
    """A plan, on the half of the held-out rows that had no part in choosing it."""

    plan: Variant
    price: Price
    cost: float
    loss: Difference
    at_most: float  # these bounds hold for all the plans at once


def judge(trial: Trial, prices: Prices, plans: Sequence[Variant]) -> list[Judged]:
    """Cheapest first."""
    judged = []
    for plan, price in zip(plans, trial.price(plans), strict=True):
        loss = prices.loss(price, JUDGING)
        doubt = (1 - CONFIDENCE) / len(plans)  # Bonferroni's rule. Only the upper end is used, so all of it goes there.
        _, at_most = loss.bounds(1 - 2 * doubt)
        judged.append(Judged(plan, price, prices.cost(price.ids, price.rows), loss, at_most))
    return sorted(judged, key=lambda one: one.cost)


@dataclass(frozen=True)
class Advice:
    verdict: Verdict
    tolerance: float
    chosen: Judged | None = None


def advise(prices: Prices, judged: Sequence[Judged], tolerance: float) -> Advice:
    if math.isinf(prices.loss_of_guessing.error):
        return Advice("too few rows", tolerance)
    if prices.loss_of_guessing.bounds()[0] <= tolerance:  # any saving would look free
        return Advice("nothing learnt", tolerance)
    within = [one for one in judged if one.at_most <= tolerance]
    if within:
        return Advice("advised", tolerance, min(within, key=lambda one: one.cost))
    lowest = [prices.loss(price).bounds()[0] for price in prices.singles.values() if prices.saves(price)]
    return Advice("no saving" if all(low > tolerance for low in lowest) else "too few rows", tolerance)
