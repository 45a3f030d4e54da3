"""`ctrlab train`, alone or under torchrun."""

import argparse
import os
from pathlib import Path

from torch import distributed

from ctrlab.store import Store
from ctrlab.training.metrics import Scores
from ctrlab.widedeep.training import Settings, train


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """The options that `ctrlab federate` has too."""
    add, usual = parser.add_argument, Settings()
    add("--out", type=Path, required=True, metavar="DIR", help="for metrics and checkpoints; a run there is continued")
    add("--dim", type=int, default=usual.dim, help="width of an embedding (default %(default)s)")
    add("--hidden", type=int, nargs="+", default=usual.hidden, metavar="WIDTH", help="layers (default %(default)s)")
    add("--seed", type=int, default=usual.seed, help="for first weights and order of rows (default %(default)s)")
    add("--checkpoint-every", type=int, default=usual.checkpoint_every, metavar="STEPS", help="and after each epoch")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ctrlab train", description="Train Wide&Deep, alone or under torchrun.")
    add, usual = parser.add_argument, Settings()
    add("store", metavar="STORE", help="made by `ctrlab prepare --split 8:1:1`")
    add_model_options(parser)
    add("--epochs", type=int, default=usual.epochs, help="at most (default %(default)s)")
    add("--patience", type=int, default=usual.patience, help="epochs without gain on val (default %(default)s)")
    add("--batch-size", type=int, default=usual.batch_size, help="rows a step on each rank (default %(default)s)")
    add("--shuffle", choices=["global", "block", "reservoir", "none"], default=usual.shuffle, help="default global")
    add("--buffer-size", type=int, default=usual.buffer_size, help="rows that block and reservoir mix")
    add("--wide-rate", type=float, default=usual.wide_rate, help="FTRL's learning rate (default %(default)s)")
    add("--deep-rate", type=float, default=usual.deep_rate, help="Adam's learning rate (default %(default)s)")
    return parser


def main(argv: list[str]) -> None:
    options = vars(_parser().parse_args(argv))
    store, out = Store(options.pop("store")), options.pop("out")
    options |= {
        "hidden": tuple(options["hidden"]),
        "shuffle": None if options["shuffle"] == "none" else options["shuffle"],
    }
    settings = Settings(**options)
    if "WORLD_SIZE" in os.environ and "MASTER_ADDR" in os.environ:
        distributed.init_process_group("gloo")
    try:
        metrics = train(store, out, settings)
        if not distributed.is_initialized() or distributed.get_rank() == 0:
            print(f"test {Scores(metrics['auc'], metrics['logloss'])}: {out / 'metrics.json'}")
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
