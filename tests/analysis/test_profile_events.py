"""The profile of logs with times, lists, weights and several labels, and of views: its figures and its alerts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis.test_alerts import alerts_of
from analysis.timed_logs import KINDS, MONDAY, plant, timed_log
from sklearn.metrics import roc_auc_score

import ctrlab
from ctrlab.analysis import counting
from ctrlab.analysis.gaps import find_gaps, joined_gaps
from ctrlab.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EVERY_ROLE = {"weight": "weight", "label": ["click", "shared"], "keep": ["id"], "bins": {"price": 8}}
WEEK = timed_log(0, 7000, 7, calm=True)


def week(rows=WEEK.rows, **settings):
    return replace(WEEK, rows=rows.copy(), dense=[*WEEK.dense], sparse=[*WEEK.sparse], settings=settings)


def messages_of(store, by=None):
    return ctrlab.profile(store, by).alerts["message"].tolist()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    log = week(WEEK.rows.sample(3000, random_state=0), split={"val": "2026-03-07"}, min_count=2, **EVERY_ROLE)
    return log.prepare(tmp_path_factory.mktemp("week"))


@pytest.fixture(scope="module")
def plain_week(tmp_path_factory):
    return week().prepare(tmp_path_factory.mktemp("plain"))


def as_frame(store):
    batch = store[:]
    lists = {name: each.tolist() for name, each in batch.lists.items()}
    times = pd.to_datetime(batch.time, unit="us", utc=True)
    return pd.DataFrame({"ts": times, "click": batch.label[:, 0], "weight": batch.weight, **lists}, batch.row)


VIEWS = {
    "whole": lambda store: store,
    "downsampled": lambda store: store.between("2026-03-03 07:30").downsample(0.5),
    "joined": lambda store: ctrlab.concat([store.between("2026-03-06"), store.between(None, "2026-03-04").sample(500)]),
}


@pytest.mark.parametrize(("view", "by"), [("whole", None), ("downsampled", "hour"), ("joined", "day")])
def test_periods_are_as_pandas_finds_them(store, view, by):
    chosen = VIEWS[view](store)
    found = ctrlab.profile(chosen, by)
    periods = found.periods.query("column == 'history'")
    assert found.by == (by or "day")

    seen = set()
    expected = []
    for start, rows in as_frame(chosen).groupby(pd.Grouper(key="ts", freq="h" if by == "hour" else "D")):
        lengths = rows["history"].map(len).astype(float)
        tokens = {item for items in rows["history"] for item in items} - {1}
        rate = np.average(rows["click"], weights=rows["weight"]) if len(rows) else np.nan
        figures = [len(rows), rows["click"].sum(), rows["weight"].sum(), rate, (lengths == 0).mean()]
        expected.append([start, *figures, lengths[lengths > 0].mean(), len(tokens), len(tokens - seen)])
        seen |= tokens
    expected = pd.DataFrame(expected)
    assert periods["start"].tolist() == expected.pop(0).tolist()
    assert periods["name"].iloc[0] == ("2026-03-03 07:00" if by == "hour" else "2026-03-02")
    figures = ["rows", "clicks", "weight", "click_rate", "missing", "length", "distinct", "new"]
    np.testing.assert_allclose(periods[figures].astype(float), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["tags", "history"])
def test_a_list_is_as_pandas_finds_it(store, name):
    rows = as_frame(store)
    items = rows.explode(name).astype({name: float}).fillna({name: 0})
    is_held_out = items["ts"] >= "2026-03-07"
    prior = rows.loc[rows["ts"] < "2026-03-07", "click"].mean()
    sums = items[~is_held_out].groupby(name)["click"].agg(["sum", "size"])
    held_out = items[is_held_out]
    scores = held_out[name].map((sums["sum"] + 10 * prior) / (sums["size"] + 10)).fillna(prior).groupby(level=0).mean()
    lengths = rows[name].map(len)
    expected = {
        "missing": (lengths == 0).mean(),
        "distinct": items[name][items[name] > 1].nunique(),
        "unknown": (held_out[name] == 1).sum() / (held_out[name] > 0).sum(),
        "auc": roc_auc_score(rows["click"][scores.index], scores),
        "length": lengths[lengths > 0].mean(),
    }
    columns = ctrlab.profile(store).columns
    assert columns.loc[name, list(expected)].to_dict() == pytest.approx(expected, abs=1e-3)
    assert columns["role"].tolist() == ["dense", "sparse", "sparse", "sparse", "bin", "list", "list"]


def test_neither_threads_nor_blocks_change_a_profile(store, monkeypatch):
    alone = ctrlab.profile(store, threads=1)
    monkeypatch.setattr(counting, "_block_rows", lambda _: 176)
    together = ctrlab.profile(store, threads=3)
    for table in ("columns", "periods", "alerts"):
        pd.testing.assert_frame_equal(getattr(alone, table), getattr(together, table), check_exact=True)


def test_the_default_period_suits_the_rows(store, capsys):
    views = [store, store.between("2026-03-08"), store.between("2026-03-08 22:00"), store.plain(), store.sample(1)]
    assert [ctrlab.profile(view).by for view in views] == ["day", "hour", 1, 1, 1]
    assert main(["profile", str(store.path), "--by", "hour"]) == 0
    assert "hour by hour" in capsys.readouterr().out
    with pytest.raises(ctrlab.UsageError, match="no rows to profile"):
        ctrlab.profile(store.between("2030-01-01"))


def test_too_many_hours_are_refused(tmp_path):
    rows = WEEK.rows[:500].assign(ts=MONDAY + pd.to_timedelta(np.arange(500), "D"))
    years = week(rows).prepare(tmp_path)
    with pytest.raises(ctrlab.UsageError, match=r"11,977 hours from 2026-03-02 .* Leave out --by"):
        ctrlab.profile(years, "hour")
    assert alerts_of(years) == []


# Alerts


def test_clean_logs_of_many_kinds_are_left_in_peace(tmp_path):
    stores = [timed_log(seed, [2000, 6000, 12_000][seed % 7 % 3]).prepare(tmp_path / str(seed)) for seed in range(20)]
    assert sum(bool(alerts_of(store, "day") + alerts_of(store, "hour")) for store in stores) <= 1


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_a_fault_of_any_kind_place_and_size_is_named_once(tmp_path, seed):
    log = timed_log(seed, 15_000, 5, calm=True)
    kind, column, day = plant(KINDS[seed], log, np.random.default_rng([4, seed]))
    store = log.prepare(tmp_path)
    assert alerts_of(store) == [(kind, column, day)]
    ((found_kind, found_column, hour),) = alerts_of(store, "hour")
    assert (found_kind, found_column) == (kind, column)
    assert hour is None if day is None else -4 <= hour - 24 * day < 24


def without(store, start, end):
    return ctrlab.concat([store.between(None, start), store.between(end)])


@pytest.mark.parametrize(
    ("start", "end", "when"),
    [
        ("2026-03-04", "2026-03-05", "on 2026-03-04,"),
        ("2026-03-04 09:00", "2026-03-04 12:00", "from 2026-03-04 09:00 to 12:00 UTC"),
        ("2026-03-04 03:00", "2026-03-06 20:00", "from 2026-03-04 03:00 to 2026-03-06 20:00 UTC"),
    ],
)
def test_a_gap_is_named_by_its_hours_and_is_no_fall_in_volume(plain_week, start, end, when):
    for by in ("day", "hour"):
        (message,) = messages_of(without(plain_week, start, end), by)
        assert f"no rows {when}" in message


def test_a_log_may_begin_and_end_in_the_middle_of_a_day(plain_week):
    view = plain_week.between("2026-03-02 20:40", "2026-03-08 03:10")
    assert alerts_of(view, "day") == alerts_of(view, "hour") == []


def test_times_that_are_only_dates_have_gaps_of_days(tmp_path):
    rows = WEEK.rows.query("period != 2")
    (message,) = messages_of(week(rows.assign(ts=rows["ts"].dt.floor("D"))).prepare(tmp_path))
    assert "no rows on 2026-03-04," in message


def test_a_log_that_rests_at_night_and_at_weekends_has_no_gaps():
    hours = np.arange(3 * 168)
    rows = np.random.default_rng(0).poisson(200, len(hours)) * (hours % 24 // 8 == 1) * (hours // 24 % 7 < 5)
    rows[24 * 9 + 10 : 24 * 9 + 12] = 0
    assert [(gap.start + 8, gap.stop + 8) for gap in find_gaps(np.trim_zeros(rows))] == [(24 * 9 + 10, 24 * 9 + 12)]


def test_hours_that_are_empty_by_chance_are_no_gaps():
    random = np.random.default_rng(0)
    logs = [burst * random.poisson(bursts, 336) for burst in (1, 5, 20) for bursts in (0.2, 1, 3, 6) for _ in range(5)]
    assert sum(bool(find_gaps(np.trim_zeros(rows))) for rows in logs) <= 1


@pytest.mark.parametrize(("days", "expected"), [([5, 6], []), ([2, 3], [("volume", None, 2)])])
def test_only_a_weekend_may_have_a_third_of_the_rows(plain_week, days, expected):
    view = plain_week.where(~WEEK.rows["period"].isin(days) | (WEEK.rows.index % 3 == 0))
    assert alerts_of(view) == expected


def test_stray_times_are_one_period_and_one_alert(tmp_path):
    log = week()
    log.rows.loc[[5, 3000], "ts"] = pd.Timestamp(0)
    log.rows.loc[70, "ts"] = pd.Timestamp("2099-01-01")
    store = log.prepare(tmp_path)
    found = ctrlab.profile(store)
    assert found.periods["name"].iloc[[0, -1]].tolist() == ["before 2026-03-02", "after 2026-03-08"]
    assert alerts_of(store) == [("stray_times", None, 0), ("stray_times", None, 8)]
    assert alerts_of(store, "hour") == [("stray_times", None, 0), ("stray_times", None, 169)]
    assert "2 rows" in found.alerts["message"][0] and "1970-01-01" in found.alerts["message"][0]


def test_sampling_that_the_weights_undo_is_no_change(plain_week):
    both = ctrlab.concat([plain_week.between(None, "2026-03-05"), plain_week.between("2026-03-05").downsample(0.25)])
    assert alerts_of(both) == []
    assert {kind for kind, _, _ in alerts_of(both.plain(), 7)} == {"click_rate"}


@pytest.mark.parametrize("as_number", [False, True])
def test_a_row_id_tells_a_few_copies_from_rows_that_are_alike(tmp_path, as_number):
    rows = WEEK.rows.assign(ts=WEEK.rows["ts"].dt.floor("D"))
    if as_number:
        rows["id"] = rows.index.astype("uint64") + np.uint64(2**63)
    copies = rows.query("period == 3")[:4]
    log = week(pd.concat([rows, copies.assign(ts=copies["ts"] + pd.Timedelta("1s"))]), keep=["id"], lists={})
    log.dense = []
    log.sparse = ["device"]
    (message,) = messages_of(log.prepare(tmp_path))
    assert message.startswith("4 rows on 2026-03-05 repeat an earlier row, with the same `id`")


def test_a_kept_request_is_no_row_id(tmp_path):
    log = week(WEEK.rows.assign(request=WEEK.rows.index // 2), keep=["request"], lists={})
    log.dense = []
    log.sparse = ["device"]
    assert alerts_of(log.prepare(tmp_path)) == []


@pytest.mark.parametrize(
    ("labels", "kind", "words"),
    [
        (["click", "again"], "duplicate", "`again` equals `click`"),
        (["click", "never"], "constant", "`never` is 0 in every row"),
    ],
)
def test_a_second_label_is_no_serious_matter(tmp_path, labels, kind, words):
    clicks = WEEK.rows["click"]
    rows = WEEK.rows.assign(again=clicks, never=0)
    (alert,) = ctrlab.profile(week(rows[::2], label=labels).prepare(tmp_path)).alerts.itertuples()
    assert (alert.kind, alert.column, alert.serious) == (kind, labels[1], False) and words in alert.message


@pytest.mark.parametrize("labels", [["click", "bought"], ["bought", "click"]])
def test_a_label_that_implies_another_is_no_fault(tmp_path, labels):
    rows = WEEK.rows.assign(bought=WEEK.rows["click"] * (WEEK.rows.index % 3 == 0))
    assert alerts_of(week(rows[::2], label=labels).prepare(tmp_path)) == []


def test_a_second_label_that_stops_is_named(tmp_path):
    rows = WEEK.rows.assign(shared=((WEEK.rows.index % 10 == 0) & (WEEK.rows["period"] < 4)).astype(int))
    assert alerts_of(week(rows, label=["click", "shared"]).prepare(tmp_path)) == [("click_rate", "shared", 4)]


def test_one_cause_in_columns_that_go_together_is_one_alert(tmp_path):
    log = week(bins={"price": 8, "after": 4}, lists={"history": {"vocab": "item"}, "tags": {}, "labels": {}})
    rows = log.rows
    rows["after"] = rows["price"].where(rows["click"] == 1)
    log.dense.append("after")
    rows["labels"] = [[f"x{tag}" for tag in tags] for tags in rows["tags"]]
    is_late = rows["period"] >= 4
    rows.loc[is_late, "item"] = rows["item"].str.upper()
    late_histories = zip(rows["history"], is_late, strict=True)
    rows["history"] = [[item.upper() for item in items] if late else items for items, late in late_histories]
    store = log.prepare(tmp_path)
    assert alerts_of(store) == [("leak", "after", None), ("renamed", "item", 4), ("duplicate", "labels", None)]
    assert messages_of(store)[1].endswith("The same goes for `history`.")


@pytest.mark.parametrize("share", [0.05, 0.6])
def test_any_share_of_default_times_is_stray(tmp_path, share):
    is_default = np.random.default_rng(0).random(len(WEEK.rows)) < share
    rows = WEEK.rows.assign(ts=WEEK.rows["ts"].mask(is_default, pd.Timestamp(0)))
    found = ctrlab.profile(week(rows).prepare(tmp_path))
    assert found.by == "day" and found.alerts.set_index("kind").loc["stray_times", "serious"]


def test_stray_rows_do_not_blur_the_days(tmp_path):
    is_late = WEEK.rows["period"] >= 4
    rows = WEEK.rows.assign(
        ts=WEEK.rows["ts"].mask(WEEK.rows.index % 20 == 0, pd.Timestamp(0)),
        device=WEEK.rows["device"].mask(is_late, WEEK.rows["device"].str.upper()),
        price=WEEK.rows["price"].where(is_late),
    )
    expected = [("appears", "price", 5), ("renamed", "device", 5), ("stray_times", None, 0)]
    assert alerts_of(week(rows).prepare(tmp_path)) == expected


@pytest.mark.parametrize("default", ["web", "unknown"])
def test_a_token_may_be_stuck_too(tmp_path, default):
    rows = WEEK.rows.assign(device=WEEK.rows["device"].mask(WEEK.rows["period"] >= 4, default))
    assert alerts_of(week(rows).prepare(tmp_path)) == [("vanishes", "device", 4)]


def test_a_trickle_of_rows_is_a_gap(tmp_path):
    rows = timed_log(0, 15_000, 5, calm=True).rows
    is_lost = rows["ts"].between("2026-03-04 10:00", "2026-03-04 16:00") & (rows.index % 40 > 0)
    (alert,) = ctrlab.profile(week(rows[~is_lost]).prepare(tmp_path)).alerts.itertuples()
    assert alert.kind == "gap" and "almost no rows from 2026-03-04 10:00 to 16:00 UTC" in alert.message


def test_a_new_spelling_is_named_before_the_old_one_has_gone(tmp_path):
    is_new = WEEK.rows["ts"] >= "2026-03-08 12:00"
    rows = WEEK.rows.assign(device=WEEK.rows["device"].mask(is_new, WEEK.rows["device"].str.upper()))
    assert alerts_of(week(rows).prepare(tmp_path)) == [("renamed", "device", 6)]


@pytest.mark.parametrize("factor", [0, 100])
def test_weights_that_jump_are_named(tmp_path, factor):
    rows = WEEK.rows.assign(weight=WEEK.rows["weight"].mask(WEEK.rows["period"] == 4, factor * WEEK.rows["weight"]))
    assert alerts_of(week(rows, weight="weight").prepare(tmp_path)) == [("unit", "weight", 4)]


def test_weights_that_undo_a_new_rate_of_sampling_are_not(tmp_path):
    is_late = WEEK.rows["period"] >= 4
    rows = WEEK.rows.assign(weight=np.where(is_late, 4.0, 1.0))[~is_late | (WEEK.rows.index % 4 == 0)]
    assert alerts_of(week(rows, weight="weight").prepare(tmp_path)) == []


def test_a_few_days_of_long_visits_go_by_day(tmp_path):
    rows = WEEK.rows[WEEK.rows["period"] < 3]
    alike = ["user_id", "device", "history"]
    rows = rows.assign(**{name: rows[name].to_numpy()[rows.index // 15 * 15] for name in alike})
    found = ctrlab.profile(week(rows).prepare(tmp_path))
    assert found.by == "day" and found.alerts.empty


def test_a_short_log_is_called_so_and_has_no_leak_by_rank(tmp_path, capsys):
    rows = WEEK.rows[:100].assign(click=[0, 1] * 50, price=[1.0, 2.0, 1.5, 2.5, 0.5, 3.0, 1.2, 2.2, 0.7, 2.7] * 10)
    store = week(rows).prepare(tmp_path)
    assert main(["profile", str(store.path)]) == 0
    printed = capsys.readouterr().out
    assert "too short for most checks" in printed and "ranks a click" not in printed


def test_a_day_with_one_user_is_no_default_where_days_have_few(tmp_path):
    rows = timed_log(0, 9000, 30, calm=True).rows
    users = (rows.index // 20).astype(str).where(rows["period"] != 20, "keen")
    assert "vanishes" not in str(alerts_of(week(rows.assign(user_id=users)).prepare(tmp_path)))


def test_a_few_unset_clocks_are_strays_though_they_have_more_hours(tmp_path):
    uptimes = pd.Timestamp(0) + pd.to_timedelta(WEEK.rows.index // 25, "h")
    rows = WEEK.rows.assign(ts=WEEK.rows["ts"].mask(WEEK.rows.index % 25 == 0, uptimes.to_series(WEEK.rows.index)))
    (message,) = messages_of(week(rows).prepare(tmp_path))
    assert message.startswith("The time of 280 rows")


def test_one_row_of_a_later_era_is_the_stray(tmp_path):
    rows = WEEK.rows.assign(ts=MONDAY)
    rows.loc[5, "ts"] = pd.Timestamp("2099-12-31")
    assert "The time of 1 row lies" in str(messages_of(week(rows).prepare(tmp_path), "hour"))


def test_neither_late_rows_nor_a_rush_make_a_gap():
    usual = np.random.default_rng(0).poisson(800, 7 * 24)
    assert find_gaps(np.concatenate([[1, 0, 0, 3, 20], usual])) == []
    for hour in (24 + 9, 5 * 24 + 9):
        assert find_gaps(np.where(np.arange(len(usual)) == hour, 20_000, usual)) == []


@pytest.mark.parametrize("start", [9, 6 * 24 + 9])
def test_a_trickle_is_a_gap_on_the_first_day_and_on_the_last(start):
    rows = np.random.default_rng(0).poisson(800, 7 * 24)
    rows[start : start + 4] = 10
    assert [(gap.start, gap.stop) for gap in find_gaps(rows)] == [(start, start + 4)]


@pytest.mark.parametrize(("kind", "later"), [("vanishes", None), ("renamed", WEEK.rows["device"].str.upper())])
def test_a_stuck_day_hides_no_later_fault(tmp_path, kind, later):
    device = WEEK.rows["device"].mask(WEEK.rows["period"] == 2, "web").mask(WEEK.rows["period"] >= 5, later)
    found = alerts_of(week(WEEK.rows.assign(device=device)).prepare(tmp_path))
    assert sorted(found) == sorted([("vanishes", "device", 2), (kind, "device", 5)])


def test_equal_runs_cannot_tell_new_weights_from_new_sampling(tmp_path):
    is_late = WEEK.rows["period"] >= 3
    rows = WEEK.rows.assign(weight=np.where(is_late, 4.0, 1.0))[~is_late | (WEEK.rows.index % 4 == 0)]
    alerts = ctrlab.profile(week(rows, weight="weight").prepare(tmp_path), 8).alerts.query("column == 'weight'")
    assert alerts["serious"].tolist() == [False] and "only new sampling" in alerts["message"].item()


def test_weights_that_jump_on_a_part_of_a_day_are_named(tmp_path):
    rows = WEEK.rows[WEEK.rows["ts"] < "2026-03-08 10:00"]
    rows = rows.assign(weight=np.where(rows["period"] == 6, 10.0, 1.0))
    assert alerts_of(week(rows, weight="weight").prepare(tmp_path)) == [("unit", "weight", 6)]


def test_a_new_minus_one_is_no_spelling_of_one(tmp_path):
    slots = pd.Series(np.random.default_rng(0).choice(["1", "2", "3"], len(WEEK.rows)))
    is_new = (WEEK.rows["period"] >= 4) & (WEEK.rows.index % 20 == 0)
    assert alerts_of(week(WEEK.rows.assign(device=slots.mask(is_new, "-1"))).prepare(tmp_path)) == []


def test_the_part_of_the_day_is_not_stuck_in_a_last_morning(tmp_path):
    rows = WEEK.rows[WEEK.rows["ts"] < "2026-03-08 11:00"]
    assert alerts_of(week(rows.assign(device=rows["ts"].dt.strftime("%p"))).prepare(tmp_path)) == []


def test_two_days_show_that_most_rows_of_the_second_are_lost(tmp_path):
    rows = timed_log(0, 30_000, 2, calm=True).rows
    rows = rows[(rows["period"] == 0) | (rows.index % 4 == 0)]
    assert ("volume", None, 24) in alerts_of(week(rows).prepare(tmp_path))


def reported_gaps(rows):
    return sorted((gap.start, gap.stop) for gap in joined_gaps(rows, find_gaps(rows)))


@pytest.mark.parametrize("share", [0.08, 0.1, 0.11])
def test_a_day_with_about_a_tenth_of_its_rows_is_one_gap(share):
    usual = np.where(np.arange(120) // 24 == 2, 300 * share, 300)
    for seed in range(10):
        rows = np.random.default_rng(seed).poisson(usual)
        rows[[50, 60, 70]] = [20, 40, 20]
        assert reported_gaps(rows) == [(48, 72)]


@pytest.mark.parametrize("outages", [[(8, 14)], [(176, 182)], [(170, 176), (180, 188)]])
def test_an_outage_on_a_quiet_day_keeps_its_own_hours(outages):
    rows = np.where(np.arange(15 * 24) // 24 % 7 == 0, 100, 500)
    for start, stop in outages:
        rows[start:stop] = 0
    assert reported_gaps(rows) == outages


def test_a_weekly_day_with_a_ninth_of_the_rows_is_no_gap():
    usual = np.where(np.arange(28 * 24) // 24 % 7 == 6, 11, 100)
    assert reported_gaps(np.random.default_rng(0).poisson(usual)) == []


def test_a_day_without_any_of_a_rare_label_is_named(tmp_path):
    rows = WEEK.rows
    is_click = (rows.groupby("period").cumcount() % 70 == 35) & (rows["period"] != 4)
    assert alerts_of(week(rows.assign(click=is_click.astype(int))).prepare(tmp_path)) == [("click_rate", None, 4)]


def test_one_odd_hour_is_no_lasting_change_of_a_rate(tmp_path):
    store = timed_log(70179, 6000).prepare(tmp_path)  # `shared` is 3% throughout, but 0 of 120 and then 13 of 144
    assert alerts_of(store, "hour") == []


def test_two_days_show_a_trickle_and_take_no_rush_for_one():
    usual = np.random.default_rng(0).poisson(200, 48)
    hours = np.arange(48)
    trickle = np.where((hours >= 30) & (hours < 42), 8, usual)
    assert [(gap.start, gap.stop) for gap in find_gaps(trickle)] == [(30, 42)]
    assert find_gaps(np.where(hours == 30, 20_000, usual)) == []


@pytest.mark.parametrize(("column", "default"), [("device", "unknown"), ("price", 0.0)])
@pytest.mark.parametrize("since", [3, 6])
def test_a_default_is_one_alert_however_long_it_has_lasted(tmp_path, column, default, since):
    rows = WEEK.rows[WEEK.rows["ts"] < "2026-03-08 12:00"]
    values = rows[column].mask(rows.index % 5 == 0).mask(rows["period"] >= since, default)
    assert alerts_of(week(rows.assign(**{column: values})).prepare(tmp_path)) == [("vanishes", column, since)]


def test_a_columns_only_token_may_get_a_second_spelling(tmp_path):
    is_new = (WEEK.rows["period"] >= 4) & (WEEK.rows.index % 2 == 0)
    rows = WEEK.rows.assign(device=np.where(is_new, "iOS", "ios"))
    assert alerts_of(week(rows).prepare(tmp_path)) == [("renamed", "device", 4)]


def test_most_rows_may_have_a_default_time_in_a_few_zones(tmp_path):
    defaults = pd.Series(pd.Timestamp("2001-01-01") + pd.to_timedelta(WEEK.rows.index % 5 * 4, "h"))
    rows = WEEK.rows.assign(ts=WEEK.rows["ts"].mask(WEEK.rows.index % 5 < 3, defaults))
    assert "The time of 4,200 rows" in str(messages_of(week(rows).prepare(tmp_path)))


def test_daily_files_of_one_size_show_that_the_sampling_stayed(tmp_path):
    for day in range(7):
        rows = pd.DataFrame({"click": np.arange(1000) % 10 == 0, "weight": 10 if day >= 5 else 1})
        rows.assign(price=np.random.default_rng(day).random(1000)).to_csv(
            tmp_path / f"2026-03-0{day + 1}.csv", index=False
        )
    store = ctrlab.prepare(sorted(tmp_path.iterdir()), tmp_path / "store", dense="price", weight="weight", quiet=True)
    assert ctrlab.profile(store).alerts.query("column == 'weight'")["serious"].tolist() == [True]


def test_ids_are_new_by_chance_after_a_first_day_that_began_late(tmp_path):
    assert alerts_of(timed_log(6, 20_000, 2).prepare(tmp_path), "day") == []
