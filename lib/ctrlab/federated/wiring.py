"""How a party's nets fit each other, its data and the other party, from the configurations alone.

Tensors go by name. One that a party's own net takes stays with that party, whatever it is marked. Between the parties,
tensors go from the follower to the leader and their gradients come back.
"""

import graphlib
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

from ctrlab.federated.compression import Compression
from ctrlab.federated.config import PHASES, Config, Key, Phase, Port, Role, lacks, names
from ctrlab.federated.frames import Name
from ctrlab.federated.terms import Terms, check_fit

__all__ = ["Terms", "Wiring", "check_fit"]


class Wiring:
    """`features` names the tensors that the party's own data provides."""

    def __init__(self, configs: Sequence[Config], features: Collection[str]) -> None:
        self._configs = configs
        self._features = list(features)
        self._places: dict[str, str] = {}  # the file and line of each setting, tensor and gradient in the terms
        self.role = self._agreed("role")
        self.epochs: int = self._agreed("hyper_parameters", "epochs")
        self.batch_size: int = self._agreed("hyper_parameters", "batch_size")
        self.is_eval: bool = self._agreed("hyper_parameters", "is_eval")
        self.order: dict[Phase, list[int]] = {}  # of the nets, each after those that it takes tensors from
        self.crossing: dict[Phase, list[str]] = {}  # tensors that go from one party to the other
        for phase in configs[0].phases():
            self._connect(phase)
        if self.role == "follower" and not self.crossing["train_net"]:
            key = ("model", "train_net", "outputs")
            raise configs[0].error(key, "a follower needs one whose destination is remote")
        self.local_gradients: set[Name] = set()  # those that one of its nets passes back to another
        self.gradients: list[Name] = []  # those that cross
        self._route_gradients()
        self.compression = {phase: self._compression(phase) for phase in self.order}
        self.label, self.prediction = self._evaluated()
        self.label_dp = self._protection("label_dp")
        self.gradient_noise = self._protection("gradient_noise")
        self.protects_labels = bool(self.label_dp or self.gradient_noise)

    def terms(self, settings: dict[str, int], ids: int) -> Terms:
        """`settings` are those that come from options, and not from the YAML."""
        schedule = {"epochs": self.epochs, "batch_size": self.batch_size, "is_eval": self.is_eval}
        tensors = []
        for phase, crossing in self.crossing.items():
            tensors += [_describe(phase, name) for name in crossing]
        terms = Terms(
            protocol=1, role=self.role, settings=schedule | settings, tensors=tensors, gradients=self.gradients, ids=ids
        )
        places = self._places | dict.fromkeys(settings, f"the {self.role}'s options")
        return terms.model_copy(update={"places": places})  # not validated, since a path can hold any character

    def compressions_of(self, name: str) -> list[Compression | None]:
        """How this party compresses a tensor, or its gradient, in each phase where it sends that."""
        if self.role == "follower":
            phases = [phase for phase, crossing in self.crossing.items() if name in crossing]
        else:
            phases = ["train_net" for tensor, _ in self.gradients if tensor == name]
        return [self.compression[phase].get(name) for phase in phases]

    def _agreed(self, *key: str) -> Any:
        """The value of a key that all the party's files must have alike."""
        first = self._configs[0]
        agreed = reduce(getattr, key, first)
        for config in self._configs[1:]:
            value = reduce(getattr, key, config)
            if value != agreed:
                raise config.error(key, f"it is {value} here, but {agreed} in {first.place(*key)}")
        self._places[key[-1]] = first.place(*key)
        return agreed

    def _connect(self, phase: Phase) -> None:
        makers = self._makers(phase)
        self.crossing[phase] = []
        for config in self._configs:
            self._find_inputs(phase, config, makers)
        inputs_by_net = [names(config.signature(phase).inputs) for config in self._configs]
        for config in self._configs:
            for key, output in config.outputs(phase):
                stays = any(output.name in inputs for inputs in inputs_by_net)
                if output.destination == "remote" and not stays:
                    self._cross(phase, config, key, output.name, "follower")
        sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        for number, inputs in enumerate(inputs_by_net):
            sorter.add(number, *(makers[name] for name in inputs if name in makers))
        try:
            self.order[phase] = list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            key = ("model", phase, "inputs")
            raise self._configs[cycle[0]].error(key, "they depend on this net's own outputs") from None

    def _makers(self, phase: Phase) -> dict[str, int]:
        """For each output, the number of the net that makes it."""
        makers: dict[str, int] = {}
        for number, config in enumerate(self._configs):
            for key, output in config.outputs(phase):
                if output.name in makers or output.name in self._features:
                    raise config.error(key, f"the {self.role} already has a tensor named {output.name!r}")
                makers[output.name] = number
        return makers

    def _find_inputs(self, phase: Phase, config: Config, makers: Collection[str]) -> None:
        for key, port in config.inputs(phase):
            if port.name in makers:
                continue
            if port.source == "remote" and port.name not in self._features:
                self._cross(phase, config, key, port.name, "leader")
            elif port.source == "remote":
                raise config.error(key, f"{port.name!r} is the {self.role}'s own data, so its source is local")
            elif port.name not in self._features:
                known = [*self._features, *makers]
                raise config.error(key, lacks(f"the {self.role} has no local tensor", port.name, known))

    def _cross(self, phase: Phase, config: Config, key: Key, name: str, allowed: Role) -> None:
        """Records a tensor that crosses. Only the `allowed` role can have it on this side of a net."""
        if self.role != allowed:
            raise config.error(
                key,
                f"no other net of the {self.role} is joined to {name!r}, and tensors only go from follower to leader",
            )
        if name not in self.crossing[phase]:
            self.crossing[phase].append(name)
            self._places[_describe(phase, name)] = config.place(*key)

    def _route_gradients(self) -> None:
        """A `sens` that is a name asks for a gradient, which a scaler of this party gives, or else the leader."""
        crossing = self.crossing["train_net"]
        given: set[Name] = set()
        for config in self._configs:
            for scaler in config.grad_scalers:
                given |= {(name, scaler.output.name) for name in names(scaler.inputs)}
        asked_of_leader: set[Name] = set()
        for config in self._configs:
            for key, entry in config.differentiations():
                if not isinstance(entry.sens, str):
                    continue
                name = entry.output.name
                gradient = (name, entry.sens)
                if gradient in given:
                    self.local_gradients.add(gradient)
                elif name in crossing:
                    asked_of_leader.add(gradient)
                    self._places[f"{name}/{entry.sens}"] = config.place(*key, "sens")
                else:
                    cause = (
                        f"none of the {self.role}'s grad_scalers has the output {entry.sens!r} and the input {name!r}"
                    )
                    raise config.error((*key, "sens"), cause)
        if self.role == "follower":
            self.gradients = sorted(asked_of_leader)
        else:
            self.gradients = sorted((name, of) for name, of in given if name in crossing)

    def _compression(self, phase: Phase) -> dict[str, Compression]:
        """The sender chooses by name: a follower on its outputs, and a leader, for their gradients, on its inputs."""
        chosen: dict[str, Compression] = {}
        other_phases = [other for other in PHASES if other != phase]
        for listed in [*other_phases, phase]:  # the phase's own setting has the last word
            for config in self._configs:
                signature = config.signature(listed)
                ports: Sequence[Port] = signature.inputs if self.role == "leader" else signature.outputs
                for port in ports:
                    if port.compress_type:
                        chosen[port.name] = Compression(port.compress_type, port.bit_num)
        return chosen

    def _evaluated(self) -> tuple[str, str]:
        """The names of the label, and of the predicted probability: the last output of the net with a `gt`."""
        key = ("model", "eval_net", "gt")
        with_gt = [config for config in self._configs if config.model.eval_net.gt]
        if not with_gt:
            if self.role == "leader" and self.is_eval:
                raise self._configs[0].error(key, "is_eval needs the label's name here")
            return "label", ""
        config = with_gt[-1]
        if len(with_gt) > 1 or self.role == "follower":
            raise config.error(key, "only one net, and the leader's, can have a gt")
        signature = config.model.eval_net
        if signature.gt not in self._features:
            raise config.error(key, lacks("the leader's data has no", signature.gt, self._features))
        return signature.gt, signature.outputs[-1].name

    def _protection(self, name: str) -> Any:
        """A setting under `privacy`, which holds for the whole party."""
        asking = [config for config in self._configs if getattr(config.privacy, name)]
        for config in asking:
            if self.role == "follower":
                raise config.error(("privacy", name), "this protects labels, which only the leader has")
            if getattr(config.privacy, name) != getattr(asking[0].privacy, name):
                raise config.error(("privacy", name), f"it differs from {asking[0].place('privacy', name)}")
            if not any(self.label in names(other.model.train_net.inputs) for other in self._configs):
                raise config.error(("privacy", name), f"no train_net takes the label, {self.label!r}")
        return getattr(asking[0].privacy, name) if asking else None


def _describe(phase: Phase, name: str) -> str:
    return f"{name!r} of {phase}"
