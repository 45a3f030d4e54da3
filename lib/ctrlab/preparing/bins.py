"""Dense columns as sparse ones too. A value's id is 2 plus the number of *edges* that it has reached, and 0 if missing.

Edges are fitted on training rows: on all of them, or on a million that are spread evenly over a longer log. Which rows
those are follows from their numbers alone.
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.logs.description import LOG_SQUARE, Description
from ctrlab.logs.keys import Ids, Words
from ctrlab.preparing.parts import ParsedPart, leading_columns
from ctrlab.preparing.splits import AnySplit
from ctrlab.store.token_files import RARE, column_file, write_tokens
from ctrlab.store.vocab import RESERVED, RESERVED_TOKENS, bin_ids
from ctrlab.util.splitmix import GOLDEN

SAMPLED_ROWS = 1 << 20
_SMALL_EDGES = [-2, -1, 0, 1, 2]  # of `log_square`, which gives each small whole number a bin
Floats = NDArray[np.float32]


def binned_words(description: Description) -> list[int]:
    """Where a record has each binned column's values."""
    return [len(description.labels) + description.dense.index(name) for name, _ in description.bins]


def fit_edges(parsed: list[ParsedPart], split: AnySplit | None, rows: int, threads: int) -> list[list[float]]:
    """For each binned column. `rows` is the number of training rows."""
    description = parsed[0].part.description
    words = binned_words(description)
    threshold = np.uint64(min(2**64 * SAMPLED_ROWS // max(rows, 1), 2**64 - 1))

    def sample(first_row: int, block: Ids) -> Floats:
        numbers = first_row + _training_rows(split, first_row, block)
        chosen = numbers[(numbers * GOLDEN).view(np.uint64) <= threshold] - first_row
        return block[words].take(chosen, axis=1).view(np.float32)

    columns = np.concatenate(leading_columns(sample, parsed, max(words) + 1, threads), axis=1)
    return [edges_of(values, bins).tolist() for values, (_, bins) in zip(columns, description.bins, strict=True)]


def edges_of(values: Floats, bins: int | str) -> Floats:
    rising = np.sort(values[~np.isnan(values)]) + np.float32(0)  # which makes 0 of -0
    if not len(rising):
        return rising
    if bins == LOG_SQUARE:
        steps = np.arange(1, int(np.log(max(float(rising[-1]), 1)) ** 2) + 1)
        return np.array([*_SMALL_EDGES, *np.exp(np.sqrt(steps))], np.float32)
    starts = rising[np.arange(int(bins)) * len(rising) // int(bins)]
    # A value that fills a whole bin gets one to itself, so that 0 is told from a small count.
    after_common = np.searchsorted(rising, starts[1:][starts[1:] == starts[:-1]], "right")
    return np.unique(np.concatenate([starts, rising[after_common[after_common < len(rising)]]]))[1:]


def count_bins(parsed: list[ParsedPart], split: AnySplit | None, edges: list[list[float]], threads: int) -> list[Words]:
    """For each binned column, the training rows that have each id."""
    counts = [np.zeros(RESERVED + len(its_edges) + 1, np.int64) for its_edges in edges]
    if not parsed:
        return counts
    words = binned_words(parsed[0].part.description)

    def count(first_row: int, block: Ids) -> list[Any]:
        training = _training_rows(split, first_row, block)
        ids = (bin_ids(block[word, training].view(np.float32), own) for word, own in zip(words, edges, strict=True))
        return [np.unique_counts(its_ids) for its_ids in ids]

    for found in leading_columns(count, parsed, max(words) + 1, threads):
        for total, (ids, more) in zip(counts, found, strict=True):
            total[ids] += more
    return counts


def _training_rows(split: AnySplit | None, first_row: int, block: Ids) -> Words:
    rows = block.shape[1]
    return np.arange(rows) if split is None else np.flatnonzero(split.codes(first_row, first_row + rows) == 0)


def write_bins(folder: Path, column: int, edges: list[float], counts: Words) -> None:
    """As a vocabulary, whose tokens are the intervals."""
    bounds = ["-inf", *(np.format_float_positional(np.float32(edge), trim="-") for edge in edges), "inf"]
    tokens = pa.array(
        [*RESERVED_TOKENS, *(f"[{low}, {high})" for low, high in itertools.pairwise(bounds))], pa.large_string()
    )
    write_tokens(column_file(folder, column), tokens, counts)
    write_tokens(column_file(folder, column, RARE), tokens[:0], counts[:0])
