"""Stores with weights, lists and several labels, and views."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from federated.examples import SMALL, pair, parsed, parties
from store.days import EVENTS, PLAIN, day, prepare

import ctrlab
from ctrlab.federated import ConfigError, run_apart, run_together, wide_deep_party
from ctrlab.training.metrics import auc, logloss

FRAME = day(0, rows=200)
SPLIT = {"split": "3:1:1", "split_by": "row"}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return prepare(FRAME, tmp_path_factory.mktemp("events") / "store", **EVENTS, **SPLIT)


def weighted_pair(**schedule):
    leader, follower = pair(**schedule)
    leader["model"]["train_net"]["inputs"].append({"name": "weight", "source": "local"})
    leader["opts"][0]["grads"][0]["inputs"].append({"name": "weight"})  # both optimizers have this very list
    return leader, follower


def test_weights_count_in_the_loss_and_the_scores_and_what_is_left_out_is_named(events):
    leader, follower = parties(events, *weighted_pair(batch_size=32))
    with pytest.warns(ctrlab.DataWarning) as caught:
        metrics = run_together([leader, follower])
    said = " ".join(str(warning.message) for warning in caught)
    assert "without the lists tags history" in said and "only the first label, click, and not buy" in said

    (batch,) = ctrlab.Batches(events.split("test"), 1000, None)
    rows = FRAME.iloc[batch.row.numpy()]
    ours = leader._features(batch)
    top = leader.nets[0].module
    with torch.no_grad():
        theirs = follower.nets[0].module.tower(*follower._features.fields(batch))
        inputs = ours["id_hldr"], ours["wt_hldr"], *theirs
        probabilities = top.eval()(*inputs)["pred_probs"][:, 0]
        loss = top.train()(*inputs, ours["label"], ours["weight"])["loss"]
    assert metrics["auc"] == pytest.approx(auc(rows.click, probabilities, rows.w))
    assert metrics["logloss"] == pytest.approx(logloss(rows.click, probabilities, rows.w))
    assert loss.item() == pytest.approx(metrics["logloss"] * rows.w.mean(), rel=1e-5)


def test_weights_that_no_net_takes_are_refused(events, store):
    for weighted in (events, store.downsample(0.5)):
        with pytest.raises(ConfigError, match=r"Add \{name: weight, source: local\} here, and .*store\.plain\(\)"):
            parties(weighted, *pair())


def test_a_plain_view_trains_as_a_store_without_the_other_roles(tmp_path):
    plain = prepare(FRAME, tmp_path / "plain", **PLAIN, **SPLIT)
    events = prepare(FRAME, tmp_path / "events", **EVENTS | {"lists": ["tags"]}, **SPLIT)
    on_view, on_store = (run_together(parties(source, *pair(batch_size=32))) for source in (events.plain(), plain))
    assert on_view == on_store


def test_label_dp_refuses_weights(events):
    leader, follower = weighted_pair()
    with pytest.raises(ConfigError, match=r"label_dp.*would give them away"):
        parties(events, leader | {"privacy": {"label_dp": {"eps": 1.0}}}, follower)


def test_a_list_is_no_column_of_a_party(events):
    with pytest.raises(ctrlab.UsageError, match="cannot be lists, so leave out tags"):
        parties(events, *weighted_pair(), columns=["price", "tags"])


def test_a_follower_apart_says_that_its_weights_have_no_effect(events):
    def refuse(_):
        raise ConnectionError

    follower = wide_deep_party(parsed(pair()[1]), events, **SMALL)
    with pytest.warns(ctrlab.DataWarning, match="only the leader's count"), pytest.raises(ConnectionError):
        run_apart(follower, SimpleNamespace(send=refuse, close=nullcontext))


def test_a_run_with_weights_continues(events, tmp_path):
    results = []
    with pytest.warns(ctrlab.DataWarning):
        for out, epochs in [("once", 2), ("twice", 1), ("twice", 2)]:
            configs = weighted_pair(epochs=epochs, batch_size=64)
            results.append(run_together(parties(events, *configs, out=tmp_path / out)))
    assert results[0] == results[2]


def test_the_rows_of_a_view_are_aligned_by_their_ids(store):
    pytest.importorskip("private_set_intersection")
    view = store.sample(60)
    ids = [str(row) for row in view[:].row]
    leader, follower = (wide_deep_party(config, view, ids=ids, **SMALL) for config in parsed(*pair()))
    run_together([leader, follower])
    for name, aligned in leader._splits.items():
        expected = view.split(name)[:].sparse
        assert sorted(aligned.take(np.arange(len(aligned))).sparse.tolist()) == sorted(expected.tolist())
