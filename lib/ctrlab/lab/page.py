"""What one notebook shows its reader and hands to the report.

Figures go to `OUT/figures/<notebook number>_<name>.{svg,png,csv}`. Everything else goes to
`OUT/results/<notebook>.json`, which `decide` is the first to write: a notebook without that file did not reach its end.

Any cell may run again. Whatever is recorded has a name, and replaces the earlier thing of that name in its place.
"""

import base64
import html
import io
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from ctrlab.lab import fonts, measure, plots, shipped
from ctrlab.lab.measure.comparison import WORTH_WHEN_BUSY
from ctrlab.lab.narrow import narrowed
from ctrlab.lab.wording import joined
from ctrlab.util.files import PathLike, local_path, write_json

# A report sets this to OUT/NAME. So a renamed copy of a notebook keeps off its original's files, and a notebook that
# has its own idea of `out` still writes where the report looks.
PAGE_VARIABLE = "CTRLAB_PAGE"
# Kept values that the front page shows: what was found of the reader's own loader and step, or how they failed.
OWN_FINDING = "own_job_finding"
OWN_LIMITS = "own_job_limits"
OWN_FAILURE = "own_job_failure"
OWN_FIGURE = "own_job"
BUSY = (
    "The machine was busy with other work, so do not rely on the speeds. Where that disturbed a comparison, "
    f"advice needed a gain of {WORTH_WHEN_BUSY:g}×. Run it again when the machine is idle."
)
_DPI = 150
_SHOWN_DPI = 95  # in a notebook, so that a figure of the usual width fits its column

# By results file, so that the cell which makes a `Page` can run again without forgetting the later cells' work.
_results_in_this_kernel: dict[Path, dict[str, Any]] = {}


def as_html(text: str) -> str:
    """Plain text, in which `backticks` mark code. Nothing else is markup, so a user's names stay text."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def narrow_file(figure: str) -> str:
    return f"narrow/{figure}.svg"


def figure_files(figure: str) -> list[str]:
    """Within `OUT/figures`."""
    name = Path(figure).name
    return [f"{name}.svg", f"{name}.png", f"{name}.csv", narrow_file(name)]


def remove_exports(out: Path, notebook: str) -> None:
    """A notebook's results file, and the figures that it lists."""
    file = out / "results" / f"{notebook}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        for figure in json.loads(file.read_text())["figures"]:
            for export in figure_files(figure["name"]):
                (out / "figures" / export).unlink(missing_ok=True)
    file.unlink(missing_ok=True)


def _show(markup: str, text: str, role: str = "text") -> None:
    """The classes keep MathJax from reading a `$` in a user's names as mathematics. The report reads the `role`."""
    content = {"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>', "text/plain": text}
    display(content, metadata={"ctrlab": {"role": role}}, raw=True)


def _show_image(png: bytes, alt: str, **about: str) -> None:
    """In 128 colours, which look the same and take a third of the bytes."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    small = io.BytesIO()
    image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(small, "png")
    content = {"image/png": base64.b64encode(small.getvalue()).decode(), "text/plain": alt}
    metadata = {"image/png": {"width": image.width * _SHOWN_DPI // _DPI, "alt": alt}, "ctrlab": about}
    display(content, metadata=metadata, raw=True)


def _as_png(figure: Figure) -> bytes:
    """Leaves the layout fixed. It would shift a little with each drawing, and a second export would differ."""
    fonts.choose(figure)
    plots.settle(figure)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    return png.getvalue()


def _save_svg(figure: Figure, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": file.stem}):  # or its ids are random
        figure.savefig(file, metadata={"Date": None})


def _format_cell(value: Any, is_count: bool) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if pd.api.types.is_float(value):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if is_count else str(value)


def _for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """As text, with each ratio and its interval in one column."""
    if len(table) and {"ratio", "ratio_low", "ratio_high"} <= set(table.columns):
        table = table.assign(ratio=table.apply(plots.ratio_text, axis=1)).drop(columns=["ratio_low", "ratio_high"])
    return table.apply(lambda column: column.astype(object).map(lambda v: _format_cell(v, column.dtype.kind in "iu")))


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would run a CSV cell that begins like a formula."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


def _put(items: list[Any], item: Any, is_earlier_one: list[bool]) -> None:
    if any(is_earlier_one):
        items[is_earlier_one.index(True)] = item
    else:
        items.append(item)


class Page:
    def __init__(self, notebook: str, out: PathLike, data: str, caveat: str = "") -> None:
        """`data` describes the rows that the notebook measures, unless a figure names others.

        `caveat` says what they lack. It opens the notebook, and ends its limits.
        """
        self._is_in_report = PAGE_VARIABLE in os.environ
        if self._is_in_report:
            out, notebook = os.path.split(os.environ[PAGE_VARIABLE])
        is_users_own = self._is_in_report and not (shipped("notebooks") / f"{notebook}.ipynb").exists()
        self._prefix = notebook if is_users_own else notebook[:2]
        self._data = data
        self._caveat = caveat
        self._hardware = measure.describe_hardware()
        self._out_as_given = Path(out)
        folder = local_path(out).absolute()
        self._figures = folder / "figures"
        self._file = folder / "results" / f"{notebook}.json"
        for needed in (self._figures, self._file.parent):
            needed.mkdir(parents=True, exist_ok=True)
        if _results_in_this_kernel.get(self._file, {}).get("data") != data:
            remove_exports(folder, notebook)
            _results_in_this_kernel[self._file] = dict(data=data, tables={}, values={}, figures=[], skipped=[])
        self._results = _results_in_this_kernel[self._file]
        text = joined(f"Data: {data}. Hardware: {self._hardware}.", caveat)
        _show(f"<p>{as_html(text)}</p>", text, "data")

    def say(self, text: str) -> None:
        """A sentence computed from results."""
        _show(f"<p>{as_html(text)}</p>", text)

    def skip(self, what: str, why: str) -> None:
        skipped = self._results["skipped"]
        _put(skipped, f"{what}: {why}", [earlier.startswith(f"{what}: ") for earlier in skipped])
        self._save()
        self.say(f"Skipped {what}: {why}.")

    def keep(self, **values: Any) -> None:
        """Named numbers and strings for `results.json`."""
        as_json = pd.Series(values, dtype=object).to_json()  # which knows NumPy's types, and writes NaN as null
        self._results["values"].update(json.loads(as_json))
        self._save()

    def table(self, name: str, table: pd.DataFrame, show: bool = True) -> None:
        as_json = table.to_json(orient="records", double_precision=15, date_format="iso")
        self._results["tables"][name] = json.loads(as_json)
        self._save()
        if show:
            readable = _for_reading(table)
            _show(readable.to_html(index=False, border=0), readable.to_string(index=False), "table")

    def picture(self, figure: Figure, alt: str) -> None:
        """Show a drawing that explains, and export nothing. `alt` says in words what it shows."""
        _show_image(_as_png(figure), alt, role="picture")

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
        stem = f"{self._prefix}_{name}"
        png = _as_png(figure)
        (self._figures / f"{stem}.png").write_bytes(png)
        _save_svg(figure, self._figures / f"{stem}.svg")
        if self._is_in_report and (for_phones := narrowed(figure)):
            _save_svg(for_phones, self._figures / narrow_file(stem))
        table.map(_escape_formula).to_csv(self._figures / f"{stem}.csv", index=False)

        title = " ".join(figure.get_suptitle().replace(r"\$", "$").split())
        figures = self._results["figures"]
        entry = {"name": stem, "title": title, "data": data or self._data}
        _put(figures, entry, [earlier["name"] == stem for earlier in figures])
        self.table(name, table, show=False)
        _show_image(png, title, role="figure", **entry)
        where = self._say_where(stem)
        _show(f"<p><small>{as_html(where)}</small></p>", where, "files")

    def _say_where(self, stem: str) -> str:
        """A notebook keeps its output and is passed on, so this never gives an absolute path."""
        if self._out_as_given.is_absolute():
            return f"Saved as `figures/{stem}.svg`, `.png` and `.csv`, in the folder that `out` names."
        return f"Saved as `{self._out_as_given / 'figures' / stem}.svg`, `.png` and `.csv`."

    def decide(self, decision: str, limits: str, figure: str, code: str = "") -> None:
        """End the notebook. The report's front page shows the decision, the named figure and any code to paste."""
        limits = joined(limits, self._caveat)
        self._results |= {"decision": decision, "limits": limits, "figure": f"{self._prefix}_{figure}", "code": code}
        self._results["busy"] = measure.was_busy()
        self._save()
        warning = f"<p><b>{BUSY}</b></p>" if self._results["busy"] else ""
        snippet = f"<pre>{html.escape(code)}</pre>" if code else ""
        _show(
            f"<p><b>Decision.</b> {as_html(decision)}</p>{warning}{snippet}<p><b>Limits.</b> {as_html(limits)}</p>",
            "\n".join(part for part in (f"Decision. {decision}", warning and BUSY, code, f"Limits. {limits}") if part),
            "decision",
        )

    def _save(self) -> None:
        if "decision" in self._results:
            write_json(self._file, self._results)
