"""What is counted of a column of lists: its items as tokens, among which an empty list is one missing token."""

import numpy as np
from numpy.typing import NDArray

from ctrlab.analysis.tallies import CELLS, SCORE_LEVELS, Counts, TokenTally, click_rates
from ctrlab.store.batch import Ragged
from ctrlab.store.vocab import MISSING


class ListTally(TokenTally):
    """Its AUC needs the click rates of all items first, and so a second look at the held-out rows."""

    def __init__(self, name: str, ids: int, sample: Ragged, sizes: Counts, mean_items: int) -> None:
        super().__init__(name, ids, sample.values(), sizes * (mean_items + 1))
        self.length_sums = np.zeros((len(sizes), 3))  # to the powers 0, 1 and 2, without the empty lists
        self._sizes = np.zeros(len(sizes), np.int64)
        self._totals = np.zeros(CELLS, np.int64)

    def add_lists(self, period: int, lists: Ragged, cells: NDArray[np.uint8]) -> None:
        lengths = np.diff(lists.offsets()[0])
        of_empty = cells[lengths == 0]
        self.add(period, lists.values(), cells.repeat(lengths))
        self.add(period, np.full(len(of_empty), MISSING, np.int32), of_empty)
        self._sizes[period] += len(lists.values()) + len(of_empty)
        self._totals += np.bincount(cells, np.maximum(lengths, 1), CELLS).astype(np.int64)
        self.length_sums[period] += len(cells) - len(of_empty), len(lists.values()), np.square(lengths).sum()

    def finish(self, totals: Counts) -> None:
        self._rates = click_rates(self._table, totals)
        super().finish(self._totals)
        self.auc = np.nan

    def by_score(self, lists: Ragged, clicked: NDArray[np.bool_]) -> Counts:
        """These rows without and with a click, by the rising mean of their items' click rates."""
        (offsets,) = lists.offsets()
        lengths = np.diff(offsets)
        scores = np.full(len(lengths), self._rates[MISSING], np.float64)
        filled = np.flatnonzero(lengths)
        scores[filled] = np.add.reduceat(self._rates[lists.values()], offsets[filled], dtype=float) / lengths[filled]
        levels = (np.sqrt(scores) * SCORE_LEVELS).astype(np.int64)
        return np.bincount(2 * levels + clicked, minlength=2 * (SCORE_LEVELS + 1)).reshape(-1, 2)
