"""Stands in for the part of torch that the maps use for tensors on a card, over the streams of cupy_on_host.py.

As in the real libraries, torch has a current stream and a cache of memory that are not CuPy's.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from hashmap import cupy_on_host as cupy

bool, int32, int64, float32 = map(np.dtype, ("bool", "int32", "int64", "float32"))
cache = cupy._Pool()


class OutOfMemoryError(RuntimeError):
    pass


class Tensor:
    is_cuda = True
    device = "cuda:0"

    def __init__(self, array):
        self.array = array
        self.dtype = array.dtype
        self.shape = array.shape

    def __len__(self):
        return len(self.array)

    def __getitem__(self, part):
        return Tensor(self.array[part])

    def detach(self):
        return self

    def to(self, device):
        assert device == self.device
        return self

    def tolist(self):
        with _current[-1].own:
            return self.array.get().tolist()


class Stream:
    def __init__(self):
        self.own = cupy.Stream()
        self.cuda_stream = self.own.ptr


_current = [Stream()]


@contextmanager
def stream(chosen):
    _current.append(chosen)
    try:
        yield
    finally:
        _current.pop()


def empty(shape, dtype, device):
    assert device == Tensor.device
    try:
        with _current[-1].own:
            return Tensor(cupy.empty(shape, dtype, cache))
    except MemoryError as error:
        raise OutOfMemoryError(str(error)) from None


def from_dlpack(array):
    _current[-1].own.wait_event(cupy.get_current_stream().record())
    return Tensor(array)


def late(values):
    """A tensor that holds rubbish until torch's current stream has run."""
    values = np.asarray(values)
    tensor = empty(values.shape, values.dtype, Tensor.device)
    with _current[-1].own:
        tensor.array[...] = cupy.asarray(values)
    return tensor


cuda = SimpleNamespace(
    OutOfMemoryError=OutOfMemoryError,
    Stream=Stream,
    stream=stream,
    current_stream=lambda _: _current[-1],
    is_available=lambda: True,
    empty_cache=cache.free_all_blocks,
)
utils = SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=lambda tensor: tensor))
