"""The fastest way that we know to prepare the Parquet log of ads with polars, Arrow and NumPy.

It is told the columns and their types, saves one array a column, and checks nothing. polars reads a column when it is
needed, and Arrow numbers the tokens. docs/speed.md lists the ways that were slower.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctrlab.baselines.vocabularies import ranked_codes
from ctrlab.util.files import PathLike
from ctrlab.util.threads import thread_count

_SAMPLED_ROWS = 1 << 20  # for the edges of bins


def with_polars(folder: PathLike, out: PathLike, roles: Mapping[str, Any], split: Mapping[str, str]) -> None:
    """`roles` and `split` are as `prepare` takes them."""
    peer = _Peer(sorted(Path(folder).glob("*/*.parquet")), Path(out))
    peer.save_times(roles["time"], split)
    sharing: dict[str, dict[str, int | None]] = {}  # the lists of each vocabulary, with their `last`
    for name, rules in roles["lists"].items():
        sharing.setdefault(rules.get("vocab", name), {})[name] = rules.get("last")
    with ThreadPoolExecutor(thread_count()) as pool:
        tasks = [
            pool.submit(peer.save_tokens, name, name in roles["sparse"], sharing.get(name, {}))
            for name in dict.fromkeys([*sharing, *roles["sparse"]])  # those with lists take longest
        ]
        numbers = [*roles["label"], *roles["dense"], roles["weight"]]
        tasks += [pool.submit(peer.save_numbers, name, roles["bins"].get(name)) for name in numbers]
        tasks.append(pool.submit(peer.rows.select(roles["keep"]).sink_ipc, Path(out, "kept.arrow")))
    for task in tasks:
        task.result()


class _Peer:
    def __init__(self, files: Sequence[Path], out: Path) -> None:
        self.rows = pl.scan_parquet(list(files), glob=False, hive_partitioning=False)
        self._out = out
        out.mkdir(parents=True, exist_ok=True)

    def _column(self, name: str) -> pl.Series:
        return self.rows.select(name).collect(engine="in-memory").to_series()

    def _save(self, name: str, values: NDArray[Any]) -> None:
        np.save(self._out / f"{name}.npy", values)

    def save_times(self, name: str, split: Mapping[str, str]) -> None:
        times = self._column(name).dt.epoch("us").to_numpy()
        starts = [np.datetime64(start, "us").astype(np.int64) for start in split.values()]
        splits = sum((times >= start).view(np.uint8) for start in starts)
        self._is_training = splits == 0
        self._save(name, times)
        self._save("split", np.asarray(splits))

    def save_numbers(self, name: str, bins: int | None) -> None:
        values = self._column(name).cast(pl.Float32).to_numpy()
        self._save(name, values)
        if bins:
            training = values[self._is_training]
            sample = training[:: len(training) // _SAMPLED_ROWS + 1]
            edges = _edges(np.sort(sample[~np.isnan(sample)]), bins)
            ids = np.searchsorted(edges, values, "right").astype(np.int32) + 2
            ids[np.isnan(values)] = 0
            self._save(f"{name}_bin", ids)

    def save_tokens(self, name: str, is_sparse: bool, lists: Mapping[str, int | None]) -> None:
        """One vocabulary, and the ids of all the columns that have it."""
        tokens = {name: pa.chunked_array(self._column(name))} if is_sparse else {}  # strings stay as polars' views
        lengths = {}
        for list_name in lists:
            column = pa.chunked_array(self._column(list_name))
            tokens[list_name] = pc.list_flatten(column)
            lengths[list_name] = pc.list_value_length(column).to_numpy()
        chunks = pa.chunked_array([chunk for one in tokens.values() for chunk in one.chunks]).dictionary_encode().chunks
        all_codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
        codes = dict(zip(tokens, np.split(all_codes, np.cumsum(list(map(len, tokens.values())))), strict=False))
        dictionary = chunks[0].dictionary
        if not pa.types.is_integer(dictionary.type):
            dictionary = dictionary.cast(pa.large_string())

        for list_name, last in lists.items():
            codes[list_name], lengths[list_name] = _final_items(codes[list_name], lengths[list_name], last)
            self._save(f"{list_name}_offsets", np.append(0, np.cumsum(lengths[list_name])))
        counts = np.zeros(len(dictionary), np.int64)
        for column_name, its_codes in codes.items():
            is_counted = (
                np.repeat(self._is_training, lengths[column_name]) if column_name in lists else self._is_training
            )
            counts += np.bincount(its_codes[is_counted], minlength=len(counts))

        counted = np.flatnonzero(counts)
        order = counted[ranked_codes(dictionary.take(counted), counts[counted])]
        id_of_code = np.ones(len(counts), np.int32)
        id_of_code[order] = np.arange(2, 2 + len(order), dtype=np.int32)
        for column_name, its_codes in codes.items():
            self._save(column_name, id_of_code.take(its_codes))
        ranked = pa.table({"token": dictionary.take(order), "count": counts.take(order)})
        with pa.ipc.new_file(str(self._out / f"{name}.arrow"), ranked.schema) as writer:
            writer.write_table(ranked)


def _edges(rising: NDArray[np.float32], bins: int) -> NDArray[np.float32]:
    quantiles, repeats = np.unique_counts(rising[np.arange(bins) * len(rising) // bins])
    after_common = np.searchsorted(rising, quantiles[repeats > 1], "right")
    return np.union1d(quantiles, rising[after_common[after_common < len(rising)]])[1:]


def _final_items(codes: NDArray[Any], lengths: NDArray[Any], last: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
    """On the codes, which is quicker than `list.tail` on the tokens."""
    if last is None:
        return codes, lengths
    is_kept = np.ones(len(codes), bool)
    long = np.flatnonzero(lengths > last)
    excess = lengths[long] - last
    starts = (np.cumsum(lengths) - lengths)[long]
    is_kept[np.repeat(starts - (np.cumsum(excess) - excess), excess) + np.arange(excess.sum())] = False
    return codes[is_kept], np.minimum(lengths, last)
