"""What each choice costs: a small model is trained for each variant, and compared with the baseline's on held-out rows.

A variant's model is trained by one thread, in the log's order, so its result depends neither on the threads nor on the
other variants. It leaves only a few sums behind. So memory follows the vocabulary, and not the number of variants.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ctrlab.analysis.linear import SLOT_BYTES, Floats, Model
from ctrlab.analysis.numbering import Renumbering, Tokens
from ctrlab.analysis.paired import DRAWS, Scores
from ctrlab.analysis.variants import Variant, checked_seed, column_names
from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.store import Batch, Store
from ctrlab.store.views import survive
from ctrlab.util.checks import share
from ctrlab.util.compiling import announcing_compilation
from ctrlab.util.progress import progress
from ctrlab.util.threads import is_abandoned, prefetched, thread_count

BASELINE = "baseline"
_ROWS_AT_ONCE = 1 << 13
_MEMORY = 2 << 30  # bytes for the models that are trained at once; one is trained whatever it takes
_BYTES_AN_ID = SLOT_BYTES + 4  # with its entry in a map
_BYTES_A_HELD_OUT_ROW = 20  # while it is scored
_IF_SORTED = "If the log is sorted by its label, shuffle its rows: the model learns them in order."


def what_if(
    store: Store,
    variants: Mapping[str, Mapping[str, Any]],
    *,
    ignore: Iterable[str] = (),
    hold_out: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """What each variant would save and lose: a row for each, after that of the baseline, which is the store as it is.

    A variant is a dict of `min_count`, `buckets`, `ignore`, `negatives` and `recent`. `delta` is its log loss less the
    baseline's, and `low` to `high` is a 95% interval. docs/what-if.md describes each argument and column.
    """
    if not isinstance(variants, Mapping):
        raise UsageError(f'variants are given by name, as in {{"rare": {{"min_count": 10}}}}, not as {variants!r}')
    if BASELINE in variants:
        raise UsageError(f"{BASELINE!r} is the name of the store as it is. Give that variant another name.")
    seed = checked_seed(seed)
    with announcing_compilation(quiet):
        trial = Trial(store, ignore, hold_out, threads, quiet)
        checked = {BASELINE: Variant()}
        for name, choices in variants.items():
            try:
                checked[name] = Variant.of(choices, trial.columns, seed)
                trial.check(checked[name])
            except UsageError as error:
                raise UsageError(f"variant {name!r}: {error}") from None
        prices = dict(zip(checked, trial.price(list(checked.values())), strict=True))
    baseline = prices[BASELINE].scores
    if baseline.logloss_less(baseline.of_guessing()).bounds()[0] > 0:
        message = f"the baseline predicts worse than guessing the click rate, so the prices mean little. {_IF_SORTED}"
        warnings.warn(message, DataWarning, stacklevel=2)
    return as_table(prices)


class OneClassError(DataError):
    """Rows to train on, or to score, that all have the same label."""


@dataclass(frozen=True)
class Price:
    ids: int  # in all embedding tables
    rows: int  # trained on
    scores: Scores

    @classmethod
    def mean_of(cls, draws: Sequence["Price"]) -> "Price":
        rows = round(sum(draw.rows for draw in draws) / len(draws))
        return cls(draws[0].ids, rows, Scores.mean_of([draw.scores for draw in draws]))


def as_table(prices: Mapping[str, Price]) -> pd.DataFrame:
    baseline = prices[BASELINE].scores
    rows = []
    for name, price in prices.items():
        row = [price.ids, price.rows, price.scores.auc, price.scores.logloss]
        for difference in (price.scores.logloss_less(baseline), price.scores.auc_less(baseline)):
            row += [0.0, 0.0, 0.0] if name == BASELINE else [difference.value, *difference.bounds()]
        rows.append(row)
    columns = ["ids", "rows", "auc", "logloss", "delta", "low", "high", "auc_delta", "auc_low", "auc_high"]
    return pd.DataFrame(rows, pd.Index(list(prices), name="variant", tupleize_cols=False), columns)


@dataclass(frozen=True)
class _Rows:
    store: Store
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def last(self, part: float) -> "_Rows":
        return replace(self, start=self.stop - max(1, round(part * len(self))))

    def batches(self) -> Iterator[Batch]:
        for start in range(self.start, self.stop, _ROWS_AT_ONCE):
            if is_abandoned():
                raise InterruptedError
            yield self.store[start : min(start + _ROWS_AT_ONCE, self.stop)]


class Trial:
    """The rows to train on and those held out, on which any variants can be priced. All leave out `ignore`."""

    def __init__(
        self,
        store: Store,
        ignore: Iterable[str] = (),
        hold_out: float | None = None,
        threads: int | None = None,
        quiet: bool = False,
    ) -> None:
        if not isinstance(store, Store):
            raise UsageError(
                f"what_if takes a store, not a {type(store).__name__}. Open one with ctrlab.Store(folder)."
            )
        if not store.labelled:
            raise UsageError(f"{store.path} has no label, so nothing can be learnt. Prepare the log with label=NAME.")
        store = store.plain()
        self.columns = [*store.dense_names, *store.sparse_names]
        self.ignored = column_names(() if ignore is None else ignore, self.columns)
        self._store = store
        self._threads = thread_count(threads)
        self._quiet = quiet
        self._train, self._held_out = _divide(store, hold_out)
        self._tokens = Tokens(self._train.store, None if hold_out is None else len(self._train))
        self._prices: dict[Variant, Price] = {}  # of each model that has been trained

    def _in_full(self, variant: Variant) -> Variant:
        return replace(variant, ignore=(*self.ignored, *variant.ignore))

    def ids(self, variant: Variant) -> dict[str, int]:
        """By sparse column, without training."""
        return self._tokens.ids(self._in_full(variant))

    def check(self, variant: Variant) -> None:
        self._tokens.check(self._in_full(variant))

    def price(self, variants: Sequence[Variant]) -> list[Price]:
        """No model is trained twice, so asking again costs nothing."""
        for variant in variants:
            self.check(variant)
        draws = dict.fromkeys(draw for variant in variants for draw in _draws(variant))
        new = [draw for draw in draws if draw not in self._prices]
        model_bytes = _BYTES_AN_ID * sum(self._store.vocab.sizes) + _BYTES_A_HELD_OUT_ROW * len(self._held_out)
        threads = max(1, min(self._threads, _MEMORY // model_bytes))
        prices = prefetched(self._price, new, threads, ahead=len(new))
        with closing(prices), progress("pricing", len(new), "models", self._quiet) as bar:
            for draw, price in zip(new, prices, strict=True):
                self._prices[draw] = price
                bar.update()
        return [Price.mean_of([self._prices[draw] for draw in _draws(variant)]) for variant in variants]

    def _price(self, asked: Variant) -> Price:
        variant = self._in_full(asked)
        renumbering = self._tokens.renumbering(variant)
        is_used = [name not in variant.ignore for name in (*self._store.sparse_names, *self._store.dense_names)]
        model = Model(renumbering.sizes, is_used)
        is_baseline = not asked.choices  # which reads every row, and checks them for the others

        rows = 0
        clicks = 0
        for batch in self._train.last(variant.recent or 1).batches():
            if is_baseline:
                self._tokens.check_ids(batch)
                clicks += int(np.count_nonzero(batch.label))
            batch, weight = sample_negatives(batch, variant.negatives or 1, variant.seed)
            renumbering.apply(batch, is_training=True)
            model.learn(batch.dense, batch.sparse, batch.label, weight)
            rows += len(weight)
        if is_baseline:
            self._require_both_classes(clicks, rows, "training")
        return Price(sum(self._tokens.ids(variant).values()), rows, self._score(model, renumbering, is_baseline))

    def _score(self, model: Model, renumbering: Renumbering, checks_ids: bool) -> Scores:
        clicked = np.empty(len(self._held_out), bool)
        logits = np.empty(len(self._held_out), np.float32)
        start = 0
        for batch in self._held_out.batches():
            if checks_ids:
                self._tokens.check_ids(batch)
            renumbering.apply(batch, is_training=False)
            stop = start + len(batch.row)
            clicked[start:stop] = batch.label > 0.5
            logits[start:stop] = model.logits(batch.dense, batch.sparse)
            start = stop
        self._require_both_classes(int(np.count_nonzero(clicked)), len(clicked), "held-out")
        return Scores.of(clicked, logits)

    def _require_both_classes(self, clicks: int, rows: int, kind: str) -> None:
        if clicks in (0, rows):
            raise OneClassError(
                f"{'all' if clicks else 'none'} of the {rows:,} {kind} rows of {self._store.path} are clicks, so no "
                f"choice can be priced. {_IF_SORTED}"
            )


def _draws(variant: Variant) -> list[Variant]:
    if variant.negatives in (None, 1):
        return [variant]
    return [replace(variant, seed=variant.seed + number) for number in range(DRAWS)]


def _divide(store: Store, hold_out: float | None) -> tuple[_Rows, _Rows]:
    """The rows to train on, and those to score."""
    train = store.split("train") if store.splits else store
    if hold_out is None:
        if "val" not in store.splits:
            raise UsageError(
                f"{store.path} has no val split to score on. Prepare it with --split 8:1:1, "
                "or give hold_out=0.2 to hold out the last fifth of its training rows."
            )
        val = store.split("val")
        return _Rows(train, 0, len(train)), _Rows(val, 0, len(val))
    held_out = _Rows(train, 0, len(train)).last(share("hold_out", hold_out))
    if held_out.start < 1:
        raise UsageError(
            f"hold_out={hold_out} leaves none of the {len(train):,} rows to train on. Give a smaller share."
        )
    return _Rows(train, 0, held_out.start), held_out


def sample_negatives(batch: Batch, kept: float, seed: int) -> tuple[Batch, Floats]:
    """Every click and that share of the other rows, with the weights that undo it. A row's number decides its fate."""
    if kept == 1:
        return batch, np.ones(len(batch.row), np.float32)
    chosen = np.flatnonzero(survive(batch.label, batch.row, kept, seed))
    sample = Batch(*(field.take(chosen, axis=0) for field in batch))
    return sample, np.where(sample.label > 0.5, np.float32(1), np.float32(1 / kept))
