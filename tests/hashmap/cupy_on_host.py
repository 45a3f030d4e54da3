"""Stands in for the part of CuPy that the hash maps use, and runs their kernels through cuda_on_host.h.

It is strict where a GPU is. Device and host arrays do not mix, new memory holds rubbish, and an array that a kernel is
given must be contiguous, on the current card, and not written past.

It is as late as a GPU may be. Launches, fills and copies only join their stream's queue, which runs when something
waits for that stream or computes on it. Freed memory turns to rubbish as soon as the stream that allocated it gets
there. So a missing wait gives wrong numbers.
"""

import ctypes
import functools
import itertools
import re
import subprocess
import threading
import weakref
from collections import deque
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from ctrlab.util.files import digest, replacing

__version__ = "stand-in"
IS_STAND_IN = True
CARDS = 2
_KEPT = Path(__file__).with_name("__pycache__")
_MARGIN = 512
_RUBBISH = 0xA5
_running = threading.RLock()  # one queue runs at a time
log = []  # the names of the kernels launched


# Streams and cards.


class Stream:
    _numbers = itertools.count(3)
    all: ClassVar = weakref.WeakValueDictionary()

    def __init__(self, non_blocking=True):
        self.ptr = next(self._numbers)
        self.queue = deque()
        Stream.all[self.ptr] = self

    @classmethod
    def from_external(cls, foreign):
        version, ptr = foreign.__cuda_stream__()
        assert version == 0
        return cls.all[ptr]

    def use(self):
        _current.streams[_current.card] = self

    def __enter__(self):
        self._outer = get_current_stream()
        self.use()
        return self

    def __exit__(self, *_):
        self._outer.use()

    def synchronize(self, until=lambda: False):
        with _running:
            while self.queue and not until():
                self.queue.popleft()()

    def record(self):
        reached = threading.Event()
        self.queue.append(reached.set)
        return functools.partial(self.synchronize, until=reached.is_set)

    def wait_event(self, event):
        self.queue.append(event)


_default_streams = [Stream() for _ in range(CARDS)]


class _Current(threading.local):
    def __init__(self):
        self.card = 0
        self.outer_cards = []
        self.streams = list(_default_streams)


_current = _Current()


def get_current_stream():
    return _current.streams[_current.card]


def _synchronize_all():
    for stream in list(Stream.all.values()):
        stream.synchronize()


class Device:
    compute_capability = "90"

    def __init__(self, number=None):
        self.id = _current.card if number is None else number

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        _current.outer_cards.append(_current.card)
        _current.card = self.id

    def __exit__(self, *_):
        _current.card = _current.outer_cards.pop()


# Memory.


class _Pool:
    """Counts bytes as CuPy's pool would: what is freed stays idle until it is reused or given back."""

    def __init__(self):
        self.idle = 0

    def take(self, size):
        """Every allocation comes here, so a test can make any of them fail."""
        self.idle = max(0, self.idle - size)

    def free_bytes(self):
        return self.idle

    def free_all_blocks(self):
        _synchronize_all()
        self.idle = 0


_pool = _Pool()


def get_default_memory_pool():
    return _pool


class Memory:
    """What arrays share. A queued launch holds only the bytes, as a real one holds only addresses."""

    def __init__(self, size, pool):
        pool.take(size)
        raw = np.full(size + 3 * _MARGIN, _RUBBISH, np.uint8)
        start = _MARGIN + -raw.ctypes.data % _MARGIN
        self.bytes = raw[start : start + size]
        self.margins = (raw[:start], raw[start + size :])
        self.device = Device()
        weakref.finalize(self, _free, self.bytes, pool, get_current_stream()).atexit = False


def _free(memory, pool, stream):
    pool.idle += len(memory)
    if stream.queue:
        stream.queue.append(functools.partial(memory.fill, _RUBBISH))
    else:
        memory.fill(_RUBBISH)


def empty(shape, dtype, pool=_pool):
    memory = Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize, pool)
    return ndarray(memory.bytes.view(dtype).reshape(shape), memory)


def full(shape, value, dtype):
    array = empty(shape, dtype)
    array.fill(value)
    return array


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def _copy_of(host):
    array = empty(host.shape, host.dtype)
    array.host[...] = host
    return array


def asarray(array):
    if not isinstance(array, ndarray):
        return _copy_of(np.asarray(array))
    if array.device.id == _current.card:
        return array
    copy = empty(array.shape, array.dtype)
    get_current_stream().queue.append(functools.partial(np.copyto, copy.host, array.host))
    return copy


def from_dlpack(capsule):
    return capsule.array


def copyto(target, source):
    target[...] = source


# Arrays.


def _plain(value):
    if isinstance(value, np.ndarray | list):
        raise TypeError("a host array where a device array belongs")
    if not isinstance(value, ndarray):
        return value
    assert value.device.id == _current.card, "an array of another card"
    return value.host


def _computed(function):
    """A NumPy function, run on the current stream."""

    def call(*args, **kwargs):
        get_current_stream().synchronize()
        result = function(*map(_plain, args), **{name: _plain(value) for name, value in kwargs.items()})
        if "out" in kwargs:
            return kwargs["out"]
        if isinstance(result, tuple):
            return tuple(_copy_of(part) for part in result)
        return _copy_of(np.asarray(result))

    return call


class ndarray:
    __cuda_array_interface__ = None

    def __init__(self, host, memory):
        self.host = host
        self.memory = memory

    def __getattr__(self, name):
        if name in ("dtype", "shape", "size", "itemsize", "nbytes", "strides", "flags"):
            return getattr(self.host, name)
        raise AttributeError(name)

    @property
    def device(self):
        return self.memory.device

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data, device_id=self.device.id)

    def get(self):
        _current.streams[self.device.id].synchronize()
        return self.host.copy()

    def item(self):
        return self.get().item()

    def view(self, dtype):
        return ndarray(self.host.view(dtype), self.memory)

    def reshape(self, *shape):
        whole = self.astype(self.dtype, order="C", copy=False)
        return ndarray(whole.host.reshape(*shape), whole.memory)

    def astype(self, dtype, order="K", copy=True):
        if not copy and self.dtype == dtype and self.flags.c_contiguous:
            return self
        return _computed(np.ndarray.astype)(self, dtype)

    def fill(self, value):
        get_current_stream().queue.append(functools.partial(_plain(self).fill, value))

    def __getitem__(self, where):
        if isinstance(where, slice):
            return ndarray(self.host[where], self.memory)
        return _computed(np.ndarray.__getitem__)(self, where)

    def __setitem__(self, where, value):
        get_current_stream().queue.append(functools.partial(_plain(self).__setitem__, _plain(where), _plain(value)))

    def __len__(self):
        return len(self.host)

    def __int__(self):
        return int(self.get())

    def __bool__(self):
        return bool(self.get())

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, _, args, kwargs):
        return empty(self.shape, self.dtype) if function is np.empty_like else NotImplemented


for _name in ("min", "max", "all", "any", "__invert__", "__eq__", "__ne__", "__lt__", "__mul__", "__mod__", "__rsub__"):
    setattr(ndarray, _name, _computed(getattr(np.ndarray, _name)))
for _name in ("arange", "argsort", "count_nonzero", "flatnonzero", "logical_not", "searchsorted", "sort", "tile"):
    globals()[_name] = _computed(getattr(np, _name))
unique = _computed(np.unique)
where = _computed(np.where)


def cumsum(array, dtype, out):
    empty(array.size, dtype)  # CuPy's takes a workspace, and so can fail
    return _computed(np.cumsum)(array, dtype=dtype, out=out)


# Kernels.


@functools.cache
def _compiled(code, options):
    """Kept on disk, as CuPy's kernels are, for other processes and later runs."""
    code = re.sub(r"#define (BULK_BLOCKS|WHOLE_LOADS) .*", "", code)  # only a card's compiler heeds these
    names = re.findall(r"__global__ void (?:__\S+\(.*?\) )?(\w+)\(", code)
    launchers = "".join(f"LAUNCHER({name})\n" for name in names)
    header = Path(__file__).with_name("cuda_on_host.h")
    library = _KEPT / f"{digest(code, options, header.read_text())}.so"
    if not library.exists():
        _KEPT.mkdir(exist_ok=True)
        with replacing(library) as draft:
            command = ["g++", *options, "-O1", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-shared", "-fPIC"]
            command += ["-pthread", "-include", header, "-xc++", "-", "-o", draft]
            subprocess.run(command, input=f"{code}\n{launchers}", text=True, check=True)
    return ctypes.CDLL(library)


def _word(argument):
    if isinstance(argument, ndarray):
        assert _plain(argument).flags.c_contiguous
        return argument.data.ptr
    assert argument is None or (type(argument) is int and -(2**63) <= argument < 2**63), repr(argument)
    return argument or 0


def RawKernel(code, name, options):
    launcher = getattr(_compiled(code, options), f"launch_{name}")
    launcher.restype = ctypes.c_char_p

    def run(grid, block, words, margins):
        problem = launcher(grid, block, words, len(words))
        assert problem is None, f"{name}: {problem}"
        assert all((margin == _RUBBISH).all() for margin in margins), f"{name} overran"

    def launch(grid, block, arguments):
        assert 0 < grid[0] < 2**31 and block[0] in (32, 64, 128, 256, 512, 1024)
        words = (ctypes.c_int64 * len(arguments))(*map(_word, arguments))
        margins = [margin for array in arguments if isinstance(array, ndarray) for margin in array.memory.margins]
        get_current_stream().queue.append(functools.partial(run, grid[0], block[0], words, margins))
        log.append(name)

    return launch


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=get_current_stream,
    is_available=lambda: True,
    using_allocator=nullcontext,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: CARDS,
        getDeviceProperties=lambda _: {"name": b"a stand-in on host threads"},
        driverGetVersion=lambda: 0,
        deviceSynchronize=_synchronize_all,
        memGetInfo=lambda: (2**30, 2**30),
    ),
)
