"""Notebook 06's advice, on made-up timings. The notebook itself runs in tests/hashmap."""

import pandas as pd
import pytest

from ctrlab.baselines.hashmaps import Bench
from ctrlab.hashmap import cpu_kernels
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison
from ctrlab.lab.studies import hash_maps as study
from ctrlab.lab.studies import hash_maps_runs as runs

LEVEL = [10, 10.1, 9.9, 10]
ERRATIC = [6, 30, 9, 20]  # higher on average, but not surely
HIGH = [50, 51, 49, 50]
LOW = [2, 2.1, 1.9, 2]


@pytest.mark.parametrize(
    ("inserts", "finds", "advice"),
    [
        (HIGH, HIGH, "So use it"),
        (LOW, LOW, "stay with pandas"),
        (HIGH, LEVEL, "cannot tell"),
        (HIGH, LOW, "cannot tell"),
        (ERRATIC, ERRATIC, "cannot tell"),
        (HIGH[:1], HIGH[:1], "cannot tell"),
    ],
)
def test_the_map_is_advised_only_if_it_clearly_wins_both(inserts, finds, advice):
    theirs = LEVEL[: len(inserts)]
    rates = {"ctrlab": {"insert": inserts, "find": finds}, "pandas": {"insert": theirs, "find": theirs}}
    sentence = study.race_advice(Comparison({name: pd.DataFrame(run) for name, run in rates.items()}, "find"), 2000)
    assert advice in sentence and "2,000 synthetic keys" in sentence


@pytest.mark.parametrize(
    ("growing_ms", "advice"),
    [
        (HIGH, "Size a map at the start"),
        (LEVEL, "pauses no longer"),
        (LOW, "pauses no longer"),
        (ERRATIC, "cannot tell"),
    ],
)
def test_sizing_is_advised_only_if_it_shortens_the_pause(growing_ms, advice):
    assert advice in study.growth_advice(Comparison.of({"growing": growing_ms, "sized at the start": LEVEL}))


@pytest.mark.parametrize(("ours", "is_tie"), [(LEVEL, True), (ERRATIC, True), (HIGH, False), (LOW, False)])
def test_a_tie_is_called_one(ours, is_tie):
    race = Comparison.of({"ctrlab": ours, "pandas factorize": LEVEL})
    assert ("cannot tell from a tie" in study.numbering_finding(race, "CPU")) == is_tie


def test_curves_are_averaged_point_by_point():
    rounds = pd.DataFrame([{"curve": pd.Series(ms, [0.3, 0.6])} for ms in ([1, 10], [4, 10])])
    table = study.curves(Comparison({"a": rounds}), "curve", "load", "ms")
    assert table[["method", "load"]].values.tolist() == [["a", 0.3], ["a", 0.6]]
    assert table["ms"].tolist() == pytest.approx([2, 10]) and table["low"][0] < 1 < 4 < table["high"][0]


def test_the_kernel_for_repeated_keys_runs_before_wide_values_are_timed(monkeypatch):
    calls = []
    kernel = cpu_kernels.set_aside
    monkeypatch.setattr(cpu_kernels, "set_aside", lambda *arguments: calls.append(kernel(*arguments)))
    runs.wide_workload(Bench("cpu"), 20_000, seed=0)
    assert calls


def test_an_empty_field_is_no_token_and_a_few_tokens_are_not_timed(tmp_path):
    (tmp_path / "log.csv").write_text("click,site,ad\n1,a,a\n0,,b\n1,a,\n")
    inputs = Inputs(str(tmp_path / "log.csv"), tmp_path, 100, layout={"label": "click", "sparse": ["site", "ad"]})
    assert pd.factorize(runs.token_keys(inputs.whole, 3))[0].tolist() == [0, 1, 2, 0]
    assert runs.rows_to_number(inputs).description == "100 synthetic rows"
