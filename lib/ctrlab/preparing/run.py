"""`prepare`: the steps in order, and the manifest that results.

A store's *recipe* is a digest of its files' facts, its settings and the vocabulary it started from. A run whose recipe
is that of the store in its folder has nothing to do.
"""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.errors import DataError, DataWarning, Error
from ctrlab.logs.alike import LayoutFinder
from ctrlab.logs.description import Description
from ctrlab.logs.files import LogPath, Logs, check_all_unchanged
from ctrlab.logs.layout import Layout
from ctrlab.logs.roles import ColumnChoice
from ctrlab.logs.streams import spool_tables
from ctrlab.preparing import counted, folder
from ctrlab.preparing.bad_rows import bad_row_error
from ctrlab.preparing.config import configurable
from ctrlab.preparing.cutting import PART_BYTES, Part, cluster_part_bytes, cut_into_parts
from ctrlab.preparing.data_warnings import data_warnings
from ctrlab.preparing.fingerprints import store_fingerprint
from ctrlab.preparing.keeping import write_kept
from ctrlab.preparing.matching import Matching
from ctrlab.preparing.merge import discount_held_out
from ctrlab.preparing.named_splits import follow_file_names
from ctrlab.preparing.parse import TableSizes, parse_part, shared_threads
from ctrlab.preparing.parts import ParsedPart, bad_rows
from ctrlab.preparing.rewrite import Target, create_array_file, rewrite_part, summed
from ctrlab.preparing.role_settings import ListChoice, RoleSettings
from ctrlab.preparing.settings import Settings
from ctrlab.preparing.sources import Source, find_sources
from ctrlab.preparing.spanning import RowsSpanLinesError, check_rows_are_lines, spanning_lines
from ctrlab.preparing.splits import AnySplit, Split, parse_dates, parse_shares
from ctrlab.preparing.tasks import each
from ctrlab.preparing.verifying import verify_if_cheap_or_touched
from ctrlab.preparing.vocabularies import Vocabularies
from ctrlab.store import Store, manifest
from ctrlab.store.checksums import joined
from ctrlab.store.kept import KEPT_FILE
from ctrlab.store.manifest import SPLIT_NAMES, Manifest
from ctrlab.store.records import ITEMS_FILE, ROWS_FILE
from ctrlab.store.vocab import Vocab, as_vocab
from ctrlab.util.checks import whole_number
from ctrlab.util.compiling import announcing_compilation
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.progress import progress, say
from ctrlab.util.threads import thread_count


@configurable
def prepare(
    logs: Logs | Any,
    out: PathLike,
    min_count: int | Mapping[str, int] | None = None,
    vocab: Any = None,
    split: str | Sequence[float] | Mapping[str, Any] | None = None,
    split_by: str = "time",
    seed: int = 0,
    threads: int | None = None,
    *,
    config: PathLike | None = None,
    label: int | ColumnChoice = None,
    positive: str | float | None = None,
    time: str | int | None = None,
    time_format: str | None = None,
    weight: str | int | None = None,
    keep: ColumnChoice = None,
    dense: ColumnChoice = None,
    sparse: ColumnChoice = None,
    lists: ListChoice = None,
    bins: Mapping[str, int | str] | None = None,
    ignore: ColumnChoice = None,
    delimiter: str | None = None,
    header: bool | None = None,
    layout: Layout | None = None,
    on_bad_row: str = "error",
    extend: bool = False,
    max_size: int | None = None,
    buckets: int | Mapping[str, int] | None = None,
    segment_rows: int | None = None,
    part_bytes: int = PART_BYTES,
    client: Any = None,
    quiet: bool = False,
    sync: bool = True,
    force: bool = False,
) -> Store:
    """Turn a click log into a store in `out`, or open the one there if neither the log nor the settings have changed.

    `logs` is files, a frame or a query, as docs/sources.md describes.
    `min_count` is 1 by default, or that of the vocabulary being extended. docs/preparing.md describes each argument.
    """
    if not hasattr(os, "pwrite") or not hasattr(os, "preadv"):
        raise Error("preparing a log needs Linux or macOS. On Windows, run ctrlab under WSL.")
    out = local_path(out).resolve()
    base = None if vocab is None else as_vocab(vocab)
    dates = parse_dates(split) if isinstance(split, Mapping) else {}
    shares = None if split is None or isinstance(split, Mapping) else parse_shares(split)
    settings = Settings(min_count, shares, split_by, seed, segment_rows, on_bad_row, max_size, buckets, extend, dates)
    settings.check_together(base)
    part_bytes = whole_number("part_bytes", part_bytes, 1)
    if client is not None and threads is None:
        threads = 1  # a cluster runs a task on each of its threads already
    threads = thread_count(threads)

    options: dict[str, Any] = dict(
        label=label, dense=dense, sparse=sparse, ignore=ignore, delimiter=delimiter, header=header
    )
    of_layout = (label, dense, sparse, ignore) if layout is None else (None, None, None, None)
    roles = RoleSettings(*of_layout, positive, time, time_format, weight, keep, lists, bins)
    wanted = roles.for_detection(base, [*settings.min_counts, *settings.column_buckets])
    with folder.Claim(out) as claim:
        logs = spool_tables(logs, claim.table_folder, quiet)
        matched = Matching(find_sources(logs, LayoutFinder(layout, options, wanted), threads), roles, wanted, base)
        settings.check_columns(matched.description)
        sources, settings, about_file_names = follow_file_names(matched.sources, settings)
        _warn(matched.warnings)
        _warn(about_file_names)
        _warn(settings.without_effect(base))
        _warn(_reading_options_without_effect(options, layout, settings, sources))
        if base is not None and settings.extend:
            _warn(counted.counted_twice(sources, base))  # now, while an interrupt still leaves the vocabulary as it was

        if client is not None and part_bytes == PART_BYTES:
            part_bytes = cluster_part_bytes(sources)
        run = _Run(sources, matched.description, out, settings, base, part_bytes, threads, client, quiet, sync)
        run.renamed = {own: name for own, name in wanted.names_given.items() if own != name}
        claim.take()
        with announcing_compilation(quiet):
            store = None if force else run.reuse()
            if store is None:
                store = run.build()
    _warn(store.manifest["warnings"])
    return store


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=4)


def _reading_options_without_effect(
    options: dict[str, Any], layout: Layout | None, settings: Settings, sources: list[Source]
) -> list[str]:
    given = [name for name, value in options.items() if value is not None]
    all_parquet = not any(source.layout.delimiter for source in sources)
    found = []
    if layout is not None:
        found = [f"{name} has no effect, since layout is given" for name in given]
    elif all_parquet:
        found = [f"{name} has no effect on Parquet" for name in given if name in ("delimiter", "header")]
    if all_parquet and settings.on_bad_row == "pad":
        found.append("on_bad_row pad has no effect on Parquet, whose rows are never short")
    return found


@dataclass
class _Run:
    sources: list[Source]
    description: Description
    out: Path
    settings: Settings
    base: Vocab | None
    part_bytes: int
    threads: int
    client: Any
    quiet: bool
    sync: bool
    crcs: dict[Path, int] = field(default_factory=dict)  # of the files written so far
    renamed: dict[str, str] = field(default_factory=dict)  # served rows have the header's names, not the store's

    def reuse(self) -> Store | None:
        """The store in the folder, if this run would only write it again and it shows no damage."""
        if not (self.out / manifest.NAME).exists():
            return None
        recipe = self._recipe_facts["recipe"]
        try:
            store = Store(self.out)
            if store.manifest["recipe"] != recipe:
                return None
            verify_if_cheap_or_touched(store, self.threads, self.quiet)
        except DataError:
            self._say(f"{self.out}: the store there is damaged, and will be replaced")
            return None
        if self.sync:
            folder.force_store_to_disk(self.out, store.manifest["data"])
        folder.tidy(self.out, store.manifest["data"])
        return store

    def build(self) -> Store:
        first = self.sources[0]
        others = f" and {len(self.sources) - 1} more" if len(self.sources) > 1 else ""
        self._say(f"{first.path.name}{others}: {self._as_understood(first)}")
        with suppress(RowsSpanLinesError):
            return self._build()
        self._say("quoted fields hold line breaks, so each file is read on one thread")
        self.sources = spanning_lines(self.sources)
        return self._build()

    def _build(self) -> Store:
        work = self.out / folder.WORK
        on_bad_row = self.settings.on_bad_row
        parts = cut_into_parts(self.sources, self.description, self.part_bytes, on_bad_row, work, self._is_counted)
        with folder.workspace(self.out, keep={part.folder for part in parts}) as scratch:
            draft = scratch / "store"
            parsed = self._parse(parts, scratch, draft / "bad_rows.jsonl")
            contents = self._recipe_facts | self._totals(parsed)
            if self.renamed:
                contents["renamed"] = self.renamed

            split, contents["splits"] = self._split(parsed, scratch, draft)
            if split is not None and self.settings.counts_tokens(self.base):
                list(each(partial(discount_held_out, split=split), parsed, self.threads, self.client))

            vocabularies = Vocabularies(self.description, self.settings, self.base, self.threads)
            training_rows = contents["splits"].get("train", contents)["rows"]
            vocabularies.make_bins(parsed, split, training_rows, draft)
            vocabularies.merge(parsed, draft, self.client, self._workers_sync, self.quiet)
            merged = vocabularies.in_order
            for column in merged:
                self.crcs |= column.crcs
            contents |= vocabularies.facts(self.sources)
            if not (self.description.fits_format_1 and vocabularies.fit_format_1):
                contents |= {"version": 2, "items": sum(one.summary.items for one in parsed)}

            row_hash_sum = self._rewrite(parsed, contents, draft, vocabularies.edges)
            if self.description.keep:
                write_kept(parsed, draft / KEPT_FILE)
            contents["fingerprint"] = store_fingerprint(contents, row_hash_sum, split)
            counted_before = [source.path for source in self.sources if self._is_counted(source)]
            contents["warnings"] = data_warnings(contents, parsed, merged, self.base, counted_before, draft / ROWS_FILE)

            check_all_unchanged({source.path: source.fingerprint for source in self.sources})
            folder.commit(self.out, draft, contents, self.crcs, self.sync)
        return Store(self.out)

    def _as_understood(self, source: Source) -> str:
        if not any(source.converter for source in self.sources):
            return str(source.layout)
        return f"{source.layout.dialect()}; {self.description}"

    def _say(self, message: str) -> None:
        say(message, self.quiet)

    @property
    def _workers_sync(self) -> bool:
        """A cluster's workers force their own writes to disk, since this machine cannot reach their caches."""
        return self.sync and self.client is not None

    def _advance(self, bar: Any) -> Any:
        """What a task calls to show its progress. A cluster's tasks cannot reach the bar."""
        return bar.update if self.client is None else None

    @cached_property
    def _recipe_facts(self) -> Manifest:
        sources = [source.facts for source in self.sources]
        settings = self.settings.facts()
        base = None if self.base is None else self.base.facts
        description = self.description.to_json()
        # Where the layouts say it all, the recipe stays the one that stores without a description have.
        further = [description] if any(source.converter for source in self.sources) else []
        recipe = digest(sources, settings, base, *further)
        return {"recipe": recipe, "settings": settings, "sources": sources, "description": description}

    def _is_counted(self, source: Source) -> bool:
        return self.settings.extend and source.content_digest in self._counted_digests

    @cached_property
    def _counted_digests(self) -> set[str]:
        return counted.counted_digests(self.base)

    def _parse(self, parts: list[Part], scratch: Path, bad_rows_file: Path) -> list[ParsedPart]:
        parsed: list[ParsedPart] = []
        rows = 0
        items = 0
        lines_before = {source.path: source.layout.lines_before for source in self.sources}
        at_once, threads = (1, self.threads) if self.client is not None else shared_threads(parts, self.threads)
        with progress("parsing", None, "rows", self.quiet) as bar, open(bad_rows_file, "w") as listed:
            task = partial(parse_part, sizes=TableSizes(), threads=threads, advance=self._advance(bar))
            with closing(each(task, parts, at_once, self.client)) as summaries:
                for part, summary in zip(parts, summaries, strict=True):
                    check_rows_are_lines(part, summary)
                    for span, row in bad_rows(part, summary):
                        source = part.spans[span].source
                        in_file = row._replace(line=lines_before[source.path] + row.line)
                        if summary.fault:
                            raise bad_row_error(self.sources, self.description, source, in_file.line, row.cause)
                        print(json.dumps({"file": str(source.path), **in_file._asdict()}), file=listed)
                    for (source, _, _), lines in zip(part.spans, summary.span_lines, strict=True):
                        lines_before[source.path] += lines
                    part_scratch = scratch / f"part-{len(parsed)}"
                    part_scratch.mkdir()
                    is_counted = self._is_counted(part.spans[0].source)
                    parsed.append(ParsedPart(part, summary, rows, items, is_counted, part_scratch))
                    rows += summary.rows
                    items += summary.items
                    bar.update(max(rows - bar.n, 0))
        if not rows:
            raise _no_rows_error(parsed)
        return parsed

    def _totals(self, parsed: list[ParsedPart]) -> Manifest:
        summaries = [one.summary for one in parsed]
        return {
            "rows": sum(summary.rows for summary in summaries),
            "file_rows": self._file_rows(parsed),
            "clicks": sum(summary.clicks for summary in summaries),
            "skipped": sum(summary.skipped for summary in summaries),
            "padded": sum(summary.padded for summary in summaries),
            "labelled": bool(self.description.labels),
            "dense": self.description.dense,
            "sparse": self.description.sparse_names,
        }

    def _file_rows(self, parsed: list[ParsedPart]) -> list[int]:
        file_rows: Counter[LogPath] = Counter()
        for one in parsed:
            for span, rows in zip(one.part.spans, one.summary.span_rows, strict=True):
                file_rows[span.source.path] += int(rows)
        return [file_rows[source.path] for source in self.sources]

    def _split(self, parsed: list[ParsedPart], scratch: Path, draft: Path) -> tuple[AnySplit | None, Manifest]:
        """Also what the manifest says of each split."""
        settings = self.settings
        file_rows = self._file_rows(parsed)
        if settings.shares is None and not settings.dates:
            return None, {}
        if settings.shares is not None and not (self.description.time and settings.split_by == "time"):
            split = Split.plan(settings.shares, settings.split_by, file_rows, settings.seed, settings.segment_rows)
            return split, split.save(draft)
        from ctrlab.preparing.time_splits import TimeSplit, require_rows, save_times

        times = scratch / "times"
        span = save_times(parsed, times, self.threads)
        if settings.shares is not None:
            by_time = TimeSplit.by_shares(times, sum(file_rows), settings.shares, span)
            return by_time, by_time.save(draft)
        by_time = TimeSplit.at_dates(times, sum(file_rows), settings.dates)
        saved = by_time.save(draft)
        if settings.counts_tokens(self.base):  # a day that is only encoded may well lie within one split
            require_rows(saved, [SPLIT_NAMES[0], *settings.dates], span)
        return by_time, saved

    def _rewrite(self, parsed: list[ParsedPart], contents: Manifest, draft: Path, edges: list[list[float]]) -> int:
        """Returns the sum of the rows' hashes, for the fingerprint."""
        rows = contents["rows"]
        file = draft / ROWS_FILE
        header = create_array_file(file, parsed[0].part.shape.dtype, rows)
        item_header = None
        if self.description.lists:
            item_header = create_array_file(draft / ITEMS_FILE, np.dtype("<i4"), contents["items"])
        results = []
        with progress("writing", rows, "rows", self.quiet) as bar:
            task = partial(
                rewrite_part,
                target=Target(file, header.size, item_header.size if item_header else 0, edges),
                threads=self.threads,
                advance=self._advance(bar),
                sync=self._workers_sync,
                on_cluster=self.client is not None,
            )
            with closing(each(task, parsed, 1, self.client)) as rewritten:
                for one, result in zip(parsed, rewritten, strict=True):
                    results.append(result)
                    bar.update(one.first_row + one.summary.rows - bar.n)
        total = summed(results)
        self.crcs[file] = joined([header, *total.pieces]).crc
        if item_header:
            self.crcs[draft / ITEMS_FILE] = joined([item_header, *total.item_pieces]).crc
        return total.row_hash_sum


def _no_rows_error(parsed: list[ParsedPart]) -> DataError:
    message = f"{parsed[0].part.spans[0].source.path} has no good rows"
    for one in parsed:
        for _, row in bad_rows(one.part, one.summary):
            return DataError(f"{message}. In the first, {row.cause}.")
    return DataError(message)
