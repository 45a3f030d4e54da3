"""The log that notebook 00 profiles, and its tables and sentences."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctrlab.analysis.alert import FEWEST_ROWS, percent
from ctrlab.analysis.profiling import Profile, profile
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
from ctrlab.lab.studies import profile_planted as planted
from ctrlab.lab.wording import counted, in_backticks, joined
from ctrlab.store import Store
from ctrlab.store.vocab import MISSING

_MOST_LISTED = 40  # alerts, or columns
_MOST_NAMED = 5  # columns in a sentence


@dataclass(frozen=True)
class Log:
    store: Store
    description: str
    found: Profile
    without_faults: Profile | None = None  # only the synthetic log has such a twin

    @property
    def periods(self) -> int:
        return int(self.found.periods["period"].max()) + 1

    @property
    def is_by_time(self) -> bool:
        return self.found.by in ("day", "hour")


def profile_whole_log(inputs: Inputs, periods: str | int, seed: int) -> Log:
    """The reader's log, or else one with planted faults. `periods` is the profile's `by`, or empty for its default."""
    if not inputs.is_synthetic:
        found = inputs.profile_by(periods) if periods else inputs.profile
        return Log(inputs.whole, inputs.whole_description, found)
    faulty = planted.two_weeks(inputs.scratch, inputs.rows, seed, has_faults=True)
    sound = planted.two_weeks(inputs.scratch, inputs.rows, seed, has_faults=False)
    description = f"{len(faulty):,} synthetic rows of {planted.DAYS} days, with planted faults"
    by = periods or "day"
    return Log(faulty, description, profile(faulty, by, quiet=True), profile(sound, by, quiet=True))


def as_frame(store: Store) -> pd.DataFrame:
    """Its features, with each id as text in place of its token."""
    batch = store[:]
    numbers = pd.DataFrame(batch.dense.astype(float), columns=store.dense_names)
    tokens = pd.DataFrame(batch.sparse.astype(str), columns=store.sparse_names).mask(batch.sparse == MISSING)
    return pd.concat([numbers, tokens.astype("string")], axis=1)


def describe_periods(log: Log) -> str:
    if log.found.by == "file":
        return f"Each of the log's {counted(log.periods, 'file')} is a period."
    if log.periods == 1:
        return "The log is taken as one period, so nothing can be said of changes."
    if log.is_by_time:
        time = in_backticks([log.store.description.time or ""])
        return f"Each of the log's {counted(log.periods, str(log.found.by))} is a period, by {time} and in UTC."
    return f"The log is cut into {log.periods} equal runs of rows, which are its periods."


def show_columns(page: Page, log: Log) -> None:
    columns = log.found.columns
    if len(columns) > _MOST_LISTED:
        page.say(f"These are the first {_MOST_LISTED} of {len(columns):,} columns. `log.found.columns` has them all.")
    shown = columns.head(_MOST_LISTED).assign(
        missing=columns["missing"].map(percent),
        unknown=columns["unknown"].map(percent, na_action="ignore"),
        auc=columns["auc"].map("{:.3f}".format, na_action="ignore"),
    )
    page.table("columns", shown.dropna(axis=1, how="all").reset_index())


def show_alerts(page: Page, log: Log) -> None:
    alerts = log.found.alerts
    page.table("alerts", alerts, show=False)
    for alert in alerts.head(_MOST_LISTED).itertuples():
        page.say(f"{'Serious' if alert.serious else 'Note'}: {alert.message}")
    if len(alerts) > _MOST_LISTED:
        page.say(f"`log.found.alerts` has {len(alerts) - _MOST_LISTED:,} more.")
    if alerts.empty:
        page.say("There are no alerts.")


def compare_with_textbook(page: Page, log: Log, alarms: pd.DataFrame) -> None:
    """`alarms` are those of the textbook's test, on the sound weeks if there are any."""
    found = log.without_faults or log.found
    alerts = np.count_nonzero(found.alerts["kind"].isin(["missing", "appears", "vanishes"]))
    where = "the same two weeks before any fault was planted" if log.without_faults else "this log"
    page.say(
        f"On {where}, that test raises {counted(len(alarms), 'alarm')} about missing values. "
        f"The profile raises {alerts or 'none'}."
    )


def _is_named(fault: planted.Fault, log: Log) -> bool:
    alerts = log.found.alerts
    is_alike = (alerts["kind"] == fault.kind) & (alerts["column"].fillna("") == (fault.column or ""))
    if log.found.by in ("day", "file") and fault.day is not None:
        is_alike &= alerts["period"] == fault.day
    return bool(is_alike.any())


def _named_faults(log: Log) -> int:
    return sum(_is_named(fault, log) for fault in planted.FAULTS)


def show_planted(page: Page, log: Log) -> None:
    if not log.without_faults:
        page.say("This log's faults are not known. Run the notebook without `data` to see it find planted ones.")
        return
    rows = [
        {
            "day": "all" if fault.day is None else str(planted.date_of(fault.day)),
            "column": fault.column,
            "planted": fault.description,
            "alert": fault.kind if _is_named(fault, log) else "none",
        }
        for fault in planted.FAULTS
    ]
    page.table("planted", pd.DataFrame(rows))
    others = len(log.found.alerts) - _named_faults(log)
    page.keep(named=_named_faults(log), other_alerts=others, alerts_without_faults=len(log.without_faults.alerts))
    page.say(
        f"{_named_faults(log)} of the {len(rows)} are named, and the log has {counted(others, 'other alert')}. "
        f"The same two weeks without the faults have {counted(len(log.without_faults.alerts), 'alert')}."
    )


def headline(log: Log) -> str:
    alerts = log.found.alerts
    if log.without_faults:
        return f"The profile names {_named_faults(log)} of the {len(planted.FAULTS)} faults planted in a synthetic log"
    if alerts.empty and len(log.store) < FEWEST_ROWS:
        return "The log has too few rows to check"
    if alerts.empty:
        return "The checks found nothing wrong with the log"
    serious = int(alerts["serious"].sum())
    if not serious:
        return f"The log has {counted(len(alerts), 'minor fault')}, and no serious one"
    minor = f", and {counted(len(alerts) - serious, 'minor one')}" if serious < len(alerts) else ""
    return f"The log has {counted(serious, 'serious fault')}{minor}"


def _some_of(names: list[str]) -> str:
    if len(names) <= _MOST_NAMED:
        return in_backticks(names)
    return f"{len(names)} columns, among them {in_backticks(names[:_MOST_NAMED])}"


def decision(log: Log) -> str:
    daily = "In a daily job, run `ctrlab profile STORE --strict`, which fails on a serious alert."
    if log.without_faults:
        return (
            f"To show the checks, {len(planted.FAULTS)} faults were planted in two synthetic weeks of an ads log, "
            f"and the profile names {_named_faults(log)}. {daily}"
        )
    alerts = log.found.alerts
    useless = alerts.loc[alerts["kind"].isin(["leak", "row_id", "constant"]), "column"].dropna().tolist()
    has_bad_periods = (alerts["serious"] & alerts["period"].notna()).any()
    return joined(
        f"{headline(log)}.",
        f"Leave out {_some_of(useless)}." if useless else "",
        "Where a serious alert names a period, mend those rows or train without them." if has_bad_periods else "",
        daily,
    )


def limits(log: Log) -> str:
    if log.periods == 1:
        about_periods = "The log is one period, so no change could be found."
    elif log.is_by_time:
        about_periods = f"{str(log.found.by).capitalize()}s are in UTC."
    elif log.found.by == "file":
        about_periods = "The files are taken to be in order of time."
    else:
        about_periods = "The rows are taken to be in order of time. Only a time column would show gaps."
    return joined(
        "The planted faults are large ones." if log.without_faults else "",
        "An alert says what changed, and only guesses why. A small or gradual change raises none.",
        about_periods,
        "Columns are checked one at a time, so a leak that needs two of them is missed."
        if log.store.labelled
        else "The log has no label, so leaks and the click rate were not checked.",
        "" if log.found.columns["unknown"].notna().any() else "Notebook 02 measures how many later tokens are unknown.",
    )
