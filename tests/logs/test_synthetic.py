import hashlib

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

import ctrlab
from ctrlab.cli import main
from ctrlab.logs.synthetic_ads import ADS_ROLES, write_ads


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    return ctrlab.prepare(ctrlab.synth(folder / "log", 33_346), folder / "store")


def test_the_seed_decides_the_file_and_threads_do_not(tmp_path):
    one, three, other = (
        ctrlab.synth(tmp_path / f"{s}{t}", 40_000, s, t).read_bytes() for s, t in [(0, 1), (0, 3), (1, 1)]
    )
    assert one == three != other
    assert one.count(b"\n") == 40_000 and 238 < len(one) / 40_000 < 248


def test_a_seed_gives_the_bytes_that_it_always_gave(tmp_path):
    text = ctrlab.synth(tmp_path / "log", 40_000).read_bytes()
    assert hashlib.sha256(text).hexdigest()[:16] == "9a78ee72da9d2294"


def test_the_command_does_not_replace_a_log_in_the_home_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "log").write_text("real")
    assert main(["synth", "~/log", "--rows", "5"]) == 1
    assert "--force" in capsys.readouterr().err and (tmp_path / "log").read_text() == "real"


def test_it_has_the_shape_of_the_kaggle_log(store):
    rows = store[:]
    assert rows.label.mean() == pytest.approx(0.256, abs=0.01)
    assert np.isnan(rows.dense).mean(axis=0)[[0, 1, 2, 11]] == pytest.approx([0.454, 0, 0.215, 0.765], abs=0.01)
    assert (rows.sparse == 0).mean() == pytest.approx(0.1095, abs=0.003)
    assert np.flatnonzero(np.nanmin(rows.dense, axis=0) < 0).tolist() == [1]
    assert sum(store.vocab.sizes) == pytest.approx(108_832, rel=0.05)
    assert store.vocab["C1"].counts[2] / len(store) == pytest.approx(0.5, abs=0.02)


def test_a_model_can_learn_it_and_it_drifts(store):
    rows = store[:]
    features = np.column_stack([rows.sparse, np.log1p(np.nan_to_num(rows.dense).clip(0)).round()])
    features = OneHotEncoder().fit_transform(features)
    early = rows.row < len(store) / 2
    training = early & (rows.row % 3 > 0)
    scores = (
        LogisticRegression(C=0.05, max_iter=200)
        .fit(features[training], rows.label[training])
        .decision_function(features)
    )
    then, later = (
        roc_auc_score(rows.label[part], scores[part]) for part in (early & ~training, rows.row > 0.8 * len(store))
    )
    assert then > 0.72 and later < then - 0.005


def test_the_ads_log_is_one_store_as_csv_and_as_parquet(tmp_path):
    logs = [write_ads(tmp_path / f"log-{as_csv}", 3000, as_csv=as_csv) for as_csv in (False, True)]
    parquet, text = (ctrlab.prepare(log, f"{log}-store", quiet=True, **ADS_ROLES) for log in logs)
    assert parquet.fingerprint == text.fingerprint
    rows = parquet[:]
    assert len(rows.row) == 3000
    assert (np.diff(rows.time) >= 0).all()
    assert 0.05 < rows.label[:, 0].mean() < 0.3
    assert (rows.label[:, 1] <= rows.label[:, 0]).all()
