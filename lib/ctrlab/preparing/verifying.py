"""`verify`: read a whole store, and compare it with what `prepare` recorded.

A store has a checksum of each file and of its manifest, so any changed byte shows. A store of the first release has
none. Its fingerprints are computed again instead, which covers its rows, its splits and the tokens that have ids.
"""

import warnings
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctrlab.errors import DataWarning, UsageError
from ctrlab.preparing.fingerprints import column_fingerprint, hash_rows, store_fingerprint, vocab_fingerprint
from ctrlab.preparing.splits import RANDOM_KINDS, Split
from ctrlab.preparing.tasks import each
from ctrlab.store import Store, manifest
from ctrlab.store.checksums import Piece, file_crc, joined
from ctrlab.store.manifest import SPLIT_NAMES, damaged, open_current
from ctrlab.store.prepared import mapped, record_dtype
from ctrlab.store.token_files import RARE, TokenFile, column_file
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.progress import progress
from ctrlab.util.threads import thread_count

_PIECE_BYTES = 1 << 26
_ROWS_AT_ONCE = 1 << 16
_SMALL_STORE = 1 << 26  # bytes; reading so much takes a moment


class Verified(NamedTuple):
    """What was found sound."""

    files: int
    bytes: int
    every_byte: bool  # False for a store without checksums


def verify(store: Store | PathLike, threads: int | None = None, *, quiet: bool = False) -> Verified:
    """Raises a `DataError` that names the file if the store in this folder is not as `prepare` wrote it.

    Of a view or of joined stores, it checks every folder that they read.
    """
    paths = store._folders if isinstance(store, Store) else [local_path(store).absolute()]
    verify_folder = partial(_verify_folder, threads=thread_count(threads), quiet=quiet)
    files, sizes, every_byte = zip(*map(verify_folder, paths), strict=True)
    return Verified(sum(files), sum(sizes), all(every_byte))


def _verify_folder(path: Path, threads: int, quiet: bool) -> Verified:
    verified = open_current(path, lambda _: _verify(Store(path), threads, quiet))
    if not verified.every_byte:
        message = (
            f"{path} was written without checksums. Its rows, splits and tokens are sound, but its counts, its rare "
            "tokens and some of its manifest cannot be checked. `ctrlab prepare` with --force gives it checksums."
        )
        warnings.warn(message, DataWarning, stacklevel=3)
    return verified


def verify_if_cheap_or_touched(store: Store, threads: int, quiet: bool) -> None:
    """Before a store is reused. A large one is read only if a file is newer than its manifest."""
    folder = store.file.parent
    sizes = store.manifest["files"]
    committed = (store.path / manifest.NAME).stat().st_mtime_ns
    touched = any((folder / name).stat().st_mtime_ns > committed for name in sizes)
    if touched or sum(sizes.values()) <= _SMALL_STORE:
        _verify(store, threads, quiet)


def _verify(store: Store, threads: int, quiet: bool) -> Verified:
    file = store.path / manifest.NAME
    text = file.read_bytes()
    if not manifest.is_spelled_as_written(store.manifest, text):
        raise damaged(file, "is not spelled as it was written")
    has_checksums = manifest.has_checksums(store.manifest)
    if has_checksums:
        _compare_checksums(store, threads, quiet)
    else:
        _compare_vocab_fingerprint(store)
        _compare_store_fingerprint(store, quiet)
    sizes = [len(text), *store.manifest["files"].values()]
    return Verified(len(sizes), sum(sizes), has_checksums)


def _compare_checksums(store: Store, threads: int, quiet: bool) -> None:
    sizes = store.manifest["files"]
    with progress("verifying", sum(sizes.values()), "bytes", quiet) as bar:
        for name, size in sizes.items():
            file = store.file.parent / name
            if _crc_on_threads(file, size, threads, bar.update) != store.manifest["crc32"][name]:
                raise damaged(file, "differs from its checksum")


def _crc_on_threads(file: Path, size: int, threads: int, advance: Callable[[int], object]) -> int:
    def read(offset: int) -> Piece:
        length = min(_PIECE_BYTES, size - offset)
        piece = Piece(offset, length, file_crc(file, offset, length))
        advance(length)
        return piece

    offsets = range(0, max(size, 1), _PIECE_BYTES)  # an empty file is one empty piece
    return joined(each(read, offsets, min(threads, len(offsets)))).crc


def _compare_vocab_fingerprint(store: Store) -> None:
    vocab = store.vocab
    fingerprints = [column_fingerprint(column.tokens) for column in vocab.values()]
    if vocab_fingerprint(store.sparse_names, fingerprints) != vocab.fingerprint:
        raise damaged(vocab.folder / "vocab", "does not have the fingerprint that the manifest gives it")
    for column in range(len(vocab)):
        TokenFile(column_file(vocab.folder, column, RARE)).checked()


def _compare_store_fingerprint(store: Store, quiet: bool) -> None:
    dtype = record_dtype(store.labelled, len(store.dense_names), len(store.sparse_names))
    records = mapped(store.file, dtype, len(store)).view(np.int32).reshape(len(store), -1)
    row_hash_sum = 0
    with progress("verifying", len(store), "rows", quiet) as bar:
        for start in range(0, len(store), _ROWS_AT_ONCE):
            some = np.array(records[start : start + _ROWS_AT_ONCE])  # a copy, as the kernel is compiled for one
            row_hash_sum += hash_rows(some, start)
            bar.update(len(some))
    split = _recorded_split(store)
    if store_fingerprint(store.manifest, row_hash_sum, split) != store.fingerprint:
        raise damaged(store.file, "does not have the fingerprint that the manifest gives it")
    if split is not None and split.seed is not None:
        _compare_split_files(store, split)


def _recorded_split(store: Store) -> Split | None:
    settings = store.manifest["settings"]
    try:
        shares = [Fraction(share) for share in settings["shares"]]
        if not shares:
            return None
        if settings["split_by"] in RANDOM_KINDS:
            return Split.plan(shares, settings["split_by"], [len(store)], settings["seed"], settings["segment_rows"])
    except (UsageError, ArithmeticError, LookupError, TypeError, ValueError):
        raise damaged(store.path / manifest.NAME, "has settings that cannot be") from None
    sizes = [len(store.split(name)) if name in store.splits else 0 for name in SPLIT_NAMES[: len(shares)]]
    return Split(len(store), 1, list(accumulate(sizes, initial=0)), None)


def _compare_split_files(store: Store, split: Split) -> None:
    files = {name: store.file.with_name(f"{name}.npy") for name in store.splits}
    unseen = {name: mapped(file, np.dtype(np.int64), len(store.split(name))) for name, file in files.items()}
    for start in range(0, len(store), _ROWS_AT_ONCE):
        codes = split.codes(start, min(start + _ROWS_AT_ONCE, len(store)))
        for name, file in files.items():
            expected = start + np.flatnonzero(codes == SPLIT_NAMES.index(name))
            if not np.array_equal(unseen[name][: len(expected)], expected):
                raise damaged(file, "does not hold the rows of its split")
            unseen[name] = unseen[name][len(expected) :]
