"""A loader's rate, set against a peer's and against a model's, for notebooks 04 and 05."""

import math
from typing import Any

from ctrlab.lab.measure import Comparison, Estimate


def speedup(result: Comparison, loader: Any, peer: Any) -> dict[str, float]:
    """A table's row."""
    rates = {"rate": result.mean(loader).value, "peer_rate": result.mean(peer).value}
    return rates | ratio_columns(result.ratio(loader, peer))


def ratio_columns(ratio: Estimate) -> dict[str, float]:
    """One round leaves the bounds NaN."""
    return {
        "ratio": ratio.value,
        "ratio_low": ratio.low if ratio.is_bounded else math.nan,
        "ratio_high": ratio.high if ratio.is_bounded else math.nan,
    }


def demand(batch_size: int, step_ms: float) -> float:
    """The rows a second that a model takes if it never waits."""
    return batch_size / (max(step_ms, 1e-6) / 1e3)


def keeps_up(rate: Estimate, demand: float, busy: bool) -> str:
    """One of "yes", "no" and "cannot tell". Other work slows a loader, so on a busy machine it is never "no"."""
    if rate.low > demand:
        return "yes"
    return "no" if rate.high < demand and not busy else "cannot tell"
