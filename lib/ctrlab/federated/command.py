"""`ctrlab federate`: both parties in this process, or one party with `--listen` or `--connect`."""

import argparse
import os
from typing import Any

import torch

from ctrlab.federated.alignment import read_ids
from ctrlab.federated.builtin import federate, read_configs, wide_deep_party
from ctrlab.federated.transport import LOOPBACK, TIMEOUT, Address, Certificates, Connection, run_apart
from ctrlab.store import Store
from ctrlab.training.metrics import Scores
from ctrlab.training.options import add_model_options, warn_of_no_effect
from ctrlab.util.files import local_path


def _address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not PORT or HOST:PORT")
    return host.strip("[]") or LOOPBACK, int(port)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ctrlab federate", description="Train Wide&Deep split between two parties.")
    add = parser.add_argument
    add("configs", nargs="+", metavar="CONFIG", help="a YAML file for each net")
    add("--data", required=True, metavar="STORE", help="made by `ctrlab prepare --split 8:1:1`")
    add_model_options(parser)
    add("--columns", nargs="+", metavar="NAME", help="the leader's (default half), or one party's own (default all)")
    apart = parser.add_argument_group("one party in this process")
    ends = apart.add_mutually_exclusive_group()
    ends.add_argument("--listen", type=_address, metavar="[HOST:]PORT", help=f"HOST is {LOOPBACK} by default")
    ends.add_argument("--connect", type=_address, metavar="[HOST:]PORT")
    add = apart.add_argument
    add("--cert", metavar="PEM", help="this party's certificate")
    add("--key", metavar="PEM", help="its private key")
    add("--peer-cert", metavar="PEM", help="the other party's certificate")
    add("--ids", metavar="FILE", help="an id for each row, one a line: train on the rows that both parties have")
    add("--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="for each wait (default %(default)s)")
    return parser


def _summary(metrics: dict[str, Any]) -> str:
    parts = []
    if metrics["logloss"] is not None:
        parts.append(f"test {Scores(metrics['auc'], metrics['logloss'])}")
    if metrics["leak_auc"] is not None:
        parts.append(f"leak AUC {metrics['leak_auc']:.4f}")
    parts.append(f"{metrics['bytes_sent']:,} bytes sent")
    if metrics["logloss"] is None:
        parts.append("no scores (only a leader with is_eval: true has them)")
    return ", ".join(parts)


def main(argv: list[str]) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    address = args.listen or args.connect
    certificates = Certificates(args.cert, args.key, args.peer_cert)
    if address and not all(certificates):
        parser.error("--listen and --connect need --cert, --key and --peer-cert")
    if not address and (any(certificates) or args.ids):
        parser.error("--cert, --key, --peer-cert and --ids need --listen or --connect")
    if not address and args.timeout != TIMEOUT:
        warn_of_no_effect("--timeout", "without --listen or --connect")
    out = local_path(args.out)
    configs = read_configs(args.configs)
    store = Store(args.data)
    options = {name: getattr(args, name) for name in ("columns", "dim", "hidden", "seed", "checkpoint_every")}
    if address:
        ids = read_ids(args.ids) if args.ids else None
        party = wide_deep_party(configs, store, ids=ids, out=out, **options)
        connection = Connection(address, bool(args.listen), certificates, args.timeout)
        if connection.is_local and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // 2))  # a waiting party's threads spin on their cores
        metrics = run_apart(party, connection)
    else:
        metrics = federate(configs, store, out=out, **options)
    print(f"{_summary(metrics)}: {out}")
