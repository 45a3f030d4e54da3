"""`Encoder`: raw rows to the batch that a store would give for them. They go through `Events`, as a log's rows do."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from ctrlab.errors import DataError
from ctrlab.logs.description import Description, bin_name
from ctrlab.logs.events import Columns, Events
from ctrlab.logs.keys import Ids, Keys, decimal_text, strings_of
from ctrlab.store.batch import Batch, EventBatch, Ragged
from ctrlab.store.manifest import column_setting
from ctrlab.store.serving import served_rows
from ctrlab.store.serving.saved import open_encoder, write_encoder
from ctrlab.store.serving.served_rows import BadValueError, Values
from ctrlab.store.serving.spellings import Spellings
from ctrlab.store.vocab import Vocab, bin_ids
from ctrlab.util.files import PathLike, local_path


@dataclass(frozen=True)
class Reading:
    """What an encoder needs beside its vocabulary. A saved one holds these fields as JSON."""

    gives_events: bool  # an `EventBatch`, and not a `Batch`
    is_plain: bool  # as `store.plain()` is
    decimal_comma: bool


class Encoder:
    """Get one from `store.encoder` or `Encoder.load`, and call it. Many threads may call it at once."""

    def __init__(self, vocab: Vocab, reading: Reading) -> None:
        self.vocab = vocab
        self._reading = reading
        self.description: Description = vocab.description.plain if reading.is_plain else vocab.description
        self.label_names = list(self.description.labels)
        self.dense_names = list(self.description.dense)
        self.sparse_names = list(self.description.sparse_names)
        self.list_names = [column.name for column in self.description.lists]
        self._spellings: dict[str, Spellings] = {}

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """From a folder that `save` wrote. Every byte of it is checked."""
        path = local_path(folder).absolute()
        return open_encoder(path, lambda contents: cls(Vocab(path, contents), Reading(**contents["reading"])))

    def save(self, folder: PathLike) -> None:
        """Whole or not at all, in place of any encoder that is there."""
        write_encoder(local_path(folder), self.vocab, asdict(self._reading))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocab, self._reading)

    def __repr__(self) -> str:
        return f"Encoder({replace(self.description, keep=())})"

    def __call__(self, rows: Any) -> Any:
        """A `Batch` or an `EventBatch`, from a dict, a list of dicts, a pandas or polars frame, or an Arrow table.

        A feature that a row lacks is missing. The label, the weight and the time are None if no row has them.
        """
        count, columns = served_rows.columns_of(rows, self._wanted, self._features)
        raw = {name: self._as_arrow(name, values) for name, values in columns.items()}
        description = self._of_columns({name for name, column in raw.items() if column.null_count < count})
        events = Events(description, Columns(count, raw, decimal_comma=self._reading.decimal_comma))
        if events.causes:
            row = min(events.causes)
            raise DataError(f"row {row}, {events.causes[row]}")
        return self._batch(events)

    @cached_property
    def _features(self) -> dict[str, None]:
        description = self.description
        return dict.fromkeys([*description.dense, *dict(description.vectors), *description.sparse, *self.list_names])

    @cached_property
    def _wanted(self) -> set[str]:
        description = self.description
        return {*self._features, *description.labels, *filter(None, [description.weight, description.time])}

    def _of_columns(self, present: set[str]) -> Description:
        description = self.description
        return replace(
            description,
            labels=description.labels if present.issuperset(description.labels) else (),
            weight=description.weight if description.weight in present else None,
            time=description.time if description.time in present else None,
            keep=(),
        )

    def _as_arrow(self, name: str, values: Values) -> pa.Array:
        description = self.description
        spellings = partial(self._spellings_of, name)
        try:
            if name in description.sparse:
                return served_rows.as_tokens(values, name, spellings)
            if name in self.list_names:
                return served_rows.as_lists(values, description.lists[self.list_names.index(name)], spellings)
            if name in dict(description.vectors):
                return served_rows.as_vectors(values)
            return served_rows.as_scalars(values)
        except BadValueError as error:
            raise DataError(f"row {error.row}, column {name}: {error.cause}") from None

    def _spellings_of(self, name: str) -> Spellings:
        column = self.vocab[name]
        if column.name not in self._spellings:
            self._spellings[column.name] = Spellings(column)
        return self._spellings[column.name]

    def _batch(self, events: Events) -> Batch | EventBatch:
        description = self.description
        dense = _side_by_side(events.dense, events.rows, np.float32)
        ids = [self._ids(name, keys) for name, keys in zip(description.sparse, events.sparse, strict=True)]
        for name, _ in description.bins:
            edges = column_setting(self.vocab.facts, bin_name(name), "edges")
            ids.append(bin_ids(dense[:, description.dense.index(name)], edges))
        label = None
        if events.labels:
            label = events.labels[0] if len(events.labels) == 1 else np.stack(events.labels, axis=1)
        batch = Batch(label, dense, _side_by_side(ids, events.rows, np.int32), np.arange(events.rows, dtype=np.int64))
        if not self._reading.gives_events:
            return batch
        lists = {}
        for name, (lengths, items) in zip(self.list_names, events.lists, strict=True):
            lists[name] = Ragged(self._ids(name, items), np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))
        return EventBatch(*batch, events.weight, events.time, lists or None)

    def _ids(self, name: str, keys: Keys) -> Ids:
        tokens = strings_of(keys) if keys.integers is None else decimal_text(keys.words, keys.integers)
        return self.vocab[name].encode(tokens)


def encoder_of(vocab: Vocab, description: Description, gives_events: bool) -> Encoder:
    """For a store, whose vocabulary keeps it: each `store.encoder` then finds the tables that an earlier one built."""
    decimal_comma = vocab.manifest["sources"][0]["layout"]["delimiter"] == ";"
    is_plain = description != vocab.description and description == vocab.description.plain
    reading = Reading(gives_events, is_plain, decimal_comma)
    if reading not in vocab.encoders:
        vocab.encoders[reading] = Encoder(vocab, reading)
    return cast(Encoder, vocab.encoders[reading])


def _side_by_side(columns: list[Any], rows: int, dtype: type) -> Any:
    return np.stack(columns, axis=1) if columns else np.empty((rows, 0), dtype)
