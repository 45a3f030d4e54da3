"""What callers pass and get back, their mistakes, and saved maps."""

import copy
import pickle
import sys

import numpy as np
import pytest
import torch
from hashmap.twins import contents, distinct_keys

import ctrlab.hashmap
from ctrlab import DataError, UsageError
from ctrlab.hashmap import DynamicMap, StaticMap


def test_tensors_come_back_as_tensors(device):
    table = StaticMap(10, value_dtype=torch.float32, value_dim=2, device=device)
    table.insert(torch.tensor([5, -1]), torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True))
    assert torch.equal(table.find(torch.tensor([-1, 6]), default=0), torch.tensor([[3.0, 4.0], [0.0, 0.0]]))
    assert torch.equal(table.contains(torch.tensor([-1, 6])), torch.tensor([True, False]))


def test_arrays_on_the_cpu_are_not_copied():
    table = StaticMap(10)
    keys = torch.arange(5)
    assert table._keys(keys)[0].ctypes.data == keys.data_ptr()
    assert np.shares_memory(table._keys(keys.numpy())[0], keys.numpy())


def test_results_have_the_shape_of_the_keys(device):
    table = DynamicMap(4, device=device)
    keys = np.arange(24).reshape(4, 6)[::2, ::-2]
    assert table.insert(keys, keys * 10) == 6
    assert (table.find(keys.T) == keys.T * 10).all()
    assert table.find(5).shape == () and table.find(5) == 50
    assert table.insert([], []) == table.erase([]) == 0
    assert table.find([]).dtype == np.int64 and table.contains([]).shape == (0,)


@pytest.mark.parametrize(("dtype", "absent"), [("f8", -1), ("u8", 2**64 - 1), ("f2", -1), ("u4", 2**32 - 1)])
def test_values_keep_their_bits(device, dtype, absent):
    values = np.concatenate([distinct_keys(50), [np.float64("nan").view(np.int64)]]).view(dtype)[:51]
    table = StaticMap(51, value_dtype=dtype, device=device)
    table.insert(np.arange(51), values)
    assert table.find(np.arange(51)).tobytes() == values.tobytes()
    assert table.find([99]).tolist() == [absent]


@pytest.mark.parametrize(
    ("keys", "values", "message"),
    [
        ([1.5], [1], "keys must be int32 .* but they are float64"),
        (["a"], [1], "keys must be int32"),
        ([2**70], [1], "wider than 64 bits"),
        ([1, 2**31], [1, 2], "2147483648 does not: use a wider map"),
        (np.array([2**32 - 1], np.uint32), [1], r"view\('int32'\)"),
        ([1], [0.5], "values must be int32"),
        ([1], [-(2**40)], "values must fit in int32"),
        ([1, 2], [1], r"need values of shape \(2,\)"),
        (torch.tensor([1]), torch.tensor([1.0], dtype=torch.bfloat16), "bfloat16"),
    ],
)
def test_nothing_is_converted_at_a_loss(device, keys, values, message):
    table = StaticMap(10, np.int32, np.int32, device=device)
    with pytest.raises(UsageError, match=message):
        table.insert(keys, values)
    assert len(table) == 0


@pytest.mark.parametrize("default", [0.5, 2**40, float("nan"), None, [0, 0]])
def test_a_default_must_be_a_value(default):
    with pytest.raises(UsageError, match="default must"):
        StaticMap(10, value_dtype=np.int32).find([1], default)


@pytest.mark.parametrize(
    "setting",
    [
        {"initial_capacity": 0},
        {"initial_capacity": 2.5},
        {"initial_capacity": 2**40},
        {"max_load": 0},
        {"max_load": 80},
        {"key_dtype": np.float32},
        {"value_dtype": "U3"},
        {"value_dtype": torch.bfloat16},
        {"value_dim": 0},
        {"device": "gpu"},
        {"threads": 0},
    ],
)
def test_settings_that_cannot_work(setting):
    with pytest.raises(UsageError, match=next(iter(setting)).removeprefix("initial_")):
        DynamicMap(**{"initial_capacity": 8} | setting)


def test_cuda_without_cupy_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "ctrlab.hashmap.cuda", raising=False)
    monkeypatch.delattr(ctrlab.hashmap, "cuda", raising=False)
    with pytest.raises(UsageError, match=r"needs an NVIDIA GPU and CuPy.*cuda13"):
        StaticMap(8, device="cuda")


@pytest.mark.parametrize("change", [lambda m: m.insert([9], [0]), lambda m: m.assign([5], [7]), lambda m: m.erase([5])])
def test_index_refuses_a_map_changed_another_way(device, change):
    table = DynamicMap(8, device=device)
    table.index([5, 6])
    assert table.insert([5], [3]) == table.erase([9]) == 0  # neither changes anything
    assert table.index([6, 4]).tolist() == [1, 2]
    change(table)
    with pytest.raises(UsageError, match="has changed this map"):
        table.index([5])


@pytest.mark.parametrize("setting", [{"value_dim": 1}, {"value_dtype": np.float32}, {"value_dtype": np.int8}])
def test_index_needs_values_that_can_be_ids(setting):
    with pytest.raises(UsageError, match="stores ids as values"):
        StaticMap(8, **setting).index([1])


def test_a_saved_map_loads_on_either_device(device, tmp_path):
    table = StaticMap(300, np.int32, np.float32, value_dim=16, device=device)
    keys = distinct_keys(300, np.int32)
    table.insert(keys, np.random.default_rng(0).random((300, 16)))
    table.erase(keys[100:150])
    table.save(tmp_path / "map")
    assert [file.name for file in tmp_path.iterdir()] == ["map"]
    for target in (device, "cpu"):
        loaded = StaticMap.load(tmp_path / "map", device=target)
        assert contents(loaded) == contents(table)
        assert (loaded.capacity, loaded.key_dtype, loaded.value_dtype, loaded.value_dim) == (300, "i4", "f4", 16)


def test_a_loaded_map_numbers_on_only_if_it_could_before(device, tmp_path):
    table = DynamicMap(2, max_load=0.5, device=device)
    table.save(tmp_path / "empty.npz")
    table.index([8, 3, 8, -1])
    table.save(tmp_path / "ids.npz")
    table.erase([3])
    table.save(tmp_path / "changed.npz")
    assert len(DynamicMap.load(tmp_path / "empty.npz", device)) == 0
    loaded = DynamicMap.load(tmp_path / "ids.npz", device)
    assert loaded.index([3, 4, 5]).tolist() == [1, 3, 4]
    assert (loaded.max_load, loaded.capacity) == (0.5, 16)
    with pytest.raises(UsageError):
        DynamicMap.load(tmp_path / "changed.npz", device).index([1])


def test_files_that_are_not_this_map(tmp_path):
    DynamicMap(8).save(tmp_path / "dynamic")
    (tmp_path / "cut").write_bytes((tmp_path / "dynamic").read_bytes()[:-40])
    (tmp_path / "text").write_text("keys")
    np.savez(tmp_path / "other.npz", keys=[1])
    np.savez(tmp_path / "newer.npz", format=2)
    messages = {"dynamic": "DynamicMap.load", "missing": "cannot read", "newer.npz": "has format 2"}
    for name in ("cut", "text", "other.npz", *messages):
        with pytest.raises(DataError, match=messages.get(name, "not a saved map")):
            StaticMap.load(tmp_path / name)
    with pytest.raises(DataError, match="cannot write"):
        StaticMap(8).save(tmp_path / "no folder" / "map")


def test_paths_are_taken_as_users_type_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    StaticMap(1e3).save("~/map.npz")
    assert StaticMap.load("~/map.npz").capacity == 1000
    with pytest.raises(UsageError, match="only a local path"):
        StaticMap(8).save("s3://bucket/map.npz")
    with pytest.raises(DataError, match="it is a folder"):
        StaticMap(8).save(".")
    assert [file.name for file in tmp_path.iterdir()] == ["map.npz"]


def pickled(table):
    return pickle.loads(pickle.dumps(table))


@pytest.mark.parametrize("duplicate", [pickled, copy.copy, copy.deepcopy])
def test_a_duplicate_is_equal_and_separate(device, duplicate):
    ids = DynamicMap(2, max_load=0.5, device=device, threads=1)
    ids.index([8, 3, -1])
    ids.column = "C1"
    twin = duplicate(ids)
    assert (repr(twin), twin.max_load, twin._threads, twin.column) == (repr(ids), 0.5, 1, "C1")
    assert twin.index([3, 4]).tolist() == [1, 3]
    assert contents(ids) == {8: 0, 3: 1, -1: 2}

    rows = StaticMap(5, np.int32, np.float32, value_dim=2, device=device)
    rows.insert([7], [[1, 2]])
    twin = duplicate(rows)
    rows.assign([7], [[3, 4]])
    assert (repr(twin), contents(twin)) == (repr(rows), {7: [1, 2]})


def test_a_pickle_from_a_card_says_how_to_move_the_map(host, monkeypatch, tmp_path):
    table = StaticMap(5, device="cuda")
    table.insert([1], [2])
    data = pickle.dumps(table)
    monkeypatch.setattr(host, "CARDS", 0)
    with pytest.raises(UsageError, match=r"pickled on cuda:0.*`save` and then `load`"):
        pickle.loads(data)
    table.save(tmp_path / "map")
    assert contents(StaticMap.load(tmp_path / "map")) == {1: 2}
