"""plan.yaml: the user's own settings of `prepare`, with the plan applied."""

from collections.abc import Mapping
from typing import Any

from ctrlab.describing.yaml_text import commented, inline
from ctrlab.lab.chosen_log import SAVINGS
from ctrlab.lab.dropping import vector_of
from ctrlab.lab.report.command import PLAN_FILE, PLAN_MARK, STORE_FOLDER
from ctrlab.lab.report.plan import Plan
from ctrlab.logs.description import Description, ListColumn, bin_name
from ctrlab.logs.roles import as_selectors

_COLUMN_LISTS = ("dense", "sparse", "keep", "ignore")
_LONGEST_LINE = 100

Settings = dict[str, Any]


def applied(plan: Plan, as_given: Mapping[str, Any], description: Description | None) -> Settings:
    """`description` is what the user's settings made of the log. Synthetic rows have none."""
    settings = {name: value for name, value in as_given.items() if name not in plan.replaced}
    settings |= {role: as_selectors(settings[role]) for role in _COLUMN_LISTS if role in settings}
    if "ignore" in plan.settings:
        _leave_out(settings, plan.settings["ignore"], description or Description((), (), ()))
    return settings | {name: value for name, value in plan.settings.items() if name != "ignore"}


def _leave_out(settings: Settings, columns: list[str], description: Description) -> None:
    vectors = vector_of(description)
    bins = [bin_name(name) for name, _ in description.bins]
    partly_kept = {vector for element, vector in vectors.items() if element not in columns}
    as_read = dict.fromkeys(vectors.get(name, name) for name in columns)
    of_the_log = [name for name in as_read if name not in bins and name not in partly_kept]
    for role in settings.keys() & {"dense", "sparse"}:
        settings[role] = [selector for selector in settings[role] if selector not in of_the_log]
    settings["ignore"] = [*settings.get("ignore", []), *of_the_log]
    if description.bins:
        settings["bins"] = {name: kind for name, kind in description.bins if not {name, bin_name(name)} & set(columns)}

    heirs: dict[str, str] = {}  # the vocabulary of a column that goes passes to the first list that shares it
    lists = [column for column in description.lists if column.name not in columns]
    for column in lists:
        if column.vocab in columns:
            heirs.setdefault(column.vocab, column.name)
    if description.lists:
        settings["lists"] = {column.name: _rules(column, heirs.get(column.vocab, column.vocab)) for column in lists}
    for name in settings.keys() & SAVINGS.keys():
        if isinstance(settings[name], Mapping):
            by_heir = {heirs.get(column, column): count for column, count in settings[name].items()}
            settings[name] = {column: count for column, count in by_heir.items() if column not in columns}
    for name in [name for name, value in settings.items() if value == {}]:
        del settings[name]


def _rules(column: ListColumn, vocab: str) -> dict[str, Any]:
    rules = {"sep": column.sep, "vocab": None if vocab == column.name else vocab, "last": column.last}
    return {key: value for key, value in rules.items() if value is not None}


def as_yaml(settings: Settings, plan: Plan, view_code: list[str]) -> str:
    lines = [
        f"{PLAN_MARK}: the log's settings, with the front page's decisions applied.",
        "# The next report in this folder replaces it, so edit a copy.",
        "#",
        f"#   ctrlab prepare LOG --config {PLAN_FILE} --out {STORE_FOLDER}",
        "",
    ]
    for name, value in settings.items():
        lines += _entry(name, value, plan)
    if plan.replaced:
        lines += ["", f"# The plan was priced from every token, so it replaces your {' and '.join(plan.replaced)}."]
    if plan.views:
        lines += ["", "# The store keeps every row. Train on this view of it:", "#"]
        lines += [f"#   {line}" for line in [f'store = ctrlab.Store("{STORE_FOLDER}")', *view_code]]
    return "\n".join(lines) + "\n"


def _entry(name: str, value: Any, plan: Plan) -> list[str]:
    if name == "ignore" and value:
        return ["ignore:", *(commented(f"  - {inline(column)}", plan.reasons.get(column, "")) for column in value)]
    line = f"{name}: {inline(value)}"
    if isinstance(value, Mapping) and (name == "lists" or len(line) > _LONGEST_LINE):
        return [f"{name}:", *(f"  {inline(key)}: {inline(item)}" for key, item in value.items())]
    if isinstance(value, list) and len(line) > _LONGEST_LINE:
        return [f"{name}:", *(f"  - {inline(item)}" for item in value)]
    return [commented(line, "advised" if name in plan.settings else "")]
