"""A lake: Parquet files in folders named by time, read over `[begin, end)` or followed as they appear.

Files never change once they are whole. Each is a run of its own, shared among all workers and remembered by name, so a
late file that sorts among those already read is still read, once. Saved states hold those names.
"""

import hashlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ctrlab.errors import DataError, UsageError, warn_of_data
from ctrlab.features.dataset import FeatureDataset
from ctrlab.features.files import ParquetTable
from ctrlab.features.partitions import Partitions, Time, TimeRange, parse_bound
from ctrlab.features.sharing import Run
from ctrlab.logs.files.table_formats import check_tables
from ctrlab.util.files import PathLike, local_path

STALLED_SECONDS = 60  # a file that stays unreadable and unchanged for this long is reported
_TICK_SECONDS = 0.05  # the longest that waiting for files delays an interrupt
_Range = TimeRange  # its name in pickles of release 0.1.0


class _Listed(NamedTuple):
    path: Path
    is_live: bool  # its range has no end, so it may still be being written


_Listing = dict[str, _Listed]  # by the name of the file's run


class LakeStreamDataset(FeatureDataset):
    """Partitions are named `123` or `anything=123`, or else by `time_format`, such as `"dt=%Y-%m-%d/hour=%H"`.

    A live lake is listed every `poll_seconds`. A pass ends after `idle_seconds` without a new file, if given.
    """

    _has_length = False  # Lightning would keep to the first that it saw, and so lose the rows of a late file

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
        self.time_format = time_format
        self.poll_seconds = poll_seconds
        self.idle_seconds = idle_seconds
        self._ranges: list[TimeRange] = []

    def add_path(self, path: PathLike, begin: Time | None = None, end: Time | None = None) -> None:
        """Without `begin`, from the first partition. Without `end`, live."""
        first = parse_bound("begin", begin, self.time_format)
        stop = parse_bound("end", end, self.time_format)
        lake = local_path(path).absolute()
        if not lake.is_dir():
            raise DataError(f"{path}: no such folder")
        if end is None and self.equal_steps:
            raise UsageError("equal_steps counts the rows first, which a live lake does not allow: give an end")
        if begin is not None and end is not None and first >= stop:
            raise UsageError(f"begin must come before end, and {begin} does not come before {end}")
        added = TimeRange(lake, first, stop)
        if any(added.overlaps(earlier) for earlier in self._ranges):
            warn_of_data(f"{path}: this range overlaps one added before, so the files in both are read twice")
        Partitions(added, self.time_format).warn_of_unread()
        self._ranges.append(added)

    def _sources_shown(self) -> dict[str, object]:
        """Counting the rows would list the lake."""
        return {"time ranges": len(self._ranges)}

    def _present(self) -> Sequence[Run]:
        listing = self._list()
        _check_table_format(listing)
        return [Run(name, [ParquetTable(file.path)]) for name, file in listing.items()]

    def _is_live(self) -> bool:
        return any(added.is_live for added in self._ranges)

    def _identity(self) -> object:
        # The end is left out so that a job can go on to later partitions, unless steps were agreed on for these.
        beginnings = [(added.lake.name, added.begin) for added in self._ranges]
        return beginnings, super()._identity() if self.equal_steps else None

    def _rounds(self, begun: Sequence[str], shuffle: tuple[int, int] | None) -> Iterator[Sequence[Run]]:
        """A round for each listing. Empty ones fill the wait between two, so that the pass can be ended there."""
        listing = self._list()
        is_live = self._is_live()
        if self.idle_seconds and not is_live:
            warn_of_data(
                "idle_seconds has no effect, as every range has an end: leave out the end to wait for new files"
            )
        taken = set(begun[:-1])
        reported: set[Path] = set()
        last_found = time.monotonic()
        while True:
            names = _reading_order([name for name in listing if name not in taken], begun, shuffle)
            runs, unfinished = _open_whole_files(listing, names)
            if runs:
                _check_table_format(listing)
            taken.update(run.name for run in runs)
            yield runs

            if runs:
                last_found = time.monotonic()
            is_idle = not runs and self.idle_seconds is not None and time.monotonic() - last_found >= self.idle_seconds
            for file, cause in unfinished.items():
                if file not in reported and (is_idle or _is_stalled(file)):
                    reported.add(file)
                    warn_of_data(f"{cause}. It is left unread until it is whole.")
            if is_idle or not is_live:
                return
            if not runs:
                yield from _empty_rounds(self.poll_seconds)
            listing = self._list(live_only=True)

    def _list(self, live_only: bool = False) -> _Listing:
        """In order of time, then of name."""
        if not self._ranges:
            raise UsageError("the dataset has nothing to read: call add_path first")
        found = []
        for number, added in enumerate(self._ranges):
            if live_only and not added.is_live:
                continue
            for moment, file in Partitions(added, self.time_format).files():
                name = f"{number}/{file.path.relative_to(added.lake).as_posix()}"
                found.append((moment, name, _Listed(file.path, added.is_live)))
        return {name: file for _, name, file in sorted(found)}


def _reading_order(names: list[str], begun: Sequence[str], shuffle: tuple[int, int] | None) -> list[str]:
    """The file that a loaded state was in the middle of comes first."""
    if shuffle:  # by a hash of each name, so that a late file does not change the order of the others
        names = sorted(names, key=lambda name: hashlib.sha256(repr((shuffle, name)).encode()).digest())
    if begun and begun[-1] in names:
        names = [begun[-1], *(name for name in names if name != begun[-1])]
    return names


def _open_whole_files(listing: _Listing, names: list[str]) -> tuple[list[Run], dict[Path, DataError]]:
    """Their runs, and why each of the others cannot be read yet."""
    runs = []
    unfinished = {}
    for name in names:
        file = listing[name]
        try:
            runs.append(Run(name, [ParquetTable(file.path)]))
        except DataError as error:
            if not file.is_live:
                raise
            unfinished[file.path] = error
    return runs, unfinished


def _check_table_format(listing: _Listing) -> None:
    """A Delta Lake table, say, looks like a lake, but keeps files whose rows it has replaced."""
    check_tables([file.path for file in listing.values()], named=set())


def _empty_rounds(seconds: float) -> Iterator[list[Run]]:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _TICK_SECONDS))
        yield []


def _is_stalled(file: Path) -> bool:
    try:
        return time.time() - file.stat().st_mtime > STALLED_SECONDS
    except FileNotFoundError:
        return file.is_symlink()  # a broken link will not mend itself, and a removed file is no loss
