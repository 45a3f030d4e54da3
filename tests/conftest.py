import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

# The first example of a test may compile, so there is no deadline.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "run_notebook" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def samples():
    """The folder of real files, which are not part of the project."""
    folder = os.environ.get("CTRLAB_SAMPLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CTRLAB_SAMPLES to a folder of real samples")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def run_notebook(tmp_path_factory):
    """Runs a notebook's smoke preset under the plain papermill command, and returns its results."""

    def run(name, folder=ROOT / "notebooks", **parameters):
        out = tmp_path_factory.mktemp(name)
        command = [sys.executable, "-m", "papermill", folder / f"{name}.ipynb", out / "executed.ipynb"]
        command += ["-f", folder / f"presets/smoke/{name}.yaml"]
        for key, value in {"out": out, **parameters}.items():
            command += ["-p", key, str(value)]
        done = subprocess.run(command, cwd=out, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr[-3000:]
        results = json.loads((out / "results" / f"{name}.json").read_text())
        assert results["decision"] and results["limits"]
        assert results["figure"] in [figure["name"] for figure in results["figures"]]
        for figure in results["figures"]:
            assert all((out / "figures" / f"{figure['name']}.{kind}").stat().st_size for kind in ("svg", "png", "csv"))
        return results

    return run
