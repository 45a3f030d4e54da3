"""Python's objects, read from compiled loops through CPython's stable C interface. An object is its `id`.

A loop that uses these is a `holding_gil` kernel. Its caller keeps the outermost object alive. What `value_in` and
`item_of` give is only borrowed, so a loop is done with one value before it looks up the next. No function here checks
the type of its argument: ask `type_of` first.

numba's cache does not notice an edit here: delete the `__pycache__` folders after one.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ctrlab.util.native import intrinsic

_Function = TypeVar("_Function", bound=Callable[..., Any])
_I8, _I32, _I64 = (ir.IntType(bits) for bits in (8, 32, 64))
_POINTER = _I8.as_pointer()
_TYPE_OFFSET = object.__basicsize__ - 8  # the type is the last word of what every object begins with


def can_be_read() -> bool:
    """Without the GIL, another thread could free a borrowed object."""
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return sys.implementation.name == "cpython" and has_gil and not vars(numba.config)["DISABLE_JIT"]


def holding_gil(function: _Function) -> _Function:
    return cast(_Function, numba.njit(cache=True, error_model="numpy")(function))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    shape = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)


@intrinsic
def type_of(_: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(builder.add(args[0], _I64(_TYPE_OFFSET)), _I64.as_pointer()))

    return types.int64(types.int64), build


@intrinsic
def value_in(_: Any, mapping: Any, key: Any) -> Any:
    """Of a `dict`. 0 if it lacks the key."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        objects = [builder.inttoptr(arg, _POINTER) for arg in args]
        return builder.ptrtoint(_call(builder, "PyDict_GetItem", _POINTER, *objects), _I64)

    return types.int64(types.int64, types.int64), build


@intrinsic
def length_of(_: Any, items: Any) -> Any:
    """Of a `list`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "PyList_Size", _I64, builder.inttoptr(args[0], _POINTER))

    return types.int64(types.int64), build


@intrinsic
def item_of(_: Any, items: Any, position: Any) -> Any:
    """Of a `list` that has this position."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = _call(builder, "PyList_GetItem", _POINTER, builder.inttoptr(args[0], _POINTER), args[1])
        return builder.ptrtoint(item, _I64)

    return types.int64(types.int64, types.int64), build


@intrinsic
def as_float(_: Any, value: Any) -> Any:
    """Of a `float`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "PyFloat_AsDouble", ir.DoubleType(), builder.inttoptr(args[0], _POINTER))

    return types.float64(types.int64), build


@intrinsic
def as_integer(_: Any, value: Any) -> Any:
    """Of an `int` or a `bool`: the number, and something other than 0 if an int64 cannot hold it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        overflow = cgutils.alloca_once(builder, _I32)
        number = _call(builder, "PyLong_AsLongLongAndOverflow", _I64, builder.inttoptr(args[0], _POINTER), overflow)
        return context.make_tuple(builder, signature.return_type, [number, builder.sext(builder.load(overflow), _I64)])

    return types.UniTuple(types.int64, 2)(types.int64), build


@intrinsic
def copy_utf8(_: Any, value: Any, target: Any, to: Any) -> Any:
    """Of a `str`: its length in UTF-8, or -1 if it has a lone surrogate. The bytes are copied only if they fit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[1])(context, builder, args[1])
        size = cgutils.alloca_once(builder, _I64)
        text = _call(builder, "PyUnicode_AsUTF8AndSize", _POINTER, builder.inttoptr(args[0], _POINTER), size)
        with builder.if_else(cgutils.is_null(builder, text)) as (failed, succeeded):
            with failed:
                _call(builder, "PyErr_Clear", ir.VoidType())
                builder.store(_I64(-1), size)
            with succeeded:
                length = builder.load(size)
                with builder.if_then(builder.icmp_signed("<=", builder.add(args[2], length), array.nitems)):
                    cgutils.raw_memcpy(builder, builder.gep(array.data, [args[2]]), text, length, 1, 1)
        return builder.load(size)

    return types.int64(types.int64, target, types.int64), build
