"""Scoring a whole log into a Parquet file.

The log is prepared with the run's encoder into a temporary store beside that file. So it is read just as the training
rows were, from whatever `prepare` reads, and memory does not grow with it.
"""

import itertools
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ctrlab.errors import DataWarning, UsageError
from ctrlab.logs.files import Logs
from ctrlab.logs.layout import Layout
from ctrlab.logs.roles import ColumnChoice
from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.store.vocab import Vocab
from ctrlab.util.files import PathLike, local_path, locked, remove_drafts, replacing
from ctrlab.util.progress import progress
from ctrlab.widedeep.learning import in_order, probabilities_of, require_finite
from ctrlab.widedeep.model import WideDeep
from ctrlab.widedeep.saved import load_with_encoder

_BATCHES_A_ROW_GROUP = 32
_SKIPPED = b"ctrlab.skipped"  # in the file's metadata: how many bad rows have no score. It also marks the file as ours


class Scored(NamedTuple):
    path: Path
    rows: int
    skipped: int


def predict_log(
    run: PathLike,
    logs: Logs | Any,
    out: PathLike,
    store: Store | PathLike | None = None,
    *,
    keep: ColumnChoice = None,
    ignore: ColumnChoice = None,
    delimiter: str | None = None,
    header: bool | None = None,
    layout: Layout | None = None,
    on_bad_row: str = "error",
    threads: int | None = None,
    quiet: bool = False,
) -> Scored:
    """Write `score`, or `score_<label>` for each of several, after the kept columns and in the log's order.

    `store` is for a run that was saved without its encoder. The other arguments are those of `prepare`.
    """
    out = local_path(out)
    _require_place(out)
    model, encoder = load_with_encoder(run, store)
    reading: dict[str, Any] = dict(keep=keep, ignore=ignore, delimiter=delimiter, header=header, layout=layout)
    reading |= dict(on_bad_row=on_bad_row, threads=threads, quiet=quiet)
    with _workspace(out) as work:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "skipped ", DataWarning)  # it names a file that will be gone
            rows = prepare(logs, work / "store", vocab=_for_scoring(encoder.vocab), sync=False, **reading)
        model.fields = model.fields.on(rows)
        with replacing(out, sync=True) as draft:
            _write_scores(model, rows, draft, quiet)
            _list_skipped(rows, out)
        return Scored(out, len(rows), rows.manifest["skipped"])


def _require_place(out: Path) -> None:
    if out.is_dir() or out.suffix.lower() != ".parquet":
        raise UsageError(f"scores are written as one Parquet file, and {out} is none. Give --out scores.parquet.")
    if not out.exists() or not out.stat().st_size:
        return
    with suppress(pa.ArrowException, OSError):
        if _SKIPPED in (pq.read_schema(out).metadata or {}):
            return
    raise UsageError(f"{out} exists, and is not a file of scores. Choose another --out, or move that file away.")


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """Its name is fixed, so that the next run clears away what a killed one left."""
    work = out.with_name(f".{out.name}.work")
    with locked(work / "lock", UsageError(f"another process is writing {out}: wait for it, or choose another --out")):
        try:
            remove_drafts(out)
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _for_scoring(vocab: Vocab) -> Vocab:
    """Without the roles that no score depends on, so that a log may lack those columns, or leave them empty."""
    description = replace(vocab.description, time=None, time_format=None, weight=None)
    # Columns without names shift in a log that lacks the labels, and are then matched by knowing where those were.
    if not all(map(str.isdecimal, vocab.log_columns)):
        description = replace(description, labels=(), positive=None)
    return vocab.described_as(description)


def _score_names(model: WideDeep, kept: tuple[str, ...]) -> list[str]:
    labels = model.fields.schema.labels
    names = [f"score_{label}" for label in labels] if len(labels) > 1 else ["score"]
    for name in names:
        if name in kept:
            raise UsageError(f"the kept column {name} has the name of a score. Name the others with --keep.")
    return names


def _write_scores(model: WideDeep, rows: Store, file: Path, quiet: bool) -> None:
    names = _score_names(model, rows.description.keep)
    kept_fields = list(_kept(rows, 0, 0).schema)
    metadata = {_SKIPPED: str(rows.manifest["skipped"])}
    schema = pa.schema([*kept_fields, *(pa.field(name, pa.float32()) for name in names)], metadata)
    batches = iter(in_order(rows))
    start = 0
    with pq.ParquetWriter(file, schema) as writer, progress("scoring", len(rows), "rows", quiet) as bar:
        while start < len(rows):
            group = itertools.islice(batches, _BATCHES_A_ROW_GROUP)
            probabilities = torch.cat([probabilities_of(model, batch) for batch in group])
            require_finite(probabilities)
            stop = start + len(probabilities)
            writer.write_table(pa.table([*_kept(rows, start, stop).columns, *probabilities.T.numpy()], schema=schema))
            bar.update(stop - start)
            start = stop


def _kept(rows: Store, start: int, stop: int) -> pa.Table:
    return rows._records.kept(np.arange(start, stop)) if rows.description.keep else pa.table({})


def _list_skipped(rows: Store, out: Path) -> None:
    listed = out.with_suffix(".bad_rows.jsonl")
    skipped = rows.manifest["skipped"]
    if not skipped:
        listed.unlink(missing_ok=True)  # it would be of the scores that these replace
        return
    with replacing(listed) as draft:
        shutil.copyfile(rows.file.with_name("bad_rows.jsonl"), draft)
    what = "1 bad row has" if skipped == 1 else f"{skipped:,} bad rows have"
    remedy = "Match them by the kept columns" if rows.description.keep else "To match them by an id, give it as --keep"
    message = f"{what} no score, so the scores do not line up with the log's rows. {remedy}. See {listed}"
    warnings.warn(message, DataWarning, stacklevel=3)
