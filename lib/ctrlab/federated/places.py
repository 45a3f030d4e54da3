"""Reading YAML with the line of every key, so that a message can say where a fault is.

A key is the path to a value, such as `("opts", 0, "type")`. Its place is the file, the line and that path, as text.
"""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from pydantic import ValidationError

from ctrlab.federated.errors import ConfigError
from ctrlab.util.files import PathLike, local_path

LARGEST_FILE = 2**18  # bytes; a larger one is probably a log, given by mistake
Key = tuple[str | int, ...]


def read_yaml(path: PathLike) -> tuple[Any, dict[Key, int]]:
    """The file's content, and the line of each key."""
    try:
        with local_path(path).open("rb") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the configuration {path}: {error.strerror}") from None
    if len(text) > LARGEST_FILE:
        raise ConfigError(f"{path} is larger than {LARGEST_FILE:,} bytes, so it is not a party's configuration")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        content = yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"this is not valid YAML: {error.problem}"
        if "\N{NO-BREAK SPACE}".encode() in text:
            cause += ". The file has no-break spaces, as text from a web page does: replace them with plain ones"
        raise ConfigError(f"{path}, line {line}: {cause}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{path} is not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    return content, dict(_key_lines(root, (), str(path), set()))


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
            inner = (*key, str(name.value))
            line = name.start_mark.line + 1
            if inner in lines:  # YAML would quietly keep the last
                place = describe_place(origin, {inner: line}, inner)
                raise ConfigError(f"{place}: it is also set on line {lines[inner]}")
            lines[inner] = line
            yield from _key_lines(value, inner, origin, seen)
        yield from lines.items()


def describe_place(origin: str, lines: Mapping[Key, int], key: Key) -> str:
    """Such as `leader.yaml, line 7, opts[0].type`. A key that the file lacks gets the line of its section."""
    parts = [origin]
    written = key
    while written and written not in lines:
        written = written[:-1]
    if written:
        parts.append(f"line {lines[written]}")
    if key:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        parts.append(path.removeprefix("."))
    return ", ".join(parts)


def explain(error: ValidationError, known: Sequence[str], list_keys: bool = False) -> tuple[Key, str]:
    """The key and the cause of one of pydantic's faults, in a user's words. `known` has the keys to suggest."""
    faults = error.errors()
    unknown_keys = [fault for fault in faults if fault["type"] == "extra_forbidden"]
    if unknown_keys:  # first, because a misspelt key also leaves the right one missing
        key = unknown_keys[0]["loc"]
        written = str(key[-1])
        cause = "there is no such key here"
        if near := difflib.get_close_matches(written, set(known) - {written}, 1):
            cause += f"; did you mean {near[0]!r}?"
        elif list_keys:
            cause += f"; it takes {', '.join(known)}"
        return key, cause
    fault = faults[0]
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if fault["type"] == "missing":
        cause = "this key is required"
    elif fault["type"] == "string_pattern_mismatch":
        cause = "a name has at most 100 printable characters, and a net's has no slash"
    elif fault["type"] == "model_type":
        cause = "it should hold keys with their values"
    elif isinstance(fault["input"], str | int | float):
        cause += f", not {fault['input']!r}"
    return fault["loc"], cause
