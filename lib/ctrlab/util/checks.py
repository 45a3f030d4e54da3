"""Checks of users' settings. An error names the setting."""

from numbers import Integral, Real
from typing import Any

from ctrlab.errors import UsageError


def whole_number(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """A setting as a plain int. `1e6` counts as whole, since people write large counts that way."""
    is_whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not is_whole:
        raise UsageError(f"{name} must be a whole number, not {value!r}")
    if least is not None and value < least:
        raise UsageError(f"{name} must be {least} or more, not {value}")
    if most is not None and value > most:
        raise UsageError(f"{name} must be at most {most:,}, not {value}")
    return int(value)
