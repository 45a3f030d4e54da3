"""Notebook 05, on whether a model cares about the order: the rows to train on, and what the scores support."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Estimate, mean_of
from ctrlab.lab.studies.phrases import joined, leaks_left_out
from ctrlab.lab.studies.shuffle import ORDERS
from ctrlab.lab.studies.start import guessing_loss
from ctrlab.store import Store
from ctrlab.training.metrics import auc, row_losses
from ctrlab.util.checks import whole_number
from ctrlab.util.progress import progress

AS_IT_IS = "as it is"
SORTED = "sorted by label"
CHALLENGERS = [name for name in ORDERS if name != "global"]
_FEWEST_ROWS = 2000
_FEWEST_OF_A_LABEL = 50  # among the rows to train on, and among those to score
_LEAKING_AUC = 0.98  # no honest model of clicks comes near it

Probabilities = NDArray[np.float32]


@dataclass(frozen=True)
class Task:
    data: str
    train: Store
    test: Store
    leaks: list[str]  # columns of the reader's log that give its label away
    columns: list[str]  # to train on
    why_synthetic: str = ""  # where the reader's log would not do

    @property
    def introduction(self) -> str:
        sentences = [leaks_left_out(self.leaks)]
        if self.why_synthetic:
            sentences.append(f"Your log {self.why_synthetic}, so synthetic rows stand in for it.")
        sentences.append(f"The model trains on {len(self.train):,} rows of {self.data}.")
        return joined(*sentences)


def _split_by_time(inputs: Inputs) -> tuple[Store, Store]:
    store = inputs.prepared(split="8:0:2", split_by="time", min_count=2)
    return store.split("train"), store.split("test")


def _has_both_labels(store: Store) -> bool:
    clicks = int(np.count_nonzero(np.asarray(store[:].label) > 0.5))
    return min(clicks, len(store) - clicks) >= _FEWEST_OF_A_LABEL


def choose_task(inputs: Inputs, rows: int) -> Task:
    """On a sample of the reader's log without its leaking columns, or on synthetic rows if that cannot teach."""
    sample = inputs.sample(rows)
    leaks = inputs.leaks

    def stand_in(why: str) -> Task:
        synthetic = inputs.synthetic(max(rows, _FEWEST_ROWS))
        train, test = _split_by_time(synthetic)
        columns = [*train.dense_names, *train.sparse_names]
        return Task(synthetic.description, train, test, leaks, columns, "" if inputs.is_synthetic else why)

    if sample.layout.label is None:
        return stand_in("has no label")
    if sample.rows < _FEWEST_ROWS:
        return stand_in(f"gives fewer than {_FEWEST_ROWS:,} rows to train on")
    train, test = _split_by_time(sample)
    if not (_has_both_labels(train) and _has_both_labels(test)):
        return stand_in("gives too few clicks, or too few other rows, to score a model")
    columns = [name for name in (*train.dense_names, *train.sparse_names) if name not in leaks]
    if not columns:
        return stand_in("has no column to learn from")
    return Task(sample.description, train, test, leaks, columns)


@dataclass(frozen=True)
class Outcome:
    """`predictions` has, for each log and order, every seed's probabilities for the test rows."""

    data: str
    labels: NDArray[np.float32]
    predictions: Mapping[tuple[str, str], list[Probabilities]]
    leaks: list[str]

    def _losses(self, log: str, order: str) -> NDArray[np.float64]:
        return np.array([row_losses(self.labels, predicted) for predicted in self.predictions[log, order]])

    def difference(self, log: str, order: str) -> Estimate:
        """In log loss, from the global order. Other seeds would move it, and so would other test rows."""
        differences = self._losses(log, order) - self._losses(log, "global")
        over_seeds = mean_of(differences.mean(axis=1))
        over_rows = mean_of(differences.mean(axis=0))
        margin = math.hypot(over_seeds.high - over_seeds.value, over_rows.high - over_rows.value)
        return Estimate(over_seeds.value, over_seeds.value - margin, over_seeds.value + margin)

    @property
    def is_too_good(self) -> bool:
        """Columns can give the label away together, though none does alone."""
        scores = [auc(self.labels, predicted) or 0 for predicted in self.predictions[AS_IT_IS, "global"]]
        return bool(np.mean(scores) >= _LEAKING_AUC)

    @property
    def _guessing_loss(self) -> float:
        return guessing_loss(float(self.labels.mean()))

    @cached_property
    def flaw(self) -> str:
        """Why the scores say nothing about the orders, if they do not."""
        if self.is_too_good:
            return "the model predicts almost perfectly, so its columns seem to leak the label"
        best_loss = min(self._losses(AS_IT_IS, order).mean() for order in ORDERS)
        if best_loss >= self._guessing_loss:
            return "the model learnt too little to beat always guessing the click rate"
        return ""

    def verdict(self, log: str, order: str) -> str:
        difference = self.difference(log, order)
        if self.flaw or difference.includes(0):
            return "cannot tell"
        return "worse" if difference.value > 0 else "better"

    def runs(self) -> pd.DataFrame:
        rows = []
        for (log, order), predictions in self.predictions.items():
            for run, (predicted, losses) in enumerate(zip(predictions, self._losses(log, order), strict=True)):
                rows.append((log, order, run, auc(self.labels, predicted), losses.mean()))
        return pd.DataFrame(rows, columns=["log", "order", "run", "auc", "logloss"])

    def table(self) -> pd.DataFrame:
        rows = []
        for log, order in self.predictions:
            difference = self.difference(log, order)
            verdict = "reference" if order == "global" else self.verdict(log, order)
            loss = self._losses(log, order).mean()
            rows.append((log, order, loss, difference.value, difference.low, difference.high, verdict))
        table = pd.DataFrame(rows, columns=["log", "order", "logloss", "difference", "low", "high", "verdict"])
        return table.replace([-np.inf, np.inf], np.nan)

    def findings(self, log: str) -> str:
        endings = {
            "cannot tell": "which proves nothing here" if self.flaw else "which may be chance",
            "worse": "which is worse",
            "better": "which is better",
        }
        reference = self._losses(log, "global").mean()
        sentences = [f"On the log {log}, the global order has a log loss of {reference:.3f}."]
        if log == AS_IT_IS:
            sentences.append(f"Always guessing the click rate gives {self._guessing_loss:.3f}.")
        for order in CHALLENGERS:
            name = {"file order": "File order", "reservoir": "The reservoir", "block": "The block order"}[order]
            change = self.difference(log, order)
            sentences.append(f"{name} changes the loss by {change:+.3f}, {endings[self.verdict(log, order)]}.")
        return " ".join(sentences)

    @property
    def conclusion(self) -> str:
        leaks = f" {leaks_left_out(self.leaks)}".rstrip()
        if self.flaw:
            return f"On {self.data}, {self.flaw}. This run cannot tell whether shuffling matters.{leaks}"
        endings = {
            "cannot tell": "so this run cannot tell whether shuffling matters there",
            "worse": "so shuffling helps",
            "better": "so try file order in the last epoch",
        }
        change = self.difference(AS_IT_IS, "file order")
        ending = endings[self.verdict(AS_IT_IS, "file order")]
        return f"On {self.data}, not shuffling changes the log loss on later rows by {change:+.3f}, {ending}.{leaks}"


def train_all(
    predictions_after: Callable[[Any, str | None, int], Probabilities],
    logs: Mapping[str, Any],
    seeds: Iterable[int],
    task: Task,
) -> Outcome:
    """One run for each log, order and seed."""
    seeds = list(seeds)
    whole_number("shuffle_seeds", len(seeds), 1)
    predictions: dict[tuple[str, str], list[Probabilities]] = {}
    with progress("training", len(logs) * len(ORDERS) * len(seeds), "runs") as bar:
        for log, order, seed in itertools.product(logs, ORDERS, seeds):
            predictions.setdefault((log, order), []).append(predictions_after(logs[log], ORDERS[order], seed))
            bar.update()
    return Outcome(task.data, np.asarray(task.test[:].label), predictions, task.leaks)
