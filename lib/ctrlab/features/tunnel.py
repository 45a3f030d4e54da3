"""One ODPS table's download session, through pyodps. This has not met a live service.

pyodps retries some requests for ever, and neither its sleeps nor its reads can be interrupted from another thread. So
each call runs on a thread of its own, which the caller leaves behind on a timeout or a Ctrl-C.

Credentials stay inside the pyodps client: its errors are passed on without them, and the records in which it logs
requests and tokens are dropped.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.features.tables import unreadable_field
from ctrlab.util.threads import is_abandoned

_KEY_VARIABLES = ("ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET")
_CLIENT_SETTINGS = ("account", "app_account", "project", "endpoint", "tunnel_endpoint", "region_name", "namespace")
_SECRET_ATTRIBUTES = ("secret_access_key", "access_id", "sts_token", "token")
_LOGGERS_OF_SECRETS = ("odps.accounts", "odps.errors", "odps.rest")
_TICK_SECONDS = 0.05  # the longest that waiting for pyodps delays an interrupt


class Login:
    """The user's pyodps client or, without one, the environment's endpoint and keys."""

    def __init__(self, client: Any = None, settings: dict[str, Any] | None = None) -> None:
        self._client = client
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        """A client travels as its settings, since pyodps's own pickle leaves out an STS or bearer token."""
        if self._client is None:
            return Login, (None, self._settings)
        settings = {name: getattr(self._client, name) for name in _CLIENT_SETTINGS}
        settings["schema"] = self._client._schema  # the public property would ask the server
        return Login, (None, settings)

    def client(self, project: str) -> Any:
        from odps import ODPS

        if self._client is not None:
            return self._client
        settings = self._settings or _settings_from_environment(project)
        return ODPS(**settings, overwrite_global=False)


class Download:
    """Opened when first used. A DataLoader worker, forked or given a pickled copy, joins the same session by its id."""

    def __init__(
        self, path: str, project: str, table: str, partition: str | None, login: Login, timeout: float
    ) -> None:
        self._path = path
        self._project = project
        self._table = table
        self._partition = partition
        self._login = login
        self._timeout = timeout
        self._account: Any = None
        self._secrets: set[str] = set()
        self.session_id: str | None = None
        self._sessions: dict[int, Any] = {}  # by process
        self._schema = pa.schema([])  # opening the session fills it

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_account": None, "_secrets": set(), "_sessions": {}}

    def describe(self) -> tuple[int, pa.Schema]:
        """The table's number of rows, and its schema."""
        session = self._call(self._session, self._path)
        return session.count, self._schema

    def read(self, start: int, count: int, columns: Sequence[str], place: str) -> pa.Table:
        """`place` says in a message which rows these are."""

        def download() -> pa.Table:
            batches = []
            with self._session().open_arrow_reader(start, count, columns=list(columns)) as reader:
                for batch in reader:
                    _Call.current().note_progress()
                    batches.append(batch)
            return pa.Table.from_batches(batches) if batches else pa.table({})

        return self._call(download, f"{self._path}, {place}")

    def _call(self, work: Callable[[], Any], place: str) -> Any:
        try:
            return _Call(work).result(self._timeout)
        except Error:
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
        self._note_secrets()
        for secret in sorted(self._secrets, key=len, reverse=True):
            cause = cause.replace(secret, "***")
        # Raised out here so that it holds no reference to the original, which a server may have filled with keys.
        raise DataError(f"{place}: ODPS did not deliver ({cause})")

    def _note_secrets(self) -> None:
        """Called more than once, as a temporary account renews its keys."""
        secrets = (getattr(self._account, name, None) for name in _SECRET_ATTRIBUTES)
        self._secrets.update(secret for secret in secrets if secret)

    def _session(self) -> Any:
        if os.getpid() not in self._sessions:
            self._sessions = {os.getpid(): self._open_session()}
        return self._sessions[os.getpid()]

    def _open_session(self) -> Any:
        try:
            from odps.tunnel import TableTunnel
        except ImportError:
            raise UsageError("OdpsDataset needs pyodps: in ctrlab's folder, pip install '.[odps]'") from None
        for logger in _LOGGERS_OF_SECRETS:
            logging.getLogger(logger).addFilter(_is_warning)

        client = self._login.client(self._project)
        self._account = client.account
        self._note_secrets()

        tunnel = TableTunnel(client, project=self._project)
        _watch_requests(tunnel.tunnel_rest, self._timeout)
        session = tunnel.create_download_session(
            self._table, partition_spec=self._partition, download_id=self.session_id, timeout=self._timeout
        )
        self.session_id = session.id
        self._schema = _keep_arrow_columns(session)
        return session


class _GivenUp(BaseException):
    """Ends a call that nobody waits for. pyodps would catch an `Exception`, and try again."""


class _Call(threading.Thread):
    """A daemon, so that one left waiting for a silent server does not keep the process alive."""

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(name="ctrlab-odps", daemon=True)
        self._work = work
        self._result: Any = None
        self._error: BaseException | None = None
        self._last_progress = time.monotonic()
        self.last_failure: Exception | None = None  # of a request that pyodps may be retrying
        self.is_given_up = False

    @staticmethod
    def current() -> "_Call":
        call = threading.current_thread()
        assert isinstance(call, _Call)
        return call

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error

    def note_progress(self) -> None:
        if self.is_given_up:
            raise _GivenUp
        self._last_progress = time.monotonic()
        self.last_failure = None

    def result(self, timeout: float) -> Any:
        """Does the work. It may take any time, as long as it is never without progress for `timeout` seconds."""
        try:
            self.start()
            self.join(_TICK_SECONDS)
            while self.is_alive():
                if is_abandoned():
                    raise InterruptedError("the pass has ended")
                if time.monotonic() - self._last_progress > timeout:
                    raise TimeoutError(f"still failing after {timeout:g} s: {self.last_failure or 'no answer'}")
                self.join(_TICK_SECONDS)
        finally:
            self.is_given_up = True
        if self._error is not None:
            raise self._error
        return self._result


def _watch_requests(rest: Any, timeout: float) -> None:
    """Makes a pyodps REST client report to the running call, and send nothing more once that is given up."""
    request = rest.request

    def watched(*args: Any, **kwargs: Any) -> Any:
        call = _Call.current()
        if call.is_given_up:
            raise _GivenUp
        try:
            response = request(*args, **kwargs | {"timeout": timeout})
        except Exception as error:
            call.last_failure = error
            raise
        call.note_progress()
        return response

    rest.request = watched


def _keep_arrow_columns(session: Any) -> pa.Schema:
    """The table's schema. Columns with no Arrow type, such as JSON, are taken out of the session's own.

    pyodps's reader converts the whole of that, and so would fail on such a column even if it is not asked for.
    """
    from odps.models import TableSchema
    from odps.tunnel.io.types import odps_type_to_arrow_type

    fields = []
    readable = []
    for column in session.schema.simple_columns:
        try:
            fields.append(pa.field(column.name, odps_type_to_arrow_type(column.type)))
            readable.append(column)
        except TypeError:
            fields.append(unreadable_field(column.name, str(column.type)))
    if len(readable) < len(fields):
        session.schema = TableSchema(columns=readable, partitions=session.schema.partitions)
    return pa.schema(fields)


def _settings_from_environment(project: str) -> dict[str, Any]:
    account = _account_from_environment()
    # Given no endpoint, pyodps would send signed requests to a public one of its own choosing.
    endpoint = os.environ.get("ODPS_ENDPOINT")
    missing = []
    if not endpoint:
        missing.append("ODPS_ENDPOINT")
    if account is None:
        missing.append(f"{' and '.join(_KEY_VARIABLES)} (or pyodps's ODPS_STS_* or ODPS_BEARER_TOKEN)")
    if missing:
        raise UsageError(f"OdpsDataset needs client=odps.ODPS(...), or the environment to set {', '.join(missing)}")
    return {"account": account, "project": project, "endpoint": endpoint}


def _account_from_environment() -> Any:
    from odps import accounts

    keys = [os.environ.get(name) for name in _KEY_VARIABLES]
    token = os.environ.get("ALIBABA_CLOUD_SECURITY_TOKEN")
    if not all(keys):
        return accounts.from_environments()
    if token:
        return accounts.StsAccount(*keys, token, expired_hours=None)
    return accounts.CloudAccount(*keys)


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING
