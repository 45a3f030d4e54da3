"""The arguments of `prepare` as a YAML file, under the same names.

YAML's own types would make 28861 of `8:1:1`, False of a column called `no`, and 7 of `007`. So every scalar is read as
text, and its key says what it becomes. Whether a value can work is for `prepare` to judge; its error gets the line.
"""

import argparse
import inspect
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ctrlab.errors import UsageError
from ctrlab.logs.roles import NoSuchColumnError, TwoRolesError, as_selectors
from ctrlab.util.checks import count_argument, did_you_mean
from ctrlab.util.files import PathLike, local_path

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_LARGEST_FILE = 1 << 20  # bytes; a larger one is probably a log, given by mistake
_NOT_IN_A_FILE = ("logs", "out", "config", "client", "layout", "part_bytes", "quiet")
_COLUMN_LISTS = ("dense", "sparse", "ignore", "keep")
_NULLS = ("", "~", "null", "Null", "NULL")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_USE_QUOTES = 'Text that begins with a sign, or holds ": " or " #", needs quotes, as in ">=4", "|" and "*".'
_SUBJECT = re.compile(r"(?:the |a |--)?(\w+)")  # an error about a setting begins with its name


class Config:
    """`arguments` has what the file says, and nothing for a key that it lacks."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        root = _root(path)
        try:
            self._entries = {} if root is None else _entries(root, "the file", _READERS)
            self.arguments = {key: _read(_READERS[key], key, value) for key, (_, value) in self._entries.items()}
        except _NodeError as error:
            raise UsageError(f"{self._place(error.node)}: {error}") from None
        if self.arguments.get("vocab"):
            self.arguments["vocab"] = str(local_path(path).parent / local_path(self.arguments["vocab"]))

    @contextmanager
    def naming_lines(self, overridden: Collection[str] = ()) -> Iterator[None]:
        """An error about one of the file's settings leaves the block with the file's name and line."""
        try:
            yield
        except NoSuchColumnError as error:
            if error.role in self._entries and error.role not in overridden:
                key_node, value = self._entries[error.role]
                cause = str(error).removeprefix(f"{error.place}: ").removeprefix("--")
                error.args = (f"{self._place(_node_of(error.selector, value) or key_node)}: {cause}",)
            raise
        except TwoRolesError as error:
            roles = [role for role in error.roles if role in self._entries and role not in overridden]
            if nodes := [node for role in roles if (node := _node_of(error.column, self._entries[role][1]))]:
                lines = " and ".join(map(str, sorted({node.start_mark.line + 1 for node in nodes})))
                cause = str(error).replace("--", "")
                error.args = (f"{self.path}, {'lines' if 'and' in lines else 'line'} {lines}: {cause}",)
            raise
        except UsageError as error:
            subject = _SUBJECT.match(str(error))
            key = subject[1] if subject else ""
            if key in self._entries and key not in overridden:
                error.args = (f"{self._place(self._node_named_in(str(error), key))}: {error}",)
            raise

    def _node_named_in(self, message: str, key: str) -> Node:
        """Among the key's entries, the one that the message speaks of. Otherwise the key itself."""
        found, value = self._entries[key]
        while isinstance(value, MappingNode):
            named = [entry for entry in value.value if _is_word_in(entry[0].value, message.removeprefix(key))]
            if not named:
                break
            found, value = named[0]
        return found

    def _place(self, node: Node) -> str:
        return f"{self.path}, line {node.start_mark.line + 1}"


def read_config(path: PathLike) -> dict[str, Any]:
    return Config(path).arguments


def configurable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Fills in from the file that `config` names. An argument that is passed wins, even if it equals its default."""

    @wraps(function)
    def with_config(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        path: Any = kwargs.get("config")
        if path is None:
            return function(*args, **kwargs)
        passed = inspect.signature(function).bind(*args, **kwargs).arguments
        config = Config(path)
        for key, value in config.arguments.items():
            if key not in passed and value is not None:
                kwargs[key] = value
        with config.naming_lines(overridden=passed):
            return function(*args, **kwargs)

    return with_config


def _node_of(column: str, node: Node) -> Node | None:
    """The first that names it, at any depth."""
    if isinstance(node, ScalarNode):
        return node if column in (node.value.strip(), *as_selectors(node.value)) else None
    inner = node.value if isinstance(node, SequenceNode) else [part for entry in node.value for part in entry]
    return next(filter(None, (_node_of(column, part) for part in inner)), None)


def _is_word_in(word: str, message: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", message))


def _root(path: PathLike) -> Node | None:
    try:
        with local_path(path).open("rb") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. `ctrlab init` writes such a file.") from None
    if len(text) > _LARGEST_FILE:
        raise UsageError(f"{path} has over {_LARGEST_FILE >> 20} MiB, so it is not a file of settings")
    try:
        return yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "end of stream" in str(error.problem) else error.problem_mark
        line = mark.line + 1 if mark else 1
        remedy = f"Indent with plain spaces. {_USE_QUOTES}"
        raise UsageError(f"{path}, line {line}: this is not valid YAML: {error.problem}. {remedy}") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path} is not YAML text. Save it as UTF-8.") from None


class _NodeError(Exception):
    def __init__(self, node: Node, cause: str) -> None:
        super().__init__(cause)
        self.node = node


def _read(reader: Callable[[str, Node], Any], key: str, node: Node) -> Any:
    """`null` leaves a setting to its default. A list of columns that has lost its last item is empty."""
    is_bare = isinstance(node, ScalarNode) and not node.style
    if not is_bare or _text(key, node) not in _NULLS:
        return reader(key, node)
    return [] if key in _COLUMN_LISTS and not node.value else None


def _entries(node: Node, owner: str, keys: Collection[str] | None = None) -> dict[str, tuple[Node, Node]]:
    """The nodes of each key and its value. Without `keys`, any is allowed."""
    if not isinstance(node, MappingNode):
        raise _NodeError(node, f"{owner} must hold entries of the form `name: value`, with a space after the colon")
    entries: dict[str, tuple[Node, Node]] = {}
    for key_node, value in node.value:
        key = _text(f"a key of {owner}", key_node)
        if keys is not None and key not in keys:
            raise _NodeError(key_node, _no_such_key(key, owner, keys))
        if key in entries:  # YAML would quietly keep the last
            first_line = entries[key][0].start_mark.line + 1
            raise _NodeError(key_node, f"{key!r} is also set on line {first_line}. Keep one of the two.")
        entries[key] = (key_node, value)
    return entries


def _no_such_key(key: str, owner: str, keys: Collection[str]) -> str:
    if key in _NOT_IN_A_FILE:
        return f"{key} cannot be set in the file. Give it to `prepare` itself."
    return f"{owner} takes no key {key!r}.{did_you_mean(key, keys) or ' It takes ' + ', '.join(keys) + '.'}"


def _text(key: str, node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise _NodeError(node, f"{key} must be a single value. {_USE_QUOTES}")
    is_tag = node.tag.startswith("!")  # as YAML reads `!=0`
    is_empty_block = node.style in ("|", ">") and not node.value
    if is_tag or is_empty_block:
        raise _NodeError(node, f"YAML takes the value of {key} for its own notation. {_USE_QUOTES}")
    return node.value


def _count(key: str, node: Node) -> int:
    try:
        return count_argument(_text(key, node))
    except argparse.ArgumentTypeError:
        raise _NodeError(node, f"{key} must be a whole number, such as 10 or 1e6, not {node.value!r}") from None


def _truth(key: str, node: Node) -> bool:
    text = _text(key, node)
    if text.lower() not in _TRUTHS:
        raise _NodeError(node, f"{key} must be true or false, not {text!r}")
    return _TRUTHS[text.lower()]


def _texts(key: str, node: Node) -> str | list[str]:
    """One text is read as a flag's is, so commas part it. The items of a list are taken whole."""
    if isinstance(node, SequenceNode):
        return [_text(f"an item of {key}", item) for item in node.value]
    if isinstance(node, MappingNode):
        raise _NodeError(node, f"{key} must be a name, or a list of names such as [a, b]")
    return _text(key, node)


def _counts(key: str, node: Node) -> int | dict[str, int]:
    if isinstance(node, ScalarNode):
        return _count(key, node)
    return {name: _count(f"{key} of {name}", value) for name, (_, value) in _entries(node, key).items()}


def _bins(key: str, node: Node) -> dict[str, int | str]:
    bins: dict[str, int | str] = {}
    for name, (_, value) in _entries(node, key).items():
        text = _text(f"{key} of {name}", value)
        bins[name] = _count(f"{key} of {name}", value) if text[:1].isdecimal() else text
    return bins


def _split(key: str, node: Node) -> str | list[str] | dict[str, str]:
    if not isinstance(node, MappingNode):
        return _texts(key, node)
    return {name: _text(name, value) for name, (_, value) in _entries(node, key, ("val", "test")).items()}


def _lists(key: str, node: Node) -> str | list[str] | dict[str, dict[str, Any] | None]:
    if not isinstance(node, MappingNode):
        return _texts(key, node)
    return {name: _read(_list, f"the list {name}", value) for name, (_, value) in _entries(node, key).items()}


def _list(owner: str, node: Node) -> dict[str, Any]:
    readers: dict[str, Callable[[str, Node], Any]] = {"sep": _text, "vocab": _text, "last": _count}
    options = {key: _read(readers[key], key, value) for key, (_, value) in _entries(node, owner, readers).items()}
    return {key: value for key, value in options.items() if value is not None}


_READERS: dict[str, Callable[[str, Node], Any]] = {
    "label": _texts,
    "positive": _text,
    "time": _text,
    "time_format": _text,
    "weight": _text,
    "keep": _texts,
    "dense": _texts,
    "sparse": _texts,
    "lists": _lists,
    "ignore": _texts,
    "bins": _bins,
    "delimiter": _text,
    "header": _truth,
    "on_bad_row": _text,
    "split": _split,
    "split_by": _text,
    "segment_rows": _count,
    "seed": _count,
    "min_count": _counts,
    "max_size": _count,
    "buckets": _counts,
    "vocab": _text,
    "extend": _truth,
    "threads": _count,
    "sync": _truth,
    "force": _truth,
}
