"""Which run a folder belongs to, on which stores that run continues, and what is never saved."""

import json

import numpy as np
import pytest
import torch
from federated.examples import PARTIES, SMALL, example, pair, parsed, parties
from widedeep.shops import DENSE, SPARSE, as_released, prepare, table

import ctrlab
from ctrlab import cli, widedeep
from ctrlab.federated import Columns, ConfigError, ConfigWarning, Party, federate, run_together

pytestmark = pytest.mark.filterwarnings("ignore:the .* continues with the columns that it began with")
TABLE = table()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("base") / "store", TABLE)


def run(store, out, epochs=1, **options):
    return federate(parsed(*pair(epochs=epochs, batch_size=100)), store, out=out, **SMALL | options)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.mark.parametrize("columns", [None, ["price", "rank", "ad", "shop"]])
def test_a_run_continues_on_its_rows_in_another_arrangement(base, tmp_path, columns):
    other = prepare(tmp_path / "other", TABLE, ["extra", *DENSE[::-1]], ["tag", *SPARSE[::-1]])
    run(base, tmp_path / "out", 1, columns=columns)
    with pytest.warns(ctrlab.DataWarning, match="continues with the columns that it began with"):
        assert run(other, tmp_path / "out", 2, columns=columns) == run(base, None, 2, columns=columns)
    assert run(base, tmp_path / "out", 3, columns=columns) == run(base, None, 3, columns=columns)


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ({"dense": ["price", "rank"]}, {}, "needs the dense column 'age'"),
        ({"sparse": ["shop", "ad"]}, {}, "needs the sparse column 'city'"),
        ({"frame": TABLE.replace({"city": {"city1": "city9"}})}, {}, "column 'city' does not fit"),
        ({"frame": TABLE.assign(age=TABLE.age + 1), "sparse": ["ad", "shop", "city"]}, {}, "with other data"),
        ({}, {"columns": ["price", "shop", "ad"]}, "other columns: it also has age"),
    ],
)
def test_a_store_that_does_not_fit_the_checkpoints_is_refused(base, tmp_path, change, options, said):
    run(base, tmp_path / "out")
    before = files(tmp_path / "out")
    with pytest.raises(ctrlab.UsageError, match=said):
        run(prepare(tmp_path / "other", **{"frame": TABLE} | change), tmp_path / "out", 2, **options)
    assert files(tmp_path / "out") == before


def test_columns_made_for_one_store_read_another_by_name(base, tmp_path):
    other = prepare(tmp_path / "other", TABLE, DENSE[::-1], SPARSE[::-1])
    results = []
    for store in (base, other):
        (built,) = parties(base, example("alone"), columns=["price", "age", "shop"])
        features = Columns(base, "leader", ["price", "age", "shop"])
        results.append(run_together([Party(built.nets, store, features, quiet=True)]))
    assert results[0] == results[1]


def test_train_and_federate_keep_each_others_metrics(base, tmp_path):
    settings = widedeep.Settings(epochs=1, dim=2, hidden=[2])
    widedeep.train(base, tmp_path / "trained", settings, quiet=True)
    run(base, tmp_path / "federated")
    before = files(tmp_path)
    leader, follower = pair()
    with pytest.raises(ctrlab.UsageError, match="results of another run"):
        federate(parsed(leader | {"privacy": {"label_dp": None}}, follower), base, out=tmp_path / "trained", **SMALL)
    with pytest.raises(ctrlab.UsageError, match="results of another run"):
        widedeep.train(base, tmp_path / "federated", settings)
    with pytest.raises(ctrlab.UsageError, match="results of another run"):  # whose checkpoints have other names
        federate(PARTIES / "alone.yaml", base, out=tmp_path / "federated", **SMALL)
    assert files(tmp_path) == before


def test_metrics_that_name_no_run_belong_to_the_checkpoints_that_have_their_epochs(base, tmp_path):
    def forget_run(**changes):
        metrics = json.loads((tmp_path / "metrics.json").read_text())
        del metrics["run"]
        (tmp_path / "metrics.json").write_text(json.dumps(metrics | changes))

    run(base, tmp_path)
    forget_run()
    assert run(base, tmp_path, 2)["steps"] == 8
    forget_run(validation=[{"epoch": 1, "auc": 0.5, "logloss": 0.7}])
    with pytest.raises(ctrlab.UsageError, match="results of another run"):
        run(base, tmp_path, 3)


def test_a_checkpoint_from_when_empty_params_trained_nothing_continues(base, tmp_path):
    def run_alone(epochs):
        alone = example("alone", epochs=epochs)
        alone["opts"] = [alone["opts"][1] | {"params": []}]
        return federate(parsed(alone), base, out=tmp_path, **SMALL)

    first = run_alone(1)
    as_released(tmp_path / "checkpoints/alone_step_2.ckpt", lambda name: "opts" not in name or "steps" in name)
    with pytest.warns(ConfigWarning, match=r"opts\[0\]\.params: 0\.1\.0 trained nothing"):
        assert run_alone(2)["logloss"] < first["logloss"]


def test_parties_whose_nets_have_one_name_are_told_so(base, tmp_path):
    leader, follower = pair()
    follower["model"]["train_net"]["name"] = "leader"
    with pytest.raises(ConfigError, match="different names"):
        federate(parsed(leader, follower), base, out=tmp_path, **SMALL)


def test_out_is_a_local_path(base, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    command = ["federate", str(PARTIES / "alone.yaml"), "--data", str(base.path), "--checkpoint-every", "1e3"]
    assert cli.main([*command, "--out", "s3://bucket/run"]) == 1
    assert "s3://bucket/run is a URL" in capsys.readouterr().err
    assert cli.main([*command, "--out", "~/run", "--timeout", "5"]) == 0
    assert "--timeout has no effect" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["home"] and (tmp_path / "home/run/metrics.json").exists()


@pytest.mark.parametrize("is_eval", [True, False])
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_diverging_in_the_last_step_is_an_error_and_saves_no_such_weights(base, tmp_path, role, is_eval):
    both = parties(base, *pair(batch_size=1000, is_eval=is_eval), out=tmp_path)
    (tower,) = [party.nets[0].module.tower for party in both if party.role == role]
    tower.dense_biases[0].register_hook(lambda gradient: gradient * torch.inf)
    with pytest.raises(ctrlab.UsageError, match="training diverged"):
        run_together(both)
    assert not list(tmp_path.glob("*metrics.json"))
    for path in tmp_path.rglob("*.ckpt"):
        with np.load(path) as arrays:
            assert all(np.isfinite(array).all() for array in arrays.values())


def test_weights_that_overflow_the_predictions_are_an_error(base, tmp_path):
    alone = example("alone", batch_size=1000)
    alone["opts"][1]["hyper_parameters"]["learning_rate"] = 1e30
    with pytest.raises(ctrlab.UsageError, match="diverged, as 'pred_probs'"):
        federate(parsed(alone), base, out=tmp_path, **SMALL)
    assert not files(tmp_path)
