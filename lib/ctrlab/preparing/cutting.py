"""Cutting a log into *parts* of about equal work: small files join, and large ones split.

A part is the unit of resuming, of memory and of work on a cluster. It is a run of *spans*, each of which is a byte
range of plain text, some row groups of Parquet, or a whole compressed file. A byte range holds the lines that start in
it, so cutting reads no file.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ctrlab.logs.description import Description
from ctrlab.logs.layout import Layout
from ctrlab.preparing.sources import Source
from ctrlab.store.records import RecordShape
from ctrlab.util.files import digest

PART_BYTES = 1 << 31
_VERSION = 6  # of a part's folder; a run parses again what another version has left
_SMALLEST_PART = 256  # bytes; about a line
_CLUSTER_PARTS = 32
_SMALLEST_CLUSTER_PART = 1 << 26  # bytes
_USUAL_PACKING = 3  # bytes of text in a byte of an archive


class Span(NamedTuple):
    source: Source
    start: int  # bytes of text, or row groups
    stop: int | None  # None to read a file that cannot be cut to its end

    @property
    def size(self) -> int:
        """Its bytes once unpacked, roughly."""
        if self.stop is None:
            packing = _USUAL_PACKING if self.source.is_compressed else 1
            return packing * self.source.fingerprint["bytes"]
        if self.source.group_bytes:
            return sum(self.source.group_bytes[self.start : self.stop])
        return self.stop - self.start


@dataclass(frozen=True)
class Part:
    spans: tuple[Span, ...]
    description: Description
    on_bad_row: str
    work: Path
    of_long_log: bool

    @cached_property
    def folder(self) -> Path:
        layouts: dict[Layout, int] = {}
        spans = []
        for source, start, stop in self.spans:
            layout = layouts.setdefault(source.layout, len(layouts))
            spans.append((str(source.path), source.fingerprint, layout, start, stop, source.spans_lines))
        facts = [_VERSION, self.on_bad_row, spans, list(map(asdict, layouts)), self.description.to_json()]
        return self.work / f"part-{digest(*facts)}"

    @cached_property
    def shape(self) -> RecordShape:
        """A part's blocks have the words of the store's records, of which `rewrite` fills in some."""
        return RecordShape.of(self.description)

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)

    @property
    def width(self) -> int:
        """The values in a row."""
        return self.shape.width

    def drop_from_cache(self, file: int, start: int, stop: int) -> None:
        """For bytes that the run is done with. In a long log they would push out of the page cache what it needs."""
        if self.of_long_log and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file, start, stop - start, os.POSIX_FADV_DONTNEED)


def cut_into_parts(
    sources: list[Source],
    description: Description,
    part_bytes: int,
    on_bad_row: str,
    work: Path,
    kind_of: Callable[[Source], object],
) -> list[Part]:
    """Files of different kinds never share a part. A change to one file leaves the parts before it as they were."""
    part_bytes = max(part_bytes, _SMALLEST_PART)
    spans = [span for source in sources for span in split_span(_whole(source), part_bytes)]
    is_long = sum(span.size for span in spans) > PART_BYTES
    runs = joined_spans(spans, part_bytes, kind_of)
    return [Part(tuple(run), description, on_bad_row, work, is_long) for run in runs]


def cluster_part_bytes(sources: list[Source]) -> int:
    """Small enough to give many workers a part. It is a power of two, so that a mended file seldom changes it."""
    share = sum(_whole(source).size for source in sources) // _CLUSTER_PARTS
    return min(max(1 << share.bit_length(), _SMALLEST_CLUSTER_PART), PART_BYTES)


def joined_spans(spans: list[Span], most_bytes: int, kind_of: Callable[[Source], object]) -> list[list[Span]]:
    """Runs of neighbours of one kind. Only a run of one span may have more than `most_bytes`."""
    runs: list[list[Span]] = []
    run_bytes = 0
    run_kind = None
    for span in spans:
        kind = kind_of(span.source)
        run_bytes += span.size
        if not runs or run_bytes > most_bytes or kind != run_kind:
            runs.append([])
            run_bytes = span.size
            run_kind = kind
        runs[-1].append(span)
    return runs


def split_span(span: Span, most_bytes: int) -> Iterator[Span]:
    """A row group or a compressed file stays whole, however large."""
    source, start, stop = span
    if stop is None or span.size <= most_bytes:
        yield span
    elif source.group_bytes:
        size = 0
        for group in range(span.start, stop):
            size += source.group_bytes[group]
            if size > most_bytes and group > start:
                yield Span(source, start, group)
                start = group
                size = source.group_bytes[group]
        yield Span(source, start, stop)
    else:
        for first in range(start, stop, most_bytes):
            yield Span(source, first, min(first + most_bytes, stop))


def _whole(source: Source) -> Span:
    if source.group_bytes:
        return Span(source, 0, len(source.group_bytes))
    if source.is_compressed or source.spans_lines:
        return Span(source, source.layout.start, None)
    size = source.fingerprint["bytes"]
    return Span(source, min(source.layout.start, size), size)  # a given layout's header may be longer than the file
