"""A source, an order and prefetching, put together as batches of tensors.

Batches are made in jobs of up to `JOB_ROWS` rows. One thread computes each job's row numbers, others take those rows
from the source into fresh arrays, and batches are slices of those. So a batch depends only on the settings, the epoch,
the rank and the step: threads and DataLoader workers never change one, and none is overwritten.

This loader needs any row by its number. The feature datasets are a second one, for files that decode only in order.
"""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from ctrlab import shuffle as orders
from ctrlab.errors import UsageError
from ctrlab.loading import advice, batches_state
from ctrlab.loading.callers import Caller
from ctrlab.loading.cutting import cut, stage
from ctrlab.loading.dense import signed_log
from ctrlab.loading.devices import Placement, check_device
from ctrlab.loading.legs import EpochProgress, Leg
from ctrlab.loading.loader import Loader, Pass, rank_property
from ctrlab.loading.resuming import Start, State
from ctrlab.loading.sharding import Ranks, find_worker, in_worker
from ctrlab.loading.under_accelerate import advise_on_division
from ctrlab.shuffle import RowNumbers
from ctrlab.store import Batch, EventBatch
from ctrlab.util.checks import whole_number
from ctrlab.util.showing import Shown, Summary
from ctrlab.util.threads import prefetched, thread_count

JOB_ROWS = 65_536  # enough to make the cost of handing a job to a thread small
MOST_THREADS = 4  # by default; more would only hold more jobs in memory, as one consumer cannot keep up with these


class Source(Protocol):
    """`take` returns new arrays and is called from several threads.

    A source may also have a `fingerprint` for saved states, and `will_read(ranges)` to hear what the block order needs.
    """

    def __len__(self) -> int: ...

    def take(self, rows: RowNumbers, /) -> Batch | EventBatch: ...


class _Job(NamedTuple):
    rows: RowNumbers
    batches: int


class Batches(Shown, Loader[Any]):
    """This rank's batches of an epoch. All ranks together get each row once, in the same number of steps.

    A batch is of the kind that the source gives, a `Batch` or an `EventBatch`, with tensors for its arrays.
    `shuffle` is None, "reservoir", "block" or "global"; `buffer_size` is the rows that the middle two mix.
    `dense` is "log", for sign(x) * log(1 + |x|) with 0 where missing, or "raw".
    `prefetch` is the jobs that each of `threads` threads works ahead; 0 uses no thread.
    `device` is "cpu", "pin" or "cuda".
    """

    rank = rank_property("rank")
    world_size = rank_property("world_size")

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
        if isinstance(batch_size, bool):  # as in Batches(store, True), which would give batches of one row
            raise UsageError(f"batch_size must be a whole number, not {batch_size}")
        super().__init__(Ranks(rank, world_size))
        self.source = source
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.shuffle = orders.check_kind(shuffle)
        self.buffer_size = whole_number("buffer_size", buffer_size, 1)
        self.seed = whole_number("seed", seed)
        self.dense = dense
        self.drop_last = bool(drop_last)
        self.prefetch = whole_number("prefetch", prefetch, 0)
        self.device = check_device(device)
        self.threads = None if threads is None else whole_number("threads", threads, 1)
        self._leg(EpochProgress(0, self.world_size))  # refuses too few rows for the ranks now, not at the first batch

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return self._length_under(self._caller_of_len())

    def _summary(self) -> Summary:
        """Without the number of steps, which would have to find the rank."""
        facts = {
            "source": type(self.source).__name__,
            "rows": len(self.source),
            "batch_size": self.batch_size,
            "shuffle": self.shuffle,
            "dense": self.dense,
            "device": self.device,
            "epoch": self.epoch,
        }
        return Summary(facts)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON that says which batches have been delivered. It is the same on every rank."""
        return self._state_reached(lambda start: self._to_json(self._progress_at(start, self._find_caller())))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass, and only that one, continue where the state was taken."""
        caller = self._find_caller()
        ranks = self._ranks_under(caller)
        progress = batches_state.from_json(state, self._settings(), ranks)
        if progress.step > len(self._leg(progress).steps) and not in_worker():  # a worker steps past the end
            raise UsageError("the state is damaged: it has more steps than the epoch")
        if progress.ranks != ranks and in_worker():
            raise UsageError(
                f"a DataLoader worker's state from {progress.ranks} ranks cannot resume on {ranks}: "
                "save and load with num_workers=0 to change the number of ranks"
            )
        if progress.ranks != ranks and caller.fit:
            advice.warn(
                f"The checkpoint is from {progress.ranks} ranks, and on {ranks} Lightning may end this epoch early",
                "Change the ranks from a checkpoint that was saved after an epoch, as ModelCheckpoint() saves them",
            )
        self._leg(progress.on(ranks))  # refuses too few rows for the ranks
        checked = {**state, **self._to_json(progress)}
        # torchdata's nodes load an ended epoch only as their pass begins, when the caller has asked for the next.
        is_past = self._epoch_is_chosen and self._cursor.epoch > progress.epoch
        if is_past and not in_worker() and self._is_spent(checked, caller):
            self._cursor.rewind()
        else:
            self._load_checked(checked)

    def _open_pass(self, start: Start, caller: Caller) -> Pass:
        worker, workers = find_worker()
        first = self._progress_at(start, caller)
        is_own_state = start.state is not None and start.state.get("worker") is not None
        if not is_own_state:  # workers take the steps in turn
            first = replace(first, step=first.step + worker)
        settings = self._settings()

        def state_after(batches: int) -> State:
            return batches_state.to_json(replace(first, step=first.step + batches * workers), settings)

        return Pass(self._make_batches(first, self._rank_under(caller), workers), state_after)

    def _length_under(self, caller: Caller) -> int:
        return len(self._leg(EpochProgress(0, self._ranks_under(caller))).steps)

    def _steps_under(self, caller: Caller) -> int | None:
        return self._length_under(caller) if caller.loader.collates == 1 else None

    def _is_spent(self, state: State, caller: Caller) -> bool:
        progress = batches_state.progress_in(state)
        return progress.step >= len(self._leg(progress).steps)

    def _advise(self, caller: Caller) -> None:
        if caller.prepared and caller.divides_among > 1:
            progress = self._progress_at(self._cursor.start(), caller)
            steps = self._leg(progress).steps
            rows_left = steps.taken(len(steps))[0] - steps.taken(progress.step)[0]
            advise_on_division(caller, caller.prepared, int(rows_left), self.batch_size)

    def _progress_at(self, start: Start, caller: Caller) -> EpochProgress:
        ranks = self._ranks_under(caller)
        if start.state is None:
            return EpochProgress(start.epoch, ranks, start.skipped)
        return batches_state.progress_in(start.state).on(ranks)

    def _leg(self, progress: EpochProgress) -> Leg:
        # Ranks that shared the block order's windows would each have to read all of them.
        return Leg(progress, len(self.source), self.batch_size, self.drop_last, apart=self.shuffle == "block")

    def _make_batches(self, first: EpochProgress, rank: int, workers: int) -> Generator[Any, None, None]:
        placement = Placement(self.device)
        threads = self.threads or max(1, min(MOST_THREADS, thread_count()) // workers)
        leg = self._leg(first)
        order = orders.order(self.shuffle, len(self.source), self.seed, first.epoch, self.buffer_size)
        batches_a_job = max(1, _job_rows(self.source) // self.batch_size)
        runs = leg.steps.runs(range(first.step, len(leg.steps), workers), batches_a_job)
        announced: set[int] = set()

        def plan(run: range) -> _Job:
            positions = leg.positions(run, rank)
            if isinstance(order, orders.Blocks):
                _announce(self.source, order, positions, announced)
            return _Job(order.take(positions), len(run))

        jobs = prefetched(plan, runs, 1, min(1, self.prefetch))  # one thread, as a reservoir goes in turn
        made = prefetched(partial(self._make, placement), jobs, threads, threads * self.prefetch)
        with closing(jobs), closing(made):
            for fields, count in made:
                yield from cut(fields, count, placement)

    def _make(self, placement: Placement, job: _Job) -> tuple[list[Any], int]:
        taken = self.source.take(job.rows)
        if self.dense == "log":
            taken = taken._replace(dense=np.require(taken.dense, np.float32, ["C", "W"]))
            signed_log(taken.dense.reshape(-1))
        return stage(taken, job.batches, placement), job.batches

    def _to_json(self, progress: EpochProgress) -> State:
        return batches_state.to_json(progress, self._settings())

    def _settings(self) -> dict[str, Any]:
        """Those that a state must agree with."""
        return {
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


def _job_rows(source: Source) -> int:
    """Fewer of very wide rows, or of those with long lists, so that a job stays within about 16 MiB."""
    columns = len(getattr(source, "dense_names", ())) + len(getattr(source, "sparse_names", ()))
    return JOB_ROWS * 64 // max(64, columns + getattr(source, "_mean_items", 0))


def _announce(source: Source, order: orders.Blocks, positions: RowNumbers, announced: set[int]) -> None:
    """Have the disk start on the windows of these positions and on the next, in long reads instead of page faults."""
    if not hasattr(source, "will_read") or len(order) // order.windows < orders.BLOCK_ROWS:
        return
    last = order.window_at(positions[-1])
    following = min(last + 1, order.windows - 1)
    windows = {*map(order.window_at, positions[:: orders.BLOCK_ROWS]), last, following}
    for window in sorted(windows - announced):
        source.will_read(order.blocks(window))
    announced.clear()
    announced.update(windows)
