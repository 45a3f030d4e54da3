"""Paths as users type them, files that are written whole or not at all, folder locks and digests."""

import errno
import hashlib
import json
import os
import re
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from ctrlab.errors import DataWarning, Error, UsageError
from ctrlab.util.urls import without_secrets

PathLike = str | os.PathLike[str]
_URL = re.compile(r"((?:\w+::)*[a-z][a-z0-9+]+)://?", re.IGNORECASE)  # pathlib drops the second slash
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)  # how file systems decline a call


def local_path(path: PathLike) -> Path:
    """Expands `~`, and refuses a URL, which would otherwise become a folder called `s3:`."""
    if start := _URL.match(os.fspath(path)):
        url = without_secrets(f"{start[1]}://{os.fspath(path)[start.end() :]}")
        raise UsageError(f"{url} is a URL, and only a local path will do here. Give one on a disk or a mount.")
    return Path(os.path.expanduser(path))  # as in a shell, `~name` stays if there is no such user


def digest(*facts: object) -> str:
    """Sixteen hex digits for anything that JSON can hold. Stored files depend on these staying as they are."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def force_to_disk(path: Path) -> None:
    """A file's bytes, or a folder's list of names. Some file systems cannot do this, for folders above all."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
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
    """Keeps other processes out, or raises `if_busy` at once. The system releases the lock of a killed process.

    Some network file systems have no locks. There the block runs without one, after a warning.
    """
    if lock_file.parent.is_file():
        raise UsageError(f"{lock_file.parent} is a file, and a folder is needed. Choose another name.")
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(lock_file, timeout=0))
        except filelock.Timeout:
            raise if_busy from None
        except (OSError, NotImplementedError) as error:  # older releases of filelock raise the second for ENOSYS
            if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, *_UNSUPPORTED):
                raise
            message = f"the file system of {lock_file.parent} has no locks. Make sure that no other run writes there."
            warnings.warn(message, DataWarning, stacklevel=1)
        yield
