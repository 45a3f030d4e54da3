import os
import re
import subprocess
import sys
import tomllib
import zipfile

import yaml
from conftest import ROOT

import ctrlab

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_conda_environment_has_the_same_dependencies():
    conda = {
        item for item in yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"] if isinstance(item, str)
    }
    assert set(PROJECT["dependencies"]) <= {item.replace("pytorch", "torch").replace("-base", "") for item in conda}
    assert ctrlab.__version__ == PROJECT["version"]


def test_a_wheel_carries_the_notebooks_and_what_they_need(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert {"ctrlab/lab/front_page.html", "ctrlab/hashmap/kernels.cu", "ctrlab/py.typed"} <= set(names)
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
