"""Progress for long work, as text on standard error, which terminals and notebooks both show."""

from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's watchdog thread would outlive the work


def progress(task: str, total: int | None, unit: str, quiet: bool = False) -> Any:
    """Work that ends within two seconds shows nothing."""
    return _Bar(
        desc=task, total=total, unit=f" {unit}", unit_scale=True, delay=2, mininterval=0.5, leave=False, disable=quiet
    )
