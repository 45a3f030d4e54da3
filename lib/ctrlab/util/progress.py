"""Progress bars and ordinary messages. A terminal gets both on standard error.

A notebook shows standard error in pink, so there it is left to warnings.
"""

import io
import sys
from typing import Any

from tqdm import tqdm


def notebook_kernel() -> Any:
    """The Jupyter kernel that this code runs in, or None. It never imports IPython."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython.get_ipython(), "kernel", None) if ipython else None


def say(message: str, quiet: bool = False) -> None:
    """For what is neither a result nor a warning."""
    if not quiet:
        print(message, file=sys.stdout if notebook_kernel() else sys.stderr, flush=True)


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's watchdog thread would outlive the work


class _CellBar(_Bar):
    """One output of the running cell, which is redrawn in place and emptied at the end."""

    _output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        line = str(self) if msg is None else msg
        content = {"text/plain": line} if line else {}
        if self._output is not None:
            self._output.update(content, raw=True)
        elif content:
            self._output = display(content, raw=True, display_id=True)


def progress(task: str, total: int | None, unit: str, quiet: bool = False) -> Any:
    """Work that ends within two seconds shows nothing, and nor does a notebook that nobody is watching."""
    style = {"desc": task, "unit": f" {unit}", "unit_scale": True, "delay": 2, "mininterval": 0.5, "leave": False}
    if total and total < 1000:  # not "2.00/24.0 [1.06s/ runs]"
        style["bar_format"] = "{l_bar}{bar}| {n}/{total}{unit} [{elapsed}<{remaining}]"
    kernel = notebook_kernel()
    if kernel is None:
        return _Bar(total=total, disable=quiet, **style)
    # papermill and nbconvert say that there is nobody to answer input(). What tqdm writes by itself is cursor moves.
    is_watched = kernel.get_parent().get("content", {}).get("allow_stdin", True)
    return _CellBar(total=total, disable=quiet or not is_watched, file=io.StringIO(), ascii=False, ncols=100, **style)
