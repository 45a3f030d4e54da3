"""Imports run one way, torch starts at `loading`, and `import ctrlab` loads almost nothing."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest
from conftest import ROOT

import ctrlab

PACKAGE = ROOT / "lib/ctrlab"

# What each part of the package stands on. It may import those parts, and whatever they may import.
STANDS_ON = {
    "errors": [],
    "old_names": [],
    "util": ["errors"],
    "logs": ["util"],
    "shuffle": ["util"],
    "store": ["logs", "shuffle"],
    "preparing": ["store"],
    "describing": ["preparing"],
    "analysis": ["preparing"],
    "loading": ["analysis"],
    "training": ["loading"],
    "widedeep": ["training"],
    "federated": ["widedeep"],
    "recipes": ["loading"],
    "features": ["loading"],
    "hashmap": ["loading"],
    "baselines": ["federated", "recipes", "features", "hashmap"],
    "lab": ["baselines", "describing"],
    "cli": ["lab"],
    "__main__": ["cli"],
    "__init__": ["loading", "old_names"],
}


def below(part):
    return {lower for base in STANDS_ON[part] for lower in {base} | below(base)}


WITHOUT_TORCH = sorted({"analysis"} | below("analysis"))


def files_of(part):
    return sorted([*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")])


def imports_of(file):
    """The line and dotted name of each import, those inside functions too."""
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{module}.{alias.name}") for alias in node.names)


def part_named(name):
    """`ctrlab.Store` counts as `store`. A released name of a module that has moved is no part at all."""
    first = name.split(".")[1]
    return getattr(ctrlab, first).__module__.split(".")[1] if first in ctrlab.__all__ else first


def loaded_by(program):
    command = [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"]
    return set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())


def test_every_part_has_its_place():
    parts = {file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in PACKAGE.rglob("*.py")}
    assert parts == set(STANDS_ON)


@pytest.mark.parametrize("part", STANDS_ON)
def test_a_part_imports_only_what_is_below_it(part):
    allowed = below(part) | {part, "__version__"}
    upward = [
        f"{file.relative_to(ROOT)}:{line} imports {name}"
        for file in files_of(part)
        for line, name in imports_of(file)
        if name.startswith("ctrlab.") and part_named(name) not in allowed
    ]
    assert upward == []


@pytest.mark.parametrize("part", WITHOUT_TORCH)
def test_nothing_below_loading_names_torch(part):
    for file in files_of(part):
        assert "torch" not in {name.split(".")[0] for _, name in imports_of(file)}, file


@pytest.mark.slow
def test_nothing_below_loading_brings_torch_in():
    files = [file.relative_to(PACKAGE.parent) for part in WITHOUT_TORCH for file in files_of(part)]
    modules = [".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files]
    loaded = loaded_by(f"import {', '.join(modules)}")
    assert "ctrlab.preparing" in loaded
    assert "torch" not in loaded


@pytest.mark.parametrize("module", ["ctrlab", "ctrlab.cli"])
def test_importing_the_package_or_its_command_loads_no_other_library(module):
    added = loaded_by(f"import {module}") - loaded_by("pass")
    assert {name.split(".")[0] for name in added} - sys.stdlib_module_names == {"ctrlab"}
