"""A lake: Parquet files in folders named by time, read over `[begin, end)` or followed as they appear.

Files never change once they are whole. Each is a run of its own, shared among all workers and remembered by name, so a
late file that sorts among those already read is still read, once.
"""

import hashlib
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.features.dataset import FeatureDataset
from ctrlab.features.files import ParquetTable
from ctrlab.features.packing import Run
from ctrlab.util.checks import whole_number

Time = int | str | date
STALLED_SECONDS = 60  # a file that stays unreadable and unchanged for this long is reported
_TICK_SECONDS = 0.05  # the longest that waiting for files delays an interrupt


class _Range(NamedTuple):
    folder: Path
    begin: Any  # integers, or with a time_format datetimes
    end: Any


class LakeStreamDataset(FeatureDataset):
    """Partitions are named `123` or `anything=123`, or else by `time_format`, such as `"dt=%Y-%m-%d/hour=%H"`.

    A live lake is listed every `poll_seconds`. A pass ends after `idle_seconds` without a new file, if given.
    """

    def __init__(
        self,
        *args: Any,
        time_format: str | None = None,
        poll_seconds: float = 1.0,
        idle_seconds: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        for name, seconds in (("poll_seconds", poll_seconds), ("idle_seconds", idle_seconds or 0)):
            if not isinstance(seconds, int | float) or not seconds >= 0:
                raise UsageError(f"{name} must be 0 or more, not {seconds!r}")
        self.time_format, self.poll_seconds, self.idle_seconds = time_format, poll_seconds, idle_seconds
        self._ranges: list[_Range] = []

    def add_path(self, path: str | os.PathLike[str], begin: Time | None = None, end: Time | None = None) -> None:
        """Without `begin`, from the first partition. Without `end`, live."""
        added = _Range(Path(path).expanduser().absolute(), self._bound("begin", begin), self._bound("end", end))
        if not added.folder.is_dir():
            raise DataError(f"{path}: no such folder")
        if end is None and self.equal_steps:
            raise UsageError("equal_steps counts the rows first, which a live lake does not allow: give an end")
        if begin is not None and end is not None and added.begin >= added.end:
            raise UsageError(f"begin must come before end, and {begin} does not come before {end}")
        self._ranges.append(added)

    def _bound(self, name: str, value: Time | None) -> int | datetime | None:
        if value is None:
            return None
        if self.time_format is None:
            return whole_number(f"without a time_format, {name}", value)
        try:
            if not isinstance(value, int):
                return _in_utc(datetime.fromisoformat(str(value)))
        except ValueError:
            pass
        raise UsageError(
            f"with a time_format, {name} must be a datetime or text like '2024-05-01T13:00', not {value!r}"
        )

    def _time_of(self, file: Path, lake: Path) -> int | datetime:
        folders = file.relative_to(lake).parts[:-1]
        try:
            if self.time_format is None:
                return int("".join(folders[:1]).rpartition("=")[2])
            return _in_utc(datetime.strptime("/".join(folders[: self.time_format.count("/") + 1]), self.time_format))
        except ValueError:
            wanted = self.time_format or "123 or ts=123"
            raise DataError(f"{file}: it is not in a folder named like {wanted}; move it, or set time_format") from None

    def _list(self, live_only: bool = False) -> dict[str, Path]:
        """Files by the name of their run, in order of time."""
        if not self._ranges:
            raise UsageError("the dataset has nothing to read: call add_path first")
        found = []
        for number, (lake, begin, end) in enumerate(self._ranges):
            if live_only and end is not None:
                continue
            times = {file: self._time_of(file, lake) for file in _published(lake)}
            inside = [f for f, at in times.items() if (begin is None or begin <= at) and (end is None or at < end)]
            if end is not None and not inside:
                held = (
                    f"its partitions run from {min(times.values())} to {max(times.values())}"
                    if times
                    else "it is empty"
                )
                raise DataError(f"{lake}: no Parquet file lies from {begin} to {end}; {held}")
            found += [(times[file], f"{number}/{file.relative_to(lake).as_posix()}", file) for file in inside]
        return {name: file for _, name, file in sorted(found)}

    def _present(self) -> Sequence[Run]:
        return [Run(name, [ParquetTable(file)]) for name, file in self._list().items()]

    def _identity(self) -> object:
        # The end is left out so that a job can go on to later partitions, unless steps were agreed on for these.
        beginnings = [(lake.name, begin) for lake, begin, _ in self._ranges]
        return beginnings, super()._identity() if self.equal_steps else None

    def _rounds(self, begun: Sequence[str], shuffle: tuple[int, int] | None) -> Iterator[Sequence[Run]]:
        live = {str(number) for number, added in enumerate(self._ranges) if added.end is None}
        taken, reported, listing = set(begun[:-1]), set(), self._list()
        last_found = time.monotonic()
        while True:
            names = [name for name in listing if name not in taken]
            if shuffle:
                names.sort(key=lambda name: hashlib.sha256(repr((shuffle, name)).encode()).digest())
            names.sort(key=lambda name: name not in begun[-1:])
            runs, unfinished = [], {}
            for name in names:
                try:
                    runs.append(Run(name, [ParquetTable(listing[name])]))
                    taken.add(name)
                except DataError as error:
                    if name.partition("/")[0] not in live:
                        raise
                    unfinished[listing[name]] = error
            yield runs
            last_found = time.monotonic() if runs else last_found
            idle = not runs and self.idle_seconds is not None and time.monotonic() - last_found >= self.idle_seconds
            for file, cause in unfinished.items():
                if file not in reported and (idle or _is_stalled(file)):
                    reported.add(file)
                    warnings.warn(f"{cause}. It is left unread until it is whole.", DataWarning, stacklevel=1)
            if idle or not live:
                return
            next_poll = time.monotonic() + (0 if runs else self.poll_seconds)
            while (wait := next_poll - time.monotonic()) > 0:
                time.sleep(min(wait, _TICK_SECONDS))
                yield []
            listing = self._list(live_only=True)


def _published(lake: Path) -> Iterator[Path]:
    """A name that begins with `.` or `_` is a writer's own business, and may be gone before it can be looked at."""
    for parent, folders, names in os.walk(lake, followlinks=True):
        folders[:] = [name for name in folders if name[0] not in "._"]
        yield from (Path(parent, name) for name in names if name[0] not in "._" and name.endswith(".parquet"))


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _is_stalled(file: Path) -> bool:
    try:
        return time.time() - file.stat().st_mtime > STALLED_SECONDS
    except FileNotFoundError:
        return False
