"""Pieces of a YAML file for a person to read. A name stays text whatever it holds, and so does a comment."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

_COMMENT_COLUMN = 24
_PLAIN = re.compile(r"[^\W\d][\w.-]*")


def commented(content: str, comment: str) -> str:
    if not comment:
        return content
    printable = "".join(character if character.isprintable() else repr(character)[1:-1] for character in comment)
    return f"{content + ' ':<{_COMMENT_COLUMN}}# {printable}" if content else f"# {printable}"


def inline(value: Any) -> str:
    """On one line. Text is quoted wherever any reader of YAML might take it for something else."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    if value is None:
        return "null"
    if not isinstance(value, str):
        return str(value).lower()
    if _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=float("inf")).rstrip("\n")
