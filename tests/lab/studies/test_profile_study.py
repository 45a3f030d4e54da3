"""Notebook 00, on its planted faults and on awkward logs."""

import pandas as pd
import pytest
from analysis.faulty_logs import clean_log
from conftest import checked_results
from small_notebooks import run_here

from ctrlab.lab.studies import profile_figures as figures
from ctrlab.lab.studies.profile_planted import DAYS, FAULTS


def test_the_notebook(rerun_notebook):
    results = rerun_notebook("00_profile")
    alerts = results["tables"]["alerts"]
    assert list(alerts[0]) == ["column", "period", "kind", "serious", "message"]
    found = [(alert["kind"], alert["column"], alert["period"]) for alert in alerts]
    assert sorted(found) == sorted((fault.kind, fault.column, fault.day) for fault in FAULTS)
    assert results["values"] == {"named": len(FAULTS), "other_alerts": 0, "alerts_without_faults": 0}
    assert "9 faults were planted in two synthetic weeks of an ads log, and the profile names 9." in results["decision"]

    cells = pd.DataFrame(results["tables"]["overview"]).pivot(index="period", columns="column", values="unusual_drift")
    assert len(cells) == DAYS
    assert cells.index[cells["country"] > 0.1].tolist() == [8]
    assert cells.index[cells["price"] > 0.1].tolist() == [10, 11, 12, 13]
    assert cells["visits"].max() < 0.05


def results_on(files, out, **layout):
    (out / "log").mkdir()
    for name, rows in files.items():
        rows.to_csv(out / "log" / name, index=False)
    run_here("00_profile", data=str(out / "log"), out=str(out), layout=layout, twin_rows=200)
    return checked_results("00_profile", out)


def test_a_users_names_stay_text(tmp_path):
    rows = clean_log(1, 4000, 4, calm=True).rows.rename(columns={"device": "<b> =1+1", "price": "period "})
    rows["$x^$"] = rows["click"]
    files = {f"$a_{day}$.csv": part.drop(columns="period") for day, part in rows.groupby("period")}
    results = results_on(files, tmp_path, label="click", dense=["visits", "$x^$"], sparse=["<b> =1+1", "item"])
    assert results["decision"].startswith("The log has 1 serious fault. Leave out `$x^$`.")
    assert [figure["title"] for figure in results["figures"]] == [
        "$x^$ gives the label away",
        "The log has 1 serious fault",
    ]
    assert "planted" not in results["tables"] and "synthetic" not in results["data"]


def test_a_long_name_is_cut_and_the_choice_between_two_equal_columns_is_left_open(tmp_path):
    leak = "seconds that the visitor spent on the page of the advertiser after the click"
    rows = clean_log(1, 2000, 1, calm=True).rows
    rows = rows.assign(twin=rows["device"], **{leak: rows["click"]})
    results = results_on({"log.csv": rows}, tmp_path, label="click", dense=[leak], sparse=["device", "twin", "item"])
    assert [alert["kind"] for alert in results["tables"]["alerts"]] == ["leak", "duplicate"]
    assert f"Leave out `{leak}`." in results["decision"]  # notebook 09 may drop either twin
    assert results["figures"][0]["title"] == "seconds that the visitor…dvertiser after the click gives the label away"


def test_three_rows_without_a_label(tmp_path):
    results = results_on(
        {"log.csv": pd.DataFrame({"site": list("abb"), "ad": list("cde")})}, tmp_path, sparse="site,ad"
    )
    assert results["tables"]["alerts"] == [] and "has no label" in results["limits"]
    assert results["skipped"] == ["the AUC of the log's columns: it has no label"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["dt=2026-01-30/part-0.pq", "dt=2026-01-31/part-0.pq"], (["30", "31"], "dt=2026-01-*/part-0.pq")),
        (["day_1", "day_11"], (["1", "11"], "day_*")),
        (["monday.csv", "sunday.csv"], (["monday", "sunday"], "*.csv")),
    ],
)
def test_files_are_told_apart_by_whole_words(names, expected):
    assert figures._what_differs(names) == expected
