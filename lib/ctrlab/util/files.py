"""Paths as users type them, files that are written whole or not at all, folder locks and digests."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from ctrlab.errors import Error, UsageError

PathLike = str | os.PathLike[str]
_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)  # one slash, since pathlib drops the second
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


def local_path(path: PathLike) -> Path:
    """Expands `~`, and refuses a URL, which would otherwise become a folder called `s3:`."""
    if _URL.match(os.fspath(path)):
        raise UsageError(f"{path} is a URL, and ctrlab uses local files only. Give a path on a disk or a mount.")
    return Path(path).expanduser()


def digest(*facts: object) -> str:
    """Sixteen hex digits for anything that JSON can hold. Stored files depend on these staying as they are."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def force_to_disk(path: Path) -> None:
    """A file's bytes, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path, sync: bool = False) -> Iterator[Path]:
    """Gives a draft to write, which becomes `path` if the block ends well. A reader sees the old file or the new.

    With `sync` that holds after a power cut too.
    """
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        if sync:
            force_to_disk(draft)
        draft.replace(path)
        if sync:
            force_to_disk(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Those that killed processes left of `path`. Only for the holder of a lock, as a draft may be in use."""
    for entry in path.parent.iterdir():
        draft = _DRAFT.fullmatch(entry.name)
        if draft and draft[1] == path.name:
            entry.unlink(missing_ok=True)


def write_json(path: Path, content: object, sync: bool = False) -> None:
    with replacing(path, sync) as draft:
        draft.write_text(json.dumps(content, indent=1))


@contextmanager
def locked(lock_file: Path, if_busy: Error) -> Iterator[None]:
    """Keeps other processes out, or raises `if_busy` at once. The system releases the lock of a killed process."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(lock_file, timeout=0))
        except filelock.Timeout:
            raise if_busy from None
        yield
