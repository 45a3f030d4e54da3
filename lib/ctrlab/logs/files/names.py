"""What a name tells about a file, in a folder or in a zip."""

import os
import re
from pathlib import Path

from ctrlab.logs.files.remote import RemotePath
from ctrlab.util.files import PathLike

WILDCARD = re.compile(r"[*?[]")
_OF_A_STORE = re.compile(r"manifest\.json|store-[0-9a-f]{16}")
_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".orc", *_ARCHIVE_SUFFIXES)
_DOCUMENT = re.compile(r"(readme|licen[cs]e|notice|md5sums?|sha\d*sums?)(\.\w+)?|.*\.(md5?|ya?ml)", re.I)
_MARKER = re.compile(
    r"\._.*|.*\.crc|thumbs\.db|lost\+found|__macosx|__pycache__"  # of systems and tools
    r"|_(success|started|committed|temporary|(common_|spark_)?metadata)([._].*)?"  # of Spark and Hadoop
    r"|_(delta_log|change_data|symlink_format_manifest)",  # of Delta Lake
    re.I,
)


def is_archive(path: PathLike | RemotePath) -> bool:
    name = path.name if isinstance(path, RemotePath) else os.fspath(path)
    return name.lower().endswith(_ARCHIVE_SUFFIXES)


def is_marker(name: str) -> bool:
    """Whether a program leaves this name beside its data, as Spark does `_SUCCESS`."""
    return bool(_MARKER.fullmatch(name))


def is_passed_over(name: str) -> bool:
    """Markers, documents, and what Unix or Hadoop hides."""
    return name.startswith((".", "_")) or is_marker(name) or bool(_DOCUMENT.fullmatch(name))


def is_left_out(name: str, wildcard: str, on_the_way: bool) -> bool:
    """Of a name that a wildcard matches. `on_the_way` is for the folders that the middle of a pattern leads through."""
    if is_marker(name) or _OF_A_STORE.fullmatch(name):
        return True
    if wildcard.startswith(("_", ".")):  # such as `_day*`, which can only mean hidden names
        return False
    return name.startswith(".") if on_the_way else is_passed_over(name)


def may_hold_rows(name: str, is_folder: bool = False) -> bool:
    """Of a name that is passed over: `_day_1`, `notice.csv` and `.day_1.gz` may, and `_SUCCESS` and `.git` do not."""
    if is_marker(name):
        return False
    if name.startswith("_") or Path(name).suffix.lower() in _DATA_SUFFIXES:
        return True
    return is_folder and bool(_DOCUMENT.fullmatch(name))
