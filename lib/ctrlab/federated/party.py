"""One party's side of a run: agree on terms, on rows and on a step to start from, then train, evaluate and report."""

import itertools
import os
import secrets
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from ctrlab.errors import UsageError
from ctrlab.federated import privacy
from ctrlab.federated.alignment import SPLITS, Alignment
from ctrlab.federated.errors import PeerError
from ctrlab.federated.frames import Channel, Checked, Text, Waiting
from ctrlab.federated.nets import Net
from ctrlab.federated.saving import Saves
from ctrlab.federated.steps import Features, Steps
from ctrlab.federated.wiring import Wiring, check_fit
from ctrlab.loading.batches import Batches, Source
from ctrlab.store import Store
from ctrlab.training import checkpoints
from ctrlab.training.metrics import Scores
from ctrlab.util.checks import whole_number
from ctrlab.util.files import digest
from ctrlab.widedeep.training import Settings, epoch_with_progress, labelled_split

_MAY_CHANGE: Any = {"dataset": True, "ckpt_path": True, "hyper_parameters": {"epochs"}}  # in a continued run


class _Position(Checked):
    rows: dict[Text, NonNegativeInt]
    steps: list[NonNegativeInt]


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
        out: str | os.PathLike[str] | None = None,
        seed: int = 0,
        checkpoint_every: int = Settings.checkpoint_every,
        secret: bytes | None = None,
        quiet: bool = False,
    ) -> None:
        self.nets, self._store, self._features, self._secret, self._quiet = nets, store, features, secret, quiet
        self._seed, self._checkpoint_every = seed, whole_number("checkpoint_every", checkpoint_every, 1)
        self._out = None if out is None else Path(out).expanduser()
        self.role = nets[0].config.role
        if self.role == "leader":
            labelled_split(store, "train")
        elif ids is None:
            store.split("train")  # says how to prepare a store that has no splits
        sample = features(next(iter(self._batches(store, None, 1))))
        self._wiring = Wiring([net.config for net in nets], sample)
        self._alignment = None if ids is None else Alignment(store, ids)
        options = {"seed": seed, "checkpoint_every": checkpoint_every, "ids": ids is not None}
        self.terms = self._wiring.terms(options, len(self._alignment or ()))
        self._saves = Saves(nets, self._out)
        self._step = 0
        self._history: list[dict[str, Any]] = []  # for each finished epoch, the validation scores if there are any

    def run(self, channel: Channel, alone: bool = False) -> Waiting[dict[str, Any]]:
        """For `run_together` and `run_apart`."""
        self._channel = channel
        with self._saves.claim():
            self._splits = self._own_splits() if alone else (yield from self._agree_on_rows())
            self._get_ready()
            self._restore(max(self._saves.steps()) if alone else (yield from self._agree_on_step()))
            if self._wiring.is_eval and not self._step:  # a faulty eval_net should not come to light an epoch later
                yield from self._steps.evaluate(0, itertools.islice(self._batches(self._splits["test"], None, 2), 1))
            while len(self._history) < self._wiring.epochs:
                yield from self._epoch()
            scores = yield from self._score("test")
            if not alone:
                yield from channel.exchange("end", Checked())
            return self._report(scores)

    def _batches(self, source: Source, shuffle: str | None, size: int | None = None) -> Batches:
        rows = size or self._wiring.batch_size
        return Batches(source, rows, shuffle, seed=self._seed, rank=0, world_size=1, prefetch=0)

    def _own_splits(self) -> Mapping[str, Source]:
        return {name: self._store.split(name) for name in self._store.splits}

    def _agree_on_rows(self) -> Waiting[Mapping[str, Source]]:
        theirs = yield from self._channel.exchange("hello", self.terms)
        check_fit(self.terms, theirs)
        if self.role == "leader":  # a gradient that the follower does not use would only give more away
            self._wiring.gradients = theirs.gradients
        if self._alignment is None:
            return self._own_splits()
        align = self._alignment.lead if self.role == "leader" else self._alignment.follow
        return (yield from align(self._channel, theirs.ids))

    def _get_ready(self) -> None:
        for name in ("train", "test") if self._wiring.is_eval else ("train",):
            if not self._splits.get(name):
                remedy = "check that both write their ids alike" if self._alignment else "prepare with --split 8:1:1"
                raise UsageError(f"the parties have no {name} rows in common: {remedy}")
        secret = self._secret or secrets.token_bytes(privacy.SECRET_BYTES)
        protected = self._wiring.label_dp or self._wiring.gradient_noise
        if protected and self._saves.folder and not self._secret:
            secret = privacy.kept_secret(self._saves.folder / "leader.secret")
        self._steps = Steps(self.nets, self._wiring, self._features, self._channel, secret)
        self._train = self._batches(self._splits["train"], "global")
        self._saves.run = {
            "role": self.role,
            "vocabulary": self._store.vocab.fingerprint,
            "data": self._train.state_dict()["data"],
            "columns": getattr(self._features, "columns", None),
            "configuration": digest(*(net.config.model_dump(exclude=_MAY_CHANGE) for net in self.nets)),
            "number of weights": sum(w.numel() for net in self.nets for w in net.module.parameters()),
            "seed": self._seed,
            "secret": digest(secret.hex()) if protected else None,
        }

    def _agree_on_step(self) -> Waiting[int]:
        ours = _Position(rows={name: len(self._splits.get(name, ())) for name in SPLITS}, steps=self._saves.steps())
        theirs = yield from self._channel.exchange("position", ours)
        if ours.rows != theirs.rows:
            raise PeerError(
                f"the parties' rows are out of step: one has {ours.rows}, the other {theirs.rows}. Prepare both "
                "stores from the same rows with the same --split, or align them with --ids"
            )
        if not (shared := set(ours.steps) & set(theirs.steps)):
            raise PeerError(
                f"the parties share no checkpoint: one can start from steps {ours.steps}, the other from "
                f"{theirs.steps}. Use the folders of one run, or new ones on both sides"
            )
        return max(shared)

    def _restore(self, step: int) -> None:
        self._channel.sent = self._channel.received = 0  # what came before training is not counted
        if saved := self._saves.restore(step):
            self._step, self._history, self._steps.leaks = step, saved["history"], saved["leaks"]
            self._channel.sent, self._channel.received = saved["bytes"]
            self._train.load_state_dict(saved["batches"])
            self._say(f"continuing from step {step:,}")
        if step > self._wiring.epochs * len(self._train):
            raise self.nets[0].config.error(("hyper_parameters", "epochs"), "the checkpoints are already past it")

    def _epoch(self) -> Waiting[None]:
        epoch, steps, started = len(self._history), len(self._train), time.perf_counter()
        for batch in epoch_with_progress(self._train, epoch, self._quiet):
            self._step += 1
            yield from self._steps.train(self._step, batch)
            if self._step % self._checkpoint_every == 0 and self._step % steps:  # an epoch's last is saved below
                self._save()
        seconds = time.perf_counter() - started
        scores = yield from self._score("val")
        self._history.append({"epoch": epoch + 1, **(scores._asdict() if scores else {})})
        self._save()
        self._say(f"epoch {epoch + 1}: {seconds:.2f} s" + (f", validation {scores}" if scores else ""))

    def _score(self, split: str) -> Waiting[Scores | None]:
        if not self._wiring.is_eval or not self._splits.get(split):
            return None
        return (yield from self._steps.evaluate(self._step, self._batches(self._splits[split], None)))

    def _save(self) -> None:
        header = {"history": self._history, "leaks": self._steps.leaks, "batches": self._train.state_dict()}
        self._saves.save(self._step, header | {"bytes": [self._channel.sent, self._channel.received]})

    def _report(self, scores: Scores | None) -> dict[str, Any]:
        leads, sums, channel = self.role == "leader", self._steps.leaks, self._channel
        leaks = {name: sums[name] / sums["rows"] for name in ("norm", "direction") if sums["rows"]}
        metrics = {
            **(scores._asdict() if scores else dict.fromkeys(Scores._fields)),
            "leak_auc": max(leaks.values(), default=None),
            "bytes_sent": channel.sent + channel.received,
            "leaks": leaks,
            "bytes_sent_by": {self.role: channel.sent, "follower" if leads else "leader": channel.received},
            "rows": {name: len(split) for name, split in self._splits.items()},
            "steps": self._step,
            "validation": self._history,
        }
        if self._out:
            checkpoints.write_json(self._out / ("metrics.json" if leads else "follower_metrics.json"), metrics)
        return metrics

    def _say(self, text: str) -> None:
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)
