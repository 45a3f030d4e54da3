"""ODPS (MaxCompute) tables, read by row range through the tunnel of pyodps. This has not met a live service.

Each table has one download session, which DataLoader workers join by its id. Credentials stay inside the pyodps client:
its errors are passed on without them, and the records in which it logs requests and tokens are dropped.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl

import pyarrow as pa

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.features.dataset import FeatureDataset
from ctrlab.features.tables import Columns, Rows, Slice, Table
from ctrlab.util.checks import whole_number

SLICE_ROWS = 65_536
_PATH = re.compile(r"odps://([\w-]+)/tables/(\w+)((?:/\w+=[^/?,]+)*)/?(?:\?((?:&?(?:start|end)=\d+)+))?")
_KEYS = ("ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET")


class OdpsDataset(FeatureDataset):
    """`add_path` takes `odps://project/tables/table[/key=value...][?start=a&end=b]`.

    `client` is an `odps.ODPS`; without one, the environment must name the endpoint and the keys. A request asks for
    `worker_slice_batch_num` batches' worth of rows, and is given up when it has failed for `timeout_seconds`.
    """

    def __init__(
        self,
        *args: Any,
        client: Any = None,
        worker_slice_batch_num: int | None = None,
        timeout_seconds: float = 300,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(timeout_seconds, int | float) or not timeout_seconds > 0:
            raise UsageError(f"timeout_seconds must be above 0, not {timeout_seconds!r}")
        self._client, self._timeout, self._slice_rows = client, timeout_seconds, SLICE_ROWS
        if worker_slice_batch_num is not None:
            self._slice_rows = whole_number("worker_slice_batch_num", worker_slice_batch_num, 1) * self.batch_size

    def _open(self, path: str) -> Sequence[Table]:
        return [OdpsTable(path, self._client, self._slice_rows, self._timeout)]


class OdpsTable:
    def __init__(self, path: str, client: Any, slice_rows: int, timeout: float) -> None:
        if not (match := _PATH.fullmatch(path)):
            # The path is not quoted, as it might be a connection string with a key in it.
            raise UsageError("an ODPS path has the form odps://project/tables/table[/key=value...][?start=a&end=b]")
        self.name, self._client, self._timeout = path, client, timeout
        self._project, self._table, partition, query = match.groups()
        self._partition = partition[1:].replace("/", ",") or None
        self._session_id: str | None = None
        self._sessions: dict[int, Any] = {}  # by process
        self._secrets: list[str] = []
        session = self._guarded(self._session)
        bounds = {key: int(value) for key, value in parse_qsl(query or "")}
        self._first, end = bounds.get("start", 0), bounds.get("end", session.count)
        if not self._first <= end <= session.count:
            raise UsageError(f"{path}: the table has {session.count:,} rows, so {self._first} to {end} is not a range")
        self.identity = f"{path}:{session.count}"
        self.segments = [min(slice_rows, end - row) for row in range(self._first, end, slice_rows)]
        self.schema = _arrow_schema(session.schema)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sessions": {}, "_secrets": []}

    def piece_rows(self, segment: int, columns: Columns) -> int:
        return self.segments[segment]

    def read(self, part: Slice, columns: Columns, rows: int, threaded: bool) -> Iterator[Rows]:
        def download() -> pa.Table:
            start, count = self._first + part.start, part.stop - part.start
            with self._session().open_arrow_reader(start, count, columns=list(columns)) as reader:
                return reader.read()

        first = part.start
        place = f", columns {', '.join(map(repr, columns))}, rows {part.start} to {part.stop - 1}"
        for batch in self._guarded(download, place).combine_chunks().to_batches():
            yield first, batch
            first += len(batch)

    def _guarded(self, call: Callable[[], Any], place: str = "") -> Any:
        try:
            return call()
        except Error:
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        # Raised out here so that it holds no reference to the original, which a server may have filled with keys.
        raise DataError(f"{self.name}{place}: ODPS did not deliver ({cause})")

    def _session(self) -> Any:
        if os.getpid() not in self._sessions:
            try:
                from odps.tunnel import TableTunnel
            except ImportError:
                raise UsageError("OdpsDataset needs pyodps: in ctrlab's folder, pip install '.[odps]'") from None
            for logger in ("odps.accounts", "odps.errors", "odps.rest"):
                logging.getLogger(logger).addFilter(_is_warning)
            client = self._client or _client_from_environment(self._project)
            secrets = (
                getattr(client.account, key, None) for key in ("secret_access_key", "access_id", "sts_token", "token")
            )
            self._secrets = [secret for secret in secrets if secret]
            tunnel = TableTunnel(client, project=self._project)
            _limit_retries(tunnel.tunnel_rest, self._timeout)
            session = tunnel.create_download_session(
                self._table, partition_spec=self._partition, download_id=self._session_id, timeout=self._timeout
            )
            self._session_id, self._sessions = session.id, {os.getpid(): session}
        return self._sessions[os.getpid()]


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _arrow_schema(schema: Any) -> pa.Schema:
    from odps.tunnel.io.types import odps_schema_to_arrow_schema

    return odps_schema_to_arrow_schema(schema)


def _client_from_environment(project: str) -> Any:
    from odps import ODPS

    # Given no endpoint, pyodps would send signed requests to a public one of its own choosing.
    if missing := [name for name in ("ODPS_ENDPOINT", *_KEYS) if not os.environ.get(name)]:
        raise UsageError(f"OdpsDataset needs client=odps.ODPS(...), or the environment to set {', '.join(missing)}")
    access_id, secret = (os.environ[name] for name in _KEYS)
    return ODPS(access_id, secret, project=project, endpoint=os.environ["ODPS_ENDPOINT"], overwrite_global=False)


def _limit_retries(rest: Any, seconds: float) -> None:
    """pyodps retries a throttled request for ever. An error that is not one of its own ends that."""
    request, failing = rest.request, threading.local()

    def limited(*args: Any, **kwargs: Any) -> Any:
        since = failing.__dict__.setdefault("since", time.monotonic())
        try:
            response = request(*args, **{**kwargs, "timeout": seconds})
        except Exception as error:
            if time.monotonic() - since >= seconds:
                raise TimeoutError(f"still failing after {seconds:g} s: {error}") from None
            raise
        del failing.since
        return response

    rest.request = limited
