"""Columns whose whole numbers are spelled in two ways. pandas writes 11 as `11.0` on any day that has a gap."""

import re
from collections.abc import Iterator

import pyarrow as pa

from ctrlab.logs.description import Description
from ctrlab.logs.samples import spread
from ctrlab.preparing.parts import ParsedPart
from ctrlab.store.token_files import read_tokens
from ctrlab.store.vocab import RESERVED, Vocab

_WHOLE_NUMBER = re.compile(r"-?\d+(\.0+)?")
_FIRST_LOOK = 6  # tokens, which spares other columns the rest
_SAMPLED = 300
_NEARLY_ALL = 0.8  # versions such as 10, 10.0 and 10.1 are left alone


def spelling_warnings(
    description: Description, parsed: list[ParsedPart], base: Vocab | None
) -> Iterator[tuple[str, str]]:
    """Each with its column."""
    bins = description.sparse_names[len(description.sparse) :]
    for column, name in enumerate(description.vocabularies):
        in_log = set() if name in bins else _in_log(parsed, column)
        if not in_log:
            continue
        known: set[str] = set()
        if base is not None and not base[name].buckets:
            known = _whole_numbers(base[name].tokens[RESERVED:]) or set()
        floats = {token for token in in_log | known if "." in token}
        if floats and len(floats) < len(in_log | known):
            yield name, _message(name, min(floats), in_log, known)


def _in_log(parsed: list[ParsedPart], column: int) -> set[str]:
    found: set[str] = set()
    for one in parsed:
        tokens, _ = read_tokens(one.token_file(column))
        numbers = _whole_numbers(tokens[1:])
        if numbers is None:
            return set()
        found |= numbers
    return found


def _whole_numbers(tokens: pa.Array) -> set[str] | None:
    """A sample of them, or None if it is a column of other tokens."""
    for size, least in ((_FIRST_LOOK, 0.5), (_SAMPLED, _NEARLY_ALL)):
        sample = [tokens[at].as_py() for at in spread(range(len(tokens)), size)]
        numbers = set(filter(_WHOLE_NUMBER.fullmatch, sample))
        if len(numbers) < least * len(sample):
            return None
    return numbers


def spelled_otherwise(name: str, ours: str, theirs: str) -> str:
    return f"{name} has tokens such as {ours} where the vocabulary has {theirs}"


def _message(name: str, as_float: str, in_log: set[str], known: set[str]) -> str:
    as_integer = as_float.partition(".")[0]
    points = {"." in token for token in in_log}
    if len(points) == 2 or {"." in token for token in known} >= points:
        found = f"{name} has whole numbers written both as {as_integer} and as {as_float}, which are different tokens"
    else:
        ours, theirs = (as_float, as_integer) if True in points else (as_integer, as_float)
        found = f"{spelled_otherwise(name, ours, theirs)}, so it knows none of them"
    return f"{found}. pandas adds the point to a column with gaps: write each file with the type Int64, or as Parquet."
