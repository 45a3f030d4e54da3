"""A position in a dataset as plain JSON: `{"format", "fingerprint", "contents", "epoch", "runs", "position"}`."""

import hashlib
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from ctrlab.errors import UsageError
from ctrlab.features.sharing import Position

FORMAT = 1


class State(NamedTuple):
    fingerprint: str
    epoch: int
    begun: list[str]  # may go on past the position, as reading runs ahead
    position: Position
    contents: str | None = None  # a digest of the files, which the states of release 0.1.0 lack

    def continues(self, beginning: "State") -> bool:
        """Whether it is of the same data and settings."""
        return self.fingerprint == beginning.fingerprint and self.contents in (None, beginning.contents)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "fingerprint": self.fingerprint,
            "contents": self.contents,
            "epoch": self.epoch,
            "runs": self.begun[: self.position.runs],
            "position": self.position._asdict(),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "State":
        try:
            if saved["format"] != FORMAT:
                raise UsageError(f"the state has format {saved['format']!r}, and this ctrlab reads format {FORMAT}")
            position = Position(*(saved["position"][field] for field in Position._fields))
            state = cls(saved["fingerprint"], saved["epoch"], list(saved["runs"]), position, saved.get("contents"))
            are_counts = all(type(number) is int and number >= 0 for number in (state.epoch, *position))
            if are_counts and position.runs == len(state.begun):
                return state
        except (KeyError, TypeError):
            pass
        raise UsageError("this is not a state of a feature dataset: pass what dump_io_state() returned, unchanged")


def fingerprint(settings: object) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]


class History:
    """The latest positions of a pass. A trainer may have read up to `ahead` batches that it has not trained on."""

    def __init__(self, start: State, save_interval: int, ahead: int) -> None:
        self.epoch = start.epoch
        self._start = start
        self._save_interval = save_interval
        self._recent = deque([start.position], maxlen=ahead + 1)
        self._saved = deque([start.position], maxlen=ahead + 2)

    def add(self, position: Position) -> None:
        self._recent.append(position)
        if self._save_interval and position.steps % self._save_interval == 0:
            self._saved.append(position)

    def end(self) -> None:
        self._saved.append(self._recent[-1])

    def after(self, batches: int) -> State:
        """That many batches into the pass."""
        return self._latest(self._recent, self._start.position.steps + batches)

    def saved_by(self, steps: int) -> State:
        """At the last multiple of the interval, or else at the pass's start or end."""
        return self._latest(self._saved, steps)

    def _latest(self, positions: deque[Position], steps: int) -> State:
        reached = [position for position in positions if position.steps <= steps]
        return self._start._replace(position=reached[-1])
