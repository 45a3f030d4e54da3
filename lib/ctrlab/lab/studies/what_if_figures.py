"""Notebook 09's frontier: what each choice loses, against the memory and the rows that it needs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ctrlab.lab import plots
from ctrlab.lab.page import Page
from ctrlab.lab.studies.phrases import in_bytes, percent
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


def draw_frontier(table: pd.DataFrame, title: str, tolerance: float) -> Figure:
    figure, (by_memory, by_rows) = plots.canvas(title, 2, height=5.2, sharey=True, width_ratios=[3, 2])
    _draw_panel(by_memory, table, ["min_count", "buckets", "ignore"], "bytes", tolerance)
    _draw_panel(by_rows, table, ["negatives", "recent"], "rows", tolerance)
    if table["bytes"].min() > 0:
        plots.scale(by_memory, xlog=10)
    by_memory.xaxis.set_major_formatter(FuncFormatter(lambda size, _: in_bytes(size)))
    by_memory.margins(x=0.1)
    by_memory.set(xlabel="embedding memory", ylabel="change in held-out log loss")
    by_rows.set(xlabel="rows to train on", xlim=(0, 1.12 * table["rows"].max()))
    by_rows.xaxis.set_major_locator(MaxNLocator(4))
    by_rows.xaxis.set_major_formatter(FuncFormatter(lambda rows, _: plots.short(rows)))

    # Even near the tolerance, where the decision lies, and logarithmic beyond.
    by_memory.set_yscale("symlog", linthresh=2 * tolerance, linscale=0.8)
    steps = [1, 2, 5, 10, 25, 50, 100, 250, 500]
    by_memory.set_yticks([0, *(sign * step * tolerance for step in steps for sign in (-1, 1))])
    by_memory.yaxis.set_major_formatter(FuncFormatter(lambda loss, _: f"{100 * loss:+.3g}%" if loss else "0"))
    ends = table[["loss", "low", "high"]]
    by_memory.set_ylim(1.3 * min(ends.min().min(), -tolerance / 2), 1.5 * max(ends.max().max(), 2 * tolerance))

    lines = [
        Line2D([], [], color="#BBBBBB", label="frontier"),
        Line2D([], [], color=plots.DARK, linestyle=":", label="tolerance"),
    ]
    for axes, extra in ((by_memory, []), (by_rows, lines)):
        if handles := axes.get_legend_handles_labels()[0] + extra:
            style = {"frameon": False, "fontsize": 8.5, "handletextpad": 0.3, "columnspacing": 0.8}
            axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, **style)
    return figure


def _title(findings: Findings, advice: Advice) -> str:
    within = f"within {100 * advice.tolerance:.3g}% of the log loss"
    if not advice.chosen:
        return (
            f"No saving stays {within}"
            if advice.verdict == "no saving"
            else f"Too few rows to tell which savings stay {within}"
        )
    price = advice.chosen.price
    memory = percent(findings.prices.memory_share(price.ids))
    rows = percent(price.rows / findings.prices.baseline.rows)
    return f"With {memory} of the embedding memory and {rows} of the rows, a linear model stays {within}"


def show_frontier(page: Page, findings: Findings, advice: Advice) -> None:
    marked = [("baseline", "baseline", findings.prices.baseline)]
    if advice.chosen:
        marked.append(("the plan", "plan", advice.chosen.price))
    table = findings.table(marked)
    note = (
        f"Logistic regression after one pass, scored on {findings.task.held_out}, with paired 95% intervals. Memory is "
        f"{findings.embedding_dim} float32 values an id. The loss axis is logarithmic beyond twice the tolerance. "
        f"{findings.task.left_out}"
    )
    figure = draw_frontier(table, _title(findings, advice), advice.tolerance)
    page.figure("frontier", figure, table, note.replace("`", "").strip(), data=findings.task.data)
