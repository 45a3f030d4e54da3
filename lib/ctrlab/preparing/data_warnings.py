"""Signs that a log, though readable, would waste a training run. The manifest keeps them, so reuse repeats them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ctrlab.logs.description import Description
from ctrlab.logs.files import LogPath
from ctrlab.logs.layout import Layout, few
from ctrlab.preparing.merge import Merged
from ctrlab.preparing.parts import ParsedPart
from ctrlab.preparing.two_spellings import spelled_otherwise, spelling_warnings
from ctrlab.store.manifest import Manifest, description_of
from ctrlab.store.vocab import Vocab

_FEW_KNOWN = 0.1  # of the log's tokens; another day of the same log is near 0.9
_MANY_SKIPPED = 0.1
_ROWS_AT_ONCE = 1 << 14
_ABOUT_SUSPECTS = {
    "mangled": "a spreadsheet seems to have turned tokens into numbers, such as {example}, in {columns}. "
    "They were read as they are. Use the original file if you have it.",
    "spaced": "tokens in {columns} begin or end with a space, such as {example!r}, and so differ from those without.",
}


def data_warnings(
    contents: Manifest,
    parsed: list[ParsedPart],
    merged: list[Merged],
    base: Vocab | None,
    counted_before: list[LogPath],
    rows_file: Path,
) -> list[str]:
    found = []
    description = description_of(contents)
    rows = contents["rows"]
    if contents["labelled"] and contents["clicks"] in (0, rows):
        label = 1 if contents["clicks"] else 0
        found.append(f"the label is constant: {label} in all {rows:,} rows, so a model can learn nothing")
    found += _about_constant_labels(description, rows_file)

    columns = dict(zip(description.vocabularies, merged, strict=True))
    for kind, message in _ABOUT_SUSPECTS.items():
        names = [name for name, column in columns.items() if kind in column.suspects]
        if names:
            found.append(message.format(example=columns[names[0]].suspects[kind], columns=few(names, 8)))

    found += _about_spellings(description, parsed, columns, base)
    found += _about_brackets(description, columns)
    found += _about_empty_last_column(parsed[0].part.spans[0].source.layout, columns)

    present = sum(column.present for column in merged)
    unknown = sum(column.unknown for column in merged)
    known = 1 - unknown / present if present else 1.0
    if known < _FEW_KNOWN:
        cause = "Was it made from another kind of log?" if base is not None else "Is min_count too high?"
        found.append(f"the vocabulary knows only {known:.1%} of this log's tokens, and the rest are unknown. {cause}")

    if counted_before:
        files = few([path.name for path in counted_before], 8)
        found.append(f"the vocabulary had counted {files} before, so no row there was counted now")
    if skipped := contents["skipped"]:
        what = "1 bad row" if skipped == 1 else f"{skipped:,} bad rows"
        if skipped > _MANY_SKIPPED * (rows + skipped):
            what += f", {skipped / (rows + skipped):.0%} of the log"
        found.append(f"skipped {what}; the store's bad_rows.jsonl lists each with its line")
    return found


def _about_spellings(
    description: Description, parsed: list[ParsedPart], columns: dict[str, Merged], base: Vocab | None
) -> Iterator[str]:
    of_whole_numbers = dict(spelling_warnings(description, parsed, base))
    for name, column in columns.items():
        if column.other_spelling and base is not None and base.is_encoder:
            yield f"{spelled_otherwise(name, *column.other_spelling)}, and they were taken for those"
        elif name in of_whole_numbers:
            yield of_whole_numbers[name]
        elif column.other_spelling:
            yield (
                f"{spelled_otherwise(name, *column.other_spelling)}, so they are unknown. "
                "Write every file in one way, or give the store's saved encoder as the vocabulary."
            )


def _about_brackets(description: Description, columns: dict[str, Merged]) -> Iterator[str]:
    for column in description.lists:
        if "bracketed" in columns[column.vocab].suspects:
            yield (
                f"{column.name} has lists in brackets, each of which is one token, since its sep is {column.sep!r}. "
                "Join the items by that, save the log as Parquet, or give the list the sep ','."
            )


def _about_constant_labels(description: Description, rows_file: Path) -> Iterator[str]:
    """Of those after the first. The search ends at a row that differs, which is soon."""
    for position, name in enumerate(description.labels[1:], 1):
        values = np.load(rows_file, mmap_mode="r")["label"][:, position]
        blocks = (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
        if all((block == values[0]).all() for block in blocks):
            cause = f". positive ({description.positive}) applies to every label" if description.positive else ""
            yield f"the label {name} is constant: {values[0]:.0f} in all {len(values):,} rows{cause}"


def _about_empty_last_column(layout: Layout, columns: dict[str, Merged]) -> list[str]:
    """Without a header, only the whole log can tell this from a column that is seldom filled."""
    last = str(len(layout.columns) - 1)
    if layout.columns[-1] != last or last not in columns or columns[last].present:
        return []
    return [f"column {last} is empty in every row, as if a delimiter ends each line. Give --ignore {last}."]
