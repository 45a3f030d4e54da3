"""Rows divided into the same number of batches on every rank, none empty, with no row repeated."""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import UsageError


class Steps:
    """A step is one batch on each rank, and `len` is the number of steps.

    All batches are full but those of the last step, which share what is left evenly. Where that would leave a rank
    without a row, the last two steps share. With `drop_last` those short steps are left out.
    """

    def __init__(self, rows: int, batch_size: int, world_size: int = 1, drop_last: bool = False) -> None:
        self.batch_size = batch_size
        self.world_size = world_size
        self._full_steps, left = divmod(rows, batch_size * world_size)
        if drop_last or not left:
            short_steps = 0
        elif left >= world_size:
            short_steps = 1
        elif self._full_steps and batch_size > 1:
            short_steps = 2
            self._full_steps -= 1
            left += batch_size * world_size
        else:
            raise UsageError(
                f"{rows:,} rows in batches of at most {batch_size:,} cannot give each of {world_size} ranks the "
                f"same number of steps: use fewer ranks, or drop_last=True to leave out {left:,} of the rows"
            )
        short_batches = short_steps * world_size
        sizes = (left + np.arange(short_batches)[::-1]) // max(1, short_batches)  # the larger ones first
        self._short_sizes = sizes.reshape(short_steps, world_size)

    def __len__(self) -> int:
        return self._full_steps + len(self._short_sizes)

    def sizes(self, step: int) -> NDArray[np.int64]:
        """The size of each rank's batch."""
        if step < self._full_steps:
            return np.full(self.world_size, self.batch_size)
        return self._short_sizes[step - self._full_steps]

    def taken(self, steps: int) -> NDArray[np.int64]:
        """How many rows each rank has had after that many steps."""
        full_steps = min(steps, self._full_steps)
        return full_steps * self.batch_size + self._short_sizes[: steps - full_steps].sum(axis=0)

    def dealt(self, step: int, rank: int) -> tuple[int, int]:
        """Where a batch starts and stops, when consecutive batches go to the ranks in turn."""
        sizes = self.sizes(step)
        start = int(self.taken(step).sum() + sizes[:rank].sum())
        return start, start + int(sizes[rank])

    def runs(self, steps: range, most: int) -> Generator[range, None, None]:
        """`steps` in runs that grow to `most`, so the first is soon made. A rank's batches are of one size in a run."""
        full = range(steps.start, min(steps.stop, self._full_steps), steps.step)
        shortest = max(1, most // 8)
        done = 0
        while done < len(full):
            length = min(most, max(shortest, done))
            yield full[done : done + length]
            done += length
        for step in steps[len(full) :]:
            yield range(step, step + 1)
