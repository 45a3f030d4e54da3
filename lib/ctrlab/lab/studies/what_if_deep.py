"""Notebook 09: how far the linear model's ranking of choices agrees with that of Wide&Deep.

Wide&Deep gets a store that was really prepared each way, and trains on it for one shuffled epoch. Where negatives are
sampled, its odds are scaled back afterwards. A table here has a row for each choice, with the
share of log loss that it adds: under `linear`, and under `deep_0`, `deep_1`, ... for each seed of Wide&Deep.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from ctrlab import widedeep
from ctrlab.analysis.pricing import OneClassError, Trial
from ctrlab.analysis.trial_rows import sample_negatives
from ctrlab.analysis.variants import Variant
from ctrlab.errors import DataError
from ctrlab.lab import shipped
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.page import Page
from ctrlab.lab.studies import what_if_plans as plans
from ctrlab.lab.studies.phrases import counted, joined, percent
from ctrlab.lab.studies.what_if import label
from ctrlab.lab.studies.what_if_task import Task
from ctrlab.loading.dense import signed_log
from ctrlab.store import Batch, Store
from ctrlab.training.metrics import logloss
from ctrlab.util.checks import whole_number
from ctrlab.util.files import replacing
from ctrlab.util.progress import progress

RECORDED = shipped("figures") / "09_agreement.csv"
REPEAT = "python scripts/measure_what_if.py agreement FOLDER LOG"
_SPLIT = "4:1"
_BATCH_ROWS = 256
_FEWEST_ROWS = 2000


class TooFewRowsError(DataError):
    """To rank choices on."""


def _choices(trial: Trial, columns: int) -> list[Variant]:
    """The columns to drop are spread evenly from the largest to the smallest, so neither model has a say in them."""
    menu = plans.menu(trial, [2, 10, 100], [0.3, 0.03], len(trial.columns), [0.5, 0.1], [0.5, 0.1])
    drops = [choice for choice in menu if choice.ignore]
    places = np.unique(np.linspace(0, len(drops) - 1, min(columns, len(drops))).round().astype(int))
    return [choice for choice in menu if not choice.ignore] + [drops[place] for place in places]


def _training_batches(train: Store, choice: Variant, seed: int) -> list[Batch]:
    rows = train[-max(1, round((choice.recent or 1) * len(train))) :]
    rows, _ = sample_negatives(rows, choice.negatives or 1, seed)
    signed_log(rows.dense.reshape(-1))
    order = np.random.default_rng(seed).permutation(len(rows.row))
    batches = []
    for start in range(0, len(order), _BATCH_ROWS):
        batch = Batch(*(field[order[start : start + _BATCH_ROWS]] for field in rows))
        batches.append(batch._replace(label=torch.from_numpy(batch.label)))
    return batches


def deep_loss(source: Inputs, choice: Variant, seed: int) -> float:
    settings = {key: value for key, value in choice.choices.items() if key in ("min_count", "buckets")}
    store = source.prepared(split=_SPLIT, **settings)
    columns = [name for name in (*store.dense_names, *store.sparse_names) if name not in choice.ignore]
    model = widedeep.WideDeep(widedeep.Fields(store, columns), dim=8, hidden=(64,), seed=seed)
    widedeep.fit(model, _training_batches(store.split("train"), choice, seed))
    chances = widedeep.predict(model, store.split("val")).astype(float)
    scaled = chances * (choice.negatives or 1)
    return logloss(store.split("val")[:].label, scaled / (scaled + 1 - chances))


def compare(task: Task, rows: int, columns: int, seeds: int) -> pd.DataFrame:
    """On a sample of that many rows. `columns` is how many to drop, one at a time."""
    seeds = whole_number("seeds", seeds, 1)
    source = task.source.in_time_order().without_leaks().sample(rows)
    if source.rows < _FEWEST_ROWS:
        raise TooFewRowsError(f"it needs {_FEWEST_ROWS:,} rows")
    columns_of_sample = {*source.layout.dense, *source.layout.sparse}
    if columns_of_sample <= set(task.row_ids):
        raise TooFewRowsError("its sample is plain text, which leaves no column to learn from")
    trial = Trial(source.prepared(split=_SPLIT), columns_of_sample.intersection(task.row_ids))
    choices = _choices(trial, columns)
    prices = plans.Prices.of(trial, choices)
    if not prices.has_learnt(0):
        raise TooFewRowsError(f"on {source.rows:,} rows the linear model does not surely beat guessing")
    table = pd.DataFrame({"data": source.description, "choice": [label(choice) for choice in choices]})
    table["kind"] = [plans.kind_of(choice) for choice in choices]
    table["linear"] = [prices.loss(prices.singles[choice]).value for choice in choices]
    variants = [replace(choice, ignore=(*trial.ignored, *choice.ignore)) for choice in (Variant(), *choices)]
    with progress("training", seeds * len(variants), "runs") as bar:
        for seed in range(seeds):
            losses = []
            for variant in variants:
                losses.append(deep_loss(source, variant, seed))
                bar.update()
            table[f"deep_{seed}"] = np.array(losses[1:]) / losses[0] - 1
    return table


def ordered_alike(first: Iterable[float], second: Iterable[float]) -> float:
    """The share of pairs that both put in the same order: 1 for the same ranking, and a half by chance."""
    pairs = list(itertools.combinations(zip(first, second, strict=True), 2))
    signs = [np.sign((a - c) * (b - d)) for (a, b), (c, d) in pairs]
    return (1 + float(np.mean(signs))) / 2 if pairs else math.nan


def summary(table: pd.DataFrame, tolerance: float = 0.002) -> pd.DataFrame:
    """A row for each `data`. A choice is `missed` if it is `within` the tolerance, but not for Wide&Deep."""
    rows = []
    for data, of_data in table.groupby("data", sort=False):
        seeds = of_data.filter(like="deep_").dropna(axis=1)
        deep = seeds.mean(axis=1)
        with_itself = [ordered_alike(seeds[a], seeds[b]) for a, b in itertools.combinations(seeds, 2)]
        is_within = of_data["linear"] <= tolerance
        rows.append(
            {
                "data": data,
                "choices": len(of_data),
                "alike": ordered_alike(of_data["linear"], deep),
                "seeds_alike": np.mean(with_itself) if with_itself else math.nan,
                "within": int(is_within.sum()),
                "missed": int((is_within & (deep > tolerance)).sum()),
                "worst": deep[is_within].max(),
            }
        )
    return pd.DataFrame(rows)


def recorded() -> pd.DataFrame:
    return pd.read_csv(RECORDED)


def record(table: pd.DataFrame) -> None:
    """In place of any earlier record of the same data."""
    if RECORDED.exists():
        earlier = recorded()
        table = pd.concat([earlier[~earlier["data"].isin(table["data"])], table])
    with replacing(RECORDED) as draft:
        table.to_csv(draft, index=False, float_format="%.6f")


def measure_here(page: Page, task: Task, rows: int, columns: int) -> pd.DataFrame | None:
    """On a sample of the task's rows. None, with the reason on the page, if that cannot be done."""
    what = "the comparison with Wide&Deep on this log"
    if not rows or task.why_synthetic:
        page.skip(what, f"the log {task.why_synthetic}" if rows else "`deep_rows` is 0")
        return None
    if task.source.caveat:
        page.say(task.source.caveat.replace("This study", "This comparison"))
    try:
        return compare(task, rows, columns, seeds=2)
    except TooFewRowsError as error:
        page.skip(what, str(error))
    except OneClassError:
        page.skip(what, "a part of its sample has only one label")
    return None


def _in_words(summaries: pd.DataFrame, where: str) -> str:
    shares = dict.fromkeys([percent(summaries["alike"].min()), percent(summaries["alike"].max())])
    alike = f"{where}, the linear model and Wide&Deep order {' to '.join(shares)} of the pairs of choices alike."
    if not summaries["within"].any():
        return alike
    missed = summaries["missed"].sum()
    worst = f", with a loss of up to {summaries['worst'].max():+.2%}" if missed else ""
    within = counted(int(summaries["within"].sum()), "choice")
    return f"{alike} Of {within} that seem within the tolerance, Wide&Deep puts {missed or 'none'} beyond it{worst}."


def show_agreement(page: Page, here: pd.DataFrame | None, tolerance: float) -> str:
    """Returns the limit that it sets."""
    tables = {"recorded": summary(recorded(), tolerance)}
    if here is not None:
        tables = {"this run": summary(here, tolerance), **tables}
    together = pd.concat([table.assign(measured=when) for when, table in tables.items()], ignore_index=True)
    page.table("agreement", together, show=False)
    readable = {
        "data": together["data"],
        "measured": together["measured"],
        "choices": together["choices"],
        "pairs ordered alike": together["alike"].map(percent),
        "by two seeds of Wide&Deep": together["seeds_alike"].map(percent, na_action="ignore"),
        "choices within the tolerance": together["within"],
        "but not for Wide&Deep": together["missed"],
    }
    page.table("agreement_in_words", pd.DataFrame(readable))
    page.say(f"To repeat a recorded row, run `{REPEAT}` in a checkout of ctrlab.")
    now = "" if here is None else _in_words(tables["this run"], f"On {here['data'].iloc[0]}")
    where = f"In recorded runs on {counted(len(tables['recorded']), 'log')}, real and synthetic"
    return joined(now, _in_words(tables["recorded"], where))
