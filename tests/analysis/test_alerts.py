"""A fault gets one alert, where it begins, and a clean log gets none."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from analysis.faulty_logs import KINDS, Log, clean_log, plant

import ctrlab
from ctrlab.analysis.changes import episodes, steadied

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def alerts_of(store, by=None):
    alerts = ctrlab.profile(store, by).alerts[["kind", "column", "period"]].astype(object)
    return [tuple(None if pd.isna(value) else value for value in alert) for alert in alerts.to_numpy()]


def test_clean_logs_of_many_kinds_are_left_in_peace(tmp_path):
    stores = [clean_log(seed).prepare(tmp_path / str(seed)) for seed in range(20)]
    assert sum(bool(alerts_of(store)) for store in stores) <= 1


def test_the_synthetic_logs_cycle_and_churn_are_no_faults(tmp_path):
    store = ctrlab.prepare(ctrlab.synth(tmp_path / "log.tsv", 60_000), tmp_path / "store", split="8:1:1", sync=False)
    assert [alerts_of(store, by) for by in (None, 6, 7, 14, 56)] == [[]] * 5


@pytest.mark.parametrize("seed", range(2 * len(KINDS)))
def test_a_fault_of_any_kind_place_and_size_is_named_once(tmp_path, seed):
    random = np.random.default_rng([2, seed])
    kind = KINDS[seed % len(KINDS)]
    log = clean_log(seed, 30_000, int(random.choice([5, 7, 14])), calm=True)
    column, period = plant(kind, log, random)
    assert alerts_of(log.prepare(tmp_path)) == [(kind, column, period)]


@pytest.mark.parametrize("kind", ["appears", "vanishes", "missing", "unit", "renamed", "repeated_rows"])
def test_a_fault_may_begin_in_the_middle_of_a_period(tmp_path, kind):
    log = clean_log(3, 40_000, 7, calm=True)
    column, day = plant(kind, log, np.random.default_rng(KINDS.index(kind)))
    run = (log.rows["period"] < day).mean() * 16
    ((found_kind, found_column, period),) = alerts_of(log.prepare(tmp_path), 16)
    assert (found_kind, found_column) == (kind, column)
    assert period == int(run) or (period == int(run) + 1 and run % 1 > 0.7)


@pytest.fixture
def week():
    return clean_log(5, 20_000, 7, calm=True)


def test_a_fault_in_the_first_period_begins_there(week, tmp_path):
    week.rows.loc[week.rows["period"] == 0, "price"] *= 100
    week.rows.loc[(week.rows["period"] < 2) & (week.rows.index % 2 == 0), "country"] = None
    assert alerts_of(week.prepare(tmp_path)) == [("unit", "price", 0), ("missing", "country", 0)]


@pytest.mark.parametrize(("default", "days"), [(0, [4, 5, 6]), (999, [3]), (-1, [0])])
def test_a_number_that_is_stuck_at_a_default_has_vanished(week, tmp_path, default, days):
    week.rows.loc[week.rows["period"].isin(days), "visits"] = default
    week.rows["is_weekend"] = (week.rows["period"] >= 5).astype(int)
    week.dense.append("is_weekend")
    assert alerts_of(week.prepare(tmp_path)) == [("vanishes", "visits", days[0])]


def test_a_file_that_was_written_twice_is_no_new_traffic(week, tmp_path):
    rows = week.rows
    week.rows = pd.concat([rows, rows.query("period == 1").assign(period=7), rows.query("period == 4")])
    assert alerts_of(week.prepare(tmp_path)) == [("repeated_rows", None, 4), ("repeated_rows", None, 7)]


def test_rows_that_are_alike_only_once_their_tokens_are_unknown_are_no_copies(week, tmp_path):
    week.rows["user_id"] += np.where(week.rows.index >= 16_000, "-late", "")
    week.dense = []
    week.sparse = ["user_id", "item"]
    week.settings = {"split": "4:1"}
    assert alerts_of(week.prepare(tmp_path)) == [("unknown", "user_id", None)]


def test_a_log_that_repeats_throughout_has_no_leak(week, tmp_path):
    plant("row_id", week, np.random.default_rng(5))
    week.rows = pd.concat([week.rows, week.rows])
    assert alerts_of(week.prepare(tmp_path)) == [("row_id", "serial", None), ("repeated_rows", None, None)]


@pytest.mark.parametrize("settings", [{"buckets": 2**15}, {"split": "8:1:1"}, {"min_count": 2}])
def test_a_row_id_is_known_however_it_is_stored(week, tmp_path, settings):
    week.rows["serial"] = [f"{number:x}" for number in np.random.default_rng(0).integers(2**60, size=len(week.rows))]
    week.sparse.append("serial")
    week.settings = settings
    assert alerts_of(week.prepare(tmp_path)) == [("row_id", "serial", None)]


@pytest.mark.parametrize("settings", [{}, {"split": "4:1"}])
def test_requests_are_unknown_later_with_a_split_or_without(week, tmp_path, settings):
    week.rows["request"] = week.rows.index // 4
    week.sparse.append("request")
    week.settings = settings
    assert alerts_of(week.prepare(tmp_path)) == [("unknown", "request", None)]


def test_what_befalls_every_column_is_one_alert(week, tmp_path):
    week.rows.loc[(week.rows["period"] == 3) & (week.rows.index % 2 == 0), week.dense + week.sparse] = None
    assert alerts_of(week.prepare(tmp_path)) == [("missing", None, 3)]


def test_one_class_is_said_once(week, tmp_path):
    week.rows["click"] = 0
    found = ctrlab.profile(week.prepare(tmp_path))
    assert found.alerts["message"].tolist() == ["No row is a click, so there is nothing to learn. Check the label."]
    assert found.columns["auc"].isna().all()


def test_a_day_without_a_file_is_a_gap(week, tmp_path):
    week.rows["period"] += 20260301
    week.rows = week.rows.query("period != 20260304")
    (alert,) = ctrlab.profile(week.prepare(tmp_path)).alerts.itertuples()
    assert (alert.kind, alert.period) == ("gap", 3) and "no rows for 2026-03-04" in alert.message


def test_the_last_of_files_cut_by_size_may_be_short(week, tmp_path):
    week.rows["period"] = week.rows.index // 3200
    assert alerts_of(week.prepare(tmp_path)) == []


def test_a_day_encoded_with_an_old_vocabulary_is_all_held_out(week, tmp_path):
    old = week.prepare(tmp_path / "old")
    day = Log(
        week.rows.query("period == 6").assign(item=lambda rows: "x" + rows["item"]),
        week.dense,
        week.sparse,
        {"vocab": old},
    )
    store = day.prepare(tmp_path / "new")
    assert alerts_of(store) == [("unknown", "item", None)]
    assert ctrlab.profile(store).columns["unknown"].dropna().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("name", "old", "new", "is_quoted"),
    [("device", "ios", "iOS", True), ("user_id", "ann", "Ann", False), ("device", "7f3a9c01", "7F3A9C01", False)],
)
def test_only_a_common_category_is_quoted(week, tmp_path, name, old, new, is_quoted):
    week.rows[name] = week.rows["device"].replace("ios", old)
    week.rows.loc[(week.rows["period"] >= 4) & (week.rows[name] == old), name] = new
    week.sparse = [name, "item"]
    (message,) = ctrlab.profile(week.prepare(tmp_path)).alerts["message"]
    assert (old in message, new in message) == (is_quoted, is_quoted) and str(tmp_path) not in message


@pytest.mark.parametrize("successions", [{"c3": (4, "c19")}, {"c3": (2, "spring"), "c5": (5, "summer")}])
def test_a_campaign_that_follows_another_is_no_renaming(week, tmp_path, successions):
    campaign = "c" + pd.Series(week.rows.index % 10).astype(str)
    for old, (period, new) in successions.items():
        campaign[(campaign == old) & (week.rows["period"] >= period)] = new
    week.rows["campaign"] = campaign
    week.sparse.append("campaign")
    assert alerts_of(week.prepare(tmp_path)) == []


@pytest.mark.parametrize(("new", "is_serious"), [("c7", False), ("C0", True)])
def test_a_large_campaign_that_is_replaced_is_only_noted(week, tmp_path, new, is_serious):
    week.rows["device"] = "c" + pd.Series(week.rows.index % 3).astype(str)
    week.rows.loc[(week.rows["device"] == "c0") & (week.rows["period"] >= 4), "device"] = new
    (alert,) = ctrlab.profile(week.prepare(tmp_path)).alerts.itertuples()
    assert (alert.kind, alert.period, alert.serious) == ("renamed", 4, is_serious)


def test_users_who_seldom_return_are_all_new_at_first(week, tmp_path):
    week.rows["user_id"] = np.random.default_rng(0).integers(len(week.rows), size=len(week.rows))
    week.rows["period"] = np.where(week.rows.index < 400, 0, week.rows["period"] + 1)
    assert "renamed" not in ctrlab.profile(week.prepare(tmp_path)).alerts["kind"].tolist()


def found_in(shares, rows, random, least=0.03):
    found = episodes(*steadied(random.binomial(rows, shares), np.full(len(shares), rows)), least)
    return [(episode.start, episode.stop) for episode in found]


def test_trends_cycles_and_overdispersion_seldom_pass_for_jumps():
    random = np.random.default_rng(0)
    alarms = 0
    for _ in range(500):
        time = np.arange(random.choice([5, 7, 14, 24, 72, 168]))
        cycle = np.sin(2 * np.pi * (time / 24 + random.random())) * (len(time) >= 24)
        parts = np.array([cycle, time / len(time), random.normal(0, 0.2, len(time))])
        shares = 0.1 * np.exp(0.3 * random.random(3) @ parts)
        alarms += bool(found_in(shares, int(10 ** random.uniform(2, 7)), random))
    assert alarms <= 10


def test_a_small_jump_shows_through_a_large_cycle():
    shares = np.tile([0.1, 0.1, 0.1, 0.1, 0.1, 0.2, 0.2], 6)
    random = np.random.default_rng(0)
    assert found_in(shares, 10**6, random) == found_in(shares[:16], 10**6, random) == []
    shares[23:25] *= 1.3
    assert found_in(shares, 10**6, random) == [(23, 25)]


def test_periods_too_small_to_show_a_jump_are_pooled():
    shares = np.repeat([0.1, 0.12], [100, 68])
    found = [found_in(shares, 2000, np.random.default_rng(seed)) for seed in range(20)]
    assert sum(len(each) == 1 and abs(each[0][0] - 100) <= 3 and each[0][1] >= 165 for each in found) >= 18


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ctrlab.DataWarning")
def test_each_fault_of_the_ads_week_is_named_and_nothing_else(samples, tmp_path):
    subprocess.run([sys.executable, samples / "events/ads_log.py", tmp_path], check=True, capture_output=True)
    roles = {
        "label": ["click", "conversion"],
        "time": "ts",
        "weight": "weight",
        "keep": ["impression_id"],
        "dense": ["price", "dwell_ms"],
        "sparse": ["user_id", "item_id", "campaign_id", "country", "device", "placement", "position"],
        "lists": {"tags": {}, "history": {"vocab": "item_id"}},
        "bins": {"price": 32},
    }
    store = ctrlab.prepare(tmp_path / "parquet", tmp_path / "store", sync=False, **roles)
    assert alerts_of(store) == [
        ("leak", "dwell_ms", None),
        ("appears", "placement", 2),
        ("renamed", "device", 5),
        ("missing", "price", 4),
        ("repeated_rows", None, 3),
        ("click_rate", None, 5),
    ]
    assert [alert[:2] for alert in alerts_of(store, "hour")] == [alert[:2] for alert in alerts_of(store)]


@pytest.mark.parametrize(
    ("log", "expected"),
    [("kaggle_33k.tsv", []), ("kaggle_test_2k.tsv", []), ("terabyte_day0_10k.tsv", []), ("avazu_10k.csv", ["hour"])],
)
def test_real_logs_have_at_most_a_constant_column(samples, tmp_path, log, expected):
    store = ctrlab.prepare(samples / "clicklogs" / log, tmp_path, sync=False)
    assert alerts_of(store) == [("constant", name, None) for name in expected]
