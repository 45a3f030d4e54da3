"""Notebook 09's frontier: what each choice loses, against the memory and the rows that it needs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ctrlab.lab import plots
from ctrlab.lab.page import Page
from ctrlab.lab.studies.phrases import in_bytes, joined, percent
from ctrlab.lab.studies.what_if import Findings
from ctrlab.lab.studies.what_if_plans import Advice

_KINDS = {  # name, colour and marker
    "min_count": ("min_count", plots.BLUE, "o"),
    "buckets": ("buckets a column", plots.RED, "s"),
    "ignore": ("without a column", plots.GREY, "D"),
    "negatives": ("negatives kept", plots.GREEN, "^"),
    "recent": ("recent rows kept", plots.PINK, "v"),
}
_NAMED_COLUMNS = 2  # the dearest to drop
_LONGEST_NAME = 30
_WIDE_RANGE = 30  # of memory, from which on its axis is logarithmic

Label = tuple[str, float, float, str]


def frontier(table: pd.DataFrame, resource: str) -> pd.DataFrame:
    """The rows that lose less than every row which needs no more of the resource."""
    ordered = table.sort_values([resource, "loss"])
    return ordered[~ordered["loss"].cummin().duplicated()]


def _draw_kind(axes: Axes, table: pd.DataFrame, kind: str, resource: str) -> list[Label]:
    name, colour, marker = _KINDS[kind]
    points = table[table["kind"] == kind]
    if points.empty:
        return []
    is_column = kind == "ignore"
    axes.vlines(
        points[resource], points["low"], points["high"], color=colour, linewidth=1, alpha=0.4 if is_column else 1
    )
    axes.plot(points[resource], points["loss"], marker, color=colour, markersize=3 if is_column else 5, label=name)
    if is_column:
        points = points.nlargest(_NAMED_COLUMNS, "loss")
    texts = points["choice"].str.removeprefix("without " if is_column else f"{kind}=")
    texts = texts.where(texts.str.len() <= _LONGEST_NAME, texts.str[:_LONGEST_NAME] + "...")
    return [(text, x, y, colour) for text, x, y in zip(texts, points[resource], points["loss"], strict=True)]


def _draw_panel(axes: Axes, table: pd.DataFrame, kinds: list[str], resource: str, tolerance: float) -> None:
    best = frontier(table[table["kind"].isin([*kinds, "baseline"])], resource)
    reach = [*best[resource], table[resource].max()]
    axes.step(reach, [*best["loss"], best["loss"].iloc[-1]], where="post", color="#BBBBBB", linewidth=1.2, zorder=1)
    axes.axhline(tolerance, color=plots.DARK, linestyle=":", linewidth=1.2)
    labels = []
    for kind, marker, size in (("plan", "*", 13), ("baseline", "P", 7)):
        for _, point in table[table["kind"] == kind].iterrows():
            axes.vlines(point[resource], point["low"], point["high"], color=plots.DARK, linewidth=1)
            axes.plot(point[resource], point["loss"], marker, color=plots.DARK, markersize=size, zorder=4)
            labels.append((point["choice"], point[resource], point["loss"], plots.DARK))
    for kind in kinds:
        labels += _draw_kind(axes, table, kind, resource)
    plots.label_points(axes, labels, bold="the plan")
    axes.grid(color="#EEEEEE")


def _draw_by_memory(axes: Axes, table: pd.DataFrame, tolerance: float) -> None:
    _draw_panel(axes, table, ["min_count", "buckets", "ignore"], "bytes", tolerance)
    if 0 < _WIDE_RANGE * table["bytes"].min() < table["bytes"].max():
        plots.scale(axes, xlog=10)
        axes.margins(x=0.1)
    else:
        axes.set_xlim(0, 1.12 * table["bytes"].max())
        axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: in_bytes(size)))
    axes.set_xlabel("embedding memory")
    _draw_legend(axes, [])


def _draw_by_rows(axes: Axes, table: pd.DataFrame, tolerance: float) -> None:
    _draw_panel(axes, table, ["negatives", "recent"], "rows", tolerance)
    axes.set(xlabel="rows to train on", xlim=(0, 1.12 * table["rows"].max()))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda rows, _: plots.short(rows)))
    lines = [
        Line2D([], [], color="#BBBBBB", label="frontier"),
        Line2D([], [], color=plots.DARK, linestyle=":", label="tolerance"),
    ]
    _draw_legend(axes, lines)


def _draw_legend(axes: Axes, lines: list[Line2D]) -> None:
    if handles := axes.get_legend_handles_labels()[0] + lines:
        style = {"frameon": False, "fontsize": 8.5, "handletextpad": 0.5, "columnspacing": 0.8}
        axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **style)


def _scale_loss(axes: Axes, table: pd.DataFrame, tolerance: float) -> None:
    """Even near the tolerance, where the decision lies, and logarithmic beyond."""
    axes.set_yscale("symlog", linthresh=2 * tolerance, linscale=0.8)
    steps = [1, 2, 5, 10, 25, 50, 100, 250, 500]
    axes.set_yticks([0, *(sign * step * tolerance for step in steps for sign in (-1, 1))])
    axes.yaxis.set_major_formatter(FuncFormatter(lambda loss, _: f"{100 * loss:+.3g}%" if loss else "0"))
    ends = table[["loss", "low", "high"]]
    axes.set_ylim(1.3 * min(ends.min().min(), -tolerance / 2), 1.5 * max(ends.max().max(), 2 * tolerance))
    axes.set_ylabel("change in held-out log loss")


def draw_frontier(table: pd.DataFrame, title: str, tolerance: float) -> Figure:
    """A log without sparse columns has no panel for memory."""
    if table["bytes"].any():
        figure, panels = plots.canvas(title, 2, height=5.2, sharey=True, width_ratios=[3, 2])
        _draw_by_memory(panels[0], table, tolerance)
    else:
        figure, panels = plots.canvas(title, height=5.2)
    _draw_by_rows(panels[-1], table, tolerance)
    _scale_loss(panels[0], table, tolerance)
    return figure


def _title(findings: Findings, advice: Advice) -> str:
    within = f"within {100 * advice.tolerance:.3g}% of the log loss"
    if not advice.chosen:
        return {
            "no saving": f"No sizeable saving stays {within}",
            "too few rows": f"Too few rows to tell which savings stay {within}",
            "nothing learnt": "The model learns too little from these rows to price a saving",
        }[advice.verdict]
    price = advice.chosen.price
    shares = {
        "embedding memory": findings.prices.memory_share(price.ids),
        "rows": price.rows / findings.prices.baseline.rows,
    }
    savings = " and ".join(f"{percent(share)} of the {what}" for what, share in shares.items() if share < 1)
    return f"With {savings}, a linear model stays {within}"


def show_frontier(page: Page, findings: Findings, advice: Advice) -> None:
    marked = [("baseline", "baseline", findings.prices.baseline)]
    if advice.chosen:
        marked.append(("the plan", "plan", advice.chosen.price))
    table = findings.table(marked)
    intervals = "with paired 95% intervals" if table["high"].notna().any() else "which is too small for intervals"
    note = joined(
        f"Logistic regression after one pass, scored on {findings.task.held_out}, {intervals}.",
        f"Memory is {findings.embedding_dim} float32 values an id." if table["bytes"].any() else "",
        "The loss axis is logarithmic beyond twice the tolerance.",
        findings.task.left_out,
    )
    title = _title(findings, advice)
    if findings.task.why_synthetic:
        title += " (on synthetic rows, not your log)"
    figure = draw_frontier(table, title, advice.tolerance)
    page.figure("frontier", figure, table, note.replace("`", ""), data=findings.task.data)
