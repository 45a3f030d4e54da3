"""Time `Encoder` against a loop over Python dicts, on requests from a synthetic log of ads.

Both sides get the same requests, in turn, and their results are compared first. The requests are rows of the log's
last day, which the vocabulary has not seen. Each is parsed from JSON just before it is encoded, as in a server, and
that is not timed. FOLDER keeps the log and its store for the next run.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet as pq

import ctrlab
from ctrlab.baselines.serving import DictLoop, Row
from ctrlab.lab import measure
from ctrlab.logs.synthetic_ads import ADS_ROLES, write_ads
from ctrlab.util.checks import count_argument

PEER = "dicts"
OURS = "Encoder"
_MOST_ROWS = 30_000  # in a run: enough that the caches do not hold their tokens

Encode = Callable[[list[Row]], Any]


def prepared(folder: Path, rows: int) -> tuple[ctrlab.Store, Path]:
    """The store, and the file of its last day."""
    log = folder / f"ads-{rows}"
    if not log.exists():
        write_ads(log, rows)
    last_day = max(log.glob("dt=*/*.parquet"))
    split = {"val": last_day.parent.name.removeprefix("dt=")}
    return ctrlab.prepare(log, folder / f"store-{rows}", split=split, sync=False, **ADS_ROLES), last_day


def cases(file: Path) -> dict[str, list[Row]]:
    whole = pq.read_table(file).slice(0, _MOST_ROWS).to_pylist()
    features = [*ADS_ROLES["dense"], *ADS_ROLES["sparse"], *ADS_ROLES["lists"]]
    served = [{name: row[name] for name in features} for row in whole]
    return {
        "features": served,
        "features, with lists as joined text": [
            row | {name: "|".join(row[name]) for name in ADS_ROLES["lists"]} for row in served
        ],
        "whole rows, with labels, weight and time": [row | {"ts": row["ts"].isoformat()} for row in whole],
    }


def require_equal(ours: Any, theirs: Any) -> None:
    for field in ("label", "dense", "sparse", "row", "weight", "time"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field), field, strict=True)
    for name, lists in ours.lists.items():
        np.testing.assert_array_equal(lists.values(), theirs.lists[name].values(), name, strict=True)
        np.testing.assert_array_equal(lists.offsets(), theirs.lists[name].offsets(), name, strict=True)


def timed(encode: Encode, requests: list[str]) -> dict[str, float]:
    seconds = 0.0
    for request in requests:
        rows = json.loads(request)
        start = time.perf_counter()
        encode(rows)
        seconds += time.perf_counter() - start
    return {"seconds": seconds / len(requests)}


def speed(store: ctrlab.Store, rows: list[Row], name: str, args: argparse.Namespace) -> None:
    requests = [json.dumps(rows[start : start + args.request]) for start in range(0, len(rows), args.request)]
    sides: dict[str, Encode] = {PEER: DictLoop(store, rows[0]), OURS: store.encoder}
    for request in map(json.loads, requests):
        require_equal(sides[OURS](request), sides[PEER](request))
    methods = {side: partial(timed, encode, requests) for side, encode in sides.items()}
    runs = measure.compare(methods, args.repeats, value="seconds")
    times = ", ".join(f"{side} {runs.values(side).mean() * 1e6:,.0f} µs" for side in sides)
    print(f"{name}: {measure.ratio_of(runs.values(PEER), runs.values(OURS))}. For a request, {times}. {runs.note}")


def start_up(store: ctrlab.Store, folder: Path, row: Row) -> None:
    """From the files to the first answer. The libraries and the compiled loops are loaded already."""
    store.encoder.save(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"The saved encoder has {size / 2**20:,.1f} MiB.")
    kept = []  # so that neither side is given memory that the other has freed
    for side, load in ((OURS, partial(ctrlab.Encoder.load, folder)), (PEER, partial(DictLoop, store, row))):
        before = measure.private_bytes(psutil.Process())
        start = time.perf_counter()
        kept.append(load())
        kept[-1]([row])
        seconds = time.perf_counter() - start
        memory = measure.private_bytes(psutil.Process()) - before
        print(f"{side}: the first answer after {seconds:.3f} s, with {memory / 2**20:,.0f} MiB more private memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--rows", type=count_argument, default=4_000_000, help="in the log")
    parser.add_argument("--request", type=count_argument, default=100, help="rows in each")
    parser.add_argument("--repeats", type=count_argument, default=10)
    args = parser.parse_args()
    try:
        store, last_day = prepared(args.folder, args.rows)
        print(f"{len(store):,} rows with {sum(store.vocab.sizes):,} ids. {measure.describe_hardware()}.")
        by_name = cases(last_day)
        store.encoder(by_name["features"][:1])
        start_up(store, args.folder / "encoder", by_name["features"][0])
        for name, rows in by_name.items():
            speed(store, rows, name, args)
    except ctrlab.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
