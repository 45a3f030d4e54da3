import json

import numpy as np
import pandas as pd
import plain_model
import pytest
from plain_model import click_log

import ctrlab
from ctrlab.analysis.paired import Scores
from ctrlab.analysis.pricing import Price, Trial
from ctrlab.analysis.variants import KEYS, Variant
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
from ctrlab.lab.studies import what_if as study
from ctrlab.lab.studies import what_if_deep as deep
from ctrlab.lab.studies import what_if_figures as figures
from ctrlab.lab.studies import what_if_plans as plans
from ctrlab.lab.studies.what_if_task import choose_task

pytestmark = pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")

TOLERANCE = 0.002
RUNS = 200
GUESSING_LOSS = -20 * np.log(0.2) - 80 * np.log(0.8)  # of a run


class MadeUp:
    """A trial of equal columns. A variant truly adds `truth(variant)` to the log loss, and is measured with `error`."""

    ignored = ()

    def __init__(self, truth, error, columns=4, seed=0, signal=0.2):
        self.columns = [f"c{number}" for number in range(columns)]
        self._truth = truth
        self._error = error
        self._run_loss = GUESSING_LOSS / (1 + signal)
        self._prices = {}
        self._random = np.random.default_rng(seed)

    def ids(self, variant):
        return {name: 1000 // (variant.min_count or 1) for name in self.columns if name not in variant.ignore}

    def price(self, variants):
        for variant in variants:
            if variant not in self._prices:
                self._prices[variant] = self._price(variant)
        return [self._prices[variant] for variant in variants]

    def _price(self, variant):
        added = np.zeros(RUNS)
        if variant.choices:
            added = self._random.normal(self._truth(variant), self._error * RUNS**0.5, RUNS)
        scores = Scores(np.full(RUNS, 100), np.full(RUNS, 20), self._run_loss * (1 + added), 0.7, np.zeros(RUNS))
        rows = round(10_000 * (variant.negatives or 1) * (variant.recent or 1))
        return Price(sum(self.ids(variant).values()), rows, scores)


def advice_on(trial, min_counts=(), columns=0, negatives=(), recent=()):
    prices = plans.Prices.of(trial, plans.menu(trial, min_counts, [], columns, negatives, recent))
    judged = plans.judge(trial, prices, plans.draw_up(trial, prices, TOLERANCE))
    return plans.advise(prices, judged, TOLERANCE)


def test_the_cheapest_plan_within_the_tolerance_is_advised():
    def truth(variant):
        return 0.0001 * (variant.min_count or 0) + {None: 0, 0.5: 0.0005, 0.1: 0.01}[variant.negatives]

    advice = advice_on(MadeUp(truth, 1e-5), min_counts=[2, 10, 100], negatives=[0.5, 0.1])
    assert advice.chosen.plan.choices == {"min_count": 10, "negatives": 0.5}
    assert advice.chosen.loss.value == pytest.approx(0.0015, abs=1e-4)


def test_savings_that_are_free_alone_are_not_advised_together_if_together_they_are_dear():
    advice = advice_on(MadeUp(lambda v: 0.05 if len(v.choices) > 1 else 0, 1e-5), min_counts=[10], recent=[0.5])
    assert advice.chosen.plan.choices == {"min_count": 10}


def test_a_threshold_that_one_column_spoils_is_advised_without_that_column():
    def truth(variant):
        spoilt = variant.min_count and "c0" not in variant.ignore
        return 0.3 if spoilt or {*variant.ignore} - {"c0"} else 0

    advice = advice_on(MadeUp(truth, 1e-5), min_counts=[10], columns=4)
    assert advice.chosen.plan.choices == {"min_count": 10, "ignore": ["c0"]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trial: plans.menu(trial, 5, [], 0, [], []), "min_counts takes a list"),
        (lambda trial: plans.menu(trial, [], [], 0, "[0.5]", []), "negative_shares takes a list"),
        (lambda trial: plans.menu(trial, [], [], -1, [], []), "most_columns must be 0 or more"),
        (lambda trial: plans.check_tolerance("0.2%"), "such as 0.002"),
    ],
)
def test_a_mistaken_parameter_is_named(call, message):
    with pytest.raises(ctrlab.UsageError, match=message):
        call(MadeUp(None, 0))


def test_a_plan_keeps_a_column():
    assert len(advice_on(MadeUp(lambda variant: 0, 1e-6), columns=4).chosen.plan.ignore) == 3


def test_luck_among_many_choices_seldom_becomes_advice():
    """Every saving truly costs a little more than the tolerance. Going by each one's own interval would take one."""
    trials = [MadeUp(lambda variant: 1.01 * TOLERANCE, TOLERANCE / 3, columns=30, seed=seed) for seed in range(120)]
    advised = [advice_on(trial, columns=30).chosen is not None for trial in trials]
    naive = []
    for trial in trials:
        prices = plans.Prices.of(trial, plans.menu(trial, [], [], 30, [], []))
        naive.append(any(prices.loss(price).bounds()[1] <= TOLERANCE for price in prices.singles.values()))
    assert np.mean(advised) <= 0.08 and np.mean(naive) > 0.35


@pytest.mark.parametrize(
    ("loss", "error", "signal", "verdict"),
    [(0.05, 1e-4, 0.2, "no saving"), (0, 0.01, 0.2, "too few rows"), (0, 1e-5, 0.001, "nothing learnt")],
)
def test_why_nothing_is_advised(loss, error, signal, verdict):
    advice = advice_on(MadeUp(lambda variant: loss, error, signal=signal), min_counts=[2, 10], recent=[0.5])
    assert (advice.verdict, advice.chosen) == (verdict, None)


def test_the_menu_leaves_out_what_saves_no_more(tmp_path):
    trial = Trial(plain_model.prepared(click_log(500), tmp_path, split="4:1"), ignore=["noise"])
    menu = plans.menu(trial, [1, 2, 1000, 2000], [50, 0.3, 0.29], 2, [1, 0.5], [])
    expected = ["min_count=2", "min_count=1000", "buckets=16", "without user", "without site", "negatives=0.5"]
    assert list(map(study.label, menu)) == expected


def test_the_frontier_has_what_nothing_cheaper_beats():
    table = pd.DataFrame({"bytes": [1, 2, 2, 3, 4], "loss": [5, 3, 2, 4, 0]})
    assert figures.frontier(table, "bytes").index.tolist() == [0, 2, 4]


# On logs


def inputs_of(frame, folder):
    frame.to_csv(folder / "log.csv", index=False)
    return Inputs(str(folder / "log.csv"), folder / "out", 1000, layout=plain_model.roles_of(frame))


def results_on(frame, folder, tolerance=0.01):
    """What the notebook's cells do, with a smaller menu."""
    inputs = inputs_of(frame, folder)
    page = Page("09_what_if", folder / "out", inputs.whole_description)
    task = choose_task(inputs)
    prices = plans.Prices.of(task.trial, plans.menu(task.trial, [10], [0.3], 3, [0.5], [0.5]))
    findings = study.Findings(task, prices, 16)
    judged = plans.judge(task.trial, prices, plans.draw_up(task.trial, prices, tolerance))
    advice = plans.advise(prices, judged, tolerance)
    study.show_choices(page, findings, tolerance)
    study.show_columns(page, findings)
    study.show_plans(page, findings, judged, tolerance)
    figures.show_frontier(page, findings, advice)
    study.record(page, findings, advice)
    page.decide(findings.decision(advice), findings.limits, "frontier", findings.code(advice))
    return json.loads((folder / "out/results/09_what_if.json").read_text())


def test_a_leak_is_left_out_and_the_plan_holds_on_fresh_rows(tmp_path, monkeypatch):
    log = click_log(40_000)
    results = results_on(log.assign(seen=log["label"].map({0: "no", 1: "yes"})), tmp_path)
    assert "`seen` is left out" in results["decision"]
    frontier = pd.DataFrame(results["tables"]["frontier"]).set_index("choice")
    assert frontier["auc"].max() < 0.85 and "without seen" not in frontier.index
    plan = {key: results["values"][key] for key in KEYS}
    assert any(plan.values()) and "site" not in (plan["ignore"] or [])

    fresh = plain_model.prepared(pd.concat([log[:32_000], click_log(128_000, seed=1)]), tmp_path, split="1:4")
    baseline, truth = ctrlab.what_if(fresh, {"plan": plan}).itertuples()
    assert truth.delta < 0.01 * baseline.logloss

    monkeypatch.chdir(tmp_path / "out")
    *opening, last = results["code"].splitlines()
    names = {}
    exec("\n".join(opening), names)
    assert eval(last, names).loc["plan", "ids"] == frontier.loc["the plan", "ids"]


def test_row_ids_are_left_out_and_a_misleading_threshold_is_explained(tmp_path):
    log = click_log(10_000)
    log["row"] = [f"r{number}" for number in log.index]
    is_new = log["label"].eq(1) | (log.index >= 8000)  # while it is trained, only a click has a token of its own
    log["history"] = np.where(is_new & (log.index % 4 == 0), log["row"], log["noise"])
    task = choose_task(inputs_of(log, tmp_path))
    assert task.trial.ignored == ("row",) and "`row` is left out" in task.introduction
    prices = plans.Prices.of(task.trial, [Variant(min_count=2), Variant(min_count=100)])
    assert "`min_count=2` costs more" in study.Findings(task, prices, 16).misleading_threshold(TOLERANCE)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda log: log.drop(columns="label"), "has no label"),
        (lambda log: log[:150][["label", "price"]], "too few rows to tell"),
    ],
)
def test_a_log_that_supports_no_advice(tmp_path, change, said):
    results = results_on(change(click_log(2000)), tmp_path)
    assert said in results["decision"] and not results["code"]
    assert [results["values"][key] for key in KEYS] == [None] * len(KEYS)
    (advised,) = [row for row in results["tables"]["decisions"] if row["advised"]]
    assert advised["decision"] == "Make no saving on tokens or rows" and said in advised["confidence"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda log: log.sort_values("label"), "no clicks, or only clicks"),
        (lambda log: log[:5], "fewer than 10 rows"),
        (lambda log: log[["label"]].assign(seen=log["label"].map({0: "no", 1: "yes"})), "no column"),
    ],
)
def test_synthetic_rows_stand_in(tmp_path, change, why):
    task = choose_task(inputs_of(change(click_log(2000)), tmp_path))
    assert why in task.introduction and task.data == "20,000 synthetic rows"


# Wide&Deep


def test_agreement_is_counted_in_pairs():
    table = pd.DataFrame({"linear": [0, 0.001, 0.01, 0.02], "deep_0": [0.005, 0, 0.01, 0.02]})
    table = table.assign(data="log", deep_1=table["deep_0"])
    (found,) = deep.summary(table, TOLERANCE).to_dict("records")
    assert found == dict(
        data="log", choices=4, alike=pytest.approx(5 / 6), seeds_alike=1, within=2, missed=1, worst=0.005
    )


def test_the_docs_quote_the_recorded_agreement():
    page = (deep.RECORDED.parent.parent / "docs/what-if.md").read_text()
    for row in deep.summary(deep.recorded()).itertuples():
        missed = f"{row.missed}, at " if row.missed else "none"
        assert f"| {row.choices} | {row.alike:.0%} | {row.seeds_alike:.0%} | {row.within} | {missed}" in page


def test_both_models_see_what_matters(tmp_path):
    frame = click_log(5000)
    frame.to_csv(tmp_path / "log.csv", index=False)
    source = Inputs(str(tmp_path / "log.csv"), tmp_path, len(frame), layout=plain_model.roles_of(frame))
    table = deep.compare(choose_task(source), len(frame), columns=4, seeds=1).set_index("choice")
    columns = table[table["kind"] == "ignore"]
    assert columns["linear"].idxmax() == columns["deep_0"].idxmax() == "without site"
    assert table.loc["negatives=0.1", "deep_0"] < 0.2  # without scaling the odds back, the loss would double
    assert deep.deep_loss(source, Variant(), 0) == deep.deep_loss(source, Variant(min_count=1), 0)


def test_the_notebook(rerun_notebook, tmp_path):
    results = rerun_notebook("09_what_if", tolerance=0.03)
    store = ctrlab.prepare(ctrlab.synth(tmp_path / "log.tsv", 6000), tmp_path / "store", split="4:1", quiet=True)
    plan = {key: results["values"][key] for key in KEYS}
    expected = ctrlab.what_if(store, {"min_count=5": {"min_count": 5}, "the plan": plan})
    frontier = pd.DataFrame(results["tables"]["frontier"]).set_index("choice")
    assert frontier.loc[expected.index, "ids"].tolist() == expected["ids"].tolist()
    assert frontier["logloss"][["baseline", "min_count=5"]].tolist() == pytest.approx(expected["logloss"][:2].tolist())
    assert set(frontier["kind"]) == {"baseline", "plan", *KEYS}

    decisions = pd.DataFrame(results["tables"]["decisions"])
    assert decisions.columns.tolist() == ["decision", "gain", "cost", "confidence", "advised"]
    (advised,) = decisions.query("advised")["decision"]
    assert results["decision"].startswith(f"{advised}.") and "3% to the log loss" in results["decision"]
    assert "In recorded runs" in results["limits"] and any("Wide&Deep" in line for line in results["skipped"])
