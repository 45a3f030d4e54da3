"""Reading a log's bytes, and telling that it has changed. A damaged archive is an error, never a shorter log."""

import bz2
import hashlib
import io
import lzma
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from ctrlab.errors import DataError, Error
from ctrlab.logs.files.names import is_archive, is_passed_over
from ctrlab.logs.files.paths import LogPath, SpooledTable, at_once
from ctrlab.logs.files.remote import RemotePath
from ctrlab.logs.files.servers import changed_error
from ctrlab.util.files import PathLike, digest

_SAMPLED_BYTES = 1 << 16
_READ_BYTES = 1 << 16
_TWO_LINES_WITH_RETURNS = re.compile(rb'(?:(?:[^"\r\n]++|"[^"]*+")*+\r(?!\n)){2}')
_DECOMPRESSORS: dict[Any, Any] = {bz2.BZ2File: bz2.BZ2Decompressor, lzma.LZMAFile: lzma.LZMADecompressor}


def open_bytes(path: PathLike | RemotePath, wanted: range | None = None) -> io.BufferedReader:
    """The file as it is. `wanted` has the bytes that will be read, which a server can then send in one piece."""
    return path.open(wanted) if isinstance(path, RemotePath) else open(path, "rb")


def file_size(path: PathLike | RemotePath) -> int:
    return path.size if isinstance(path, RemotePath) else os.path.getsize(path)


def is_parquet(path: PathLike | RemotePath) -> bool:
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def is_plain_text(path: PathLike | RemotePath) -> bool:
    """Whether rows lie at byte offsets of the file itself."""
    with open_log(path) as log, open_bytes(path) as raw, reading(path):
        return log.read(_SAMPLED_BYTES) == raw.read(_SAMPLED_BYTES) and not is_parquet(path)


@contextmanager
def open_log(path: PathLike | RemotePath) -> Iterator[io.BufferedReader]:
    """The log's bytes, decompressed. Line ends that are lone carriage returns become line feeds."""
    log: Any
    with ExitStack() as stack:
        with reading(path):
            if is_archive(path) and not file_size(path):
                raise EOFError("it has no bytes")
            source: Any = stack.enter_context(path.open()) if isinstance(path, RemotePath) else path
            if (path if isinstance(path, RemotePath) else Path(path)).suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(source))
                log = stack.enter_context(archive.open(log_in_zip(archive)))
            else:
                log = stack.enter_context(xopen(source, "rb", threads=0))
            if type(log) in _DECOMPRESSORS:
                packed = stack.enter_context(open_bytes(path))
                log = io.BufferedReader(_AllStreams(packed, _DECOMPRESSORS[type(log)]))
            if has_lone_returns(log.peek(_READ_BYTES)):
                log = io.BufferedReader(_LineFeeds(log))
        yield log


def has_lone_returns(head: bytes) -> bool:
    """Whether the first two lines end as Excel's "CSV (Macintosh)" ends them."""
    return bool(_TWO_LINES_WITH_RETURNS.match(head))


class _LineFeeds(io.RawIOBase):
    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data.replace(b"\r", b"\n")
        return len(data)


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
def reading(path: PathLike | RemotePath) -> Iterator[None]:
    """Turns each decompressor's own complaint into one that names the file. It catches widely, so wrap only reads."""
    try:
        yield
    except (Error, MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None


def fingerprint(path: PathLike | RemotePath) -> dict[str, Any]:
    """A file's size, times and two ends, so the cost is the same at any size. Stores and line indexes keep these."""
    facts, _ = fingerprint_and_head(path)
    return facts


def fingerprint_and_head(path: PathLike | RemotePath) -> tuple[dict[str, Any], bytes]:
    if isinstance(path, RemotePath):
        stamp = _remote_stamp(path)
        if stamp["bytes"] != path.size:  # as it was listed
            raise changed_error(path)
        with path.open() as file:
            head, ends = _head_and_digest(file, path.size)
        return stamp | {"ends_sha256": ends}, head
    with open(path, "rb", buffering=_SAMPLED_BYTES) as local:
        status = os.fstat(local.fileno())
        head, ends = _head_and_digest(local, status.st_size)
    if isinstance(path, SpooledTable):  # its times are this run's, so all of its bytes must speak for it
        return {"bytes": status.st_size, "ends_sha256": path.sha256[:16]}, head
    facts = {
        "bytes": status.st_size,
        "mtime_ns": status.st_mtime_ns,
        "ctime_ns": status.st_ctime_ns,  # catches an edit that restores the mtime
        "ends_sha256": ends,
    }
    return facts, head


def _head_and_digest(file: IO[bytes], size: int) -> tuple[bytes, str]:
    """The digest is of both ends."""
    head = file.read(_SAMPLED_BYTES)
    tail = head
    if size > _SAMPLED_BYTES:
        file.seek(size - _SAMPLED_BYTES)
        tail = file.read(_SAMPLED_BYTES)
    ends = hashlib.sha256(head)
    ends.update(tail)
    return head, ends.hexdigest()[:16]


def _remote_stamp(path: RemotePath) -> dict[str, Any]:
    """In place of times, whatever the server changes when the file is written, such as its ETag."""
    entry = path.server.info(path.place)
    return {"bytes": entry.size, "version": digest(entry.version)}


def check_unchanged(path: PathLike | RemotePath, before: dict[str, Any]) -> None:
    if isinstance(path, SpooledTable):
        return
    if isinstance(path, RemotePath):
        now = _remote_stamp(path)
    else:
        status = os.stat(path)
        now = {"bytes": status.st_size, "mtime_ns": status.st_mtime_ns}
    if not now.items() <= before.items():
        raise changed_error(path)


def check_all_unchanged(fingerprints: dict[LogPath, dict[str, Any]]) -> None:
    at_once(lambda path: check_unchanged(path, fingerprints[path]), list(fingerprints))


def cache_folder() -> Path:
    """For facts about logs that are slow to find out. Anything in it can be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ctrlab"
