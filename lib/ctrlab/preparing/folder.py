"""The folder that `prepare` writes to. Whatever happens, it holds the earlier store or the new one, whole.

A store is `manifest.json` and the `store-<fingerprint>` folder that it names. A run works in `.ctrlab-work`, moves its
folder into place, and then replaces the manifest. It touches no other name, so the folder may hold other files.
"""

import errno
import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.store import manifest
from ctrlab.util.files import remove_drafts, write_json

WORK = ".ctrlab-work"


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps other runs out. The system releases the lock if this process is killed."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file, and a store is a folder")
    _refuse_foreign_manifest(out / manifest.NAME)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / ".ctrlab-lock", timeout=0):
            yield
    except Timeout:
        raise Error(f"another run is preparing {out}. Wait for it, or choose another folder.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Error(
            f"could not write to {out}: {error.strerror}. Free some disk space and run again: finished parts are kept. "
            "A run needs room for the store, and 60% more."
        ) from None


def _refuse_foreign_manifest(file: Path) -> None:
    if not file.exists():
        return
    with suppress(ValueError, AttributeError):
        found = json.loads(file.read_bytes())
        if found.get("format") == manifest.FORMAT and found.get("version") <= manifest.VERSION:
            return
    raise DataError(f"{file} is damaged, or is not of this version of ctrlab. Delete it, or choose another folder.")


@contextmanager
def workspace(out: Path, keep: set[Path]) -> Iterator[Path]:
    """A fresh folder for one run. Of earlier runs, only the finished parts in `keep` stay."""
    (out / WORK).mkdir(exist_ok=True)
    for leftover in set((out / WORK).iterdir()) - keep:
        shutil.rmtree(leftover, ignore_errors=True)
    run = out / WORK / f"run-{uuid.uuid4().hex}"
    (run / "store" / "vocab").mkdir(parents=True)
    try:
        yield run
    finally:
        shutil.rmtree(run, ignore_errors=True)
        with suppress(OSError):
            (out / WORK).rmdir()


def commit(out: Path, draft: Path, contents: dict[str, Any]) -> None:
    name = f"store-{contents['recipe']}"
    shutil.rmtree(out / name, ignore_errors=True)  # damaged, or left by a run that was killed just here
    files = manifest.file_sizes(draft)
    draft.rename(out / name)
    header = {"format": manifest.FORMAT, "version": manifest.VERSION, "data": name}
    write_json(out / manifest.NAME, header | contents | {"files": files})
    tidy(out, name)


def tidy(out: Path, current: str) -> None:
    for entry in out.iterdir():
        if entry.name == WORK or (entry.name != current and re.fullmatch(r"store-[0-9a-f]{16}", entry.name)):
            shutil.rmtree(entry, ignore_errors=True)
    remove_drafts(out / manifest.NAME)
