"""Which files a user means by a file, a folder, a pattern, a URL of any of these, or a list of these.

Each file comes once, however many links, folders and patterns lead to it. Markers and documents are passed over in
silence. Anything else that is left out brings a warning or an error. What a user spells out is not judged by its name.
"""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

from ctrlab.errors import DataError, warn_of_data
from ctrlab.logs.files.copies import warn_of_copies, without_unpacked_archives
from ctrlab.logs.files.names import WILDCARD, is_archive, is_left_out, is_passed_over, may_hold_rows
from ctrlab.logs.files.opening import open_bytes
from ctrlab.logs.files.paths import LogFile, LogPath, SpooledTable, at_once
from ctrlab.logs.files.remote import RemotePath
from ctrlab.logs.files.remote_search import RemoteSearch, remote_path, told_apart
from ctrlab.logs.files.servers import Server
from ctrlab.logs.files.table_formats import check_tables, is_iceberg_metadata
from ctrlab.logs.layout import few
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.urls import Url

Logs = PathLike | Iterable[PathLike]

_UNFINISHED = "_temporary"  # where Spark and Hadoop keep the attempts of tasks, which repeat the finished files


def find_logs(logs: Logs) -> list[LogPath]:
    """As `find_files`, for readers that go through `opening`: an argument may also be a URL or a spooled table."""
    servers: dict[Url, Server] = {}
    files: list[LogPath] = []
    for are_tables, run in groupby(_arguments(logs), lambda argument: isinstance(argument, SpooledTable)):
        alike: list[Any] = list(run)
        files += alike if are_tables else _found([_as_path(argument, servers) for argument in alike], None)
    return files


def find_files(logs: Logs, suffix: str | None = None) -> list[Path]:
    """Arguments keep their order. The files of a folder or a pattern come in natural order: `day_2` before `day_10`.

    With `suffix`, a folder gives only the files that have it, or have none, as Hive's do.
    """
    return cast(list[Path], _found([local_path(argument) for argument in _arguments(logs)], suffix))


def _arguments(logs: Logs) -> list[PathLike]:
    arguments = [logs] if isinstance(logs, str | os.PathLike) else list(logs)
    if not arguments:
        raise DataError("no log was given")
    return arguments


def _as_path(argument: PathLike, servers: dict[Url, Server]) -> LogFile:
    url = Url.parse(os.fspath(argument))
    if url is None:
        return local_path(argument)
    return Path(unquote(url.location)) if url.scheme == "file" else remote_path(url, servers)


def _found(paths: list[LogFile], suffix: str | None) -> list[LogFile]:
    finished = _without_unfinished(paths)
    files: list[LogFile] = []
    for path, is_file in zip(finished, at_once(lambda path: path.is_file(), finished), strict=True):
        if is_file:
            files.append(path)
        else:
            files += _files_on_server(path) if isinstance(path, RemotePath) else _files_of(path, suffix)
    files = _without_overlap(told_apart(files), times_named=Counter(paths))
    check_tables(files, named=set(paths))
    files = without_unpacked_archives(files)
    warn_of_copies(files)
    _warn_of_hidden_members(files)
    return files


def shell_order(logs: list[str]) -> list[str]:
    """Undo a shell's expansion of `day_*`, which puts `day_10` before `day_2`. Any other order is the user's own."""
    unpacked_names = [os.path.splitext(log)[0] if is_archive(log) else log for log in logs]
    patterns = {re.sub(r"[0-9]+", "*", name) for name in unpacked_names}
    collated = sorted(logs, key=lambda log: re.sub(r"[\W_]", "", log))  # most locales pass over punctuation
    if len(patterns) == 1 and logs in (sorted(logs), collated):
        return sorted(logs, key=lambda log: _natural_key(Path(log)))
    return logs


def real_paths(files: Iterable[LogPath]) -> Iterator[str]:
    """What `os.path.realpath` gives for each, with the way to a folder followed once and not for each of its files."""
    real_folder = cache(os.path.realpath)
    for file in files:
        if not isinstance(file, Path):
            yield str(file)
            continue
        folder, name = os.path.split(file)
        yield os.path.realpath(file) if os.path.islink(file) else os.path.join(real_folder(folder), name)


def _natural_key(path: LogFile) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", str(path))  # text and digits take turns
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def _without_unfinished(paths: list[LogFile]) -> list[LogFile]:
    """A shell expands `logs/*/part-*` before we see it, and does not know to leave out `_temporary`."""
    finished = [path for path in paths if _UNFINISHED not in path.parts]
    unfinished = [str(path) for path in paths if _UNFINISHED in path.parts]
    if not finished or not unfinished:
        return paths
    warn_of_data(
        f"passed over {few(unfinished)}: {_UNFINISHED} holds a job's unfinished files. Move them out to read them."
    )
    return finished


def _without_overlap(files: list[LogFile], times_named: Counter[LogFile]) -> list[LogFile]:
    """A file that the user spells out twice stays twice, as that may be meant. `warn_of_copies` tells of it."""
    seen = set()
    kept = []
    repeats = []
    for file, real in zip(files, real_paths(files), strict=True):
        if real in seen and times_named[file] < 2:
            repeats.append(str(file))
        else:
            kept.append(file)
        seen.add(real)
    if repeats:
        warn_of_data(f"more than one argument leads to {few(repeats)}. Each file is read once, where it first comes.")
    return kept


def _warn_of_hidden_members(files: list[LogFile]) -> None:
    for file in files:
        if file.name.lower().endswith(".zip"):
            # Reading it will name any damage.
            with suppress(zipfile.BadZipFile), open_bytes(file) as raw, zipfile.ZipFile(raw) as archive:
                names = [Path(member.filename).name for member in archive.infolist() if not member.is_dir()]
                hidden = [name for name in names if is_passed_over(name) and may_hold_rows(name)]
                if hidden:
                    warn_of_data(f"passed over {few(hidden)} in {file}. Unpack it, and name them to read them.")


def _files_of(path: Path, suffix: str | None) -> list[Path]:
    """Of one folder or pattern."""
    search = _Search(suffix if path.is_dir() else None)
    if os.path.lexists(path):
        found = list(search.files_in(_Entry(path)))
    elif WILDCARD.search(str(path)):
        found = list(search.matches(_Entry(Path()), path.parts))
    else:
        found = []

    others = search.other_suffixes
    if others and not found:
        raise DataError(f"{path} holds no *{suffix} file; for other names give a pattern")
    if others:
        warn_of_data(f"{path}: {len(others)} file(s) not named *{suffix} are left out, such as {min(others)}")
    _tell_of_what_is_missing(path, search, is_found=bool(found))

    # A file keeps its own name and place, so that a link such as `latest` does not change the order of the days.
    in_order = sorted(found, key=lambda entry: _natural_key(entry.path))
    best: dict[str, int] = {}  # for each file, the place of the name that has the fewest links
    for place, real in enumerate(real_paths(entry.path for entry in in_order)):
        if real not in best or in_order[place].links < in_order[best[real]].links:
            best[real] = place
    return [in_order[place].path for place in sorted(best.values())]


def _files_on_server(path: RemotePath) -> list[RemotePath]:
    search = RemoteSearch()
    found = search.files_of(path)
    _tell_of_what_is_missing(path, search, is_found=bool(found))
    return sorted(found, key=_natural_key)


def _tell_of_what_is_missing(path: LogFile, search: "_Search | RemoteSearch", is_found: bool) -> None:
    passed_over = few(sorted(map(str, search.doubtful - search.listed)))
    advice = f"passed over {passed_over}, as such names mark what is not a log. Name or rename them to read them."
    if not is_found and passed_over:
        raise DataError(f"{path} holds no log files: {advice}")
    if not is_found and search.has_matched:
        raise DataError(f"{path} holds no log files")
    if not is_found:
        raise DataError(f"{path}: no such file, folder or pattern")
    if passed_over:
        warn_of_data(advice)


class _Entry(NamedTuple):
    """A file or folder, and the way that led to it."""

    path: Path
    links: int = 0
    real_parents: tuple[Path, ...] = ()  # the folders that were listed on the way


class _Search:
    """Walks folders and patterns by one set of rules. `glob` would enter any folder, and go round a cycle of links."""

    def __init__(self, suffix: str | None) -> None:
        self.suffix = suffix
        self.has_matched = False
        self.listed: set[Path] = set()
        self.doubtful: set[Path] = set()  # passed over for their names, though they may hold rows
        self.other_suffixes: list[Path] = []

    def files_in(self, entry: _Entry) -> Iterator[_Entry]:
        path = entry.path
        self.has_matched = True
        if path.is_dir():
            for child in self._children(entry):
                yield from self.files_in(child)
        elif self.suffix and path.suffix.lower() not in (self.suffix, ""):
            self.other_suffixes.append(path)
        elif path.is_file():
            yield entry
        elif not path.exists():
            raise DataError(
                f"{path} is a link to {os.readlink(path)}, which is missing. Restore it, or remove the link."
            )
        else:
            raise DataError(f"{path} is a pipe or a device, and a log is read more than once. Save it to a file first.")

    def matches(self, entry: _Entry, pattern: tuple[str, ...]) -> Iterator[_Entry]:
        """The files below `entry` that the remaining parts of a pattern lead to."""
        if not pattern:
            yield from self.files_in(entry)
            return
        if not os.path.isdir(entry.path):
            if not os.path.exists(entry.path):
                warn_of_data(f"passed over {entry.path}, a link to {os.readlink(entry.path)}, which is missing.")
            return
        part = pattern[0]
        if not os.access(entry.path, os.X_OK):
            warn_of_data(f"passed over {entry.path}, a folder that you have no permission to enter.")
        elif part == "**":
            yield from self.matches(entry, pattern[1:] or ("*",))
            for child in self._children(entry, on_the_way=True):
                yield from self.matches(child, pattern)
        elif WILDCARD.search(part):
            for child in self._children(entry, part, on_the_way=len(pattern) > 1):
                yield from self.matches(child, pattern[1:])
        elif os.path.lexists(entry.path / part):
            links = entry.links + (entry.path / part).is_symlink()
            yield from self.matches(entry._replace(path=entry.path / part, links=links), pattern[1:])

    def _children(self, folder: _Entry, wildcard: str = "*", on_the_way: bool = False) -> Iterator[_Entry]:
        """`on_the_way` asks for the folders that the middle of a pattern leads through."""
        self.listed.add(folder.path)
        real_parents = (*folder.real_parents, folder.path.resolve())
        try:
            paths = [path for path in folder.path.iterdir() if fnmatchcase(path.name, wildcard)]
        except PermissionError:
            raise DataError(f"you have no permission to list {folder.path}. Name the other files or folders.") from None
        for path in paths:
            if on_the_way and os.path.isfile(path):
                continue
            if _is_left_out(path, wildcard, on_the_way):
                if may_hold_rows(path.name, os.path.isdir(path)):
                    self.doubtful.add(path)
            elif not os.path.islink(path):
                yield _Entry(path, folder.links, real_parents)
            elif any(parent.is_relative_to(os.path.realpath(path)) for parent in real_parents):
                warn_of_data(f"passed over {path}, a link to a folder above it.")
            else:
                yield _Entry(path, folder.links + 1, real_parents)


def _is_left_out(path: Path, wildcard: str, on_the_way: bool) -> bool:
    if is_left_out(path.name, wildcard, on_the_way):
        return True
    if wildcard.startswith(("_", ".")) or not os.path.isdir(path):
        return False
    is_report = os.path.exists(path / "prepared" / "manifest.json") and os.path.isdir(path / "work")
    return is_report or is_iceberg_metadata(path)
