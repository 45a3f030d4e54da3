"""Notebook 09: the rows and columns on which choices are priced."""

from dataclasses import dataclass, field

from ctrlab.analysis.pricing import OneClassError, Trial
from ctrlab.analysis.variants import Variant
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.wording import in_backticks, joined, leaks_left_out

HOLD_OUT = 0.2  # a notebook's whole store has no split
HELD_OUT_IN_WORDS = "the last fifth"
_FEWEST_ROWS = 10
_STAND_IN_ROWS = 20_000


@dataclass(frozen=True)
class Task:
    source: Inputs
    trial: Trial
    leaks: list[str] = field(default_factory=list)
    row_ids: list[str] = field(default_factory=list)
    why_synthetic: str = ""  # where the reader's log would not do

    @property
    def data(self) -> str:
        return self.source.whole_description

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
        stand_in = self.why_synthetic and f"Your log {self.why_synthetic}, so synthetic rows stand in for it."
        return joined(stand_in, f"Choices are priced on {self.data}, with {HELD_OUT_IN_WORDS} held out.", self.left_out)


def _row_ids(inputs: Inputs) -> list[str]:
    """Their tokens would pass for a saving of every threshold."""
    if inputs.is_synthetic:
        return []
    alerts = inputs.profile.alerts
    names = alerts.loc[alerts["kind"] == "row_id", "column"].dropna().unique()
    return [name for name in names if name not in inputs.leaks]


def _stand_in(inputs: Inputs, why: str) -> Task:
    synthetic = inputs.synthetic(_STAND_IN_ROWS)
    return Task(synthetic, Trial(synthetic.whole, hold_out=HOLD_OUT), why_synthetic=why)


def choose_task(inputs: Inputs) -> Task:
    """On all of the reader's log but its leaks and row ids, or on synthetic rows if nothing can be priced on it."""
    whole = inputs.whole
    if not whole.labelled:
        return _stand_in(inputs, "has no label")
    if len(whole) < _FEWEST_ROWS:
        return _stand_in(inputs, f"has fewer than {_FEWEST_ROWS} rows to train on")
    leaks = inputs.leaks
    row_ids = _row_ids(inputs)
    if {*whole.dense_names, *whole.sparse_names} <= {*leaks, *row_ids}:
        return _stand_in(inputs, "has no column to learn from, besides any that leak the label or name the row")
    trial = Trial(whole, [*leaks, *row_ids], HOLD_OUT)
    try:
        trial.price([Variant()])
    except OneClassError:
        return _stand_in(inputs, "has no clicks, or only clicks, among its training rows or its held-out ones")
    return Task(inputs, trial, leaks, row_ids)
