"""Optimizers under MindSpore's names, arguments and formulas, which unlike torch's include FTRL.

A rule is validated settings plus an elementwise update. `Optimizer` applies one to whole parameters or, given a sparse
gradient, to the rows it names and to no others, so a step's cost does not depend on the size of a table.

What a rule keeps for each weight is called a slot. Checkpoints hold the slots' names, and digests of the rules' fields.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonPositiveFloat, PositiveFloat, model_validator
from torch import Tensor

from ctrlab.training.checkpoints import prefixed
from ctrlab.training.rows import sum_by_row

Fraction = Annotated[float, Field(ge=0, lt=1)]
Slots = dict[str, Tensor]


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    learning_rate: NonNegativeFloat = 1e-3
    loss_scale: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0
    use_locking: bool = False  # either value holds: one thread makes the updates

    @abstractmethod
    def slots(self) -> dict[str, float]:
        """What is kept for each weight, with its first value."""

    @abstractmethod
    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        """Change `weight` and `slots` in place. The first step is 1."""

    def prepare(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """The gradient as `update` takes it: unscaled, and with weight decay."""
        if self.loss_scale != 1:
            gradient = gradient / self.loss_scale
        if self.weight_decay:
            gradient = gradient.add(weight, alpha=self.weight_decay)
        return gradient


class FTRL(Rule):
    learning_rate: PositiveFloat = 1e-3
    initial_accum: NonNegativeFloat = 0.1
    lr_power: NonPositiveFloat = -0.5
    l1: NonNegativeFloat = 0.0
    l2: NonNegativeFloat = 0.0

    def slots(self) -> dict[str, float]:
        return {"squares": self.initial_accum, "linear": 0.0}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        before = slots["squares"].pow(-self.lr_power)
        after = slots["squares"].addcmul_(gradient, gradient).pow(-self.lr_power)
        linear = slots["linear"].add_(gradient)
        linear.addcmul_(after - before, weight, value=-1 / self.learning_rate)
        excess = linear.clamp(-self.l1, self.l1) - linear  # 0 within l1 of zero, where the weight becomes 0
        weight.copy_(torch.where(excess != 0, excess / (after / self.learning_rate + 2 * self.l2), 0))


class Adam(Rule):
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: PositiveFloat = 1e-8
    use_nesterov: bool = False
    use_amsgrad: bool = False

    def slots(self) -> dict[str, float]:
        if self.use_amsgrad:
            return {"mean": 0.0, "square": 0.0, "peak": 0.0}
        return {"mean": 0.0, "square": 0.0}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        mean = slots["mean"].lerp_(gradient, 1 - self.beta1)
        square = _average_square(slots["square"], gradient, self.beta2)
        if self.use_amsgrad:
            square = slots["peak"].clamp_(min=square)
        if self.use_nesterov:
            mean = mean.lerp(gradient, 1 - self.beta1)
        rate = self.learning_rate * math.sqrt(1 - self.beta2**step) / (1 - self.beta1**step)
        weight.addcdiv_(mean, square.sqrt().add_(self.eps), value=-rate)


class AdamWeightDecay(Rule):
    """Decay is applied to the weight and not to the gradient. As in MindSpore, there is no bias correction."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    eps: PositiveFloat = 1e-6

    def slots(self) -> dict[str, float]:
        return {"mean": 0.0, "square": 0.0}

    def prepare(self, weight: Tensor, gradient: Tensor) -> Tensor:
        return gradient / self.loss_scale

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        mean = slots["mean"].lerp_(gradient, 1 - self.beta1)
        root = _average_square(slots["square"], gradient, self.beta2).sqrt().add_(self.eps)
        weight.mul_(1 - self.learning_rate * self.weight_decay)
        weight.addcdiv_(mean, root, value=-self.learning_rate)


class SGD(Rule):
    learning_rate: NonNegativeFloat = 0.1
    momentum: NonNegativeFloat = 0.0
    dampening: NonNegativeFloat = 0.0
    nesterov: bool = False

    @model_validator(mode="after")
    def _check_nesterov(self) -> Self:
        if self.nesterov and (self.dampening or not self.momentum):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")
        return self

    def slots(self) -> dict[str, float]:
        return {"velocity": 0.0} if self.momentum else {}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        if self.momentum:
            dampening = self.dampening if step > 1 else 0.0
            velocity = slots["velocity"].mul_(self.momentum).add_(gradient, alpha=1 - dampening)
            gradient = gradient.add(velocity, alpha=self.momentum) if self.nesterov else velocity
        weight.sub_(gradient, alpha=self.learning_rate)


class Momentum(Rule):
    learning_rate: NonNegativeFloat = Field()  # MindSpore has no default
    momentum: NonNegativeFloat
    use_nesterov: bool = False

    def slots(self) -> dict[str, float]:
        return {"velocity": 0.0}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        velocity = slots["velocity"].mul_(self.momentum).add_(gradient)
        direction = gradient.add(velocity, alpha=self.momentum) if self.use_nesterov else velocity
        weight.sub_(direction, alpha=self.learning_rate)


class Adagrad(Rule):
    accum: NonNegativeFloat = 0.1
    update_slots: bool = True

    def slots(self) -> dict[str, float]:
        return {"squares": self.accum}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        squares = slots["squares"]
        if self.update_slots:
            squares.addcmul_(gradient, gradient)
        weight.sub_(torch.where(squares > 0, gradient / squares.sqrt(), 0), alpha=self.learning_rate)


class RMSProp(Rule):
    learning_rate: NonNegativeFloat = 0.1
    decay: Fraction = 0.9
    momentum: NonNegativeFloat = 0.0
    epsilon: PositiveFloat = 1e-10
    centered: bool = False

    def slots(self) -> dict[str, float]:
        if self.centered:
            return {"square": 1.0, "velocity": 0.0, "mean": 0.0}
        return {"square": 1.0, "velocity": 0.0}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        square = _average_square(slots["square"], gradient, self.decay)
        if self.centered:
            mean = slots["mean"].lerp_(gradient, 1 - self.decay)
            square = (square - mean.square()).clamp_(min=0)
        root = (square + self.epsilon).sqrt_()
        velocity = slots["velocity"].mul_(self.momentum).addcdiv_(gradient, root, value=self.learning_rate)
        weight.sub_(velocity)


class Adadelta(Rule):
    learning_rate: NonNegativeFloat = 1.0
    rho: Annotated[float, Field(ge=0, le=1)] = 0.9
    epsilon: PositiveFloat = 1e-6

    def slots(self) -> dict[str, float]:
        return {"square": 0.0, "moved": 0.0}

    def update(self, weight: Tensor, gradient: Tensor, slots: Slots, step: int) -> None:
        square = _average_square(slots["square"], gradient, self.rho)
        move = gradient * ((slots["moved"] + self.epsilon) / (square + self.epsilon)).sqrt_()
        _average_square(slots["moved"], move, self.rho)
        weight.sub_(move, alpha=self.learning_rate)


def _average_square(average: Tensor, value: Tensor, decay: float) -> Tensor:
    """Moves a running average of squares, in place."""
    return average.mul_(decay).addcmul_(value, value, value=1 - decay)


RULES: dict[str, type[Rule]] = {
    "FTRL": FTRL,
    "Adam": Adam,
    "LazyAdam": Adam,  # every rule is lazy on a sparse gradient
    "AdamWeightDecay": AdamWeightDecay,
    "SGD": SGD,
    "Momentum": Momentum,
    "Adagrad": Adagrad,
    "RMSProp": RMSProp,
    "Adadelta": Adadelta,
}


class Optimizer:
    def __init__(self, rule: Rule, parameters: Mapping[str, Tensor]) -> None:
        self.rule = rule
        self.parameters = dict(parameters)
        self._steps = torch.zeros((), dtype=torch.int64)
        self._slots: dict[str, Slots] = {}
        for name, weight in self.parameters.items():
            self._slots[name] = {slot: torch.full_like(weight, first) for slot, first in rule.slots().items()}

    @torch.no_grad()
    def step(self, gradients: Mapping[str, Tensor]) -> None:
        """Update those of its parameters that have a gradient."""
        step = int(self._steps.add_(1))
        for name, weight in self.parameters.items():
            if name not in gradients:
                continue
            gradient = gradients[name]
            slots = self._slots[name]
            if gradient.is_sparse:
                self._update_rows(weight, gradient, slots, step)
            else:
                self.rule.update(weight, self.rule.prepare(weight, gradient), slots, step)

    def _update_rows(self, table: Tensor, sparse: Tensor, slots: Slots, step: int) -> None:
        rows, gradient = sum_by_row(sparse._indices()[0], sparse._values())
        weight = table.index_select(0, rows)
        touched = {slot: values.index_select(0, rows) for slot, values in slots.items()}
        self.rule.update(weight, self.rule.prepare(weight, gradient), touched, step)
        table.index_copy_(0, rows, weight)
        for slot, values in touched.items():
            slots[slot].index_copy_(0, rows, values)

    def tensors(self) -> dict[str, Tensor]:
        """Its state, not copied: a checkpoint reads these and is restored into them."""
        tensors = {"steps": self._steps}
        for name, slots in self._slots.items():
            tensors |= prefixed(name, slots)
        return tensors


def tensors_of(optimizers: Mapping[str, Optimizer]) -> dict[str, Tensor]:
    """The states of several, each under its name."""
    tensors: dict[str, Tensor] = {}
    for name, optimizer in optimizers.items():
        tensors |= prefixed(name, optimizer.tensors())
    return tensors
