"""The front page: its plan, the command and the code that apply it, and its order."""

import html
import itertools
import json
import os
import re
import subprocess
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
from ctrlab.lab.report.code import advised_code
from ctrlab.lab.report.command import advised_command
from ctrlab.lab.report.plan import make_plan


def row(decision, advised):
    return {"decision": decision, "gain": "less", "cost": "none", "confidence": "sure", "advised": advised}


def priced(**plan):
    values = dict.fromkeys(["min_count", "buckets", "ignore", "negatives", "recent"]) | plan
    return {"error": None, "values": values, "tables": {"decisions": [row("Do <this>", True), row("Not that", False)]}}


COVERAGE = {"error": None, "values": {"min_count": 5}}
SPLIT = {"error": None, "values": {"split": "8:1:1", "split_by": "row"}}


def log_with(**kinds):
    alerts = [{"column": column, "kind": kind} for column, kind in kinds.items()]
    return {"alerts": alerts, "dense": ["dwell"], "sparse": ["site", "ad"]}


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
    assert make_plan({"02_word2id": COVERAGE, "09_what_if": pricing}, log).settings == settings


def run_in_a_shell(text):
    """A real shell parts the words, and this process then runs each command."""
    script = "ctrlab() { printf '%s\\0' \"$@\"; printf '\\1'; }\n" + text
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    for command in printed.split("\1")[:-1]:
        assert main(command.split("\0")[:-1]) == 0


AWKWARD = ["-minus", "it's $HOME `pwd`", "a,[b]", "7"]


@pytest.mark.parametrize("log", ["-it's $HOME *.tsv", "../logs/day 1.tsv", "../l*/day*"])
def test_the_command_prepares_the_store_that_it_advises(tmp_path, monkeypatch, log):
    for folder in ("here", "logs"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    table = pd.DataFrame({name: np.arange(100) % 7 for name in ["unused", "site", *AWKWARD]}).assign(won=[0, 1] * 50)
    table.to_csv(log.replace("l*/day*", "logs/day"), sep="\t", index=False)
    layout = {"label": "won", "sparse": "*", "delimiter": "\t", "header": True}
    layout |= {"ignore": "unused"} if ".." in log else {}
    plan = make_plan({"01_segment": SPLIT, "09_what_if": priced(min_count=3, ignore=AWKWARD)}, None)
    command = advised_command([log], plan.with_layout(layout))
    assert not any(text in command["text"] for text in ("..", "\t", tmp_path.name))
    if "holds the log" in command["folder"]:
        monkeypatch.chdir(tmp_path if "*" in log else tmp_path / "logs")
    run_in_a_shell(command["text"])
    store = ctrlab.Store("advised")
    assert store.sparse_names == (["site"] if ".." in log else ["unused", "site"])
    assert (store.manifest["settings"]["split_by"], store.vocab.facts["min_count"]) == ("row", 3)


def test_without_a_log_the_command_makes_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_in_a_shell(advised_command([], {"buckets": 64})["text"])
    assert max(ctrlab.Store("advised").vocab.sizes) <= 66


@pytest.mark.parametrize("logs", [[], ["it's.csv"], ["../it's.csv"]])
def test_the_front_pages_code_follows_the_advice(tmp_path, monkeypatch, logs):
    rows = "".join(f"{row % 2},t{row % 7}\n" for row in range(100))
    (tmp_path / "report").mkdir()
    monkeypatch.chdir(tmp_path / "report")
    layout = {"sparse": "=1+1"} if logs else {}
    for log in logs:
        Path(log).write_text(f"click,=1+1\n{rows}")
        ctrlab.prepare(log, "prepared", **layout)
    loader = 'import ctrlab\n\nstore = ctrlab.Store("absent")\nbatches = ctrlab.Batches(store, 10, shuffle="block")'
    plan = make_plan({"01_segment": SPLIT, "02_word2id": COVERAGE}, None)
    code = advised_code(logs, plan.with_layout(layout), loader)
    pasted = {}
    exec(code, pasted)
    store = pasted["store"]
    assert (store.manifest["settings"]["split_by"], store.vocab.facts["min_count"]) == ("row", 5)
    assert len(pasted["batches"]) == -(-len(store.split("train")) // 10) < len(store) // 10
    assert ".." not in code and str(tmp_path) not in code
    if "in the report's folder" in code:
        assert sorted(os.listdir()) == ["prepared", "work"]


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
    assert "Fault 0" in first and "--min-count 2" in first and "Still to run" in first

    page = Path("report/index.html").read_text()
    of_the_log = ["<h1>&lt;Week&gt; 51", "Your step (a:b) failed", "2,000 rows", "Fault 0 in <code>&lt;b&gt;", "2 more"]
    decisions = ["Leave out <code>dwell", "Do &lt;this&gt;", "priced alone", "Not that"]
    command = ["ctrlab prepare log.csv", "does not mend", "random 25%", "weight of 4 ", "latest 50%"]
    studies = ["It waits. Change it.", "Found by 01", "go by <a", "Found by 05", "Other studies", "Found by 07"]
    places = [page.index(text) for text in [*of_the_log, *decisions, *command, *studies, "Found by 08"]]
    assert places == sorted(places) and "Still to run" not in page
    assert_fit_to_pass_on(Path("report"), "alice")

    run_in_a_shell(html.unescape(re.search('id="command".*?<pre>(.*?)</pre>', page, re.DOTALL)[1]))
    store = ctrlab.Store("advised")
    assert (store.dense_names, store.vocab.facts["min_count"], store.splits) == ([], 2, ["train", "val", "test"])


def test_a_leak_is_left_out_whichever_notebooks_run_and_the_title_stays(front_pages):
    assert main([*REPORT, "--only", "03", "--title", "Week 51"]) == main([*REPORT, "--only", "01"]) == 0
    page = Path("report/index.html").read_text()
    assert "<h1>Week 51" in page and "<code>dwell</code> gives the label away" in page
    results = json.loads(Path("report/results.json").read_text())
    assert "--ignore dwell" in results["command"]["text"] and 'ignore="dwell"' in results["code"]
    assert "does not mend" not in page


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
