"""What stands for one file of a log. Each kind has a `name`, and prints as messages and manifests may show it."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from ctrlab.logs.files.remote import RemotePath
from ctrlab.util.threads import prefetched

REQUESTS_AT_ONCE = 16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class SpooledTable:
    """An Arrow stream that was saved as Parquet. It opens as that file, and is known by its name and contents alone."""

    name: str
    file: Path
    sha256: str

    def __str__(self) -> str:
        return self.name

    def __fspath__(self) -> str:
        return str(self.file)


LogFile = Path | RemotePath  # what a search finds
LogPath = LogFile | SpooledTable
_File = TypeVar("_File", bound=LogPath)
_Result = TypeVar("_Result")


def any_is_remote(paths: Iterable[LogPath]) -> bool:
    return any(isinstance(path, RemotePath) for path in paths)


def at_once(work: Callable[[_File], _Result], paths: Sequence[_File]) -> list[_Result]:
    """For a short look at each. A server takes as long to answer many requests as one."""
    ahead = len(paths) if len(paths) > 1 and any_is_remote(paths) else 0
    return list(prefetched(work, paths, REQUESTS_AT_ONCE, ahead, large_results=False))


def is_folder(path: LogFile) -> bool:
    return path.is_dir() if isinstance(path, RemotePath) else os.path.isdir(path)


def short_names(paths: Sequence[LogPath | str]) -> list[str]:
    """Without the folders that they share, which say nothing of one file and may be private."""
    parts = [str(path).split("/") for path in paths]
    levels = zip(*(its_parts[:-1] for its_parts in parts), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return ["/".join(its_parts[shared:]) for its_parts in parts]


def folder_columns(path: LogPath) -> dict[str, str]:
    """The `key=value` folders above a file, of which the nearest counts. An empty value is missing."""
    if isinstance(path, SpooledTable):
        return {}
    names = path.names if isinstance(path, RemotePath) else os.path.abspath(path).split("/")
    pairs = (folder.partition("=") for folder in names[:-1])
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in pairs if sign and key}
