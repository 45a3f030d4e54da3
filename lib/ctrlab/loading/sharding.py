"""Who reads which rows: ranks, their DataLoader workers, and what those share."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.util.checks import whole_number


class Ranks:
    """This process's rank and the number of ranks: as given, or else the process group's, or else the environment's.

    Trainers start the group after the dataset is made, so what the environment said gives way to a group that appears.
    """

    _rank: int | None
    _world_size: int

    def __init__(self, rank: int | None = None, world_size: int | None = None) -> None:
        self._given = (rank, world_size)
        self._find()
        if world_size is not None and self._rank is None:
            raise self._unknown()

    @property
    def rank(self) -> int:
        self.settle()
        if self._rank is None:
            raise self._unknown()
        return self._rank

    @property
    def world_size(self) -> int:
        self.settle()
        return self._world_size

    def assign(self, rank: int | None = None, world_size: int | None = None) -> None:
        """For good, and unchecked, as a program that changes both does so one at a time."""
        self.settle()
        self._rank = self._rank if rank is None else rank
        self._world_size = self._world_size if world_size is None else world_size
        self._is_settled = True

    def settle(self) -> None:
        if not self._is_settled and (_has_group() or self._rank is None):
            self._find()

    def _find(self) -> None:
        rank, world_size = self._given
        self._is_settled = _has_group()
        if world_size is None:
            world_size = torch.distributed.get_world_size() if _has_group() else _variable("WORLD_SIZE", 1)
        self._world_size = whole_number("world_size", world_size, 1)
        if rank is None and self._world_size == 1:
            rank = 0
        if rank is None:
            rank = torch.distributed.get_rank() if _has_group() else _variable("RANK", None)
        self._rank = None if rank is None else whole_number("rank", rank, 0)
        if self._rank is not None and self._rank >= self._world_size:
            raise UsageError(f"rank must be below world_size, which is {world_size}, not {rank}")

    def _unknown(self) -> UsageError:
        return UsageError(f"world_size is {self._world_size} but the rank is unknown: pass rank, or set RANK")


def find_rank(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """The rank and the number of ranks, as they are now. For programs that divide rows of their own."""
    ranks = Ranks(rank, world_size)
    return ranks.rank, ranks.world_size


def _has_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _variable(name: str, default: int | None) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise UsageError(f"the environment variable {name} must be a whole number, not {text!r}")
    return int(text) if text else default


def in_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def find_worker() -> tuple[int, int]:
    """This DataLoader worker's number and how many there are; (0, 1) outside of one."""
    info = torch.utils.data.get_worker_info()
    return (0, 1) if info is None else (info.id, info.num_workers)


def resume_in_turn(lengths: Sequence[int], done: int, worker: int) -> tuple[int, int]:
    """Which share a DataLoader worker takes over, and how many of its batches were among the first `done`.

    A DataLoader takes a batch from each worker in turn, passing over those that have ended, and always begins with
    worker 0. So that worker takes the share whose turn was next. `lengths` are the shares' numbers of batches.
    """
    rounds = bisect_right(range(max(lengths) + 1), done, key=lambda n: sum(min(n, length) for length in lengths)) - 1
    taken = [min(rounds, length) for length in lengths]
    longer = [share for share, length in enumerate(lengths) if length > rounds]
    next_share = 0
    for share in longer[: done - sum(taken)]:
        taken[share] += 1
        next_share = share + 1
    share = (next_share + worker) % len(lengths)
    return share, taken[share]


class SharedIntegers:
    """Integers that a dataset and its copies in DataLoader workers all see, under fork and spawn.

    This is how `set_epoch` reaches persistent workers. Any other copy gets integers of its own: a pickle, a deep copy,
    and above all each of the ranks that one process starts.
    """

    def __init__(self, count: int) -> None:
        self.__setstate__({"_tensor": torch.zeros(count, dtype=torch.int64), "_owner": os.getpid()})

    def __getstate__(self) -> dict[str, Any]:
        self.leave_other_ranks()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._tensor: torch.Tensor = state["_tensor"].share_memory_()
        self._owner = state.get("_owner")
        _all_shared.add(self)

    @property
    def values(self) -> NDArray[np.int64]:
        self.leave_other_ranks()
        return self._tensor.numpy()

    def leave_other_ranks(self) -> None:
        if self._owner != os.getpid() and not in_worker():
            self._tensor = self._tensor.clone().share_memory_()
            self._owner = os.getpid()


def _before_fork() -> None:
    """A rank's workers must share with that rank, even if it has never looked at the integers."""
    for shared in list(_all_shared):
        shared.leave_other_ranks()


_all_shared: WeakSet[SharedIntegers] = WeakSet()
os.register_at_fork(before=_before_fork)
