"""Floats as integers of 1 to 8 bits, packed as MindSpore Federated packs them.

`min_max` spreads the integers evenly from a tensor's least value to its greatest. `bit_pack` is lossless, for floats
that are whole numbers in a narrow range. Either way the least value becomes the least integer.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Method = Literal["min_max", "bit_pack", "no_compress"]


class Compression(NamedTuple):
    method: Method = "no_compress"
    bits: int = 8


class Compressed(NamedTuple):
    method: Method
    low: float
    high: float
    data: bytes


def pack(integers: NDArray[np.int8], bits: int) -> bytes:
    """Two's complement, most significant bit first, padded with zeros to a whole byte."""
    all_bits = np.unpackbits(integers.view(np.uint8)).reshape(-1, 8)
    return np.packbits(all_bits[:, 8 - bits :]).tobytes()


def unpack(data: bytes | memoryview, count: int, bits: int) -> NDArray[np.int8]:
    # Each integer goes to the top of a byte, so that shifting it down extends its sign.
    all_bits = np.zeros((count, 8), np.uint8)
    all_bits[:, :bits] = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits).reshape(count, bits)
    return np.packbits(all_bits).view(np.int8) >> (8 - bits)


def _scale(low: float, high: float, bits: int) -> np.float32:
    """The distance between levels. Upstream adds 1e-10, which keeps a constant tensor from dividing by zero."""
    return (np.float32(high) - np.float32(low)) / np.float32(2**bits - 1) + np.float32(1e-10)


def compress(values: NDArray[Any], compression: Compression) -> Compressed:
    """The raw bytes come back where the method does not apply: to integers, or `bit_pack` to what it would change."""
    method, bits = compression
    if method == "no_compress" or values.dtype.kind != "f" or not values.size:
        return _raw(values)
    low = float(values.min())
    high = float(values.max())
    half = 2 ** (bits - 1)  # the integers run from -half to half - 1
    if method == "min_max":
        levels = (values.astype(np.float32) - np.float32(low)) / _scale(low, high, bits) - np.float32(half)
        rounded = np.trunc(levels + np.copysign(0.5, levels, dtype=np.float64))  # halves go away from zero
        integers = rounded.clip(-half, half - 1)
    elif high - low < 2**bits and np.array_equal(values, np.trunc(values)):
        integers = values - low - half
    else:
        return _raw(values)
    return Compressed(method, low, high, pack(integers.astype(np.int8).ravel(), bits))


def _raw(values: NDArray[Any]) -> Compressed:
    return Compressed("no_compress", 0.0, 0.0, values.tobytes())


def expand(compressed: Compressed, count: int, bits: int, dtype: str) -> NDArray[Any]:
    method, low, high, data = compressed
    if method == "no_compress":
        return np.frombuffer(data, dtype).copy()
    levels = unpack(data, count, bits).astype(dtype) + 2 ** (bits - 1)
    if method == "min_max":
        return (levels * _scale(low, high, bits) + np.float32(low)).astype(dtype)
    return (levels + low).astype(dtype)
