"""Notebook 08's figures. The tables are those of `vertical_federated.against`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctrlab.lab import plots
from ctrlab.lab.studies.vertical_federated import FULL_BITS, UNDEFENDED

_LOOKS = {"label DP": (plots.BLUE, "o"), "gradient noise": (plots.RED, "s"), UNDEFENDED: (plots.DARK, "*")}
_OVER_ALONE = "test AUC gained over the leader alone"


def step(trace: pd.DataFrame) -> Figure:
    """The toy rows from left to right, in the order in which their columns are computed."""
    figure, (axes,) = plots.canvas("One step on five rows: only the two blue columns cross", height=3.2)
    places = {"visits": 0.5, "sent": 2.0, "price": 3.5, "predicted": 4.5, "label": 5.5, "returned": 7.0}
    for name, x in places.items():
        colour = plots.BLUE if name in ("sent", "returned") else plots.DARK
        axes.text(x, -0.9, name, ha="center", va="center", color=colour, fontweight="bold")
        for row, value in enumerate(trace[name]):
            axes.text(x, row, f"{round(value, 2):g}", ha="center", va="center", color=colour)
    for party, left, right in (("follower", 0, 1), ("leader", 3, 6), ("follower", 8, 9)):
        axes.axvspan(left, right, color="#EEEEEE", linewidth=0)
        axes.text((left + right) / 2, -1.9, party, ha="center", va="center", style="italic")
    axes.text(8.5, 2, "updates\nits\nweight", ha="center", va="center", color=plots.DARK)
    for left in (1, 6):
        axes.annotate("", (left + 1.9, -1.9), (left + 0.1, -1.9), arrowprops={"arrowstyle": "->", "color": plots.BLUE})
    axes.set(xlim=(0, 9), ylim=(len(trace) - 0.4, -2.5))
    axes.set_axis_off()
    return figure


def leak(counts: pd.DataFrame, recovered: float) -> Figure:
    figure, (axes,) = plots.canvas(
        f"The sign of the gradient tells the follower {recovered:.1%} of the training labels"
    )
    edges = np.append(counts["gradient"], counts["up_to"].iloc[-1])
    for name, colour, x, side in (("click", plots.RED, 0.02, "left"), ("no click", plots.GREY, 0.98, "right")):
        axes.stairs(counts[name], edges, fill=True, color=colour, alpha=0.85)
        axes.text(x, 0.95, name, transform=axes.transAxes, color=colour, ha=side, fontweight="bold")
    axes.axvline(0, color=plots.DARK, linewidth=0.8)
    axes.margins(y=0.1)
    axes.set(xlabel="gradient that the follower received", ylabel="training rows")
    return figure


def sides(table: pd.DataFrame, title: str) -> Figure:
    figure, (axes,) = plots.canvas(title, height=2.8)
    places = np.arange(len(table))
    axes.axvline(0, color=plots.GREY, linestyle="--", linewidth=1)
    axes.hlines(places, table["low"], table["high"], color=plots.DARK)
    axes.scatter(table["gain"], places, color=[plots.GREY, plots.BLUE, plots.GREY], s=70, zorder=3)
    axes.set_yticks(places, [f"{row.method}, AUC {row.auc:.3f}" for row in table.itertuples()])
    axes.set(xlabel=_OVER_ALONE, ylim=(len(table) - 0.5, -0.5))
    return figure


def bits(table: pd.DataFrame, title: str, tolerance: float) -> Figure:
    figure, (left, right) = plots.canvas(title, panels=2)
    left.plot(table["setting"], table["bytes"], "o-", color=plots.BLUE)
    left.set(ylabel="bytes a row, both ways", ylim=(0, None))
    right.axhline(-tolerance, color=plots.GREY, linestyle="--", linewidth=1)
    right.annotate(
        "tolerance", (FULL_BITS, -tolerance), (0, -12), textcoords="offset points", ha="right", color=plots.GREY
    )
    right.vlines(table["setting"], table["low"], table["high"], color=plots.DARK)
    right.plot(table["setting"], table["gain"], "o-", color=plots.BLUE)
    right.set(ylabel="change in test AUC")
    right.margins(y=0.1)
    for axes in (left, right):
        plots.scale(axes, xlog=2)
        axes.set(xlabel=f"bits a number ({FULL_BITS} is uncompressed)", xticks=table["setting"])
    return figure


def trade_off(table: pd.DataFrame, title: str) -> Figure:
    figure, (axes,) = plots.canvas(title, height=4.8)
    axes.axhline(0, color=plots.GREY, linestyle="--", linewidth=1)
    axes.text(1.01, 0, "leader\nalone", transform=axes.get_yaxis_transform(), va="center", color=plots.GREY, fontsize=9)
    for method, part in table.groupby("method", sort=False):
        colour, marker = _LOOKS[method]
        axes.vlines(part["leak_auc"], part["low"], part["high"], color=colour, alpha=0.3, linewidth=1.5)
        axes.plot(part["leak_auc"], part["gain"], marker, color=colour, markersize=7, label=method)
    axes.set(xlabel="leak AUC (0.5: the follower learns nothing; 1: every label)", ylabel=_OVER_ALONE)
    axes.set(xlim=(0.48, 1.1), xticks=np.linspace(0.5, 1, 6))  # the room past 1 is for names
    axes.margins(y=0.12)
    axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), fontsize=9)
    points = [(row.name or row.method, row.leak_auc, row.gain, _LOOKS[row.method][0]) for row in table.itertuples()]
    plots.label_points(axes, points)
    return figure
