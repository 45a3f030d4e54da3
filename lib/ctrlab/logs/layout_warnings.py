"""Roles that can be read as they were given, but that a file's first rows speak against."""

import re
from collections.abc import Iterator

import numpy as np

from ctrlab.logs.known_logs import LABEL_NAME, OUTCOME_NAME, USE_INIT
from ctrlab.logs.layout import Layout
from ctrlab.logs.plain import is_missing, looks_like_number, shown
from ctrlab.logs.roles import RoleOptions
from ctrlab.logs.separators import find_separator

Values = dict[str, tuple[str, ...]]  # by column
Doubts = Iterator[tuple[str, str]]  # what each is about, and its message

_POINT_BETWEEN_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_UNIX_TIME = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d*)?")  # from 2001, in seconds or a finer unit
_LONG_NUMBER = re.compile(r"-?\d{8,30}(\.\d*)?")  # float32 holds any shorter integer
_MAY_JOIN = re.compile(r"[|^\x02;,]")


def layout_warnings(layout: Layout, rows: list[list[str]], options: RoleOptions) -> Doubts:
    values = dict(zip(layout.columns, zip(*rows, strict=True), strict=True))
    if layout.delimiter:
        yield from _grouped_digits(layout, values)
    if not options.inherited:  # whose roles were judged with their own log
        yield from _outcomes(layout, values, options)
        yield from _rounded(layout, values)
        yield from _lists(layout, values)


def _grouped_digits(layout: Layout, values: Values) -> Doubts:
    """Where every number is a short integer, has a comma or looks like 1.382, the point probably marks thousands."""
    by_row = [value for row in zip(*(values[name] for name in layout.dense), strict=True) for value in row]
    present = [value for value in by_row if looks_like_number(value) and "," not in value]
    long = [value for value in present if len(value.lstrip("-")) > 3 or "." in value]
    if len(long) > 2 and all(map(_POINT_BETWEEN_THOUSANDS.fullmatch, long)):
        yield "thousands", f"numbers such as {long[0]} are read as fractions. If the point marks thousands, remove it."


def _outcomes(layout: Layout, values: Values, options: RoleOptions) -> Doubts:
    """A user who names such a feature by itself has seen it."""
    chosen = {*options.selectors.get("dense", []), *options.selectors.get("sparse", [])}
    for name in layout.dense + layout.sparse:
        is_named = OUTCOME_NAME.fullmatch(name) or LABEL_NAME.fullmatch(name)
        if is_named and name not in chosen and len(_present(values[name])) <= 2:
            doubt = f"{name} is a feature, but looks like an outcome, which a model cannot know in advance"
            yield f"outcome {name}", f"{doubt}. Add it to --label, or give --ignore {name}."


def _rounded(layout: Layout, values: Values) -> Doubts:
    for name in layout.dense:
        if not all(_LONG_NUMBER.fullmatch(value) or is_missing(value.encode()) for value in values[name]):
            continue
        texts = _present(values[name])
        numbers = np.unique(np.array(list(texts), np.float64))
        kept = np.unique(numbers.astype(np.float32))
        loss = f"float32 keeps only 7 digits of the dense column {name}"
        if len(kept) < len(numbers):
            loss += f", so {len(numbers)} of its first values become {len(kept)}"
        if texts and all(map(_UNIX_TIME.fullmatch, texts)):
            yield f"rounded {name}", f"{loss}. They look like times: move it from --dense to --time."
        elif 2 * len(kept) < len(numbers):
            yield f"rounded {name}", f"{loss}. Move it from --dense to --time if they are times, or --sparse if ids."


def _lists(layout: Layout, values: Values) -> Doubts:
    for name in layout.sparse:
        if not _MAY_JOIN.search("".join(values[name])):
            continue
        cells = [cell for cell in values[name] if cell]
        separator = find_separator(cells)
        may_be_arrows = not layout.delimiter and cells[0].startswith("[")  # whose lists are refused as tokens
        if separator in (None, " ") or may_be_arrows:
            continue
        example = shown(next((cell for cell in cells if str(separator) in cell), cells[0]).encode())
        doubt = f"{name} seems to hold lists, such as {example}, and each combination becomes one token"
        remedy = "Move it from --sparse to --lists."
        if separator != "|":
            remedy = f"Name it under lists, with the sep {separator!r}. {USE_INIT}"
        yield f"list {name}", f"{doubt}. {remedy}"


def _present(values: tuple[str, ...]) -> set[str]:
    return {value for value in set(values) if not is_missing(value.encode())}
