"""Delta Lake, Iceberg and Hudi tables, whose folders keep files that are no longer part of the table.

ctrlab reads files and does not follow a table's log, so a table that has replaced or deleted rows is refused. One that
was only appended to is read with a warning, since a failed write may have left files in it too.
"""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ctrlab.errors import DataError, DataWarning
from ctrlab.logs.files.opening import open_bytes, open_log, reading
from ctrlab.logs.files.paths import LogFile, at_once, is_folder

_REMEDY = "Export its current rows as plain Parquet, or list its current files one by one."


def check_tables(files: Sequence[LogFile], named: set[LogFile]) -> None:
    """Files that the user `named` one by one count as current, unless they are known not to be."""
    by_folder: dict[str, list[LogFile]] = defaultdict(list)
    for file in files:
        by_folder[os.path.dirname(str(file))].append(file)
    tables: dict[tuple[str, LogFile], list[LogFile]] = defaultdict(list)
    folders = [its_files[0].parent.resolve() for its_files in by_folder.values()]
    for its_files, around in zip(by_folder.values(), at_once(_table_around, folders), strict=True):
        if around:
            tables[around] += its_files

    for (format_name, root), its_files in tables.items():
        table = f"the {format_name} table {root}"
        all_named = named.issuperset(its_files)
        if format_name == "Delta Lake":
            removed = _removed_by_delta(root / "_delta_log")
            has_changed = bool(removed)
            has_old_file = any(file.name in removed for file in its_files)
            if all_named and not has_old_file:
                continue  # the log has vouched for each
        elif format_name == "Hudi":
            has_old_file = _has_hudi_versions(its_files)
            has_changed = _hudi_has_changed_rows(root, its_files)
        else:
            has_old_file = False  # only Iceberg's Avro manifests could tell
            has_changed = _iceberg_has_changed_rows(root / "metadata")
        if has_old_file or (has_changed and not all_named):
            raise DataError(f"{table} has replaced or deleted rows, which its files may still hold. {_REMEDY}")
        message = f"{table} is read as plain files, so any that are no longer part of it, or never were, are read too."
        warnings.warn(message, DataWarning, stacklevel=1)


def _table_around(folder: LogFile) -> tuple[str, LogFile] | None:
    """The format and the root. A user may point at one partition, so the folders above count too."""
    for root in (folder, *folder.parents):
        if is_folder(root / "_delta_log"):
            return "Delta Lake", root
        if is_folder(root / ".hoodie"):
            return "Hudi", root
        if is_iceberg_metadata(root / "metadata"):
            return "Iceberg", root
    return None


def _removed_by_delta(log: LogFile) -> frozenset[str]:
    """The names of the files that the table no longer holds in full."""
    return _replay_delta(log, tuple(sorted(file.name for file in log.iterdir())))


@lru_cache(maxsize=4)  # a dataset may add a table's files one at a time, and a commit never changes once written
def _replay_delta(log: LogFile, names_in_version_order: tuple[str, ...]) -> frozenset[str]:
    removed: set[str] = set()
    for name in names_in_version_order:
        with reading(log / name):
            actions = list(_delta_actions(log / name))
            removed |= {_file_name(action["remove"]) for action in actions if action.get("remove")}
            for added in filter(None, (action.get("add") for action in actions)):
                if added.get("deletionVector"):  # marks some of the file's rows as deleted
                    removed.add(_file_name(added))
                else:
                    removed.discard(_file_name(added))  # a restore brings a file back
    return frozenset(removed)


def _delta_actions(path: LogFile) -> Iterator[dict[str, Any]]:
    """Of a commit, or of a checkpoint, which stands for the commits before it once they have expired."""
    if not path.name[0].isdecimal():
        return
    if path.suffix == ".json":
        with open_bytes(path) as commit:
            yield from (json.loads(line) for line in commit if line.strip())
    elif path.suffix == ".parquet":
        import pyarrow.parquet as pq

        with open_bytes(path) as file, pq.ParquetFile(file, pre_buffer=False) as checkpoint:
            columns = ["remove.path", "add.path", "add.deletionVector"]
            yield from checkpoint.read(columns, use_threads=False).to_pylist()


def _file_name(action: dict[str, Any]) -> str:
    return Path(unquote(action["path"])).name


def is_iceberg_metadata(path: LogFile) -> bool:
    if path.name != "metadata" or (isinstance(path, Path) and not os.access(path, os.R_OK)):
        return False
    return any(path.glob("*.metadata.json"))


def _iceberg_has_changed_rows(metadata: LogFile) -> bool:
    """Each version lists the snapshots whose files are still kept, and what each did."""
    newest = max(metadata.glob("*.metadata.json"), key=_iceberg_version)
    with open_log(newest) as file, reading(newest):
        snapshots = json.load(file).get("snapshots") or []
        summaries = [snapshot.get("summary", {}) for snapshot in snapshots]
        # What the oldest snapshot replaced is gone with the ones before it, unless it only marked rows as deleted.
        has_replaced = any(summary.get("operation", "append") != "append" for summary in summaries[1:])
        return has_replaced or any(int(summary.get("total-delete-files", 0)) for summary in summaries)


def _iceberg_version(path: LogFile) -> int:
    """From `v12.metadata.json` or `00012-<uuid>.metadata.json`."""
    number = path.name.removeprefix("v").replace("-", ".").partition(".")[0]
    return int(number) if number.isdecimal() else -1


def _has_hudi_versions(files: list[LogFile]) -> bool:
    """A file is called `<group>_<writer>_<time>`, and replaces the earlier ones of its group."""
    groups = {(file.parent, file.name.partition("_")[0]) for file in files}
    return len(groups) < len(files)


def _hudi_has_changed_rows(root: LogFile, files: list[LogFile]) -> bool:
    """Whether whole groups were replaced, or updates wait in hidden logs beside the files."""
    timelines = (root / ".hoodie", root / ".hoodie" / "timeline")
    if any(any(timeline.glob("*.replacecommit")) for timeline in timelines):
        return True
    return any(any(folder.glob(".*.log.*")) for folder in {file.parent for file in files})
