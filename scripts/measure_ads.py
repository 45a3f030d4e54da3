"""Time `prepare` on a Parquet log of ads, with its lists, in turn with the best polars code for the same result.

Each runs in a process of its own, whose first run gives its peak memory. Neither forces its files to disk.
"""

import argparse
import tempfile
from datetime import timedelta
from pathlib import Path

from ctrlab.lab import measure
from ctrlab.lab.shapes.measuring import in_turns
from ctrlab.lab.shapes.worker import worker
from ctrlab.logs.synthetic_ads import ADS_ROLES, FIRST_DAY, write_ads
from ctrlab.preparing import prepare
from ctrlab.util.checks import count_argument

SPLIT = {"val": str(FIRST_DAY + timedelta(days=5)), "test": str(FIRST_DAY + timedelta(days=6))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="keeps the log for the next run")
    parser.add_argument("--rows", type=count_argument, default=4_000_000)
    parser.add_argument("--repeats", type=count_argument, default=8)
    args = parser.parse_args()
    log = args.folder / f"ads-{args.rows}"
    if not log.exists():
        write_ads(log.with_suffix(".partial"), args.rows).rename(log)

    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        options = {"split": SPLIT, "quiet": True, "sync": False, **ADS_ROLES}
        prepare(log, Path(scratch, "compiling"), **options)  # here, so that no worker's memory includes the compiler's
        out = Path(scratch, "out")
        for_peer = {"folder": log, "out": out, "roles": ADS_ROLES, "split": SPLIT}
        workers = {
            "ctrlab": worker("ctrlab:prepare", {"logs": log, "out": out, **options}),
            "polars": worker("ctrlab.baselines.ads_peer:with_polars", for_peer),
        }
        runs, peaks = in_turns(workers, args.repeats)

    print(f"{args.rows:,} synthetic rows. {measure.describe_hardware()}.")
    for name in workers:
        print(f"{name}: {runs.mean(name):.3g} s, and {peaks[name] / 2**20:,.0f} MiB")
    speed = runs.ratio("polars", "ctrlab")
    print(f"prepare is {speed} as fast, in {peaks['ctrlab'] / peaks['polars']:.2f} of the memory. {runs.note}")


if __name__ == "__main__":
    main()
