"""The files of a log, each with its layout.

Files may be written differently, and hold their columns in any order. Columns are matched by name: every source leaves
here with the same `dense` and `sparse` in the same order, which is the store's. So later steps can go by position.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.alike import LayoutFinder
from ctrlab.logs.detect import NoRowsError
from ctrlab.logs.files import Logs, find_files, real_paths
from ctrlab.logs.files.glances import Glance, glances
from ctrlab.logs.layout import Layout, few
from ctrlab.preparing import first_rows
from ctrlab.store.vocab import Vocab
from ctrlab.util.files import digest


@dataclass(frozen=True)
class Source:
    path: Path
    fingerprint: dict[str, Any]
    layout: Layout
    is_compressed: bool
    group_bytes: tuple[int, ...]  # of each row group, unpacked; empty for text
    group_rows: tuple[int, ...]
    beginning: str | None  # the digest of its `first_rows`, if a glance showed them

    @cached_property
    def content_digest(self) -> str:
        """The same for a copy of the file."""
        return digest(self.fingerprint["bytes"], self.fingerprint["ends_sha256"])

    @cached_property
    def facts(self) -> dict[str, Any]:
        """As the manifest records them."""
        return {"path": str(self.path), **self.fingerprint, "layout": _layout_facts(self.layout)}


@lru_cache
def _layout_facts(layout: Layout) -> dict[str, Any]:
    return asdict(layout)


def find_sources(logs: Logs, layouts: LayoutFinder, base: Vocab | None, threads: int) -> list[Source]:
    """The columns come in the first file's order, except that the sparse ones follow `base` if there is one."""
    sources = _with_rows(find_files(logs), layouts, threads)
    _refuse_repeats(sources)
    first = sources[0]
    checked = {first.layout}
    for source in sources:
        if source.layout not in checked:
            _require_same_columns(source, first)
            checked.add(source.layout)
    sparse = first.layout.sparse
    if base is not None:
        _require_columns_of(base, first)
        sparse = tuple(base)
    in_order = {layout: replace(layout, dense=first.layout.dense, sparse=sparse) for layout in checked}
    if all(layout == reordered for layout, reordered in in_order.items()):
        return sources
    return [replace(source, layout=in_order[source.layout]) for source in sources]


def _with_rows(files: list[Path], layouts: LayoutFinder, threads: int) -> list[Source]:
    sources = []
    for glance in glances(files, threads):
        try:
            sources.append(_source(glance, layouts.layout_of(glance)))
        except NoRowsError:
            if len(files) == 1:  # among several, an empty file is ordinary: Spark writes one for an empty partition
                raise
    if not sources:
        raise DataError(f"none of the {len(files)} files has any rows")
    return sources


def _source(glance: Glance, layout: Layout) -> Source:
    is_normal = glance.path.is_absolute() and ".." not in glance.path.parts
    path = glance.path if is_normal else Path(os.path.abspath(glance.path))
    groups = []
    if not layout.delimiter:
        if glance.footer is None:
            raise DataError(f"{path} is not Parquet, as its layout says")
        groups = [glance.footer.row_group(group) for group in range(glance.footer.num_row_groups)]
        if not groups:
            raise NoRowsError(f"{path} has no rows")
    group_bytes = tuple(max(group.total_byte_size, 1) for group in groups)
    group_rows = tuple(group.num_rows for group in groups)
    rows = first_rows.of_head(glance.head, layout)
    beginning = None if rows is None else digest(rows)
    return Source(path, glance.fingerprint, layout, glance.is_compressed, group_bytes, group_rows, beginning)


def _refuse_repeats(sources: list[Source]) -> None:
    """Later steps know a file by its path, and a split would put the same rows on both of its sides."""
    seen = set()
    for source, real_path in zip(sources, real_paths(source.path for source in sources), strict=True):
        if real_path in seen:
            raise UsageError(f"{source.path} is given twice. Give it once.")
        seen.add(real_path)


def _require_same_columns(source: Source, first: Source) -> None:
    layout = source.layout
    if (layout.label is None) != (first.layout.label is None):
        raise DataError(
            f"{source.path} has {layout.roles()}, but {first.path} has {first.layout.roles()}. "
            "Prepare them apart, the second with --vocab."
        )
    for role in ("dense", "sparse"):
        if difference := _difference(role, getattr(layout, role), getattr(first.layout, role)):
            raise DataError(
                f"{source.path} does not have the columns of {first.path}: it {difference}. "
                "Name the columns that all the files have, with --dense and --sparse."
            )


def _require_columns_of(base: Vocab, source: Source) -> None:
    if difference := _difference("sparse", source.layout.sparse, list(base)):
        raise UsageError(
            f"the vocabulary in {base.path} has the columns {few(list(base), 8)}, but {source.path} {difference}. "
            "Choose the vocabulary's columns with --sparse. The log must have them all, under the same names."
        )


def _difference(role: str, found: Sequence[str], wanted: Sequence[str]) -> str:
    """In words, and empty if the two have the same names in any order."""
    phrases = []
    if lacking := sorted(set(wanted) - set(found), key=wanted.index):
        phrases.append(f"lacks the {role} {few(lacking, 8)}")
    if extra := sorted(set(found) - set(wanted), key=found.index):
        phrases.append(f"also has the {role} {few(extra, 8)}")
    return " and ".join(phrases)
