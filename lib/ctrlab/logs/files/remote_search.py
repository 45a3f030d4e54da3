"""The files that a URL leads to, by the rules for local folders and patterns. A level's folders are listed at once."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from ctrlab.errors import DataError
from ctrlab.logs.files.names import WILDCARD, is_left_out, may_hold_rows
from ctrlab.logs.files.paths import LogFile, at_once
from ctrlab.logs.files.remote import RemotePath
from ctrlab.logs.files.servers import MissingError, Server
from ctrlab.logs.files.table_formats import is_iceberg_metadata
from ctrlab.util.urls import Url

_IPV6_HOST = re.compile(r"\[[0-9a-fA-F:]+\](:\d+)?")
_MOST_LEVELS = 32  # a server's links may go round a cycle


def remote_path(url: Url, servers: dict[Url, Server]) -> RemotePath:
    """URLs of one server share what is in `servers`, and so their connections."""
    parts = url.location.rstrip("/").split("/")
    root = replace(url, location=parts[0])
    if root not in servers:
        servers[root] = Server(root)
    return RemotePath(root, tuple(parts), servers[root])


def told_apart(files: list[LogFile]) -> list[LogFile]:
    """`export?day=1` and `export?day=2` would both be shown as `export`, and later steps know a file by that."""
    marks = {}
    seen: Counter[str] = Counter()
    for file in dict.fromkeys(file for file in files if isinstance(file, RemotePath)):
        seen[str(file)] += 1
        if seen[str(file)] > 1:
            marks[file] = f"#{seen[str(file)]}"
    if not marks:
        return files
    return [replace(file, mark=marks.get(file, "")) if isinstance(file, RemotePath) else file for file in files]


class _Step(NamedTuple):
    path: RemotePath
    pattern: tuple[str, ...]  # the parts that are still to match; with none, all below the path is wanted


class RemoteSearch:
    def __init__(self) -> None:
        self.has_matched = False
        self.listed: set[RemotePath] = set()
        self.doubtful: set[RemotePath] = set()  # passed over for their names, though they may hold rows

    def files_of(self, path: RemotePath) -> list[RemotePath]:
        steps = [self._first_step(path)]
        files = []
        for _ in range(_MOST_LEVELS):
            folders = list(dict.fromkeys(step.path for step in steps))
            listings = dict(zip(folders, at_once(_children, folders), strict=True))
            self.listed.update(folders)
            later = [one for step in steps for one in self._steps_after(step, listings[step.path])]
            self.has_matched |= any(not step.pattern for step in later)
            files += [step.path for step in later if not step.pattern and step.path.is_file()]
            steps = list(dict.fromkeys(step for step in later if not step.path.is_file()))
            if not steps:
                return list(dict.fromkeys(files))
        raise DataError(f"{path} has folders over {_MOST_LEVELS} deep, as where a link leads back. Give a pattern.")

    def _first_step(self, path: RemotePath) -> _Step:
        if path.server.entry(path.place) is not None:
            self.has_matched = True
            return _Step(path, ())
        for length, name in enumerate(path.names):
            if WILDCARD.search(name) and not _IPV6_HOST.fullmatch(name):
                return _Step(replace(path, parts=path.parts[:length]), path.names[length:])
        raise MissingError(f"{path}: no such file, folder or pattern")

    def _steps_after(self, step: _Step, children: list[RemotePath]) -> Iterator[_Step]:
        part, *others = step.pattern or ("*",)
        rest = tuple(others)
        if part == "**":
            yield from self._steps_after(step._replace(pattern=rest), children)
            yield from (_Step(child, step.pattern) for child in self._matching(children, "*", on_the_way=True))
        elif WILDCARD.search(part):
            yield from (_Step(child, rest) for child in self._matching(children, part, on_the_way=bool(rest)))
        else:
            yield from (_Step(child, rest) for child in children if child.name == part)

    def _matching(self, children: list[RemotePath], wildcard: str, on_the_way: bool) -> Iterator[RemotePath]:
        for child in children:
            if not fnmatchcase(child.name, wildcard) or (on_the_way and child.is_file()):
                continue
            if not is_left_out(child.name, wildcard, on_the_way) and not is_iceberg_metadata(child):
                yield child
            elif may_hold_rows(child.name, child.is_dir()):
                self.doubtful.add(child)


def _children(folder: RemotePath) -> list[RemotePath]:
    try:
        return folder.iterdir()
    except MissingError:  # the start of a pattern
        return []
