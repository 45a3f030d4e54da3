"""Other ways from plain tab-separated text to vocabularies and arrays on disk.

Each does the work of `prepare`: a vocabulary with counts for each column, ids by falling count with ties in byte order,
and everything saved. They save one array a column, and so are spared turning columns into rows. Each returns its rows.

Each imports its own libraries, so that a process which runs one peer is not charged for the memory of the others.
"""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.threads import thread_count

if TYPE_CHECKING:
    from ctrlab.logs.layout import Layout  # which would bring numba in

_FIRST_ID = 2  # 0 is for a missing token, and 1 for an unknown one


def saved_ids(out: Path, layout: Layout) -> NDArray[np.int32]:
    """What a peer wrote, as `Batch.sparse`."""
    return np.column_stack([np.load(out / f"ids-{column}.npy") for column in range(len(layout.sparse))])


def with_loops(text: Path, layout: Layout, out: Path) -> int:
    """The recipe's way: one pass of Python to count, and another to encode."""

    def rows() -> Iterator[list[str]]:
        with open(text, encoding="utf-8", newline="\n") as file:
            yield from (line.rstrip("\n").split("\t") for line in file)

    first_token = len(layout.numbers)
    counters: list[Counter[str]] = [Counter() for _ in layout.sparse]
    for fields in rows():
        for counter, token in zip(counters, fields[first_token:], strict=True):
            counter[token] += 1

    ranked = []
    word2id = []
    for counter in counters:
        by_count = sorted((-count, token) for token, count in counter.items() if token)
        ranked.append(by_count)
        word2id.append({"": 0} | {token: number for number, (_, token) in enumerate(by_count, _FIRST_ID)})

    count = counters[0].total()
    numbers = np.empty((count, first_token), np.float32)
    ids = np.empty((count, len(word2id)), np.int32)
    for row, fields in enumerate(rows()):
        numbers[row] = [float(field or "nan") for field in fields[:first_token]]
        ids[row] = [known[token] for known, token in zip(word2id, fields[first_token:], strict=True)]

    out.mkdir(parents=True, exist_ok=True)
    (out / "tokens.pkl").write_bytes(pickle.dumps(ranked))
    np.save(out / "numbers.npy", numbers)
    for column, values in enumerate(ids.T):
        np.save(out / f"ids-{column}.npy", values)
    return count


def with_pandas(text: Path, layout: Layout, out: Path) -> int:
    import pandas as pd
    import pyarrow as pa

    table = _read_with_arrow(text, layout).to_pandas()  # what engine="pyarrow" does, with the types declared

    def factorize(name: str) -> tuple[Any, Any]:
        codes, tokens = pd.factorize(table[name], use_na_sentinel=False)
        return codes, pa.array(tokens)

    save_columns(layout.numbers, layout.sparse, out, lambda name: table[name].to_numpy(), factorize)
    return len(table)


def with_pyarrow(text: Path, layout: Layout, out: Path) -> int:
    table = _read_with_arrow(text, layout)
    save_columns(
        layout.numbers, layout.sparse, out, lambda name: table[name].to_numpy(), lambda name: coded(table[name])
    )
    return len(table)


def with_polars(text: Path, layout: Layout, out: Path, hex_tokens: bool = True) -> int:
    """The fastest that we know of: polars reads, and Arrow numbers the tokens.

    `hex_tokens` says that every token has eight characters, as Criteo's have, so that it can be read as an integer.
    """
    import polars as pl
    import pyarrow as pa

    schema = {name: pl.Float32 for name in layout.numbers} | {name: pl.String for name in layout.sparse}
    rows = pl.scan_csv(text, separator="\t", has_header=False, schema=schema, quote_char=None, glob=False)
    table = (tokens_as_words(rows) if hex_tokens else rows).collect(engine="streaming")

    def factorize(name: str) -> tuple[Any, Any]:
        return coded(pa.chunked_array([chunk.to_arrow() for chunk in table.get_column(name).get_chunks()]))

    save_columns(layout.numbers, layout.sparse, out, lambda name: table.get_column(name).to_numpy(), factorize)
    return len(table)


def tokens_as_words(rows: Any) -> Any:
    """A polars frame's eight-byte tokens as integers that sort as the text does. It is quicker than parsing hex."""
    import polars as pl

    return rows.with_columns(pl.col(pl.String).cast(pl.Binary).bin.reinterpret(dtype=pl.UInt64, endianness="big"))


def coded(column: Any) -> tuple[Any, Any]:
    """The codes and the tokens of an Arrow column, with null as one of the tokens."""
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks], dtype=np.intp), chunks[0].dictionary


def _read_with_arrow(text: Path, layout: Layout) -> Any:
    import pyarrow as pa
    from pyarrow import csv

    types = {name: pa.float32() for name in layout.numbers} | {name: pa.string() for name in layout.sparse}
    return csv.read_csv(
        text,
        csv.ReadOptions(column_names=layout.columns, block_size=1 << 22),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
    )


def save_columns(
    numbers: Sequence[str],
    sparse: Sequence[str],
    out: Path,
    values: Callable[[str], Any],
    factorize: Callable[[str], tuple[Any, Any]],
) -> None:
    """`factorize` gives a column's codes in NumPy, and its tokens in Arrow, where null is the missing one."""
    import pyarrow as pa

    def save_tokens(column: int) -> None:
        codes, tokens = factorize(sparse[column])
        counts = np.bincount(codes)
        order = ranked_codes(tokens, counts)
        id_of_code = np.zeros(len(tokens), np.int32)
        id_of_code[order] = np.arange(_FIRST_ID, _FIRST_ID + len(order), dtype=np.int32)
        np.save(out / f"ids-{column}.npy", id_of_code.take(codes))
        ranked = pa.table({"token": tokens.take(order), "count": counts.take(order)})
        with pa.ipc.new_file(str(out / f"tokens-{column}.arrow"), ranked.schema) as writer:
            writer.write_table(ranked)

    def save_numbers(column: int) -> None:
        np.save(out / f"numbers-{column}.npy", values(numbers[column]))

    out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(save_tokens, range(len(sparse))))
        list(pool.map(save_numbers, range(len(numbers))))


def ranked_codes(tokens: Any, counts: NDArray[np.intp]) -> NDArray[np.intp]:
    """The codes of all tokens but the missing one, by falling count and then by token."""
    import pyarrow as pa
    import pyarrow.compute as pc

    present = np.flatnonzero(tokens.is_valid())
    tokens = tokens.drop_null()
    is_integer = pa.types.is_integer(tokens.type)
    by_token = present[np.argsort(tokens.to_numpy()) if is_integer else pc.sort_indices(tokens).to_numpy()]
    keys = (-counts[by_token] << 32) | np.arange(len(by_token))  # sorting one key is quicker than a stable sort
    return by_token[np.sort(keys) & 0xFFFFFFFF]


def with_ctrlab(text: Path, layout: Layout, out: Path) -> int:
    """`prepare` in the peers' form, so that a fresh process can be asked to run any of them."""
    from ctrlab.preparing import prepare

    return len(prepare(text, out, layout=layout, quiet=True, sync=False))  # no peer forces its files to disk
