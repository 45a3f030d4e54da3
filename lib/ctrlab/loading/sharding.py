"""Who reads which rows: ranks, DataLoader workers, and the steps that they take together."""

import os
from collections.abc import Generator

import numpy as np
import torch
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.util.checks import whole_number


def find_rank(rank: int | None = None, world_size: int | None = None) -> tuple[int, int]:
    """What is not given comes from the process group, or else from RANK and WORLD_SIZE.

    Call this when a dataset is made: a spawned DataLoader worker has no process group.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank() if rank is None and world_size != 1 else rank
        world_size = torch.distributed.get_world_size() if world_size is None else world_size
    world_size = whole_number("world_size", _variable("WORLD_SIZE", 1) if world_size is None else world_size, 1)
    if rank is None:
        rank = 0 if world_size == 1 else _variable("RANK", None)
    if rank is None:
        raise UsageError(f"world_size is {world_size} but the rank is unknown: pass rank, or set RANK")
    if whole_number("rank", rank, 0) >= world_size:
        raise UsageError(f"rank must be below world_size, which is {world_size}, not {rank}")
    return int(rank), world_size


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


class SharedIntegers:
    """Integers that a dataset and its copies in DataLoader workers all see, under fork and spawn.

    This is how `set_epoch` reaches persistent workers. An ordinary pickle or deep copy gets integers of its own.
    """

    def __init__(self, count: int) -> None:
        self._tensor = torch.zeros(count, dtype=torch.int64).share_memory_()

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        self._tensor = state["_tensor"].share_memory_()

    @property
    def values(self) -> NDArray[np.int64]:
        return self._tensor.numpy()


class Steps:
    """Divides rows into the same number of batches on every rank, none empty, with no row repeated.

    All batches are full but those of the last step, which share what is left evenly. Where that would leave a rank
    without a row, the last two steps share. With `drop_last` those steps are left out. `len` is the number of steps.
    """

    def __init__(self, rows: int, batch_size: int, world_size: int = 1, drop_last: bool = False) -> None:
        self.batch_size, self.world_size = batch_size, world_size
        self._full, left = divmod(rows, batch_size * world_size)
        short = 0 if drop_last or not left else 1 if left >= world_size else 2
        if short == 2:
            if not self._full or batch_size == 1:
                raise UsageError(
                    f"{rows:,} rows in batches of at most {batch_size:,} cannot give each of {world_size} ranks the "
                    f"same number of steps: use fewer ranks, or drop_last=True to leave out {left:,} of the rows"
                )
            self._full, left = self._full - 1, left + batch_size * world_size
        batches = short * world_size
        self._short = ((left + np.arange(batches)[::-1]) // max(1, batches)).reshape(short, world_size)

    def __len__(self) -> int:
        return self._full + len(self._short)

    def sizes(self, step: int) -> NDArray[np.int64]:
        """The size of each rank's batch."""
        return np.full(self.world_size, self.batch_size) if step < self._full else self._short[step - self._full]

    def taken(self, steps: int) -> NDArray[np.int64]:
        """How many rows each rank has had after that many steps."""
        return min(steps, self._full) * self.batch_size + self._short[: max(0, steps - self._full)].sum(axis=0)

    def dealt(self, step: int, rank: int) -> tuple[int, int]:
        """Where a batch starts and stops, when consecutive batches go to the ranks in turn."""
        sizes = self.sizes(step)
        start = int(self.taken(step).sum() + sizes[:rank].sum())
        return start, start + int(sizes[rank])

    def runs(self, steps: range, most: int) -> Generator[range, None, None]:
        """`steps` in runs that grow to `most`, so the first is soon made. A rank's batches are of one size in a run."""
        full = steps[: len(range(steps.start, min(steps.stop, self._full), steps.step))]
        done = 0
        while run := full[done : done + min(most, max(1, most // 8, done))]:
            yield run
            done += len(run)
        yield from (range(step, step + 1) for step in steps[len(full) :])
