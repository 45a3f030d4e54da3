"""What is particular to the CUDA device. Tests that take `gpu` need a card."""

import ctypes
import gc
import re
from importlib import metadata

import numpy as np
import pytest
import torch
from hashmap.twins import contents, distinct_keys

import ctrlab.hashmap
from ctrlab import UsageError
from ctrlab.hashmap import DynamicMap, OutOfMemoryError, StaticMap, cuda_source


@pytest.fixture(scope="module")
def nvrtc():
    try:
        files = metadata.files("nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError:
        pytest.skip("needs the nvidia-cuda-nvrtc package")
    # NVRTC 13.0 does not look beside itself for its built-ins, so they are loaded first.
    for library in ("libnvrtc-builtins.so", "libnvrtc.so"):
        loaded = ctypes.CDLL(next(str(file.locate()) for file in files if file.name.startswith(library)))
    return loaded


def output_of(nvrtc, program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.raw


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("key", "value"), [("i8", "i8"), ("i4", "i4"), ("i8", "i2")])
@pytest.mark.slow
def test_nvrtc_compiles_the_kernels(nvrtc, architecture, key, value):
    program = ctypes.c_void_p()
    source = cuda_source.source(np.dtype(key), np.dtype(value))
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None) == 0
    options = [option.encode() for option in (*cuda_source.OPTIONS, f"-arch=sm_{architecture}", "--ptxas-options=-v")]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    log = output_of(nvrtc, program, "ProgramLog").decode()
    assert status == 0 and "warning" not in log, log
    if architecture == 90:
        assert set(re.findall(r"(\d+) bytes spill stores", log)) == {"0"}, log
    assert output_of(nvrtc, program, "CUBIN").startswith(b"\x7fELF")
    ptx = output_of(nvrtc, program, "PTX").decode()
    assert ("cas.b128" in ptx) == (architecture == 90 and key == "i8")
    bucket_loads = set(re.findall(r"ld\.(?:global\.ca|relaxed\.cta\.global)\.(\S+)", ptx))
    assert bucket_loads in ({"v2.u64"}, {"v2.b64"}, {"b128"}), "a key could be read in halves"
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def test_cupy_without_a_card_is_an_error(host, monkeypatch):
    with pytest.raises(UsageError, match="no GPU number 3"):
        StaticMap(8, device="cuda:3")

    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(host.cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(UsageError, match=r"needs an NVIDIA GPU.*InsufficientDriver"):
        StaticMap(8, device="cuda")


@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_cupy_arrays_come_back_as_cupy_arrays(cupy, place):
    table = StaticMap(10, device=place)
    keys = cupy.arange(5)
    table.insert(keys, keys)
    assert isinstance(table.find(keys), cupy.ndarray)
    assert table.find(keys[::2]).get().tolist() == [0, 2, 4]
    assert place == "cpu" or table._keys(keys)[0].data.ptr == keys.data.ptr


def test_rows_may_start_at_any_address(cupy):
    table = StaticMap(10, value_dtype=np.float32, value_dim=4, device="cuda")
    table.insert([7, 8], cupy.arange(9, dtype=np.float32)[1:].reshape(2, 4))
    assert contents(table) == {7: [1, 2, 3, 4], 8: [5, 6, 7, 8]}


def test_large_calls_build_pages_and_small_ones_do_not(host):
    table = StaticMap(40_000, device="cuda")
    keys = distinct_keys(36_000)
    table.insert(keys[:20_000], keys[:20_000])
    table.insert(keys[:21_000][-2000:], keys[:21_000][-2000:])
    table.assign(keys, ~keys)
    by_page = ["deal_to_groups", "deal_to_pages", "build_pages_clean", "insert_flagged"]
    assert host.log == [*by_page, "insert_clean", "contains", *by_page]
    assert contents(table) == dict(zip(keys.tolist(), (~keys).tolist(), strict=True))


def test_a_large_call_goes_direct_if_its_bins_do_not_fit(host, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    table = StaticMap(5000, device="cuda")
    keys = host.asarray(distinct_keys(5000))
    monkeypatch.setattr(host.get_default_memory_pool(), "take", no_memory)
    assert table.insert(keys, keys) == 5000
    assert host.log == ["insert_clean"]


def late(cupy, values):
    """An array that holds rubbish until the current stream has run."""
    values = cupy.asarray(np.asarray(values))
    array = cupy.empty(values.shape, values.dtype)
    array[...] = values
    return array


def test_a_map_is_ready_on_another_stream_than_it_was_made_on(host):
    table = StaticMap(10, device="cuda")
    with host.cuda.Stream():
        assert table.insert(late(host, [1, 2]), late(host, [10, 20])) == 2
        assert contents(table) == {1: 10, 2: 20}


def test_a_change_waits_for_a_search_on_another_stream(host):
    table = StaticMap(10, device="cuda")
    table.insert([1], [10])
    found = table.find(late(host, [1]))
    assert host.cuda.get_current_stream().queue, "find has waited"
    with host.cuda.Stream():
        table.erase([1])
    assert found.get().tolist() == [10]


def test_a_map_outlives_a_search_on_another_stream(host):
    table = StaticMap(10, device="cuda")
    table.insert([1], [10])
    first = host.cuda.get_current_stream()
    with host.cuda.Stream():
        found = table.find(late(host, [1]))
        del table
        first.synchronize()  # which may now reuse the table's memory
        assert found.get().tolist() == [10]


@pytest.mark.parametrize("operation", ["insert", "assign"])
@pytest.mark.parametrize("keys", [[1, 2], [1, 1]])
def test_a_callers_rows_have_been_read_when_a_call_returns(host, operation, keys):
    table = StaticMap(10, value_dim=2, device="cuda")
    rows = late(host, [[5, 6], [5, 6]])
    getattr(table, operation)(keys, rows)
    with host.cuda.Stream() as other:
        rows.fill(0)
        other.synchronize()
    assert contents(table) == {key: [5, 6] for key in keys}


def test_arrays_of_another_card_are_copied_in_order(host):
    table = StaticMap(10, device="cuda:1")
    assert table.insert(late(host, [1, 2]), late(host, [10, 20])) == 2
    found = table.find(late(host, [2, 3, 1, 4])[::2])
    assert (found.device.id, found.get().tolist()) == (0, [20, 10])


def test_tensors_are_served_on_torchs_stream_and_from_its_memory(host, host_torch):
    torch = host_torch
    table = StaticMap(10, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()), host.cuda.Stream() as cupy_stream:
        assert table.insert(torch.late([1, 2]), late(host, [10, 20])) == 2
        found = table.find(torch.late([2, 3]))
        assert host.cuda.get_current_stream() is cupy_stream
        assert found.tolist() == [20, -1]
        assert table.contains(torch.late([2, 3])).tolist() == [True, False]
        assert DynamicMap(1, device="cuda").index(torch.late([7, 3, 7])).tolist() == [0, 1, 0]
    idle = torch.cache.free_bytes()
    del found
    assert torch.cache.free_bytes() == idle + 16


def test_torch_running_out_of_memory_is_our_error(host_torch, monkeypatch):
    def no_memory(_):
        raise MemoryError("CUDA out of memory")

    table = StaticMap(5000, device="cuda")
    keys = host_torch.late(distinct_keys(5000))
    monkeypatch.setattr(host_torch.cache, "take", no_memory)
    assert table.insert(keys, keys) == 5000
    with pytest.raises(OutOfMemoryError, match=r"5,000 keys.*CUDA out of memory"):
        table.find(keys)


@pytest.fixture
def pool(cupy, monkeypatch):
    monkeypatch.setattr(ctrlab.hashmap.cuda, "MOST_IDLE_BYTES", 50_000)
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    return cupy.get_default_memory_pool()


def test_scratch_and_outgrown_tables_go_back_to_the_driver(pool):
    keys = distinct_keys(20_000)
    table = DynamicMap(10_000, device="cuda")
    idle = pool.free_bytes()
    table.insert(keys, keys)
    assert pool.free_bytes() <= idle + 50_000


def test_a_pool_that_already_had_the_scratch_keeps_it(host):
    pool = host.get_default_memory_pool()
    keys = host.asarray(distinct_keys(20_000))
    table = StaticMap(20_000, device="cuda")
    host.empty(2**27, np.uint8)
    idle = pool.free_bytes()
    table.insert(keys, keys)
    assert pool.free_bytes() == idle >= 2**27


def test_scratch_for_tensors_is_borrowed_from_torch(host, host_torch):
    keys = host_torch.late(distinct_keys(20_000))
    table = StaticMap(20_000, device="cuda")
    host.get_default_memory_pool().free_all_blocks()
    host_torch.cuda.empty_cache()
    table.insert(keys, keys)
    assert host.get_default_memory_pool().free_bytes() < 1000
    assert host_torch.cache.free_bytes() > 2 * 16 * 20_000


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_millions_of_keys_on_a_gpu(gpu, dtype):
    scale = 200 if hasattr(gpu, "IS_STAND_IN") else 100_000
    keys = gpu.asarray(distinct_keys(60 * scale, dtype))
    table = DynamicMap(42 * scale, 0.95, dtype, dtype, device="cuda")
    assert table.insert(keys[: 39 * scale], ~keys[: 39 * scale]) == 39 * scale
    assert table.insert(keys[: 5 * scale], keys[: 5 * scale]) == 0
    assert table.insert(keys, ~keys) == 21 * scale
    assert table.erase(gpu.tile(keys[::2], 2)) == 30 * scale
    assert (table.find(keys[1::2]) == ~keys[1::2]).all() and not table.contains(keys[::2]).any()


def test_tensors_pass_without_a_copy_and_in_stream_order_on_a_gpu(gpu):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    table = StaticMap(2_000_000, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        keys = torch.zeros(1_000_000, dtype=torch.int64, device="cuda")
        torch.cuda._sleep(200_000_000)  # a map that did not wait for this stream would read the zeros
        keys += torch.arange(len(keys), device="cuda")
        assert table.insert(keys, keys * 2) == len(keys)
        assert table._call(table._keys, keys)[0].data.ptr == keys.data_ptr()
        allocated = torch.cuda.memory_allocated()
        found = table.find(keys)
        assert torch.cuda.memory_allocated() >= allocated + found.nbytes
        assert found.is_cuda and torch.equal(found, keys * 2)
        assert table.contains(keys).all()
        assert table.find(keys[:0]).shape == (0,)
