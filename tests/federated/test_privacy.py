import math

import numpy as np
import pytest
import torch
from federated.examples import SMALL, pair, parsed, parties

import ctrlab
from ctrlab import UsageError
from ctrlab.federated import federate, privacy, run_together
from ctrlab.federated.frames import decode
from ctrlab.training.metrics import auc

SECRET, ROWS = b"a test's secret", torch.arange(20_000)


@pytest.mark.parametrize(("eps", "flipped"), [(0, 0.5), (1, 0.268941), (1000, 0)])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_binary_labels_flip_at_the_stated_rate(eps, flipped, shape):
    labels = (ROWS % 2).float().reshape(shape)
    answers = privacy.randomise_labels(labels, ROWS, eps, SECRET)
    assert answers.shape == labels.shape and answers.dtype == labels.dtype
    for truth in (0, 1):
        assert (answers[labels == truth] != truth).float().mean() == pytest.approx(flipped, abs=0.015)


def test_one_hot_labels_go_to_each_other_class_alike():
    answers = privacy.randomise_labels(torch.eye(4)[[2] * len(ROWS)], ROWS, 1.0, SECRET)
    assert (answers.sum(1) == 1).all()
    assert answers.mean(0).tolist() == pytest.approx(np.array([1, 1, math.e, 1]) / (math.e + 3), abs=0.012)


def test_a_row_has_one_answer_which_depends_on_the_secret():
    labels, some = torch.zeros(1000), torch.tensor([999, 3, 500, 41, 7, 8, 9, 10])
    answers = privacy.randomise_labels(labels, ROWS[:1000], 0.1, SECRET)
    assert torch.equal(privacy.randomise_labels(labels[some], some, 0.1, SECRET), answers[some])
    assert 0.4 < (privacy.randomise_labels(labels, ROWS[:1000], 0.1, b"another") != answers).float().mean() < 0.6


@pytest.mark.parametrize("labels", [[0.5, 1], [[1, 1], [0, 1]], [2, 0]])
def test_other_labels_are_refused(labels):
    with pytest.raises(UsageError, match="one-hot"):
        privacy.randomise_labels(torch.tensor(labels), ROWS[:2], 1.0, SECRET)


def test_drift_is_undone():
    flip, true = 1 / (1 + math.e), np.float32([0.1, 0.5, 0.9])
    assert privacy.undo_drift(true * (1 - flip) + (1 - true) * flip, 1.0, 2) == pytest.approx(true, abs=1e-6)
    assert privacy.undo_drift(true, 0.0, 2) == pytest.approx(true)


def test_noise_has_the_stated_size_and_is_new_each_step():
    gradients = {("x", "loss"): torch.zeros(5000, 4)}
    gradients["x", "loss"][0] = 3
    first, second = (privacy.add_noise(gradients, 0.5, SECRET, step)["x", "loss"][1:] for step in (1, 2))
    assert first.std() == pytest.approx(0.5 * 6 / 2, rel=0.03) and abs((first * second).mean()) < 0.1


def test_leak_scores():
    labels, gradients = np.float32([0, 1, 0, 1]), np.array([[0.2], [-0.8], [0.5], [-0.4]])
    assert privacy.leak_scores(gradients, gradients, labels) == (0.75, 1)
    assert privacy.leak_scores(-gradients, gradients, labels) == (0.75, 1)
    assert privacy.leak_scores(0 * gradients, gradients, labels) == (0.5, 0.5)
    assert privacy.leak_scores(gradients, gradients, 0 * labels) is None


def test_the_follower_reads_the_same_randomised_labels_in_every_epoch(store):
    leader, follower = pair(epochs=2, batch_size=5000)
    wire = []
    metrics = run_together(parties(store, leader | {"privacy": {"label_dp": {"eps": 1}}}, follower), wire=wire)
    guesses = [
        tensors["wide_embedding", "loss"][:, 0] < 0 for h, tensors in map(decode, wire) if h.phase == "gradients"
    ]
    batches, by_row = ctrlab.Batches(store.split("train"), 5000), []
    for epoch, guess in enumerate(guesses):
        batches.set_epoch(epoch)
        (batch,) = batches
        by_row.append(guess[batch.row.argsort()])
    assert torch.equal(*by_row)
    assert metrics["leaks"]["direction"] == pytest.approx(auc(batch.label, guess)) == pytest.approx(0.731, abs=0.06)


def test_the_secret_is_kept_private_and_is_not_the_shared_seed(store, tmp_path):
    leader, follower = pair()
    configs = parsed(leader | {"privacy": {"label_dp": {"eps": 1}}}, follower)
    first, second = (federate(configs, store, out=tmp_path / out, **SMALL) for out in "ab")
    assert first["logloss"] != second["logloss"]
    secret = tmp_path / "a/checkpoints/leader.secret"
    assert secret.stat().st_mode & 0o077 == 0
    secret.unlink()
    with pytest.raises(UsageError, match="its secret is"):
        federate(configs, store, out=tmp_path / "a", **SMALL)


def test_noise_lowers_the_leak(store):
    leader, follower = pair()
    configs = [parsed(leader | {"privacy": {"gradient_noise": {"ratio": ratio}}}, follower) for ratio in (0, 1, 10)]
    none, some, much = (federate(config, store, secret=SECRET, **SMALL)["leak_auc"] for config in configs)
    assert none == 1 and 0.9 > some > 0.6 > much
