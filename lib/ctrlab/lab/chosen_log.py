"""Which log a notebook reads: the one in its own `data`, or else the one that `make lab` was given."""

import glob
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, UsageError
from ctrlab.logs import synth
from ctrlab.logs.layout import LAYOUT_OPTIONS
from ctrlab.store.manifest import read_manifest
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.urls import is_url, without_secrets

# JSON, with `files` and `layout`. Only `make lab` sets it, and a report takes it from its kernels.
LAB_LOG = "CTRLAB_LAB_LOG"
_SYNTHETIC_FILE = "work/synthetic-{rows}-{seed}.tsv"


@dataclass(frozen=True)
class ChosenLog:
    """The arguments of `prepare`. Without `files`, the rows are to be synthetic."""

    files: list[str]
    folder: Path
    layout: dict[str, Any]


def choose_log(data: PathLike | Sequence[PathLike], out: PathLike, layout: dict[str, Any] | None = None) -> ChosenLog:
    options = layout or {}
    if not isinstance(options, dict) or not set(options) <= set(LAYOUT_OPTIONS):
        raise UsageError(f"layout takes a mapping with any of {', '.join(LAYOUT_OPTIONS)}, not {layout!r}")
    of_lab = json.loads(os.environ.get(LAB_LOG) or '{"files": [], "layout": {}}')
    if data:
        files = _as_list(data)
    else:
        files = of_lab["files"]
        options = of_lab["layout"] | options
    for file in files:
        require_log(file)

    folder = local_path(out) / "prepared"
    if of_lab["files"] and (list(map(absolute, files)), options) != (of_lab["files"], of_lab["layout"]):
        # The other notebooks are reading the store in `prepared`, which may have taken an hour.
        folder = folder.with_name(f"prepared-{digest(files, repr(options))}")
    elif not files and _holds_a_real_log(folder):  # which another notebook was given in its own `data`
        folder = folder.with_name("prepared-synthetic")
    return ChosenLog(files, folder, options if files else {})


def _holds_a_real_log(folder: Path) -> bool:
    try:
        first = read_manifest(folder)["sources"][0]
    except DataError:
        return False
    return not Path(first["path"]).match(_SYNTHETIC_FILE.format(rows="*", seed="*"))


def _as_list(data: Any) -> list[str]:
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError(f'data takes a path in quotes, such as "~/train.txt", or a list of them, not {data!r}')
    return [os.fspath(path) for path in paths]


def absolute(log: str) -> str:
    """Before a pattern, the name of the current folder must not be taken for a part of it."""
    if is_url(log):
        return log
    path = local_path(log)
    here = os.getcwd() if os.path.lexists(path) else glob.escape(os.getcwd())
    return os.path.normpath(here / path)


def require_log(log: str) -> None:
    """`prepare` would not say where it looked, and a notebook's folder is seldom the one that a reader expects."""
    if is_url(log):
        refuse_credentials(log)
        return
    if os.path.expanduser(log).startswith("~"):
        raise DataError(f"{log}: no such home folder. Did you mean ~/{log[1:]}?")
    path = local_path(log)
    if _is_found(path):
        return
    if path.is_absolute():
        raise DataError(f"{path}: no such file, folder or pattern")
    above = ".." / path
    remedy = f"Did you mean {above}?" if _is_found(above) else "Give a whole path, which may begin with ~."
    raise DataError(f"{log}: no such file, folder or pattern in {Path.cwd()}. {remedy}")


def refuse_credentials(log: str) -> None:
    if is_url(log) and without_secrets(log).lower() != log.lower():
        raise UsageError(
            f"the URL of {without_secrets(log)} has a user or a query, and notebooks are saved with their parameters. "
            "Leave those out, and give any keys and endpoint in the environment."
        )


def _is_found(path: Path) -> bool:
    return os.path.lexists(path) or any(glob.iglob(str(path), recursive=True, include_hidden=True))


def synthetic_log(out: PathLike, rows: int, seed: int = 0) -> Path:
    """Written once, for all the notebooks that ask for these rows."""
    path = (local_path(out) / _SYNTHETIC_FILE.format(rows=rows, seed=seed)).absolute()
    return path if path.exists() else synth(path, rows, seed)
