"""Finding the rows that both parties hold, by private set intersection (ECDH, from `openmined-psi`).

The leader learns which of its ids the follower has. It then names those, split by split and in the order of their
hashes, which tells nothing of its own order. Both learn the common ids and how many ids the other has.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.errors import DataError, UsageError
from ctrlab.federated.errors import PeerError
from ctrlab.federated.frames import Channel, Header, Waiting
from ctrlab.store import Batch, Store
from ctrlab.util.files import PathLike, digest, local_path

MOST_IDS = 3_000_000  # what fits in one frame
SECONDS_PER_ID = 0.002  # allowed for the other party's curve arithmetic, beyond the usual timeout
SPLITS = ("train", "val", "test")
_KEY_BYTES = 16  # an id's hash is its *key*
_ROWS_AT_ONCE = 65_536
_REQUEST = ("request", "")
_SETUP = ("setup", "")
_RESPONSE = ("response", "")


def read_ids(path: PathLike) -> list[str]:
    """One id a line."""
    try:
        text = local_path(path).read_text("utf-8-sig")
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text: save it so, with one id a line") from None
    except OSError as error:
        raise DataError(f"cannot read the ids in {path}: {error.strerror}") from None
    if not text.strip():
        raise DataError(f"{path} is empty: it needs an id for each row, one a line")
    return [line.strip() for line in text.strip().split("\n")]


def _library() -> Any:
    try:
        import private_set_intersection.python as psi
    except ImportError:
        raise UsageError("aligning rows by id needs openmined-psi: in ctrlab's folder, pip install '.[psi]'") from None
    return psi


class Aligned:
    """Some rows of a store in the order that the parties agreed. A row's number is the start of its id's hash."""

    def __init__(self, store: Store, rows: Sequence[int], keys: bytes) -> None:
        self._store = store
        self._rows = np.array(rows, np.int64)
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
        self._psi = _library()
        self._store = store
        self._rows: dict[bytes, int] = {}  # by key
        for row, name in enumerate(ids):
            key = hashlib.blake2s(str(name).encode(), digest_size=_KEY_BYTES).digest()
            if name == "" or key in self._rows:
                fault = "is empty" if name == "" else f"repeats id {self._rows[key] + 1:,}"
                raise DataError(f"id {row + 1:,} {fault}: every row needs an id of its own")
            self._rows[key] = row

    def __len__(self) -> int:
        return len(self._rows)

    def lead(self, channel: Channel, their_ids: int) -> Waiting[dict[str, Aligned]]:
        client = self._psi.client.CreateWithNewKey(True)
        keys = list(self._rows)
        request = client.CreateRequest([key.hex() for key in keys])
        channel.send(Header(phase="blind"), {_REQUEST: _pack(request)})
        answer = yield from channel.receive(Header(phase="answer"), [_SETUP, _RESPONSE], self._patience(their_ids))
        setup = _unpack(self._psi.ServerSetup(), answer[_SETUP])
        response = _unpack(self._psi.Response(), answer[_RESPONSE])
        is_common = np.zeros(len(keys), bool)
        with _blaming_the_peer():
            is_common[client.GetIntersection(setup, response)] = True
        common_keys = {}
        for split in SPLITS:
            common_keys[split] = b"".join(sorted(keys[row] for row in self._split_rows(split) if is_common[row]))
        channel.send(Header(phase="common"), {(split, ""): _as_tensor(common_keys[split]) for split in SPLITS})
        return {split: self._aligned(common_keys[split]) for split in SPLITS}

    def follow(self, channel: Channel, their_ids: int) -> Waiting[dict[str, Aligned]]:
        server = self._psi.server.CreateWithNewKey(True)
        patience = self._patience(their_ids)
        keys = [key.hex() for key in self._rows]
        # The raw set, unlike a Bloom filter, has no false positives, so their rate is 0.
        setup = server.CreateSetupMessage(0.0, min(their_ids, MOST_IDS), keys, self._psi.DataStructure.RAW)
        asked = yield from channel.receive(Header(phase="blind"), [_REQUEST], patience)
        request = _unpack(self._psi.Request(), asked[_REQUEST])
        with _blaming_the_peer():
            response = server.ProcessRequest(request)
        channel.send(Header(phase="answer"), {_SETUP: _pack(setup), _RESPONSE: _pack(response)})
        common_keys = yield from channel.receive(Header(phase="common"), [(split, "") for split in SPLITS], patience)
        return {split: self._aligned(common_keys[split, ""].numpy().tobytes()) for split in SPLITS}

    def _patience(self, their_ids: int) -> float:
        return SECONDS_PER_ID * (len(self) + min(their_ids, MOST_IDS))

    def _split_rows(self, name: str) -> list[int]:
        """As positions in the store. In a view these differ from the rows' numbers in the log."""
        if name not in self._store.splits:
            return []
        split = self._store.split(name)
        return np.searchsorted(_log_rows(self._store), _log_rows(split)).tolist()

    def _aligned(self, keys: bytes) -> Aligned:
        try:
            rows = [self._rows[keys[start : start + _KEY_BYTES]] for start in range(0, len(keys), _KEY_BYTES)]
        except KeyError:
            raise PeerError("the leader named an id that the follower does not have") from None
        return Aligned(self._store, rows, keys)


def _log_rows(store: Store) -> NDArray[np.int64]:
    starts = range(0, max(1, len(store)), _ROWS_AT_ONCE)
    return np.concatenate([store.plain()[start : start + _ROWS_AT_ONCE].row for start in starts])


def _as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def _pack(message: Any) -> Tensor:
    return _as_tensor(message.SerializeToString())


def _unpack(message: Any, data: Tensor) -> Any:
    with _blaming_the_peer():
        message.ParseFromString(data.numpy().tobytes())
    return message


@contextmanager
def _blaming_the_peer() -> Iterator[None]:
    try:
        yield
    except Exception:  # protobuf and the C++ library each have errors of their own
        raise PeerError("a malformed frame arrived: it is not a step of the set intersection") from None
