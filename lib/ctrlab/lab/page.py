"""What one notebook shows its reader and hands to the report.

Figures go to `OUT/figures/<notebook number>_<name>.{svg,png,csv}`. Everything else goes to
`OUT/results/<notebook>.json`, which only `decide` writes: a notebook without that file did not reach its end.
"""

import html
import json
import re
from typing import Any

import pandas as pd
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from ctrlab.lab import measure, plots
from ctrlab.util.files import PathLike, local_path, write_json


def as_html(text: str) -> str:
    """Plain text, in which `backticks` mark code. Nothing else is markup, so a user's names stay text."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def _show(markup: str, text: str) -> None:
    """The classes keep MathJax from reading a `$` in a user's names as mathematics."""
    display({"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>', "text/plain": text}, raw=True)


def _format_number(value: Any) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would run a CSV cell that begins like a formula."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


class Page:
    def __init__(self, notebook: str, out: PathLike, data: str) -> None:
        """`data` describes the rows that the notebook measures, unless a figure names others."""
        self._number = notebook[:2]
        self._data = data
        self._hardware = measure.describe_hardware()
        self._figures = local_path(out) / "figures"
        self._file = local_path(out) / "results" / f"{notebook}.json"
        for folder in (self._figures, self._file.parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._file.unlink(missing_ok=True)
        self._results: dict[str, Any] = {"data": data, "tables": {}, "values": {}, "figures": [], "skipped": []}
        self.say(f"Data: {data}. Hardware: {self._hardware}.")

    def say(self, text: str) -> None:
        """A sentence computed from results."""
        _show(f"<p>{as_html(text)}</p>", text)

    def skip(self, what: str, why: str) -> None:
        self._results["skipped"].append(f"{what}: {why}")
        self.say(f"Skipped {what}: {why}.")

    def keep(self, **values: Any) -> None:
        """Named numbers and strings for `results.json`."""
        as_json = pd.Series(values, dtype=object).to_json()  # which knows NumPy's types, and writes NaN as null
        self._results["values"].update(json.loads(as_json))

    def table(self, name: str, table: pd.DataFrame, show: bool = True) -> None:
        self._results["tables"][name] = json.loads(table.to_json(orient="records", double_precision=15))
        if show:
            markup = table.to_html(
                index=False, border=0, na_rep="", float_format=_format_number, classes="mathjax_ignore"
            )
            display(HTML(markup))

    def figure(
        self,
        name: str,
        figure: Figure,
        table: pd.DataFrame,
        note: str = "",
        data: str | None = None,
        hardware: str | None = None,
    ) -> None:
        """Show the figure and export it, with its table. The footnote ends with `note`, on how it was measured."""
        plots.footnote(figure, f"Data: {data or self._data}. Hardware: {hardware or self._hardware}. {note}")
        stem = f"{self._number}_{name}"
        figure.savefig(self._figures / f"{stem}.svg", metadata={"Date": None})
        figure.savefig(self._figures / f"{stem}.png", dpi=150)
        table.map(_escape_formula).to_csv(self._figures / f"{stem}.csv", index=False)
        title = " ".join(figure.get_suptitle().replace(r"\$", "$").split())
        self._results["figures"].append({"name": stem, "title": title, "data": data or self._data})
        self.table(name, table, show=False)
        display(Image(self._figures / f"{stem}.png", width=760, alt=title))

    def decide(self, decision: str, limits: str, figure: str, code: str = "") -> None:
        """End the notebook. The report's front page shows the decision, the named figure and any code to paste."""
        self._results |= {"decision": decision, "limits": limits, "figure": f"{self._number}_{figure}", "code": code}
        write_json(self._file, self._results)
        snippet = f"<pre>{html.escape(code)}</pre>" if code else ""
        _show(
            f"<p><b>Decision.</b> {as_html(decision)}</p>{snippet}<p><b>Limits.</b> {as_html(limits)}</p>",
            f"Decision. {decision}\n{code}\nLimits. {limits}",
        )
