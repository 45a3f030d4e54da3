"""A column of a sample, and the guesses that are made from it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ctrlab.describing.names import Name
from ctrlab.logs.plain import BadRowError, is_missing, parse_number

# A value as a text file has it, the items of an Arrow list, or None in the rows of a file that lacks the column.
Cell = str | tuple[str, ...] | None


@dataclass(eq=False)
class Column:
    name: Name
    cells: list[Cell]
    arrow_type: Any = None  # in the first Parquet file that has it
    is_folder: bool = False  # whether it comes from `key=value` folders
    decimal_comma: bool = False

    @cached_property
    def texts(self) -> list[str]:
        """The cells that hold one value. `NA` is among them, since it may be a token."""
        return [cell for cell in self.cells if cell and isinstance(cell, str)]

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.texts)

    @cached_property
    def values(self) -> set[str]:
        """Without the words for a missing number."""
        return {text for text in self.distinct if not is_missing(text.encode())}

    @cached_property
    def number_of(self) -> dict[str, float]:
        """For each value that a dense column can hold."""
        numbers = {}
        for text in self.values:
            try:
                numbers[text] = parse_number(text.encode(), self.decimal_comma)
            except BadRowError:
                continue
        return numbers

    @cached_property
    def numbers(self) -> list[float]:
        return [self.number_of[text] for text in self.texts if text in self.number_of]

    @property
    def is_numeric(self) -> bool:
        return bool(self.values) and len(self.number_of) == len(self.values)

    @cached_property
    def is_whole(self) -> bool:
        return all(number.is_integer() for number in self.number_of.values())

    @cached_property
    def gaps(self) -> int:
        """The rows without a value."""
        return sum(cell not in self.values for cell in self.cells)

    @cached_property
    def strays(self) -> int:
        """The rows with a value that is no number."""
        return len(self.cells) - self.gaps - len(self.numbers)

    def share(self, rows: int) -> float:
        return rows / len(self.cells)


@dataclass
class Guess:
    role: str  # a key of the file
    reasons: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)  # of a list, or the keys that go with a label or a time
    bad_rows: int = 0  # in the sample, which `prepare` would refuse for this column

    @classmethod
    def sure(cls, role: str, reason: str = "") -> "Guess":
        return cls(role, reasons=[reason] if reason else [])

    @classmethod
    def unsure(cls, role: str, doubt: str) -> "Guess":
        return cls(role, doubts=[doubt])


@dataclass
class Setting:
    key: str
    value: str | bool | dict[str, str]
    comment: str = ""


FEW_BAD_ROWS = 0.02  # the share of rows that a guess may lose


def percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def example(text: str) -> str:
    """A value in a comment."""
    return repr(text if len(text) <= 24 else f"{text[:24]}...")
