"""The names, signatures and flags of release 0.1.0. More may be added; none may go, or change its place."""

import json

import pytest
from released import interface, scenarios
from released.thawing import INTERFACE

RELEASED = json.loads(INTERFACE.read_text())


def test_names_and_signatures():
    faults = []
    for name, parameters in RELEASED["names"].items():
        try:
            found = interface.resolve(name)
        except (ImportError, AttributeError) as error:
            if not is_instance_attribute(name):
                faults.append(f"{name}: {error}")
            continue
        if parameters is not None:
            faults += [f"{name}: {fault}" for fault in interface.broken_calls(parameters, interface.parameters(found))]
    assert not faults, "\n".join(faults)


def is_instance_attribute(name):
    """A property may become an annotated field, which a class does not hold."""
    owner, _, member = name.rpartition(".")
    if ":" not in owner or owner not in RELEASED["names"]:
        return False
    return any(member in getattr(base, "__annotations__", {}) for base in interface.resolve(owner).__mro__)


def test_attributes(frozen):
    objects = scenarios.objects()
    for name, attributes in RELEASED["attributes"].items():
        assert [attribute for attribute in attributes if not hasattr(objects[name], attribute)] == [], name


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    assert interface.broken_flags(RELEASED["flags"][command], interface.flags(command)) == []


@pytest.mark.parametrize(
    ("changed", "is_broken"),
    [
        (lambda a, b=1, extra=0, *, c=2, more=3: None, False),
        (lambda a, b=1, c=2: None, False),
        (lambda a, extra=0, b=1, *, c=2: None, True),
        (lambda a, renamed=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, /, b=1, *, c=2: None, True),
        (lambda a, b=1: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, b=1, *, c=2, needed: None, True),
    ],
)
def test_the_comparison_allows_only_additions(changed, is_broken):
    released = interface.parameters(lambda a, b=1, *, c=2: None)
    assert bool(interface.broken_calls(released, interface.parameters(changed))) == is_broken
