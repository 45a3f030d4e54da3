"""A map on disk: an .npz file of its pairs and settings. The table is not stored, so its layout is free to change."""

import zipfile
from typing import NamedTuple

import numpy as np

from ctrlab.errors import DataError
from ctrlab.hashmap.layout import Array
from ctrlab.util.files import PathLike, local_path, replacing

FORMAT = 1


class Contents(NamedTuple):
    kind: str
    capacity: int
    max_load: float
    only_indexed: bool
    keys: Array
    values: Array


def write(path: PathLike, contents: Contents) -> None:
    target = local_path(path)
    if target.is_dir():
        raise DataError(f"cannot write {path}: it is a folder, so add a file's name")
    try:
        with replacing(target) as draft, draft.open("wb") as file:
            np.savez(file, format=FORMAT, **contents._asdict())
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None


def read(path: PathLike) -> Contents:
    source = local_path(path)
    try:
        with source.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            version = archive["format"].item()
            if version == FORMAT:
                *settings, keys, values = (archive[name] for name in Contents._fields)
                kind, capacity, max_load, only_indexed = (setting.item() for setting in settings)
                return Contents(kind, capacity, max_load, only_indexed, keys, values)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError) as error:
        raise DataError(f"{path} is damaged, or is not a saved map ({error})") from None
    raise DataError(f"{path} has format {version}, and this ctrlab reads format {FORMAT}: upgrade ctrlab")
