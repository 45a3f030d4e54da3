"""Notebook 00's figures: the log period by period, and each column's power to predict."""

import re
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ctrlab.lab import plots
from ctrlab.lab.page import Page
from ctrlab.lab.studies.profile import Log, headline

_MOST_COLUMNS = 14
_LONGEST_NAME = 22  # characters
_TICK_CHARACTERS = 42  # that fit along the axis, on a phone too
_MOST_DATES = 7
_TICK_STEPS = {"hour": (1, 2, 3, 6, 12, 24, 48), "day": (1, 2, 7, 14, 28, 56)}
_DRIFT_STEPS = [0.03, 0.1, 0.3]
_DRIFT_COLOURS = ["#F2F2F2", "#C6DBEF", "#6BAED6", "#08519C"]
_WORDS = {
    "leak": "gives the label away",
    "row_id": "names the row",
    "unit": "new unit",
    "missing": "missing values",
    "repeated_rows": "repeated rows",
    "stray_times": "stray times",
    "length": "new length",
    "click_rate": "shift",
    "unknown": "unknown in later rows",
}
_MARK: dict[str, Any] = {
    "marker": "o",
    "markersize": 7,
    "color": plots.RED,
    "markeredgecolor": "white",
    "linestyle": "",
}


def _shortened(name: str, longest: int) -> str:
    """Names often differ only at their ends."""
    name = " ".join(name.split())
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"


def _short_name(name: str, longest: int = _LONGEST_NAME) -> str:
    return plots.literal(_shortened(name, longest))


def unusual_drift(periods: pd.DataFrame) -> pd.Series:
    """Drift beyond what is usual for its column. Chance alone gives some, and more to a small period."""
    root = np.sqrt(periods["rows"])
    usual = (periods["drift"] * root).groupby(periods["column"]).transform("quantile", 0.5, interpolation="lower")
    return (periods["drift"] - usual / root).clip(lower=0)


def overview_table(log: Log) -> pd.DataFrame:
    """The periods of the columns that have alerts, and then of those that change most."""
    periods = log.found.periods.assign(unusual_drift=unusual_drift(log.found.periods))
    changing = periods.groupby("column")["unusual_drift"].max().sort_values(ascending=False, kind="stable")
    chosen = list(dict.fromkeys([*log.found.alerts["column"].dropna(), *changing.index]))[:_MOST_COLUMNS]
    return periods[periods["column"].isin(chosen)]


def _write(axes: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], align: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.9, "boxstyle": "round,pad=0.15"}
    label = axes.annotate(text, at, offset, textcoords="offset points", ha=align, va="center", in_layout=False)
    label.set(fontsize=8.5, color=plots.RED, bbox=box)


def _mark(axes: Axes, alerts: pd.DataFrame, heights: np.ndarray, rise: float = 0) -> None:
    """A dot for each alert. Its word goes `rise` points above, towards the middle, unless another is near."""
    periods = len(heights)
    written: list[int] = []
    for period, kind in alerts.dropna(subset="period")[["period", "kind"]].itertuples(index=False):
        at = (period, np.nan_to_num(heights[period]))
        axes.plot(*at, **_MARK, clip_on=False, zorder=4)
        if any(abs(period - other) < periods / 4 for other in written):
            continue
        written.append(period)
        is_left = period < 0.7 * periods
        _write(axes, _WORDS.get(kind, kind), at, (7 if is_left else -7, rise), "left" if is_left else "right")


def _draw_rows(axes: Axes, rows: pd.Series, alerts: pd.DataFrame) -> None:
    axes.bar(rows.index, rows, color="#BBBBBB", width=0.8 if len(rows) < 60 else 1)
    axes.set(ylabel="rows", ylim=(0, 1.35 * rows.max()))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda count, _: plots.short(count)))
    _mark(axes, alerts, rows.to_numpy(), rise=7)


def _draw_click_rate(axes: Axes, rates: pd.Series, alerts: pd.DataFrame) -> None:
    axes.plot(rates.index, rates, color=plots.DARK, marker="." if len(rates) < 60 else "", linewidth=1.3)
    axes.set(ylabel="click rate", ylim=(0, min(1.35 * rates.max(), 1.05) or 0.01))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{100 * rate:.3g}%"))
    _mark(axes, alerts, rates.to_numpy(), rise=-8)


def _draw_drift(axes: Axes, table: pd.DataFrame, alerts: pd.DataFrame) -> None:
    names = table["column"].unique()
    grid = table.pivot(index="column", columns="period", values="unusual_drift").loc[names]
    periods = grid.shape[1]
    axes.pcolormesh(
        np.arange(periods + 1) - 0.5,
        np.arange(len(names) + 1) - 0.5,
        grid.to_numpy(),
        cmap=ListedColormap(_DRIFT_COLOURS),
        norm=BoundaryNorm([0, *_DRIFT_STEPS, 1], len(_DRIFT_COLOURS)),
        edgecolors="white" if periods < 60 else "face",
        linewidth=0.8,
    )
    axes.set_yticks(range(len(names)), [_short_name(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    for place, name in enumerate(names):
        its_own = alerts[alerts["column"].isin([name])]
        if its_own["period"].notna().any():
            _mark(axes, its_own, np.full(periods, place))
        elif len(its_own):
            kind = its_own["kind"].iloc[0]
            _write(axes, f"throughout: {_WORDS.get(kind, kind)}", ((periods - 1) / 2, place), (0, 0), "center")

    steps = zip(_DRIFT_STEPS, _DRIFT_COLOURS[1:], strict=True)
    handles = [Patch(color=colour, label=f"over {step:.0%}") for step, colour in steps]
    handles[0].set_label(f"rows unlike the usual: {handles[0].get_label()}")
    style = {"frameon": False, "fontsize": 8.5, "handletextpad": 0.4, "columnspacing": 1, "borderpad": 0}
    alert = Line2D([], [], label="an alert begins", **_MARK)
    axes.legend(handles=[*handles, alert], loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **style)


def _shared_start(lists: list[list[str]]) -> list[str]:
    places = takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))
    return [words[0] for words in places]


def _what_differs(names: list[str]) -> tuple[list[str], str]:
    """Each name without the words that all begin and end with, and the pattern of those."""
    words = [re.split(r"([\W_])", name) for name in names]
    start = _shared_start(words)
    end = _shared_start([each[len(start) :][::-1] for each in words])[::-1]
    return ["".join(each[len(start) : len(each) - len(end)]) for each in words], "".join([*start, "*", *end])


def _name_times(axes: Axes, periods: pd.DataFrame, unit: str) -> None:
    """Rows with stray times have a period at an end, which has no start."""
    starts = periods["start"].dropna()
    step = next((step for step in _TICK_STEPS[unit] if len(starts) <= _MOST_DATES * step), len(starts) // _MOST_DATES)
    ticks = starts.iloc[::step]
    pattern = "%H:%M\n%b %d" if unit == "hour" else "%b %d\n%a" if step < 7 else "%b %d\n%Y"
    axes.set_xticks(ticks.index, ticks.dt.strftime(pattern))
    axes.set_xlabel(f"{unit} in UTC, from {starts.iloc[0]:%Y-%m-%d}")
    axes.set_xlim(-0.5, len(periods) - 0.5)


def _name_periods(axes: Axes, periods: pd.DataFrame, by: str | int) -> None:
    if by in _TICK_STEPS:
        return _name_times(axes, periods, str(by))
    places = periods.index.to_numpy(float)
    if by == "file":
        names, pattern = _what_differs(periods["name"].tolist())
        labels = [_short_name(name, 12) for name in names]
        axes.set_xlabel(f"file: {_short_name(pattern, 32)}")
    else:
        labels = [plots.short(row) for row in periods["rows"].cumsum() - periods["rows"]]
        places -= 0.5
        axes.set_xlabel("row of the log")
    most_ticks = _TICK_CHARACTERS // (max(map(len, labels)) + 1)
    step = -(-len(labels) // most_ticks)
    axes.set_xticks(places[::step], labels[::step])
    axes.set_xlim(-0.5, len(labels) - 0.5)


def draw_overview(table: pd.DataFrame, alerts: pd.DataFrame, title: str, by: str | int) -> Figure:
    is_uneven = isinstance(by, str)
    periods = table.drop_duplicates("period").set_index("period")
    has_clicks = bool(periods["click_rate"].notna().any())
    heights = [0.8] * (is_uneven + has_clicks) + [0.25 * table["column"].nunique()]
    figure, (blank,) = plots.canvas(title, height=1.7 + sum(heights) + 0.1 * len(heights))
    blank.remove()
    *upper, lowest = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes in upper:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9, bottom=False)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    lowest.tick_params(labelsize=9)

    of_log = alerts[~alerts["column"].isin(table["column"])]  # with those of the weight and of further labels
    is_of_clicks = (of_log["kind"] == "click_rate") | (not is_uneven)  # equal runs have no panel of their rows
    if is_uneven:
        _draw_rows(upper[0], periods["rows"], of_log[~is_of_clicks])
    if has_clicks:
        _draw_click_rate(upper[-1], periods["click_rate"], of_log[is_of_clicks])
    _draw_drift(lowest, table, alerts)
    _name_periods(lowest, periods, by)
    return figure


def show_overview(page: Page, log: Log) -> None:
    table = overview_table(log)
    note = "A cell is the share of a period's rows by which a column differs from its median period, beyond its usual."
    if len(log.found.columns) > _MOST_COLUMNS:
        note += f" Of {len(log.found.columns):,} columns, these have alerts or change most."
    page.figure("overview", draw_overview(table, log.found.alerts, headline(log), log.found.by), table, note)


def draw_power(table: pd.DataFrame, title: str) -> Figure:
    figure, (axes,) = plots.canvas(title, height=1.7 + 0.24 * len(table))
    places = np.arange(len(table))
    colours = np.where(table["leaks"], plots.RED, plots.BLUE).tolist()
    axes.hlines(places, 0.5, table["auc"], colors=colours, linewidth=1.2)
    axes.scatter(table["auc"], places, color=colours, s=30, clip_on=False, zorder=3)
    for place, auc, leaks in zip(places, table["auc"], table["leaks"], strict=True):
        text = f"{auc:.2f}, a leak" if leaks else f"{auc:.2f}"
        axes.annotate(text, (max(auc, 0.5), place), (7, 0), textcoords="offset points", va="center", fontsize=9)
    axes.axvline(0.5, color=plots.GREY, linewidth=1)
    axes.set_yticks(places, [_short_name(name) for name in table["column"]])
    axes.set_xticks(np.linspace(0.5, 1, 6))
    axes.set(xlim=(min(table["auc"].min(), 0.5) - 0.02, 1.1), ylim=(len(table) - 0.5, -0.5))
    axes.set_xlabel("AUC of the column alone: 0.5 is guessing")
    return figure


def show_power(page: Page, log: Log) -> None:
    table = log.found.columns["auc"].dropna().reset_index()
    if table.empty:
        why = "it has too few rows with a click, or without" if log.store.labelled else "it has no label"
        page.skip("the AUC of the log's columns", why)
        return
    table["leaks"] = table["column"].isin(log.found.alerts.query("kind == 'leak'")["column"])
    table = table.sort_values(["leaks", "auc"], ascending=False, kind="stable")
    leaks = int(table["leaks"].sum())
    title = "No column was found to give the label away"
    if leaks:
        first = _shortened(table["column"].iloc[0], 50)
        title = f"{leaks} columns give the label away" if leaks > 1 else f"{first} gives the label away"
    note = "Held-out rows are scored by the click rate that their value has in the other rows."
    if len(table) > _MOST_COLUMNS:
        note += f" These are the first {_MOST_COLUMNS} of {len(table):,} columns."
    page.figure("power", draw_power(table.head(_MOST_COLUMNS), title), table, note)
