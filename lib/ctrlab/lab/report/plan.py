"""What the notebooks advise, taken together: the settings of `prepare`, and the table of decisions behind them.

The alerts name the columns that no model should see. 09 chooses the savings by accuracy, so 02's `min_count` counts
only where 09 could not. The split is the user's own, or else that of 01, or else the one that 09 priced with.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ctrlab.lab.chosen_log import SAVINGS
from ctrlab.lab.dropping import features, vector_of, with_companions
from ctrlab.lab.report.folder import Result
from ctrlab.lab.whole_log import USUAL_SPLIT
from ctrlab.lab.wording import in_backticks
from ctrlab.logs.description import Description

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
_REASONS = {"leak": "gives the label away", "row_id": "only names the row", "constant": "has one value"}


@dataclass
class Plan:
    settings: dict[str, Any] = field(default_factory=dict)  # of `prepare`, without those that the user gave
    views: dict[str, Any] = field(default_factory=dict)  # the shares `negatives` and `recent`, and the time `since`
    decisions: list[Decision] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # in a few words, for each column that is left out
    is_priced: bool = False  # by accuracy
    replaced: list[str] = field(default_factory=list)  # settings of the user's that it does without


def _advised(decision: str, gain: str, cost: str, confidence: str) -> Decision:
    return {"decision": decision, "gain": gain, "cost": cost, "confidence": confidence, "advised": True}


def make_plan(measurements: Mapping[str, Result], log: Mapping[str, Any] | None, given: Collection[str] = ()) -> Plan:
    """`given` has the names of the user's own settings."""
    decided = {name: result for name, result in measurements.items() if not result["error"]}
    plan = Plan()
    pricing = decided.get(PRICING_NOTEBOOK, {})
    if "decisions" in pricing.get("tables", {}) and pricing["values"].get("verdict") != "not priced":
        _follow_pricing(plan, pricing)
        plan.replaced = [name for name in SAVINGS if name in given]  # the prices are from a store of every token
    elif not SAVINGS.keys() & set(given):  # coverage is no reason to overrule the user
        _follow_coverage(plan, decided.get(COVERAGE_NOTEBOOK, {}).get("values", {}))
    if log:
        _follow_alerts(plan, log["alerts"], Description.from_json(log["description"]))
    if "split" not in given:
        splitting = decided.get(SPLIT_NOTEBOOK, {}).get("values", {})
        if plan.is_priced and not splitting:  # or the store would count other rows than were priced
            splitting = (log and log["split"]) or USUAL_SPLIT
        _follow_split(plan, splitting)
    return plan


def _follow_pricing(plan: Plan, result: Result) -> None:
    values = result["values"]
    plan.settings |= {name: values[name] for name in ("min_count", "buckets", "ignore") if values.get(name)}
    plan.views |= {name: values[name] for name in ("negatives", "recent", "since") if values.get(name)}
    plan.reasons |= dict.fromkeys(plan.settings.get("ignore", []), "saves more than it costs")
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


def _follow_alerts(plan: Plan, alerts: Sequence[Mapping[str, Any]], description: Description) -> None:
    """Columns stay if they are all that is left, as `prepare` needs one."""
    ignored = list(plan.settings.get("ignore", []))
    columns = features(description)
    elements = vector_of(description)
    decisions = []
    for kind, reasons in _LEFT_OUT.items():
        found = [alert["column"] for alert in alerts if alert["kind"] == kind and alert["column"] in columns]
        if kind == "constant":  # which is not worth the rest of a vector
            found = [name for name in found if name not in elements]
        named = [name for name in with_companions(found, description) if name not in ignored]
        if named and set(columns).difference(ignored, named):
            ignored += named
            plan.reasons |= {elements.get(name, name): _REASONS[kind] for name in named}
            decisions.append(_advised(f"Leave out {in_backticks(named, most=8)}", *reasons))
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
        confidence = {
            None: "The default: notebook 01 compares it with a random split",
            False: "The default: this run cannot tell it from a random split",
            True: "Measured: a random split hides a change",
        }[values.get("random_split_hides")]
        gain = "The model is tested on later rows, as it will be in use"
        shares = f"Split the rows {values['split']} by {values['split_by']}, to train, validate and test"
        decision = _advised(shares, gain, cost, confidence)
    plan.decisions.append(decision)
