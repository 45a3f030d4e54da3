"""Time `what_if` against Vowpal Wabbit from its cache, or record how well it agrees with Wide&Deep.

Both sides learn from the same features of four fifths of the rows, and score the rest. Preparing the store and writing
the cache are not timed, nor is starting Python. FOLDER keeps both for the next run.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import ctrlab
from ctrlab.baselines.vowpal import Vowpal
from ctrlab.lab import measure
from ctrlab.util.checks import count_argument

PEER = "Vowpal Wabbit"
ONE: dict[str, dict[str, Any]] = {"min_count 10": {"min_count": 10}}
# Each of these trains on every row, as the peer does. Sampling would flatter us.
EIGHT = {
    **ONE,
    "min_count 2": {"min_count": 2},
    "min_count 3": {"min_count": 3},
    "min_count 100": {"min_count": 100},
    "4,096 buckets": {"buckets": 1 << 12},
    "65,536 buckets": {"buckets": 1 << 16},
    "without C3": {"ignore": ["C3"]},
    "without I1": {"ignore": ["I1"]},
}
CASES = {"one variant": ONE, "eight variants": EIGHT}


def synthetic_store(folder: Path, rows: int) -> Path:
    store = folder / f"store-{rows}"
    if not (store / "manifest.json").exists():
        log = ctrlab.synth(folder / f"log-{rows}.tsv", rows)
        ctrlab.prepare(log, store, split="8:2", sync=False)
        log.unlink()
    return store


def price(store: Path, variants: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Opens the store each time, so that no run is spared checking its vocabulary."""
    return ctrlab.what_if(ctrlab.Store(store), variants, quiet=True)


def timed(store: Path, variants: dict[str, dict[str, Any]]) -> dict[str, float]:
    cpu_start = time.process_time()
    seconds = measure.seconds(partial(price, store, variants))
    return {"seconds": seconds, "cpu_seconds": time.process_time() - cpu_start}


def report_speed(store: Path, peer: Vowpal, repeats: int) -> None:
    methods = {name: partial(timed, store, variants) for name, variants in CASES.items()}
    # Finding each side's AUC also compiles our loops and fills the page cache.
    print(f"AUC: what_if's baseline {price(store, EIGHT)['auc'].iloc[0]:.4f}, {PEER} {peer.version} {peer.auc():.4f}")
    runs = measure.compare({PEER: peer.run, **methods}, repeats, value="seconds", warm_up=False)
    for name in runs.runs:
        print(f"{name}: {runs.mean(name):.3g} s, and {runs.mean(name, 'cpu_seconds'):.3g} s of CPU time")
    for name, variants in CASES.items():
        clock, cpu = (
            measure.ratio_of(len(variants) * runs.values(PEER, value), runs.values(name, value))
            for value in ("seconds", "cpu_seconds")
        )
        print(f"{name} and the baseline, against {len(variants)} × the peer's run: {clock}, and {cpu} by CPU time")
    print(runs.note)


def speed(args: argparse.Namespace) -> None:
    store = synthetic_store(args.folder, args.rows)
    print(f"{args.rows:,} synthetic rows with {sum(ctrlab.Vocab(store).sizes):,} ids. {measure.describe_hardware()}.")
    if args.peer:
        report_speed(store, Vowpal(args.peer, ctrlab.Store(store), args.folder), args.repeats)
    for name, variants in CASES.items():
        start = time.perf_counter()
        peak = measure.peak_memory_alone(partial(price, store, variants))
        print(
            f"{name}, in a new process: {peak / 2**30:.2f} GiB of private memory, {time.perf_counter() - start:.1f} s"
        )


def agreement(args: argparse.Namespace) -> None:
    from ctrlab.lab.inputs import Inputs
    from ctrlab.lab.studies import what_if_deep

    inputs = Inputs(args.logs, args.folder, args.rows).without_leaks()
    table = what_if_deep.compare(inputs, args.columns, args.seeds)
    print(what_if_deep.summary(table).to_string(index=False))
    if args.record:
        what_if_deep.record(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed", help="time and peak memory, on synthetic rows")
    timing.add_argument("folder", type=Path, metavar="FOLDER")
    timing.add_argument("--peer", type=Path, metavar="PYTHON", help="one that has vowpalwabbit; else only ours is run")
    timing.add_argument("--rows", type=count_argument, default=4_000_000)
    timing.add_argument("--repeats", type=count_argument, default=8)
    timing.set_defaults(run=speed)
    ranking = commands.add_parser("agreement", help="price the same choices with both models")
    ranking.add_argument("folder", type=Path, metavar="FOLDER")
    ranking.add_argument("logs", nargs="*", metavar="LOG", help="synthetic rows if there is none")
    ranking.add_argument("--rows", type=count_argument, default=400_000, help="a longer log is sampled")
    ranking.add_argument("--columns", type=count_argument, default=10, help="how many to drop, one at a time")
    ranking.add_argument("--seeds", type=count_argument, default=2, help="runs of Wide&Deep for each choice")
    ranking.add_argument("--record", action="store_true", help="keep the result in figures/, for notebook 09")
    ranking.set_defaults(run=agreement)
    args = parser.parse_args()
    try:
        args.run(args)
    except ctrlab.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
