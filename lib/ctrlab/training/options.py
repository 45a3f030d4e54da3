"""The defaults and flags that `ctrlab train` and `ctrlab federate` both have."""

import argparse
import warnings

from ctrlab.errors import DataWarning
from ctrlab.util.checks import count_argument

DIM = 16
HIDDEN = (128, 64)
CHECKPOINT_EVERY = 10_000  # steps


def add_count(parser: argparse.ArgumentParser, flag: str, default: int, meaning: str) -> None:
    parser.add_argument(flag, type=count_argument, default=default, metavar="N", help=f"{meaning} (default {default})")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="for metrics and checkpoints; continues a run there"
    )
    add_count(parser, "--dim", DIM, "width of an embedding")
    parser.add_argument(
        "--hidden",
        type=count_argument,
        nargs="+",
        default=HIDDEN,
        metavar="N",
        help=f"width of each hidden layer (default {' '.join(map(str, HIDDEN))})",
    )
    add_count(parser, "--seed", 0, "for the first weights and the order of rows")
    add_count(parser, "--checkpoint-every", CHECKPOINT_EVERY, "steps between checkpoints; each epoch also ends in one")


def warn_of_no_effect(setting: str, reason: str) -> None:
    warnings.warn(f"{setting} has no effect {reason}", DataWarning, stacklevel=3)
