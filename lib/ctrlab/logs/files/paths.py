"""What stands for one file of a log. Each kind has a `name`, and prints as messages and manifests may show it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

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


LogPath = Path | SpooledTable


def short_names(paths: Sequence[LogPath | str]) -> list[str]:
    """Without the folders that they share."""
    parts = [str(path).split("/") for path in paths]
    levels = zip(*(its_parts[:-1] for its_parts in parts), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return ["/".join(its_parts[shared:]) for its_parts in parts]


def folder_columns(path: LogPath) -> dict[str, str]:
    """The `key=value` folders above a file, of which the nearest counts. An empty value is missing."""
    full = os.path.abspath(path) if isinstance(path, Path) else str(path)
    pairs = (folder.partition("=") for folder in os.path.dirname(full).split("/"))
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in pairs if sign and key}
