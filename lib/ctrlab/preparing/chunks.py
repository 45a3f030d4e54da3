"""Reading a part as *chunks*: a few megabytes of whole lines in a thread's parser, or a block of Parquet's rows.

A part is divided into *jobs* that know nothing of each other, so that threads read, unpack and decode at once. A job of
one chunk is a slice of a plain file, or several small files end to end. A large compressed file or a row group is a job
of many chunks, which can only be read in turn.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs import parser
from ctrlab.logs.files import LogPath, open_bytes, open_log, reading
from ctrlab.logs.layout import MAX_LINE, Layout
from ctrlab.logs.multiline import as_file, lines_of
from ctrlab.logs.parser import Block, Parser
from ctrlab.logs.tokens import Bytes
from ctrlab.preparing.cutting import Part, Span, joined_spans, split_span
from ctrlab.preparing.sources import Source
from ctrlab.util.native import bytes_equal, get, kernel, trailing_zeros

_NEWLINE = ord("\n")
_USUAL_LINE = 1 << 16  # bytes, at most: a span's last line ends past it


class Share(NamedTuple):
    """What one file has in a chunk."""

    source: Source
    lines: int
    filled_lines: int


@dataclass
class Chunk:
    source: Source  # where it begins
    blocks: Iterator[Block]  # text is parsed as this is advanced, by the thread that took the chunk
    shares: list[Share]  # empty if it is all of one file, since its blocks then tell the same


def jobs_of(part: Part) -> list[list[Span]]:
    """In the log's order."""
    slices: list[Span] = []
    for span in part.spans:
        slices += split_span(span, 0 if span.source.group_bytes else parser.CHUNK_BYTES)
    return joined_spans(slices, parser.CHUNK_BYTES, _kind_of_job)


def _kind_of_job(source: Source) -> object:
    """Text joins text that one parser can read. A row group joins nothing."""
    return (
        object()
        if source.group_bytes
        else (_parsed_layout(source), source.converter and source.converter.folder_values)
    )


def _parsed_layout(source: Source) -> Layout:
    return source.converter.parsed_layout if source.converter else _without_header(source.layout)


@lru_cache
def _without_header(layout: Layout) -> Layout:
    return replace(layout, start=0, lines_before=0)


class ChunkReader:
    """Any thread may advance a job, and the chunk is then in that thread's parser."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._local = threading.local()
        self._footer = lru_cache(maxsize=4)(_read_footer)

    def chunks(self, job: list[Span]) -> Iterator[Chunk]:
        return self._parquet_chunks(job) if job[0].source.group_bytes else self._text_chunks(job)

    def _parquet_chunks(self, job: list[Span]) -> Iterator[Chunk]:
        from ctrlab.logs import parquet

        ((source, group, _),) = job
        footer = self._footer(source.path) if len(source.group_bytes) > 1 else None
        lines_before = 0
        if source.converter:
            blocks = source.converter.parquet_blocks(source.path, group, footer)
        else:
            blocks = parquet.blocks(source.path, source.layout, group, footer)
        for block in blocks:
            bad = [row._replace(line=row.line - lines_before) for row in block.bad]
            yield Chunk(source, iter([replace(block, lines=block.lines - lines_before, bad=bad)]), [])
            lines_before = block.lines

    def _text_chunks(self, job: list[Span]) -> Iterator[Chunk]:
        layout = _parsed_layout(job[0].source)
        text = _Text(self._own_parser(layout))
        for span in job:
            with opened(span) as file:
                while text.read(file, span):
                    if text.is_full:
                        yield text.as_chunk()
                        text = _Text(self._own_parser(layout))  # another thread may have taken over
                if span.stop is not None and isinstance(span.source.path, Path):
                    self._part.drop_from_cache(file.fileno(), span.start, span.stop)
        if text.ends:
            yield text.as_chunk()

    def _own_parser(self, layout: Layout) -> Parser:
        own = getattr(self._local, "parser", None)
        if own is None or own.layout != layout:
            own = Parser(layout, self._part.on_bad_row)
            self._local.parser = own
        return own


@contextmanager
def opened(span: Span) -> Iterator[BufferedReader]:
    """At the span's first line, or past its end if no line starts in it."""
    source, start, stop = span
    if stop is None:
        with open_log(source.path) as file:
            with reading(source.path):
                file.read(start)
            yield as_file(source.whole_rows(lines_of(file))) if source.spans_lines else file
        return
    with open_bytes(source.path, range(max(start - 1, 0), stop + _USUAL_LINE)) as file:
        if start > source.layout.start:
            file.seek(start - 1)
            _skip_line(file, stop)
        elif start:
            file.seek(start)
        yield file


def _read_footer(path: LogPath) -> Any:
    from ctrlab.logs import parquet

    return parquet.read_footer(path)


def _skip_line(file: BufferedReader, stop: int) -> None:
    """It belongs to the span before. The search ends at `stop`, as the line may be of any length."""
    while file.tell() < stop:
        piece = file.readline(1 << 16)
        if not piece or piece.endswith(b"\n"):
            return


class _Text:
    """A chunk while it is being read into a parser's buffer."""

    def __init__(self, own_parser: Parser) -> None:
        self._parser = own_parser
        self._size = 0
        self.ends: list[tuple[Source, int]] = []  # where each file's lines end
        self.is_full = False

    def read(self, file: BufferedReader, span: Span) -> bool:
        """Append whole lines. False at the span's end."""
        start = self._size
        buffer = self._parser.space(parser.CHUNK_BYTES)
        room = len(buffer) - start
        wanted = room if span.stop is None else min(room, span.stop - file.tell())
        if wanted <= 0:
            return False
        with reading(span.source.path):
            size = start + file.readinto(buffer[start : start + wanted].data)
            if size == start:
                return False
            rest = None if buffer[size - 1] == _NEWLINE else file.readline(MAX_LINE + 1)
        if rest is not None:
            # The line's end is added to a file that lacks it. A line past the limit is cut, and the parser refuses it.
            rest = rest.removesuffix(b"\n") + b"\n"
            self._parser.space(size + len(rest))[size:] = np.frombuffer(rest, np.uint8)
            size += len(rest)
        self._size = size
        self.ends.append((span.source, size))
        self.is_full = size >= parser.CHUNK_BYTES
        return True

    def as_chunk(self) -> Chunk:
        text = self._parser.space(self._size)
        sources, ends = zip(*self.ends, strict=True)
        shares = []
        if len(sources) > 1:
            is_blank = np.zeros(256, np.bool_)
            is_blank[list(self._parser.layout.blank)] = True
            counts = _count_lines(text, np.array(ends), is_blank).tolist()
            shares = [Share(source, *lines) for source, lines in zip(sources, counts, strict=True)]
        first = sources[0]
        blocks = first.converter.text_blocks(self._parser, first.path) if first.converter else self._parser.blocks()
        return Chunk(first, blocks, shares)


@kernel
def _count_lines(text: Bytes, ends: NDArray[np.int64], is_blank: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each stretch of whole lines up to one of `ends`: how many it has, and how many of them are not blank."""
    counts = np.zeros((len(ends), 2), np.int64)
    at = 0
    for stretch in range(len(ends)):
        while at < ends[stretch]:
            while get(text, at) != _NEWLINE and get(is_blank, get(text, at)):
                at += 1
            counts[stretch, 0] += 1
            counts[stretch, 1] += get(text, at) != _NEWLINE
            while at + 64 <= len(text):
                newlines = bytes_equal(text, at, _NEWLINE)
                at += trailing_zeros(newlines)
                if newlines:
                    break
            while get(text, at) != _NEWLINE:
                at += 1
            at += 1
    return counts
