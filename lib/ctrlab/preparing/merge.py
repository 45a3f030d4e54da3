"""The second step: one column's tokens, from all parts, get their final ids. Nothing else needs to be in memory."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrlab.logs.tokens import Ids, TokenTable, Words, string_array, string_buffers
from ctrlab.preparing.ranking import ranked, reordered
from ctrlab.preparing.rewrite import Placed
from ctrlab.store.vocab import (
    RESERVED,
    RESERVED_TOKENS,
    UNKNOWN,
    Column,
    bucket_ids,
    column_file,
    read_tokens,
    write_tokens,
)

# A spreadsheet reads the token 287e0003 as a number, and saves it as 2.87E+05.
_SUSPECT = {"mangled": r"^[0-9](\.[0-9]+)?E\+[0-9]+$", "spaced": "^ | $"}


@dataclass(frozen=True)
class Rules:
    min_count: int
    max_size: int | None
    buckets: int | None
    base: Path | None  # the data folder of the store whose vocabulary is used
    extend: bool
    counted_before: list[Path]


@dataclass
class Merged:
    size: int
    fingerprint: str
    present: int = 0  # fields that hold a token
    unknown: int = 0
    suspects: dict[str, str] = field(default_factory=dict)  # an example of each kind


def merge_column(column: int, parts: list[Placed], rules: Rules, folder: Path) -> Merged:
    """Writes the column's vocabulary into `folder`, and for each part the final id of each provisional one."""
    if rules.base and not rules.extend:
        _apply(column, parts, rules, folder)
    elif rules.buckets:
        _hash(column, parts, rules.buckets, folder)
    else:
        _count(column, parts, rules, folder)

    tokens, _ = read_tokens(column_file(folder, column))
    offsets, data = string_buffers(tokens)
    fingerprint = hashlib.sha256(data[offsets[0] : offsets[-1]].data)
    fingerprint.update(np.diff(offsets).astype(np.uint8).data)
    merged = Merged(len(tokens), fingerprint.hexdigest())
    for placed in parts:
        tokens, counts = read_tokens(column_file(placed.part.folder, column))
        merged.present += int(counts[1:].sum())
        merged.unknown += int(counts[np.load(placed.scratch / f"ids-{column}.npy") == UNKNOWN].sum())
        merged.suspects = _suspects(tokens) | merged.suspects
    return merged


def _suspects(tokens: pa.Array) -> dict[str, str]:
    if string_buffers(tokens)[1].min(initial=255) > ord("+"):  # spares nearly every log the search
        return {}
    import pyarrow.compute as pc

    found = {kind: tokens.filter(pc.match_substring_regex(tokens, pattern)) for kind, pattern in _SUSPECT.items()}
    return {kind: pc.min(matches).as_py()[:40] for kind, matches in found.items() if len(matches)}


def _part_tokens(placed: Placed, column: int) -> pa.Array:
    return read_tokens(column_file(placed.part.folder, column))[0]


def _apply(column: int, parts: list[Placed], rules: Rules, folder: Path) -> None:
    assert rules.base
    known = Column("", column_file(rules.base, column), rules.buckets)
    for placed in parts:
        placed.save(f"ids-{column}", known.encode(_part_tokens(placed, column)))
    for kind in ("", ".rare"):
        shutil.copyfile(column_file(rules.base, column, kind), column_file(folder, column, kind))


def _hash(column: int, parts: list[Placed], buckets: int, folder: Path) -> None:
    counts = np.zeros(RESERVED + buckets, np.int64)
    for placed in parts:
        ids = bucket_ids(_part_tokens(placed, column), buckets)
        np.add.at(counts, ids, placed.training_counts(column))
        placed.save(f"ids-{column}", ids)
    nameless = string_array(np.zeros(len(counts) + 1, np.int64), np.empty(0, np.uint8))
    write_tokens(column_file(folder, column), nameless, counts)
    write_tokens(column_file(folder, column, ".rare"), nameless[:0], counts[:0])


def _count(column: int, parts: list[Placed], rules: Rules, folder: Path) -> None:
    """`tokens` and `counts` are the union of the parts. Its first `settled` entries, the empty token too, have ids."""
    alone = len(parts) == 1 and not rules.base
    if alone:
        tokens, counts, settled = _part_tokens(parts[0], column), parts[0].training_counts(column), 1
    else:
        tokens, counts, settled = _union(column, parts, rules)

    order, falling = ranked(tokens, counts, settled + np.flatnonzero(counts[settled:] > 0))
    room = len(order) if rules.max_size is None else max(rules.max_size - settled - 1, 0)
    admitted = min(int(np.count_nonzero(falling >= rules.min_count)), room)
    named, rare = np.concatenate([np.arange(1, settled), order[:admitted]]), order[admitted:]
    named_counts = np.concatenate([[counts[0], falling[admitted:].sum()], counts[1:settled], falling[:admitted]])
    write_tokens(column_file(folder, column), reordered(tokens, named, RESERVED_TOKENS), named_counts)
    write_tokens(column_file(folder, column, ".rare"), reordered(tokens, rare, []), falling[admitted:])

    final = np.full(len(tokens), UNKNOWN, np.int32)
    final[0], final[named] = 0, np.arange(RESERVED, RESERVED + len(named), dtype=np.int32)
    for placed in parts:
        placed.save(f"ids-{column}", final if alone else final.take(np.load(placed.scratch / f"union-{column}.npy")))


def _union(column: int, parts: list[Placed], rules: Rules) -> tuple[pa.Array, Words, int]:
    table, counts, settled = TokenTable(), np.zeros(1, np.int64), 1

    def add(tokens: pa.Array, more: Words | int) -> Ids:
        nonlocal counts
        ids = table.add_strings(tokens)
        counts = np.concatenate([counts, np.zeros(table.size - len(counts), np.int64)])
        np.add.at(counts, ids, more)
        return ids

    if rules.base:
        old_tokens, old_counts = read_tokens(column_file(rules.base, column))
        add(old_tokens[RESERVED:], old_counts[RESERVED:])
        counts[0], settled = old_counts[0], table.size
        add(*read_tokens(column_file(rules.base, column, ".rare")))
    for placed in parts:
        more = 0 if placed.part.path in rules.counted_before else placed.training_counts(column)
        placed.save(f"union-{column}", add(_part_tokens(placed, column), more))
    return table.contents()[0], counts, settled
