"""The columns that a model was built on, and where a source has them.

A batch has no names: its columns are in its source's order. So a model keeps its columns' names, and looks them up in
each source that it is given. A sparse column fits only if its ids stand for the same tokens.
"""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import DataWarning, UsageError
from ctrlab.logs.layout import few
from ctrlab.logs.tokens import string_buffers
from ctrlab.store.vocab import Vocab, as_vocab

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Schema:
    """Checkpoints hold these fields as JSON."""

    dense: list[str]
    sparse: list[str]
    sizes: list[int]  # the number of ids in each sparse column
    vocabulary: str | None  # the fingerprint of the whole; None, with no digests, in a model pickled by 0.1.0
    digests: list[list[str]]  # of each sparse column's tokens, after each generation of the vocabulary

    @classmethod
    def of(cls, source: Any, columns: Sequence[str] | None = None) -> Self:
        """The named columns of a Store or a TextLog, or all of them, in the source's order."""
        known = column_names(source)
        wanted = set(known if columns is None else as_names(columns))
        if unknown := wanted.difference(known):
            raise UsageError(f"there is no column {min(unknown, key=str)!r}: the data has {few(known, 40)}")
        if not wanted:
            raise UsageError("a model needs at least one column")
        dense = [name for name in source.dense_names if name in wanted]
        sparse = [name for name in source.sparse_names if name in wanted]
        return cls.from_vocab(dense, sparse, source.vocab)

    @classmethod
    def from_vocab(cls, dense: list[str], sparse: list[str], vocab: Vocab) -> Self:
        vocab = as_vocab(vocab)  # with all its columns, which is how `generations` lists them
        generations = [dict(zip(vocab, sizes, strict=True)) for sizes in vocab.facts["generations"]]
        digests = []
        for name in sparse:
            digests.append(_token_digests(vocab[name], [sizes[name] for sizes in generations]))
        return cls(dense, sparse, [len(vocab[name]) for name in sparse], vocab.fingerprint, digests)

    @property
    def names(self) -> list[str]:
        return [*self.dense, *self.sparse]

    def locate(self, source: Any) -> tuple[Positions, Positions]:
        """Where the source's batches have the dense columns, and the sparse ones."""
        dense = positions(self.dense, self._renumbered(source.dense_names), "dense")
        sparse = positions(self.sparse, source.sparse_names, "sparse")
        if source.vocab.fingerprint != self.vocabulary:
            for number, name in enumerate(self.sparse):
                self._check_tokens(number, source.vocab[name])
        return dense, sparse

    def _renumbered(self, dense: Sequence[str]) -> Sequence[str]:
        """The data's dense columns, under the model's names if neither log has a header.

        Columns are then named by their places, which shift in a log without the label.
        """
        are_numbered = all(name.isdecimal() for name in (*dense, *self.dense))
        if not are_numbered or len(dense) != len(self.dense) or set(dense) == set(self.dense):
            return dense
        theirs = sorted(dense, key=int)
        ours = sorted(self.dense, key=int)
        message = (
            f"the data's dense columns {few(theirs, 40)} are taken for the model's {few(ours, 40)}, "
            "as they have numbers and no names. Its predictions are wrong if they are other columns"
        )
        warnings.warn(message, DataWarning, stacklevel=1)
        renamed = dict(zip(theirs, ours, strict=True))
        return [renamed[name] for name in dense]

    def _check_tokens(self, number: int, column: Any) -> None:
        if self.digests:
            # An earlier generation fits too, since extending a vocabulary keeps its ids.
            fits = _token_digests(column, [len(column)])[0] in self.digests[number]
        else:
            fits = len(column) == self.sizes[number]
        if not fits:
            raise UsageError(
                f"the column {self.sparse[number]!r} does not fit the model: its vocabulary is another one, of "
                f"{len(column):,} ids where the model's has {self.sizes[number]:,}. Encode the log with the vocabulary "
                "of the store that the model was built on: give that as --vocab, without --extend"
            )


def column_names(source: Any) -> list[str]:
    return [*source.dense_names, *source.sparse_names]


def as_names(columns: Sequence[str]) -> list[str]:
    """A string is one name, and not a sequence of letters."""
    return [columns] if isinstance(columns, str) else list(columns)


def positions(wanted: Sequence[str], present: Sequence[str], kind: str) -> Positions:
    """Where each of a model's columns is among the data's. `kind` is "dense" or "sparse"."""
    position_of = {name: position for position, name in enumerate(present)}
    if lacking := [name for name in wanted if name not in position_of]:
        listed = f"column {lacking[0]!r}" if len(lacking) == 1 else f"columns {few(lacking, 40)}"
        raise UsageError(
            f"the model needs the {kind} {listed}, and the data's {kind} columns are {few(list(present), 40) or 'none'}"
            f". Read the log with the model's columns as --{kind}"
        )
    return np.array([position_of[name] for name in wanted], np.int64)


def _token_digests(column: Any, sizes: Sequence[int]) -> list[str]:
    """For each of the rising `sizes`, a digest of that many of the column's first tokens."""
    if column.buckets:
        return [f"{column.buckets} buckets"]
    offsets, text = string_buffers(column.tokens)
    text_hash = hashlib.sha256()
    length_hash = hashlib.sha256()
    digests = []
    start = 0
    for stop in sizes:
        text_hash.update(text[offsets[start] : offsets[stop]].data)
        length_hash.update(np.diff(offsets[start : stop + 1]).astype("<i4").data)
        digests.append(text_hash.hexdigest()[:16] + length_hash.hexdigest()[:16])
        start = stop
    return digests
