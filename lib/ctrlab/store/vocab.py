"""A store's vocabularies, one for each sparse column.

Id 0 is missing and id 1 is unknown or rare. The rest follow by falling count, ties in byte order. An extended
vocabulary appends its new ids in the same order, as a new *generation*, and never changes an old one.
"""

import os
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.tokens import Bytes, Ids, TokenTable, Words, string_buffers
from ctrlab.store.manifest import read_manifest
from ctrlab.util.native import get, kernel

MISSING, UNKNOWN, RESERVED = 0, 1, 2
RESERVED_TOKENS = ["", "<unknown>"]


def read_tokens(file: Path) -> tuple[pa.Array, Words]:
    """Tokens and counts, mapped from an Arrow file."""
    try:
        with pa.memory_map(str(file)) as source:
            tokens, counts = pa.ipc.open_file(source).get_batch(0).columns
    except pa.ArrowInvalid as error:
        raise DataError(f"{file} is damaged ({error}). Run `ctrlab prepare` on the log again.") from None
    return tokens, np.frombuffer(counts.buffers()[1], np.int64, len(counts))


def write_tokens(file: Path, tokens: pa.Array, counts: Words) -> None:
    batch = pa.RecordBatch.from_arrays([tokens, arrow_integers(counts)], ["token", "count"])
    with pa.ipc.new_file(str(file), batch.schema) as writer:
        writer.write_batch(batch)


def arrow_integers(values: Words) -> pa.Array:
    """What `pa.array` gives, without the import of pandas that it brings."""
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(np.ascontiguousarray(values, np.int64))])


def column_file(folder: Path, column: int, kind: str = "") -> Path:
    """Files are named by position, since a column's name can be any text."""
    return folder / "vocab" / f"{column:03d}{kind}.arrow"


def bucket_ids(tokens: pa.Array, buckets: int) -> Ids:
    """`2 + zlib.crc32(token) % buckets`, and 0 for the empty token."""
    return _bucket_ids(*string_buffers(tokens), _CRC_OF_BYTE, buckets)


_CRC_OF_BYTE = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])


@kernel
def _bucket_ids(offsets: Words, data: Bytes, crc_of_byte: Words, buckets: int) -> Ids:
    ids = np.zeros(len(offsets) - 1, np.int32)
    for i in range(len(ids)):
        crc = 0xFFFFFFFF
        for at in range(offsets[i], offsets[i + 1]):
            crc = get(crc_of_byte, (crc ^ get(data, at)) & 0xFF) ^ (crc >> 8)
        if offsets[i + 1] > offsets[i]:
            ids[i] = RESERVED + (crc ^ 0xFFFFFFFF) % buckets
    return ids


class Column:
    """`tokens` (an Arrow array) and `counts` are indexed by id. Counts are over training rows."""

    def __init__(self, name: str, file: Path, buckets: int | None = None) -> None:
        self.name, self.buckets, self._file = name, buckets, file
        self.tokens, self.counts = read_tokens(file)
        self._table: TokenTable | None = None
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.name, self._file, self.buckets)

    def __len__(self) -> int:
        return len(self.counts)

    def __repr__(self) -> str:
        return f"Column({self.name}: {len(self):,} ids)"

    def table(self) -> TokenTable:
        """A table with this column's ids, built on first use."""
        with self._building:
            if self._table is None:
                table = TokenTable()
                table.reserve(len(self))
                # No UTF-8 token has the key -1, so it can hold id 1 and leave a real "<unknown>" an id of its own.
                table.add(np.array([-1]), None, np.empty(1, np.int32))
                table.add_strings(self.tokens[RESERVED:])
                self._table = table
            return self._table

    def encode(self, tokens: Iterable[str | None] | pa.Array) -> Ids:
        """None and "" are missing, and a token without an id is unknown."""
        if isinstance(tokens, str):
            raise UsageError(f"encode takes a sequence of tokens: write [{tokens!r}]")
        try:
            strings = tokens if isinstance(tokens, pa.Array) else pa.array(tokens, pa.large_string(), from_pandas=True)
        except pa.ArrowException as error:
            raise UsageError(f"the tokens of {self.name} must be strings: {error}") from None
        strings = strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings
        strings = strings.cast(pa.large_string())
        strings = strings.fill_null("") if strings.null_count else strings
        return bucket_ids(strings, self.buckets) if self.buckets else self.table().find_strings(strings, UNKNOWN)

    def decode(self, ids: ArrayLike) -> list[str]:
        if self.buckets:
            raise UsageError(f"{self.name} was hashed into buckets, so its tokens were not kept")
        numbers = np.asarray(ids).reshape(-1)
        if numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= len(self)):
            raise UsageError(f"the ids of {self.name} are integers from 0 to {len(self) - 1}")
        return self.tokens.take(arrow_integers(numbers)).to_pylist()


class UnknownColumnError(UsageError, KeyError):
    __str__ = UsageError.__str__


class Vocab(Mapping[str, Column]):
    """Columns by name, in the order of `Batch.sparse`."""

    def __init__(self, path: str | os.PathLike[str], manifest: dict[str, Any] | None = None) -> None:
        """`path` is the folder of a store."""
        self.path = Path(path).expanduser().absolute()
        manifest = manifest or read_manifest(self.path)
        self.folder: Path = self.path / manifest["data"]
        self.facts: dict[str, Any] = manifest["vocab"]
        self.fingerprint: str = self.facts["fingerprint"]
        self._columns = {
            name: Column(name, column_file(self.folder, position), self.facts["buckets"])
            for position, name in enumerate(manifest["sparse"])
        }

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            raise UnknownColumnError(f"the vocabulary has no column {name!r}: it has {', '.join(self._columns)}")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Vocab({len(self)} columns, {sum(self.sizes):,} ids)"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.fingerprint)

    @property
    def sizes(self) -> list[int]:
        return [len(column) for column in self.values()]

    def table_ids(self, sparse: ArrayLike) -> NDArray[np.int64]:
        """Ids `[n, columns]` as rows of one table of `sum(sizes)` rows. These too survive an extension."""
        ids = np.asarray(sparse)
        if ids.ndim != 2 or ids.shape[1] != len(self) or (ids < 0).any() or (ids >= self.sizes).any():
            raise UsageError(f"table_ids takes ids of this vocabulary, with shape [n, {len(self)}]")
        return self._in_table(ids, slice(None))

    def _in_table(self, ids: NDArray[Any], columns: int | slice) -> NDArray[np.int64]:
        # The table holds the first generation column by column, then the second one's new ids likewise, and so on.
        rows, before = np.zeros(ids.shape, np.int64), np.zeros(len(self), np.int64)
        for sizes in np.array(self.facts["generations"], np.int64):
            added = sizes - before
            shifts = before.sum() + np.cumsum(added) - added - before
            rows, before = np.where(ids >= before[columns], ids + shifts[columns], rows), sizes
        return rows

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """One table for serving, with `column`, `token`, `id`, `table_id` and `count`. An unknown token is null."""
        import pyarrow.parquet as pq

        if self.facts["buckets"]:
            raise UsageError(f"hashed columns have no tokens: an id is 2 + crc32(token) % {self.facts['buckets']}")
        types = [pa.string(), pa.large_string(), pa.int32(), pa.int64(), pa.int64()]
        schema = pa.schema(zip(["column", "token", "id", "table_id", "count"], types, strict=True))
        draft = Path(f"{path}.partial")
        with pq.ParquetWriter(draft, schema) as writer:
            for position, column in enumerate(self.values()):
                ids = np.arange(len(column), dtype=np.int32)
                tokens = pa.concat_arrays([pa.array(["", None], pa.large_string()), column.tokens[RESERVED:]])
                fields = [pa.repeat(column.name, len(ids)), tokens, ids, self._in_table(ids, position), column.counts]
                writer.write_table(pa.table(fields, schema=schema))
        draft.replace(path)


def as_vocab(vocab: Any) -> Vocab:
    """From a vocabulary, a store, or a store's folder."""
    found = getattr(vocab, "vocab", vocab)
    if not isinstance(found, Vocab | str | os.PathLike):
        raise UsageError(f"vocab must be a store, its vocabulary or its folder, not {type(vocab).__name__}")
    return found if isinstance(found, Vocab) else Vocab(found)


def _reopen(path: Path, fingerprint: str) -> Vocab:
    vocab = Vocab(path)
    if vocab.fingerprint != fingerprint:
        raise DataError(f"the vocabulary in {path} was replaced while in use. Open it anew.")
    return vocab
