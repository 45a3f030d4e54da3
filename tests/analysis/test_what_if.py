import time
import warnings
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import plain_model
import pytest
from plain_model import click_log

import ctrlab
from ctrlab.analysis import pricing, trial_rows
from ctrlab.analysis.paired import DRAWS
from ctrlab.analysis.variants import Variant
from ctrlab.training.metrics import auc

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

LOG = click_log(2500)
TRAIN_ROWS = 2000
SCORES = ["ids", "rows", "auc", "logloss"]
EVERY_KIND = {
    "rare": {"min_count": 10},
    "hashed": {"buckets": 16},
    "lean": {"ignore": ["user"]},
    "sampled": {"negatives": 0.25},
    "late": {"recent": 0.5},
}


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    def prepared(frame=LOG, split="4:1", **settings):
        return plain_model.prepared(frame, tmp_path_factory.mktemp("log"), split=split, **settings)

    return prepared


@pytest.fixture(scope="module")
def store(prepare):
    return prepare()


def priced(store, choices=None, **options):
    """The row of that variant, or of the baseline."""
    return ctrlab.what_if(store, {} if choices is None else {"it": choices}, quiet=True, **options).iloc[-1]


def assert_same(first, second):
    assert first[SCORES].tolist() == pytest.approx(second[SCORES].tolist(), abs=1e-5)


def by_the_twin(train, val, negatives, seed=0):
    """Rows, AUC and log loss: the means over the samples."""
    found = []
    for draw in range(seed, seed + DRAWS):
        sample, row_weights = pricing.sample_negatives(train, negatives, draw)
        weights = plain_model.train(plain_model.features_of(sample.dense, sample.sparse), sample.label, row_weights)
        logits = plain_model.logits(weights, plain_model.features_of(val.dense, val.sparse))
        loss = np.logaddexp(0, np.where(val.label, -logits, logits)).mean()
        found.append((len(row_weights), auc(val.label, logits), loss))
    rows, *scores = np.mean(found, axis=0)
    return [round(rows), *scores]


def test_the_table(store):
    table = ctrlab.what_if(store, EVERY_KIND)
    assert table.index.tolist() == ["baseline", *EVERY_KIND]
    assert table.columns.tolist()[:7] == ["ids", "rows", "auc", "logloss", "delta", "low", "high"]
    assert table.loc["baseline"].tolist()[:2] == [sum(store.vocab.sizes), TRAIN_ROWS]
    assert not table.loc["baseline", "delta":].any()
    assert table["delta"].tolist() == pytest.approx((table["logloss"] - table["logloss"].iloc[0]).tolist())
    assert table["auc_delta"].tolist() == pytest.approx((table["auc"] - table["auc"].iloc[0]).tolist())
    assert table[1:].eval("low < delta < high and auc_low < auc_delta < auc_high").all()


# A variant is the same as really preparing that way


@pytest.mark.parametrize("split_by", ["time", "row"])
@pytest.mark.parametrize("min_count", [1, 2, 9, 5000])
def test_min_count(prepare, split_by, min_count):
    really = prepare(split_by=split_by, min_count=min_count)
    assert_same(priced(prepare(split_by=split_by), {"min_count": min_count}), priced(really))


@pytest.mark.parametrize("columns", [["user"], ["price"], ["site", "user", "noise"]])
def test_ignore(prepare, store, columns):
    really = prepare(LOG.drop(columns=columns))
    assert_same(priced(store, {"ignore": columns}), priced(really))
    assert_same(priced(store, ignore=columns), priced(really))
    assert_same(priced(store, {"min_count": 3}, ignore=columns), priced(really, {"min_count": 3}))


@pytest.mark.parametrize("buckets", [1, 16, 250, 4096])
def test_buckets_where_the_store_has_every_token(prepare, buckets):
    whole = prepare(split=None)
    really = priced(prepare(buckets=buckets))
    assert_same(priced(whole, {"buckets": buckets}, hold_out=0.2), really)
    assert_same(priced(prepare(vocab=whole), {"buckets": buckets}), really)
    assert_same(priced(prepare(buckets=3 * buckets), {"buckets": buckets}), really)


@pytest.mark.parametrize("buckets", [8, 40])
def test_a_token_that_training_never_saw_collides_as_it_would_on_average(prepare, buckets):
    log = click_log(12_000)
    log.loc[2000:, "site"] = [f"{bits:x}" for bits in np.random.default_rng(0).integers(2**60, size=10_000)]
    real = priced(prepare(log, "1:5", buckets=buckets))["logloss"]
    store = prepare(log, "1:5")
    drawn = [priced(store, {"buckets": buckets}, seed=seed)["logloss"] for seed in range(12)]
    assert abs(np.mean(drawn) - real) < 3 * np.std(drawn) < 0.02


def test_a_great_many_buckets_take_no_more_memory_than_the_tokens(store):
    hashed = priced(store, {"buckets": 2**30})
    assert hashed["ids"] == 3 * (2**30 + 2) and hashed["delta"] == pytest.approx(0, abs=1e-7)


def test_recent(prepare, store):
    really = prepare(LOG[1500:], "1:1", vocab=store)
    assert_same(priced(store, {"recent": 0.25}), priced(really))


def test_sampled_negatives_are_weighted(store):
    train = store.split("train")[:]
    sample, weights = pricing.sample_negatives(train, 0.25, seed=3)
    assert sample.label.sum() == train.label.sum()
    assert weights.tolist() == [1 if click else 4 for click in sample.label]
    assert weights.sum() == pytest.approx(TRAIN_ROWS, rel=0.1)
    assert sample.row.tolist() != pricing.sample_negatives(train, 0.25, seed=4)[0].row.tolist()
    found = priced(store, {"negatives": 0.25}, seed=3)
    assert found[SCORES[1:]].tolist() == pytest.approx(by_the_twin(train, store.split("val")[:], 0.25, 3), abs=1e-5)


def test_choices_together(prepare, store):
    really = prepare(LOG.drop(columns="noise"), min_count=4)
    found = priced(store, {"min_count": 4, "ignore": "noise", "negatives": 0.5, "recent": 0.5, "buckets": None})
    expected = [sum(really.vocab.sizes), *by_the_twin(really[1000:TRAIN_ROWS], really.split("val")[:], 0.5)]
    assert found[SCORES].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("stored", [1, 3])
@pytest.mark.parametrize("choices", [None, {"min_count": 4}, {"negatives": 0.5, "ignore": ["site"]}])
def test_holding_out_is_the_same_as_a_split_by_time(prepare, stored, choices):
    whole = prepare(split=None, min_count=stored)
    assert_same(priced(whole, choices, hold_out=0.2), priced(prepare(min_count=stored), choices))


def test_holding_out_leaves_the_test_split_alone(prepare):
    assert_same(priced(prepare(split="4:0:1"), hold_out=0.25), priced(prepare(LOG[:TRAIN_ROWS], "3:1")))


def test_min_count_on_an_extended_vocabulary_goes_by_its_counts(prepare):
    first = prepare(LOG[:500], None)
    extended = prepare(LOG[500:], "3:1", vocab=first, extend=True)
    really = prepare(LOG[500:], "3:1", vocab=prepare(LOG[:TRAIN_ROWS], None, min_count=6))
    assert_same(priced(extended, {"min_count": 6}), priced(really))


def test_results_depend_on_neither_threads_nor_blocks_nor_other_variants(store, monkeypatch):
    expected = ctrlab.what_if(store, EVERY_KIND, threads=1)
    monkeypatch.setattr(trial_rows, "_ROWS_AT_ONCE", 77)
    pd.testing.assert_frame_equal(ctrlab.what_if(store, EVERY_KIND, threads=5), expected, check_exact=True)
    for name, choices in EVERY_KIND.items():
        assert priced(store, choices).tolist() == expected.loc[name].tolist()


@pytest.mark.parametrize(("memory", "most"), [(1, 1), (2**30, 3)])
def test_no_more_models_are_alive_than_threads_and_memory_allow(store, monkeypatch, memory, most):
    alive = set()
    counts = []

    class Counted(pricing.Model):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            alive.add(id(self))
            counts.append(len(alive))
            time.sleep(0.005)

        def __del__(self):
            alive.discard(id(self))

    monkeypatch.setattr(pricing, "Model", Counted)
    monkeypatch.setattr(pricing, "_MEMORY", memory)
    ctrlab.what_if(store, {count: {"min_count": count} for count in range(1, 12)}, threads=3)
    assert len(counts) == 12 and max(counts) <= most and not alive


def test_no_model_is_trained_twice(store, monkeypatch):
    monkeypatch.setattr(pricing, "Model", Mock(wraps=pricing.Model))
    trial = pricing.Trial(store)
    trial.price([Variant(), Variant(min_count=2), Variant(min_count=2)])
    trial.price([Variant(min_count=2), Variant(min_count=3)])
    assert pricing.Model.call_count == 3


def test_the_auc_on_real_rows(samples, tmp_path):
    log = samples / "clicklogs/kaggle_33k.tsv"
    store = ctrlab.prepare(log, tmp_path / "store", split="8:2", split_by="row", seed=0, quiet=True, sync=False)
    table = ctrlab.what_if(store, {"few": {"min_count": 200}})
    assert table.loc["baseline", "auc"] >= 0.75
    assert table.loc["few", "low"] > 0 > table.loc["few", "auc_high"]


# Intervals


def prices_of(trial, variants):
    return dict(zip(["baseline", *variants], trial.price([Variant(), *variants.values()]), strict=True))


@pytest.mark.parametrize("base", [-1.0, -3.8], ids=["common clicks", "rare clicks"])
def test_intervals_cover_what_the_trained_models_would_show_on_endless_rows(prepare, base):
    """The training rows are fixed. Each trial has held-out rows of its own, and samples of negatives of its own."""
    parts, part_rows = 80, 2000
    store = prepare(click_log(part_rows * (parts + 2), base=base), f"2:{parts}")
    truth = ctrlab.what_if(store, EVERY_KIND).loc[list(EVERY_KIND), ["delta", "auc_delta"]]
    draws = [priced(store, EVERY_KIND["sampled"], seed=1000 + DRAWS * number)[truth.columns] for number in range(5)]
    truth.loc["sampled"] = np.mean(draws, axis=0)

    covered = []
    for part in range(parts):
        trial = pricing.Trial(store)
        trial._held_out = replace(trial._held_out, start=part * part_rows, stop=(part + 1) * part_rows)
        variants = {name: Variant.of(choices, trial.columns, seed=DRAWS * part) for name, choices in EVERY_KIND.items()}
        found = pricing.as_table(prices_of(trial, variants))[1:]
        assert np.isfinite(found["high"]).all()
        losses = truth["delta"].between(found["low"], found["high"])
        covered.append([losses, truth["auc_delta"].between(found["auc_low"], found["auc_high"])])
    assert np.mean(covered, axis=(0, 2)) == pytest.approx([0.955, 0.955], abs=0.03)
    assert np.mean(covered, axis=0).min() >= 0.87


def test_an_interval_covers_the_luck_of_sampling_where_that_is_nearly_all_the_luck(prepare):
    store = prepare(click_log(41_000), "1:40")
    trial = pricing.Trial(store)
    prices = prices_of(trial, {seed: Variant(negatives=0.1, seed=DRAWS * seed) for seed in range(50)})
    table = pricing.as_table(prices)[1:]
    truth = table["delta"].mean()
    assert table.eval("low < @truth < high").mean() >= 0.9
    row_errors = [prices[seed].scores.logloss_less(prices["baseline"].scores).error for seed in table.index]
    assert np.mean(abs(table["delta"] - truth) < 1.96 * np.array(row_errors)) < 0.6


def test_equal_choices_have_equal_prices(prepare):
    store = prepare(LOG.assign(copy=LOG["site"]))
    table = ctrlab.what_if(store, {"one": {"ignore": "site"}, "other": {"ignore": "copy"}, "same": {"recent": 1}})
    assert table.loc["one"].tolist() == pytest.approx(table.loc["other"].tolist(), abs=1e-5)
    assert not table.loc["same", "delta":].any()


def test_few_clicks_give_no_interval(prepare):
    found = priced(prepare(LOG[:200]), {"min_count": 3})
    assert (found["low"], found["high"]) == (-np.inf, np.inf) and np.isfinite(found["delta"])


# Unusual stores, and mistakes


def test_a_store_without_sparse_columns_has_no_ids_to_save(prepare):
    table = ctrlab.what_if(prepare(LOG[["label", "price"]]), {"rare": {"min_count": 5}, "hashed": {"buckets": 4}})
    assert not table["ids"].any() and not table["delta"].any() and (table["auc"] > 0.55).all()


def test_a_log_that_is_sorted_by_its_label_is_warned_of_however_it_is_split(prepare, store):
    with pytest.warns(ctrlab.DataWarning, match="worse than guessing.*shuffle its rows"):
        priced(prepare(LOG.sort_values("label"), split_by="row"))
    with warnings.catch_warnings(action="error"):
        priced(store)


def test_without_any_column_the_model_guesses_the_click_rate(store):
    found = priced(store, {"ignore": ["price", "site", "user", "noise"]})
    rate = LOG["label"][TRAIN_ROWS:].mean()
    assert (found["ids"], found["auc"]) == (0, 0.5)
    assert found["logloss"] == pytest.approx(-rate * np.log(rate) - (1 - rate) * np.log(1 - rate), rel=0.02)


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ({"a": {"mincount": 3}}, "variant 'a': there is no choice 'mincount': did you mean 'min_count'"),
        ({"a": {"seed": 3}}, "choose from min_count buckets ignore negatives recent"),
        ({"a": {"ignore": ["User"]}}, "no column 'User' to ignore: did you mean 'user'"),
        ({"a": {"ignore": [3]}}, "choose from price site user noise"),
        ({"a": {"ignore": 3}}, "list of columns' names"),
        ({"a": {"min_count": 0}}, "1 or more"),
        ({"a": {"buckets": 2.5}}, "whole number"),
        ({"a": {"buckets": 8, "min_count": 2}}, "cannot go with min_count"),
        *(({"a": {"negatives": share}}, "above 0 and at most 1") for share in (0, 25, np.nan, "0.5", True)),
        ({"a": {"recent": -1}}, "recent is a share"),
        ({"min_count": 10}, "must be a dict of choices"),
        ([{"min_count": 10}], "given by name"),
        ({"baseline": {"min_count": 2}}, "another name"),
    ],
)
def test_a_mistaken_variant(store, variants, message):
    with pytest.raises(ctrlab.UsageError, match=message):
        ctrlab.what_if(store, variants)


@pytest.mark.parametrize(
    ("settings", "choices", "message"),
    [
        ({"min_count": 5}, {"min_count": 4}, "only a min_count above 4"),
        ({"min_count": 2}, {"buckets": 64}, "buckets need tokens of"),
        ({"max_size": 20}, {"min_count": 2}, "min_count=2 needs tokens of"),
        ({"buckets": 64}, {"min_count": 2}, "hashed into 64 buckets"),
        ({"buckets": 64}, {"buckets": 48}, "divide 64"),
        ({"buckets": 64}, {"buckets": 128}, "divide 64"),
    ],
)
def test_a_variant_that_needs_merged_tokens_is_refused(prepare, settings, choices, message):
    with pytest.raises(ctrlab.UsageError, match=f"variant 'it': .*{message}.*Prepare the log again"):
        priced(prepare(**settings), choices)


def test_buckets_are_refused_where_another_vocabulary_lacked_tokens(prepare):
    with pytest.raises(ctrlab.UsageError, match="buckets need every token"):
        priced(prepare(vocab=prepare(LOG[:100], None)), {"buckets": 64})


def test_merged_tokens_do_not_stop_what_has_no_need_of_them(prepare):
    assert_same(priced(prepare(min_count=3), {"min_count": 8}), priced(prepare(min_count=8)))
    only_site = {"buckets": 8, "ignore": ["user", "noise"]}
    assert_same(priced(prepare(min_count=3), only_site), priced(prepare(), only_site))
    assert priced(prepare(buckets=64), {"negatives": 0.5})["ids"] == 3 * 66


def test_stores_on_which_nothing_can_be_priced(prepare, store):
    cases = [
        (prepare(split=None), {}, "no val split.*hold_out=0.2"),
        (prepare(split="4:0:1"), {}, "no val split"),
        (prepare(LOG.drop(columns="label")), {}, "has no label"),
        (prepare(LOG.assign(label=0)), {}, "none of the 2,000 training rows"),
        (prepare(LOG.sort_values("label")), {}, "all of the 500 held-out rows.*shuffle its rows"),
        (store.split("train"), {}, "from the whole store"),
        (store, {"hold_out": 1}, "leaves none"),
        (store, {"ignore": ["sight"]}, "did you mean 'site'"),
        (store, {"threads": 0}, "threads must be"),
        (store.path, {}, "ctrlab.Store"),
    ]
    for given, options, message in cases:
        with pytest.raises(ctrlab.Error, match=message):
            ctrlab.what_if(given, {"rare": {"min_count": 2}}, **options)


@pytest.mark.parametrize("row", [3, 2400])
@pytest.mark.parametrize("stray", [-7, 2**30])
@pytest.mark.parametrize("options", [{}, {"hold_out": 0.2}])
def test_an_id_outside_the_vocabulary_is_damage(prepare, row, stray, options):
    store = prepare(split=None if options else "4:1")
    records = np.load(store.file, mmap_mode="r+")
    records["sparse"][row, 1] = stray
    records.flush()
    with pytest.raises(ctrlab.DataError, match="damaged"):
        ctrlab.what_if(store, EVERY_KIND, **options)
