"""Dicts, frames and Arrow tables, as the Arrow columns that `Events` takes.

What a value means never depends on its neighbours. Arrow would make floats of the integers beside a float, and refuse
text beside a number, so Python values of several types are converted type by type.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.logs.arrow import as_text, decoded
from ctrlab.logs.description import ListColumn
from ctrlab.logs.keys import strings_of
from ctrlab.logs.layout import few
from ctrlab.logs.lists import flattened, is_list_type, lists_of
from ctrlab.store.serving.spellings import Spellings
from ctrlab.store.token_files import arrow_integers

Values = list[Any] | pa.Array  # one column
LazySpellings = Callable[[], Spellings]

_SEQUENCES = (list, tuple, np.ndarray)
_NOT_CONVERTED = (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)
_EXACT_FLOATS = 2.0**53


class BadValueError(Exception):
    """Whoever catches this knows the column."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause


def as_dicts_or_table(rows: Any) -> Any:
    """A new list, a pandas frame or an Arrow table."""
    if type(rows) is list:
        return rows.copy()
    if isinstance(rows, Mapping):
        return [rows]
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(rows, pandas.Series):
        return [rows.to_dict()]
    if isinstance(rows, pa.Table) or (pandas and isinstance(rows, pandas.DataFrame)):
        return rows
    if hasattr(rows, "__arrow_c_stream__") or hasattr(rows, "__arrow_c_array__"):
        try:
            return pa.table(rows)
        except pa.ArrowException:
            raise _not_rows(rows) from None
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise _not_rows(rows)
    return list(rows)


def renamed(rows: Any, names: Mapping[str, str]) -> Any:
    """With some columns under other names. A column that had such a name already gives way."""
    if isinstance(rows, list):
        return [_renamed_row(row, names) if isinstance(row, Mapping) else row for row in rows]
    own_names = rows.column_names if isinstance(rows, pa.Table) else list(map(str, rows.columns))
    taken = {names[name] for name in own_names if name in names}
    new_names = [names.get(name, f"{name}_" if name in taken else name) for name in own_names]
    return rows.rename_columns(new_names) if isinstance(rows, pa.Table) else rows.set_axis(new_names, axis=1)


def _renamed_row(row: Mapping[Any, Any], names: Mapping[str, str]) -> Mapping[Any, Any]:
    moved = {names[name]: value for name, value in row.items() if name in names}
    return {name: value for name, value in row.items() if name not in names} | moved if moved else row


def columns_of(rows: Any, wanted: Collection[str], features: Collection[str]) -> dict[str, Values]:
    """Those of the wanted columns that the rows have. They are what `as_dicts_or_table` gave."""
    if isinstance(rows, list):
        _check_dicts(rows, features)
        present = set().union(*rows)
        return values_in(rows, [name for name in wanted if name in present])
    if isinstance(rows, pa.Table):
        places = _places(rows.column_names, wanted, features)
        return {name: rows.column(place).combine_chunks() for name, place in places.items()}
    places = _places(list(map(str, rows.columns)), wanted, features)
    return {name: _of_series(rows.iloc[:, place]) for name, place in places.items()}


def values_in(rows: list[Any], names: Iterable[str]) -> dict[str, Values]:
    return {name: [row.get(name) for row in rows] for name in names}


def _not_rows(rows: object) -> UsageError:
    return UsageError(f"an encoder takes dicts, a pandas or polars frame or an Arrow table, not a {_kind(rows)}")


def _kind(value: object) -> str:
    return type(value).__name__


def _places(names: list[str], wanted: Collection[str], features: Collection[str]) -> dict[str, int]:
    if not any(name in features for name in names):
        raise _no_features("the table", names, features)
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if name in wanted and places.setdefault(name, place) != place:
            raise DataError(f"the table has two columns called {name}. Drop one.")
    return places


def _no_features(what: str, names: Iterable[object], features: Collection[str]) -> DataError:
    found = few(list(map(str, names)), 8) or "nothing"
    return DataError(f"{what} has none of the features, which are {few(list(features), 8)}. It has {found}.")


def _of_series(series: Any) -> Values:
    if series.dtype != object:
        try:
            column = pa.array(series)
            return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        except _NOT_CONVERTED:  # such as categories of several types
            pass
    return list(series)


def _check_dicts(rows: list[Any], features: Collection[str]) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise UsageError(f"row {number} is a {_kind(row)}. Give each row as a dict from names to values.")
        if row.keys().isdisjoint(features):
            raise _no_features(f"row {number}", row, features)


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | Decimal | date | np.datetime64):
        return bool(value != value)  # NaN and NaT
    return value is None or _kind(value) == "NAType"


def as_scalars(values: Values) -> pa.Array:
    """For a number, a label or a time. Any mixture is spelled as a text file would have it."""
    if isinstance(values, pa.Array):
        return values
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({float}, {int}, {str}, {datetime}):
        try:
            return pa.array(values, from_pandas=True)
        except _NOT_CONVERTED:
            pass
    return pa.array([None if _is_missing(value) else _as_field(value) for value in values], pa.large_string())


def _as_field(value: object) -> bytes:
    if isinstance(value, bool | np.bool_):
        value = int(value)
    return str(value).encode(errors="replace")


def as_tokens(values: Values, name: str, spellings: LazySpellings) -> pa.Array:
    if isinstance(values, pa.Array):
        return _arrow_tokens(values, name, spellings)
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1:
        return _arrow_tokens(_of_one_type(values, range(len(values))), name, spellings)
    pieces = []
    order: list[int] = []
    for kind in [*kinds, type(None)]:
        rows = [row for row, value in enumerate(values) if type(value) is kind]
        pieces.append(as_text(_arrow_tokens(_of_one_type([values[row] for row in rows], rows), name, spellings)))
        order += rows
    return pa.concat_arrays(pieces).take(arrow_integers(np.argsort(order)))


def _of_one_type(values: list[Any], rows: Sequence[int]) -> pa.Array:
    first = next((value for value in values if not _is_missing(value)), None)
    if first is None:
        return pa.nulls(len(values))
    if not isinstance(first, Decimal | UUID):  # Arrow would pad the first to one scale, and keep the second as bytes
        try:
            column = pa.array(values, from_pandas=True)
            if not pa.types.is_nested(column.type):
                return column.cast(pa.large_string()) if isinstance(first, bytes) else column
        except _NOT_CONVERTED:
            pass
    return pa.array(list(map(_token_text, values, rows)), pa.large_string())


def _token_text(value: object, row: int) -> str | None:
    if _is_missing(value):
        return None
    if isinstance(value, int | Decimal | UUID):
        return str(value)
    if not isinstance(value, str | bytes):
        raise BadValueError(row, f"a {_kind(value)} is not a token. Give text or a number.")
    try:
        return (value.encode() if isinstance(value, str) else value).decode()
    except UnicodeError:
        raise BadValueError(row, f"{value[:40]!r} is not UTF-8 text") from None


def _arrow_tokens(column: pa.Array, name: str, spellings: LazySpellings) -> pa.Array:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_nested(kind) and column.null_count < len(column):
        raise BadValueError(column.is_valid().index(True).as_py(), f"a {kind} is not a token. Give text or a number.")
    if pa.types.is_float64(kind):
        _warn_of_lost_digits(decoded(column), name)
    if (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)) and spellings():
        return spellings().respelled(decoded(column))
    return column


def _warn_of_lost_digits(floats: pa.Array, name: str) -> None:
    if (pc.max(pc.abs(floats)).as_py() or 0) >= _EXACT_FLOATS:
        message = (
            f"{name} has ids as floats, which are too long for a float and have lost their last digits. pandas does "
            "that to integers with a gap. Give them as integers or text, as with dtype='Int64'."
        )
        warnings.warn(message, DataWarning, stacklevel=1)


def as_lists(values: Values, rules: ListColumn, spellings: LazySpellings) -> pa.Array:
    """Of tokens. A value that is neither a list nor text is a list of one."""

    def tokens(items: Values) -> pa.Array:
        return as_tokens(items, rules.name, spellings)

    if isinstance(values, pa.Array):
        column = decoded(values)
        if is_list_type(column.type):
            return _nested(*flattened(column), tokens)
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        return column if is_text else _nested(np.ones(len(column), np.int64), column, tokens)
    texts = [row for row, value in enumerate(values) if isinstance(value, str)]
    if len(texts) + sum(value is None for value in values) == len(values):
        return _of_one_type(values, range(len(values)))
    lists = [_items_of(value) for value in values]
    if texts:
        split, _ = lists_of(_of_one_type([values[row] for row in texts], texts).cast(pa.large_string()), rules)
        items = iter(strings_of(split.items).to_pylist())
        for row, length in zip(texts, split.lengths.tolist(), strict=True):
            lists[row] = [next(items) for _ in range(length)]
    return _flat(lists, tokens)


def as_vectors(values: Values) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    for row, value in enumerate(values):
        if not isinstance(value, _SEQUENCES) and not _is_missing(value):
            raise BadValueError(row, f"a {_kind(value)} is not a vector. Give a list of numbers.")
    return _flat([_items_of(value) for value in values], as_scalars)


def _items_of(value: Any) -> Sequence[Any]:
    if isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1):
        return value  # type: ignore[return-value]
    return () if _is_missing(value) else (value,)


def _flat(lists: list[Sequence[Any]], convert: Callable[[Values], pa.Array]) -> pa.Array:
    lengths = np.array([len(items) for items in lists], np.int64)
    return _nested(lengths, [item for items in lists for item in items], convert)


def _nested(lengths: Any, items: Values, convert: Callable[[Values], pa.Array]) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    try:
        return pa.LargeListArray.from_arrays(arrow_integers(offsets), convert(items))
    except BadValueError as error:
        row = int(np.searchsorted(offsets, error.row, "right")) - 1
        raise BadValueError(row, f"in the list, {error.cause}") from None
