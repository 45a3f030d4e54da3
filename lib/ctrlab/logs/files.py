"""Which files a user means, how to read them, and how to tell that one has changed. Nothing here writes to them."""

import glob
import hashlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from xopen import xopen

from ctrlab.errors import DataError, Error
from ctrlab.util.files import PathLike

Logs = PathLike | Iterable[PathLike]

_NOT_A_LOG = re.compile(
    r"[._].*|(readme|licen[cs]e|notice|md5sums?|sha\d*sums?)(\.\w+)?|.*\.(crc|md5|md)|thumbs\.db", re.I
)
_OF_A_STORE = re.compile(r"manifest\.json|store-[0-9a-f]{16}")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_SAMPLED_BYTES = 1 << 16


def find_files(logs: Logs) -> list[Path]:
    """Files as listed; a folder's or pattern's in natural order, without marker files, stores and reports."""
    files: list[Path] = []
    for log in [logs] if isinstance(logs, str | os.PathLike) else logs:
        path = Path(log).expanduser()
        if path.is_file():
            files.append(path)
            continue
        if path.exists() and not path.is_dir():
            raise DataError(f"{log} is a pipe or a device, and a log is read more than once. Save it to a file first.")
        matches = [path] if path.is_dir() else [Path(match) for match in glob.glob(str(path), recursive=True)]
        if not matches:
            raise DataError(f"{log}: no such file, folder or pattern")
        found = {file for match in matches for file in _files_in(match, asked_for=match == path)}
        if not found:
            raise DataError(f"{log} holds no log files")
        unpacked_too = {file for file in found if file.suffix in _PACKED and file.with_suffix("") in found}
        files += sorted(found - unpacked_too, key=_natural)
    if not files:
        raise DataError("no log was given")
    return files


def _files_in(path: Path, asked_for: bool = False) -> Iterator[Path]:
    is_report = (path / "prepared" / "manifest.json").exists() and (path / "work").is_dir()
    if not asked_for and (_NOT_A_LOG.fullmatch(path.name) or _OF_A_STORE.fullmatch(path.name) or is_report):
        return
    if path.is_dir():
        for child in path.iterdir():
            yield from _files_in(child)
    else:
        yield path


def _natural(path: Path) -> list[Any]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def shell_order(logs: list[str]) -> list[str]:
    """Undo a shell's expansion of `day_*`, which puts `day_10` before `day_2`. Any other order is the user's own."""
    one_pattern = len({re.sub(r"[0-9]+", "0", log) for log in logs}) == 1
    collated = sorted(logs, key=lambda log: re.sub(r"[\W_]", "", log))  # most locales pass over punctuation
    return (
        sorted(logs, key=lambda log: _natural(Path(log))) if one_pattern and logs in (sorted(logs), collated) else logs
    )


def fingerprint(path: PathLike) -> dict[str, Any]:
    """Costs the same at any size. The time of the last change of status catches an edit that restores the mtime."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        ends = file.read(_SAMPLED_BYTES)
        file.seek(max(status.st_size - _SAMPLED_BYTES, 0))
        ends += file.read(_SAMPLED_BYTES)
    times = {"mtime_ns": status.st_mtime_ns, "ctime_ns": status.st_ctime_ns}
    return {"bytes": status.st_size, **times, "ends_sha256": hashlib.sha256(ends).hexdigest()[:16]}


def check_unchanged(path: PathLike, before: dict[str, Any]) -> None:
    status = os.stat(path)
    if (status.st_size, status.st_mtime_ns) != (before["bytes"], before["mtime_ns"]):
        raise DataError(f"{path} changed while it was being read. Run again once it is complete.")


def is_parquet(path: PathLike) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


@contextmanager
def open_log(path: PathLike) -> Iterator[BufferedReader]:
    """The log's bytes, decompressed."""
    with ExitStack() as stack:
        with reading(path):
            if Path(path).suffix in _PACKED and not os.path.getsize(path):
                raise EOFError("it has no bytes")
            if Path(path).suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [item.filename for item in archive.infolist() if not item.is_dir()]
                names = [name for name in names if not _NOT_A_LOG.fullmatch(Path(name).name)]
                if len(names) != 1:
                    raise DataError(f"{path} holds {len(names)} files. Unpack it, and name the log.")
                file: Any = archive.open(names[0])
            else:
                file = xopen(path, "rb", threads=0)
        yield cast(BufferedReader, stack.enter_context(file))


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Around reads alone: turns each decompressor's own complaint into one that names the file."""
    try:
        yield
    except (Error, MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None


def is_plain_text(path: PathLike) -> bool:
    """Whether rows lie at byte offsets of the file itself."""
    with open_log(path) as log, open(path, "rb") as raw, reading(path):
        return log.read(64) == raw.read(64) and not is_parquet(path)
