"""The `ctrlab` command. Each subcommand imports what it needs when it runs, so none pays for another's libraries."""

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import ctrlab
from ctrlab.errors import DataWarning, Error, UsageError
from ctrlab.util.checks import count_argument as count

_OWN_PARSERS = {
    "init": "ctrlab.describing.command",
    "profile": "ctrlab.analysis.command",
    "train": "ctrlab.widedeep.command",
    "predict": "ctrlab.widedeep.predict_command",
    "federate": "ctrlab.federated.command",
}
_NOT_SETTINGS = ("run", "logs", "out", "scheduler")  # every other flag of `prepare` is an argument of that name


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = _show_warning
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"ctrlab: warning: {message}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ctrlab", description="A lab for click logs too large for memory.")
    parser.add_argument("--version", action="version", version=f"ctrlab {ctrlab.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        return sub

    _add_report_options(command("report", _report, "prepare a log, run the notebooks on it, and write a report"))
    _add_prepare_options(command("prepare", _prepare, "turn a log into vocabularies and a store"))

    sub = command("verify", _verify, "read a whole store, and check it for damage")
    sub.add_argument("store", metavar="STORE")
    sub.add_argument("--threads", type=count, metavar="N", help="default: all cores")

    sub = command("export", _export, "write a store's vocabulary as one Parquet table, for serving")
    sub.add_argument("store", metavar="STORE")
    sub.add_argument("file", metavar="FILE")

    sub = command("synth", _synth, "write a synthetic log in Criteo's Kaggle format")
    sub.add_argument("file", metavar="FILE")
    sub.add_argument("--rows", type=count, required=True, metavar="N")
    sub.add_argument("--seed", type=count, default=0, metavar="S")
    sub.add_argument("--force", action="store_true", help="replace FILE if it exists")

    sub = command("notebooks", _notebooks, "copy the notebooks into a folder, to explore")
    sub.add_argument("folder", metavar="DIR")

    # These are here for --help alone: `main` hands their arguments to their own parsers.
    commands.add_parser("init", help="guess a log's roles, and write them as a file for --config")
    commands.add_parser("profile", help="say what is in a store, and what is wrong with it")
    commands.add_parser("train", help="train Wide&Deep on a store")
    commands.add_parser("predict", help="score a log with a trained model")
    commands.add_parser("federate", help="train vertically federated parties from their YAML files")
    return parser


def _add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="*", metavar="LOG", help="files, patterns or folders; none for synthetic rows")
    add("--out", default="reports/latest", metavar="DIR", help="default: %(default)s")
    add("--preset", default="default", metavar="NAME", help="smoke, default or full")
    add("--only", nargs="+", default=[], metavar="NN", help="notebooks to run, such as 02 04 or mine.ipynb")
    add("--title", metavar="TEXT", help="the front page's heading")
    add("--loader", metavar="MODULE:FUNCTION", help="a function of yours that returns an iterable of batches, to time")
    add("--step", metavar="MODULE:FUNCTION", help="one that trains on such a batch; MODULE may be a file's path")
    add("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a notebook parameter")
    add("--config", metavar="FILE", help="the log's columns as YAML, which `ctrlab init` writes; flags override it")
    _add_layout_options(parser)


def _add_prepare_options(parser: argparse.ArgumentParser) -> None:
    """A flag that is not given is None, so that it does not override --config."""
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="files, patterns or folders")
    add("--out", required=True, metavar="DIR")
    add("--config", metavar="FILE", help="these settings as YAML, which `ctrlab init` writes; flags override it")
    add("--threads", type=count, metavar="N", help="default: all cores")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, over a shared file system")
    add("--force", action="store_true", default=None, help="build the store again, even if it seems up to date")
    add("--no-sync", dest="sync", action="store_false", default=None, help="do not wait until the store is on the disk")

    add = parser.add_argument_group("split").add_argument
    add("--split", metavar="8:1:1", help="proportions of train, val and test; only train is counted")
    add("--split-by", choices=["time", "segment", "row", "file"], help="default: time")
    add("--segment-rows", type=count, metavar="N", help="default: 204,800, or 1%% of a smaller log")
    add("--seed", type=count, metavar="S", help="for a split by segment or row")

    add = parser.add_argument_group("vocabulary").add_argument
    add("--min-count", type=count, metavar="K", help="rarer tokens share id 1 (default: 1)")
    add("--max-size", type=count, metavar="N", help="most ids in a column")
    add("--vocab", metavar="DIR", help="encode with the vocabulary of this store or saved encoder")
    add("--extend", action="store_true", default=None, help="add this log's tokens to --vocab, keeping its ids")
    add("--buckets", type=count, metavar="N", help="hash each column into N ids, with no vocabulary")
    _add_layout_options(parser)

    add = parser.add_argument_group("more roles").add_argument
    add("--positive", metavar="VALUE", help="what counts as a click: a value (yes) or a test ('>=4')")
    add("--time", metavar="COLUMN", help="when each row happened; a split by time follows it")
    add("--time-format", metavar="FORMAT", help="seconds, milliseconds and so on, or a pattern such as %%d/%%m/%%Y")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--keep", nargs="+", action="extend", metavar="COLUMNS", help="stored as they are, such as a row's id")
    add("--lists", nargs="+", action="extend", metavar="COLUMNS", help="cells of several tokens, joined by |")


def _add_layout_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "layout", "Criteo and Avazu are recognised. COLUMNS are names, patterns (C*), or positions from 0 (1-13)."
    )
    group.add_argument("--label", metavar="COLUMN", help="or several, as in click,conversion")
    for role in ("dense", "sparse", "ignore"):
        group.add_argument(f"--{role}", nargs="+", action="extend", metavar="COLUMNS")
    group.add_argument("--delimiter", metavar="CHARACTER")
    group.add_argument("--header", action=argparse.BooleanOptionalAction)
    group.add_argument("--on-bad-row", choices=["error", "skip", "pad"], help="default: error")


def _layout(args: argparse.Namespace) -> dict[str, Any]:
    from ctrlab.logs.layout import LAYOUT_OPTIONS

    return {name: value for name, value in _given(args).items() if name in (*LAYOUT_OPTIONS, "config")}


def _given(args: argparse.Namespace) -> dict[str, Any]:
    given = {}
    for name, value in vars(args).items():
        if value is not None and name not in _NOT_SETTINGS:
            given[name] = value
    for name in ("dense", "sparse", "ignore", "keep", "lists"):
        if name in given:
            given[name] = ",".join(given[name])  # so that `--dense a b` and `--dense a,b` are the same
    return given


def _report(args: argparse.Namespace) -> None:
    from ctrlab.lab.report import make_report
    from ctrlab.logs.files import shell_order
    from ctrlab.util.files import local_path

    out = local_path(args.out)
    own_job = {role: name for role, name in (("loader", args.loader), ("step", args.step)) if name is not None}
    parameters = dict(args.p) | own_job
    failed = make_report(shell_order(args.logs), out, args.preset, args.only, parameters, _layout(args), args.title)
    print(out.absolute() / "index.html")
    if failed:
        raise Error(f"{', '.join(failed)} failed. The output so far is in {out / 'notebooks'}.")


def _prepare(args: argparse.Namespace) -> None:
    from ctrlab.logs.files import shell_order

    with _cluster(args.scheduler) if args.scheduler else nullcontext() as client:
        store = ctrlab.prepare(shell_order(args.logs), args.out, client=client, **_given(args))
    print(f"{args.out}: {_describe(store)}")


def _describe(store: "ctrlab.Store") -> str:
    rows = [f"{len(store):,} rows"]
    for name in store.splits:
        rows.append(f"{len(store.split(name)):,} {name}")
    if store.labelled:
        rows.append(f"{store.manifest['clicks']:,} clicks")
    for kind in ("skipped", "padded"):
        if store.manifest[kind]:
            rows.append(f"{store.manifest[kind]:,} {kind}")
    columns = f"{len(store.dense_names)} dense and {len(store.sparse_names)} sparse columns"
    ids = sum(len(store.vocab[name]) for name in store.description.vocabularies)
    return f"{', '.join(rows)}; {columns} with {ids:,} ids"


def _cluster(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--scheduler needs Dask: install the extra, with pip install ".[dask]"') from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"could not reach a Dask scheduler at {address}: {error}") from None


def _verify(args: argparse.Namespace) -> None:
    verified = ctrlab.verify(args.store, args.threads)
    finding = "every byte is as it was written" if verified.every_byte else "no damage found, as far as can be checked"
    print(f"{args.store}: {finding} ({verified.files} files, {verified.bytes:,} bytes)")


def _export(args: argparse.Namespace) -> None:
    ctrlab.Vocab(args.store).to_parquet(args.file)
    print(args.file)


def _synth(args: argparse.Namespace) -> None:
    from ctrlab.util.compiling import announcing_compilation
    from ctrlab.util.files import local_path

    file = local_path(args.file)
    if file.is_file() and file.stat().st_size and not args.force:
        raise UsageError(f"{args.file} exists, and may be a real log. Choose another name, or give --force.")
    with announcing_compilation():
        print(ctrlab.synth(file, args.rows, args.seed))


def _notebooks(args: argparse.Namespace) -> None:
    from ctrlab.lab.notebooks import copy_notebooks
    from ctrlab.util.files import local_path

    folder = local_path(args.folder)
    for kept in copy_notebooks(folder):
        warnings.warn(f"kept your edited {kept}", DataWarning, stacklevel=1)
    print(folder.absolute())
