"""The manifest of a store: the one file that says what the folder holds. It is written last, and replaced whole.

Compiled loops take its numbers on trust, so `read_manifest` returns only one that agrees with itself and with the sizes
of its files. It reads no other file's bytes: that is left to `verify`. A manifest may lack checksums, as those of the
first release do.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ctrlab.errors import DataError
from ctrlab.logs.description import Description
from ctrlab.store.checksums import crc32
from ctrlab.util.files import replacing

NAME = "manifest.json"
FORMAT = "ctrlab-store"
VERSION = 2  # the newest. A store that version 1 can hold is still written in that.
DATA_FOLDER = re.compile(r"store-[0-9a-f]{16}")
SPLIT_NAMES = ("train", "val", "test")
_OUR_BEGINNING = re.compile(rf'{{\s*"format": "{FORMAT}",\s*"version": [1-{VERSION}],'.encode())
_BEFORE_OWN_CRC = b', "manifest_crc32": '
_MOST_SOURCES_INDENTED = 100  # indenting is for people, and takes ten times as long

Manifest = dict[str, Any]
_Opened = TypeVar("_Opened")

_TYPES: dict[str, Any] = {
    "version": int, "data": str, "files": dict, "recipe": str, "fingerprint": str, "rows": int, "clicks": int,
    "skipped": int, "padded": int, "warnings": list, "labelled": bool, "dense": list, "sparse": list, "splits": dict,
    "vocab": dict, "settings": dict, "sources": list,
}  # fmt: skip
_VOCAB_TYPES: dict[str, Any] = {
    "fingerprint": str, "min_count": int, "max_size": int | None, "buckets": int | None, "generations": list,
    "counted": list,
}  # fmt: skip


def damaged(file: Path, cause: str) -> DataError:
    """The error for any damage to a store."""
    return DataError(f"{file} {cause}, so the store is damaged. Run `ctrlab prepare` on the log again, with --force.")


def open_current(folder: Path, open_files: Callable[[Manifest], _Opened]) -> _Opened:
    """`open_files(manifest)`, and again with the new manifest if `prepare` replaces the store in the meantime."""
    while True:
        before = _identity(folder / NAME)
        try:
            return open_files(read_manifest(folder))
        except (DataError, FileNotFoundError):
            if _identity(folder / NAME) == before:
                raise


def _identity(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def read_manifest(folder: Path) -> Manifest:
    manifest, text = _parse(folder)
    if has_checksums(manifest) and not _fits_own_crc(manifest, text):
        raise damaged(folder / NAME, "differs from its checksum")
    try:
        is_sound = (
            _has_its_types(manifest) and _columns_fit(manifest) and _vocab_fits(manifest) and _splits_fit(manifest)
        )
    except (LookupError, TypeError):
        is_sound = False
    if not is_sound:
        raise damaged(folder / NAME, "lacks an entry or contradicts itself")
    for name, size in manifest["files"].items():
        file = folder / manifest["data"] / name
        if not file.is_file():
            raise damaged(file, "is missing")
        found = file.stat().st_size
        if found != size:
            raise damaged(file, f"has {found:,} bytes, not {size:,}")
    return manifest


def description_of(manifest: Manifest) -> Description:
    """That of an older store follows from its columns."""
    if "description" in manifest:
        return Description.from_json(manifest["description"])
    labels = (manifest["sources"][0]["layout"]["label"],) if manifest["labelled"] else ()
    return Description(labels, tuple(manifest["dense"]), tuple(manifest["sparse"]))


def column_setting(vocab: dict[str, Any], column: str, setting: str) -> Any:
    """A column's `min_count`, `buckets` or `edges`, from the manifest's `vocab`."""
    return vocab.get("by_column", {}).get(column, {}).get(setting, vocab.get(setting))


def is_ours(text: bytes) -> bool:
    """Whether a `manifest.json` is a store's, even a damaged one's. Either of two marks will do."""
    return f'"{FORMAT}"'.encode() in text or re.search(f'"data": "{DATA_FOLDER.pattern}"'.encode(), text) is not None


def later_version(text: bytes) -> int | None:
    """The version of a manifest that only a later ctrlab can read."""
    if _OUR_BEGINNING.match(text):  # which spares parsing a long one twice
        return None
    try:
        version = json.loads(text)["version"]
        return version if version > VERSION else None
    except (ValueError, LookupError, TypeError):
        return None


def _parse(folder: Path) -> tuple[Manifest, bytes]:
    file = folder / NAME
    try:
        text = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(
            f"{folder} is not a prepared store: it has no {NAME}. Run `ctrlab prepare` on the log first."
        ) from None
    if not is_ours(text):
        raise DataError(
            f"{file} belongs to another program, or is damaged. "
            "Choose another folder, or delete it and run `ctrlab prepare` on the log again."
        )
    if version := later_version(text):
        raise DataError(
            f"{folder} has format {version}, and this ctrlab reads {VERSION}. "
            f"Upgrade ctrlab, or delete {NAME} and run `ctrlab prepare` on the log again."
        )
    try:
        manifest = json.loads(text)
    except ValueError as error:
        raise damaged(file, f"is not JSON ({error})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise damaged(file, "does not name its format")
    return manifest, text


def _has_its_types(manifest: Manifest) -> bool:
    return (
        all(isinstance(manifest[key], kind) for key, kind in _TYPES.items())
        and all(isinstance(manifest["vocab"][key], kind) for key, kind in _VOCAB_TYPES.items())
        and all(isinstance(size, int) for size in manifest["files"].values())
        and all(isinstance(source["path"], str) for source in manifest["sources"])
    )


def _columns_fit(manifest: Manifest) -> bool:
    description = description_of(manifest)
    columns = (bool(description.labels), list(description.dense), list(description.sparse_names))
    fits_version = manifest["version"] > 1 or description.fits_format_1
    return fits_version and columns == (manifest["labelled"], manifest["dense"], manifest["sparse"])


def _vocab_fits(manifest: Manifest) -> bool:
    """Whether each vocabulary has a name of its own and a size in each generation, which buckets must match."""
    names = description_of(manifest).vocabularies
    vocab = manifest["vocab"]
    for sizes in vocab["generations"]:
        if len(sizes) != len(names) or not all(isinstance(size, int) for size in sizes):
            return False
    for name, size in zip(names, vocab["generations"][-1], strict=True):
        if column_setting(vocab, name, "buckets") not in (None, size - 2):
            return False
    return len(set(names)) == len(names)


def _splits_fit(manifest: Manifest) -> bool:
    """Whether the splits, if there are any, hold the store's rows between them."""
    end = 0
    for name, split in manifest["splits"].items():
        if name not in SPLIT_NAMES or not isinstance(split["rows"], int) or split["rows"] < 0:
            return False
        if "file" in split:
            if split["file"] != f"{name}.npy":
                return False
        elif not isinstance(split["start"], int) or split["start"] != end:
            return False
        end += split["rows"]
    return end == manifest["rows"] or not manifest["splits"]


def has_checksums(manifest: Manifest) -> bool:
    """Either key counts, so that damage to the other's name does not pass for a store without checksums."""
    return "crc32" in manifest or "manifest_crc32" in manifest


def is_spelled_as_written(manifest: Manifest, text: bytes) -> bool:
    """Whether `text` is the very bytes of a file that holds this manifest, indented or not."""
    return any(text == json.dumps(manifest, indent=indent).encode() for indent in (None, 1))


def _fits_own_crc(manifest: Manifest, text: bytes) -> bool:
    recorded = manifest.get("manifest_crc32")
    as_written, _, _ = text.rpartition(_BEFORE_OWN_CRC)  # unless it is indented; spelling a long one again is slow
    return recorded == crc32(as_written + b"}") or recorded == crc32(_without_own_crc(manifest))


def _without_own_crc(manifest: Manifest) -> bytes:
    return json.dumps({key: value for key, value in manifest.items() if key != "manifest_crc32"}).encode()


def write_manifest(folder: Path, contents: Manifest, sync: bool) -> None:
    manifest = {"format": FORMAT, "version": 1, **contents}  # unless they state another
    others = _without_own_crc(manifest)
    text = others.removesuffix(b"}") + _BEFORE_OWN_CRC + b"%d}" % crc32(others)
    if len(manifest["sources"]) <= _MOST_SOURCES_INDENTED:
        text = json.dumps(json.loads(text), indent=1).encode()
    with replacing(folder / NAME, sync) as draft:
        draft.write_bytes(text)


def file_sizes(folder: Path, but: str = "") -> dict[str, int]:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file.name != but)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
