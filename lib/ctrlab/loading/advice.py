"""Warnings, before the first batch, where a trainer cannot be given exactly the right rows.

Each names the line that works. docs/trainers.md lists them, and the tests follow each one's advice.
"""

import warnings

from ctrlab.errors import DataWarning

WITHOUT_PREPARE = (
    "Leave the loader out of accelerator.prepare, as the dataset divides the rows itself, "
    "and call `dataset.set_epoch(epoch)` before each pass"
)
WITHOUT_WORKERS = "Use num_workers=0"


def warn(problem: str, remedy: str) -> None:
    warnings.warn(f"{problem}. {remedy}.", DataWarning, stacklevel=2)


def check_equal_steps(steps_of_ranks: list[int], remedy: str) -> None:
    fewest, most = min(steps_of_ranks), max(steps_of_ranks)
    if fewest != most:
        warn(f"The ranks have from {fewest:,} to {most:,} batches, so one can wait for ever for another", remedy)
