"""Notebook 07's tables: a click log's own tokens, in made-up requests with histories."""

import atexit
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctrlab.lab.inputs import Inputs
from ctrlab.store import Store

GROUP_ROWS = 65_536


def has_tokens(inputs: Inputs) -> bool:
    return inputs.is_synthetic or inputs.token_count > 0


def working_folder(inputs: Inputs) -> Path:
    """The tables are large, but any cell may be run again, so they go only when the kernel does."""
    folder = inputs.scratch / "feature_tables"
    folder.mkdir(exist_ok=True)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@dataclass(frozen=True)
class Requests:
    rows: int  # that share a history
    history_length: int  # on average
    seed: int

    def columns(self, items: pa.Array, start: int = 0) -> dict[str, pa.Array]:
        """For consecutive rows with these items, of which the first is row `start` of the log."""
        random = np.random.default_rng([self.seed, start])
        request = np.arange(len(items)) // self.rows
        first_rows = np.arange(0, len(items), self.rows)
        lengths = random.integers(0, 2 * self.history_length + 1, len(first_rows))
        earlier_rows = random.integers(0, np.repeat(first_rows, lengths) + 1)
        history = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), items.take(earlier_rows)).take(request)
        pairs = pc.binary_join_element_wise(history.values, items.take(history.value_parent_indices()), "_")
        crosses = pa.ListArray.from_arrays(history.offsets, pairs)
        return {"request": pa.array(start + request), "item": items, "history": history, "crosses": crosses}

    def table(self, store: Store, start: int, stop: int) -> pa.Table:
        batch = store[start:stop]
        widest = np.argmax(store.vocab.sizes)
        items = store.vocab[store.sparse_names[widest]].tokens.take(batch.sparse[:, widest]).cast(pa.string())
        numbers = batch.dense if store.dense_names else batch.sparse
        columns = {"row": batch.row, **self.columns(items, start)}
        columns |= {f"number{i}": pa.array(column, from_pandas=True) for i, column in enumerate(numbers.T)}
        if store.labelled:
            columns["label"] = batch.label
        return pa.table(columns)

    def write(self, store: Store, path: Path) -> Path:
        with pq.ParquetWriter(path, self.table(store, 0, 1).schema) as writer:
            for start in range(0, len(store), GROUP_ROWS):
                writer.write_table(self.table(store, start, start + GROUP_ROWS))
        return path


def select(source: Path, columns: Sequence[str], path: Path) -> Path:
    """Writes a file with only these columns."""
    with pq.ParquetFile(source) as file:
        schema = pa.schema([file.schema_arrow.field(name) for name in columns])
        with pq.ParquetWriter(path, schema) as writer:
            for group in range(file.num_row_groups):
                writer.write_table(file.read_row_group(group, columns))
    return path


def distinct_shares(path: Path, columns: Sequence[str]) -> dict[str, float]:
    """Of the strings in each column of lists, in the first row group."""
    with pq.ParquetFile(path) as file:
        group = file.read_row_group(0, columns)
    strings = {name: pc.list_flatten(group[name]) for name in columns}
    return {name: len(column.unique()) / max(1, len(column)) for name, column in strings.items()}
