"""The front page's code, which applies the advice of several notebooks at once.

01 keeps a `split` and a `split_by`, and 02 a `min_count`. 05 gives the code of a loader over a `store`.
"""

import ast
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctrlab.lab.report.folder import Result

LOADER_NOTEBOOK = "05_shuffle"
_SETTINGS = {"02_word2id": ["min_count"], "01_segment": ["split", "split_by"]}
_LINE_WIDTH = 88


def advised_code(measurements: Mapping[str, Result], logs: Sequence[str], layout: dict[str, Any]) -> str:
    """Empty if none of those notebooks has decided."""
    decided = {name: result for name, result in measurements.items() if not result["error"]}
    settings: dict[str, Any] = {}
    for notebook, names in _SETTINGS.items():
        values = decided.get(notebook, {}).get("values", {})
        settings |= {name: values[name] for name in names if values.get(name)}
    loader = _after_the_store(decided.get(LOADER_NOTEBOOK, {}).get("code", ""))
    if not settings and not loader:
        return ""
    if "split" in settings:
        loader = loader.replace("Batches(store,", 'Batches(store.split("train"),')
    naming, folder = _log_and_folder(logs)
    return "\n".join(["import ctrlab", "", naming, _preparing(folder, settings | layout), loader]).strip()


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)


def _log_and_folder(logs: Sequence[str]) -> tuple[str, str]:
    """Lines that set `log` and give away no absolute path, and the folder for the new store."""
    if not logs:
        return 'log = ctrlab.synth("synthetic-rows.tsv", rows=20_000)  # or your log\'s path', "advised"
    paths = [os.path.relpath(os.path.expanduser(log)) for log in logs]
    if any(Path(path).parts[:1] == ("..",) for path in paths):
        lines = (
            "# Run this in the report's folder, or set `log` to your log's path.\n"
            'log = [file["path"] for file in ctrlab.Store("prepared").manifest["sources"]]'
        )
        return lines, "work/advised"  # it holds the rows, and `work` is left out when a report is passed on
    return f"log = {_literal(paths if len(paths) > 1 else paths[0])}  # from where you made the report", "advised"


def _preparing(folder: str, settings: dict[str, Any]) -> str:
    arguments = ["log", _literal(folder), *(f"{name}={_literal(value)}" for name, value in settings.items())]
    line = f"store = ctrlab.prepare({', '.join(arguments)})"
    if len(line) <= _LINE_WIDTH:
        return line
    return "\n".join(["store = ctrlab.prepare(", *(f"    {argument}," for argument in arguments), ")"])


def _after_the_store(code: str) -> str:
    """A notebook opens a store of every token and every row. What follows that is the loader."""
    try:
        statements = ast.parse(code).body
    except SyntaxError:  # a user's copy of the notebook may give any text
        return ""
    ends = [statement.end_lineno for statement in statements if ast.unparse(statement).startswith("store = ")]
    return "\n".join(code.split("\n")[ends[0] :]) if ends else code.removeprefix("import ctrlab").lstrip()
