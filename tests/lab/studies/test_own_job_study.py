"""What 04 and 05 say of the user's own job, on made-up timings. Their own tests run a real one."""

import json

import numpy as np
import pandas as pd
import pytest

from ctrlab.lab.measure import Comparison
from ctrlab.lab.own_job.process import OwnJob
from ctrlab.lab.page import OWN_FAILURE, Page
from ctrlab.lab.studies import own_job as study

BOTH = OwnJob("train:load", "train:step", batch_size=4096, step_ms=10, patience_s=1)
STEADY = np.array([1, 1.001, 0.999, 1])
UNSTEADY = np.array([1, 1.5, 0.7, 1])
FACTS = {"batch_rows": 256, "rows_are_known": True, "restarts": 0, "steps": 10}


def trial(yours, waiting, ours=99 * STEADY, job=BOTH):
    loops = {study.YOURS: (yours, waiting)} if job.loader else {}
    loops |= {study.batches_in("global"): (ours, 0.001), study.NO_LOADING: (np.full(4, 100.0), 0)}
    runs = {name: pd.DataFrame({"rate": rate, "waiting": share} | FACTS) for name, (rate, share) in loops.items()}
    return study.Trial(job, Comparison(runs, by="fed by"), "some rows")


@pytest.mark.parametrize(
    ("found", "verdict", "words"),
    [
        (trial(25 * STEADY, 0.75), "yes", "waits 75% (75% to 75%) of the time, and runs 4.0× (4.0 to 4.0) as fast"),
        (trial(25 * STEADY, 0.75), "yes", "so the change would pay"),
        (trial(50 * STEADY, 0.001), "yes", "waits under 1% of the time"),  # its workers take the step's cores
        (trial(99 * STEADY, 0.4), "no", "so keep your loader"),  # a GPU works while the host waits
        (trial(90 * UNSTEADY, 0.01), "no", "not a bottleneck"),
        (trial(90 * UNSTEADY, 0.2), "cannot tell", "too unsure"),
        (trial(None, 0, job=OwnJob("", "train:step", 256, 10, 1)), "no", "With `ctrlab.Batches` and your step"),
        (trial(25 * STEADY, 0.75, job=OwnJob("train:load", "", 9, 8, 1)), "yes", "a simulated step of 8 ms"),
    ],
)
def test_loading_is_a_bottleneck_only_if_the_loop_is_faster_without_it(found, verdict, words):
    assert found.is_bottleneck == verdict and words in found.finding
    assert found.pace == (256, 10 if found.job.step else 8)
    assert found.table()["ratio"].iloc[0] == 1


def test_after_a_failure_in_any_run_nothing_is_concluded(tmp_path, capsys):
    failed = trial(25 * STEADY, 0.75)
    failure = {"role": "step", "cause": "KeyError", "details": "line 7"}
    failed.loops.runs[study.NO_LOADING]["failure"] = [np.nan, np.nan, np.nan, failure]
    assert failed.failure == failure and failed.pace == (4096, 10)
    assert failed.finding == failed.order_finding == failed.limits == ""

    page = Page("04_prefetch", tmp_path, "some rows")
    study.show(page, failed)
    page.decide("Do.", "None.", "loaders")
    assert capsys.readouterr().err == "Your step (train:step) failed: KeyError\nline 7\n"
    kept = json.loads((tmp_path / "results/04_prefetch.json").read_text())["values"]
    assert kept == {OWN_FAILURE: "Your step (train:step) failed: KeyError"}
