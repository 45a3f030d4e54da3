"""The benchmark's results as Markdown tables and as a figure."""

import pandas as pd
from matplotlib.figure import Figure

from ctrlab.baselines.shapes import SHAPES
from ctrlab.lab import measure, plots
from ctrlab.lab.shapes.measuring import IMAGINED_CORES

# The quantities of each table, with their headings and units.
_TABLES = (
    {
        "rate": ("ctrlab, rows/s", ""),
        "peer_rate": ("Peer, rows/s", ""),
        "speed_over_peer": ("Speed over the peer's", "×"),
        "peak_mib": ("ctrlab, MiB", ""),
        "peer_peak_mib": ("Peer, MiB", ""),
        "memory_over_peer": ("Memory over the peer's", "×"),
    },
    {
        "time_over_one_file": ("Time over one file's", "×"),
        "tenfold_time": ("Ten times the rows: time", "×"),
        "tenfold_memory": ("Ten times the rows: memory", "×"),
        "one_thread_percent": ("Only one thread can work", "%"),
        "serial_percent": ("No number of cores shortens", "%"),
        "predicted_speedup": (f"Predicted for {IMAGINED_CORES} cores, over one", "×"),
    },
    {
        "time_over_unpacking": ("Time over that of unpacking on all cores", "×"),
        "speed_over_other": ("Speed over the other checkout's", "×"),
        "time_with_sync": ("Time with `sync` over that without", "×"),
    },
    {"cold_seconds": ("First command on a small log", " s"), "warm_seconds": ("Later commands", " s")},
)
_BUSY = "The machine was busy with other work"


def markdown(results: pd.DataFrame) -> str:
    """Whatever has been measured, in the tables of docs/speed.md."""
    blocks = []
    for table in _TABLES:
        rows = results[results["quantity"].isin(table)]
        if rows.empty:
            continue
        cells = {(row["shape"], row["quantity"]): _cell(row, table[row["quantity"]][1]) for _, row in rows.iterrows()}
        quantities = [quantity for quantity in table if quantity in rows["quantity"].values]
        lines = [["Shape", *(table[quantity][0] for quantity in quantities)]]
        for name in _in_order(rows):
            title = SHAPES[name].title.replace("\\N", "`\\N`")
            lines.append([title, *(cells.get((name, quantity), "") for quantity in quantities)])
        heading, *body = (f"| {' | '.join(line)} |" for line in lines)
        blocks.append("\n".join([heading, "|---" * len(lines[0]) + "|", *body]))
    if results["busy"].any():
        blocks.append(f"{_BUSY} during: {', '.join(_in_order(results[results['busy']]))}.")
    return "\n\n".join(blocks)


def _cell(row: pd.Series, unit: str) -> str:
    if unit != "×":
        return f"{row['value']:,.0f}" if row["quantity"].endswith("mib") else plots.short(row["value"]) + unit
    if pd.isna(row["low"]):
        return f"{row['value']:.2f}×" if row["value"] < 2 else plots.times(row["value"])
    return str(measure.Ratio(row["value"], row["low"], row["high"]))


def _in_order(results: pd.DataFrame) -> list[str]:
    return [name for name in SHAPES if name in results["shape"].values]


def draw(results: pd.DataFrame) -> Figure:
    """Speed and memory over the peer's, for each shape. The title gives the range, and not the best case."""
    speeds = _quantity(results, "speed_over_peer")
    lowest = plots.times(speeds["value"].min())
    highest = plots.times(speeds["value"].max())
    title = f"On {len(speeds)} shapes of log, prepare has {lowest} to {highest} the best peer's speed"
    ties = (~((speeds["low"] > 1) | (speeds["high"] < 1))).sum()
    if ties:
        title += f"; {ties} cannot be told from a tie"
    figure, panels = plots.canvas(title, panels=2, height=1.9 + 0.32 * len(speeds), sharey=True)
    tables = {"Speed over the peer's": speeds, "Peak memory over the peer's": _quantity(results, "memory_over_peer")}
    for panel, (unit, table) in zip(panels, tables.items(), strict=True):
        plots.draw_bars(panel, table, "value", unit, by="title")
        for bar in panel.patches:
            bar.set_facecolor(plots.BLUE)
        for label in panel.texts:
            label.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 1})  # hides the line behind it
        panel.axvline(1, color=plots.GREY, linestyle=":", zorder=0)
        panel.set_xlim(right=max(1.1, panel.get_xlim()[1]))
    return figure


def _quantity(results: pd.DataFrame, quantity: str) -> pd.DataFrame:
    rows = results[results["quantity"] == quantity]
    table = rows.set_index("shape").loc[_in_order(rows), ["value", "low", "high"]].astype(float)
    return table.assign(title=[SHAPES[name].title for name in table.index])


def note(results: pd.DataFrame) -> str:
    """For the figure's footnote."""
    method = "Means of runs in turn, with 95% intervals. The dotted line is the peer: polars, then Arrow."
    return f"{method} {_BUSY}." if results["busy"].any() else method
