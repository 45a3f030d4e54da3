"""A variant: the choices that `what_if` prices, as a user writes them, checked against a store's columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.logs.layout import few
from ctrlab.util.checks import nearest, share, whole_number

KEYS = ("min_count", "buckets", "ignore", "negatives", "recent")
_OTHERS = "*"
_MOST_BUCKETS = 1 << 30  # as in `prepare`
_LARGEST = 2**62  # kernels take int64, and a seed is counted up from


class ByColumn(dict[str, int]):
    """A choice for each column that it names, and under "*" for the others. It is never changed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class Variant:
    """With no choice made, it is the baseline."""

    min_count: int | ByColumn | None = None
    buckets: int | ByColumn | None = None
    ignore: tuple[str, ...] = ()
    negatives: float | None = None
    recent: float | None = None
    seed: int = 0  # for the sample of negatives, and the buckets of tokens that training never saw

    @classmethod
    def of(cls, choices: Any, columns: Sequence[str], seed: int = 0) -> "Variant":
        """A choice of None is one that is not made."""
        if not isinstance(choices, Mapping):
            raise UsageError(f'it must be a dict of choices, such as {{"min_count": 10}}, not {choices!r}')
        for key in choices:
            if key not in KEYS:
                raise UsageError(f"there is no choice {key!r}: {suggestion(key, KEYS)}")
        checks = {
            "min_count": lambda value: _counts("min_count", value, _LARGEST),
            "buckets": lambda value: _counts("buckets", value, _MOST_BUCKETS),
            "ignore": lambda value: column_names(value, columns),
            "negatives": lambda value: share("negatives", value),
            "recent": lambda value: share("recent", value),
        }
        checked: dict[str, Any] = {key: checks[key](value) for key, value in choices.items() if value is not None}
        variant = cls(**checked, seed=checked_seed(seed))
        if variant.of_column("buckets", _OTHERS) and variant.min_count not in (None, 1):
            raise UsageError("buckets replace the vocabulary, so they cannot go with min_count. Make two variants.")
        for name in variant.named("buckets"):
            if name in variant.named("min_count"):
                raise UsageError(f"buckets replace the vocabulary of {name}, so it cannot have a min_count too")
        return variant

    def of_column(self, choice: str, column: str) -> int | None:
        """Its `min_count` or its `buckets`."""
        value = getattr(self, choice)
        return value.get(column, value.get(_OTHERS)) if isinstance(value, Mapping) else value

    def named(self, choice: str) -> list[str]:
        """The columns that have their own `min_count` or `buckets`."""
        value = getattr(self, choice)
        return [name for name in value if name != _OTHERS] if isinstance(value, Mapping) else []

    @property
    def choices(self) -> dict[str, Any]:
        """Those that are made, as `what_if` takes them."""
        values = {key: getattr(self, key) for key in KEYS} | {"ignore": list(self.ignore)}
        return {key: value for key, value in values.items() if value}


def _counts(choice: str, given: Any, most: int) -> int | ByColumn | None:
    if not isinstance(given, Mapping):
        return whole_number(choice, given, 1, most)
    chosen = {str(name): count for name, count in given.items() if count is not None}
    counts = ByColumn({name: whole_number(f"{choice} of {name}", count, 1, most) for name, count in chosen.items()})
    return counts if counts.keys() - {_OTHERS} else counts.get(_OTHERS)


def checked_seed(seed: Any) -> int:
    return whole_number("seed", seed, 0, _LARGEST)


def column_names(given: Any, columns: Sequence[str]) -> tuple[str, ...]:
    """From one name or several, in the order of `columns`."""
    if not isinstance(given, Iterable):
        raise UsageError(f"ignore takes a list of columns' names, not {given!r}")
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in columns:
            raise UsageError(f"there is no column {name!r} to ignore: {suggestion(name, columns)}")
    return tuple(column for column in columns if column in names)


def suggestion(word: Any, known: Sequence[str]) -> str:
    near = nearest(str(word), known)
    if near is not None:
        return f"did you mean {near!r}?"
    return f"choose from {few(known, 40)}"
