"""A saved encoder: `encoder.json`, and the folder of tokens that it names. docs/formats.md describes both.

The tokens are written first, under a new name, and the JSON is replaced last. So a reader finds a whole encoder.
The JSON has the keys of a store's manifest that a `Vocab` reads, so it can stand for one.
"""

import json
import re
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ctrlab.errors import DataError, UsageError
from ctrlab.store import manifest
from ctrlab.store.checksums import crc32, file_crc, folder_crcs
from ctrlab.store.manifest import Manifest
from ctrlab.store.token_files import column_file, write_tokens
from ctrlab.util.files import force_to_disk, locked, remove_drafts, write_json

if TYPE_CHECKING:
    from ctrlab.store.vocab import Vocab

NAME = "encoder.json"
FORMAT = "ctrlab-encoder"
VERSION = 1
FROM_ENCODER = "from_encoder"  # among a vocabulary's facts: it has no counts of rare tokens or of buckets
_DATA_FOLDER = re.compile(r"tokens-[0-9a-f]{16}")
_OWN_CRC = "encoder_crc32"
_Opened = TypeVar("_Opened")


def holds_encoder(folder: Path) -> bool:
    return (folder / NAME).is_file() and not (folder / manifest.NAME).exists()


def write_encoder(folder: Path, vocab: "Vocab", reading: dict[str, Any]) -> None:
    """`reading` is how rows are read and given back."""
    _require_place(folder)
    with locked(folder / ".lock", UsageError(f"another process is saving an encoder in {folder}. Wait for it.")):
        data = folder / f"tokens-{uuid.uuid4().hex[:16]}"
        try:
            _write_tokens(data, vocab)
            contents = {
                "format": FORMAT,
                "version": VERSION,
                "data": data.name,
                "description": vocab.description.to_json(),
                "sparse": vocab.description.sparse_names,
                "columns": vocab.log_columns,
                "renamed": vocab.manifest.get("renamed", {}),
                "reading": reading,
                "vocab": vocab.facts | {"counted": [], FROM_ENCODER: True},
                "crc32": folder_crcs(data, {}),
            }
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        write_json(folder / NAME, contents | {_OWN_CRC: _crc_of(contents)}, sync=True)
        remove_drafts(folder / NAME)
        for entry in folder.iterdir():
            if _DATA_FOLDER.fullmatch(entry.name) and entry != data:
                shutil.rmtree(entry, ignore_errors=True)


def _require_place(folder: Path) -> None:
    if (folder / manifest.NAME).exists():
        raise UsageError(f"{folder} has a {manifest.NAME}. Give the encoder a folder of its own.")
    file = folder / NAME
    if file.exists() and not _is_ours(file):
        raise UsageError(f"{file} belongs to another program. Choose another folder, or delete that file.")


def _is_ours(file: Path) -> bool:
    """Even a damaged one: either mark will do."""
    has_tokens = any(_DATA_FOLDER.fullmatch(entry.name) for entry in file.parent.iterdir())
    return has_tokens or FORMAT.encode() in file.read_bytes()


def _write_tokens(data: Path, vocab: "Vocab") -> None:
    (data / "vocab").mkdir(parents=True)
    for position, name in enumerate(vocab.description.vocabularies):
        column = vocab[name]
        if not column.buckets:
            write_tokens(column_file(data, position), column.tokens, column.counts)
    for path in [*data.rglob("*"), data]:
        force_to_disk(path)


def open_encoder(folder: Path, open_files: Callable[[Manifest], _Opened]) -> _Opened:
    """`open_files(contents)` once every byte is checked, and again if `save` replaces the encoder in the meantime."""
    while True:
        text = _text_in(folder)
        try:
            return open_files(_checked(folder, text))
        except DataError:
            if _text_in(folder) == text:
                raise


def _text_in(folder: Path) -> bytes:
    try:
        return (folder / NAME).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        remedy = "Write one with store.encoder.save(folder)."
        if (folder / manifest.NAME).exists():
            remedy = "For a store, use ctrlab.Store(folder).encoder."
        elif folder.name == NAME:
            remedy = f"Give its folder, {folder.parent}."
        raise DataError(f"{folder} is not a saved encoder: it has no {NAME}. {remedy}") from None


def _checked(folder: Path, text: bytes) -> Manifest:
    file = folder / NAME
    try:
        contents = json.loads(text)
    except ValueError as error:
        raise _damaged(file, f"is not JSON ({error})") from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise DataError(f"{file} belongs to another program, or is damaged. Give a folder that encoder.save wrote.")
    version = contents.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(f"{folder} has format {version}, and this ctrlab reads {VERSION}. Upgrade ctrlab.")
    if contents.pop(_OWN_CRC, None) != _crc_of(contents):
        raise _damaged(file, "differs from its checksum")
    for name, recorded in contents["crc32"].items():
        tokens = folder / contents["data"] / name
        try:
            if file_crc(tokens) != recorded:
                raise _damaged(tokens, "differs from its checksum")
        except FileNotFoundError:
            raise _damaged(tokens, "is missing") from None
    return contents


def _crc_of(contents: Manifest) -> int:
    return crc32(json.dumps(contents, sort_keys=True).encode())


def _damaged(file: Path, cause: str) -> DataError:
    return DataError(f"{file} {cause}, so the encoder is damaged. Copy its whole folder again, or save it anew.")
