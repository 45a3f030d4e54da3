"""Notebook 05: its advice on made-up timings and scores, and one real run. No test depends on how fast anything ran."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrlab
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison, Estimate
from ctrlab.lab.report.code import advised_code, view_code
from ctrlab.lab.studies import shuffle as study
from ctrlab.lab.studies import shuffle_figures as draw
from ctrlab.lab.studies.shuffle_training import AS_IT_IS, SORTED, Outcome, choose_task

FITS = study.Plan(store_bytes=160_000_000, rows=1_000_000, memory_bytes=320_000_000)
TOO_LARGE = study.Plan(store_bytes=160_000_000, rows=1_000_000, memory_bytes=319_000_000)
STEADY = np.array([100, 101, 99, 100, 100.5])


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(study, "thread_count", lambda: 2)


def advice(one_thread=STEADY, plan=FITS, disk_rate=None, demand=10, busy=False):
    supplied = Comparison.of({1: one_thread, 2: STEADY[::-1]}, by="threads", busy=busy)
    return study.Advice(plan, supplied, disk_rate, demand)


@pytest.mark.parametrize(
    ("one_thread", "busy", "threads", "verdict"),
    [
        (STEADY, False, 2, "no gain"),
        ([60, 250, 90, 180, 130], False, 2, "cannot tell"),
        (1.5 * STEADY, True, 2, "cannot tell"),
        (1.5 * STEADY, False, 1, "better"),
    ],
)
def test_threads_leave_their_default_only_for_a_clear_gain(one_thread, busy, threads, verdict):
    found = advice(one_thread, busy=busy)
    assert (found.values()["threads"], found.values()["verdict_threads"]) == (threads, verdict)
    assert ("threads=" in found.code(Path("prepared"), 256)) == (verdict == "better")
    assert ("threads=1" in found.decision(False, False)) == (verdict == "better")


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({"demand": 10}, "so it is not the bottleneck"),
        ({"demand": 100}, "cannot tell whether it is the bottleneck"),
        ({"demand": 1000}, "so it is the bottleneck"),
        ({"demand": 1000, "busy": True}, "cannot tell whether it is the bottleneck"),
        ({"plan": TOO_LARGE}, "cannot tell whether it is the bottleneck"),
        ({"plan": TOO_LARGE, "disk_rate": Estimate(5, 4, 6)}, "so it is the bottleneck"),
        ({"plan": FITS, "disk_rate": Estimate(5, 4, 6)}, "so it is not the bottleneck"),
    ],
)
def test_whether_the_loader_is_the_bottleneck(settings, ending):
    assert ending in advice(**settings).decision(False, False)


def test_the_order_follows_from_the_size():
    assert FITS.settings == {"shuffle": "global"}
    assert TOO_LARGE.settings == {"shuffle": "block", "buffer_size": 100_000}


def test_synthetic_figures_are_not_called_the_logs():
    assert "your log" not in advice().decision(True, True)
    assert "your log's store" in advice().decision(False, True) and "on synthetic rows" in advice().decision(
        False, True
    )


def test_a_trace_shows_what_a_buffer_holds():
    def swapped(source):
        for first in source:
            yield next(source)
            yield first

    trace = study.trace_buffer(swapped, range(4))
    assert trace.to_numpy().tolist() == [["0 1", 1, "0"], ["", 0, ""], ["2 3", 3, "2"], ["", 2, ""]]


def outcome(skill, file_order_skill, rows=4000, seeds=4):
    """A model's logit is its skill times the label's sign, plus noise."""
    chance = np.random.default_rng(0)
    labels = (np.arange(rows) % 2).astype(np.float32)
    noise = chance.normal(size=rows)
    predictions = {}
    for log in (AS_IT_IS, SORTED):
        for order in study.ORDERS:
            own_noise = chance.normal(0, 0.3, rows) if order == "file order" else 0
            logits = (file_order_skill if order == "file order" else skill) * (2 * labels - 1) + noise + own_noise
            predictions[log, order] = [1 / (1 + np.exp(-logits))] * seeds
    return Outcome("some rows", labels, predictions, [])


@pytest.mark.parametrize(
    ("found", "verdict", "words"),
    [
        (outcome(0.5, 0.2), "worse", "shuffling helps"),
        (outcome(0.5, 0.8), "better", "try file order"),
        (outcome(0.5, 0.45, rows=14), "cannot tell", "cannot tell"),  # the seeds agree, but there are 7 clicks
        (outcome(0.5, 0.2, seeds=1), "cannot tell", "too few runs"),
        (outcome(9, 5), "cannot tell", "leak the label"),
        (outcome(-0.3, 0), "cannot tell", "learnt too little"),
        (outcome(0, 0.8), "better", "try file order"),  # only file order beats guessing
    ],
)
def test_what_the_scores_support(found, verdict, words):
    assert found.verdict(AS_IT_IS, "file order") == verdict and words in found.conclusion
    assert ("may be chance" in found.findings(AS_IT_IS)) != bool(found.flaw)
    assert found.verdict(AS_IT_IS, "block") == "cannot tell"  # a tie
    assert ("file order scored" in draw.training(found).get_suptitle()) == (verdict != "cannot tell")


def task_on(folder, clicks, **columns):
    pd.DataFrame({"label": clicks, **columns}).to_csv(folder / "log.csv", index=False)
    sparse = [name for name, values in columns.items() if values.dtype.kind == "U"]
    layout = {"label": "label", "sparse": sparse, "dense": [name for name in columns if name not in sparse]}
    return choose_task(Inputs(str(folder / "log.csv"), folder, 2000, layout=layout), 2000)


CLICKS = np.random.default_rng(0).integers(2, size=2000)
HONEST = {"site": np.array(list("abcde") * 400), "price": np.random.default_rng(1).normal(CLICKS / 2)}


def test_leaking_columns_are_named_and_left_out(tmp_path):
    leaks = {
        "dwell": np.where(CLICKS, 3.5, np.nan),
        "skipped": 1 - CLICKS,
        "订单": np.where(CLICKS, np.arange(2000).astype(str), ""),
    }
    task = task_on(tmp_path, CLICKS, **HONEST, **leaks)
    assert set(task.leaks) == set(leaks) and task.columns == ["price", "site"] and task.data == "log.csv (2,000 rows)"
    assert all(f"`{name}`" in task.introduction for name in leaks)


@pytest.mark.parametrize(
    ("clicks", "columns", "why"),
    [((np.arange(2000) < 7).astype(int), HONEST, "too few clicks"), (CLICKS, {"paid": CLICKS}, "no column")],
)
def test_synthetic_rows_stand_in_for_a_log_that_cannot_teach(tmp_path, clicks, columns, why):
    task = task_on(tmp_path, clicks, **columns)
    assert task.data == "2,000 synthetic rows" and why in task.introduction


def test_the_notebook_on_a_small_unlabelled_log_beyond_memory(rerun_notebook, tmp_path, monkeypatch):
    log = ctrlab.synth(tmp_path / "it's mine.tsv", 200)
    log.write_text("".join(line.partition("\t")[2] for line in log.read_text().splitlines(keepends=True)))
    (tmp_path / "job.py").write_text("def step(batch):\n    assert batch.label is None")
    results = rerun_notebook("05_shuffle", data=log, out=tmp_path, memory_gib=1e-6, step="job:step", job_s=0.01)
    tables = {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}
    values = results["values"]
    assert values["theory_gap"] < 0.1
    mixing = tables["trade_off"].query("source == 'store' and cache == 'warm'").set_index("order").mixing
    assert mixing["file order"] == 0 < mixing["reservoir"] < 0.3
    assert mixing[["block", "global"]].tolist() == pytest.approx([1, 1], abs=0.05)
    reads = tables["rereading"].set_index("order").times_read
    assert reads["file order"] == 1 and reads["global"] == pytest.approx(25 * 0.9, rel=0.05)
    losses = tables["runs"].groupby(["log", "order"]).logloss
    assert losses.size().tolist() == [2] * 8
    assert losses.min()[SORTED, "reservoir"] > losses.max()[SORTED, "global"]

    assert (values["shuffle"], values["fits_in_memory"], values["verdict_threads"]) == ("block", False, "cannot tell")
    assert "Timed on synthetic rows" in results["decision"] and "On 3,000 synthetic rows" in results["decision"]
    assert str(tmp_path) not in str(results)
    monkeypatch.chdir(tmp_path)
    pasted = {}
    exec(results["code"], pasted)
    assert pasted["batches"].shuffle == "block" and sorted(pasted["batch"].row.tolist()) == list(range(200))
    (tmp_path / "plan.yaml").write_text("split: 4:1")
    exec(advised_code([log.name], tmp_path, view_code({}, True), results["code"]), pasted)  # as on the front page
    assert pasted["batches"].shuffle == "block" and sorted(pasted["batch"].row.tolist()) == list(range(160))

    assert tables["own_job"]["fed by"][0] == "ctrlab: Batches, block" and len(tables["own_job"]) == 5
    assert "In the advised order, a loop with your step waits" in results["decision"]
