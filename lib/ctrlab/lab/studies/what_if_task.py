"""Notebook 09: the rows and columns on which choices are priced."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ctrlab.analysis.periods import cut
from ctrlab.analysis.pricing import OneClassError, Trial
from ctrlab.analysis.trial_rows import divide
from ctrlab.analysis.variants import Variant
from ctrlab.lab.dropping import features
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.kept_profile import columns_with
from ctrlab.lab.wording import in_backticks, joined, leaks_left_out
from ctrlab.store import Store

HOLD_OUT = 0.2  # of the training rows, where a store has no val split
_FEWEST_ROWS = 10
_STAND_IN_ROWS = 20_000


@dataclass(frozen=True)
class Task:
    source: Inputs
    store: Store
    leaks: list[str] = field(default_factory=list)
    row_ids: list[str] = field(default_factory=list)
    why_synthetic: str = ""  # where the reader's log would not do

    @property
    def hold_out(self) -> float | None:
        return None if "val" in self.store.splits else HOLD_OUT

    @cached_property
    def trial(self) -> Trial:
        return Trial(self.store, [*self.leaks, *self.row_ids], self.hold_out)

    @property
    def data(self) -> str:
        return self.source.whole_description

    @property
    def held_out(self) -> str:
        if self.hold_out is None:
            return "the val split"
        fifth = "the latest fifth" if self.store.description.time else "the last fifth"
        return f"{fifth} of the train split" if self.store.splits else fifth

    @cached_property
    def beginnings(self) -> dict[float, str]:
        """Each day or hour of the training rows but the first, by the share of those rows that come from it on."""
        if not self.store.description.time:
            return {}
        train, _ = divide(self.store, self.hold_out)
        periods = cut(train.store, None)
        if periods.clock is None:
            return {}
        shares = 1 - periods.edges / len(train)
        with_rows = [period for period in periods.clock.proper if periods.sizes[period] and shares[period] < 1]
        return {float(shares[period]): periods.names[period] for period in with_rows}

    def in_whole_periods(self, shares: Sequence[float]) -> Sequence[float]:
        """For each share of recent rows, the nearest that begins with a day or an hour, if the log has those."""
        are_shares = isinstance(shares, list | tuple) and all(isinstance(one, float) and 0 < one < 1 for one in shares)
        if not self.beginnings or not are_shares:  # the menu says what is wrong with them
            return shares
        whole = np.array(list(self.beginnings))
        return [float(whole[np.abs(whole - share).argmin()]) for share in shares]

    @property
    def left_out(self) -> str:
        """Empty if every column is used."""
        row_ids = ""
        if len(self.row_ids) == 1:
            row_ids = f"The column {in_backticks(self.row_ids)} is left out, as it only names the row."
        elif self.row_ids:
            row_ids = f"The columns {in_backticks(self.row_ids)} are left out, as they only name the row."
        return joined(leaks_left_out(self.leaks), row_ids)

    @property
    def introduction(self) -> str:
        description = self.store.description
        return joined(
            self.why_synthetic and f"Your log {self.why_synthetic}, so synthetic rows stand in for it.",
            f"Choices are priced on {self.data}, with {self.held_out} held out.",
            f"The label is {in_backticks(description.labels[:1])}." if description.labels[1:] else "",
            f"Each row counts as much as its {in_backticks([description.weight])} says." if description.weight else "",
            self.left_out,
        )


def _row_ids(inputs: Inputs) -> list[str]:
    """Their tokens would pass for a saving of every threshold."""
    if inputs.is_synthetic:
        return []
    names = columns_with("row_id", inputs.profile, inputs.whole.description)
    return [name for name in names if name not in inputs.leaks]


def _stand_in(inputs: Inputs, why: str) -> Task:
    synthetic = inputs.synthetic(_STAND_IN_ROWS)
    return Task(synthetic, synthetic.whole, why_synthetic=why)


def choose_task(inputs: Inputs) -> Task:
    """On all of the reader's log but its leaks and row ids, or on synthetic rows if nothing can be priced on it."""
    store = inputs.divided
    if not store.labelled:
        return _stand_in(inputs, "has no label")
    training_rows = store.manifest["splits"].get("train", {"rows": 0})["rows"] if store.splits else len(store)
    if training_rows < _FEWEST_ROWS:
        return _stand_in(inputs, f"has fewer than {_FEWEST_ROWS} rows to train on")
    task = Task(inputs, store, inputs.leaks, _row_ids(inputs))
    if set(features(store.description)) <= {*task.leaks, *task.row_ids}:
        return _stand_in(inputs, "has no column to learn from, besides any that leak the label or name the row")
    try:
        task.trial.price([Variant()])
    except OneClassError:
        return _stand_in(inputs, "has no clicks, or only clicks, among its training rows or its held-out ones")
    return task
