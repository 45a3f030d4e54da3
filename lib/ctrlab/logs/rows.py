"""Any rows of a text file, parsed. The file is mapped, so threads and forked workers have no position to share."""

import itertools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ctrlab.errors import DataError
from ctrlab.logs.files import check_unchanged, fingerprint
from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.lines import copy_lines, line_ends, line_index, map_text
from ctrlab.logs.parser import CHUNK_BYTES, Block, Parser
from ctrlab.logs.tokens import Words

_ROWS_AT_ONCE = 1 << 14


class TextRows:
    """A file's rows by number. Each thread has a parser of its own."""

    def __init__(self, path: Path, layout: Layout, offsets: Words | None = None, dtype: DTypeLike = np.float32) -> None:
        """Without `offsets`, the rows are the filled lines below the header."""
        self.path = path
        self.layout = layout
        self.fingerprint = fingerprint(path)
        self._given_offsets = offsets
        self._dtype = dtype
        self._open()

    def _open(self) -> None:
        check_unchanged(self.path, self.fingerprint)
        offsets = self._given_offsets
        if offsets is None:
            offsets = line_index(self.path, rows_of=self.layout)
        self._offsets = np.asarray(offsets)
        self._text = map_text(self.path)
        self._local = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        """A pickled memory map would be a copy of the file."""
        return {name: value for name, value in vars(self).items() if name not in ("_offsets", "_text", "_local")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __len__(self) -> int:
        return len(self._offsets)

    def blocks(self, rows: Words) -> Iterator[tuple[slice, Block]]:
        """Each block with its place among `rows`, which the caller has checked."""
        check_unchanged(self.path, self.fingerprint)  # reading a map of a shortened file would kill the process
        if not hasattr(self._local, "parser"):
            self._local.parser = Parser(self.layout, dtype=self._dtype)
        done = 0
        for starts, ends in self._chunks(rows):
            for block in self._parse(self._local.parser, starts, ends):
                yield slice(done, done + block.rows), block
                done += block.rows

    def line(self, row: int) -> bytes:
        check_unchanged(self.path, self.fingerprint)
        starts, ends = self._spans(np.array([row]))
        return self._text[starts[0] : ends[0]].tobytes()

    def fault(self, row: int, cause: str) -> DataError:
        return self._fault(self._offsets[row], cause)

    def _chunks(self, rows: Words) -> Iterator[tuple[Words, Words]]:
        """The rows' starts and ends, in runs of about one chunk of the parser."""
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            starts, ends = self._spans(rows[first : first + _ROWS_AT_ONCE])
            chunk_numbers = np.cumsum(ends - starts + 1) // CHUNK_BYTES
            cuts = np.flatnonzero(np.diff(chunk_numbers)) + 1
            for start, stop in itertools.pairwise([0, *cuts.tolist(), len(starts)]):
                yield starts[start:stop], ends[start:stop]

    def _parse(self, parser: Parser, starts: Words, ends: Words) -> Iterator[Block]:
        size = int((ends - starts + 1).sum())
        copy_lines(self._text, starts, ends, parser.space(size))
        rows = 0
        for block in parser.blocks():
            if block.bad:
                raise self._fault(starts[block.bad[0].line - 1], block.bad[0].cause)
            yield block
            rows += block.rows
        if rows != len(starts):
            raise DataError(f"{self.path}: a blank line stands where a row should")

    def _spans(self, rows: Words) -> tuple[Words, Words]:
        starts = self._offsets.take(rows).astype(np.int64, copy=False)
        ends = line_ends(self._text, starts, self.layout.start)
        if ends.min() < 0:
            raise DataError(
                f"the line index does not fit {self.path}: no line starts at byte {starts[ends.argmin()]:,}"
            )
        return starts, np.minimum(ends, starts + MAX_LINE + 1)  # of a line too long, enough for the parser to refuse it

    def _fault(self, start: int, cause: str) -> DataError:
        """Rows leave out blank lines, so the line's number has to be counted."""
        above = self._text[:start]
        line = 1
        for at in range(0, start, CHUNK_BYTES):
            line += int(np.count_nonzero(above[at : at + CHUNK_BYTES] == ord("\n")))
        return DataError(f"{self.path}, line {line}: {cause}")
