"""The manifest of a store: the one file that says what the folder holds. It is written last, and replaced whole."""

import json
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError

NAME = "manifest.json"
FORMAT, VERSION = "ctrlab-store", 1


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a store whose files all have the sizes it lists."""
    again = "Run `ctrlab prepare` on the log"
    try:
        manifest: dict[str, Any] = json.loads((folder / NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{folder} is not a prepared store: it has no {NAME}. {again} first.") from None
    except ValueError as error:
        raise DataError(f"{folder / NAME} is damaged ({error}). Delete it. {again} again.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise DataError(f"{folder / NAME} belongs to another program. Choose another folder.")
    if manifest["version"] > VERSION:
        raise DataError(f"{folder} has format {manifest['version']}, and this ctrlab reads {VERSION}. Upgrade ctrlab.")
    for name, size in manifest["files"].items():
        file = folder / manifest["data"] / name
        if not file.is_file() or file.stat().st_size != size:
            found = f"has {file.stat().st_size:,} bytes, not {size:,}" if file.is_file() else "is missing"
            raise DataError(f"{file} {found}, so the store is damaged. {again} again.")
    return manifest


def file_sizes(folder: Path, but: str = "") -> dict[str, int]:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and file.name != but)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
