"""One Arrow column to NumPy arrays, as its feature declares, and the cutting and joining of those arrays.

A column is a plain array with an entry for each row, or `Lists`: flat values under levels of offsets, outermost first.
Every level starts at 0 and ends at the length of the next, so a column holds nothing but its own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctrlab.features.hashing import Bytes, hash_bytes
from ctrlab.util.native import get, get_word, kernel, put, trailing_zeros

Array = NDArray[Any]


@dataclass(frozen=True)
class FixedLen:
    default: tuple[float, ...]


@dataclass(frozen=True)
class VarLen:
    hash_type: str | None
    hash_bucket: int
    trans_int8: bool


Feature = FixedLen | VarLen


class BadEntry(Exception):
    """An entry that its feature cannot take. The caller knows the file, the column and where the entries begin."""

    def __init__(self, entry: int, cause: str) -> None:
        self.entry, self.cause = entry, cause

    def within(self, offsets: Sequence[Array]) -> "BadEntry":
        """The same fault, placed among the outermost of the lists that hold it."""
        entry = self.entry
        for level in reversed(offsets):
            entry = int(np.searchsorted(level, entry, side="right")) - 1 if level[-1] > entry else 0
        return BadEntry(entry, self.cause)


@dataclass(slots=True)
class Lists:
    values: Array
    offsets: list[Array]
    weights: Array | None = None  # one for each value

    def __getitem__(self, rows: slice) -> "Lists":
        start, stop, offsets = rows.start, rows.stop, []
        for level in self.offsets:
            offsets.append(level[start : stop + 1] - level[start])
            start, stop = level[start], level[stop]
        return Lists(self.values[start:stop], offsets, None if self.weights is None else self.weights[start:stop])


Column = Array | Lists


def join(columns: Sequence[Any]) -> Column:
    """The rows of columns of one kind, in new arrays."""
    if not isinstance(columns[0], Lists):
        return np.concatenate(columns)
    offsets = []
    for levels in zip(*(column.offsets for column in columns), strict=True):
        ends = np.cumsum(np.concatenate([[0], *map(np.diff, levels)]))
        offsets.append(ends.astype(np.result_type(*levels)) if ends[-1] < 2**31 else ends)
    weights = None if columns[0].weights is None else np.concatenate([column.weights for column in columns])
    return Lists(np.concatenate([column.values for column in columns]), offsets, weights)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def unnest(lists: pa.Array) -> tuple[Array, pa.Array]:
    """Offsets from 0, and the items of all the lists. A null list is an empty one."""
    if pa.types.is_fixed_size_list(lists.type):
        sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
        return np.cumsum(np.append(0, sizes), dtype=np.int32), lists.flatten()
    offsets = _offsets(lists)
    return offsets - offsets[0], lists.values[int(offsets[0]) : int(offsets[-1])]


def convert(array: pa.Array, feature: Feature, floats: type[np.floating]) -> Column:
    """Raises `BadEntry` for the first entry at fault, or for entry 0 where the type is."""
    offsets: list[Array] = []
    items = array
    while is_list(items.type):
        level, items = unnest(items)
        offsets.append(level)
    if isinstance(feature, FixedLen):
        return _fixed(items, offsets, feature.default, floats)
    try:
        weights = None
        if pa.types.is_struct(items.type) and offsets:
            items, weighting = _split_pairs(items)
            weights = _numbers(weighting, floats, "weight")
        leaf = _leaf(items, feature, floats)
        if weights is not None and (isinstance(leaf, Lists) or leaf.dtype == object):
            raise BadEntry(0, "weighted strings must be hashed while they are read; give a hash_type")
    except BadEntry as fault:
        raise fault.within(offsets) from None
    if isinstance(leaf, Lists):
        return Lists(leaf.values, offsets + leaf.offsets)
    return Lists(leaf, offsets, weights) if offsets else leaf


def _buffer(array: pa.Array, index: int, dtype: Any, items: int) -> Array:
    """A view, writable where Arrow's memory is. `to_numpy` always forbids writing, which torch cannot honour."""
    return np.frombuffer(array.buffers()[index], dtype, array.offset + items)[array.offset :]


def _offsets(array: pa.Array) -> Array:
    is_large = pa.types.is_large_list(array.type) or array.type in (pa.large_string(), pa.large_binary())
    width = np.int64 if is_large else np.int32
    return _buffer(array, 1, width, len(array) + 1) if len(array) else np.zeros(1, width)  # Arrow may omit that zero


def _refuse_nulls(array: pa.Array, what: str) -> None:
    if array.null_count:
        first = pc.index(array.is_null(), True).as_py()
        raise BadEntry(first, f"a {what} is null; fill it or leave it out when writing the table")


def _numbers(array: pa.Array, floats: type[np.floating], what: str = "value") -> Array:
    if not _is_number(array.type):
        raise BadEntry(0, f"{what}s of type {array.type} cannot be read; cast them when writing the table")
    _refuse_nulls(array, what)
    return _unchecked_numbers(array, floats)


def _unchecked_numbers(array: pa.Array, floats: type[np.floating]) -> Array:
    """Writable values, with anything at all in place of nulls."""
    if pa.types.is_boolean(array.type):
        return array.fill_null(False).to_numpy(zero_copy_only=False)
    dtype = array.type.to_pandas_dtype()
    values = _buffer(array, 1, dtype, len(array)) if len(array) else np.empty(0, dtype)
    if values.dtype.kind == "f" and dtype is not floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return values.astype(floats)
    return values if values.flags.writeable else values.copy()


def _split_pairs(pairs: pa.StructArray) -> tuple[pa.Array, pa.Array]:
    fields = dict(zip((field.name for field in pairs.type), pairs.flatten(), strict=True))
    for key, value in (("k", "v"), ("key", "value")):
        if fields.keys() == {key, value}:
            return fields[key], fields[value]
    raise BadEntry(0, f"a struct must have just the fields k (ids) and v (weights), not {', '.join(fields)}")


def _leaf(items: pa.Array, feature: VarLen, floats: type[np.floating]) -> Column:
    if pa.types.is_dictionary(items.type):
        _refuse_nulls(items, "string")
        indices = items.indices.to_numpy()
        if len(indices) and not 0 <= indices.min() <= indices.max() < len(items.dictionary):
            first = np.argmax((indices < 0) | (indices >= len(items.dictionary)))
            raise BadEntry(int(first), "damaged: a string is not in its dictionary; write or copy the file again")
        if feature.hash_type and is_text(items.type.value_type) and not items.dictionary.null_count:
            return hash_bytes(*_text(items.dictionary), feature.hash_type, feature.hash_bucket).take(indices)
        items = items.dictionary_decode()
    if pa.types.is_string_view(items.type):
        items = items.cast(pa.large_string())
    if not is_text(items.type):
        return _numbers(items, floats)
    _refuse_nulls(items, "string")
    if feature.hash_type:
        return hash_bytes(*_text(items), feature.hash_type, feature.hash_bucket)
    if not feature.trans_int8:
        return items.to_numpy(zero_copy_only=False)
    text, ends = _text(items)
    return Lists(np.require(text[ends[0] : ends[-1]].view(np.int8), requirements="W"), [ends - ends[0]])


def _text(strings: pa.Array) -> tuple[Bytes, Array]:
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8), _offsets(strings)


def _fixed(items: pa.Array, offsets: list[Array], default: tuple[float, ...], floats: type[np.floating]) -> Array:
    if len(offsets) > 1 or not _is_number(items.type):
        kind = "lists of " * len(offsets) + str(items.type)
        raise BadEntry(0, f"a fixed-length feature takes numbers or lists of them, not {kind}; use varlen_feature")
    values = _unchecked_numbers(items, floats)
    filler = _filler(default, values.dtype)
    if not offsets:
        if len(default) != 1:
            raise BadEntry(0, f"it holds single numbers where the default has {len(default)}")
        if items.null_count and values.dtype != bool:
            bits = f"i{values.itemsize}"
            _fill_nulls(values.view(bits), np.frombuffer(items.buffers()[0], np.uint8), items.offset, filler.view(bits))
        elif items.null_count:
            values = items.fill_null(bool(default[0])).to_numpy(zero_copy_only=False)
        return values.reshape(-1, 1)
    try:
        _refuse_nulls(items, "value")
    except BadEntry as fault:
        raise fault.within(offsets) from None
    sizes = np.diff(offsets[0])
    present = sizes == len(default)
    if present.all():
        return values.reshape(-1, len(default))
    if (wrong := np.flatnonzero(~present & (sizes > 0))).size:
        cause = (
            f"it has {sizes[wrong[0]]} values where the default has {len(default)}; use varlen_feature if that varies"
        )
        raise BadEntry(int(wrong[0]), cause)
    rows = np.tile(filler, (len(sizes), 1))
    rows[present] = values.reshape(-1, len(default))
    return rows


@cache
def _filler(default: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        filler = np.array(default).astype(dtype)
    if dtype.kind != "f" and filler.tolist() != list(default):
        raise BadEntry(0, f"the default {list(default)} does not fit the column's type, {dtype}")
    return filler


@kernel
def _fill_nulls(values: Array, valid: Bytes, first_bit: int, filler: Array) -> None:
    """Visits only the nulls, 56 to a load. Arrow's `fill_null` would take about as long as the decoding."""
    default, done = get(filler, 0), 0
    while done + 64 <= len(values):
        nulls = ~get_word(valid, first_bit + done >> 3) >> (first_bit & 7) & (1 << 56) - 1
        while nulls:
            put(values, done + trailing_zeros(nulls), default)
            nulls &= nulls - 1
        done += 56
    for i in range(done, len(values)):
        if not get(valid, first_bit + i >> 3) >> (first_bit + i & 7) & 1:
            put(values, i, default)
