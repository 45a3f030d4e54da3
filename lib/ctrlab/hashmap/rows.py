"""Wide values. They lie in a pool of rows, and the table maps each key to the number of its row.

New rows are therefore written one after another, and rebuilding the table moves none of them.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from ctrlab.hashmap.layout import Array

if TYPE_CHECKING:
    from ctrlab.hashmap.maps import Device, Table

ROW_NUMBER = np.dtype(np.int32)


class Rows:
    """With `n` keys in the table, `_free[n:]` are the rows that no key has.

    A change allocates all that it needs before it touches the table. If it is interrupted, `repair` ends it.
    """

    def __init__(self, device: "Device", count: int, width: int, dtype: np.dtype[Any]) -> None:
        self._device = device
        self._rows = device.allocate((count, width), dtype)
        self._free = device.xp.arange(count, dtype=ROW_NUMBER)
        self._unwritten: Array | None = None  # rows that the table may name already, but that have no values yet

    def grown(self, count: int) -> "Rows":
        grown = Rows(self._device, count, self._rows.shape[1], self._rows.dtype)
        grown._rows[: len(self._rows)] = self._rows
        grown._free[: len(self._free)] = self._free
        return grown

    def take(self, numbers: Array, default: np.generic, out: Array | None = None) -> Array:
        return self._device.gather(self._rows, numbers, default, out)

    def insert(self, table: "Table", keys: Array, values: Array, overwrite: bool) -> None:
        device = self._device
        held = table.count
        candidates = keys
        candidate_values = values
        if len(keys) > len(self._free) - held:  # only the distinct new keys are sure of a row each
            firsts = self._first_of_each_new_key(table, keys)
            candidates = keys[firsts]
            candidate_values = values[firsts]
        skipped = device.xp.zeros(len(candidates), bool)
        numbers = device.xp.empty(len(keys), ROW_NUMBER)
        declined = device.xp.empty(len(candidates), ROW_NUMBER)
        if overwrite:
            device.expect_repeats(self._rows)

        # Every candidate is offered a free row, which it keeps if it turns out to be new.
        offered = self._free[held : held + len(candidates)]
        self._unwritten = offered
        table.insert(candidates, offered, overwrite=False, skipped=skipped)
        added = table.count - held
        if added == len(keys):
            device.scatter(self._rows, offered, candidate_values, repeats=False)
            self._unwritten = None
            return
        accepted = numbers[: len(offered)]
        accepted[:] = offered
        device.set_aside(accepted, skipped, declined)
        if overwrite:
            device.scatter(self._rows, table.find(keys, -1, numbers), values, repeats=True)
        else:
            device.scatter(self._rows, accepted, candidate_values, repeats=False)
        self._unwritten = None
        offered[added:] = declined[: len(offered) - added]

    def _first_of_each_new_key(self, table: "Table", keys: Array) -> Array:
        xp = self._device.xp
        absent = xp.flatnonzero(~table.contains(keys, xp.empty(len(keys), bool)))
        if not len(absent):
            return absent
        _, firsts = xp.unique(keys[absent], return_index=True)
        return absent[firsts]

    def erase(self, table: "Table", keys: Array) -> None:
        xp = self._device.xp
        held = table.count
        numbers = table.find(keys, -1, xp.empty(len(keys), ROW_NUMBER))
        skipped = xp.zeros(len(keys), bool)
        table.erase(keys, skipped)
        erased = xp.logical_not(skipped, out=skipped)
        self._device.set_aside(numbers, erased, self._free[table.count : held])

    def repair(self, table: "Table", held: int) -> None:
        """After a change that began with `held` keys. This reads none of the caller's arrays, and can be repeated."""
        xp = self._device.xp
        if table.count != held:
            keys, numbers = table.items()
            flags = xp.zeros(len(self._rows), bool)
            if self._unwritten is None:
                flags[numbers] = True
                self._free[table.count :] = xp.flatnonzero(~flags)
            else:
                flags[self._unwritten] = True
                table.erase(keys[flags[numbers]])
        self._unwritten = None
