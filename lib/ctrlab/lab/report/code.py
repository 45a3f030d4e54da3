"""The front page's Python, which applies the plan and then reads the store with the loader that 05 gives."""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ctrlab.lab.report.command import STORE_FOLDER, SYNTHETIC_LOG, SYNTHETIC_ROWS, paths_from_here

_LINE_WIDTH = 88


def advised_code(logs: Sequence[str], settings: Mapping[str, Any], loader_code: str) -> str:
    loader = _after_the_store(loader_code)
    if "split" in settings:
        loader = loader.replace("Batches(store,", 'Batches(store.split("train"),')
    naming, folder = _log_and_folder(logs)
    return "\n".join(["import ctrlab", "", naming, _preparing(folder, settings), loader]).strip()


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else repr(value)


def _log_and_folder(logs: Sequence[str]) -> tuple[str, str]:
    """Lines that set `log` and give away no absolute path, and the folder for the new store."""
    if not logs:
        return f'log = ctrlab.synth("{SYNTHETIC_LOG}", rows={SYNTHETIC_ROWS:_})  # or your log\'s path', STORE_FOLDER
    paths = paths_from_here(logs)
    if paths is None:
        lines = (
            "# Run this in the report's folder, or set `log` to your log's path.\n"
            'log = [file["path"] for file in ctrlab.Store("prepared").manifest["sources"]]'
        )
        return lines, f"work/{STORE_FOLDER}"  # it holds the rows, and `work` is left out when a report is passed on
    return f"log = {_literal(paths if len(paths) > 1 else paths[0])}  # from where you made the report", STORE_FOLDER


def _preparing(folder: str, settings: Mapping[str, Any]) -> str:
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
