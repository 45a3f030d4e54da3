"""A file or folder on a server, with as much of a `Path`'s interface as reading a log needs.

A file is read in ranges, and never saved. What is held of it at a time is one *window* of bytes.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from ctrlab.logs.files.servers import END_BYTES, DeniedError, Server
from ctrlab.util.urls import HTTP_SCHEMES, Url

LARGEST_WINDOW = 1 << 25
_MOST_AHEAD = 1 << 23
_GROWTH = 4


@dataclass(frozen=True)
class RemotePath:
    url: Url  # of the server, as its location is only the host or bucket
    parts: tuple[str, ...]
    server: Server = field(compare=False, repr=False)
    mark: str = field(default="", compare=False)  # tells it from a file whose URL differs only in what is not shown

    @property
    def place(self) -> str:
        return "/".join(self.parts)

    def __str__(self) -> str:
        return self.url.shown(self.place) + self.mark

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, parts=(*self.parts, *name.split("/")))

    @property
    def names(self) -> tuple[str, ...]:
        """Its parts as the server's own folders spell them."""
        return tuple(map(unquote, self.parts)) if self.url.scheme in HTTP_SCHEMES else self.parts

    @property
    def name(self) -> str:
        return self.names[-1] if self.parts else ""

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "RemotePath":
        return replace(self, parts=self.parts[:-1])

    @property
    def parents(self) -> list["RemotePath"]:
        return [replace(self, parts=self.parts[:length]) for length in range(len(self.parts) - 1, 0, -1)]

    def with_suffix(self, suffix: str) -> "RemotePath":
        return self.parent / (self.parts[-1].removesuffix(self.suffix) + suffix)

    def absolute(self) -> "RemotePath":
        return self

    resolve = absolute

    @property
    def size(self) -> int:
        return self.server.size(self.place)

    def is_file(self) -> bool:
        entry = self.server.entry(self.place)
        return entry is not None and not entry.is_folder

    def is_dir(self) -> bool:
        """False too if the user may not look there, as for `os.path.isdir`."""
        if not self.server.may_look_for(self.place):
            return False
        try:
            entry = self.server.entry(self.place)
        except DeniedError:
            return False
        return entry is not None and entry.is_folder

    def iterdir(self) -> list["RemotePath"]:
        return [self / name for name in self.server.listing(self.place)]

    def glob(self, wildcard: str) -> Iterator["RemotePath"]:
        children = self.iterdir() if self.is_dir() else []
        return (child for child in children if fnmatchcase(child.name, wildcard))

    def open(self, wanted: range | None = None) -> io.BufferedReader:
        """`wanted` has the bytes that will be read, if that is known. They then come in one request."""
        return io.BufferedReader(_Ranges(self, wanted or range(0)), END_BYTES)


class _Ranges(io.RawIOBase):
    def __init__(self, path: RemotePath, wanted: range) -> None:
        self.name = path.name  # xopen goes by its suffix
        self._path = path
        self._size = path.size
        self._wanted = wanted if len(wanted) <= LARGEST_WINDOW else range(0)
        self._position = 0
        self._window = range(0)
        self._data = memoryview(b"")
        self._ahead = END_BYTES

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("cannot seek to before the start of a file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if self._position not in self._window:
            self._move_window(len(buffer))
        data = self._data[self._position - self._window.start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _move_window(self, asked: int) -> None:
        """A reader that goes straight on gets more each time, so a glance costs little and a long read few requests."""
        server = self._path.server
        position = self._position
        goes_on = bool(self._window) and position == self._window.stop
        self._ahead = min(self._ahead * _GROWTH, _MOST_AHEAD) if goes_on else END_BYTES
        read: Any = server.read
        if self._size <= END_BYTES or (position + asked <= END_BYTES and position not in self._wanted):
            window = range(END_BYTES)
            read = server.read_end
        elif position in self._wanted:
            window = self._wanted
        elif position >= self._size - END_BYTES:
            window = range(self._size - END_BYTES, self._size)
            read = server.read_end
        else:
            window = range(position, position + min(max(asked, self._ahead), LARGEST_WINDOW))
        stop = min(window.stop, self._size)
        self._data = memoryview(read(self._path.place, window.start, stop))
        self._window = range(window.start, stop)
