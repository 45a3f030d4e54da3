"""A checkpoint is one `.npz`: named arrays, and under `header` the bytes of a JSON object. Nothing is pickled.

The header has the `format`, the `run` that the checkpoint belongs to (see `runs`), and whatever its writer needs to
continue. A file is forced to disk and replaced whole, by the one process that has claimed its folder.

Format 2 is that of a run whose `schema` has lists or names its labels. Every other run is written in format 1.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrlab.errors import DataError, UsageError
from ctrlab.util.files import locked, remove_drafts, replacing

FORMAT = 1
FORMAT_WITH_LISTS = 2
START_AFRESH = "start afresh in another folder"


def claim(folder: Path, name: str) -> AbstractContextManager[None]:
    """Keeps out any other run that would write the files of this name."""
    busy = UsageError(f"another run is writing to {folder}: wait for it, or choose another --out")
    return locked(folder / f".{name}.lock", busy)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def save(path: Path, run: Mapping[str, Any], header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    text = json.dumps({"format": FORMAT, "run": run, **header})
    arrays: dict[str, Any] = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(path)
    with replacing(path, sync=True) as draft, draft.open("wb") as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_header(path: Path, run: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The header, if the checkpoint's run agrees with all that `run` says."""
    with _opened(path) as arrays:
        header = json.loads(arrays["header"].tobytes())
        version = header["format"]
    if version not in (FORMAT, FORMAT_WITH_LISTS):
        raise DataError(f"{path} has format {version}, and this version of ctrlab reads up to {FORMAT_WITH_LISTS}")
    if difference := first_difference(header["run"], run or {}):
        raise UsageError(
            f"{path} is from a run with other data or settings: {difference}. Use that run's, or {START_AFRESH}"
        )
    return header


def first_difference(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    for name, value in json.loads(json.dumps(ours)).items():  # as it would be saved, with lists for tuples
        if saved.get(name) != value:
            return f"its {name} is {saved.get(name)}, not {value}"
    return None


def tensor_names(path: Path) -> set[str]:
    with _opened(path) as arrays:
        return set(arrays)


def shape_of(path: Path, name: str) -> tuple[int, ...]:
    with _opened(path) as arrays:
        return arrays[name].shape


@torch.no_grad()
def restore(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Fill the tensors in place, one at a time."""
    with _opened(path) as arrays:
        for name, tensor in tensors.items():
            saved = torch.from_numpy(arrays[name])
            if saved.shape != tensor.shape:
                raise DataError(
                    f"{path} is of another model: its {name} has shape {list(saved.shape)}, not {list(tensor.shape)}. "
                    f"Use that run's sizes, or {START_AFRESH}"
                )
            tensor.copy_(saved)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise DataError(f"there is no {path}: restore it, or give the folder of a run that has finished an epoch")
    with path.open("rb") as file:
        try:
            with np.load(file) as arrays:
                yield arrays
        except (DataError, MemoryError):
            raise
        except Exception as error:  # zipfile and NumPy raise a dozen kinds, depending on which byte is wrong
            raise DataError(
                f"{path} is damaged or is not a checkpoint of this model ({error}): restore it, or {START_AFRESH}"
            ) from None
