"""Figures that can stand alone: DataFrame in, Figure out. The title states the finding and marks are labelled directly.

A series takes its colour from the first word of its name, so a method looks the same in every figure. Names that
share a word differ by marker and dash, which also keeps them apart in greyscale.
"""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from ctrlab.lab import fonts
from ctrlab.lab.measure import Ratio
from ctrlab.lab.point_labels import PointLabels

# Okabe and Ito's colours, which stay distinct to the colour-blind, and two greys.
BLUE = "#0072B2"
RED = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PINK = "#CC79A7"
SKY = "#56B4E9"
GREY = "#8C8C8C"
DARK = "#333333"
_COLOURS = {
    "ctrlab": BLUE,
    "recipe": RED,
    "numpy": GREEN,
    "pandas": ORANGE,
    "polars": PINK,
    "pyarrow": SKY,
    "hdf5": PINK,
    "theory": DARK,
}
_MARKERS = "osD^vPX*"
_DASHES = ["-", "--", "-.", ":"]
WIDTH = 8.0  # inches
END_LABEL = "the name at the end of a line"  # marks those texts
_MOST_LAYOUTS = 4
_LONGEST_WHISKER = 1.5  # times the longest bar
_LABEL_GAP = 0.06  # between two labels in the margin, as a share of the panel's height


def short(value: float, digits: int = 3) -> str:
    """A few significant digits, with k, M and G."""
    value = float(f"{value:.{digits}g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def times(ratio: float) -> str:
    """Two significant digits, which is all that a ratio of timings has."""
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,g}×"


def ratio_text(row: pd.Series) -> str:
    """A row's `ratio`, with its interval if it has one: "2.4× (2.1 to 2.7)". A baseline's is just "1×"."""
    if pd.isna(row["ratio"]):
        return ""
    ratio = Ratio(row["ratio"], row.get("ratio_low", np.nan), row.get("ratio_high", np.nan))
    if ratio.low < ratio.high < np.inf:
        return str(ratio)
    return "1×" if ratio.value == 1 else ratio.value_text


def literal(text: object) -> str:
    """Keeps matplotlib from reading a column's or a file's name as mathematics, or drawing it as boxes."""
    return fonts.drawable(str(text)).replace("$", r"\$")


def _family(name: str) -> str:
    return re.split(r"[ ,:]", str(name).lower())[0]


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Keyword arguments of `Axes.plot` for each name."""
    names = list(dict.fromkeys(names))
    taken = {_COLOURS.get(_family(name)) for name in names}
    unused = [colour for colour in (BLUE, RED, GREEN, ORANGE, PINK, SKY, DARK) if colour not in taken]
    spare = itertools.cycle(unused or [GREY])
    uses: Counter[str] = Counter()  # of each colour
    found = {}
    for position, name in enumerate(names):
        colour = _COLOURS.get(_family(name)) or next(spare)
        marker = _MARKERS[position % len(_MARKERS)]
        dashes = _DASHES[uses[colour] % len(_DASHES)]
        found[name] = {"color": colour, "marker": marker, "linestyle": dashes}
        if _family(name) == "theory":  # lies on the measured line, and must not hide it
            found[name] |= {"marker": "", "linestyle": ":"}
        uses[colour] += 1
    return found


def canvas(title: str, panels: int = 1, height: float = 4.0, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A titled figure with panels side by side, for drawings that the functions below do not cover."""
    figure = Figure(figsize=(WIDTH, height), dpi=110, layout="constrained")
    figure.suptitle(literal(textwrap.fill(title, 76)), x=0.01, ha="left", fontsize=11.5, fontweight="bold")
    axes = list(figure.subplots(1, panels, squeeze=False, **sharing)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
        panel.set_axisbelow(True)
    return figure, axes


def settle(figure: Figure) -> None:
    """Lays the figure out for good. A bar's label moves with its panel, so one pass can leave it cut off."""
    for _ in range(_MOST_LAYOUTS):
        figure.draw_without_rendering()
        if figure.get_tightbbox().x1 <= figure.get_figwidth():
            break
    figure.set_layout_engine("none")


def footnote(figure: Figure, text: str) -> None:
    figure.supxlabel(literal(textwrap.fill(text, 135)), x=0.01, ha="left", fontsize=7.5, color="#555555")


def scale(axes: Axes, xlog: int | None = None, ylog: int | None = None) -> None:
    """Logarithmic axes of the given bases, and short tick labels."""
    for axis, set_scale, base in ((axes.xaxis, axes.set_xscale, xlog), (axes.yaxis, axes.set_yscale, ylog)):
        if base:
            set_scale("log", base=base)
            axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(FuncFormatter(lambda value, _: short(value) if abs(value) >= 1e4 else f"{value:.4g}"))
    axes.grid(color="#E6E6E6")


def draw_bars(
    axes: Axes,
    table: pd.DataFrame,
    value: str,
    unit: str,
    by: str = "method",
    spread: bool = True,
    room: float = 1.35,
    limit: float | None = None,
) -> None:
    """Bars from zero, with whiskers from `low` to `high` and the `ratio` where the table has them.

    A whisker that would squash the bars is cut, and ends in an arrow. The axis is `room` times the farthest end, to
    leave space for the labels. It ends at `limit`, such as 100 for percentages, if it would pass that.
    """
    colours = [_COLOURS.get(_family(name), GREY) for name in table[by]]
    places = np.arange(len(table))
    axes.barh(places, table[value], color=colours, height=0.62)
    spread = spread and "low" in table
    ends = _draw_whiskers(axes, table, value) if spread else table[value]
    ends = ends.replace(np.inf, np.nan).fillna(table[value]).fillna(0).clip(upper=limit)
    for place, (_, row), end in zip(places, table.iterrows(), ends, strict=True):
        ratio = ratio_text(row) if spread and "ratio" in table else ""
        text = "not measured" if pd.isna(row[value]) else f"{short(row[value])}   {ratio}".strip()
        axes.annotate(text, (end, place), (4, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set_yticks(places, [literal(name) for name in table[by]])
    right = min(ends.max() * room or 1, limit or np.inf)
    axes.set(xlabel=unit, xlim=(0, right), ylim=(len(table) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda tick, _: short(tick)))


def _draw_whiskers(axes: Axes, table: pd.DataFrame, value: str) -> pd.Series:
    """Returns where they end."""
    places = np.arange(len(table))
    ends = table["high"].clip(upper=_LONGEST_WHISKER * table[value].max())
    axes.hlines(places, table["low"], ends, color=DARK, linewidth=1.2)
    is_cut = ends < table["high"]
    axes.scatter(ends[is_cut], places[is_cut], marker=">", s=25, linewidths=0, color=DARK)
    return ends


def bars(
    table: pd.DataFrame, title: str, unit: str, value: str = "rate", by: str = "method", limit: float | None = None
) -> Figure:
    figure, (axes,) = canvas(title, height=1.6 + 0.36 * len(table))
    draw_bars(axes, table, value, unit, by, limit=limit)
    fonts.choose(figure)
    return figure


def cap(axes: Axes, limit: float = 100) -> None:
    """Ends the vertical axis at `limit` if it would pass it, with just enough room for a marker there."""
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, min(top, limit + 0.02 * (limit - bottom)))


def label_points(axes: Axes, points: Sequence[tuple[str, float, float, str]], bold: str | None = None) -> None:
    """A name beside each (name, x, y, colour), where it covers no other. Earlier points get the nearer places."""
    leader = {"arrowstyle": "-", "color": "#AAAAAA", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 4}
    common = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": 9, "in_layout": False}
    labels = []
    for name, x, y, colour in points:
        if np.isfinite([x, y]).all():
            style: dict[str, Any] = common | {"color": colour, "weight": "bold" if name == bold else "normal"}
            labels.append(axes.annotate(literal(name), (x, y), (0, 0), arrowprops=leader, **style))
    if labels:
        axes.add_artist(PointLabels(axes, labels))


def label_ends(axes: Axes, ends: Sequence[tuple[str, float, float, str]]) -> None:
    """Names in the right margin, level with each (name, x, y, colour) and moved apart where they would overlap."""
    axes.autoscale_view()
    to_axes = axes.transData + axes.transAxes.inverted()
    placed = sorted((to_axes.transform((x, y))[1], name, colour) for name, x, y, colour in ends)
    heights = _spread_out([height for height, _, _ in placed])
    for height, (_, name, colour) in zip(heights, placed, strict=True):
        text = axes.text(1.015, height, literal(name), transform=axes.transAxes, color=colour, va="center", fontsize=9)
        text.set_label(END_LABEL)


def _spread_out(rising: list[float]) -> list[float]:
    """Pushes heights up until they are apart, then down from the top of the panel until they fit."""
    heights = list(rising)
    for i in range(1, len(heights)):
        heights[i] = max(heights[i], heights[i - 1] + _LABEL_GAP)
    ceiling = 1.0
    for i in reversed(range(len(heights))):
        heights[i] = min(heights[i], ceiling)
        ceiling = heights[i] - _LABEL_GAP
    return heights


def draw_lines(
    axes: Axes,
    table: pd.DataFrame,
    x: str,
    y: str,
    by: str = "method",
    xlog: int | None = None,
    ylog: int | None = None,
    labelled: bool = True,
) -> None:
    """A line for each value of `by`, with a band from `low` to `high` where the table has them."""
    ends = []
    for name, style in styles(table[by]).items():
        series = table[table[by] == name].dropna(subset=y).sort_values(x)
        if series.empty:
            continue
        axes.plot(series[x], series[y], markersize=4.5, markevery=max(1, len(series) // 12), linewidth=1.6, **style)
        if "low" in series:
            axes.fill_between(series[x], series["low"], series["high"], color=style["color"], alpha=0.15, linewidth=0)
        ends.append((name, series[x].iloc[-1], series[y].iloc[-1], style["color"]))
    scale(axes, xlog, ylog)
    if not ylog and 0 <= table[y].min() < table[y].max() / 2:  # from zero, unless that would flatten the lines
        axes.set_ylim(bottom=0)
    if labelled:
        label_ends(axes, ends)


def lines(
    table: pd.DataFrame,
    title: str,
    x: str,
    y: str,
    xlabel: str,
    ylabel: str,
    by: str = "method",
    xlog: int | None = None,
    ylog: int | None = None,
) -> Figure:
    figure, (axes,) = canvas(title)
    draw_lines(axes, table, x, y, by, xlog, ylog)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    fonts.choose(figure)
    return figure
