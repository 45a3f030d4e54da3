"""What is already in a report's folder. A run replaces only the earlier output of the notebooks that it runs."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.lab.notebooks import Notebook
from ctrlab.lab.page import figure_files, remove_exports
from ctrlab.lab.report.command import PLAN_FILE, PLAN_MARK

VERSION = 1

Report = dict[str, Any]  # as in results.json
Result = dict[str, Any]  # of one notebook: what its `Page` wrote, and how it was run


def is_from_first_release(result: Result) -> bool:
    """Its page and its executed notebook are left as that release wrote them."""
    return "busy" not in result


def refuse_to_overwrite(out: Path, notebooks: list[Notebook]) -> None:
    """A report's files are told from a user's own by their contents. Either of the two at the top marks a report."""
    front_page = out / "index.html"
    results = out / "results.json"
    foreign = []
    if not _contains(front_page, b"<title>ctrlab report") and not _contains(results, b'"measurements"'):
        foreign += [front_page, results]
    if not _contains(out / PLAN_FILE, PLAN_MARK.encode()):
        foreign.append(out / PLAN_FILE)
    listed = _read(out).get("measurements", {})
    for notebook in notebooks:
        executed = out / "notebooks" / notebook.path.name
        if executed.resolve() == notebook.path.resolve() or not _contains(executed, b'"papermill"'):
            foreign.append(executed)
        page = out / f"{notebook.name}.html"
        if notebook.name not in listed and not _contains(page, b"Back to the findings"):
            foreign.append(page)
    for file in foreign:
        if file.exists():
            raise UsageError(f"the report would overwrite {file}. Choose another folder for --out.")


def earlier_title(out: Path, new: Report) -> str:
    old = _read(out)
    return old.get("title", "") if old and not _difference(old, new) else ""


def make_room(
    out: Path, new: Report, notebooks: list[Notebook], tell: Callable[[str], None]
) -> tuple[dict[str, Result], dict[str, Any]]:
    """Removes what these notebooks wrote before. Returns the others' results and parameters, if they still hold."""
    (out / "work").mkdir(parents=True, exist_ok=True)  # by which a report inside a log's folder is known to be no log
    old = _read(out)
    earlier = old.get("measurements", {})
    running = [notebook.name for notebook in notebooks]
    others = [name for name in earlier if name not in running]
    if others and (difference := _difference(old, new)):
        copy = _copy_aside(out, old)
        tell(f"The pages of {', '.join(others)} are {difference}, so they were moved to {copy}.")
        others = []
    if unredacted := [name for name in others if is_from_first_release(earlier[name])]:
        tell(f"An earlier ctrlab wrote {', '.join(unredacted)}. Until they run again, they may hold paths and tokens.")

    for name in {*earlier, *running}.difference(others):
        remove_exports(out, name)  # which may be of a later run in JupyterLab
        for file in _files_of(name, earlier.get(name, {})):
            (out / file).unlink(missing_ok=True)
    return {name: earlier[name] for name in others}, {name: old["parameters"][name] for name in others}


def _contains(file: Path, mark: bytes) -> bool:
    return file.is_file() and mark in file.read_bytes()


def _read(out: Path) -> Report:
    """Empty if there is no report, or none that can be read."""
    with suppress(OSError, ValueError, KeyError, AttributeError, TypeError):
        old = json.loads((out / "results.json").read_text())
        is_whole = {"version", "date", "log", "hardware"} <= old.keys()
        if is_whole and old["measurements"].keys() <= old["parameters"].keys():
            return old
    return {}


def _difference(old: Report, new: Report) -> str | None:
    if old["version"] != VERSION:
        return "from another version of ctrlab"
    if (old["log"] or {}).get("fingerprint") != (new["log"] or {}).get("fingerprint"):
        return "of another log, or of other columns"
    old_split, new_split = ((report["log"] or {}).get("split") for report in (old, new))
    if old_split is not None and old_split != new_split:
        return "of another split"
    if old["hardware"] != new["hardware"]:
        return "from another machine"
    return None


def _files_of(name: str, result: Result) -> list[str]:
    name = Path(name).name
    figures = [f"figures/{file}" for figure in result.get("figures", []) for file in figure_files(figure["name"])]
    return [f"{name}.html", f"notebooks/{name}.ipynb", f"results/{name}.json", *figures]


def _copy_aside(out: Path, old: Report) -> Path:
    """The whole report, so that its links still work."""
    (out / "earlier").mkdir(exist_ok=True)
    number = 1
    while (out / "earlier" / str(number)).exists():
        number += 1
    copy = out / "earlier" / str(number)
    files = [file for name, result in old["measurements"].items() for file in _files_of(name, result)]
    for file in ["index.html", "results.json", PLAN_FILE, *files]:
        if (out / file).exists():
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(out / file, copy / file)
    return copy
