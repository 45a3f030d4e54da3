"""One column's tokens and counts, as an Arrow file of one batch. Stores and the parts of a run both keep them so.

Mapping a file checks its structure, which costs the same at any size. Its strings' offsets may still point anywhere,
and compiled loops would follow them, so tokens that have been lying on a disk go through `TokenFile.checked`.
"""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrlab.logs.tokens import Words, string_array
from ctrlab.store.checksums import crc32
from ctrlab.store.manifest import damaged

RARE = ".rare"  # the kind of file that holds tokens without an id
_SCHEMA = pa.schema([("token", pa.large_string()), ("count", pa.int64())])


def column_file(folder: Path, column: int, kind: str = "") -> Path:
    """Files are named by position, since a column's name can be any text."""
    return folder / "vocab" / f"{column:03d}{kind}.arrow"


def recorded_crc(crcs: dict[str, int], file: Path) -> int | None:
    """A vocabulary file's entry among a manifest's checksums, of which a store of the first release has none."""
    return crcs.get(f"vocab/{file.name}")


class TokenFile:
    """Mapped, so it stays readable when a later `prepare` removes it. `crc` is None if the store has no checksums."""

    def __init__(self, path: Path, crc: int | None = None, length: int | None = None) -> None:
        """With `length`, the file is not looked into until it is needed, which spares unpacking a compressed one."""
        self.path = path
        self.crc = crc
        self._checked: tuple[pa.Array, Words] | None = None
        try:
            with pa.memory_map(str(path)) as source:
                self._bytes = source.read_buffer()
        except FileNotFoundError:
            raise damaged(path, "is missing") from None
        self._length = len(self._batch) if length is None else length

    @cached_property
    def _batch(self) -> pa.RecordBatch:
        try:
            batch = pa.ipc.open_file(self._bytes).get_batch(0)
            batch.validate()
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(self.path, f"is not a sound Arrow file ({error})") from None
        if not batch.schema.equals(_SCHEMA) or not all(map(_is_plain, batch.columns)):
            raise damaged(self.path, "does not hold tokens and counts")
        return batch

    def __len__(self) -> int:
        return self._length

    def unchecked(self) -> tuple[pa.Array, Words]:
        """Tokens and counts."""
        tokens, counts = self._batch.columns
        return tokens, np.frombuffer(counts.buffers()[1], np.int64, len(counts))

    def checked(self) -> tuple[pa.Array, Words]:
        """The same, after one pass over the file, which only the first call makes."""
        if self._checked is None:
            self._check()
            self._checked = self.unchecked()
        return self._checked

    def _check(self) -> None:
        if self.crc is None:
            try:
                self._batch.validate(full=True)
            except pa.ArrowException as error:
                raise damaged(self.path, f"has unsound tokens ({error})") from None
        elif crc32(self._bytes) != self.crc:
            raise damaged(self.path, "differs from its checksum")
        if len(self._batch) != self._length:
            raise damaged(self.path, f"does not have {self._length:,} ids")


class UncountedBuckets:
    """Stands for the file of a hashed column, which a saved encoder leaves out: it has no tokens, and only counts."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __len__(self) -> int:
        return self._size

    def checked(self) -> tuple[pa.Array, Words]:
        return blank_tokens(self._size)


def blank_tokens(size: int) -> tuple[pa.Array, Words]:
    """So many empty tokens, each with a count of 0."""
    return string_array(np.zeros(size + 1, np.int64), np.empty(0, np.uint8)), np.zeros(size, np.int64)


def _is_plain(column: pa.Array) -> bool:
    """Whether it has no nulls, and its offsets or values are aligned, as compiled loops assume."""
    words = column.buffers()[1]
    return not column.null_count and words is not None and words.address % 8 == 0


def read_tokens(file: Path) -> tuple[pa.Array, Words]:
    """Tokens and counts of a file that this run has written or checked."""
    return TokenFile(file).unchecked()


def write_tokens(file: Path, tokens: pa.Array, counts: Words, compression: str | None = None) -> None:
    batch = pa.RecordBatch.from_arrays([tokens, arrow_integers(counts)], schema=_SCHEMA)
    with pa.ipc.new_file(str(file), _SCHEMA, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_batch(batch)


def arrow_integers(values: Words) -> pa.Array:
    """What `pa.array` gives, without the import of pandas that it brings."""
    words = np.ascontiguousarray(values, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(words), [None, pa.py_buffer(words)])
