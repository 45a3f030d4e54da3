"""Days of a small shop's log as pandas frames, which are also the twins of their stores."""

import numpy as np
import pandas as pd

import ctrlab
from ctrlab.store import EventBatch

PLAIN = {"label": "click", "dense": ["price", "age"], "sparse": ["user", "item"]}
EVENTS = PLAIN | {
    "label": ["click", "buy"],
    "time": "ts",
    "weight": "w",
    "keep": ["id"],
    "lists": {"tags": None, "history": {"vocab": "item"}},
}
START = pd.Timestamp("2026-12-01", tz="UTC")


def day(number, rows=120):
    """Its hours are in no order, and some of its tokens are new."""
    rng = np.random.default_rng(number)

    def tokens(prefix, count):
        return [f"{prefix}{value}" for value in rng.integers(0, 8 + 3 * number, count)]

    frame = pd.DataFrame(
        {
            "click": (rng.random(rows) < 0.3).astype(np.float32),
            "buy": (rng.random(rows) < 0.5).astype(np.float32),
            "ts": START + pd.to_timedelta(24 * number + rng.integers(0, 24, rows), "h"),
            "w": rng.integers(1, 9, rows).astype(np.float32) / 2,
            "id": [f"row {number}.{row}" for row in range(rows)],
            "price": rng.integers(0, 99, rows).astype(np.float32) / 4,
            "age": rng.integers(18, 80, rows).astype(np.float32),
            "user": tokens("u", rows),
            "item": tokens("i", rows),
            "tags": [tokens("t", length) for length in rng.integers(0, 3, rows)],
            "history": [tokens("i", length) for length in rng.choice([0, 1, 5, 20], rows)],
        }
    )
    frame.loc[rng.random(rows) < 0.1, "price"] = np.nan
    frame.loc[rng.random(rows) < 0.1, "user"] = None
    return frame


def prepare(frame, folder, **options):
    log = folder.with_suffix(".csv")
    joined = {name: frame[name].map("|".join) for name in ("tags", "history") if name in frame}
    frame.assign(**joined).to_csv(log, index=False)
    return ctrlab.prepare(log, folder, quiet=True, sync=False, **options)


def cells(values):
    return [None if value != value else value for value in values.tolist()]


def assert_holds(store, twin, positions=slice(None)):
    """Of `take` and of `to_pandas`. The twin has just the store's columns, and is indexed by row."""
    assert len(store) == len(twin)
    expected = twin.iloc[positions]
    frame = store.to_pandas(positions)
    assert frame.index.tolist() == expected.index.tolist()
    assert sorted(frame) == sorted(expected), list(frame)
    for name in frame:
        assert cells(frame[name]) == cells(expected[name]), name

    batch = EventBatch(*store[positions])
    np.testing.assert_array_equal(batch.dense, expected[store.dense_names].to_numpy(), strict=True)
    for name, ids in zip(store.sparse_names, batch.sparse.T, strict=True):
        assert ids.tolist() == store.vocab[name].encode(cells(expected[name])).tolist()
    for name in store.list_names:
        assert list(map(store.vocab[name].decode, batch.lists[name].tolist())) == expected[name].tolist()
        assert batch.lists[name].offsets()[0][0] == 0
