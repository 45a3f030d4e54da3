"""The front page's shell command, which applies the plan. It is passed on, so it holds no absolute path."""

import glob
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ctrlab.util.files import local_path
from ctrlab.util.urls import is_url

STORE_FOLDER = "advised"
SYNTHETIC_LOG = "synthetic-rows.tsv"
SYNTHETIC_ROWS = 20_000
_LINE_WIDTH = 72


def paths_from_here(logs: Sequence[str]) -> list[str] | None:
    """None if one lies outside the current folder, as the way there would name the folders above it."""
    paths = [log if is_url(log) else os.path.relpath(local_path(log)) for log in logs]
    return None if any(Path(path).parts[:1] == ("..",) for path in paths) else paths


def _paths_from_their_folder(logs: Sequence[str]) -> list[str]:
    if any(map(is_url, logs)):
        return [log if is_url(log) else Path(log).name for log in logs]
    paths = [Path(os.path.abspath(local_path(log))) for log in logs]
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    while glob.has_magic(str(folder)) and not folder.is_dir():  # the pattern covers folders too
        folder = folder.parent
    if folder == folder.parent:  # from the root, these would be whole paths
        return [path.name for path in paths]
    return [str(path.relative_to(folder)) for path in paths]


def _flag(name: str, value: Any) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if text == "\t":  # which a shell would take for a key when it is pasted
        text = r"\t"
    return f"--{flag}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def _wrapped(words: Sequence[str]) -> str:
    lines = [words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < _LINE_WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"  {word}")
    return " \\\n".join(lines)


def advised_command(logs: Sequence[str], settings: Mapping[str, Any]) -> dict[str, str]:
    """Its `text`, and in words the `folder` to run it in."""
    paths = paths_from_here(logs)
    folder = "the folder from which the report was made"
    making = ""
    if not logs:
        paths = [SYNTHETIC_LOG]
        folder = "an empty folder"
        making = f"ctrlab synth {SYNTHETIC_LOG} --rows {SYNTHETIC_ROWS}\n"
    elif paths is None:
        paths = _paths_from_their_folder(logs)
        folder = "the folder that holds the log, or give the log's whole path"
    # A bare name that begins like this would be taken for a flag, or for a home folder.
    arguments = [shlex.quote(f"./{path}" if path.startswith(("-", "~")) else path) for path in paths]
    flags = [_flag(name, value) for name, value in {"out": STORE_FOLDER, **settings}.items()]
    return {"text": making + _wrapped(["ctrlab prepare", *arguments, *flags]), "folder": folder}
