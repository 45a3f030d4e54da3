"""What notebook 06 concludes, and the tables that it shows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from ctrlab.lab import plots
from ctrlab.lab.measure import Comparison, Ratio
from ctrlab.lab.page import Page

_OPERATIONS = ("insert", "find", "miss", "erase")
_PAIR_BYTES = {"int32": 8, "int64": 16}
_CARDS = ("A100", "V100")
# Of cuCollections on uniform keys, on each card.
_PUBLISHED_MS: dict[tuple[str, str, float], dict[str, tuple[float, float]]] = {
    ("static", "int32", 0.8): {"insert": (17.8, 51.3), "find": (11.1, 22.7)},
    ("static", "int32", 0.9): {"insert": (24.8, 63.3), "find": (16.8, 32.4)},
    ("static", "int64", 0.8): {"insert": (19.9, 58.7), "find": (13.3, 26.8)},
    ("static", "int64", 0.9): {"insert": (29.8, 76.6), "find": (20.2, 40.5)},
    ("dynamic", "int32", 0.8): {"insert": (117, 152), "find": (36.0, 63.5)},
    ("dynamic", "int32", 0.9): {"insert": (161, 216), "find": (56.0, 92.8)},
    ("dynamic", "int64", 0.8): {"insert": (162, 192), "find": (48.6, 83.7)},
    ("dynamic", "int64", 0.9): {"insert": (210, 287), "find": (81.6, 141)},
}


def _with_doubt(ratio: Ratio) -> str:
    return ", which this run cannot tell from a tie" if ratio.includes(1) else ""


def by_operation(race: Comparison, operations: Sequence[str], baseline: Any = None) -> pd.DataFrame:
    """A row for each operation and method, with its `rate`."""
    tables = []
    for name in operations:
        rates = Comparison.of({method: race.values(method, name) for method in race.runs}, by=race.by)
        tables.append(rates.table(baseline).assign(operation=name))
    return pd.concat(tables, ignore_index=True)


def race_finding(race: Comparison) -> str:
    inserts = race.ratio("ctrlab", "pandas", "insert")
    finds = race.ratio("ctrlab", "pandas", "find")
    return f"On this CPU, StaticMap inserts at {inserts} and finds at {finds} the speed of pandas"


def race_advice(race: Comparison, keys: int) -> str:
    def beats(method: str, other: str) -> bool:
        return not any(race.choose(other, [method], value=name).is_default for name in ("insert", "find"))

    if beats("ctrlab", "pandas"):
        advice = "So use it for arrays of keys."
    elif beats("pandas", "ctrlab"):
        advice = "So at this size, stay with pandas."
    else:
        advice = "This run cannot tell that either is faster at both inserting and finding."
    return f"{race_finding(race)}, on {keys:,} synthetic keys. {advice}"


def _published(experiment: str, dtype: str, load: float, operation: str) -> dict[str, float]:
    """For uniform keys."""
    count = 150e6 if experiment == "dynamic" else 100e6 * load
    columns: dict[str, float] = {}
    for card, ms in zip(_CARDS, _PUBLISHED_MS[experiment, dtype, load].get(operation, ()), strict=False):
        columns |= {f"published {card} ms": ms, f"published {card} G/s": count / ms / 1e6}
    return columns


def published_finding() -> str:
    rate = 1e9 * _published("static", "int64", 0.8, "find")["published A100 G/s"]
    return f"For scale, the published rate of cuCollections on an A100 is {plots.short(rate)} finds a second."


def show_experiment(
    page: Page, name: str, races: Mapping[Any, Comparison], place: str, keys_at: Callable[[float], int]
) -> None:
    """Exports all of it, and shows the rates. `keys_at` gives the number of keys at each load."""
    table = pd.concat([by_operation(race, _OPERATIONS) for race in races.values()], ignore_index=True)
    table["keys"] = table["load"].map(keys_at)
    table["ms"] = 1e3 * table["keys"] / table["rate"]
    table["G/s"] = table["rate"] / 1e9
    table["GB/s"] = table["G/s"] * table["type"].map(_PAIR_BYTES)
    uniform = table[table["distribution"] == "uniform"]
    published = [_published(name, row.type, row.load, row.operation) for row in uniform.itertuples()]
    table = table.join(pd.DataFrame(published, uniform.index))
    page.table(name, table, show=False)

    page.say(f"Millions of synthetic keys a second, on the {place}.")
    millions = table.assign(rate=table["rate"] / 1e6)
    rates = millions.pivot_table("rate", ["type", "distribution", "load"], "operation", sort=False)
    page.table(f"{name}_rates", rates.map(_three_digits).rename_axis(columns=None).reset_index())

    page.say("The uniform keys again, with their 95% intervals, beside the published rates.")
    rows = []
    for row in table.dropna(subset="published A100 ms").to_dict("records"):
        case = {key: row[key] for key in ("type", "load", "operation")}
        cards = {f"published {card}": plots.short(1e9 * row[f"published {card} G/s"]) for card in _CARDS}
        rows.append(case | {f"this {place}": _rate_text(row)} | cards)
    page.table(f"{name}_uniform", pd.DataFrame(rows))


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")


def _rate_text(row: Mapping[str, float]) -> str:
    if pd.isna(row["low"]):
        return plots.short(row["rate"])
    return f"{plots.short(row['rate'])} ({plots.short(row['low'])} to {plots.short(row['high'])})"


def load_finding(race: Comparison) -> str:
    lighter, fuller = race.runs
    hit = race.ratio(lighter, fuller, "find")
    miss = race.ratio(lighter, fuller, "miss")
    return (
        f"At a load of 0.9 instead of 0.8, finding an int64 key takes {hit} as long{_with_doubt(hit)}. "
        f"A miss takes {miss} as long{_with_doubt(miss)}."
    )


def curves(race: Comparison, column: str, x: str, value: str) -> pd.DataFrame:
    """Of runs that each hold a Series in `column`: the mean at each `x`, between `low` and `high`."""
    tables = []
    for method in race.runs:
        rounds = pd.DataFrame([curve.to_numpy() for curve in race.values(method, column)])
        table = Comparison.of(rounds.to_dict("list"), value, by=x).table()
        table[x] = race.values(method, column)[0].index
        tables.append(table.assign(method=method))
    return pd.concat(tables, ignore_index=True)


def growth_finding(growth: Comparison) -> str:
    longer = growth.ratio("growing", "sized at the start")
    return (
        f"A growing map's longest call takes {plots.short(growth.mean('growing').value, 2)} ms, "
        f"{longer} as long as that of a map sized at the start"
    )


def growth_advice(growth: Comparison) -> str:
    choice = growth.choose("growing", lower_is_better=True)
    if choice.verdict == "better":
        return f"Size a map at the start if you can: one that grows has a longest call {choice.gain} as long."
    if choice.verdict == "no gain":
        return "At this size, a map that grows pauses no longer than one sized at the start."
    return "This run cannot tell whether sizing a map at the start shortens its pauses."


def _widths(wide: Comparison) -> list[str]:
    return [width for width, method in wide.runs if method == "ctrlab"]


def wide_ratios(wide: Comparison) -> pd.DataFrame:
    tables = []
    for width in _widths(wide):
        pair = Comparison({method: wide.runs[width, method] for method in ("ctrlab", "yardstick")})
        tables.append(by_operation(pair, ("insert", "find"), "yardstick").assign(value=width))
    table = pd.concat(tables, ignore_index=True)
    return table.loc[table["method"] == "ctrlab", ["value", "operation", "ratio", "ratio_low", "ratio_high"]]


def wide_curves(wide: Comparison) -> pd.DataFrame:
    ours = Comparison({width: wide.runs[width, "ctrlab"] for width in _widths(wide)})
    tables = [curves(ours, f"{name} curve", "load", "rate").assign(operation=name) for name in ("insert", "find")]
    return pd.concat(tables, ignore_index=True)


def wide_finding(wide: Comparison) -> str:
    narrowest, *_, widest = _widths(wide)
    gain = wide.ratio((narrowest, "ctrlab"), (widest, "ctrlab"), "insert")
    return f"Rows of {narrowest} go in at {gain} the rate of rows of {widest}{_with_doubt(gain)}"


def numbering_finding(race: Comparison, place: str) -> str:
    gain = race.ratio("ctrlab", "pandas factorize")
    return f"A growing map on the {place} numbers tokens at {gain} the speed of pandas{_with_doubt(gain)}"
