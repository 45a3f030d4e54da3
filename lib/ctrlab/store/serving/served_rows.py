"""Dicts, frames and Arrow tables, taken apart into the columns that an encoder wants."""

import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.layout import few
from ctrlab.store.serving.served_values import NOT_CONVERTED, Values, kind_of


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
        except pa.ArrowException as error:
            raise UsageError(f"Arrow cannot make a table of this {kind_of(rows)}: {error}") from None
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
    return UsageError(f"an encoder takes dicts, a pandas or polars frame or an Arrow table, not a {kind_of(rows)}")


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
        except NOT_CONVERTED:  # such as categories of several types
            pass
    return list(series)


def _check_dicts(rows: list[Any], features: Collection[str]) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise UsageError(f"row {number} is a {kind_of(row)}. Give each row as a dict from names to values.")
        if row.keys().isdisjoint(features):
            raise _no_features(f"row {number}", row, features)
