"""What the library shows in a notebook: messages, warnings, errors and progress."""

import sys
from types import SimpleNamespace

import nbformat
import pytest
from conftest import ROOT
from small_notebooks import write_notebook

from ctrlab.lab import kernel
from ctrlab.lab.chosen_log import LAB_LOG
from ctrlab.util import progress

CELLS = {
    "imports": "from ctrlab import errors\nfrom ctrlab.lab.inputs import Inputs\nfrom ctrlab.util import progress",
    "message": "progress.say('ordinary')",
    "warning": "errors.warn_of_data('no clicks')",
    "progress": "with progress.progress('work', 1, 'rows') as bar:\n    bar.refresh()",
    "no log": "print(Inputs('', 'out', 10).description)",
    "wrong path": "inputs = Inputs('train.txt', 'out', 10)",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Each cell's outputs, run as a report runs them, from a terminal of `make lab DATA=...`."""
    folder = tmp_path_factory.mktemp("kernel")
    write_notebook(folder / "in.ipynb", *CELLS.values(), parameters=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv(LAB_LOG, '{"files": ["/stray.txt"], "layout": {}}')
        kernel.execute(folder / "in.ipynb", folder / "out.ipynb", {})
    executed = [cell for cell in nbformat.read(folder / "out.ipynb", as_version=4).cells if cell.cell_type == "code"]
    return {name: cell.outputs for name, cell in zip(CELLS, executed, strict=True)}


@pytest.mark.slow
def test_only_a_warning_is_pink_and_it_is_one_line(shown):
    assert [(output.name, output.text) for output in shown["message"]] == [("stdout", "ordinary\n")]
    assert [(output.name, output.text) for output in shown["warning"]] == [("stderr", "DataWarning: no clicks\n")]
    assert shown["progress"] == []


@pytest.mark.slow
def test_a_report_does_not_read_the_log_of_the_lab(shown):
    assert shown["no log"][0].text == "10 synthetic rows\n"


@pytest.mark.slow
def test_a_mistake_shows_the_users_line_and_the_message(shown):
    line, message = shown["wrong path"][0].traceback
    assert line == f"Line 1: {CELLS['wrong path']}"
    assert message.startswith("DataError: train.txt: no such file, folder or pattern in ")
    assert str(ROOT / "lib") not in message


def test_a_terminal_gets_messages_on_standard_error(capsys):
    progress.say("ordinary")
    progress.say("hushed", quiet=True)
    assert capsys.readouterr() == ("", "ordinary\n")


def test_a_watched_cell_draws_its_bar_in_one_output_and_empties_it(monkeypatch, capsys):
    drawn = []

    def display(content, **_):
        assert not drawn
        drawn.append(content)
        return SimpleNamespace(update=lambda content, **_: drawn.append(content))

    watched = SimpleNamespace(get_parent=lambda: {"content": {"allow_stdin": True}})
    monkeypatch.setattr(progress, "notebook_kernel", lambda: watched)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    with progress.progress("parsing", 10, "rows") as bar:
        bar.delay = bar.mininterval = 0
        bar.update(5)
    assert "parsing:  50%" in drawn[0]["text/plain"] and "| 5/10 rows [" in drawn[0]["text/plain"]
    assert not any(drawn[-1].values())
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_the_kernels_own_log_stays_off_the_terminal(tmp_path, capfd):
    source = "get_ipython().kernel.log.error('KeyboardInterrupt caught in kernel.')"
    write_notebook(tmp_path / "in.ipynb", source, parameters=None)
    assert kernel.execute(tmp_path / "in.ipynb", tmp_path / "out.ipynb", {}) is None
    assert "KeyboardInterrupt" not in capfd.readouterr().err
