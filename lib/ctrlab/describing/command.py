"""`ctrlab init`."""

import argparse
import shlex
import sys
from pathlib import Path

from ctrlab.describing.guessing import Guesses, guess
from ctrlab.describing.labels import UNUSABLE_OUTCOME
from ctrlab.describing.sampling import sample_log
from ctrlab.describing.writing import as_yaml
from ctrlab.errors import DataError, UsageError, warn_of_data
from ctrlab.logs.files import LogPath, find_logs, shell_order
from ctrlab.logs.layout import few
from ctrlab.util.files import local_path, replacing
from ctrlab.util.urls import without_secrets

_MOST_LOGS_SHOWN = 3


def _parser() -> argparse.ArgumentParser:
    summary = "Guess each column's role from a sample of a log, and write the file that `prepare --config` takes."
    parser = argparse.ArgumentParser("ctrlab init", description=summary)
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="files, patterns or folders")
    add("--out", metavar="FILE", help="such as ads.yaml; without it, the file is printed")
    add("--force", action="store_true", help="replace FILE if it exists")
    add("--label", metavar="COLUMN", help="if it is not found; or several, as in click,conversion")
    add("--delimiter", metavar="CHARACTER")
    add("--header", action=argparse.BooleanOptionalAction)
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    out = None if args.out is None else local_path(args.out)
    files = find_logs(shell_order(args.logs))
    if out is not None:
        _check_place(out, files)
    sample = sample_log(files, args.delimiter, args.header)
    guesses = guess(sample, args.label)
    if not any(guesses.with_role(role) for role in ("dense", "sparse", "lists")):
        raise DataError(f"{files[0]}: no column looks like a feature. Name some with `ctrlab prepare --sparse`.")
    text = as_yaml(sample, guesses)
    if out is None:
        sys.stdout.write(text)
    else:
        _write(out, text, args.force)
        print(_summary(args, guesses, text))
    if not guesses.with_role("label"):
        warn_of_data(_about_no_label(guesses))
    for setting in guesses.settings:
        if (setting.key, setting.value) == ("on_bad_row", "error"):
            warn_of_data(f"`prepare` will refuse this log: {setting.comment.removeprefix('Unsure: ')}")


def _about_no_label(guesses: Guesses) -> str:
    for column, its_guess in guesses.with_role("ignore").items():
        for doubt in its_guess.doubts:
            if doubt.startswith(UNUSABLE_OUTCOME):
                return f"found no label: {column.name.called} is {doubt}. Give only files and rows that have one."
    return "found no label. If the log has one, run `ctrlab init` again with --label."


def _check_place(out: Path, files: list[LogPath]) -> None:
    if out.is_dir():
        raise UsageError(f"{out} is a folder. Give --out a file's name, such as ads.yaml.")
    if out.exists() and any(isinstance(file, Path) and out.samefile(file) for file in files):
        raise UsageError(f"{out} is part of the log. Give --out another name, such as ads.yaml.")


def _write(out: Path, text: str, force: bool) -> None:
    content = text.encode()
    if out.exists() and not force and out.stat().st_size and out.read_bytes() != content:
        raise UsageError(f"{out} exists, and may hold your corrections. Choose another name, or give --force.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        draft.write_bytes(content)


def _summary(args: argparse.Namespace, guesses: Guesses, text: str) -> str:
    roles = []
    for role in ("label", "time", "weight"):
        if columns := guesses.with_role(role):
            roles.append(f"{role} {few([column.name.called for column in columns], 4)}")
    for role in ("dense", "sparse", "lists", "keep", "ignore"):
        if columns := guesses.with_role(role):
            roles.append(f"{len(columns)} in {role}")
    doubts = text.count("Unsure:")
    lines = "line" if doubts == 1 else f"{doubts} lines"
    check = f'Check the {lines} marked "Unsure"' if doubts else "Look it over"
    can_be_shown = len(args.logs) <= _MOST_LOGS_SHOWN and all(without_secrets(log) == log for log in args.logs)
    logs = shlex.join(args.logs) if can_be_shown else "LOG..."
    command = f"ctrlab prepare {logs} --config {shlex.quote(args.out)} --out prepared"
    return f"{args.out}: {', '.join(roles)}\n{check}, and then run:\n  {command}"
