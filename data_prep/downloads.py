"""What the scripts share: finding the training log in a download, whether it is an archive, a folder or the log."""

import os
import shutil
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import IO

import ctrlab
from ctrlab.util.files import replacing


@contextmanager
def errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (ctrlab.Error, OSError) as error:
        sys.exit(f"error: {error}")


def find_log(download: Path, pattern: str, out: Path) -> Path:
    """The file whose name fits `pattern`. One that is in an archive is unpacked into `out`."""
    try:
        if download.is_dir():
            return _from_folder(download, pattern)
        if download.name.endswith((".tar.gz", ".tgz", ".tar")):
            return _from_tar(download, pattern, out)
        if download.suffix == ".zip":
            return _from_zip(download, pattern, out)
    except (EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise ctrlab.DataError(f"{download} is cut short or damaged ({error}). Download it again.") from None
    return download


def note_if_not_whole(store: ctrlab.Store, published_rows: int) -> None:
    """A download or an unpacking that stopped early can still be a valid log."""
    if len(store) != published_rows:
        print(f"note: this log has {len(store):,} rows, and the published one {published_rows:,}", file=sys.stderr)


def _preference(name: str | Path) -> tuple[int, bool, str]:
    """The least nested first. Then gzip, since it shows when it is cut short, and an unpacked copy does not."""
    path = PurePath(name)
    return len(path.parts), path.suffix != ".gz", path.name


def _from_folder(folder: Path, pattern: str) -> Path:
    files = [file for file in [*folder.glob(pattern), *folder.glob(f"*/{pattern}")] if file.is_file()]
    if not files:
        raise ctrlab.DataError(f"{folder} holds no {pattern}. Give the archive or the log itself.")
    return min(files, key=_preference)


def _from_tar(download: Path, pattern: str, out: Path) -> Path:
    with tarfile.open(download) as archive:
        for member in archive:  # listing them all first would decompress the whole archive
            name = PurePath(member.name).name
            content = archive.extractfile(member) if member.isfile() else None
            if content and fnmatch(name, pattern):
                return _unpack(content, member.size, download, out / name)
    raise ctrlab.DataError(f"{download} holds no {pattern}. Unpack it, and give the log itself.")


def _from_zip(download: Path, pattern: str, out: Path) -> Path:
    with zipfile.ZipFile(download) as archive:
        files = [member.filename for member in archive.infolist() if not member.is_dir()]
        fitting = [name for name in files if fnmatch(PurePath(name).name, pattern)]
        if not fitting:
            return download  # `prepare` reads a zip of one file, whatever its name
        name = min(fitting, key=_preference)
        with archive.open(name) as content:
            return _unpack(content, archive.getinfo(name).file_size, download, out / PurePath(name).name)


def _unpack(content: IO[bytes], size: int, archive: Path, log: Path) -> Path:
    """The copy gets the archive's modification time. By that a later run knows it, and so reuses the store too."""
    modified = archive.stat().st_mtime_ns
    if log.exists():
        found = log.stat()
        if found.st_size != size:  # it may be the user's own
            kept = log.rename(f"{log}.{found.st_mtime_ns}.old")
            print(f"note: {log} was not the one in {archive}, and is kept as {kept.name}", file=sys.stderr)
        elif found.st_mtime_ns == modified:
            return log
    print(f"unpacking {log}", file=sys.stderr)
    log.parent.mkdir(parents=True, exist_ok=True)
    with replacing(log) as draft:
        with draft.open("wb") as file:
            shutil.copyfileobj(content, file)
        os.utime(draft, ns=(modified, modified))
    return log
