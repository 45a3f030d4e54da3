"""The machine that is measured: describing it, and setting its page cache and workers for an experiment."""

import os
import platform
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from ctrlab.util.files import PathLike
from ctrlab.util.threads import thread_count

_READ_BYTES = 4 << 20


def allow_any_number_of_workers() -> None:
    """Silences torch's warning, for experiments that start more DataLoader workers than there are cores on purpose."""
    warnings.filterwarnings("ignore", "This DataLoader will create")


@contextmanager
def any_number_of_workers() -> Iterator[None]:
    """The same, for one block."""
    with warnings.catch_warnings():
        allow_any_number_of_workers()
        yield


def read_through(path: PathLike) -> None:
    """Read a file from start to end and keep nothing. It leaves the file in the page cache."""
    buffer = bytearray(_READ_BYTES)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def forget_file(path: PathLike) -> bool:
    """Drop a file from the page cache, but for pages that are mapped. False where the system has no way to."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return True


def hardware() -> dict[str, Any]:
    return {
        "cpu": _cpu_name(),
        "cores": thread_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": _gpu_name(),
        "system": platform.system(),
    }


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.split(":")[1].strip()
    return platform.processor() or platform.machine()


def _gpu_name() -> str | None:
    """Of the first card."""
    if not shutil.which("nvidia-smi"):
        return None
    cards = subprocess.run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True)
    if cards.returncode != 0:
        return None
    return cards.stdout.partition("\n")[0] or None


def describe_hardware() -> str:
    found = hardware()
    return f"{found['cpu']}, {found['cores']} cores, {found['memory_gib']} GiB, {found['gpu'] or 'no GPU'}"


def versions(*packages: str) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
