"""Running methods in turn, so that a slow spell of the machine falls on all alike.

`compare` gives intervals, and is what a decision should rest on. `in_turns`, `summarise` and `race` give only medians
and ranges, over a fixed number of runs.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pandas as pd

from ctrlab.errors import UsageError
from ctrlab.lab.measure.comparison import Comparison
from ctrlab.lab.measure.load import watching
from ctrlab.util.checks import whole_number
from ctrlab.util.progress import progress

_Method = TypeVar("_Method")
Measurement = Mapping[str, Any]  # a row of a table of runs
Method = Callable[[], float | Measurement]

_RUN_SECONDS = 0.1  # a shorter run is at the mercy of a single interruption
_MOST_ROUNDS = 40  # further ones hardly narrow an interval


def compare(
    methods: Mapping[Any, Method],
    repeats: int = 3,
    seconds: float = 0.0,
    *,
    value: str = "rate",
    by: str | Sequence[str] = "method",
    before_each: Callable[[], object] = lambda: None,
    warm_up: bool = True,
) -> Comparison:
    """Run each method once a round, for `repeats` rounds and then for as many more as fit in `seconds`.

    A method returns how many items it handled, so a slow one can be given less to do. A quick one is called again until
    its run has lasted 0.1 s, or its share of `seconds` if that is less. `before_each` precedes each call, untimed.
    A method may instead time itself, and return a mapping of measurements in which `value` names the one to compare.

    `warm_up` first calls each method once, to compile it and fill the caches. Keys that are tuples need a name in `by`
    for each of their parts.
    """
    repeats = whole_number("repeats", repeats, 1)
    keys = list(methods)
    if not keys:
        raise UsageError("compare needs at least one method")
    run_seconds = min(_RUN_SECONDS, seconds / (repeats * len(keys)))
    runs: dict[Any, list[Measurement]] = {key: [] for key in keys}
    with progress("measuring", (warm_up + repeats) * len(keys), "runs") as bar:
        for key in keys if warm_up else []:
            _run(methods[key], 0, before_each, value)
            bar.update()
        with watching() as load:
            for round_number in _rounds(repeats, seconds):
                if round_number >= repeats:
                    bar.total += len(keys)
                first = round_number % len(keys)  # so that no method always has the same place in its round
                for key in keys[first:] + keys[:first]:
                    runs[key].append(_run(methods[key], run_seconds, before_each, value))
                    bar.update()
    return Comparison({key: pd.DataFrame(rows) for key, rows in runs.items()}, value, by, load.is_busy)


def _rounds(repeats: int, seconds: float) -> Iterable[int]:
    """Their number follows from the clock alone. Stopping when a result looks clear would make its interval false."""
    start = time.perf_counter()
    yield from range(repeats)
    for done in range(repeats, _MOST_ROUNDS):
        elapsed = time.perf_counter() - start
        if elapsed + elapsed / done >= seconds:
            return
        yield done


def _run(method: Method, least_seconds: float, before_each: Callable[[], object], value: str) -> Measurement:
    items = 0.0
    on_the_clock = 0.0
    began = time.perf_counter()
    while True:
        before_each()
        start = time.perf_counter()
        result = method()
        stop = time.perf_counter()
        if isinstance(result, Mapping):
            return result
        if result is None:
            raise UsageError("a method must return how many items it handled, and one returned None")
        items += result
        on_the_clock += stop - start
        if on_the_clock and stop - began >= least_seconds:
            return {value: items / on_the_clock}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(
    run: Callable[[_Method], Measurement | list[Measurement]],
    methods: Iterable[_Method],
    repeats: int,
    warm_up: int = 0,
) -> pd.DataFrame:
    """The rows that `run` returns for each method, over `repeats` rounds that follow `warm_up` discarded ones.

    `run` does its own timing, which keeps its setup out of the result.
    """
    methods = list(methods)
    rows: list[Measurement] = []
    with watching():
        for round_number in range(warm_up + whole_number("repeats", repeats, 1)):
            for method in methods:
                measured = run(method)
                if round_number >= warm_up:
                    rows += measured if isinstance(measured, list) else [measured]
    return pd.DataFrame(rows)


def race(
    methods: Mapping[str, Callable[[], float]],
    repeats: int = 3,
    baseline: str | None = None,
    before_each: Callable[[], object] = lambda: None,
) -> pd.DataFrame:
    """Rates of methods that each return how many items they handled, so a slow one can be given less to do.

    Compile before calling this.
    """

    def run(name: str) -> Measurement:
        before_each()
        start = time.perf_counter()
        items = methods[name]()
        return {"method": name, "rate": items / (time.perf_counter() - start)}

    return summarise(in_turns(run, methods, repeats), baseline=baseline)


def summarise(
    runs: pd.DataFrame, value: str = "rate", by: str | list[str] = "method", baseline: str | None = None
) -> pd.DataFrame:
    """A row a group: each numeric column's median, and the `low`, `high` and `ratio` to a baseline of `value`."""
    groups = runs.groupby(by, sort=False, dropna=False)
    table = groups.median(numeric_only=True).assign(low=groups[value].min(), high=groups[value].max())
    if baseline is not None:
        table["ratio"] = table[value] / table.loc[baseline, value]
    return table.assign(repeats=groups.size()).reset_index()
