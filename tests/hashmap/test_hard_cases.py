"""Where hash tables go wrong: when full, crowded, worn by erasing, short of memory or very large."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hashmap.twins import contents, distinct_keys, keys_of_first_page

from ctrlab import Error
from ctrlab.hashmap import DynamicMap, FullError, OutOfMemoryError, StaticMap
from ctrlab.hashmap.arrays import on_host


def pairs(keys, values):
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def longest_run_of_full_buckets(table):
    """A search for an absent key goes on for as long as it meets buckets without an empty slot."""
    words = on_host(table._table.words)
    empty = 0 if table.device == "cpu" else -1
    full = words.reshape(-1, 2 * table._layout.bucket_slots)[:, -2] != empty
    return np.diff(np.flatnonzero(np.concatenate([[True], ~full]))).max() - 1


@pytest.mark.parametrize("capacity", [1, 1945, 7782])  # the last two fill 95% of their pages
@pytest.mark.parametrize("operation", ["insert", "assign"])
def test_a_full_map_refuses_a_call_whole(device, capacity, operation):
    keys = distinct_keys(capacity + 500)
    table = StaticMap(capacity, device=device)
    assert table.insert(np.tile(keys[:capacity], 2), np.tile(keys[:capacity], 2)) == capacity == table.capacity
    with pytest.raises(FullError, match="no room for 1 more"):
        getattr(table, operation)(keys[: capacity + 1], np.zeros(capacity + 1, int))
    assert contents(table) == pairs(keys[:capacity], keys[:capacity])
    assert not table.contains(keys[capacity:]).any()
    assert getattr(table, operation)(keys[:capacity], keys[:capacity]) == 0
    assert table.erase(keys[:1]) == 1 == table.insert(keys[-1:], [5])


def test_a_full_map_refuses_to_index(device):
    table = StaticMap(3, device=device)
    assert table.index([7, 7, -1, 7]).tolist() == [0, 0, 1, 0]
    with pytest.raises(FullError):
        table.index([4] * 2000 + [5])  # there is room for the first part of the call
    assert table.index([5, 7, 5, 5]).tolist() == [2, 0, 2, 2]


@pytest.mark.parametrize("batch", [500, 6000])
@pytest.mark.parametrize("value_dim", [None, 2])
@pytest.mark.slow
def test_a_crowded_page_loses_nothing(device, batch, value_dim):
    table = DynamicMap(10_000, value_dim=value_dim, device=device)
    crowd = keys_of_first_page(table, 3000)  # a page has 2,048 slots
    keys = np.concatenate([crowd, crowd])
    values = np.stack([keys, -keys], axis=1) if value_dim else -keys
    assert sum(table.insert(keys[at : at + batch], values[at : at + batch]) for at in range(0, 6000, batch)) == 3000
    assert table.assign(keys, values + 1) == 0
    assert contents(table) == pairs(keys, values + 1)
    assert table.erase(np.tile(crowd[::2], 2)) == 1500
    more = -np.arange(1, 9000)
    table.insert(more, np.zeros((len(more), 2) if value_dim else len(more), int))
    assert (table.capacity, len(table)) == (20_000, 1500 + len(more))
    assert (table.find(crowd[1::2]) == values[1:3000:2] + 1).all()
    assert not table.contains(crowd[::2]).any()


def test_a_page_that_fills_while_it_is_built_loses_nothing(device):
    table = StaticMap(7782, device=device)
    keys = np.concatenate([keys_of_first_page(table, 1800), -np.arange(1, 5900)])
    table.insert(keys[:1500], keys[:1500])
    table.insert(keys, keys)
    assert contents(table) == pairs(keys, keys)
    assert (table.find(keys) == keys).all()


@pytest.mark.parametrize("value_dim", [None, 2])
def test_endless_erasing_neither_duplicates_nor_clogs(device, value_dim):
    table = StaticMap(3000, value_dim=value_dim, device=device)
    keys = distinct_keys(33_000)
    values = np.stack([keys, ~keys], axis=1) if value_dim else keys
    table.insert(keys[:3000], values[:3000])
    for start in range(0, 30_000, 500):
        assert table.erase(keys[start : start + 500]) == 500
        again = slice(start + 2900, start + 3500)  # the first hundred are still there
        assert table.insert(keys[again], values[again]) == 500
        assert longest_run_of_full_buckets(table) < 50
    assert contents(table) == pairs(keys[-3000:], values[-3000:])
    assert table.slots == 4096


@pytest.mark.parametrize("repeats", [2, 150])  # the second makes a large call
def test_erasing_and_inserting_the_same_keys_leaves_no_trail(device, repeats):
    table = StaticMap(5000, device=device)
    keys = np.tile(distinct_keys(12), repeats)
    for turn in range(40):
        assert table.assign(keys, np.full(len(keys), turn)) == 12
        assert set(contents(table).values()) == {turn}
        assert table.erase(keys) == 12
    assert longest_run_of_full_buckets(table) == 0


def test_reserved_keys_can_be_erased_between_any_number_of_rebuilds(device):
    table = DynamicMap(4, device=device)
    reserved = np.array([0, 1, -1, -2])
    for turn in range(10):
        assert table.insert(reserved, reserved + turn) == 4
        assert (table.find(reserved) == reserved + turn).all()
        assert table.erase(reserved) == 4
        others = np.arange(2, 2 + table.capacity)
        table.insert(others, others)  # so the map grows
    assert contents(table) == pairs(others, others)


@pytest.mark.parametrize("batch", [400, 4000])
def test_an_erased_slot_does_not_hide_a_key_beyond_it(device, batch):
    table = StaticMap(15_000, device=device)
    keys = distinct_keys(200)
    crowd = keys_of_first_page(table, 2400)
    table.insert(crowd, crowd)
    table.erase(crowd[::2])
    again = np.random.default_rng(0).permutation(np.concatenate([crowd, crowd[::2], keys, keys]))
    assert sum(table.assign(again[at : at + batch], ~again[at : at + batch]) for at in range(0, 4000, batch)) == 1400
    assert table._table.erased == 1200, "a rebuild has cleared the slots that this test is about"
    assert contents(table) == pairs(again, ~again)


@pytest.mark.parametrize("step", [1, 2**9, 2**20, 2**32, 2**48])
def test_patterned_keys_spread_out(device, step):
    table = StaticMap(15_000, device=device)
    keys = np.arange(12_000) * step
    assert table.insert(keys, keys) == 12_000
    assert longest_run_of_full_buckets(table) < 30


def test_the_keys_of_one_map_spread_out_in_another(device):
    first = StaticMap(40_000, device=device)
    second = StaticMap(12_000, device=device)
    first.insert(np.arange(40_000), np.arange(40_000))
    keys = first.items()[0][:8000]
    second.insert(keys, keys)
    assert longest_run_of_full_buckets(second) < 30


def test_repeats_do_not_grow_a_map(device):
    table = DynamicMap(16, device=device)
    keys = np.arange(20_000) % 12
    assert table.insert(keys, keys) == 12
    assert table.capacity == 16
    assert table.insert([99], [0]) == 1
    assert table.capacity == 32


def test_one_key_repeated_among_others(device):
    table = StaticMap(50_000, device=device)
    keys = distinct_keys(40_000)
    keys[np.random.default_rng(0).random(len(keys)) < 0.6] = 12345
    assert table.insert(keys, ~keys) == len(set(keys.tolist()))
    assert contents(table) == pairs(keys, ~keys)


@pytest.mark.parametrize("value_dim", [None, 4])
def test_running_out_of_memory_leaves_the_map_whole(device, value_dim, monkeypatch):
    table = DynamicMap(100, value_dim=value_dim, device=device)
    keys = distinct_keys(5000)
    values = np.tile(keys[:, None], value_dim) if value_dim else keys
    table.insert(keys[:70], values[:70])
    xp = table._device.xp

    def empty(shape, *args, allocate=xp.empty, **kwargs):
        if np.prod(shape) > 10_000:
            raise MemoryError
        return allocate(shape, *args, **kwargs)

    with monkeypatch.context() as short_of_memory:
        short_of_memory.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=80_000))
        short_of_memory.setattr(xp, "empty", empty)
        with pytest.raises(OutOfMemoryError, match="nothing was changed") as raised:
            table.assign(keys, values + 1)
    assert isinstance(raised.value, Error) and isinstance(raised.value, MemoryError)
    assert (table.capacity, contents(table)) == (100, pairs(keys[:70], values[:70]))
    assert table.insert(keys, values) == 4930


@pytest.mark.slow
def test_a_table_past_two_gibibytes(device):
    if psutil.virtual_memory().available < 6 * 2**30:
        pytest.skip("needs 6 GiB of free memory")
    table = StaticMap(135_000_000, device=device)
    keys = distinct_keys(400)
    assert table.slots * 16 > 1.05 * 2**31
    assert table.insert(keys, ~keys) == 400
    assert (table.find(keys) == ~keys).all()
    assert table.erase(keys) == 400


def test_threads_can_share_a_map(device):
    table = DynamicMap(8, device=device)
    keys = distinct_keys(8000).reshape(16, -1)
    with ThreadPoolExecutor(4) as pool:
        ids = np.array(list(pool.map(table.index, keys)))
    assert sorted(ids.ravel().tolist()) == list(range(8000))
    assert (table.find(keys) == ids).all()
