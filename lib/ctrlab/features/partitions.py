"""Which files of a lake lie in a range of time. A partition is a folder named by its time.

A file is listed once, however many links lead to it. A name that begins with `.` or `_` is a writer's own business, and
is never looked at. Writers and cleaners run meanwhile, so anything may vanish while it is being listed.
"""

import os
import warnings
from collections.abc import Iterator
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


class LakeFile(NamedTuple):
    path: Path
    real_path: str  # with links followed
    is_linked: bool  # reached through a link inside the lake


@dataclass(frozen=True)
class TimeRange:
    lake: Path
    time_format: str | None
    begin: Moment  # None for the first partition
    end: Moment  # left out; None for a live range

    @property
    def is_live(self) -> bool:
        return self.end is None

    def overlaps(self, other: "TimeRange") -> bool:
        ends_before = not self.is_live and other.begin is not None and self.end <= other.begin
        begins_after = not other.is_live and self.begin is not None and other.end <= self.begin
        return self.lake.resolve() == other.lake.resolve() and not ends_before and not begins_after

    def files(self) -> list[tuple[Moment, LakeFile]]:
        """With their times. A file that has several names in the range comes under its own, not a link's."""
        timed = self._with_times([file for file in _walk(self.lake) if file.path.name.endswith(".parquet")])
        inside: dict[str, tuple[Moment, LakeFile]] = {}
        for moment, file in sorted(timed, key=lambda pair: (pair[1].is_linked, pair)):
            if self._holds(moment):
                inside.setdefault(file.real_path, (moment, file))
        if not inside and not self.is_live:
            moments = [moment for moment, _ in timed]
            held = f"its partitions run from {min(moments)} to {max(moments)}" if moments else "it is empty"
            raise DataError(f"{self.lake}: no *.parquet file lies from {self.begin} to {self.end}; {held}")
        return list(inside.values())

    def warn_of_unread(self) -> None:
        """Of what may hold rows of this range and is not listed."""
        for path, _, _ in _walk(self.lake):
            if path.name.endswith(".parquet"):
                continue
            if not path.exists() and path.is_symlink():
                moment = self._time_of(path / "any file")  # it may have been a partition
                cause = f"it is a link to {os.readlink(path)}, which is missing. Restore it, or remove the link."
            elif _is_misnamed_parquet(path):
                moment = self._time_of(path)
                cause = "a lake's files are named *.parquet. Rename it and its like."
            else:
                continue
            if moment is not None and self._holds(moment):
                warnings.warn(f"{path} is left unread: {cause}", DataWarning, stacklevel=1)
                return

    def _holds(self, moment: Moment) -> bool:
        return (self.begin is None or self.begin <= moment) and (self.end is None or moment < self.end)

    def _with_times(self, files: list[LakeFile]) -> list[tuple[Moment, LakeFile]]:
        """Every file needs a time, under one of its names: a link called `latest` may lead to a partition."""
        moments = [self._time_of(file.path) for file in files]
        timed = [(moment, file) for moment, file in zip(moments, files, strict=True) if moment is not None]
        placed = {file.real_path for _, file in timed}
        for file in files:
            if file.real_path not in placed:
                wanted = self.time_format or "123 or ts=123"
                raise DataError(f"{file.path}: it is not in a folder named like {wanted}; move it, or set time_format")
        return timed

    def _time_of(self, file: Path) -> Moment:
        """None if its folders do not name one."""
        folders = file.parts[len(self.lake.parts) : -1]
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


def _walk(folder: Path, real_parents: tuple[str, ...] = (), is_linked: bool = False) -> Iterator[LakeFile]:
    """Unlike `os.walk`, it does not go round a cycle of links, or pass in silence over a folder that it cannot list."""
    real_folder = os.path.realpath(folder)
    if any(Path(parent).is_relative_to(real_folder) for parent in real_parents):
        return
    try:
        entries = [entry for entry in os.scandir(folder) if entry.name[0] not in "._"]
    except FileNotFoundError:
        return
    except OSError as error:
        raise DataError(f"{folder} cannot be listed ({error.strerror}). Mend that, or move it away.") from None
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*real_parents, real_folder), is_linked or entry.is_symlink())
        elif entry.is_symlink():
            yield LakeFile(folder / entry.name, os.path.realpath(entry), True)
        else:
            yield LakeFile(folder / entry.name, os.path.join(real_folder, entry.name), is_linked)


def _is_misnamed_parquet(path: Path) -> bool:
    try:
        return path.suffix.lower() in _PARQUET_SUFFIXES and path.is_file() and is_parquet(path)
    except OSError:
        return False


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
