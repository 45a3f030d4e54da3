"""What a run of `prepare` is to do, checked before any work begins."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from fractions import Fraction
from numbers import Integral
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.detect import NoRowsError
from ctrlab.logs.files import Logs, find_files, fingerprint
from ctrlab.logs.layout import Layout, few
from ctrlab.preparing.splits import KINDS
from ctrlab.store.vocab import RESERVED, Vocab
from ctrlab.util.files import digest

ON_BAD_ROW = ("error", "skip", "pad")


@dataclass(frozen=True)
class Source:
    path: Path
    fingerprint: dict[str, Any]
    layout: Layout

    @property
    def contents(self) -> str:
        """The same for a copy of the file."""
        return digest(self.fingerprint["bytes"], self.fingerprint["ends_sha256"])

    def facts(self) -> dict[str, Any]:
        return {"path": str(self.path), **self.fingerprint, "layout": asdict(self.layout)}


def find_sources(logs: Logs, layout_of: Callable[[Path], Layout]) -> list[Source]:
    """Files may be written differently, but must have the same columns."""
    sources, files = [], find_files(logs)
    for file in files:
        with suppress(*[NoRowsError] * (len(files) > 1)):
            sources.append(Source(Path(os.path.abspath(file)), fingerprint(file), layout_of(file)))
    if not sources:
        raise DataError(f"none of the {len(files)} files has any rows")
    first, seen = sources[0], set()
    for source in sources:
        a, b = first.layout, source.layout
        if (a.label is None, a.dense, a.sparse) != (b.label is None, b.dense, b.sparse):
            raise DataError(
                f"{source.path} has {b.roles()}, but {first.path} has {a.roles()}. "
                "Prepare them apart, the second with --vocab."
            )
        if source.path.resolve() in seen:
            raise UsageError(f"{source.path} is given twice")
        seen.add(source.path.resolve())
    return sources


def check_whole(name: str, value: object, least: int, most: int = 2**63 - 1) -> None:
    if value is not None and (not isinstance(value, Integral) or not least <= int(value) <= most):
        limit = f"from {least} to {most:,}" if most < 2**62 else f"of {least} or more"
        raise UsageError(f"{name} must be a whole number {limit}, not {value!r}")


@dataclass(frozen=True)
class Settings:
    min_count: int | None
    shares: list[Fraction] | None
    split_by: str
    seed: int
    segment_rows: int | None
    on_bad_row: str
    max_size: int | None
    buckets: int | None
    extend: bool

    def check(self, base: Vocab | None) -> None:
        check_whole("min_count", self.min_count, 1)
        check_whole("seed", "None" if self.seed is None else self.seed, 0)
        check_whole("segment_rows", self.segment_rows, 1)
        check_whole("max_size", self.max_size, RESERVED + 1)
        check_whole("buckets", self.buckets, 1, 1 << 30)
        for name, value, choices in (("split_by", self.split_by, KINDS), ("on_bad_row", self.on_bad_row, ON_BAD_ROW)):
            if value not in choices:
                raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        limits_tokens = (self.min_count or 1) > 1 or self.max_size
        if self.buckets and (base is not None or limits_tokens):
            raise UsageError("buckets replace the vocabulary, so they cannot go with vocab, min_count or max_size")
        if self.extend and (base is None or base.facts["buckets"]):
            raise UsageError("extend needs a vocabulary of tokens to add to: give vocab")
        if (
            base is not None
            and not self.extend
            and (self.max_size or self.min_count not in (None, 1, base.facts["min_count"]))
        ):
            raise UsageError("min_count and max_size have no effect on an existing vocabulary, unless you extend it")
        if self.shares and not self.shares[0] and (base is None or self.extend) and not self.buckets:
            raise UsageError("a split without training rows leaves nothing to count. Give vocab.")

    def facts(self) -> dict[str, Any]:
        plain = {
            name: int(v) if isinstance(v, Integral) and name != "extend" else v for name, v in asdict(self).items()
        }
        return plain | {"shares": [str(share) for share in self.shares or []]}


def check_columns(base: Vocab, source: Source) -> None:
    if list(base) != list(source.layout.sparse):
        raise UsageError(
            f"the vocabulary in {base.path} has the columns {few(list(base), 8)}, "
            f"but {source.path} has {few(source.layout.sparse, 8)}. Choose the same ones, in order, with --sparse."
        )
