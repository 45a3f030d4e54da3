"""The three ways to ask a server about a place, list a folder and read a range of bytes.

S3 is read by Arrow's own client, which needs no further package. fsspec opens all the rest, and is imported only then.
A *place* is a URL's location. Each client raises FileNotFoundError for one that is missing.
"""

import os
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from ctrlab.errors import DataError, UsageError
from ctrlab.util.urls import HTTP_SCHEMES, S3_SCHEMES, Url

_S3_OPTIONS = ("region", "endpoint_override", "scheme", "anonymous")
_OPEN_OBJECTS = 256  # which hold no connection
_CONNECT_SECONDS = 5
_STALLED_SECONDS = 60
# What fsspec's file systems call whatever changes when a file is written.
_VERSION_KEYS = (
    "ETag", "etag", "md5Hash", "Content-MD5", "Digest", "sha", "blob_id", "generation",
    "mtime", "modify", "last_modified", "LastModified", "Last-Modified", "modificationTime", "created",
)  # fmt: skip
_EXTRA = 'install the extra, with pip install ".[remote]"'


class Entry(NamedTuple):
    is_folder: bool
    size: int | None = None  # None for a folder, or if a listing does not say
    version: str = ""  # from `info` only


class S3:
    def __init__(self, url: Url) -> None:
        from pyarrow import fs

        given = dict(parse_qsl(url.query))
        if not set(given) <= set(_S3_OPTIONS):
            raise UsageError(f"{url}: the query of an S3 URL may set only {', '.join(_S3_OPTIONS)}")
        key, _, secret = url.user.partition(":")
        if url.user and not (key and secret):
            raise UsageError(f"{url}: give both keys, as in s3://KEY:SECRET@bucket, or set them in the environment")
        variable = os.environ.get
        endpoint = given.get("endpoint_override") or variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        region = given.get("region")
        if not region and not endpoint:
            with suppress(OSError):  # the first request will say what is wrong
                region = fs.resolve_s3_region(url.location.partition("/")[0])
        self._fs = fs.S3FileSystem(
            access_key=unquote(key) or None,
            secret_key=unquote(secret) or None,
            anonymous=given.get("anonymous", "").lower() in ("true", "1"),
            region=region,
            endpoint_override=endpoint,
            scheme=given.get("scheme"),
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_STALLED_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),  # `Server` retries for every client
        )
        self._opened = lru_cache(_OPEN_OBJECTS)(self._fs.open_input_file)

    def info(self, place: str) -> Entry:
        from pyarrow import fs

        if "/" in place:
            with suppress(FileNotFoundError), self._fs.open_input_file(place) as file:
                return Entry(False, file.size(), str(sorted(file.metadata().items())))
        if self._fs.get_file_info(place).type == fs.FileType.Directory:
            return Entry(True)
        raise FileNotFoundError(place)

    def list(self, place: str) -> dict[str, Entry]:
        from pyarrow import fs

        found = self._fs.get_file_info(fs.FileSelector(place))
        return {child.base_name: Entry(not child.is_file, child.size) for child in found}

    def read(self, place: str, start: int, stop: int, size: int) -> bytes:
        return self._opened(place).read_at(stop - start, start)


class Fsspec:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._fs = _file_system(url)
        self._fs.invalidate_cache()  # fsspec keeps its file systems, and they keep what they have listed

    def info(self, place: str) -> Entry:
        path = self._path(place)
        self._fs.invalidate_cache(path)
        return _entry(self._fs.info(path))

    def list(self, place: str) -> dict[str, Entry]:
        found = self._fs.ls(self._path(place), detail=True)
        return {_last_name(child["name"]): _entry(child) for child in found}

    def read(self, place: str, start: int, stop: int, size: int) -> bytes:
        return self._fs.cat_file(self._path(place), start=start, end=stop)

    def _path(self, place: str) -> str:
        return self._fs._strip_protocol(self._url.with_secrets(place))  # not every method does that itself


class Http:
    """A folder is a page of links whose address ends with a slash."""

    def __init__(self, url: Url) -> None:
        self._url = url
        # A signed URL must be sent exactly as it is.
        self._fs = _file_system(url, encoded=bool(url.query), simple_links=False)

    def info(self, place: str) -> Entry:
        try:
            facts = self._fs.info(self._url.with_secrets(place))
        except FileNotFoundError as error:  # which fsspec makes of every failure
            raise error.__cause__ or error from None
        is_page = facts.get("mimetype") == "text/html"
        if is_page and facts.get("url", "").partition("?")[0].endswith("/"):
            return Entry(True)
        if facts["size"] is None:
            raise self._unfit(place, "does not say how long the file is")
        return _entry(facts)

    def list(self, place: str) -> dict[str, Entry]:
        page = self._url.with_secrets(f"{place}/")
        folder = page.partition("?")[0]
        links = self._fs.ls(page, detail=False)
        names = [link.removeprefix(page.rstrip("/")).removeprefix(folder).lstrip("/") for link in links]
        children = [name.removeprefix("./") for name in names if not set(name) & set("?#:")]
        return {
            name.rstrip("/"): Entry(name.endswith("/"))
            for name in children
            if name.strip("./") and "/" not in name.rstrip("/")
        }

    def read(self, place: str, start: int, stop: int, size: int) -> bytes:
        """`cat_file` would take all of a file from a server that ignores ranges."""
        headers = self._fs.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
        with self._fs.open(self._url.with_secrets(place), size=size, cache_type="none", headers=headers) as file:
            file.seek(start)
            try:
                return file.read(stop - start)
            except ValueError:
                raise self._unfit(place, "does not serve ranges of bytes") from None

    def _unfit(self, place: str, cause: str) -> DataError:
        return DataError(f"{self._url.shown(place)}: the server {cause}. Download the file, and name the copy.")


Client = S3 | Fsspec | Http


def connect(url: Url) -> Client:
    if url.before or url.after:
        return Fsspec(url)
    if url.scheme in S3_SCHEMES:
        return S3(url)
    return Http(url) if url.scheme in HTTP_SCHEMES else Fsspec(url)


def _file_system(url: Url, **options: Any) -> Any:
    try:
        import fsspec
    except ImportError:
        raise UsageError(f"{url} needs fsspec: {_EXTRA}") from None
    if url.scheme not in fsspec.available_protocols() and url.scheme not in fsspec.registry:
        raise UsageError(f"{url}: fsspec knows no protocol called {url.scheme}. Check how the URL begins.")
    after = f"::{url.after}" if url.after else ""
    try:
        file_system, _ = fsspec.url_to_fs(f"{url.before}{url.with_secrets(url.location)}{after}", **options)
    except ImportError as error:
        remedy = _EXTRA if url.scheme in HTTP_SCHEMES else error
        raise UsageError(f"{url} needs another package: {remedy}") from None
    return file_system


def _entry(facts: dict[str, Any]) -> Entry:
    if facts["type"] == "directory":
        return Entry(True)
    return Entry(False, facts.get("size"), str([facts[key] for key in _VERSION_KEYS if key in facts]))


def _last_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
