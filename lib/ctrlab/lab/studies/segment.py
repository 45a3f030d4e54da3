"""Notebook 01, on cutting: the choice of a segment size, and the figures and sentences that explain it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from ctrlab.lab import plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison
from ctrlab.lab.page import Page
from ctrlab.lab.studies import sketches
from ctrlab.lab.studies.phrases import about_the_text, as_fast_as, counted, percent
from ctrlab.logs import SEGMENT_LINES

IdleShare = Callable[[int, int, int], float]  # of the total rows, the lines in a segment, and the readers

SIZES = [SEGMENT_LINES >> halvings for halvings in range(11, -1, -1)]  # from 100 lines
_CRITEO_ROWS = 45_840_617


@dataclass(frozen=True)
class Job:
    readers: int
    most_idle: float
    idle_share: IdleShare

    def usual_idle(self, total_rows: int) -> float:
        return self.idle_share(total_rows, SEGMENT_LINES, self.readers)

    def largest_balanced(self, total_rows: int) -> int | None:
        """The largest size at which readers wait little enough, even if just one segment is left over."""

        def is_balanced(lines: int) -> bool:
            unlucky_rows = total_rows - total_rows % (lines * self.readers) + lines
            return self.idle_share(unlucky_rows, lines, self.readers) <= self.most_idle

        return max(filter(is_balanced, SIZES), default=None)


class Advice(NamedTuple):
    lines: int | None  # None for not cutting
    text: str


def trial_lines(rows: int) -> int:
    """The usual size, or less if that would not give ten segments."""
    return min(SEGMENT_LINES, max(1, rows // 10))


def advise(job: Job, total_rows: int, is_synthetic: bool) -> Advice:
    rows = counted(total_rows, "synthetic row" if is_synthetic else "row")
    readers = counted(job.readers, "reader")
    if total_rows <= SEGMENT_LINES:
        return Advice(None, f"Do not cut a log of {rows}: it fits in one segment of the usual {SEGMENT_LINES:,} lines.")
    lines = job.largest_balanced(total_rows)
    if lines is None:
        reason = f"even at {SIZES[0]} lines, a log of {rows} can leave {readers} idle "
        reason += f"over {100 * job.most_idle:g}% of the time"
        return Advice(None, f"Deal out rows and not segments: {reason}.")
    text = f"Cut a log of {rows} into segments of {lines:,} lines, to keep {readers} busy."
    if job.usual_idle(total_rows) > job.most_idle:
        text += (
            f" At the usual {SEGMENT_LINES:,}, they would be idle {percent(job.usual_idle(total_rows))} of the time."
        )
    return Advice(lines, text)


def speed_finding(timings: Comparison, measured_on: str) -> str:
    comparison = as_fast_as(timings.ratio("ctrlab: files", "split -l"), "`split -l`")
    return f"On {measured_on}, ctrlab writes segments {comparison}."


def draw_segments(content: bytes, ranges: Sequence[tuple[int, int]]) -> tuple[Figure, str]:
    """Returns the picture, and the same in words."""
    starts = [start for start, _ in ranges]
    words = f"The file's bytes in a row. Segments start at bytes {', '.join(map(str, starts))}."
    return sketches.byte_strip(content, starts, "segment"), words


def draw_dealing(total_rows: int, sizes: Sequence[int], readers: int, idle_share: IdleShare) -> tuple[Figure, str]:
    """A timeline for each reader, once for each size. Returns the picture, and the same in words."""
    longest = total_rows / readers / (1 - max(idle_share(total_rows, lines, readers) for lines in sizes))
    figure, axes = sketches.sheet(1.9, (-0.3 * longest, 1.15 * longest * len(sizes)), (readers - 0.4, -1.6))
    for reader in range(readers):
        sketches.write(axes, -0.03 * longest, reader, f"reader {reader}", align="right")
    captions = []
    for panel, lines in enumerate(sizes):
        left = 1.15 * longest * panel
        idle = idle_share(total_rows, lines, readers)
        captions.append(f"{total_rows} rows in segments of {lines}: {idle:.1%} idle")
        sketches.write(axes, left, -1.1, captions[-1], align="left")
        loads = [0] * readers
        for number, start in enumerate(range(0, total_rows, lines)):
            reader = number % readers
            length = min(lines, total_rows - start)
            sketches.box(axes, left + loads[reader], reader, length, plots.BLUE, str(number))
            loads[reader] += length
        for reader, load in enumerate(loads):
            if load < max(loads):
                sketches.write(axes, left + (load + max(loads)) / 2, reader, "idle", plots.RED)
    return figure, f"Segments dealt to {readers} readers. {'. '.join(captions)}."


def show_speed(page: Page, timings: Comparison, lines: int, large: Inputs) -> None:
    table = timings.table(baseline="split -l")
    title = f"ctrlab writes segments {as_fast_as(timings.ratio('ctrlab: files', 'split -l'), 'split -l')}"
    figure = plots.bars(table, title, "rows a second, and ratio to split -l")
    note = f"Segments of {counted(lines, 'line')}. {about_the_text(large)} {timings.note}"
    page.figure("speed", figure, table, note, large.description)
    ranges = timings.ratio("ctrlab: byte ranges", "Python: byte ranges")
    page.say(f"It finds the byte ranges alone {as_fast_as(ranges, 'the Python loop')}.")


def _balance_title(job: Job, inputs: Inputs) -> str:
    is_small = inputs.total_rows <= SEGMENT_LINES
    lines = job.largest_balanced(_CRITEO_ROWS if is_small else inputs.total_rows)
    readers = counted(job.readers, "reader")
    finding = f"no segment size is sure to keep {readers} busy"
    if lines:
        finding = f"segments of up to {lines:,} lines are sure to keep {readers} busy"
    if is_small:
        return f"These rows fit in one segment. On Criteo's log, {finding}"
    return f"On {inputs.total_rows:,} {'synthetic ' if inputs.is_synthetic else ''}rows, {finding}"


def show_balance(page: Page, job: Job, inputs: Inputs) -> None:
    own = "synthetic" if inputs.is_synthetic else "this log"
    logs = {
        f"{own}: {counted(inputs.total_rows, 'row')}": inputs.total_rows,
        f"Criteo Kaggle: {_CRITEO_ROWS:,} rows": _CRITEO_ROWS,
    }
    table = pd.DataFrame(
        {
            "log": log,
            "job": counted(readers, "reader"),
            "lines": lines,
            "idle_percent": 100 * job.idle_share(total, lines, readers),
        }
        for log, total in logs.items()
        for readers in sorted({max(1, job.readers // 8), job.readers, 8 * job.readers})
        for lines in [*SIZES, 2 * SEGMENT_LINES, 4 * SEGMENT_LINES, 8 * SEGMENT_LINES]
    )
    figure, panels = plots.canvas(_balance_title(job, inputs), panels=2, sharey=True)
    for axes, (log, total) in zip(panels, logs.items(), strict=True):
        axes.set_ylim(0, 103)
        plots.draw_lines(
            axes, table[table["log"] == log], "lines", "idle_percent", "job", 2, labelled=axes is panels[1]
        )
        if lines := advise(job, total, inputs.is_synthetic).lines:
            axes.axvline(lines, color=plots.DARK, linestyle=":")
        ticks = [100, 1600, 25_600, SEGMENT_LINES]
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.set_xlabel("lines in a segment")
        axes.set_title(log, fontsize=10)
    panels[0].set_ylabel("time idle (%)")
    note = "Computed, for whole segments dealt in turn. "
    note += f"A dotted line is the size chosen for {counted(job.readers, 'reader')}."
    page.figure("balance", figure, table, note, inputs.whole_description)
