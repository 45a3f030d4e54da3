"""The front page: its plan, and its order."""

import html
import itertools
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from passing_on import assert_fit_to_pass_on
from small_notebooks import write_notebook

import ctrlab
from ctrlab.cli import main
from ctrlab.lab import kernel, notebooks
from ctrlab.lab.page import OWN_FAILURE, OWN_FINDING, OWN_LIMITS, PAGE_VARIABLE
from ctrlab.lab.report.plan import make_plan
from ctrlab.logs.description import Description
from ctrlab.preparing.config import read_config


def row(decision, advised):
    return {"decision": decision, "gain": "less", "cost": "none", "confidence": "sure", "advised": advised}


def priced(**plan):
    values = dict.fromkeys(["min_count", "buckets", "ignore", "negatives", "recent"]) | plan
    return {"error": None, "values": values, "tables": {"decisions": [row("Do <this>", True), row("Not that", False)]}}


COVERAGE = {"error": None, "values": {"min_count": 5}}
SPLIT = {"error": None, "values": {"split": "8:1:1", "split_by": "row"}}


def log_with(**kinds):
    alerts = [{"column": column, "kind": kind} for column, kind in kinds.items()]
    return {"alerts": alerts, "description": Description((), ("dwell",), ("site", "ad")).to_json(), "split": {}}


LOG = log_with()


@pytest.mark.parametrize(
    ("pricing", "log", "settings"),
    [
        (priced(min_count=10), LOG, {"min_count": 10}),
        (priced(), LOG, {}),  # too few rows to tell
        (priced(buckets=64, negatives=0.25), LOG, {"buckets": 64}),
        (priced() | {"error": "it failed"}, LOG, {"min_count": 5}),
        (priced(verdict="not priced"), LOG, {"min_count": 5}),
        (priced(ignore=["ad"]), log_with(dwell="leak", ad="leak"), {"ignore": ["ad", "dwell"]}),
        (priced(), log_with(dwell="constant", site="missing", ad="row_id"), {"ignore": ["ad", "dwell"]}),
        (priced(), log_with(dwell="leak", site="row_id", ad="constant"), {"ignore": ["dwell", "site"]}),
        (priced(), log_with(dwell="leak", site="leak", ad="leak"), {}),
    ],
)
def test_accuracy_overrules_coverage_and_unfit_columns_are_left_out(pricing, log, settings):
    assert make_plan({"02_word2id": COVERAGE, "09_what_if": pricing}, log, ["split"]).settings == settings


@pytest.mark.parametrize(
    ("measurements", "given", "settings", "replaced"),
    [
        ({"09_what_if": priced(buckets=64)}, ["split", "min_count"], {"buckets": 64}, ["min_count"]),
        ({"09_what_if": priced()}, ["min_count"], {"split": "8:1:1", "split_by": "time"}, ["min_count"]),
        ({"09_what_if": priced(), "01_segment": SPLIT}, [], SPLIT["values"], []),
        ({"02_word2id": COVERAGE, "01_segment": SPLIT}, ["split", "buckets"], {}, []),
    ],
)
def test_the_users_split_stays_and_their_savings_yield_only_to_priced_ones(measurements, given, settings, replaced):
    plan = make_plan(measurements, LOG, given)
    assert (plan.settings, plan.replaced) == (settings, replaced)


def test_a_leak_takes_its_bins_and_its_vector_with_it_but_a_constant_element_stays():
    description = Description((), ("dwell", "v_0", "v_1"), ("ad",), bins=(("dwell", 4),), vectors=(("v", 2),))
    kinds = ["leak", "constant"]
    plans = [make_plan({}, log_with(dwell="leak", v_1=kind) | {"description": description.to_json()}) for kind in kinds]
    assert [set(plan.settings["ignore"]) - {"dwell", "dwell_bin"} for plan in plans] == [{"v_0", "v_1"}, set()]
    assert all("dwell_bin" in plan.settings["ignore"] for plan in plans)


ALERTS = [{"serious": number == 0, "message": f"Fault {number} in `<b>`."} for number in range(12)]
FINDINGS = {
    "00_profile": {"tables": {"alerts": ALERTS}},
    "01_segment": SPLIT,
    "02_word2id": COVERAGE | {"decision": "Prepare with `--min-count 5`."},  # as earlier releases did
    "04_prefetch": {"values": {OWN_FAILURE: "Your step (a:b) failed: KeyError: 'alice'"}},
    "05_shuffle": {
        "values": {OWN_FINDING: "It waits. Change it.", OWN_LIMITS: ""},
        "figures": [{"name": "05_own_job", "title": "", "data": "log.csv (2,000 rows)"}],
    },
    "09_what_if": priced(min_count=2, negatives=0.25, recent=0.5),
}


@pytest.fixture
def front_pages(tmp_path, monkeypatch):
    """The front page as each notebook found it. The notebooks only record FINDINGS, so no kernel starts."""
    monkeypatch.chdir(tmp_path)
    clicks = np.random.default_rng(0).integers(2, size=2000)
    pd.DataFrame({"click": clicks, "dwell": clicks * 3, "user": ["alice", "bob"] * 1000}).to_csv("log.csv", index=False)
    for name in [*FINDINGS, "03_line_index", "07_feature_tables", "08_vertical_federated"]:
        write_notebook(tmp_path / f"shipped/{name}.ipynb")
    monkeypatch.setattr(notebooks, "shipped", lambda _: tmp_path / "shipped")
    seen = {}

    def execute(notebook, target, parameters, folder, variables):
        out = Path(variables[PAGE_VARIABLE]).parent
        seen[notebook.stem] = (out / "index.html").read_text()
        write_notebook(target)
        results = {
            "decision": f"Found by {notebook.stem}. More.",
            "limits": "",
            "figure": "",
            "figures": [],
            "code": "",
        }
        results |= {"skipped": [], "values": {}, "tables": {}, "busy": False} | FINDINGS.get(notebook.stem, {})
        for needed in ("results", "figures"):
            (out / needed).mkdir(exist_ok=True)
        for figure, kind in itertools.product(results["figures"], ["svg", "png", "csv"]):
            (out / f"figures/{figure['name']}.{kind}").touch()
        (out / f"results/{notebook.stem}.json").write_text(json.dumps(results))

    monkeypatch.setattr(kernel, "execute", execute)
    return seen


REPORT = ["report", "log.csv", "--out", "report", "--dense", "dwell"]


def test_the_front_page_goes_from_the_log_to_the_machine_and_is_there_early(front_pages, capsys):
    assert main([*REPORT, "--title", "<Week> 51"]) == 1
    printed = capsys.readouterr().err
    assert printed.index("09_what_if") < printed.index("A first front page") < printed.index("01_segment")
    assert "KeyError: 'alice'" in printed and "your loader or step failed" in printed
    first = front_pages["01_segment"]
    assert "Fault 0" in first and "Do &lt;this&gt;" in first and "Still to run" in first

    page = Path("report/index.html").read_text()
    of_the_log = ["<h1>&lt;Week&gt; 51", "Your step (a:b) failed", "2,000 rows", "Fault 0 in <code>&lt;b&gt;", "2 more"]
    decisions = ["Leave out <code>dwell", "Do &lt;this&gt;", "priced alone", "Not that"]
    command = ["ctrlab prepare log.csv", "does not mend", "random 25%", "4 times in the loss", "latest 50%"]
    studies = ["It waits. Change it.", "Found by 01", "go by <a", "Found by 05", "Other studies", "Found by 07"]
    places = [page.index(text) for text in [*of_the_log, *decisions, *command, *studies, "Found by 08"]]
    assert places == sorted(places) and "Still to run" not in page
    assert_fit_to_pass_on(Path("report"), "alice")

    assert main(shlex.split(html.unescape(re.search('id="command".*?<pre>(.*?)</pre>', page, re.DOTALL)[1]))[1:]) == 0
    store = ctrlab.Store("advised")
    assert (store.dense_names, store.vocab.facts["min_count"], store.splits) == ([], 2, ["train", "val", "test"])


def test_a_leak_is_left_out_whichever_notebooks_run_and_the_title_stays(front_pages):
    assert main([*REPORT, "--only", "03", "--title", "Week 51"]) == main([*REPORT, "--only", "01"]) == 0
    page = Path("report/index.html").read_text()
    assert "<h1>Week 51" in page and "<code>dwell</code> gives the label away" in page
    assert read_config("report/plan.yaml")["ignore"] == ["dwell"]
    assert "does not mend" not in page


def test_a_file_of_settings_is_followed_and_its_plan_is_not_overwritten(front_pages, capsys):
    Path("my.yaml").write_text("dense: [dwell]\nsparse: [user]\nmax_size: 3\nsplit: 3:1\nsplit_by: row\n")
    command = ["report", "log.csv", "--out", "report", "--only", "09", "--config"]
    assert main([*command, "my.yaml", "--label", "click"]) == 0
    kept = {"sparse": ["user"], "split": "3:1", "split_by": "row", "label": "click"}
    assert read_config("report/plan.yaml") == kept | {"dense": [], "ignore": ["dwell"], "min_count": 2}
    assert "replace your <code>max_size" in Path("report/index.html").read_text()
    every_token = ctrlab.Store("report/prepared")
    assert (every_token.splits, every_token.vocab.sizes) == ([], [4])

    Path("my.yaml").write_text("dense: [dwell]\nsparse: [user]\nsplit: 1:1\n")
    assert main([*command, "my.yaml", "--only", "01"]) == 0 and "of another split" in capsys.readouterr().err
    assert Path("report/earlier/1/plan.yaml").exists()
    assert main([*command, "report/plan.yaml"]) == 1 and "a copy of it" in capsys.readouterr().err


def test_a_log_without_clicks_gets_its_report(front_pages):
    pd.read_csv("log.csv").assign(click=0, dwell=1).to_csv("log.csv", index=False)
    assert main([*REPORT, "--only", "03"]) == 0
    page = Path("report/index.html").read_text()
    assert "No row is a click" in page and "Leave out <code>dwell</code><" in page


@pytest.mark.parametrize(
    ("days_with_slot", "sentence"),
    [
        ((2, 3), "day=2/0.csv is the first with <code>&lt;slot&gt;</code>, found in 2 of the 3 files"),
        ((1, 3), "day=2/0.csv is the first without <code>&lt;slot&gt;</code>"),
        ((1, 2, 3), "Not read, and so not checked: <code>&lt;slot&gt;</code>."),
    ],
)
def test_a_column_that_is_not_read_is_named_and_so_is_its_coming_or_going(front_pages, days_with_slot, sentence):
    for day in (1, 2, 3):
        Path(f"week/day={day}").mkdir(parents=True)
        table = pd.DataFrame({"click": [0, 1], "site": f"site {day}"})
        table.assign(**{"<slot>": "top"} if day in days_with_slot else {}).to_csv(f"week/day={day}/0.csv", index=False)
    assert main(["report", "week", "--out", "report", "--sparse", "site", "--only", "03"]) == 0
    page = " ".join(Path("report/index.html").read_text().split())
    assert sentence in page and ("The files differ" in page) == (len(days_with_slot) < 3)
    assert "too short to check" in page and "nothing wrong" not in page


def test_where_nothing_could_be_priced_the_page_says_why_and_follows_coverage(front_pages, monkeypatch):
    unpriced = priced(verdict="not priced") | {"decision": "Make no saving."}
    unpriced["tables"]["decisions"][0]["confidence"] = "It has no label"
    monkeypatch.setitem(FINDINGS, "09_what_if", unpriced)
    assert main([*REPORT, "--only", "02", "--preset", "smoke"]) == main([*REPORT, "--only", "09"]) == 0
    page = Path("report/index.html").read_text()
    assert "It has no label." in page and "seen 5 times" in page and "02_word2id had a smoke run" in page
    assert "Make no saving" not in page and "go by <a" not in page
