"""Reading a log's bytes, and telling that it has changed. A damaged archive is an error, never a shorter log."""

import bz2
import hashlib
import io
import lzma
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xopen import xopen

from ctrlab.errors import DataError, Error
from ctrlab.logs.files.names import is_archive, is_passed_over
from ctrlab.logs.files.paths import SpooledTable
from ctrlab.util.files import PathLike

_SAMPLED_BYTES = 1 << 16
_READ_BYTES = 1 << 16
_DECOMPRESSORS: dict[Any, Any] = {bz2.BZ2File: bz2.BZ2Decompressor, lzma.LZMAFile: lzma.LZMADecompressor}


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
            if is_archive(path) and not os.path.getsize(path):
                raise EOFError("it has no bytes")
            if Path(path).suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                log = stack.enter_context(archive.open(log_in_zip(archive)))
            else:
                log = stack.enter_context(xopen(path, "rb", threads=0))
            if type(log) in _DECOMPRESSORS:
                packed = stack.enter_context(open(path, "rb"))
                log = io.BufferedReader(_AllStreams(packed, _DECOMPRESSORS[type(log)]))
        yield log


class _AllStreams(io.RawIOBase):
    """The streams of a bzip2 or xz file, one after another. Zeros between or after them are padding.

    Python's own readers stop in silence at padding or at a damaged header, and so lose the streams that follow.
    """

    def __init__(self, file: io.BufferedReader, new_decompressor: Any) -> None:
        self._file = file
        self._new_decompressor = new_decompressor
        self._stream = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            packed = b""
            if self._stream.eof:
                packed = self._after_padding(self._stream.unused_data)
                if not packed:
                    return 0
                self._stream = self._new_decompressor()
            elif self._stream.needs_input:
                packed = self._file.read(_READ_BYTES)
                if not packed:
                    raise EOFError("it ends within a compressed stream")
            data = self._stream.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _after_padding(self, packed: bytes) -> bytes:
        while not packed.lstrip(b"\0") and self._file.peek(1):
            packed = self._file.read(_READ_BYTES)
        return packed.lstrip(b"\0")


def log_in_zip(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    files = [member for member in archive.infolist() if not member.is_dir()]
    logs = [file for file in files if not is_passed_over(Path(file.filename).name)]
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
    facts, _ = fingerprint_and_head(path)
    return facts


def fingerprint_and_head(path: PathLike) -> tuple[dict[str, Any], bytes]:
    with open(path, "rb", buffering=_SAMPLED_BYTES) as file:
        status = os.fstat(file.fileno())
        head = file.read(_SAMPLED_BYTES)
        tail = head
        if status.st_size > _SAMPLED_BYTES:
            file.seek(status.st_size - _SAMPLED_BYTES)
            tail = file.read(_SAMPLED_BYTES)
    if isinstance(path, SpooledTable):  # its times are this run's, so all of its bytes must speak for it
        return {"bytes": status.st_size, "mtime_ns": 0, "ends_sha256": path.sha256[:16]}, head
    ends = hashlib.sha256(head)
    ends.update(tail)
    facts = {
        "bytes": status.st_size,
        "mtime_ns": status.st_mtime_ns,
        "ctime_ns": status.st_ctime_ns,  # catches an edit that restores the mtime
        "ends_sha256": ends.hexdigest()[:16],
    }
    return facts, head


def check_unchanged(path: PathLike, before: dict[str, Any]) -> None:
    if isinstance(path, SpooledTable):
        return
    status = os.stat(path)
    if (status.st_size, status.st_mtime_ns) != (before["bytes"], before["mtime_ns"]):
        raise DataError(f"{path} changed while it was being read. Run again once it is complete.")


def cache_folder() -> Path:
    """For facts about logs that are slow to find out. Anything in it can be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ctrlab"
