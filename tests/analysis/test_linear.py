"""The model and its scores, against plain twins."""

import numpy as np
import plain_model
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlab.analysis.linear import Model, dense_bins
from ctrlab.analysis.paired import DRAWS, Difference, Scores
from ctrlab.lab.measure.intervals import t_quantile
from ctrlab.store.batch import Ragged

VALUES = np.array([np.nan, -np.nan, 0, -0.0, 1, 1.4, 1.5, -1.5, 2, 0.003, 1e30, np.inf, -np.inf], np.float32)


@given(st.integers(0, 9), st.integers(0, 18), st.integers(0, 3), st.integers(1, 120), st.integers(0, 2**32))
def test_the_model_agrees_with_its_twin(dense_width, sparse_width, lists, rows, seed):
    random = np.random.default_rng(seed)
    dense = random.choice(VALUES, (rows, dense_width))
    sparse = random.integers(0, 9, (rows, sparse_width), np.int32)
    sizes = random.integers(2, 10, sparse_width)
    is_used = random.random(sparse_width + dense_width) < 0.8
    label = random.integers(0, 2, rows).astype(np.float32)
    weight = random.choice(np.float32([1, 4]), rows)

    items = [[random.integers(1, 9, length) for length in random.integers(0, 5, rows)] for _ in range(lists)]

    def ragged(part):
        chosen = [[column[row] for row in part] for column in items]
        return [Ragged(np.int32(np.concatenate([[], *each])), np.cumsum([0, *map(len, each)])) for each in chosen]

    model = Model(sizes.tolist(), is_used.tolist(), [7] * lists)
    for part in np.array_split(np.arange(rows), 3):
        model.learn(dense[part], sparse[part], label[part], weight[part], ragged(part))

    known = np.where(sparse < sizes, sparse, 1)[:, is_used[:sparse_width]]
    known_items = [[np.where(ids < 7, ids, 1).tolist() for ids in column] for column in items]
    features = plain_model.features_of(dense[:, is_used[sparse_width:]], known, known_items)
    expected = plain_model.logits(plain_model.train(features, label, weight), features)
    assert model.logits(dense, sparse, ragged(range(rows))) == pytest.approx(expected, abs=2e-5)


def test_there_are_two_bins_to_a_doubling_in_any_unit():
    for unit in (2.0**-40, 1, -1, 2.0**40):
        bins = dense_bins(np.float32([[1, 1.49, 1.5, 1.99, 2]]) * np.float32(unit))[0]
        assert (bins - bins[0]).tolist() == [0, 0, 1, 1, 2]


def placements(clicked, logits):
    """DeLong's terms: for each row, the share of its pairs in which the click scores higher."""
    wins = (np.sign(logits[clicked][:, None] - logits[~clicked]).astype(float) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


@given(st.integers(150, 200), st.sampled_from([0, 1, 5]), st.integers(0, 2**32))
def test_scores_and_their_errors_agree_with_the_textbook(rows, decimals, seed):
    random = np.random.default_rng(seed)
    clicked = random.random(rows) < 0.4
    first, second = (clicked + random.normal(-0.5, 1, (2, rows))).round(decimals).astype(np.float32)  # with ties
    one, other = Scores.of(clicked, first), Scores.of(clicked, second)

    losses = [np.logaddexp(0, np.where(clicked, -logits, logits).astype(float)) for logits in (first, second)]
    differences = losses[0] - losses[1]
    assert one.logloss == pytest.approx(losses[0].mean(), abs=1e-6)
    assert one.logloss_less(other)[:2] == pytest.approx(
        (differences.mean(), differences.std(ddof=1) / rows**0.5), abs=1e-6
    )

    terms = [a - b for a, b in zip(placements(clicked, first), placements(clicked, second), strict=True)]
    assert one.auc == pytest.approx(placements(clicked, first)[0].mean())
    assert one.auc_less(other).value == pytest.approx(terms[0].mean(), abs=1e-6)
    assert one.auc_less(other).error == pytest.approx(sum(t.var() / len(t) for t in terms) ** 0.5, rel=0.01)


@pytest.mark.parametrize("confidence", [0.9, 0.95, 0.99])
def test_the_spread_of_draws_gives_students_interval(confidence):
    assert Difference(0, 0, 1).bounds(confidence)[1] == pytest.approx(t_quantile(confidence, DRAWS - 1), rel=1e-3)


def test_intervals_cover_where_rows_come_in_visits():
    """Twenty neighbours share a visitor, whom each model misjudges in its own way. Truly, the two are as good."""
    random = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        clicked = random.random(20_000) < 0.3
        logits = np.roll(random.normal(0, 1, (2, 1000)).repeat(20, axis=1), 10, axis=1) + clicked
        one, other = (Scores.of(clicked, of_model.astype(np.float32)) for of_model in logits)
        low, high = one.logloss_less(other).bounds()
        covered.append(low < 0 < high)
    assert np.mean(covered) >= 0.9


def test_rows_that_are_repeated_do_not_narrow_an_interval():
    random = np.random.default_rng(0)
    clicked = random.random(5000) < 0.3
    first, second = random.normal(clicked, 1, (2, 5000)).astype(np.float32)
    once = [Scores.of(clicked, logits) for logits in (first, second)]
    often = [Scores.of(clicked.repeat(7), logits.repeat(7)) for logits in (first, second)]
    assert often[0].logloss_less(often[1]) == pytest.approx(once[0].logloss_less(once[1]))
    assert often[0].auc_less(often[1]) == pytest.approx(once[0].auc_less(once[1]))


def test_a_weight_counts_as_so_many_copies_of_its_row():
    random = np.random.default_rng(0)
    clicked = random.random(4000) < 0.3
    logits = random.normal(clicked, 1, (2, 4000)).round(1).astype(np.float32)
    copies = np.tile([0, 1, 1, 6], 1000)  # so that every run has as many
    weighted = [Scores.of(clicked, each, copies.astype(np.float32)) for each in logits]
    copied = [Scores.of(clicked.repeat(copies), each.repeat(copies)) for each in logits]
    for compare in (Scores.logloss_less, Scores.auc_less, lambda one, _: one.logloss_less(one.of_guessing())):
        assert compare(*weighted) == pytest.approx(compare(*copied), rel=1e-5)


def test_a_few_heavy_rows_leave_an_interval_without_bounds():
    weights = np.where(np.arange(1000) < 10, np.float32(1000), np.float32(1))
    scores = Scores.of(np.arange(1000) % 2 == 0, np.zeros(1000, np.float32), weights)
    assert scores.logloss_less(scores).bounds() == (-np.inf, np.inf)


@pytest.mark.parametrize("clicks", [29, 971])
def test_a_class_with_few_rows_leaves_an_interval_without_bounds(clicks):
    scores = Scores.of(np.arange(1000) < clicks, np.zeros(1000, np.float32))
    assert scores.logloss_less(scores).bounds() == scores.auc_less(scores).bounds() == (-np.inf, np.inf)


def test_guessing_scores_as_the_logit_of_the_click_rate_does():
    clicked = np.random.default_rng(0).random(3000) < 0.1
    constant = Scores.of(clicked, np.full(3000, np.log(clicked.sum() / (~clicked).sum()), np.float32))
    assert constant.of_guessing().losses == pytest.approx(constant.losses, rel=1e-5)
    assert constant.of_guessing().auc_less(constant) == pytest.approx((0, 0, 0))
