"""Time `profile` in turn with `prepare` of the same log, or find its peak memory on a store.

`prepare` does not force its store to disk, and both find their input in the page cache. Starting Python is not timed.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ctrlab
from ctrlab.lab import measure
from ctrlab.util.checks import count_argument


def profile(store: Path) -> None:
    """Opens the store each time, so that no run is spared mapping its files."""
    ctrlab.profile(ctrlab.Store(store), quiet=True)


def timed(work: Callable[[], object]) -> dict[str, float]:
    cpu_start = time.process_time()
    seconds = measure.seconds(work)
    return {"seconds": seconds, "cpu_seconds": time.process_time() - cpu_start}


def speed(args: argparse.Namespace) -> None:
    log = args.folder / f"log-{args.rows}.tsv"
    if not log.exists():
        ctrlab.synth(log, args.rows)
    prepare = partial(ctrlab.prepare, log, split="8:1:1", quiet=True, sync=False)
    store = prepare(args.folder / f"store-{args.rows}")
    fresh = args.folder / "timed-store"
    remove_fresh = partial(shutil.rmtree, fresh, ignore_errors=True)
    methods = {
        "prepare": partial(timed, partial(prepare, fresh)),
        "profile": partial(timed, partial(profile, store.path)),
    }
    runs = measure.compare(methods, args.repeats, value="seconds", before_each=remove_fresh)
    remove_fresh()

    print(f"{args.rows:,} synthetic rows with {sum(store.vocab.sizes):,} ids. {measure.describe_hardware()}.")
    for name in methods:
        print(f"{name}: {runs.mean(name):.3g} s, and {runs.mean(name, 'cpu_seconds'):.3g} s of CPU time")
    by_clock = runs.ratio("prepare", "profile")
    by_cpu = runs.ratio("prepare", "profile", "cpu_seconds")
    print(f"profile is {by_clock} as fast as prepare, and {by_cpu} by CPU time. {runs.note}")


def memory(args: argparse.Namespace) -> None:
    store = ctrlab.Store(args.store)
    print(f"{len(store):,} rows with {sum(store.vocab.sizes):,} ids. {measure.describe_hardware()}.")
    start = time.perf_counter()
    peak = measure.peak_memory_alone(partial(profile, store.path))
    print(f"profile, in a new process: {peak / 2**30:.2f} GiB of private memory, {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed", help="against prepare, on synthetic rows")
    timing.add_argument("folder", type=Path, metavar="FOLDER", help="keeps the log and its store for the next run")
    timing.add_argument("--rows", type=count_argument, default=4_000_000)
    timing.add_argument("--repeats", type=count_argument, default=8)
    timing.set_defaults(run=speed)
    peak = commands.add_parser("memory", help="peak private memory, in a new process")
    peak.add_argument("store", type=Path, metavar="STORE")
    peak.set_defaults(run=memory)
    args = parser.parse_args()
    try:
        args.run(args)
    except ctrlab.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
