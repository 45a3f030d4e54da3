"""Time `what_if` against Vowpal Wabbit, find its peak memory, or record how well it agrees with Wide&Deep.

For `speed`, both sides learn from the same features of four fifths of the rows, and score the rest. Preparing the store
and writing the peer's cache are not timed, nor is starting Python. FOLDER keeps both for the next run.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import ctrlab
from ctrlab import cli
from ctrlab.baselines.vowpal import Vowpal
from ctrlab.lab import measure
from ctrlab.util.checks import count_argument

PEER = "Vowpal Wabbit"

Variants = dict[str, dict[str, Any]]


def cases(store: ctrlab.Store) -> dict[str, Variants]:
    """Each variant trains on every row, as the peer does. Sampling would flatter us."""
    largest = sorted(store.vocab, key=lambda name: -len(store.vocab[name]))
    eight: Variants = {f"min_count {count}": {"min_count": count} for count in (2, 3, 10, 100)}
    eight |= {f"{buckets} buckets": {"buckets": buckets} for buckets in (1 << 12, 1 << 16)}
    eight["without the largest column"] = {"ignore": largest[:1]}
    eight["without a dense column"] = {"ignore": store.dense_names[:1]}
    return {"one variant": {"min_count 10": {"min_count": 10}}, "eight variants": eight}


def synthetic_store(folder: Path, rows: int) -> ctrlab.Store:
    path = folder / f"store-{rows}"
    if not (path / "manifest.json").exists():
        log = ctrlab.synth(folder / f"log-{rows}.tsv", rows)
        ctrlab.prepare(log, path, split="8:2", sync=False)
        log.unlink()
    return ctrlab.Store(path)


def price(path: Path, variants: Variants) -> pd.DataFrame:
    """Opens the store each time, so that no run is spared checking its vocabulary."""
    store = ctrlab.Store(path)
    return ctrlab.what_if(store, variants, hold_out=None if "val" in store.splits else 0.2, quiet=True)


def timed(path: Path, variants: Variants) -> dict[str, float]:
    cpu_start = time.process_time()
    seconds = measure.seconds(partial(price, path, variants))
    return {"seconds": seconds, "cpu_seconds": time.process_time() - cpu_start}


def introduce(store: ctrlab.Store) -> None:
    print(f"{len(store):,} rows with {sum(store.vocab.sizes):,} ids. {measure.describe_hardware()}.")


def speed(args: argparse.Namespace) -> None:
    store = synthetic_store(args.folder, args.rows)
    introduce(store)
    peer = Vowpal(args.peer, store, args.folder)
    by_name = cases(store)
    # Finding each side's AUC also compiles our loops and fills the page cache.
    our_auc = price(store.path, by_name["eight variants"]).loc["baseline", "auc"]
    print(f"AUC: what_if's baseline {our_auc:.4f}, {PEER} {peer.version} {peer.auc():.4f}")
    methods = {name: partial(timed, store.path, variants) for name, variants in by_name.items()}
    runs = measure.compare({PEER: peer.run, **methods}, args.repeats, value="seconds", warm_up=False)
    for name in runs.runs:
        print(f"{name}: {runs.mean(name):.3g} s, and {runs.mean(name, 'cpu_seconds'):.3g} s of CPU time")
    for name, variants in by_name.items():
        clock, cpu = (
            measure.ratio_of(len(variants) * runs.values(PEER, value), runs.values(name, value))
            for value in ("seconds", "cpu_seconds")
        )
        print(f"{name} and the baseline, against {len(variants)} × the peer's run: {clock}, and {cpu} by CPU time")
    print(runs.note)


def memory(args: argparse.Namespace) -> None:
    store = ctrlab.Store(args.store)
    introduce(store)
    variants = cases(store)["eight variants"]
    start = time.perf_counter()
    peak = measure.peak_memory_alone(partial(price, store.path, variants))
    seconds = time.perf_counter() - start
    print(f"Eight variants, in a new process: {peak / 2**30:.2f} GiB of private memory at most, in {seconds:.1f} s")


def agreement(args: argparse.Namespace) -> None:
    from ctrlab.lab.inputs import Inputs
    from ctrlab.lab.studies import what_if_deep, what_if_task

    task = what_if_task.choose_task(Inputs(args.logs, args.folder, args.rows, layout=cli._layout(args)))
    if task.why_synthetic:
        sys.exit(f"The log {task.why_synthetic}.")
    table = what_if_deep.compare(task, args.rows, args.columns, args.seeds)
    print(what_if_deep.summary(table).to_string(index=False))
    if args.record:
        what_if_deep.record(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)

    timing = commands.add_parser("speed", help="time both sides in turn, on synthetic rows")
    timing.add_argument("folder", type=Path, metavar="FOLDER")
    timing.add_argument("--peer", type=Path, required=True, metavar="PYTHON", help="one that has vowpalwabbit")
    timing.add_argument("--rows", type=count_argument, default=4_000_000)
    timing.add_argument("--repeats", type=count_argument, default=6)
    timing.set_defaults(run=speed)

    peak = commands.add_parser("memory", help="peak private memory, on a store that has every token")
    peak.add_argument("store", type=Path, metavar="STORE", help="without a val split, its last fifth is held out")
    peak.set_defaults(run=memory)

    ranking = commands.add_parser("agreement", help="price the same choices with both models")
    ranking.add_argument("folder", type=Path, metavar="FOLDER")
    ranking.add_argument("logs", nargs="*", metavar="LOG", help="synthetic rows if there is none")
    ranking.add_argument("--rows", type=count_argument, default=400_000, help="a longer log is sampled")
    ranking.add_argument("--columns", type=count_argument, default=10, help="how many to drop, one at a time")
    ranking.add_argument("--seeds", type=count_argument, default=2, help="runs of Wide&Deep for each choice")
    ranking.add_argument("--record", action="store_true", help="keep the result in figures/, for notebook 09")
    cli._add_layout_options(ranking)
    ranking.set_defaults(run=agreement)

    args = parser.parse_args()
    try:
        args.run(args)
    except ctrlab.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
