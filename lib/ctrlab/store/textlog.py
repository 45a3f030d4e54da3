"""Raw text as a source of rows: a line index finds them, and they are parsed and encoded as they are taken.

Sparse columns are matched to the vocabulary by name. They keep the order of the log's layout, and may be fewer than
the vocabulary has.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctrlab.errors import DataWarning, UsageError
from ctrlab.logs.detect import detect_layout, layout_of_file
from ctrlab.logs.keys import Keys
from ctrlab.logs.layout import Layout
from ctrlab.logs.lines import require_plain_text
from ctrlab.logs.roles import Inherited, RoleOptions
from ctrlab.logs.rows import TextRows
from ctrlab.logs.tokens import Ids, TokenTable
from ctrlab.store.batch import Batch, row_numbers
from ctrlab.store.preview import preview
from ctrlab.store.vocab import UNKNOWN, Column, Vocab, as_vocab, bucket_ids
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.showing import Shown, Summary


class TextLog(Shown):
    """Gives the values and ids that `prepare(path, vocab=vocab)` would. `columns` are options of `detect_layout`."""

    def __init__(self, path: PathLike, vocab: Any, layout: Layout | None = None, **columns: Any) -> None:
        self.path = local_path(path).absolute()
        whole_vocab = as_vocab(vocab)
        _require_plain_roles(whole_vocab, path)
        require_plain_text(self.path)
        given = [name for name, value in columns.items() if value is not None]
        if layout is not None and given:
            warnings.warn(f"{', '.join(given)} has no effect, since layout is given", DataWarning, stacklevel=2)
        self.layout = layout or _layout_of(self.path, whole_vocab, **columns)
        self.labelled = self.layout.label is not None
        self.dense_names = list(self.layout.dense)
        self.sparse_names = list(self.layout.sparse)
        for name in self.sparse_names:
            if name not in whole_vocab:
                raise UsageError(
                    f"the vocabulary has no column {name!r}, which {path} has. Leave it out with ignore=[{name!r}]."
                )
        self.vocab = whole_vocab.select(self.sparse_names)
        self._rows = TextRows(self.path, self.layout)
        contents = self._rows.fingerprint["bytes"], self._rows.fingerprint["ends_sha256"], len(self._rows)
        self.fingerprint = digest(contents, self.layout.numbers, self.layout.sparse, self.vocab.fingerprint)
        for column in self.vocab.values():
            if not column.buckets:
                column.table()  # built now, so that forked workers share it

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: ArrayLike | slice) -> Batch:
        return self.take(rows)

    def take(self, rows: ArrayLike | slice) -> Batch:
        numbers = row_numbers(rows, len(self))
        label = np.empty(len(numbers), np.float32) if self.labelled else None
        dense = np.empty((len(numbers), len(self.dense_names)), np.float32)
        sparse = np.empty((len(numbers), len(self.sparse_names)), np.int32)
        first_dense = 1 if self.labelled else 0
        for place, block in self._rows.blocks(numbers):
            ids = np.empty((len(self.sparse_names), block.rows), np.int32)
            for name, keys, column_ids in zip(self.sparse_names, block.keys, ids, strict=True):
                _encode(self.vocab[name], keys, column_ids)
            if label is not None:
                label[place] = block.numbers[0]
            dense[place] = block.numbers[first_dense:].T
            sparse[place] = ids.T
        return Batch(label, dense, sparse, numbers)

    def _summary(self) -> Summary:
        return preview(self, {"file": self.path.name})

    def __repr__(self) -> str:
        return f"TextLog({self.path}: {len(self):,} rows; {self.layout})"


def _require_plain_roles(vocab: Vocab, path: PathLike) -> None:
    """Without these, its batches would silently differ from the store's."""
    description = vocab.description
    further = {
        "several labels": len(description.labels) > 1,
        "positive": description.positive,
        "a time": description.time,
        "a weight": description.weight,
        "lists": description.lists,
        "bins": description.bins,
        "vectors": description.vectors,
    }
    if found := [role for role, is_used in further.items() if is_used]:
        raise UsageError(
            f"TextLog reads only a label of 0 or 1, dense and sparse columns, and {vocab.path} was prepared with "
            f"{', '.join(found)}. Use ctrlab.prepare({str(path)!r}, folder, vocab={str(vocab.path)!r}) instead."
        )


def _layout_of(
    path: Path, vocab: Vocab, delimiter: str | None = None, header: bool | None = None, **roles: Any
) -> Layout:
    """Unless the user gives a role, they all come with the vocabulary."""
    if any(choice is not None for choice in roles.values()):
        return detect_layout(path, delimiter=delimiter, header=header, **roles)
    options = RoleOptions(None, None, None, None)
    options.inherited = Inherited(vocab.description, tuple(vocab.log_columns), vocab.description.dense)
    return layout_of_file(path, options, delimiter, header)


def _encode(column: Column, keys: Keys, ids: Ids) -> None:
    if not column.buckets:
        column.table().find(keys, ids, UNKNOWN)
        return
    # A bucket is a hash of a token's text, so the keys are spelled out first, each distinct one once.
    distinct = TokenTable()
    distinct.add(keys, ids)
    tokens, _ = distinct.contents()
    ids[:] = bucket_ids(tokens, column.buckets)[ids]
