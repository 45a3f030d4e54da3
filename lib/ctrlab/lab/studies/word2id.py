"""Notebook 02: what `min_count` costs in coverage, and the figures and sentences that explain it."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ctrlab.lab import plots, shapes
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison, Estimate
from ctrlab.lab.page import Page
from ctrlab.lab.studies import sketches
from ctrlab.lab.studies.phrases import about_the_text, as_fast_as, counted, in_bytes, percent
from ctrlab.logs.description import bin_name
from ctrlab.store.vocab import MISSING, RESERVED, UNKNOWN, Column, Vocab

FEWEST_ROWS = 100
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Threshold:
    min_count: int
    ids: int  # in all columns, when counted on the training rows
    whole_log_ids: int
    unknown: float  # a share of the held-out tokens
    price: Estimate  # the part of `unknown` that the threshold causes


class Advice(NamedTuple):
    min_count: int
    text: str


def why_unfit(inputs: Inputs) -> str:
    """What keeps these rows from showing a threshold's price, as the end of a sentence. Empty if nothing does."""
    if not inputs.layout.sparse:
        return "has no token columns"
    if inputs.rows < FEWEST_ROWS:
        return f"gives only {counted(inputs.rows, 'row')} to try a threshold on"
    split = inputs.prepared(split="4:1")
    if not all(split.split(name)[:].sparse.any() for name in ("train", "val")):
        return "has too few tokens to try a threshold on"
    return ""


def rows_to_study(inputs: Inputs, page: Page) -> Inputs:
    reason = why_unfit(inputs)
    if not reason:
        return inputs.in_time_order()
    page.say(f"This log {reason}, so everything below is shown on synthetic rows.")
    return inputs.synthetic(max(FEWEST_ROWS, inputs.at_size().rows))


def ids_kept(vocab: Vocab, min_count: int) -> int:
    """Counts fall with the id, so a binary search finds how many are too low."""
    bins = [bin_name(name) for name, _ in vocab.description.bins]  # which no threshold touches
    columns = {name: vocab[name] for name in vocab.description.vocabularies}
    rising_counts = (column.counts[RESERVED:][::-1] for name, column in columns.items() if name not in bins)
    return sum(map(len, columns.values())) - sum(int(np.searchsorted(counts, min_count)) for counts in rising_counts)


def all_hex(vocab: Vocab) -> bool:
    matches = (pc.match_substring_regex(column.tokens[RESERVED:], "^[0-9a-f]{8}$") for column in vocab.values())
    return all(pc.all(match, min_count=0).as_py() for match in matches)


def _keep_all(thresholds: Sequence[Threshold]) -> Threshold:
    return next(threshold for threshold in thresholds if threshold.min_count == 1)


def choose_threshold(thresholds: Sequence[Threshold], most_lost: float) -> Threshold:
    """Of those that save the same, the lowest."""
    affordable = [threshold for threshold in thresholds if threshold.price.high <= most_lost]
    return min([_keep_all(thresholds), *affordable], key=lambda threshold: (threshold.ids, threshold.min_count))


def _why_keep_all(thresholds: Sequence[Threshold], most_lost: float) -> str:
    saving = [threshold for threshold in thresholds if threshold.ids < _keep_all(thresholds).ids]
    if not saving:
        return "no threshold that was tried saves any memory"
    too_dear = f"turns more than {100 * most_lost:g}% of the held-out tokens into unknown ones"
    if all(threshold.price.low > most_lost for threshold in saving):
        return f"each threshold that saves memory {too_dear}"
    return f"this run cannot tell whether a threshold {too_dear}"


def _points(share: Estimate) -> str:
    return f"{100 * share.value:.1f} points ({100 * max(0, share.low):.1f} to {100 * min(1, share.high):.1f})"


def _embedding_size(ids: int, embedding_dim: int) -> str:
    return in_bytes(ids * embedding_dim * _FLOAT_BYTES)


def advise(inputs: Inputs, thresholds: Sequence[Threshold], most_lost: float, embedding_dim: int) -> Advice:
    """About the rows in `inputs`. Where synthetic rows stood in for those, their `thresholds` are no evidence.

    Coverage says less than accuracy, so the text advises a threshold only for a log without a label.
    """
    if reason := why_unfit(inputs):
        min_count = 1
        found = f"No threshold was tried: {inputs.description} {reason}. The figure is of synthetic rows."
    else:
        chosen = choose_threshold(thresholds, most_lost)
        min_count = chosen.min_count
        found = f"On {inputs.description}, {_why_keep_all(thresholds, most_lost)}."
        if min_count > 1:
            found = _saving(inputs, chosen, _keep_all(thresholds), embedding_dim)
    if inputs.layout.label is None:
        return Advice(
            min_count, f"Prepare with `--min-count {min_count}`, as far as a log without a label shows. {found}"
        )
    return Advice(min_count, f"{found} Take the threshold to use from notebook 09, which measures accuracy.")


def _saving(inputs: Inputs, chosen: Threshold, every: Threshold, embedding_dim: int) -> str:
    whose = inputs.description if inputs.is_synthetic else "the whole log"
    before = _embedding_size(every.whole_log_ids, embedding_dim)
    after = _embedding_size(chosen.whole_log_ids, embedding_dim)
    return (
        f"A `min_count` of {chosen.min_count} would shrink the embeddings of {whose} from {before} to {after}. "
        f"The share of held-out tokens that are unknown rises from {every.unknown:.1%}, by {_points(chosen.price)}."
    )


def speed_finding(timings: Comparison, best_peer: str, measured_on: str) -> str:
    comparison = as_fast_as(timings.ratio("ctrlab", best_peer), f"the best peer ({best_peer})")
    return f"On {measured_on}, `ctrlab prepare` is {comparison}."


def draw_lookup(tokens: Sequence[str], ids: Sequence[int]) -> tuple[Figure, str]:
    """An arrow from each toy row to its row of the embedding table. Returns the picture, and the same in words."""
    meanings = dict(zip(ids, tokens, strict=True)) | {MISSING: "missing", UNKNOWN: "unknown"}
    colours = [plots.GREY, plots.RED, plots.BLUE, plots.GREEN, plots.ORANGE, plots.PINK]
    figure, axes = sketches.sheet(2.8, (0, 12), (len(tokens) - 0.4, -1.5))
    for x, heading in ((1.5, "token"), (2.9, "id"), (8.5, "embedding table")):
        sketches.write(axes, x, -1, heading)
    heights = np.linspace(0.5, len(tokens) - 1.5, len(meanings))
    for number, meaning in meanings.items():
        for left in range(7, 10):
            sketches.box(axes, left, heights[number], 1, colours[number % len(colours)])
        sketches.write(axes, 10.2, heights[number], f"{number}: {meaning}", align="left")
    for row, (token, number) in enumerate(zip(tokens, ids, strict=True)):
        colour = colours[number % len(colours)]
        sketches.box(axes, 0.5, row, 2, colour, token)
        sketches.write(axes, 2.9, row, str(number))
        axes.annotate("", (6.95, heights[number]), (3.2, row), arrowprops={"arrowstyle": "->", "color": colour})
    pairs = ", ".join(f"{token or 'the empty field'} to {number}" for token, number in zip(tokens, ids, strict=True))
    return figure, f"Each token leads to a row of the embedding table: {pairs}."


def _spaced_by_ratio(first: int, last: int, most: int) -> NDArray[np.int64]:
    return np.unique(np.geomspace(first, last, most).round().astype(np.int64))


def show_frequencies(page: Page, columns: Sequence[Column], counts: NDArray[np.int64], source: Inputs) -> None:
    """`columns` come smallest first, and `counts` are those of all their tokens."""
    shown = {columns[place].name: columns[place] for place in (-1, len(columns) // 2, len(columns) // 5)}
    table = pd.DataFrame(
        {
            "column": f"{name}: {counted(len(column) - RESERVED, 'token')}",
            "rank": rank,
            "count": column.counts[rank + 1],
        }
        for name, column in shown.items()
        for rank in _spaced_by_ratio(1, len(column) - RESERVED, 80)
    )
    once = np.count_nonzero(counts == 1)
    title = "No token is seen only once"
    if once:
        title = f"Tokens seen once are {percent(once / len(counts))} of the vocabulary, "
        title += f"and {percent(once / counts.sum())} of all occurrences"
    figure = plots.lines(table, title, "rank", "count", "rank of the token", "occurrences", "column", 10, 10)
    note = f"The vocabulary has {counted(len(counts), 'token')} in {counted(len(columns), 'column')}."
    page.figure("frequencies", figure, table, note, source.description)


def show_growth(page: Page, tokens_so_far: NDArray[np.int64], source: Inputs) -> float:
    """Returns the exponent in `tokens = rows ** exponent`, from half of the rows on."""
    ends = _spaced_by_ratio(min(100, source.rows // 10), source.rows, 40)
    name = "synthetic" if source.is_synthetic else "this log"
    table = pd.DataFrame({"data": name, "rows": ends, "tokens": tokens_so_far[ends - 1]})
    if source.total_rows > source.rows:  # the prepared log knows where the curve ends
        tokens = sum(len(source.whole.vocab[column]) - RESERVED for column in source.layout.sparse)
        table.loc[len(table)] = [name, source.total_rows, tokens]
    table = table[table["tokens"] > 0]
    recent = table[table["rows"] >= source.rows / 2]
    exponent = float(np.polyfit(np.log(recent["rows"]), np.log(recent["tokens"]), 1)[0])
    title = f"The vocabulary keeps growing: twice the rows bring {2**exponent:.2f} times the tokens"
    if 2**exponent < 1.01:
        title = "The vocabulary has all but stopped growing: twice the rows bring under 1% more tokens"
    figure = plots.lines(table, title, "rows", "tokens", "rows read", "distinct tokens", "data", 10, 10)
    note = f"Tokens are counted by column and summed. The rate is fitted from row {recent['rows'].iloc[0]:,} on."
    if source.total_rows > source.rows:
        note += " The last point is of the whole log."
    page.figure("growth", figure, table, note, source.description)
    return exponent


def show_thresholds(
    page: Page, thresholds: Sequence[Threshold], most_lost: float, embedding_dim: int, source: Inputs
) -> None:
    megabytes_an_id = embedding_dim * _FLOAT_BYTES / 1e6
    table = pd.DataFrame(
        {
            "min_count": threshold.min_count,
            "ids": threshold.ids,
            "embedding_mb": threshold.ids * megabytes_an_id,
            "whole_log_embedding_mb": threshold.whole_log_ids * megabytes_an_id,
            "held_out_unknown_percent": 100 * threshold.unknown,
            "price_percent": 100 * threshold.price.value,
            "price_low": 100 * max(0, threshold.price.low),
            "price_high": 100 * min(1, threshold.price.high),
        }
        for threshold in thresholds
    )
    if source.is_synthetic:  # they are no one's whole log
        table = table.rename(columns={"whole_log_embedding_mb": "all_rows_embedding_mb"})
    chosen = choose_threshold(thresholds, most_lost)
    if chosen.min_count == 1:
        title = _why_keep_all(thresholds, most_lost).capitalize()
    else:
        saving = percent(1 - chosen.ids / _keep_all(thresholds).ids)
        title = f"min_count={chosen.min_count} saves {saving} of the embedding memory, "
        title += f"for {100 * chosen.price.value:.1f} points more unknown tokens"
    figure = _draw_thresholds(table, title, chosen.min_count, most_lost, embedding_dim)
    note = "Counted on the first 80% of the rows, and tried on the last 20%. Whiskers are 95% intervals. "
    note += f"At any threshold, a further {_keep_all(thresholds).unknown:.1%} are unknown, as training never saw them."
    page.figure("min_count", figure, table, note, source.description)


def _draw_thresholds(table: pd.DataFrame, title: str, chosen: int, most_lost: float, embedding_dim: int) -> Figure:
    """A row for each threshold, so that no two labels can meet."""
    figure, (saved, paid) = plots.canvas(title, panels=2, height=2.1 + 0.27 * len(table), sharey=True)
    rows = table.assign(method=[f"min_count={min_count}" for min_count in table["min_count"]])
    plots.draw_bars(saved, rows, "embedding_mb", f"embedding table (MB, {embedding_dim} floats an id)", spread=False)
    prices = rows.assign(low=rows["price_low"], high=rows["price_high"])
    plots.draw_bars(paid, prices, "price_percent", "price: held-out tokens made unknown (%)", limit=100)
    paid.axvspan(0, 100 * most_lost, color=plots.GREEN, alpha=0.15, linewidth=0, zorder=0)
    paid.set_xlim(right=max(paid.get_xlim()[1], 110 * most_lost))
    paid.set_title(f"shaded: the {100 * most_lost:g}% that is allowed", color=plots.GREEN, fontsize=9, loc="left")
    place = table["min_count"].tolist().index(chosen)
    saved.get_yticklabels()[place].set_fontweight("bold")
    for panel in (saved, paid):
        panel.patches[place].set_facecolor(plots.BLUE)
    return figure


def show_hashing(
    page: Page, column: Column, collisions: Callable[[Column, int], Mapping[str, float]], source: Inputs
) -> None:
    tokens = len(column) - RESERVED
    bits = tokens.bit_length()  # of the first power of two that has more buckets than tokens
    shares = {2**power: collisions(column, 2**power) for power in range(max(1, bits - 6), bits + 5)}
    table = pd.DataFrame(
        {"measure": name, "buckets": buckets, "percent": 100 * share}
        for buckets, by_name in shares.items()
        for name, share in by_name.items()
    )
    typical = shares[2**bits]
    title = f"In {2**bits:,} buckets, {percent(typical['tokens sharing a bucket'])} of the tokens collide, "
    title += f"and {percent(typical['fields outvoted'])} of the fields are outvoted"
    figure = plots.lines(table, title, "buckets", "percent", "buckets", "share (%)", "measure", xlog=2)
    note = f"The largest column, {column.name}, with {counted(tokens, 'token')}, hashed with CRC-32."
    page.figure("hashing", figure, table, note, source.description)


def show_speed(
    page: Page, timings: Comparison, best_peer: str, peak_bytes: Mapping[str, int], large: Inputs, few: Inputs
) -> None:
    table = timings.table(baseline=best_peer)
    table["peak_gb"] = table["method"].map(peak_bytes) / 1e9
    title = f"ctrlab prepares a log {as_fast_as(timings.ratio('ctrlab', best_peer), 'the best peer')}"
    figure, (left, right) = plots.canvas(title, panels=2, height=3.3, sharey=True, width_ratios=[2, 1])
    plots.draw_bars(left, table, "rate", "rows a second, and ratio to the best peer", room=1.9)
    plots.draw_bars(right, table, "peak_gb", "peak private memory (GB)", spread=False)
    note = f"{timings.note} {about_the_text(large)} "
    note += "Imports and compilation are not timed. Memory is of one run. "
    note += f"The Python loops ran on {counted(few.rows, 'row')}."
    page.figure("speed", figure, table, note, large.description)


def show_shapes(page: Page, scratch: Path, rows: int, repeats: int) -> None:
    """The race on every shape of log, unless `rows` is 0. Its inputs take gigabytes, so they are not kept."""
    if not rows:
        page.say("This run leaves that comparison out.")
        return
    if not find_spec("polars"):
        page.skip("other shapes of log", "their peer needs polars, which comes with the `peers` extra")
        return
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        results = shapes.measure_shapes(Path(folder), rows, repeats)
    data = f"{rows:,} synthetic rows, and half as many of long tokens"
    page.figure("shapes", shapes.draw(results), results, shapes.note(results), data)
