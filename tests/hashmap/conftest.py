"""Every test that takes `device` runs on the CPU, on the CUDA kernels on host threads, and on a GPU if there is one."""

import functools
import importlib.util
import os
import shutil
import sys
from contextlib import nullcontext

import pytest
from hashmap import cupy_on_host, torch_on_host

import ctrlab.hashmap
from ctrlab.hashmap import cpu


@functools.cache
def cuda_module(cupy):
    """A copy of ctrlab.hashmap.cuda for this CuPy, which must be the one in sys.modules."""
    spec = importlib.util.spec_from_file_location("cuda", os.path.join(ctrlab.hashmap.__path__[0], "cuda.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.cupy is cupy
    return module


def use_cupy(cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(ctrlab.hashmap, "cuda", cuda_module(cupy), raising=False)
    monkeypatch.setattr(cuda_module(cupy), "BULK_KEYS", 1000)  # small tables take the road of large ones
    monkeypatch.setattr(cuda_module(cupy).Device, "index_part", 1500)
    return cupy


@pytest.fixture
def host(monkeypatch):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running the kernels on host threads needs Linux and g++")
    cupy_on_host.log.clear()
    yield use_cupy(cupy_on_host, monkeypatch)
    cupy_on_host.cuda.runtime.deviceSynchronize()  # a launch that nothing waited for can still fail its checks


@pytest.fixture
def host_torch(host, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", torch_on_host)
    return torch_on_host


@pytest.fixture
def gpu(monkeypatch):
    cupy = importlib.import_module("cupy") if importlib.util.find_spec("cupy") else None
    if not (cupy and cupy.cuda.is_available()):
        (pytest.fail if os.environ.get("CTRLAB_REQUIRE_GPU") else pytest.skip)("needs an NVIDIA GPU and CuPy")
    # Without CuPy's pool, compute-sanitizer sees where each array ends.
    with cupy.cuda.using_allocator(None) if os.environ.get("CTRLAB_NO_POOL") else nullcontext():
        yield use_cupy(cupy, monkeypatch)


@pytest.fixture(params=["host", "gpu"])
def cupy(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "host", "gpu"])
def device(request, monkeypatch):
    if request.param != "cpu":
        request.getfixturevalue(request.param)
        return "cuda"
    monkeypatch.setattr(cpu, "KEYS_PER_THREAD", 300)  # small calls take the road of large ones
    monkeypatch.setattr(cpu.Device, "index_part", 1500)
    monkeypatch.setattr(cpu, "thread_count", lambda threads: threads or 3)
    return "cpu"
