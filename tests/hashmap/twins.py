"""What the tests of the maps share: a map's contents as a dict, and keys made to collide."""

import numpy as np

from ctrlab.hashmap.arrays import on_host
from ctrlab.util.splitmix import MIX_A, MIX_B


def contents(table):
    keys, values = (on_host(array).tolist() for array in table.items())
    held = dict(zip(keys, values, strict=True))
    assert len(held) == len(keys) == len(table), "a key is there twice, or the count is wrong"
    return held


def distinct_keys(count, dtype=np.int64, seed=0):
    """Random keys, among them the marks of both devices and the extremes."""
    limits = np.iinfo(dtype)
    random = np.random.default_rng(seed)
    keys = np.concatenate([[0, -1, 1, -2, limits.min, limits.max], random.integers(limits.min, limits.max, 2 * count)])
    return keys[np.sort(np.unique(keys, return_index=True)[1])][:count].astype(dtype)


def keys_of_first_page(table, count):
    """Positive int64 keys that all start in this map's first page."""
    pages = table._table.pages
    keys = np.arange(2, 2 * count * pages)
    mixed = keys.view(np.uint64) ^ np.uint64(table._layout.salt)
    for shift, factor in ((30, MIX_A % 2**64), (27, MIX_B % 2**64), (31, 1)):
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    return keys[(mixed >> 32) * pages >> 32 == 0][:count]
