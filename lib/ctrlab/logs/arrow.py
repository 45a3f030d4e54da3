"""An Arrow record batch as a block, read from its buffers. A token that is stored as a number is its decimal text."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.errors import DataError
from ctrlab.logs.keys import FLIPPED_BITS, MAX_TEXT, Bytes, Keys, Words, string_buffers, string_keys
from ctrlab.logs.layout import Layout
from ctrlab.logs.parser import BadRow, Block
from ctrlab.logs.plain import BadRowError, parse_label, parse_number, shown
from ctrlab.logs.scan_numbers import string_numbers
from ctrlab.util.native import get, kernel, put, read_only

Causes = dict[int, str]  # why each bad row is so, by its position

_INTEGERS = {pa.from_numpy_dtype(code): np.dtype(code) for code in "bBhHiIqQ"}
_NUMBERS = _INTEGERS | {pa.from_numpy_dtype(code): np.dtype(code) for code in "fd"}
_STRINGS = (pa.string(), pa.large_string())
_VIEWS = pa.string_view()


def to_block(batch: pa.RecordBatch, layout: Layout, source: object, lines_before: int = 0) -> Block:
    """The batch has the layout's numbers, then its tokens. `source` names it in messages."""
    columns = [column.cast(pa.large_string()) if column.type == _VIEWS else column for column in batch.columns]
    numbers = np.empty((len(layout.numbers), len(batch)), np.float32)
    causes = _convert_numbers(columns, layout, numbers)
    keys = []
    for name, column in zip(layout.sparse, columns[len(numbers) :], strict=True):
        try:
            its_keys, its_causes = tokens_of(column)
        except DataError as error:
            raise DataError(f"{source}, column {name}: {error}") from None
        keys.append(its_keys)
        for row, cause in its_causes.items():
            causes.setdefault(row, f"column {name}: {cause}")

    bad = [BadRow(lines_before + row + 1, cause, row_text(batch, row)) for row, cause in sorted(causes.items())]
    if bad:
        kept = np.delete(np.arange(len(batch)), list(causes))
        numbers = numbers.take(kept, axis=1)
        keys = [column.take(kept) for column in keys]
    return Block(numbers.shape[1], numbers, keys, lines_before + len(batch), bad=bad)


def row_text(batch: pa.RecordBatch, row: int) -> str:
    return str({name: as_python(column[row]) for name, column in zip(batch.schema.names, batch.columns, strict=True)})


def decoded(column: pa.Array) -> pa.Array:
    """The same values, as neither a dictionary nor views."""
    if pa.types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if column.type == _VIEWS else column


def as_text(column: pa.Array) -> pa.Array:
    """As `large_string`, with a whole float spelled as an integer."""
    if pa.types.is_floating(column.type):
        column = _whole_numbers_as_integers(column)
    return _uuids_as_text(column) if column.type == pa.uuid() else column.cast(pa.large_string())


def _uuids_as_text(column: pa.Array) -> pa.Array:
    """As a text file has them."""
    data = column.storage.buffers()[1][16 * column.offset : 16 * (column.offset + len(column))]
    digits = np.frombuffer(data.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    texts = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).copy().view("S36").ravel()
    return pa.array(texts, mask=_present(column.storage) == 0).cast(pa.large_string())


def tokens_of(column: pa.Array) -> tuple[Keys, Causes]:
    try:
        keys = _keys(column)
    except pa.ArrowException:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        remedy = "Name it in --lists, or leave" if hasattr(kind, "value_field") else "Leave"
        raise DataError(f"{kind} values are not tokens. {remedy} it out with --ignore.") from None
    return keys, {row: f"{shown(string)} is not UTF-8 text" for row, string in _not_utf8(column)}


def numbers_of(
    column: pa.Array, parse: Callable[[bytes, bool], float], decimal_comma: bool
) -> tuple[NDArray[np.float32], Causes]:
    """One column, of which `parse` settles what is in doubt."""
    numbers = np.empty(len(column), np.float32)
    is_label = parse is not parse_number
    with np.errstate(over="ignore", invalid="ignore"):
        _floats(column, is_label, numbers, decimal_comma)
    doubtful = (numbers != 0) & (numbers != 1) if parse is parse_label else np.isinf(numbers)
    causes = {}
    for row in np.flatnonzero(doubtful).tolist():
        try:
            numbers[row] = parse(as_field(as_python(column[row])).encode(), decimal_comma)
        except BadRowError as error:
            causes[row] = str(error)
    return numbers, causes


def as_python(value: pa.Scalar) -> object:
    """What Python cannot hold comes back as a text that is no number."""
    try:
        return value.as_py()
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")
    except (OverflowError, ValueError):  # such as the date `infinity`
        return f"a {value.type}"


def as_field(value: object) -> str:
    """A value as a text file would have it."""
    return "" if value is None else str(value)


def _convert_numbers(columns: list[pa.Array], layout: Layout, numbers: NDArray[np.float32]) -> dict[int, str]:
    """The plain parser settles what is in doubt. Returns the bad rows, each with its first cause."""
    with np.errstate(over="ignore", invalid="ignore"):
        for name, column, out in zip(layout.numbers, columns, numbers, strict=False):
            _floats(column, name == layout.label, out)
    doubtful = np.isinf(numbers)
    if layout.label is not None:
        doubtful[0] = (numbers[0] != 0) & (numbers[0] != 1)
    causes: dict[int, str] = {}
    for field in np.flatnonzero(doubtful).tolist():
        position, row = divmod(field, numbers.shape[1])
        name = layout.numbers[position]
        parse = parse_label if name == layout.label else parse_number
        try:
            numbers[position, row] = parse(as_field(as_python(columns[position][row])).encode())
        except BadRowError as error:
            causes.setdefault(row, f"column {name}: {error}")
    return causes


def _floats(column: pa.Array, is_label: bool, out: NDArray[np.float32], decimal_comma: bool = False) -> None:
    """Infinity stands for a value that is in doubt."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in _STRINGS:
        string_numbers(*string_buffers(column), is_label, decimal_comma, out)
    elif column.type in _NUMBERS:
        values = values_of(column)
        # Text is rounded to a float64 on its way, and so must a large integer be.
        out[:] = values.astype(np.float64, copy=False) if values.itemsize == 8 else values
    else:
        try:
            out[:] = values_of(column.cast(pa.float64(), safe=False))
        except pa.ArrowException:
            out[:] = np.inf
    if column.null_count:
        _fill_nulls(out, _present(column), np.float32(np.nan))


def _keys(column: pa.Array) -> Keys:
    if column.null_count == len(column):
        return Keys(np.zeros(len(column), np.int64))
    if column.type in _INTEGERS:
        return _integer_keys(column)
    if column.type in _STRINGS:
        words, text = string_keys(column)
        if text is not None and len(text) > MAX_TEXT:
            raise DataError(f"{len(column):,} tokens have over {MAX_TEXT >> 30} GiB. Leave it out with --ignore.")
        return _without_nulls(Keys.of_text(words, text), column)
    if pa.types.is_dictionary(column.type):
        return _without_nulls(_keys(column.dictionary).take(values_of(column.indices)), column)
    if pa.types.is_floating(column.type):
        return _keys(_whole_numbers_as_integers(column))
    return _keys(as_text(column))


def _not_utf8(column: pa.Array) -> Iterator[tuple[int, bytes]]:
    """Such strings, with their rows. Parquet forbids them, but not every writer checks, and nor does Arrow's reader."""
    strings = column.dictionary if pa.types.is_dictionary(column.type) else column
    if strings.type not in _STRINGS or _are_utf8(strings):
        return
    for row, string in enumerate(column.cast(pa.large_binary()).to_pylist()):
        if string and string.decode(errors="replace").encode() != string:
            yield row, string


def _are_utf8(strings: pa.Array) -> bool:
    offsets, data = string_buffers(strings)
    if data[offsets[0] : offsets[-1]].max(initial=0) < 128:
        return True
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _integer_keys(column: pa.Array) -> Keys:
    values = values_of(column).astype(np.int64, copy=False)
    words = np.empty(len(column), np.int64)
    if not _flip(read_only(values), _present(column), words):
        return _keys(column.cast(pa.large_string()))
    return Keys(words, integers=pa.uint64() if pa.types.is_uint64(column.type) else pa.int64())


def _whole_numbers_as_integers(column: pa.Array) -> pa.Array:
    """pandas stores integers as floats when some are missing. If not all are whole, the result is text."""
    import pyarrow.compute as pc

    column = pc.if_else(pc.is_nan(column), None, column)
    whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
    integers = column.cast(pa.int64(), safe=False)
    if not whole.false_count:
        return integers
    return pc.if_else(whole, integers.cast(pa.large_string()), column.cast(pa.large_string()))


def _without_nulls(keys: Keys, column: pa.Array) -> Keys:
    """A null is the empty token, whatever the buffers hold in its place."""
    if column.null_count:
        present = _present(column)
        _fill_nulls(keys.words, present, 0)
        if keys.long:
            _fill_nulls(keys.long.hashes, present, 0)
    return keys


def values_of(column: pa.Array) -> NDArray[Any]:
    """Uncopied, with anything at all in place of a null."""
    dtype = _NUMBERS[column.type]
    return np.frombuffer(column.buffers()[1] or b"", dtype, len(column), column.offset * dtype.itemsize)


def _present(column: pa.Array) -> Bytes:
    """For each value, 0 if it is null."""
    if not column.null_count:
        return np.ones(len(column), np.uint8)
    bits = column.buffers()[0]
    if bits is None:  # the type that has only nulls
        return np.zeros(len(column), np.uint8)
    first_byte, skipped = divmod(column.offset, 8)
    bytes_on = np.frombuffer(bits, np.uint8, offset=first_byte)
    return np.unpackbits(bytes_on, count=skipped + len(column), bitorder="little")[skipped:]


@kernel
def _flip(values: Words, present: Bytes, keys: Words) -> bool:
    """Write the keys of integers. False if the one integer that has no key is among them."""
    without_key = 0
    for i in range(len(keys)):
        key = get(values, i) ^ FLIPPED_BITS
        without_key |= (key == 0) & get(present, i)
        put(keys, i, key if get(present, i) else 0)
    return not without_key


@kernel
def _fill_nulls(values: NDArray[Any], present: Bytes, filler: Any) -> None:
    for i in range(len(values)):
        value = get(values, i)
        put(values, i, value if get(present, i) else filler)
