"""MindSpore Federated's YAML for one net of a party, validated. Every message names the file, the line and the key.

Reading checks what one file can show. What needs the net is checked in `nets`, and what needs other files in `wiring`.
The fields of these classes feed a digest that checkpoints hold, so adding one would make old checkpoints another run's.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from ctrlab.federated.compression import Method
from ctrlab.federated.errors import ConfigError, ConfigWarning
from ctrlab.federated.places import Key as Key
from ctrlab.federated.places import describe_place, explain, read_yaml
from ctrlab.training.optimizers import RULES
from ctrlab.util.files import PathLike

CKPT_PATH = "./checkpoints"
_NAME = r"[^\x00-\x1f\x7f-\x9f]{0,100}"  # short and printable, as the other party is told names
Role = Literal["leader", "follower"]
Phase = Literal["train_net", "eval_net"]
PHASES: tuple[Phase, ...] = ("train_net", "eval_net")


def _empty_if_blank(value: Any) -> Any:
    return {} if value is None else value


def _number_or_name(sens: Any) -> Any:
    if not isinstance(sens, str | int | float | None) or not re.fullmatch(_NAME, str(sens)):
        raise ValueError("should be a number or the name of an output")
    if sens is None or sens == "":
        return 1.0
    return _number_if_possible(sens) if isinstance(sens, str) else float(sens)


def _number_if_possible(value: Any) -> Any:
    """YAML takes 1e3 for text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


Sens = Annotated[float | str, BeforeValidator(_number_or_name)]
Count = Annotated[PositiveInt, BeforeValidator(_number_if_possible)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any) -> Any:
        return _empty_if_blank(value)


class Named(_Section):
    name: Annotated[str, Field(min_length=1, pattern=f"^{_NAME}$")]


class Port(Named):
    """An input or an output of a net."""

    compress_type: Method | None = None
    bit_num: Annotated[int, Field(ge=1, le=8)] = 8


class Input(Port):
    source: Literal["local", "remote"] = "local"


class Output(Port):
    destination: Literal["local", "remote"] = "local"


class Signature(_Section):
    name: Annotated[str, Field(pattern=r"^[^/\\\x00]*$", max_length=100)] = ""  # part of a file name
    inputs: Annotated[list[Input], Field(min_length=1)]
    outputs: Annotated[list[Output], Field(min_length=1)]


class EvalSignature(Signature):
    gt: str = ""  # "ground truth": the name of the label


class Model(_Section):
    train_net: Signature
    eval_net: EvalSignature


class Scaler(_Section):
    """Asks for the gradients of `output` for `inputs`. `sens` is where the backward pass starts from."""

    inputs: list[Named]
    output: Named
    sens: Sens = 1.0


class Grad(Scaler):
    """Asks for the gradients of `output` for parameters."""

    params: list[Named] | None = None


class Opt(_Section):
    type: str
    grads: Annotated[list[Grad], Field(min_length=1)]
    params: list[Named] | None = None
    hyper_parameters: Annotated[dict[str, Any], BeforeValidator(_empty_if_blank)] = {}


class Dataset(_Section):
    name: str = ""
    features: list[str] = []
    labels: list[str] = []


class Schedule(_Section):
    epochs: Count = 1
    batch_size: Count = 1
    is_eval: bool = False


class Budget(_Section):
    eps: NonNegativeFloat = 1.0


class Noise(_Section):
    ratio: NonNegativeFloat


class Privacy(_Section):
    label_dp: Budget | None = None
    gradient_noise: Noise | None = None  # ctrlab's own key
    embedding_dp: Budget | None = None  # this and the next are read so as to be refused by name
    TEE: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _on_if_named(cls, value: Any) -> Any:
        """A bare `label_dp:` asks for protection, and must not mean none."""
        if not isinstance(value, dict):
            return value
        return {key: _empty_if_blank(inner) for key, inner in value.items()}


class Config(_Section):
    role: Role
    model: Model
    opts: list[Opt] = []
    grad_scalers: list[Scaler] = []
    dataset: Dataset = Dataset()
    hyper_parameters: Schedule = Schedule()
    privacy: Privacy = Privacy()
    ckpt_path: str = CKPT_PATH

    _origin: str = PrivateAttr("the configuration")
    _lines: dict[Key, int] = PrivateAttr({})

    @classmethod
    def read(cls, path: PathLike) -> Self:
        content, lines = read_yaml(path)
        return cls.parse(content, str(path), lines)

    @classmethod
    def parse(cls, content: Any, origin: str = "the configuration", lines: Mapping[Key, int] | None = None) -> Self:
        """From what `yaml.safe_load` gives."""
        lines = dict(lines or {})
        try:
            config = cls.model_validate(content)
        except ValidationError as error:
            key, cause = explain(error, _all_keys(_Section))
            raise ConfigError(f"{describe_place(origin, lines, key)}: {cause}") from None
        config._origin = origin
        config._lines = lines
        config._check_ports()
        config._check_differentiations()
        config._complete_optimizers()
        return config

    def place(self, *key: str | int) -> str:
        return describe_place(self._origin, self._lines, key)

    def error(self, key: Key, cause: str) -> ConfigError:
        return ConfigError(f"{self.place(*key)}: {cause}")

    def warn(self, key: Key, cause: str) -> None:
        warnings.warn(f"{self.place(*key)}: {cause}", ConfigWarning, stacklevel=2)

    def phases(self) -> tuple[Phase, ...]:
        """Those that will run."""
        return PHASES if self.hyper_parameters.is_eval else ("train_net",)

    def signature(self, phase: Phase) -> Signature:
        return getattr(self.model, phase)

    def inputs(self, phase: Phase) -> Iterator[tuple[Key, Input]]:
        for number, port in enumerate(self.signature(phase).inputs):
            yield ("model", phase, "inputs", number), port

    def outputs(self, phase: Phase) -> Iterator[tuple[Key, Output]]:
        for number, port in enumerate(self.signature(phase).outputs):
            yield ("model", phase, "outputs", number), port

    def differentiations(self) -> Iterator[tuple[Key, Scaler]]:
        """Every entry of `opts[].grads` and of `grad_scalers`."""
        for opt_number, opt in enumerate(self.opts):
            for number, grad in enumerate(opt.grads):
                yield ("opts", opt_number, "grads", number), grad
        for number, scaler in enumerate(self.grad_scalers):
            yield ("grad_scalers", number), scaler

    def _check_ports(self) -> None:
        for phase in PHASES:
            for ports in (self.inputs(phase), self.outputs(phase)):
                seen = set()
                for key, port in ports:
                    if port.name in seen:
                        raise self.error(key, f"{port.name!r} is listed twice")
                    seen.add(port.name)
                    if "bit_num" in port.model_fields_set and port.compress_type in (None, "no_compress"):
                        self.warn(key, "bit_num does nothing without a compress_type of min_max or bit_pack")

    def _check_differentiations(self) -> None:
        inputs = names(self.model.train_net.inputs)
        outputs = names(self.model.train_net.outputs)
        for key, entry in self.differentiations():
            if entry.output.name not in outputs:
                raise self.error((*key, "output"), lacks("train_net has no output", entry.output.name, outputs))
            for number, name in enumerate(names(entry.inputs)):
                if name not in inputs:
                    raise self.error((*key, "inputs", number), lacks("train_net has no input", name, inputs))
            if isinstance(entry, Grad) and names(entry.inputs) != inputs:
                raise self.error((*key, "inputs"), f"these must be train_net's inputs, in order: {', '.join(inputs)}")

    def _complete_optimizers(self) -> None:
        """Checks each one's `hyper_parameters`, and adds the defaults."""
        for number, opt in enumerate(self.opts):
            rule = RULES.get(opt.type)
            if rule is None:  # refused only when it is to be run
                continue
            section = ("opts", number, "hyper_parameters")
            try:
                settings = rule.model_validate(opt.hyper_parameters).model_dump()
            except ValidationError as error:
                key, cause = explain(error, list(rule.model_fields), list_keys=True)
                raise self.error((*section, *key), cause) from None
            opt.hyper_parameters.update(settings)
            if settings.get("dampening") and not settings["momentum"]:
                self.warn((*section, "dampening"), "this has no effect without momentum")


def names(items: Sequence[Named]) -> list[str]:
    return [item.name for item in items]


def lacks(what: str, name: str, known: Sequence[str]) -> str:
    """The cause in a message about a name that is not among the known ones."""
    return f"{what} {name!r}; there are {', '.join(known)}" if known else f"{what} {name!r}"


def _all_keys(section: type[BaseModel]) -> list[str]:
    """Of a section and of every kind of section under it."""
    keys = list(section.model_fields)
    for subclass in section.__subclasses__():
        keys += _all_keys(subclass)
    return keys
