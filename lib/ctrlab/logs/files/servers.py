"""A server, as one run sees it: what it has been asked is remembered, and what fails is tried again.

Every request goes through `_ask`, which lets nothing out but a ctrlab error whose text holds no credentials.
"""

import re
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from ctrlab.errors import DataError, Error
from ctrlab.logs.files.clients import Client, Entry, connect
from ctrlab.util.threads import is_abandoned
from ctrlab.util.urls import HTTP_SCHEMES, S3_SCHEMES, Url

_Result = TypeVar("_Result")
END_BYTES = 1 << 16  # a file's two ends are read several times: for its fingerprint, its layout and its footer
PAUSES = (0.1, 0.4, 1.5, 4.0)  # seconds before each further try
_ENDS_KEPT = 256
_DENIED = re.compile("ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|(Expired|Invalid)Token")
_STATUS = re.compile(r"HTTP status (\d{3})")
_WORTH_WAITING = (408, 429)


class MissingError(DataError):
    """Nothing is at that place."""


class DeniedError(DataError):
    """The credentials are wrong, or do not reach that far."""


class Server:
    def __init__(self, url: Url) -> None:
        self.url = url
        self._client: Client | None = None
        self._connecting = threading.Lock()
        self._asking: dict[str, threading.Lock] = {}
        self._entries: dict[str, Entry | None] = {}
        self._listings: dict[str, dict[str, Entry]] = {}
        self.read_end = lru_cache(_ENDS_KEPT)(self.read)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker makes its own connection."""
        return Server, (self.url,)

    def entry(self, place: str) -> Entry | None:
        """None if nothing is there."""
        folder, _, name = place.rpartition("/")
        if place not in self._entries and folder in self._listings:
            return self._listings[folder].get(name)
        with self._asking.setdefault(place, threading.Lock()):  # many folders have the same ones above them
            if place not in self._entries:
                try:
                    self._entries[place] = self.info(place)
                except MissingError:
                    self._entries[place] = None
        return self._entries[place]

    def may_look_for(self, place: str) -> bool:
        """For a place that the user did not name. A web server is asked only for what its pages link to."""
        return self.url.scheme not in HTTP_SCHEMES or place.rpartition("/")[0] in self._listings

    def size(self, place: str) -> int:
        entry = self.entry(place)
        if entry is None or entry.size is None:
            entry = self.info(place)
            self._entries[place] = entry
        return entry.size or 0

    def info(self, place: str) -> Entry:
        """As it is now."""
        return self._ask(place, lambda client: client.info(place))

    def listing(self, place: str) -> dict[str, Entry]:
        if place not in self._listings:
            self._listings[place] = self._ask(place, lambda client: client.list(place))
        return self._listings[place]

    def read(self, place: str, start: int, stop: int) -> bytes:
        size = self.size(place)

        def whole_range(client: Client) -> bytes:
            data = client.read(place, start, stop, size)
            if len(data) != stop - start:
                raise OSError(f"{len(data):,} bytes came, where {stop - start:,} were asked for")
            return data

        try:
            return self._ask(place, whole_range)
        except DataError as error:
            raise self._changed(place, size) or error from None

    def _changed(self, place: str, size: int) -> DataError | None:
        try:
            has_changed = self._connected().info(place).size != size
        except Exception:  # the failure that led here is the one to tell
            return None
        return changed_error(self.url.shown(place)) if has_changed else None

    def _connected(self) -> Client:
        with self._connecting:
            self._client = self._client or connect(self.url)
            return self._client

    def _ask(self, place: str, request: Callable[[Client], _Result]) -> _Result:
        pauses = iter(PAUSES)
        while True:
            try:
                return request(self._connected())
            except (Error, MemoryError):
                raise
            except Exception as error:
                failure = self._explained(place, error)
                pause = next(pauses, None) if _may_pass(error) and not is_abandoned() else None
            if pause is None:
                raise failure  # out here it has no context, in which a debugger or a log would show the other's text
            time.sleep(pause)

    def _explained(self, place: str, error: Exception) -> DataError:
        shown = self.url.shown(place)
        if _is_missing(error):
            return MissingError(f"{shown}: no such file, folder or pattern")
        cause = self.url.scrubbed(" ".join(str(error).split())) or type(error).__name__
        if not _is_denied(error):
            return DataError(f"{shown} could not be read ({cause}). Check the address and the network, and run again.")
        remedy = "Check the credentials, and that they may read it."
        if self.url.scheme in S3_SCHEMES:
            remedy = "Check your AWS keys, and that they may list and read it. If it is public, add ?anonymous=true."
        return DeniedError(f"{shown}: access was denied ({cause}). {remedy}")


def changed_error(path: object) -> DataError:
    return DataError(f"{path} changed while it was being read. Run again once it is complete.")


def _status(error: Exception) -> int:
    """HTTP's, or 0. aiohttp has it as an attribute, and Arrow in its text."""
    in_text = _STATUS.search(str(error))
    status = int(in_text[1]) if in_text else getattr(error, "status", 0)
    return status if isinstance(status, int) else 0


def _is_missing(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError) or _status(error) == 404 or "NO_SUCH_BUCKET" in str(error)


def _is_denied(error: Exception) -> bool:
    return isinstance(error, PermissionError) or _status(error) in (401, 403) or bool(_DENIED.search(str(error)))


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ValueError | TypeError | NotImplementedError) or _is_missing(error) or _is_denied(error):
        return False
    return _status(error) in _WORTH_WAITING or not 300 <= _status(error) < 500
