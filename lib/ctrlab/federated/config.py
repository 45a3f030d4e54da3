"""MindSpore Federated's YAML for one net of a party, validated. Every message names the file, the line and the key.

Reading checks what one file can show. What needs the net is checked in `nets`, and what needs other files in `wiring`.
"""

import difflib
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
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
from ctrlab.training.optimizers import RULES

LARGEST_FILE = 2**18  # bytes
_NAME = r"[^\x00-\x1f\x7f-\x9f]{0,100}"  # short and printable, as the other party is told names
Key = tuple[str | int, ...]
Role = Literal["leader", "follower"]
Phase = Literal["train_net", "eval_net"]
PHASES: tuple[Phase, ...] = ("train_net", "eval_net")


def _empty_if_blank(value: Any) -> Any:
    return {} if value is None else value


def _number_or_name(sens: Any) -> Any:
    if not isinstance(sens, str | int | float | None) or not re.fullmatch(_NAME, str(sens)):
        raise ValueError("should be a number or the name of an output")
    with suppress(ValueError):  # YAML takes 1e3 for text
        return 1.0 if sens is None or sens == "" else float(sens)
    return sens


Sens = Annotated[float | str, BeforeValidator(_number_or_name)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _may_be_blank(cls, value: Any) -> Any:
        return _empty_if_blank(value)


class Named(_Section):
    name: Annotated[str, Field(min_length=1, pattern=f"^{_NAME}$")]


class Port(Named):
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
    gt: str = ""


class Model(_Section):
    train_net: Signature
    eval_net: EvalSignature


class Scaler(_Section):
    inputs: list[Named]
    output: Named
    sens: Sens = 1.0


class Grad(Scaler):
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
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 1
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
        return {key: _empty_if_blank(inner) for key, inner in value.items()} if isinstance(value, dict) else value


class Config(_Section):
    role: Role
    model: Model
    opts: list[Opt] = []
    grad_scalers: list[Scaler] = []
    dataset: Dataset = Dataset()
    hyper_parameters: Schedule = Schedule()
    privacy: Privacy = Privacy()
    ckpt_path: str = "./checkpoints"

    _origin: str = PrivateAttr()
    _lines: dict[Key, int] = PrivateAttr()

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        with Path(path).expanduser().open("rb") as file:
            text = file.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise ConfigError(f"{path} is larger than {LARGEST_FILE:,} bytes, so it is not a party's configuration")
        try:
            lines = dict(_key_lines(yaml.compose(text, yaml.SafeLoader), (), str(path), set()))
            content = yaml.safe_load(text)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError(f"{path}, line {line}: this is not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise ConfigError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None
        return cls.parse(content, str(path), lines)

    @classmethod
    def parse(cls, content: Any, origin: str = "the configuration", lines: Mapping[Key, int] | None = None) -> Self:
        """From what `yaml.safe_load` gives."""
        lines = dict(lines or {})
        try:
            config = cls.model_validate(content)
        except ValidationError as error:
            raise _explained(error, origin, lines, ()) from None
        config._origin, config._lines = origin, lines
        config._check_names()
        for number, opt in enumerate(config.opts):
            if rule := RULES.get(opt.type):  # an unknown type is refused only when it is to be run
                try:
                    opt.hyper_parameters.update(rule.model_validate(opt.hyper_parameters).model_dump())
                except ValidationError as error:
                    key = ("opts", number, "hyper_parameters")
                    raise _explained(error, origin, lines, key, list(rule.model_fields)) from None
        return config

    def place(self, *key: str | int) -> str:
        return _place(self._origin, self._lines, key)

    def error(self, key: Key, cause: str) -> ConfigError:
        return ConfigError(f"{self.place(*key)}: {cause}")

    def warn(self, key: Key, cause: str) -> None:
        warnings.warn(f"{self.place(*key)}: {cause}", ConfigWarning, stacklevel=2)

    def signature(self, phase: Phase) -> Signature:
        return getattr(self.model, phase)

    def inputs(self, phase: Phase) -> Iterator[tuple[Key, Input]]:
        return ((("model", phase, "inputs", i), port) for i, port in enumerate(self.signature(phase).inputs))

    def outputs(self, phase: Phase) -> Iterator[tuple[Key, Output]]:
        return ((("model", phase, "outputs", i), port) for i, port in enumerate(self.signature(phase).outputs))

    def differentiations(self) -> Iterator[tuple[Key, Scaler]]:
        """Every entry of `opts[].grads` and of `grad_scalers`."""
        for number, opt in enumerate(self.opts):
            yield from ((("opts", number, "grads", i), grad) for i, grad in enumerate(opt.grads))
        yield from ((("grad_scalers", i), scaler) for i, scaler in enumerate(self.grad_scalers))

    def _check_names(self) -> None:
        for ports in [list(side(phase)) for phase in PHASES for side in (self.inputs, self.outputs)]:
            for number, (key, port) in enumerate(ports):
                if any(port.name == earlier.name for _, earlier in ports[:number]):
                    raise self.error(key, f"{port.name!r} is listed twice")
                if "bit_num" in port.model_fields_set and port.compress_type is None:
                    self.warn(key, "bit_num does nothing without a compress_type")
        inputs, outputs = names(self.model.train_net.inputs), names(self.model.train_net.outputs)
        for key, entry in self.differentiations():
            if entry.output.name not in outputs:
                raise self.error((*key, "output"), lacks("train_net has no output", entry.output.name, outputs))
            for number, name in enumerate(names(entry.inputs)):
                if name not in inputs:
                    raise self.error((*key, "inputs", number), lacks("train_net has no input", name, inputs))
            if isinstance(entry, Grad) and names(entry.inputs) != inputs:
                raise self.error((*key, "inputs"), f"these must be train_net's inputs, in order: {', '.join(inputs)}")


def names(items: Sequence[Named]) -> list[str]:
    return [item.name for item in items]


def lacks(what: str, name: str, known: Sequence[str]) -> str:
    return f"{what} {name!r}; there are {', '.join(known)}" if known else f"{what} {name!r}"


def _key_lines(node: yaml.Node | None, key: Key, origin: str, seen: set[int]) -> Iterator[tuple[Key, int]]:
    if id(node) in seen:  # an alias, whose keys are placed where it is used
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for number, item in enumerate(node.value):
            yield (*key, number), item.start_mark.line + 1
            yield from _key_lines(item, (*key, number), origin, seen)
    elif isinstance(node, yaml.MappingNode):
        lines: dict[Key, int] = {}
        for name, value in node.value:
            inner, line = (*key, str(name.value)), name.start_mark.line + 1
            if inner in lines:  # YAML would quietly keep the last
                raise ConfigError(f"{_place(origin, {inner: line}, inner)}: it is also set on line {lines[inner]}")
            lines[inner] = line
            yield from _key_lines(value, inner, origin, seen)
        yield from lines.items()


def _place(origin: str, lines: Mapping[Key, int], key: Key) -> str:
    line = next((f"line {lines[key[:n]]}" for n in range(len(key), 0, -1) if key[:n] in lines), "")
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")
    return ", ".join(filter(None, [origin, line, path]))


def _keys(section: type[BaseModel]) -> list[str]:
    return [*section.model_fields, *(key for kind in section.__subclasses__() for key in _keys(kind))]


def _explained(
    error: ValidationError, origin: str, lines: Mapping[Key, int], under: Key, known: Sequence[str] = ()
) -> ConfigError:
    # A misspelt key also leaves the right one missing, so it comes first.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if fault["type"] == "extra_forbidden":
        written = str(fault["loc"][-1])
        near = difflib.get_close_matches(written, set(known or _keys(_Section)) - {written}, 1)
        hint = f"; did you mean {near[0]!r}?" if near else f"; it takes {', '.join(known)}" if known else ""
        cause = f"there is no such key here{hint}"
    elif fault["type"] == "missing":
        cause = "this key is required"
    elif fault["type"] == "string_pattern_mismatch":
        cause = "a name has at most 100 printable characters, and a net's has no slash"
    elif fault["type"] == "model_type":
        cause = "it should hold keys with their values"
    elif isinstance(fault["input"], str | int | float):
        cause += f", not {fault['input']!r}"
    return ConfigError(f"{_place(origin, lines, (*under, *fault['loc']))}: {cause}")
