"""ODPS (MaxCompute) tables, whose segments are ranges of rows, each fetched by one request (see `tunnel`)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any
from urllib.parse import parse_qsl

from ctrlab.errors import UsageError
from ctrlab.features.dataset import FeatureDataset
from ctrlab.features.tables import Columns, Rows, Slice, Table
from ctrlab.features.tunnel import Download, Login
from ctrlab.util.checks import whole_number

SLICE_ROWS = 65_536
_PATH = re.compile(
    r"odps://(?P<project>[\w-]+)/tables/(?P<table>\w+)"
    r"(?P<partition>(?:/\w+=[^/?,]+)*)/?"
    r"(?:\?(?P<range>(?:&?(?:start|end)=\d+)+))?"
)


class OdpsDataset(FeatureDataset):
    """`add_path` takes `odps://project/tables/table[/key=value...][?start=a&end=b]`.

    `client` is an `odps.ODPS`; without one, the environment must name the endpoint and the keys. A request asks for
    `worker_slice_batch_num` batches' worth of rows, and is given up after `timeout_seconds` without progress.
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
        self._client = Login(client)
        self._timeout = timeout_seconds
        self._slice_rows = SLICE_ROWS
        if worker_slice_batch_num is not None:
            self._slice_rows = whole_number("worker_slice_batch_num", worker_slice_batch_num, 1) * self.batch_size

    def _open(self, path: str) -> Sequence[Table]:
        # A dataset that release 0.1.0 pickled holds the bare client.
        login = self._client if isinstance(self._client, Login) else Login(self._client)
        return [OdpsTable(path, login, self._slice_rows, self._timeout)]


class OdpsTable:
    folders: Mapping[str, str] = MappingProxyType({})

    def __init__(self, path: str, login: Login, slice_rows: int, timeout: float) -> None:
        parts = _PATH.fullmatch(path)
        if not parts:
            # The path is not quoted, as it might be a connection string with a key in it.
            raise UsageError("an ODPS path has the form odps://project/tables/table[/key=value...][?start=a&end=b]")
        partition = parts["partition"].lstrip("/").replace("/", ",") or None
        self._download = Download(path, parts["project"], parts["table"], partition, login, timeout)

        rows, self.schema = self._download.describe()
        bounds = dict(parse_qsl(parts["range"] or ""))
        self._first = int(bounds.get("start", 0))
        end = int(bounds.get("end", rows))
        if not self._first <= end <= rows:
            raise UsageError(f"{path}: the table has {rows:,} rows, so {self._first} to {end} is not a range")

        self.name = path
        self.identity = f"{path}:{rows}"
        self.segments = [min(slice_rows, end - row) for row in range(self._first, end, slice_rows)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_download" not in state:  # pickled by release 0.1.0, whose table held the session itself
            place = (state["name"], state.pop("_project"), state.pop("_table"), state.pop("_partition"))
            self._download = Download(*place, Login(state.pop("_client")), state.pop("_timeout"))
            self._download.session_id = state.pop("_session_id")
        vars(self).update(state)

    def piece_rows(self, segment: int, columns: Columns) -> int:
        return self.segments[segment]

    def read(self, part: Slice, columns: Columns, rows: int, threaded: bool) -> Iterator[Rows]:
        place = f"columns {', '.join(map(repr, columns))}, rows {part.start} to {part.stop - 1}"
        table = self._download.read(self._first + part.start, part.stop - part.start, columns, place)
        first = part.start
        for batch in table.combine_chunks().to_batches():
            yield first, batch
            first += len(batch)
