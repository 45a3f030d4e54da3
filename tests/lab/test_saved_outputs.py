"""The committed notebooks hold fresh outputs from synthetic rows. `make notebooks` renews them."""

import json
from pathlib import Path

import nbformat
import pytest
import refresh_notebooks
import saved_outputs
from conftest import ROOT
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_committed_notebook_has_fresh_outputs(path):
    faults = saved_outputs.faults(nbformat.read(path, as_version=4))
    assert faults == [], f"run `make notebooks ARGS={path.stem}`, or `git restore` a notebook that you only explored"


def source_notebook():
    parameters = new_code_cell('out = "out"', metadata={"tags": ["parameters"]})
    code = new_code_cell("from ctrlab.lab.studies import mine as study")
    return new_notebook(cells=[new_markdown_cell("# Why?"), parameters, code])


def as_papermill_leaves_it(*outputs):
    executed = source_notebook()
    executed.metadata["papermill"] = {"start_time": "today"}
    executed.cells[-1].outputs = list(outputs)
    executed.cells[-1].metadata["execution"] = {"iopub.status.busy": "today"}
    executed.cells.insert(2, new_code_cell('out = "today"', metadata={"tags": ["injected-parameters"]}))
    return executed


def saved(*outputs):
    notebook = saved_outputs.with_outputs(source_notebook(), as_papermill_leaves_it(*outputs))
    return nbformat.reads(nbformat.writes(notebook), as_version=4)


def printed(text):
    return new_output("stream", name="stdout", text=text)


def test_only_the_outputs_of_a_run_are_kept():
    text = printed("3M rows/s, 1/2/3\n<b>reports/notebooks/a.svg</b></p> https://example.org/a/b ~/logs/a\n")
    notebook = saved(new_output("display_data", data={}), text)
    assert notebook.cells[-1].outputs == [text]
    assert "today" not in nbformat.writes(notebook)
    assert saved_outputs.faults(notebook) == []


@pytest.mark.parametrize(
    ("outputs", "fault"),
    [
        ([], "no outputs"),
        ([new_output("error", ename="KeyError", evalue="", traceback=[])], "raised KeyError"),
        ([new_output("stream", name="stderr", text="hm")], "standard error"),
        ([printed("in /home/ann/train.txt")], "/home/ann"),
        ([new_output("display_data", data={"text/html": "<td>/srv/logs</td>"})], "/srv/logs"),
        ([new_output("display_data", data={"image/png": "A" * saved_outputs.MOST_BYTES})], "bytes"),
    ],
)
def test_unfit_outputs_are_found(outputs, fault):
    (found,) = saved_outputs.faults(saved(*outputs))
    assert fault in found


def test_outputs_go_stale_with_the_code_and_not_with_the_prose():
    notebook = saved(printed("a"))
    notebook.cells[0].source += " And how?"
    assert saved_outputs.faults(notebook) == []
    notebook.cells[1].source += "\nrows = 5"
    notebook.cells[2].outputs = [printed("my own log")]
    assert saved_outputs.faults(notebook) == [
        "its code or its study has changed since it ran",
        "its outputs are of another run",
    ]


@pytest.mark.parametrize(("edited", "is_stale"), [("mine", True), ("figures", True), ("other", False)])
def test_outputs_go_stale_with_the_studies_that_they_use(edited, is_stale, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_outputs.studies, "__file__", str(tmp_path / "__init__.py"))
    for name, text in {"mine": "from ctrlab.lab.studies.figures import draw", "figures": "", "other": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    notebook = saved(printed("a"))
    with open(tmp_path / f"{edited}.py", "a") as study:
        study.write("\nWORDS = 1")
    assert bool(saved_outputs.faults(notebook)) == is_stale


def test_a_busy_run_is_kept_only_if_asked_and_then_renews_the_figures_of_the_docs(tmp_path, monkeypatch):
    def execute(notebook, target, parameters):
        nbformat.write(as_papermill_leaves_it(printed("a")), target)
        results = {"busy": True, "figures": [{"name": "01_shown"}, {"name": "01_other"}]}
        Path("out/results/01_mine.json").write_text(json.dumps(results))
        for name in ("01_shown.png", "01_shown.svg", "01_shown.csv", "01_other.png", "01_other.csv"):
            Path("out/figures", name).write_text("new")

    monkeypatch.setattr(refresh_notebooks.kernel, "execute", execute)
    monkeypatch.chdir(tmp_path)
    for folder in ("out/results", "out/figures", "figures"):
        Path(folder).mkdir(parents=True)
    Path("README.md").write_text("![a](figures/01_shown.png) ![b](figures/01_recorded.png)")
    Path("figures/01_recorded.png").write_text("old")
    path = tmp_path / "01_mine.ipynb"
    nbformat.write(source_notebook(), path)
    before = path.read_bytes()

    assert "busy" in refresh_notebooks.refresh(path, tmp_path)[0]
    assert path.read_bytes() == before
    assert not Path("figures/01_shown.png").exists()

    assert refresh_notebooks.refresh(path, tmp_path, keep_busy=True) == []
    assert saved_outputs.faults(nbformat.read(path, as_version=4)) == []
    figures = {file.name: file.read_text() for file in Path("figures").iterdir()}
    assert figures == {"01_shown.png": "new", "01_shown.csv": "new", "01_recorded.png": "old"}


def test_notebooks_are_chosen_by_name_or_number():
    assert [path.stem for path in refresh_notebooks.chosen(["4", "start"])] == ["start", "04_prefetch"]
    assert [path.stem for path in refresh_notebooks.chosen(["start"])] == ["start"]
    assert sorted(refresh_notebooks.chosen([])) == sorted(ROOT.glob("notebooks/*.ipynb"))
