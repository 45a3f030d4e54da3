"""A sample of all of a log, and its rows as text.

It is runs of consecutive rows, in the order of the log. So it drifts as the log does, and neighbours stay neighbours.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctrlab.logs import Layout
from ctrlab.store import Store
from ctrlab.store.batch import Ragged
from ctrlab.store.vocab import MISSING
from ctrlab.util.files import replacing

RUNS = 50
_ROWS_AT_ONCE = 1 << 16


def sample_rows(total_rows: int, rows: int, seed: int) -> NDArray[np.int64]:
    """One run from each of `RUNS` equal parts. Its place there is random, or all might fall on one hour of the day."""
    runs = min(RUNS, rows)
    shares = np.arange(runs + 1)
    lengths = np.diff(shares * rows // runs)
    left_out_before = shares * (total_rows - rows) // runs
    shifts = np.random.default_rng(seed).integers(left_out_before[:-1], left_out_before[1:], endpoint=True)
    return np.arange(rows) + np.repeat(shifts, lengths)


def in_time_order(store: Store, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    blocks = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
    times = np.concatenate([store[block].time for block in blocks])
    return rows[np.argsort(times, kind="stable")]


def write_text(store: Store, rows: NDArray[np.int64], layout: Layout, path: Path) -> None:
    """These rows, with the columns of `layout`, as tab-separated lines in which a missing value is an empty field."""
    with replacing(path) as draft, open(draft, "wb") as text:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            text.write(_as_text(store, rows[start : start + _ROWS_AT_ONCE], layout.dense, layout.sparse))


def _last_items(lists: Ragged) -> NDArray[np.int32]:
    (offsets,) = lists.offsets()
    has_items = np.diff(offsets) > 0
    ids = np.full(len(has_items), MISSING, np.int32)
    ids[has_items] = lists.values()[offsets[1:][has_items] - 1]
    return ids


def _as_text(store: Store, rows: NDArray[np.int64], dense: Sequence[str], sparse: Sequence[str]) -> bytes:
    batch = store.plain()[rows]
    numbers = [batch.dense[:, store.dense_names.index(name)] for name in dense]
    if batch.label is not None:
        numbers.insert(0, batch.label)
    fields = []
    for values in numbers:
        with_nulls = pa.array(np.ascontiguousarray(values), from_pandas=True)  # NaN becomes null
        fields.append(with_nulls.cast(pa.string()).fill_null(""))
    for name in sparse:
        if name in store.list_names:
            ids = _last_items(store[rows].lists[name])
        else:
            ids = np.ascontiguousarray(batch.sparse[:, store.sparse_names.index(name)])
        tokens = store.vocab[name].tokens.take(ids).cast(pa.string())
        fields.append(pc.replace_substring_regex(tokens, r"[\t\r\n]", "_"))
    lines = pc.binary_join_element_wise(*fields, "\t").to_pylist()
    # With one column, a missing value would leave a blank line, which is no row.
    return "".join(f"{line if line.strip(' ') else 'nan'}\n" for line in lines).encode()
