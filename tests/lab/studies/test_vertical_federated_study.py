"""Notebook 08's intervals and advice, on made-up predictions. The notebook itself runs in tests/federated."""

import math

import numpy as np
import pandas as pd
import pytest

import ctrlab
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.studies import vertical_federated as study
from ctrlab.lab.studies.vertical_federated_runs import Trial, obstacle, rows_to_train_on
from ctrlab.training.metrics import auc


def made_up(method, skill, rows=4000, seeds=3, setting=math.nan, leak=1.0, noise_seed=0, unsteadiness=0.0):
    """Scores are `skill` higher for a click, under noise of size 1. All seeds share that noise."""
    random = np.random.default_rng(noise_seed)
    labels = np.arange(rows) % 4 == 0
    skills = skill + unsteadiness * random.standard_normal((seeds, 1))
    predictions = (skills * labels + random.standard_normal(rows)).round(1)  # which makes ties
    metrics = pd.DataFrame({"auc": [auc(labels, scores) for scores in predictions]})
    metrics = metrics.assign(leak_auc=leak - 0.001 * np.arange(seeds), bytes=setting / 2)
    return Trial(method, setting, labels, predictions, metrics)


def test_a_gain_is_the_difference_of_the_aucs():
    better, worse = made_up("a", 1.0, unsteadiness=0.05), made_up("b", 0.5, noise_seed=1)
    gain = study.auc_gain(better, worse)
    assert gain.value == pytest.approx((better.metrics.auc - worse.metrics.auc).mean())
    assert 0 < gain.low < gain.value < gain.high


@pytest.mark.parametrize(("rows", "unsteadiness"), [(400, 0.0), (4000, 0.2)], ids=["rows", "seeds"])
def test_intervals_cover_the_truth_whichever_chance_is_larger(rows, unsteadiness):
    """The two models are equally good. Seeds that agree exactly must not pass for certainty."""
    trials = [made_up("a", 0.8, rows, noise_seed=seed, unsteadiness=unsteadiness) for seed in range(400)]
    covered = [study.auc_gain(a, b).includes(0) for a, b in zip(trials[::2], trials[1::2], strict=True)]
    assert 0.9 < np.mean(covered) < 0.995


def decide(alone, federated, *defences, obstacle=""):
    sides = study.against(alone, [alone, federated])
    trades = study.against(alone, [*defences, federated._replace(method=study.UNDEFENDED)])
    return study.decision("9 synthetic rows", obstacle, sides, 1.0, trades, "Bits")


def test_the_defence_that_leaks_least_is_advised_only_if_it_beats_training_alone():
    alone, federated = made_up("leader alone", 0.5), made_up("federated", 1.0, noise_seed=1)
    useless = made_up("label DP", 0.5, setting=0.5, leak=0.55, noise_seed=2)
    useful = made_up("label DP", 0.9, setting=1, leak=0.73, noise_seed=2)
    leaky = made_up("gradient noise", 1.0, setting=0.1, leak=0.9999, noise_seed=2)
    decision = decide(alone, federated, useless, useful, leaky)
    assert decision.startswith("On 9 synthetic rows, the follower's columns raise AUC by 0.1")
    assert "With label DP at eps 1 the leak AUC falls to 0.73 (" in decision
    undefended = decide(alone, federated, useless, leaky)
    assert "No defence that was tried is shown" in undefended
    assert "So federate only if" in undefended and "So federate only if" not in decision


@pytest.mark.parametrize(
    ("skill", "options", "finding"),
    [
        (0.5, {}, "cannot tell whether the follower's columns help"),
        (1.0, {"rows": 28}, "cannot tell whether the follower's columns help"),  # seven clicks
        (1.0, {"seeds": 1}, "too few runs for an interval"),
        (0.1, {}, "make the model worse"),
    ],
)
def test_without_a_clear_gain_the_leader_trains_alone(skill, options, finding):
    decision = decide(made_up("leader alone", 0.5, **options), made_up("federated", skill, noise_seed=1, **options))
    assert finding in decision and "So train alone" in decision and "Bits" not in decision


def test_a_column_that_leaks_the_label_and_an_unused_log_are_named():
    decision = decide(made_up("leader alone", 0.5), made_up("federated", 9.0), obstacle="it has no label")
    assert "Your log was not used, since it has no label." in decision
    assert "a column gives the label away" in decision and "defence" not in decision


def test_fewer_bits_must_be_shown_to_be_harmless():
    full = made_up("federated", 1.0, setting=32)
    harmful = made_up("federated", 0.3, setting=1)
    unclear = made_up("federated", 1.0, setting=2, noise_seed=1)  # as good, but with a wide interval
    harmless = [made_up("federated", 1.0, setting=bits) for bits in (4, 8)]
    no_smaller = full._replace(setting=8)

    def finding(*packed):
        return study.bits_finding(study.against(full, [*packed, full]), 0.003)

    assert finding(harmful, unclear, *harmless).startswith("4-bit numbers")
    assert finding(harmful, unclear).startswith("This run cannot tell")
    assert finding(harmful).startswith("Every width that was tried costs more than 0.003 AUC")
    assert finding(no_smaller).startswith("No width that was tried cuts the traffic")


def test_no_bar_of_the_histogram_holds_both_signs():
    gradients = np.array([-1e-6, 1e-6, -0.7, 40, *[0.3] * 200])
    counts = study.histogram(gradients, gradients < 0)
    assert counts["click"][counts.up_to <= 0].sum() == 2 and counts["no click"][counts.gradient >= 0].sum() == 202


@pytest.mark.parametrize(
    ("rows", "clicks", "why"), [(200, 50, "200 of the 1,000 rows"), (1200, 7, "need 20 of each"), (1200, 300, None)]
)
def test_a_log_that_cannot_be_used_is_told_why(tmp_path, rows, clicks, why):
    log = ctrlab.synth(tmp_path / "log.tsv", rows)
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(f"{int(number < clicks)}{line[1:]}" for number, line in enumerate(lines)))
    found = obstacle(Inputs(str(log), tmp_path, rows), seed=0)
    assert why in found if why else not found


@pytest.mark.parametrize(("rows", "party_rows", "used"), [(30, 5000, 5000), (30, 30, 1000), (2000, 5000, 2000)])
def test_synthetic_rows_are_never_too_few_to_score(tmp_path, rows, party_rows, used):
    assert rows_to_train_on(Inputs("", tmp_path, rows), "", party_rows).rows == used
