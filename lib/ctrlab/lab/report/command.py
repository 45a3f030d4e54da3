"""The front page's shell command, which applies the plan. It is passed on, so it holds no absolute path."""

import glob
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ctrlab.util.files import local_path
from ctrlab.util.urls import is_url

PLAN_FILE = "plan.yaml"
PLAN_MARK = "# The plan of `ctrlab report`"  # by which a report knows that file for its own
STORE_FOLDER = "advised"
SYNTHETIC_LOG = "synthetic-rows.tsv"
SYNTHETIC_ROWS = 20_000
_LINE_WIDTH = 72


def paths_from_here(logs: Sequence[str]) -> list[str] | None:
    """None if one lies outside the current folder, as the way there would name the folders above it."""
    paths = [log if is_url(log) else os.path.relpath(local_path(log)) for log in logs]
    return None if any(Path(path).parts[:1] == ("..",) for path in paths) else paths


def _paths_from_their_folder(logs: Sequence[str]) -> list[str]:
    if any(map(is_url, logs)):
        return [log if is_url(log) else Path(log).name for log in logs]
    paths = [Path(os.path.abspath(local_path(log))) for log in logs]
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    while glob.has_magic(str(folder)) and not folder.is_dir():  # the pattern covers folders too
        folder = folder.parent
    if folder == folder.parent:  # from the root, these would be whole paths
        return [path.name for path in paths]
    return [str(path.relative_to(folder)) for path in paths]


def _wrapped(words: Sequence[str]) -> str:
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < _LINE_WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"  {word}")
    return " \\\n".join(lines)


def _argument(path: str) -> str:
    """A bare name that begins like this would be taken for a flag, or for a home folder."""
    return shlex.quote(f"./{path}" if path.startswith(("-", "~")) else path)


def advised_command(logs: Sequence[str], out: Path) -> dict[str, str]:
    """Its `text`, and in words the `folder` to run it in. `out` is the report's folder."""
    plan = paths_from_here([str(out / PLAN_FILE)])
    paths = paths_from_here(logs)
    folder = "the folder from which the report was made"
    making = ""
    if not logs:
        paths = [SYNTHETIC_LOG]
        plan = [PLAN_FILE]
        folder = "the report's folder"
        making = f"ctrlab synth {SYNTHETIC_LOG} --rows {SYNTHETIC_ROWS}\n"
    elif paths is None:
        paths = _paths_from_their_folder(logs)
        plan = [PLAN_FILE]
        folder = f"the folder that holds the log, with a copy of {PLAN_FILE} there, or give the whole paths"
    elif plan is None:
        plan = [PLAN_FILE]
        folder += f", with a copy of {PLAN_FILE} there"
    words = ["ctrlab prepare", *map(_argument, paths), f"--config {_argument(plan[0])}", f"--out {STORE_FOLDER}"]
    return {"text": making + _wrapped(words), "folder": folder}
