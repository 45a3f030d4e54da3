"""Users keep copies of the notebooks, so those of release 0.1.0 run on today's library."""

import json
import zipfile
from pathlib import Path

import pytest
from released.thawing import NOTEBOOKS, unpack

with zipfile.ZipFile(NOTEBOOKS) as archive:
    NAMES = [Path(name).stem for name in archive.namelist() if name.endswith(".ipynb")]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_released_notebook_runs_and_records_what_it_did(run_notebook, frozen_once, tmp_path, name):
    results = run_notebook(name, folder=unpack(NOTEBOOKS, tmp_path))
    released = json.loads((frozen_once / f"report/results/{name}.json").read_text())
    assert released.keys() <= results.keys()
    assert released["figure"] == results["figure"]
