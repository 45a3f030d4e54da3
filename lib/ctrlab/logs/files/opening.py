"""Reading a log's bytes, and telling that it has changed. A damaged archive is an error, never a shorter log."""

import hashlib
import io
import os
import zipfile
from bz2 import BZ2File
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from lzma import LZMAFile
from pathlib import Path
from typing import Any

from xopen import xopen

from ctrlab.errors import DataError, Error
from ctrlab.logs.files.names import is_archive, is_passed_over, may_hold_rows
from ctrlab.util.files import PathLike

_SAMPLED_BYTES = 1 << 16


def is_parquet(path: PathLike) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def is_plain_text(path: PathLike) -> bool:
    """Whether rows lie at byte offsets of the file itself."""
    with open_log(path) as log, open(path, "rb") as raw, reading(path):
        return log.read(64) == raw.read(64) and not is_parquet(path)


@contextmanager
def open_log(path: PathLike) -> Iterator[io.BufferedReader]:
    """The log's bytes, decompressed."""
    log: Any
    with ExitStack() as stack:
        with reading(path):
            raw = stack.enter_context(_WatchedFile(io.FileIO(os.fspath(path))))
            if is_archive(path) and not os.path.getsize(path):
                raise EOFError("it has no bytes")
            if Path(path).suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(raw))
                log = archive.open(log_in_zip(archive))
            else:
                log = xopen(raw, "rb", threads=0)
        yield stack.enter_context(log)
        # These two take a damaged header of a later stream for trailing junk, and stop there as if all were well.
        with reading(path):
            if isinstance(log, BZ2File | LZMAFile) and not log.peek(1) and not raw.reached_end:
                raise OSError("a compressed stream is followed by bytes that begin no other")


class _WatchedFile(io.BufferedReader):
    """Notes whether a decompressor has read on until there was nothing left."""

    reached_end = False

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.reached_end = not data
        return data


def log_in_zip(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    logs = []
    for member in archive.infolist():
        name = Path(member.filename).name
        if not member.is_dir() and (not is_passed_over(name) or may_hold_rows(name)):
            logs.append(member)
    if len(logs) != 1:
        raise DataError(f"{archive.filename} holds {len(logs)} files. Unpack it, and name the log.")
    return logs[0]


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turns each decompressor's own complaint into one that names the file. It catches widely, so wrap only reads."""
    try:
        yield
    except (Error, MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None


def fingerprint(path: PathLike) -> dict[str, Any]:
    """A file's size, times and two ends, so the cost is the same at any size. Stores and line indexes keep these."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        ends = file.read(_SAMPLED_BYTES)
        file.seek(max(status.st_size - _SAMPLED_BYTES, 0))
        ends += file.read(_SAMPLED_BYTES)
    return {
        "bytes": status.st_size,
        "mtime_ns": status.st_mtime_ns,
        "ctime_ns": status.st_ctime_ns,  # catches an edit that restores the mtime
        "ends_sha256": hashlib.sha256(ends).hexdigest()[:16],
    }


def check_unchanged(path: PathLike, before: dict[str, Any]) -> None:
    status = os.stat(path)
    if (status.st_size, status.st_mtime_ns) != (before["bytes"], before["mtime_ns"]):
        raise DataError(f"{path} changed while it was being read. Run again once it is complete.")


def cache_folder() -> Path:
    """For facts about logs that are slow to find out. Anything in it can be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ctrlab"
