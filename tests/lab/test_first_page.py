"""From a week with faults, through `ctrlab init` and notebooks 00 and 09 as they ship, to the store that is advised."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from passing_on import assert_fit_to_pass_on
from small_notebooks import run_here, write_notebook

import ctrlab
from ctrlab.cli import main
from ctrlab.lab import kernel
from ctrlab.logs.synthetic_ads import ads_days, write_day

TWICE = 200


def write_week(folder):
    """It begins on 2026-03-02."""
    random = np.random.default_rng(0)
    for number, (day, table) in enumerate(ads_days(28_000)):
        rows = table.to_pandas()
        rows["click"] |= (rows["position"] == 1) & (random.random(len(rows)) < 0.6)  # enough for so few rows to learn
        if number >= 5:
            rows["device"] = rows["device"].replace("ios", "iOS")
            rows["click"] |= random.random(len(rows)) < 0.07
        rows["dwell_ms"] = np.where(rows["click"], random.integers(100, 9000, len(rows)), np.nan)
        if number >= 2:
            rows["placement"] = random.choice(["feed", "search", "story"], len(rows))
        if number == 4:
            rows["price"] = rows["price"].mask(random.random(len(rows)) < 0.4)
        if number == 3:
            rows = pd.concat([rows, rows.sample(TWICE, random_state=0)]).sort_index(kind="stable")
        write_day(folder / f"dt={day}/part-0.parquet", pa.Table.from_pandas(rows, preserve_index=False))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*lack placement")
def test_the_front_page_names_the_faults_and_its_plan_prepares_the_store_that_was_priced(tmp_path, monkeypatch):
    def execute(notebook, target, parameters, folder, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        run_here(notebook.stem, **parameters)
        write_notebook(target)

    monkeypatch.setattr(kernel, "execute", execute)
    monkeypatch.chdir(tmp_path)
    write_week(tmp_path / "week")
    assert main(["init", "week", "--out", "ads.yaml"]) == 0
    arguments = ["--only", "00", "09", "--preset", "smoke", "-p", "tolerance", "0.02"]
    assert main(["report", "week", "--config", "ads.yaml", "--out", "report", *arguments]) == 0
    assert_fit_to_pass_on(Path("report"), tmp_path.name)

    page = Path("report/index.html").read_text()
    of_the_log, decisions = " ".join(re.sub("<.*?>", "", page.partition("<body>")[2]).split()).split("What to do")
    faults = [
        "dwell_ms gives the label away",
        "conversion is a further label.*implies click",
        "placement first appears on 2026-03-04",
        "rows on 2026-03-05 repeat an earlier row",
        "price is missing in .* on 2026-03-06",
        "ios.* gives way to .*iOS.* on 2026-03-07",
        "click rate rises .* from 2026-03-07 on",
    ]
    assert [fault for fault in faults if not re.search(fault, of_the_log)] == []
    assert "00_overview.svg" in page and "09_frontier.svg" in page

    results = json.loads(Path("report/results.json").read_text())
    assert results["log"]["unread"] == [] and "Leave out dwell_ms" in decisions and "sure that" in decisions
    prices = pd.DataFrame(results["measurements"]["09_what_if"]["tables"]["frontier"]).set_index("choice")
    assert main(shlex.split(results["command"]["text"])[1:]) == 0
    store = ctrlab.Store("advised")
    assert "dwell_ms" not in store.dense_names and store.label_names == ["click", "conversion"]
    ids = sum(len(store.vocab[name]) for name in store.description.vocabularies)
    assert ids == prices.loc["the plan", "ids"] < prices.loc["baseline", "ids"]

    assert {"without history", "without tags"} <= set(prices.index) and "without dwell_ms" not in prices.index
    recent = prices[prices["kind"] == "recent"]
    rows_since = [len(store.split("train").between(choice.removeprefix("from "))) for choice in recent.index]
    assert rows_since == recent["rows"].tolist() != []
