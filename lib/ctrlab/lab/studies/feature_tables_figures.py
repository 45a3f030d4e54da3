"""Notebook 07's figures."""

from collections.abc import Sequence
from itertools import chain, pairwise

import pandas as pd
from matplotlib.figure import Figure

from ctrlab.lab import plots


def ragged(lists: Sequence[Sequence[str]], values: Sequence[int], offsets: Sequence[int]) -> Figure:
    figure, (axes,) = plots.canvas(
        f"{len(lists)} lists become {len(values)} values and {len(offsets)} offsets", height=2.6
    )
    for place, (token, value) in enumerate(zip(chain.from_iterable(lists), values, strict=True)):
        axes.text(place + 0.5, 2.5, token, ha="center", va="center")
        axes.text(place + 0.5, 2.05, "↓", ha="center", va="center", color=plots.GREY)
        axes.bar(place + 0.5, 0.7, 1, bottom=1.1, color="#EEEEEE", edgecolor="white")
        axes.text(place + 0.5, 1.45, str(value), ha="center", va="center")
    for number, (start, stop) in enumerate(pairwise(offsets)):
        name = f"list {number}" if stop > start else f"list {number}\n(empty)"
        axes.text((start + stop) / 2, 2.95, name, ha="center", va="bottom", color=plots.GREY, fontsize=9)
    for offset in set(offsets):
        axes.vlines(offset, 0.7, 2.8, color=plots.BLUE)
        repeated = ", ".join([str(offset)] * offsets.count(offset))
        axes.text(offset, 0.4, repeated, ha="center", va="center", color=plots.BLUE, fontweight="bold")
    for name, height in (("tokens", 2.5), ("values", 1.45), ("offsets", 0.4)):
        axes.text(-0.3, height, name, ha="right", va="center", style="italic")
    axes.set(xlim=(-1, len(values) + 0.2), ylim=(0.1, 3.7))
    axes.set_axis_off()
    return figure


def speed(table: pd.DataFrame, title: str) -> Figure:
    named = table.assign(method=table["method"] + " · " + table["case"])
    return plots.bars(named, title, "rows a second, and the ratio to the best other way")


def settings(table: pd.DataFrame, title: str) -> Figure:
    names = [f"{row.setting}={row.value}{' (default)' if row.is_default else ''}" for row in table.itertuples()]
    figure, (axes,) = plots.canvas(title)
    plots.draw_bars(axes, table.assign(method=names), "rate", "rows a second, and the ratio to the default", room=1.6)
    for bar, is_default in zip(axes.patches, table["is_default"], strict=True):
        bar.set_color(plots.BLUE if is_default else plots.SKY)
    return figure


def compressed(table: pd.DataFrame, title: str) -> Figure:
    units = {"rate": "rows a second", "file_bytes": "bytes in the file", "batch_bytes": "bytes in a batch"}
    figure, panels = plots.canvas(title, panels=3, height=2.7, sharey=True)
    for axes, (value, unit) in zip(panels, units.items(), strict=True):
        plots.draw_bars(axes, table.drop(columns="ratio"), value, unit, spread=value == "rate")
    return figure


def restarts(table: pd.DataFrame) -> Figure:
    figure, (axes,) = plots.canvas("A restart skips no row, and with save_interval=1 it repeats none", height=3.6)
    axes.plot(table["save_interval"], table["rows_repeated"], "o", color=plots.BLUE, alpha=0.5)
    axes.plot(table["save_interval"], table["bound"], "_", color=plots.DARK, markersize=22)
    axes.set_title(
        "Dots are restarts. Dashes are the bound: one batch fewer than the interval.", loc="left", fontsize=9
    )
    plots.scale(axes, xlog=2)
    axes.set(xlabel="save_interval (batches)", ylabel="rows repeated", xticks=table["save_interval"].unique())
    return figure
