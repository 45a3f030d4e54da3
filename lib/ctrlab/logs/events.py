"""Raw columns, by name, to all that a `Description` asks for. Preparing and serving both come this way.

A feature that is not among the columns is missing in every row.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.logs.arrow import Causes, decoded, numbers_of, tokens_of
from ctrlab.logs.description import Description, element_names
from ctrlab.logs.keys import Keys, Words
from ctrlab.logs.labels import labels_of
from ctrlab.logs.lists import Lists, flattened, is_list_type, lists_of
from ctrlab.logs.plain import parse_number
from ctrlab.logs.times import microseconds

Floats = NDArray[np.float32]
_Values = TypeVar("_Values")


@dataclass
class Columns:
    """Some rows. A reader of text gives its dense and sparse columns already parsed."""

    rows: int
    raw: Mapping[str, pa.Array]
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    tokens: Mapping[str, Keys] = field(default_factory=dict)
    decimal_comma: bool = False

    def without(self, rows: list[int]) -> Self:
        kept = np.delete(np.arange(self.rows), rows)
        raw = {name: decoded(column).take(kept) for name, column in self.raw.items()}
        numbers = {name: column[kept] for name, column in self.numbers.items()}
        tokens = {name: column.take(kept) for name, column in self.tokens.items()}
        return type(self)(len(kept), raw, numbers, tokens, self.decimal_comma)


class Events:
    """The rows as the description means them. Those in `causes` are bad, and their values mean nothing."""

    def __init__(self, description: Description, columns: Columns) -> None:
        self.rows = columns.rows
        self.causes: Causes = {}
        self._columns = columns
        self._numbers = dict(columns.numbers)
        for name, length in description.vectors:
            if name in columns.raw:
                elements = self._converted(name, _elements_of, length)
                self._numbers |= zip(element_names(name, length), elements, strict=True)

        self.labels = [self._label(name, description.positive) for name in description.labels]
        self.dense = [self._dense(name) for name in description.dense]
        self.weight = self._weight(description.weight) if description.weight else None
        self.time: Words | None = None
        if description.time:
            self.time = self._converted(description.time, microseconds, description.time_format)
        self.sparse = [self._tokens(name) for name in description.sparse]
        self.lists: list[Lists] = [self._converted(column.name, lists_of, column) for column in description.lists]
        self.kept = {name: self._raw(name) for name in description.keep}

    def _raw(self, name: str) -> pa.Array:
        return decoded(self._columns.raw[name]) if name in self._columns.raw else pa.nulls(self.rows)

    def _converted(self, name: str, convert: Callable[..., tuple[_Values, Causes]], *rules: Any) -> _Values:
        return self._noted(name, lambda: convert(self._raw(name), *rules))

    def _noted(self, name: str, convert: Callable[[], tuple[_Values, Causes]]) -> _Values:
        try:
            values, causes = convert()
        except DataError as error:
            raise DataError(f"column {name}: {error}") from None
        except pa.ArrowException:
            raise DataError(f"column {name}: {self._raw(name).type} values cannot have this role") from None
        for row, cause in causes.items():
            self.causes.setdefault(row, f"column {name}: {cause}")
        return values

    def _label(self, name: str, positive: str | None) -> Floats:
        return self._converted(name, labels_of, positive, self._columns.decimal_comma)

    def _dense(self, name: str) -> Floats:
        if name in self._numbers:
            return self._numbers[name]
        return self._converted(name, numbers_of, parse_number, self._columns.decimal_comma)

    def _weight(self, name: str) -> Floats:
        if name not in self._columns.raw:
            return np.ones(self.rows, np.float32)
        return self._converted(name, _weights_of, self._columns.decimal_comma)

    def _tokens(self, name: str) -> Keys:
        if name in self._columns.tokens:
            return self._columns.tokens[name]
        if name not in self._columns.raw:
            return Keys(np.zeros(self.rows, np.int64))
        return self._noted(name, lambda: tokens_of(self._columns.raw[name]))  # a dictionary is quicker as it is


def _weights_of(column: pa.Array, decimal_comma: bool) -> tuple[Floats, Causes]:
    weights, causes = numbers_of(column, parse_number, decimal_comma)
    for row in np.flatnonzero(~(weights >= 0)).tolist():
        found = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
        causes.setdefault(row, f"a weight is 0 or more, not {found}")
    return weights, causes


def _elements_of(column: pa.Array, length: int) -> tuple[Floats, Causes]:
    """`[length, rows]`. A null or an empty vector is missing."""
    elements = np.full((len(column), length), np.nan, np.float32)
    if column.null_count == len(column):
        return elements.T, {}
    if not is_list_type(column.type):
        raise DataError(f"{column.type} values are not vectors")
    lengths, items = flattened(column)
    values, item_causes = numbers_of(items, parse_number, False)
    rows_of_items = np.repeat(np.arange(len(column)), lengths)
    is_whole = lengths == length
    elements[is_whole] = values[is_whole[rows_of_items]].reshape(-1, length)
    causes = {int(rows_of_items[item]): cause for item, cause in item_causes.items()}
    for row in np.flatnonzero(~is_whole & (lengths > 0)).tolist():
        causes[row] = f"the vector has {lengths[row]} elements, not {length}"
    return elements.T, causes
