"""Several stores as one log, which a `Store` reads as it does one folder's `Records`.

Its rows are those of its parts, one part after another. Its columns are in the order of the part that has the latest
vocabulary, whose ids all the others' are among.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ctrlab.logs.description import Description
from ctrlab.shuffle import RowNumbers
from ctrlab.store.agreeing import require_columns_of, require_vocabulary_of
from ctrlab.store.batch import Batch, EventBatch, Ragged
from ctrlab.store.gather import SLACK, gather_items, group_by_part
from ctrlab.store.kept import common_schema, in_schema
from ctrlab.store.manifest import SPLIT_NAMES, Manifest
from ctrlab.store.token_files import arrow_integers
from ctrlab.store.views import Mask, count_below
from ctrlab.util.files import digest
from ctrlab.util.native import read_only

if TYPE_CHECKING:
    from ctrlab.store.prepared import Store


class Joined:
    def __init__(self, parts: Sequence["Store"]) -> None:
        self.parts = parts
        self.latest = max(parts, key=_age_of_vocabulary)
        for part in parts:
            require_columns_of(self.latest, part)
            require_vocabulary_of(self.latest, part)
        weight = next(filter(None, (part.description.weight for part in parts)), None)
        keep = tuple(dict.fromkeys(name for part in (self.latest, *parts) for name in part.description.keep))
        self.description: Description = replace(self.latest.description, weight=weight, keep=keep)
        self._starts = np.cumsum([0, *map(len, parts)])
        self._is_weighted = any(getattr(part[:0], "weight", None) is not None for part in parts)
        self.has_events: bool = any(part._has_events for part in parts)
        self.mean_items: int = max(part._mean_items for part in parts)
        # Rows that are in no split would drop out of training unnoticed, so then the whole has none.
        names = {name for part in parts for name in part.splits} if all(part.splits for part in parts) else set()
        self.splits = [name for name in SPLIT_NAMES if name in names]

    def __len__(self) -> int:
        return int(self._starts[-1])

    def manifest(self) -> Manifest:
        """Those keys of a folder's manifest that mean something for several."""
        manifest = {key: self.latest.manifest[key] for key in ("labelled", "dense", "sparse", "vocab")}
        manifest["rows"] = len(self)
        manifest["fingerprint"] = digest("concat", [part.fingerprint for part in self.parts])
        manifest["sources"] = [source for part in self.parts for source in part.manifest["sources"]]
        if all("file_rows" in part.manifest for part in self.parts):
            manifest["file_rows"] = [rows for part in self.parts for rows in _file_rows(part)]
        return manifest

    def take(self, rows: RowNumbers) -> Batch | EventBatch:
        if not self.has_events:
            return self.take_plain(rows)
        shares, back = self._share_out(rows)
        pieces = [self._arranged(part.take(positions), part) for part, positions in shares]
        if self._is_weighted:
            pieces = [_with_weight(piece) for piece in pieces]
        return _merged(pieces, back)._replace(row=rows)

    def take_plain(self, rows: RowNumbers) -> Batch:
        shares, back = self._share_out(rows)
        merged = _merged([self._arranged(part.plain().take(positions), part) for part, positions in shares], back)
        return Batch(merged.label, merged.dense, merged.sparse, rows)

    def field(self, name: str, rows: RowNumbers) -> NDArray[Any]:
        return self._column(rows, lambda part, numbers: part._records.field(name, numbers))

    def in_split(self, name: str, rows: RowNumbers) -> Mask:
        def in_split_of(part: "Store", numbers: RowNumbers) -> Mask:
            return part._records.in_split(name, numbers) if name in part.splits else np.zeros(len(numbers), bool)

        return self._column(rows, in_split_of)

    def kept(self, rows: RowNumbers) -> pa.Table:
        shares, back = self._share_out(rows)
        batches = []
        for part, positions in shares:
            if part.description.keep:
                batches += part._records.kept(part._in_whole_log(positions)).to_batches()
            else:
                batches.append(pa.record_batch({self.description.keep[0]: pa.nulls(len(positions))}))
        schema = self._kept_schema
        return pa.Table.from_batches([in_schema(batch, schema) for batch in batches], schema).take(arrow_integers(back))

    @cached_property
    def _kept_schema(self) -> pa.Schema:
        no_rows = np.empty(0, np.int64)
        return common_schema(part._records.kept(no_rows).schema for part in self.parts if part.description.keep)

    def will_read(self, ranges: Iterable[tuple[int, int]], with_items: bool) -> None:
        edges = np.array(list(ranges), np.int64).reshape(-1, 2)
        for part, start in zip(self.parts, self._starts, strict=False):
            within = np.clip(edges - start, 0, len(part))
            within = within[within[:, 0] < within[:, 1]]
            if len(within):
                (part if with_items else part.plain()).will_read(within.tolist())

    def _share_out(self, rows: RowNumbers) -> tuple[list[tuple["Store", RowNumbers]], RowNumbers]:
        """Parts with their positions, and where each of the rows is once those have been read one after another."""
        positions = np.empty_like(rows)
        back = np.empty_like(rows)
        ends = np.empty(len(self.parts), np.int64)
        group_by_part(rows, self._starts[:-1], positions, back, ends)
        by_part = zip(self.parts, np.split(positions, ends[:-1]), strict=True)
        shares = [(part, its_positions) for part, its_positions in by_part if len(its_positions)]
        return shares or [(self.latest, rows)], back

    def _column(self, rows: RowNumbers, read: Callable[["Store", RowNumbers], NDArray[Any]]) -> NDArray[Any]:
        shares, back = self._share_out(rows)
        return np.concatenate([read(part, part._in_whole_log(positions)) for part, positions in shares])[back]

    def _arranged(self, batch: Batch | EventBatch, part: "Store") -> EventBatch:
        events = EventBatch(*batch)
        return events._replace(
            dense=_by_name(events.dense, part.dense_names, self.latest.dense_names),
            sparse=_by_name(events.sparse, part.sparse_names, self.latest.sparse_names),
            lists=events.lists and {name: events.lists[name] for name in self.latest.list_names},
        )


def _age_of_vocabulary(part: "Store") -> tuple[int, int]:
    """An extension that brought no new token has still counted more files."""
    facts = part.vocab.facts
    return sum(facts["generations"][-1]), len(facts["counted"])


def _file_rows(part: "Store") -> list[int]:
    edges = np.cumsum([0, *part.manifest["file_rows"]])
    return np.diff(count_below(edges, part._rows)).tolist()


def _by_name(columns: NDArray[Any], names: list[str], wanted: list[str]) -> NDArray[Any]:
    if names == wanted:
        return columns
    position_of = {name: position for position, name in enumerate(names)}
    return columns.take([position_of[name] for name in wanted], axis=1)


def _with_weight(batch: EventBatch) -> EventBatch:
    return batch._replace(weight=np.ones(len(batch.row), np.float32)) if batch.weight is None else batch


def _merged(pieces: list[EventBatch], back: RowNumbers) -> EventBatch:
    if len(pieces) == 1:
        return pieces[0]
    fields: list[Any] = []
    for of_pieces in zip(*pieces, strict=True):
        first = of_pieces[0]
        if first is None:
            fields.append(None)
        elif isinstance(first, dict):
            fields.append({name: _merged_lists([lists[name] for lists in of_pieces], back) for name in first})
        else:
            fields.append(np.concatenate(of_pieces).take(back, axis=0))
    return EventBatch(*fields)


def _merged_lists(pieces: list[Ragged], back: RowNumbers) -> Ragged:
    items = np.concatenate([piece.values() for piece in pieces])
    lengths = np.concatenate([np.diff(piece.offsets()[0]) for piece in pieces])
    first_items = np.cumsum(lengths) - lengths
    offsets = np.zeros((1, len(back) + 1), np.int64)
    np.cumsum(lengths[back], out=offsets[0, 1:])
    values = np.empty(len(items) + SLACK, np.int32)
    gather_items(read_only(items), first_items[back], offsets, np.zeros(1, np.int64), values)
    return Ragged(values[: len(items)], offsets[0])
