"""Who is asking a dataset for its batches: a DataLoader, torchdata, Accelerate, Lightning, or just a loop.

None of them tells an iterable dataset, yet each changes which rows it must give. Accelerate divides one process's
batches among all, and Lightning keeps the epoch and the step to itself. So the dataset looks up its call stack, once
for each pass. It imports none of those libraries.

A forked DataLoader worker inherits its parent's stack. A spawned one is sent the `Caller` with the dataset.
"""

import inspect
import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from torch.utils.data import DataLoader, IterableDataset

from ctrlab.loading.waiting import Timed

_DATA_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader")
_ACCELERATE = "accelerate.data_loader"
_LIGHTNING = ("lightning.", "pytorch_lightning.", "lightning_fabric.")
# Where Lightning itself uses a dataset. From any other of its modules, it is running one of the user's hooks.
_LIGHTNING_FETCHES = (".utilities.data", ".utilities.combined_loader", ".loops.fit_loop", ".loops.evaluation_loop")
_PROGRESS_BAR = "tqdm.asyncio"  # behind tqdm.auto


@dataclass(frozen=True)
class Fit:
    """Where Lightning's `Trainer.fit` stands, in batches of one rank. A checkpoint restores all of it."""

    epoch: int  # by Lightning's count
    before: int  # batches of earlier epochs
    done: int  # batches of this epoch, which is 0 unless it is being resumed
    limit: int | float  # limit_train_batches
    is_direct: bool  # each of Lightning's batches is one of the dataset's, with no other dataset around or beside it
    is_setting_up: bool  # a new loader


@dataclass(frozen=True)
class Prepared:
    """A DataLoader that has been through Accelerate's `prepare`."""

    processes: int
    dispatches: bool  # the first process reads for all; otherwise each reads everything and keeps its part
    splits_batches: bool
    is_reader: bool  # this process's batches are used
    is_starting_pass: bool
    loader: Any  # only in the process that trains


@dataclass(frozen=True)
class Caller:
    collates: int = 1  # items that a DataLoader joins into one batch
    drops_last: bool = False
    workers: int = 0
    is_persistent: bool = False
    is_stateful: bool = False  # torchdata's StatefulDataLoader
    hears_epochs: bool = False  # its sampler has a `set_epoch`
    is_throwaway: bool = False  # the iterator is made in passing, and the pass will come from another
    restores: bool = False  # a StatefulDataLoader is loading a state
    restores_ended_pass: bool = False  # and will drop that iterator unused
    restores_batches: int = 0  # in a state that has nothing of the dataset's own, taken without workers
    in_lightning: bool = False  # it is fetching, for training or for anything else
    fit: Fit | None = None
    prepared: Prepared | None = None
    data_loader: Any = None  # only in the process that trains

    @property
    def divides_among(self) -> int:
        """The processes among which Accelerate divides the batches."""
        return self.prepared.processes if self.prepared else 1

    @property
    def items_a_step(self) -> int:
        """Those that go into one step of this process or, under Accelerate, of all the processes."""
        if self.prepared and not self.prepared.splits_batches:
            return self.collates * self.prepared.processes
        return self.collates

    def for_worker(self) -> Self:
        """Without the live objects, which cannot be sent."""
        prepared = self.prepared and replace(self.prepared, loader=None)
        return replace(self, prepared=prepared, data_loader=None)

    def for_later_passes(self) -> Self:
        """Without what held only when a persistent worker was started."""
        return replace(self, is_throwaway=False, restores=False, restores_ended_pass=False, fit=None)


class _Call(NamedTuple):
    module: str
    function: str
    owner: Any


def find_caller(dataset: object) -> Caller:
    calls = _library_calls()
    prepared = _find_prepared(calls)
    trainer = _find_trainer(calls)
    in_lightning = trainer is not None and _lightning_is_fetching(calls)
    fit = _find_fit(calls, trainer, dataset) if in_lightning and trainer.training else None

    loaders = [call.owner for call in calls if call.module.startswith(_DATA_LOADERS)]
    if prepared:
        loaders.append(prepared.loader.base_dataloader)
    if fit:
        loaders.append(trainer.train_dataloader)
    loader = next((loader for loader in loaders if isinstance(loader, DataLoader)), None)
    # tqdm.auto makes an iterator along with its bar, and Accelerate makes one along with a stateful loader.
    constructing = [call.module for call in calls if call.function == "__init__"]
    is_throwaway = _PROGRESS_BAR in constructing or _ACCELERATE in constructing
    caller = Caller(is_throwaway=is_throwaway, in_lightning=in_lightning, fit=fit, prepared=prepared)
    if loader is None:
        return caller
    restored = getattr(loader, "next_iter_state", None) or {}
    return replace(
        caller,
        collates=loader.batch_size or 1,
        drops_last=loader.drop_last,
        workers=loader.num_workers,
        is_persistent=loader.persistent_workers,
        is_stateful=hasattr(loader, "state_dict"),
        hears_epochs=hasattr(loader.sampler, "set_epoch"),
        restores=bool(restored),
        restores_ended_pass=bool(restored.get("_iterator_finished")),
        restores_batches=0 if restored.get("dataset_state") else restored.get("_num_yielded", 0),
        data_loader=loader,
    )


def batches_trained() -> int:
    """By the Lightning trainer that is running this code, in any of its hooks, or else 0."""
    trainer = _find_trainer(_library_calls())
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed if trainer else 0


def _library_calls() -> list[_Call]:
    """Innermost first."""
    libraries = (*_DATA_LOADERS, *_LIGHTNING, _ACCELERATE, _PROGRESS_BAR)
    calls = []
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(libraries):
            calls.append(_Call(module, frame.f_code.co_name, frame.f_locals.get("self")))
        frame = frame.f_back
    return calls


def _find_prepared(calls: list[_Call]) -> Prepared | None:
    calls = [call for call in calls if call.module == _ACCELERATE and hasattr(call.owner, "base_dataloader")]
    if not calls or not isinstance(calls[0].owner.base_dataloader.dataset, IterableDataset):
        return None
    loader = calls[0].owner
    accelerate = sys.modules[_ACCELERATE]
    processes = accelerate.PartialState()
    dispatches = issubclass(type(loader), accelerate.DataLoaderDispatcher)
    return Prepared(
        processes=processes.num_processes,
        dispatches=dispatches,
        splits_batches=getattr(loader if dispatches else loader.dataset, "split_batches", False),
        is_reader=not dispatches or processes.process_index == 0,
        is_starting_pass=any(call.function == "__iter__" for call in calls),
        loader=loader,
    )


def _find_trainer(calls: list[_Call]) -> Any:
    return next((call.owner for call in calls if call.module.endswith(".trainer.trainer") and call.owner), None)


def _lightning_is_fetching(calls: list[_Call]) -> bool:
    innermost = next(call for call in calls if call.module.startswith(_LIGHTNING))
    return innermost.module.endswith(_LIGHTNING_FETCHES)


def _find_fit(calls: list[_Call], trainer: Any, dataset: object) -> Fit:
    loop = trainer.fit_loop
    batches = loop.epoch_loop.batch_progress
    epochs = loop.epoch_progress.current
    # Lightning asks for an iterator before it has tidied its counters, so they may still be those of the last epoch.
    # It does move on from a checkpoint that was saved within an epoch's last step, but not from one saved after it.
    is_within_step = batches.total.completed < batches.total.processed
    is_within_step = is_within_step or getattr(loop.epoch_loop, "restarted_on_train_batch_end", False)
    is_resuming = loop.restarting and not (batches.is_last_batch and is_within_step)
    done = batches.current.processed if is_resuming else 0
    was_begun = bool(done) or (epochs.started > epochs.processed and not batches.is_last_batch)
    epoch = epochs.started - 1 if was_begun else epochs.started

    fed = trainer.train_dataloader
    while isinstance(fed, DataLoader | Timed):
        fed = fed.loader if isinstance(fed, Timed) else fed.dataset
    is_setting_up = any(call.function == "setup_data" for call in calls)
    fit = Fit(epoch, batches.total.processed - done, done, trainer.limit_train_batches, fed is dataset, is_setting_up)
    if trainer.overfit_batches:  # the same batches every epoch, on purpose
        return replace(fit, epoch=0, before=0)
    return fit
