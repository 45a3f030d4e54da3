"""Notebook 01, on holding rows out: whether a split by time differs from random ones, and what to advise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ctrlab.lab import plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Estimate, mean_of
from ctrlab.lab.page import Page
from ctrlab.lab.studies import sketches
from ctrlab.lab.studies.phrases import counted, joined, leaks_left_out
from ctrlab.lab.whole_log import USUAL_SPLIT
from ctrlab.lab.wording import in_backticks

# Of the held-out rows: how many `rows`, `tokens` and `unseen` tokens, and with a label the `clicks` and the `auc`.
Scores = Mapping[str, float | None]

_FEWEST_ROWS_TO_SPLIT = 10
_FEWEST_ROWS_TO_TRY = 100
_FEWEST_EVENTS = 30  # with fewer clicks or unseen tokens, random splits can agree by accident, and hide the noise
_LEAKING_AUC = 0.99


@dataclass(frozen=True, eq=False)
class Trial:
    """Several random splits of some rows, and then one by time."""

    data: str
    table: pd.DataFrame

    @classmethod
    def of(cls, data: str, random: Sequence[Scores], by_time: Scores) -> "Trial":
        table = pd.DataFrame([*random, by_time], columns=["rows", "tokens", "unseen", "clicks", "auc"])
        table["auc"] = table["auc"].astype(float)
        table["unseen_percent"] = 100 * table["unseen"] / table["tokens"].clip(lower=1)
        table.insert(0, "split", ["segment"] * len(random) + ["time"])
        return cls(data, table)

    def gap(self, score: str) -> Estimate:
        """The split by time less the random ones' mean. That split is one draw, so it has a draw's noise too."""
        *random, by_time = self.table[score]
        mean = mean_of(random)
        margin = (mean.high - mean.value) * math.sqrt(len(random) + 1)
        return Estimate(by_time - mean.value, by_time - mean.value - margin, by_time - mean.value + margin)

    def why_unjudged(self, score: str) -> str:
        """Empty if the gap in this score means something."""
        if len(self.table) < 3:
            return "it takes two random splits to measure noise"
        if score == "unseen_percent":
            return "hardly any held-out token is unseen" if self.table["unseen"].max() < _FEWEST_EVENTS else ""
        if self.table["clicks"].isna().all():
            return "there is no label"
        clicks = int(self.table["clicks"].min())
        others = int((self.table["rows"] - self.table["clicks"]).min())
        if clicks < _FEWEST_EVENTS:
            return f"with as few as {counted(clicks, 'click')} held out, a change in AUC is noise"
        if others < _FEWEST_EVENTS or self.table["auc"].isna().any():
            return "nearly all rows have the same label, so a change in AUC is noise"
        if self.table["auc"].min() > _LEAKING_AUC:
            return f"an AUC over {_LEAKING_AUC} in every split suggests that a column gives the label away"
        return ""

    def differs(self, score: str) -> bool:
        return not self.why_unjudged(score) and not self.gap(score).includes(0)

    @property
    def random_split_hides(self) -> bool:
        return self.differs("auc") or self.differs("unseen_percent")

    def describe(self, score: str) -> str:
        """A sentence on what holding out the end does, in place of random segments."""
        name = "AUC" if score == "auc" else "the share of unseen tokens"
        if reason := self.why_unjudged(score):
            return f"{name[0].upper()}{name[1:]} cannot tell the splits apart: {reason}."
        gap = self.gap(score)
        change = f"{gap:+.3f}" if score == "auc" else f"{gap.value:+.2f} points ({gap.low:+.2f} to {gap.high:+.2f})"
        return f"Holding out the end moves {name} by {change}{', which is within noise' if gap.includes(0) else ''}."


class Advice(NamedTuple):
    split: str | None  # these two as `prepare` takes them
    split_by: str
    random_split_hides: bool
    text: str


def _why_untried(inputs: Inputs) -> str:
    if not inputs.layout.sparse:
        return "has no token columns, which both scores need"
    if inputs.rows < _FEWEST_ROWS_TO_TRY:
        return "is too short to compare splits on"
    return ""


def rows_to_try(inputs: Inputs) -> list[Inputs]:
    """The reader's rows first, if they can be tried."""
    if inputs.is_synthetic and not _why_untried(inputs):
        return [inputs]
    synthetic = inputs.synthetic(max(_FEWEST_ROWS_TO_TRY, inputs.at_size().rows))
    return [synthetic] if _why_untried(inputs) else [inputs, synthetic]


def about_time(inputs: Inputs) -> str:
    if inputs.has_times:
        return f"Time is that of the column {in_backticks([inputs.whole.description.time or ''])}."
    return "Time means the order of the rows. A log that was shuffled shows no change over time."


def advise(inputs: Inputs, trials: Sequence[Trial]) -> Advice:
    """No result speaks for a random split. The evidence only says whether the default, by time, matters."""
    untried = _why_untried(inputs)
    hides = not untried and trials[0].random_split_hides
    left_out = leaks_left_out(inputs.leaks)
    if inputs.own_split.get("split_by") == "file":
        text = "Keep the split by files, with `--split-by file`."
        return Advice(inputs.own_split["split"], "file", hides, joined(text, left_out))
    if inputs.total_rows < _FEWEST_ROWS_TO_SPLIT:
        return Advice(None, "time", hides, "There are too few rows to hold any out.")
    if untried:
        text = f"Split by time, the default: {inputs.description} {untried}."
    elif hides:
        score = "auc" if trials[0].differs("auc") else "unseen_percent"
        text = (
            f"Split by time, since on {inputs.description} random segments hide a change. {trials[0].describe(score)}"
        )
    else:
        text = f"Split by time, the default: on {inputs.description}, this run cannot tell it from a random split. "
        text += trials[0].describe("auc")
    return Advice(USUAL_SPLIT["split"], "time", hides, joined(text, left_out))


def draw_masks(masks: Mapping[str, NDArray[np.bool_]]) -> tuple[Figure, str]:
    """Returns the picture, and the same in words."""
    length = max(map(len, masks.values()))
    figure, axes = sketches.sheet(1.3, (-0.16 * length, length + 1), (len(masks) - 0.4, -1.5))
    sketches.write(axes, 0, -1, "the log, from first row to last", align="left")
    sketches.write(axes, length, -1, "dark: held out", plots.RED, align="right")
    for place, (name, held_out) in enumerate(masks.items()):
        sketches.write(axes, -1, place, name, align="right")
        axes.barh(place, 0.85, 0.8, np.arange(len(held_out)), color=np.where(held_out, plots.RED, "#DDDDDD"))
    return figure, "A split by segment holds out pieces from all over the log. A split by time holds out its end."


def show_trials(page: Page, trials: Sequence[Trial]) -> None:
    table = pd.concat([trial.table.assign(data=trial.data) for trial in trials], ignore_index=True)
    finding = "a split by time shows a change that random segments hide"
    if not trials[0].random_split_hides:
        finding = "this run cannot tell a split by time from a random one"
    figure, panels = plots.canvas(f"On {trials[0].data}, {finding}", 2, 2.1 + 0.55 * len(trials), sharey=True)
    places = {trial.data: place for place, trial in enumerate(trials)}
    for axes, score, unit in zip(panels, ["unseen_percent", "auc"], ["held-out tokens unseen (%)", "AUC"], strict=True):
        for split, marker, colour in (("segment", "o", plots.GREY), ("time", "D", plots.RED)):
            points = table[table["split"] == split]
            axes.scatter(points[score], points["data"].map(places), marker=marker, color=colour, label=f"by {split}")
        axes.set(xlabel=unit, ylim=(len(trials) - 0.5, -0.9))
        axes.locator_params(axis="x", nbins=5)
    panels[0].set_yticks(range(len(trials)), [plots.literal(data).replace(" (", "\n(") for data in places])
    panels[0].legend(ncols=2, frameon=False, fontsize=9, loc="upper left")
    note = f"A fifth is held out, in {counted(len(trials[0].table) - 1, 'random split')} and one by time."
    page.figure("splits", figure, table, note, " and ".join(places))
    for trial in trials:
        page.say(f"On {trial.data}: {trial.describe('unseen_percent')} {trial.describe('auc')}")
