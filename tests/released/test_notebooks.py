"""Users keep copies of the notebooks, so those of release 0.1.0 run on today's library.

They take turns in one kernel, which saves importing torch for each. No name and no module of ctrlab is passed on.
"""

import json
import zipfile
from pathlib import Path

import papermill
import pytest
import yaml
from conftest import checked_results
from jupyter_client import KernelManager
from released.thawing import NOTEBOOKS, unpack

with zipfile.ZipFile(NOTEBOOKS) as archive:
    NAMES = [Path(name).stem for name in archive.namelist() if name.endswith(".ipynb")]

START_AFRESH = """
import gc, os, sys

os.chdir({folder!r})
for name in [name for name in sys.modules if name.partition(".")[0] == "ctrlab"]:
    del sys.modules[name]
gc.freeze()  # some cells collect before each timing, which is slow once torch is imported
get_ipython().reset()
__spec__ = None  # which went with the rest, and multiprocessing reads
"""


@pytest.fixture(scope="module")
def kernel():
    manager = KernelManager()
    yield manager
    manager.shutdown_kernel(now=True)


def start_afresh(kernel, folder):
    if not kernel.is_alive():
        kernel.start_kernel()
    client = kernel.blocking_client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    reply = client.execute_interactive(START_AFRESH.format(folder=str(folder)), timeout=120)
    client.stop_channels()
    assert reply["content"]["status"] == "ok", reply["content"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_released_notebook_runs_and_records_what_it_did(kernel, frozen_once, tmp_path, name):
    folder = unpack(NOTEBOOKS, tmp_path / "notebooks")
    preset = yaml.safe_load((folder / f"presets/smoke/{name}.yaml").read_text())
    start_afresh(kernel, tmp_path)
    papermill.execute_notebook(
        folder / f"{name}.ipynb",
        None,
        preset | {"out": str(tmp_path)},
        km=kernel,
        progress_bar=False,
        request_save_on_cell_execute=False,
        execution_timeout=600,
    )
    results = checked_results(name, tmp_path)
    released = json.loads((frozen_once / f"report/results/{name}.json").read_text())
    assert released.keys() <= results.keys()
    assert released["figure"] == results["figure"]
