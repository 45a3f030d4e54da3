"""Notebooks for tests: writing one of a few cells, and running one of ours without a kernel."""

import nbformat
from conftest import ROOT
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

PARAMETERS = 'data = ""\nout = ""\nlayout = {}\nrows = 10\nending = "decide"'
STALE = "committed with the notebook"


def write_notebook(path, *sources, parameters=PARAMETERS):
    cells = [new_markdown_cell(f"# What of {path.stem}?\n![logo](https://example.org/logo.png)")]
    if parameters:
        cells.append(new_code_cell(parameters, metadata={"tags": ["parameters"]}))
    cells += [new_code_cell(source, outputs=[new_output("stream", text=STALE)]) for source in sources]
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=cells), path)


def run_here(notebook, **parameters):
    """The notebook's names, after its cells have run in this process, which spares a kernel's start."""
    names = {}
    for cell in nbformat.read(ROOT / f"notebooks/{notebook}.ipynb", as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
            if "parameters" in cell.metadata.get("tags", []):
                names |= parameters
    return names
