"""A run's vocabularies: the rules for each column, the `merge` step over all of them, and what the manifest says."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ctrlab.logs.description import Description
from ctrlab.preparing import bins, counted
from ctrlab.preparing.fingerprints import vocab_fingerprint
from ctrlab.preparing.merge import Base, Merged, Rules, as_written, merge_column
from ctrlab.preparing.parts import ParsedPart
from ctrlab.preparing.settings import Settings
from ctrlab.preparing.sources import Source
from ctrlab.preparing.splits import AnySplit
from ctrlab.preparing.tasks import each
from ctrlab.store.manifest import Manifest, column_setting
from ctrlab.store.vocab import Vocab
from ctrlab.util.progress import progress


@dataclass
class Vocabularies:
    description: Description
    settings: Settings
    base: Vocab | None
    threads: int
    merged: dict[int, Merged] = field(default_factory=dict)  # by position

    def __post_init__(self) -> None:
        settings = self.settings
        known = {} if self.base is None else self.base.facts
        self._rules: dict[str, Any] = {
            "min_count": settings.min_count or known.get("min_count", 1),
            "max_size": settings.max_size or known.get("max_size"),
            "buckets": settings.buckets or known.get("buckets"),
        }
        for name, own in known.get("by_column", {}).items():
            self._set(name, **own)
        if settings.counts_tokens(self.base):
            for name, min_count in settings.min_counts.items():
                self._set(name, min_count=min_count)
            for name, buckets in settings.column_buckets.items():
                self._set(name, buckets=buckets)

    def _set(self, column: str, **rules: Any) -> None:
        self._rules.setdefault("by_column", {}).setdefault(column, {}).update(rules)

    @property
    def _bin_columns(self) -> range:
        return range(len(self.description.sparse), len(self.description.sparse_names))

    @property
    def edges(self) -> list[list[float]]:
        """Of each binned column."""
        return [column_setting(self._rules, self.description.vocabularies[at], "edges") for at in self._bin_columns]

    @property
    def fit_format_1(self) -> bool:
        """Which hashes all columns alike, or none."""
        return all(own.keys() == {"min_count"} for own in self._rules.get("by_column", {}).values())

    def make_bins(self, parsed: list[ParsedPart], split: AnySplit | None, training_rows: int, draft: Path) -> None:
        """A vocabulary that is only used has its bins copied, as its other columns are."""
        if not self.description.bins or not self.settings.counts_tokens(self.base):
            return
        names = self.description.vocabularies
        if self.base is None:
            fitted = bins.fit_edges(parsed, split, training_rows, self.threads)
            for column, edges in zip(self._bin_columns, fitted, strict=True):
                self._set(names[column], edges=edges, buckets=None)
        counts = bins.count_bins([one for one in parsed if not one.is_counted], split, self.edges, self.threads)
        for column, edges, its_counts in zip(self._bin_columns, self.edges, counts, strict=True):
            earlier = 0 if self.base is None else self.base[names[column]].counts
            bins.write_bins(draft, column, edges, its_counts + earlier)
            self.merged[column] = as_written(column, draft, sync=False)

    def merge(self, parsed: list[ParsedPart], draft: Path, client: Any, sync: bool, quiet: bool) -> None:
        def tokens_in(column: int) -> int:
            return sum(one.summary.distinct[column] for one in parsed)

        names = self.description.vocabularies
        columns = [column for column in range(len(names)) if column not in self.merged]
        largest_first = sorted(columns, key=tokens_in, reverse=True)  # so that the threads finish together
        rules = [self._rules_of(name) for name in names]
        task = partial(merge_column, parts=parsed, all_rules=rules, folder=draft, sync=sync)
        with (
            progress("vocabularies", len(columns), "columns", quiet) as bar,
            closing(each(task, largest_first, self.threads, client)) as results,
        ):
            for column, result in zip(largest_first, results, strict=True):
                self.merged[column] = result
                bar.update()

    def _rules_of(self, column: str) -> Rules:
        base = None
        if self.base is not None:
            base = Base(self.base.folder, self.base.manifest.get("crc32", {}), self.base.is_encoder)
        own = (column_setting(self._rules, column, name) for name in ("min_count", "max_size", "buckets"))
        min_count, max_size, buckets = own
        return Rules(min_count, max_size, buckets, base, self.settings.extend)

    @property
    def in_order(self) -> list[Merged]:
        return [merged for _, merged in sorted(self.merged.items())]

    def facts(self, sources: list[Source]) -> Manifest:
        """`beginnings` stands beside `vocab` and not in it, since `vocab` feeds the recipe of stores that use it."""
        base = self.base
        if base is not None and not self.settings.extend:
            return {"vocab": base.facts, "beginnings": counted.known_beginnings(base)}
        earlier_generations = [] if base is None else base.facts["generations"]
        counted_earlier = [] if base is None else base.facts["counted"]
        counted_now = [source.content_digest for source in sources]
        fingerprints = [column.fingerprint for column in self.in_order]
        vocab = {
            "fingerprint": vocab_fingerprint(self.description.vocabularies, fingerprints),
            **self._rules,
            "generations": [*earlier_generations, [column.size for column in self.in_order]],
            "counted": sorted({*counted_earlier, *counted_now}),
        }
        return {"vocab": vocab, "beginnings": counted.beginnings(sources, base, self.threads)}
