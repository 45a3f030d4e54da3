"""Notebooks, ours or a user's own: finding and copying them, and checking parameters against them.

A notebook's parameters are the literals in its cell tagged `parameters`. A preset is a YAML file that overrides some.
"""

import ast
import difflib
import json
import shutil
from argparse import ArgumentTypeError
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
    def is_own(self) -> bool:
        """Whether it is the user's file, and not one that ships."""
        return self.path.parent.resolve() != shipped("notebooks").resolve()

    @property
    def aliases(self) -> set[str]:
        number, _, subject = self.name.partition("_")
        return {self.name, number, subject}

    @cached_property
    def _cells(self) -> list[dict[str, Any]]:
        try:
            return json.loads(self.path.read_bytes())["cells"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{self.path} is not a notebook. Open it in JupyterLab, and save it again.") from None

    @property
    def question(self) -> str:
        """The title in its first cell, or else its name."""
        first = "".join(line for cell in self._cells[:1] if cell["cell_type"] == "markdown" for line in cell["source"])
        heading = first.strip().partition("\n")[0]
        return heading.lstrip("# ") if heading.startswith("# ") else self.name

    @cached_property
    def defaults(self) -> dict[str, Any]:
        cells = [cell for cell in self._cells if "parameters" in cell["metadata"].get("tags", [])]
        try:
            return _literals("".join(cells[0]["source"])) if cells else {}
        except SyntaxError as error:
            raise UsageError(
                f"{self.path}: line {error.lineno} of its parameters is not plain Python. Move it to another cell."
            ) from None

    @property
    def set_by_the_report(self) -> set[str]:
        """A user's notebook may mean something else by `config`."""
        return _SET_BY_THE_REPORT if self.is_own else {*_SET_BY_THE_REPORT, "config"}

    def preset(self, name: str) -> dict[str, Any]:
        """The default preset is the notebook's own parameters cell. A copy without presets takes its original's."""
        if name not in PRESETS:
            raise UsageError(f"there is no preset {name!r}: choose {', '.join(PRESETS)}")
        for folder in (self.path.parent, shipped("notebooks")):
            file = folder / "presets" / name / f"{self.name}.yaml"
            if file.exists():
                return self.defaults | (yaml.safe_load(file.read_text()) or {})
        return dict(self.defaults)


def _literals(source: str) -> dict[str, Any]:
    """The names that are given a value which JSON can hold. A user's notebook keeps any others to itself."""
    found = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    literal = ast.literal_eval(value)
                    if json.loads(json.dumps(literal)) == literal:
                        found[name] = literal
    return found


def choose(only: Sequence[str] = ()) -> list[Notebook]:
    """By number or name, such as `2` or `word2id`, or by the path of a user's own. By default, all numbered ones."""
    numbered = [Notebook(path) for path in sorted(shipped("notebooks").glob("[0-9][0-9]_*.ipynb"))]
    if not only:
        return numbered
    words = [word for given in only for word in ([given] if local_path(given).is_file() else given.split(","))]
    chosen: dict[str, Notebook] = {}
    for word in words:
        notebook = _find(word, numbered)
        if chosen.setdefault(notebook.name, notebook).path.resolve() != notebook.path.resolve():
            raise UsageError(f"two of the notebooks are called {notebook.name}, and would share a page. Rename one.")
    return [chosen[name] for name in sorted(chosen)]


def _find(word: str, numbered: list[Notebook]) -> Notebook:
    path = local_path(word)
    if path.suffix == ".ipynb" and path.is_file():
        notebook = Notebook(path.absolute())
        if notebook.name.lower() == "index":
            raise UsageError(f"the page of {word} would replace the report's front page. Rename the notebook.")
        if notebook.is_own or notebook.name[:2].isdigit():
            return notebook
    elif str(path.parent) not in (".", "notebooks"):
        raise UsageError(f"there is no notebook at {path.absolute()}")
    for notebook in numbered:
        if path.stem.zfill(2) in notebook.aliases:
            return notebook
    choices = ", ".join(notebook.name for notebook in numbered)
    raise UsageError(f"there is no notebook {word!r} for a report: choose from {choices}, or give the path of your own")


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
    settable = {notebook.name: chosen[notebook.name].keys() - notebook.set_by_the_report for notebook in notebooks}
    known = sorted(set().union(*settable.values()))
    for name, text in typed.items():
        if name not in known and any(name in notebook.set_by_the_report for notebook in notebooks):
            raise UsageError(f"{name} is not set with -p: give the log, --out, --config or the layout options")
        if name not in known:
            similar = difflib.get_close_matches(name, known, 1)
            guess = f" Did you mean {similar[0]}?" if similar else ""
            raise UsageError(f"no chosen notebook has a parameter {name!r}.{guess} They have: {', '.join(known)}.")
        for notebook in notebooks:
            if name in notebook.defaults and name in settable[notebook.name]:
                chosen[notebook.name][name] = _parse(name, text, notebook.defaults[name])
    return chosen


def _parse(name: str, text: str, default: Any) -> Any:
    """The value that `text` spells, which must be of the default's kind."""
    if isinstance(default, str | None):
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
