"""Time shuffled `Batches` with lists against `take` in memory, by Arrow and by NumPy, on a synthetic log of ads.

Each side gives a whole epoch of the same fields as tensors, with raw dense values, start included. Preparing the store
and putting the peers' rows in memory are not timed. FOLDER keeps the store for the next run.
"""

import argparse
import shutil
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import ctrlab
from ctrlab.baselines.loaders import TakeEvents, arrow_take, numpy_take, require_rows_of
from ctrlab.lab import measure
from ctrlab.logs.synthetic_ads import ADS_ROLES, write_ads
from ctrlab.util.checks import count_argument
from ctrlab.util.files import local_path

OURS = "Batches"
PEERS = {"Arrow's take": arrow_take, "NumPy's take and repeat": numpy_take}


def ads_store(folder: Path, rows: int) -> ctrlab.Store:
    path = folder / f"ads-store-{rows}"
    if not (path / "manifest.json").exists():
        log = write_ads(folder / f"ads-for-batches-{rows}", rows)
        ctrlab.prepare(log, path, sync=False, **ADS_ROLES)
        shutil.rmtree(log)
    return ctrlab.Store(path)


def epoch(loader: Iterable[ctrlab.EventBatch], rows: int) -> dict[str, float]:
    start = time.perf_counter()
    cpu_start = time.process_time()
    for _ in loader:
        pass
    return {"rate": rows / (time.perf_counter() - start), "cpu_rate": rows / (time.process_time() - cpu_start)}


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=local_path, metavar="FOLDER")
    add("--rows", type=count_argument, default=4_000_000, metavar="N", help="default: %(default)s")
    add("--repeats", type=count_argument, default=10, metavar="N", help="timed epochs; default: %(default)s")
    add("--batch-sizes", type=count_argument, nargs="+", default=[4096, 256], metavar="N", help="default: 4096 256")
    add("--threads", type=count_argument, default=2, metavar="N", help="of each side; default: %(default)s")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = arguments(argv)
    store = ads_store(args.folder, args.rows)
    whole = store[:]
    takes = {name: make_take(whole) for name, make_take in PEERS.items()}
    items = sum(len(lists.values()) for lists in whole.lists.values())
    print(f"{len(store):,} rows with {items / len(store):.1f} list items each. {measure.describe_hardware()}.\n")
    print("| Batch | Rows/s | Peer | Rows/s | Ratio | By CPU time |\n|---|---|---|---|---|---|")
    notes = set()
    for size in args.batch_sizes:
        loaders: dict[str, Iterable[ctrlab.EventBatch]] = {
            OURS: ctrlab.Batches(store, size, dense="raw", threads=args.threads),
            **{name: TakeEvents(take, len(store), size, args.threads) for name, take in takes.items()},
        }
        for loader in loaders.values():
            require_rows_of(store, loader)  # which also compiles our loops and fills the page cache
        methods = {name: partial(epoch, loader, len(store)) for name, loader in loaders.items()}
        runs = measure.compare(methods, args.repeats, warm_up=False)
        for peer in PEERS:
            ours, theirs = (f"{runs.mean(name).value / 1e6:.3g}M" for name in (OURS, peer))
            ratios = f"{runs.ratio(OURS, peer)} | {runs.ratio(OURS, peer, 'cpu_rate')}"
            print(f"| {size:,} | {ours} | {peer} | {theirs} | {ratios} |")
        notes.add(runs.note)
    print("", *sorted(notes), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except ctrlab.Error as error:
        raise SystemExit(str(error)) from None
