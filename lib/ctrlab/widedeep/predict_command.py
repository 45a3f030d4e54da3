"""`ctrlab predict`."""

import argparse

from ctrlab.logs.files import shell_order
from ctrlab.util.checks import count_argument
from ctrlab.widedeep.predicting import predict_log


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ctrlab predict", description="Score a log, labelled or not, with a trained model."
    )
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder that `ctrlab train` wrote")
    add("logs", nargs="+", metavar="LOG", help="files, patterns or folders")
    add("--out", required=True, metavar="FILE", help="such as scores.parquet")
    add("--store", metavar="STORE", help="the one that it was trained on, for a run without an encoder")
    add("--keep", nargs="+", action="extend", metavar="COLUMNS", help="beside the scores; default: those of the store")
    add = parser.add_argument_group("reading the log, as `ctrlab prepare` does").add_argument
    add("--ignore", nargs="+", action="extend", metavar="COLUMNS")
    add("--delimiter", metavar="CHARACTER")
    add("--header", action=argparse.BooleanOptionalAction)
    add("--on-bad-row", choices=["error", "skip", "pad"], default="error", help="default: error")
    add("--threads", type=count_argument, metavar="N", help="default: all cores")
    return parser


def main(argv: list[str]) -> None:
    options = vars(_parser().parse_args(argv))
    options["logs"] = shell_order(options["logs"])
    for name in ("keep", "ignore"):
        if options[name] is not None:
            options[name] = ",".join(options[name])  # so that `a b` and `a,b` are the same
    scored = predict_log(**options)
    skipped = f", {scored.skipped:,} skipped" if scored.skipped else ""
    print(f"{scored.path}: {scored.rows:,} rows scored{skipped}")
