"""Lists, weights and several labels."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from store.days import EVENTS, day, prepare

import ctrlab
from ctrlab.training import checkpoints
from ctrlab.training.metrics import Scores, auc, logloss
from ctrlab.widedeep import (
    Fields,
    Learner,
    Settings,
    WideDeep,
    fit,
    load,
    predict,
    score,
    score_labels,
    train,
    training,
)

SETTINGS = Settings(epochs=2, batch_size=32, dim=3, hidden=(5,), deep_rate=0.01, checkpoint_every=2)
FRAME = day(0, rows=200)
ROLES = EVENTS | {"split": "8:1:1", "split_by": "row"}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return prepare(FRAME, tmp_path_factory.mktemp("events") / "store", **ROLES)


@pytest.fixture(scope="module")
def run(events):
    train(events, events.path.parent / "run", SETTINGS, quiet=True)
    return events.path.parent / "run"


def one_batch(source):
    return next(iter(ctrlab.Batches(source, len(source), None)))


def random_model(source, columns=None):
    model = WideDeep(Fields(source, columns), dim=3, hidden=[5])
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.5, generator=random)
    return model


def plain_logits(model, store, batch):
    """Row by row, with the tables cut into a piece for each column."""
    schema = model.fields.schema
    sizes = {name: 1 for name in schema.dense} | {name: len(store.vocab[name]) for name in schema.sparse}
    wide_sizes = sizes | {name: len(store.vocab[name]) for name in schema.list_names}
    deep_sizes = sizes | {store.vocab[name].name: len(store.vocab[name]) for name in schema.list_names}
    wide = dict(zip(wide_sizes, model.wide_table.split(list(wide_sizes.values())), strict=True))
    deep = dict(zip(deep_sizes, model.deep_table.split(list(deep_sizes.values())), strict=True))
    logits = []
    for row in range(len(batch.row)):
        cells = {name: [(0, batch.dense[row, store.dense_names.index(name)])] for name in schema.dense}
        cells |= {name: [(batch.sparse[row, store.sparse_names.index(name)], 1)] for name in schema.sparse}
        for name in schema.list_names:
            items = batch.lists[name].tolist()[row]
            cells[name] = [(item, 1 / len(items)) for item in items]
        logit = model.wide_bias + sum(wide[name][id_] * share for name in cells for id_, share in cells[name])
        embeddings = []
        for name, cell in cells.items():
            table = deep[name if name in sizes else store.vocab[name].name]
            embeddings.append(sum((table[id_] * share for id_, share in cell), torch.zeros(3)))
        hidden = (torch.cat(embeddings) @ model.dense_weights[0] + model.dense_biases[0]).relu()
        logits.append(logit + hidden @ model.dense_weights[1] + model.dense_biases[1])
    return torch.stack(logits)


@pytest.mark.parametrize("columns", [None, ["history"], ["user", "tags", "history"], ["price", "item"]])
def test_logits_and_gradients_equal_a_plain_twins(events, columns):
    model = random_model(events, columns)
    batch = one_batch(events.sample(12))
    found = model.logits(batch)
    expected = plain_logits(model, events, batch)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(logits.square().sum(), [*model.parameters()]) for logits in (found, expected)]
    assert gradients[0][0].is_sparse and gradients[0][2].is_sparse
    torch.testing.assert_close([gradient.to_dense() for gradient in gradients[0]], gradients[1], rtol=1e-4, atol=1e-4)


def test_a_batch_whose_lists_are_all_empty_trains(events):
    empty = events.where((FRAME.tags.map(len) + FRAME.history.map(len) == 0).to_numpy())
    model = random_model(events, ["tags", "history"])
    before = model.deep_table.clone()
    assert fit(model, ctrlab.Batches(empty))[0] > 0
    assert torch.equal(model.deep_table, before)


def test_a_weight_counts_as_that_many_rows(tmp_path):
    counted = FRAME.assign(w=np.arange(len(FRAME)) % 4)
    weighted = prepare(counted, tmp_path / "weighted", **EVENTS)
    repeated_rows = counted.loc[counted.index.repeat(counted.w)].assign(w=1)
    repeated = prepare(repeated_rows, tmp_path / "repeated", vocab=weighted, ignore=["w"])
    assert repeated[:1].weight is None
    learners = [Learner(random_model(weighted)) for _ in range(2)]
    for _ in range(3):
        assert learners[0].step(one_batch(weighted)) == pytest.approx(learners[1].step(one_batch(repeated)), rel=1e-4)
    for label, scores in score_labels(learners[0].model, weighted).items():
        assert scores == pytest.approx(score_labels(learners[1].model, repeated)[label], rel=1e-3)

    weightless = weighted.where((counted.w == 0).to_numpy())
    assert learners[0].step(one_batch(weightless)) == 0
    with pytest.raises(ctrlab.UsageError, match="has the weight 0"):
        score(learners[0].model, weightless)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=20))
def test_weighted_metrics_equal_those_of_repeated_rows(rows):
    clicks, levels, weights = np.array(rows).T
    probabilities = levels / 4
    repeated = clicks.repeat(weights), probabilities.repeat(weights)
    assert auc(clicks, probabilities, weights / 8) == pytest.approx(auc(*repeated))
    if weights.any():
        assert logloss(clicks, probabilities, weights / 8) == pytest.approx(logloss(*repeated))


def test_each_label_has_its_own_scores(events, run):
    metrics = json.loads((run / "metrics.json").read_text())
    test = events.split("test")
    probabilities = predict(load(run, events), test)
    rows = FRAME.iloc[test[:].row]
    for column, label in enumerate(["click", "buy"]):
        arguments = rows[label], probabilities[:, column], rows.w
        assert metrics["labels"][label] == pytest.approx({"auc": auc(*arguments), "logloss": logloss(*arguments)})
    assert metrics.items() >= metrics["labels"]["click"].items()
    assert all(epoch["logloss"] == epoch["labels"]["click"]["logloss"] for epoch in metrics["validation"])


def test_all_labels_decide_the_best_epoch(events, tmp_path, monkeypatch):
    losses = iter([(0.5, 0.5), (0.4, 0.7), (0.3, 0.9), (0.5, 0.5)])  # the last is for the test split

    def made_up(*_):
        return {label: Scores(None, loss) for label, loss in zip(["click", "buy"], next(losses), strict=True)}

    monkeypatch.setattr(training, "score_labels", made_up)
    metrics = train(events, tmp_path, replace(SETTINGS, epochs=9), quiet=True)
    assert metrics["best_epoch"] == 1 and len(metrics["validation"]) == 3


def test_each_head_learns_what_only_a_list_tells_of_its_label(tmp_path):
    frame = day(1, rows=1500)
    frame["click"] = frame.tags.map(lambda tags: int("t1" in tags or "t2" in tags))
    frame["buy"] = frame.history.map(lambda items: int("i3" in items))
    store = prepare(frame, tmp_path / "store", **ROLES)
    aucs = []
    for columns in (None, ["price", "age", "user", "item"]):
        model = WideDeep(Fields(store, columns), dim=8, hidden=[16])
        learner = Learner(model, deep_rate=0.02)
        for batch in [*ctrlab.Batches(store.split("train"), 50)] * 3:
            learner.step(batch)
        aucs.append([scores.auc for scores in score_labels(model, store.split("test")).values()])
    assert min(aucs[0]) > 0.95 and max(aucs[1]) < 0.68  # chance is 0.5, give or take 0.06


def test_a_model_of_downsampled_rows_predicts_the_whole_logs_click_rate(tmp_path):
    frame = pd.DataFrame({"click": (np.arange(4000) % 10 == 0).astype(int), "site": "a"})
    store = prepare(frame, tmp_path / "store", label="click", sparse=["site"], split="8:1:1")
    settings = replace(SETTINGS, batch_size=64, wide_rate=0.1, checkpoint_every=1000)
    metrics = train(store.downsample(0.2), tmp_path / "run", settings, quiet=True)
    model = load(tmp_path / "run", store)
    assert predict(model, store).mean() == pytest.approx(0.1, abs=0.03)  # of the rows that it saw, 36% are clicks
    assert metrics["logloss"] == pytest.approx(score(model, store).logloss, abs=0.05)


def saved(out):
    with np.load(out / "checkpoint.npz") as arrays:
        return (out / "metrics.json").read_text(), {name: arrays[name].tobytes() for name in arrays}


def test_an_interrupted_run_on_joined_views_continues_to_the_same_result(events, tmp_path, monkeypatch):
    later = prepare(day(1), tmp_path / "later", vocab=events, extend=True, split="3:1:1")
    store = ctrlab.concat([events.downsample(0.5), later.between("2026-12-02T03:00")])
    train(store, tmp_path / "whole", SETTINGS, quiet=True)
    step = Learner.step
    steps_left = iter(range(3))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Learner, "step", lambda *arguments: (next(steps_left), step(*arguments)))
        train(store, tmp_path / "broken", SETTINGS, quiet=True)
    assert checkpoints.read_header(tmp_path / "broken/checkpoint.npz")["steps"] == 2
    train(store, tmp_path / "broken", SETTINGS, quiet=True)
    assert saved(tmp_path / "broken") == saved(tmp_path / "whole")
    assert predict(load(tmp_path / "whole", events), events).shape == (200, 2)  # an earlier generation fits


def test_lists_and_labels_are_found_by_name(events, run, tmp_path):
    turned = {"label": ["buy", "click"], "lists": dict(reversed(EVENTS["lists"].items())), "sparse": ["item", "user"]}
    other = prepare(FRAME, tmp_path / "other", **ROLES | turned)
    for model in (load(run, other), pickle.loads(pickle.dumps(load(run, events)))):
        assert predict(model, other).tolist() == predict(model, events).tolist()
        assert score_labels(model, other) == score_labels(model, events)
        assert score(model, other) == score_labels(model, events)["click"]
    longer = replace(SETTINGS, epochs=3)
    on_either = [
        train(store, shutil.copytree(run, tmp_path / name), longer) for name, store in [("a", events), ("b", other)]
    ]
    assert on_either[0] == on_either[1]

    reweighted = prepare(FRAME.assign(w=1), tmp_path / "reweighted", **ROLES | turned)
    with pytest.raises(ctrlab.UsageError, match="a run with other data"):
        train(reweighted, tmp_path / "a", longer)


def test_a_lacking_list_or_label_is_named(events, run, tmp_path):
    model = load(run, events)
    with pytest.raises(ctrlab.UsageError, match="needs the list columns tags history"):
        predict(model, events.plain())
    with pytest.raises(ctrlab.UsageError, match="needs the list columns tags history"):
        model.logits(one_batch(events.plain()))
    with pytest.raises(ctrlab.UsageError, match=r"fields\.bags\(batch\)"):
        model(*model.fields(one_batch(events)))

    other_tags = prepare(FRAME.assign(tags=FRAME.history), tmp_path / "tags", **ROLES)
    with pytest.raises(ctrlab.UsageError, match="column 'tags' does not fit the model"):
        predict(model, other_tags)

    only_clicks = prepare(FRAME, tmp_path / "clicks", **ROLES | {"label": "click"})
    assert score(model, only_clicks) == score(model, events)
    for attempt in (lambda: score_labels(model, only_clicks), lambda: train(only_clicks, run, SETTINGS)):
        with pytest.raises(ctrlab.UsageError, match=r"lacks the model's label buy.*--label click,buy"):
            attempt()


def test_an_item_outside_its_vocabulary_is_named(events):
    batch = events[:20]
    batch.lists["tags"].values()[1] = len(events.vocab["tags"])
    with pytest.raises(ctrlab.DataError, match=r"column tags .* `ctrlab verify`"):
        Fields(events).bags(batch)
