"""Checkpoints of format 2 open and continue. run-format-2.zip is frozen: never write it again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ctrlab
from ctrlab.training import checkpoints
from ctrlab.widedeep import Settings, load, predict, train


def test_a_frozen_run_predicts_and_continues_as_it_did(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("run-format-2.zip")) as frozen:
        frozen.extractall(tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    run = tmp_path / "run"
    assert checkpoints.read_header(run / "checkpoint.npz")["format"] == 2
    # In another order, so that the run must know its rows by their stored sample.
    roles = expected["roles"] | {"dense": ["age", "price"]}
    store = ctrlab.prepare(tmp_path / "log.csv", tmp_path / "store", quiet=True, sync=False, **roles)
    np.testing.assert_allclose(predict(load(run, store), store.split("test")), expected["predictions"], rtol=1e-5)

    settings = Settings(epochs=2, batch_size=16, dim=2, hidden=(3,), deep_rate=0.02)
    labels = train(store, run, settings, quiet=True)["validation"][1]["labels"]
    for label, scores in expected["second epoch"]["labels"].items():
        assert labels[label] == pytest.approx(scores, rel=1e-5)


def test_a_run_that_format_1_can_hold_is_written_in_it_and_a_later_format_is_refused(store, tmp_path):
    train(store.sample(300), tmp_path, Settings(epochs=1, dim=2, hidden=(3,)), quiet=True)
    header = checkpoints.read_header(tmp_path / "model.npz")
    assert header["format"] == 1
    assert list(header["schema"]) == ["dense", "sparse", "sizes", "vocabulary", "digests"]
    checkpoints.save(tmp_path / "model.npz", header.pop("run"), header | {"format": 3}, {})
    with pytest.raises(ctrlab.DataError, match="has format 3"):
        load(tmp_path, store)
