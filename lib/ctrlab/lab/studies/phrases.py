"""Pieces of sentences that stay true whatever was measured."""

from ctrlab.lab import plots
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import Ratio
from ctrlab.lab.wording import counted, joined, leaks_left_out

__all__ = ["about_the_text", "as_fast_as", "counted", "in_bytes", "joined", "leaks_left_out", "percent"]


def as_fast_as(ratio: Ratio, baseline: str) -> str:
    """Ends a sentence, such as one that begins "ctrlab reads"."""
    doubt = ", so this run cannot tell which is faster" if ratio.includes(1) else ""
    return f"{ratio} as fast as {baseline}{doubt}"


def about_the_text(timed: Inputs) -> str:
    """For the footnote of a speed."""
    return f"The text is in memory. {timed.text_note}" if timed.is_rewritten else "The text is in memory."


def in_bytes(count: float) -> str:
    size = plots.short(count, 3)
    return f"{size} bytes" if size[-1].isdigit() else f"{size[:-1]} {size[-1]}B"


def percent(share: float) -> str:
    """Does not round a few down to none, or most up to all."""
    if 0 < share < 0.01:
        return "under 1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{share:.0%}"
