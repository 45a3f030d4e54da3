"""Times as microseconds since 1970, in UTC. One that states no offset is taken to be in UTC.

What a value means depends on that value and on `time_format` alone, never on its neighbours. `parse_time` defines it,
and `microseconds` does the same for a whole column, quickly where it is spelled in one way.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.arrow import Causes, as_text, values_of
from ctrlab.logs.keys import Words
from ctrlab.logs.plain import BadRowError, is_missing, shown

UNITS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}  # in nanoseconds
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
# From 1973 to 2286, in nanoseconds. Each unit then has sizes of its own, so a number's size says its unit.
_UNIX_TIMES = (10**17, 10**19)
_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d{0,30})?([eE][+-]?\d{1,2})?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}([-/])\d\d\1\d\d", re.ASCII)
_SPACE_BEFORE_OFFSET = re.compile(r" (?=[-+]\d\d:?\d\d$|Z$)", re.ASCII)  # as Snowflake writes it
DIGITS_ONLY = {8: ["%Y%m%d", "%y%m%d%H"], 10: ["%Y%m%d%H"], 12: ["%Y%m%d%H%M"], 14: ["%Y%m%d%H%M%S"]}  # by length
_LIKELY_YEARS = range(1990, 2069)
_ARROW_UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_HOW_TO_STATE = "Give --time-format: seconds, milliseconds, or a pattern such as '%d/%m/%Y %H:%M'"


def check_time_format(time_format: object) -> str:
    if not isinstance(time_format, str) or not (time_format in UNITS or _is_pattern(time_format)):
        raise UsageError(
            f"time_format must be {', '.join(UNITS)} or a pattern such as '%d/%m/%Y %H:%M', not {time_format!r}"
        )
    return time_format


def _is_pattern(text: str) -> bool:
    with suppress(ValueError, re.error):
        datetime.strptime(_EPOCH.strftime(text), text)
        return "%" in text
    return False


def format_of_digits(sample: Sequence[str]) -> str | None:
    """The pattern of times such as Avazu's 14102100, or None if the sample is not of dates that are only digits."""
    values = {value.strip() for value in sample} - {""}
    lengths = set(map(len, values))
    if len(lengths) != 1 or not all(map(str.isdecimal, values)):
        return None
    (length,) = lengths
    fitting = [pattern for pattern in DIGITS_ONLY.get(length, []) if all(_fits(value, pattern) for value in values)]
    if fitting and length in (10, 12):
        fitting.append("seconds" if length == 10 else "milliseconds")
    if len(fitting) > 1:
        raise DataError(f"a time such as {min(values)} has two meanings. Give --time-format {' or '.join(fitting)}.")
    return fitting[0] if fitting else None


def _fits(digits: str, pattern: str) -> bool:
    with suppress(ValueError):
        return datetime.strptime(digits, pattern).year in _LIKELY_YEARS
    return False


def parse_time(field: str, time_format: str | None = None) -> int:
    """ISO text is understood whatever the format is."""
    text = field.strip()
    if is_missing(text.encode()) or text == "NaT":
        raise BadRowError("the time is missing")
    is_pattern = time_format is not None and time_format not in UNITS
    if time_format is not None and is_pattern:
        with suppress(ValueError, OverflowError):
            return _of_datetime(datetime.strptime(text, time_format))
    elif _NUMBER.fullmatch(text):
        return _of_number(text, time_format)
    if date := _ISO_DATE.match(text):
        with suppress(ValueError, OverflowError):
            rest = _SPACE_BEFORE_OFFSET.sub("", text[date.end() :].removesuffix(" UTC"))
            return _of_datetime(datetime.fromisoformat(date[0].replace("/", "-") + rest))
        raise BadRowError(f"{shown(text.encode())} is not a time")
    if is_pattern:
        raise BadRowError(f"{shown(text.encode())} is not a time of the form {time_format}")
    raise BadRowError(f"{shown(text.encode())} is neither an ISO nor a Unix time. {_HOW_TO_STATE}")


def _of_datetime(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


def _of_number(text: str, unit: str | None) -> int:
    numerator, denominator = Decimal(text).as_integer_ratio()
    scale = UNITS[unit] if unit else _scale_by_size(numerator // denominator)
    if scale is None:
        raise BadRowError(f"the unit of the time {text} is not clear from its size. {_HOW_TO_STATE}")
    time = numerator * scale // (1000 * denominator)
    if not _EARLIEST <= time <= _LATEST:
        raise BadRowError(f"{text} {unit} is not within the years 1 to 9999")
    return time


def _scale_by_size(number: int) -> int | None:
    least, most = _UNIX_TIMES
    return next((scale for scale in UNITS.values() if least <= number * scale < most), None)


def moment(name: str, value: Any) -> int:
    """A time that a user gives as the setting `name`: ISO text, a date, a datetime or a Unix time."""
    is_tensor = hasattr(value, "numel") and value.numel() == 1  # as one of a batch's times is
    try:
        return parse_time(str(value.item() if is_tensor else value))
    except BadRowError:
        raise UsageError(f"{name} must be a time such as 2026-12-19 or 2026-12-19T08:00+01:00, not {value!r}") from None


def as_iso(time: int) -> str:
    return f"{(_EPOCH + time * _MICROSECOND).replace(tzinfo=None).isoformat(' ')} UTC"


def microseconds(column: pa.Array, time_format: str | None) -> tuple[Words, Causes]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    if len(column) and not column.null_count:
        with suppress(pa.ArrowException):
            if (times := _all_alike(column, time_format)) is not None:
                return times, {}
    return _one_by_one(column, time_format)


def _all_alike(column: pa.Array, time_format: str | None) -> Words | None:
    """None, or an error of Arrow's, if the values have to be taken one by one."""
    if pa.types.is_timestamp(column.type):
        return _scaled(values_of(column.view(pa.int64())), _ARROW_UNITS[column.type.unit])
    if time_format is not None and time_format not in UNITS:
        return None
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        first = column[0].as_py()
        if _ISO_DATE.match(first):
            if first.endswith(" UTC"):
                column = pc.replace_substring_regex(column, " UTC$", "")
            has_offset = bool(re.search("[-+Z]", first[10:]))
            return _all_alike(column.cast(pa.timestamp("ns", "UTC" if has_offset else None)), None)
        if not pc.all(pc.ascii_is_decimal(column)).as_py():
            return None
    elif not pa.types.is_integer(column.type) and not pa.types.is_float64(column.type):
        return None
    numbers = values_of(column.cast(pa.int64()))  # which refuses a fraction
    if time_format:
        return _scaled(numbers, UNITS[time_format])
    scale = _scale_by_size(int(numbers.min()))
    return _scaled(numbers, scale) if scale and scale == _scale_by_size(int(numbers.max())) else None


def _scaled(numbers: Words, nanoseconds: int) -> Words | None:
    if int(numbers.min()) * nanoseconds // 1000 < _EARLIEST or int(numbers.max()) * nanoseconds // 1000 > _LATEST:
        return None
    return numbers * (nanoseconds // 1000) if nanoseconds >= 1000 else numbers // 1000


def _one_by_one(column: pa.Array, time_format: str | None) -> tuple[Words, Causes]:
    """Each distinct value once."""
    if pa.types.is_timestamp(column.type):
        time_format = dict(zip(_ARROW_UNITS, UNITS, strict=True))[column.type.unit]
        column = column.view(pa.int64())
    coded = as_text(column).fill_null("").dictionary_encode()
    times = np.zeros(len(coded.dictionary), np.int64)
    faults = {}
    for code, text in enumerate(coded.dictionary.cast(pa.large_binary()).to_pylist()):
        try:
            times[code] = parse_time(text.decode(errors="replace"), time_format)
        except BadRowError as error:
            faults[code] = str(error)
    codes = values_of(coded.indices)
    bad_rows = np.flatnonzero(np.isin(codes, list(faults))).tolist()
    return times[codes], {row: faults[codes[row]] for row in bad_rows}
