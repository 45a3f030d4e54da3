"""`ctrlab report` on notebooks that ship. What each of them finds is tested in studies/."""

import html
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from passing_on import assert_fit_to_pass_on

import ctrlab

pytestmark = pytest.mark.slow


class Report:
    def __init__(self, home, arguments, **environment):
        command = [sys.executable, "-m", "ctrlab", "report", *arguments, "--out", "~/report", "--preset", "smoke"]
        environment = os.environ | {"HOME": str(home)} | environment
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-3000:]
        self.folder = home / "report"
        assert done.stdout == f"{self.folder / 'index.html'}\n" and not (home / "~").exists()
        self.printed = done.stderr
        self.front_page = (self.folder / "index.html").read_text()
        results = json.loads((self.folder / "results.json").read_text())
        self.results = results["measurements"]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A small unlabelled log, none of the optional peers, and a TMPDIR of 95 characters."""
    home = tmp_path_factory.mktemp("home")
    log = ctrlab.synth(home / "it's mine.tsv", 200)
    log.write_text("".join(line.partition("\t")[2] for line in log.read_text().splitlines(keepends=True)))
    (home / "hiding").mkdir()
    (home / "hiding/sitecustomize.py").write_text(
        "import sys\nsys.modules.update(polars=None, h5py=None, farmhash=None)"
    )
    python_path = os.pathsep.join([str(home / "hiding"), str(Path(ctrlab.__file__).parent.parent)])
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        long = f"{short}/".ljust(95, "x")
        os.mkdir(long)
        arguments = [str(log), "--only", "02"]
        return Report(home, arguments, PYTHONPATH=python_path, TMPDIR=long)


def test_the_front_page_leads_to_every_notebook_and_figure(awkward):
    assert_fit_to_pass_on(awkward.folder, str(awkward.folder.parent))
    for notebook, result in awkward.results.items():
        assert f'"{notebook}.html"' in awkward.front_page and f"figures/{result['figure']}.svg" in awkward.front_page
        page = (awkward.folder / f"{notebook}.html").read_text()
        for figure in result["figures"]:
            assert all(f'href="figures/{figure["name"]}.{kind}"' in page for kind in ("svg", "png", "csv"))
    assert "on synthetic data" in awkward.front_page  # which stands in for what so small a log cannot show


def test_the_front_pages_code_runs_and_follows_the_advice(awkward, monkeypatch):
    shown = re.search('id="code".*?<pre>(.*?)</pre>', awkward.front_page, re.DOTALL)[1]
    monkeypatch.chdir(awkward.folder.parent)
    pasted = {}
    exec(html.unescape(re.sub("<.*?>", "", shown)), pasted)
    store = pasted["store"]
    values = {name: value for result in awkward.results.values() for name, value in result["values"].items()}
    assert store.vocab.facts["min_count"] == values["min_count"]
    assert len(store) == 200


def test_an_absent_peer_is_left_out_and_named(awkward):
    (skipped,) = [skipped for skipped in awkward.results["02_word2id"]["skipped"] if "polars" in skipped]
    assert "not installed" in skipped and skipped in awkward.printed
    assert re.search("<b>Skipped</b> [^.]*polars", awkward.front_page)
