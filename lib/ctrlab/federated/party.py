"""One party's side of a run: agree on terms, on rows and on a step to start from, then train, evaluate and report.

`widedeep.training` has the other training loop. This one stays apart because a party cannot decide anything alone: it
waits for its peer at every step, continues only from a checkpoint that both have, and never stops early, since the
follower is not told the scores.
"""

import itertools
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from ctrlab.errors import UsageError
from ctrlab.federated import event_roles, privacy, unused
from ctrlab.federated.alignment import SPLITS, Alignment
from ctrlab.federated.errors import PeerError
from ctrlab.federated.features import Columns, Features
from ctrlab.federated.frames import Channel, Checked, Text, Waiting
from ctrlab.federated.nets import Net
from ctrlab.federated.saving import Saves
from ctrlab.federated.steps import Steps
from ctrlab.federated.terms import check_fit
from ctrlab.federated.wiring import Wiring
from ctrlab.loading.batches import Batches, Source
from ctrlab.logs.layout import few
from ctrlab.store import Store
from ctrlab.training import checkpoints, runs
from ctrlab.training.loop import check_weights, epoch_with_progress, labelled_split, resume_batches
from ctrlab.training.metrics import Scores
from ctrlab.training.options import CHECKPOINT_EVERY, warn_of_no_effect
from ctrlab.training.schema import column_names
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.progress import say

_MAY_CHANGE: Any = {"dataset": True, "ckpt_path": True, "hyper_parameters": {"epochs"}}  # in a continued run
_METRICS_FILES = {"leader": runs.METRICS, "follower": "follower_metrics.json"}


class _Progress(Checked):
    """What the parties compare before the first step."""

    rows: dict[Text, NonNegativeInt]  # in each split
    steps: list[NonNegativeInt]  # that the party could continue from


class Party:
    """The nets of one role, with the store that they learn from. A party runs once.

    `features` makes a batch into named tensors. `ids` has one for each row of the store, where the parties' rows
    differ. Both parties must have the same `seed` and `checkpoint_every`. Without `out`, nothing is written.
    `secret` replaces the random one behind label DP and gradient noise, to repeat an experiment.
    """

    def __init__(
        self,
        nets: Sequence[Net],
        store: Store,
        features: Features,
        ids: Sequence[str] | None = None,
        out: PathLike | None = None,
        seed: int = 0,
        checkpoint_every: int = CHECKPOINT_EVERY,
        secret: bytes | None = None,
        quiet: bool = False,
    ) -> None:
        if not nets:
            raise UsageError("a party needs at least one net")
        self.nets = nets
        self.role = nets[0].config.role
        self.store = store
        self._features = features
        self._out = None if out is None else local_path(out)
        self._seed = whole_number("seed", seed)
        self._checkpoint_every = whole_number("checkpoint_every", checkpoint_every, 1)
        self._given_secret = privacy.checked_secret(secret)
        self._quiet = quiet
        if self.role == "leader":
            labelled_split(store, "train")
        elif ids is None:
            store.split("train")  # says how to prepare a store that has no splits

        configs = [net.config for net in nets]
        if self.role == "leader":
            event_roles.check_weights_count(configs, store)
        first_row = next(iter(self._batches(store, shuffle=None, size=1)))
        self._wiring = Wiring(configs, self._features_of_store()(first_row))
        self._alignment = None if ids is None else Alignment(store, ids)
        options = {"seed": self._seed, "checkpoint_every": self._checkpoint_every, "ids": ids is not None}
        self.terms = self._wiring.terms(options, len(self._alignment or ()))
        self._saves = Saves(nets, self._out)
        self._step = 0
        self._history: list[dict[str, Any]] = []  # for each finished epoch, the validation scores if there are any

    def run(self, channel: Channel, alone: bool = False) -> Waiting[dict[str, Any]]:
        """For `run_together` and `run_apart`."""
        self._channel = channel
        with self._claim_files():
            if alone:
                self._splits = self._own_splits()
            else:
                self._splits = yield from self._agree_on_rows()
            self._warn_of_idle_settings(alone)
            self._get_ready()
            steps = self._saves.steps(self._run)
            if alone:
                self._restore(max(steps))
            else:
                self._restore((yield from self._agree_on_step(steps)))
            if self._wiring.is_eval and not self._step:  # a faulty eval_net should not come to light an epoch later
                two_rows = itertools.islice(self._batches(self._splits["test"], shuffle=None, size=2), 1)
                yield from self._steps.evaluate(0, two_rows)
            while len(self._history) < self._wiring.epochs:
                yield from self._epoch()
            scores = yield from self._score("test")
            if not alone:
                yield from channel.exchange("end", Checked())  # neither reports a run that the other could not finish
            return self._report(scores)

    def _claim_files(self) -> ExitStack:
        with ExitStack() as held:
            held.enter_context(self._saves.claim())
            if self._out:
                held.enter_context(checkpoints.claim(self._out, _METRICS_FILES[self.role]))
            return held.pop_all()

    def _batches(self, source: Source, shuffle: str | None, size: int | None = None) -> Batches:
        rows = size or self._wiring.batch_size
        return Batches(source, rows, shuffle, seed=self._seed, rank=0, world_size=1, prefetch=0)

    def _features_of_store(self) -> Features:
        """`Columns` may have been made for a store with another order."""
        return self._features.on(self.store) if isinstance(self._features, Columns) else self._features

    def _own_splits(self) -> Mapping[str, Source]:
        return {name: self.store.split(name) for name in self.store.splits}

    def _agree_on_rows(self) -> Waiting[Mapping[str, Source]]:
        theirs = yield from self._channel.exchange("hello", self.terms)
        check_fit(self.terms, theirs)
        if self.role == "leader":  # a gradient that the follower does not use would only give more away
            self._wiring.gradients = theirs.gradients
        if self._alignment is None:
            return self._own_splits()
        align = self._alignment.lead if self.role == "leader" else self._alignment.follow
        return (yield from align(self._channel, theirs.ids))

    def _warn_of_idle_settings(self, alone: bool) -> None:
        columns = set(column_names(self.store))
        for net in self.nets:
            unused.warn_of_keys(net.config, self._wiring, columns, saves=self._out is not None)
        if isinstance(self._features, Columns):
            event_roles.warn_of_columns_left_out(self.role, self.store)
        if alone and self._alignment is not None:
            warn_of_no_effect("ids", "on a leader that trains alone")
        if self._out is None and self._checkpoint_every != CHECKPOINT_EVERY:
            warn_of_no_effect("checkpoint_every", "without out")

    def _get_ready(self) -> None:
        """Refuses another run's files before anything is written."""
        self._check_splits()
        self._train = self._batches(self._splits["train"], "global")
        secret_file = self._secret_file()
        secret = self._given_secret or privacy.read_or_draw_secret(secret_file)
        self._run = self._identify_run(secret)
        self._check_metrics_file()
        if secret_file:
            privacy.keep_secret(secret_file, secret)
        self._steps = Steps(self.nets, self._wiring, self._features_of_store(), self._channel, secret)

    def _check_splits(self) -> None:
        for name in ("train", "test") if self._wiring.is_eval else ("train",):
            if self._splits.get(name):
                continue
            if self._alignment:
                raise UsageError(f"the parties have no {name} rows in common: check that both write their ids alike")
            raise UsageError(f"{self.store.path} has no {name} rows: prepare it with --split 8:1:1")

    def _secret_file(self) -> Path | None:
        if self._wiring.protects_labels and self._saves.folder and not self._given_secret:
            return self._saves.folder / "leader.secret"
        return None

    def _identify_run(self, secret: bytes) -> runs.Run:
        """A new run, or the one that the checkpoints are of."""
        fields = self._features.fields if isinstance(self._features, Columns) else None
        weights = [weight for net in self.nets for weight in net.module.parameters()]
        facts = {
            "role": self.role,
            "vocabulary": self.store.vocab.fingerprint,
            "data": self._train.state_dict()["data"],
            "columns": getattr(self._features, "columns", None),
            "configuration": digest(*(net.config.model_dump(exclude=_MAY_CHANGE) for net in self.nets)),
            "number of weights": sum(weight.numel() for weight in weights),
            "seed": self._seed,
            "secret": digest(secret.hex()) if self._wiring.protects_labels else None,
        }
        if self._out is None:
            return runs.Run(facts, None)
        run = runs.Run.start(facts, None if fields is None else fields.schema, self.store, self._splits)
        checkpoint = self._saves.newest()
        if checkpoint is None:
            return run
        if fields is not None:
            _check_columns(checkpoint, fields.names)
        run = run.continuing(checkpoint, self.store, self._splits)
        if fields is not None and run.schema is not None:
            fields.reorder(run.schema)  # in place, since whoever holds these fields holds them for these weights
        return run

    def _check_metrics_file(self) -> None:
        if self._out is None:
            return
        path = self._out / _METRICS_FILES[self.role]
        metrics = runs.read_metrics(path)
        if metrics is None or metrics.get("run") == digest(self._run.facts):
            return
        # A file that 0.1.0 wrote does not name its run. It is this run's if the checkpoints' history begins with its.
        checkpoint = self._saves.newest()
        epochs = metrics.get("validation")
        if checkpoint and "run" not in metrics and "bytes_sent" in metrics and isinstance(epochs, list):
            history = checkpoints.read_header(checkpoint)["history"]
            if history[: len(epochs)] == epochs:
                return
        raise runs.foreign_metrics(path)

    def _agree_on_step(self, steps: list[int]) -> Waiting[int]:
        ours = _Progress(rows={name: len(self._splits.get(name, ())) for name in SPLITS}, steps=steps)
        theirs = yield from self._channel.exchange("position", ours)
        if ours.rows != theirs.rows:
            raise PeerError(
                f"the parties' rows are out of step: one has {ours.rows}, the other {theirs.rows}. Prepare both "
                "stores from the same rows with the same --split, or align them with --ids"
            )
        shared = set(ours.steps) & set(theirs.steps)
        if not shared:
            raise PeerError(
                f"the parties share no checkpoint: one can start from steps {ours.steps}, the other from "
                f"{theirs.steps}. Use the folders of one run, or new ones on both sides"
            )
        return max(shared)

    def _restore(self, step: int) -> None:
        if step > self._wiring.epochs * len(self._train):
            raise self.nets[0].config.error(("hyper_parameters", "epochs"), "the checkpoints are already past it")
        self._channel.sent = self._channel.received = 0  # what came before training is not counted
        saved = self._saves.restore(step)
        if not saved:
            return
        self._step = step
        self._history = saved["history"]
        self._steps.leaks = saved["leaks"]
        self._channel.sent, self._channel.received = saved["bytes"]
        resume_batches(self._train, saved["batches"])
        say(f"continuing from step {step:,}", self._quiet)

    def _epoch(self) -> Waiting[None]:
        epoch = len(self._history)
        last_step = (epoch + 1) * len(self._train)  # it is saved below, with the epoch's scores
        started = time.perf_counter()
        for batch in epoch_with_progress(self._train, epoch, self._quiet):
            self._step += 1
            yield from self._steps.train(self._step, batch)
            if self._out and self._step % self._checkpoint_every == 0 and self._step != last_step:
                self._check_weights()
                self._save()
        summary = f"epoch {epoch + 1}: {time.perf_counter() - started:.2f} s"
        self._check_weights()
        scores = yield from self._score("val")
        self._history.append({"epoch": epoch + 1})
        if scores:
            self._history[-1] |= scores._asdict()
            summary += f", validation {scores}"
        self._save()
        say(summary, self._quiet)

    def _check_weights(self) -> None:
        for net in self.nets:
            check_weights(net.module)

    def _score(self, split: str) -> Waiting[Scores | None]:
        if not self._wiring.is_eval or not self._splits.get(split):
            return None
        return (yield from self._steps.evaluate(self._step, self._batches(self._splits[split], shuffle=None)))

    def _save(self) -> None:
        header = {
            "history": self._history,
            "leaks": self._steps.leaks,
            "batches": self._train.state_dict(),
            "bytes": [self._channel.sent, self._channel.received],
        }
        self._saves.save(self._run, self._step, header)

    def _report(self, scores: Scores | None) -> dict[str, Any]:
        other_role = "follower" if self.role == "leader" else "leader"
        leaks = self._steps.mean_leaks()
        metrics = {
            "auc": scores.auc if scores else None,
            "logloss": scores.logloss if scores else None,
            "leak_auc": max(leaks.values(), default=None),
            "bytes_sent": self._channel.sent + self._channel.received,
            "leaks": leaks,
            "bytes_sent_by": {self.role: self._channel.sent, other_role: self._channel.received},
            "rows": {name: len(split) for name, split in self._splits.items()},
            "steps": self._step,
            "validation": self._history,
        }
        if self._out:
            runs.write_metrics(self._out / _METRICS_FILES[self.role], metrics | {"run": digest(self._run.facts)})
        return metrics


def _check_columns(checkpoint: Path, ours: Sequence[str]) -> None:
    saved = runs.Run.read(checkpoint).facts.get("columns")
    if saved is None:
        return
    if lacking := sorted(set(saved) - set(ours)):
        difference = f"also has {few(lacking, 40)}"
    elif added := sorted(set(ours) - set(saved)):
        difference = f"does not have {few(added, 40)}"
    else:
        return
    raise UsageError(
        f"{checkpoint} is from a run on other columns: it {difference}. "
        f"Give that run's as --columns, or {checkpoints.START_AFRESH}"
    )
