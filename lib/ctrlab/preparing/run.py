"""`prepare`: the steps in order, and the manifest that results."""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ctrlab.errors import DataError, DataWarning
from ctrlab.logs.detect import detect_layout
from ctrlab.logs.files import Logs, check_unchanged
from ctrlab.logs.layout import Layout
from ctrlab.logs.roles import ColumnChoice
from ctrlab.preparing import folder
from ctrlab.preparing.cautions import cautions
from ctrlab.preparing.merge import Merged, Rules, merge_column
from ctrlab.preparing.parts import PART_BYTES, Part, cut_points, encode_part, skipped_rows
from ctrlab.preparing.plan import Settings, Source, check_columns, check_whole, find_sources
from ctrlab.preparing.rewrite import Placed, create_rows_file, discount_held_out, rewrite_part
from ctrlab.preparing.splits import Split, parse_shares
from ctrlab.preparing.tasks import each
from ctrlab.store import Store
from ctrlab.store.vocab import Vocab, as_vocab, column_file
from ctrlab.util.files import PathLike, digest
from ctrlab.util.progress import progress
from ctrlab.util.threads import thread_count


def prepare(
    logs: Logs,
    out: PathLike,
    min_count: int | None = None,
    vocab: Any = None,
    split: str | Sequence[float] | None = None,
    split_by: str = "time",
    seed: int = 0,
    threads: int | None = None,
    *,
    label: str | int | None = None,
    dense: ColumnChoice = None,
    sparse: ColumnChoice = None,
    ignore: ColumnChoice = None,
    delimiter: str | None = None,
    header: bool | None = None,
    layout: Layout | None = None,
    on_bad_row: str = "error",
    extend: bool = False,
    max_size: int | None = None,
    buckets: int | None = None,
    segment_rows: int | None = None,
    part_bytes: int = PART_BYTES,
    client: Any = None,
    quiet: bool = False,
) -> Store:
    """Turn a click log into a store in `out`, or open the one there if neither the log nor the settings have changed.

    `min_count` is 1 by default, or that of the vocabulary being extended. docs/preparing.md describes each argument.
    """
    out, base = Path(out).expanduser().resolve(), None if vocab is None else as_vocab(vocab)
    shares = None if split is None else parse_shares(split)
    settings = Settings(min_count, shares, split_by, seed, segment_rows, on_bad_row, max_size, buckets, extend)
    settings.check(base)
    check_whole("part_bytes", part_bytes, 1)
    # A cluster runs a task on each of its threads already.
    threads = 1 if client is not None and threads is None else thread_count(threads)
    sources = find_sources(
        logs, lambda file: layout or detect_layout(file, label, dense, sparse, ignore, delimiter, header)
    )
    if base is not None:
        check_columns(base, sources[0])
    with folder.claimed(out):
        store = _Run(sources, out, settings, base, threads, client, quiet).store(part_bytes)
    for message in store.manifest["warnings"]:
        warnings.warn(message, DataWarning, stacklevel=2)
    return store


@dataclass
class _Run:
    sources: list[Source]
    out: Path
    settings: Settings
    base: Vocab | None
    threads: int
    client: Any
    quiet: bool

    def store(self, part_bytes: int) -> Store:
        sources, settings = [source.facts() for source in self.sources], self.settings.facts()
        recipe = digest(sources, settings, None if self.base is None else self.base.facts)
        with suppress(DataError):
            if (store := Store(self.out)).manifest["recipe"] == recipe:
                folder.tidy(self.out, store.manifest["data"])
                return store

        if not self.quiet:
            more = f" and {len(sources) - 1} more" * (len(sources) > 1)
            print(f"{self.sources[0].path.name}{more}: {self.sources[0].layout}", file=sys.stderr)
        parts = [
            Part(
                source.path, source.fingerprint, source.layout, self.settings.on_bad_row, *span, self.out / folder.WORK
            )
            for source in self.sources
            for span in cut_points(source.path, source.layout, part_bytes)
        ]
        with folder.workspace(self.out, keep={part.folder for part in parts}) as run:
            contents = self._build(self._encode(parts, run), run / "store")
            for source in self.sources:
                check_unchanged(source.path, source.fingerprint)
            folder.commit(
                self.out, run / "store", {"recipe": recipe, **contents, "settings": settings, "sources": sources}
            )
        return Store(self.out)

    def _encode(self, parts: list[Part], run: Path) -> list[Placed]:
        placed: list[Placed] = []
        rows = 0
        lines = {source.path: source.layout.lines_before for source in self.sources}
        with (
            progress("parsing", None, "rows", self.quiet) as bar,
            open(run / "store" / "bad_rows.jsonl", "w") as bad_rows,
        ):
            task = partial(encode_part, threads=self.threads, advance=bar.update if self.client is None else None)
            for part, summary in zip(parts, each(task, parts, 1, self.client), strict=True):
                if summary.fault:
                    line, cause = summary.fault
                    remedy = " Mend it, or leave out such rows with --on-bad-row skip."
                    remedy *= "limit of" not in cause and "--on-bad-row" not in cause
                    unit = "line" if part.layout.delimiter else "row"
                    raise DataError(f"{part.path}, {unit} {lines[part.path] + line}: {cause}.{remedy}")
                for row in skipped_rows(part, summary) if summary.skipped else ():
                    print(
                        json.dumps({"file": str(part.path), **row._asdict(), "line": lines[part.path] + row.line}),
                        file=bad_rows,
                    )
                placed.append(Placed(part, summary, rows, run / f"part-{len(placed)}"))
                placed[-1].scratch.mkdir()
                rows += summary.rows
                lines[part.path] += sum(summary.chunk_lines)
                bar.update(rows - bar.n)
        if not rows:
            first = next((row for p in placed for row in skipped_rows(p.part, p.summary)), None)
            raise DataError(f"{parts[0].path} has no good rows" + (f". In the first, {first.cause}." if first else ""))
        return placed

    def _build(self, placed: list[Placed], draft: Path) -> dict[str, Any]:
        layout, settings, split, splits = self.sources[0].layout, self.settings, None, {}
        file_rows: Counter[Path] = Counter()
        for p in placed:
            file_rows[p.part.path] += p.summary.rows
        rows = sum(file_rows.values())
        if settings.shares:
            split = Split.plan(
                settings.shares, settings.split_by, list(file_rows.values()), int(settings.seed), settings.segment_rows
            )
            splits = split.save(draft)
            if self.base is None or settings.extend:
                list(each(partial(discount_held_out, split=split), placed, self.threads, self.client))
        merged, vocab = self._merge(placed, draft)

        totals = {name: sum(getattr(p.summary, name) for p in placed) for name in ("clicks", "skipped", "padded")}
        columns = {"labelled": layout.label is not None, "dense": layout.dense, "sparse": layout.sparse}
        contents = {"rows": rows, **totals, **columns, "splits": splits, "vocab": vocab}
        checksum = self._write_rows(placed, rows, draft / "rows.npy")
        return contents | {
            "fingerprint": digest(rows, columns, checksum, vocab["fingerprint"], split and asdict(split)),
            "warnings": cautions(contents, merged, self.base is not None, self._counted_before()),
        }

    def _write_rows(self, placed: list[Placed], rows: int, file: Path) -> int:
        """Returns a checksum of the rows, which depends on nothing else."""
        header, checksum = create_rows_file(file, self.sources[0].layout, rows), 0
        with progress("writing", rows, "rows", self.quiet) as bar:
            advance = bar.update if self.client is None else None
            task = partial(rewrite_part, file=file, header=header, threads=self.threads, advance=advance)
            for p, part_checksum in zip(placed, each(task, placed, 1, self.client), strict=True):
                checksum += part_checksum
                bar.update(p.first_row + p.summary.rows - bar.n)
        return checksum % 2**64

    def _counted_before(self) -> list[Path]:
        counted = self.base.facts["counted"] if self.base is not None and self.settings.extend else []
        return [source.path for source in self.sources if source.contents in counted]

    def _merge(self, placed: list[Placed], draft: Path) -> tuple[list[Merged], dict[str, Any]]:
        settings, names = self.settings, self.sources[0].layout.sparse
        fresh: dict[str, Any] = {
            "min_count": 1,
            "max_size": None,
            "buckets": settings.buckets,
            "generations": [],
            "counted": [],
        }
        before = fresh if self.base is None else self.base.facts
        min_count, max_size = settings.min_count or before["min_count"], settings.max_size or before["max_size"]
        base = None if self.base is None else self.base.folder
        rules = Rules(min_count, max_size, before["buckets"], base, settings.extend, self._counted_before())

        sizes = [sum(column_file(p.part.folder, c).stat().st_size for p in placed) for c in range(len(names))]
        largest_first = sorted(range(len(names)), key=lambda column: -sizes[column])
        task, results = partial(merge_column, parts=placed, rules=rules, folder=draft), {}
        with progress("vocabularies", len(names), "columns", self.quiet) as bar:
            for column, result in zip(largest_first, each(task, largest_first, self.threads, self.client), strict=True):
                results[column] = result
                bar.update()
        merged = [results[column] for column in range(len(names))]
        if self.base is not None and not settings.extend:
            return merged, before
        generations = [*before["generations"], [column.size for column in merged]]
        return merged, {
            "fingerprint": digest(names, [column.fingerprint for column in merged]),
            "min_count": int(min_count),
            "max_size": max_size and int(max_size),
            "buckets": settings.buckets and int(settings.buckets),
            "generations": generations,
            "counted": sorted({*before["counted"], *(source.contents for source in self.sources)}),
        }
