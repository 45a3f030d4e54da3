"""Notebook 03: whether to convert the text, and the figures and sentences that explain it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ctrlab.lab import plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison, Ratio
from ctrlab.lab.page import Page
from ctrlab.lab.studies import sketches
from ctrlab.lab.studies.phrases import about_the_text, as_fast_as, percent

_PLAIN_TEXT = "Python: text"
_TEXT_READERS = (_PLAIN_TEXT, "ctrlab: text")
_FORMATS = {"numpy: .npy": "`.npy`", "HDF5": "HDF5"}  # by reader
_CLAIMED_LEAST = 5
_CLAIMED_MOST = 10


class Advice(NamedTuple):
    reader: str
    text: str


def why_no_index(inputs: Inputs) -> str:
    """What keeps a line index from serving the reader's log, as the end of a sentence. Empty if nothing does."""
    if inputs.is_synthetic:
        return ""
    if not all(source["layout"]["delimiter"] for source in inputs.whole.manifest["sources"]):
        return "is Parquet, which has no lines"
    if not inputs.whole.description.fits_format_1:
        return "has lists, times or other roles that the readers of text do not know"
    return ""


def advise(shuffled: Comparison, measured_on: str, no_index: str = "") -> Advice:
    """The text is there already, so a format has to beat the best reader of text. `no_index` overrules that."""
    text_reader = shuffled.best(_TEXT_READERS)
    choice = shuffled.choose(text_reader, among=[reader for reader in _FORMATS if reader in shuffled.runs])
    name = _FORMATS[choice.challenger]
    opening = {
        "better": f"Convert the log to {name}, if you will read it more than once.",
        "no gain": "Stay with the text and its line index: no binary format was faster.",
        "cannot tell": "Stay with the text and its line index: this run cannot tell whether converting pays.",
    }[choice.verdict]
    if no_index:
        opening = f"Convert the log with `ctrlab prepare`: a line index does not apply, as the log {no_index}."
    gain = shuffled.ratio(choice.challenger, text_reader)
    text = (
        f"{opening} On {measured_on}, shuffled batches come from {name} {gain} as fast as from the best reader of text."
    )
    if choice.pick == "numpy: .npy" and not no_index:
        text += " `ctrlab prepare` writes such a file."
    return Advice(choice.pick, text)


def _binary_gains(formats: Mapping[str, Comparison]) -> list[Ratio]:
    return [way.ratio(reader, _PLAIN_TEXT) for way in formats.values() for reader in _FORMATS if reader in way.runs]


def judge_claim(formats: Mapping[str, Comparison]) -> str:
    """Whether binary formats are 5 to 10 times as fast as plain Python on text, however they are asked."""
    gains = _binary_gains(formats)
    claim = f"a binary format is {_CLAIMED_LEAST} to {_CLAIMED_MOST} times as fast"
    if all(gain.low >= _CLAIMED_LEAST and gain.high <= _CLAIMED_MOST for gain in gains):
        return f"As claimed, {claim}."
    if not any(gain.high < _CLAIMED_LEAST or gain.low > _CLAIMED_MOST for gain in gains):
        return f"This run cannot tell whether {claim}, as claimed."
    least = min(gains, key=lambda gain: gain.value)
    most = max(gains, key=lambda gain: gain.value)
    spread = f"Over plain Python, the gain runs from {least} to {most}, by format and by how rows are asked for."
    return f"The claim that {claim} does not hold throughout. {spread}"


def fork_finding(wrong: float, broken: float) -> str:
    advice = "Never share an open file with forked workers"
    if wrong:
        return f"{advice}: in a test file, {percent(wrong)} of the rows came back silently wrong."
    if broken:
        return f"{advice}: in a test file, {percent(broken)} of the rows came back broken."
    return f"{advice}: they can get each other's lines, though by luck none did in this run."


def draw_offsets(content: bytes, offsets: NDArray[np.int64]) -> tuple[Figure, str]:
    """Returns the picture, and the same in words."""
    words = f"The file's bytes in a row. Lines start at offsets {', '.join(map(str, offsets))}."
    return sketches.byte_strip(content, offsets.tolist(), "line"), words


def show_building(page: Page, timings: Comparison, large: Inputs) -> None:
    baseline = "numpy, on all cores"
    table = timings.table(baseline)
    title = f"ctrlab indexes lines {as_fast_as(timings.ratio('ctrlab', baseline), 'NumPy')}"
    figure = plots.bars(table, title, "lines a second, and ratio to NumPy")
    note = f"{about_the_text(large)} {timings.note}"
    page.figure("building", figure, table, note, large.description)


def show_fork(page: Page, verdicts: Comparison) -> pd.DataFrame:
    """Returns the counts that it shows, a row for each way to open the file."""
    table = pd.DataFrame({"method": method, **runs.iloc[0]} for method, runs in verdicts.runs.items())
    page.table("fork", table)
    return table


def show_formats(page: Page, formats: Mapping[str, Comparison], large: Inputs) -> None:
    """`formats` has a comparison for each way of asking."""
    tables = {pattern: way.table(_PLAIN_TEXT).assign(pattern=pattern) for pattern, way in formats.items()}
    shuffled = formats["256 random rows"]
    gain = shuffled.ratio("numpy: .npy", _PLAIN_TEXT)
    title = f"For shuffled batches, .npy reads {as_fast_as(gain, 'plain Python reads text')}"
    figure, (unused,) = plots.canvas(title, height=1.4 + len(tables) * (0.55 + 0.26 * len(shuffled.runs)))
    unused.remove()
    panels = figure.subplots(len(tables), 1, squeeze=False)[:, 0]
    for axes, (pattern, table) in zip(panels, tables.items(), strict=True):
        unit = "rows a second, and ratio to Python on text" if axes is panels[-1] else ""
        plots.draw_bars(axes, table, "rate", unit, room=1.5)
        axes.set_title(pattern, fontsize=10, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    note = (
        f"One thread, and the files are in memory. Each panel has its own scale. For 256 random rows: {shuffled.note}"
    )
    page.figure("formats", figure, pd.concat(tables.values()), note, large.description)
