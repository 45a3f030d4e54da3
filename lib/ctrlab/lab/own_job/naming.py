"""Finding the function that `module:function` or `path/file.py:function` names."""

import importlib
import importlib.util
import operator
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.util.files import local_path

# Where such a name starts from, if not the current folder. A report sets it, as a user's notebook runs in its own.
FOLDER_VARIABLE = "CTRLAB_JOB_FOLDER"


def check_name(role: str, name: str) -> None:
    """Runs none of the user's code, so a report can check before it spends minutes."""
    where, _, function = name.rpartition(":")
    if not where or not _is_dotted_name(function):
        raise UsageError(f"{role} takes module:function or file.py:function, such as train.py:my_{role}, not {name!r}")
    if _is_file_name(where):
        if not local_path(where).is_file():
            raise UsageError(f"{role}: there is no file {local_path(where).absolute()}")
        return
    package = where.partition(".")[0]
    if not PathFinder.find_spec(package, [str(Path.cwd())]) and not importlib.util.find_spec(package):
        raise UsageError(
            f"{role}: there is no module {package} in {Path.cwd()}, and none is installed. "
            f"Give its path, as in path/to/{package}.py:{function}."
        )


def find(role: str, name: str) -> Any:
    """Imports it as a script in that folder would."""
    check_name(role, name)
    where, _, function = name.rpartition(":")
    sys.argv = [where]  # for a script that parses its arguments as it is imported
    sys.path.insert(0, str(Path.cwd()))
    module = _import_file(local_path(where).resolve()) if _is_file_name(where) else importlib.import_module(where)
    try:
        return operator.attrgetter(function)(module)
    except AttributeError:
        origin = getattr(module, "__file__", None) or where
        raise UsageError(f"{origin} has no {function}") from None


def _is_dotted_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _is_file_name(where: str) -> bool:
    return where.endswith(".py") or not _is_dotted_name(where)


def _import_file(file: Path) -> ModuleType:
    """Once, so that a loader and a step of one file share its globals."""
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(file):
            return module
    # Under its own name if that is free, by which a DataLoader's spawned workers import it.
    name = f"your_{file.stem}" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise UsageError(f"{file.name} is no Python module. Put the function in a .py file.")
    sys.path.insert(0, str(file.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
