"""What every iterable dataset here does alike: it knows its rank and epoch, resumes, and keeps in step with a trainer.

The subclasses are `Batches`, the feature datasets and the Criteo recipe. Each says how to read a pass from a `Start`,
and how long a pass is. A pass begins in three steps:

1. `callers` finds out who is asking.
2. The `Cursor` of `resuming` says where to start. `under_lightning` and `under_accelerate` move it with the trainer.
3. The subclass opens the pass, and the cursor follows its progress.
"""

import copy
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import torch

from ctrlab.errors import Error
from ctrlab.loading import advice, old_pickles, under_accelerate, under_lightning
from ctrlab.loading.callers import Caller, Fit, Prepared, find_caller, is_hidden_by_thread
from ctrlab.loading.resuming import Cursor, Start, State
from ctrlab.loading.sharding import Ranks, find_worker, in_worker
from ctrlab.loading.under_accelerate import UnderAccelerate
from ctrlab.loading.under_lightning import UnderLightning
from ctrlab.util.checks import whole_number
from ctrlab.util.sockets import make_room_for_sockets

_Item = TypeVar("_Item")


@dataclass
class Pass:
    """One pass over a dataset. Nothing is read until an item is asked for."""

    items: Generator[Any, None, None]
    state_after: Callable[[int], State]  # a number of items, at most two steps short of those taken


class _Progress:
    """Counts the items that were taken from a pass. Called, it gives the state after those that were also used."""

    def __init__(self, state_after: Callable[[int], State], caller: Caller) -> None:
        self.taken = 0
        self._state_after = state_after
        self._count_used: Callable[[int], int] = int  # all of them, unless a trainer here reads ahead
        if caller.prepared and not in_worker():
            self._count_used = partial(under_accelerate.items_used, caller, caller.prepared)
        elif caller.fit and caller.is_direct and not in_worker():
            self._count_used = under_lightning.item_counter(caller, caller.fit)

    def __call__(self) -> State:
        return self._state_after(self._count_used(self.taken))


class Loader(torch.utils.data.IterableDataset[_Item]):
    def __init__(self, ranks: Ranks, epoch: int = 0) -> None:
        self._ranks = ranks
        self._follow(Cursor(epoch))

    def _follow(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._lightning = UnderLightning(cursor)
        self._accelerate = UnderAccelerate(cursor)
        self._epoch_is_chosen = False  # by a `set_epoch` that no pass has followed yet
        self._worker_caller: Caller | None = None  # for a worker whose own stack cannot tell

    def _open_pass(self, start: Start, caller: Caller) -> Pass:
        raise NotImplementedError

    def _steps_under(self, caller: Caller) -> int | None:
        """The batches that the caller gets in a whole pass of this rank, if that can be known."""
        raise NotImplementedError

    def _is_spent(self, state: State, caller: Caller) -> bool:
        """Whether nothing is left of the epoch after a state that was taken without workers."""
        raise NotImplementedError

    def _advise(self, caller: Caller) -> None:
        """Warn of what would go wrong in the pass that a trainer is about to begin."""
        raise NotImplementedError

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._cursor.epoch + int(self._accelerate.has_ended_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. A loaded position is kept if it lies in this epoch."""
        self._choose_epoch(whole_number("epoch", epoch, 0))

    def _choose_epoch(self, epoch: int) -> None:
        caller = self._find_caller()
        if caller.prepared and caller.prepared.is_starting_pass and not in_worker():
            if caller.loader.is_stateful:
                caller.data_loader.load_state_dict({})  # drops the iterator that `prepare` made, before any epoch
            self._accelerate.hears_set_epoch = True
            self._begin_accelerate_pass(caller, caller.prepared)
            return
        self._lightning.choose(epoch)
        self._accelerate.forget()
        self._epoch_is_chosen = True

    def __iter__(self) -> Iterator[_Item]:
        caller = self._find_caller()
        if not in_worker():
            return self._begin_when_asked() if caller.fit else self._begin(caller)
        try:
            make_room_for_sockets()
            return self._begin(caller)
        except Error as error:  # raised here, it would end a persistent worker and not reach the training loop
            return _raising(error)

    def _begin_when_asked(self) -> Iterator[_Item]:
        """Lightning can make its iterator before it has restored a checkpoint."""
        yield from self._begin(self._find_caller())

    def _begin(self, caller: Caller) -> Iterator[_Item]:
        if self._lightning.is_aside(caller):
            return self._open_pass(Start(self._cursor.epoch), caller).items
        self._check_arrangement(caller)
        start = self._find_start(caller)
        reading = self._open_pass(start, caller)
        progress = _Progress(reading.state_after, caller)
        # A worker is asked for batches at once. Elsewhere a loaded state waits until one is, in `_deliver`.
        self._cursor.begin(progress, claim=in_worker() and not caller.is_throwaway)
        self._epoch_is_chosen = False
        if in_worker():
            self._worker_caller = caller.for_later_passes()
        return self._deliver(reading.items, caller, progress, resumes=start.state is not None and not in_worker())

    def _check_arrangement(self, caller: Caller) -> None:
        if not self._epoch_is_chosen and is_hidden_by_thread():
            advice.warn(
                "The dataset is read on another thread, so it cannot follow the trainer's epochs and ranks",
                "Give the trainer the dataset without that wrapper, as it has threads of its own",
            )
        if not in_worker() or find_worker()[0] > 0:
            return
        if caller.is_throwaway and caller.restoring:
            advice.warn("tqdm.auto makes the workers lose the loaded state", "Write `tqdm(iter(loader))`")
        is_first_pass = not caller.is_throwaway and self._cursor.progress() is None
        if caller.prepared and is_first_pass and not (self._accelerate.hears_set_epoch or self._epoch_is_chosen):
            advice.warn("Accelerate's epoch does not reach workers through a wrapper", under_accelerate.SET_EPOCH)

    def _find_start(self, caller: Caller) -> Start:
        if caller.prepared and not (self._accelerate.hears_set_epoch or caller.is_throwaway or in_worker()):
            self._begin_accelerate_pass(caller, caller.prepared)
        if caller.fit:
            parent_has_advised = in_worker() and caller.loader.hears_epochs
            if find_worker()[0] == 0 and not parent_has_advised:
                self._advise_under_lightning(caller, caller.fit)
            is_spent = self._holds_spent_state(caller)
            start = self._lightning.start(caller, caller.fit, self._steps_under(caller), is_spent)
        else:
            start = self._cursor.start()
        under_accelerate.check_state(start.state or {}, caller)
        return start

    def _deliver(
        self, items: Generator[Any, None, None], caller: Caller, progress: _Progress, resumes: bool
    ) -> Iterator[_Item]:
        if resumes:
            self._cursor.begin(progress, claim=True)
        is_divided = caller.prepared is not None and caller.prepared.dispatches and caller.divides_among > 1
        needs_tensors = is_divided and caller.is_direct
        with closing(items):
            for item in items:
                if needs_tensors and not progress.taken:
                    under_accelerate.require_tensors(item)
                progress.taken += 1
                yield item

    def _find_caller(self) -> Caller:
        if in_worker() and self._worker_caller:
            return self._worker_caller
        return find_caller(self, yields_own_items=type(self).__iter__ is Loader.__iter__)

    def _ranks_under(self, caller: Caller) -> int:
        """Those that divide the rows here. Where Accelerate divides them, they must not be divided twice."""
        return 1 if self._ranks.world_size == caller.divides_among else self._ranks.world_size

    def _rank_under(self, caller: Caller) -> int:
        return 0 if self._ranks_under(caller) == 1 else self._ranks.rank

    def _load_checked(self, state: State) -> None:
        caller = self._find_caller()
        if caller.restoring and caller.restoring.is_of_ended_pass:
            self._cursor.rewind()
            if not self._epoch_is_chosen:
                self._cursor.set_epoch(state["epoch"] + 1 if caller.prepared else state["epoch"])
            return
        self._cursor.load(state)
        self._lightning.note_loaded(caller)
        if not caller.prepared:
            self._accelerate.forget()

    def _state_reached(self, state_at: Callable[[Start], State]) -> State:
        """By the training loop. `state_at` gives that of a pass that has not begun."""
        if self._accelerate.has_ended_epoch:
            return state_at(Start(self._cursor.epoch + 1))
        return self._accelerate.marked(self._cursor.progress() or state_at(self._cursor.start()))

    def _holds_spent_state(self, caller: Caller) -> bool:
        state = self._cursor.start().state
        return state is not None and not caller.restoring and self._is_spent(state, caller)

    def _begin_accelerate_pass(self, caller: Caller, prepared: Prepared) -> None:
        self._accelerate.begin_pass(prepared, self._epoch_is_chosen, self._holds_spent_state(caller))
        self._advise(caller)

    def _caller_of_len(self) -> Caller:
        """Asking for the length is all that Lightning does to a dataset before it starts a DataLoader's workers."""
        caller = self._find_caller()
        if caller.fit and self._lightning.listen(caller, caller.fit, self._before_lightning_epoch):
            self._advise_under_lightning(caller, caller.fit)
        return caller

    def _before_lightning_epoch(self) -> None:
        caller = self._find_caller()
        if caller.fit:
            self._lightning.before_epoch(caller, caller.fit, self._steps_under(caller))

    def _advise_under_lightning(self, caller: Caller, fit: Fit) -> None:
        self._lightning.advise(caller, fit, self._steps_under(caller))
        self._advise(caller)

    def __copy__(self) -> Self:
        """It has its own rank and its own passes, and shares the epoch."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _ranks=copy.copy(self._ranks))
        other._follow(copy.copy(self._cursor))
        return other

    def __getstate__(self) -> dict[str, Any]:
        self._ranks.settle()  # a spawned worker has no process group to ask
        caller = self._find_caller()
        return vars(self) | {"_worker_caller": caller.for_worker() if caller.loader.workers else None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "_cursor" in attributes:
            vars(self).update(attributes)
            return
        old = old_pickles.upgrade(attributes)
        vars(self).update(old.settings)
        Loader.__init__(self, Ranks(old.rank, old.world_size), old.epoch)
        if old.state:
            self._cursor.load(old.state)


def _raising(error: Error) -> Iterator[Any]:
    yield from ()
    raise error


def rank_property(name: str) -> Any:
    """A loader's "rank" or "world_size" as an attribute, which each subclass has under its own names."""

    def read(loader: Loader[Any]) -> int:
        return getattr(loader._ranks, name)

    def assign(loader: Loader[Any], value: int) -> None:
        loader._ranks.assign(**{name: value})

    return property(read, assign)
