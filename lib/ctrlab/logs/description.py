"""What a whole log's columns mean, by name. A `Layout` says where one file has them, and how it is written.

A store keeps its `Description`, so that a later day and a served row are read as its own rows were.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from ctrlab.logs.layout import few

MAX_LIST = 1 << 16  # items that a row keeps of one list
LOG_SQUARE = "log_square"


@dataclass(frozen=True)
class ListColumn:
    name: str
    sep: str  # between the items, where they come as text
    vocab: str  # the column whose ids the items get, which is this one unless it shares another's
    last: int | None  # how many of its final items a row keeps


@dataclass(frozen=True)
class Description:
    """Manifests hold these fields as JSON."""

    labels: tuple[str, ...]
    dense: tuple[str, ...]  # a vector is here as its elements
    sparse: tuple[str, ...]  # those that are read, so without the bins
    positive: str | None = None
    time: str | None = None
    time_format: str | None = None
    weight: str | None = None
    keep: tuple[str, ...] = ()
    lists: tuple[ListColumn, ...] = ()
    bins: tuple[tuple[str, int | str], ...] = ()  # a dense column, and its number of quantiles or `LOG_SQUARE`
    vectors: tuple[tuple[str, int], ...] = ()  # a column, and its number of elements

    @cached_property
    def sparse_names(self) -> tuple[str, ...]:
        """The columns of `Batch.sparse`."""
        return (*self.sparse, *(bin_name(name) for name, _ in self.bins))

    @cached_property
    def vocabularies(self) -> tuple[str, ...]:
        """The columns that have one, in the order of their files."""
        return (*self.sparse_names, *(column.name for column in self.lists if column.vocab == column.name))

    @property
    def fits_format_1(self) -> bool:
        return len(self.labels) <= 1 and not (self.time or self.weight or self.keep or self.lists or self.bins)

    @cached_property
    def plain(self) -> "Description":
        """Of what a four-field `Batch` holds."""
        return replace(self, labels=self.labels[:1], time=None, time_format=None, weight=None, keep=(), lists=())

    def __str__(self) -> str:
        phrases = [f"label {few(self.labels)}" if self.labels else "no label"]
        if self.positive:
            phrases[0] += f" (a click if {self.positive})"
        phrases += [f"{role} {few([name])}" for role, name in (("time", self.time), ("weight", self.weight)) if name]
        lists = [column.name for column in self.lists]
        counted = {"dense": self.dense, "sparse": self.sparse_names, "with lists": lists, "kept": self.keep}
        phrases += [f"{len(names)} {role} ({few(names)})" for role, names in counted.items() if names]
        return ", ".join(phrases)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        sequences: dict[str, Any] = {name: tuple(fields[name]) for name in ("labels", "dense", "sparse", "keep")}
        sequences["lists"] = tuple(ListColumn(**column) for column in fields["lists"])
        sequences["bins"] = tuple(map(tuple, fields["bins"]))
        sequences["vectors"] = tuple(map(tuple, fields["vectors"]))
        return cls(**fields | sequences)


def bin_name(dense_name: str) -> str:
    return f"{dense_name}_bin"


def element_names(vector: str, length: int) -> list[str]:
    return [f"{vector}_{position}" for position in range(length)]
