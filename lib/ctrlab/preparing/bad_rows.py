"""The error for a bad row. Its remedy depends on how many rows are like it, which a sample tells.

Skipping is advised only where it would lose few rows, and not all the clicks or all the others.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ctrlab.errors import DataError
from ctrlab.logs.description import Description
from ctrlab.logs.files import open_log, reading
from ctrlab.logs.known_logs import USE_INIT
from ctrlab.logs.layout import MAX_LINE
from ctrlab.logs.parser import Block, Parser
from ctrlab.logs.plain import NOT_A_LABEL, NOT_A_NUMBER, TOO_LONG
from ctrlab.logs.samples import MOST_SKIPPED, Extent, plain_lines, spread, unpacked_lines
from ctrlab.preparing.sources import Source

_EXTENT = Extent(rows=2000, runs=20, most_bytes=1 << 22)
_MOST_UNPACKED_BYTES = 1 << 26
_OTHER_FILES = 8
_SKIP = "leave out such rows with --on-bad-row skip"
_POSITIVE = "Say what counts as a click with --positive: a value, such as 1 or yes, or a test, such as '>=4'."


@dataclass
class _Tally:
    good: int = 0
    causes: list[str] = field(default_factory=list)  # of the bad rows
    labels: set[float] = field(default_factory=set)  # the first label's values in the good rows

    @property
    def bad_share(self) -> float:
        return len(self.causes) / max(self.good + len(self.causes), 1)

    @property
    def has_many_bad(self) -> bool:
        return self.bad_share > MOST_SKIPPED and len(self.causes) > min(self.good, 2)

    @property
    def may_lose_the_clicks(self) -> bool:
        return len(self.causes) > 1 and self.labels == {0}


def bad_row_error(sources: list[Source], description: Description, source: Source, line: int, cause: str) -> DataError:
    unit = "line" if source.layout.delimiter else "row"
    message = f"{source.path}, {unit} {line}: {cause}."
    if cause == TOO_LONG:  # which cannot be skipped
        return DataError(message)
    tally = _tally(source, line)
    if NOT_A_LABEL in cause and not cause.endswith("empty") and _is_another_notation(tally):
        return DataError(f"{message} {_POSITIVE} {USE_INIT}")
    if tally.has_many_bad:
        remedy = _remedy_for_many(description, cause, len(sources))
        return DataError(f"{message} {tally.bad_share:.0%} of the rows sampled from this file are bad. {remedy}")
    if tally.may_lose_the_clicks:
        return DataError(f"{message} No good row that was sampled is a click, so the bad ones may hold all. Mend them.")
    for other in spread([other for other in sources if other is not source], _OTHER_FILES):
        if (its_tally := _tally(other, 1)).has_many_bad:
            also = f"{its_tally.bad_share:.0%} of the rows sampled from {other.path} are bad too"
            return DataError(f"{message} {also}: {its_tally.causes[0]}. Mend these files, or leave them out.")
    return DataError(f"{message} {'Otherwise mend' if '--' in cause else 'Mend'} it, or {_SKIP}.")


def _is_another_notation(tally: _Tally) -> bool:
    """As in a log of -1 and 1, however rare either is."""
    others = sum(NOT_A_LABEL in cause for cause in tally.causes)
    return tally.has_many_bad or (others > 1 and len(tally.labels) < 2)


def _remedy_for_many(description: Description, cause: str, files: int) -> str:
    if NOT_A_NUMBER in cause and description.positive and _is_about(cause, description.labels):
        return f"Give --positive the word that stands for a click. {USE_INIT}"
    if NOT_A_NUMBER in cause and _is_about(cause, description.dense):
        return f"If the column holds tokens, take it out of --dense and make it sparse. {USE_INIT}"
    mend = "Mend the file, or leave it out" if files > 1 else "Mend the file"
    return f"{mend}, unless it is being misread. {USE_INIT}"


def _is_about(cause: str, names: tuple[str, ...]) -> bool:
    return any(cause.startswith((f"column {name}:", f"column {name} (")) for name in names)


def _tally(source: Source, line: int) -> _Tally:
    tally = _Tally()
    with suppress(DataError):  # a later fault of another kind must not hide this one
        for block in _text_blocks(source, line) if source.layout.delimiter else _parquet_blocks(source, line):
            tally.good += block.rows
            tally.causes += [row.cause for row in block.bad]
            if source.layout.label is not None or (source.converter and source.converter.description.labels):
                tally.labels.update(np.unique(block.numbers[0]).tolist())
            if len(tally.causes) > _EXTENT.rows and tally.has_many_bad:  # each takes long to word
                break
    return tally


def _text_blocks(source: Source, line: int) -> Iterator[Block]:
    if source.is_compressed:
        lines, is_whole = unpacked_lines(source.path, source.layout.start, _MOST_UNPACKED_BYTES, _EXTENT)
        if not is_whole:
            lines = [*_lines_around(source, max(line, source.layout.lines_before + 1)), b"\n", *lines]
    else:
        lines = plain_lines(source.path, source.layout.start, source.fingerprint["bytes"], _EXTENT)
    text = np.frombuffer(b"".join(source.whole_rows(lines)), np.uint8)
    converter = source.converter
    parser = Parser(converter.parsed_layout if converter else source.layout, "skip")
    parser.space(len(text))[:] = text
    return converter.text_blocks(parser, source.path) if converter else parser.blocks()


def _lines_around(source: Source, line: int) -> list[bytes]:
    """Those around this one, since an archive has no quick way to the rest."""
    with open_log(source.path) as file, reading(source.path):
        before = max(line - 1 - _EXTENT.rows // 2, source.layout.lines_before)
        for _ in range(before):
            file.readline(MAX_LINE + 2)
        return [*itertools.islice(file, line - 1 - before), *file.readlines(_EXTENT.most_bytes // 8)]


def _parquet_blocks(source: Source, row: int) -> Iterator[Block]:
    """The first block of a few row groups, from the one that has this row."""
    from ctrlab.logs import parquet

    footer = parquet.read_footer(source.path)
    first = int(np.searchsorted(np.cumsum(source.group_rows), row))
    groups = range(len(source.group_rows))
    for group in dict.fromkeys([first, *spread(groups, _EXTENT.runs // 2)]):
        if source.converter:
            blocks = source.converter.parquet_blocks(source.path, group, footer)
        else:
            blocks = parquet.blocks(source.path, source.layout, group, footer)
        yield from itertools.islice(blocks, 1)
