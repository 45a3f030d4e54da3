"""The figures of notebook 05."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctrlab import shuffle
from ctrlab.lab import plots
from ctrlab.lab.measure import Comparison
from ctrlab.lab.studies.shuffle import GLOBAL, IN_FILE_ORDER, ORDERS, theory_gap
from ctrlab.lab.studies.shuffle_training import AS_IT_IS, CHALLENGERS, SORTED, Outcome

_STYLES = plots.styles(ORDERS)
_MOST_DOTS = 3000


def toy_orders(orders: Mapping[str, shuffle.RowNumbers]) -> tuple[Figure, str]:
    """Returns the picture, and the same in words."""
    figure, (axes,) = plots.canvas("The rows as a model sees them; darker ones lie later in the log", height=2.3)
    grid = np.array(list(orders.values()))
    axes.pcolormesh(grid, cmap="Blues", vmin=-2, edgecolors="white", linewidth=2)
    for (line, position), row in np.ndenumerate(grid):
        colour = "white" if row > grid.max() / 2 else "black"
        axes.text(position + 0.5, line + 0.5, str(row), ha="center", va="center", color=colour)
    axes.set_yticks(np.arange(len(grid)) + 0.5, list(orders))
    axes.set(xticks=[], xlabel="the epoch, from first to last", ylim=(len(grid), 0), frame_on=False)
    return figure, "; ".join(f"{name}: {' '.join(map(str, order))}" for name, order in orders.items())


def orders(by_name: Mapping[str, shuffle.Order]) -> tuple[Figure, pd.DataFrame]:
    rows = len(by_name["global"])
    sampled = np.linspace(0, rows - 1, min(rows, _MOST_DOTS)).astype(int)
    title = "A reservoir keeps the log's time order; blocks do not"
    if shuffle.mixing(by_name["reservoir"][:]) > 0.5:
        title = "With a buffer that holds much of the log, even a reservoir mixes it"
    figure, panels = plots.canvas(title, len(by_name), 3.0, sharey=True)
    dots = []
    for panel, (name, order) in zip(panels, by_name.items(), strict=True):
        source = order.take(sampled)
        dots.append(pd.DataFrame({"order": name, "output_position": sampled, "source_position": source}))
        panel.scatter(100 * sampled / rows, 100 * source / rows, s=1.5, linewidths=0, color=_STYLES[name]["color"])
        panel.set(title=name, xlabel="% of the epoch")
    panels[0].set_ylabel("position in the log, %")
    return figure, pd.concat(dots)


def mixing(sweep: pd.DataFrame) -> Figure:
    gap = theory_gap(sweep)
    title = f"A reservoir mixes in proportion to its buffer, within {gap:.0%} of theory; blocks mix at any size"
    figure, panels = plots.canvas(title, 2, sharey=True)
    for panel, name in zip(panels, ("mixing", "separation"), strict=True):
        for method, curve in sweep.dropna(subset=name).groupby("method"):
            style = _STYLES.get(str(method), {"color": plots.DARK, "linestyle": ":"})
            panel.plot(curve.buffer_share, curve[name], label=method, **style)
        plots.scale(panel, xlog=10, ylog=10)
        panel.set(title=name, xlabel="buffer, as a share of the log")
    panels[0].set_ylabel("relative to a true shuffle")
    panels[0].legend(frameon=False, fontsize=9, loc="lower right")
    return figure


def _in_brief(outcome: Outcome, log: str) -> str:
    parts = []
    for verdict in ("better", "worse"):
        if names := [order for order in CHALLENGERS if outcome.verdict(log, order) == verdict]:
            parts.append(f"{' and '.join(names)} scored {verdict}")
    return " and ".join(parts) or "no order can be told apart"


def training(outcome: Outcome) -> Figure:
    title = f"Against a true shuffle, {_in_brief(outcome, AS_IT_IS)}; on a sorted log, {_in_brief(outcome, SORTED)}"
    if outcome.flaw:
        title = f"These scores cannot tell the orders apart: {outcome.flaw}"
    figure, panels = plots.canvas(title, 2, 3.2, sharey=True)
    table = outcome.table().set_index(["log", "order"])
    for panel, log in zip(panels, (AS_IT_IS, SORTED), strict=True):
        panel.axvline(0, color=plots.GREY, linewidth=1)
        for place, order in enumerate(CHALLENGERS):
            row = table.loc[log, order]
            panel.plot([row.low, row.high], [place, place], color=_STYLES[order]["color"])
            panel.plot(row.difference, place, **_STYLES[order])
        panel.locator_params(axis="x", nbins=5)
        panel.set(title=f"the log {log}", xlabel="log loss, less the global order's\n(lower is better)")
    panels[0].set_yticks(range(len(CHALLENGERS)), CHALLENGERS)
    panels[0].set_ylim(len(CHALLENGERS) - 0.5, -0.5)
    return figure


def trade_off(costs: pd.DataFrame, warm: Comparison) -> Figure:
    title = f"From a store in memory, a true shuffle runs at {warm.ratio(GLOBAL, IN_FILE_ORDER)} the rate of file order"
    caches = costs.dropna(subset="mixing").groupby("cache", sort=False)
    figure, panels = plots.canvas(title, len(caches), 4.8, sharey=True)
    for panel, (cache, table) in zip(panels, caches, strict=True):
        points = []
        for row in table.itertuples():
            style = _STYLES[row.order]
            fill = style["color"] if row.source == "store" else "white"
            panel.plot([row.mixing, row.mixing], [row.low, row.high], color=style["color"], linewidth=1)
            panel.plot(row.mixing, row.rate, **style, markerfacecolor=fill, markersize=7)
            name = row.order if row.source == "store" else f"{row.order}, from text"
            points.append((name, row.mixing, row.rate, style["color"]))
        plots.scale(panel, ylog=10)
        panel.set(
            title={"warm": "warm: from memory", "cold": "cold: a first epoch"}[str(cache)],
            xlabel="mixing (0 is file order, 1 a true shuffle)",
            xlim=(-0.1, 1.15),
        )
        plots.label_points(panel, points)
    panels[0].set(ylabel="rows a second", ylim=(costs.rate.min() / 4, costs.rate.max() * 4))
    return figure
