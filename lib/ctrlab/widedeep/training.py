"""Training to the end: early stopping, checkpoints and the test score, alone or as one rank of a process group.

All ranks hold the same model and see one output folder, which only rank 0 writes to. Steps are deterministic, so what
a killed run did after its last checkpoint is done again, to the same result.

`federated.party` has the other training loop, and says why the two are apart.
"""

import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import distributed

from ctrlab.loading.batches import Batches
from ctrlab.logs.layout import few
from ctrlab.store import Store
from ctrlab.training import checkpoints, runs
from ctrlab.training.loop import check_weights, epoch_with_progress, labelled_split, resume_batches
from ctrlab.training.metrics import Scores
from ctrlab.training.options import CHECKPOINT_EVERY, DIM, HIDDEN, warn_of_no_effect
from ctrlab.training.schema import Schema, column_names
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.progress import say
from ctrlab.widedeep.learning import DEEP_RATE, WIDE_RATE, Learner, learning_rate, rank_and_count, score_labels
from ctrlab.widedeep.model import Fields, WideDeep, layer_widths
from ctrlab.widedeep.saved import CHECKPOINT, ENCODER, MODEL, has_encoder_for, load

__all__ = ["Settings", "load", "train"]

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
    checkpoint_every: int = CHECKPOINT_EVERY

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"seed": whole_number("seed", self.seed), "hidden": layer_widths(self.hidden)}
        for name in ("epochs", "patience", "batch_size", "buffer_size", "dim", "checkpoint_every"):
            checked[name] = whole_number(name, getattr(self, name), 1)
        for name in ("wide_rate", "deep_rate"):
            checked[name] = learning_rate(name, getattr(self, name))
        for name, value in checked.items():
            object.__setattr__(self, name, value)  # the class is frozen


def train(store: Store, out: PathLike, settings: Settings | None = None, quiet: bool = False) -> dict[str, Any]:
    """Train, or continue the run in `out`, and return the metrics, which are also in `out/metrics.json`."""
    together = distributed.is_available() and distributed.is_initialized()
    training = _Training(store, local_path(out), settings or Settings(), together, quiet)
    return training.run()


def in_words(metrics: dict[str, Any]) -> str:
    """The scores among a run's metrics, or among those of an epoch."""
    if "labels" not in metrics:
        return str(Scores(metrics["auc"], metrics["logloss"]))
    return "; ".join(f"{name} {Scores(**scores)}" for name, scores in metrics["labels"].items())


def _loss_of_all_labels(epoch: dict[str, Any]) -> float:
    if "labels" not in epoch:
        return epoch["logloss"]
    return sum(scores["logloss"] for scores in epoch["labels"].values())


class _Training:
    def __init__(self, store: Store, out: Path, settings: Settings, together: bool, quiet: bool) -> None:
        self._store = store
        self._out = out
        self._settings = settings
        self._together = together
        rank, ranks = rank_and_count(together)
        self._writes = rank == 0
        self._quiet = quiet or rank > 0
        self._splits = {name: labelled_split(store, name) for name in ("train", "val", "test")}
        self._batches = Batches(
            self._splits["train"],
            settings.batch_size,
            settings.shuffle,
            settings.buffer_size,
            settings.seed,
            rank=rank,
            world_size=ranks,
        )
        self._steps = 0
        self._history: list[dict[str, Any]] = []  # the validation scores of each finished epoch

    def run(self) -> dict[str, Any]:
        with checkpoints.claim(self._out, runs.METRICS) if self._writes else nullcontext():
            self._run = self._identify_run()
            self._build_model()
            self._check_encoder()
            self._resume()
            if self._writes:
                self._warn_of_idle_settings()
            while len(self._history) < min(self._settings.epochs, self._last_patient_epoch()):
                self._epoch()
            if len(self._history) < self._settings.epochs:
                say(f"stopping early, as patience has run out: the best epoch was {self._best_epoch()}", self._quiet)
            return self._test_best_model()

    def _identify_run(self) -> runs.Run:
        """A new run, or the one in the folder. Another run's files are refused before anything is written."""
        store = self._store
        facts = {"vocabulary": store.vocab.fingerprint, "data": store.fingerprint}
        facts |= {name: value for name, value in asdict(self._settings).items() if name not in _MAY_CHANGE}
        run = runs.Run.start(facts, Schema.of(store), store, self._splits)
        for path in (self._out / CHECKPOINT, self._out / MODEL):
            if path.exists():
                run = run.continuing(path, store, self._splits)
                break
        if (self._out / MODEL).exists():
            checkpoints.read_header(self._out / MODEL, run.facts)
        metrics = runs.read_metrics(self._out / runs.METRICS)
        if metrics is not None:
            theirs = metrics.get("run")
            if not isinstance(theirs, dict) or checkpoints.first_difference(theirs, run.facts):
                raise runs.foreign_metrics(self._out / runs.METRICS)
        return run

    def _build_model(self) -> None:
        settings = self._settings
        assert self._run.schema is not None
        fields = Fields.from_schema(self._run.schema, self._store)
        self._model = WideDeep(fields, settings.dim, settings.hidden, settings.seed)
        self._learner = Learner(self._model, settings.wide_rate, settings.deep_rate, self._together)

    def _check_encoder(self) -> None:
        """A run keeps the encoder of the store that it began on."""
        fits = self._writes and has_encoder_for(self._out, self._model.fields.schema)
        self._has_encoder = fits and (self._out / MODEL).exists()

    def _resume(self) -> None:
        path = self._out / CHECKPOINT
        if not path.exists():
            return
        header = checkpoints.read_header(path)
        checkpoints.restore(path, self._learner.tensors())
        resume_batches(self._batches, header["batches"])
        self._steps = header["steps"]
        self._history = header["history"]
        say(f"continuing from step {self._steps:,}", self._quiet)

    def _warn_of_idle_settings(self) -> None:
        settings = self._settings
        if settings.buffer_size != Settings.buffer_size and settings.shuffle not in ("block", "reservoir"):
            warn_of_no_effect("buffer_size", "unless shuffle is block or reservoir")
        if settings.epochs < len(self._history):
            warn_of_no_effect(f"epochs={settings.epochs}", f"on a run that has finished {len(self._history)}")
        schema = self._model.fields.schema
        labels = self._store.label_names
        used = {*schema.names, *(schema.labels or labels[:1])}
        if unused := [name for name in [*column_names(self._store), *labels] if name not in used]:
            warn_of_no_effect(f"adding {few(unused, 40)}", "on a run that began without: train in another folder")

    def _best_epoch(self) -> int:
        if not self._history:
            return 0
        return min(self._history, key=_loss_of_all_labels)["epoch"]

    def _last_patient_epoch(self) -> int:
        return self._best_epoch() + self._settings.patience

    def _epoch(self) -> None:
        started = time.perf_counter()
        for batch in epoch_with_progress(self._batches, len(self._history), self._quiet):
            self._learner.step(batch)
            self._steps += 1
            if self._steps % self._settings.checkpoint_every == 0:
                check_weights(self._model)
                self._save_checkpoint()
        seconds = time.perf_counter() - started
        scores = self._validate()
        say(f"epoch {len(self._history)}: {seconds:.2f} s, validation {in_words(scores)}", self._quiet)

    def _score(self, split: str) -> dict[str, Any]:
        """`auc` and `logloss` are those of the first label."""
        by_label = score_labels(self._model, self._splits[split], self._together)
        labels = {name: scores._asdict() for name, scores in by_label.items()}
        first = dict(next(iter(labels.values())))
        return first if len(labels) == 1 else first | {"labels": labels}

    def _validate(self) -> dict[str, Any]:
        check_weights(self._model)
        scores = self._score("val")
        self._history.append({"epoch": len(self._history) + 1, **scores})
        if self._best_epoch() == len(self._history):
            self._save_model()  # first, so that no checkpoint names a best epoch whose model is not there
        self._save_checkpoint()
        return scores

    def _test_best_model(self) -> dict[str, Any]:
        if self._together:
            distributed.barrier()  # rank 0 may still be saving it
        checkpoints.restore(self._out / MODEL, self._model.state_dict())
        metrics = self._score("test")
        metrics |= {"best_epoch": self._best_epoch(), "steps": self._steps, "validation": self._history}
        if runs.Run.read(self._out / MODEL).schema is None:
            self._save_model()  # a model that 0.1.0 saved gains the names of its columns
        self._save_encoder()  # an older run gains it
        if self._writes:
            runs.write_metrics(self._out / runs.METRICS, metrics | {"run": self._run.facts})
        return metrics

    def _save_encoder(self) -> None:
        if self._writes and not self._has_encoder:
            self._store.encoder.save(self._out / ENCODER)
            self._has_encoder = True

    def _save_model(self) -> None:
        self._save_encoder()  # first, so that a killed run's model can be used
        if self._writes:
            checkpoints.save(self._out / MODEL, self._run.facts, self._run.header(), self._model.state_dict())

    def _save_checkpoint(self) -> None:
        if self._writes:
            header = {"steps": self._steps, "history": self._history, "batches": self._batches.state_dict()}
            header |= self._run.header()
            checkpoints.save(self._out / CHECKPOINT, self._run.facts, header, self._learner.tensors())
