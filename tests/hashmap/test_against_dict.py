"""Both devices against a dict, under random operations."""

import numpy as np
import pytest
from hashmap.twins import contents, distinct_keys
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlab.hashmap import DynamicMap, FullError, StaticMap

# An operation, how many keys it takes, from how many distinct ones, and a seed.
calls = st.lists(
    st.tuples(
        st.sampled_from(["insert", "assign", "erase", "insert"]),
        st.sampled_from([2500, 0, 1, 33, 700, 4000]),
        st.sampled_from([4000, 6, 300]),
        st.integers(0, 2**16),
    ),
    min_size=3,
    max_size=8,
)


def random_values(random, count, table):
    shape = (count, table.value_dim) if table.value_dim else count
    return random.integers(-100, 100, shape).astype(table.value_dtype)


def store_and_check(table, twin, operation, keys, values):
    offered = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        offered.setdefault(key, []).append(value)
    new = offered.keys() - twin.keys()
    if isinstance(table, StaticMap) and len(twin) + len(new) > table.capacity:
        with pytest.raises(FullError):
            getattr(table, operation)(keys, values)
        return
    assert getattr(table, operation)(keys, values) == len(new)
    held = contents(table)
    for key in new if operation == "insert" else offered:
        assert held[key] in offered[key], "not one of the values given, whole"
        if table.device == "cpu":
            assert held[key] == offered[key][0 if operation == "insert" else -1]
        twin[key] = held[key]


@pytest.mark.parametrize(
    ("key_dtype", "value_dtype", "value_dim"),
    [("i8", "i8", None), ("i4", "f4", None), ("i4", "i8", None), ("i8", "f4", 16), ("i4", "i1", 3)],
)
@settings(max_examples=12)
@given(calls=calls, dynamic=st.booleans())
def test_random_operations(device, key_dtype, value_dtype, value_dim, calls, dynamic):
    types = {"key_dtype": key_dtype, "value_dtype": value_dtype, "value_dim": value_dim, "device": device}
    table = DynamicMap(3, 0.9, **types) if dynamic else StaticMap(3000, **types)
    twin = {}
    universe = distinct_keys(4000, key_dtype)
    absent = [-7] * value_dim if value_dim else -7
    for operation, count, variety, seed in calls:
        random = np.random.default_rng(seed)
        keys = random.choice(universe[:variety], count)
        if operation == "erase":
            assert table.erase(keys) == sum(twin.pop(key, None) is not None for key in keys.tolist())
        else:
            store_and_check(table, twin, operation, keys, random_values(random, count, table))
        assert contents(table) == twin
        asked = np.concatenate([universe[:6], random.choice(universe, 501)])
        assert table.find(asked, default=-7).tolist() == [twin.get(key, absent) for key in asked.tolist()]
        assert table.contains(asked).tolist() == [key in twin for key in asked.tolist()]
        assert table.load_factor == len(twin) / table.capacity <= (0.9 if dynamic else 1)


@pytest.mark.parametrize(("key_dtype", "value_dtype"), [("i8", "i8"), ("i4", "i4"), ("i8", "i4")])
@settings(max_examples=8)
@given(calls=calls)
def test_index_numbers_keys_in_order_of_first_sight(device, key_dtype, value_dtype, calls):
    table = DynamicMap(1, key_dtype=key_dtype, value_dtype=value_dtype, device=device)
    twin = {}
    universe = distinct_keys(4000, key_dtype)
    for _, count, variety, seed in calls:
        keys = np.random.default_rng(seed).choice(universe[:variety], count)
        ids = table.index(keys)
        assert ids.dtype == value_dtype
        assert ids.tolist() == [twin.setdefault(key, len(twin)) for key in keys.tolist()]
    assert contents(table) == twin


@pytest.mark.parametrize("width", [64, 128, 512, 520, 12])
def test_a_wide_value_is_never_a_mix(device, width):
    table = StaticMap(50, value_dtype=np.int32, value_dim=width // 4, device=device)
    keys = np.arange(3000) % 50
    rows = np.repeat(np.arange(3000, dtype=np.int32), width // 4).reshape(3000, -1)
    for store, offset in ((table.insert, 0), (table.assign, 5000)):
        store(keys, rows + offset)
        found = table.find(np.arange(51)) - offset
        assert (found == found[:, :1]).all()
        assert (found[:50, 0] % 50 == np.arange(50)).all() and found[:50].min() >= 0
        assert found[50, 0] == -1 - offset
