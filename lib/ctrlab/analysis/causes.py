"""All the alerts of a log, one for each cause. A cause often shows in several figures, and only the first says it."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ctrlab.analysis.alert import Alert, named
from ctrlab.analysis.changes import Flags
from ctrlab.analysis.column_alerts import column_alerts, unknown_alert
from ctrlab.analysis.counting import Counted
from ctrlab.analysis.label_alerts import label_alerts
from ctrlab.analysis.list_tally import ListTally
from ctrlab.analysis.period_alerts import (
    length_alerts,
    missing_alerts,
    stuck_numbers,
    stuck_tokens,
    unit_alerts,
    weight_alerts,
)
from ctrlab.analysis.repeat_alerts import repeat_alerts
from ctrlab.analysis.tallies import NumberTally, Tally
from ctrlab.analysis.token_alerts import renaming_alerts
from ctrlab.analysis.volume_alerts import volume_alerts

_ABSENCES = ("appears", "vanishes")


def find_alerts(counted: Counted) -> list[Alert]:
    alerts = column_alerts(counted)
    to_leave_out = {alert.column for alert in alerts}  # so whatever else befalls them does not matter
    kept = [tally for tally in counted.originals if tally.name not in to_leave_out]
    repeats = repeat_alerts(counted, has_leak=any(alert.kind == "leak" for alert in alerts))
    alerts += repeats
    alerts += volume_alerts(counted, {alert.period for alert in repeats})
    alerts += label_alerts(counted)
    alerts += weight_alerts(counted)
    over_time = _joined([alert for tally in kept for alert in _over_time(counted, tally)], len(kept))
    return alerts + _once_for_a_vocabulary(counted, over_time)


def _over_time(counted: Counted, tally: Tally) -> list[Alert]:
    stuck = list(stuck_numbers(counted, tally) if isinstance(tally, NumberTally) else stuck_tokens(counted, tally))
    is_stuck = np.zeros(len(counted.periods), bool)
    explained: set[int | None] = set()
    for start, stop, _ in stuck:
        is_stuck[start:stop] = True
        explained |= {None, *range(start - 1, stop + 1)}  # a default may come and go in the middle of a period
    others = _changes(counted, tally, is_stuck)
    unexplained = [alert for alert in others if alert.period not in explained or alert.kind in _ABSENCES]
    return [each.alert for each in stuck] + unexplained


def _changes(counted: Counted, tally: Tally, is_stuck: Flags) -> list[Alert]:
    alerts = list(missing_alerts(counted, tally, is_stuck))
    if isinstance(tally, NumberTally):
        return [*alerts, *unit_alerts(counted, tally)]
    alerts += renaming_alerts(counted, tally, is_stuck)
    if isinstance(tally, ListTally):  # a new separator makes new tokens too
        explained = {alert.period for alert in alerts}
        alerts += [alert for alert in length_alerts(counted, tally) if alert.period not in explained]
    explains_unknown = any(alert.kind in ("renamed", "appears") for alert in alerts)
    if not explains_unknown and (unknown := unknown_alert(counted, tally)):
        alerts.append(unknown)
    return alerts


def _once_for_a_vocabulary(counted: Counted, alerts: list[Alert]) -> list[Alert]:
    """New tokens show in every column that shares their vocabulary."""
    vocabulary_of = {column.name: column.vocab for column in counted.store.description.lists}
    first_of: dict[object, int] = {}
    kept: list[Alert] = []
    for alert in alerts:
        if alert.kind in ("renamed", "unknown") and alert.column:
            key = (alert.kind, alert.period, vocabulary_of.get(alert.column, alert.column))
            place = first_of.setdefault(key, len(kept))
            if place < len(kept):
                message = f"{kept[place].message} The same goes for {named(alert.column)}."
                kept[place] = replace(kept[place], message=message)
                continue
        kept.append(alert)
    return kept


def _joined(alerts: list[Alert], columns: int) -> list[Alert]:
    """What befalls every column at once has one cause."""
    alike = defaultdict(list)
    for alert in alerts:
        alike[alert.kind, alert.period].append(alert)
    joined = []
    for (kind, period), group in alike.items():
        if len(group) < max(columns, 3):
            joined += group
            continue
        first = group[0]
        message = f"{first.message} The same goes for every other column, not only {named(str(first.column))}."
        joined.append(Alert(None, period, kind, any(alert.serious for alert in group), message))
    return joined
