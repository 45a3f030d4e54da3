"""Notebooks of a few cells, for the tests of whatever runs them."""

import nbformat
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
