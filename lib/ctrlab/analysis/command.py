"""`ctrlab profile`."""

import argparse
import shutil
import textwrap

import pandas as pd

from ctrlab.analysis.alert import FEWEST_ROWS
from ctrlab.analysis.profiling import Profile, profile
from ctrlab.errors import DataError
from ctrlab.store import Store
from ctrlab.util.checks import count_argument

_FORMATS = {
    "missing": ".1%", "distinct": ",", "min": ".7g", "max": ".7g", "unknown": ".1%", "auc": ".3f", "length": ".1f",
}  # fmt: skip


def _by(text: str) -> str | int:
    try:
        return count_argument(text)
    except argparse.ArgumentTypeError:
        return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ctrlab profile", description="Say what is in a store, and what is wrong with it.")
    add = parser.add_argument
    add("store", metavar="STORE", help="made by `ctrlab prepare`")
    add("--by", type=_by, metavar="PERIOD", help="day, hour, file or a number of equal runs; default: as suits")
    add("--strict", action="store_true", help="exit with status 1 if any alert is serious")
    add("--threads", type=count_argument, metavar="N", help="default: all cores")
    return parser


def _columns(found: Profile) -> str:
    cells = {}
    for name, style in _FORMATS.items():
        values = found.columns[name]
        if values.notna().any():
            cells[name] = ["" if pd.isna(value) else format(value, style) for value in values]
    names = [name if name.isprintable() else repr(name) for name in found.columns.index]
    return pd.DataFrame(cells, names).to_string()


def _alerts(found: Profile, rows: int) -> str:
    width = min(shutil.get_terminal_size().columns, 120)
    lines = []
    for alert in found.alerts.itertuples():
        mark = "serious  " if alert.serious else "note     "
        lines += textwrap.wrap(
            mark + str(alert.message), width, subsequent_indent=" " * len(mark), break_on_hyphens=False
        )
    if rows < FEWEST_ROWS:
        lines.append(f"The log is too short for most checks: they take {FEWEST_ROWS} rows.")
    return "\n".join(lines) or "No alerts."


def _in_words(by: str | int) -> str:
    if isinstance(by, str):
        return f"{by} by {by}"
    return "as a whole" if by == 1 else f"in {by} equal runs"


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    store = Store(args.store)
    found = profile(store, args.by, threads=args.threads)
    periods = _in_words(found.by)
    heading = f"{args.store}: {len(store):,} rows, profiled {periods}"
    print(heading, _columns(found), _alerts(found, len(store)), sep="\n\n")
    serious = found.alerts["serious"].sum()
    if args.strict and serious:
        raise DataError(f"{args.store} has {serious} serious alert{'s' if serious > 1 else ''}.")
