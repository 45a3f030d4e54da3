"""The settings that decide what a store holds, checked before any work begins.

A store is reused when the digest of its settings is unchanged, so the fields of `Settings` must stay as they are.
Those with a default are left out of the digest while they are empty.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.logs.description import Description
from ctrlab.logs.roles import no_such_column
from ctrlab.preparing.splits import KINDS, RANDOM_KINDS
from ctrlab.store.manifest import column_setting
from ctrlab.store.serving.saved import FROM_ENCODER
from ctrlab.store.vocab import RESERVED, Vocab
from ctrlab.util.checks import whole_number

ON_BAD_ROW = ("error", "skip", "pad")
_LARGEST = 2**63 - 1
_OPTIONAL_COUNTS = {  # the least and the most of each
    "min_count": (1, _LARGEST),
    "segment_rows": (1, _LARGEST),
    "max_size": (RESERVED + 1, _LARGEST),
    "buckets": (1, 1 << 30),
}
_BY_COLUMN = {"min_count": "min_counts", "buckets": "column_buckets"}  # where the columns' own values go


@dataclass
class Settings:
    min_count: Any  # given as a mapping, this and `buckets` keep its "*"
    shares: list[Fraction] | None
    split_by: str
    seed: int
    segment_rows: int | None
    on_bad_row: str
    max_size: int | None
    buckets: Any
    extend: bool
    dates: dict[str, int] = field(default_factory=dict)  # when val and test begin
    min_counts: dict[str, int] = field(default_factory=dict)
    column_buckets: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Checks each setting alone, and makes plain ints of counts such as `1e3`."""
        self.seed = whole_number("seed", self.seed, 0, _LARGEST)
        self.extend = bool(self.extend)
        for name, own_values in _BY_COLUMN.items():
            given = getattr(self, name)
            if isinstance(given, Mapping):
                setattr(self, name, given.get("*"))
                for column in filter(lambda column: column != "*", given):
                    count = whole_number(f"{name} of {column}", given[column], *_OPTIONAL_COUNTS[name])
                    getattr(self, own_values)[str(column)] = count
        for name, (least, most) in _OPTIONAL_COUNTS.items():
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), least, most))
        if self.split_by not in KINDS:
            raise UsageError(f"split_by must be one of {', '.join(KINDS)}, not {self.split_by!r}")
        if self.on_bad_row not in ON_BAD_ROW:
            raise UsageError(f"on_bad_row must be one of {', '.join(ON_BAD_ROW)}, not {self.on_bad_row!r}")

    def counts_tokens(self, base: Vocab | None) -> bool:
        """Whether the run makes or extends a vocabulary, and does not just use `base`."""
        return base is None or self.extend

    def check_together(self, base: Vocab | None) -> None:
        """`base` is the vocabulary that the user gave, if any."""
        drops_tokens = self.min_count not in (None, 1) or self.max_size is not None or bool(self.min_counts)
        other_buckets = base is not None and (
            self.buckets not in (None, base.facts["buckets"]) or _differ(self.column_buckets, base, "buckets")
        )
        if other_buckets or (self.buckets and drops_tokens):
            raise UsageError("buckets replace the vocabulary, so they cannot go with vocab, min_count or max_size")
        for name in self.min_counts.keys() & self.column_buckets.keys():
            raise UsageError(f"buckets replace the vocabulary of {name}, so it cannot have a min_count too")
        if self.dates and self.split_by != "time":
            raise UsageError(f"split_by {self.split_by} cannot go with dates. Give shares as split, such as 8:1:1.")
        if self.extend and (base is None or base.facts["buckets"]):
            raise UsageError("extend needs a vocabulary of tokens to add to: give vocab")
        if self.extend and base is not None and base.facts.get(FROM_ENCODER):
            raise UsageError(
                f"the vocabulary in {base.path} is from a saved encoder, which has no counts of rare tokens to add to. "
                "To extend it, give as vocab the store that the encoder was saved from."
            )
        if base is not None and not self.extend:
            other_min_count = self.min_count not in (None, 1, base.facts["min_count"])
            other_max_size = self.max_size not in (None, base.facts["max_size"])
            if other_min_count or other_max_size or _differ(self.min_counts, base, "min_count"):
                raise UsageError(
                    "min_count and max_size have no effect on an existing vocabulary, unless you extend it"
                )
        no_training_rows = self.shares is not None and self.shares[0] == 0
        if no_training_rows and self.counts_tokens(base) and not self.buckets:
            raise UsageError("a split without training rows leaves nothing to count. Give vocab.")

    def check_columns(self, description: Description) -> None:
        bins = description.sparse_names[len(description.sparse) :]
        with_tokens = [name for name in description.vocabularies if name not in bins]
        shared = {column.name: column.vocab for column in description.lists if column.vocab != column.name}
        for setting, own_values in _BY_COLUMN.items():
            for name in getattr(self, own_values):
                if name in shared:
                    raise UsageError(f"{setting} names {name}, which has the vocabulary of {shared[name]}. Name that.")
                if name not in with_tokens:
                    raise no_such_column(setting, name, with_tokens)
        if self.dates and not description.time:
            raise UsageError(
                "split has dates, which need a time column. Name it as time, or give shares such as 8:1:1."
            )

    def without_effect(self, base: Vocab | None) -> list[str]:
        """A message for each setting that is accepted, and changes nothing."""
        found = []
        split_by = self.split_by if self.shares else None
        if split_by is None and self.split_by != "time":
            found.append("split_by has no effect without split, such as --split 8:1:1")
        if self.seed and split_by not in RANDOM_KINDS:
            found.append("seed has no effect: only a split by segment or by row is random")
        if self.segment_rows and split_by != "segment":
            found.append("segment_rows has no effect: it is for a split by segment")
        if base is None:
            return found
        if not self.extend and self.min_count not in (None, base.facts["min_count"]):
            found.append(f"min_count has no effect: the vocabulary keeps its own, {base.facts['min_count']}")
        largest = max(base.sizes, default=0)
        if self.max_size and self.max_size < largest:
            found.append(f"max_size has no effect on ids that exist, and a column of the vocabulary has {largest:,}")
        return found

    def facts(self) -> dict[str, Any]:
        """As the manifest records them."""
        facts = {name: value for name, value in asdict(self).items() if value != {}}
        return facts | {"shares": [str(share) for share in self.shares or []]}


def _differ(by_column: dict[str, int], base: Vocab, setting: str) -> bool:
    known = (name for name in by_column if name in base)
    return any(column_setting(base.facts, name, setting) != by_column[name] for name in known)
