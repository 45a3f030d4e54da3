"""What the notebooks advise, taken together: the settings of `prepare`, and the table of decisions behind them.

The alerts name the columns that no model should see. 09 chooses the savings by accuracy, so 02's `min_count` counts
only where 09 could not. 01 chooses the split.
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

# For each kind of alert whose column is left out: the gain, the cost and how sure that is.
_LEFT_OUT = {
    "leak": (
        "Test scores that will hold when the model is in use",
        "None, for what is known only after the click",
        "The leak was measured on the whole log. Only you know when a value is recorded.",
    ),
    "row_id": (
        "The model cannot memorise rows",
        "None, if it only names or numbers the row",
        "Its values were counted on the whole log",
    ),
    "constant": ("Less to store and load", "None, unless it varies in later logs", "Every row was checked"),
}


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
        _follow_alerts(plan, log["alerts"], [*log["dense"], *log["sparse"]])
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


def _follow_alerts(plan: Plan, alerts: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Columns stay if they are all that is left, as `prepare` needs one."""
    ignored = list(plan.settings.get("ignore", []))
    of_columns = [alert for alert in alerts if alert["column"] is not None]  # a constant label names none
    decisions = []
    for kind, reasons in _LEFT_OUT.items():
        named = [alert["column"] for alert in of_columns if alert["kind"] == kind and alert["column"] not in ignored]
        if named and set(columns).difference(ignored, named):
            ignored += named
            decisions.append(_advised(f"Leave out {in_backticks(named)}", *reasons))
    if decisions:
        plan.settings["ignore"] = ignored
        plan.decisions = decisions + plan.decisions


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
        shares = f"Split the rows {values['split']} by {values['split_by']}, to train, validate and test"
        decision = _advised(shares, gain, cost, confidence)
    plan.decisions.append(decision)
