"""What each choice costs: a small model is trained for each variant, and compared with the baseline's on held-out rows.

A variant's model is trained by one thread, in the log's order, so its result depends neither on the threads nor on the
other variants. It leaves only a few sums behind. So memory follows the vocabulary, and not the number of variants.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctrlab.analysis.linear import SLOT_BYTES, Model
from ctrlab.analysis.numbering import Tokens
from ctrlab.analysis.paired import DRAWS, Scores
from ctrlab.analysis.renumbering import Renumbering
from ctrlab.analysis.trial_rows import Rows, divide, sample_negatives
from ctrlab.analysis.variants import Variant, checked_seed, column_names
from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.logs.description import bin_name
from ctrlab.store import Store
from ctrlab.store.batch import EventBatch, Ragged
from ctrlab.store.views import clicked
from ctrlab.util.compiling import announcing_compilation
from ctrlab.util.progress import progress
from ctrlab.util.threads import prefetched, thread_count

BASELINE = "baseline"
_MEMORY = 2 << 30  # bytes for the models that are trained at once; one is trained whatever it takes
_BYTES_AN_ID = SLOT_BYTES + 4  # with its entry in a map
_BYTES_A_HELD_OUT_ROW = 24  # while it is scored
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
        self.columns = [*store.dense_names, *store.sparse_names, *store.list_names]
        self.ignored = column_names(() if ignore is None else ignore, self.columns)
        self._store = store
        self._threads = thread_count(threads)
        self._quiet = quiet
        self._train, self._held_out = divide(store, hold_out)
        self._tokens = Tokens(self._train, counts_anew=hold_out is not None)
        self._prices: dict[Variant, Price] = {}  # of each model that has been trained

    def _in_full(self, variant: Variant) -> Variant:
        """A dense column's bin goes with it."""
        ignored = (*self.ignored, *variant.ignore)
        bins = [bin_name(name) for name, _ in self._store.description.bins if name in ignored]
        return replace(variant, ignore=(*ignored, *bins))

    def ids(self, variant: Variant) -> dict[str, int]:
        """By vocabulary, without training."""
        return self._tokens.ids(self._in_full(variant))

    def check(self, variant: Variant) -> None:
        self._tokens.check(self._in_full(variant))

    def price(self, variants: Sequence[Variant]) -> list[Price]:
        """No model is trained twice, so asking again costs nothing."""
        for variant in variants:
            self.check(variant)
        draws = dict.fromkeys(draw for variant in variants for draw in _draws(variant))
        new = [draw for draw in draws if draw not in self._prices]
        ids = sum(len(self._store.vocab[name]) for name in (*self._store.sparse_names, *self._store.list_names))
        model_bytes = _BYTES_AN_ID * ids + _BYTES_A_HELD_OUT_ROW * len(self._held_out)
        threads = max(1, min(self._threads, _MEMORY // model_bytes))
        windows = {part: self._train.last(part or 1) for part in {draw.recent for draw in new}}
        units = {part: rows.unit_of_weight() for part, rows in windows.items()}

        def price_of(draw: Variant) -> Price:
            return self._price(draw, windows[draw.recent], units[draw.recent])

        prices = prefetched(price_of, new, threads, ahead=len(new))
        with closing(prices), progress("pricing", len(new), "models", self._quiet) as bar:
            for draw, price in zip(new, prices, strict=True):
                self._prices[draw] = price
                bar.update()
        return [Price.mean_of([self._prices[draw] for draw in _draws(variant)]) for variant in variants]

    def _price(self, asked: Variant, train: Rows, unit_of_weight: float) -> Price:
        variant = self._in_full(asked)
        renumbering = self._tokens.renumbering(variant)
        is_used = [name not in variant.ignore for name in (*self._store.sparse_names, *self._store.dense_names)]
        model = Model(renumbering.sizes, is_used, list(renumbering.list_sizes.values()))
        is_baseline = not asked.choices  # which reads every row, and checks them for the others

        rows = 0
        classes = np.zeros(2, np.int64)
        for batch in train.batches():
            if is_baseline:
                self._tokens.check_ids(batch)
                classes += _classes(clicked(batch.label), batch.weight)
            batch, weight = sample_negatives(batch, variant.negatives or 1, variant.seed, self._store._downsamplings)
            renumbering.apply(batch, is_training=True)
            label = batch.label if batch.label.ndim == 1 else batch.label[:, 0].copy()
            model.learn(batch.dense, batch.sparse, label, weight / unit_of_weight, _lists(batch, renumbering))
            rows += len(weight)
        if is_baseline:
            self._require_both_classes(classes, rows, "training")
        return Price(sum(self._tokens.ids(variant).values()), rows, self._score(model, renumbering, is_baseline))

    def _score(self, model: Model, renumbering: Renumbering, checks_ids: bool) -> Scores:
        rows = len(self._held_out)
        are_clicks = np.empty(rows, bool)
        logits = np.empty(rows, np.float32)
        weights = None
        start = 0
        for batch in self._held_out.batches():
            if checks_ids:
                self._tokens.check_ids(batch)
            renumbering.apply(batch, is_training=False)
            stop = start + len(batch.row)
            are_clicks[start:stop] = clicked(batch.label)
            logits[start:stop] = model.logits(batch.dense, batch.sparse, _lists(batch, renumbering))
            if batch.weight is not None:
                weights = np.empty(rows, np.float32) if weights is None else weights
                weights[start:stop] = batch.weight
            start = stop
        self._require_both_classes(_classes(are_clicks, weights), rows, "held-out")
        return Scores.of(are_clicks, logits, weights)

    def _require_both_classes(self, classes: NDArray[np.int64], rows: int, kind: str) -> None:
        if classes.all():
            return
        which = f"{kind} rows of {self._store.path}" + (" that weigh more than 0" if classes.sum() < rows else "")
        raise OneClassError(
            f"{'all' if classes[1] else 'none'} of the {classes.sum():,} {which} are clicks, so no choice can be "
            f"priced. {_IF_SORTED}"
        )


def _classes(are_clicks: NDArray[np.bool_], weights: NDArray[np.float32] | None) -> NDArray[np.int64]:
    """The rows without and with a click, of those that count."""
    counted = are_clicks if weights is None else are_clicks[weights > 0]
    clicks = np.count_nonzero(counted)
    return np.array([len(counted) - clicks, clicks])


def _lists(batch: EventBatch, renumbering: Renumbering) -> list[Ragged]:
    return [batch.lists[name] for name in renumbering.list_sizes]


def _draws(variant: Variant) -> list[Variant]:
    if variant.negatives in (None, 1):
        return [variant]
    return [replace(variant, seed=variant.seed + number) for number in range(DRAWS)]
