"""Run the notebooks on a log, and gather their decisions on a front page. No page loads anything from the network.

Whatever can be checked is checked before the log is prepared. A report replaces only what an earlier one wrote.
docs/formats.md lists the files.
"""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ctrlab.errors import UsageError
from ctrlab.lab import kernel, measure
from ctrlab.lab.notebooks import Notebook, choose, parameters_for
from ctrlab.lab.page import as_html
from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.util.files import PathLike, local_path, replacing, write_json
from ctrlab.util.sockets import short_temporary_folder

VERSION = 1
_PACKAGES = "ctrlab numba numpy torch pandas pyarrow polars h5py matplotlib papermill cupy-cuda12x cupy-cuda13x"
_COPIED_FROM_MANIFEST = ("rows", "clicks", "labelled", "dense", "sparse", "fingerprint", "warnings")

Result = dict[str, Any]  # of one notebook: what its `Page` wrote, and how it was run


def make_report(
    logs: Sequence[str],
    out: PathLike,
    preset: str,
    only: Sequence[str],
    typed: Mapping[str, str],
    layout: dict[str, Any],
) -> list[str]:
    """Returns the notebooks that failed. With `only`, the others' results stay if they are of the same log."""
    out = local_path(out)
    notebooks = choose(only)
    parameters = parameters_for(notebooks, preset, typed)
    if layout and not logs:
        raise UsageError("the layout options describe a log, and none was given")
    _refuse_to_overwrite(out, notebooks)
    short_temporary_folder()  # raises if there is none
    hardware = measure.hardware()
    if hardware["gpu"] and not find_spec("cupy"):
        _tell(f"Found {hardware['gpu']} but not CuPy. To measure on it: make report GPU=cuda13 (or GPU=cuda12).")

    started = time.perf_counter()
    log = None
    if logs:
        store = prepare(logs, out / "prepared", **layout)
        log = _describe(store, time.perf_counter() - started)
    results = _earlier_results(out, log, hardware) if only else {}
    for notebook in choose():
        if notebook in notebooks or notebook.name not in results:
            _remove_outputs(notebook, out)

    common = {"data": _data_parameter(logs), "out": str(out), "layout": layout}
    for number, notebook in enumerate(notebooks, 1):
        _tell(f"[{number}/{len(notebooks)}] {notebook.name} ...", end=" ")
        result = _run(notebook, parameters[notebook.name] | common, out)
        results[notebook.name] = result | {"preset": preset}
        _tell(_outcome(result))

    used_parameters = {name: result.pop("parameters") for name, result in results.items()}
    report = {
        "version": VERSION,
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "preset": preset,
        "parameters": used_parameters,
        "log": log,
        "hardware": hardware,
        "versions": measure.versions(*_PACKAGES.split()),
        "seconds": time.perf_counter() - started,
        "measurements": {name: results[name] for name in sorted(results)},
    }
    write_json(out / "results.json", report)
    _write_front_page(report, out / "index.html")
    return [notebook.name for notebook in notebooks if results[notebook.name]["error"]]


def _tell(message: str, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def _outcome(result: Result) -> str:
    if result["error"]:
        return f"failed: {result['error']}"
    skipped = [f"      skipped {what_and_why}" for what_and_why in result["skipped"]]
    return "\n".join([f"{result['seconds']:.0f} s", *skipped])


def _data_parameter(logs: Sequence[str]) -> str | list[str]:
    """As a reader would write it in the parameters cell."""
    if len(logs) > 1:
        return list(logs)
    return logs[0] if logs else ""


def _refuse_to_overwrite(out: Path, notebooks: list[Notebook]) -> None:
    """A report's files are told from a user's own by their contents. Either of the two at the top marks a report."""
    front_page = out / "index.html"
    results = out / "results.json"
    foreign = []
    if not _contains(front_page, b"<title>ctrlab report") and not _contains(results, b'"measurements"'):
        foreign += [front_page, results]
    for notebook in notebooks:
        executed = out / "notebooks" / notebook.path.name
        if executed.resolve() == notebook.path.resolve() or not _contains(executed, b'"papermill"'):
            foreign.append(executed)
    for file in foreign:
        if file.exists():
            raise UsageError(f"the report would overwrite {file}. Choose another folder for --out.")


def _contains(file: Path, mark: bytes) -> bool:
    return file.is_file() and mark in file.read_bytes()


def _describe(store: Store, seconds: float) -> dict[str, Any]:
    manifest = store.manifest
    description = {
        "files": [Path(source["path"]).name for source in manifest["sources"]],
        "bytes": sum(source["bytes"] for source in manifest["sources"]),
        "tokens": sum(size - 2 for size in store.vocab.sizes),  # ids 0 and 1 are for missing and unknown
        "prepare_seconds": seconds,
    }
    return description | {name: manifest[name] for name in _COPIED_FROM_MANIFEST}


def _earlier_results(out: Path, log: dict[str, Any] | None, hardware: dict[str, Any]) -> dict[str, Result]:
    """Those of the report that is in `out`, if it is of this log and this machine."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        old = json.loads((out / "results.json").read_text())
        is_same_log = _fingerprint(old["log"]) == _fingerprint(log)
        if old["version"] == VERSION and is_same_log and old["hardware"] == hardware:
            parameters = old["parameters"]
            return {name: result | {"parameters": parameters[name]} for name, result in old["measurements"].items()}
    return {}


def _fingerprint(log: dict[str, Any] | None) -> str | None:
    return log["fingerprint"] if log else None


def _remove_outputs(notebook: Notebook, out: Path) -> None:
    """Only what an earlier report says that it wrote."""
    results = out / "results" / f"{notebook.name}.json"
    with suppress(OSError, ValueError, KeyError):
        for figure in json.loads(results.read_text())["figures"]:
            for kind in ("svg", "png", "csv"):
                (out / "figures" / f"{Path(figure['name']).name}.{kind}").unlink(missing_ok=True)
        results.unlink()
        (out / f"{notebook.name}.html").unlink()
        (out / "notebooks" / notebook.path.name).unlink()


def _run(notebook: Notebook, parameters: dict[str, Any], out: Path) -> Result:
    executed = out / "notebooks" / notebook.path.name
    results = out / "results" / f"{notebook.name}.json"
    executed.parent.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    error = kernel.execute(notebook.path, executed, parameters)
    if error is None and not results.exists():
        error = "it stopped before its decision"
    _write_notebook_page(executed, out / f"{notebook.name}.html", notebook.question)
    seconds = time.perf_counter() - started
    findings = {} if error else json.loads(results.read_text())
    return {"question": notebook.question, "error": error, "seconds": seconds, "parameters": parameters} | findings


def _write_notebook_page(executed: Path, page: Path, title: str) -> None:
    import nbformat
    from nbconvert import HTMLExporter

    no_urls = dict.fromkeys(["mathjax_url", "require_js_url", "mermaid_js_url", "mermaid_layout_elk_js_url"], "")
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True, exclude_anchor_links=True, **no_urls)
    content = nbformat.read(executed, as_version=4)
    content.metadata["title"] = title
    content.cells.insert(0, nbformat.v4.new_markdown_cell("[Back to the findings](index.html)"))
    markup, _ = exporter.from_notebook_node(content)
    style = "<style>main { max-width: 62rem; margin: auto }</style>"
    with replacing(page) as draft:
        draft.write_text(markup.replace("</head>", f"{style}</head>", 1), encoding="utf-8")


def _write_front_page(report: dict[str, Any], page: Path) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["prose"] = lambda text: Markup(as_html(text))
    environment.filters["grouped"] = "{:,}".format
    environment.tests["synthetic"] = lambda data: "synthetic rows" in data
    template = environment.from_string(Path(__file__).with_name("front_page.html").read_text(encoding="utf-8"))
    with replacing(page) as draft:
        draft.write_text(template.render(**report, machine=measure.describe_hardware()), encoding="utf-8")
