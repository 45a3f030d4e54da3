"""What is in a store, column by column and period by period, and what is wrong with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctrlab.analysis.alert import as_table
from ctrlab.analysis.causes import find_alerts
from ctrlab.analysis.column_alerts import held_out_rows
from ctrlab.analysis.counting import Counted, count
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.periods import cut
from ctrlab.analysis.tallies import Counts, NumberTally, Tally
from ctrlab.errors import UsageError
from ctrlab.store import Store
from ctrlab.store.vocab import MISSING, UNKNOWN
from ctrlab.util.compiling import announcing_compilation
from ctrlab.util.showing import Shown, Summary
from ctrlab.util.threads import thread_count

_COLUMN_TYPES = {
    "missing": float, "distinct": "Int64", "min": float, "max": float, "unknown": float, "auc": float, "length": float,
    "role": str,
}  # fmt: skip
_PERIOD_TYPES = {
    "period": int, "name": str, "column": str, "rows": int, "click_rate": float, "repeated": int, "missing": float,
    "distinct": "Int64", "new": "Int64", "min": float, "max": float, "mean": float, "drift": float,
    "start": "datetime64[us, UTC]", "clicks": "Int64", "weight": float, "length": float,
}  # fmt: skip


@dataclass(frozen=True, repr=False, eq=False)
class Profile(Shown):
    columns: pd.DataFrame  # indexed by name
    periods: pd.DataFrame  # a row for each period and column
    alerts: pd.DataFrame  # the most serious first
    by: str | int  # what a period is

    def _summary(self) -> Summary:
        facts = {"columns": len(self.columns), "periods": self.periods["period"].nunique(), "alerts": len(self.alerts)}
        rows = self.alerts[["kind", "column", "period"]].astype(object).fillna("")
        return Summary(facts, list(rows), rows.to_numpy().tolist())


def profile(store: Store, by: str | int | None = None, *, threads: int | None = None, quiet: bool = False) -> Profile:
    """Pass over every row. `by` is "day", "hour", "file" or a number of equal runs; the default suits the log."""
    if not isinstance(store, Store):
        raise UsageError(
            f"profile takes a store, not {type(store).__name__}: give what `ctrlab.prepare` returns, "
            "or `ctrlab.Store(folder)`."
        )
    if not len(store):
        raise UsageError(f"{store!r} has no rows to profile. Take a wider view.")
    periods = cut(store, by)
    with announcing_compilation(quiet):
        counted = count(store, periods, thread_count(threads), quiet)
    return Profile(_columns(counted), _periods(counted), as_table(find_alerts(counted)), periods.by)


def _columns(counted: Counted) -> pd.DataFrame:
    rows = []
    bins = set(counted.bins.values())
    for tally in counted.tallies:
        row = {"missing": tally.cells[MISSING].sum() / len(counted.store), "auc": tally.auc}
        if isinstance(tally, NumberTally):
            least, most, _ = tally.extremes.T
            row |= {"role": "dense", "min": np.fmin.reduce(least), "max": np.fmax.reduce(most)}
        else:
            held_out = held_out_rows(counted, tally)
            whole = held_out.sum()
            row |= {"role": "bin" if tally in bins else "sparse", "distinct": tally.new.sum()}
            if isinstance(tally, ListTally):
                whole -= held_out[MISSING]
                filled, items, _ = tally.length_sums.sum(axis=0)
                row |= {"role": "list", "length": float(_share(items, filled))}
            row["unknown"] = float(_share(held_out[UNKNOWN], whole))
        rows.append(row)
    names = pd.Index([tally.name for tally in counted.tallies], name="column")
    return pd.DataFrame(rows, names, list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)


def _periods(counted: Counted) -> pd.DataFrame:
    periods = counted.periods
    tallies = counted.tallies
    of_period: dict[str, Any] = {
        "period": np.arange(len(periods)),
        "name": periods.names,
        "rows": periods.sizes,
        "click_rate": _share(counted.labels.ones(0), counted.labels.totals * counted.store.labelled),
        "clicks": np.where(counted.store.labelled, counted.clicks, np.nan),
        "weight": counted.labels.totals,
        "repeated": counted.repeats.rows,
        "start": periods.clock.starts() if periods.clock else np.full(len(periods), "NaT", "datetime64[us]"),
    }
    table = {key: np.repeat(values, len(tallies)) for key, values in of_period.items()}
    table["column"] = np.tile([tally.name for tally in tallies], len(periods))
    table["start"] = pd.DatetimeIndex(table["start"], tz="UTC")
    of_columns = [_by_period(tally, periods.sizes) for tally in tallies]
    nothing = np.full(len(periods), np.nan)
    for key in _PERIOD_TYPES.keys() - table.keys():
        table[key] = np.ravel([figures.get(key, nothing) for figures in of_columns], order="F")
    return pd.DataFrame(table, columns=list(_PERIOD_TYPES)).astype(_PERIOD_TYPES)


def _by_period(tally: Tally, sizes: Counts) -> dict[str, Any]:
    missing = tally.classes[:, MISSING]
    figures = {"missing": _share(missing, sizes), "drift": _drift(tally.classes)}
    if isinstance(tally, NumberTally):
        least, most, total = tally.extremes.T
        return figures | {"min": least, "max": most, "mean": _share(total, sizes - missing)}
    if isinstance(tally, ListTally):
        figures["length"] = _share(tally.length_sums[:, 1], tally.length_sums[:, 0])
    return figures | {"distinct": tally.distinct, "new": tally.new}


def _drift(classes: Counts) -> np.ndarray:
    """The share of a period's rows that would have to change their class for it to match the median period."""
    sizes = classes.sum(axis=1)
    shares = _share(classes, sizes[:, None])
    shown = shares[sizes > 0]
    if len(shown) % 2 == 0:  # a change half way would leave every period equally far from the median
        shown = shown[:-1]
    usual = np.median(shown, axis=0)
    if usual.sum() < 0.5:  # the periods have little in common
        usual = classes.sum(axis=0)
    return np.abs(shares - usual / usual.sum()).sum(axis=1) / 2


def _share(part: Any, whole: Any) -> np.ndarray:
    """NaN of nothing."""
    return part / np.where(whole > 0, whole, np.nan)
