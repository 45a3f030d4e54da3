"""Whether every cell of a notebook can be run again with the same outputs and exports.

`with_repeats` writes a longer notebook, in which each code cell runs three times: in its place, again at once, and
again after the end, going backwards, so that it meets all that later cells left behind. The last then runs once more.

Timings are set aside by replaying them: a repeated cell gets the measurements of its first run. The rest must be equal.

To save time, every PNG is small, and only a cell's first run lays a figure out and writes its SVG.
"""

import copy
import dis
import gc
import hashlib
import json
import re
import sys
import warnings
from collections import defaultdict
from functools import wraps
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell

WARNING = "[warning] "
_EXPORTS = "exports.jsonl"  # a line after each cell
_DPI = 50  # a changed digit still changes pixels


# Before the run


def names_bound(code, at_top=True):
    """The global names that this code assigns, imports or deletes, also from inside its functions."""
    binding = {"STORE_GLOBAL", "DELETE_GLOBAL"} | ({"STORE_NAME", "DELETE_NAME"} if at_top else set())
    names = {step.argval for step in dis.get_instructions(code) if step.opname in binding}
    for constant in code.co_consts:
        if isinstance(constant, type(code)):
            names |= names_bound(constant, at_top=False)
    return names - {"_", "__doc__"}


def shared_names(notebook):
    """Each global name that several cells bind, with those cells' numbers."""
    cells_of = defaultdict(list)
    for number, cell in enumerate(notebook.cells):
        if cell.cell_type == "code":
            for name in names_bound(compile(cell.source, f"cell {number}", "exec")):
                cells_of[name].append(number)
    return {name: numbers for name, numbers in sorted(cells_of.items()) if len(numbers) > 1}


def with_repeats(notebook, out):
    """The parameters cell runs once: papermill's values follow it, and it holds nothing but literals."""
    numbers = [number for number, cell in enumerate(notebook.cells) if cell.cell_type == "code"]
    parameters = next(number for number in numbers if "parameters" in notebook.cells[number].metadata.get("tags", []))
    numbers.remove(parameters)
    runs = [(number, when) for number in numbers for when in ("first", "at once")]
    runs += [(number, "after the whole notebook") for number in reversed(numbers)]
    runs += [(numbers[-1], "after all other cells were run again")]

    setup = [
        f"__import__('sys').path.append({str(Path(__file__).parent)!r})",
        f"__import__('rerunning').watch_cells({[number for number, _ in runs]}, {str(out)!r})",
    ]
    cells = [notebook.cells[parameters], new_code_cell("\n".join(setup))]
    for number, when in runs:
        cells.append(new_code_cell(notebook.cells[number].source, metadata={"number": number, "when": when}))
    return nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata)


# In the kernel

_measured = defaultdict(list)  # for each cell: the calls of its first run, and their results
_running = {"cell": None, "is_repeat": False, "calls": 0, "figures": 0}
_cells_seen = set()


def _begin_cell(number):
    _running.update(cell=number, is_repeat=number in _cells_seen, calls=0, figures=0)
    _cells_seen.add(number)
    if len(_cells_seen) == 2:  # the first cell imports, and some notebooks collect garbage before each timed run
        gc.freeze()


def _described(argument):
    """Methods are new objects in each run of a cell, so a mapping of them is known by its keys."""
    if isinstance(argument, dict) and all(map(callable, argument.values())):
        argument = list(argument)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(argument))


def _replayed(function):
    @wraps(function)
    def replay(*arguments, **options):
        call = [function.__name__, *map(_described, arguments)]
        call += [f"{name}={_described(value)}" for name, value in options.items()]
        first_run = _measured[_running["cell"]]
        if not _running["is_repeat"]:
            result = function(*arguments, **options)
            first_run.append((call, copy.deepcopy(result)))
            return result
        assert _running["calls"] < len(first_run), f"run again, the cell measures more: {call}"
        first_call, result = first_run[_running["calls"]]
        assert call == first_call, f"run again, the cell measures {call}, and at first {first_call}"
        _running["calls"] += 1
        return copy.deepcopy(result)

    return replay


def _show_warning(message, *_, **__):
    print(WARNING + " ".join(str(message).split()), file=sys.stderr)


def _cheaper(savefig):
    @wraps(savefig)
    def save(figure, file, **options):
        if not (_running["is_repeat"] and str(file).endswith(".svg")):
            savefig(figure, file, **options | {"dpi": _DPI})

    return save


def _laid_out_once(settle):
    """A repeated cell's figure gets the places that the layout found for its first one."""
    first_places = defaultdict(list)

    def settle_as_before(figure):
        texts = [text for text in figure.texts if text in (figure._suptitle, figure._supxlabel)]
        of_cell = first_places[_running["cell"]]
        if not _running["is_repeat"]:
            settle(figure)
            of_cell.append([part.get_position() for part in (*figure.axes, *texts)])
            return
        figure.set_layout_engine("none")
        for part, place in zip((*figure.axes, *texts), of_cell[_running["figures"]], strict=True):
            part.set_position(place)
        _running["figures"] += 1

    return settle_as_before


def watch_cells(numbers, out):
    """`numbers` are those of the cells that follow. Hooks are much quicker than more cells between them."""
    gc.set_threshold(100_000)  # once torch is imported, a full collection takes half a second

    from IPython import get_ipython
    from matplotlib.figure import Figure

    from ctrlab.lab import measure, plots

    Figure.savefig = _cheaper(Figure.savefig)
    plots.settle = _laid_out_once(plots.settle)
    measure.compare = _replayed(measure.compare)
    measure.peak_memory_alone = _replayed(measure.peak_memory_alone)
    warnings.showwarning = _show_warning
    to_come = iter(numbers)
    Path(out, _EXPORTS).write_text("")
    get_ipython().events.register("pre_run_cell", lambda _: _begin_cell(next(to_come)))
    get_ipython().events.register("post_run_cell", lambda _: _record_exports(out))  # which follows this cell too


def _record_exports(out):
    """The results, which hold the figures' titles, and a digest of each CSV and PNG."""
    exports = {}
    for file in Path(out).glob("results/*.json"):
        exports |= {f"{file.name}: {key}": value for key, value in json.loads(file.read_text()).items()}
    for file in [*Path(out).glob("figures/*.csv"), *Path(out).glob("figures/*.png")]:
        exports[file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
    with open(Path(out, _EXPORTS), "a") as record:
        print(json.dumps(exports), file=record)


# After the run


def _stream(cell, name):
    return "".join(output.text for output in cell.outputs if output.get("name") == name)


def _shown(cell):
    """Streams come in arbitrary pieces. A warning is given only once, so standard error is left out."""
    shown = {"printed": _stream(cell, "stdout")}
    for position, output in enumerate(output for output in cell.outputs if "data" in output):
        shown |= {f"output {position} ({kind})": content for kind, content in output.data.items()}
    return shown


def _differences(before, after):
    for key in sorted(before.keys() | after.keys()):
        was, now = json.dumps(before.get(key)), json.dumps(after.get(key))
        if was != now:
            parting = next((at for at, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), 0)
            near = slice(max(0, parting - 60), parting + 60)
            yield f"{key} was {was[near]}, and is {now[near]}"


def faults(out):
    """What went wrong in the run of a notebook from `with_repeats`, a sentence each."""
    found = []
    first_shown = {}
    cells = [cell for cell in nbformat.read(out / "executed.ipynb", as_version=4).cells if "when" in cell.metadata]
    exports = [json.loads(line) for line in (out / _EXPORTS).read_text().splitlines()]
    for position, cell in enumerate(cells):
        number, when = cell.metadata.number, cell.metadata.when
        place = f"cell {number} ({cell.source.splitlines()[0][:50]}), run {when}"
        errors = [output for output in cell.outputs if output.output_type == "error"]
        if errors:
            return [*found, f"{place}: {errors[0].ename}: {errors[0].evalue}"]
        pink = [line for line in _stream(cell, "stderr").splitlines() if not line.startswith(WARNING)]
        if pink:
            found.append(f"{place}: wrote to stderr: {pink[:3]}")
        if position + 1 == len(exports):
            return [*found, f"{place}: it did not end"]
        if when == "first":
            first_shown[number] = _shown(cell)
        else:
            found += [f"{place}: {change}" for change in _differences(first_shown[number], _shown(cell))]
            changes = _differences(exports[position], exports[position + 1])
            found += [f"{place}: the export {change}" for change in changes]
    return found
