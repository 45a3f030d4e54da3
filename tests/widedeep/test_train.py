import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from loopback import free_port
from widedeep.processes import LOOPBACK_INTERFACE, Command

import ctrlab
from ctrlab import cli, widedeep
from ctrlab.training import checkpoints

SMALL = widedeep.Settings(epochs=2, batch_size=100, dim=4, hidden=(8,))
OPTIONS = ["--epochs", "2", "--batch-size", "50", "--dim", "4", "--hidden", "8", "--checkpoint-every", "7"]


def result(out):
    with np.load(out / "checkpoint.npz") as arrays:
        weights = {name: arrays[name].tobytes() for name in arrays if name != "header"}
    return json.loads((out / "metrics.json").read_text()), weights


def test_it_stops_early_and_reports_the_best_epoch(store, tmp_path):
    metrics = widedeep.train(store, tmp_path, replace(SMALL, epochs=30, deep_rate=0.02), quiet=True)
    losses = [epoch["logloss"] for epoch in metrics["validation"]]
    assert metrics["best_epoch"] == np.argmin(losses) + 1 == len(losses) - SMALL.patience
    best = widedeep.load(tmp_path, store)
    assert widedeep.score(best, store.split("val")).logloss == min(losses)
    assert widedeep.score(best, store.split("test")) == (metrics["auc"], metrics["logloss"])
    assert metrics.items() <= result(tmp_path)[0].items()


def test_more_epochs_continue_a_finished_run(store, tmp_path):
    for out, epochs in [("once", 2), ("twice", 1), ("twice", 2), ("twice", 2)]:
        widedeep.train(store, tmp_path / out, replace(SMALL, epochs=epochs), quiet=True)
    assert result(tmp_path / "once") == result(tmp_path / "twice")


@pytest.mark.slow
@pytest.mark.parametrize("order", ["global", "reservoir --buffer-size 300"])
def test_a_killed_run_continues_to_the_same_result(store, tmp_path, order):
    def run(out, killed_at=None):
        options = [*OPTIONS, "--shuffle", *order.split(), "--out", tmp_path / out]
        return Command("train", store.path, *options, log=tmp_path / "log", killed_at=killed_at).wait()

    assert run("whole")[0] == 0
    # Inside the first epoch, just after its last step, and then in the second.
    assert [run("killed", update)[0] for update in (35, 71, 30)] == [-signal.SIGKILL] * 3
    status, said = run("killed")
    assert status == 0 and "continuing from step 63" in said
    assert result(tmp_path / "killed") == result(tmp_path / "whole")


@pytest.fixture(scope="module")
def under_torchrun(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("torchrun")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command += ["--master-port", str(free_port()), "-m", "ctrlab", "train", store.path, "--out", out, *OPTIONS]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout.count("test AUC") == 1, done.stderr
    return out


@pytest.mark.slow
def test_two_ranks_on_uneven_data_equal_one_process_with_both_batches(store, under_torchrun):
    # One row is left for the last step, so two ranks must share out the last two steps.
    assert len(store.split("train")) % 100 == 1
    ranks = [ctrlab.Batches(store.split("train"), 50, rank=rank, world_size=2) for rank in (0, 1)]
    learner = widedeep.Learner(widedeep.WideDeep(widedeep.Fields(store), 4, [8]))
    for epoch in range(2):
        for batches in ranks:
            batches.set_epoch(epoch)
        for pair in zip(*ranks, strict=True):
            learner.step(ctrlab.Batch(*map(torch.cat, zip(*pair, strict=True))))
    with np.load(under_torchrun / "checkpoint.npz") as arrays:
        for name, weight in learner.model.state_dict().items():
            np.testing.assert_allclose(arrays[name], weight, atol=1e-4, err_msg=name)
    alone = widedeep.score(widedeep.load(under_torchrun, store), store.split("test"))
    assert alone.auc == pytest.approx(result(under_torchrun)[0]["auc"], abs=1e-3)


@pytest.mark.slow
def test_two_ranks_continue_after_one_is_killed(store, under_torchrun, tmp_path):
    def run(killed_at):
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE}
        ranks = [
            Command(
                *["train", store.path, "--out", tmp_path, *OPTIONS],
                log=tmp_path / f"{rank}.log",
                environment=group | {"WORLD_SIZE": "2", "RANK": str(rank)},
                killed_at=killed_at if rank else None,
            )
            for rank in (0, 1)
        ]
        return [rank.wait()[0] for rank in ranks]

    assert run(killed_at=65) == [1, -signal.SIGKILL]
    assert run(killed_at=None) == [0, 0]
    assert result(tmp_path) == result(under_torchrun)


def test_a_checkpoint_of_another_vocabulary_or_other_settings_is_refused_and_kept(log, store, tmp_path):
    out = tmp_path / "out"
    widedeep.train(store, out, SMALL, quiet=True)
    before = result(out)
    other = ctrlab.prepare(log, tmp_path / "other", min_count=3, split="8:1:1", split_by="row", quiet=True)
    with pytest.raises(ctrlab.UsageError, match="its vocabulary is"):
        widedeep.train(other, out, SMALL)
    with pytest.raises(ctrlab.UsageError, match="its vocabulary is"):
        widedeep.load(out, other)
    with pytest.raises(ctrlab.UsageError, match="its seed is 0, not 1"):
        widedeep.train(store, out, replace(SMALL, seed=1))
    with checkpoints.claim(out, "metrics.json"), pytest.raises(ctrlab.UsageError, match="another run"):
        widedeep.train(store, out, SMALL)
    assert result(out) == before


@pytest.mark.parametrize("content", [b"", b"text", b"PK\x03\x04 cut short"])
def test_a_damaged_checkpoint_is_named(store, tmp_path, content):
    (tmp_path / "checkpoint.npz").write_bytes(content)
    with pytest.raises(ctrlab.DataError, match=r"checkpoint\.npz is damaged"):
        widedeep.train(store, tmp_path, SMALL)


@pytest.mark.parametrize(
    ("option", "value"), [("epochs", 0), ("batch-size", 0), ("dim", -1), ("hidden", 0), ("deep-rate", "nan")]
)
def test_a_bad_option_is_one_message(store, tmp_path, capsys, option, value):
    assert cli.main(["train", str(store.path), "--out", str(tmp_path), f"--{option}={value}"]) == 1
    assert f"{option.replace('-', '_')} must be" in capsys.readouterr().err


@pytest.mark.parametrize("rate", [0, 1e-40, torch.tensor(0.0)])
def test_a_deep_rate_of_next_to_nothing_freezes_the_deep_part(store, tmp_path, rate):
    widedeep.train(store, tmp_path, replace(SMALL, epochs=1, deep_rate=rate), quiet=True)
    trained = widedeep.load(tmp_path, store)
    fresh = widedeep.WideDeep(widedeep.Fields(store), SMALL.dim, SMALL.hidden, SMALL.seed)
    assert torch.equal(trained.deep_table, fresh.deep_table)
    assert trained.wide_table.any()


def files(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


@pytest.mark.parametrize("content", ['{"accuracy": 0.9}', "[1]", "not JSON", '{"run": "3f2a", "bytes_sent": 1}'])
def test_metrics_of_another_program_are_kept(store, tmp_path, content):
    (tmp_path / "metrics.json").write_text(content)
    with pytest.raises(ctrlab.UsageError, match=r"metrics\.json holds the results of another run"):
        widedeep.train(store, tmp_path, SMALL)
    assert files(tmp_path) == {"metrics.json": content.encode()}


def test_metrics_are_kept_from_another_run_when_their_checkpoints_are_gone(store, tmp_path):
    settings = replace(SMALL, epochs=1)
    first = widedeep.train(store, tmp_path, settings, quiet=True)
    for name in ("model.npz", "checkpoint.npz"):
        (tmp_path / name).unlink()
    with pytest.raises(ctrlab.UsageError, match="results of another run"):
        widedeep.train(store, tmp_path, replace(settings, seed=1))
    assert widedeep.train(store, tmp_path, settings, quiet=True) == first


def test_out_is_a_local_path(store, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    command = ["train", str(store.path), "--epochs", "1e0", "--batch-size", "1k", "--dim", "2", "--out"]
    assert cli.main([*command, "s3://bucket/run"]) == 1
    assert "s3://bucket/run is a URL" in capsys.readouterr().err
    assert cli.main([*command, "~/run"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert result(tmp_path / "home/run")[0]["run"]["batch_size"] == 1000
    assert widedeep.load("~/run", store).deep_table.shape[1] == 2


def test_diverging_in_the_last_step_is_an_error_and_saves_nothing(store, tmp_path):
    with pytest.raises(ctrlab.UsageError, match="training diverged, as a prediction"):
        widedeep.train(store, tmp_path, replace(SMALL, epochs=1, batch_size=len(store), deep_rate=1e30))
    assert not files(tmp_path)


def test_a_checkpoint_never_holds_weights_that_are_not_finite(store, tmp_path, monkeypatch):
    monkeypatch.setattr(widedeep.optimizers.Adam, "update", lambda _, weight, *others: weight.fill_(torch.nan))
    with pytest.raises(ctrlab.UsageError, match="training diverged, as the parameter deep_table"):
        widedeep.train(store, tmp_path, replace(SMALL, checkpoint_every=1))
    assert not files(tmp_path)


def test_counts_can_be_written_as_floats():
    typed = widedeep.Settings(epochs=1e1, batch_size=np.int64(1000), hidden=[1e2], seed=1e3, checkpoint_every=1e4)
    plain = widedeep.Settings(epochs=10, batch_size=1000, hidden=(100,), seed=1000, checkpoint_every=10_000)
    assert repr(typed) == repr(plain)


def test_each_setting_changes_the_result(store, tmp_path):
    usual = replace(SMALL, epochs=1, batch_size=600, shuffle="reservoir", buffer_size=500)
    changes = {"epochs": 2, "batch_size": 500, "shuffle": None, "buffer_size": 900, "dim": 3, "hidden": (5,), "seed": 1}
    changes |= {"wide_rate": 0.1, "deep_rate": 0.01}
    losses = [widedeep.train(store, tmp_path / "usual", usual, quiet=True)["logloss"]]
    with pytest.warns(ctrlab.DataWarning, match="buffer_size has no effect") as caught:  # with shuffle=None
        for name, value in changes.items():
            losses.append(
                widedeep.train(store, tmp_path / name, replace(usual, **{name: value}), quiet=True)["logloss"]
            )
    assert len(set(losses)) == len(losses) and len(caught) == 1
    with pytest.warns(ctrlab.DataWarning, match="epochs=1 has no effect on a run that has finished 2"):
        widedeep.train(store, tmp_path / "epochs", usual, quiet=True)


def test_a_folder_without_a_model_is_named(store, tmp_path):
    with pytest.raises(ctrlab.DataError, match=r"there is no .*model\.npz"):
        widedeep.load(tmp_path, store)


def test_a_draft_left_by_a_killed_run_is_removed(store, tmp_path):
    (tmp_path / ".checkpoint.npz.0123abcd.partial").write_bytes(b"half")
    widedeep.train(store, tmp_path, replace(SMALL, epochs=1, batch_size=2000), quiet=True)
    assert sorted(files(tmp_path)) == ["checkpoint.npz", "encoder", "metrics.json", "model.npz"]


def test_a_store_without_splits_or_labels_is_refused(log, tmp_path):
    with pytest.raises(ctrlab.UsageError, match="--split 8:1:1"):
        widedeep.train(ctrlab.prepare(log, tmp_path / "whole", quiet=True), tmp_path / "out")
    (tmp_path / "test.txt").write_text("".join(line[2:] for line in log.read_text().splitlines(keepends=True)))
    with pytest.raises(ctrlab.UsageError, match="no labels"):
        widedeep.train(ctrlab.prepare(tmp_path / "test.txt", tmp_path / "s", split="8:1:1", quiet=True), tmp_path)


@pytest.mark.slow
def test_the_defaults_match_logistic_regression_on_real_clicks(samples, tmp_path):
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    log = samples / "clicklogs/kaggle_33k.tsv"
    store = ctrlab.prepare(log, tmp_path / "store", min_count=2, split="8:1:1", split_by="row", quiet=True)

    def tokens(rows):
        dense = np.nan_to_num(rows.dense, nan=-99)
        return np.hstack([np.where(dense > 2, 3 + np.log(dense.clip(1)) ** 2, dense).astype(int), rows.sparse])

    train, test = store.split("train")[:], store.split("test")[:]
    encoder = OneHotEncoder(handle_unknown="ignore").fit(tokens(train))
    regression = LogisticRegression(C=0.05, max_iter=300).fit(encoder.transform(tokens(train)), train.label)
    baseline = widedeep.metrics.auc(test.label, regression.decision_function(encoder.transform(tokens(test))))
    assert widedeep.train(store, tmp_path / "out", quiet=True)["auc"] > baseline - 0.01 > 0.73


def test_avazu_trains_without_dense_columns(samples, tmp_path):
    store = ctrlab.prepare(samples / "clicklogs/avazu_10k.csv", tmp_path / "store", split="8:1:1", quiet=True)
    assert not store.dense_names and widedeep.train(store, tmp_path / "out", quiet=True)["auc"] > 0.62


def test_a_file_is_no_folder_to_train_into(store, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(ctrlab.UsageError, match="is a file, and a folder is needed"):
        widedeep.train(store, tmp_path / "out")
