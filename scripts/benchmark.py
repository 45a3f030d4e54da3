"""Measure `prepare` on every shape that logs come in, and print the tables of docs/speed.md.

Run it on an idle machine. At 4M rows FOLDER needs about 40 GB. Results are saved as each is measured, and replace
earlier ones of the same shape and quantity, so that --only can repeat a part.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from ctrlab.baselines.shapes import SHAPES
from ctrlab.lab import measure, plots, shapes
from ctrlab.lab.shapes.measuring import Row
from ctrlab.util.checks import count_argument
from ctrlab.util.files import local_path, replacing, write_json

# The shapes that each experiment runs on, unless --only names some.
EXPERIMENTS = {
    "beside_peer": list(SHAPES),
    "cost_of_sync": ["plain"],
    "first_run": ["plain", "parquet"],
    "one_thread": list(SHAPES),
    "ten_times": list(SHAPES),
}


def chosen(only: list[str]) -> Iterator[tuple[str, str]]:
    """Each experiment and shape to run."""
    named_shapes = [name for name in SHAPES if name in only]
    named_experiments = [name for name in EXPERIMENTS if name in only]
    for experiment in named_experiments or EXPERIMENTS:
        names = EXPERIMENTS[experiment]
        if named_shapes:
            names = named_shapes if named_experiments else [name for name in names if name in named_shapes]
        yield from ((experiment, name) for name in names)


def write_inputs(benchmark: shapes.Benchmark, experiment: str, name: str) -> None:
    logs = {"first_run": benchmark.small_log, "ten_times": benchmark.logs_for_ten_times}
    logs.get(experiment, benchmark.log)(SHAPES[name])


def save(new_rows: list[Row], out: Path) -> pd.DataFrame:
    file = out / "shapes.csv"
    results = pd.DataFrame(new_rows).astype({"low": float, "high": float})
    if file.exists():
        earlier = pd.read_csv(file)
        earlier = earlier[earlier["plain_rows"] == new_rows[0]["plain_rows"]]
        results = pd.concat([earlier, results]).drop_duplicates(["shape", "quantity"], keep="last")
    out.mkdir(parents=True, exist_ok=True)
    with replacing(file) as draft:
        results.to_csv(draft, index=False)
    versions = measure.versions("numba", "numpy", "pyarrow", "polars")
    records = results.astype(object).where(results.notna(), None).to_dict("records")
    write_json(out / "shapes.json", {"hardware": measure.hardware(), "versions": versions, "results": records})
    (out / "shapes.md").write_text(shapes.markdown(results) + "\n", encoding="utf-8")
    return results


def save_figure(results: pd.DataFrame, rows: int, out: Path) -> None:
    figure = shapes.draw(results)
    about = f"Data: {rows:,} synthetic rows, and half as many of long tokens. Hardware: {measure.describe_hardware()}."
    plots.footnote(figure, f"{about} {shapes.note(results)}")
    for suffix in ("png", "svg"):
        figure.savefig(out / f"shapes.{suffix}", dpi=150)


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = [*EXPERIMENTS, *SHAPES]
    add("folder", type=local_path, metavar="FOLDER", help="for the inputs, which are kept")
    add("--out", type=local_path, metavar="DIR", help="for the tables and the figure; default: FOLDER/results")
    add("--rows", type=count_argument, default=4_000_000, metavar="N", help="default: %(default)s")
    add("--repeats", type=count_argument, default=5, metavar="N", help="timed runs; default: %(default)s")
    add("--only", nargs="+", choices=names, default=[], metavar="NAME", help="experiments or shapes: %(choices)s")
    add("--write-inputs", action="store_true", help="write the inputs, and measure nothing")
    add("--against", type=local_path, metavar="CHECKOUT", help="another checkout of ctrlab, as one more method")
    add("--against-on", nargs="+", choices=SHAPES, default=["plain"], metavar="SHAPE", help="default: plain")
    args = parser.parse_args(argv)
    if args.against and not (args.against / "lib/ctrlab").is_dir():
        parser.error(f"{args.against} is not a checkout of ctrlab: it has no lib/ctrlab")
    if args.rows < 1000 or args.repeats < 1:
        parser.error("give at least 1000 rows and 1 repeat")
    return args


def main(argv: list[str] | None = None) -> None:
    args = arguments(argv)
    benchmark = shapes.Benchmark(args.folder, args.rows, args.repeats)
    out = args.out or args.folder / "results"
    for experiment, name in chosen(args.only):
        write_inputs(benchmark, experiment, name)
    os.sync()  # or the disk would still be busy with the inputs
    if args.write_inputs:
        return

    for experiment, name in chosen(args.only):
        run: Callable[..., list[Row]] = getattr(benchmark, experiment)
        if experiment == "beside_peer" and args.against and name in args.against_on:
            run = partial(run, other_lib=args.against.absolute() / "lib")
        start = time.monotonic()
        rows = run(SHAPES[name])
        results = save(rows, out)
        found = ", ".join(f"{row['quantity']} {plots.short(row['value'])}" for row in rows)
        print(f"{experiment}, {name}, in {time.monotonic() - start:.0f} s: {found}", file=sys.stderr)
    if "speed_over_peer" in results["quantity"].values:
        save_figure(results, args.rows, out)
    print(f"{measure.describe_hardware()}\n\n{shapes.markdown(results)}\n\nSaved in {out}")


if __name__ == "__main__":
    main()
