"""Who is asking a dataset for its batches: a DataLoader, torchdata, Accelerate, Lightning, or just a loop.

None of them tells an iterable dataset, yet each changes which rows it must give. Accelerate divides one process's
batches among all, and Lightning keeps the epoch and the step to itself. So the dataset looks up its call stack, once
for each pass. It imports none of those libraries.

A forked DataLoader worker inherits its parent's stack. A spawned one is sent the `Caller` with the dataset.
"""

import inspect
import sys
import threading
from dataclasses import dataclass, replace
from types import FrameType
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
class LoaderSettings:
    """Of the DataLoader around the dataset. The defaults say the same of having none."""

    collates: int = 1  # items that it joins into one batch
    drops_last: bool = False
    workers: int = 0
    is_persistent: bool = False
    is_stateful: bool = False  # torchdata's StatefulDataLoader
    hears_epochs: bool = False  # its sampler has a `set_epoch`


@dataclass(frozen=True)
class Restoring:
    """The state that a StatefulDataLoader is loading."""

    saved: dict[str, Any]

    @property
    def is_of_ended_pass(self) -> bool:
        """If so, the loader makes an iterator, drops it unused, and makes another."""
        return bool(self.saved.get("_iterator_finished"))

    @property
    def batches_without_state(self) -> int:
        """Those that it had delivered without workers, if it holds no state of the dataset's own."""
        if self.saved.get("dataset_state") or self.is_of_ended_pass:
            return 0
        return self.saved.get("_num_yielded", 0)

    def forget_running_out(self) -> None:
        """The loader remembers that its last batch was short, and would ask for nothing more."""
        if self.saved.get("fetcher_state"):
            self.saved["fetcher_state"]["fetcher_ended"] = False


@dataclass(frozen=True)
class Fit:
    """Where Lightning's `Trainer.fit` stands, in batches of one rank. A checkpoint restores all of it."""

    epoch: int  # by Lightning's count
    before: int  # batches of earlier epochs
    done: int  # batches of this epoch, which is 0 unless it is being resumed
    was_interrupted: bool  # in the middle of a step
    limit: int | float  # limit_train_batches
    reloads: bool  # it makes new loaders as it goes, which may differ in length
    is_setting_up: bool  # a new loader
    counts: Any  # its running totals of batches: `ready` for a step, and `processed` by one

    @property
    def trained(self) -> int:
        """The batches of all epochs so far."""
        return self.before + self.done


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
    loader: LoaderSettings
    data_loader: Any  # the DataLoader itself, only in the process that trains
    is_direct: bool  # the caller gets the dataset's own items, with nothing around or beside it to change their count
    is_throwaway: bool  # the iterator is made in passing, and the pass will come from another
    restoring: Restoring | None
    prepared: Prepared | None
    in_lightning: bool  # it is fetching, for training or for anything else
    fit: Fit | None  # it is fetching for training

    @property
    def divides_among(self) -> int:
        """The processes among which Accelerate divides the batches."""
        return self.prepared.processes if self.prepared else 1

    @property
    def items_a_step(self) -> int:
        """Those that go into one step of this process or, under Accelerate, of all the processes."""
        if self.prepared and not self.prepared.splits_batches:
            return self.loader.collates * self.prepared.processes
        return self.loader.collates

    def for_worker(self) -> Self:
        """Without the live loaders, which cannot be sent."""
        prepared = self.prepared and replace(self.prepared, loader=None)
        return replace(self, prepared=prepared, data_loader=None)

    def for_later_passes(self) -> Self:
        """Without what held only when a persistent worker was started."""
        return replace(self, is_throwaway=False, restoring=None, fit=None)


class _Call(NamedTuple):
    module: str
    function: str
    owner: Any


def find_caller(dataset: object, yields_own_items: bool = True) -> Caller:
    calls = _library_calls(inspect.currentframe())
    prepared = _find_prepared(calls)
    trainer = _find_trainer(calls)
    in_lightning = _lightning_is_fetching(calls)
    fit = _find_fit(calls, trainer) if in_lightning and trainer.training else None

    loaders = [call.owner for call in calls if call.module.startswith(_DATA_LOADERS)]
    if prepared:
        loaders.append(prepared.loader.base_dataloader)
    if fit:
        loaders.append(trainer.train_dataloader)
    loader = next((loader for loader in loaders if isinstance(loader, DataLoader)), None)
    fed = trainer.train_dataloader if fit else loader
    while isinstance(fed, DataLoader | Timed):
        fed = fed.loader if isinstance(fed, Timed) else fed.dataset

    saved = getattr(loader, "next_iter_state", None)
    # tqdm.auto makes an iterator along with its bar, and Accelerate makes one along with a stateful loader.
    constructing = [call.module for call in calls if call.function == "__init__"]
    return Caller(
        loader=LoaderSettings() if loader is None else _settings_of(loader),
        data_loader=loader,
        is_direct=fed is dataset and yields_own_items,
        is_throwaway=_PROGRESS_BAR in constructing or _ACCELERATE in constructing,
        restoring=Restoring(saved) if saved else None,
        prepared=prepared,
        in_lightning=in_lightning,
        fit=fit,
    )


def batches_trained() -> int | None:
    """By the Lightning trainer that is running this code, in any of its hooks, if one is."""
    trainer = _find_trainer(_library_calls(inspect.currentframe()))
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed if trainer else None


def is_saving_checkpoint() -> bool:
    """Whether Lightning is."""
    return any(call.function == "dump_checkpoint" for call in _library_calls(inspect.currentframe()))


def is_hidden_by_thread() -> bool:
    """Whether this is another thread than the one on which a trainer is waiting for a batch."""
    main = threading.main_thread()
    if threading.current_thread() is main:
        return False
    calls = _library_calls(sys._current_frames().get(main.ident or 0))
    return _lightning_is_fetching(calls) or any(call.module == _ACCELERATE for call in calls)


def _library_calls(frame: FrameType | None) -> list[_Call]:
    """Innermost first."""
    libraries = (*_DATA_LOADERS, *_LIGHTNING, _ACCELERATE, _PROGRESS_BAR)
    calls = []
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(libraries):
            calls.append(_Call(module, frame.f_code.co_name, frame.f_locals.get("self")))
        frame = frame.f_back
    return calls


def _settings_of(loader: DataLoader[Any]) -> LoaderSettings:
    return LoaderSettings(
        collates=loader.batch_size or 1,
        drops_last=loader.drop_last,
        workers=loader.num_workers,
        is_persistent=loader.persistent_workers,
        is_stateful=hasattr(loader, "state_dict"),
        hears_epochs=hasattr(loader.sampler, "set_epoch"),
    )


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
    if _find_trainer(calls) is None:
        return False
    innermost = next(call for call in calls if call.module.startswith(_LIGHTNING))
    return innermost.module.endswith(_LIGHTNING_FETCHES)


def _find_fit(calls: list[_Call], trainer: Any) -> Fit:
    loop = trainer.fit_loop
    batches = loop.epoch_loop.batch_progress
    epochs = loop.epoch_progress.current
    # Lightning asks for an iterator before it has tidied its counters, so they may still be those of the last epoch.
    # It does move on from a checkpoint that was saved within an epoch's last step, but not from one saved after it.
    is_within_step = batches.total.completed < batches.total.processed
    is_within_step = is_within_step or getattr(loop.epoch_loop, "restarted_on_train_batch_end", False)
    was_interrupted = batches.current.ready > batches.current.processed
    is_resuming = loop.restarting and not (batches.is_last_batch and is_within_step)
    done = batches.current.processed if is_resuming else 0
    was_begun = bool(done) or (epochs.started > epochs.processed and not batches.is_last_batch)
    fit = Fit(
        epoch=epochs.started - 1 if was_begun else epochs.started,
        before=batches.total.processed - done,
        done=done,
        was_interrupted=was_interrupted,
        limit=trainer.limit_train_batches,
        reloads=bool(trainer.reload_dataloaders_every_n_epochs),
        is_setting_up=any(call.function == "setup_data" for call in calls),
        counts=batches.total,
    )
    if trainer.overfit_batches:  # the same batches every epoch, on purpose
        return replace(fit, epoch=0, before=0)
    return fit
