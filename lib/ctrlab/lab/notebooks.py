"""The notebooks that ship with ctrlab: finding and copying them, and checking parameters against them.

A notebook's parameters are the literals in its cell tagged `parameters`. A preset is a YAML file that overrides some.
"""

import ast
import difflib
import json
import shutil
from argparse import ArgumentTypeError
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ctrlab.errors import UsageError
from ctrlab.lab import shipped
from ctrlab.util.checks import count_argument
from ctrlab.util.files import PathLike, local_path, replacing

PRESETS = ("smoke", "default", "full")
_SET_BY_THE_REPORT = {"data", "out", "layout"}
_AT_LEAST_ONE = ("rows", "repeats")


@dataclass(frozen=True)
class Notebook:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def aliases(self) -> set[str]:
        number, _, subject = self.name.partition("_")
        return {self.name, number, subject}

    @cached_property
    def _cells(self) -> list[dict[str, Any]]:
        return json.loads(self.path.read_bytes())["cells"]

    @property
    def question(self) -> str:
        heading = "".join(self._cells[0]["source"]).partition("\n")[0]
        return heading.lstrip("# ")

    @property
    def defaults(self) -> dict[str, Any]:
        cell = next(cell for cell in self._cells if "parameters" in cell["metadata"].get("tags", []))
        assignments: list[Any] = ast.parse("".join(cell["source"])).body
        return {line.targets[0].id: ast.literal_eval(line.value) for line in assignments}

    def preset(self, name: str) -> dict[str, Any]:
        """The default preset is the notebook's own parameters cell."""
        if name not in PRESETS:
            raise UsageError(f"there is no preset {name!r}: choose {', '.join(PRESETS)}")
        file = self.path.parent / "presets" / name / f"{self.name}.yaml"
        overrides = yaml.safe_load(file.read_text()) if file.exists() else None
        return self.defaults | (overrides or {})


def choose(only: Sequence[str] = ()) -> list[Notebook]:
    """By number or by name, such as `2`, `word2id` or `02_word2id.ipynb`; all of them by default."""
    notebooks = [Notebook(path) for path in sorted(shipped("notebooks").glob("[0-9][0-9]_*.ipynb"))]
    if not only:
        return notebooks
    asked = {Path(word).stem.zfill(2) for word in ",".join(only).split(",")}
    unknown = asked.difference(*(notebook.aliases for notebook in notebooks))
    if unknown:
        choices = ", ".join(notebook.name for notebook in notebooks)
        raise UsageError(f"there is no notebook {min(unknown)!r}: choose from {choices}")
    return [notebook for notebook in notebooks if asked & notebook.aliases]


def copy_notebooks(folder: PathLike) -> list[Path]:
    """With their presets. Returns the files that were there with other contents, and were kept."""
    source = shipped("notebooks")
    kept = []
    for file in sorted(source.rglob("*")):
        relative = file.relative_to(source)
        if file.suffix not in (".ipynb", ".yaml") or relative.parts[0] in ("reports", ".ipynb_checkpoints"):
            continue
        target = local_path(folder) / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            with replacing(target) as draft:
                shutil.copyfile(file, draft)
        elif target.read_bytes() != file.read_bytes():
            kept.append(target)
    return kept


def parameters_for(notebooks: list[Notebook], preset: str, typed: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Each notebook's parameters. papermill would take a misspelt name, or the text "false", without complaint."""
    chosen = {notebook.name: notebook.preset(preset) for notebook in notebooks}
    known = sorted(set().union(*chosen.values()) - _SET_BY_THE_REPORT)
    for name, text in typed.items():
        if name in _SET_BY_THE_REPORT:
            raise UsageError(f"{name} is not set with -p: give the log, --out or the layout options (see --help)")
        if name not in known:
            similar = difflib.get_close_matches(name, known, 1)
            guess = f" Did you mean {similar[0]}?" if similar else ""
            raise UsageError(f"no chosen notebook has a parameter {name!r}.{guess} They have: {', '.join(known)}.")
        for notebook in notebooks:
            if name in notebook.defaults:
                chosen[notebook.name][name] = _parse(name, text, notebook.defaults[name])
    return chosen


def _parse(name: str, text: str, default: Any) -> Any:
    """The value that `text` spells, which must be of the default's kind."""
    if isinstance(default, str):
        return text
    if isinstance(default, list):
        value: Any = _parse_list(name, text, default)
        kind = "a list"
    elif isinstance(default, bool | dict):
        value = _parse_yaml(text, type(default))
        kind = "true or false" if isinstance(default, bool) else "a mapping"
    else:
        least = 1 if name in _AT_LEAST_ONE else 0
        value = _parse_number(text, isinstance(default, int), least)
        kind = f"a whole number of {least} or more" if isinstance(default, int) else f"a number of {least} or more"
    if value is None:
        raise UsageError(f"{name} must be {kind}, such as {default!r}, not {text!r}")
    return value


def _parse_list(name: str, text: str, default: list[Any]) -> list[Any] | None:
    """Items are of the kind of the default's, and are floats if any of those is."""
    examples = [item for item in default if item is not None] or [0.0]
    example = next((item for item in examples if isinstance(item, float)), examples[0])
    words = [word.strip(" '\"") for word in text.strip("[]() ").split(",") if word.strip()]
    items = []
    for word in words:
        is_none = None in default and word.lower() in ("none", "null")
        items.append(None if is_none else _parse(f"each of {name}", word, example))
    return items or None


def _parse_yaml(text: str, kind: type) -> Any:
    try:
        value = yaml.safe_load(text)
    except (ValueError, yaml.YAMLError):
        return None
    return value if isinstance(value, kind) else None


def _parse_number(text: str, is_whole: bool, least: int) -> float | None:
    try:
        value = count_argument(text) if is_whole else float(text)
    except (ValueError, ArgumentTypeError):
        return None
    return value if value >= least else None
