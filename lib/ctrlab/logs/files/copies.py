"""Files that hold the same rows: an archive beside what was unpacked from it, and plain copies.

An archive is passed over for its *twin*, the unpacked file, which is quicker to read. Unpacking may have been
interrupted, so the twin must begin as the archive does and be as long.
"""

import json
import os
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from ctrlab.errors import DataError, warn_of_data
from ctrlab.logs.files.names import is_archive
from ctrlab.logs.files.opening import cache_folder, file_size, fingerprint, log_in_zip, open_bytes, open_log, reading
from ctrlab.logs.files.paths import LogFile, at_once
from ctrlab.logs.layout import few
from ctrlab.util.files import digest, write_json
from ctrlab.util.progress import progress

_FIRST_BYTES = 1 << 11
_HEAD_BYTES = 1 << 16
_READ_BYTES = 1 << 20
_QUICK_TO_UNPACK = 1 << 22  # bytes of an archive


def without_unpacked_archives(files: list[LogFile]) -> list[LogFile]:
    archives = [file for file in files if is_archive(file)]
    if not archives:
        return files
    # A file that may be a twin is listed under its name (`day_1.txt`) and under its stem (`day_1`).
    candidates: dict[LogFile, list[LogFile]] = defaultdict(list)
    for file in files:
        if not is_archive(file):
            candidates[file.absolute()].append(file)
            candidates[file.absolute().with_suffix("")].append(file)
    passed_over = set()
    for archive in archives:
        names = _unpacked_names(archive.absolute())
        if any(_stands_for(archive, twin) for name in names for twin in candidates[name]):
            passed_over.add(archive)
        else:
            candidates[names[0]].append(archive)  # `day_1.gz` can stand for `day_1.zst`
    return [file for file in files if file not in passed_over]


def _unpacked_names(archive: LogFile) -> list[LogFile]:
    """Where the usual tools put an archive's log."""
    stem = archive.with_suffix("")
    if archive.suffix.lower() == ".zip":
        # Reading it will say why not.
        with suppress(DataError), reading(archive), open_bytes(archive) as raw, zipfile.ZipFile(raw) as opened:
            member = log_in_zip(opened).filename
            return [stem, archive.parent / member, stem / member]
    return [stem]


def _stands_for(archive: LogFile, twin: LogFile) -> bool:
    """Whether to read `twin` in place of `archive`. A twin that is cut short is an error."""
    is_namesake = twin.absolute() == archive.absolute().with_suffix("")
    if not is_namesake and not file_size(twin):
        return False  # a marker, such as `day_1.done`
    try:
        missing_bytes = _shortfall(archive, twin)
    except DataError as error:
        if not is_namesake or not file_size(twin):
            return False  # reading the archive will raise this again
        warn_of_data(f"{twin} is read, but may not be whole, as it cannot be checked against its archive: {error}")
        return True
    if missing_bytes == 0:
        return True
    if missing_bytes is not None and missing_bytes > 0:
        raise DataError(
            f"{twin} is {missing_bytes:,} bytes shorter than the log in {archive}, so it may be unpacked only in part. "
            f"Delete it to read the archive, or move the archive away if {twin.name} is the one you want."
        )
    if missing_bytes is None and not is_namesake:
        return False  # two logs with like names
    warn_of_data(f"{archive} is passed over for {twin}, but their contents differ. Rename one of them to read both.")
    return True


def _shortfall(archive: LogFile, twin: LogFile) -> int | None:
    """How many bytes shorter the twin's log is than the archive's. None if the two begin differently."""
    archive_head = _head(archive)
    twin_head = _head(twin)
    if not archive_head.startswith(twin_head[: len(archive_head)]):
        return None
    twin_size = _unpacked_size(twin) if is_archive(twin) else file_size(twin)
    if _trailer_says(archive, twin_size):
        return 0
    return _unpacked_size(archive) - twin_size


def _head(path: LogFile) -> bytes:
    with open_log(path) as log, reading(path):
        return log.read(_HEAD_BYTES)


def _trailer_says(archive: LogFile, size: int) -> bool:
    """A gzip file ends with its unpacked size modulo 2**32, which spares unpacking a long one.

    That is the size of the last stream alone, and bgzip's last is empty, so only a match with a large size counts.
    """
    if archive.suffix != ".gz" or not _QUICK_TO_UNPACK < file_size(archive) < size:
        return False
    with open_bytes(archive) as file:
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read(), "little") == size % 2**32


def _unpacked_size(archive: LogFile) -> int:
    """Counting takes as long as unpacking, so the count for a long archive is cached."""
    note = cache_folder() / f"size-{digest(fingerprint(archive))}.json"
    with suppress(OSError, ValueError):
        return int(json.loads(note.read_text()))
    size = 0
    with open_log(archive) as log, reading(archive), progress(f"checking {archive.name}", None, "bytes") as bar:
        while data := log.read(_READ_BYTES):
            size += len(data)
            bar.update(len(data))
    if file_size(archive) > _QUICK_TO_UNPACK:
        with suppress(OSError):  # a home that cannot be written only costs time
            note.parent.mkdir(parents=True, exist_ok=True)
            write_json(note, size)
    return size


def warn_of_copies(files: list[LogFile]) -> None:
    """Files of one size with the same two ends. They are still read, as rows may be repeated on purpose."""
    groups = [files]
    for key in (file_size, _first_bytes, _ends):  # the cheaper tests leave few files for the dearer
        groups = [alike for group in groups for alike in _alike(group, key)]
    for copies in groups:
        if _has_rows(copies[0]):
            names = few([str(file) for file in copies])
            warn_of_data(f"{names} look like copies of one file, and each is read. Leave out those you do not want.")
            return


def _alike(files: list[LogFile], key: Callable[[LogFile], object]) -> list[list[LogFile]]:
    """The groups of two or more that share a key."""
    groups: dict[object, list[LogFile]] = defaultdict(list)
    for file, its_key in zip(files, at_once(key, files), strict=True):
        groups[its_key].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _first_bytes(path: LogFile) -> bytes:
    with open_bytes(path) as file:
        return file.read(_FIRST_BYTES)


def _ends(path: LogFile) -> str:
    return fingerprint(path)["ends_sha256"]


def _has_rows(path: LogFile) -> bool:
    """A job's empty outputs are all alike: no bytes, a lone header, or a Parquet schema."""
    with suppress(DataError):
        head = _head(path)
        if not head.startswith(b"PAR1"):
            return head.count(b"\n") > 1
        from ctrlab.logs.parquet import read_footer

        return read_footer(path).num_rows > 0
    return False
