"""Other ways from plain tab-separated text to vocabularies and arrays on disk.

Each does the work of `prepare`: a vocabulary with counts for each column, ids by falling count with ties in byte order,
and everything saved. They save one array a column, and so are spared turning columns into rows. Each returns its rows.

Each imports its own libraries, so that a process which runs one peer is not charged for the memory of the others.
"""

import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs.layout import Layout
from ctrlab.util.threads import thread_count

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
        codes, tokens = pd.factorize(table[name])
        return codes, pa.array(tokens)

    _save(layout, out, lambda name: table[name].to_numpy(), factorize)
    return len(table)


def with_pyarrow(text: Path, layout: Layout, out: Path) -> int:
    table = _read_with_arrow(text, layout)

    def factorize(name: str) -> tuple[Any, Any]:
        encoded = table[name].dictionary_encode().combine_chunks()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary

    _save(layout, out, lambda name: table[name].to_numpy(), factorize)
    return len(table)


def with_polars(text: Path, layout: Layout, out: Path, hex_tokens: bool = True) -> int:
    """The fastest that we know of: polars turns Criteo's hex tokens into integers, and pandas numbers those."""
    import pandas as pd
    import polars as pl

    schema = {name: pl.Float32 for name in layout.numbers} | {name: pl.String for name in layout.sparse}
    rows = pl.scan_csv(text, separator="\t", has_header=False, schema=schema, quote_char=None, glob=False)
    if hex_tokens:
        rows = rows.with_columns(pl.col(pl.String).str.to_integer(base=16, dtype=pl.UInt32))
    table = rows.collect(engine="streaming")

    def factorize(name: str) -> tuple[Any, Any]:
        column = table.get_column(name)
        if not hex_tokens:
            encoded = column.to_arrow().cast("large_string").dictionary_encode()
            return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary
        masked = pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
        codes, tokens = pd.factorize(masked if column.null_count() else column.to_numpy())
        return codes, np.asarray(tokens, np.uint32)

    _save(layout, out, lambda name: table.get_column(name).to_numpy(), factorize)
    return len(table)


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


def _save(
    layout: Layout, out: Path, numbers: Callable[[str], Any], factorize: Callable[[str], tuple[Any, Any]]
) -> None:
    """`factorize` gives a column's codes, with -1 for missing, and its tokens in NumPy or Arrow."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def save_tokens(column: int) -> None:
        codes, tokens = factorize(layout.sparse[column])
        counts = np.bincount(codes + 1)[1:]  # without the missing
        if isinstance(tokens, np.ndarray):
            order = np.argsort((-counts << 32) | tokens)  # one key for both: falling count, then the 32-bit token
        else:
            table = pa.table({"count": counts, "token": tokens})
            order = pc.sort_indices(table, [("count", "descending"), ("token", "ascending")]).to_numpy()
        id_of_code = np.zeros(len(order) + 1, np.int32)  # code -1 takes the extra 0 at the end
        id_of_code[order] = np.arange(len(order)) + _FIRST_ID
        np.save(out / f"ids-{column}.npy", id_of_code.take(codes))
        ranked = pa.table({"token": tokens.take(order), "count": counts.take(order)})
        with pa.ipc.new_file(str(out / f"tokens-{column}.arrow"), ranked.schema) as writer:
            writer.write_table(ranked)

    def save_numbers(column: int) -> None:
        np.save(out / f"numbers-{column}.npy", numbers(layout.numbers[column]))

    out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(save_tokens, range(len(layout.sparse))))
        list(pool.map(save_numbers, range(len(layout.numbers))))


def with_ctrlab(text: Path, layout: Layout, out: Path) -> int:
    """`prepare` in the peers' form, so that a fresh process can be asked to run any of them."""
    from ctrlab.preparing import prepare

    return len(prepare(text, out, layout=layout, quiet=True, sync=False))  # no peer forces its files to disk
