"""The folder that `prepare` writes to. Whatever happens, it holds the earlier store or the new one, whole.

A store is `manifest.json` and the `store-<16 hex digits>` folder that it names. A run works in `.ctrlab-work`, moves
its folder into place, replaces the manifest, and only then removes the earlier store. With `sync`, each of these is on
the disk before the next begins, so a power cut leaves a whole store too. A frame or a query waits in `.ctrlab-tables`.
A run touches no other name, so the folder may hold other files.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.preparing.tasks import each
from ctrlab.store import manifest
from ctrlab.store.checksums import folder_crcs
from ctrlab.util.files import force_to_disk, locked, remove_drafts
from ctrlab.util.threads import thread_count

WORK = ".ctrlab-work"
_TABLES = ".ctrlab-tables"
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SYNC_THREADS = 16  # they only wait, and a file system serves requests that come together with one flush


class Claim(ExitStack):
    """On the folder, from the first time that it is needed. A run that fails before then leaves no trace."""

    def __init__(self, out: Path) -> None:
        super().__init__()
        self._out = out
        self._is_taken = False

    def take(self) -> None:
        if self._is_taken:
            return
        self.enter_context(claimed(self._out))
        self._is_taken = True
        self._remove_tables()  # of a run that was killed
        self.callback(self._remove_tables)

    def table_folder(self) -> Path:
        """For spooled tables, which last as long as the claim."""
        self.take()
        (self._out / _TABLES).mkdir(exist_ok=True)
        return self._out / _TABLES

    def _remove_tables(self) -> None:
        shutil.rmtree(self._out / _TABLES, ignore_errors=True)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps other runs out, and turns a full disk into a message."""
    _require_writable(out)
    _refuse_foreign_manifest(out / manifest.NAME)
    busy = Error(f"another run is preparing {out}. Wait for it, or choose another folder.")
    try:
        with locked(out / ".ctrlab-lock", busy):
            yield
    except OSError as error:
        if error.errno not in _FULL_DISK:
            raise
        raise Error(
            f"could not write to {out}: {error.strerror}. Free some disk space and run again: finished parts are kept. "
            "A run needs room for the store, and 60% more."
        ) from None


def _require_writable(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file, and a store is a folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"could not make the folder {out}: {error.strerror}. Choose another.") from None
    if not os.access(out, os.W_OK):
        raise UsageError(f"you may not write to {out}. Choose another folder, or open its store with ctrlab.Store.")


def _refuse_foreign_manifest(file: Path) -> None:
    if not file.exists():
        return
    text = file.read_bytes()
    if not manifest.is_ours(text) or manifest.later_version(text):
        raise DataError(f"{file} is damaged, or is not of this version of ctrlab. Delete it, or choose another folder.")


@contextmanager
def workspace(out: Path, keep: set[Path]) -> Iterator[Path]:
    """A fresh folder for one run. Of earlier runs, only the finished parts in `keep` stay."""
    work = out / WORK
    work.mkdir(exist_ok=True)
    for leftover in set(work.iterdir()) - keep:
        shutil.rmtree(leftover, ignore_errors=True)
    run = work / f"run-{uuid.uuid4().hex}"
    (run / "store" / "vocab").mkdir(parents=True)
    try:
        yield run
    finally:
        shutil.rmtree(run, ignore_errors=True)
        with suppress(OSError):  # it is not empty if finished parts wait for the next run
            work.rmdir()


def commit(out: Path, draft: Path, contents: manifest.Manifest, known_crcs: dict[Path, int], sync: bool) -> None:
    """Make the folder `draft` the store."""
    sizes = manifest.file_sizes(draft)
    crcs = folder_crcs(draft, known_crcs)
    data = out / f"store-{contents['recipe']}"
    if data.exists():  # a store is being rebuilt as it was, and may have readers
        data = out / f"store-{uuid.uuid4().hex[:16]}"
    draft.rename(data)
    if sync:
        _force_data_to_disk(data)
    manifest.write_manifest(out, {"data": data.name, **contents, "files": sizes, "crc32": crcs}, sync)
    tidy(out, data.name)


def force_store_to_disk(out: Path, current: str) -> None:
    """For a store that is reused, and may have been written without `sync`."""
    force_to_disk(out / manifest.NAME)
    _force_data_to_disk(out / current)


def _force_data_to_disk(data: Path) -> None:
    """Its files, and the folders that hold their names."""
    list(each(force_to_disk, [*data.rglob("*"), data, data.parent], _SYNC_THREADS))
    with suppress(PermissionError):  # the run may have made `out` itself, in a folder that it cannot list
        force_to_disk(data.parent.parent)


def tidy(out: Path, current: str) -> None:
    """Remove earlier stores, and whatever killed runs have left."""
    for entry in out.iterdir():
        is_earlier_store = manifest.DATA_FOLDER.fullmatch(entry.name) and entry.name != current
        if is_earlier_store or entry.name == WORK:
            _remove(entry)
    remove_drafts(out / manifest.NAME)


def _remove(folder: Path) -> None:
    """Freeing a large file's pages is work, so threads share the files."""
    if not folder.is_symlink():
        files = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]
        list(each(_remove_file, files, thread_count()))
    shutil.rmtree(folder, ignore_errors=True)


def _remove_file(file: str) -> None:
    with suppress(OSError):
        os.unlink(file)
