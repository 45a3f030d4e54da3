"""`what_if` on logs with times, lists, weights, bins and several labels, against really preparing each way."""

import numpy as np
import pandas as pd
import plain_model
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import ctrlab
from ctrlab.analysis import trial_rows
from ctrlab.analysis.paired import DRAWS

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning", "error::RuntimeWarning")

ROWS = 1500
START = pd.Timestamp("2026-03-01")
VAL = START + pd.Timedelta(minutes=1200)
SCORES = ["ids", "rows", "auc", "logloss"]


def event_log():
    """A row a minute, in no order. `friends` are users, and some are never a `user`."""
    random = np.random.default_rng(0)
    log = plain_model.click_log(ROWS).drop(columns="noise")

    def lists(prefix, tokens, most):
        numbers = (random.zipf(1.2, length) % tokens for length in random.integers(0, most, ROWS))
        return [[f"{prefix}{number}" for number in each] for each in numbers]

    hints = [["good"] * int(random.random() < 0.2 + 0.4 * click) for click in log["label"]]
    return log.assign(
        bought=log["label"] * (random.random(ROWS) < 0.3),
        ts=START + pd.to_timedelta(random.permutation(ROWS), "min"),
        weight=random.choice([0, 0.5, 1, 4], ROWS),
        tags=[hint + others for hint, others in zip(hints, lists("t", 60, 3), strict=True)],
        friends=lists("u", 600, 6),
    )


LOG = event_log()


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    def prepared(frame=LOG, **settings):
        folder = tmp_path_factory.mktemp("events")
        frame.to_parquet(folder / "log.parquet", index=False)
        lists = {"tags": {}, "friends": {"vocab": "user"} if "user" in frame else {}}
        roles = {
            "label": ["label", "bought"],
            "time": "ts",
            "weight": "weight",
            "dense": ["price"] if "price" in frame else [],
            "bins": {"price": 8} if "price" in frame else None,
            "sparse": [name for name in ("site", "user") if name in frame],
            "lists": {name: rules for name, rules in lists.items() if name in frame},
            "split": {"val": str(VAL)},
        }
        return ctrlab.prepare(folder / "log.parquet", folder / "store", quiet=True, sync=False, **roles | settings)

    return prepared


@pytest.fixture(scope="module")
def store(prepare):
    return prepare()


def priced(store, choices=None, **options):
    return ctrlab.what_if(store, {} if choices is None else {"it": choices}, quiet=True, **options).iloc[-1][SCORES]


def assert_same(first, second):
    assert list(first) == pytest.approx(list(second), abs=1e-5)


def test_the_baseline_is_the_plain_model_scored_with_weights(store):
    train, val = (store.split(name)[:] for name in ("train", "val"))

    def features(batch):
        return plain_model.features_of(batch.dense, batch.sparse, [each.tolist() for each in batch.lists.values()])

    of_clicks = train.weight[train.label[:, 0] > 0]
    weights = plain_model.train(features(train), train.label[:, 0], train.weight / of_clicks[of_clicks > 0].mean())
    chances = 1 / (1 + np.exp(-plain_model.logits(weights, features(val))))
    scores = [score(val.label[:, 0], chances, sample_weight=val.weight) for score in (roc_auc_score, log_loss)]
    ids = sum(len(store.vocab[name]) for name in ("site", "user", "price_bin", "tags"))  # `friends` adds none
    assert_same([ids, 1200, *scores], priced(store))


@pytest.mark.parametrize("min_count", [4, {"user": 5}, {"*": 3, "tags": 40}])
def test_min_count(prepare, store, min_count):
    assert_same(priced(store, {"min_count": min_count}), priced(prepare(min_count=min_count)))


@pytest.mark.parametrize(
    "choices",
    [{"buckets": 16}, {"buckets": {"*": 8, "user": 5000}}, {"buckets": {"tags": 8}, "min_count": {"*": 3, "site": 99}}],
)
def test_buckets(prepare, choices):
    whole = prepare(LOG.drop(columns="price"), split=None)  # bins would be fitted on the held-out rows too
    assert_same(priced(whole, choices, hold_out=0.2), priced(prepare(LOG.drop(columns="price"), **choices)))


def test_bins_are_not_hashed(prepare):
    assert_same(priced(prepare(buckets=12), {"buckets": 4}), priced(prepare(buckets=4)))


def test_a_min_count_for_all_passes_over_a_hashed_column(prepare):
    hashed = prepare(buckets={"user": 64})
    really = prepare(buckets={"user": 16}, min_count=9)
    assert_same(priced(hashed, {"min_count": 9, "buckets": {"user": 16}}), priced(really))
    assert_same(priced(hashed, {"min_count": 9}), priced(prepare(buckets={"user": 64}, min_count=9)))
    for choices in ({"min_count": {"user": 2}}, {"buckets": 48}):
        with pytest.raises(ctrlab.UsageError, match="user is hashed into 64"):
            priced(hashed, choices)


@pytest.mark.parametrize("columns", [["tags"], ["friends"], ["user"], ["user", "friends"], ["price"]])
def test_ignore(prepare, store, columns):
    really = prepare(LOG.drop(columns=columns))
    assert_same(priced(store, {"ignore": columns}), priced(really))
    assert_same(priced(store, {"min_count": 3}, ignore=columns), priced(really, {"min_count": 3}))


def test_a_bin_can_be_ignored_alone(prepare, store):
    assert_same(priced(store, {"ignore": "price_bin"}), priced(prepare(bins=None)))


def test_recent_goes_by_time(store):
    assert_same(priced(store, {"recent": 0.25}), priced(store.between(START + pd.Timedelta(minutes=900))))


def test_among_rows_of_one_time_the_later_in_the_log_are_recent(prepare):
    days = prepare(LOG.assign(ts=START + pd.to_timedelta(LOG.index % 3, "D")), split=None)
    expected = np.sort(np.argsort(days[:].time, kind="stable")[-600:])
    assert trial_rows.Rows.of(days).last(0.4).store[:].row.tolist() == expected.tolist()


@pytest.mark.parametrize("sampled_before", [1, 0.5])
def test_negatives_are_the_mean_of_downsampled_views(store, sampled_before):
    train = store.split("train")
    if sampled_before < 1:
        train = train.downsample(sampled_before)

    def with_val(train):
        return ctrlab.concat([train, store.split("val")])

    both = with_val(train)
    samples = [with_val(both.split("train").downsample(0.25, seed)) for seed in range(DRAWS)]
    ids, rows, *scores = np.mean([priced(sample) for sample in samples], axis=0)
    assert_same([ids, round(rows), *scores], priced(both, {"negatives": 0.25}))
    assert rows < 0.7 * len(train)


def test_the_unit_of_the_weights_does_not_matter(prepare, store):
    assert_same(priced(prepare(LOG.assign(weight=LOG["weight"] * 1e-6))), priced(store))


def test_results_depend_on_neither_threads_nor_blocks(store, monkeypatch):
    variants = {"hashed": {"buckets": 8}, "fewer": {"negatives": 0.5, "recent": 0.5, "ignore": "friends"}}
    expected = ctrlab.what_if(store, variants, threads=1)
    monkeypatch.setattr(trial_rows, "_ROWS_AT_ONCE", 77)
    pd.testing.assert_frame_equal(ctrlab.what_if(store, variants, threads=3), expected)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"min_count": {"friends": 2}}, "has the vocabulary of user. Name that"),
        ({"min_count": {"tag": 2}}, "did you mean 'tags'"),
        ({"buckets": {"price_bin": 2}}, "no column of tokens"),
        ({"buckets": {"user": 0}}, "buckets of user"),
        ({"buckets": {"user": 8}, "min_count": {"user": 2}}, "cannot have a min_count too"),
        ({"buckets": {"*": 8, "user": 4}, "min_count": 2}, "cannot go with min_count"),
    ],
)
def test_a_mistaken_variant(store, choices, message):
    with pytest.raises(ctrlab.UsageError, match=message):
        priced(store, choices)


def test_rows_on_which_nothing_can_be_priced(prepare, store):
    cases = [
        (store.between(None, VAL), "no row of val in this view"),
        (store.between(VAL), "no training rows"),
        (prepare(LOG.assign(weight=1 - LOG["label"])), "none of the .* that weigh more than 0 are clicks"),
    ]
    for given, message in cases:
        with pytest.raises(ctrlab.Error, match=message):
            priced(given)


@pytest.mark.parametrize("stray", [-7, 2**30])
def test_an_item_outside_the_vocabulary_is_damage(prepare, stray):
    store = prepare()
    items = np.load(store.file.with_name("items.npy"), mmap_mode="r+")
    items[5] = stray
    items.flush()
    for analyse in (lambda: priced(store, {"buckets": 8}), lambda: ctrlab.profile(store)):
        with pytest.raises(ctrlab.DataError, match="damaged"):
            analyse()
