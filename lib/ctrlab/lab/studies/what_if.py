"""Notebook 09: the words and tables for what was found."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ctrlab.analysis.paired import FEWEST_OF_A_CLASS, Difference
from ctrlab.analysis.pricing import Price
from ctrlab.analysis.variants import KEYS, Variant
from ctrlab.lab.page import Page
from ctrlab.lab.studies import what_if_plans as plans
from ctrlab.lab.studies.phrases import counted, in_bytes, joined, percent
from ctrlab.lab.studies.what_if_plans import Advice, Judged, Prices
from ctrlab.lab.studies.what_if_task import Task
from ctrlab.lab.wording import in_backticks
from ctrlab.util.checks import whole_number

_TOO_GOOD_AUC = 0.98
_FLOAT_BYTES = 4
_COLUMNS_AT_AN_END = 6  # of the table of columns: the dearest, and the cheapest
_NO_SAVING = "Make no saving on tokens or rows"


def describe(plan: Variant, beginnings: Mapping[float, str] | None = None) -> str:
    """As an instruction, without its capital. `beginnings` has the time at which a share of recent rows begins."""
    steps = []
    if plan.min_count:
        steps.append(f"give ids only to tokens seen {plan.min_count:,} times or more")
    if plan.buckets:
        steps.append(f"hash each column into {plan.buckets:,} buckets")
    if plan.ignore:
        steps.append("drop " + in_backticks(plan.ignore))
    if plan.negatives:
        steps.append(f"train on {_share(plan.negatives)} of the negatives")
    if plan.recent and beginnings and plan.recent in beginnings:
        steps.append(f"train on the rows from {beginnings[plan.recent]} on")
    elif plan.recent:
        steps.append(f"train on the last {_share(plan.recent)} of the rows")
    *others, last = steps
    return f"{', '.join(others)}, and {last}" if others else last


def label(choice: Variant, beginnings: Mapping[float, str] | None = None) -> str:
    """Short, for a plot or a table."""
    ((kind, value),) = choice.choices.items()
    if kind == "recent" and beginnings and value in beginnings:
        return f"from {beginnings[value]}"
    return f"without {value[0]}" if kind == "ignore" else f"{kind}={value}"


def _share(share: float) -> str:
    return f"{100 * share:.3g}%"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _with_interval(difference: Difference, precision: str) -> str:
    low, high = difference.bounds()
    interval = f"{low:+z{precision}} to {high:+z{precision}}" if math.isfinite(high) else "no interval"
    return f"{difference.value:+z{precision}} ({interval})"


@dataclass(frozen=True)
class Findings:
    """Prices, in words and tables."""

    task: Task
    prices: Prices
    embedding_dim: int

    def __post_init__(self) -> None:
        whole_number("embedding_dim", self.embedding_dim, 1)

    def _label(self, choice: Variant) -> str:
        return label(choice, self.task.beginnings)

    def _instruction(self, plan: Variant) -> str:
        return _capitalised(describe(plan, self.task.beginnings))

    def memory(self, ids: Any) -> Any:
        """In bytes."""
        return ids * self.embedding_dim * _FLOAT_BYTES

    @property
    def baseline_text(self) -> str:
        baseline = self.prices.baseline
        tables = f" and has {baseline.ids:,} ids, whose embeddings would take {in_bytes(self.memory(baseline.ids))}"
        guessing = self.prices.loss_of_guessing
        scale = f"For a scale: guessing the click rate would change that loss by {_with_interval(guessing, '.1%')}."
        too_few = (
            f"They have {counted(baseline.scores.clicks.sum(), 'click')}. An interval needs {FEWEST_OF_A_CLASS} rows "
            "with a click and as many without, so the prices below may be all luck."
        )
        return joined(
            f"The baseline trains on {baseline.rows:,} rows{tables if baseline.ids else ''}.",
            f"On {baseline.scores.rows.sum():,} held-out rows its AUC is {baseline.scores.auc:.3f}, and its log loss "
            f"{baseline.scores.logloss:.4f}.",
            too_few if math.isinf(guessing.error) else scale,
        )

    def misleading_threshold(self, tolerance: float) -> str:
        """Empty unless keeping more tokens surely costs more, which needs explaining."""
        scores = {choice: price.scores for choice, price in self.prices.singles.items() if choice.min_count}
        pairs = itertools.combinations(scores, 2)  # the menu's thresholds rise
        excess = {(lower, higher): scores[lower].logloss_less(scores[higher]).bounds()[0] for lower, higher in pairs}
        if max(excess.values(), default=0) <= tolerance * self.prices.baseline.scores.logloss:
            return ""
        lower, higher = max(excess, key=excess.__getitem__)
        return (
            f"`{label(lower)}` costs more than `{label(higher)}`, though it keeps more tokens. The unknown id learns "
            "from rare tokens, and then stands for all new ones. That misleads where the two are unlike, as in a "
            "column whose token changes after a click."
        )

    def _gain(self, price: Price) -> str:
        baseline = self.prices.baseline
        gains = []
        if price.ids < baseline.ids:
            memory = f"{in_bytes(self.memory(price.ids))} of embeddings, not {in_bytes(self.memory(baseline.ids))}"
            small = f"{baseline.ids - price.ids:,} fewer ids"
            gains.append(memory if price.ids < 0.99 * baseline.ids else small)
        if price.rows < baseline.rows:
            gains.append(f"{percent(1 - price.rows / baseline.rows)} fewer rows to train on")
        return "; ".join(gains) or "No memory and no rows"

    def _changes(self, price: Price) -> tuple[str, str]:
        """In log loss, and in AUC."""
        auc = price.scores.auc_less(self.prices.baseline.scores)
        return _with_interval(self.prices.loss(price), ".2%"), _with_interval(auc, ".4f")

    def _cost(self, price: Price) -> str:
        loss, auc = self._changes(price)
        return f"Log loss {loss}; AUC {auc}"

    def _row(self, plan: Variant, price: Price, confidence: str, advised: bool) -> dict[str, Any]:
        decision = self._instruction(plan)
        return dict(
            decision=decision, gain=self._gain(price), cost=self._cost(price), confidence=confidence, advised=advised
        )

    def _alone(self, price: Price, tolerance: float) -> str:
        low, high = self.prices.loss(price).bounds()
        if low > tolerance:
            return "Beyond the tolerance"
        if high <= tolerance and self.prices.has_learnt(tolerance):
            return "Probably within the tolerance"  # not surely, as it is one of many
        return "Too few rows to tell"

    def table(self, others: Sequence[tuple[str, str, Price]] = ()) -> pd.DataFrame:
        """A row for each (name, kind, price) and each single choice. `loss` is a share of the baseline's."""
        singles = [(self._label(one), plans.kind_of(one), price) for one, price in self.prices.singles.items()]
        rows = []
        for name, kind, price in (*others, *singles):
            loss = self.prices.loss(price)
            auc = price.scores.auc_less(self.prices.baseline.scores)
            row = [name, kind, price.ids, self.memory(price.ids), price.rows]
            rows.append(
                [*row, price.scores.logloss, loss.value, *loss.bounds(), price.scores.auc, auc.value, *auc.bounds()]
            )
        columns = "choice kind ids bytes rows logloss loss low high auc auc_delta auc_low auc_high"
        return pd.DataFrame(rows, columns=columns.split()).replace([-math.inf, math.inf], math.nan)

    def readable(self, *kinds: str) -> pd.DataFrame:
        """The choices of these kinds. Columns come dearest first."""
        singles = [(choice, price) for choice, price in self.prices.singles.items() if plans.kind_of(choice) in kinds]
        singles.sort(key=lambda single: -single[1].scores.logloss if single[0].ignore else 0)
        rows = []
        for choice, price in singles:
            needs = f"{price.rows:,} rows" if choice.negatives or choice.recent else in_bytes(self.memory(price.ids))
            rows.append((self._label(choice), needs, *self._changes(price)))
        return pd.DataFrame(rows, columns=["choice", "needs", "change in log loss", "change in AUC"])

    def plans_table(self, judged: Sequence[Judged], tolerance: float) -> pd.DataFrame:
        rows = []
        for one in judged:
            parts = plans.parts_of(one.plan)
            apart = sum(self.prices.loss(self.prices.singles[part], plans.JUDGING).value for part in parts)
            rows.append(
                {
                    "plan": ", ".join(map(self._label, parts)),
                    "cost": percent(one.cost),
                    "loss of its parts, added up": f"{apart:+z.2%}",
                    "loss as a whole": f"{one.loss.value:+z.2%}",
                    "at most": f"{one.at_most:+z.2%}" if math.isfinite(one.at_most) else "no bound",
                    "within the tolerance": "surely" if one.at_most <= tolerance else "not surely",
                }
            )
        return pd.DataFrame(rows)

    def decisions(self, advice: Advice) -> pd.DataFrame:
        """What is advised, and then each single choice."""
        chosen = advice.chosen
        if chosen and not self.task.why_synthetic:
            confidence = (
                f"{plans.CONFIDENCE:.0%} sure that a linear model's log loss changes by at most {chosen.at_most:+z.2%}"
            )
            rows = [self._row(chosen.plan, chosen.price, confidence, advised=True)]
        else:
            confidence = _capitalised(self._why_not(advice))
            rows = [dict(decision=_NO_SAVING, gain="None", cost="None", confidence=confidence, advised=True)]
        for choice, price in {} if self.task.why_synthetic else self.prices.singles.items():
            if not chosen or choice != chosen.plan:
                rows.append(self._row(choice, price, self._alone(price, advice.tolerance), advised=False))
        return pd.DataFrame(rows)

    def _why_not(self, advice: Advice) -> str:
        if self.task.why_synthetic:
            return f"nothing can be priced, as the log {self.task.why_synthetic}"
        tolerance = _share(advice.tolerance)
        return {
            "no saving": f"each sizeable saving that was tried adds more than {tolerance} to the log loss",
            "too few rows": "there are too few rows to tell whether a saving adds less than "
            f"{tolerance} to the log loss",
            "nothing learnt": "there are too few rows to tell, or too little signal: the model is not surely "
            f"{tolerance} better than guessing the click rate",
        }[advice.verdict]

    def decision(self, advice: Advice) -> str:
        chosen = advice.chosen
        if not chosen or self.task.why_synthetic:
            return joined(f"{_NO_SAVING}: {self._why_not(advice)}.", self.task.left_out)
        auc = chosen.price.scores.auc_less(self.prices.baseline.scores)
        negatives = chosen.plan.negatives
        return joined(
            f"{self._instruction(chosen.plan)}.",
            f"On {self.task.data}, that is the cheapest plan tried which surely adds less than "
            f"{_share(advice.tolerance)} to the log loss. It gives {self._gain(chosen.price).replace('; ', ', and ')}.",
            f"On rows that had no part in choosing it, the loss changes by {chosen.loss.value:+z.2%}, and with "
            f"{plans.CONFIDENCE:.0%} confidence by at most {chosen.at_most:+z.2%}.",
            f"The AUC falls: it changes by {_with_interval(auc, '.4f')}." if auc.bounds()[1] < 0 else "",
            f"Count each kept negative {1 / negatives:.3g} times in the loss." if negatives else "",
            self.task.left_out,
        )

    @property
    def limits(self) -> str:
        is_too_good = self.prices.baseline.scores.auc >= _TOO_GOOD_AUC
        return joined(
            "The model predicts almost perfectly, so some columns may leak the label." if is_too_good else "",
            "The prices hold for a log of this size, and know nothing of what changes after it ends.",
            "" if self.task.store.description.time else "Recent rows are the last in the log's order.",
            "Confirm a plan with your own model: a linear one cannot see what columns mean together.",
        )

    def code(self, advice: Advice) -> str:
        """That prices the plan again."""
        if not advice.chosen or self.task.why_synthetic:
            return ""
        arguments = ["store", json.dumps({"plan": advice.chosen.plan.choices}, ensure_ascii=False)]
        if self.task.trial.ignored:
            arguments.append(f"ignore={json.dumps(self.task.trial.ignored, ensure_ascii=False)}")
        if self.task.hold_out:
            arguments.append(f"hold_out={self.task.hold_out}")
        if advice.chosen.plan.seed:
            arguments.append(f"seed={advice.chosen.plan.seed}")
        folder = "/".join(self.task.store.path.parts[-2 if self.task.store.splits else -1 :])
        opening = f'store = ctrlab.Store("{folder}")  # in the folder of the report'
        return f"import ctrlab\n\n{opening}\nctrlab.what_if({', '.join(arguments)})"


def record(page: Page, findings: Findings, advice: Advice) -> None:
    """For the report's front page, and its plan."""
    is_for_reader = not findings.task.why_synthetic
    choices = advice.chosen.plan.choices if advice.chosen and is_for_reader else {}
    page.table("decisions", findings.decisions(advice), show=False)
    page.keep(**{key: choices.get(key) for key in KEYS}, verdict=advice.verdict if is_for_reader else "not priced")
    page.keep(since=findings.task.beginnings.get(choices.get("recent", 1)))


def show_choices(page: Page, findings: Findings, tolerance: float) -> None:
    table = findings.readable("min_count", "buckets", "negatives", "recent")
    page.table("choices", table, show=not table.empty)
    if explanation := findings.misleading_threshold(tolerance):
        page.say(explanation)


def show_columns(page: Page, findings: Findings) -> None:
    table = findings.readable("ignore")
    columns = len(plans.usable_columns(findings.task.trial))
    ends = table.drop(table.index[_COLUMNS_AT_AN_END:-_COLUMNS_AT_AN_END])
    page.table("columns", ends, show=not table.empty)
    if len(ends) < len(table):
        page.say(
            f"The {counted(len(table) - len(ends), 'column')} in between can be found in the CSV of the figure below."
        )
    if columns == 1:
        page.say("There is only one column to learn from, so it stays.")
    elif len(table) < columns:
        page.skip(f"dropping {columns - len(table):,} of the {columns:,} columns", "they are beyond `most_columns`")


def show_plans(page: Page, findings: Findings, judged: Sequence[Judged], tolerance: float) -> None:
    page.table("plans", findings.plans_table(judged, tolerance), show=bool(judged))
    if not findings.prices.has_learnt(tolerance):
        page.say("The baseline does not surely beat guessing by the tolerance, so any plan would look free.")
    elif not judged:
        page.say("No saving is near enough to being surely within the tolerance, so there is no plan to judge.")
