"""Running a notebook with papermill, in a kernel of this interpreter that listens on Unix sockets and on no port."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ctrlab.lab.chosen_log import LAB_LOG
from ctrlab.util.sockets import short_temporary_folder


def execute(
    notebook: Path,
    target: Path,
    parameters: Mapping[str, Any],
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> str | None:
    """Returns the error, if any. `target` gets this run's output either way, and none that the notebook held before.

    The kernel starts in `folder`, with these `variables` added to its environment.
    """
    import papermill

    # It asks for a code formatter, and warns of each parameter that a notebook does not declare.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(dir=short_temporary_folder()) as sockets:
        try:
            papermill.execute_notebook(
                _papermill_path(notebook),
                _papermill_path(target),
                dict(parameters),
                kernel_name="python3",
                language="python",
                cwd=folder and str(folder),
                progress_bar=False,
                # Jupyter interrupts a kernel before it stops it, and one that is still tidying logs that as an error.
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
                kernel_manager_class=_kernel_manager(sockets, variables or {}),
            )
        except papermill.PapermillExecutionError as error:
            return f"{error.ename}: {error.evalue}"
        except RuntimeError as error:  # the kernel died, perhaps for lack of memory
            return f"{type(error).__name__}: {error}"
    return None


def _papermill_path(path: Path) -> str:
    """papermill takes braces in a path for parameters to fill in."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def _kernel_manager(sockets: str, variables: Mapping[str, str]) -> type:
    """papermill takes a class, and offers no way to give it arguments."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    class OwnKernel(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            specs = KernelSpecManager(kernel_dirs=[])  # so "python3" is this interpreter, whatever is registered
            super().__init__(**options, kernel_spec_manager=specs, transport="ipc", ip=f"{sockets}/kernel")

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            """Empty `data` means synthetic rows here, even in a terminal of `make lab DATA=...`."""
            await super().start_kernel(**options | {"env": {**os.environ, LAB_LOG: "", **variables}})

    return OwnKernel
