"""NVIDIA's cuCollections as a peer: cuco_map.cu, built with nvcc and called like one of our maps."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.errors import Error
from ctrlab.hashmap.layout import Array
from ctrlab.util.threads import thread_count

DEFAULT, DYNAMIC = "cuCollections, default", "cuCollections, dynamic"
DYNAMIC_MAX_LOAD = 0.6  # a constant in its source
TUNED = {
    f"cuCollections, groups of {group}, buckets of {bucket}": (f"-DGROUP={group}", f"-DBUCKET={bucket}")
    for group in (1, 2, 4, 8)
    for bucket in (1, 2, 4)
}
_CONFIGURATIONS = {DEFAULT: (), DYNAMIC: ("-DDYNAMIC",), **TUNED}
_SOURCE = Path(__file__).with_name("cuco_map.cu")
_CREATE, _INSERT, _FIND, _DESTROY = range(4)


class CucoError(Error):
    """cuCollections cannot be built or run here."""


def _headers() -> Path:
    libcudf = find_spec("libcudf")
    installed = Path(libcudf.origin).with_name("include") if libcudf and libcudf.origin else ""
    folder = Path(os.environ.get("CUCO_INCLUDE") or installed).absolute()
    if not (folder / "cuco" / "static_map.cuh").exists():
        raise CucoError("its headers were not found; set CUCO_INCLUDE to the include folder of libcudf 25.12")
    return folder


def _build_one(name: str, architecture: str) -> Path:
    headers = _headers()
    command = ["nvcc", "-std=c++17", "-O3", "-DNDEBUG", f"-arch=sm_{architecture}", "-shared", "-Xcompiler=-fPIC"]
    command += ["--expt-extended-lambda", "--expt-relaxed-constexpr", f"-I{headers}", f"-I{headers / 'rapids'}"]
    command += _CONFIGURATIONS[name]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ctrlab", "cuco")
    library = folder / f"{hashlib.sha256(repr(command).encode() + _SOURCE.read_bytes()).hexdigest()[:16]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            draft = Path(drafts, library.name)
            built = subprocess.run([*command, str(_SOURCE), "-o", str(draft)], capture_output=True, text=True)
            if built.returncode:
                raise CucoError(f"nvcc could not build {name}: {built.stderr[-600:]}")
            draft.replace(library)
    return library


def build(architecture: str) -> dict[str, Path]:
    """A library for each configuration, for a card of a compute capability such as "90". They are kept for reuse."""
    if not shutil.which("nvcc"):
        raise CucoError("nvcc was not found")
    with ThreadPoolExecutor(thread_count()) as pool:
        return dict(pool.map(lambda name: (name, _build_one(name, architecture)), _CONFIGURATIONS))


class CucoMap:
    """Takes contiguous CuPy arrays of one type, on the first card and the default stream."""

    def __init__(self, library: Path, slots: int, dtype: Any) -> None:
        self._run = ctypes.CDLL(str(library)).cuco_run
        self._run.argtypes = [ctypes.c_int] * 2 + [ctypes.c_void_p] * 3 + [ctypes.c_size_t]
        self._run.restype = ctypes.c_char_p
        self._key_bytes, self._map = np.dtype(dtype).itemsize, ctypes.pointer(ctypes.c_void_p())
        self._call(_CREATE, None, None, slots)
        weakref.finalize(self, self._run, self._key_bytes, _DESTROY, self._map, None, None, 0)

    def _call(self, operation: int, keys: int | None, values: int | None, count: int) -> None:
        if error := self._run(self._key_bytes, operation, self._map, keys, values, count):
            raise CucoError(error.decode())

    def insert(self, keys: Array, values: Array) -> None:
        self._call(_INSERT, keys.data.ptr, values.data.ptr, len(keys))

    def find(self, keys: Array) -> Array:
        values = np.empty_like(keys)  # NumPy hands this to CuPy
        self._call(_FIND, keys.data.ptr, values.data.ptr, len(keys))
        return values
