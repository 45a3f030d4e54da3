"""What a party does with a batch. The follower sends its remote outputs, and the leader returns their gradients.

Each then updates its own weights. Only the leader has the labels, so only it knows the scores and the leak.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ctrlab.errors import UsageError
from ctrlab.federated import privacy
from ctrlab.federated.config import Phase, names
from ctrlab.federated.errors import PeerError
from ctrlab.federated.frames import Channel, Header, Name, Waiting, decode
from ctrlab.federated.nets import Net
from ctrlab.federated.wiring import Wiring
from ctrlab.store import Batch
from ctrlab.training.metrics import Scores, auc, logloss

Features = Callable[[Batch], Mapping[str, Tensor]]


def _header(phase: str, step: int, batch: Batch) -> Header:
    return Header(phase=phase, step=step, rows=hashlib.blake2s(batch.row.numpy().tobytes(), digest_size=8).hexdigest())


def _last_column(tensor: Tensor) -> Tensor:
    """Of binary labels or chances, or of the last class of several."""
    return tensor.reshape(len(tensor), -1)[:, -1]


class Steps:
    def __init__(
        self, nets: Sequence[Net], wiring: Wiring, features: Features, channel: Channel, secret: bytes
    ) -> None:
        self._nets, self._wiring, self._features, self._channel, self._secret = nets, wiring, features, channel, secret
        self._leads = wiring.role == "leader"
        self.leaks = {"rows": 0.0, "norm": 0.0, "direction": 0.0}  # sums over batches, weighted by their rows

    def train(self, step: int, batch: Batch) -> Waiting[None]:
        wiring, tensors = self._wiring, dict(self._features(batch))
        labels = tensors.get(wiring.label)
        if wiring.label_dp:
            true = tensors[wiring.label]
            tensors[wiring.label] = privacy.randomise_labels(true, batch.row, wiring.label_dp.eps, self._secret)
        yield from self._forward("train_net", step, batch, tensors)

        returned: dict[Name, Tensor] = {}
        if not self._leads:
            returned = yield from self._channel.receive(_header("gradients", step, batch), wiring.gradients)
            if any(gradient.shape != tensors[name].shape for (name, _), gradient in returned.items()):
                raise PeerError("a malformed frame arrived: a gradient does not have the shape of its tensor")
        for number in reversed(wiring.order["train_net"]):
            self._nets[number].pass_back(returned)
        if self._leads and wiring.crossing["train_net"]:  # before the leader's own updates, so that both work at once
            self._return_gradients(step, batch, {name: returned[name] for name in wiring.gradients}, labels)
        for net, gradients in [(net, net.gradients(returned)) for net in self._nets]:
            net.update(gradients)

    def _forward(self, phase: Phase, step: int, batch: Batch, tensors: dict[str, Tensor]) -> Waiting[None]:
        """Add every net's outputs to `tensors`. The leader waits for the follower's only when a net needs them."""
        header, crossing = _header(phase, step, batch), [(name, "") for name in self._wiring.crossing[phase]]
        for number in self._wiring.order[phase]:
            net, ahead = self._nets[number], {}
            if not tensors.keys() >= set(names(net.config.signature(phase).inputs)):
                ahead = net.work_ahead(phase, tensors)
                received = yield from self._channel.receive(header, crossing)
                if any(tensor.shape[:1] != batch.row.shape for tensor in received.values()):
                    raise PeerError(f"a remote tensor's first dimension is not the batch's {len(batch.row):,} rows")
                tensors |= {name: tensor for (name, _), tensor in received.items()}
            tensors |= net.forward(phase, tensors, **ahead)
        if not self._leads and crossing:
            self._channel.send(header, {name: tensors[name[0]] for name in crossing}, self._wiring.compression[phase])

    def _return_gradients(self, step: int, batch: Batch, exact: dict[Name, Tensor], labels: Tensor | None) -> None:
        noise = self._wiring.gradient_noise
        sent = privacy.add_noise(exact, noise.ratio, self._secret, step) if noise else exact
        frame = self._channel.send(_header("gradients", step, batch), sent, self._wiring.compression["train_net"])
        if not exact:
            return
        clicks = (batch.label if labels is None else _last_column(labels)).numpy()
        scores = privacy.leak_scores(privacy.side_by_side(decode(frame)[1]), privacy.side_by_side(exact), clicks)
        if scores:
            for name, value in zip(self.leaks, (1, *scores), strict=True):
                self.leaks[name] += value * len(clicks)

    def evaluate(self, step: int, batches: Iterable[Batch]) -> Waiting[Scores | None]:
        """Against the true labels. The follower helps, and is not told the result."""
        wiring, found, classes = self._wiring, [], 2
        for batch in batches:
            tensors = dict(self._features(batch))
            yield from self._forward("eval_net", step, batch, tensors)
            if self._leads:
                labels, chances = tensors[wiring.label], tensors[wiring.prediction]
                if chances.numel() != labels.numel() or not ((chances >= 0) & (chances <= 1)).all():
                    raise UsageError(
                        f"{wiring.prediction!r}, as the last output of eval_net, must be the chance of each "
                        f"{wiring.label!r}, between 0 and 1. If it is meant to be, lower the learning rates"
                    )
                found.append(torch.stack([_last_column(labels), _last_column(chances)]).float().numpy())
                classes = max(2, labels[0].numel())
        if not found:
            return None
        clicks, predicted = np.hstack(found)
        corrected = privacy.undo_drift(predicted, wiring.label_dp.eps, classes) if wiring.label_dp else predicted
        return Scores(auc(clicks, predicted), logloss(clicks, corrected))
