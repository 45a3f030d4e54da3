"""Notebook 08's training runs: setting the parties up, and keeping what they sent and predicted."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import yaml
from numpy.typing import NDArray
from torch import Tensor

from ctrlab.federated import Config, run_together
from ctrlab.federated.frames import decode
from ctrlab.federated.party import Party
from ctrlab.lab import shipped
from ctrlab.lab.inputs import Inputs
from ctrlab.store import Batch, Store
from ctrlab.training.optimizers import FTRL, Adam, Optimizer
from ctrlab.util.checks import whole_number

_FEWEST_ROWS = 1000
_FEWEST_OF_A_LABEL = 20  # among the test rows
_CROSSING = ("wide_embedding", "deep_embedding")


def prepared(inputs: Inputs, seed: int) -> Store:
    return inputs.prepared(min_count=2, split="3:0:1", split_by="row", seed=seed)


def obstacle(inputs: Inputs, seed: int) -> str:
    """Why two parties cannot be trained and scored on these rows, or nothing if they can."""
    if inputs.is_synthetic:
        return ""
    if not inputs.whole.labelled:
        return "it has no label"
    if inputs.rows < _FEWEST_ROWS:
        return f"it gives {inputs.rows:,} of the {_FEWEST_ROWS:,} rows that are needed"
    if max(len(inputs.layout.dense), len(inputs.layout.sparse)) < 2:
        return "it has too few columns for two parties"
    store = prepared(inputs, seed)
    others, clicks = np.bincount(store.split("test")[:].label > 0.5, minlength=2)
    if min(others, clicks) < _FEWEST_OF_A_LABEL:
        return (
            f"its test rows have {clicks:,} with a click and {others:,} without, and need {_FEWEST_OF_A_LABEL} of each"
        )
    return ""


def rows_to_train_on(given: Inputs, obstacle: str, party_rows: int) -> Inputs:
    if obstacle or given.rows < _FEWEST_ROWS:
        return given.synthetic(max(party_rows, _FEWEST_ROWS))
    return given


def configure(name: str, batch_size: int, bits: int | None, privacy: dict[str, Any] | None) -> Config:
    """A file of `parties/`, with these settings. Only the leader has `privacy`."""
    folder = Path("parties") if Path("parties/leader.yaml").exists() else shipped("notebooks") / "parties"
    content = yaml.safe_load((folder / f"{name}.yaml").read_text(encoding="utf-8"))
    content["hyper_parameters"]["batch_size"] = batch_size
    if content["role"] == "leader":
        content["privacy"] = privacy
        for entry in [opt["grads"][0] for opt in content["opts"]] + content.get("grad_scalers", []):
            entry["sens"] = batch_size  # which turns the mean loss into a sum
    net = content["model"]["train_net"]
    for port in net["inputs"] + net["outputs"]:
        if bits and "remote" in port.values():
            port |= {"compress_type": "min_max", "bit_num": bits}
    return Config.parse(content, name)


def _modules(pair: Sequence[Party]) -> Any:
    return torch.nn.ModuleList(party.nets[0].module for party in pair)


def _flat_weights(modules: torch.nn.Module) -> Tensor:
    return torch.nn.utils.parameters_to_vector(modules.parameters()).detach()


class Halves:
    """An untrained pair's two networks as plain functions, with the optimizers of the leader's file."""

    def __init__(self, pair: Sequence[Party], batch_size: int) -> None:
        self._modules = _modules(pair)
        self._top, self._bottom = self._modules
        self._batch_size = batch_size
        weights = dict(self._modules.named_parameters())
        wide = {name: weight for name, weight in weights.items() if "wide" in name}
        deep = {name: weight for name, weight in weights.items() if name not in wide}
        ftrl, adam = (opt.hyper_parameters for opt in pair[0].nets[0].config.opts)
        self._optimizers = [Optimizer(FTRL(**ftrl), wide), Optimizer(Adam(**adam), deep)]

    def follower(self, batch: Batch) -> Tensor:
        outputs = self._bottom(*self._bottom.tower.fields(batch))
        return torch.cat([outputs[name] for name in _CROSSING], dim=1)

    def leader(self, batch: Batch, sent: Tensor) -> Tensor:
        outputs = self._top(*self._top.tower.fields(batch), *sent.split(1, dim=1), batch.label[:, None])
        return self._batch_size * outputs["loss"]

    def update(self) -> None:
        gradients = {name: weight.grad for name, weight in self._modules.named_parameters()}
        for optimizer in self._optimizers:
            optimizer.step(gradients)
        self._modules.zero_grad()

    def weights(self) -> Tensor:
        return _flat_weights(self._modules)


class Tapped(NamedTuple):
    sent: Tensor  # a row for each training row, in the order of training
    returned: Tensor
    weights: Tensor  # of both parties, at the end


def tap(pair: Sequence[Party]) -> Tapped:
    """Trains the pair, and reads every frame that passed between them."""
    wire: list[Any] = []
    run_together(pair, wire)
    frames = [decode(frame) for frame in wire]

    def crossed(phase: str, gradient_of: str) -> Tensor:
        steps = [tensors for header, tensors in frames if header.phase == phase]
        return torch.cat([torch.cat([step[name, gradient_of] for name in _CROSSING], dim=1) for step in steps])

    return Tapped(crossed("train_net", ""), crossed("gradients", "loss"), _flat_weights(_modules(pair)))


class Trial(NamedTuple):
    """One way to train, under several seeds."""

    method: str
    setting: float
    labels: NDArray[np.bool_]  # of the test rows
    predictions: NDArray[np.float32]  # a row for each seed, and a column for each test row
    metrics: pd.DataFrame  # a row for each seed: auc, logloss, leak_auc, and bytes a row


def trial(
    method: str, setting: float, parties: Callable[..., Sequence[Party]], repeats: int, labels: NDArray[np.bool_]
) -> Trial:
    results = [_train(parties(run=run)) for run in range(whole_number("repeats", repeats, 1))]
    metrics, predictions = zip(*results, strict=True)
    return Trial(method, setting, labels, np.stack(predictions), pd.DataFrame(metrics, dtype=float))


def _train(pair: Sequence[Party]) -> tuple[dict[str, float], NDArray[np.float32]]:
    """The metrics, and the very predictions that they are of: a party reports only the former."""
    predicted = []

    def keep(module: torch.nn.Module, _: object, outputs: dict[str, Tensor]) -> None:
        if not module.training:
            predicted.append(outputs["pred_probs"][:, 0])

    pair[0].nets[0].module.register_forward_hook(keep)
    metrics = run_together(pair)
    scores = {name: metrics[name] for name in ("auc", "logloss", "leak_auc")}
    scores["bytes"] = metrics["bytes_sent"] / sum(metrics["rows"].values())
    return scores, torch.cat(predicted)[-metrics["rows"]["test"] :].numpy()  # the test rows are scored last
