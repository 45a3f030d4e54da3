"""What holds a map's pairs, and how much room it has: a table, and for wide values a pool of rows.

Growing makes a new `Storage` and leaves the old one as it was. The map then takes it in one assignment, so neither an
interrupt nor a failed allocation can leave a table with another's rows or capacity.
"""

import math
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctrlab.hashmap.layout import FULLEST, Array, Layout
from ctrlab.hashmap.rows import Rows

if TYPE_CHECKING:
    from ctrlab.hashmap.maps import Device, Table


def most_keys(capacity: int, max_load: float) -> int:
    return math.floor(capacity * max_load)


def _pages(layout: Layout, capacity: int, limit: int) -> int:
    return layout.pages(max(capacity, limit / FULLEST))


class Storage(NamedTuple):
    device: "Device"
    capacity: int
    limit: int  # of keys
    table: "Table"
    rows: Rows | None

    @classmethod
    def empty(
        cls, device: "Device", layout: Layout, capacity: int, limit: int, value_dim: int | None, dtype: np.dtype[Any]
    ) -> "Storage":
        table = device.table(layout, _pages(layout, capacity, limit))
        rows = Rows(device, limit, value_dim, dtype) if value_dim else None
        return cls(device, capacity, limit, table, rows)

    @property
    def slots(self) -> int:
        return self.table.pages * self.table.layout.page_slots

    def count_with(self, keys: Array) -> int:
        """At most how many keys there would be with these. The number is exact if it is past the limit."""
        xp = self.device.xp
        held = self.table.count
        if held and held + len(keys) > self.limit:
            keys = keys[~self.table.contains(keys, xp.empty(len(keys), bool))]
        if held + len(keys) <= self.limit:
            return held + len(keys)
        ordered = xp.sort(keys)
        return held + 1 + int(xp.count_nonzero(ordered[1:] != ordered[:-1]))

    def is_clogged(self, count: int) -> bool:
        """For this many keys. Erased slots lengthen searches as full ones do."""
        return self.table.erased > (self.slots - count) // 3

    def rebuilt(self, capacity: int, limit: int) -> "Storage":
        """The same pairs without erased slots, with at least as much room."""
        try:
            rows = self.rows.grown(limit) if self.rows and limit > self.limit else self.rows
            table = self.table.rebuilt(_pages(self.table.layout, capacity, limit))
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)
            raise MemoryError(f"for a new table of capacity {capacity:,}: {error}") from None
        return Storage(self.device, capacity, limit, table, rows)
