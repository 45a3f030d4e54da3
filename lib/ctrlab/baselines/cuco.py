"""NVIDIA's cuCollections as a peer: cuco_map.cu, built with nvcc and called like one of our maps."""

import ctypes
import os
import shutil
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.errors import Error
from ctrlab.hashmap.layout import Array
from ctrlab.util.files import digest, replacing
from ctrlab.util.threads import thread_count

DEFAULT = "cuCollections, default"
DYNAMIC = "cuCollections, dynamic"
DYNAMIC_MAX_LOAD = 0.6  # a constant in its source
TUNED = {
    f"cuCollections, groups of {group}, buckets of {bucket}": (f"-DGROUP={group}", f"-DBUCKET={bucket}")
    for group in (2, 1, 4, 8)  # the likeliest winners first, in case there is no time to build them all
    for bucket in (2, 4, 1)
}
CONFIGURATIONS = {DEFAULT: (), DYNAMIC: ("-DDYNAMIC",), **TUNED}
_SOURCE = Path(__file__).with_name("cuco_map.cu")
_CREATE, _INSERT, _FIND, _DESTROY = range(4)


class CucoError(Error):
    """cuCollections cannot be built or run here."""


def _headers() -> Path:
    libcudf = find_spec("libcudf")
    installed = Path(libcudf.origin).with_name("include") if libcudf and libcudf.origin else ""
    folder = Path(os.environ.get("CUCO_INCLUDE") or installed).absolute()
    if not (folder / "cuco" / "static_map.cuh").exists():
        remedy = "set CUCO_INCLUDE to the include folder of libcudf 25.12, or for the GPU check run `make gpu-kit`"
        raise CucoError(f"its headers were not found; {remedy}")
    return folder


def _command(name: str, architecture: str) -> list[str]:
    headers = _headers()
    command = ["nvcc", "-std=c++17", "-O3", "-DNDEBUG", f"-arch=sm_{architecture}", "-shared", "-Xcompiler=-fPIC"]
    command += ["--expt-extended-lambda", "--expt-relaxed-constexpr", f"-I{headers}", f"-I{headers / 'rapids'}"]
    return [*command, *CONFIGURATIONS[name]]


def _library(name: str, architecture: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "ctrlab" / "cuco" / f"{digest(_command(name, architecture), _SOURCE.read_text(encoding='utf-8'))}.so"


def _build_one(name: str, architecture: str) -> Path:
    library = _library(name, architecture)
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with replacing(library) as draft:
            command = [*_command(name, architecture), str(_SOURCE), "-o", str(draft)]
            compiler = subprocess.run(command, capture_output=True, text=True)
            if compiler.returncode:
                raise CucoError(f"nvcc could not build {name}: {compiler.stderr[-600:]}")
    return library


def build(architecture: str) -> dict[str, Path]:
    """A library for each configuration, for a card of a compute capability such as "90". They are kept for reuse."""
    if not shutil.which("nvcc"):
        raise CucoError("nvcc was not found")
    with ThreadPoolExecutor(thread_count()) as pool:  # one that fails does not stop the others
        builds = {name: pool.submit(_build_one, name, architecture) for name in CONFIGURATIONS}
    return {name: library.result() for name, library in builds.items()}


def built(architecture: str) -> dict[str, Path]:
    """Those that `build` has finished, which may be none."""
    try:
        libraries = {name: _library(name, architecture) for name in CONFIGURATIONS}
    except CucoError:
        return {}
    return {name: library for name, library in libraries.items() if library.exists()}


class CucoMap:
    """Takes contiguous CuPy arrays of one type, on the first card and the default stream."""

    def __init__(self, library: Path, slots: int, dtype: Any) -> None:
        self._run = ctypes.CDLL(str(library)).cuco_run
        self._run.argtypes = [ctypes.c_int] * 2 + [ctypes.c_void_p] * 3 + [ctypes.c_size_t]
        self._run.restype = ctypes.c_char_p
        self._key_bytes = np.dtype(dtype).itemsize
        self._map = ctypes.pointer(ctypes.c_void_p())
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
