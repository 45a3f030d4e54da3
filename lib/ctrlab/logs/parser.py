"""Text to columns. The compiled loops take every line they are sure of, and the plain parser settles the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.plain import BadRowError, parse_line
from ctrlab.logs.scan import MARGIN, NOT_ASCII, PADDED, UNSURE, scan
from ctrlab.logs.tokens import LENGTH_SHIFT, OFFSET_SHIFT, Bytes, Words
from ctrlab.util.native import read_only

CHUNK_BYTES = 1 << 22
_BLOCK_FIELDS = 3 << 18


class BadRow(NamedTuple):
    line: int  # from 1, within the chunk
    cause: str
    text: str


@dataclass
class Block:
    """Some rows, column by column."""

    rows: int
    numbers: NDArray[Any]  # [label and dense columns, rows]
    keys: list[Words]  # for each sparse column, as `TokenTable` takes them
    texts: list[Bytes | None]
    lines: int  # of the chunk so far, blank and bad ones too
    padded: int = 0
    bad: list[BadRow] = field(default_factory=list)


class Parser:
    """One thread's buffers. Fill them with `read` or through `space`; a block lasts until the next is made."""

    def __init__(self, layout: Layout, on_bad_row: str = "error", dtype: DTypeLike = np.float32) -> None:
        self.layout, self._pad, self._skip = layout, on_bad_row == "pad", on_bad_row == "skip"
        width, labelled = len(layout.columns), layout.label is not None
        self._dialect = (ord(layout.delimiter), width, labelled, layout.quoted, layout.spaced, self._pad)
        self._blank = np.isin(np.arange(256), list(layout.blank))
        self._fields = np.array(layout.positions(layout.numbers), int), np.array(layout.positions(layout.sparse), int)
        room = _BLOCK_FIELDS // width | 16  # no multiple of a page, or the columns would share cache sets
        self._numbers = np.empty((len(layout.numbers), room), dtype)
        self._keys = np.empty((len(layout.sparse), room), np.int64)
        self._places, self._flags = np.empty((room, 3), np.int32), np.empty(room, np.uint8)
        self._text, self._size = np.empty(0, np.uint8), 0

    def space(self, size: int) -> Bytes:
        """Where to put the next `size` bytes of whole lines. What is there stays."""
        if 2 * size + 3 * MARGIN > len(self._text):
            old, self._text = self._text, np.zeros(2 * size + 3 * MARGIN + (1 << 16), np.uint8)
            self._text[: len(old)] = old
        self._size = size
        return self._text[MARGIN : MARGIN + size]

    def read(self, file: BufferedReader, most: int | None = None) -> int:
        """Take the next chunk of whole lines, of which `most` bytes remain. Returns its size, which is 0 at the end."""
        size = file.readinto(self.space(CHUNK_BYTES if most is None else min(most, CHUNK_BYTES)).data)
        rest = file.readline(MAX_LINE + 1) if size and self._text[MARGIN + size - 1] != ord("\n") else b""
        self.space(size + len(rest))[size:] = np.frombuffer(rest, np.uint8)
        return self._size

    def blocks(self) -> Iterator[Block]:
        """Unless bad rows are to be skipped, a block names only its first, and then its rows mean nothing."""
        position, stop, line = MARGIN, MARGIN + self._size, 0
        if self._size and self._text[stop - 1] != ord("\n"):
            self._text[stop], stop = ord("\n"), stop + 1
        while position < stop:
            has_long = np.zeros(len(self._keys), np.bool_)
            outputs: Any = self._numbers, self._keys, has_long, self._places, self._flags
            span = position, stop, stop, line
            rows, position, line = scan(self._text, span, self._dialect, self._blank, *self._fields, *outputs)
            bad, padded = [], 0
            kept: Any = slice(rows)
            if self._flags[:rows].any():
                bad = self._settle(rows, stop, has_long)
                kept = ~np.isin(self._places[:rows, 2], [row.line for row in bad]) if bad else kept
                padded = int(np.count_nonzero(self._flags[:rows] & PADDED))
            numbers, keys = self._numbers[:, :rows][:, kept], [column[:rows][kept] for column in self._keys]
            texts = [read_only(self._text) if long else None for long in has_long]
            yield Block(numbers.shape[1], numbers, keys, texts, line, padded, bad)

    def _settle(self, rows: int, shadow: int, has_long: NDArray[np.bool_]) -> list[BadRow]:
        flags, doubts = self._flags[:rows], UNSURE
        if (flags & NOT_ASCII).any():
            text = self._text[self._places[0, 0] : self._places[rows - 1, 1]].tobytes()
            doubts |= NOT_ASCII * (b"\0" in text or text.decode(errors="replace").encode() != text)
        bad = []
        for row in np.flatnonzero(flags & doubts):
            start, end, line = self._places[row].tolist()
            text = self._text[start:end].tobytes()
            try:
                self._numbers[:, row], tokens = parse_line(text, self.layout, self._pad)
            except BadRowError as error:
                bad.append(BadRow(line, str(error), text.decode(errors="backslashreplace")))
                if self._skip:
                    continue
                break
            place = start + shadow
            for column, token in enumerate(tokens):
                if len(token) <= 8 and b"\0" not in token:
                    self._keys[column, row] = int.from_bytes(token.ljust(8, b"\0"), "little", signed=True)
                else:
                    self._text[place : place + len(token)] = np.frombuffer(token, np.uint8)
                    self._keys[column, row] = place << OFFSET_SHIFT | len(token) << LENGTH_SHIFT
                    has_long[column], place = True, place + len(token)
        return bad
