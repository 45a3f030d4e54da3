"""Which rows are for training, validation and testing: a pure function of the row's number."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ctrlab import shuffle
from ctrlab.errors import UsageError
from ctrlab.logs.segments import SEGMENT_LINES
from ctrlab.store.manifest import SPLIT_NAMES
from ctrlab.store.records import write_header

KINDS = ("time", "segment", "row", "file")
RANDOM_KINDS = ("segment", "row")
_FEWEST_SEGMENTS = 100
ROWS_AT_ONCE = 1 << 20


class AnySplit(Protocol):
    """A `Split`, or a `TimeSplit`, which needs each row's time."""

    def facts(self) -> dict[str, Any]: ...

    def codes(self, start: int, stop: int) -> NDArray[np.intp]: ...


def parse_dates(split: Mapping[str, Any]) -> dict[str, int]:
    """When val begins, and test."""
    from ctrlab.logs.times import moment

    if not split or not set(split) <= {"val", "test"}:
        raise UsageError(f"split takes the times at which val and test begin, not {', '.join(map(str, split)) or '{}'}")
    dates = {name: moment(f"split: {name}", value) for name, value in split.items()}
    if len(dates) == 2 and dates["val"] >= dates["test"]:
        raise UsageError(f"split: val must begin before test, and {split['val']} is not before {split['test']}")
    return dates


def parse_shares(split: str | Sequence[float]) -> list[Fraction]:
    """Each split's share of the log, from `"8:1:1"` or `(0.8, 0.1, 0.1)`. Two numbers mean no test split."""
    given = re.split("[:,]", split) if isinstance(split, str) else split
    try:
        weights = [Fraction(str(weight)) for weight in given]  # through str, 0.1 is exactly a tenth
    except (ValueError, TypeError, ZeroDivisionError):
        weights = []
    if len(weights) not in (2, 3) or min(weights) < 0 or not sum(weights):
        raise UsageError(f"split takes the proportions of train, val and test, such as 8:1:1, or dates, not {split!r}")
    return [weight / sum(weights) for weight in weights]


@dataclass(frozen=True)
class Split:
    """The log is cut into units of rows, which are shuffled unless `seed` is None, and divided at `cuts`.

    These fields feed the store's fingerprint.
    """

    rows: int
    unit: int
    cuts: list[int]  # in units; one more than there are splits
    seed: int | None

    @classmethod
    def plan(
        cls, shares: list[Fraction], by: str, file_rows: list[int], seed: int, segment_rows: int | None
    ) -> "Split":
        rows = sum(file_rows)
        unit = 1
        if by == "segment":
            unit = segment_rows or max(1, min(SEGMENT_LINES, rows // _FEWEST_SEGMENTS))
        ends = list(itertools.accumulate(shares, initial=Fraction(0)))
        if by == "file":
            cuts = [_row_at(end, file_rows) for end in ends]
        else:
            units = math.ceil(Fraction(rows, unit))
            cuts = [int(end * units) for end in ends]
        for name, share, (start, stop) in zip(SPLIT_NAMES, shares, itertools.pairwise(cuts), strict=False):
            if share and start == stop:
                total = f"{cuts[-1]:,} {'segments' if unit > 1 else 'rows'}"
                raise UsageError(f"the log has only {total}, which leaves none for {name}. Give it a larger share.")
        return cls(rows, unit, cuts, seed if by in RANDOM_KINDS else None)

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    def codes(self, start: int, stop: int) -> NDArray[np.intp]:
        """For each row, 0 for train, 1 for val or 2 for test."""
        first_unit = start // self.unit
        last_unit = (stop - 1) // self.unit
        order = shuffle.order(None if self.seed is None else "global", self.cuts[-1], self.seed or 0, 0)
        places = order[first_unit : last_unit + 1]
        codes = np.searchsorted(self.cuts[1:-1], places, side="right")
        if self.unit == 1:
            return codes
        return codes[np.arange(start, stop) // self.unit - first_unit]

    def save(self, folder: Path) -> dict[str, dict[str, Any]]:
        """Write the row numbers of random splits, and return what the manifest says of each split."""
        starts = dict(zip(SPLIT_NAMES, self.cuts, strict=False))
        sizes = self._sizes()
        if self.seed is None:
            return {name: {"start": starts[name], "rows": size} for name, size in sizes.items()}
        return save_row_numbers(folder, sizes, self.codes)

    def _sizes(self) -> dict[str, int]:
        """The rows in each split that has any."""
        sizes = {}
        for name, (start, stop) in zip(SPLIT_NAMES, itertools.pairwise(self.cuts), strict=False):
            if start < stop:
                sizes[name] = (stop - start) * self.unit
        # The log's last unit may be short.
        (last_code,) = self.codes(self.rows - 1, self.rows)
        sizes[SPLIT_NAMES[last_code]] -= self.cuts[-1] * self.unit - self.rows
        return sizes


def save_row_numbers(
    folder: Path, sizes: dict[str, int], codes_of: Callable[[int, int], NDArray[np.intp]]
) -> dict[str, dict[str, Any]]:
    total = sum(sizes.values())
    with ExitStack() as stack:
        files = {name: stack.enter_context(open(folder / f"{name}.npy", "wb")) for name in sizes}
        for name, file in files.items():
            write_header(file, np.dtype("<i8"), sizes[name])
        for start in range(0, total, ROWS_AT_ONCE):
            codes = codes_of(start, min(start + ROWS_AT_ONCE, total))
            for name, file in files.items():
                rows = start + np.flatnonzero(codes == SPLIT_NAMES.index(name))
                file.write(rows.data)
    return {name: {"file": f"{name}.npy", "rows": size} for name, size in sizes.items()}


def _row_at(share: Fraction, file_rows: list[int]) -> int:
    """The row that lies this far through the log, if every file weighs the same."""
    whole_files, rest = divmod(share * len(file_rows), 1)
    row = sum(file_rows[:whole_files])
    if rest:
        row += int(rest * file_rows[whole_files])
    return row
