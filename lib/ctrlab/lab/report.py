"""Run the notebooks on a log, and gather their decisions on a front page. No page loads anything from the network."""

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
from ctrlab.lab import measure
from ctrlab.lab.notebooks import Notebook, choose, parameters_for
from ctrlab.lab.page import as_html
from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.util.files import write_json

VERSION = 1
_PACKAGES = "ctrlab numba numpy torch pandas pyarrow polars h5py matplotlib papermill cupy-cuda12x cupy-cuda13x"


def make_report(
    logs: Sequence[str], out: Path, preset: str, only: Sequence[str], typed: Mapping[str, str], layout: dict[str, Any]
) -> list[str]:
    """Returns the notebooks that failed. With `only`, the others' results stay if they are of the same log."""
    notebooks = choose(only)
    parameters = parameters_for(notebooks, preset, typed)
    if layout and not logs:
        raise UsageError("the layout options describe a log, and none was given")
    hardware = measure.hardware()
    if hardware["gpu"] and not find_spec("cupy"):
        _tell(f"Found {hardware['gpu']} but not CuPy. To measure on it: make report GPU=cuda13 (or GPU=cuda12).")

    started = time.perf_counter()
    log = _describe(prepare(logs, out / "prepared", **layout), time.perf_counter() - started) if logs else None
    results = _earlier_results(out, log) if only else {}
    for notebook in choose():
        if notebook in notebooks or notebook.name not in results:
            _remove_outputs(notebook, out)
    data = logs[0] if len(logs) == 1 else list(logs) or ""
    for number, notebook in enumerate(notebooks, 1):
        _tell(f"[{number}/{len(notebooks)}] {notebook.name} ...", end=" ")
        own = parameters[notebook.name] | {"data": data, "out": str(out), "layout": layout}
        results[notebook.name] = result = _run(notebook, own, out) | {"preset": preset}
        _tell(f"failed: {result['error']}" if result["error"] else f"{result['seconds']:.0f} s")

    report = {
        "version": VERSION,
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "preset": preset,
        "parameters": {name: result["parameters"] for name, result in results.items()},
        "log": log,
        "hardware": hardware,
        "versions": measure.versions(*_PACKAGES.split()),
        "seconds": time.perf_counter() - started,
        "measurements": {
            name: {k: v for k, v in results[name].items() if k != "parameters"} for name in sorted(results)
        },
    }
    write_json(out / "results.json", report)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"prose": lambda text: Markup(as_html(text)), "grouped": "{:,}".format}
    environment.tests["synthetic"] = lambda data: "synthetic rows" in data
    front = environment.from_string(Path(__file__).with_name("front_page.html").read_text(encoding="utf-8"))
    (out / "index.html").write_text(front.render(**report, machine=measure.describe_hardware()), encoding="utf-8")
    return [notebook.name for notebook in notebooks if results[notebook.name]["error"]]


def _tell(message: str, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def _describe(store: Store, seconds: float) -> dict[str, Any]:
    manifest = store.manifest
    return {
        "files": [Path(source["path"]).name for source in manifest["sources"]],
        "bytes": sum(source["bytes"] for source in manifest["sources"]),
        "tokens": sum(size - 2 for size in store.vocab.sizes),
        "prepare_seconds": seconds,
        **{
            name: manifest[name]
            for name in ("rows", "clicks", "labelled", "dense", "sparse", "fingerprint", "warnings")
        },
    }


def _earlier_results(out: Path, log: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        old = json.loads((out / "results.json").read_text())
        same_log = (old["log"] and old["log"]["fingerprint"]) == (log and log["fingerprint"])
        if old["version"] == VERSION and same_log and old["hardware"] == measure.hardware():
            return {
                name: result | {"parameters": old["parameters"][name]} for name, result in old["measurements"].items()
            }
    return {}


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


def _run(notebook: Notebook, parameters: dict[str, Any], out: Path) -> dict[str, Any]:
    executed, results = out / "notebooks" / notebook.path.name, out / "results" / f"{notebook.name}.json"
    if executed.resolve() == notebook.path.resolve() or (
        executed.exists() and b'"papermill"' not in executed.read_bytes()
    ):
        raise UsageError(f"the report would overwrite {executed}. Choose another folder for --out.")
    executed.parent.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    error = notebook.execute(executed, parameters)
    if error is None and not results.exists():
        error = "it stopped before its decision"
    _write_page(executed, out / f"{notebook.name}.html", notebook.question)
    found = {} if error else json.loads(results.read_text())
    facts = {"question": notebook.question, "error": error, "seconds": time.perf_counter() - started}
    return facts | {"parameters": parameters} | found


def _write_page(executed: Path, page: Path, title: str) -> None:
    import nbformat
    from nbconvert import HTMLExporter

    remote = dict.fromkeys(["mathjax_url", "require_js_url", "mermaid_js_url", "mermaid_layout_elk_js_url"], "")
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True, exclude_anchor_links=True, **remote)
    content = nbformat.read(executed, as_version=4)
    content.metadata["title"] = title
    content.cells.insert(0, nbformat.v4.new_markdown_cell("[Back to the findings](index.html)"))
    style = "<style>main { max-width: 62rem; margin: auto }</style></head>"
    page.write_text(exporter.from_notebook_node(content)[0].replace("</head>", style, 1), encoding="utf-8")
