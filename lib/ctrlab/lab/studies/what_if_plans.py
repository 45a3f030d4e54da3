"""Notebook 09: the choices to price, and the plan that their prices support.

Among many choices some look cheap by luck, and savings do not add up. So plans are drawn up from half of the held-out
rows, trained as wholes, and judged only on the other half, with a margin that allows for how many there are.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from ctrlab.analysis.paired import Difference
from ctrlab.analysis.pricing import Price, Trial
from ctrlab.analysis.variants import Variant
from ctrlab.errors import UsageError
from ctrlab.util.checks import whole_number

CONFIDENCE = 0.95
CHOOSING = slice(0, None, 2)  # of the runs of held-out rows, so that each half spans them all
JUDGING = slice(1, None, 2)
# Times the tolerance. Some are above 1, as a sum of upper bounds overstates.
_BUDGETS = (0.5, 1, 2, 4)
_BUDGETS_WITH_ALL_ROWS = (0.5, 1, 2)
_WORTH = 0.01  # of the cost: one more choice must save this much to be worth its trouble
_FEWEST_BUCKETS = 16

Verdict = Literal["advised", "no saving", "too few rows", "nothing learnt"]
Parts = tuple[Variant, ...]  # single choices


def check_tolerance(tolerance: float) -> None:
    if not isinstance(tolerance, int | float) or not 0 < tolerance < 1:
        raise UsageError(f"tolerance is a share of the log loss between 0 and 1, such as 0.002, not {tolerance!r}")


def menu(
    trial: Trial,
    min_counts: Sequence[int],
    hashed_shares: Sequence[float],
    most_columns: int,
    negatives: Sequence[float],
    recent: Sequence[float],
    seed: int = 0,
    lists: Sequence[str] = (),
) -> list[Variant]:
    """Variants of one choice each. A threshold or a hash that saves no more than the one before it is left out.

    Columns are dropped largest first. `lists` count as the largest, as each has many tokens in a row.
    """
    sizes = trial.ids(Variant())
    thresholds = [{"min_count": count} for count in _rising("min_counts", min_counts)]
    mean_size = sum(sizes.values()) / max(1, len(sizes))
    hashes = [{"buckets": _power_of_two(share * mean_size)} for share in _rising("hashed_shares", hashed_shares)[::-1]]
    choices: list[Mapping[str, object]] = []
    for ladder in (thresholds, hashes):
        fewest = sum(sizes.values())
        for choice in ladder:
            ids = sum(trial.ids(Variant.of(choice, trial.columns)).values())
            if ids < fewest:
                choices.append(choice)
                fewest = ids
    columns = sorted(usable_columns(trial), key=lambda name: (name not in lists, -sizes.get(name, 0)))
    if len(columns) > 1:
        choices += [{"ignore": [name]} for name in columns[: whole_number("most_columns", most_columns, 0)]]
    choices += [{"negatives": share} for share in _rising("negative_shares", negatives)[::-1] if share != 1]
    choices += [{"recent": share} for share in _rising("recent_shares", recent)[::-1] if share != 1]
    return list(dict.fromkeys(Variant.of(choice, trial.columns, seed) for choice in choices))


def _rising(name: str, values: Sequence[float]) -> list[float]:
    if not isinstance(values, list | tuple) or not all(isinstance(value, int | float) for value in values):
        raise UsageError(f"{name} takes a list of numbers, which may be empty, not {values!r}")
    return sorted(values)


def _power_of_two(most: float) -> int:
    return 2 ** int(math.log2(max(_FEWEST_BUCKETS, most)))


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

    def has_learnt(self, tolerance: float) -> bool:
        """Whether the baseline surely beats guessing by more than that. If not, any saving would look free."""
        return self.loss_of_guessing.bounds()[0] > tolerance

    def memory_share(self, ids: float) -> float:
        return ids / self.baseline.ids if self.baseline.ids else 1

    def cost(self, ids: float, rows: float) -> float:
        """The mean of two shares of the baseline's: of embedding memory, and of training rows."""
        return (self.memory_share(ids) + rows / self.baseline.rows) / 2

    def saves(self, price: Price) -> bool:
        return self.cost(price.ids, price.rows) <= 1 - _WORTH


def draw_up(trial: Trial, prices: Prices, tolerance: float) -> list[Variant]:
    """For each of a few budgets of loss, the cheapest combination whose parts' upper bounds add up to no more.

    Savings may turn out to be dear together, so plans that keep all rows compete too, as does the safest single choice.
    """
    if not prices.has_learnt(tolerance):
        return []
    forecasts = sorted(_forecasts(trial, prices, tolerance), key=lambda forecast: (forecast.cost, forecast.risk))
    with_all_rows = [forecast for forecast in forecasts if not (forecast.plan.negatives or forecast.plan.recent)]
    singles = [forecast for forecast in forecasts if forecast.plan in prices.singles]
    safest_first = sorted(singles, key=lambda forecast: forecast.risk)
    found = []
    for among, budgets in [(forecasts, _BUDGETS), (with_all_rows, _BUDGETS_WITH_ALL_ROWS), (safest_first, [math.inf])]:
        for budget in budgets:
            found += [forecast.plan for forecast in among if forecast.risk < budget * tolerance][:1]
    return list(dict.fromkeys(found))


class _Forecast(NamedTuple):
    plan: Variant
    cost: float
    risk: float  # of a plan, the sum of its parts'


def _risk(prices: Prices, price: Price) -> float:
    """The upper bound of its loss on the half for choosing. A gain does not pay for another choice's loss."""
    return max(0, prices.loss(price, CHOOSING).bounds()[1])


def _forecasts(trial: Trial, prices: Prices, tolerance: float) -> Iterator[_Forecast]:
    """Of every combination of smaller tables, a share of negatives and a share of recent rows."""
    risks = {choice: _risk(prices, price) for choice, price in prices.singles.items() if prices.saves(price)}
    sizes_of = cache(trial.ids)  # which passes over the vocabulary
    every = sizes_of(Variant())
    of_rows = list(itertools.product(_one_or_none(risks, "negatives"), _one_or_none(risks, "recent")))
    for of_tables, tables_risk in _smaller_tables(trial, prices, risks, tolerance):
        sizes = sizes_of(_combined([part for part in of_tables if not part.ignore]))
        drops = [sizes_of(part) for part in of_tables if part.ignore]
        # A vocabulary that another column shares only shrinks.
        ids = sum(size * math.prod(left.get(name, 0) / every[name] for left in drops) for name, size in sizes.items())
        for sampled, late in of_rows:
            if parts := (*of_tables, *sampled, *late):
                kept = math.prod(prices.singles[part].rows / prices.baseline.rows for part in parts)
                cost = prices.cost(ids, kept * prices.baseline.rows) + _WORTH * len(parts)
                yield _Forecast(_combined(parts), cost, tables_risk + sum(risks[part] for part in (*sampled, *late)))


def _one_or_none(choices: Iterable[Variant], *kinds: str) -> list[Parts]:
    return [(), *((choice,) for choice in choices if kind_of(choice) in kinds)]


def _smaller_tables(
    trial: Trial, prices: Prices, risks: Mapping[Variant, float], tolerance: float
) -> Iterator[tuple[Parts, float]]:
    """One vocabulary with the safest few columns dropped, and its risk."""
    drops = [choice for choice in risks if choice.ignore]
    drops.sort(key=lambda drop: risks[drop] / (prices.baseline.ids - prices.singles[drop].ids))
    del drops[len(usable_columns(trial)) - 1 :]  # one must stay
    for vocabulary in _one_or_none(risks, "min_count", "buckets"):
        for count in range(len(drops) + 1):
            parts = (*vocabulary, *drops[:count])
            yield parts, sum(risks[part] for part in parts)

    # One column can make a threshold dear, so a dear one is priced again without the columns that can be spared.
    if spare := [drop for drop in drops if risks[drop] <= tolerance]:
        retried = [(choice, *spare) for choice in risks if choice.min_count and risks[choice] > tolerance]
        for parts, price in zip(retried, trial.price(list(map(_combined, retried))), strict=True):
            yield parts, _risk(prices, price)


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
    if not prices.has_learnt(tolerance):
        return Advice("nothing learnt", tolerance)
    within = [one for one in judged if one.at_most <= tolerance]
    if within:
        return Advice("advised", tolerance, min(within, key=lambda one: one.cost))
    lowest = [prices.loss(price).bounds()[0] for price in prices.singles.values() if prices.saves(price)]
    return Advice("no saving" if all(low > tolerance for low in lowest) else "too few rows", tolerance)
