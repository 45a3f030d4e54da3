"""Orders of row numbers, and measures of how well an order mixes.

An order is a permutation of `range(rows)` that depends on nothing but its arguments. It is read by position, as
`order[a:b]` or `order.take(positions)`, and never holds an array as long as the log. The random numbers are computed
here from the pair (seed, epoch), so an order is the same on every machine and with every version of NumPy: saved
positions rely on that.
"""

import hashlib
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctrlab.errors import UsageError
from ctrlab.util.native import get, kernel, put, shift_right, trailing_zeros
from ctrlab.util.splitmix import random_bits

RowNumbers = NDArray[np.int64]
Rows = RowNumbers  # its released name
KINDS = (None, "reservoir", "block", "global")
BLOCK_ROWS = 2048  # long enough for a disk to read at nearly its sequential speed
FEWEST_BLOCKS = 16  # in a buffer; a small buffer gets shorter blocks rather than fewer
_LOW_32 = 0xFFFFFFFF


class Order:
    """The rows as they lie in the log."""

    def __init__(self, rows: int) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, positions: slice) -> RowNumbers:
        return self._rows_at(np.arange(*positions.indices(self._rows), dtype=np.int64))

    def take(self, positions: ArrayLike) -> RowNumbers:
        """The row numbers that come at these positions of the epoch."""
        wanted = np.array(positions, dtype=np.int64)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < self._rows:
            raise IndexError(f"positions must be from 0 to {self._rows - 1}")
        return self._rows_at(wanted)

    def _rows_at(self, positions: RowNumbers) -> RowNumbers:
        """May overwrite its argument."""
        return positions


class Global(Order):
    """Any row can come anywhere."""

    def __init__(self, rows: int, key: int) -> None:
        super().__init__(rows)
        self._key = key

    def _rows_at(self, positions: RowNumbers) -> RowNumbers:
        _permute(positions, self._rows, self._key)
        return positions


class Reservoir(Order):
    """The streaming shuffle: each row read replaces a random one in a buffer, which is emitted; then the buffer drains.

    It gets to a position by replaying row numbers, so it is fast on rising positions, and is for one thread at a time.
    """

    def __init__(self, rows: int, key: int, buffer_size: int) -> None:
        super().__init__(rows)
        self._key = key
        self._buffer = np.arange(min(buffer_size, rows), dtype=np.int64)
        self._reached = 0  # the position that the buffer is ready for

    def _rows_at(self, positions: RowNumbers) -> RowNumbers:
        self._reached = _replay(positions, self._buffer, self._reached, self._rows, self._key)
        return positions


class Blocks(Order):
    """The epoch is a series of windows of at most `buffer_size` rows, each shuffled in itself.

    The log is cut into as many stretches as a window has blocks, and a window takes one random block of each stretch.
    So every window samples the whole log evenly, and reading it is a few long reads. The cuts move with the epoch.
    """

    def __init__(self, rows: int, key: int, buffer_size: int) -> None:
        super().__init__(rows)
        self._key = key
        self.windows = max(1, math.ceil(rows / buffer_size))
        longest = max(1, min(BLOCK_ROWS, rows // self.windows // FEWEST_BLOCKS))
        self._block_rows = 1 << (longest.bit_length() - 1)  # a power of two spares a division for every row

    def _rows_at(self, positions: RowNumbers) -> RowNumbers:
        _from_blocks(positions, self._rows, self.windows, self._block_rows, self._key)
        return positions

    def window_at(self, position: int) -> int:
        return _window_at(position, self._rows, self.windows)[0]

    def blocks(self, window: int) -> list[tuple[int, int]]:
        """The ranges of rows that a window is made of."""
        starts, sizes = _blocks(window, self._rows, self.windows, self._block_rows, self._key)
        ranges = []
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            if size:
                ranges.append((start, min(start + size, self._rows)))
            if start + size > self._rows:  # it goes on at row 0
                ranges.append((0, start + size - self._rows))
        return sorted(ranges)


def check_kind(kind: str | None) -> str | None:
    if kind not in KINDS:
        raise UsageError(f'shuffle must be None, "reservoir", "block" or "global", not {kind!r}')
    return kind


def order(kind: str | None, rows: int, seed: int = 0, epoch: int = 0, buffer_size: int = 100_000) -> Order:
    """`kind` is None, "reservoir", "block" or "global". Only the reservoir and the block order have a buffer."""
    check_kind(kind)
    if buffer_size < 1:
        raise UsageError(f"buffer_size must be 1 or more rows, not {buffer_size}")
    rows = int(rows)
    buffer_size = int(buffer_size)
    # Of the pair, not of the sum: epoch 1 of seed 0 must not be epoch 0 of seed 1.
    hashed = hashlib.blake2b(f"{seed},{epoch}".encode(), digest_size=8).digest()
    key = int.from_bytes(hashed, "little", signed=True)
    if kind == "reservoir":
        return Reservoir(rows, key, buffer_size)
    if kind == "block":
        return Blocks(rows, key, buffer_size)
    return Global(rows, key) if kind == "global" else Order(rows)


def mixing(rows: ArrayLike, total: int | None = None) -> float:
    """How far apart in the log two rows lie that come one after the other: 0 in file order, 1 for a true permutation.

    This is what protects a model from drift. `total` is the log's length, where `rows` is only part of an epoch.
    """
    emitted = np.asarray(rows, dtype=np.int64)
    total = len(emitted) if total is None else total
    if len(emitted) < 2 or total < 3:
        return 0.0
    return float((np.abs(np.diff(emitted)).mean() - 1) / ((total + 1) / 3 - 1))


def separation(rows: ArrayLike) -> float:
    """How far apart in the epoch two neighbours in the log come, on the scale of `mixing`.

    This is what protects a model from runs of related rows, such as one user's session.
    """
    return mixing(np.argsort(rows))


def reservoir_mixing(rows: int, buffer_size: int) -> float:
    """What theory expects of the reservoir's `mixing`: about `3 * buffer_size / rows` for a small buffer.

    A row stays for an exponential time whose mean is the buffer's size. After t buffers have been read past the first,
    two rows in it are therefore 1 - exp(-t) + exp(-2t) / 3 buffers apart. This is the mean of that over the epoch.
    """
    share = min(1.0, buffer_size / rows)
    refills = 1 / share - 1
    return 3 * share**2 * (refills + (1 + math.exp(-2 * refills)) / 6)


@kernel
def _below(bits: int, limit: int) -> int:
    """32 random bits as a number below a limit."""
    return shift_right((bits & _LOW_32) * (limit & _LOW_32), 32)


@kernel
def _scramble(half: int, key: int) -> int:
    """Only products of 32 by 32 bits, which every vector unit has."""
    product = ((half ^ key) & _LOW_32) * 0x9E3779B1
    return ((product ^ shift_right(product, 32)) & _LOW_32) * 0x85EBCA6B


@kernel
def _feistel(values: RowNumbers, start: int, stop: int, low_bits: int, highs: int, key: int) -> None:
    """Apply a permutation of `range(highs << low_bits)`. Each round adds a hash of one half of a value to the other."""
    for pair in range(4):  # with fewer rounds, neighbours in a small log stay measurably related
        keys = random_bits(key, pair)
        for i in range(start, stop):
            high = shift_right(get(values, i), low_bits)
            low = get(values, i) & ((1 << low_bits) - 1)
            high += _below(_scramble(low, keys), highs)
            high = high - highs if high >= highs else high
            low ^= shift_right(_scramble(high, shift_right(keys, 32)) & _LOW_32, 32 - low_bits)
            put(values, i, high << low_bits | low)


@kernel
def _permute(values: RowNumbers, size: int, key: int) -> None:
    """Replace each value by its image under a permutation of `range(size)`."""
    low_bits = 4  # a network on fewer than 16 × 16 values reaches some permutations far more often than others
    while size >> (2 * low_bits + 1):
        low_bits += 1
    highs = max(16, ((size - 1) >> low_bits) + 1)
    _feistel(values, 0, len(values), low_bits, highs, key)
    # The network's range is a little too large. Following a value's cycle back into ours keeps it a permutation.
    for i in range(len(values)):
        while get(values, i) >= size:
            _feistel(values, i, i + 1, low_bits, highs, key)


@kernel
def _replay(positions: RowNumbers, buffer: RowNumbers, reached: int, rows: int, key: int) -> int:
    """Replace each position by the row that the reservoir emits there. Returns how many it has emitted by then."""
    size = len(buffer)
    for i in range(len(positions)):
        position = get(positions, i)
        emitted = 0
        if position < reached:  # going back means starting again
            buffer[:] = np.arange(size)
            reached = 0
        while reached <= position:
            held = min(size, rows - reached)
            slot = _below(random_bits(key, reached), held)
            emitted = get(buffer, slot)
            if reached + size < rows:
                put(buffer, slot, reached + size)
            else:  # the log has ended, so the buffer drains
                put(buffer, slot, get(buffer, held - 1))
            reached += 1
        put(positions, i, emitted)
    return reached


@kernel
def _window_at(position: int, rows: int, windows: int) -> tuple[int, int, int]:
    """The number, first position and size of a window. Rows that do not divide evenly go one each to the first ones."""
    size, longer = divmod(rows, windows)
    is_in_longer = position < longer * (size + 1)
    window = position // (size + 1) if is_in_longer else (position - longer) // size
    return window, window * size + min(window, longer), size + (window < longer)


@kernel
def _blocks(window: int, rows: int, windows: int, block_rows: int, key: int) -> tuple[RowNumbers, RowNumbers]:
    """Starts and sizes. The last block is a longer window's extra row. A block may run past the end, to row 0."""
    size, longer = divmod(rows, windows)
    stretches = (size + block_rows - 1) // block_rows
    starts = np.empty(stretches + 1, np.int64)
    sizes = np.empty(stretches + 1, np.int64)
    for stretch in range(stretches):
        sizes[stretch] = min(block_rows, size - stretch * block_rows)
        # Each stretch deals its blocks to the windows by a permutation of its own.
        starts[stretch] = window
        _permute(starts[stretch : stretch + 1], windows, random_bits(key, -2 - stretch))
        starts[stretch] = stretch * block_rows * windows + starts[stretch] * sizes[stretch]
    starts[stretches] = size * windows + window
    sizes[stretches] = 1 if window < longer else 0
    rotation = shift_right(random_bits(key, -1), 1) % rows  # moves the cuts with the epoch
    for block in range(stretches + 1):
        starts[block] = (starts[block] + rotation) % rows
    return starts, sizes


@kernel
def _from_blocks(positions: RowNumbers, rows: int, windows: int, block_rows: int, key: int) -> None:
    """Replace each position by its row, taking together those that fall in one window."""
    extra = rows // windows  # the offset of a longer window's extra row
    block_bits = trailing_zeros(block_rows)
    start = 0
    while start < len(positions):
        window, first, size = _window_at(positions[start], rows, windows)
        stop = start
        while stop < len(positions) and first <= get(positions, stop) < first + size:
            put(positions, stop, get(positions, stop) - first)
            stop += 1
        _permute(positions[start:stop], size, random_bits(key, window))
        starts, _ = _blocks(window, rows, windows, block_rows, key)
        for i in range(start, stop):
            offset = get(positions, i)
            row = starts[-1] if offset == extra else get(starts, offset >> block_bits) + (offset & (block_rows - 1))
            put(positions, i, row - rows if row >= rows else row)
        start = stop
