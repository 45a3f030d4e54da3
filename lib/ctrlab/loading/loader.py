"""What every iterable dataset here does alike: it knows its rank and epoch, resumes, and keeps in step with a trainer.

A subclass says how to read a pass from a `Start`, and how long a pass is. The subclasses are `Batches`, the feature
datasets and the Criteo recipe.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ctrlab.errors import Error
from ctrlab.loading import advice, old_pickles, under_accelerate
from ctrlab.loading.callers import Caller, Prepared, find_caller
from ctrlab.loading.resuming import Cursor, Start, State
from ctrlab.loading.sharding import Ranks, find_worker, in_worker
from ctrlab.loading.under_accelerate import UnderAccelerate
from ctrlab.loading.under_lightning import UnderLightning
from ctrlab.util.checks import whole_number

_Item = TypeVar("_Item")


@dataclass
class Pass:
    """One pass over a dataset. Nothing is read until an item is asked for."""

    items: Generator[Any, None, None]
    state_after: Callable[[int], State]  # a number of items, at most `Caller.items_a_step` short of those taken


@dataclass
class _Progress:
    """Counts the items that were taken from a pass. Called, it gives the state after those that were also used."""

    state_after: Callable[[int], State]
    caller: Caller
    is_read_ahead: bool  # by Lightning
    taken: int = 0
    has_ended: bool = False

    def __call__(self) -> State:
        used = self.taken
        if self.caller.prepared and not in_worker():
            used = under_accelerate.items_used(self.taken, self.caller, self.caller.prepared)
        elif self.is_read_ahead and not self.has_ended and not in_worker():
            used = max(self.taken - 1, 0)
        return self.state_after(used)


class Loader(torch.utils.data.IterableDataset[_Item]):
    _has_length = True  # Lightning reads one batch ahead of a dataset that has none

    def __init__(self, ranks: Ranks, epoch: int = 0) -> None:
        self._ranks = ranks
        self._cursor = Cursor(epoch)
        self._lightning = UnderLightning(self._cursor)
        self._accelerate = UnderAccelerate(self._cursor)
        self._epoch_is_chosen = False  # by a `set_epoch` that no pass has followed yet
        self._worker_caller: Caller | None = None  # for a worker whose own stack cannot tell

    def _read(self, start: Start, caller: Caller) -> Pass:
        raise NotImplementedError

    def _count_steps(self, caller: Caller) -> int | None:
        """The batches that the caller gets in a whole pass of this rank, if that can be known."""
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
        self._set_epoch(whole_number("epoch", epoch, 0))

    def _set_epoch(self, epoch: int) -> None:
        caller = find_caller(self)
        if caller.prepared and caller.prepared.is_starting_pass:
            if caller.is_stateful:
                caller.data_loader.load_state_dict({})  # drops the iterator that `prepare` made, before any epoch
            self._follow_accelerate(caller, caller.prepared)
            return
        self._cursor.set_epoch(epoch)
        self._epoch_is_chosen = True
        self._lightning.note_chosen(epoch)
        self._accelerate.forget()

    def __iter__(self) -> Iterator[_Item]:
        caller = self._caller()
        if not in_worker():
            return self._begin_when_asked() if caller.fit else self._begin(caller)
        try:
            return self._begin(caller)
        except Error as error:  # raised here, it would end a persistent worker and not reach the training loop
            return _raising(error)

    def _begin_when_asked(self) -> Iterator[_Item]:
        """Lightning can make its iterator before it has restored a checkpoint."""
        yield from self._begin(self._caller())

    def _begin(self, caller: Caller) -> Iterator[_Item]:
        start = self._find_start(caller)
        reading = self._read(start, caller)
        progress = _Progress(reading.state_after, caller, is_read_ahead=bool(caller.fit) and not self._has_length)
        # A worker is asked for batches at once. Elsewhere a loaded state waits until one is, in `_deliver`.
        self._cursor.begin(progress, claim=in_worker() and not caller.is_throwaway)
        self._epoch_is_chosen = False
        if in_worker():
            self._worker_caller = caller.for_later_passes()
        return self._deliver(reading.items, progress, resumes=start.state is not None and not in_worker())

    def _find_start(self, caller: Caller) -> Start:
        if caller.prepared and not caller.is_throwaway and not in_worker():
            self._follow_accelerate(caller, caller.prepared)
        if caller.is_throwaway and caller.restores and in_worker():
            advice.warn("tqdm.auto makes the workers lose the loaded state", "Write `tqdm(iter(loader))`")
        if caller.fit:
            is_first_worker = find_worker()[0] == 0
            if is_first_worker and not (in_worker() and caller.hears_epochs):  # or else the parent has
                self._advise_under_lightning(caller)
            start = self._lightning.start(caller, caller.fit, self._count_steps(caller))
        else:
            start = self._cursor.start()
        under_accelerate.check_state(start.state or {}, caller)
        return start

    def _deliver(self, items: Generator[Any, None, None], progress: _Progress, resumes: bool) -> Iterator[_Item]:
        caller = progress.caller
        is_dispatched = caller.prepared is not None and caller.prepared.dispatches
        if resumes:
            self._cursor.begin(progress, claim=True)
        with closing(items):
            for item in items:
                if is_dispatched and not progress.taken and caller.divides_among > 1:
                    under_accelerate.require_tensors(item)
                progress.taken += 1
                yield item
        progress.has_ended = True
        if resumes and is_dispatched and not progress.taken:
            advice.warn(
                f"Nothing is left of epoch {self.epoch}, and Accelerate cannot take an empty pass, so this is the next",
                f"Resume such a state with `dataset.set_epoch({self.epoch + 1})`",
            )
            self._cursor.set_epoch(self.epoch + 1)
            yield from self._begin(caller)

    def _caller(self) -> Caller:
        if in_worker() and self._worker_caller:
            return self._worker_caller
        return find_caller(self)

    def _count_ranks(self, caller: Caller) -> int:
        """Those that divide the rows here. Where Accelerate divides them, they must not be divided twice."""
        return 1 if self._ranks.world_size == caller.divides_among else self._ranks.world_size

    def _rank(self, caller: Caller) -> int:
        return 0 if self._count_ranks(caller) == 1 else self._ranks.rank

    def _load(self, state: State) -> None:
        """For a state that the subclass has checked."""
        caller = self._caller()
        if caller.restores_ended_pass:
            self._cursor.rewind()
            if not self._epoch_is_chosen:
                self._cursor.set_epoch(state["epoch"] + 1 if caller.prepared else state["epoch"])
            return
        self._cursor.load(state)
        self._lightning.note_loaded(caller)
        if not caller.prepared:
            self._accelerate.forget()

    def _state(self, state_at: Callable[[Start], State]) -> State:
        """The position that the training loop has reached. `state_at` gives that of a pass that has not begun."""
        if self._accelerate.has_ended_epoch:
            return state_at(Start(self.epoch))
        return self._accelerate.marked(self._cursor.progress() or state_at(self._cursor.start()))

    def _follow_accelerate(self, caller: Caller, prepared: Prepared) -> None:
        if self._accelerate.begin_pass(prepared, self._epoch_is_chosen):
            self._advise(caller)

    def _caller_of_len(self) -> Caller:
        """Asking for the length is all that Lightning does to a dataset before it starts a DataLoader's workers."""
        caller = find_caller(self)
        if caller.fit and self._lightning.listen(caller, caller.fit, self._before_lightning_epoch):
            self._advise_under_lightning(caller)
        return caller

    def _before_lightning_epoch(self) -> None:
        caller = find_caller(self)
        if caller.fit:
            self._lightning.before_epoch(caller.fit, self._count_steps(caller))

    def _advise_under_lightning(self, caller: Caller) -> None:
        assert caller.fit
        self._lightning.advise(caller, caller.fit, self._count_steps(caller))
        self._advise(caller)

    def __getstate__(self) -> dict[str, Any]:
        self._ranks.settle()  # a spawned worker has no process group to ask
        caller = find_caller(self)
        return vars(self) | {"_worker_caller": caller.for_worker() if caller.workers else None}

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
