"""From a log with faults, through notebooks 00 and 09 as they ship, to the store that the front page advises."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from passing_on import assert_fit_to_pass_on
from small_notebooks import run_here, write_notebook

import ctrlab
from ctrlab.cli import main
from ctrlab.lab import kernel

ROWS_A_DAY = 4000


def write_days(folder):
    random = np.random.default_rng(0)
    folder.mkdir()
    for day in range(5):
        site = random.integers(8, size=ROWS_A_DAY)
        click = random.random(ROWS_A_DAY) < (1 + site) / 16
        price = np.where(random.random(ROWS_A_DAY) < (0.5 if day == 2 else 0.02), np.nan, random.random(ROWS_A_DAY))
        table = {"click": click.astype(int), "price": price, "dwell": np.where(click, 9.5, np.nan), "site": site}
        table |= {"noise": random.integers(3000, size=ROWS_A_DAY), "serial": day * ROWS_A_DAY + np.arange(ROWS_A_DAY)}
        pd.DataFrame(table).to_csv(folder / f"day{day}.csv", index=False)


@pytest.mark.slow
def test_the_front_page_names_the_faults_and_its_command_applies_the_plan(tmp_path, monkeypatch):
    def execute(notebook, target, parameters, folder, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        run_here(notebook.stem, **parameters)
        write_notebook(target)

    monkeypatch.setattr(kernel, "execute", execute)
    monkeypatch.chdir(tmp_path)
    write_days(tmp_path / "days")
    arguments = ["--dense", "price", "dwell", "--only", "00", "09", "--preset", "smoke", "-p", "tolerance", "0.01"]
    assert main(["report", "days", "--out", "report", *arguments]) == 0
    assert_fit_to_pass_on(Path("report"), tmp_path.name)

    page = Path("report/index.html").read_text()
    of_the_log, decisions = re.sub("<.*?>", "", page.partition("<body>")[2]).split("What to do")
    for fault in ("dwell gives the label away", "serial has a different value", "price is missing in"):
        assert fault in of_the_log
    assert "00_overview.svg" in page and "09_frontier.svg" in page

    results = json.loads(Path("report/results.json").read_text())
    advice = results["measurements"]["09_what_if"]["values"]
    assert advice["verdict"] == "advised" and "Leave out dwell" in decisions and "sure that" in decisions
    assert main(shlex.split(results["command"]["text"].replace("\\\n", ""))[1:]) == 0
    store = ctrlab.Store("advised")
    kept = {"price", "site", "noise"}.difference(advice["ignore"] or [])
    assert {*store.dense_names, *store.sparse_names} == kept and "site" in kept
    assert store.vocab.facts["min_count"] == (advice["min_count"] or 1)
    assert store.vocab.facts["buckets"] == advice["buckets"]
    assert sum(store.vocab.sizes) < 1000  # `noise` alone has nearly 3,000 tokens
