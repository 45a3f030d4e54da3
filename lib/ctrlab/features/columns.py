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
        self.entry = entry
        self.cause = cause

    def within(self, offsets: Sequence[Array]) -> "BadEntry":
        """The same fault, placed among the outermost of the lists that hold it."""
        entry = self.entry
        for level in reversed(offsets):
            if entry >= level[-1]:  # no list holds it, so it is the type that is at fault
                return BadEntry(0, self.cause)
            entry = int(np.searchsorted(level, entry, side="right")) - 1
        return BadEntry(entry, self.cause)


@dataclass(slots=True)
class Lists:
    values: Array
    offsets: list[Array]
    weights: Array | None = None  # one for each value

    def __getitem__(self, rows: slice) -> "Lists":
        start, stop = rows.start, rows.stop
        offsets = []
        for level in self.offsets:
            offsets.append(level[start : stop + 1] - level[start])
            start, stop = level[start], level[stop]
        weights = None if self.weights is None else self.weights[start:stop]
        return Lists(self.values[start:stop], offsets, weights)


Column = Array | Lists


def join(columns: Sequence[Any]) -> Column:
    """The rows of columns of one kind, in new arrays."""
    if not isinstance(columns[0], Lists):
        return np.concatenate(columns)
    offsets = []
    for levels in zip(*(column.offsets for column in columns), strict=True):
        ends = np.cumsum(np.concatenate([[0], *map(np.diff, levels)]))
        if ends[-1] < 2**31:  # else int32 offsets would wrap, and they stay int64
            ends = ends.astype(np.result_type(*levels))
        offsets.append(ends)
    weights = None if columns[0].weights is None else np.concatenate([column.weights for column in columns])
    return Lists(np.concatenate([column.values for column in columns]), offsets, weights)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _innermost_type(kind: pa.DataType) -> pa.DataType:
    """What a column of this type holds, under its lists and dictionaries. Of weighted pairs, the keys."""
    while is_list(kind) or pa.types.is_dictionary(kind):
        kind = kind.key_type if pa.types.is_map(kind) else kind.value_type
    if pa.types.is_struct(kind):
        return _innermost_type(next(field.type for field in kind if field.name in ("k", "key")))
    return kind


def idle_options(feature: Feature, kind: pa.DataType) -> str | None:
    """A sentence on the options of a feature that do nothing to a column of this type, if there are any."""
    if isinstance(feature, FixedLen):
        return None
    values = _innermost_type(kind)
    if _is_number(values) and feature.hash_type:
        return (
            f"hash_type and hash_bucket have no effect on {values}, as only strings are hashed. The values come as "
            "stored, and may lie beyond an embedding table: take them modulo its size, or store them as strings"
        )
    if _is_number(values) and feature.trans_int8:
        return f"trans_int8 has no effect on {values}, as only strings are read as bytes"
    if feature.hash_type and feature.trans_int8:
        return "trans_int8 has no effect beside a hash_type: the strings come as hashes"
    return None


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
    if not offsets and _is_number(items.type):
        _refuse_nulls(items, "value", "fixedlen_feature gives nulls a default")
    try:
        weights = None
        if pa.types.is_struct(items.type) and offsets:
            items, stored_weights = _split_pairs(items)
            weights = _numbers(stored_weights, floats, "weight")
        leaf = _innermost(items, feature, floats)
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
    if not len(array):
        return np.zeros(1, width)  # Arrow may omit this one offset
    return _buffer(array, 1, width, len(array) + 1)


def _refuse_nulls(array: pa.Array, what: str, remedy: str = "fill it or leave it out when writing the table") -> None:
    if array.null_count:
        first = pc.index(array.is_null(), True).as_py()
        raise BadEntry(first, f"a {what} is null; {remedy}")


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


def _innermost(items: pa.Array, feature: VarLen, floats: type[np.floating]) -> Column:
    """What the innermost lists hold. A null string that is hashed or read as bytes counts as the empty string."""
    wants_text = bool(feature.hash_type or feature.trans_int8)
    if pa.types.is_dictionary(items.type):
        _check_indices(items)
        if feature.hash_type and is_text(items.type.value_type):
            return _hash_dictionary(items, feature.hash_type, feature.hash_bucket)
        items = items.dictionary_decode()
    if pa.types.is_string_view(items.type):
        items = items.cast(pa.large_string())
    if pa.types.is_null(items.type) and wants_text:  # as pandas writes strings that are all missing
        items = items.cast(pa.string())
    if not is_text(items.type):
        return _numbers(items, floats)
    if not wants_text:
        _refuse_nulls(items, "string", "with hash_type or trans_int8 it is read as the empty string")
        return items.to_numpy(zero_copy_only=False)
    text, offsets = _text(items)
    if feature.hash_type:
        return hash_bytes(text, offsets, feature.hash_type, feature.hash_bucket)
    own_bytes = text[offsets[0] : offsets[-1]].view(np.int8)
    return Lists(np.require(own_bytes, requirements="W"), [offsets - offsets[0]])


def _check_indices(strings: pa.DictionaryArray) -> None:
    """pyarrow does not check a Parquet file's indices, and a damaged one would read outside the dictionary."""
    size = len(strings.dictionary)
    indices = strings.indices.drop_null().to_numpy() if strings.indices.null_count else strings.indices.to_numpy()
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        with_nan = strings.indices.to_numpy(zero_copy_only=False)
        first = np.argmax((with_nan < 0) | (with_nan >= size))
        raise BadEntry(int(first), "damaged: a string is not in its dictionary; write or copy the file again")


def _hash_dictionary(strings: pa.DictionaryArray, hash_type: str, hash_bucket: int) -> Array:
    """Each distinct string is hashed once."""
    text, offsets = _text(strings.dictionary)
    indices = strings.indices
    if indices.null_count:
        offsets = np.append(offsets, offsets[-1])  # one more entry, the empty string
        indices = indices.cast(pa.int64()).fill_null(len(strings.dictionary))
    return hash_bytes(text, offsets, hash_type, hash_bucket).take(indices.to_numpy())


def _text(strings: pa.Array) -> tuple[Bytes, Array]:
    """The bytes and offsets of strings, in which a null is empty."""
    if strings.null_count:
        strings = strings.fill_null("")  # Arrow lets a null keep any bytes
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8), _offsets(strings)


def _fixed(items: pa.Array, offsets: list[Array], default: tuple[float, ...], floats: type[np.floating]) -> Array:
    """An array of one row for each entry, as wide as the default."""
    if len(offsets) > 1 or not _is_number(items.type):
        kind = "lists of " * len(offsets) + str(items.type)
        raise BadEntry(0, f"a fixed-length feature takes numbers or lists of them, not {kind}; use varlen_feature")
    values = _unchecked_numbers(items, floats)
    filler = _filler(default, values.dtype)
    if offsets:
        return _fixed_from_lists(items, values, offsets[0], filler)
    return _fixed_from_numbers(items, values, filler)


def _fixed_from_numbers(items: pa.Array, values: Array, filler: Array) -> Array:
    if len(filler) != 1:
        raise BadEntry(0, f"it holds single numbers where the default has {len(filler)}")
    if items.null_count and values.dtype == bool:
        values = items.fill_null(bool(filler[0])).to_numpy(zero_copy_only=False)
    elif items.null_count:
        bits = f"i{values.itemsize}"  # as integers, so that one kernel serves every type of a width
        validity = np.frombuffer(items.buffers()[0], np.uint8)
        _fill_nulls(values.view(bits), validity, items.offset, filler.view(bits))
    return values.reshape(-1, 1)


def _fixed_from_lists(items: pa.Array, values: Array, offsets: Array, filler: Array) -> Array:
    try:
        _refuse_nulls(items, "value")
    except BadEntry as fault:
        raise fault.within([offsets]) from None
    width = len(filler)
    sizes = np.diff(offsets)
    is_full = sizes == width
    if is_full.all():
        return values.reshape(-1, width)
    wrong = np.flatnonzero(~is_full & (sizes > 0))
    if wrong.size:
        row = int(wrong[0])
        cause = f"it has {sizes[row]} values where the default has {width}; use varlen_feature if that varies"
        raise BadEntry(row, cause)
    rows = np.tile(filler, (len(sizes), 1))
    rows[is_full] = values.reshape(-1, width)
    return rows


@cache
def _filler(default: tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        filler = np.array(default).astype(dtype)
    if dtype.kind != "f" and filler.tolist() != list(default):
        raise BadEntry(0, f"the default {list(default)} does not fit the column's type, {dtype}")
    return filler


@kernel
def _fill_nulls(values: Array, validity: Bytes, first_bit: int, filler: Array) -> None:
    """Visits only the nulls. Arrow's `fill_null` would take about as long as the decoding.

    A load of 64 bits serves 56 values, since the first of them may lie up to 7 bits into its byte.
    """
    default = get(filler, 0)
    done = 0
    while done + 64 <= len(values):
        word = get_word(validity, (first_bit + done) >> 3)
        nulls = (~word >> (first_bit & 7)) & ((1 << 56) - 1)
        while nulls:
            put(values, done + trailing_zeros(nulls), default)
            nulls &= nulls - 1  # clears the lowest bit
        done += 56
    for i in range(done, len(values)):
        bit = first_bit + i
        is_valid = (get(validity, bit >> 3) >> (bit & 7)) & 1
        if not is_valid:
            put(values, i, default)
