"""Which columns hold times, how they are spelled, and which of them says when a row happened."""

import re
from dataclasses import dataclass

import pyarrow as pa

from ctrlab.describing.columns import FEW_BAD_ROWS, Column, Guess
from ctrlab.logs.plain import BadRowError
from ctrlab.logs.times import DIGITS_ONLY, UNITS, as_iso, parse_time

_DATES = [
    "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%Y-%m-%d",
    "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d/%b/%Y",
]  # fmt: skip
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "T%H%M%S", ":%H:%M:%S %z"]
_PATTERNS = [date + clock for date in _DATES for clock in _CLOCKS]
_VERSION = re.compile(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?")  # a date of this shape has its zeros
_LIKELY = range(parse_time("1990-01-01"), parse_time("2060-01-01"))
_YEAR = 366 * 86_400 * 10**6
_MOST_TRIED = 1000  # distinct values


@dataclass
class _Reading:
    time_format: str | None
    times: dict[str, int]  # of the values that were tried

    @property
    def span(self) -> int:
        return max(self.times.values()) - min(self.times.values())


def guess_times(columns: list[Column]) -> dict[Column, Guess]:
    """One is the time. The others are no features as they stand, since later rows have only new values."""
    found = {column: guess for column in columns if (guess := _as_time(column))}
    usable = [column for column, guess in found.items() if _may_date_rows(column, guess)]
    best = max(usable, key=_merit, default=None)
    guesses = {}
    for column, guess in found.items():
        if column is best:
            guesses[column] = guess
        elif best is not None:
            guesses[column] = Guess.sure("ignore", "another time")
        elif column.share(guess.bad_rows) > FEW_BAD_ROWS:
            guesses[column] = Guess.sure("ignore", "a time, but many rows lack it")
        else:
            guesses[column] = Guess.unsure("ignore", "a time; if it is when the row happened, name it under time")
    return guesses


def _may_date_rows(column: Column, guess: Guess) -> bool:
    is_complete = None not in column.cells and column.share(guess.bad_rows) <= FEW_BAD_ROWS
    return is_complete and not column.name.is_of_another_event


def _merit(column: Column) -> tuple[bool, bool, int]:
    return not column.name.is_of_a_thing, column.name.is_time or not column.is_numeric, len(column.values)


def _as_time(column: Column) -> Guess | None:
    values = sorted(column.values - {"NaT"})
    if not values or (column.name.is_id and not column.is_folder):
        return None
    tried = values[:: len(values) // _MOST_TRIED + 1]
    readings = [reading for spelling in _formats(column, tried) if (reading := _read(tried, spelling))]
    is_number = 2 * len(column.number_of) > len(column.values)
    if is_number:
        readings = [reading for reading in readings if all(time in _LIKELY for time in reading.times.values())]
    if not readings:
        return None
    best = min(readings, key=lambda reading: reading.span)  # a log covers days that follow each other
    guess = Guess("time", options={"time_format": best.time_format} if best.time_format else {})
    if is_number and not column.name.is_time:
        if column.name.kind or best.span > _YEAR or not best.span:
            return None
        guess.doubts.append("numbers that could be times")
    unreadable = set(tried) - best.times.keys() | {"NaT"}
    guess.bad_rows = column.gaps + sum(text in unreadable for text in column.texts)
    first, last = (as_iso(pick(best.times.values()))[:16] for pick in (min, max))
    guess.reasons.append(f"the sample runs from {first} to {last}, in UTC")
    if rival := next((reading for reading in readings if reading.times != best.times), None):
        guess.doubts.append(f"time_format could also be {rival.time_format}")
    return guess


def _formats(column: Column, values: list[str]) -> list[str | None]:
    """Those worth trying. None stands for ISO text."""
    typical = values[len(values) // 2].strip()
    if column.arrow_type is not None and pa.types.is_temporal(column.arrow_type):
        return [None]
    if typical in column.number_of:
        is_digits = typical.isdecimal() and column.name.is_time
        return [*(DIGITS_ONLY.get(len(typical), []) if is_digits else []), *UNITS]
    if not 6 <= len(typical) <= 40 or sum(map(str.isdecimal, typical)) < 4:
        return []
    if _read([typical], None):
        return [None]
    if not column.name.is_time and ("version" in column.name.words or any(map(_VERSION.fullmatch, values))):
        return []
    return [pattern for pattern in _PATTERNS if _read([typical], pattern)]


def _read(values: list[str], time_format: str | None) -> _Reading | None:
    """None unless nearly all are times in this format."""
    times = {}
    failures = 0
    for value in values:
        try:
            times[value] = parse_time(value, time_format)
        except BadRowError:
            failures += 1
            if failures > len(values) * FEW_BAD_ROWS / 2:
                return None
    return _Reading(time_format, times)
