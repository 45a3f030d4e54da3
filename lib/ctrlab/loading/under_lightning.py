"""Following Lightning's `Trainer.fit`, whose own count of batches gives the epoch and the place in it.

That count is in every checkpoint and is the same on every rank. So a job resumes exactly even behind a plain
DataLoader, which saves no state.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ctrlab.loading import advice
from ctrlab.loading.callers import Caller, Fit, batches_trained
from ctrlab.loading.resuming import Cursor, Start
from ctrlab.loading.sharding import in_worker


class UnderLightning:
    """`steps` is always the number of batches in a whole pass of this rank, or None if that cannot be known."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._chosen_epoch = cursor.epoch
        self._chosen_at = 0  # the trainer's count of batches then
        self._has_loaded = False  # the loaded state is from its checkpoint, not from the user
        self._workers_started_at: int | None = None  # its count then, until their first epoch has begun

    def note_chosen(self, epoch: int) -> None:
        """The user's own `set_epoch` holds for the pass that follows it."""
        self._chosen_epoch = epoch
        self._chosen_at = batches_trained()

    def note_loaded(self, caller: Caller) -> None:
        self._has_loaded = caller.fit is not None
        if caller.fit and not caller.fit.done and caller.restores and not in_worker():
            # torchdata would remember that the last epoch ran out, and ask for nothing of the next.
            fetcher_state = caller.data_loader.next_iter_state.get("fetcher_state") or {}
            fetcher_state["fetcher_ended"] = False

    def start(self, caller: Caller, fit: Fit, steps: int | None) -> Start:
        if self._has_loaded and not fit.done:  # it stopped at the end of an epoch, and goes on with the next
            self._cursor.rewind()
        self._has_loaded = False
        start = self._cursor.start()
        if start.state:
            return start
        if steps and fit.done > steps:  # it can miss the end of an epoch whose length it does not know
            fit = replace(fit, before=fit.before + steps, done=fit.done - steps)
        epoch = self._epoch(fit, steps)
        if not in_worker():
            self._cursor.set_epoch(epoch)
        if fit.is_direct and steps is not None and not caller.restores:  # or else torchdata is replaying batches
            return Start(epoch, skipped=fit.done)
        return Start(epoch)

    def listen(self, caller: Caller, fit: Fit, before_epoch: Callable[[], None]) -> bool:
        """Have Lightning call back before each epoch of a DataLoader with workers. Returns whether that is news."""
        if not caller.workers or not fit.is_setting_up or self._workers_started_at == fit.before + fit.done:
            return False
        caller.data_loader.sampler.set_epoch = _SamplerHook(before_epoch)
        self._workers_started_at = fit.before + fit.done
        return True

    def before_epoch(self, fit: Fit, steps: int | None) -> None:
        if self._workers_started_at is None:
            # Persistent workers have only a copy of the trainer, as it was when they started.
            self._cursor.set_epoch(self._epoch(fit, steps))
        elif self._workers_started_at != fit.before + fit.done:
            advice.warn(
                "Lightning started the workers before it restored the checkpoint, as it does for "
                "estimated_stepping_batches, so they are reading the first epoch again",
                advice.WITHOUT_WORKERS,
            )
        self._workers_started_at = None

    def advise(self, caller: Caller, fit: Fit, steps: int | None) -> None:
        has_state = caller.is_stateful or self._cursor.start().state
        if fit.done and not has_state and (steps is None or not fit.is_direct):
            advice.warn(
                "The dataset cannot tell where Lightning stopped, so this epoch begins afresh",
                "Give Lightning the dataset itself: `trainer.fit(model, dataset)`",
            )
        if caller.is_persistent and not caller.hears_epochs and in_worker():
            advice.warn(
                "Lightning's epoch does not reach persistent workers through a wrapper, so one order would repeat",
                "Use persistent_workers=False",
            )

    def _epoch(self, fit: Fit, steps: int | None) -> int:
        if self._chosen_at == fit.before:
            return self._chosen_epoch
        if not steps or not fit.is_direct:
            return fit.epoch
        # Lightning's own number also rises at each stop at max_steps, though the next job goes on in the same epoch.
        limited = min(steps, fit.limit) if isinstance(fit.limit, int) else int(steps * fit.limit)
        epochs, odd_batches = divmod(fit.before, max(1, limited))
        return fit.epoch if odd_batches else epochs


@dataclass
class _SamplerHook:
    """A sampler's `set_epoch`, the one thing that Lightning calls on a DataLoader between epochs."""

    before_epoch: Callable[[], None]

    def __call__(self, _: int) -> None:
        self.before_epoch()
