"""Checks of users' settings. An error names the setting."""

import argparse
import difflib
import operator
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from ctrlab.errors import UsageError


def whole_number(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """A setting as a plain int. `1e6` counts as whole, since people write large counts that way."""
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        value = int(float(value))
    try:
        value = operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be a whole number, not {value!r}") from None
    if least is not None and value < least:
        raise UsageError(f"{name} must be {least} or more, not {value}")
    if most is not None and value > most:
        raise UsageError(f"{name} must be at most {most:,}, not {value}")
    return int(value)


def share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise UsageError(f"{name} is a share of rows, above 0 and at most 1, such as 0.25, not {value!r}")
    return float(value)


def count_argument(text: str) -> int:
    """For argparse: a whole number, also as people type large ones: 4_000_000, 4e6, 45.8M, 200k."""
    scale = {"k": 10**3, "m": 10**6, "g": 10**9}.get(text[-1:].lower(), 1)
    try:
        number = Decimal(text[:-1] if scale > 1 else text) * scale
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    except ArithmeticError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")


def nearest(written: str, right: Iterable[str]) -> str | None:
    """Whatever their case. None if nothing is near."""
    by_lower_case = {word.lower(): word for word in right}
    found = difflib.get_close_matches(written.lower(), by_lower_case, 1)
    return by_lower_case[found[0]] if found else None


def did_you_mean(written: str, right: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space. Empty if nothing is near."""
    near = nearest(written, right)
    return f" Did you mean {near!r}?" if near is not None else ""
