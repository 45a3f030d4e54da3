"""The files of a log, each with its layout.

Files may be written differently, and hold their columns in any order. Once `matching` has been over them, each
source gives the store's columns in the store's order, so later steps can go by position.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, UsageError
from ctrlab.logs import multiline
from ctrlab.logs.alike import LayoutFinder
from ctrlab.logs.detect import NoRowsError
from ctrlab.logs.files import LogPath, Logs, find_logs, real_paths
from ctrlab.logs.files.glances import Glance, glances
from ctrlab.logs.layout import Layout
from ctrlab.preparing import first_rows
from ctrlab.preparing.converting import Converter
from ctrlab.util.files import digest


@dataclass(frozen=True)
class Source:
    path: LogPath
    fingerprint: dict[str, Any]
    layout: Layout
    is_compressed: bool
    group_bytes: tuple[int, ...]  # of each row group, unpacked; empty for text
    group_rows: tuple[int, ...]
    beginning: str | None  # the digest of its `first_rows`, if a glance showed them
    list_columns: tuple[str, ...] = ()  # those that Parquet holds as lists
    converter: Converter | None = None  # None if a parser gives the store's columns by itself
    spans_lines: bool = False  # whether quoted fields may hold line breaks

    def whole_rows(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        if not self.layout.quoted:
            return iter(lines)
        return multiline.whole_rows(lines, self.converter.parsed_layout if self.converter else self.layout)

    @cached_property
    def content_digest(self) -> str:
        """The same for a copy of the file."""
        return digest(self.fingerprint["bytes"], self.fingerprint["ends_sha256"])

    @cached_property
    def facts(self) -> dict[str, Any]:
        """As the manifest records them."""
        facts = {"path": str(self.path), **self.fingerprint, "layout": _layout_facts(self.layout)}
        if self.converter and self.converter.folder_values:
            facts["folders"] = dict(self.converter.folder_values)
        return facts


@lru_cache
def _layout_facts(layout: Layout) -> dict[str, Any]:
    return asdict(layout)


def find_sources(logs: Logs, layouts: LayoutFinder, threads: int) -> list[Source]:
    sources = _with_rows(find_logs(logs), layouts, threads)
    _refuse_repeats(sources)
    return sources


def _with_rows(files: list[LogPath], layouts: LayoutFinder, threads: int) -> list[Source]:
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
    path = glance.path
    if isinstance(path, Path) and (not path.is_absolute() or ".." in path.parts):
        path = Path(os.path.abspath(path))
    groups = []
    lists: tuple[str, ...] = ()
    if not layout.delimiter:
        if glance.footer is None:
            raise DataError(f"{path} is not Parquet, as its layout says")
        groups = [glance.footer.row_group(group) for group in range(glance.footer.num_row_groups)]
        if not groups:
            raise NoRowsError(f"{path} has no rows")
        if layout.dense:
            lists = _list_columns(glance.footer, layout)
    group_bytes = tuple(max(group.total_byte_size, 1) for group in groups)
    group_rows = tuple(group.num_rows for group in groups)
    rows = first_rows.of_head(glance.head, layout)
    beginning = None if rows is None else digest(rows)
    return Source(path, glance.fingerprint, layout, glance.is_compressed, group_bytes, group_rows, beginning, lists)


def _list_columns(footer: Any, layout: Layout) -> tuple[str, ...]:
    if "(List)" not in str(footer.schema):  # which spares converting the schemas of many files
        return ()
    fields = zip(layout.columns, footer.schema.to_arrow_schema().types, strict=False)
    return tuple(name for name, kind in fields if hasattr(kind, "value_field"))


def _refuse_repeats(sources: list[Source]) -> None:
    """Later steps know a file by its path, and a split would put the same rows on both of its sides."""
    seen = set()
    for source, real_path in zip(sources, real_paths(source.path for source in sources), strict=True):
        if real_path in seen:
            raise UsageError(f"{source.path} is given twice. Give it once.")
        seen.add(real_path)
