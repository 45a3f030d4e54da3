"""The first step: parse one part of a log, `by_rows` or `by_columns`, and save it with provisional ids."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctrlab.logs.files import check_all_unchanged
from ctrlab.logs.tokens import TokenTable
from ctrlab.preparing import by_columns
from ctrlab.preparing.by_rows import ByRows
from ctrlab.preparing.cutting import Part
from ctrlab.preparing.drafts import Draft, new_draft
from ctrlab.preparing.parts import Summary
from ctrlab.store.checksums import folder_crcs
from ctrlab.util.files import digest


class TableSizes:
    """Starts a part's tables at the size that the last part's reached, which spares growing them step by step."""

    def __init__(self) -> None:
        self._last: tuple[int, list[int]] | None = None  # the part's bytes, and its distinct tokens

    def note(self, part: Part, summary: Summary) -> None:
        self._last = part.size, summary.distinct

    def tables_for(self, part: Part) -> list[TokenTable]:
        tables = [TokenTable() for _ in part.description.vocabularies]
        if self._last:
            size, distinct = self._last
            for table, tokens in zip(tables, distinct, strict=True):
                table.reserve(tokens * min(part.size, size) // max(size, 1))
        return tables


def shared_threads(parts: list[Part], threads: int) -> tuple[int, int]:
    """How many parts to parse at once, and the threads of each.

    One at a time takes the least memory. But a compressed file keeps only two threads busy: one unpacks, one parses.
    """
    if any(span.stop is not None for part in parts for span in part.spans):
        return 1, threads
    busy = 2 * max(len(part.spans) for part in parts)
    at_once = min(max(threads // busy, 1), len(parts))
    return at_once, threads // at_once


def parse_part(part: Part, sizes: TableSizes, threads: int, advance: Callable[[int], object] | None = None) -> Summary:
    """A bad row comes back as the summary's `fault`, since only the caller knows how many lines precede the part."""
    if _is_saved_whole(part.folder):
        return _saved_summary(part.folder)
    shutil.rmtree(part.folder, ignore_errors=True)
    if by_columns.suits(part):
        # Only a reader of whole rows can list or leave out a bad one.
        with suppress(by_columns.HasBadRowError), new_draft(part.work) as draft:
            return _keep(part, draft, by_columns.ByColumns(part, draft, advance).run(threads))
    with new_draft(part.work) as draft:
        summary = _keep(part, draft, ByRows(part, draft, sizes.tables_for(part), advance).run(threads))
    if not summary.fault:
        sizes.note(part, summary)
    return summary


def _keep(part: Part, draft: Draft, summary: Summary) -> Summary:
    """Make the draft the part's folder, unless it has a fault."""
    check_all_unchanged({source.path: source.fingerprint for source, _, _ in part.spans})
    if summary.fault:
        return summary
    facts = vars(summary)
    saved = {"summary": facts, "digest": _digest(draft.folder, facts, draft.crcs)}
    (draft.folder / "part.json").write_text(json.dumps(saved))
    if not part.folder.exists():  # a worker that was given up for dead may have finished after all
        draft.folder.rename(part.folder)
    return _saved_summary(part.folder)


def _saved_summary(folder: Path) -> Summary:
    return Summary(**json.loads((folder / "part.json").read_text())["summary"])


def _is_saved_whole(folder: Path) -> bool:
    """Parts are not forced to disk, so after a power cut a file may have its size and not its bytes."""
    try:
        saved = json.loads((folder / "part.json").read_text())
        return saved["digest"] == _digest(folder, saved["summary"], {})
    except (OSError, ValueError, KeyError):
        return False


def _digest(folder: Path, summary: dict[str, Any], known_crcs: dict[Path, int]) -> str:
    crcs = folder_crcs(folder, known_crcs)
    crcs.pop("part.json", None)  # it holds this digest
    return digest(summary, crcs)
