"""An alert, and the pieces of its sentence."""

from dataclasses import dataclass

import pandas as pd

FEWEST_ROWS = 200  # to say what a column is like
MOST_CATEGORIES = 300  # more tokens are ids

# From the most serious, among alerts that are equally `serious`.
KINDS = (
    "leak", "row_id", "vanishes", "appears", "gap", "unit", "renamed", "missing", "length", "repeated_rows",
    "stray_times", "volume", "click_rate", "unknown", "constant", "duplicate",
)  # fmt: skip


@dataclass(frozen=True)
class Alert:
    column: str | None
    period: int | None
    kind: str
    serious: bool
    message: str


def as_table(alerts: list[Alert]) -> pd.DataFrame:
    in_order = sorted(alerts, key=lambda alert: (not alert.serious, KINDS.index(alert.kind), alert.period or 0))
    types = {"column": "string", "period": "Int64", "kind": "string", "serious": "bool", "message": "string"}
    return pd.DataFrame([vars(alert) for alert in in_order], columns=list(types)).astype(types)


def named(column: str) -> str:
    """Backticks mark a name, so it may hold none of its own, and nothing that a terminal would obey."""
    plain = "".join(letter if letter.isprintable() else " " for letter in column)
    return "`" + plain.replace("`", "'") + "`"


def counted_rows(rows: int) -> str:
    return f"{rows:,} row{'' if rows == 1 else 's'}"


def percent(share: float) -> str:
    """Rounds neither a few to none nor most to all."""
    if 0.995 <= share < 1:
        return "over 99%"
    if 0 < share < 0.0001:
        return "under 0.01%"
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"
