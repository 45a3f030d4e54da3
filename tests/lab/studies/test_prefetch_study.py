"""Notebook 04: its advice on made-up timings, and one real run. No test depends on how fast anything ran."""

import sys

import numpy as np
import pandas as pd
import pytest

from ctrlab.errors import UsageError
from ctrlab.lab.measure import Comparison
from ctrlab.lab.studies import prefetch as study
from ctrlab.lab.studies import prefetch_figures as draw
from ctrlab.lab.studies.prefetch import MAP_STYLE, MENDED, ON_TEXT, OUR_MAP_STYLE, Setting

KNOBS = [(0, 0), (2, 2), (2, 4), (2, 8), (2, 16), (4, 2)]


def made_up(means, noise, seed=0, busy=False):
    chance = np.random.default_rng(seed)
    runs = {setting: mean * chance.lognormal(0, noise, 6) for setting, mean in means.items()}
    return Comparison.of(runs, by=Setting._fields, busy=busy)


def advice(map_style=(1,) * 6, mended=1, text=60, stalls=(1, 1, 1, 1), demand=10, noise=0.005, **how):
    means = {Setting(MAP_STYLE, *knobs): rate for knobs, rate in zip(KNOBS, map_style, strict=True)}
    means |= {Setting(MENDED, *knobs): mended for knobs in KNOBS}
    means |= {Setting(study.AS_WRITTEN): 0.2, Setting(ON_TEXT): text, Setting(study.ON_STORE): 500}
    stalling = {Setting(OUR_MAP_STYLE, 2, depth): rate for depth, rate in zip((2, 4, 8, 16), stalls, strict=True)}
    return study.Advice(made_up(means, noise, **how), made_up(stalling, noise, **how), demand)


def test_ties_keep_the_defaults():
    tied = advice()
    assert {name: value for name, value in tied.values().items() if name.startswith("advice")} == {
        "advice_workers": 0,
        "advice_prefetch_factor": 2,
        "advice_reservoir_workers": 0,
        "advice_reservoir_prefetch_factor": 2,
        "advice_stalling_prefetch_factor": 2,
    }
    assert tied.values()["verdict_faster_recipe"] == "cannot tell"
    assert "a deeper queue does not help" in tied.decision("rows") and "raise it" not in tied.decision("rows")


def test_workers_that_slow_the_loader_are_reported_as_slower():
    slowed = advice(map_style=(1, 0.6, 0.6, 0.6, 0.6, 0.5))
    assert (slowed.values()["advice_workers"], slowed.values()["verdict_workers"]) == (0, "no gain")
    assert "With 2 workers, the map-style recipe runs at 0.60×" in slowed.decision("rows")
    assert "adding workers gives 0.60×" in draw.knobs(slowed.race).get_suptitle()


@pytest.mark.parametrize(("rates", "depth"), [((1, 1.5, 1.3, 1.2), 4), ((1, 1.2, 1.5, 1.5), 8), ((1, 1, 1, 1.5), 16)])
def test_the_advised_depth_is_the_shallowest_of_the_best(rates, depth):
    found = advice(stalls=rates)
    assert found.values()["advice_stalling_prefetch_factor"] == depth
    assert f"raise it to {depth} if your source stalls." in found.decision("rows")


@pytest.mark.parametrize("gain", [0.9, 1, 1.05, 1.1, 1.3])
def test_noisy_runs_never_give_opposed_advice(gain):
    races = [advice(map_style=(1, 1, gain, gain, gain, 1), noise=0.1, seed=seed).race for seed in range(5)]
    assert not {"better", "no gain"} <= {study.choose_depth(race, MAP_STYLE).verdict for race in races}


def test_a_busy_machine_gives_no_advice_on_a_small_gain():
    busy = advice(map_style=(1, 1.5, 1.5, 1.5, 1.5, 1.5), busy=True)
    assert busy.values()["advice_workers"] == 0
    assert "on a busy machine that cannot tell whether workers help" in busy.decision("rows")
    assert busy.values()["verdict_plain_keeps_up"] == "cannot tell"


@pytest.mark.parametrize(("mended", "faster"), [(0.5, "map-style"), (2, "reservoir")])
def test_either_recipe_can_win(mended, faster):
    assert advice(mended=mended).values()["verdict_faster_recipe"] == faster


def test_changing_the_loader_is_advised_only_if_it_wins_and_the_model_waits():
    assert "60× (" in advice().decision("rows") and "so change the loader" in advice().decision("rows")
    assert "no reason to change" in advice(text=0.5).decision("rows")
    assert "you need not change" in advice(demand=0.5).decision("rows")


def test_waiting_stays_within_the_whole_time():
    table = study.waiting(advice().race, demand=10)
    assert table.waiting.tolist() == pytest.approx([90, 90, 0, 0], abs=0.2)
    assert (table.low <= table.waiting).all() and (table.waiting <= table.high).all()
    assert draw.waiting(table, 10).axes[0].get_xlim() == (0, 100)


def test_a_wide_interval_does_not_flatten_the_figure_of_settings():
    race = advice().race
    wild = Comparison.of({setting: [1, 4] for setting in race.runs}, by=Setting._fields)
    assert draw.knobs(wild).axes[0].get_ylim() == pytest.approx((0, 4))


def test_a_sweep_always_has_torchs_defaults():
    assert [setting[1:3] for setting in study.sweep(MAP_STYLE, [0], [8])] == [(0, 0), (2, 2), (2, 8)]
    with pytest.raises(UsageError, match="prefetch_factors"):
        study.sweep(MAP_STYLE, [2], [0])


JOB = """
import time
import numpy as np

def load():
    while True:
        time.sleep(0.002)
        yield {"ids": np.zeros((512, 3))}
"""


def test_the_notebook(rerun_notebook, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    results = rerun_notebook("04_prefetch", out=tmp_path, loader="job.py:load")
    tables = {name: pd.DataFrame(rows) for name, rows in results["tables"].items()}
    values = results["values"]
    assert values["rows_checked"] == 6000 and results["decision"].startswith("On 6,000 synthetic rows")
    assert values["own_job_finding"].startswith("With your loader and a simulated step of 1 ms")
    assert values["own_job_finding"] in results["decision"] and tables["own_job"].waiting_percent[0] > 0
    assert {value for name, value in values.items() if name.startswith("verdict")} == {"cannot tell"}  # of one run
    grid = tables["workers"].set_index("loader")
    assert grid.loc[MAP_STYLE, ["workers", "prefetch_factor"]].to_numpy().tolist() == [[0, 0], [2, 2], [2, 8]]

    rates = tables["loaders"].set_index("method").rate
    on_text = rates[ON_TEXT] / grid.rate[MENDED].max()
    assert tables["speedups"].ratio[0] == pytest.approx(on_text)
    assert tables["loaders"].set_index("method").ratio[ON_TEXT] == pytest.approx(on_text)
    assert tables["speedups"].ratio[1] == pytest.approx(rates[ON_TEXT] / grid.rate[study.AS_WRITTEN])
    assert tables["speedups"].batch.tolist() == [256] * 5 + [512]
    mending = tables["tuning"].set_index("change").ratio["mending"]
    assert mending == pytest.approx(grid.rate[MENDED].iloc[0] / grid.rate[study.AS_WRITTEN])
    waiting = tables["waiting"].waiting[0]
    assert waiting == pytest.approx(max(0, 100 * (1 - grid.rate[MAP_STYLE].max() / 512_000)))
    if sys.platform == "linux":
        assert tables["memory"].memory_mib.notna().all()
    assert ("pinned" in tables) != any("pinned memory" in skipped for skipped in results["skipped"])
