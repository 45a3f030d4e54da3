"""The figures of docs/speed.md that benchmark.py leaves out: the full 45.8M rows, commas, and one gzip stream.

Takes about five minutes and 30 GB in FOLDER, and prints each figure. Run it on an idle machine.
`same_tokens` and `cost_of_sync` run two of benchmark.py's experiments, on its plain file.
"""

import argparse
import gc
import gzip
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import ctrlab
from ctrlab.baselines.shapes import SHAPES
from ctrlab.lab import measure, shapes
from ctrlab.logs.files import open_log
from ctrlab.util.files import local_path, replacing

KAGGLE_ROWS = 45_840_617
STORED_ROW_BYTES = 160
PIECE = 1 << 22  # bytes
REPEATS = 3


def synthetic(folder: Path, rows: int) -> Path:
    log = folder / f"synthetic-{rows}.tsv"
    if not log.exists():
        seconds = measure.seconds(lambda: ctrlab.synth(log, rows))
        print(f"synth, {rows:,} rows: {seconds:.1f} s")
    return log


def preparing(log: Path) -> Callable[[], ctrlab.Store]:
    """The work of preparing it anew. The old store is removed now, before any clock starts."""
    store = log.with_name("store")
    shutil.rmtree(store, ignore_errors=True)
    return partial(ctrlab.prepare, log, store, quiet=True, sync=False)


def seconds_to_prepare(*logs: Path) -> pd.DataFrame:
    runs = measure.in_turns(lambda log: {"method": log.name, "seconds": measure.seconds(preparing(log))}, logs, REPEATS)
    return measure.summarise(runs, "seconds")


def seconds_to_decompress(packed: Path) -> pd.DataFrame:
    openers: dict[str, Any] = {"zlib": gzip.open, "as prepare does": open_log}

    def run(method: str) -> dict[str, Any]:
        start = time.perf_counter()
        with openers[method](packed) as file:
            while file.read(PIECE):
                pass
        return {"method": f"decompress alone, {method}", "seconds": time.perf_counter() - start}

    return measure.summarise(measure.in_turns(run, openers, REPEATS), "seconds")


def write_through(path: Path, size: int) -> None:
    piece = os.urandom(PIECE)
    with open(path, "wb") as file:
        file.writelines(piece for _ in range(size // PIECE))
        os.fsync(file.fileno())


def other_inputs(folder: Path) -> None:
    """The same rows with tabs, with commas, and gzipped."""
    log = synthetic(folder, 4_000_000)
    commas = folder / "commas.csv"
    packed = folder / "packed.gz"
    if not packed.exists():
        commas.write_bytes(log.read_bytes().replace(b"\t", b","))
        with open(log, "rb") as source, replacing(packed) as draft, gzip.open(draft, "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
    print(seconds_to_prepare(log, commas, packed))
    print(seconds_to_decompress(packed))


def same_tokens(folder: Path) -> None:
    print(shapes.markdown(pd.DataFrame(shapes.Benchmark(folder).ten_times(SHAPES["plain"]))))


def cost_of_sync(folder: Path) -> None:
    print(shapes.markdown(pd.DataFrame(shapes.Benchmark(folder).cost_of_sync(SHAPES["plain"]))))


def full_size(folder: Path) -> None:
    """As many rows as Criteo's Kaggle log, beside what the disk alone would take."""
    seconds = seconds_to_prepare(synthetic(folder, 4_000_000))["seconds"].item()
    print(f"prepare 4M rows: {4 / seconds:.2f}M rows/s")

    log = synthetic(folder, KAGGLE_ROWS)
    measure.forget_file(log)
    seconds = measure.seconds(lambda: measure.read_through(log))
    print(f"read {log.stat().st_size / 1e9:.2f} GB from the disk: {seconds:.1f} s")
    seconds = measure.seconds(lambda: write_through(folder / "written", STORED_ROW_BYTES * KAGGLE_ROWS))
    print(f"write as much as the store takes to the disk: {seconds:.1f} s")
    (folder / "written").unlink()

    for cache, set_cache in (("warm", measure.read_through), ("cold", measure.forget_file)):
        work = preparing(log)
        set_cache(log)
        with measure.PeakMemory() as memory:
            seconds = measure.seconds(work)
        rate = KAGGLE_ROWS / seconds / 1e6
        print(f"prepare, {cache}: {seconds:.1f} s, {rate:.2f}M rows/s, {memory.peak / 2**30:.2f} GiB")
    print(f"{sum(size - 2 for size in ctrlab.Store(folder / 'store').vocab.sizes):,} distinct tokens")


def epochs(folder: Path) -> None:
    """Passes over the full-size store, beside a sequential read of its file."""
    file = ctrlab.prepare(synthetic(folder, KAGGLE_ROWS), folder / "store", quiet=True).file

    def epoch(order: str) -> int:
        batches = ctrlab.Batches(ctrlab.Store(folder / "store"), 4096, order, dense="raw")
        return sum(batch.row.shape[0] for batch in batches)

    def sequential() -> int:
        measure.read_through(file)
        return KAGGLE_ROWS

    def forget() -> None:
        gc.collect()  # a file that is still mapped stays in the cache
        measure.forget_file(file)

    cold: dict[str, Callable[[], int]] = {
        "sequential read, cold": sequential,
        "block order, cold": partial(epoch, "block"),
    }
    print(measure.race(cold, REPEATS, "sequential read, cold", before_each=forget))
    print(measure.race({"global order, warm": partial(epoch, "global")}))
    with measure.PeakMemory() as memory:
        print(f"{epoch('global'):,} rows", end=" ")
    print(f"took {memory.bytes / 2**20:.0f} MiB of private memory")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (other_inputs, same_tokens, cost_of_sync, full_size, epochs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=local_path)
    parser.add_argument("--only", nargs="+", choices=list(steps), default=list(steps))
    args = parser.parse_args()
    pd.set_option("display.max_columns", None, "display.width", 120)
    print(measure.describe_hardware())
    ctrlab.prepare(synthetic(args.folder, 100_000), args.folder / "compiled", quiet=True)
    for name in args.only:
        steps[name](args.folder)
