import json
import os
import socket
import subprocess
import traceback
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

# The first example of a test may compile, so there is no deadline.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"run_notebook", "rerun_notebook"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Files with slow tests go first, or one core would idle while the last of them ends.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def quicker_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "tests/startup"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_log_of_the_lab():
    """The tests may be started from a terminal of `make lab DATA=...`."""
    os.environ.pop("CTRLAB_LAB_LOG", None)


@pytest.fixture(scope="session", autouse=True)
def no_real_s3():
    """An `s3://` URL leads to a port that is held here and answers nothing, unless a test starts a server."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        for name in list(os.environ):
            if name.startswith("AWS_"):
                patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{held.getsockname()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, "127.0.0.1", prepend=",")
        yield


@pytest.fixture(scope="session")
def samples():
    """The folder of real files, which are not part of the project."""
    folder = os.environ.get("CTRLAB_SAMPLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CTRLAB_SAMPLES to a folder of real samples")
    return Path(folder).resolve()


def run_papermill(notebook, preset, out, parameters):
    """The plain papermill command, with a new kernel in `out`, where it leaves executed.ipynb.

    The command itself runs in this process, as it takes seconds to import.
    """
    from click.testing import CliRunner
    from papermill.cli import papermill

    arguments = [notebook, out / "executed.ipynb", "--cwd", out, "--execution-timeout", 600]
    arguments += ["--no-request-save-on-cell-execute", "--no-progress-bar"]
    if preset.exists():
        arguments += ["-f", preset]
    for key, value in {"out": out, **parameters}.items():
        arguments += ["-y", json.dumps({key: value})] if isinstance(value, list | dict) else ["-p", key, value]
    done = CliRunner().invoke(papermill, list(map(str, arguments)))
    error = "".join(traceback.format_exception(done.exception)) if done.exception else ""
    return subprocess.CompletedProcess(arguments, done.exit_code, done.output, error)


def checked_results(name, out):
    results = json.loads((out / "results" / f"{name}.json").read_text())
    assert results["decision"] and results["limits"]
    assert results["figure"] in [figure["name"] for figure in results["figures"]]
    for figure in results["figures"]:
        assert all((out / "figures" / f"{figure['name']}.{kind}").stat().st_size for kind in ("svg", "png", "csv"))
    return results


@pytest.fixture(scope="session")
def run_notebook(tmp_path_factory):
    """Runs a notebook's smoke preset, and returns its results."""

    def run(name, folder=ROOT / "notebooks", **parameters):
        out = Path(parameters.get("out") or tmp_path_factory.mktemp(name))
        done = run_papermill(folder / f"{name}.ipynb", folder / f"presets/smoke/{name}.yaml", out, parameters)
        assert done.returncode == 0, done.stderr[-3000:]
        return checked_results(name, out)

    return run


@pytest.fixture(scope="session")
def rerun_notebook(tmp_path_factory):
    """The same, and fails unless every cell can be run again: see rerunning.py. start.ipynb has no results."""
    import nbformat
    import rerunning

    def run(name, folder=ROOT / "notebooks", **parameters):
        out = Path(parameters.get("out") or tmp_path_factory.mktemp(name))
        notebook = nbformat.read(folder / f"{name}.ipynb", as_version=4)
        shared = rerunning.shared_names(notebook)
        assert not shared, f"these names are bound in several cells (counted from 0): {shared}"
        nbformat.write(rerunning.with_repeats(notebook, out), out / "repeated.ipynb")
        done = run_papermill(out / "repeated.ipynb", folder / f"presets/smoke/{name}.yaml", out, parameters)
        assert (out / "executed.ipynb").exists(), done.stderr[-3000:]
        faults = rerunning.faults(out)
        assert done.returncode == 0, "\n".join([done.stderr[-3000:], *faults[-12:]])
        assert not faults, "\n".join(faults[:12])
        return checked_results(name, out) if name[0].isdigit() else None

    return run
