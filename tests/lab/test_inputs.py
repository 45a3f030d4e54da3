"""The rows that notebooks measure on."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs_by_hand import HEADER, as_text, assert_holds, criteo_rows

import ctrlab
from ctrlab.lab import kept_profile
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.sampling import RUNS, sample_rows
from ctrlab.lab.studies import splitting, vertical_federated_runs
from ctrlab.logs.synthetic_ads import ADS_ROLES, write_ads


@given(st.integers(1, 3000), st.one_of(st.integers(0, 100), st.integers(0, 10**10)), st.integers(0, 9))
def test_a_sample_is_runs_in_order_from_all_over_the_log(rows, left_out, seed):
    total = rows + left_out
    sample = sample_rows(total, rows, seed)
    assert len(sample) == rows and 0 <= sample[0] <= sample[-1] < total and (np.diff(sample) > 0).all()
    assert np.count_nonzero(np.diff(sample) > 1) < RUNS
    assert np.diff([-1, *sample, total]).max() <= 2 * left_out / min(RUNS, rows) + 3


def test_a_sample_does_not_keep_to_one_hour_of_the_day():
    hours = sample_rows(RUNS * 2400, RUNS * 10, seed=0) % 2400 // 100
    assert len(set(hours)) > 15


@pytest.mark.parametrize("dialect", ["clean", "compressed csv"])
def test_notebooks_get_a_sample_of_any_log_as_plain_text(tmp_path, dialect):
    rows = criteo_rows(50)
    text = as_text(rows).encode() if dialect == "clean" else gzip.compress(as_text([HEADER, *rows], ",").encode())
    (tmp_path / "log").write_bytes(text)
    inputs = Inputs(str(tmp_path / "log"), tmp_path / "out", rows=30)
    assert inputs.description == "log (a sample of 30 of its 50 rows)" and inputs.whole_description == "log (50 rows)"
    assert inputs.layout.is_criteo and inputs.at_size() is inputs
    for sample in (inputs, inputs.sample(7)):
        sampled = [rows[row] for row in sample_rows(50, sample.rows, seed=0)]
        assert_holds(sample.prepared(), sampled)
        assert sample.token_count == np.count_nonzero(inputs.whole[sample_rows(50, sample.rows, 0)].sparse)

    every = Inputs(str(tmp_path / "log"), tmp_path / "out", rows=99)
    assert every.is_rewritten == (dialect != "clean") and every.at_size().description == "99 synthetic rows"
    assert_holds(every.prepared(), rows)


@pytest.mark.parametrize(("role", "values"), [("sparse", ["a", None, " ", "a"]), ("dense", [1.5, None, None, 2])])
@pytest.mark.filterwarnings("ignore:tokens in c begin or end")
def test_a_log_of_one_column_keeps_its_empty_rows_as_text(tmp_path, role, values):
    pd.DataFrame({"c": values}).to_parquet(tmp_path / "log.parquet")
    inputs = Inputs(str(tmp_path / "log.parquet"), tmp_path / "out", rows=9, layout={role: ["c"]})
    assert len(inputs.prepared()) == 4


def test_a_log_with_more_roles_is_sampled_as_its_plain_columns_and_in_time_order_if_asked(tmp_path):
    write_ads(tmp_path / "log", 140)
    files = sorted(map(str, tmp_path.glob("log/*/*")), reverse=True)
    (tmp_path / "ads.yaml").write_text(json.dumps(ADS_ROLES))
    inputs = Inputs(files, tmp_path / "out", 140, config=tmp_path / "ads.yaml")
    assert inputs.description == "dt=2026-03-08/part-0.parquet and 6 more (140 rows)"
    assert "without `conversion`, `ts`, `weight`, `price_bin`, `tags` and `history`." in inputs.caveat
    assert inputs.synthetic().caveat == ""
    whole = inputs.whole.to_pandas()
    by_time = whole.sort_values("ts", kind="stable")
    for sample, expected in ((inputs, whole), (inputs.in_time_order(), by_time)):
        plain = sample.prepared().to_pandas()
        assert list(plain) == ["click", "price", *ADS_ROLES["sparse"]]
        assert plain.astype(str).to_numpy().tolist() == expected[list(plain)].astype(str).to_numpy().tolist()


def test_a_log_of_lists_alone_is_sampled_as_their_last_items(tmp_path):
    (tmp_path / "log.csv").write_text("click,tags\n0,a|b\n1,\n1,c\n")
    (tmp_path / "ads.yaml").write_text("lists: [tags]")
    inputs = Inputs(str(tmp_path / "log.csv"), tmp_path / "out", 9, config=tmp_path / "ads.yaml")
    assert inputs.text.read_text() == "0\tb\n1\t\n1\tc\n" and "the last item" in inputs.caveat


def test_held_out_tokens_keep_their_names_and_are_unknown_by_the_logs_own_split(tmp_path):
    rows = np.arange(4000)
    pd.DataFrame({"click": rows % 3 == 0, "ad": rows % 40 + 100 * (rows >= 3000)}).to_parquet(tmp_path / "log")
    (tmp_path / "ads.yaml").write_text("sparse: [ad]\nsplit: 3:1")
    found = Inputs(str(tmp_path / "log"), tmp_path / "out", 9, config=tmp_path / "ads.yaml").profile
    assert found.columns.loc["ad", ["distinct", "unknown"]].tolist() == [80, 1]
    assert found.alerts.query("kind == 'unknown'")["message"].str.contains("100% of the held-out").tolist() == [True]


def test_a_report_inside_the_logs_folder_is_no_log(tmp_path):
    (tmp_path / "day_0").write_text(as_text(criteo_rows(50)))
    assert Inputs(str(tmp_path), tmp_path / "report", rows=30).prepared()
    assert Inputs(str(tmp_path), tmp_path / "report", rows=30).total_rows == 50


def leaky(folder, **layout):
    clicks = np.random.default_rng(0).integers(2, size=2000)
    columns = {"click": clicks, "dwell": np.where(clicks, 3.5, np.nan), "order": np.where(clicks, "paid", "none")}
    columns |= {"price": np.arange(2000) % 7, "site": np.arange(2000) % 5}
    pd.DataFrame(columns).to_csv(folder / "log.csv", index=False)
    return Inputs(str(folder / "log.csv"), folder, 1500, layout=layout)


def test_the_profile_is_of_the_whole_log_and_is_computed_once(tmp_path, monkeypatch):
    first = leaky(tmp_path, dense="dwell,price")
    assert sorted(first.leaks) == ["dwell", "order"] and first.synthetic().leaks == []
    monkeypatch.setattr(kept_profile, "profile", None)
    kept = Inputs(str(tmp_path / "log.csv"), tmp_path, 10, layout={"dense": "dwell,price"}).profile
    for name, fresh in vars(ctrlab.profile(first.whole)).items():
        assert fresh.equals(getattr(kept, name)) if isinstance(fresh, pd.DataFrame) else fresh == getattr(kept, name)


def test_the_same_rows_can_be_had_without_their_leaking_columns(tmp_path):
    inputs = leaky(tmp_path, dense="dwell,price")
    every = inputs.prepared()
    honest = inputs.without_leaks().prepared()
    assert (honest.dense_names, honest.sparse_names) == (["price"], ["site"])
    assert np.array_equal(honest[:].dense[:, 0], every[:].dense[:, 1])
    assert np.array_equal(honest[:].sparse[:, 0], every[:].sparse[:, 1])


def test_studies_bear_a_log_whose_columns_all_leak(tmp_path):
    honest = leaky(tmp_path, dense="dwell", sparse="order").without_leaks()
    assert honest.token_count == 0 and "too few columns" in vertical_federated_runs.obstacle(honest, 0)
    assert [rows.is_synthetic for rows in splitting.rows_to_try(honest)] == [True]
    assert "are left out, as they give the label away" in splitting.advise(honest, []).text
