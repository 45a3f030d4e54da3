"""Which log a notebook reads: the one in its own `data`, or else the one that `make lab` was given."""

import glob
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, UsageError
from ctrlab.logs import synth
from ctrlab.logs.layout import LAYOUT_OPTIONS
from ctrlab.preparing.config import Config
from ctrlab.store.manifest import read_manifest
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.urls import is_url, without_secrets

# JSON, with `files` and `layout`. Only `make lab` sets it, and a report takes it from its kernels.
LAB_LOG = "CTRLAB_LAB_LOG"
_SYNTHETIC_FILE = "work/synthetic-{rows}-{seed}.tsv"
OPTIONS = (*LAYOUT_OPTIONS, "config")
# What a file of settings may say, and a store of every token and no split must not follow. These values undo them.
SAVINGS = {"min_count": None, "max_size": None, "buckets": None}
SPLITTING = {"split": None, "split_by": "time", "segment_rows": None, "seed": 0}


@dataclass(frozen=True)
class ChosenLog:
    """The arguments of `prepare`, for a store of every token. Without `files`, the rows are to be synthetic."""

    files: list[str]
    folder: Path
    layout: dict[str, Any]
    as_given: dict[str, Any] = field(default_factory=dict)  # the reader's file of settings, and the options over it

    @classmethod
    def of(cls, files: Sequence[str], folder: Path, options: dict[str, Any]) -> "ChosenLog":
        if "config" not in options:
            return cls(list(files), folder, options, options)
        config = Config(options["config"])
        if config.arguments.get("vocab"):
            with config.naming_lines():
                raise UsageError("vocab would hide the log's new tokens. Give the file that made that vocabulary.")
        settings = config.arguments | options
        as_given = {name: value for name, value in settings.items() if value is not None and name != "config"}
        return cls(list(files), folder, options | SAVINGS | SPLITTING | {"force": False}, as_given)

    @property
    def split(self) -> dict[str, Any]:
        """The reader's own, as arguments of `prepare`. Empty without one."""
        return {name: self.as_given[name] for name in SPLITTING if name in self.as_given and "split" in self.as_given}


def choose_log(
    data: PathLike | Sequence[PathLike], out: PathLike, layout: dict[str, Any] | None = None, config: PathLike = ""
) -> ChosenLog:
    """A report gives its `--config` within `layout`, which every notebook has, and which `prepare` takes whole."""
    options = layout or {}
    if not isinstance(options, dict) or not set(options) <= set(OPTIONS):
        raise UsageError(f"layout takes a mapping with any of {', '.join(OPTIONS)}, not {layout!r}")
    if config := config or options.get("config", ""):
        options = options | {"config": find_config(config)}
    of_lab = json.loads(os.environ.get(LAB_LOG) or '{"files": [], "layout": {}}')
    if data:
        files = _as_list(data)
    else:
        files = of_lab["files"]
        options = of_lab["layout"] | options
    for file in files:
        require_log(file)
    if config and not files:
        raise UsageError("config describes a log, and none was given. Put its path in `data`.")

    folder = local_path(out) / "prepared"
    if of_lab["files"] and (list(map(absolute, files)), options) != (of_lab["files"], of_lab["layout"]):
        # The other notebooks are reading the store in `prepared`, which may have taken an hour.
        folder = folder.with_name(f"prepared-{digest(files, repr(options))}")
    elif not files and _holds_a_real_log(folder):  # which another notebook was given in its own `data`
        folder = folder.with_name("prepared-synthetic")
    return ChosenLog.of(files, folder, options if files else {})


def find_config(config: Any) -> str:
    """Its whole path, as kernels run in other folders."""
    if not isinstance(config, str | os.PathLike):
        raise UsageError(f'config takes a path in quotes, such as "ads.yaml", not {config!r}')
    path = local_path(config)
    if not path.exists():
        where = "" if path.is_absolute() else f" in {Path.cwd()}"
        above = ".." / path
        remedy = f"Did you mean {above}?" if above.exists() else "`ctrlab init` writes one."
        raise UsageError(f"{config}: no such file of settings{where}. {remedy}")
    return os.path.abspath(path)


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
