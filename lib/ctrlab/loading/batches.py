"""A source, an order and prefetching, put together as batches of tensors.

Batches are made in jobs of up to `JOB_ROWS` rows. One thread computes each job's row numbers, others take those rows
from the source into fresh arrays, and batches are slices of those. So a batch depends only on the settings, the epoch,
the rank and the step: threads and DataLoader workers never change one, and none is overwritten.
"""

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ctrlab import shuffle as orders
from ctrlab.errors import UsageError
from ctrlab.loading.devices import Placement, check_device
from ctrlab.loading.epochs import Leg, Noticeboard, Position
from ctrlab.loading.sharding import find_rank, find_worker, in_worker
from ctrlab.shuffle import Rows
from ctrlab.store import Batch
from ctrlab.util.checks import whole_number
from ctrlab.util.native import get, kernel, put
from ctrlab.util.threads import prefetched, thread_count

JOB_ROWS = 65_536  # enough to make the cost of handing a job to a thread small
MOST_THREADS = 4  # by default; more would only hold more jobs in memory, as one consumer cannot keep up with these
STATE_FORMAT = 1
_LARGEST = np.finfo(np.float32).max


class Source(Protocol):
    """`take` returns new arrays and is called from several threads.

    A source may also have a `fingerprint` for saved states, and `will_read(ranges)` to hear what the block order needs.
    """

    def __len__(self) -> int: ...

    def take(self, rows: Rows, /) -> Batch: ...


class Batches(torch.utils.data.IterableDataset[Batch]):
    """This rank's batches of an epoch. All ranks together get each row once, in the same number of steps.

    `shuffle` is None, "reservoir", "block" or "global"; `buffer_size` is the rows that the middle two mix.
    `dense` is "log", for sign(x) * log(1 + |x|) with 0 where missing, or "raw".
    `prefetch` is the jobs that each of `threads` threads works ahead; 0 uses no thread.
    `device` is "cpu", "pin" or "cuda".
    """

    def __init__(
        self,
        source: Source,
        batch_size: int = 4096,
        shuffle: str | None = "global",
        buffer_size: int = 100_000,
        seed: int = 0,
        dense: str = "log",
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        prefetch: int = 2,
        device: str | torch.device = "cpu",
        threads: int | None = None,
    ) -> None:
        if not (hasattr(source, "take") and hasattr(source, "__len__")):
            raise UsageError(f"Batches reads a ctrlab.Store or a ctrlab.TextLog, not a {type(source).__name__}")
        if dense not in ("log", "raw"):
            raise UsageError(f'dense must be "log" or "raw", not {dense!r}')
        self.source, self.shuffle, self.dense, self.drop_last = source, shuffle, dense, bool(drop_last)
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.buffer_size = whole_number("buffer_size", buffer_size, 1)
        self.seed = whole_number("seed", seed)
        self.prefetch = whole_number("prefetch", prefetch, 0)
        self.threads = None if threads is None else whole_number("threads", threads, 1)
        self.rank, self.world_size = find_rank(rank, world_size)
        self.device = check_device(device)
        orders.order(shuffle, 0)  # refuses an unknown one now, not at the first batch

        self._board = Noticeboard()
        self._delivered = Position(0, self.world_size)  # of this process's latest pass
        self._worker_resumes = False  # from `_delivered`, which a StatefulDataLoader has loaded into this worker
        self._epoch_is_asked_for = False  # by a `set_epoch` that no pass has followed yet
        self._just_loaded_an_end = False  # of an epoch, with no `set_epoch` or pass since
        self._steps = len(self._leg(self._delivered).steps)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._steps

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return (self._board.posted() or self._board).epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. A loaded position is kept if it lies in this epoch."""
        epoch = whole_number("epoch", epoch, 0)
        if epoch != self.epoch:
            self._board.post(None)
            self._board.in_workers = False
        if epoch != self._delivered.epoch:
            self._delivered = Position(epoch, self.world_size)
        self._board.epoch, self._epoch_is_asked_for, self._just_loaded_an_end = epoch, True, False

    def __iter__(self) -> Iterator[Batch]:
        worker, workers = find_worker()
        loaded = self._board.posted(worker)
        position = loaded or Position(self._board.epoch, self.world_size)
        # A StatefulDataLoader drops a finished epoch's iterator unused, and expects a whole epoch of the next one.
        if in_worker() or self._just_loaded_an_end:
            self._board.claim(worker, workers)
        position.step += worker
        if self._worker_resumes:
            position = self._delivered.on(self.world_size)
        self._delivered = position
        self._worker_resumes = self._epoch_is_asked_for = self._just_loaded_an_end = False
        self._board.in_workers = in_worker()
        return self._deliver(position, workers, loaded is not None)

    def _leg(self, position: Position) -> Leg:
        # Ranks that shared the block order's windows would each have to read all of them.
        return Leg(position, len(self.source), self.batch_size, self.drop_last, apart=self.shuffle == "block")

    def _deliver(self, position: Position, workers: int, was_loaded: bool) -> Generator[Batch, None, None]:
        if was_loaded:  # only now, as progress bars make an iterator that they never use
            self._board.claim(*find_worker())
        placement = Placement(self.device)
        threads = self.threads or max(1, min(MOST_THREADS, thread_count()) // workers)
        leg = self._leg(position)
        order = orders.order(self.shuffle, len(self.source), self.seed, position.epoch, self.buffer_size)
        runs = leg.steps.runs(
            range(position.step, len(leg.steps), workers), max(1, _job_rows(self.source) // self.batch_size)
        )
        announced: set[int] = set()

        def plan(run: range) -> tuple[Rows, int]:
            positions = leg.positions(run, self.rank)
            if isinstance(order, orders.Blocks):
                _announce(self.source, order, positions, announced)
            return order.take(positions), len(run)

        jobs = prefetched(plan, runs, 1, min(1, self.prefetch))  # one thread, as a reservoir goes in turn
        made = prefetched(partial(self._make, placement), jobs, threads, threads * self.prefetch)
        with closing(jobs), closing(made):
            for fields, count in made:
                for batch in cut(fields, count, placement):
                    position.step += workers
                    yield batch

    def _make(self, placement: Placement, job: tuple[Rows, int]) -> tuple[list[Any], int]:
        rows, count = job
        taken = self.source.take(rows)
        if self.dense == "log":
            taken = taken._replace(dense=np.require(taken.dense, np.float32, ["C", "W"]))
            _signed_log(taken.dense.reshape(-1))
        if self.device == "cpu":
            return list(taken), count
        return [None if field is None else placement.send(torch.from_numpy(field)) for field in taken], count

    def _settings(self) -> dict[str, Any]:
        return {
            "format": STATE_FORMAT,
            "data": getattr(self.source, "fingerprint", None),
            "rows": len(self.source),
            "batch_size": self.batch_size,
            "shuffle": self.shuffle,
            "buffer_size": self.buffer_size if self.shuffle in ("reservoir", "block") else None,
            "seed": self.seed,
            "dense": self.dense,
            "drop_last": self.drop_last,
            "worker": list(find_worker()) if in_worker() else None,
        }

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON that says which batches have been delivered. It is the same on every rank."""
        if self._board.in_workers and not in_worker():
            raise UsageError(
                "this process cannot know which batches its DataLoader's workers delivered: use num_workers=0, as "
                "Batches has threads of its own, or torchdata's StatefulDataLoader and that loader's state_dict()"
            )
        position = self._delivered
        legs = [[ranks, steps] for ranks, steps in (*position.earlier, (position.ranks, position.step))]
        return {**self._settings(), "epoch": position.epoch, "legs": legs}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass, and only that one, continue where the state was taken."""
        position = self._checked(state)
        if in_worker():
            if position.ranks != self.world_size:
                raise UsageError(
                    f"a DataLoader worker's state from {position.ranks} ranks cannot resume on {self.world_size}: "
                    "save and load with num_workers=0 to change the number of ranks"
                )
            self._delivered, self._worker_resumes = position, True
            return
        position = position.on(self.world_size)
        steps_left = len(self._leg(position).steps) - position.step
        if steps_left < 0:
            raise UsageError("the state is damaged: it has more steps than the epoch")
        self._board.post(position)
        self._delivered, self._board.in_workers, self._just_loaded_an_end = position, False, not steps_left
        # A StatefulDataLoader loads a finished epoch only as its pass begins, when the caller has asked for the next.
        if steps_left or not self._epoch_is_asked_for:
            self._board.epoch = position.epoch

    def _checked(self, state: Mapping[str, Any]) -> Position:
        if not isinstance(state, Mapping) or not {"format", "epoch", "legs"} <= state.keys():
            raise UsageError("this is not a state of Batches: pass what its state_dict() returned")
        for name, ours in self._settings().items():
            if state.get(name) != ours:
                raise UsageError(
                    f"the state is from other data or settings: its {name} is {state.get(name)!r}, not {ours!r}. "
                    "Make Batches as the state's job did, or start the epoch afresh"
                )
        try:
            *earlier, last = [(whole_number("ranks", r, 1), whole_number("steps", s, 0)) for r, s in state["legs"]]
            return Position(whole_number("epoch", state["epoch"], 0), *last, tuple(earlier))
        except (TypeError, ValueError) as error:
            raise UsageError(f"the state is damaged: {error}") from None


def _job_rows(source: Source) -> int:
    """Fewer of very wide rows, so that a job stays within about 16 MiB."""
    columns = len(getattr(source, "dense_names", ())) + len(getattr(source, "sparse_names", ()))
    return JOB_ROWS * 64 // max(64, columns)


def _announce(source: Source, order: orders.Blocks, positions: Rows, announced: set[int]) -> None:
    """Have the disk start on the windows of these positions and on the next, in long reads instead of page faults."""
    if not hasattr(source, "will_read") or len(order) // order.windows < orders.BLOCK_ROWS:
        return
    last = order.window_at(positions[-1])
    windows = {*map(order.window_at, positions[:: orders.BLOCK_ROWS]), last, min(last + 1, order.windows - 1)}
    for window in sorted(windows - announced):
        source.will_read(order.blocks(window))
    announced.clear()
    announced.update(windows)


def cut(fields: Iterable[Any], count: int, placement: Placement) -> Iterator[Batch]:
    """`count` equal batches out of whole arrays or placed tensors, made only as they are asked for."""
    columns: list[Iterable[Any]] = []
    for field in fields:
        if field is None:
            columns.append(itertools.repeat(None))
            continue
        shape = (count, len(field) // count, *field.shape[1:])
        if isinstance(field, np.ndarray):
            # Unlike a view, such a tensor is saved or sent to another process without the rest of its job.
            columns.append(map(torch.from_numpy, field.reshape(shape)))
        else:
            columns.append(placement.receive(field).view(shape).unbind())
    return map(partial(tuple.__new__, Batch), zip(*columns, strict=False))


@kernel
def _signed_log(values: NDArray[np.float32]) -> None:
    """sign(x) * log(1 + |x|) in place, to float32's precision. A library's logarithm would not be vectorised."""
    one, two = np.float32(1), np.float32(2)
    for i in range(len(values)):
        value = get(values, i)
        size = min(abs(value), _LARGEST) if value == value else np.float32(0)
        # 1 + size = 2 ** exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
        bits = np.float32(one + size).view(np.int32)
        exponent = np.int32(bits - 0x3F3504F3) >> 23
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        above_one = size if exponent == 0 else mantissa - one  # keeps the digits of a tiny value
        ratio = above_one / (two + above_one)
        square = ratio * ratio
        series = two + square * (np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(0.2987)))
        logarithm = np.float32(np.int32(exponent)) * np.float32(0.6931471805599453) + ratio * series
        put(values, i, -logarithm if value < 0 else logarithm)
