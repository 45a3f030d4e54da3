"""What the notebooks share: their inputs, measuring, plotting, and the report made of them."""

import warnings
from pathlib import Path
from typing import Any

from ctrlab.util.progress import notebook_kernel


def _short_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> str:
    """Without the path and the line of a library's source, which mean nothing to a notebook's reader."""
    return f"{category.__name__}: {message}\n"


if notebook_kernel():
    warnings.formatwarning = _short_warning


def shipped(name: str) -> Path:
    """The `notebooks` or `figures` folder: inside the package in a wheel, beside `lib` in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / name if (package / name).is_dir() else package.parent.parent / name
