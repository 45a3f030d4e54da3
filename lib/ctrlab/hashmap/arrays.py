"""Checks on what callers pass, and the way back to their kind of array. Nothing is converted at a loss.

Neither torch nor CuPy is imported here: a caller who passes one of their arrays has done that.
"""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ctrlab.errors import UsageError
from ctrlab.hashmap.layout import Array


def is_tensor(array: object) -> bool:
    return hasattr(array, "detach")


def count_of(keys: Any) -> int:
    """For a message, without making an array."""
    if hasattr(keys, "shape"):
        return math.prod(keys.shape)
    return len(keys) if hasattr(keys, "__len__") else 1


def memory_errors() -> tuple[type[Exception], ...]:
    """What a failed allocation raises. torch's is not a MemoryError."""
    torch = sys.modules.get("torch")
    return (MemoryError, torch.cuda.OutOfMemoryError) if torch else (MemoryError,)


def dtype_of(dtype: DTypeLike, name: str) -> np.dtype[Any]:
    """Takes torch's dtypes too."""
    is_torch = type(dtype).__module__ == "torch"
    try:
        return np.dtype(str(dtype).removeprefix("torch.") if is_torch else dtype)
    except TypeError:
        raise UsageError(f"{name} must be a type that NumPy has, not {dtype}") from None


def converted(array: Array, dtype: np.dtype[Any], name: str, shape: tuple[int, ...]) -> Array:
    """The array as a C-contiguous one of this type and shape. Floats may be rounded, but integers must fit."""
    if array.dtype != dtype and array.size:
        _check_fit(array, dtype, name)
    array = array.astype(dtype, order="C", copy=False)
    return array if array.shape == shape else array.reshape(shape)


def _check_fit(array: Array, dtype: np.dtype[Any], name: str) -> None:
    if array.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
        hint = ", and none may be wider than 64 bits" if array.dtype.kind == "O" else ""
        raise UsageError(f"{name} must be {dtype} or convert to it exactly{hint}, but they are {array.dtype}")
    if dtype.kind == "f" or np.can_cast(array.dtype, dtype):
        return
    for extreme in (int(array.min()), int(array.max())):
        if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
            remedy = f"pass `.view('{dtype}')`" if array.itemsize == dtype.itemsize else "use a wider map"
            raise UsageError(f"{name} must fit in {dtype}, and {extreme} does not: {remedy}")


def default_value(default: float, dtype: np.dtype[Any]) -> np.generic:
    if not isinstance(default, int | float | np.integer | np.floating):
        raise UsageError(f"default must be one number, not {type(default).__name__}")
    if dtype.kind == "f":
        return dtype.type(default)
    limits = np.iinfo(dtype)
    if default == -1 and dtype.kind == "u":
        return dtype.type(limits.max)
    if not limits.min <= default <= limits.max or default != int(default):
        raise UsageError(f"default must fit in {dtype}, and {default} does not")
    return dtype.type(default)


def on_host(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else array.get()


def on_card(array: Array, card: Any) -> Array:
    """A CuPy array on this card. CuPy orders a copy between cards after nothing and before nothing, so both wait."""
    if array.device.id == card.id:
        return array
    cupy = sys.modules["cupy"]
    with array.device:
        array = array.astype(array.dtype, order="C", copy=False)
        cupy.cuda.get_current_stream().synchronize()
    with card:
        copy = cupy.asarray(array)
        cupy.cuda.get_current_stream().synchronize()
    return copy


def like(given: Any, result: Any) -> Any:
    """The result as the kind of array that was given, and on its device."""
    if type(given) is type(result) and given.device == result.device:
        return result
    if is_tensor(given):
        if not is_tensor(result):
            result = sys.modules["torch"].from_numpy(on_host(result))
        return result.to(given.device)
    cupy = sys.modules.get("cupy")
    if not (cupy and isinstance(given, cupy.ndarray)):
        return on_host(result)
    if isinstance(result, cupy.ndarray):
        return on_card(result, given.device)
    with given.device:
        return cupy.asarray(result)
