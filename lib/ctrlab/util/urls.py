"""URLs as users type them, and what may be shown of one.

Credentials stand before the `@` or in the query, so neither is ever shown: not in a message, a manifest or a `repr`.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

_START = re.compile(r"((?:\w+::)*)([a-z][a-z0-9+]+)://", re.I)  # fsspec chains protocols with `::`
_NEXT_LINK = re.compile(r"::(?![0-9a-f:]*\])", re.I)  # but not in an IPv6 address
# People paste a secret as it is, with its slashes and at signs.
_USER = re.compile(r"[^/@:?]*:[^@]*@(?:[^/@?]*@)*|[^/?]*@")
_HOST_AND_PORT = re.compile(r"([^/@:]*|\[[0-9a-f:]*\]):\d+([/?]|$)|\[[0-9a-f:]*\]/", re.I)
_QUERY = re.compile(r"\?(?=[\w.-]+=)")  # any other question mark is a wildcard
_IN_TEXT = re.compile(r"[a-z][a-z0-9+]+://[^\s'\"]+", re.I)
_SECRET_VARIABLE = re.compile("KEY|SECRET|TOKEN|PASSW|CREDENTIAL|CONNECTION_STRING")
_SHORTEST_SECRET = 5  # blanking anything shorter would only garble a message
S3_SCHEMES = ("s3", "s3a")
HTTP_SCHEMES = ("http", "https")
_USER_IS_A_CONTAINER = ("abfs", "abfss", "wasb", "wasbs")


@dataclass(frozen=True)
class Url:
    """`before scheme://user@location?query after`, where `before` and `after` are other links of a chain."""

    before: str
    scheme: str
    user: str = field(repr=False)
    location: str  # the host or bucket, and the path
    query: str = field(repr=False)
    after: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        start = _START.match(text)
        if start is None:
            return None
        before = start[1]
        scheme = start[2].lower()
        rest, *later_links = _NEXT_LINK.split(text[start.end() :], maxsplit=1)
        user = ""
        has_port = scheme not in S3_SCHEMES and _HOST_AND_PORT.match(rest)
        if not has_port and (found := _USER.match(rest)):
            user = found[0].removesuffix("@")
            rest = rest[found.end() :]
        if scheme in HTTP_SCHEMES:
            location, _, query = rest.partition("#")[0].partition("?")
        else:
            location, query, *_ = *_QUERY.split(rest, maxsplit=1), ""
        return cls(before, scheme, user, location, query, "".join(later_links))

    def __str__(self) -> str:
        return self.shown(self.location)

    def shown(self, location: str) -> str:
        """Of another place on the same server."""
        container = (
            f"{self.user}@" if self.scheme in _USER_IS_A_CONTAINER and self.user and ":" not in self.user else ""
        )
        after = f"::{without_secrets(self.after)}" if self.after else ""
        return f"{self.before}{self.scheme}://{container}{location}{after}"

    def with_secrets(self, location: str) -> str:
        """Of this link alone."""
        user = f"{self.user}@" if self.user else ""
        query = f"?{self.query}" if self.query else ""
        return f"{self.scheme}://{user}{location}{query}"

    def scrubbed(self, message: str) -> str:
        """Another library's message, which may quote this URL, a part of it, or a key from the environment."""
        secrets = {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)} | self._secrets()
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                message = message.replace(secret, "…")
        return without_secrets_in(message)

    def _secrets(self) -> set[str]:
        values = [] if self.scheme in S3_SCHEMES else [value for _, value in parse_qsl(self.query)]  # S3's are options
        secrets = {self.user, *self.user.split(":", 1), self.query, *values}
        later = Url.parse(self.after)
        return secrets | set(map(unquote, secrets)) | (later._secrets() if later else set())


def is_url(path: object) -> bool:
    return bool(_START.match(str(path)))


def without_secrets(path: object) -> str:
    """A local path stays as it is."""
    text = str(path)
    return str(Url.parse(text) or text)


def without_secrets_in(text: str) -> str:
    return _IN_TEXT.sub(lambda url: without_secrets(url[0]), text)
