"""Parquet and ORC files as tables. Opening one reads only its footer, and keeps only its schema and row counts."""

import hashlib
import io
import math
import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ctrlab.errors import DataError, DataWarning
from ctrlab.features.dataset import FeatureDataset
from ctrlab.features.tables import Columns, Rows, Slice, Table
from ctrlab.logs.files import find_files, folder_columns

PIECE_BYTES = 32 << 20  # of decoded values: a larger row group is read in pieces, which bounds the memory
_SAMPLES = 8
_SAMPLE_BYTES = 1 << 14
_DICTIONARY_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}


class ParquetDataset(FeatureDataset):
    """`add_path` takes a file, a pattern, or a folder to search for `*.parquet`."""

    def _open(self, path: str) -> Sequence[Table]:
        return [ParquetTable(file) for file in _expand(path, ".parquet", self._tables)]


class OrcDataset(FeatureDataset):
    """`add_path` takes a file, a pattern, or a folder to search for `*.orc`."""

    def _open(self, path: str) -> Sequence[Table]:
        return [OrcTable(file) for file in _expand(path, ".orc", self._tables)]


def _expand(path: str, suffix: str, added: Sequence[Table]) -> list[Path]:
    files = find_files(path, suffix)
    known = {table.real_path for table in added if isinstance(table, _File)}
    for file in files:
        if os.path.realpath(file) in known:
            warnings.warn(f"{file} was added before, so its rows come twice in a pass", DataWarning, stacklevel=4)
            break
    return files


class _File:
    """What tells a file from another, and from itself after a change. Neither digest changes when it is moved."""

    schema: pa.Schema
    # A table that release 0.1.0 pickled has only its identity.
    contents: str | None = None
    real_path: str | None = None
    _modified: int | None = None

    def _identify(self, path: Path) -> None:
        self.name = os.path.abspath(path)
        self.real_path = os.path.realpath(path)
        self._modified = os.stat(path).st_mtime_ns
        self.identity = _identity(self.name)
        self.contents = _contents(self.name)

    @cached_property
    def folders(self) -> dict[str, str]:
        return {key: value for key, value in folder_columns(Path(self.name)).items() if key not in self.schema.names}

    def _stored(self, columns: Columns) -> list[str]:
        return [column for column in columns if column not in self.folders]

    def _require_unchanged(self) -> None:
        is_same = os.path.exists(self.name) and _identity(self.name) == self.identity
        if is_same and self.contents and os.stat(self.name).st_mtime_ns != self._modified:
            is_same = _contents(self.name) == self.contents
        if not is_same:
            raise DataError(f"{self.name}: the file was changed or removed after it was added; make the dataset again")


def _identity(path: str) -> str:
    """The size and a checksum of the last bytes, which may hold no more than the schema. Saved states depend on it."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 4096))
        return f"{size}:{zlib.crc32(file.read())}"


def _contents(path: str) -> str:
    """A digest of samples from all through the file, and of Parquet's whole footer, which has each group's ranges."""
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        for sample in range(_SAMPLES):
            file.seek(size * sample // _SAMPLES)
            hashed.update(file.read(_SAMPLE_BYTES))
        file.seek(max(0, size - 8))
        ending = file.read()
        footer_bytes = int.from_bytes(ending[:4], "little") if ending.endswith(b"PAR1") else 0
        file.seek(max(0, size - footer_bytes - _SAMPLE_BYTES))
        hashed.update(file.read())
    return hashed.hexdigest()[:16]


def _unreadable(path: str, kind: str, error: Exception) -> DataError:
    cause = " ".join(str(error).split())
    return DataError(f"{path}: no row or column can be read, as it is damaged, half-written or not {kind} ({cause})")


@lru_cache(maxsize=8)
def _footer(path: str, contents: str | None) -> pq.FileMetaData:
    """`contents` keeps the cache from answering for a file that has been replaced."""
    return pq.read_metadata(path)


class ParquetTable(_File):
    def __init__(self, path: Path) -> None:
        try:
            self._identify(path)
            footer = _footer(self.name, self.contents)
            self.schema = footer.schema.to_arrow_schema().remove_metadata()
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise _unreadable(self.name, "Parquet", error) from None
        self._require_unchanged()  # a lake's file may have been finished since it was identified
        self.segments = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]

    def piece_rows(self, segment: int, columns: Columns) -> int:
        self._require_unchanged()
        size, _ = _survey(self.name, self.contents, segment, tuple(columns))
        pieces = size // PIECE_BYTES + 1
        return math.ceil(self.segments[segment] / pieces)

    def read(self, part: Slice, columns: Columns, rows: int, threaded: bool) -> Iterator[Rows]:
        _, repetitive = _survey(self.name, self.contents, part.segment, tuple(columns))
        with pa.OSFile(self.name) as source:
            file = pq.ParquetFile(
                source,
                metadata=_footer(self.name, self.contents),
                read_dictionary=repetitive,
                pre_buffer=False,
                buffer_size=1 << 18,
                page_checksum_verification=True,
            )
            first = part.segment_start
            for batch in file.iter_batches(rows, [part.segment], self._stored(columns), use_threads=threaded):
                yield first, batch
                first += len(batch)


@lru_cache(maxsize=64)
def _survey(path: str, contents: str | None, segment: int, columns: tuple[str, ...]) -> tuple[int, list[str]]:
    """About how many bytes a row group's columns decode to, and which of their strings to read as dictionaries."""
    footer = _footer(path, contents)
    group = footer.row_group(segment)
    prefixes = tuple(f"{name}." for name in columns)
    size = 0
    repetitive = []
    for number in range(min(group.num_columns, footer.num_columns)):
        leaf = footer.schema.column(number).path
        if not f"{leaf}.".startswith(prefixes):
            continue
        chunk = group.column(number)
        size += max(chunk.total_uncompressed_size, 8 * chunk.num_values)
        # Strings that take under 3 bytes each are nearly all in the dictionary, and it is quicker to hash that.
        is_short = chunk.total_uncompressed_size < 3 * chunk.num_values
        if chunk.physical_type == "BYTE_ARRAY" and is_short and _DICTIONARY_ENCODINGS.issuperset(chunk.encodings):
            repetitive.append(leaf)
    return size, repetitive


class OrcTable(_File):
    def __init__(self, path: Path) -> None:
        from pyarrow import orc  # some builds of pyarrow have none

        try:
            self._identify(path)
            file = orc.ORCFile(self.name)
            self.schema = file.schema.remove_metadata()
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise _unreadable(self.name, "ORC", error) from None
        # pyarrow has no call for the rows of a stripe. They are FileTail.footer.stripes[].numberOfRows.
        (footer,) = _protobuf_field(file.reader.serialized_file_tail(), 2)
        self.segments = [sum(_protobuf_field(stripe, 5)) for stripe in _protobuf_field(footer, 3)]

    def piece_rows(self, segment: int, columns: Columns) -> int:
        return self.segments[segment]

    def read(self, part: Slice, columns: Columns, rows: int, threaded: bool) -> Iterator[Rows]:
        from pyarrow import orc

        self._require_unchanged()
        stored = self._stored(columns) or self.schema.names[:1]  # without a column, a stripe would have no rows
        yield part.segment_start, orc.ORCFile(self.name).read_stripe(part.segment, stored)


def _protobuf_field(message: bytes, number: int) -> list[Any]:
    """Every value of one field, in a message of integers and nested messages."""
    stream = io.BytesIO(message)
    found = []

    def integer() -> int:
        """Seven bits a byte, lowest first. The top bit says that another byte follows."""
        value = shift = 0
        while True:
            (byte,) = stream.read(1)
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while stream.tell() < len(message):
        field, wire_type = divmod(integer(), 8)
        value = stream.read(integer()) if wire_type == 2 else integer()
        if field == number:
            found.append(value)
    return found
