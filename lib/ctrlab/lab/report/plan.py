"""What the notebooks advise, taken together: the settings of `prepare`, and the table of decisions behind them.

09 chooses by accuracy, so 02's `min_count` counts only where 09 could not. 01 chooses the split.
"""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlab.lab.report.folder import Result
from ctrlab.lab.wording import in_backticks

PROFILE_NOTEBOOK = "00_profile"
SPLIT_NOTEBOOK = "01_segment"
COVERAGE_NOTEBOOK = "02_word2id"
LOADER_NOTEBOOK = "05_shuffle"
PRICING_NOTEBOOK = "09_what_if"

Decision = dict[str, Any]  # a row of the table: decision, gain, cost, confidence, advised


@dataclass
class Plan:
    settings: dict[str, Any] = field(default_factory=dict)  # of `prepare`, without those of the user's layout
    views: dict[str, float] = field(default_factory=dict)  # `negatives` and `recent`: the shares of rows to train on
    decisions: list[Decision] = field(default_factory=list)
    is_priced: bool = False  # by accuracy

    def with_layout(self, layout: Mapping[str, Any]) -> dict[str, Any]:
        """All the arguments of `prepare`. Its `ignore` is the user's choice, and then the plan's."""
        settings = {**layout, **self.settings}
        if "ignore" in self.settings:
            given = layout.get("ignore") or []
            selectors = [given] if isinstance(given, str) else list(map(str, given))
            settings["ignore"] = ",".join([*selectors, *map(_selector, self.settings["ignore"])])
        return settings


def _selector(column: str) -> str:
    """A comma would part it in two, so such a name is given as a pattern."""
    return glob.escape(column).replace(",", "?") if "," in column else column


def _advised(decision: str, gain: str, cost: str, confidence: str) -> Decision:
    return {"decision": decision, "gain": gain, "cost": cost, "confidence": confidence, "advised": True}


def make_plan(measurements: Mapping[str, Result], log: Mapping[str, Any] | None) -> Plan:
    decided = {name: result for name, result in measurements.items() if not result["error"]}
    plan = Plan()
    pricing = decided.get(PRICING_NOTEBOOK, {})
    if "decisions" in pricing.get("tables", {}) and pricing["values"].get("verdict") != "not priced":
        _follow_pricing(plan, pricing)
    else:
        _follow_coverage(plan, decided.get(COVERAGE_NOTEBOOK, {}).get("values", {}))
    if log:
        _leave_out_leaks(plan, log["leaks"], [*log["dense"], *log["sparse"]])
    _follow_split(plan, decided.get(SPLIT_NOTEBOOK, {}).get("values", {}))
    return plan


def _follow_pricing(plan: Plan, result: Result) -> None:
    values = result["values"]
    plan.settings |= {name: values[name] for name in ("min_count", "buckets", "ignore") if values.get(name)}
    plan.views |= {name: values[name] for name in ("negatives", "recent") if values.get(name)}
    plan.decisions += result["tables"]["decisions"]
    plan.is_priced = True


def _follow_coverage(plan: Plan, values: Mapping[str, Any]) -> None:
    min_count = values.get("min_count")
    if not min_count:
        return
    plan.settings["min_count"] = min_count
    if min_count > 1:
        plan.decisions.append(
            _advised(
                f"Give ids only to tokens that were seen {min_count} times or more",
                "Smaller embedding tables",
                "A few more held-out tokens are unknown",
                "Unsure: the effect on accuracy was not measured",
            )
        )


def _leave_out_leaks(plan: Plan, leaks: Sequence[str], columns: Sequence[str]) -> None:
    """Unless they are all that there is, as `prepare` needs a column."""
    ignored = plan.settings.get("ignore", [])
    others = [name for name in leaks if name not in ignored]
    if not others or {*ignored, *others} >= set(columns):
        return
    plan.settings["ignore"] = [*others, *ignored]
    plan.decisions.insert(
        0,
        _advised(
            f"Leave out {in_backticks(others)}",
            "Scores that will hold when the model is in use",
            "None, for what is known only after the click",
            "The leak was measured on the whole log",
        ),
    )


def _follow_split(plan: Plan, values: Mapping[str, Any]) -> None:
    if not values.get("split"):
        return
    plan.settings |= {"split": values["split"], "split_by": values["split_by"]}
    cost = "The held-out rows are not trained on"
    if values["split_by"] == "file":
        decision = _advised("Keep the split in the files' names", "No training on a test file", cost, "Not measured")
    else:
        confidence = "The default: this run cannot tell it from a random split"
        if values.get("random_split_hides"):
            confidence = "Measured: a random split hides a change"
        gain = "The model is tested on later rows, as it will be in use"
        decision = _advised(f"Split {values['split']} by {values['split_by']}", gain, cost, confidence)
    plan.decisions.append(decision)
