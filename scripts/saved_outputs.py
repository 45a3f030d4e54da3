"""The outputs that the notebooks are committed with: making them fit to publish, and telling when they are not.

A notebook's metadata holds two digests. One is of the code that ran, so that an edit to its prose needs no new run. The
other is of the outputs, so that a notebook which was saved after a run on somebody's own log is noticed.
"""

import copy
import re
from pathlib import Path
from typing import Any

import nbformat

from ctrlab.lab import studies
from ctrlab.util.files import digest

MOST_BYTES = 1_000_000
_ABSOLUTE_PATH = re.compile(r"(?<![\w.:/<~*})\]])/[\w.-]+/[\w.-]+")


def _code_cells(notebook: Any) -> list[Any]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def code_digest(notebook: Any) -> str:
    """Of the code cells, and of the modules of `studies` that they import, directly or through each other."""
    texts = [cell.source for cell in _code_cells(notebook)]
    unread = {file.stem: file for file in sorted(Path(studies.__file__).parent.glob("*.py"))}
    for text in texts:  # the list grows
        for imported in re.findall(r"ctrlab\.lab\.studies(?:\.\w+| import (?:\([^)]*\)|.*))", text):
            for word in re.findall(r"\w+", imported):
                if word in unread:
                    texts.append(unread.pop(word).read_text(encoding="utf-8"))
    return digest(texts)


def _outputs_digest(notebook: Any) -> str:
    return digest([cell.outputs for cell in _code_cells(notebook)])


def with_outputs(notebook: Any, executed: Any) -> Any:
    """Only the outputs come from the run, so none of papermill's cells, metadata and timestamps is kept."""
    fresh = copy.deepcopy(notebook)
    ran = [cell for cell in _code_cells(executed) if "injected-parameters" not in cell.metadata.get("tags", [])]
    for count, (cell, cell_that_ran) in enumerate(zip(_code_cells(fresh), ran, strict=True), 1):
        cell.execution_count = count
        cell.outputs = [output for output in cell_that_ran.outputs if output.get("data") != {}]  # an ended bar
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    fresh.metadata["ctrlab"] = {"code": code_digest(fresh), "outputs": _outputs_digest(fresh)}
    return fresh


def faults(notebook: Any) -> list[str]:
    """Why the notebook should not be committed as it is."""
    recorded = notebook.metadata.get("ctrlab")
    if not recorded or not any(cell.outputs for cell in _code_cells(notebook)):
        return ["it has no outputs"]
    found = []
    if recorded["code"] != code_digest(notebook):
        found.append("its code or its study has changed since it ran")
    if recorded["outputs"] != _outputs_digest(notebook):
        found.append("its outputs are of another run")
    size = len(nbformat.writes(notebook).encode())
    if size > MOST_BYTES:
        found.append(f"it takes {size:,} bytes, and may take {MOST_BYTES:,}")
    for cell in _code_cells(notebook):
        for output in cell.outputs:
            found += [f"cell [{cell.execution_count}] {fault}" for fault in _faults_of_output(output)]
    return found


def _faults_of_output(output: Any) -> list[str]:
    if output.output_type == "error":
        return [f"raised {output.ename}"]
    if output.get("name") == "stderr":
        return [f"wrote to standard error: {output.text[:200]}"]
    texts = [content for kind, content in output.get("data", {}).items() if kind.startswith("text/")]
    path = _ABSOLUTE_PATH.search("\n".join([output.get("text", ""), *texts]))
    return [f"shows a path of the machine: {path[0]}"] if path else []
