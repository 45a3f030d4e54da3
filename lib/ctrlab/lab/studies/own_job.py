"""Notebooks 04 and 05, on the reader's own loader and step: whether the loop waits, and what could be gained."""

import functools
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from ctrlab.lab import measure, plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Comparison, Estimate
from ctrlab.lab.own_job.process import JobProcess, OwnJob
from ctrlab.lab.page import OWN_FAILURE, OWN_FIGURE, OWN_FINDING, OWN_LIMITS, Page
from ctrlab.lab.studies.phrases import counted, percent
from ctrlab.loading.waiting import NOTICEABLE

YOURS = "your loader"
NO_LOADING = "no loading at all"


class Pace(NamedTuple):
    batch_size: int
    step_ms: float


def batches_in(order: str) -> str:
    return f"ctrlab: Batches, {order}"


def race(job: OwnJob, inputs: Inputs, orders: Mapping[str, dict[str, Any]], repeats: int, seconds: float) -> "Trial":
    """`orders` has settings of `Batches`, with the advised ones first. Each run of a loop lasts `seconds`."""
    if not job.is_given:
        return Trial(job, None, "")
    with closing(JobProcess(job, inputs.whole.path, inputs.scratch / "own-job.log")) as process:
        loops = {YOURS: functools.partial(process.run, "with_their_loader", seconds)} if job.loader else {}
        for order, settings in orders.items():
            loops[batches_in(order)] = functools.partial(process.run, "with_batches", seconds, settings)
        loops[NO_LOADING] = functools.partial(process.run, "with_no_loading", seconds)
        return Trial(job, measure.compare(loops, repeats, by="fed by", warm_up=False), inputs.whole_description)


@dataclass(frozen=True)
class Trial:
    """`loops` has steps a second: of the reader's loader if there is one, of `Batches`, and with no loading."""

    job: OwnJob
    loops: Comparison | None
    data: str

    @property
    def failure(self) -> dict[str, str] | None:
        tables = self.loops.runs.values() if self.loops else []
        return next((found for runs in tables if "failure" in runs for found in runs["failure"].dropna()), None)

    @property
    def is_measured(self) -> bool:
        return self.loops is not None and self.failure is None

    @property
    def _measured(self) -> Comparison:
        assert self.loops
        return self.loops

    @property
    def _ours(self) -> str:
        return next(name for name in self._measured.runs if name != YOURS)

    @property
    def _today(self) -> str:
        """The loop that the question is about."""
        return YOURS if self.job.loader else self._ours

    @property
    def _step(self) -> str:
        return "your step" if self.job.step else f"a simulated step of {self.job.step_ms:g} ms"

    def _fact(self, name: str) -> Any:
        return self._measured.values(NO_LOADING, name).iloc[0]

    @property
    def pace(self) -> Pace:
        """The measured step, or else the one that the parameters describe."""
        if not self.is_measured:
            return Pace(self.job.batch_size, self.job.step_ms)
        step_ms = 1e3 / self._measured.mean(NO_LOADING).value if self.job.step else self.job.step_ms
        return Pace(int(self._fact("batch_rows")), float(f"{step_ms:.3g}"))

    def waiting(self, loop: str) -> Estimate:
        share = measure.mean_of(self._measured.values(loop, "waiting"))
        return Estimate(share.value, max(0, share.low), min(1, share.high)) if share.is_bounded else share

    @property
    def is_bottleneck(self) -> str:
        """One of "yes", "no" and "cannot tell". Waiting alone is no proof, as a GPU may be at work meanwhile."""
        verdict = self._measured.choose(self._today, [NO_LOADING]).verdict
        if verdict == "better":
            return "yes"
        return "no" if verdict == "no gain" or self.waiting(self._today).high < NOTICEABLE else "cannot tell"

    @property
    def headline(self) -> str:
        answers = {
            "yes": "loading is a bottleneck",
            "no": "loading is not a bottleneck",
            "cannot tell": "this run cannot tell whether loading is a bottleneck",
        }
        loader = "your loader" if self.job.loader else "`ctrlab.Batches`"
        return f"With {loader} and {self._step}, {answers[self.is_bottleneck]}"

    def _waits(self, loop: str) -> str:
        share = self.waiting(loop)
        bounds = f" ({share.low:.0%} to {share.high:.0%})" if share.is_bounded and share.high >= 0.01 else ""
        return f"waits {percent(share.value)}{bounds} of the time"

    def _change_of_loader(self) -> str:
        choice = self._measured.choose(YOURS, [self._ours])
        endings = {
            "better": "so the change would pay",
            "no gain": "so keep your loader",
            "cannot tell": "which is too unsure a gain to change for",
        }
        return f"Fed by `ctrlab.Batches` it runs {choice.gain} as fast, {endings[choice.verdict]}."

    @property
    def finding(self) -> str:
        """Empty if nothing was measured."""
        if not self.is_measured:
            return ""
        most = self._measured.ratio(NO_LOADING, self._today)
        found = f"{self.headline}: the loop {self._waits(self._today)}, and runs {most} as fast with no loading."
        return f"{found} {self._change_of_loader()}" if self.job.loader else found

    @property
    def order_finding(self) -> str:
        """For notebook 05's decision, after the advised order. Empty if nothing was measured."""
        if not self.is_measured:
            return ""
        peer = YOURS if self.job.loader else NO_LOADING
        ratio = self._measured.ratio(self._ours, peer)
        loop = f"a loop with {self._step}"
        return f"In the advised order, {loop} {self._waits(self._ours)}, and runs {ratio} as fast as with {peer}."

    @property
    def limits(self) -> str:
        if not self.is_measured:
            return ""
        sentences = ["Your job ran for seconds, so it may have missed a rare stall."]
        if self.job.loader:
            sentences.append(
                "While `Batches` was read, the step got copies of your loader's batches: what your loader does beyond "
                "reading and shuffling, you would still have to do."
            )
        if not self.job.step:
            sentences.append("The step was a sleep, which takes no cores from the loader.")
        return " ".join(sentences)

    def table(self) -> pd.DataFrame:
        table = self._measured.table(self._today)[["fed by", "rate", "low", "high", "ratio", "ratio_low", "ratio_high"]]
        shares = [self.waiting(loop) for loop in self._measured.runs]
        return table.assign(
            waiting_percent=[100 * share.value for share in shares],
            waiting_low=[100 * share.low if share.is_bounded else None for share in shares],
            waiting_high=[100 * share.high if share.is_bounded else None for share in shares],
        ).astype({"waiting_low": float, "waiting_high": float})

    def about_the_batches(self) -> str:
        pace = self.pace
        sentences = [f"A batch has {counted(pace.batch_size, 'row')}, and a step takes {pace.step_ms:g} ms."]
        if not self._fact("rows_are_known"):
            sentences.append("The rows of your batches could not be counted, so that is `batch_size`.")
        if self.job.loader and (restarts := int(self._measured.values(YOURS, "restarts").sum())):
            steps = counted(int(self._measured.values(YOURS, "steps").sum()), "step")
            sentences.append(
                f"Your loader came to its end {counted(restarts, 'time')} in {steps}. Starting it again counts as "
                "waiting, so it would wait less on a longer log."
            )
        return " ".join(sentences)


def draw(trial: Trial) -> Figure:
    table = trial.table()
    title = trial.headline.replace("`", "")
    height = 2.0 + 0.36 * len(table)
    figure, (speed, waiting) = plots.canvas(title, panels=2, height=height, sharey=True, width_ratios=[2, 1])
    plots.draw_bars(speed, table, "rate", "steps a second, and ratio to the first", by="fed by", room=1.8)
    waits = pd.DataFrame({"fed by": table["fed by"], "percent": table["waiting_percent"].round(1)})
    waits = waits.assign(low=table["waiting_low"], high=table["waiting_high"])
    plots.draw_bars(waiting, waits, "percent", "time spent waiting (%)", by="fed by", limit=100)
    waiting.set_xlim(0, 100)
    return figure


def show(page: Page, trial: Trial) -> None:
    if not trial.job.is_given:
        page.say("No `loader` or `step` was named, so this part is left out.")
    elif failure := trial.failure:
        _show_failure(page, trial.job, **failure)
    else:
        assert trial.loops
        note = f"{trial.loops.note} Your own code may read other rows." if trial.job.loader else trial.loops.note
        page.figure(OWN_FIGURE, draw(trial), trial.table(), note, trial.data)
        page.keep(verdict_own_bottleneck=trial.is_bottleneck, **trial.pace._asdict())
        page.keep(**{OWN_FINDING: trial.finding, OWN_LIMITS: trial.limits})
        page.say(f"{trial.finding} {trial.about_the_batches()}")


def _show_failure(page: Page, job: OwnJob, role: str, cause: str, details: str) -> None:
    """On standard error, from which a report takes out the tokens that a message quotes."""
    names = {"loader": job.loader, "step": job.step}
    named = " or ".join(names[one] for one in role.split(" or ") if one)
    summary = f"Your {role} ({named}) failed: {cause}" if role else f"Your job could not be timed: {cause}"
    page.keep(**{OWN_FAILURE: summary})
    print(f"{summary}\n{details}".strip(), file=sys.stderr)
    page.say(f"The rest of this page goes by steps of {job.step_ms:g} ms, with {counted(job.batch_size, 'row')} each.")
