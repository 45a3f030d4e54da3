"""The quick road for a list of dicts. A request is so small that Arrow's cost for each call would be most of its time.

It settles the columns whose values are plain, and names the others, which take the general road. That road defines
what a value means and words the errors, and the tests hold this one to it.
"""

import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrlab.logs.description import MAX_LIST, Description, ListColumn
from ctrlab.logs.keys import MAX_TOKEN, Bytes, Keys, Words, buffer_keys, string_array
from ctrlab.logs.times import UNITS
from ctrlab.logs.tokens import TokenTable, TokenTables
from ctrlab.store.batch import Ragged
from ctrlab.store.serving.dict_kernels import DOUBT, GAP, NOT_BINARY, NUMBER, TYPES, read_numbers, read_tokens
from ctrlab.store.serving.encoded import Encoded
from ctrlab.store.vocab import UNKNOWN, Vocab, bucket_ids
from ctrlab.util.native import read_only

MOST_ROWS = 1 << 16  # since the loops hold the GIL
_USUAL_ITEMS = 32  # in a list. With the next, it sizes the buffers of a first try.
_USUAL_BYTES = 24  # in a token
_EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class DictReader:
    def __init__(
        self, description: Description, vocab: Vocab, features: Iterable[str], is_respelled: Callable[[str], object]
    ) -> None:
        self._description = description
        self._is_respelled = is_respelled
        self._features = _Names(features)
        # Of a time or a vector, the loop only finds out whether there is one.
        others = filter(None, [description.weight, description.time, *dict(description.vectors)])
        self._numbers = _Names([*description.dense, *description.labels, *others])
        self._tokens = _Names([*description.sparse, *(column.name for column in description.lists)])
        self._list_rules = np.array(list(map(_rules_of, description.lists)), np.int64).reshape(-1, 2)
        self._tokens_a_row = len(description.sparse) + _USUAL_ITEMS * len(description.lists)
        columns = [vocab[name] for name in self._tokens.names]
        self._tables = TokenTables([TokenTable() if column.buckets else column.table() for column in columns])
        self._buckets = {at: column.buckets for at, column in enumerate(columns) if column.buckets}

    def read(self, rows: list[Any], encoded: Encoded) -> list[str] | None:
        """Returns the names that it has left, or None if the rows are not all dicts with a feature.

        The list must be the caller's own, so that no other thread can change its length.
        """
        numbers = np.empty((len(self._numbers.names), len(rows)), np.float32)
        found = np.empty(len(numbers), np.int64)
        if not read_numbers(id(rows), self._numbers.ids, self._features.ids, TYPES, numbers, found):
            return None
        return self._settle_numbers(rows, numbers, found.tolist(), encoded) + self._settle_tokens(rows, encoded)

    def _settle_numbers(
        self, rows: list[Any], numbers: NDArray[np.float32], found: list[int], encoded: Encoded
    ) -> list[str]:
        description = self._description
        labels = slice(len(description.dense), len(description.dense) + len(description.labels))
        encoded.dense = numbers[: labels.start]
        left = [name for name, bits in zip(description.dense, found, strict=False) if bits & DOUBT]
        if set(found[labels]) == {NUMBER} and description.positive is None:
            encoded.labels = numbers[labels]
        elif GAP not in found[labels]:
            left += description.labels
        for at, name in enumerate(self._numbers.names[labels.stop :], labels.stop):
            if found[at] == GAP:
                continue
            if name == description.weight != description.time and found[at] & ~NOT_BINARY == NUMBER:
                encoded.weight = numbers[at]
            elif name == description.time and (times := self._times(rows, name)) is not None:
                encoded.time = times
            else:
                left.append(name)
        return left

    def _times(self, rows: list[Any], name: str) -> Words | None:
        """If they are all ISO text, or all `datetime`s."""
        times = [row.get(name) for row in rows]
        kinds = set(map(type, times))
        if kinds == {str} and self._description.time_format in (None, *UNITS):
            try:
                times = [datetime.fromisoformat(text) for text in times if text[4:8:3] == "--"]
            except ValueError:
                return None
        elif kinds != {datetime}:
            return None
        since = [(time - (_EPOCH_IN_UTC if time.tzinfo else _EPOCH)) // _MICROSECOND for time in times]
        return np.array(since, np.int64) if len(since) == len(rows) else None

    def _settle_tokens(self, rows: list[Any], encoded: Encoded) -> list[str]:
        names = self._tokens.names
        text, ends, offsets, found = self._read_tokens(rows)
        has_too_long_a_list = len(ends) > MAX_LIST and np.diff(offsets).max(initial=0) > MAX_LIST
        if has_too_long_a_list or len(text) > MAX_TOKEN:  # the general road finds out which token or list it is
            return list(names)
        ids = self._tables.find(Keys.of_text(*buffer_keys(ends, text)), found[1], UNKNOWN)
        all_bits, starts = found.tolist()
        starts.append(len(ids))
        for at, buckets in self._buckets.items():
            tokens = string_array(ends[starts[at] : starts[at + 1] + 1], text)
            ids[starts[at] : starts[at + 1]] = bucket_ids(tokens, buckets)

        sparse = len(self._description.sparse)
        encoded.sparse[:sparse] = ids[: starts[sparse]].reshape(sparse, len(rows))
        for at in range(sparse, len(names)):
            encoded.lists[names[at]] = Ragged(ids[starts[at] : starts[at + 1]], offsets[at - sparse])
        with_bits = zip(names, all_bits, strict=True)
        return [name for name, bits in with_bits if bits & DOUBT or (bits & NUMBER and self._is_respelled(name))]

    def _read_tokens(self, rows: list[Any]) -> tuple[Bytes, Words, Words, Words]:
        """Again with larger buffers, if those of the first try are too small."""
        names = self._tokens.ids
        offsets = np.empty((len(self._list_rules), len(rows) + 1), np.int64)
        found = np.empty((2, len(names)), np.int64)
        tokens = len(rows) * self._tokens_a_row + 1
        size = tokens * _USUAL_BYTES
        while True:
            text = np.empty(size, np.uint8)
            ends = np.empty(tokens, np.int64)
            size, tokens = read_tokens(id(rows), names, self._list_rules, TYPES, text, ends, offsets, found)
            if size <= len(text) and tokens <= len(ends):
                return read_only(text[:size]), read_only(ends[:tokens]), offsets, found
            size += len(text)
            tokens += len(ends)


def _rules_of(column: ListColumn) -> tuple[int, int]:
    sep = column.sep.encode()
    return column.last or MAX_LIST + 1, sep[0] if len(sep) == 1 else -1


class _Names:
    """Keeps alive the strings whose ids the loops are given."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [sys.intern(name) for name in names]  # a key that is the same object needs no comparing
        self.ids = np.array(list(map(id, self.names)), np.int64)
