"""The table on a GPU: the only module that imports CuPy, and all that launches the kernels in the .cu files.

A call runs on its caller's stream: torch's current one if it was given a tensor on a card, and otherwise CuPy's. A call
that changes a table waits until it is done, and `find` and `contains` do not. The methods are those of cpu.py, which
says what each is for.
"""

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import cupy
import numpy as np

from ctrlab.errors import UsageError
from ctrlab.hashmap import arrays, cuda_source
from ctrlab.hashmap.cuda_source import BULK_THREADS, DEFAULT_TUNING, THREADS, Tuning
from ctrlab.hashmap.layout import Array, Layout

# Building pages costs a pass over the table, which a call repays if it brings this many keys, in all and a slot.
BULK_KEYS = 1_000_000
BULK_KEYS_PER_SLOT = 0.25
MOST_IDLE_BYTES = 64 * 2**20  # that a call may leave in CuPy's pool, where torch cannot use them
_ROW_MOVES = Layout(np.dtype(np.int64), np.dtype(np.int32), salt=0)  # any types would do for rows.cu

_Result = TypeVar("_Result")


@cache
def _kernel(key: np.dtype[Any], value: np.dtype[Any], tuning: Tuning, name: str) -> Any:
    """CuPy compiles a source once for each card, and keeps the result on disk."""
    return cupy.RawKernel(cuda_source.source(key, value, tuning), name, options=cuda_source.OPTIONS)


class _TorchStream(NamedTuple):
    """What `Stream.from_external` takes, which the streams of older releases of torch are not."""

    stream: Any

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream.cuda_stream


class Device:
    xp: Any = cupy
    index_part = 2**22  # keys that `index` takes at a time
    tuning = DEFAULT_TUNING

    def __init__(self, number: int | None) -> None:
        try:
            cards = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise UsageError(f"device='cuda' needs an NVIDIA GPU and its driver ({error}): pass device='cpu'") from None
        if (number or 0) >= cards:
            raise UsageError(f"there is no GPU number {number or 0}: this machine shows {cards}")
        self._card = cupy.cuda.Device(number)
        self.name = f"cuda:{self._card.id}"
        self._pool = cupy.get_default_memory_pool()
        self._stream: Any = None  # of the latest call
        self._has_changed_stream = False
        self._torch: Any = None  # the module, if the latest call was given a tensor on a card
        self._cursor: Array = None  # of `set_aside`
        self._writers: Array = None  # of `scatter`

    def run(self, work: Callable[..., _Result], *given: Any) -> _Result:
        """`work(*given)` on this card and on the stream that the given arrays belong to."""
        self._torch = None
        for array in given:
            if getattr(array, "is_cuda", False):
                self._torch = sys.modules["torch"]
        with self._card:
            cupy_stream = cupy.cuda.get_current_stream()
            if not self._torch:
                return self._run_on(cupy_stream, work, given)
            stream = cupy.cuda.Stream.from_external(_TorchStream(self._torch.cuda.current_stream(self._card.id)))
            if any(isinstance(array, cupy.ndarray) for array in given):
                stream.wait_event(cupy_stream.record())
            try:
                stream.use()  # `with stream` would end by forgetting a stream that the caller chose with `use`
                return self._run_on(stream, work, given)
            finally:
                cupy_stream.use()

    def _run_on(self, stream: Any, work: Callable[..., _Result], given: tuple[Any, ...]) -> _Result:
        if self._stream is not None and self._stream.ptr != stream.ptr:
            self._has_changed_stream = True
            stream.wait_event(self._stream.record())
        self._stream = stream
        idle = self._pool.free_bytes()
        try:
            return work(*given)
        finally:
            if self._pool.free_bytes() > idle + MOST_IDLE_BYTES:
                self._pool.free_all_blocks()

    def wait(self) -> None:
        self._stream.synchronize()

    def close(self) -> None:
        """Before a map's memory is freed. CuPy reuses that on the stream that allocated it, and waits for no other."""
        if self._has_changed_stream:
            with self._card:
                self.wait()

    def launch(self, layout: Layout, name: str, threads: int, *arguments: Any, block: int = THREADS) -> None:
        """CuPy passes an array as its address, None as null and a Python int in 64 bits."""
        if threads:
            blocks = (threads + block - 1) // block
            _kernel(layout.key, layout.value, self.tuning, name)((blocks,), (block,), arguments)

    def is_ready(self, array: Any, dtype: np.dtype[Any]) -> bool:
        is_here = type(array) is cupy.ndarray and array.data.device_id == self._card.id
        return is_here and array.dtype == dtype and array.strides == (dtype.itemsize,)

    def adopt(self, array: Any) -> Array:
        if isinstance(array, cupy.ndarray):
            return arrays.on_card(array, self._card)
        if getattr(array, "is_cuda", False):
            # A bare capsule brings no wait with it, and none is needed on torch's own stream.
            return cupy.from_dlpack(self._torch.utils.dlpack.to_dlpack(array.detach().to(self.name)))
        array = array.numpy(force=True) if arrays.is_tensor(array) else np.asarray(array)
        if array.dtype.kind not in "biuf" and array.size:
            return array  # what is not numbers stays behind, to be refused by name
        return cupy.asarray(array)

    def result(self, given: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """A tensor's answer lies in torch's own memory, so that `record_stream` protects it."""
        if getattr(given, "is_cuda", False):
            return self._torch.empty(shape, dtype=getattr(self._torch, dtype.name), device=self.name)
        return cupy.empty(shape, dtype)

    def scratch(self, count: int, dtype: np.dtype[Any]) -> Array:
        """Memory for this call alone. What torch lends goes back to torch's cache, and spares a trip to the driver."""
        if self._torch:
            return self.adopt(self._torch.empty(count, dtype=getattr(self._torch, dtype.name), device=self.name))
        return cupy.empty(count, dtype)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return cupy.empty(shape, dtype)

    def table(self, layout: Layout, pages: int) -> "Table":
        self._cursor = cupy.empty(1, np.uint32)  # now, since `set_aside` comes when a call may no longer fail
        table = Table(self, layout, pages)
        table.words.fill(-1)
        return table

    def gather(self, rows: Array, numbers: Array, default: np.generic, out: Array | None = None) -> Array:
        if out is None:
            out = cupy.empty((len(numbers), rows.shape[1]), rows.dtype)
        eight_bytes = np.full(8 // rows.itemsize, default).view(np.int64).item()
        self._move_rows(rows, numbers, out, writers=None, scatter=False, absent=eight_bytes)
        return out

    def expect_repeats(self, rows: Array) -> None:
        if self._writers is None or len(self._writers) < len(rows):
            self._writers = cupy.empty(len(rows), np.int32)

    def scatter(self, rows: Array, numbers: Array, values: Array, repeats: bool) -> None:
        if repeats:
            self.expect_repeats(rows)
            self.launch(_ROW_MOVES, "elect_writers", len(numbers), numbers, len(numbers), self._writers)
        self._move_rows(rows, numbers, values, writers=self._writers if repeats else None, scatter=True, absent=0)

    def _move_rows(
        self, rows: Array, numbers: Array, values: Array, writers: Array, scatter: bool, absent: int
    ) -> None:
        row_bytes = rows.shape[1] * rows.itemsize
        unit_bytes = math.gcd(16, row_bytes, rows.data.ptr, values.data.ptr)  # a caller's slice may start anywhere
        width = row_bytes // unit_bytes
        lane_bits = min(5, (width - 1).bit_length())  # a thread for each unit, up to a warp
        sizes = (len(numbers), width, unit_bytes, lane_bits)
        threads = len(numbers) << lane_bits
        self.launch(_ROW_MOVES, "move_rows", threads, rows, numbers, values, writers, *sizes, int(scatter), absent)

    def set_aside(self, numbers: Array, flags: Array, aside: Array) -> None:
        self._cursor.fill(0)
        self.launch(_ROW_MOVES, "set_aside", len(flags), numbers, flags, len(flags), aside, self._cursor)


class _Bins(NamedTuple):
    """As the kernels of bulk.cu take them."""

    pairs: Array
    counts: Array | None  # None for the pages of a table, where vacant slots lie among the pairs
    room: int  # pairs that a bin can hold


class Table:
    """A fixed number of slots, which its maker fills. The caller makes sure that there is room.

    Every kernel keeps the card's count of keys true, so an interrupt between two launches loses only its copy here.
    """

    def __init__(self, device: Device, layout: Layout, pages: int) -> None:
        self._device = device
        self.layout = layout
        self.pages = pages
        # One allocation, since a small one may be cut from a large idle block, which can then never go back.
        memory = cupy.empty(layout.words(pages) + 2, layout.word)
        self.words = memory[:-2]
        self._table = (self.words, pages, layout.salt)  # most kernels' first arguments
        self._held = memory[-2:].view(np.int64)[:1]  # the card's count
        self._held.fill(0)
        self.count = 0
        self.erased = 0  # in this table's life, so no fewer than its erased slots

    def _launch(self, name: str, threads: int, *arguments: Any, block: int = THREADS) -> None:
        self._device.launch(self.layout, name, threads, *self._table, *arguments, block=block)

    def _best(self, kernel: str) -> str:
        """The form of a kernel that suits this table."""
        return f"{kernel}_clean" if not self.erased and self._device.tuning.clean_kernels else kernel

    def recount(self) -> None:
        """Waits for the card."""
        count = self._held.item()
        if count < self.count:
            self.erased += self.count - count
        self.count = count

    def find(self, keys: Array, default: int, out: Array) -> Array:
        self._launch("find", 2 * len(keys), keys, len(keys), default, out)
        return out

    def contains(self, keys: Array, out: Array) -> Array:
        self._launch("contains", 2 * len(keys), keys, len(keys), out)
        return out

    def insert(self, keys: Array, values: Array, overwrite: bool, skipped: Array | None = None) -> None:
        count = len(keys)
        is_large = count >= BULK_KEYS and count >= BULK_KEYS_PER_SLOT * self.pages * self.layout.page_slots
        if not (is_large and skipped is None and self._insert_by_page(keys, values, int(overwrite))):
            self._launch(self._best("insert"), count, keys, values, count, int(overwrite), skipped, self._held)
        self.recount()

    def erase(self, keys: Array, skipped: Array | None = None) -> None:
        self._launch("erase", 2 * len(keys), keys, len(keys), skipped, self._held)
        self.recount()

    def index(self, keys: Array) -> Array:
        """Until its last kernel has run, the new keys have no ids: after a failure, call `erase_ids_from`."""
        count = len(keys)
        ids = cupy.empty(count, self.layout.value)
        places = cupy.empty(count, np.int64)
        ranks = cupy.empty(count, np.int32)
        self._launch("claim_positions", count, keys, count, places, self._held)
        self._device.launch(self.layout, "mark_firsts", count, self.words, places, count, ids, ranks)
        cupy.cumsum(ranks, dtype=np.int32, out=ranks)
        self._device.launch(self.layout, "number_firsts", count, self.words, places, count, ranks, self.count, ids)
        self.recount()
        return ids

    def erase_ids_from(self, first_id: int) -> None:
        slots = len(self.words) // 2
        self._launch("erase_ids_from", slots, slots, first_id, self._held)
        self.recount()

    def items(self) -> tuple[Array, Array]:
        keys = cupy.empty(self.count, self.layout.key)
        values = cupy.empty(self.count, self.layout.value)
        cursor = cupy.zeros(1, np.int64)
        slots = len(self.words) // 2
        self._device.launch(self.layout, "collect", slots, self.words, self.pages, slots, keys, values, cursor)
        return keys, values

    def rebuilt(self, pages: int) -> "Table":
        """The same pairs without erased slots, in at least as many pages."""
        table = Table(self._device, self.layout, pages)
        spare_words = self.layout.words(pages=0)
        table.words[-spare_words:] = self.words[-spare_words:]
        old_pages = _Bins(self.words, None, self.layout.page_slots)
        table._build_pages(old_pages, cupy.zeros(self.pages, bool), overwrite=0, touched=cupy.zeros(1, np.uint32))
        table._held.fill(self.count)  # building left out the keys of the spare buckets
        table.recount()  # waits, so that the old table is idle when it is freed
        return table

    def _build_pages(self, bins: _Bins, flagged: Array, overwrite: int, touched: Array) -> None:
        """`flagged` has a false for each bin."""
        rest = (len(flagged), overwrite, touched, flagged, self._held)
        self._launch(self._best("build_pages"), self.pages * BULK_THREADS, *bins, *rest, block=BULK_THREADS)
        self._launch("insert_flagged", len(flagged) * THREADS, *bins, overwrite, flagged, self._held)

    def _bins(self, count: int, room: int) -> _Bins:
        return _Bins(self._device.scratch(2 * count * room, self.layout.word), cupy.zeros(count, np.uint32), room)

    def _insert_by_page(self, keys: Array, values: Array, overwrite: int) -> bool:
        """False, with nothing done, if two passes cannot tell the pages apart or there is no memory for their bins."""
        if self.pages > BULK_THREADS**2 or not self._device.tuning.by_page:
            return False
        tile = self.layout.page_slots  # pairs that a block sorts
        group_bits = ((self.pages - 1).bit_length() + 1) // 2  # so that there are about as many groups as pages in one
        group_count = math.ceil(self.pages / 2**group_bits)
        # For chance and for some repeated keys, a group has a twentieth more room than its share, and a page a quarter.
        per_page = len(keys) / self.pages
        group_tiles = math.ceil(1.05 * per_page * 2**group_bits / tile)
        page_room = 16 * math.ceil(per_page / 13 + 4)
        try:
            groups = self._bins(group_count, group_tiles * tile)
            bins = self._bins(self.pages, page_room)
            flagged = cupy.zeros(self.pages, bool)
            touched = cupy.full(1, self.count + self.erased > 0, np.uint32)
        except arrays.memory_errors():
            return False
        rest = (overwrite, touched, self._held)
        threads = math.ceil(len(keys) / tile) * BULK_THREADS
        self._launch("deal_to_groups", threads, keys, values, len(keys), group_bits, *groups, *rest, block=BULK_THREADS)
        threads = group_count * group_tiles * BULK_THREADS
        self._launch("deal_to_pages", threads, *groups, group_bits, *bins, *rest, block=BULK_THREADS)
        self._build_pages(bins, flagged, overwrite, touched)
        return True
