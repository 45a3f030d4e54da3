"""The model that prices a choice: logistic regression, learnt by AdaGrad in one pass, a row at a time.

Each id of a sparse column has a weight. So has each bin of a dense column, and the bias. A bin is a float's sign, its
exponent and the first bit of its fraction, so there are two to a doubling, whatever the unit. Missing is a bin too.

A *slot* is a weight and its sum of squared gradients, side by side in 8 bytes. A row touches one slot in each *lane*:
its sparse columns, its dense columns, the bias, and padding up to a multiple of eight. A lane whose rate is 0 keeps
weights of 0, which is how padding and ignored columns add nothing.

A list has a weight for each id too, even where it shares a vocabulary. Each of a row's `n` items counts `1 / sqrt(n)`,
so a long list moves the logit no more than a short one. An empty list is one missing item.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from ctrlab.store.batch import Ragged
from ctrlab.store.vocab import MISSING, UNKNOWN
from ctrlab.util.native import get, inlined, intrinsic, kernel, prefetch, put

RATE = 0.07
BIAS_RATE = 0.3  # higher, as the bias has far to go where clicks are rare
_BIN_SHIFT = 22
BINS = 1 << (32 - _BIN_SHIFT)
_MISSING_BIN = BINS - 1
_GROUP = 8  # lanes that are updated at once
_AHEAD = 8  # rows
_ITEMS_AHEAD = 48
SLOT_BYTES = 8

Floats = NDArray[np.float32]
Slots = NDArray[np.uint32]
Offsets = NDArray[np.int64]


class Model:
    """`sizes` has each sparse column's number of ids, and an id beyond that counts as unknown.

    `is_used` has a flag for each sparse column, and then for each dense one. `list_sizes` is as `sizes`, for the lists
    that are used.
    """

    def __init__(self, sizes: Sequence[int], is_used: Sequence[bool], list_sizes: Sequence[int] = ()) -> None:
        columns = len(is_used)
        lanes = (columns // _GROUP + 1) * _GROUP
        slots_by_lane = np.ones(lanes, np.int64)
        slots_by_lane[:columns] = BINS
        slots_by_lane[: len(sizes)] = sizes
        self._sizes = np.array(sizes, np.uint32)
        self._firsts = (slots_by_lane.cumsum() - slots_by_lane).astype(np.uint32)
        self._rates = np.zeros(lanes, np.float32)
        self._rates[:columns] = np.where(is_used, RATE, 0)
        self._rates[columns] = BIAS_RATE
        self._list_edges = np.cumsum([slots_by_lane.sum(), *list_sizes]).tolist()
        self._state = np.zeros(2 * self._list_edges[-1], np.float32)

    def learn(
        self, dense: Floats, sparse: NDArray[np.int32], label: Floats, weight: Floats, lists: Sequence[Ragged] = ()
    ) -> None:
        items, offsets = self._items(lists, len(sparse))
        _learn(self._state, self._slots(dense, sparse), len(self._sizes), items, offsets, self._rates, label, weight)

    def logits(self, dense: Floats, sparse: NDArray[np.int32], lists: Sequence[Ragged] = ()) -> Floats:
        return _logits(self._state, self._slots(dense, sparse), len(self._sizes), *self._items(lists, len(sparse)))

    def _items(self, lists: Sequence[Ragged], rows: int) -> tuple[Slots, Offsets]:
        """Their slots, list after list, and for each list where its rows begin among those."""
        items = np.empty(sum(len(each.values()) + rows for each in lists), np.uint32)
        offsets = np.empty((len(lists), rows + 1), np.int64)
        at = 0
        for each, its_offsets, (first, end) in zip(lists, offsets, pairwise(self._list_edges), strict=True):
            its_offsets[0] = at
            _locate_items(each.values().view(np.uint32), each.offsets()[0], first, end - first, items, its_offsets)
            at = its_offsets[-1]
        return items[:at], offsets

    def _slots(self, dense: Floats, sparse: NDArray[np.int32]) -> Slots:
        slots = np.empty((len(sparse), len(self._firsts)), np.uint32)
        _locate(dense.view(np.uint32), sparse.view(np.uint32), self._sizes, self._firsts, slots)
        return slots


def dense_bins(dense: Floats) -> Slots:
    """The bin of each value, for another model that is to have the same features."""
    bins = np.empty(dense.shape, np.uint32)
    zeros = np.zeros(dense.shape[1], np.uint32)
    _locate(dense.view(np.uint32), np.empty((len(dense), 0), np.uint32), zeros[:0], zeros, bins)
    return bins


@inlined
def _bin(bits: int) -> int:
    magnitude = bits & 0x7FFFFFFF
    if magnitude > 0x7F800000:  # NaN, of either sign
        return _MISSING_BIN
    return bits >> _BIN_SHIFT if magnitude else 0


@kernel
def _locate(dense: Slots, sparse: Slots, sizes: Slots, firsts: Slots, slots: Slots) -> None:
    rows, lanes = slots.shape
    sparse_width = sparse.shape[1]
    dense_width = dense.shape[1]
    for row in range(rows):
        at = row * lanes
        for lane in range(sparse_width):
            given = get(sparse, row * sparse_width + lane)
            put(slots, at + lane, get(firsts, lane) + (given if given < get(sizes, lane) else UNKNOWN))
        for column in range(dense_width):
            lane = sparse_width + column
            put(slots, at + lane, get(firsts, lane) + _bin(get(dense, row * dense_width + column)))
        for lane in range(sparse_width + dense_width, lanes):
            put(slots, at + lane, get(firsts, lane))


@kernel
def _locate_items(ids: Slots, id_offsets: Offsets, first: int, size: int, items: Slots, offsets: Offsets) -> None:
    at = get(offsets, 0)
    for row in range(len(offsets) - 1):
        start = get(id_offsets, row)
        length = get(id_offsets, row + 1) - start
        put(items, at, first + MISSING)
        for place in range(length):
            given = get(ids, start + place)
            put(items, at + place, first + (given if given < size else UNKNOWN))
        at += max(length, 1)
        put(offsets, row + 1, at)


@inlined
def _ask_ahead(state: Floats, slots: Slots, row: int, sparse_width: int) -> None:
    at = min(row + _AHEAD, len(slots) - 1) * slots.shape[1]
    for lane in range(sparse_width):
        prefetch(state, 2 * get(slots, at + lane))


@inlined
def _logit(state: Floats, slots: Slots, row: int) -> np.float32:
    """In four sums, as each addition to one would wait for the last."""
    lanes = slots.shape[1]
    first = second = third = fourth = np.float32(0)
    for at in range(row * lanes, (row + 1) * lanes, 4):
        first += get(state, 2 * get(slots, at))
        second += get(state, 2 * get(slots, at + 1))
        third += get(state, 2 * get(slots, at + 2))
        fourth += get(state, 2 * get(slots, at + 3))
    return (first + second) + (third + fourth)


@inlined
def _logit_of_lists(state: Floats, items: Slots, offsets: Offsets, row: int) -> np.float32:
    logit = np.float32(0)
    for at in range(row, offsets.size, offsets.shape[1]):
        start = get(offsets, at)
        stop = get(offsets, at + 1)
        total = np.float32(0)
        for item in range(start, stop):
            prefetch(state, 2 * get(items, min(item + _ITEMS_AHEAD, len(items) - 1)))
            total += get(state, 2 * get(items, item))
        logit += total / np.sqrt(np.float32(stop - start))
    return logit


@inlined
def _descend_lists(state: Floats, items: Slots, offsets: Offsets, row: int, of_row: np.float32) -> None:
    """As `_descend`, one item at a time, since a list may hold an id twice."""
    for at in range(row, offsets.size, offsets.shape[1]):
        start = get(offsets, at)
        stop = get(offsets, at + 1)
        gradient = of_row / np.sqrt(np.float32(stop - start))
        for item in range(start, stop):
            slot = 2 * get(items, item)
            squares = get(state, slot + 1) + gradient * gradient
            put(state, slot + 1, squares)
            put(state, slot, get(state, slot) - np.float32(RATE) * gradient / np.sqrt(np.float32(1) + squares))


@kernel
def _learn(
    state: Floats,
    slots: Slots,
    sparse_width: int,
    items: Slots,
    offsets: Offsets,
    rates: Floats,
    label: Floats,
    weight: Floats,
) -> None:
    rows, lanes = slots.shape
    one = np.float32(1)
    for row in range(rows):
        logit = _logit(state, slots, row)
        if len(offsets):
            logit += _logit_of_lists(state, items, offsets, row)
        gradient = (one / (one + np.exp(-logit)) - get(label, row)) * get(weight, row)
        _ask_ahead(state, slots, row, sparse_width)  # here, since it need not wait for the gradient
        for lane in range(0, lanes, _GROUP):
            _descend(state, slots, row * lanes + lane, rates, lane, gradient)
        if len(offsets):
            _descend_lists(state, items, offsets, row, gradient)


@kernel
def _logits(state: Floats, slots: Slots, sparse_width: int, items: Slots, offsets: Offsets) -> Floats:
    logits = np.empty(len(slots), np.float32)
    for row in range(len(slots)):
        _ask_ahead(state, slots, row, sparse_width)
        put(logits, row, _logit(state, slots, row) + _logit_of_lists(state, items, offsets, row))
    return logits


@intrinsic
def _descend(_: Any, state: Any, slots: Any, at: Any, rates: Any, lane: Any, gradient: Any) -> Any:
    """For the eight slots from `at` on: `squares += gradient**2`, then `weight -= rate * gradient / sqrt(1 + squares)`.

    The time would go to roots and divisions, and the compiler does not vectorise them over scattered slots.
    """
    i32 = ir.IntType(32)
    floats = ir.VectorType(ir.FloatType(), _GROUP)
    pairs = ir.VectorType(ir.DoubleType(), _GROUP)  # a slot moves as one word

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def data(argument: int) -> Any:
            return context.make_array(signature.args[argument])(context, builder, args[argument]).data

        def picked(first: Any, second: Any, places: Sequence[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(i32, len(places)), list(places)))

        words = builder.bitcast(data(0), ir.DoubleType().as_pointer())
        numbers = builder.gep(data(1), [args[2]])
        addresses = []
        loaded = ir.Constant(pairs, None)
        for place in range(_GROUP):
            number = builder.zext(builder.load(builder.gep(numbers, [i32(place)])), ir.IntType(64))
            addresses.append(builder.gep(words, [number]))
            loaded = builder.insert_element(loaded, builder.load(addresses[-1], align=4), i32(place))
        halves = builder.bitcast(loaded, ir.VectorType(ir.FloatType(), 2 * _GROUP))
        weights = picked(halves, halves, range(0, 2 * _GROUP, 2))
        squares = picked(halves, halves, range(1, 2 * _GROUP, 2))

        alone = builder.insert_element(ir.Constant(floats, None), args[5], i32(0))
        gradients = picked(alone, alone, [0] * _GROUP)
        lane_rates = builder.load(builder.bitcast(builder.gep(data(3), [args[4]]), floats.as_pointer()), align=4)
        sqrt = cgutils.get_or_insert_function(builder.module, ir.FunctionType(floats, [floats]), "llvm.sqrt.v8f32")
        squares = builder.fadd(squares, builder.fmul(gradients, gradients))
        roots = builder.call(sqrt, [builder.fadd(squares, ir.Constant(floats, [1.0] * _GROUP))])
        weights = builder.fsub(weights, builder.fdiv(builder.fmul(lane_rates, gradients), roots))

        in_turn = [half * _GROUP + place for place in range(_GROUP) for half in (0, 1)]
        updated = builder.bitcast(picked(weights, squares, in_turn), pairs)
        for place, address in enumerate(addresses):
            builder.store(builder.extract_element(updated, i32(place)), address, align=4)

    return types.void(state, slots, types.int64, rates, types.int64, types.float32), build
