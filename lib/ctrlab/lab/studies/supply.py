"""Whether a loader supplies the rows that a model could take, for notebooks 04 and 05."""

from ctrlab.lab.measure import Estimate


def demand(batch_size: int, step_ms: float) -> float:
    """The rows a second that a model takes if it never waits."""
    return batch_size / (max(step_ms, 1e-6) / 1e3)


def keeps_up(rate: Estimate, demand: float, busy: bool) -> str:
    """One of "yes", "no" and "cannot tell". Other work slows a loader, so on a busy machine it is never "no"."""
    if rate.low > demand:
        return "yes"
    return "no" if rate.high < demand and not busy else "cannot tell"
