import os
import re
import subprocess
import sys
import tomllib
import zipfile

import pytest
import yaml
from conftest import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ctrlab

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_conda_environment_has_the_same_dependencies():
    conda = {
        item for item in yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"] if isinstance(item, str)
    }
    as_on_pypi = {item.replace("pytorch", "torch").replace("-base", "").removeprefix("python-") for item in conda}
    assert set(PROJECT["dependencies"]) <= as_on_pypi
    assert ctrlab.__version__ == PROJECT["version"]


def test_the_lock_pins_everything_that_the_tests_install():
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()]
    assert all(str(pin.specifier).startswith("==") for pin in pins)
    extras = PROJECT["optional-dependencies"]
    wanted = PROJECT["dependencies"] + [line for extra in extras if "cuda" not in extra for line in extras[extra]]
    assert {canonicalize_name(Requirement(line).name) for line in wanted} - {pin.name for pin in pins} == {"ctrlab"}


@pytest.mark.parametrize(
    ("system", "machine", "python", "has_wheel"),
    [
        ("linux", "x86_64", "3.11", True),
        ("linux", "x86_64", "3.13", True),
        ("linux", "x86_64", "3.14", False),
        ("linux", "aarch64", "3.12", False),
        ("darwin", "arm64", "3.12", False),
    ],
)
def test_a_report_asks_for_pyfarmhash_only_where_it_has_a_wheel(system, machine, python, has_wheel):
    peers = {peer.name: peer for peer in map(Requirement, PROJECT["optional-dependencies"]["peers"])}
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    assert peers["pyfarmhash"].marker.evaluate(platform) == has_wheel


@pytest.mark.slow
def test_a_wheel_carries_the_notebooks_and_what_they_need(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert {"ctrlab/lab/report/templates/style.css", "ctrlab/hashmap/kernels.cu", "ctrlab/py.typed"} <= set(names)
    assert not [name for name in names if re.search(r"ipynb_checkpoints|reports/|__pycache__", name)]
    program = "import ctrlab.cli; print(ctrlab.__file__); ctrlab.cli.main(['notebooks', 'mine'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path / "site"))
    for pattern in ("*.ipynb", "presets/*/*.yaml", "parties/*.yaml"):
        handed, shipped = (
            {file.name for file in folder.glob(pattern)} for folder in (tmp_path / "mine", ROOT / "notebooks")
        )
        assert handed == shipped != set()
