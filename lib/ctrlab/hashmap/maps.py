"""The maps: what callers see, and what keeps a map whole, over a table on either device.

A call that is refused, or that runs out of memory, changes no pair: room is made and memory allocated first, and
`index`, which works in parts, takes back those that it has done. An interrupt can come anywhere, even in a handler of
the last one. So a change leaves a note while it is under way, and a call that finds the note mends the map first.
"""

import itertools
import math
import re
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ctrlab.errors import DataError, Error, UsageError
from ctrlab.hashmap import arrays, cpu, saved
from ctrlab.hashmap.layout import Array, Layout
from ctrlab.hashmap.rows import ROW_NUMBER
from ctrlab.hashmap.storage import Storage, most_keys
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike
from ctrlab.util.showing import Shown, Summary
from ctrlab.util.splitmix import GOLDEN

if TYPE_CHECKING:
    from ctrlab.hashmap import cuda

Device: TypeAlias = "cpu.Device | cuda.Device"
Table: TypeAlias = "cpu.Table | cuda.Table"
_Result = TypeVar("_Result")

MOST_KEYS = 2**31  # in a map or in a call, so that ids, rows and positions fit in 32 bits

# Maps hash differently, or the keys of one, which come out in order of page, would crowd into a few pages of another.
_maps_made = itertools.count()


class FullError(Error):
    """The new keys do not fit in the map, which is as it was."""


class OutOfMemoryError(Error, MemoryError):
    """There is no memory for a call. The map has the pairs that it had."""


def open_device(device: object, threads: int | None) -> Device:
    if str(device) == "cpu":
        return cpu.Device(threads)
    card = re.fullmatch(r"cuda(?::(\d+))?", str(device))
    if not card:
        raise UsageError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    try:
        from ctrlab.hashmap import cuda
    except ImportError as error:
        remedy = "install the extra cuda12 or cuda13, or pass device='cpu'"
        raise UsageError(f"device='{device}' needs an NVIDIA GPU and CuPy ({error}): {remedy}") from None
    return cuda.Device(int(card[1]) if card[1] else None)


class _Change(NamedTuple):
    """The note that a change leaves while it is under way."""

    held: int  # keys at its start
    is_index: bool = False


class _Map(Shown):
    def __init__(
        self,
        capacity: int,
        max_load: float,
        key_dtype: DTypeLike,
        value_dtype: DTypeLike,
        value_dim: int | None,
        device: str,
        threads: int | None,
    ) -> None:
        self.key_dtype = arrays.dtype_of(key_dtype, "key_dtype")
        self.value_dtype = arrays.dtype_of(value_dtype, "value_dtype")
        if self.key_dtype not in (np.int32, np.int64):
            raise UsageError(f"key_dtype must be int32 or int64, not {self.key_dtype}")
        if self.value_dtype.kind not in "iuf" or self.value_dtype.itemsize > 8:
            raise UsageError(f"value_dtype must be an integer or a float of at most 64 bits, not {self.value_dtype}")
        self.value_dim = None if value_dim is None else whole_number("value_dim", value_dim, 1, MOST_KEYS)
        capacity = whole_number("capacity", capacity, 1, MOST_KEYS)
        self._value_shape = () if self.value_dim is None else (self.value_dim,)
        self._max_load = max_load
        self._threads = threads
        self._only_indexed = True
        self._unfinished: _Change | None = None
        self._lock = threading.RLock()

        word = ROW_NUMBER if self.value_dim else np.dtype(f"i{self.value_dtype.itemsize}")
        self._layout = Layout(self.key_dtype, word, salt=next(_maps_made) * GOLDEN % 2**63)
        self._device = open_device(device, threads)
        if not isinstance(self._device, cpu.Device):
            weakref.finalize(self, self._device.close).atexit = False
        sizes = (capacity, most_keys(capacity, max_load), self.value_dim)
        try:
            self._storage = self._device.run(Storage.empty, self._device, self._layout, *sizes, self.value_dtype)
        except MemoryError as error:
            raise _out_of_memory(error, f"on {self.device} for a map of capacity {capacity:,}") from None

    def __len__(self) -> int:
        with self._lock:
            if self._unfinished:
                self._call(lambda: None)  # any call mends the map
            return self._table.count

    def __repr__(self) -> str:
        values = f"{self.value_dtype}[{self.value_dim}]" if self.value_dim else self.value_dtype
        size = f"{len(self):,} keys, capacity {self.capacity:,}"
        return f"<{type(self).__name__} {self.key_dtype} to {values} on {self.device}: {size}>"

    def _summary(self) -> Summary:
        facts = {
            "keys": len(self),
            "capacity": self.capacity,
            "load": f"{self.load_factor:.0%}",
            "key_dtype": self.key_dtype,
            "value_dtype": self.value_dtype,
            "values a key": self.value_dim or 1,
            "device": self.device,
        }
        return Summary(facts)

    @property
    def capacity(self) -> int:
        return self._storage.capacity

    @property
    def load_factor(self) -> float:
        return len(self) / self.capacity

    @property
    def slots(self) -> int:
        """The table's true size: whole pages, of which a twentieth stays free even when the map is at its fullest."""
        return self._storage.slots

    @property
    def device(self) -> str:
        return self._device.name

    def insert(self, keys: Any, values: Any) -> int:
        """Add pairs, keeping the value of a key that is already there. Returns how many keys were new."""
        return self._call(self._store, keys, values)

    def assign(self, keys: Any, values: Any) -> int:
        """Add pairs, overwriting the value of a key that is already there. Returns how many keys were new."""
        return self._call(self._assign, keys, values)

    def find(self, keys: Any, default: float = -1) -> Any:
        """Each key's value, or `default` where the key is absent."""
        return self._call(self._find, keys, arrays.default_value(default, self.value_dtype))

    def contains(self, keys: Any) -> Any:
        return self._call(self._contains, keys)

    def erase(self, keys: Any) -> int:
        """Returns how many keys were removed."""
        return self._call(self._erase, keys)

    def index(self, keys: Any) -> Any:
        """Each key's id. New keys take the next ids in the order in which they first come, so ids are 0 to len - 1."""
        if self.value_dim or self.value_dtype not in (np.int32, np.int64):
            raise UsageError(
                "index stores ids as values: make the map with value_dtype int32 or int64 and no value_dim"
            )
        return self._call(self._index, keys)

    def items(self) -> tuple[Array, Array]:
        """All keys and their values, in no particular order: NumPy arrays from the CPU and CuPy arrays from a GPU."""
        return self._call(self._items)

    def save(self, path: PathLike) -> None:
        """Write a file that loads on either device."""
        contents = self._call(self._contents)
        try:
            saved.write(path, contents)
        except MemoryError as error:
            raise _out_of_memory(error, f"to write {len(contents.keys):,} keys to {path}") from None

    @classmethod
    def load(cls, path: PathLike, device: str = "cpu", threads: int | None = None) -> Self:
        try:
            contents = saved.read(path)
        except MemoryError as error:
            raise _out_of_memory(error, f"to read {path}") from None
        if contents.kind != cls.__name__:
            raise DataError(f"{path} holds a {contents.kind}: open it with {contents.kind}.load")
        loaded = cls.__new__(cls)
        loaded._restore(contents, device, threads)
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """For pickles and copies: what `save` writes, where the map lives, and any attribute that a subclass adds."""
        attributes = {name: value for name, value in vars(self).items() if name not in _REMADE}
        contents = self._call(self._contents)._asdict()
        return {"contents": contents, "device": self.device, "threads": self._threads, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            open_device(state["device"], state["threads"])
        except UsageError as error:
            remedy = "To move a map to another device, use `save` and then `load`"
            raise UsageError(f"this map was pickled on {state['device']}. {remedy}. Here, {error}") from None
        vars(self).update(state["attributes"])
        self._restore(saved.Contents(**state["contents"]), state["device"], state["threads"])

    def _restore(self, contents: saved.Contents, device: str, threads: int | None) -> None:
        value_dim = contents.values.shape[1] if contents.values.ndim == 2 else None
        types = (contents.keys.dtype, contents.values.dtype, value_dim)
        _Map.__init__(self, contents.capacity, contents.max_load, *types, device, threads)
        self.insert(contents.keys, contents.values)
        self._only_indexed = contents.only_indexed

    # The way into every operation, and the way back from one that was cut short.

    def _call(self, operation: Callable[..., _Result], *given: Any) -> _Result:
        with self._lock:
            return self._device.run(self._attempt, operation, *given)

    def _attempt(self, operation: Callable[..., _Result], *given: Any) -> _Result:
        try:
            if self._unfinished:
                self._mend(self._unfinished)
            return operation(*given)
        except KeyboardInterrupt as interrupt:
            self._device.wait()  # the caller may now reuse its arrays
            traceback.clear_frames(interrupt.__traceback__)  # a notebook keeps these, and they hold scratch memory
            raise
        except arrays.memory_errors() as error:
            self._device.wait()
            held = self._held_before()
            call = f"a call with {arrays.count_of(given[0]):,} keys" if given else "a copy of the pairs"
            sizes = f"in a map of {held:,} keys and capacity {self.capacity:,}"
            raise _out_of_memory(error, f"on {self.device} for {call}, {sizes}") from None

    def _mend(self, change: _Change) -> None:
        """Ends a change that was cut short. This can be cut short too, and is then repeated."""
        table = self._storage.table
        rows = self._storage.rows
        self._device.wait()
        table.recount()
        if change.is_index and table.count > change.held:
            table.erase_ids_from(change.held)
        if rows:
            rows.repair(table, change.held)
        self._end(change)

    def _begin(self, is_index: bool = False) -> _Change:
        self._unfinished = _Change(self._table.count, is_index)
        return self._unfinished

    def _end(self, change: _Change) -> int:
        """Returns how many keys were added or removed."""
        changed = abs(self._table.count - change.held)
        if changed and not change.is_index:
            self._only_indexed = False
        self._unfinished = None
        return changed

    def _held_before(self) -> int:
        """The number of keys before the change that is under way, if one is."""
        return self._unfinished.held if self._unfinished else self._table.count

    # The operations.

    def _find(self, keys: Any, default: np.generic) -> Any:
        table = self._storage.table
        rows = self._storage.rows
        flat, shape = self._keys(keys)
        result, out = self._result(keys, shape, self.value_dtype, self._value_shape)
        if rows:
            numbers = table.find(flat, -1, self._device.xp.empty(len(flat), ROW_NUMBER))
            rows.take(numbers, default, out)
        else:
            table.find(flat, int(default.view(self._layout.value)), out.view(self._layout.value))
        return arrays.like(keys, result)

    def _contains(self, keys: Any) -> Any:
        flat, shape = self._keys(keys)
        result, out = self._result(keys, shape, np.dtype(bool))
        self._table.contains(flat, out)
        return arrays.like(keys, result)

    def _store(self, keys: Any, values: Any, overwrite: bool = False) -> int:
        flat, shape = self._keys(keys)
        values = self._values(values, shape, len(flat))
        self._make_room(flat)
        table = self._storage.table
        rows = self._storage.rows
        change = self._begin()
        if overwrite and len(flat):
            self._only_indexed = False
        if rows:
            rows.insert(table, flat, values, overwrite)
            self._device.wait()  # until the caller's rows have been read
        else:
            table.insert(flat, values.view(self._layout.value), overwrite)
        return self._end(change)

    def _assign(self, keys: Any, values: Any) -> int:
        only_indexed = self._only_indexed
        try:
            return self._store(keys, values, overwrite=True)
        except MemoryError:
            self._only_indexed = only_indexed  # no value was overwritten
            raise

    def _erase(self, keys: Any) -> int:
        table = self._storage.table
        rows = self._storage.rows
        flat, _ = self._keys(keys)
        change = self._begin()
        if rows:
            rows.erase(table, flat)
        else:
            table.erase(flat)
        return self._end(change)

    def _index(self, keys: Any) -> Any:
        """Tokens repeat, so after the first parts of a call most are known and need only the faster `find`."""
        if not self._only_indexed:
            raise UsageError("insert, assign or erase has changed this map, so its ids are not dense: use a new map")
        flat, shape = self._keys(keys)
        result, ids = self._result(keys, shape, self.value_dtype)
        change = self._begin(is_index=True)
        step = self._device.index_part
        for start in range(0, len(flat), step):
            part = flat[start : start + step]
            known = self._table.find(part, -1, ids[start : start + step])
            absent = self._device.xp.flatnonzero(known < 0)
            if len(absent):
                new = part[absent]
                self._make_room(new)
                known[absent] = self._table.index(new)
        result = arrays.like(keys, result)
        self._end(change)
        return result

    def _items(self) -> tuple[Array, Array]:
        table = self._storage.table
        rows = self._storage.rows
        keys, words = table.items()
        return keys, rows.take(words, self.value_dtype.type(0)) if rows else words.view(self.value_dtype)

    def _contents(self) -> saved.Contents:
        keys, values = map(arrays.on_host, self._items())
        return saved.Contents(type(self).__name__, self.capacity, self._max_load, self._only_indexed, keys, values)

    # The caller's arrays, as flat ones on the device.

    def _adopt(self, array: Any, name: str) -> Array:
        if arrays.is_tensor(array):
            arrays.dtype_of(array.dtype, f"the type of the {name}")
        return self._device.adopt(array)

    def _keys(self, keys: Any) -> tuple[Array, tuple[int, ...]]:
        if self._device.is_ready(keys, self.key_dtype) and len(keys) < MOST_KEYS:
            return keys, keys.shape
        array = self._adopt(keys, "keys")
        if array.size >= MOST_KEYS:
            raise UsageError(f"one call takes fewer than {MOST_KEYS:,} keys, not {array.size:,}: pass them in parts")
        return arrays.converted(array, self.key_dtype, "keys", (array.size,)), array.shape

    def _values(self, values: Any, key_shape: tuple[int, ...], count: int) -> Array:
        wanted = key_shape + self._value_shape
        if self._device.is_ready(values, self.value_dtype) and values.shape == wanted == (count,):
            return values
        array = self._adopt(values, "values")
        if array.shape != wanted and (array.size or count):
            raise UsageError(f"keys of shape {key_shape} need values of shape {wanted}, not {array.shape}")
        return arrays.converted(array, self.value_dtype, "values", (count, *self._value_shape))

    def _result(
        self, keys: Any, key_shape: tuple[int, ...], dtype: np.dtype[Any], value_shape: tuple[int, ...] = ()
    ) -> tuple[Any, Array]:
        """An array to return, and a flat view of it to fill."""
        result = self._device.result(keys, key_shape + value_shape, dtype)
        out = self._device.adopt(result) if arrays.is_tensor(result) else result
        return result, out if len(key_shape) == 1 else out.reshape((math.prod(key_shape), *value_shape))

    # Room.

    @property
    def _table(self) -> Table:
        return self._storage.table

    def _capacity_for(self, count: int) -> int:
        """A capacity for more keys than the map now has room for, or a FullError."""
        raise NotImplementedError

    def _make_room(self, keys: Array) -> None:
        storage = self._storage
        count = storage.count_with(keys)
        if count > storage.limit:
            capacity = self._capacity_for(count)
            self._storage = storage.rebuilt(capacity, most_keys(capacity, self._max_load))
        elif storage.table.erased and storage.is_clogged(count):
            self._storage = storage.rebuilt(storage.capacity, storage.limit)


_REMADE = {"_storage", "_device", "_layout", "_lock", "_unfinished"}  # attributes that a copy makes for itself


def _out_of_memory(error: Exception, purpose: str) -> OutOfMemoryError:
    traceback.clear_frames(error.__traceback__)  # they hold what the call had allocated
    cause = f"no memory {purpose} ({error})" if str(error) else f"no memory {purpose}"
    return OutOfMemoryError(f"{cause}; nothing was changed. Free some memory, or use fewer keys")


class StaticMap(_Map):
    """Holds up to `capacity` keys. A value is one number, or a row of `value_dim` numbers."""

    def __init__(
        self,
        capacity: int,
        key_dtype: DTypeLike = np.int64,
        value_dtype: DTypeLike = np.int64,
        value_dim: int | None = None,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        super().__init__(capacity, 1.0, key_dtype, value_dtype, value_dim, device, threads)

    def _capacity_for(self, count: int) -> int:
        held = self._held_before()
        cause = f"the map holds {held:,} of {self.capacity:,} keys and has no room for {count - held:,} more"
        raise FullError(f"{cause}; nothing was changed. Give it more capacity, or use a DynamicMap")


class DynamicMap(_Map):
    """Doubles its capacity whenever new keys would take its load factor past `max_load`."""

    def __init__(
        self,
        initial_capacity: int,
        max_load: float = 0.8,
        key_dtype: DTypeLike = np.int64,
        value_dtype: DTypeLike = np.int64,
        value_dim: int | None = None,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        if not isinstance(max_load, int | float | np.floating) or not 0 < max_load <= 1:
            raise UsageError(f"max_load must be above 0 and at most 1, not {max_load!r}")
        super().__init__(initial_capacity, float(max_load), key_dtype, value_dtype, value_dim, device, threads)

    @property
    def max_load(self) -> float:
        return self._max_load

    def _capacity_for(self, count: int) -> int:
        if count > most_keys(MOST_KEYS, self._max_load):
            raise FullError(f"{count:,} keys need a capacity past the limit of {MOST_KEYS:,}; nothing was changed")
        capacity = self.capacity
        while most_keys(capacity, self._max_load) < count:
            capacity *= 2
        return min(capacity, MOST_KEYS)
