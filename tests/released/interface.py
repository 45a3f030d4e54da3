"""Describes names, signatures and flags as plain data, and says where one description breaks a promise of another."""

import argparse
import inspect
from contextlib import suppress
from importlib import import_module
from unittest import mock

from ctrlab import cli

COMMANDS = ["report", "prepare", "export", "synth", "notebooks", "train", "federate"]
POSITIONAL = {"POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"}
VARIADIC = {"VAR_POSITIONAL", "VAR_KEYWORD"}
REQUIRED = "required"


def resolve(name):
    """The object that `module:attribute.member` names."""
    module, _, path = name.partition(":")
    found = import_module(module)
    for part in filter(None, path.split(".")):
        found = getattr(found, part)
    return found


def parameters(function):
    """`[name, kind, default]` for each parameter, or None for what has no signature."""
    if not callable(function):
        return None
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None
    return [[name, parameter.kind.name, _default(parameter)] for name, parameter in signature.parameters.items()]


def _default(parameter):
    if parameter.kind.name in VARIADIC:
        return None
    if parameter.default is parameter.empty:
        return REQUIRED
    return repr(parameter.default) if isinstance(parameter.default, int | float | str) else None


def broken_calls(released, current):
    """Why a call that fitted the `released` parameters may no longer fit, or may mean something else."""
    kinds = {name: kind for name, kind, _ in current}
    defaults = {name: default for name, _, default in current}
    was_positional = [name for name, kind, _ in released if kind in POSITIONAL]
    is_positional = [name for name, kind, _ in current if kind in POSITIONAL]
    faults = []
    if is_positional[: len(was_positional)] != was_positional:
        faults.append(f"the positional arguments were {was_positional}, and are {is_positional}")
    for name, kind, default in released:
        if kind in VARIADIC:
            if kind not in kinds.values():
                faults.append(f"*{name} is gone")
        elif name not in kinds:
            if "VAR_KEYWORD" not in kinds.values():
                faults.append(f"{name} is gone")
        elif kinds[name] == "POSITIONAL_ONLY" != kind:
            faults.append(f"{name} can no longer be given by keyword")
        elif default not in (None, REQUIRED) and defaults[name] not in (None, default):  # None may stand for it
            faults.append(f"the default of {name} was {default}, and is {defaults[name]}")
    was_required = {name for name, _, default in released if default == REQUIRED}
    faults += [f"{name} is now required" for name in kinds if defaults[name] == REQUIRED and name not in was_required]
    return faults


def flags(command):
    """What each flag of a subcommand takes. Positional arguments are named by their place."""
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help, suppress(SystemExit):
        cli.main([command, "--help"])
    actions = print_help.call_args.args[0]._actions
    named = {flag: action for action in actions for flag in action.option_strings}
    positional = [action for action in actions if not action.option_strings]
    named |= {f"argument {place}": action for place, action in enumerate(positional, 1)}
    return {
        flag: {"values": action.nargs, "choices": list(action.choices or ()), "required": action.required}
        for flag, action in named.items()
    }


def broken_flags(released, current):
    faults = [f"{flag} is gone" for flag in released if flag not in current]
    for flag, now in current.items():
        before = released.get(flag, now | {"required": False})
        if now["required"] and not before["required"]:
            faults.append(f"{flag} is now required")
        if now["values"] != before["values"]:
            faults.append(f"{flag} takes another number of values")
        if now["choices"] and not (before["choices"] and set(before["choices"]) <= set(now["choices"])):
            faults.append(f"{flag} takes fewer choices")
    return faults
