"""The figures of notebook 04. A title says no more than the interval in it supports."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctrlab.lab import plots
from ctrlab.lab.measure import Choice, Comparison
from ctrlab.lab.studies import prefetch
from ctrlab.lab.studies.prefetch import MAP_STYLE, MENDED, ON_TEXT, OUR_MAP_STYLE, Setting

TITLE_NOTE = "The title's intervals are wider, as it picks the best of several settings."
_COLOURS = {"recipe": plots.RED, "ctrlab": plots.BLUE, "numpy": plots.GREEN}
Timeline = Sequence[tuple[float, float, float]]  # for each batch: when it is begun, made and taken by the model


def timelines(cases: Mapping[str, Timeline], step_ms: float) -> Figure:
    """For each case, what the worker and the model do as time passes."""
    title = "A deeper queue hides one slow batch, but not a loader that is always slow"
    figure, (axes,) = plots.canvas(title, height=1.2 + 0.85 * len(cases))
    ticks: dict[float, str] = {}
    for position, (case, timeline) in enumerate(cases.items()):
        worker = 3.4 * position
        model = worker + 1
        ticks |= {worker: "worker", model: "model"}
        for number, (begun, made, taken) in enumerate(timeline, 1):
            _draw_span(axes, worker, begun, made - begun, number, plots.RED)
            _draw_span(axes, model, taken, step_ms, number, plots.BLUE)
        waited = timeline[-1][2] - timeline[0][2] - step_ms * (len(timeline) - 1)
        axes.text(0, worker - 0.65, f"{case}: after its first batch, the model waits {waited:g} ms", fontsize=9)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlabel="milliseconds", ylim=(max(ticks) + 0.7, -1.4))
    return figure


def _draw_span(axes: Axes, height: float, start: float, length: float, number: int, colour: str) -> None:
    axes.barh(height, length, left=start, height=0.85, color=colour, edgecolor="white")
    axes.text(start + length / 2, height, str(number), ha="center", va="center", color="white", fontsize=8)


def _gain(choice: Choice) -> str:
    return "was not tried" if choice.challenger == choice.pick and choice.is_default else f"gives {choice.gain}"


def knobs(race: Comparison) -> Figure:
    """Both recipes' rates, against workers in one panel and against depth in the other."""
    workers = prefetch.choose_workers(race, MAP_STYLE)
    depth = prefetch.choose_depth(race, MAP_STYLE)
    title = f"For the map-style recipe, adding workers {_gain(workers)}, and a deeper queue {_gain(depth)}"
    figure, (left, right) = plots.canvas(title, 2, sharey=True)
    ends = []
    for loader, name, marks in ((MAP_STYLE, "map-style", "o-"), (MENDED, "reservoir", "s--")):
        colour = plots.RED if loader == MAP_STYLE else plots.DARK
        _draw_sweep(left, race, prefetch.by_workers(race, loader), "workers", marks, colour)
        depths = prefetch.by_depth(race, loader)
        _draw_sweep(right, race, depths, "prefetch_factor", marks, colour)
        ends.append((name, depths[-1].prefetch_factor, race.mean(depths[-1]).value, colour))
    plots.scale(left)
    plots.scale(right, xlog=2)
    left.set_xticks([setting.workers for setting in prefetch.by_workers(race, MAP_STYLE)])
    left.set(xlabel=f"num_workers, at prefetch_factor {prefetch.USUAL_DEPTH}", ylabel="rows a second")
    left.set_ylim(0, min(left.get_ylim()[1], 2 * prefetch.grid(race).rate.max()))  # a wide band would flatten the lines
    right.set(xlabel=f"prefetch_factor, at num_workers {depth.pick.workers}")
    plots.label_ends(right, ends)
    return figure


def _draw_sweep(axes: Axes, race: Comparison, settings: list[Setting], knob: str, marks: str, colour: str) -> None:
    places = [getattr(setting, knob) for setting in settings]
    rates = [race.mean(setting) for setting in settings]
    axes.plot(places, [rate.value for rate in rates], marks, color=colour, markersize=5)
    if race.rounds > 1:
        lows = [rate.low for rate in rates]
        highs = [rate.high for rate in rates]
        axes.fill_between(places, lows, highs, color=colour, alpha=0.13, linewidth=0)


def loaders(race: Comparison) -> Figure:
    """Dots on a logarithmic axis, as the rates are thousands of times apart."""
    table = prefetch.side_by_side(race)
    ratio = race.ratio(Setting(ON_TEXT), prefetch.fastest(race, MENDED))
    title = f"On the same text, Batches runs at {ratio} the rate of the mended reservoir"
    figure, (axes,) = plots.canvas(title, height=1.8 + 0.36 * len(table))
    for place, (_, row) in enumerate(table.iterrows()):
        colour = _COLOURS[row.method.partition(":")[0]]
        axes.plot([row.low, row.high], [place, place], color=colour, linewidth=1.5)
        axes.plot(row.rate, place, "o", color=colour)
        text = f"{plots.short(row.rate)}   {plots.ratio_text(row)}"
        axes.text(1.02, place, text, transform=axes.get_yaxis_transform(), va="center", fontsize=9)
    plots.scale(axes, xlog=10)
    axes.set_yticks(np.arange(len(table)), [name.replace(", prefetch", ",\nprefetch") for name in table.method])
    axes.set(xlabel="rows a second", ylim=(len(table) - 0.5, -0.5))
    return figure


def waiting(table: pd.DataFrame, step_ms: float) -> Figure:
    """Of `prefetch.waiting`, whose first two rows are the recipes' and whose third is that of Batches on text."""
    title = (
        f"At {step_ms:g} ms a step, the faster recipe would keep the model waiting {table.waiting[:2].min():.0f}% "
        f"of the time, and Batches on text {table.waiting[2]:.0f}%"
    )
    figure = plots.bars(table.round(0), title, "% of the time spent waiting for data", "waiting", limit=100)
    figure.axes[0].set_xlim(0, 100)
    return figure


def stalls(result: Comparison) -> tuple[Figure, pd.DataFrame]:
    choice = prefetch.choose_depth(result, OUR_MAP_STYLE)
    table = result.table(choice.pick._replace(prefetch_factor=prefetch.USUAL_DEPTH))
    drawn = table.assign(method=table.prefetch_factor.map("ctrlab: map-style, prefetch_factor {}".format))
    title = f"When the source stalls, a deeper queue {_gain(choice)}"
    return plots.bars(drawn, title, "rows a second"), table
