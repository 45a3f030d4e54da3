"""Packs what the GPU check needs beyond Python, torch, CuPy and the CUDA toolkit, for a machine with no network.

A kit is a folder of wheels and of the headers of cuCollections. The check unpacks only the packages that its machine
lacks, into a folder of its own, so it installs nothing and needs no pip there.
"""

import argparse
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / "gpu-kit"
PACKAGES = ("numba", "psutil", "pandas", "pytest", "hypothesis", "pyarrow", "tqdm", "xopen", "zlib-ng", "requests")
NEEDS_TORCH = ("torchdata",)  # fetched without what it depends on, which would be gigabytes
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
HEADERS = "cuco-headers.tar.xz"
HEADERS_WHEEL = "libcudf-cu13==25.12.0"  # the last to carry them
_MANYLINUX = ("2014", "_2_17", "_2_24", "_2_27", "_2_28")  # pip takes a wheel only for a tag that it is given


def is_installed(package: str) -> bool:
    return any(True for _ in metadata.distributions(name=package))


def missing() -> list[str]:
    return [name for name in (*PACKAGES, *NEEDS_TORCH) if not is_installed(name)]


def unpack(kit: Path, into: Path) -> tuple[Path, Path]:
    """Returns a folder to import from and one of headers. Either is empty if the kit has nothing for it."""
    packages = into / f"python{PYTHON}"
    headers = into / "include"
    for wheel in sorted(kit.glob("*.whl")):
        if not is_installed(wheel.name.partition("-")[0]):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
    if (kit / HEADERS).exists():
        with tarfile.open(kit / HEADERS) as tar:
            tar.extractall(headers, filter="data")
    return packages, headers


def _download(requirements: list[str], folder: Path, python: str, machine: str, *options: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", str(folder), *options]
    command += [f"--python-version={python}", *(f"--platform=manylinux{tag}_{machine}" for tag in _MANYLINUX)]
    if requirements and subprocess.run([*command, *requirements]).returncode:
        sys.exit(f"pip could not fetch {', '.join(requirements)}. Pack the kit on a machine that has a network.")


def pack_headers(wheel: Path, target: Path) -> None:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory(dir=target.parent) as folder:
        wanted = ("libcudf/include/cuco/", "libcudf/include/rapids/")
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(wanted)])
        draft = Path(folder, HEADERS)
        with tarfile.open(draft, "w:xz") as tar:
            tar.add(Path(folder, "libcudf", "include"), arcname=".")
        draft.replace(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", help="only these and what they depend on, for a smaller kit")
    parser.add_argument("--python", default=PYTHON, help="the version on the GPU's machine")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"], help="its processor")
    parser.add_argument("--kit", type=Path, default=KIT, help="the folder to fill")
    parser.add_argument("--headers-only", action="store_true", help="for a machine that has the packages")
    args = parser.parse_args()

    args.kit.mkdir(parents=True, exist_ok=True)
    target = (args.python, args.machine)
    if not args.headers_only:
        for earlier in args.kit.glob("*.whl"):  # they may be for another Python
            earlier.unlink()
        wanted = args.packages or [*PACKAGES, *NEEDS_TORCH]
        _download([name for name in wanted if name not in NEEDS_TORCH], args.kit, *target)
        _download([name for name in wanted if name in NEEDS_TORCH], args.kit, *target, "--no-deps")
    if not (args.kit / HEADERS).exists():
        with tempfile.TemporaryDirectory() as folder:
            _download([HEADERS_WHEEL], Path(folder), *target, "--no-deps")
            pack_headers(next(Path(folder).glob("*.whl")), args.kit / HEADERS)
    size = sum(file.stat().st_size for file in args.kit.iterdir())
    print(f"{args.kit} holds {size / 1e6:.0f} MB. `make gpu-check` finds it as gpu-kit in any copy of the checkout.")


if __name__ == "__main__":
    main()
