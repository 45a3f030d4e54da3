"""A prepared log: one packed record a row in a memory-mapped `.npy`, so a random row costs one trip to memory.

A `Store` is a log and a `View` of it. The log is one folder's `Records`, or several stores `Joined`. Opening a store
maps every file it will need, so it stays readable when a later `prepare` replaces the folder's contents. No row number
reaches the compiled loop unchecked, even one from the store's own files.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.description import Description
from ctrlab.shuffle import RowNumbers
from ctrlab.store import views
from ctrlab.store.batch import row_numbers
from ctrlab.store.joined import Joined
from ctrlab.store.manifest import Manifest, damaged, open_current
from ctrlab.store.preview import preview
from ctrlab.store.records import ROWS_FILE, Records, mapped, record_dtype
from ctrlab.store.views import Mask, Rows, View
from ctrlab.store.vocab import Vocab
from ctrlab.util.checks import share, whole_number
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.showing import Shown, Summary

if TYPE_CHECKING:
    import pandas as pd

    from ctrlab.store.serving.encoder import Encoder

__all__ = ["ROWS_FILE", "Store", "concat", "mapped", "record_dtype"]  # most were released from here

_WIDEST_SPACING = 64  # rows of the log for each of a view's, beyond which reading ahead would fetch mostly others


class Store(Shown):
    """The rows in a folder that `prepare` wrote, or a view of them. A view copies no rows, and keeps their order."""

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path).absolute()
        open_current(self.path, self._open)

    def _open(self, manifest: Manifest) -> None:
        self._hold(Records(self.path / manifest["data"], manifest), manifest, Vocab(self.path, manifest))

    def _hold(self, records: Records | Joined, manifest: Manifest, vocab: Vocab) -> None:
        self._records = records
        self.manifest = manifest
        self.vocab = vocab
        self.file = vocab.folder / ROWS_FILE
        self.labelled: bool = manifest["labelled"]
        self.dense_names: list[str] = manifest["dense"]
        self.sparse_names: list[str] = manifest["sparse"]
        self._show(View())

    def _show(self, view: View) -> None:
        self._view = view
        self._split_name = view.split
        self.fingerprint = view.fingerprint(self.manifest["fingerprint"])
        whole: Description = self._records.description
        self.description: Description = whole.plain if view.is_plain else whole
        self.label_names = list(self.description.labels)
        self.list_names = [column.name for column in self.description.lists]
        self._rows: Rows = range(len(self._records))
        if view.rows is not None:
            self._rows = view.rows
        elif view.split:
            assert isinstance(self._records, Records)
            self._rows = self._records.splits[view.split]

    def _with(self, view: View) -> "Store":
        other = object.__new__(Store)  # copy.copy would go through `__reduce__`, and open the files again
        vars(other).update(vars(self))
        other._show(view)
        return other

    def _narrowed(self, step: str, rows: Rows, **changes: Any) -> "Store":
        steps = (*self._view.steps, step)
        return self._with(replace(self._view, rows=rows, rows_digest=views.digest_of(rows), steps=steps, **changes))

    def _blocks(self) -> Iterator[slice]:
        for start in range(0, len(self), views.BLOCK_ROWS):
            yield slice(start, start + views.BLOCK_ROWS)

    def _rows_that(self, pass_test: Callable[[RowNumbers], Mask]) -> Rows:
        """The test is given row numbers of the whole log."""
        return views.collect(rows[pass_test(rows)] for rows in map(self._numbers, self._blocks()))

    @property
    def splits(self) -> list[str]:
        """Those of the whole store, also for a view of it."""
        return list(self._records.splits)

    def split(self, name: str) -> "Store":
        """Those of its rows that are in `train`, `val` or `test`."""
        if self._split_name not in (None, name):
            raise UsageError(
                f"this is the {self._split_name} split of {self.path}, and none of its rows is in {name!r}. "
                "Take each split from the whole store."
            )
        if name not in self.splits:
            remedy = f"it has {', '.join(self.splits)}" if self.splits else "prepare it with --split 8:1:1"
            lacking = next((store for store in self._stored if not store.splits), self)
            raise UsageError(f"{lacking.path} has no split {name!r}: {remedy}")
        if self._split_name:
            return self
        if self._view.rows is None and isinstance(self._records, Records):
            return self._with(replace(self._view, split=name, steps=(*self._view.steps, name)))
        return self._narrowed(name, self._rows_that(lambda rows: self._records.in_split(name, rows)), split=name)

    def between(self, start: object = None, end: object = None) -> "Store":
        """The rows from `start` up to `end`, which is left out. A time without an offset is in UTC; None is open."""
        from ctrlab.logs.times import moment  # it brings in Arrow's compute functions, which take time to import

        if not self._records.description.time:
            raise UsageError(f"{self.path} has no time to choose rows by. Prepare the log with time=NAME.")
        first = np.iinfo(np.int64).min if start is None else moment("start", start)
        stop = np.iinfo(np.int64).max if end is None else moment("end", end)
        if first > stop:
            raise UsageError(f"the start, {start}, is after the end, {end}. Give the earlier time first.")

        def are_within(rows: RowNumbers) -> Mask:
            times = self._records.field("time", rows)
            return (first <= times) & (times < stop)

        return self._narrowed(f"between({start}, {end})", self._rows_that(are_within))

    def where(self, mask: ArrayLike) -> "Store":
        """`mask` has a boolean for each row of this store or view, in its order."""
        chosen = views.as_mask(mask, len(self))
        named = views.rows_named_by(mask)
        if named is not None and not self._has_rows(named):
            raise UsageError(
                "the mask's index has other rows than this store, or another order. Make it from this store's "
                "to_pandas(), with .sort_index() if it was sorted, or pass mask.to_numpy() to choose by position."
            )
        return self._narrowed("where", views.collect(self._numbers(block)[chosen[block]] for block in self._blocks()))

    def _has_rows(self, numbers: RowNumbers) -> bool:
        return all(np.array_equal(numbers[block], self._numbers(block)) for block in self._blocks())

    def sample(self, rows: int, seed: int = 0) -> "Store":
        """That many rows, each as likely as any other. A larger sample of the same seed holds a smaller one."""
        count = whole_number("rows", rows, 0)
        if count > len(self):
            raise UsageError(f"a sample of {count:,} rows cannot be taken from {len(self):,}. Ask for at most those.")
        positions = views.sampled(count, len(self), whole_number("seed", seed))
        return self._narrowed(f"sample({count})", views.compact(self._in_whole_log(positions)))

    def downsample(self, negatives: float, seed: int = 0) -> "Store":
        """Every click and that share of the other rows, whose weights are divided by it to make up for the rest."""
        if not self.labelled:
            raise UsageError(f"{self.path} has no label, so it has no negatives. Use sample, or prepare it with one.")
        kept = share("negatives", negatives)
        seed = whole_number("seed", seed, -(2**63), 2**63 - 1)
        draw = self._downsamplings
        rows = self._rows_that(lambda rows: views.survive(self._records.field("label", rows), rows, kept, seed, draw))
        weight = (self._view.negative_weight or 1.0) / kept
        done = self._view.downsamplings + 1
        return self._narrowed(f"downsample({kept:g})", rows, negative_weight=weight, downsamplings=done)

    def plain(self) -> "Store":
        """The same rows as a four-field `Batch`: with the first label, and no weight, time or lists."""
        if not self._has_events:
            return self
        steps = (*self._view.steps, "plain")
        return self._with(replace(self._view, is_plain=self._records.has_events, negative_weight=None, steps=steps))

    @property
    def encoder(self) -> "Encoder":
        """Gives raw rows the values that this store or view gives them."""
        from ctrlab.store.serving.encoder import encoder_of

        return encoder_of(self.vocab, self.description, self._has_events)

    @property
    def _has_events(self) -> bool:
        return self._view.negative_weight is not None or (self._records.has_events and not self._view.is_plain)

    @property
    def _downsamplings(self) -> int:
        return self._view.downsamplings + max((part._downsamplings for part in self._parts), default=0)

    @property
    def _parts(self) -> Sequence["Store"]:
        return self._records.parts if isinstance(self._records, Joined) else []

    @property
    def _stored(self) -> list["Store"]:
        """The stores or views, each of one folder, that its rows come from."""
        return [store for part in self._parts for store in part._stored] or [self]

    @property
    def _folders(self) -> list[Path]:
        return list(dict.fromkeys(store.path for store in self._stored))

    @property
    def _mean_items(self) -> int:
        """In a row's lists. `Batches` sizes its jobs by this."""
        return self._records.mean_items if self.list_names else 0

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: ArrayLike | slice) -> Any:
        return self.take(rows)

    def take(self, rows: ArrayLike | slice) -> Any:
        """A `Batch`, or an `EventBatch` from a store of format 2 and from a downsampled one."""
        numbers = self._numbers(rows)
        batch = self._records.take_plain(numbers) if self._view.is_plain else self._records.take(numbers)
        if self._view.negative_weight is None:
            return batch
        return views.reweighted(batch, self._view.negative_weight)

    def to_pandas(self, rows: ArrayLike | slice | None = None) -> "pd.DataFrame":
        """These rows or all, indexed by their numbers in the whole log, with tokens for ids."""
        from ctrlab.store.frames import as_frame

        batch = self.take(slice(None) if rows is None else rows)
        kept = self._records.kept(batch.row) if self.description.keep else None
        return as_frame(batch, kept, self.description, self.vocab)

    def _numbers(self, rows: ArrayLike | slice) -> RowNumbers:
        return self._in_whole_log(row_numbers(rows, len(self)))

    def _in_whole_log(self, numbers: RowNumbers) -> RowNumbers:
        """Turns row numbers of this view into those of the log, in place where it can."""
        if isinstance(self._rows, range):
            if self._rows.start:
                numbers += self._rows.start
            return numbers
        numbers = self._rows.take(numbers)
        if numbers.view(np.uint64).max(initial=0) >= len(self._records):  # unsigned, a negative number is too large
            raise damaged(self.file.with_name(f"{self._split_name}.npy"), "names a row that the store does not have")
        return numbers

    def will_read(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Have the system start to read these (start, stop) ranges of rows from disk, where it takes such advice."""
        spans = []
        for start, stop in ranges:
            if start >= stop:
                continue
            first = int(self._rows[start])
            end = int(self._rows[stop - 1]) + 1
            is_sound = 0 <= first < end <= len(self._records)  # a damaged split is for `take` to report
            if is_sound and end - first <= _WIDEST_SPACING * (stop - start):
                spans.append((first, end))
        self._records.will_read(spans, with_items=bool(self.list_names))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._view.steps:
            return _view_of, (self._with(View()), self._view)
        if self._parts:
            return concat, (self._parts,)
        return _reopen, (self.path, self.fingerprint, None)

    def _summary(self) -> Summary:
        facts = {"folder": _first_of([path.name for path in self._folders])}
        if self._view.steps:
            is_split = self._view.steps == (self._split_name,)
            facts["split" if is_split else "view"] = ", ".join(self._view.steps)
        elif self.splits and isinstance(self._records, Records):
            facts["splits"] = ", ".join(f"{name} {len(rows):,}" for name, rows in self._records.splits.items())
        return preview(self, facts)

    def __repr__(self) -> str:
        name = ", ".join([_first_of(self._folders), *self._view.steps])
        facts = [f"{len(self):,} rows", f"{len(self.dense_names)} dense", f"{len(self.sparse_names)} sparse"]
        if self.list_names:
            facts.append(f"{len(self.list_names)} {'lists' if len(self.list_names) > 1 else 'list'}")
        if len(self.label_names) > 1:
            facts.append(f"{len(self.label_names)} labels")
        facts += [role for role in ("time", "weight") if getattr(self.description, role)]
        return f"Store({name}: {', '.join(facts)})"


def _first_of(folders: Sequence[object]) -> str:
    first, *others = folders
    return f"{first} and {len(others)} more" if others else str(first)


def concat(stores: Iterable[Store]) -> Store:
    """The rows of stores or views, one after another and numbered anew.

    They need the same columns, and one vocabulary or its extensions. The result has the latest of those.
    """
    if isinstance(stores, Store | str) or not isinstance(stores, Iterable):
        raise UsageError("concat takes a list of stores, as in concat([monday, tuesday])")
    parts = list(stores)
    if not parts:
        raise UsageError("concat needs at least one store")
    for part in parts:
        if not isinstance(part, Store):
            raise UsageError(f"concat takes stores, not a {type(part).__name__}. Open one with ctrlab.Store(folder).")
    joined = Joined(parts)
    store = object.__new__(Store)
    store.path = joined.latest.path
    store._hold(joined, joined.manifest(), joined.latest.vocab)
    return store


def _view_of(store: Store, view: View) -> Store:
    """Pickles name this and `_reopen`."""
    return store._with(view)


def _reopen(path: Path, fingerprint: str, split: str | None) -> Store:
    store = Store(path)
    if store.fingerprint != fingerprint:
        raise DataError(f"{path} was prepared again, with other data or settings, while in use. Open it anew.")
    return store.split(split) if split else store
