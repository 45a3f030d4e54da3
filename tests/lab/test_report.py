import json
import os
import re
import tempfile

import pandas as pd
import pytest
from logs_by_hand import as_text, criteo_rows
from passing_on import assert_fit_to_pass_on
from small_notebooks import STALE, write_notebook

from ctrlab import UsageError
from ctrlab.cli import main
from ctrlab.lab import kernel, notebooks
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
from ctrlab.lab.report.front_page import synthetic_tag
from ctrlab.lab.report.redacting import Redactor
from ctrlab.util import sockets

BODY = """
import pandas as pd
from ctrlab.lab import measure, plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
inputs = Inputs(data, out, rows, layout=layout)
page = Page(NAME, out, inputs.description)
table = pd.DataFrame({"method": inputs.layout.sparse, "rate": 1.0})
page.figure("bars", plots.bars(table, inputs.description, "rows"), table)
print(inputs.text)
if ending == "fail" and NAME == "01_first":
    raise ValueError(f"it went wrong with {inputs.whole.vocab['=1+1'].tokens[2].as_py()!r} in {data}")
"""
END = """
measure.was_busy = lambda: NAME == "02_second"
page.decide(f"Use {inputs.description}. That is all.", "None.", "bars")
"""


@pytest.fixture
def two_notebooks(tmp_path, monkeypatch):
    for name in ("01_first", "02_second"):
        write_notebook(tmp_path / f"shipped/{name}.ipynb", f"NAME = {name!r}", BODY, END)
    monkeypatch.setattr(notebooks, "shipped", lambda _: tmp_path / "shipped")


@pytest.mark.slow
def test_a_report_with_a_failure_and_its_repair(tmp_path, capsys, two_notebooks):
    (tmp_path / "my secrets").mkdir()
    log, out = tmp_path / "my secrets/<b>$_{a$ 'day'.csv", tmp_path / "report {x}"
    log.write_text("click,=1+1\n0,alice \n1,alice \n")
    command = ["report", str(log), "--out", str(out), "--sparse", "=1+1"]
    assert main([*command, "-p", "ending", "fail"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{out / 'index.html'}\n" and "01_first failed" in printed.err
    assert f"it went wrong with 'alice ' in {log}" in printed.err
    for file in ("notebooks/01_first.ipynb", "01_first.html", "index.html"):
        assert "it went wrong" in (out / file).read_text()
    assert (out / "01_first.html").read_text().count("<h1>") == 1
    assert "begin or end with a space" in (out / "index.html").read_text()
    assert_fit_to_pass_on(out, STALE, "alice", "secrets", tmp_path.name)

    assert main([*command, "--only", "1"]) == 0
    results = json.loads((out / "results.json").read_text())
    assert [result["error"] for result in results["measurements"].values()] == [None, None]
    assert results["log"]["rows"] == 2 and results["hardware"]["cores"] and results["versions"]["numba"]
    assert results["busy"] is True
    pages = {page.stem: page.read_text() for page in out.glob("*.html")}
    assert {name for name, text in pages.items() if "machine was busy" in text} == {"index", "02_second"}
    assert all("&lt;b&gt;$_{a$" in text and "<b>$" not in text for text in pages.values())
    first = pages["01_first"]
    assert first.index('class="finding">Use') < first.index("_bars.svg") < first.index("<details>")
    assert '<div class="on-phone"><img src="figures/narrow/' in first and "<picture>" not in first
    assert "import" not in re.sub("<details>.*?</details>", "", first, flags=re.DOTALL)
    assert_fit_to_pass_on(out, STALE, "alice", "secrets", tmp_path.name)
    assert pd.read_csv(next(out.glob("figures/01*_bars.csv")))["method"].tolist() == ["'=1+1"]


@pytest.mark.slow
def test_a_users_own_notebooks_and_another_log(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "report"
    (tmp_path / "log.csv").write_text("click,a,b\n0,x,y\n1,x,z\n")
    write_notebook(tmp_path / "mine/01_segment.ipynb", "print(open('beside.txt').read())", parameters=None)
    write_notebook(tmp_path / "mine/my copy.ipynb", "NAME = '01_segment'; out = 'elsewhere'", BODY, END)
    (tmp_path / "mine/beside.txt").write_text("read from its own folder")
    command = ["report", "log.csv", "--out", "report", "--only", "mine/01_segment.ipynb"]
    assert main([*command, "mine/my copy.ipynb", "--sparse", "a"]) == 0
    assert "read from its own folder" in (out / "01_segment.html").read_text()
    assert (out / "01_segment.html").read_text().count("<h1>") == 1
    assert "Use log.csv (2 rows)." in (out / "index.html").read_text()
    assert json.loads((out / "results.json").read_text())["busy"] is False
    assert_fit_to_pass_on(out, STALE, tmp_path.name)
    page = (out / "my copy.html").read_text()
    capsys.readouterr()

    assert main([*command, "--sparse", "b"]) == 0
    assert "my copy are of another log, or of other columns, so they were moved to report/earlier/1" in (
        capsys.readouterr().err
    )
    assert list(json.loads((out / "results.json").read_text())["measurements"]) == ["01_segment"]
    assert not list(out.glob("my copy.*")) and not list(out.glob("figures/**/*.*"))
    assert (out / "earlier/1/my copy.html").read_text() == page
    assert_fit_to_pass_on(out / "earlier/1")


@pytest.mark.parametrize(
    ("only", "message"),
    [
        (["mine/02_word2id.ipynb"], "there is no notebook at"),
        (["start"], "there is no notebook 'start' for a report"),
        (["1", "mine/01_segment.ipynb"], "would share a page"),
        (["mine/index.ipynb"], "would replace the report's front page"),
        (["mine/01_segment.ipynb"], "is not a notebook"),
    ],
)
def test_a_choice_that_cannot_run_is_refused_at_once(tmp_path, monkeypatch, capsys, only, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    for name in ("01_segment", "index"):
        (tmp_path / f"mine/{name}.ipynb").write_text("print(1)")
    assert main(["report", "--only", *only]) == 1
    assert message in capsys.readouterr().err and os.listdir(tmp_path) == ["mine"]


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("in {tmp}/my report/figures/a.svg", "in ./figures/a.svg"),
        ("file://{tmp}/my notes/a.ipynb", "file://…/a.ipynb"),
        ('File "/usr/lib/python3/os.py", line 7', 'File "…/os.py", line 7'),
        ("a.csv: numbers such as 1.382 are read as fractions", "a.csv: numbers are read as fractions"),
        ("turned tokens into numbers, such as 1.2E+07, in C1, C2.", "turned tokens into numbers in C1, C2."),
        ("rows/s, and/or </td></tr> 1 /2/ https://example.org/usr/lib/ ~/usr/a ../usr/a", None),
    ],
)
def test_paths_and_examples_are_taken_out_of_text(tmp_path, text, redacted):
    redactor = Redactor(tmp_path / "my report", None, [tmp_path / "my notes"])
    assert redactor.apply({"key": [text.format(tmp=tmp_path)]}) == {"key": [redacted or text]}


def test_the_folders_above_a_log_that_is_a_folder_are_taken_out(tmp_path, monkeypatch):
    log = tmp_path / "my secrets/logs"
    (log / "monday").mkdir(parents=True)
    (log / "monday/part-0").write_text(as_text(criteo_rows(5)))
    monkeypatch.setattr(kernel, "execute", lambda notebook, target, *_: write_notebook(target))
    main(["report", str(log), "--out", str(tmp_path / "report"), "--only", "1"])
    assert json.loads((tmp_path / "report/results.json").read_text())["parameters"]["01_segment"]["data"] == "…/logs"


@pytest.mark.parametrize(
    ("footnotes", "tag"),
    [
        (["my synthetic log (40 rows)"], ""),
        (["my synthetic log (40 rows) and 6,000 synthetic rows"], "partly on synthetic data"),
        (["my synthetic log (40 rows)", "synthetic keys"], "partly on synthetic data"),
        (["6,000 row numbers", "6,000 synthetic rows"], "on synthetic data"),
    ],
)
def test_synthetic_data_is_told_from_the_log(footnotes, tag):
    assert synthetic_tag([{"data": data} for data in footnotes], {"files": ["my synthetic log"]}) == tag


@pytest.mark.parametrize("command", [["report", "--out"], ["notebooks"]])
def test_a_url_is_no_folder(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    assert main([*command, "s3://bucket/report"]) == 1
    assert "is a URL" in capsys.readouterr().err
    for make in (lambda out: Inputs("", out, 10), lambda out: Page("01_first", out, "rows")):
        with pytest.raises(UsageError, match="is a URL"):
            make("s3://bucket/report")
    assert not list(tmp_path.iterdir())


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["notebooks", "~/mine"]) == 0 and capsys.readouterr().out == f"{tmp_path}/home/mine\n"
    assert Inputs("", "~/mine", 1e1).text.parent == tmp_path / "home/mine/work"
    Page("01_first", "~/mine", "rows").decide("Do.", "None.", "figure")
    assert (tmp_path / "home/mine/results/01_first.json").exists() and os.listdir(tmp_path) == ["home"]


@pytest.mark.parametrize(
    "name", ["index.html", "results.json", "plan.yaml", "01_segment.html", "notebooks/01_segment.ipynb"]
)
def test_a_users_own_file_is_not_overwritten(tmp_path, capsys, name):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / name).write_text('{"mine": 1}')
    assert main(["report", "--out", str(tmp_path), "--only", "1"]) == 1
    assert f"would overwrite {tmp_path / name}" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ['{"mine": 1}']


def test_with_no_room_for_sockets_a_link_will_do(tmp_path, monkeypatch, capsys):
    long = tmp_path / ("x" * 95)
    long.mkdir()
    monkeypatch.setattr(sockets, "_SHORT_FOLDER", str(tmp_path / "absent"))
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    assert main(["report", "--out", str(tmp_path / "report")]) == 1
    assert "Set TMPDIR" in capsys.readouterr().err and not (tmp_path / "report").exists()
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        os.symlink(long, f"{short}/link")
        monkeypatch.setenv("TMPDIR", f"{short}/link")
        monkeypatch.setattr(tempfile, "tempdir", None)
        assert sockets.short_temporary_folder() == f"{short}/link"
