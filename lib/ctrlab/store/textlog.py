"""Raw text as a source of rows: a line index finds them, and they are parsed and encoded as they are taken."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctrlab.errors import UsageError
from ctrlab.logs.detect import detect_layout
from ctrlab.logs.layout import Layout
from ctrlab.logs.lines import require_plain_text
from ctrlab.logs.rows import TextRows
from ctrlab.logs.tokens import TokenTable
from ctrlab.store.batch import Batch, row_numbers
from ctrlab.store.vocab import UNKNOWN, as_vocab, bucket_ids
from ctrlab.util.files import PathLike, digest


class TextLog:
    """Gives the rows that `prepare(path, vocab=vocab)` would store. `columns` are the options of `detect_layout`."""

    def __init__(self, path: PathLike, vocab: Any, layout: Layout | None = None, **columns: Any) -> None:
        self.path, self.vocab = Path(path).expanduser().absolute(), as_vocab(vocab)
        require_plain_text(self.path)
        self.layout = layout or detect_layout(self.path, **columns)
        self.labelled = self.layout.label is not None
        self.dense_names, self.sparse_names = list(self.layout.dense), list(self.layout.sparse)
        if unknown := [name for name in self.sparse_names if name not in self.vocab]:
            raise UsageError(f"the vocabulary has no column {unknown[0]!r}, which {path} has")
        self._rows = TextRows(self.path, self.layout)
        contents = self._rows.fingerprint["bytes"], self._rows.fingerprint["ends_sha256"], len(self._rows)
        self.fingerprint = digest(contents, self.layout.numbers, self.layout.sparse, self.vocab.fingerprint)
        for name in self.sparse_names:  # now, so that forked workers share them
            if not self.vocab[name].buckets:
                self.vocab[name].table()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: ArrayLike | slice) -> Batch:
        return self.take(rows)

    def take(self, rows: ArrayLike | slice) -> Batch:
        numbers = row_numbers(rows, len(self))
        label = np.empty(len(numbers), np.float32) if self.labelled else None
        dense = np.empty((len(numbers), len(self.dense_names)), np.float32)
        sparse = np.empty((len(numbers), len(self.sparse_names)), np.int32)
        for place, block in self._rows.blocks(numbers):
            ids = np.empty((len(self.sparse_names), block.rows), np.int32)
            for name, keys, text, out in zip(self.sparse_names, block.keys, block.texts, ids, strict=True):
                column = self.vocab[name]
                if column.buckets:
                    seen = TokenTable()
                    seen.add(keys, text, out)
                    out[:] = bucket_ids(seen.contents()[0], column.buckets)[out]
                else:
                    column.table().find(keys, text, out, UNKNOWN)
            if label is not None:
                label[place] = block.numbers[0]
            dense[place], sparse[place] = block.numbers[self.labelled :].T, ids.T
        return Batch(label, dense, sparse, numbers)

    def __repr__(self) -> str:
        return f"TextLog({self.path}: {len(self):,} rows; {self.layout})"
