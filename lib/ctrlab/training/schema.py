"""The columns that a model was built on, and where a source has them.

A batch has no names: its columns are in its source's order. So a model keeps its columns' names, and looks them up in
each source that it is given. A sparse column or a list fits only if its ids stand for the same tokens.
"""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ctrlab.errors import DataWarning, UsageError
from ctrlab.logs.layout import few
from ctrlab.logs.tokens import string_buffers
from ctrlab.store.vocab import Vocab, as_vocab

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class ListField:
    name: str
    vocab: str  # the column whose ids its items have
    size: int
    digests: list[str]


@dataclass(frozen=True)
class Schema:
    """Checkpoints hold these fields as JSON. Those of format 1 have no lists and no labels."""

    dense: list[str]
    sparse: list[str]
    sizes: list[int]  # the number of ids in each sparse column
    vocabulary: str | None  # the fingerprint of the whole; None, with no digests, in a model pickled by 0.1.0
    digests: list[list[str]]  # of each sparse column's tokens, after each generation of the vocabulary
    lists: tuple[ListField, ...] = ()
    labels: tuple[str, ...] = ()  # without any, the model has one label, which is the first of any source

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
        lists = [name for name in list_names(source) if name in wanted]
        description = getattr(source, "description", None)
        labels = () if description is None or description.fits_format_1 else description.labels
        return cls.from_vocab(dense, sparse, source.vocab, lists, labels)

    @classmethod
    def from_vocab(
        cls, dense: list[str], sparse: list[str], vocab: Vocab, lists: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> Self:
        vocab = as_vocab(vocab)
        stored = vocab.description.vocabularies
        generations = [dict(zip(stored, sizes, strict=True)) for sizes in vocab.facts["generations"]]
        digests = {}
        for name in [*sparse, *lists]:
            digests[name] = _token_digests(vocab[name], [sizes[vocab[name].name] for sizes in generations])
        return cls(
            dense,
            sparse,
            sizes=[len(vocab[name]) for name in sparse],
            vocabulary=vocab.fingerprint,
            digests=[digests[name] for name in sparse],
            lists=tuple(ListField(name, vocab[name].name, len(vocab[name]), digests[name]) for name in lists),
            labels=tuple(labels),
        )

    @property
    def names(self) -> list[str]:
        return [*self.dense, *self.sparse, *self.list_names]

    @property
    def list_names(self) -> list[str]:
        return [field.name for field in self.lists]

    @property
    def fits_format_1(self) -> bool:
        return not self.lists and not self.labels

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.fits_format_1:
            del fields["lists"], fields["labels"]
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        lists = tuple(ListField(**field) for field in fields.get("lists", ()))
        sequences: dict[str, Any] = {"lists": lists, "labels": tuple(fields.get("labels", ()))}
        return cls(**fields | sequences)

    def locate(self, source: Any) -> tuple[Positions, Positions]:
        """Where the source's batches have the dense columns, and the sparse ones."""
        dense = positions(self.dense, self._renumbered(source.dense_names), "dense")
        sparse = positions(self.sparse, source.sparse_names, "sparse")
        positions(self.list_names, list_names(source), "list")
        is_other_vocabulary = source.vocab.fingerprint != self.vocabulary
        if is_other_vocabulary:
            for number, name in enumerate(self.sparse):
                _check_tokens(
                    name, source.vocab[name], self.sizes[number], self.digests[number] if self.digests else []
                )
        for field in self.lists:
            column = source.vocab[field.name]
            if is_other_vocabulary or column.name != field.vocab:
                _check_tokens(field.name, column, field.size, field.digests)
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

    def labels_of(self, label: Any, present: Sequence[str], count: int | None = None) -> Any:
        """From a batch's `label`, whose names are `present`, the model's labels or its first few: [rows, labels].

        Where either side has no names, the labels are taken in their order.
        """
        table = label.reshape(len(label), -1)
        wanted = self.labels[:count]
        if not wanted:
            return table[:, :1]
        if table.shape[1] != len(present):  # a batch of another source, or of one that names nothing
            present = self.labels[: table.shape[1]]
        if lacking := [name for name in wanted if name not in present]:
            raise UsageError(
                f"the data lacks the model's label {few(lacking, 40)}, and has {few(list(present), 40)}. "
                f"Prepare the log with --label {','.join(self.labels)}"
            )
        return table[:, [present.index(name) for name in wanted]]


def _check_tokens(name: str, column: Any, size: int, digests: Sequence[str]) -> None:
    # An earlier generation fits too, since extending a vocabulary keeps its ids.
    fits = _token_digests(column, [len(column)])[0] in digests if digests else len(column) == size
    if not fits:
        raise UsageError(
            f"the column {name!r} does not fit the model: its vocabulary is another one, of "
            f"{len(column):,} ids where the model's has {size:,}. Encode the log with the vocabulary "
            "of the store that the model was built on: give that as --vocab, without --extend"
        )


def column_names(source: Any) -> list[str]:
    return [*source.dense_names, *source.sparse_names, *list_names(source)]


def list_names(source: Any) -> list[str]:
    """A TextLog has none."""
    return list(getattr(source, "list_names", ()))


def label_names(source: Any) -> list[str]:
    """A TextLog does not name its label."""
    return list(getattr(source, "label_names", ()))


def as_names(columns: Sequence[str]) -> list[str]:
    """A string is one name, and not a sequence of letters."""
    return [columns] if isinstance(columns, str) else list(columns)


def positions(wanted: Sequence[str], present: Sequence[str], kind: str) -> Positions:
    """Where each of a model's columns is among the data's. `kind` is "dense", "sparse" or "list"."""
    position_of = {name: position for position, name in enumerate(present)}
    if lacking := [name for name in wanted if name not in position_of]:
        listed = f"column {lacking[0]!r}" if len(lacking) == 1 else f"columns {few(lacking, 40)}"
        raise UsageError(
            f"the model needs the {kind} {listed}, and the data's {kind} columns are {few(list(present), 40) or 'none'}"
            f". Read the log with the model's columns as --{'lists' if kind == 'list' else kind}"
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
