"""`Encoder`: raw rows to the batch that a store would give for them.

On the *general road* they go through `Events`, as a log's rows do. Dicts first try a quick one, in `dict_reader`.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from ctrlab.errors import DataError
from ctrlab.logs.description import Description, bin_name, element_names
from ctrlab.logs.events import Columns, Events
from ctrlab.logs.keys import Ids, Keys, decimal_text, strings_of
from ctrlab.logs.roles import TYPED_NAME
from ctrlab.store.batch import Ragged
from ctrlab.store.manifest import column_setting
from ctrlab.store.serving import served_rows, served_values
from ctrlab.store.serving.dict_reader import MOST_ROWS, DictReader
from ctrlab.store.serving.encoded import Encoded
from ctrlab.store.serving.saved import open_encoder, write_encoder
from ctrlab.store.serving.served_values import BadValueError, Values
from ctrlab.store.serving.spellings import Spellings
from ctrlab.store.vocab import UNKNOWN, Vocab, bin_ids
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.objects import can_be_read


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

    def of_features(self) -> Self:
        """One that passes over the labels, the weight and the time."""
        features = _without_absent_roles(self.vocab.description, frozenset())
        return type(self)(self.vocab.described_as(features), self._reading)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.vocab, self.vocab.description, self._reading)

    def __repr__(self) -> str:
        return f"Encoder({replace(self.description, keep=())})"

    def __call__(self, rows: Any) -> Any:
        """A `Batch` or an `EventBatch`, from a dict, a list of dicts, a pandas or polars frame, or an Arrow table.

        A feature that a row lacks is missing. The label, the weight and the time are None if no row has them.
        """
        rows = served_rows.as_dicts_or_table(rows)
        if self._other_names:
            rows = served_rows.renamed(rows, self._other_names)
        encoded = Encoded(self.description, len(rows))
        is_few_dicts = isinstance(rows, list) and 0 < len(rows) <= MOST_ROWS and can_be_read()
        left = self._dict_reader.read(rows, encoded) if is_few_dicts else None
        if left is None:
            self._fill(encoded, self.description, served_rows.columns_of(rows, self._wanted, self._features))
        elif left:
            self._fill(encoded, _only(self.description, frozenset(left)), served_rows.values_in(rows, left))
        for sparse, dense, edges in self._bins:
            encoded.sparse[sparse] = bin_ids(encoded.dense[dense], edges)
        return encoded.batch(self._reading.gives_events)

    @cached_property
    def _dict_reader(self) -> DictReader:
        return DictReader(self.description, self.vocab, self._features, self._spellings_of)

    @cached_property
    def _bins(self) -> list[tuple[int, int, Any]]:
        """The position of each among the sparse columns and of its values among the dense ones, and its edges."""
        bins = []
        for position, (name, _) in enumerate(self.description.bins, len(self.description.sparse)):
            edges = np.array(column_setting(self.vocab.facts, bin_name(name), "edges"), np.float32)
            bins.append((position, self.dense_names.index(name), edges))
        return bins

    @cached_property
    def _features(self) -> dict[str, None]:
        description = self.description
        return dict.fromkeys([*description.dense, *dict(description.vectors), *description.sparse, *self.list_names])

    @cached_property
    def _wanted(self) -> set[str]:
        description = self.description
        return {*self._features, *description.labels, *filter(None, [description.weight, description.time])}

    @cached_property
    def _other_names(self) -> dict[str, str]:
        """The log's own, where the store renamed a column, and `rating` for `rating:float`."""
        typed = filter(None, map(TYPED_NAME.fullmatch, self._wanted))
        taken = {*self.vocab.log_columns, *self._wanted}
        names = {match[1]: match[0] for match in typed if match[1] not in taken}
        names |= self.vocab.manifest.get("renamed", {})
        matters = any(own in self._wanted or name in self._wanted for own, name in names.items())
        return names if matters else {}

    def _fill(self, encoded: Encoded, wanted: Description, columns: dict[str, Values]) -> None:
        """The general road, for the columns of `wanted`."""
        rows = encoded.dense.shape[1]
        raw = {name: self._as_arrow(name, values) for name, values in columns.items()}
        present = frozenset(name for name, column in raw.items() if column.null_count < rows)
        wanted = _without_absent_roles(wanted, present)
        events = Events(wanted, Columns(rows, raw, decimal_comma=self._reading.decimal_comma))
        if events.causes:
            row = min(events.causes)
            raise DataError(f"row {row}, {events.causes[row]}")
        if wanted.labels:
            encoded.labels = np.stack(events.labels)
        if wanted.weight:
            encoded.weight = events.weight
        if wanted.time:
            encoded.time = events.time
        for name, values in zip(wanted.dense, events.dense, strict=True):
            encoded.dense[self._positions[name]] = values
        for name, keys in zip(wanted.sparse, events.sparse, strict=True):
            encoded.sparse[self._positions[name]] = self._ids(name, keys)
        for column, (lengths, items) in zip(wanted.lists, events.lists, strict=True):
            offsets = np.zeros(rows + 1, np.int64)
            np.cumsum(lengths, out=offsets[1:])
            encoded.lists[column.name] = Ragged(self._ids(column.name, items), offsets)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Among the dense columns, or among the sparse ones."""
        return {name: at for names in (self.dense_names, self.sparse_names) for at, name in enumerate(names)}

    def _as_arrow(self, name: str, values: Values) -> pa.Array:
        description = self.description
        spellings = partial(self._spellings_of, name)
        try:
            if name in description.sparse:
                return served_values.as_tokens(values, name, spellings)
            if name in self.list_names:
                return served_values.as_lists(values, description.lists[self.list_names.index(name)], spellings)
            if name in dict(description.vectors):
                return served_values.as_vectors(values)
            return served_values.as_scalars(values)
        except BadValueError as error:
            raise DataError(f"row {error.row}, column {name}: {error.cause}") from None

    def _spellings_of(self, name: str) -> Spellings:
        column = self.vocab[name]
        if column.name not in self._spellings:
            self._spellings[column.name] = Spellings(column)
        return self._spellings[column.name]

    def _ids(self, name: str, keys: Keys) -> Ids:
        column = self.vocab[name]
        if keys.integers is not None:
            return column.encode(decimal_text(keys.words, keys.integers))
        if column.buckets:
            return column.encode(strings_of(keys))
        ids = np.empty(len(keys.words), np.int32)
        column.table().find(keys, ids, UNKNOWN)
        return ids


def _unpickled(vocab: Vocab, description: Description, reading: Reading) -> Encoder:
    return Encoder(vocab.described_as(description), reading)


def encoder_of(vocab: Vocab, description: Description, gives_events: bool) -> Encoder:
    """For a store, whose vocabulary keeps it: each `store.encoder` then finds the tables that an earlier one built."""
    decimal_comma = vocab.manifest["sources"][0]["layout"]["delimiter"] == ";"
    is_plain = description != vocab.description and description == vocab.description.plain
    reading = Reading(gives_events, is_plain, decimal_comma)
    if (reading, description) not in vocab.encoders:
        # Joined stores may have a weight or kept columns that the latest of them lacks.
        is_own = is_plain or description == vocab.description
        vocab.encoders[reading, description] = Encoder(vocab if is_own else vocab.described_as(description), reading)
    return cast(Encoder, vocab.encoders[reading, description])


def _only(description: Description, names: frozenset[str]) -> Description:
    vectors = tuple(vector for vector in description.vectors if vector[0] in names)
    elements = {element for vector in vectors for element in element_names(*vector)}
    return Description(
        labels=description.labels if names.issuperset(description.labels) else (),
        dense=tuple(name for name in description.dense if name in names or name in elements),
        sparse=tuple(name for name in description.sparse if name in names),
        positive=description.positive,
        time=description.time if description.time in names else None,
        time_format=description.time_format,
        weight=description.weight if description.weight in names else None,
        lists=tuple(column for column in description.lists if column.name in names),
        vectors=vectors,
    )


def _without_absent_roles(description: Description, present: frozenset[str]) -> Description:
    """A feature stays, and is missing."""
    return replace(
        description,
        labels=description.labels if present.issuperset(description.labels) else (),
        weight=description.weight if description.weight in present else None,
        time=description.time if description.time in present else None,
        keep=(),
    )
