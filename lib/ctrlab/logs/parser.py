"""Text to columns. The compiled loops take every line they are sure of, and the plain parser settles the rest.

A parser holds one *chunk* of whole lines at a time, and gives its rows in *blocks*. Its buffer is laid out as

    margin | chunk | margin | shadow of the chunk | margin

The margins let `scan` read 64 bytes at a time past either end. A line's *shadow* is the room for its fields once
they are unquoted. Keys of long tokens point into this buffer, so a block is only valid until the next one is made.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ctrlab.logs.keys import LENGTH_SHIFT, OFFSET_SHIFT, Bytes, Ids, Keys
from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.plain import LINE_BREAK, BadRowError, parse_line
from ctrlab.logs.scan import END, LINE, MARGIN, NOT_ASCII, PADDED, START, UNSURE, scan
from ctrlab.logs.tokens import TokenTable

CHUNK_BYTES = 1 << 22
_BLOCK_FIELDS = 3 << 18  # the most in one block, which bounds its memory however short the lines are


class BadRow(NamedTuple):
    line: int  # from 1, within the chunk
    cause: str
    text: str


@dataclass
class Block:
    """Some rows, column by column."""

    rows: int
    numbers: NDArray[Any]  # [label and dense columns, rows]
    keys: list[Keys]  # for each sparse column
    lines: int  # of the chunk so far, blank and bad ones too
    padded: int = 0
    bad: list[BadRow] = field(default_factory=list)
    places: Ids | None = None  # of rows of text, for `Parser.bad_row`

    def add_to(self, table: TokenTable, column: int, ids: Ids) -> None:
        """Count a sparse column's tokens in `table`, which the caller has to itself, and write their ids to `ids`."""
        table.add(self.keys[column], ids)


class Parser:
    """One thread's buffers. Fill them with `read` or through `space`, and then go through `blocks`."""

    def __init__(self, layout: Layout, on_bad_row: str = "error", dtype: DTypeLike = np.float32) -> None:
        self.layout = layout
        self._pad = on_bad_row == "pad"
        self._skip = on_bad_row == "skip"
        width = len(layout.columns)
        labelled = layout.label is not None
        self._dialect = (ord(layout.delimiter), width, labelled, layout.quoted, layout.spaced, self._pad)
        self._is_blank = np.isin(np.arange(256), list(layout.blank))
        self._number_fields = np.array(layout.positions(layout.numbers), int)
        self._token_fields = np.array(layout.positions(layout.sparse), int)

        # With that bit set, a column is no multiple of a page long. If it were, all columns would share cache sets.
        room = (_BLOCK_FIELDS // width) | 16
        self._numbers = np.empty((len(layout.numbers), room), dtype)
        self._keys = np.empty((len(layout.sparse), room), np.int64)
        self._places = np.empty((room, 3), np.int32)
        self._flags = np.empty(room, np.uint8)
        self._text = np.empty(0, np.uint8)
        self._size = 0

    def space(self, size: int) -> Bytes:
        """Where to put a chunk of `size` bytes. What is there already stays."""
        needed = 2 * size + 3 * MARGIN
        if needed > len(self._text):
            old = self._text
            self._text = np.zeros(needed + (1 << 16), np.uint8)  # the spare room is for the rest of a last line
            self._text[: len(old)] = old
        self._size = size
        return self._text[MARGIN : MARGIN + size]

    def read(self, file: BufferedReader, most: int | None = None) -> int:
        """Take the next chunk of whole lines, of which `most` bytes remain. Returns its size, which is 0 at the end."""
        wanted = CHUNK_BYTES if most is None else min(most, CHUNK_BYTES)
        size = file.readinto(self.space(wanted).data)
        rest_of_line = b""
        if size and self._text[MARGIN + size - 1] != ord("\n"):
            rest_of_line = file.readline(MAX_LINE + 1)
        self.space(size + len(rest_of_line))[size:] = np.frombuffer(rest_of_line, np.uint8)
        return self._size

    def blocks(self) -> Iterator[Block]:
        """Unless bad rows are to be skipped, a block names only its first, and has only the rows before it."""
        stop = MARGIN + self._size
        if self._size and self._text[stop - 1] != ord("\n"):
            self._text[stop] = ord("\n")
            stop += 1
        shadow = stop  # the distance from a line to its shadow
        position = MARGIN
        line = 0
        while position < stop:
            has_long = np.zeros(len(self._keys), np.bool_)
            rows, position, line = scan(
                self._text,
                (position, stop, shadow, line),
                self._dialect,
                self._is_blank,
                self._number_fields,
                self._token_fields,
                self._numbers,
                self._keys,
                has_long,
                self._places,
                self._flags,
            )
            bad = []
            padded = 0
            if self._flags[:rows].any():
                bad = self._parse_doubtful(rows, shadow, has_long)
                padded = int(np.count_nonzero(self._flags[:rows] & PADDED))
            kept: Any = slice(None)
            if bad and self._skip:
                kept = ~np.isin(self._places[:rows, LINE], [row.line for row in bad])
            elif bad:
                # Later rows were not settled. A token there that begins with a NUL would pass for a reference.
                kept = self._places[:rows, LINE] < bad[0].line
            numbers = self._numbers[:, :rows][:, kept]
            keys = [
                Keys.of_text(words[kept], self._text if long else None)
                for words, long in zip(self._keys[:, :rows], has_long.tolist(), strict=True)
            ]
            yield Block(numbers.shape[1], numbers, keys, line, padded, bad, self._places[:rows][kept])

    def bad_row(self, block: Block, row: int, cause: str) -> BadRow:
        """For a row of the current block in which a later step finds a fault."""
        assert block.places is not None
        start, end, line = block.places[row].tolist()
        return BadRow(line, cause, _as_written(self._text[start:end].tobytes()))

    def _parse_doubtful(self, rows: int, shadow: int, has_long: NDArray[np.bool_]) -> list[BadRow]:
        """The plain parser does the flagged rows again. Returns those that it refuses."""
        flags = self._flags[:rows]
        doubts = UNSURE
        if (flags & NOT_ASCII).any() and not self._is_clean_utf8(rows):
            doubts |= NOT_ASCII
        bad = []
        for row in np.flatnonzero(flags & doubts).tolist():
            start, end, line = self._places[row].tolist()
            text = self._text[start:end].tobytes()
            try:
                numbers, tokens = parse_line(text, self.layout, self._pad)
            except BadRowError as error:
                bad.append(BadRow(line, str(error), _as_written(text)))
                if self._skip:
                    continue
                break
            self._numbers[:, row] = numbers
            self._set_keys(row, tokens, start + shadow, has_long)
        return bad

    def _is_clean_utf8(self, rows: int) -> bool:
        """One check of the whole block keeps a log of accented or Chinese tokens away from the plain parser."""
        text = self._text[self._places[0, START] : self._places[rows - 1, END]].tobytes()
        return b"\0" not in text and text.decode(errors="replace").encode() == text

    def _set_keys(self, row: int, tokens: list[bytes], place: int, has_long: NDArray[np.bool_]) -> None:
        """A token that cannot be its own key is written into the buffer, from `place` on."""
        for column, token in enumerate(tokens):
            if len(token) <= 8 and b"\0" not in token:
                self._keys[column, row] = int.from_bytes(token.ljust(8, b"\0"), "little", signed=True)
            else:
                self._text[place : place + len(token)] = np.frombuffer(token, np.uint8)
                self._keys[column, row] = place << OFFSET_SHIFT | len(token) << LENGTH_SHIFT
                has_long[column] = True
                place += len(token)


def _as_written(line: bytes) -> str:
    return line.replace(LINE_BREAK, b"\n").decode(errors="backslashreplace")
