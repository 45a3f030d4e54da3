"""SplitMix64, for compiled loops. Saved positions and synthetic logs rely on its numbers staying as they are."""

import numpy as np
from numpy.typing import NDArray

from ctrlab.util.native import get, kernel, put, shift_right

# As int64, the only integer type that kernels use.
GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
MIX_A = 0xBF58476D1CE4E5B9 - (1 << 64)
MIX_B = 0x94D049BB133111EB - (1 << 64)


@kernel
def mix(bits: int) -> int:
    """The finaliser: each bit of the result depends on every bit given, and no two words give the same."""
    bits = (bits ^ shift_right(bits, 30)) * MIX_A
    bits = (bits ^ shift_right(bits, 27)) * MIX_B
    return bits ^ shift_right(bits, 31)


@kernel
def random_bits(key: int, counter: int) -> int:
    """The 64 bits at any place in a key's stream, without those before it."""
    return mix(key + (counter + 1) * GOLDEN)


@kernel
def uniform(numbers: NDArray[np.int64], seed: int, stream: int) -> NDArray[np.float64]:
    """A draw between 0 and 1 for each number, which depends on that number and not on the others."""
    key = random_bits(seed, stream)
    draws = np.empty(len(numbers))
    for i in range(len(numbers)):
        put(draws, i, (shift_right(random_bits(key, get(numbers, i)), 12) + 0.5) / 2.0**52)
    return draws
