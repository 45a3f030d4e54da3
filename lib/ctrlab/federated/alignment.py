"""Finding the rows that both parties hold, by private set intersection (ECDH, from `openmined-psi`).

The leader learns which of its ids the follower has. It then names those, split by split and in the order of their
hashes, which tells nothing of its own order. Both learn the common ids and how many ids the other has.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.errors import DataError, UsageError
from ctrlab.federated.errors import PeerError
from ctrlab.federated.frames import Channel, Header, Waiting
from ctrlab.store import Batch, Store
from ctrlab.util.files import digest

MOST_IDS = 3_000_000  # what fits in one frame
SECONDS_PER_ID = 0.002  # allowed for the other party's curve arithmetic, beyond the usual timeout
SPLITS = ("train", "val", "test")
_KEY_BYTES = 16
_REQUEST, _SETUP, _RESPONSE = ((name, "") for name in ("request", "setup", "response"))


def read_ids(path: str | os.PathLike[str]) -> list[str]:
    """One id a line."""
    try:
        return [line.strip() for line in Path(path).expanduser().read_text("utf-8-sig").rstrip().split("\n")]
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text: save it so, with one id a line") from None


def _library() -> Any:
    try:
        import private_set_intersection.python as psi
    except ImportError:
        raise UsageError("aligning rows by id needs openmined-psi: in ctrlab's folder, pip install '.[psi]'") from None
    return psi


class Aligned:
    """Some rows of a store in the order that the parties agreed. A row's number is the start of its id's hash."""

    def __init__(self, store: Store, rows: Sequence[int], keys: bytes) -> None:
        self._store, self._rows = store, np.array(rows, np.int64)
        self._numbers = np.frombuffer(keys, "<i8")[:: _KEY_BYTES // 8]
        self.fingerprint = digest(store.fingerprint, hashlib.sha256(keys + self._rows.tobytes()).hexdigest())

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: NDArray[np.int64]) -> Batch:
        return self._store.take(self._rows[rows])._replace(row=self._numbers[rows])


class Alignment:
    """`ids` has one for each row of the store, in the log's order."""

    def __init__(self, store: Store, ids: Sequence[str]) -> None:
        if len(store) > MOST_IDS:
            raise UsageError(f"at most {MOST_IDS:,} rows can be aligned by id, and {store.path} has {len(store):,}")
        if len(ids) != len(store):
            raise DataError(f"there are {len(ids):,} ids for {len(store):,} rows: give one a row, with no header")
        self._psi, self._store = _library(), store
        self._rows: dict[bytes, int] = {}
        for row, name in enumerate(ids):
            first = self._rows.setdefault(hashlib.blake2s(str(name).encode(), digest_size=_KEY_BYTES).digest(), row)
            if name == "" or first != row:
                fault = "is empty" if name == "" else f"repeats id {first + 1:,}"
                raise DataError(f"id {row + 1:,} {fault}: every row needs an id of its own")

    def __len__(self) -> int:
        return len(self._rows)

    def lead(self, channel: Channel, theirs: int) -> Waiting[dict[str, Aligned]]:
        client, keys = self._psi.client.CreateWithNewKey(True), list(self._rows)
        channel.send(Header(phase="blind"), {_REQUEST: _pack(client.CreateRequest([key.hex() for key in keys]))})
        answer = yield from channel.receive(Header(phase="answer"), [_SETUP, _RESPONSE], self._patience(theirs))
        setup, response = (
            _unpack(self._psi.ServerSetup(), answer[_SETUP]),
            _unpack(self._psi.Response(), answer[_RESPONSE]),
        )
        common = np.zeros(len(keys), bool)
        common[_computed(client.GetIntersection, setup, response)] = True
        named = {name: b"".join(sorted(keys[row] for row in self._split_rows(name) if common[row])) for name in SPLITS}
        channel.send(Header(phase="common"), {(name, ""): _as_tensor(joined) for name, joined in named.items()})
        return {name: self._aligned(joined) for name, joined in named.items()}

    def follow(self, channel: Channel, theirs: int) -> Waiting[dict[str, Aligned]]:
        server, patience = self._psi.server.CreateWithNewKey(True), self._patience(theirs)
        ours = [key.hex() for key in self._rows]
        setup = server.CreateSetupMessage(0.0, min(theirs, MOST_IDS), ours, self._psi.DataStructure.RAW)
        asked = yield from channel.receive(Header(phase="blind"), [_REQUEST], patience)
        response = _computed(server.ProcessRequest, _unpack(self._psi.Request(), asked[_REQUEST]))
        channel.send(Header(phase="answer"), {_SETUP: _pack(setup), _RESPONSE: _pack(response)})
        named = yield from channel.receive(Header(phase="common"), [(name, "") for name in SPLITS], patience)
        return {name: self._aligned(keys.numpy().tobytes()) for (name, _), keys in named.items()}

    def _patience(self, theirs: int) -> float:
        return SECONDS_PER_ID * (len(self) + min(theirs, MOST_IDS))

    def _split_rows(self, name: str) -> list[int]:
        if name not in self._store.splits:
            return []
        split, rows = self._store.split(name), 65_536
        return [row for start in range(0, len(split), rows) for row in split[start : start + rows].row.tolist()]

    def _aligned(self, keys: bytes) -> Aligned:
        try:
            rows = [self._rows[keys[start : start + _KEY_BYTES]] for start in range(0, len(keys), _KEY_BYTES)]
        except KeyError:
            raise PeerError("the leader named an id that the follower does not have") from None
        return Aligned(self._store, rows, keys)


def _as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _pack(message: Any) -> Tensor:
    return _as_tensor(message.SerializeToString())


def _unpack(message: Any, data: Tensor) -> Any:
    _computed(message.ParseFromString, data.numpy().tobytes())
    return message


def _computed(work: Any, *messages: Any) -> Any:
    try:
        return work(*messages)
    except Exception:  # protobuf and the C++ library each have errors of their own
        raise PeerError("a malformed frame arrived: it is not a step of the set intersection") from None
