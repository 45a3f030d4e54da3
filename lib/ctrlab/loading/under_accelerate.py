"""Following a DataLoader that has been through Accelerate's `prepare`.

Accelerate divides the batches among its processes itself, and reads one step ahead of the training loop. It calls
`set_epoch` with its own count of passes, which starts from 0 in a resumed job too. So that number is ignored, and each
pass after the first begins the next epoch.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from ctrlab.errors import UsageError
from ctrlab.loading import advice
from ctrlab.loading.callers import Caller, Prepared, find_caller
from ctrlab.loading.resuming import Cursor, State
from ctrlab.loading.sharding import in_worker

SET_EPOCH = "Call `dataset.set_epoch(epoch)` before each pass"
_UNREAD = "unread"  # a key in the state of a process that is fed from another, and so knows no position


class _Begun(NamedTuple):
    """The latest pass."""

    loader: Callable[[], Any]  # gives None once it is gone
    passes_before: int  # that the loader had finished
    is_reader: bool


class UnderAccelerate:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._latest: _Begun | None = None  # unless the user has chosen a position since
        self.hears_set_epoch = False  # it does not through a wrapper that has none

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    @property
    def has_ended_epoch(self) -> bool:
        if self._latest is None or in_worker():
            return False
        loader = self._latest.loader()
        return loader is not None and loader.iteration > self._latest.passes_before

    def forget(self) -> None:
        self._latest = None

    def begin_pass(self, prepared: Prepared, knows_epoch: bool, is_spent: bool) -> None:
        """`is_spent` says that nothing is left after the loaded state."""
        epoch = self._cursor.epoch
        if prepared.loader.skip_batches and self._cursor.start().state:
            advice.warn("The loaded state has skipped those batches already", "Leave out skip_first_batches")
        elif prepared.loader.skip_batches and not knows_epoch and self._latest is None:
            advice.warn("Accelerate resumes by skipping batches, but does not say of which epoch", SET_EPOCH)
        if is_spent and prepared.dispatches:
            advice.warn(
                f"Nothing is left of epoch {epoch}, and Accelerate cannot take an empty pass, so this is the next",
                f"Resume such a state with `dataset.set_epoch({epoch + 1})`",
            )
            self._cursor.set_epoch(epoch + 1)
        elif self._latest is not None:
            self._cursor.set_epoch(epoch + 1)
        # The loader holds this dataset. Left to the garbage collector, its workers would take seconds each to stop.
        loader = weakref.ref(prepared.loader) if prepared.loader.num_workers else lambda: prepared.loader
        self._latest = _Begun(loader, prepared.loader.iteration, prepared.is_reader)

    def marked(self, state: State) -> State:
        if self._latest and not self._latest.is_reader:
            return state | {_UNREAD: True}
        return state


def check_state(state: State, caller: Caller) -> None:
    if state.get(_UNREAD) and (caller.prepared is None or caller.prepared.is_reader):
        raise UsageError(
            "the state was taken on a process that Accelerate fed from another, so it holds no position: "
            "load the state of the main process"
        )


def items_used(caller: Caller, prepared: Prepared, taken: int) -> int:
    """Of those that Accelerate has taken, the items that the training loop has had."""
    if prepared.loader.end_of_dataloader:
        return taken
    is_own_snapshot = find_caller(None).prepared is not None  # which it takes just before it reads ahead
    behind = 0 if is_own_snapshot else 1
    return max(taken - behind, 0) // caller.items_a_step * caller.items_a_step


def require_tensors(item: object) -> None:
    for leaf in tree_leaves(item):
        if not isinstance(leaf, torch.Tensor):
            raise UsageError(
                f"Accelerate can divide only tensors, not {type(leaf).__name__}. {advice.WITHOUT_PREPARE}."
            )


def advise_on_division(caller: Caller, prepared: Prepared, rows: int | None, item_rows: int) -> None:
    """`rows` are those of the coming pass, if they can be counted, and `item_rows` those in each of its items."""
    processes = prepared.processes
    batch_size = item_rows * caller.loader.collates
    problem = None
    multiple = processes if prepared.dispatches else caller.items_a_step  # to which it pads the last step
    if not prepared.dispatches and item_rows > 1:
        problem = "With dispatch_batches=False, Accelerate needs single rows, and this dataset gives batches"
    elif prepared.dispatches and caller.loader.is_stateful:
        problem = "Accelerate saves every process's loader to one file, though only the first has read anything"
    elif prepared.splits_batches and batch_size % processes:
        problem = f"Accelerate loses rows when it splits batches of {batch_size} among {processes} processes"
    elif not caller.loader.drops_last and (rows is None or rows % multiple):
        repeated = f"up to {multiple - 1}" if rows is None else -rows % multiple
        problem = f"Accelerate will repeat {repeated} of the rows, to even out its last step"
    if problem:
        advice.warn(problem, advice.WITHOUT_PREPARE)
