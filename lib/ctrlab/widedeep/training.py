"""Training to the end: early stopping, checkpoints and the test score, alone or as one rank of a process group.

All ranks hold the same model and see one output folder, which only rank 0 writes to. Steps are deterministic, so what
a killed run did after its last checkpoint is done again, to the same result.
"""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import distributed

from ctrlab.errors import UsageError
from ctrlab.loading.batches import Batches
from ctrlab.store import Batch, Store
from ctrlab.training import checkpoints
from ctrlab.training.metrics import Scores
from ctrlab.util.checks import whole_number
from ctrlab.util.progress import progress
from ctrlab.widedeep.learning import DEEP_RATE, WIDE_RATE, Learner, score
from ctrlab.widedeep.model import DIM, HIDDEN, Fields, WideDeep

_MAY_CHANGE = ("epochs", "patience", "checkpoint_every")  # between a run and its continuation


@dataclass(frozen=True)
class Settings:
    epochs: int = 10
    patience: int = 2
    batch_size: int = 256
    shuffle: str | None = "global"
    buffer_size: int = 100_000
    dim: int = DIM
    hidden: tuple[int, ...] = HIDDEN
    wide_rate: float = WIDE_RATE
    deep_rate: float = DEEP_RATE
    seed: int = 0
    checkpoint_every: int = 10_000

    def __post_init__(self) -> None:
        for name in _MAY_CHANGE:
            whole_number(name, getattr(self, name), 1)
        for name in ("wide_rate", "deep_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise UsageError(f"{name} must be above 0, not {getattr(self, name)}")


def labelled_split(store: Store, name: str) -> Store:
    if not store.labelled:
        raise UsageError(f"{store.path} has no labels to train on: prepare a log with a label column")
    split = store.split(name)
    if not len(split):
        raise UsageError(f"the {name} split of {store.path} has no rows: prepare more rows, or with another --split")
    return split


def epoch_with_progress(batches: Batches, epoch: int, quiet: bool) -> Iterator[Batch]:
    batches.set_epoch(epoch)
    _, done = batches.state_dict()["legs"][-1]
    with progress(f"epoch {epoch + 1}", len(batches) - done, "steps", quiet) as bar:
        for batch in batches:
            yield batch
            bar.update()


class _Training:
    def __init__(self, store: Store, out: Path, settings: Settings, together: bool, quiet: bool) -> None:
        self._out, self._settings, self._together = out, settings, together
        self._train, self._val, self._test = (labelled_split(store, name) for name in ("train", "val", "test"))
        rank, ranks = (distributed.get_rank(), distributed.get_world_size()) if together else (0, 1)
        self.writes, self._quiet = rank == 0, quiet or rank > 0
        order = {name: getattr(settings, name) for name in ("batch_size", "shuffle", "buffer_size", "seed")}
        self._batches = Batches(self._train, **order, rank=rank, world_size=ranks)
        self._model = WideDeep(Fields(store), settings.dim, settings.hidden, settings.seed)
        self._learner = Learner(self._model, settings.wide_rate, settings.deep_rate, together)
        self._run = {"vocabulary": store.vocab.fingerprint, "data": store.fingerprint}
        self._run |= {name: value for name, value in asdict(settings).items() if name not in _MAY_CHANGE}
        self._steps = 0
        self._history: list[dict[str, Any]] = []  # the validation scores of each finished epoch

    def run(self) -> dict[str, Any]:
        self._resume()
        while len(self._history) < min(self._settings.epochs, self._best_epoch() + self._settings.patience):
            started = time.perf_counter()
            self._train_epoch()
            seconds = time.perf_counter() - started
            scores = self._validate()
            self._say(f"epoch {len(self._history)}: {seconds:.2f} s, validation {scores}")
        self._wait_for_ranks()
        checkpoints.restore(self._out / "model.npz", self._model.state_dict())
        metrics = score(self._model, self._test, self._together)._asdict()
        metrics |= {"best_epoch": self._best_epoch(), "steps": self._steps, "validation": self._history}
        if self.writes:
            checkpoints.write_json(self._out / "metrics.json", metrics | {"run": self._run})
        return metrics

    def _best_epoch(self) -> int:
        return min(self._history, key=lambda epoch: epoch["logloss"])["epoch"] if self._history else 0

    def _train_epoch(self) -> None:
        for batch in epoch_with_progress(self._batches, len(self._history), self._quiet):
            self._learner.step(batch)
            self._steps += 1
            if self._steps % self._settings.checkpoint_every == 0:
                self._save()

    def _validate(self) -> Scores:
        scores = score(self._model, self._val, self._together)
        self._history.append({"epoch": len(self._history) + 1, **scores._asdict()})
        if self.writes and self._best_epoch() == len(self._history):
            checkpoints.save(self._out / "model.npz", self._run, {}, self._model.state_dict())
        self._save()
        return scores

    def _save(self) -> None:
        if self.writes:
            header = {"steps": self._steps, "history": self._history, "batches": self._batches.state_dict()}
            checkpoints.save(self._out / "checkpoint.npz", self._run, header, self._learner.tensors())

    def _resume(self) -> None:
        path = self._out / "checkpoint.npz"
        if path.exists():
            header = checkpoints.read_header(path, self._run)
            checkpoints.restore(path, self._learner.tensors())
            self._batches.load_state_dict(header["batches"])
            self._steps, self._history = header["steps"], header["history"]
            self._say(f"continuing from step {self._steps:,}")
        elif (self._out / "model.npz").exists():
            checkpoints.read_header(self._out / "model.npz", self._run)  # another run's model is not overwritten

    def _wait_for_ranks(self) -> None:
        if self._together:
            distributed.barrier()

    def _say(self, text: str) -> None:
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)


def train(
    store: Store, out: str | os.PathLike[str], settings: Settings | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Train, or continue the run in `out`, and return what `out/metrics.json` holds."""
    folder, together = Path(out).expanduser(), distributed.is_available() and distributed.is_initialized()
    training = _Training(store, folder, settings or Settings(), together, quiet)
    with checkpoints.claim(folder, "train") if training.writes else nullcontext():
        return training.run()


def load(out: str | os.PathLike[str], source: Any) -> WideDeep:
    """The best model of the run in `out`, for a Store or a TextLog with the vocabulary it was trained on."""
    path, fields = Path(out).expanduser() / "model.npz", Fields(source)
    run = checkpoints.read_header(path, {"vocabulary": source.vocab.fingerprint})["run"]
    model = WideDeep(fields, run["dim"], run["hidden"])
    checkpoints.restore(path, model.state_dict())
    return model
