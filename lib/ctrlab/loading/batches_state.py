"""The state of `Batches` as plain JSON: its settings, the epoch, and a `[ranks, steps]` pair for each leg."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.loading.legs import EpochProgress
from ctrlab.loading.resuming import State
from ctrlab.util.checks import whole_number

FORMAT = 1
MOST_LEGS = 500
_WHOLE_LEGS = "legs_without_drop_last"


def to_json(progress: EpochProgress, settings: Mapping[str, Any]) -> State:
    legs = [*progress.earlier, (progress.ranks, progress.step)]
    state = {"format": FORMAT, **settings, "epoch": progress.epoch, "legs": [list(leg) for leg in legs]}
    if progress.legs_without_drop_last:
        state[_WHOLE_LEGS] = progress.legs_without_drop_last
    return state


def from_json(state: Mapping[str, Any], settings: Mapping[str, Any], ranks: int) -> EpochProgress:
    """Checked against the settings of a job that has that many ranks."""
    if not isinstance(state, Mapping) or not {"format", "epoch", "legs"} <= state.keys():
        raise UsageError("this is not a state of Batches: pass what its state_dict() returned")
    _require_same(state, {"format": FORMAT})
    progress = progress_in(state)
    # What is left may be too little for more ranks, and drop_last is the remedy for that.
    if settings["drop_last"] and state.get("drop_last") is False and progress.ranks != ranks:
        _require_same(state, {**settings, "drop_last": False})
        progress = progress.new_leg(ranks)
        return replace(progress, legs_without_drop_last=len(progress.earlier))
    _require_same(state, settings)
    return progress


def progress_in(state: Mapping[str, Any]) -> EpochProgress:
    try:
        legs = [(whole_number("ranks", ranks, 1), whole_number("steps", steps, 0)) for ranks, steps in state["legs"]]
        *earlier, (ranks, step) = legs
        epoch = whole_number("epoch", state["epoch"], 0)
        whole_legs = whole_number(_WHOLE_LEGS, state.get(_WHOLE_LEGS, 0), 0)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the state is damaged: {error}") from None
    if len(earlier) > MOST_LEGS:
        raise UsageError(f"the number of ranks can change at most {MOST_LEGS} times in one epoch")
    return EpochProgress(epoch, ranks, step, tuple(earlier), whole_legs)


def _require_same(state: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    for name, ours in settings.items():
        if state.get(name) != ours:
            raise UsageError(
                f"the state is from other data or settings: its {name} is {state.get(name)!r}, not {ours!r}. "
                "Make Batches as the state's job did, or start the epoch afresh"
            )
