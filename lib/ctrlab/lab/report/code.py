"""The front page's Python, which applies the plan and then reads the store with the loader that 05 gives."""

import ast
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctrlab.lab.report.command import PLAN_FILE, STORE_FOLDER, SYNTHETIC_LOG, SYNTHETIC_ROWS, paths_from_here


def advised_code(logs: Sequence[str], out: Path, training_rows: Sequence[str], loader_code: str) -> str:
    """`out` is the report's folder, and `training_rows` is what `view_code` gives."""
    loader = _after_the_store(loader_code)
    if training_rows:
        loader = loader.replace("Batches(store,", "Batches(train,")
    return "\n".join(["import ctrlab", "", *_preparing(logs, out), *training_rows, loader]).strip()


def view_code(views: Mapping[str, Any], has_split: bool) -> list[str]:
    """Lines that make `train` of `store`: the rows that were priced. Empty if those are all of them."""
    lines = ['train = store.split("train")' if has_split else "train = store"]
    if "since" in views:
        lines.append(f"train = train.between({_literal(views['since'])})")
    elif "recent" in views:
        lines.append(f"first = len(train) - round({views['recent']} * len(train))")
        lines += ["import numpy", "train = train.where(numpy.arange(len(train)) >= first)"]
    if "negatives" in views:
        lines.append(f"train = train.downsample(negatives={views['negatives']})  # weight the loss by batch.weight")
    return lines if has_split or views else []


def _literal(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _preparing(logs: Sequence[str], out: Path) -> list[str]:
    """Lines that set `log` and `store`, and give away no absolute path."""
    paths = paths_from_here(logs)
    plan = paths_from_here([str(out / PLAN_FILE)])
    if paths and plan:
        naming = [f"log = {_literal(paths if len(paths) > 1 else paths[0])}  # from where you made the report"]
        return [*naming, f'store = ctrlab.prepare(log, "{STORE_FOLDER}", config={_literal(plan[0])})']
    log = '[file["path"] for file in ctrlab.Store("prepared").manifest["sources"]]'
    if not logs:
        log = f'ctrlab.synth("work/{SYNTHETIC_LOG}", rows={SYNTHETIC_ROWS:_})'
    # The store holds the rows, and `work` is left out when a report is passed on.
    preparing = f'store = ctrlab.prepare(log, "work/{STORE_FOLDER}", config="{PLAN_FILE}")'
    return ["# Run this in the report's folder.", f"log = {log}", preparing]


def _after_the_store(code: str) -> str:
    """A notebook opens a store of every token and every row. What follows that is the loader."""
    try:
        statements = ast.parse(code).body
    except SyntaxError:  # a user's copy of the notebook may give any text
        return ""
    ends = [statement.end_lineno for statement in statements if ast.unparse(statement).startswith("store = ")]
    return "\n".join(code.split("\n")[ends[0] :]) if ends else code.removeprefix("import ctrlab").lstrip()
