"""The `ctrlab` command. Each subcommand imports what it needs when it runs, so none pays for another's libraries."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import ctrlab
from ctrlab.errors import DataWarning, Error, UsageError
from ctrlab.util.checks import count_argument as count

_OWN_PARSERS = {"train": "ctrlab.widedeep.command", "federate": "ctrlab.federated.command"}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"ctrlab: warning: {message}", file=sys.stderr)
        try:
            if argv and argv[0] in _OWN_PARSERS:
                import_module(_OWN_PARSERS[argv[0]]).main(argv[1:])
            else:
                args = _parser().parse_args(argv)
                args.run(args)
        except (Error, OSError) as error:
            print(f"ctrlab: error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("ctrlab: interrupted", file=sys.stderr)
            return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ctrlab", description="A lab for click logs too large for memory.")
    parser.add_argument("--version", action="version", version=f"ctrlab {ctrlab.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__.lstrip("_"), help=summary, description=summary)
        sub.set_defaults(run=run)
        return sub

    sub = command(_report, "prepare a log, run the notebooks on it, and write a report")
    sub.add_argument("logs", nargs="*", metavar="LOG", help="files, patterns or folders; none for synthetic rows")
    sub.add_argument("--out", default="reports/latest", metavar="DIR", help="default: %(default)s")
    sub.add_argument("--preset", default="default", metavar="NAME", help="smoke, default or full")
    sub.add_argument("--only", nargs="+", default=[], metavar="NN", help="the notebooks to run, such as 02 04")
    sub.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a notebook parameter")
    _add_layout_options(sub)

    sub = command(_prepare, "turn a log into vocabularies and a store")
    sub.add_argument("logs", nargs="+", metavar="LOG", help="files, patterns or folders")
    sub.add_argument("--out", required=True, metavar="DIR")
    sub.add_argument("--split", metavar="8:1:1", help="proportions of train, val and test; only train is counted")
    sub.add_argument("--split-by", default="time", choices=["time", "segment", "row", "file"], help="default: time")
    sub.add_argument("--segment-rows", type=count, metavar="N", help="default: 204,800, or 1%% of a smaller log")
    sub.add_argument("--seed", type=count, default=0, metavar="S", help="for a split by segment or row")
    sub.add_argument("--threads", type=count, metavar="N", help="default: all cores")
    sub.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, over a shared file system")
    group = sub.add_argument_group("vocabulary")
    group.add_argument("--min-count", type=count, metavar="K", help="rarer tokens share id 1 (default: 1)")
    group.add_argument("--max-size", type=count, metavar="N", help="most ids in a column")
    group.add_argument("--vocab", metavar="DIR", help="encode with the vocabulary of this store")
    group.add_argument("--extend", action="store_true", help="add this log's tokens to --vocab, keeping its ids")
    group.add_argument("--buckets", type=count, metavar="N", help="hash each column into N ids, with no vocabulary")
    _add_layout_options(sub)

    sub = command(_export, "write a store's vocabulary as one Parquet table, for serving")
    sub.add_argument("store", metavar="STORE")
    sub.add_argument("file", metavar="FILE")

    sub = command(_synth, "write a synthetic log in Criteo's Kaggle format")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--rows", type=count, required=True, metavar="N")
    sub.add_argument("--seed", type=count, default=0, metavar="S")
    sub.add_argument("--force", action="store_true", help="replace FILE if it exists")

    command(_notebooks, "copy the notebooks into a folder, to explore").add_argument("folder", metavar="DIR")
    commands.add_parser("train", help="train Wide&Deep on a store")
    commands.add_parser("federate", help="train vertically federated parties from their YAML files")
    return parser


def _add_layout_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "layout", "Criteo and Avazu are recognised. COLUMNS are names, patterns (C*), or positions from 0 (1-13)."
    )
    group.add_argument("--label", metavar="COLUMN")
    for role in ("dense", "sparse", "ignore"):
        group.add_argument(f"--{role}", nargs="+", action="extend", metavar="COLUMNS")
    group.add_argument("--delimiter", metavar="CHARACTER")
    group.add_argument("--header", action=argparse.BooleanOptionalAction)
    group.add_argument("--on-bad-row", choices=["error", "skip", "pad"], help="default: error")


def _layout(args: argparse.Namespace) -> dict[str, Any]:
    from ctrlab.logs.layout import LAYOUT_OPTIONS

    given = {name: value for name in LAYOUT_OPTIONS if (value := getattr(args, name)) is not None}
    return {name: ",".join(value) if isinstance(value, list) else value for name, value in given.items()}


def _report(args: argparse.Namespace) -> None:
    from ctrlab.lab.report import make_report
    from ctrlab.logs.files import shell_order

    failed = make_report(shell_order(args.logs), args.out, args.preset, args.only, dict(args.p), _layout(args))
    print(Path(args.out, "index.html").expanduser().absolute())
    if failed:
        raise Error(f"{', '.join(failed)} failed. The output so far is in {Path(args.out, 'notebooks')}.")


def _prepare(args: argparse.Namespace) -> None:
    from ctrlab.logs.files import shell_order

    names = (
        "min_count",
        "vocab",
        "split",
        "split_by",
        "seed",
        "threads",
        "extend",
        "max_size",
        "buckets",
        "segment_rows",
    )
    settings = {name: getattr(args, name) for name in names} | _layout(args)
    with _cluster(args.scheduler) if args.scheduler else nullcontext() as client:
        store = ctrlab.prepare(shell_order(args.logs), args.out, client=client, **settings)
    facts = [f"{len(store):,} rows", *(f"{len(store.split(name)):,} {name}" for name in store.splits)]
    facts += [f"{store.manifest['clicks']:,} clicks"] * store.labelled
    facts += [f"{store.manifest[kind]:,} {kind}" for kind in ("skipped", "padded") if store.manifest[kind]]
    columns = f"{len(store.dense_names)} dense and {len(store.sparse_names)} sparse columns"
    print(f"{args.out}: {', '.join(facts)}; {columns} with {sum(store.vocab.sizes):,} ids")


def _cluster(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--scheduler needs Dask: install the extra, with pip install ".[dask]"') from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"could not reach a Dask scheduler at {address}: {error}") from None


def _export(args: argparse.Namespace) -> None:
    ctrlab.Vocab(args.store).to_parquet(args.file)
    print(args.file)


def _synth(args: argparse.Namespace) -> None:
    file = Path(args.file).expanduser()
    if file.is_file() and file.stat().st_size and not args.force:
        raise UsageError(f"{args.file} exists, and may be a real log. Choose another name, or give --force.")
    print(ctrlab.synth(args.file, args.rows, args.seed))


def _notebooks(args: argparse.Namespace) -> None:
    from ctrlab.lab.notebooks import copy_notebooks

    for kept in copy_notebooks(args.folder):
        warnings.warn(f"kept your edited {kept}", DataWarning, stacklevel=1)
    print(Path(args.folder).expanduser().absolute())
