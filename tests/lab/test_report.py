import gzip
import json
import os
import re
import tempfile

import nbformat
import pandas as pd
import pytest
from logs_by_hand import HEADER, as_text, assert_holds, criteo_rows

from ctrlab import UsageError
from ctrlab.cli import main
from ctrlab.lab import notebooks
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
from ctrlab.util import sockets

PARAMETERS = 'data = ""\nout = ""\nlayout = {}\nrows = 10\nending = "decide"'
BODY = """
import pandas as pd
from ctrlab.lab import plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
inputs = Inputs(data, out, rows, layout=layout)
page = Page(NAME, out, inputs.description)
table = pd.DataFrame({"method": inputs.layout.sparse, "rate": 1.0})
page.figure("bars", plots.bars(table, inputs.description, "rows"), table)
assert ending != "fail" or NAME != "01_first", "it went wrong"
page.decide(f"Use {inputs.description}.", "None.", "bars")
"""


@pytest.fixture
def two_notebooks(tmp_path, monkeypatch):
    for name in ("01_first", "02_second"):
        cells = [
            nbformat.v4.new_markdown_cell(f"# What of {name}?"),
            nbformat.v4.new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]}),
        ]
        cells.append(nbformat.v4.new_code_cell(BODY.replace("NAME", repr(name))))
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python"}}),
            tmp_path / f"{name}.ipynb",
        )
    monkeypatch.setattr(notebooks, "shipped", lambda _: tmp_path)


@pytest.mark.slow
def test_a_report_with_a_failure_and_its_repair(tmp_path, capsys, two_notebooks):
    log, out = tmp_path / "<b>$_{a$ 'day'.csv", tmp_path / "report {x}"
    log.write_text("click,=1+1\n0,a\n1,b\n")
    command = ["report", str(log), "--out", str(out), "--sparse", "=1+1"]
    assert main([*command, "-p", "ending", "fail"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{out / 'index.html'}\n" and "01_first failed" in printed.err
    assert "it went wrong" in (out / "notebooks/01_first.ipynb").read_text()
    assert "it went wrong" in (out / "index.html").read_text()

    assert main([*command, "--only", "1"]) == 0
    results = json.loads((out / "results.json").read_text())
    assert [result["error"] for result in results["measurements"].values()] == [None, None]
    assert results["log"]["rows"] == 2 and results["hardware"]["cores"] and results["versions"]["numba"]
    for page in out.glob("*.html"):
        text = page.read_text()
        assert "&lt;b&gt;$_{a$" in text and "<b>$" not in text
        assert not re.search(r"""(src=|<link[^>]*href=|url\(|import\s*\(?)\s*["']?(https?:)?//""", text)
    assert all(
        (out / link).exists() for link in re.findall(r'(?:src|href)="([^#"]+)"', (out / "index.html").read_text())
    )
    assert pd.read_csv(out / "figures/01_bars.csv")["method"].tolist() == ["'=1+1"]


@pytest.mark.parametrize("dialect", ["clean", "compressed csv"])
def test_notebooks_get_the_head_of_any_log_as_plain_text(tmp_path, dialect):
    rows = criteo_rows(50)
    text = as_text(rows).encode() if dialect == "clean" else gzip.compress(as_text([HEADER, *rows], ",").encode())
    (tmp_path / "log").write_bytes(text)
    inputs = Inputs(str(tmp_path / "log"), tmp_path / "out", rows=30)
    assert inputs.description == "log (the first 30 of 50 rows)" and inputs.is_rewritten == (dialect != "clean")
    assert inputs.layout.is_criteo and inputs.at_size() is inputs
    assert_holds(inputs.prepared(), rows[:30])
    assert_holds(inputs.head(7).prepared(), rows[:7])
    assert Inputs(str(tmp_path / "log"), tmp_path / "out", rows=99).at_size().description == "99 synthetic rows"


def test_a_report_inside_the_logs_folder_is_no_log(tmp_path):
    (tmp_path / "day_0").write_text(as_text(criteo_rows(50)))
    assert Inputs(str(tmp_path), tmp_path / "report", rows=30).prepared()
    assert Inputs(str(tmp_path), tmp_path / "report", rows=30).total_rows == 50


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


@pytest.mark.parametrize("name", ["index.html", "results.json", "notebooks/01_segment.ipynb"])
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
