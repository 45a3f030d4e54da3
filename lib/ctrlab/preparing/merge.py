"""The second step: one column's tokens, from all parts, get their final ids. Nothing else needs to be in memory.

The step leaves the column's two vocabulary files in the store, and beside each part an array `ids-<column>` that gives
the final id of each provisional one. In a part, provisional id 0 is the empty token.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrlab.logs.tokens import Ids, TokenTable, Words, string_buffers
from ctrlab.preparing.fingerprints import column_fingerprint
from ctrlab.preparing.items import by_list, list_vocabularies
from ctrlab.preparing.parts import ParsedPart, read_blocks, read_items
from ctrlab.preparing.ranking import ranked, reordered
from ctrlab.preparing.respelling import find_respelling
from ctrlab.preparing.splits import AnySplit
from ctrlab.store.checksums import file_crc
from ctrlab.store.token_files import RARE, TokenFile, blank_tokens, column_file, read_tokens, recorded_crc, write_tokens
from ctrlab.store.vocab import MISSING, RESERVED, RESERVED_TOKENS, UNKNOWN, Column, bucket_ids
from ctrlab.util.files import force_to_disk
from ctrlab.util.native import get, kernel, prefetch, put, read_only

_AHEAD = 32  # rows between a prefetch and its use
# A spreadsheet reads the token 287e0003 as a number, and saves it as 2.87E+05.
_SUSPECTS = {"mangled": r"^[0-9](\.[0-9]+)?E\+[0-9]+$", "spaced": "^ | $"}
_NUMPY_ITEM = r"([-+\d.e]+|nan|True|False)"
_SUSPECTS_IN_LISTS = _SUSPECTS | {"bracketed": rf"^\[(.*[,'\"].*| *({_NUMPY_ITEM} +)+{_NUMPY_ITEM} *)\]$"}


@dataclass(frozen=True)
class Base:
    """The vocabulary that a run starts from, as a cluster's workers can be told of it."""

    folder: Path
    crcs: dict[str, int]  # as its manifest has them; empty if it has none
    is_encoder: bool = False  # which has no files of rare tokens or of buckets

    def read(self, column: int, kind: str = "") -> tuple[pa.Array, Words]:
        """Checked, or damage there would pass into the new store under a fresh checksum."""
        file = column_file(self.folder, column, kind)
        return TokenFile(file, recorded_crc(self.crcs, file)).checked()


@dataclass(frozen=True)
class Rules:
    min_count: int
    max_size: int | None
    buckets: int | None
    base: Base | None
    extend: bool


@dataclass
class Merged:
    size: int
    fingerprint: str
    crcs: dict[Path, int]  # of the files written
    present: int = 0  # fields that hold a token
    unknown: int = 0  # those of them that got id 1
    suspects: dict[str, str] = field(default_factory=dict)  # an example of each kind
    other_spelling: tuple[str, str] | None = None  # a token of the log, and how the vocabulary spells it


def discount_held_out(parsed: ParsedPart, split: AnySplit) -> None:
    """Save the part's counts without its val and test rows. A part counts every row, so that it serves any split."""
    description = parsed.part.description
    shape = parsed.part.shape
    blocks = [block for block in parsed.blocks() if split.codes(block.first_row, block.first_row + block.rows).any()]
    if not blocks:
        return
    counts = [read_tokens(parsed.token_file(column))[1].copy() for column in range(len(description.vocabularies))]
    for saved, block in read_blocks(parsed.part, blocks):
        is_held_out = split.codes(saved.first_row, saved.first_row + saved.rows) > 0
        held_out = np.flatnonzero(is_held_out)
        for column in range(len(description.sparse)):
            _discount(counts[column], block[shape.sparse + column], held_out)
        if saved.items:
            lists = by_list(read_items(parsed.part, saved), block, shape)
            for column, ids, lengths in zip(
                list_vocabularies(description), lists, block[shape.lengths :], strict=False
            ):
                _discount(counts[column], ids, np.flatnonzero(np.repeat(is_held_out, lengths)))
    for column, column_counts in enumerate(counts):
        parsed.save(f"counts-{column}", column_counts)


def merge_column(column: int, parts: list[ParsedPart], all_rules: list[Rules], folder: Path, sync: bool) -> Merged:
    rules = all_rules[column]
    other_spelling = None
    if rules.base and not rules.extend:
        other_spelling = _use_base(column, parts, rules.base, rules.buckets, folder)
    elif rules.buckets:
        _hash_into_buckets(column, parts, rules.buckets, rules.base, folder)
    else:
        _number_by_count(column, parts, rules, folder)

    merged = as_written(column, folder, sync)
    merged.other_spelling = other_spelling
    patterns = _SUSPECTS_IN_LISTS if parts and column in list_vocabularies(parts[0].part.description) else _SUSPECTS
    for parsed in parts:
        tokens, counts = read_tokens(parsed.token_file(column))
        merged.present += int(counts[1:].sum())
        merged.unknown += int(counts[parsed.load(f"ids-{column}") == UNKNOWN].sum())
        merged.suspects = _suspects(tokens, patterns) | merged.suspects
    return merged


def as_written(column: int, folder: Path, sync: bool) -> Merged:
    files = [column_file(folder, column), column_file(folder, column, RARE)]
    if sync:
        for file in files:
            force_to_disk(file)
    tokens, _ = read_tokens(files[0])
    return Merged(len(tokens), column_fingerprint(tokens), {file: file_crc(file) for file in files})


def _suspects(tokens: pa.Array, patterns: dict[str, str]) -> dict[str, str]:
    _, text = string_buffers(tokens)
    if text.min(initial=255) > ord(","):  # no comma, plus sign or space, which spares nearly every log the search
        return {}
    import pyarrow.compute as pc

    examples = {}
    for kind, pattern in patterns.items():
        matches = tokens.filter(pc.match_substring_regex(tokens, pattern))
        if len(matches):
            examples[kind] = pc.min(matches).as_py()[:40]
    return examples


def _part_tokens(parsed: ParsedPart, column: int) -> pa.Array:
    tokens, _ = read_tokens(parsed.token_file(column))
    return tokens


def _use_base(
    column: int, parts: list[ParsedPart], base: Base, buckets: int | None, folder: Path
) -> tuple[str, str] | None:
    """Returns the column's `other_spelling`, if any. An encoder follows it, as it does for served values."""
    for kind in ("", RARE):
        file = column_file(base.folder, column, kind)
        if base.is_encoder and recorded_crc(base.crcs, file) is None:
            size = RESERVED + buckets if buckets and not kind else 0
            write_tokens(column_file(folder, column, kind), *blank_tokens(size))
        else:
            base.read(column, kind)  # only to check it
            shutil.copyfile(file, column_file(folder, column, kind))
    file = column_file(base.folder, column)
    known = Column("", None if buckets else file, buckets, recorded_crc(base.crcs, file))
    for parsed in parts:
        parsed.save(f"ids-{column}", known.encode(_part_tokens(parsed, column)))
    respelling = None if buckets else find_respelling(column, parts, known)
    if respelling and base.is_encoder:
        for parsed, ids in zip(parts, respelling.ids, strict=True):
            parsed.save(f"ids-{column}", ids)
    return respelling.example if respelling else None


def _hash_into_buckets(column: int, parts: list[ParsedPart], buckets: int, base: Base | None, folder: Path) -> None:
    counts = np.zeros(RESERVED + buckets, np.int64) if base is None else base.read(column)[1].copy()
    for parsed in parts:
        ids = bucket_ids(_part_tokens(parsed, column), buckets)
        if not parsed.is_counted:
            np.add.at(counts, ids, parsed.training_counts(column))
        parsed.save(f"ids-{column}", ids)
    empty_tokens, _ = blank_tokens(len(counts))
    write_tokens(column_file(folder, column), empty_tokens, counts, "zstd")  # it is nearly all zeros
    write_tokens(column_file(folder, column, RARE), *blank_tokens(0))  # of an empty slice, Arrow writes all offsets


def _number_by_count(column: int, parts: list[ParsedPart], rules: Rules, folder: Path) -> None:
    # `tokens` holds every distinct token. The first `old` have ids already: the empty token, and those of the base.
    needs_union = len(parts) > 1 or rules.base is not None
    if needs_union:
        tokens, counts, old = _union(column, parts, rules)
    else:
        tokens = _part_tokens(parts[0], column)
        counts = parts[0].training_counts(column)
        old = 1

    candidates = old + np.flatnonzero(counts[old:] > 0)
    by_rank, ranked_counts = ranked(tokens, counts, candidates)
    admitted = int(np.count_nonzero(ranked_counts >= rules.min_count))
    if rules.max_size is not None:
        ids_taken = old + 1  # `tokens` has no entry for the unknown id
        admitted = min(admitted, max(rules.max_size - ids_taken, 0))
    with_ids = np.concatenate([np.arange(1, old), by_rank[:admitted]])
    rare = by_rank[admitted:]
    rare_counts = ranked_counts[admitted:]
    counts_by_id = np.concatenate([[counts[0], rare_counts.sum()], counts[1:old], ranked_counts[:admitted]])
    write_tokens(column_file(folder, column), reordered(tokens, with_ids, RESERVED_TOKENS), counts_by_id)
    write_tokens(column_file(folder, column, RARE), reordered(tokens, rare, []), rare_counts)

    final_ids = np.full(len(tokens), UNKNOWN, np.int32)
    final_ids[0] = MISSING
    final_ids[with_ids] = np.arange(RESERVED, RESERVED + len(with_ids), dtype=np.int32)
    for parsed in parts:
        part_ids = final_ids.take(parsed.load(f"union-{column}")) if needs_union else final_ids
        parsed.save(f"ids-{column}", part_ids)


def _union(column: int, parts: list[ParsedPart], rules: Rules) -> tuple[pa.Array, Words, int]:
    """The distinct tokens of the base and the parts, their counts, and how many at the front have ids already.

    Beside each part it leaves `union-<column>`: where each of the part's tokens is among them.
    """
    table = TokenTable()
    table.reserve(max(parsed.summary.distinct[column] for parsed in parts))
    counts = np.zeros(1, np.int64)  # longer than the table, so that it is seldom copied

    def add(tokens: pa.Array, their_counts: Words | None) -> Ids:
        nonlocal counts
        places = table.add_strings(tokens)
        if len(counts) < table.size:
            longer = np.zeros(2 * table.size, np.int64)  # takes no memory until it is written to
            longer[: len(counts)] = counts
            counts = longer
        if their_counts is not None:
            _add_counts(counts, places, read_only(their_counts))
        return places

    old = 1
    if rules.base:
        base_tokens, base_counts = rules.base.read(column)
        add(base_tokens[RESERVED:], base_counts[RESERVED:])
        counts[0] = base_counts[MISSING]
        old = table.size
        add(*rules.base.read(column, RARE))
    for parsed in parts:
        new_counts = None if parsed.is_counted else parsed.training_counts(column)
        parsed.save(f"union-{column}", add(_part_tokens(parsed, column), new_counts))
    tokens, _ = table.contents()
    return tokens, counts[: table.size], old


@kernel
def _add_counts(counts: Words, places: Ids, more: Words) -> None:
    for i in range(len(places)):
        prefetch(counts, get(places, min(i + _AHEAD, len(places) - 1)))
        put(counts, get(places, i), get(counts, get(places, i)) + get(more, i))


@kernel
def _discount(counts: Words, ids: Ids, rows: Words) -> None:
    for i in range(len(rows)):
        prefetch(counts, get(ids, get(rows, min(i + _AHEAD, len(rows) - 1))))
        token = min(get(ids, get(rows, i)) & 0x7FFFFFFF, len(counts) - 1)  # ids come from a file: stay in bounds
        put(counts, token, get(counts, token) - 1)
