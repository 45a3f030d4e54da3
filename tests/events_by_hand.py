"""Random logs with every role, and the plain twin of what `prepare` makes of them."""

import bisect
import csv
import random
import zlib
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

START = datetime(2026, 5, 1, tzinfo=UTC)
ITEMS = ["a", "b", "c", "ad_1", "ad_22", "an item with a long name", "äö", "NA", "7"]
SCHEMA = pa.schema(
    {
        "row_id": pa.string(),
        "at": pa.timestamp("us", "UTC"),
        "user": pa.int64(),
        "item": pa.string(),
        "tags": pa.list_(pa.string()),
        "seen": pa.list_(pa.string()),
        "price": pa.float64(),
        "click": pa.int8(),
        "buy": pa.int8(),
        "w": pa.float64(),
    }
)
ROLES = {
    "label": ["click", "buy"],
    "time": "at",
    "weight": "w",
    "keep": ["row_id"],
    "dense": ["price"],
    "sparse": ["user", "item"],
    "lists": {"tags": {"sep": "|"}, "seen": {"sep": "|", "vocab": "item", "last": 3}},
    "bins": {"price": 4},
}


def event_rows(count, seed=0):
    """Over four days, in no order, and with many equal times."""
    draw = random.Random(seed)
    return [
        {
            "row_id": f"r{seed}-{number}",
            "at": START + timedelta(hours=number % 4 * 24 + draw.randrange(3), microseconds=draw.choice([0, 0, 17])),
            "user": draw.choice([None, 10**18 + number, *range(5)]),
            "item": draw.choice([None, *ITEMS[:6]]),
            "tags": draw.choices(["x", "y", "z", f"only {number}"], k=draw.randrange(4)),
            "seen": draw.choices(ITEMS, k=draw.randrange(6)),
            "price": draw.choice([None, 0.0, draw.randrange(400) / 4]),
            "click": number % 3 % 2,
            "buy": draw.randrange(2),
            "w": draw.choice([0.5, 1.0, 4.0]),
        }
        for number in range(count)
    ]


def write_events(file, rows, group_rows=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".parquet":
        schema = pa.schema(SCHEMA.field(name) for name in rows[0])
        pq.write_table(pa.Table.from_pylist(rows, schema), file, row_group_size=group_rows)
        return file
    with open(file, "w", encoding="utf-8", newline="") as opened:
        writer = csv.writer(opened)
        writer.writerow(rows[0])
        writer.writerows(
            ["|".join(value) if isinstance(value, list) else value for value in row.values()] for row in rows
        )
    return file


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def tokens_by_vocabulary(row):
    user = [] if row.get("user") is None else [str(row["user"])]
    item = [row["item"]] if row.get("item") else []
    return {"user": user, "item": item + row["seen"][-3:], "tags": row["tags"]}


def vocabularies(training_rows, min_count=None):
    """Each token's id, and each token's count."""
    counts = {name: Counter() for name in ("user", "item", "tags")}
    for row in training_rows:
        for name, tokens in tokens_by_vocabulary(row).items():
            counts[name].update(tokens)
    ids = {}
    for name, counter in counts.items():
        least = (min_count or {}).get(name, (min_count or {}).get("*", 1))
        ranked = sorted((-count, token.encode()) for token, count in counter.items() if count >= least)
        ids[name] = {token.decode(): number for number, (_, token) in enumerate(ranked, 2)}
    return ids, counts


def assert_holds_events(store, rows, ids, buckets=None):
    def id_of(column, token):
        if token is None:
            return 0
        if column in (buckets or {}):
            return 2 + zlib.crc32(str(token).encode()) % buckets[column]
        return ids[column].get(str(token), 1)

    def bin_of(price):
        return 0 if price is None else 2 + bisect.bisect_right(edges, price)

    edges = store.vocab.facts["by_column"]["price_bin"]["edges"]
    batch = store[:]
    assert batch.label.tolist() == [[row["click"], row["buy"]] for row in rows]
    assert batch.weight.tolist() == [row["w"] for row in rows]
    assert batch.time.tolist() == [round(row["at"].timestamp() * 1e6) for row in rows]
    np.testing.assert_array_equal(batch.dense, np.array([[row["price"]] for row in rows], np.float32))
    sparse = [[id_of("user", row["user"]), id_of("item", row["item"]), bin_of(row["price"])] for row in rows]
    assert batch.sparse.tolist() == sparse
    assert batch.lists["tags"].tolist() == [[id_of("tags", tag) for tag in row["tags"]] for row in rows]
    assert batch.lists["seen"].tolist() == [[id_of("item", item) for item in row["seen"][-3:]] for row in rows]
    assert store.to_pandas()["row_id"].tolist() == [row["row_id"] for row in rows]
