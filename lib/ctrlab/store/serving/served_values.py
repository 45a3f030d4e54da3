"""A served column, as the Arrow array that `Events` takes for its role.

What a value means never depends on its neighbours. Arrow would make floats of the integers beside a float, and refuse
text beside a number, so Python values of several types are converted type by type.
"""

import warnings
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.errors import DataWarning
from ctrlab.logs.arrow import as_text, decoded
from ctrlab.logs.description import ListColumn
from ctrlab.logs.keys import strings_of
from ctrlab.logs.lists import flattened, is_list_type, lists_of
from ctrlab.store.serving.spellings import Spellings
from ctrlab.store.token_files import arrow_integers

Values: TypeAlias = list[Any] | pa.Array  # one column
LazySpellings = Callable[[], Spellings]

_SEQUENCES = (list, tuple, np.ndarray)
NOT_CONVERTED = (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)
_EXACT_FLOATS = 2.0**53


class BadValueError(Exception):
    """Whoever catches this knows the column."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause


def kind_of(value: object) -> str:
    return type(value).__name__


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | Decimal | date | np.datetime64):
        return bool(value != value)  # NaN and NaT
    return value is None or kind_of(value) == "NAType"


def as_scalars(values: Values) -> pa.Array:
    """For a number, a label or a time. Any mixture is spelled as a text file would have it."""
    if isinstance(values, pa.Array):
        return values
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({float}, {int}, {str}, {datetime}):
        try:
            return pa.array(values, from_pandas=True)
        except NOT_CONVERTED:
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
        return _python_tokens(values, next(iter(kinds), type(None)), range(len(values)), name, spellings)
    pieces = []
    order: list[int] = []
    for kind in [*kinds, type(None)]:
        rows = [row for row, value in enumerate(values) if type(value) is kind]
        pieces.append(as_text(_python_tokens([values[row] for row in rows], kind, rows, name, spellings)))
        order += rows
    return pa.concat_arrays(pieces).take(arrow_integers(np.argsort(order)))


def _python_tokens(values: list[Any], kind: type, rows: Sequence[int], name: str, spellings: LazySpellings) -> pa.Array:
    column = _of_one_type(values, rows)
    if kind is Decimal:
        return spellings().repadded(as_text(column))
    return _arrow_tokens(column, name, spellings)


def _of_one_type(values: list[Any], rows: Sequence[int]) -> pa.Array:
    first = next((value for value in values if not _is_missing(value)), None)
    if first is None:
        return pa.nulls(len(values))
    if not isinstance(first, Decimal | UUID):  # Arrow would pad the first to one scale, and keep the second as bytes
        try:
            column = pa.array(values, from_pandas=True)
            if not pa.types.is_nested(column.type):
                return column.cast(pa.large_string()) if isinstance(first, bytes) else column
        except NOT_CONVERTED:
            pass
    return pa.array(list(map(_token_text, values, rows)), pa.large_string())


def _token_text(value: object, row: int) -> str | None:
    if _is_missing(value):
        return None
    if isinstance(value, int | Decimal | UUID):
        return str(value)
    if not isinstance(value, str | bytes):
        raise BadValueError(row, f"a {kind_of(value)} is not a token. Give text or a number.")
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
    if pa.types.is_decimal(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return spellings().repadded(as_text(decoded(column)))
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
            raise BadValueError(row, f"a {kind_of(value)} is not a vector. Give a list of numbers.")
    return _flat([_items_of(value) for value in values], as_scalars)


def _items_of(value: object) -> Any:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return value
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
