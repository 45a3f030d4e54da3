"""Following Lightning's `Trainer.fit`, whose own count of batches gives the epoch and the place in it.

That count is in every checkpoint and is the same on every rank. So a job resumes exactly even behind a plain
DataLoader, which saves no state.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ctrlab.loading import advice
from ctrlab.loading.callers import Caller, Fit, batches_trained, is_saving_checkpoint
from ctrlab.loading.resuming import Cursor, Start
from ctrlab.loading.sharding import find_worker, in_worker

_ITSELF = "Give Lightning the dataset itself, `trainer.fit(model, dataset)`, or a StatefulDataLoader around it"


class UnderLightning:
    """`steps` is always the number of batches in a whole pass of this rank, or None if that cannot be known."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._first_epoch = cursor.epoch  # as the user left it before `fit`
        self._choice: tuple[int, int] | None = None  # the trainer's count of batches, and what a hook set then
        self._unsaved_plan: tuple[int, int] | None = None  # the same for the epoch that a resumed job would take
        self._holds_checkpoint = False  # the loaded state is Lightning's, not the user's
        self._is_training = False
        self._workers_started_at: int | None = None  # the trainer's count then, until their first epoch has begun

    def choose(self, epoch: int) -> None:
        """The user's `set_epoch`: before `fit` it numbers the first epoch, and in a hook the next one."""
        trained = batches_trained()
        if not (self._holds_checkpoint and trained is not None):
            self._cursor.set_epoch(epoch)
        if trained is None:
            self._first_epoch = epoch
            self._choice = None
        else:
            self._choice = (trained, epoch)
            self._check_choice()

    def note_loaded(self, caller: Caller) -> None:
        self._holds_checkpoint = caller.fit is not None
        if not in_worker() and batches_trained() is None:
            self._first_epoch = self._cursor.epoch
        if caller.fit and caller.restoring:
            caller.restoring.forget_running_out()

    def is_aside(self, caller: Caller) -> bool:
        """Whether a pass is a hook's or a validation's, over the very dataset that Lightning trains on."""
        is_followed = self._is_training or self._holds_checkpoint
        return is_followed and not caller.fit and not in_worker() and batches_trained() is not None

    def start(self, caller: Caller, fit: Fit, steps: int | None, is_spent: bool) -> Start:
        """`is_spent` says that nothing is left after the loaded state."""
        if not fit.done and (self._holds_checkpoint or is_spent):  # Lightning goes on with the next epoch
            if not self._holds_checkpoint and not fit.before:
                self._first_epoch += 1
            self._cursor.rewind()
            start = Start(self._cursor.epoch)
        else:
            start = self._cursor.start()
        self._holds_checkpoint = False
        self._is_training = True
        if start.state:
            return start
        if steps and fit.done > steps:  # it can miss the end of an epoch whose length it does not know
            fit = replace(fit, before=fit.before + steps, done=fit.done - steps)
        epoch = self._epoch(caller, fit, steps)
        if not in_worker():
            self._cursor.set_epoch(epoch)
        if caller.is_direct and steps is not None and not caller.restoring:  # or else torchdata is replaying batches
            return Start(epoch, skipped=fit.done)
        return Start(epoch)

    def listen(self, caller: Caller, fit: Fit, before_epoch: Callable[[], None]) -> bool:
        """Have Lightning call back before each epoch of a DataLoader with workers. Returns whether that is news."""
        if not caller.loader.workers or not fit.is_setting_up or self._workers_started_at == fit.trained:
            return False
        caller.data_loader.sampler.set_epoch = _SamplerHook(before_epoch)
        self._workers_started_at = fit.trained
        return True

    def before_epoch(self, caller: Caller, fit: Fit, steps: int | None) -> None:
        if self._workers_started_at is None:
            # Persistent workers have only a copy of the trainer, as it was when they started.
            self._cursor.set_epoch(self._epoch(caller, fit, steps))
        elif self._workers_started_at != fit.trained:
            advice.warn(
                "Lightning started the workers before it restored the checkpoint, as it does for "
                "estimated_stepping_batches, so they are reading the first epoch again",
                advice.WITHOUT_WORKERS,
            )
        self._workers_started_at = None

    def advise(self, caller: Caller, fit: Fit, steps: int | None) -> None:
        if fit.done and not caller.loader.is_stateful and not self._cursor.start().state:
            if steps is None or not caller.is_direct:
                advice.warn("The dataset cannot tell where Lightning stopped, so this epoch begins afresh", _ITSELF)
            elif self._first_epoch:
                advice.warn("This epoch resumes rightly only if the first job called the same set_epoch", _ITSELF)
        if fit.was_interrupted and caller.loader.is_stateful and caller.loader.workers:
            advice.warn("The workers' state counts the interrupted batch, so it is lost", advice.WITHOUT_WORKERS)
        if caller.loader.is_persistent and not caller.loader.hears_epochs and in_worker():
            advice.warn(
                "Lightning's epoch does not reach persistent workers through a wrapper, so one order would repeat",
                "Use persistent_workers=False",
            )

    def _epoch(self, caller: Caller, fit: Fit, steps: int | None) -> int:
        planned = self._first_epoch + _count_epochs(caller, fit, steps)
        is_bare = caller.data_loader is None and not caller.loader.workers
        saves_state = is_bare or caller.loader.is_stateful
        self._unsaved_plan = None if saves_state else (fit.before, planned)
        if self._choice and self._choice[0] == fit.before:
            self._check_choice()
            return self._choice[1]
        return planned

    def _check_choice(self) -> None:
        if self._choice is None or self._unsaved_plan is None or find_worker()[0] > 0:
            return
        if self._choice[0] == self._unsaved_plan[0] and self._choice != self._unsaved_plan:
            advice.warn(
                "A plain DataLoader saves nothing of the order that a hook's set_epoch chose, so a checkpoint from "
                "within this epoch would resume with the wrong rows",
                "Leave out set_epoch, as the dataset follows Lightning's epochs itself",
            )


def _count_epochs(caller: Caller, fit: Fit, steps: int | None) -> int:
    """Lightning's own number also rises at each stop at max_steps, though the next job goes on in the same epoch."""
    if not steps or not caller.is_direct or fit.reloads:
        return fit.epoch
    limited = min(steps, fit.limit) if isinstance(fit.limit, int) else int(steps * fit.limit)
    epochs, odd_batches = divmod(fit.before, max(1, limited))
    return fit.epoch if odd_batches else epochs


def item_counter(caller: Caller, fit: Fit) -> Callable[[int], int]:
    """For a pass that begins now: of the items that Lightning has taken, those that the training loop has had."""
    ready = fit.counts.ready
    processed = fit.counts.processed

    def used(taken: int) -> int:
        # A job that resumes from a checkpoint does an unfinished step again.
        steps = fit.counts.processed - processed if is_saving_checkpoint() else fit.counts.ready - ready
        return min(taken, max(steps, 0) * caller.loader.collates)

    return used


@dataclass
class _SamplerHook:
    """A sampler's `set_epoch`, the one thing that Lightning calls on a DataLoader between epochs."""

    before_epoch: Callable[[], None]

    def __call__(self, _: int) -> None:
        self.before_epoch()
