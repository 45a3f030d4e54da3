"""What compiled loops need and numba lacks: wide loads, bit counts and prefetching, as portable LLVM IR.

Every access names a C-contiguous array and a position in its flat contents, so `NUMBA_BOUNDSCHECK=1` checks these as
it does ordinary indexing. Unlike ordinary indexing they never wrap a negative position, which saves a branch.
Integers come back as int64, which keeps numba from mixing signed and unsigned types into floats.

numba's cache does not notice an edit here: delete the `__pycache__` folders after one.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic as _intrinsic
from numpy.typing import NDArray

_Function = TypeVar("_Function", bound=Callable[..., Any])
_I1, _I8, _I32, _I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
intrinsic: Callable[[Any], Any] = _intrinsic
TILE = 8  # items along each side of the square that `transpose_tile` moves


def kernel(function: _Function) -> _Function:
    """Compile to run without the GIL. Threads come from a pool: numba's own parallel loops abort after a fork."""
    return cast(_Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def inlined(function: _Function) -> _Function:
    """A small step of a kernel, merged into its caller. It returns only numbers, and makes no array.

    Without `_nrt=False` it would count references to the arrays that it is given, and each count is an atomic
    instruction, which stalls the processor until all earlier writes are done. The price is that an array which it
    returned, even an argument, would be freed too early, and that a kernel which it calls can make none either.
    """
    private_options: dict[str, Any] = {"_nrt": False}  # numba's type stubs leave it out
    compile_step = numba.njit(nogil=True, cache=True, error_model="numpy", forceinline=True, **private_options)
    return cast(_Function, compile_step(function))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """numba compiles once for writable arrays and once for others, so show it only one kind."""
    view = array.view()
    view.flags.writeable = False
    return view


def _pointer(context: Any, builder: Any, signature: Any, args: Any, items: Any, at: int = 0) -> Any:
    """The address of `args[at][args[at + 1]]`, checked for `items` items when bounds checks are on."""
    array = context.make_array(signature.args[at])(context, builder, args[at])
    position = context.cast(builder, args[at + 1], signature.args[at + 1], types.int64)
    if vars(config)["BOUNDSCHECK"] and items is not None:
        stop = builder.add(position, _I64(items) if isinstance(items, int) else items)
        outside = builder.or_(builder.icmp_signed("<", position, _I64(0)), builder.icmp_signed(">", stop, array.nitems))
        with builder.if_then(outside):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(array.data, [position], inbounds=True)


@intrinsic
def get(_: Any, array: Any, position: Any) -> Any:
    result = types.int64 if isinstance(array.dtype, types.Integer) else array.dtype

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.unpack_value(builder, array.dtype, _pointer(context, builder, signature, args, 1))
        return context.cast(builder, item, array.dtype, result)

    return result(array, position), build


@intrinsic
def put(_: Any, array: Any, position: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item = context.cast(builder, args[2], value, array.dtype)
        context.pack_value(builder, array.dtype, item, _pointer(context, builder, signature, args, 1))

    return types.void(array, position, value), build


@intrinsic
def get_word(_: Any, array: Any, position: Any) -> Any:
    """The eight bytes from a position on, aligned or not, first byte lowest."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args, 64 // array.dtype.bitwidth)
        return builder.load(builder.bitcast(pointer, _I64.as_pointer()), align=1)

    return types.int64(array, position), build


@intrinsic
def put_word(_: Any, array: Any, position: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, signature, args, 64 // array.dtype.bitwidth)
        builder.store(args[2], builder.bitcast(pointer, _I64.as_pointer()), align=1)

    return types.void(array, position, types.int64), build


@intrinsic
def copy(_: Any, target: Any, to: Any, source: Any, start: Any, items: Any) -> Any:
    """`target[to:to + items] = source[start:start + items]`, bit for bit, for items of one size that do not overlap."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = [_pointer(context, builder, signature, args, args[4], at) for at in (0, 2)]
        destination, origin = (builder.bitcast(end, _I8.as_pointer()) for end in ends)
        cgutils.raw_memcpy(builder, destination, origin, args[4], source.dtype.bitwidth // 8, 1)

    return types.void(target, to, source, start, types.int64), build


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """A hint, not a read: a position outside the array is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature, args, None), _I8.as_pointer())
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void(array, position), build


@intrinsic
def transpose_tile(_: Any, target: Any, to: Any, to_stride: Any, source: Any, start: Any, stride: Any) -> Any:
    """`target[to + i * to_stride + j] = source[start + j * stride + i]`, for 32-bit items and i and j below `TILE`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = ir.VectorType(_I32, TILE)

        def line(at: int, number: int) -> Any:
            moved = list(args)
            moved[at + 1] = builder.add(args[at + 1], builder.mul(args[at + 2], _I64(number)))
            return builder.bitcast(_pointer(context, builder, signature, moved, TILE, at), lanes.as_pointer())

        half = TILE // 2
        zips = [lanes([first + k // 2 + TILE * (k % 2) for k in range(TILE)]) for first in (0, half)]
        lines = [builder.load(line(3, number), align=4) for number in range(TILE)]
        for _ in range(TILE.bit_length() - 1):  # so many perfect shuffles make a transposition
            lines = [builder.shuffle_vector(lines[k], lines[k + half], order) for k in range(half) for order in zips]
        for number, values in enumerate(lines):
            builder.store(values, line(0, number), align=4)

    return types.void(target, types.int64, types.int64, source, types.int64, types.int64), build


def _byte_mask(comparison: str) -> Any:
    def mask(_: Any, text: Any, position: Any, byte: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lanes = ir.VectorType(_I8, 64)
            pointer = builder.bitcast(_pointer(context, builder, signature, args, 64), lanes.as_pointer())
            first = builder.insert_element(ir.Constant(lanes, None), builder.trunc(args[2], _I8), _I32(0))
            wanted = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, 64), None))
            return builder.bitcast(builder.icmp_signed(comparison, builder.load(pointer, align=1), wanted), _I64)

        return types.int64(text, position, types.int64), build

    return intrinsic(mask)


# (text, position, byte) -> a bit for each of the 64 bytes from that position on. Bytes compare as signed.
bytes_equal = _byte_mask("==")
bytes_below = _byte_mask("<")


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], _I1(0))


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def shift_right(_: Any, word: Any, bits: Any) -> Any:
    """Fills with zeros, where `>>` on an int64 fills with the sign."""
    return types.int64(types.int64, types.int64), lambda context, builder, signature, args: builder.lshr(*args)


@intrinsic
def pointer_to(_: Any, address: Any) -> Any:
    """For `numba.carray`. Whoever took the address keeps its array alive."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], _I8.as_pointer())

    return types.voidptr(types.int64), build
