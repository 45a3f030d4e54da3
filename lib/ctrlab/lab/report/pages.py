"""The report's HTML. It has no scripts, and loads nothing from the network."""

import json
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ctrlab.lab import measure, sampling
from ctrlab.lab.page import BUSY, as_html, narrow_file
from ctrlab.lab.report import cells
from ctrlab.lab.report.command import PLAN_FILE
from ctrlab.lab.report.folder import Report, is_from_first_release
from ctrlab.lab.report.front_page import FrontPage, synthetic_tag
from ctrlab.lab.report.plan import LOADER_NOTEBOOK, PRICING_NOTEBOOK, PROFILE_NOTEBOOK
from ctrlab.lab.wording import counted, in_backticks, without_alerts
from ctrlab.util.files import replacing

_SENTENCE = re.compile(r"((?:`[^`]*`|[^`])*?[.?!])\s+(?=[A-Z`0-9]|ctrlab)")


def exported_figures(notebook: dict[str, Any]) -> list[dict[str, str]]:
    """For a notebook that wrote no results."""
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    shown = [output.get("metadata", {}).get("ctrlab", {}) for output in outputs]
    return [{key: about[key] for key in ("name", "title", "data")} for about in shown if about.get("role") == "figure"]


def write_pages(report: Report, out: Path) -> None:
    environment = _environment(out)

    def write(page: str, template: str, **more: Any) -> None:
        with replacing(out / f"{page}.html") as draft:
            draft.write_text(environment.get_template(template).render(**report, **more), encoding="utf-8")

    for name, result in report["measurements"].items():
        executed = out / "notebooks" / f"{name}.ipynb"
        if executed.exists() and not is_from_first_release(result):
            blocks = cells.blocks(json.loads(executed.read_bytes()), report["measurements"])
            write(name, "notebook_page.html", name=name, result=result, blocks=blocks)
    write("index", "front_page.html", front=FrontPage(report))


def _first_sentence_and_rest(text: str) -> tuple[str, str]:
    found = _SENTENCE.match(text)
    return (found[1], text[found.end() :]) if found else (text, "")


def _time_span(times: list[str]) -> str:
    """To the minute."""
    first, last = (time[:16].replace("T", " ") for time in times)
    return f"from {first} to {last}, in UTC"


def _environment(out: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "machine": measure.describe_hardware(),
        "BUSY": BUSY,
        "PLAN_FILE": PLAN_FILE,
        "SAMPLE_RUNS": sampling.RUNS,
        "PROFILE_NOTEBOOK": PROFILE_NOTEBOOK,
        "LOADER_NOTEBOOK": LOADER_NOTEBOOK,
        "PRICING_NOTEBOOK": PRICING_NOTEBOOK,
    }
    environment.filters |= {
        "prose": lambda text: Markup(as_html(text)),
        "counted": counted,
        "without_alerts": without_alerts,
        "in_backticks": in_backticks,
        "share": lambda share: f"{100 * share:.3g}%",
        "time_span": _time_span,
        "highlighted": cells.highlighted,
        "first_sentence_and_rest": _first_sentence_and_rest,
        "synthetic_tag": synthetic_tag,
        "narrow_file": lambda name: narrow_file(name) if (out / "figures" / narrow_file(name)).exists() else None,
    }
    return environment
