"""A part's folder while threads are writing it. `parts` describes what it holds."""

import itertools
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ctrlab.logs.tokens import Bytes, Ids, TokenTable, at_least
from ctrlab.preparing import planes
from ctrlab.preparing.parts import Place, rows_file, write_at
from ctrlab.store.checksums import crc32, file_crc
from ctrlab.store.token_files import column_file, write_tokens

_SMALL_WRITE = 1 << 18  # bytes; larger writes would take the page cache's huge pages, which the store needs more


class BlockFile:
    """One thread's blocks, and its buffers for them."""

    def __init__(self, file: int, thread: int) -> None:
        self.crc = 0
        self._file = file
        self._thread = thread
        self._end = 0
        self._values = np.empty(0, np.int32)
        self._packed = np.empty(0, np.uint8)

    def space(self, width: int, rows: int) -> Ids:
        self._values = at_least(self._values, width * rows)
        return self._values[: width * rows].reshape(width, rows)

    def append(self, columns: Ids) -> Place:
        self._packed = at_least(self._packed, planes.room_for(*columns.shape))
        size = planes.pack(columns, self._packed)
        return self.append_bytes(self._packed[:size])

    def append_bytes(self, data: Bytes) -> Place:
        offset = self._end
        self._end += len(data)
        self.crc = crc32(data.data, self.crc)
        write_at(self._file, data, offset, _SMALL_WRITE)
        return self._thread, offset, len(data)


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.crcs: dict[Path, int] = {}
        self._thread_numbers = itertools.count()

    @contextmanager
    def block_file(self) -> Iterator[BlockFile]:
        """For one thread alone."""
        thread = next(self._thread_numbers)
        path = rows_file(self.folder, thread)
        with open(path, "wb", buffering=0) as opened:
            file = BlockFile(opened.fileno(), thread)
            yield file
        self.crcs[path] = file.crc

    def save_tokens(self, column: int, table: TokenTable) -> None:
        file = column_file(self.folder, column)
        write_tokens(file, *table.contents())
        self.crcs[file] = file_crc(file)


@contextmanager
def new_draft(work: Path) -> Iterator[Draft]:
    """Its folder is removed at the end, unless it has been renamed."""
    folder = work / f"draft-{uuid.uuid4().hex}"
    folder.mkdir()  # on a cluster, this fails if the run that asked for the part is over
    try:
        (folder / "vocab").mkdir()
        yield Draft(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
