"""`ctrlab train`, alone or under torchrun."""

import argparse
import os

from torch import distributed

from ctrlab.store import Store
from ctrlab.training.options import add_count, add_model_options
from ctrlab.training.runs import METRICS
from ctrlab.util.files import local_path
from ctrlab.widedeep.training import Settings, in_words, train


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ctrlab train", description="Train Wide&Deep, alone or under torchrun.")
    add = parser.add_argument
    add("store", metavar="STORE", help="made by `ctrlab prepare --split 8:1:1`")
    add_model_options(parser)
    add_count(parser, "--epochs", Settings.epochs, "most passes over the training rows")
    add_count(parser, "--patience", Settings.patience, "epochs without gain on val before it stops")
    add_count(parser, "--batch-size", Settings.batch_size, "rows in a step, on each rank")
    add("--shuffle", choices=["global", "block", "reservoir", "none"], default=Settings.shuffle, help="default global")
    add_count(parser, "--buffer-size", Settings.buffer_size, "rows that block and reservoir mix")
    add("--wide-rate", type=float, default=Settings.wide_rate, help="FTRL's learning rate (default %(default)s)")
    add("--deep-rate", type=float, default=Settings.deep_rate, help="Adam's learning rate (default %(default)s)")
    return parser


def main(argv: list[str]) -> None:
    options = vars(_parser().parse_args(argv))
    out = local_path(options.pop("out"))
    store = Store(options.pop("store"))
    if options["shuffle"] == "none":
        options["shuffle"] = None
    settings = Settings(**options)
    under_torchrun = "WORLD_SIZE" in os.environ and "MASTER_ADDR" in os.environ
    if under_torchrun:
        distributed.init_process_group("gloo")
    try:
        metrics = train(store, out, settings)
        if not under_torchrun or distributed.get_rank() == 0:
            print(f"test {in_words(metrics)}: {out / METRICS}")
    finally:
        if under_torchrun:
            distributed.destroy_process_group()
