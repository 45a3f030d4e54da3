"""A checkpoint is one `.npz`: named arrays, and under `header` the bytes of a JSON object. Nothing is pickled.

The header has the `format` and the `run`, which is the data and settings that the checkpoint belongs to.
"""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np
import torch
from torch import Tensor

from ctrlab.errors import DataError, UsageError

FORMAT = 1


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A kill at any moment leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            yield arrays
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise DataError(f"{path} is damaged or is not a checkpoint of this model ({error}): remove it") from None


def claim(folder: Path, name: str) -> ExitStack:
    """Keeps a second run out of a folder until the result is closed."""
    folder.mkdir(parents=True, exist_ok=True)
    held = ExitStack()
    try:
        held.enter_context(filelock.FileLock(folder / f".{name}.lock", timeout=0))
    except filelock.Timeout:
        raise UsageError(f"another run is writing to {folder}: wait for it, or choose another --out") from None
    return held


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    with _replacing(path) as file:
        file.write(json.dumps({"format": FORMAT, **value}, indent=1).encode() + b"\n")


def save(path: Path, run: Mapping[str, Any], header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    text = json.dumps({"format": FORMAT, "run": run, **header})
    arrays: dict[str, Any] = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    with _replacing(path) as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_header(path: Path, run: Mapping[str, Any]) -> dict[str, Any]:
    """The header, if the checkpoint's run agrees with all that `run` says."""
    with _opened(path) as arrays:
        header = json.loads(arrays["header"].tobytes())
    if header.get("format") != FORMAT:
        raise DataError(f"{path} has format {header.get('format')}, and this version of ctrlab reads format {FORMAT}")
    for name, ours in json.loads(json.dumps(run)).items():
        if header["run"].get(name) != ours:
            raise UsageError(
                f"{path} is from a run with other data or settings: its {name} is {header['run'].get(name)}, "
                f"not {ours}. Use that run's, or start afresh in another folder"
            )
    return header


@torch.no_grad()
def restore(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Fill the tensors in place, one at a time."""
    with _opened(path) as arrays:
        for name, tensor in tensors.items():
            saved = torch.from_numpy(arrays[name])
            if saved.shape != tensor.shape:
                raise ValueError(f"{name} has shape {list(saved.shape)}, not {list(tensor.shape)}")
            tensor.copy_(saved)
