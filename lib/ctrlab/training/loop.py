"""The steps that both training loops take."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import nn

from ctrlab.errors import UsageError
from ctrlab.loading.batches import Batches
from ctrlab.store import Batch, Store
from ctrlab.training.checkpoints import START_AFRESH
from ctrlab.util.progress import progress


def labelled_split(store: Store, name: str) -> Store:
    if not hasattr(store, "split") or isinstance(store, str):
        raise UsageError(f"training needs a ctrlab.Store, not a {type(store).__name__}: see ctrlab.prepare")
    if not store.labelled:
        raise UsageError(f"{store.path} has no labels to train on: prepare a log with a label column")
    split = store.split(name)
    if not len(split):
        raise UsageError(f"the {name} split of {store.path} has no rows: prepare more rows, or with another --split")
    return split


def resume_batches(batches: Batches, state: Mapping[str, Any]) -> None:
    """The run has checked its rows already, and allows a store of another fingerprint, which `Batches` would refuse."""
    batches.load_state_dict({**state, "data": batches.state_dict()["data"]})


def epoch_with_progress(batches: Batches, epoch: int, quiet: bool) -> Iterator[Batch]:
    batches.set_epoch(epoch)
    _, steps_done = batches.state_dict()["legs"][-1]
    with progress(f"epoch {epoch + 1}", len(batches) - steps_done, "steps", quiet) as bar:
        for batch in batches:
            yield batch
            bar.update()


def diverged(what: str) -> UsageError:
    return UsageError(f"training diverged, as {what} is not finite: lower the learning rates, and {START_AFRESH}")


def check_weights(module: nn.Module) -> None:
    """Call this before saving: a finite loss says nothing of the last update, or of rows outside the batch."""
    for name, weight in module.named_parameters():
        if weight.requires_grad and not np.isfinite(weight.detach().numpy()).all():
            raise diverged(f"the parameter {name}")
