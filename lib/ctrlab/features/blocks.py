"""Stored rows to blocks: samples as NumPy arrays, in the column groups that a batch has.

Group 0 has an entry for each sample. In a compressed table a group above it has one for each shared record, and under
`INDICATOR` the number of each sample's record within the block.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctrlab.errors import DataWarning
from ctrlab.features.columns import (
    Array,
    BadEntry,
    Column,
    Feature,
    Lists,
    VarLen,
    convert,
    idle_options,
    is_list,
    join,
    unnest,
)
from ctrlab.features.folders import folder_column, folder_type
from ctrlab.features.tables import UNREADABLE_TYPE, Table, fault

INDICATOR = "_indicator"


class Block(NamedTuple):
    samples: int
    groups: list[dict[str, Any]]  # of columns

    def cut(self, start: int, stop: int) -> "Block":
        """Those samples, with the records that they use."""
        groups = [{name: column[start:stop] for name, column in self.groups[0].items()}]
        for group in self.groups[1:]:
            groups.append(_cut_records(group, start, stop))
        return Block(stop - start, groups)


def _cut_records(group: dict[str, Any], start: int, stop: int) -> dict[str, Any]:
    if not group:  # no feature is declared in it
        return {}
    indicator = group[INDICATOR][start:stop]
    first = int(indicator.min())
    end = int(indicator.max()) + 1
    # `join` copies: a record can be in two batches, and a change to one must not reach the other.
    records = {name: join([column[first:end]]) for name, column in group.items() if name != INDICATOR}
    return records | {INDICATOR: indicator - first}


def join_cuts(cuts: Sequence[Block]) -> Block:
    if len(cuts) == 1:
        return cuts[0]
    samples = [cut.samples for cut in cuts]
    groups = []
    for parts in zip(*(cut.groups for cut in cuts), strict=True):
        group: dict[str, Any] = {name: join([part[name] for part in parts]) for name in parts[0]}
        if INDICATOR in group:
            records = np.array([part[INDICATOR].max() + 1 for part in parts])
            records_before = records.cumsum() - records
            group[INDICATOR] += np.repeat(records_before, samples)
        groups.append(group)
    return Block(sum(samples), groups)


class _Field(NamedTuple):
    """What a stored column becomes in a batch."""

    name: str
    group: int
    feature: Feature


class _RowOffsets(NamedTuple):
    """Where each stored row's entries begin in a group of a compressed table, and the column that said so first."""

    column: str
    offsets: Array


class Decoder:
    """The first table checked settles which columns hold the features. Every other must agree with it."""

    def __init__(self, features: Mapping[str, Feature], is_compressed: bool, floats: type[np.floating]) -> None:
        self._features = dict(features)
        self._is_compressed = is_compressed
        self._floats = floats
        self._fields: dict[str, _Field] = {}  # by stored column
        self._first: Table | None = None

    @property
    def columns(self) -> list[str]:
        return list(self._fields)

    @property
    def sample_column(self) -> str:
        """Where to count a compressed table's samples: an indicator, which is small, or else a column of group 0."""
        indicators = [column for column, field in self._fields.items() if field.name == INDICATOR]
        return indicators[0] if indicators else self.columns[0]

    def check(self, table: Table) -> None:
        if self._first is None:
            self._check_first(table)
            self._first = table
        elif (
            not table.schema.equals(self._first.schema) or self._uses_folders(table) or self._uses_folders(self._first)
        ):
            self._check_agreement(table, self._first)

    def decode(self, table: Table, first_row: int, rows: pa.RecordBatch) -> Block:
        last_group = max(field.group for field in self._fields.values())
        groups: list[dict[str, Column]] = [{} for _ in range(last_group + 1)]
        row_offsets: dict[int, _RowOffsets] = {}  # by group
        for column, field in self._fields.items():
            if column in table.folders:
                groups[0][field.name] = self._of_folder(table, column, self._samples(rows, row_offsets))
                continue
            try:
                offsets, converted = self._convert(rows.column(column), field.feature)
                if offsets is not None and field.name == INDICATOR:
                    _match_lengths(column, offsets, row_offsets, 0)  # it has an entry for each sample
                    converted = _number_records(np.asarray(converted), offsets, row_offsets[field.group].offsets)
                elif offsets is not None:
                    _match_lengths(column, offsets, row_offsets, field.group)
            except BadEntry as bad:
                raise fault(table.name, column, first_row + bad.entry, bad.cause) from None
            groups[field.group][field.name] = converted
        return Block(self._samples(rows, row_offsets), groups)

    def _samples(self, rows: pa.RecordBatch, row_offsets: dict[int, _RowOffsets]) -> int:
        return int(row_offsets[0].offsets[-1]) if self._is_compressed else len(rows)

    def _uses_folders(self, table: Table) -> bool:
        return any(column in self._fields for column in table.folders)

    def _of_folder(self, table: Table, column: str, samples: int) -> Column:
        feature = self._fields[column].feature
        try:
            return convert(folder_column(table.folders[column], feature, samples), feature, self._floats)
        except BadEntry as bad:
            raise fault(table.name, column, 0, bad.cause) from None

    def _check_first(self, table: Table) -> None:
        if self._is_compressed:
            self._fields = self._compressed_fields(table)
        else:
            self._fields = {name: _Field(name, 0, feature) for name, feature in self._features.items()}
        for column, field in self._fields.items():
            self._result_type(table, column)
            idle = column not in table.folders and idle_options(field.feature, table.schema.field(column).type)
            if idle:
                warnings.warn(f"{table.name}, column {column!r}: {idle}", DataWarning, stacklevel=1)

    def _check_agreement(self, table: Table, first: Table) -> None:
        for column in self._fields:
            if self._result_type(table, column) != self._result_type(first, column):
                here = self._stored_type(table, column)
                there = self._stored_type(first, column)
                remedy = (
                    "give it a hash_type" if column in table.folders and column in first.folders else "cast one of them"
                )
                raise fault(table.name, column, 0, f"its type is {here}, but {there} in {first.name}; {remedy}")

    def _compressed_fields(self, table: Table) -> dict[str, _Field]:
        fields = {}
        of_folders = {}
        for name, feature in self._features.items():
            found = [column for column in table.schema.names if re.fullmatch(re.escape(name) + r"_\d{1,3}", column)]
            if not found and name in table.folders:
                of_folders[name] = _Field(name, 0, feature)
                continue
            if not found:
                hint = "; for a flat table use is_compressed=False" if name in table.schema.names else ""
                raise fault(table.name, f"{name}_<group>", 0, f"there is no such column{hint}")
            if len(found) > 1:
                raise fault(table.name, found[1], 0, f"{name!r} is in {found[0]!r} too; keep it in one group")
            group = int(found[0].rpartition("_")[2])
            fields[found[0]] = _Field(name, group, feature)
        # Indicators go last, since they are checked against the records.
        for group in sorted({field.group for field in fields.values()} - {0}):
            fields[f"{INDICATOR}_{group}"] = _Field(INDICATOR, group, VarLen(None, 0, False))
        if not fields:
            raise fault(table.name, next(iter(of_folders)), 0, "it is a folder, so declare a stored feature too")
        return fields | of_folders  # which need the number of samples, and so come after all

    def _result_type(self, table: Table, column: str) -> tuple[object, ...]:
        """What the column turns into, found by converting none of its rows. Raises if it cannot be read."""
        field = self._fields[column]
        kind = self._stored_type(table, column)
        try:
            if column in table.folders:
                converted = self._of_folder(table, column, 0)
            else:
                _, converted = self._convert(pa.nulls(0, kind), field.feature)
        except BadEntry as bad:
            raise fault(table.name, column, 0, bad.cause) from None
        if field.name == INDICATOR and (isinstance(converted, Lists) or converted.dtype.kind not in "iu"):
            raise fault(table.name, column, 0, f"an indicator is a list of integers, not {kind}")
        if not isinstance(converted, Lists):
            return (converted.dtype,)
        weights_type = None if converted.weights is None else converted.weights.dtype
        return converted.values.dtype, len(converted.offsets), weights_type

    def _stored_type(self, table: Table, column: str) -> pa.DataType:
        if column in table.folders:
            return folder_type(table.folders[column], self._fields[column].feature)
        names = table.schema.names
        if names.count(column) > 1:
            raise fault(table.name, column, 0, "two columns have this name; rename one")
        if column not in names:
            raise fault(table.name, column, 0, f"there is no such column{self._hint(column, [*names, *table.folders])}")
        stored = table.schema.field(column)
        if UNREADABLE_TYPE in (stored.metadata or {}):
            kind = stored.metadata[UNREADABLE_TYPE].decode()
            raise fault(
                table.name, column, 0, f"values of type {kind} cannot be read; cast them when writing the table"
            )
        return stored.type

    def _hint(self, missing: str, names: list[str]) -> str:
        if not self._is_compressed and any(name.startswith(INDICATOR) for name in names):
            return "; the table has indicators, so it may need is_compressed=True"
        similar = get_close_matches(missing, names, 1)
        return f"; did you mean {similar[0]!r}?" if similar else ""

    def _convert(self, array: pa.Array, feature: Feature) -> tuple[Array | None, Column]:
        """For a compressed table, the offsets of its stored rows; and the entries."""
        if not self._is_compressed:
            return None, convert(array, feature, self._floats)
        if not is_list(array.type):
            raise BadEntry(0, f"every column of a compressed table is a list, and this is {array.type}")
        offsets, entries = unnest(array)
        try:
            return offsets, convert(entries, feature, self._floats)
        except BadEntry as bad:
            raise bad.within([offsets]) from None


def _match_lengths(column: str, offsets: Array, known: dict[int, _RowOffsets], group: int) -> None:
    """In each stored row, the columns of a group must have as many entries as its first column."""
    other, expected = known.setdefault(group, _RowOffsets(column, offsets))
    wrong = np.flatnonzero(offsets != expected)
    if wrong.size:
        row = int(wrong[0]) - 1
        raise BadEntry(row, f"it has {np.diff(offsets)[row]} entries where {other!r} has {np.diff(expected)[row]}")


def _number_records(indicator: Array, sample_offsets: Array, record_offsets: Array) -> Array:
    """Record numbers within a stored row become numbers within the block."""
    samples = np.diff(sample_offsets)
    limits = np.repeat(np.diff(record_offsets), samples)
    wrong = np.flatnonzero((indicator < 0) | (indicator >= limits))
    if wrong.size:
        sample = int(wrong[0])
        cause = f"it points at record {indicator[sample]} of {limits[sample]}"
        raise BadEntry(sample, cause).within([sample_offsets])
    return indicator.astype(np.int64) + np.repeat(record_offsets[:-1], samples)
