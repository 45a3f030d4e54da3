"""What notebook 08 concludes: differences of AUC with their intervals, and the advice that those support."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ctrlab.federated import leader_columns
from ctrlab.lab.measure import Estimate, mean_of
from ctrlab.lab.studies.phrases import percent
from ctrlab.lab.studies.vertical_federated_runs import Trial
from ctrlab.store import Store

FULL_BITS = 32
UNDEFENDED = "no defence"
_SETTINGS = {"label DP": "eps", "gradient noise": "ratio"}
_TOO_GOOD = 0.99  # an AUC that no honest model of clicks reaches


def _shares_ranked_rightly(trial: Trial) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each seed and click, the share of the other rows that it ranks above; and the reverse for those rows.

    The mean of either is the AUC, and their spread is how much it owes to the choice of rows (DeLong's method).
    """

    def share_below(scores: NDArray[np.float32], others: NDArray[np.float32]) -> NDArray[np.float64]:
        others = np.sort(others)
        return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))

    by_seed = [(scores[trial.labels], scores[~trial.labels]) for scores in trial.predictions]
    of_clicks = np.array([share_below(clicks, others) for clicks, others in by_seed])
    of_others = np.array([1 - share_below(others, clicks) for clicks, others in by_seed])
    return of_clicks, of_others


def auc_gain(trial: Trial, baseline: Trial) -> Estimate:
    """Paired by seed and by test row. The interval allows for the chance in both, and errs on the wide side."""
    our_clicks, our_others = _shares_ranked_rightly(trial)
    their_clicks, their_others = _shares_ranked_rightly(baseline)
    over_seeds = mean_of((our_clicks - their_clicks).mean(axis=1))
    over_clicks = mean_of((our_clicks - their_clicks).mean(axis=0))
    over_others = mean_of((our_others - their_others).mean(axis=0))
    margin = math.hypot(*(part.high - part.value for part in (over_seeds, over_clicks, over_others)))
    return Estimate(over_seeds.value, over_seeds.value - margin, over_seeds.value + margin)


def against(baseline: Trial, trials: Sequence[Trial]) -> pd.DataFrame:
    """A row a trial: its means, and its `gain` in AUC between `low` and `high`. One seed leaves the bounds NaN."""
    rows = []
    for trial in trials:
        gain = auc_gain(trial, baseline)
        leak = mean_of(trial.metrics["leak_auc"])
        name = f"{_SETTINGS[trial.method]} {trial.setting:g}" if trial.method in _SETTINGS else ""
        row = {"method": trial.method, "setting": trial.setting, "name": name, **trial.metrics.mean()}
        row |= {"gain": gain.value, "low": gain.low, "high": gain.high}
        row |= {"leak_low": leak.low, "leak_high": leak.high, "repeats": len(trial.metrics)}
        rows.append(row)
    return pd.DataFrame(rows).replace([-math.inf, math.inf], math.nan)


def _gain(row: Any) -> Estimate:
    return Estimate(row["gain"], row["low"], row["high"])


def _leak(row: Any) -> Estimate:
    return Estimate(row["leak_auc"], *np.clip([row["leak_low"], row["leak_high"]], 0.5, 1))


def note(trial: Trial) -> str:
    tested = f"{len(trial.labels):,} test rows, {trial.labels.sum():,} of them clicks."
    if len(trial.metrics) == 1:
        return f"One epoch and one seed, which gives no interval. {tested}"
    return f"One epoch. Means of {len(trial.metrics)} seeds, with 95% intervals over seeds and rows. {tested}"


def histogram(gradients: ArrayLike, clicked: ArrayLike) -> pd.DataFrame:
    """Zero is an edge, so that no bar holds both signs. The largest hundredth is counted in the outermost bars."""
    reach = float(np.quantile(np.abs(gradients), 0.99))
    values = np.clip(np.asarray(gradients, float), -reach, reach)
    is_click = np.asarray(clicked)
    edges = np.linspace(-1, 1, 81) * reach
    counts = {"click": np.histogram(values[is_click], edges)[0], "no click": np.histogram(values[~is_click], edges)[0]}
    return pd.DataFrame({"gradient": edges[:-1], "up_to": edges[1:], **counts})


def sides_finding(sides: pd.DataFrame) -> str:
    gain = _gain(sides.set_index("method").loc["federated"])
    if gain.low > 0:
        return f"The follower's columns raise AUC by {gain:.3f}"
    if gain.high < 0:
        return f"The follower's columns make the model worse: AUC changes by {gain:+z.3f}"
    return f"This run cannot tell whether the follower's columns help: AUC changes by {gain:+z.3f}"


def pooling(store: Store, federated: Trial, centralised: Trial) -> str:
    gain = auc_gain(centralised, federated)
    columns = len(store.dense_names) + len(store.sparse_names)
    verdict = " This run cannot tell that from no change." if gain.includes(0) else ""
    return (
        f"The leader has {len(leader_columns(store))} of the {columns} columns. "
        f"Pooling the data, instead of federating, changes AUC by {gain:+z.4f}.{verdict}"
    )


def bits_finding(widths: pd.DataFrame, tolerance: float) -> str:
    """The last row is uncompressed. An interval that merely includes zero does not show that a width is harmless."""
    full_bytes = widths["bytes"].iloc[-1]
    smaller = widths[widths["bytes"] < full_bytes]  # in a small batch, a longer header outweighs the saving
    if smaller.empty:
        return f"No width that was tried cuts the traffic, so send all {FULL_BITS} bits"
    harmless = smaller[smaller["low"] > -tolerance]
    if len(harmless):
        row = harmless.nsmallest(1, "setting").iloc[0]
        sizes = f"from {full_bytes:.1f} to {row['bytes']:.1f} bytes a row"
        return f"{row['setting']:g}-bit numbers cut the traffic {sizes}, and change AUC by {_gain(row):+z.4f}"
    if (smaller["high"] < -tolerance).all():
        return f"Every width that was tried costs more than {tolerance:g} AUC, so send all {FULL_BITS} bits"
    return f"This run cannot tell whether fewer bits cost less than {tolerance:g} AUC, so send all {FULL_BITS}"


def compression_leak(widths: pd.DataFrame) -> str:
    narrowest = widths.iloc[0]
    return (
        f"With no defence the leak AUC is {_leak(widths.iloc[-1]):.3f}. "
        f"With {narrowest['setting']:g}-bit numbers it is {_leak(narrowest):.3f}."
    )


def best_defence(trades: pd.DataFrame) -> pd.Series | None:
    """The one that leaks least, of those shown both to beat the leader alone and to leak less than no defence."""
    undefended = trades[trades["method"] == UNDEFENDED].iloc[0]
    worthwhile = trades[(trades["low"] > 0) & (trades["leak_high"] < undefended["leak_low"])]
    if worthwhile.empty or not undefended["low"] > 0:
        return None
    return worthwhile.nsmallest(1, "leak_auc").iloc[0]


def defence_finding(trades: pd.DataFrame) -> str:
    best = best_defence(trades)
    if best is None:
        return "No defence that was tried is shown both to cut the leak and to beat the leader's own model"
    return (
        f"With {best['method']} at {best['name']} the leak AUC falls to {_leak(best):.2f}, "
        f"and the model still gains {_gain(best):.3f} AUC"
    )


def readable(trades: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (f"{row['method']} {row['name']}".strip(), f"{_leak(row):.3f}", f"{_gain(row):+z.3f}")
        for _, row in trades.iterrows()
    ]
    return pd.DataFrame(rows, columns=["defence", "leak AUC", "AUC gained over the leader alone"])


def decision(data: str, obstacle: str, sides: pd.DataFrame, recovered: float, trades: pd.DataFrame, bits: str) -> str:
    finding = sides_finding(sides)
    sentences = [f"On {data}, {finding[0].lower()}{finding[1:]}."]
    if obstacle:
        sentences.append(f"Your log was not used, since {obstacle}.")
    if sides["auc"].max() > _TOO_GOOD:
        sentences.append(
            f"An AUC of {sides['auc'].max():.3f} suggests that a column gives the label away. "
            "Leave it out and run again, before you rely on any of this."
        )
        return " ".join(sentences)
    sentences.append(f"With no defence, the follower reads {percent(recovered)} of the labels off the gradients.")
    if sides.set_index("method").loc["federated", "low"] > 0:
        sentences.append(f"{defence_finding(trades)}.")
        if best_defence(trades) is None:
            sentences.append("So federate only if the follower may know the labels.")
        else:
            sentences.append("At a leak AUC of 0.5, the follower would learn nothing.")
        sentences.append(f"{bits}.")
    else:
        sentences.append("So train alone, which leaks nothing, unless more rows show a gain.")
    return " ".join(sentences)
