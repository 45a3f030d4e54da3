"""Which files of a lake lie in a range of time. A partition is a folder named by its time.

A file is listed once, however many links lead to it. A name that begins with `.` or `_` is a writer's own business, and
is never looked at. Writers and cleaners run meanwhile, so anything may vanish while it is being listed.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.logs.files import is_parquet
from ctrlab.util.checks import whole_number

Time = int | str | date  # as a user gives it
Moment = Any  # an integer, or with a time_format a datetime in UTC
_PARQUET_SUFFIXES = ("", ".parquet", ".parq", ".pq")  # not `.tmp` and the like, which a writer is still to rename


class Entry(NamedTuple):
    """A file or folder of a lake."""

    path: Path
    real_path: str  # with links followed
    is_linked: bool  # reached through a link inside the lake


class TimeRange(NamedTuple):
    lake: Path
    begin: Moment  # None for the first partition
    end: Moment  # left out; None for a live range

    @property
    def is_live(self) -> bool:
        return self.end is None

    def holds(self, moment: Moment) -> bool:
        return (self.begin is None or self.begin <= moment) and (self.end is None or moment < self.end)

    def overlaps(self, other: "TimeRange") -> bool:
        ends_before = not self.is_live and other.begin is not None and self.end <= other.begin
        begins_after = not other.is_live and self.begin is not None and other.end <= self.begin
        return self.lake.resolve() == other.lake.resolve() and not ends_before and not begins_after


@dataclass(frozen=True)
class Partitions:
    """Those of one range, named by `time_format` or else by integers."""

    span: TimeRange
    time_format: str | None

    def files(self) -> list[tuple[Moment, Entry]]:
        """With their times. A file that has several names in the range comes under its own, not a link's."""
        found = _walk(self.span.lake, self._check_unlisted)
        timed = self._with_times([file for file in found if file.path.name.endswith(".parquet")])
        inside: dict[str, tuple[Moment, Entry]] = {}
        for moment, file in sorted(timed, key=lambda pair: (pair[1].is_linked, pair)):
            if self.span.holds(moment):
                inside.setdefault(file.real_path, (moment, file))
        if not inside and not self.span.is_live:
            moments = [moment for moment, _ in timed]
            held = f"its partitions run from {min(moments)} to {max(moments)}" if moments else "it is empty"
            lake, begin, end = self.span
            raise DataError(f"{lake}: no *.parquet file lies from {begin} to {end}; {held}")
        return list(inside.values())

    def warn_of_unread(self) -> None:
        """Of the first file that may hold rows of this range and is not listed."""
        for path, _, _ in _walk(self.span.lake, self._check_unlisted):
            if path.name.endswith(".parquet"):
                continue
            if path.is_symlink() and not path.exists() and self._may_hold(path):
                cause = f"it is a link to {os.readlink(path)}, which is missing. Restore it, or remove the link."
            elif self._may_hold(path.parent) and _is_misnamed_parquet(path):
                cause = "a lake's files are named *.parquet. Rename it and its like."
            else:
                continue
            warnings.warn(f"{path} is left unread: {cause}", DataWarning, stacklevel=1)
            return

    def _check_unlisted(self, folder: Path, error: OSError) -> None:
        """An error only if rows are sure to be lost: a live range will try again, and `lost+found` is no partition."""
        if not self._may_hold(folder):
            return
        message = f"{folder} cannot be listed ({error.strerror}). Mend that, or move it away."
        if self.span.is_live or self._time_of(folder) is None:
            warnings.warn(message, DataWarning, stacklevel=1)
        else:
            raise DataError(message)

    def _may_hold(self, folder: Path) -> bool:
        moment = self._time_of(folder)
        return moment is None or self.span.holds(moment)

    def _with_times(self, files: list[Entry]) -> list[tuple[Moment, Entry]]:
        """Every file needs a time, under one of its names: a link called `latest` may lead to a partition."""
        moments = [self._time_of(file.path.parent) for file in files]
        timed = [(moment, file) for moment, file in zip(moments, files, strict=True) if moment is not None]
        placed = {file.real_path for _, file in timed}
        for file in files:
            if file.real_path not in placed:
                wanted = self.time_format or "123 or ts=123"
                raise DataError(f"{file.path}: it is not in a folder named like {wanted}; move it, or set time_format")
        return timed

    def _time_of(self, folder: Path) -> Moment:
        """Of the partition that a folder is, or lies in. None if its path names none."""
        folders = folder.parts[len(self.span.lake.parts) :]
        try:
            if self.time_format is None:
                return int(folders[0].rpartition("=")[2]) if folders else None
            depth = self.time_format.count("/") + 1
            return _in_utc(datetime.strptime("/".join(folders[:depth]), self.time_format))
        except ValueError:
            return None


def parse_bound(name: str, value: Time | None, time_format: str | None) -> Moment:
    """`begin` or `end`, in the form that partitions' times have."""
    if value is None:
        return None
    if time_format is None:
        return whole_number(f"without a time_format, {name}", value)
    if not isinstance(value, int):  # 20240501 would pass for a date, and may be meant as seconds
        with suppress(ValueError):
            return _in_utc(datetime.fromisoformat(str(value)))
    raise UsageError(f"with a time_format, {name} must be a datetime or text like '2024-05-01T13:00', not {value!r}")


def _walk(lake: Path, on_error: Callable[[Path, OSError], None]) -> Iterator[Entry]:
    """The files at any depth. It follows links, but unlike `os.walk` not round a cycle."""

    def files_in(folder: Entry, real_parents: tuple[str, ...]) -> Iterator[Entry]:
        try:
            children = [child for child in os.scandir(folder.path) if child.name[0] not in "._"]
        except FileNotFoundError:
            return
        except OSError as error:
            on_error(folder.path, error)
            return
        real_parents = (*real_parents, folder.real_path)
        for child in children:
            is_link = child.is_symlink()
            real_path = os.path.realpath(child) if is_link else os.path.join(folder.real_path, child.name)
            entry = Entry(folder.path / child.name, real_path, folder.is_linked or is_link)
            leads_back = is_link and any(Path(parent).is_relative_to(real_path) for parent in real_parents)
            if leads_back:
                continue
            if child.is_dir():
                yield from files_in(entry, real_parents)
            else:
                yield entry

    return files_in(Entry(lake, os.path.realpath(lake), is_linked=False), ())


def _is_misnamed_parquet(path: Path) -> bool:
    try:
        return path.suffix.lower() in _PARQUET_SUFFIXES and path.is_file() and is_parquet(path)
    except OSError:
        return False


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
