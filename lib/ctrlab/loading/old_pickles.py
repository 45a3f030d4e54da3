"""Datasets that release 0.1.0 pickled, each of which kept its rank, epoch and loaded position in its own way."""

from typing import Any, NamedTuple

from ctrlab.loading.resuming import State

_POSTED = 1026  # where a noticeboard's loaded position begins, after its epoch and flags
_OF_A_PASS = {"_delivered", "_saved", "_steps", "_worker_resumes", "_epoch_is_asked_for", "_just_loaded_an_end"}


class Noticeboard:
    """Only the name is needed, to unpickle its integers."""


class Position:
    """Likewise."""


class OldDataset(NamedTuple):
    settings: dict[str, Any]  # the attributes that still mean the same
    rank: int
    world_size: int
    epoch: int
    state: State | None


def upgrade(attributes: dict[str, Any]) -> OldDataset:
    settings = {name: value for name, value in attributes.items() if name not in _OF_A_PASS}
    if "_shared" in settings:  # a feature dataset
        epoch = int(settings.pop("_shared").values[0])
        loaded = settings.pop("_loaded")
        state = loaded.to_json() if loaded and loaded.epoch == epoch else None
        return OldDataset(settings, settings.pop("worker_idx"), settings.pop("worker_num"), epoch, state)
    rank = settings.pop("rank")
    world_size = settings.pop("world_size")
    if "_epoch" in settings:  # the recipe
        return OldDataset(settings, rank, world_size, int(settings.pop("_epoch").values[0]), None)
    board = settings.pop("_board")._shared.values.tolist()
    epoch, _, is_loaded = board[:3]
    if not is_loaded:
        return OldDataset(settings, rank, world_size, epoch, None)
    epoch, ranks, step, count = board[_POSTED : _POSTED + 4]
    numbers = board[_POSTED + 4 : _POSTED + 4 + count]
    legs = [numbers[at : at + 2] for at in range(0, count, 2)]
    return OldDataset(settings, rank, world_size, epoch, {"epoch": epoch, "legs": [*legs, [ranks, step]]})
