"""The transform that `Batches` gives dense values, whose raw range would swamp a model."""

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.native import get, kernel, put

_LARGEST = np.finfo(np.float32).max
_BITS_OF_ROOT_HALF = 0x3F3504F3  # sqrt(1/2) as a float32
_MANTISSA_BITS = 23


@kernel
def signed_log(values: NDArray[np.float32]) -> None:
    """sign(x) * log(1 + |x|) in place, to float32's precision. A library's logarithm would not be vectorised."""
    one = np.float32(1)
    two = np.float32(2)
    for i in range(len(values)):
        value = get(values, i)
        size = min(abs(value), _LARGEST) if value == value else np.float32(0)  # NaN is missing
        # 1 + size = 2 ** exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
        bits = np.float32(one + size).view(np.int32)
        exponent = np.int32(bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
        mantissa = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)
        above_one = size if exponent == 0 else mantissa - one  # keeps the digits of a tiny value
        # log(m) = 2 atanh((m - 1) / (m + 1)), as a series whose last term is fitted to make up for the rest.
        ratio = above_one / (two + above_one)
        square = ratio * ratio
        series = two + square * (np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(0.2987)))
        logarithm = np.float32(np.int32(exponent)) * np.float32(0.6931471805599453) + ratio * series
        put(values, i, -logarithm if value < 0 else logarithm)
