"""A module with its YAML: its forward pass, the gradients it passes back, and its optimizers.

All gradients of a step come from one forward pass, and no weight changes before the last of them is taken.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ctrlab.federated.config import PHASES, Config, Key, Named, Phase, Scaler, lacks, names
from ctrlab.federated.frames import Name
from ctrlab.training.optimizers import RULES, Optimizer, tensors_of


def refuse_unsupported(config: Config) -> None:
    no_enclave = "TEE (a trusted execution environment), which ctrlab does not run"
    if config.privacy.TEE is not None:
        raise config.error(("privacy", "TEE"), f"this asks for {no_enclave}")
    for phase in PHASES:
        for key, port in [*config.inputs(phase), *config.outputs(phase)]:
            if _names_a_tee(port.name):
                raise config.error(key, f"{port.name!r} is made in a {no_enclave}. Rename it to train without one")
    for key, entry in config.differentiations():
        if _names_a_tee(str(entry.sens)):
            raise config.error((*key, "sens"), f"{entry.sens!r} is made in a {no_enclave}")
    for number, opt in enumerate(config.opts):
        if opt.type not in RULES:
            raise config.error(("opts", number, "type"), lacks("ctrlab does not run the optimizer", opt.type, [*RULES]))
    if config.privacy.embedding_dp:
        raise config.error(("privacy", "embedding_dp"), "ctrlab does not run embedding_dp")


def _names_a_tee(name: str) -> bool:
    """Upstream marks the tensors of its enclave's net by name alone."""
    return "tee" in name.lower().split("_")


def _accumulate(sums: dict[Any, Tensor], name: Name | str, gradient: Tensor) -> None:
    if name not in sums:
        sums[name] = gradient
    elif sums[name].is_sparse:  # torch adds a sparse tensor to a dense one, but not the other way round
        sums[name] = gradient + sums[name]
    else:
        sums[name] = sums[name] + gradient


class _GradsEntry(NamedTuple):
    key: Key
    grad: Scaler
    weights: dict[str, Tensor]


class Net:
    """`module` gets train_net's inputs in order, and returns its outputs in order or as a dict by name.

    `eval_module` does the same for eval_net and shares the weights. Without one, `module` is called in eval mode.
    A leader's module may have a method `ahead(features)`, which runs while the follower computes. `forward` then gets
    its result as the keyword argument `ahead`.
    """

    def __init__(self, config: Config, module: nn.Module, eval_module: nn.Module | None = None) -> None:
        refuse_unsupported(config)
        self.config = config
        self.module = module
        self._modules: dict[Phase, nn.Module] = {"train_net": module, "eval_net": module}
        if eval_module is not None:
            self._modules["eval_net"] = eval_module
        for phase in config.phases():
            try:
                inspect.signature(self._modules[phase].forward).bind(*config.signature(phase).inputs)
            except TypeError as error:
                raise config.error(("model", phase, "inputs"), f"they do not fit the module: {error}") from None
        self._last_phase: Phase = "train_net"
        self._differentiated_inputs: set[str] = set()
        for scaler in config.grad_scalers:
            self._differentiated_inputs.update(names(scaler.inputs))
        self._inputs: dict[str, Tensor] = {}  # this and the next are of the latest forward pass
        self._outputs: dict[str, Tensor] = {}
        self._optimizers: list[Optimizer] = []
        self._entries: list[list[_GradsEntry]] = []  # for each optimizer
        self._is_first_step = True
        self._build_optimizers({name: weight for name, weight in module.named_parameters() if weight.requires_grad})

    def _build_optimizers(self, trainable: dict[str, Tensor]) -> None:
        claimed: set[str] = set()
        trained: set[str] = set()
        for opt_number, opt in enumerate(self.config.opts):
            chosen = self._select(("opts", opt_number), opt.params, trainable)
            if twice := [name for name in chosen if name in claimed]:
                self.config.warn(("opts", opt_number), f"an earlier optimizer also updates {', '.join(twice)}")
            claimed.update(chosen)
            self._optimizers.append(Optimizer(RULES[opt.type].model_validate(opt.hyper_parameters), chosen))
            entries = []
            for number, grad in enumerate(opt.grads):
                key = ("opts", opt_number, "grads", number)
                weights = self._select(key, grad.params, chosen)
                entries.append(_GradsEntry(key, grad, weights))
                trained.update(weights)
            self._entries.append(entries)
        if idle := [name for name in trainable if name not in trained]:
            self.config.warn(("opts",), f"no optimizer updates {', '.join(idle)}")

    def _select(self, key: Key, params: Sequence[Named] | None, among: dict[str, Tensor]) -> dict[str, Tensor]:
        """The parameters whose names contain one of `params`. The schema says that an empty list means all."""
        if not params:
            return among
        patterns = names(params)
        for number, pattern in enumerate(patterns):
            if not any(pattern in name for name in among):
                self.config.warn((*key, "params", number), lacks("no parameter's name contains", pattern, [*among]))
        return {name: weight for name, weight in among.items() if any(pattern in name for pattern in patterns)}

    def _module(self, phase: Phase) -> nn.Module:
        """In the mode for the phase. Setting that visits every layer, so it is not done at each step."""
        module = self._modules[phase]
        training = phase == "train_net"
        # The module's own flag is not enough: the other phase's module may have switched layers that the two share.
        if phase != self._last_phase or module.training != training:
            module.train(training)
        self._last_phase = phase
        return module

    def work_ahead(self, phase: Phase, local: Mapping[str, Tensor]) -> dict[str, Any]:
        """Keyword arguments for `forward`, from what the module can do while the follower is still at work."""
        module: Any = self._module(phase)
        if not hasattr(module, "ahead"):
            return {}
        with torch.set_grad_enabled(module.training):
            return {"ahead": module.ahead(local)}

    def forward(self, phase: Phase, tensors: Mapping[str, Tensor], **ahead: Any) -> dict[str, Tensor]:
        module = self._module(phase)
        # Detached, so that gradients pass between nets only as `grad_scalers` say.
        self._inputs = {name: tensors[name].detach() for name in names(self.config.signature(phase).inputs)}
        for name, tensor in self._inputs.items():
            if module.training and name in self._differentiated_inputs and tensor.is_floating_point():
                tensor.requires_grad_()
        with torch.set_grad_enabled(module.training):
            self._outputs = self._by_name(phase, module(*self._inputs.values(), **ahead))
        return self._outputs

    def _by_name(self, phase: Phase, result: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> dict[str, Tensor]:
        wanted = names(self.config.signature(phase).outputs)
        if isinstance(result, Mapping):
            for key, port in self.config.outputs(phase):
                if port.name not in result:
                    raise self.config.error(key, lacks("the module returns no", port.name, [*result]))
            return {name: result[name] for name in wanted}
        outputs = [result] if isinstance(result, Tensor) else result
        if len(outputs) != len(wanted):
            cause = f"there are {len(wanted)}, but the module returns {len(outputs)}"
            raise self.config.error(("model", phase, "outputs"), cause)
        return dict(zip(wanted, outputs, strict=True))

    def _differentiate(
        self, entry: Scaler, among: Mapping[str, Tensor], returned: Mapping[Name, Tensor]
    ) -> dict[str, Tensor]:
        """The gradients of an entry's output for those of the tensors that it depends on."""
        output = self._outputs[entry.output.name]
        among = {name: tensor for name, tensor in among.items() if tensor.requires_grad}
        if not among or not output.requires_grad:
            return {}
        if isinstance(entry.sens, str):
            seed = returned[entry.output.name, entry.sens]
        else:
            seed = torch.full_like(output, entry.sens)
        # torch checks an explicit seed's shape by importing sympy, which takes seconds. A scalar needs none.
        found = torch.autograd.grad((output * seed).sum(), [*among.values()], retain_graph=True, allow_unused=True)
        return {name: gradient for name, gradient in zip(among, found, strict=True) if gradient is not None}

    def pass_back(self, returned: dict[Name, Tensor]) -> None:
        """Add to `returned` what `grad_scalers` ask for."""
        for scaler in self.config.grad_scalers:
            inputs = {name: self._inputs[name] for name in names(scaler.inputs)}
            found = self._differentiate(scaler, inputs, returned)
            for name, tensor in inputs.items():
                gradient = found[name] if name in found else torch.zeros_like(tensor)
                _accumulate(returned, (name, scaler.output.name), gradient)

    def gradients(self, returned: Mapping[Name, Tensor]) -> list[dict[str, Tensor]]:
        """For each optimizer, the sum of its `grads` entries."""
        sums = []
        for entries in self._entries:
            total: dict[str, Tensor] = {}
            for key, grad, weights in entries:
                found = self._differentiate(grad, weights, returned)
                if self._is_first_step and weights and not found:
                    cause = f"this has no effect, as {grad.output.name!r} does not depend on {', '.join(weights)}"
                    self.config.warn(key, cause)
                for name, gradient in found.items():
                    _accumulate(total, name, gradient)
            sums.append(total)
        self._is_first_step = False
        self._inputs = {}  # with the outputs, this frees the graph
        self._outputs = {}
        return sums

    def update(self, gradients: list[dict[str, Tensor]]) -> None:
        for optimizer, its_own in zip(self._optimizers, gradients, strict=True):
            optimizer.step(its_own)

    def tensors(self) -> dict[str, Tensor]:
        """All that a checkpoint must hold, not copied."""
        optimizers = {f"opts/{number}": optimizer for number, optimizer in enumerate(self._optimizers)}
        return self.module.state_dict() | tensors_of(optimizers)
