"""The columns that a store keeps as the log has them, such as a row's id. No batch holds them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.store.manifest import damaged
from ctrlab.store.token_files import arrow_integers

KEPT_FILE = "kept.arrow"


class Kept:
    """The file is mapped, and a batch of it is checked whenever rows are taken from it."""

    def __init__(self, file: Path, rows: int) -> None:
        self._file = file
        try:
            with pa.memory_map(str(file)) as source:
                reader = pa.ipc.open_file(source.read_buffer())
            self._batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]
        except (pa.ArrowException, OSError, ValueError) as error:
            raise damaged(file, f"is not a sound Arrow file ({error})") from None
        self.schema = reader.schema
        self._starts = np.cumsum([0, *map(len, self._batches)])
        if self._starts[-1] != rows:
            raise damaged(file, "does not have as many rows as the manifest says")

    def take(self, rows: NDArray[np.int64]) -> pa.Table:
        """Batch by batch, as Arrow's own `take` would first copy them all into one."""
        order = np.argsort(rows, kind="stable")
        rising = rows[order]
        cuts = np.searchsorted(rising, self._starts)
        pieces = []
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            wanted = rising[cuts[number] : cuts[number + 1]] - self._starts[number]
            pieces.append(self._checked(number).take(arrow_integers(wanted)))
        return pa.Table.from_batches(pieces, self.schema).take(arrow_integers(np.argsort(order)))

    def _checked(self, number: int) -> pa.RecordBatch:
        try:
            self._batches[number].validate(full=True)
        except pa.ArrowException as error:
            raise damaged(self._file, f"has unsound values ({error})") from None
        return self._batches[number]
