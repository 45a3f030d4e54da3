"""A store's vocabularies, one for each sparse column.

Id 0 is missing and id 1 is unknown or rare. The rest follow by falling count, ties in byte order. An extended
vocabulary appends its new ids in the same order, as a new *generation*, and never changes an old one.

Opening a vocabulary maps its files without reading them. A column is checked for damage when it is first used.
"""

import os
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.description import Description
from ctrlab.logs.keys import Keys
from ctrlab.logs.tokens import Bytes, Ids, TokenTable, Words, string_buffers
from ctrlab.store.manifest import Manifest, column_setting, damaged, description_of, open_current
from ctrlab.store.serving.saved import FORMAT as ENCODER_FORMAT
from ctrlab.store.serving.saved import holds_encoder, open_encoder
from ctrlab.store.token_files import TokenFile, UncountedBuckets, arrow_integers, column_file, recorded_crc
from ctrlab.util.files import PathLike, local_path, replacing
from ctrlab.util.native import get, kernel, put
from ctrlab.util.showing import Shown, Summary

MISSING = 0
UNKNOWN = 1
RESERVED = 2  # how many ids stand for no token
RESERVED_TOKENS = ["", "<unknown>"]

_SHOWN_IDS = 10
_COLUMNS_ABREAST = 5  # in the table that a notebook shows
_CRC_OF_BYTE = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])
_EXPORTED = pa.schema(
    {"column": pa.string(), "token": pa.large_string(), "id": pa.int32(), "table_id": pa.int64(), "count": pa.int64()}
)


def bucket_ids(tokens: pa.Array, buckets: int) -> Ids:
    """`2 + zlib.crc32(token) % buckets`, and 0 for the empty token."""
    return _bucket_ids(*string_buffers(tokens), _CRC_OF_BYTE, buckets)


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


def bin_ids(values: NDArray[np.float32], edges: ArrayLike) -> Ids:
    """2 plus the number of edges that a value has reached, and 0 for a missing one."""
    return _bin_ids(np.ascontiguousarray(values), np.asarray(edges, np.float32))


@kernel
def _bin_ids(values: NDArray[np.float32], edges: NDArray[np.float32]) -> Ids:
    """A binary search that takes each step for all the values at once, so that no comparison waits for another."""
    ids = np.zeros(len(values), np.int32)
    left = len(edges)
    while left:
        half = (left + 1) >> 1
        for i in range(len(values)):
            reached = get(ids, i)
            put(ids, i, reached + (half & -np.int64(get(edges, reached + half - 1) <= get(values, i))))
        left -= half
    for i in range(len(values)):
        put(ids, i, MISSING if np.isnan(get(values, i)) else RESERVED + get(ids, i))
    return ids


class Column(Shown):
    """The vocabulary of one sparse column."""

    def __init__(self, name: str, file: Path | None, buckets: int | None = None, crc: int | None = None) -> None:
        """A hashed column can do without a file."""
        self.name = name
        self.buckets = buckets
        self._path = file
        self._crc = crc
        length = RESERVED + buckets if buckets else None
        self._file = UncountedBuckets(length or RESERVED) if file is None else TokenFile(file, crc, length)
        self._table: TokenTable | None = None
        self._table_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.name, self._path, self.buckets, self._crc)

    def __len__(self) -> int:
        return len(self._file)

    def __repr__(self) -> str:
        return f"Column({self.name}: {len(self):,} ids)"

    def _summary(self) -> Summary:
        facts = {"name": self.name, "ids": len(self)}
        if self.buckets:
            return Summary(facts | {"buckets": self.buckets})
        first = range(min(len(self), _SHOWN_IDS))
        rows = zip(first, self.tokens[:_SHOWN_IDS].to_pylist(), self.counts[:_SHOWN_IDS].tolist(), strict=True)
        return Summary(facts, ("id", "token", "count"), list(rows))

    @property
    def tokens(self) -> pa.Array:
        """By id."""
        return self._file.checked()[0]

    @property
    def counts(self) -> Words:
        """By id, over training rows."""
        return self._file.checked()[1]

    def table(self) -> TokenTable:
        """A table with this column's ids, built on first use."""
        with self._table_lock:
            if self._table is None:
                self._table = self._build_table()
            return self._table

    def _build_table(self) -> TokenTable:
        table = TokenTable()
        table.reserve(len(self))
        # No UTF-8 token has the key -1, so it can hold id 1 and leave a real "<unknown>" an id of its own.
        table.add(Keys(np.array([-1])), np.empty(1, np.int32))
        table.add_strings(self.tokens[RESERVED:])
        if self._path and not self.buckets and table.size != len(self):
            raise damaged(self._path, "holds a token twice")
        return table

    def encode(self, tokens: Iterable[str | None] | pa.Array) -> Ids:
        """None and "" are missing, and a token without an id is unknown."""
        strings = self._as_strings(tokens)
        if self.buckets:
            return bucket_ids(strings, self.buckets)
        return self.table().find_strings(strings, UNKNOWN)

    def _as_strings(self, tokens: Iterable[str | None] | pa.Array) -> pa.Array:
        """One array of `large_string`, without nulls."""
        if isinstance(tokens, str):
            raise UsageError(f"encode takes a sequence of tokens: write [{tokens!r}]")
        try:
            strings = tokens if isinstance(tokens, pa.Array) else pa.array(tokens, pa.large_string(), from_pandas=True)
        except pa.ArrowException as error:
            raise UsageError(f"the tokens of {self.name} must be strings: {error}") from None
        if isinstance(strings, pa.ChunkedArray):
            strings = strings.combine_chunks()
        strings = strings.cast(pa.large_string())
        return strings.fill_null("") if strings.null_count else strings

    def decode(self, ids: ArrayLike) -> list[str]:
        if self.buckets:
            raise UsageError(f"{self.name} was hashed into buckets, so its tokens were not kept")
        numbers = np.asarray(ids).reshape(-1)
        if numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= len(self)):
            raise UsageError(f"the ids of {self.name} are integers from 0 to {len(self) - 1}")
        return self.tokens.take(arrow_integers(numbers)).to_pylist()


class UnknownColumnError(UsageError, KeyError):
    __str__ = UsageError.__str__  # KeyError's would put the message in quotes


class Vocab(Shown, Mapping[str, Column]):
    """The sparse columns by name, in the order of `Batch.sparse`. A list's name gives the vocabulary of its items."""

    def __init__(self, path: PathLike, manifest: Manifest | None = None) -> None:
        """`path` is the folder of a store, or of a saved encoder."""
        self.path = local_path(path).absolute()
        if manifest is not None:
            self._open(manifest)
        elif holds_encoder(self.path):
            open_encoder(self.path, self._open)
        else:
            open_current(self.path, self._open)

    def _open(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.is_encoder: bool = manifest.get("format") == ENCODER_FORMAT
        self.folder: Path = self.path / manifest["data"]
        self.facts: dict[str, Any] = manifest["vocab"]
        self.fingerprint: str = self.facts["fingerprint"]
        self.description = description_of(manifest)
        self.encoders: dict[Any, Any] = {}  # those made of it so far
        self._stored: dict[str, Column] = {}
        for position, name in enumerate(self.description.vocabularies):
            file = column_file(self.folder, position)
            buckets = column_setting(self.facts, name, "buckets")
            is_left_out = buckets and self.is_encoder
            column = Column(name, None if is_left_out else file, buckets, recorded_crc(manifest.get("crc32", {}), file))
            if len(column) != self.facts["generations"][-1][position]:
                raise damaged(file, "does not have as many tokens as the manifest says")
            self._stored[name] = column
        self._columns = {name: self._stored[name] for name in manifest["sparse"]}  # until `select` chooses others
        self._lists = {column.name: self._stored[column.vocab] for column in self.description.lists}

    @property
    def log_columns(self) -> list[str]:
        """All those of the first file that was prepared, whatever their roles."""
        manifest = self.manifest
        return list(manifest["columns"] if self.is_encoder else manifest["sources"][0]["layout"]["columns"])

    def select(self, names: Sequence[str]) -> "Vocab":
        """These of the store's columns, in this order. The fingerprint, the ids and the table ids stay the store's."""
        for name in names:
            if name not in self._stored:
                raise UnknownColumnError(f"the vocabulary has no column {name!r}: it has {', '.join(self._stored)}")
        selected = self._copy()
        selected._columns = {name: self._stored[name] for name in names}
        return selected

    def described_as(self, description: Description) -> "Vocab":
        """With the same features, and other labels, time, weight or kept columns. A pickle does not keep those."""
        described = self._copy()
        described.manifest = self.manifest | {"description": description.to_json()}
        described.description = description
        described.encoders = {}
        return described

    def _copy(self) -> "Vocab":
        other = object.__new__(Vocab)  # copy.copy would go through `__reduce__`, and open the files again
        vars(other).update(vars(self))
        return other

    def __getitem__(self, name: str) -> Column:
        if name in self._lists:
            return self._lists[name]
        if name not in self._columns:
            names = ", ".join([*self._columns, *self._lists])
            raise UnknownColumnError(f"the vocabulary has no column {name!r}: it has {names}")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Vocab({len(self)} columns, {sum(self.sizes):,} ids)"

    def _summary(self) -> Summary:
        cells = [cell for name, column in self.items() for cell in (name, len(column))]
        header = ["column", "ids"] * min(len(self), _COLUMNS_ABREAST)
        rows = [cells[first : first + len(header)] for first in range(0, len(cells), 2 * _COLUMNS_ABREAST)]
        return Summary({"columns": len(self), "ids": sum(self.sizes)}, header, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.fingerprint, list(self))

    @property
    def sizes(self) -> list[int]:
        return [len(column) for column in self.values()]

    def table_ids(self, sparse: ArrayLike) -> NDArray[np.int64]:
        """Ids `[n, columns]` as rows of one table for all the store's columns. These too survive an extension."""
        ids = np.asarray(sparse)
        if ids.ndim != 2 or ids.shape[1] != len(self) or (ids < 0).any() or (ids >= self.sizes).any():
            raise UsageError(f"table_ids takes ids of this vocabulary, with shape [n, {len(self)}]")
        return self._table_ids(ids, list(self))

    def _table_ids(self, ids: NDArray[Any], names: list[str]) -> NDArray[np.int64]:
        """The table holds the first generation column by column, then the second one's new ids likewise, and so on."""
        position_of = {name: position for position, name in enumerate(self._stored)}
        columns = [position_of[name] for name in names]
        table_ids = np.zeros(ids.shape, np.int64)
        sizes_before = np.zeros(len(position_of), np.int64)
        for sizes in np.array(self.facts["generations"], np.int64):
            added = sizes - sizes_before
            first_added = sizes_before.sum() + np.cumsum(added) - added  # the table id of each column's first new id
            shifts = first_added - sizes_before
            table_ids = np.where(ids >= sizes_before[columns], ids + shifts[columns], table_ids)
            sizes_before = sizes
        return table_ids

    def to_parquet(self, path: PathLike) -> None:
        """One table for serving, with `column`, `token`, `id`, `table_id` and `count`. An unknown token is null."""
        import pyarrow.parquet as pq

        columns = {**self, **{column.name: column for column in self._lists.values()}}
        with_tokens = {name: column for name, column in columns.items() if not column.buckets}
        if self.facts["buckets"] and not with_tokens:
            raise UsageError(f"hashed columns have no tokens: an id is 2 + crc32(token) % {self.facts['buckets']}")
        file = local_path(path)
        if file.is_dir():
            raise UsageError(f"{path} is a folder. Name a file, such as {file / 'vocab.parquet'}.")
        file.parent.mkdir(parents=True, exist_ok=True)
        reserved = pa.array(["", None], pa.large_string())
        with replacing(file) as draft, pq.ParquetWriter(draft, _EXPORTED) as writer:
            for name, column in with_tokens.items():
                ids = np.arange(len(column), dtype=np.int32)
                tokens = pa.concat_arrays([reserved, column.tokens[RESERVED:]])
                fields = [pa.repeat(name, len(ids)), tokens, ids, self._table_ids(ids, [name]), column.counts]
                writer.write_table(pa.table(fields, schema=_EXPORTED))


def as_vocab(vocab: Any) -> Vocab:
    """All the columns of a store, from it or its encoder, the folder of either, or any selection of its vocabulary."""
    found = getattr(vocab, "vocab", vocab)
    if isinstance(found, Vocab):
        stored = found.manifest["sparse"]
        return found if list(found) == stored else found.select(stored)
    if isinstance(found, str | os.PathLike):
        return Vocab(found)
    raise UsageError(f"vocab must be a store, its vocabulary or its folder, not {type(vocab).__name__}")


def _reopen(path: Path, fingerprint: str, names: list[str] | None = None) -> Vocab:
    vocab = Vocab(path)
    if vocab.fingerprint != fingerprint:
        raise DataError(f"the vocabulary in {path} was replaced while in use. Open it anew.")
    return vocab if names is None else vocab.select(names)
