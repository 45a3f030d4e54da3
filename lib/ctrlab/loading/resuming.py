"""Where a dataset stands: its epoch, a loaded state, and how far the latest pass has come. Every loader has a `Cursor`.

    AT_START --load--> LOADED --begin--> READING, or READING_IN_WORKERS

A loaded state serves one pass. Another epoch leads back to AT_START from anywhere. A state is the loader's own JSON,
of which the cursor reads only the `epoch`.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.loading.sharding import SharedIntegers, find_worker, in_worker

State = dict[str, Any]
MOST_WORKERS = 1024
MOST_SHARED_BYTES = 16_384

# What the cursor shares with its copies in DataLoader workers, as places in one array of integers.
_EPOCH, _IN_WORKERS, _LOADS, _STATE_BYTES = range(4)
_UNCLAIMED = slice(4, 4 + MOST_WORKERS)  # a flag each, so that a worker that starts late still finds the loaded state
_STATE = slice(_UNCLAIMED.stop, _UNCLAIMED.stop + MOST_SHARED_BYTES // 8)


class Phase(Enum):
    AT_START = auto()
    LOADED = auto()
    READING = auto()  # or finished reading
    READING_IN_WORKERS = auto()


@dataclass(frozen=True)
class Start:
    """Where a pass begins: at a loaded state, or else after the batches that a trainer has had from this rank."""

    epoch: int
    state: State | None = None
    skipped: int = 0


class Cursor:
    def __init__(self, epoch: int = 0) -> None:
        self._shared = SharedIntegers(_STATE.stop)
        self._shared.values[_EPOCH] = epoch
        self._loaded = b""  # as JSON
        self._loads = 0  # differs from the shared count where another process has loaded a state since
        self._loaded_in_worker: State | None = None  # by a StatefulDataLoader, for this worker alone
        self._progress: Callable[[], State] | None = None

    @property
    def phase(self) -> Phase:
        worker, _ = find_worker()
        if self._loaded_in_worker or self._shared.values[_UNCLAIMED][worker]:
            return Phase.LOADED
        if self._shared.values[_IN_WORKERS] and not in_worker():
            return Phase.READING_IN_WORKERS
        return Phase.READING if self._progress else Phase.AT_START

    @property
    def epoch(self) -> int:
        return int(self._shared.values[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.rewind()
            self._shared.values[_EPOCH] = epoch

    def rewind(self) -> None:
        """To the start of the epoch."""
        self._loaded_in_worker = None
        self._progress = None
        if not in_worker():  # the other workers may yet need what is shared
            self._shared.values[_UNCLAIMED] = False
            self._shared.values[_IN_WORKERS] = False

    def load(self, state: State) -> None:
        self.rewind()
        self._shared.values[_EPOCH] = state["epoch"]
        if in_worker():
            self._loaded_in_worker = state
            return
        self._loaded = json.dumps(state).encode()
        self._loads += 1
        self._shared.values[_LOADS] = self._loads
        self._shared.values[_STATE_BYTES] = len(self._loaded)
        if len(self._loaded) <= MOST_SHARED_BYTES:
            self._shared_bytes()[:] = np.frombuffer(self._loaded, np.uint8)
        self._shared.values[_UNCLAIMED] = True

    def start(self) -> Start:
        """Of the next pass."""
        if self.phase != Phase.LOADED:
            return Start(self.epoch)
        state = self._loaded_in_worker or self._loaded_state()
        return Start(state["epoch"], state)

    def begin(self, progress: Callable[[], State], claim: bool) -> None:
        """`progress` gives the state of the new pass. With `claim`, a loaded state has served its turn."""
        self._progress = progress
        self._shared.values[_IN_WORKERS] = in_worker()
        if claim:
            worker, workers = find_worker()
            unclaimed = self._shared.values[_UNCLAIMED]
            unclaimed[worker] = False
            unclaimed[workers:] = False
            self._loaded_in_worker = None

    def progress(self) -> State | None:
        """The state of the pass that is being read, if one is."""
        if self.phase == Phase.READING_IN_WORKERS:
            raise UsageError(
                "this process cannot know which batches its DataLoader's workers delivered: use num_workers=0, as the "
                "dataset has threads of its own, or torchdata's StatefulDataLoader and that loader's state_dict()"
            )
        return self._progress() if self._progress and self.phase == Phase.READING else None

    def __getstate__(self) -> dict[str, Any]:
        """A pass cannot be copied, so a copy keeps the state that it has reached."""
        progress = None if self._progress is None else partial(State, self._progress())
        return vars(self) | {"_progress": progress}

    def _loaded_state(self) -> State:
        if self._loads == self._shared.values[_LOADS]:
            return json.loads(self._loaded)
        if self._shared.values[_STATE_BYTES] > MOST_SHARED_BYTES:
            raise UsageError("the state is too large to reach running workers: load it before the DataLoader is made")
        return json.loads(self._shared_bytes().tobytes())

    def _shared_bytes(self) -> NDArray[np.uint8]:
        return self._shared.values[_STATE].view(np.uint8)[: self._shared.values[_STATE_BYTES]]
