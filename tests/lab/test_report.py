import gzip
import json
import re

import nbformat
import pandas as pd
import pytest
from logs_by_hand import HEADER, as_text, assert_holds, criteo_rows

from ctrlab.cli import main
from ctrlab.lab import notebooks
from ctrlab.lab.inputs import Inputs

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
