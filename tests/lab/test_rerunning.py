"""The check that cells can be run again must itself fail when they cannot."""

import nbformat
import pytest
import rerunning
from conftest import run_papermill
from nbformat.v4 import new_code_cell, new_notebook

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def notebook_of(*sources):
    parameters = new_code_cell('out = ""', metadata={"tags": ["parameters"]})
    return new_notebook(cells=[parameters, *map(new_code_cell, sources)], metadata=KERNEL)


@pytest.mark.parametrize(
    "source",
    [
        "x = 2",
        "x += 1",
        "for x in (): pass",
        "import os as x",
        "def x(): pass",
        "with open('f') as x: pass",
        "[(x := n) for n in ()]",
        "del x",
        "def f():\n    global x\n    x = 2",
    ],
)
def test_a_name_that_two_cells_bind_is_found(source):
    assert rerunning.shared_names(notebook_of("x = 1", source)) == {"x": [1, 2]}


@pytest.mark.parametrize("source", ["[x for x in ()]", "def f(x):\n    x = 2", "class C:\n    x = 2", "y = x"])
def test_a_local_name_is_not_shared(source):
    assert rerunning.shared_names(notebook_of("x = 1", source)) == {}


def test_a_parameter_may_not_be_rebound(rerun_notebook, tmp_path):
    nbformat.write(notebook_of("out = out + '/x'"), tmp_path / "rebinding.ipynb")
    with pytest.raises(AssertionError, match=r"'out': \[0, 1\]"):
        rerun_notebook("rebinding", tmp_path)


@pytest.mark.slow
def test_each_faulty_cell_is_named_and_no_other(tmp_path):
    notebook = notebook_of(
        "import os, random, sys, warnings\nfrom ctrlab.lab import measure\nos.makedirs('figures', exist_ok=True)",
        "sizes = {'a': 1}",
        "print(measure.compare({name: lambda: 1 for name in sizes}, repeats=2, seconds=0.01).table())",
        "warnings.warn('a warning may be pink')",
        "random.random()",
        "print('pink', file=sys.stderr)",
        "with open('figures/rows.csv', 'a') as file:\n    file.write('1')",
        "print(sizes)",
        "import matplotlib.figure\nfigure = matplotlib.figure.Figure()\n"
        "figure.text(0, 0, len(sizes), size=7)\nfigure.savefig('figures/digit.png')",
        "sizes['b'] = 2",
    )
    nbformat.write(rerunning.with_repeats(notebook, tmp_path), tmp_path / "faulty.ipynb")
    run_papermill(tmp_path / "faulty.ipynb", tmp_path / "no preset", tmp_path, {})
    faults = rerunning.faults(tmp_path)

    def of_cell(number):
        return "\n".join(fault for fault in faults if fault.startswith(f"cell {number} "))

    assert "run at once" not in of_cell(3), "its timings are replayed"
    assert "run after the whole notebook: AssertionError: run again, the cell measures" in of_cell(3)
    assert "run at once: output 0" in of_cell(5)
    assert "wrote to stderr" in of_cell(6)
    assert "run at once: the export rows.csv" in of_cell(7)
    assert "run at once" not in of_cell(8)
    assert "run after the whole notebook: printed" in of_cell(8)
    assert "run at once" not in of_cell(9)
    assert "run after the whole notebook: the export digit.png" in of_cell(9)
    assert not any(map(of_cell, (1, 2, 4, 10)))
