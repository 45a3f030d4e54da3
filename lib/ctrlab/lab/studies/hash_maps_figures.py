"""Notebook 06's figures. Those of the GPU's races are in `gpu_results`."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ctrlab.lab import plots

_BUCKET_SLOTS = 4


def probing(buckets: Sequence[Sequence[int]], key: int, path: Sequence[int], reads: pd.DataFrame) -> Figure:
    misses = reads[reads["method"] == "stride, miss"].set_index("load")["reads"]
    title = f"With a stride, a miss reads {misses[0.5]:.1f} buckets at a load of 0.5, and {misses[0.95]:.1f} at 0.95"
    figure, (left, right) = plots.canvas(title, panels=2, height=3.6)
    _draw_search(left, buckets, key, path)
    plots.draw_lines(right, reads, "load", "reads", ylog=2)
    right.set(xlabel="load", ylabel="buckets read in a search")
    return figure


def _draw_search(axes: Axes, buckets: Sequence[Sequence[int]], key: int, path: Sequence[int]) -> None:
    for number, bucket in enumerate(buckets):
        axes.bar(number, 1, bottom=range(_BUCKET_SLOTS), color="white", edgecolor=plots.GREY)
        for slot, held in enumerate(bucket):
            axes.bar(number, 1, bottom=slot, color=plots.ORANGE if held == key else "#DDDDDD", edgecolor=plots.GREY)
            axes.text(number, slot + 0.5, str(held), ha="center", va="center", fontsize=9)
    for step, number in enumerate(path, 1):
        axes.text(number, 4.15, f"read\n{step}\n↓", ha="center", color=plots.RED, fontsize=9)
    axes.set(xticks=range(len(buckets)), yticks=[], ylim=(0, 5.3), xlabel=f"buckets, in a search for key {key}")
    axes.spines["left"].set_visible(False)


def race(table: pd.DataFrame, title: str) -> Figure:
    figure, (axes,) = plots.canvas(title, height=1.7 + 0.27 * len(table))
    named = table.assign(method=table["method"] + " · " + table["operation"])
    plots.draw_bars(axes, named, "rate", "keys a second, and the ratio to pandas", room=1.6)
    for last_row in table.groupby("operation", sort=False).size().cumsum().iloc[:-1]:
        axes.axhline(last_row - 0.5, color="#CCCCCC", linewidth=0.8)
    return figure


def growth(table: pd.DataFrame, title: str, call_keys: int) -> Figure:
    return plots.lines(
        table, title, "call", "ms", f"call of insert, {call_keys:,} keys each", "ms for the call", ylog=10
    )


def wide(table: pd.DataFrame, title: str) -> Figure:
    """The rates span a factor of ten or more, and on a linear axis the slowest lines and their names would merge."""
    figure, panels = plots.canvas(title, panels=2, sharey=True)
    for axes, operation in zip(panels, ("insert", "find"), strict=True):
        axes.set_yscale("log")
        axes.set_ylim(table["rate"].min() / 1.5, table["rate"].max() * 1.5)  # first, since names are placed by it
        rates = table[table["operation"] == operation]
        plots.draw_lines(axes, rates, "load", "rate", ylog=10, labelled=operation == "find")
        axes.set(xlabel="load", ylabel=f"{operation}s a second")
    panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    return figure
