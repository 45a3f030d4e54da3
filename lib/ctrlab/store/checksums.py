"""CRC-32 of a store's files, as `zlib.crc32` gives it. It finds any one changed byte for certain.

The CRCs of two stretches of bytes combine into that of both. So threads and a cluster's workers each take the CRC of
what they write while it is still in their cache, and `rows.npy` is never read back. zlib-ng can combine them, and uses
the processor's instructions for CRCs, which the standard library's zlib does not.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32, crc32_combine

__all__ = ["Piece", "crc32", "file_crc", "folder_crcs", "joined"]

_READ_BYTES = 1 << 18  # stays in the second-level cache between the read and the CRC


class Piece(NamedTuple):
    """A stretch of a file."""

    offset: int
    size: int
    crc: int


def joined(pieces: Iterable[Piece]) -> Piece:
    """One piece from several, which may come in any order but must leave no gap."""
    whole, *rest = sorted(pieces)
    for piece in rest:
        assert piece.offset == whole.offset + whole.size
        whole = Piece(whole.offset, whole.size + piece.size, crc32_combine(whole.crc, piece.crc, piece.size))
    return whole


def file_crc(path: Path, start: int = 0, size: int | None = None) -> int:
    """Of the whole file, or of `size` bytes from `start` on."""
    left = path.stat().st_size - start if size is None else size
    buffer = memoryview(bytearray(min(left, _READ_BYTES)))
    crc = 0
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        while length := file.readinto(buffer[:left]):
            crc = crc32(buffer[:length], crc)
            left -= length
    return crc


def folder_crcs(folder: Path, known: dict[Path, int]) -> dict[str, int]:
    """Of each file, by its path within the folder. Only those that `known` lacks are read."""
    crcs = {}
    for file in sorted(folder.rglob("*")):
        if file.is_file():
            crcs[file.relative_to(folder).as_posix()] = known[file] if file in known else file_crc(file)
    return crcs
