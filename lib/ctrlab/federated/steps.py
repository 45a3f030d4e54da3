"""What a party does with a batch. The follower sends its remote outputs, and the leader returns their gradients.

Each then updates its own weights. Only the leader has the labels, so only it knows the scores and the leak.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrlab.errors import UsageError
from ctrlab.federated import privacy
from ctrlab.federated.config import Phase, names
from ctrlab.federated.errors import PeerError
from ctrlab.federated.features import Features
from ctrlab.federated.frames import Channel, Header, Name, Waiting, decode
from ctrlab.federated.nets import Net
from ctrlab.federated.wiring import Wiring
from ctrlab.store import Batch
from ctrlab.training.loop import diverged
from ctrlab.training.metrics import Scores, auc, logloss


def _header(phase: str, step: int, batch: Batch) -> Header:
    rows = hashlib.blake2s(batch.row.numpy().tobytes(), digest_size=8).hexdigest()
    return Header(phase=phase, step=step, rows=rows)


def _last_column(tensor: Tensor) -> Tensor:
    """Of binary labels or probabilities, or of the last class of several."""
    return tensor.reshape(len(tensor), -1)[:, -1]


def _first_label(batch: Batch) -> Any:
    return batch.label if batch.label is None or batch.label.ndim == 1 else batch.label[:, 0]


class Steps:
    def __init__(
        self, nets: Sequence[Net], wiring: Wiring, features: Features, channel: Channel, secret: bytes
    ) -> None:
        self._nets = nets
        self._wiring = wiring
        self._features = features
        self._channel = channel
        self._secret = secret
        self._leads = wiring.role == "leader"
        self.leaks = {"rows": 0.0, "norm": 0.0, "direction": 0.0}  # sums over batches, weighted by their rows

    def train(self, step: int, batch: Batch) -> Waiting[None]:
        wiring = self._wiring
        tensors = dict(self._features(batch))
        true_labels = tensors.get(wiring.label, _first_label(batch))
        if wiring.label_dp:
            tensors[wiring.label] = privacy.randomise_labels(true_labels, batch.row, wiring.label_dp.eps, self._secret)
        yield from self._forward("train_net", step, batch, tensors)

        returned: dict[Name, Tensor] = {}
        if not self._leads:
            returned = yield from self._receive_gradients(step, batch, tensors)
        for number in reversed(wiring.order["train_net"]):
            self._nets[number].pass_back(returned)
        if self._leads and wiring.crossing["train_net"]:  # before the leader's own updates, so that both work at once
            self._return_gradients(step, batch, {name: returned[name] for name in wiring.gradients}, true_labels)
        gradients = [net.gradients(returned) for net in self._nets]  # all of them before any weight changes
        for net, its_own in zip(self._nets, gradients, strict=True):
            net.update(its_own)

    def _forward(self, phase: Phase, step: int, batch: Batch, tensors: dict[str, Tensor]) -> Waiting[None]:
        """Add every net's outputs to `tensors`. The leader waits for the follower's only when a net needs them."""
        header = _header(phase, step, batch)
        crossing = self._wiring.crossing[phase]
        for number in self._wiring.order[phase]:
            net = self._nets[number]
            ahead = {}
            if any(name not in tensors for name in names(net.config.signature(phase).inputs)):
                ahead = net.work_ahead(phase, tensors)
                tensors |= yield from self._receive_tensors(header, crossing, len(batch.row))
            tensors |= net.forward(phase, tensors, **ahead)
        if not self._leads and crossing:
            sent = {(name, ""): tensors[name] for name in crossing}
            self._channel.send(header, sent, self._wiring.compression[phase])

    def _receive_tensors(self, due: Header, crossing: Sequence[str], rows: int) -> Waiting[dict[str, Tensor]]:
        received = yield from self._channel.receive(due, [(name, "") for name in crossing])
        if any(tensor.shape[:1] != (rows,) for tensor in received.values()):
            raise PeerError(f"a remote tensor's first dimension is not the batch's {rows:,} rows")
        return {name: tensor for (name, _), tensor in received.items()}

    def _receive_gradients(self, step: int, batch: Batch, tensors: dict[str, Tensor]) -> Waiting[dict[Name, Tensor]]:
        received = yield from self._channel.receive(_header("gradients", step, batch), self._wiring.gradients)
        if any(gradient.shape != tensors[name].shape for (name, _), gradient in received.items()):
            raise PeerError("a malformed frame arrived: a gradient does not have the shape of its tensor")
        return received

    def _return_gradients(self, step: int, batch: Batch, exact: dict[Name, Tensor], labels: Tensor) -> None:
        noise = self._wiring.gradient_noise
        sent = privacy.add_noise(exact, noise.ratio, self._secret, step) if noise else exact
        frame = self._channel.send(_header("gradients", step, batch), sent, self._wiring.compression["train_net"])
        if exact:
            _, as_received = decode(frame)
            self._measure_leak(as_received, exact, labels)

    def _measure_leak(self, received: dict[Name, Tensor], exact: dict[Name, Tensor], labels: Tensor) -> None:
        clicks = _last_column(labels).numpy()
        scores = privacy.leak_scores(privacy.side_by_side(received), privacy.side_by_side(exact), clicks)
        if scores is None:
            return
        by_norm, by_direction = scores
        self.leaks["rows"] += len(clicks)
        self.leaks["norm"] += by_norm * len(clicks)
        self.leaks["direction"] += by_direction * len(clicks)

    def mean_leaks(self) -> dict[str, float]:
        """Each attack's AUC, or nothing where none was measured."""
        if not self.leaks["rows"]:
            return {}
        return {attack: self.leaks[attack] / self.leaks["rows"] for attack in ("norm", "direction")}

    def evaluate(self, step: int, batches: Iterable[Batch]) -> Waiting[Scores | None]:
        """Against the true labels, with the leader's weights. The follower helps, and is not told the result."""
        wiring = self._wiring
        results = []  # of each batch: a row of labels over a row of probabilities
        row_weights = []
        classes = 2
        for batch in batches:
            tensors = dict(self._features(batch))
            yield from self._forward("eval_net", step, batch, tensors)
            if self._leads:
                labels = tensors[wiring.label]
                probabilities = tensors[wiring.prediction]
                self._check_probabilities(probabilities, labels)
                results.append(torch.stack([_last_column(labels), _last_column(probabilities)]).float().numpy())
                classes = max(2, labels[0].numel())
                if (weight := getattr(batch, "weight", None)) is not None:
                    row_weights.append(weight)
        if not results:
            return None
        clicks, predicted = np.hstack(results)
        corrected = privacy.undo_drift(predicted, wiring.label_dp.eps, classes) if wiring.label_dp else predicted
        weights = np.concatenate(row_weights) if row_weights else None
        return Scores(auc(clicks, predicted, weights), logloss(clicks, corrected, weights))

    def _check_probabilities(self, probabilities: Tensor, labels: Tensor) -> None:
        name = self._wiring.prediction
        if probabilities.numel() == labels.numel() and ((probabilities >= 0) & (probabilities <= 1)).all():
            return
        if not probabilities.isfinite().all():
            raise diverged(repr(name))
        raise UsageError(
            f"{name!r}, as the last output of eval_net, must be the probability of each {self._wiring.label!r}, "
            "between 0 and 1"
        )
