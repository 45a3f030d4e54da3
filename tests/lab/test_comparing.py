"""Intervals and choices, on made-up timings."""

import itertools
import math
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from ctrlab import UsageError
from ctrlab.lab import measure
from ctrlab.lab.measure import Comparison, Estimate, Ratio, load
from ctrlab.lab.measure.intervals import t_quantile


@pytest.fixture
def work(monkeypatch):
    """Work that takes made-up time."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def spend(seconds, result=0):
        now[0] += seconds
        return result

    return spend


def noisy(rng, rates, rounds=5, noise=0.1):
    spells = rng.lognormal(0, 0.5, rounds)  # which fall on every method of a round
    return Comparison.of({name: rate * spells * rng.lognormal(0, noise, rounds) for name, rate in rates.items()})


@pytest.mark.parametrize(
    ("confidence", "freedom", "printed"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.95, 9, 2.262), (0.99, 4, 4.604), (0.999, 1, 636.6), (0.95, 10**6, 1.960)],
)
def test_quantiles_are_those_of_the_tables(confidence, freedom, printed):
    assert t_quantile(confidence, freedom) == pytest.approx(printed, rel=3e-4)


@pytest.mark.parametrize("rounds", [2, 3, 10])
def test_intervals_hold_the_true_ratio_nineteen_times_in_twenty(rounds):
    rng = np.random.default_rng(rounds)
    held = [noisy(rng, {"a": 1, "b": 3}, rounds).ratio("b", "a").includes(3) for _ in range(500)]
    assert 0.92 < np.mean(held) < 0.98


def test_noise_among_many_equals_seldom_becomes_advice():
    rng = np.random.default_rng(0)
    choices = [noisy(rng, dict.fromkeys(range(8), 1), noise=0.3).choose(0) for _ in range(100)]
    assert sum(not choice.is_default for choice in choices) <= 3


@pytest.mark.parametrize(
    ("other", "busy", "pick", "verdict"),
    [
        ([150, 152, 149], False, "other", "better"),
        ([100, 100, 100], False, "default", "no gain"),
        ([103, 103, 103], False, "default", "no gain"),
        ([50, 52, 49], False, "default", "no gain"),
        ([90, 300, 140], False, "default", "cannot tell"),
        ([150, 0, 149], False, "default", "cannot tell"),
        ([150, 152, 149], True, "default", "cannot tell"),
        ([100, 100, 100], True, "default", "cannot tell"),
        ([900, 910, 905], True, "other", "better"),
    ],
)
def test_a_default_stays_unless_an_interval_supports_another(other, busy, pick, verdict):
    choice = Comparison.of({"default": [100, 100, 100], "other": other}, busy=busy).choose("default")
    assert (choice.pick, choice.verdict, choice.challenger) == (pick, verdict, "other")


def test_the_pick_is_the_cheapest_that_the_best_does_not_beat():
    rates = Comparison.of({2: [10, 10, 10], 4: [15, 15, 15], 8: [30, 31, 30], 16: [31, 30, 31], 32: [9, 9, 9]})
    assert (rates.choose(2).pick, rates.best(), rates.choose(2, [4, 32]).pick) == (8, 16, 4)
    assert rates.choose(8, lower_is_better=True).pick == 32
    assert rates.choose(2, [2]).verdict == "cannot tell"


def test_a_doubt_is_shown_with_the_interval_that_causes_it():
    choice = Comparison.of({"default": [10, 10, 10], "slower": [8, 8, 8], "wild": [3, 7, 14]}).choose("default")
    assert (choice.verdict, choice.challenger) == ("cannot tell", "wild") and choice.gain.includes(1)


def test_one_round_supports_nothing():
    once = Comparison.of({"a": [1], "b": [100]})
    assert once.choose("a").verdict == "cannot tell"
    assert str(once.ratio("b", "a")) == "100× (too few runs for an interval)"
    assert once.table("a")[["low", "high", "ratio_low", "ratio_high"]].isna().all(axis=None)
    assert once.note == "One run of each, which gives no interval."


def test_a_slow_spell_widens_the_rates_and_not_their_ratio():
    spells = Comparison.of({("a", 1): [1, 4], ("b", 2): [3, 12]}, by=["method", "workers"], busy=True)
    row = spells.table(("a", 1)).iloc[1]
    assert (row.method, row.workers, row.repeats) == ("b", 2, 2)
    assert [row.rate, row.ratio, row.ratio_low, row.ratio_high] == pytest.approx([6, 3, 3, 3])
    assert row.high / row.rate == pytest.approx(2**12.706, rel=1e-3)
    assert spells.difference(("b", 2), ("a", 1)).value == 5
    assert spells.note.endswith("2 of the 2 vary by more than a tenth. The machine was busy with other work.")


def test_numbers_read_with_their_intervals():
    assert str(Ratio(2.44, 1.996, 12.3)) == "2.4× (2.0 to 12)"
    assert f"{Ratio(1.03, 0.9, 1840)}" == "1.03× (0.90 to 1,800)"
    assert f"{Estimate(0.012, -0.004, 0.028):+.3f}" == "+0.012 (-0.004 to +0.028)"
    assert measure.mean_of([0.1, math.nan]).includes(0)


def test_quick_methods_are_repeated_and_rounds_fill_the_time(work):
    calls = []

    def method(name, seconds):
        return lambda: calls.append(name) or work(seconds, 10)

    result = measure.compare({"quick": method("q", 1 / 32), "slow": method("s", 1 / 2)}, repeats=2, seconds=2)
    assert "".join(calls) == "qs" + "qqqqs" + "sqqqq" + "qqqqs"
    assert result.table("slow")[["rate", "ratio"]].to_numpy().ravel() == pytest.approx([320, 16, 20, 1])


def test_what_comes_before_a_call_is_off_the_clock(work):
    result = measure.compare({"a": lambda: work(2, 10)}, before_each=lambda: work(1000), warm_up=False)
    assert result.values("a").tolist() == [5, 5, 5]


def test_a_method_may_time_itself(work):
    calls = itertools.count()
    result = measure.compare({"a": lambda: {"wait": 0, "call": next(calls)}}, value="wait")
    assert result.table().to_dict("records") == [
        {"method": "a", "wait": 0, "low": 0, "high": 0, "call": 2, "repeats": 3}
    ]


@pytest.mark.parametrize(
    ("available", "others", "in_kernel", "busy"),
    [(20, 1, 0, False), (20, 3, 0, True), (20, 0, 5, False), (20, 1, 9, True), (0.2, 0.1, 0.1, False)],
)
def test_ticks_and_our_own_writes_are_not_other_work(available, others, in_kernel, busy):
    assert load.Load(available, others, in_kernel).is_busy == busy


@pytest.mark.parametrize(
    ("first_cell", "second_cell", "second_run", "stays_busy"),
    [("a", "a", 1, True), ("a", "b", 2, True), (None, None, 2, True), ("a", "a", 2, False)],
    ids=["later in the cell", "another cell", "under papermill", "the cell run again"],
)
def test_a_busy_experiment_counts_until_its_cell_is_run_again(
    first_cell, second_cell, second_run, stays_busy, monkeypatch
):
    readings = iter([load.Load(), load.Load(10, 5), load.Load(), load.Load(10, 0)])
    monkeypatch.setattr(load, "_totals", lambda: next(readings))
    monkeypatch.setattr(load, "_busy_runs", {})

    def compare_in(cell, run):
        request = {"header": {"msg_id": run}, "metadata": {"cellId": cell} if cell else {}}
        monkeypatch.setattr(load, "notebook_kernel", lambda: SimpleNamespace(get_parent=lambda: request))
        return measure.compare({"a": lambda: 1})

    assert compare_in(first_cell, 1).busy and measure.was_busy()
    assert not compare_in(second_cell, second_run).busy
    assert measure.was_busy() == stays_busy


@pytest.mark.parametrize(("methods", "cause"), [({}, "at least one"), ({"a": lambda: None}, "how many items")])
def test_a_comparison_that_cannot_work_says_why(methods, cause):
    with pytest.raises(UsageError, match=cause):
        measure.compare(methods)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs two processes on one core")
def test_another_process_on_our_core_makes_the_machine_busy():
    program = """
import os, time
from ctrlab.lab import measure
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
with measure.watching():
    time.sleep(1)
print(measure.was_busy())
"""
    spin = "import os\nos.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as other:
        try:
            assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
        finally:
            other.kill()


def test_the_work_of_our_own_children_is_not_anothers(monkeypatch):
    stopped = load.psutil.cpu_times(percpu=True)
    monkeypatch.setattr(load.psutil, "cpu_times", lambda percpu: stopped)
    monkeypatch.setattr(load, "_busy_runs", {})
    with measure.watching() as seen:
        subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
    assert seen.others + seen.others_in_kernel < -0.25
