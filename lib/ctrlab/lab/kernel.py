"""Running a notebook with papermill, in a kernel of this interpreter that listens on Unix sockets and on no port."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ctrlab.errors import UsageError

# A socket's path holds 103 bytes on macOS and 107 on Linux. DataLoader workers' add 32 to the temporary folder's.
_LONGEST_FOLDER = 70
_SHORT_FOLDER = "/tmp"


def short_temporary_folder() -> str:
    """The usual one, unless its path leaves no room for a socket's name."""
    usual = tempfile.gettempdir()
    if len(os.fsencode(usual)) <= _LONGEST_FOLDER:
        return usual
    if not os.access(_SHORT_FOLDER, os.W_OK | os.X_OK):
        raise UsageError(
            f"the path of {usual} is too long for the notebooks' sockets, and {_SHORT_FOLDER} is not writable. "
            f"Set TMPDIR to a path of at most {_LONGEST_FOLDER} characters; a link to that folder will do."
        )
    return _SHORT_FOLDER


def make_room_for_sockets() -> None:
    """For this process and its children. DataLoader workers pass tensors over a socket, and lose them without one."""
    folder = short_temporary_folder()
    if folder != tempfile.gettempdir():
        tempfile.tempdir = folder
        os.environ["TMPDIR"] = folder


def execute(notebook: Path, target: Path, parameters: Mapping[str, Any]) -> str | None:
    """Returns the error, if any. `target` gets the output either way."""
    import papermill

    logging.getLogger("papermill.translators").setLevel(logging.ERROR)  # it asks for a code formatter
    with tempfile.TemporaryDirectory(dir=short_temporary_folder()) as sockets:
        try:
            papermill.execute_notebook(
                _papermill_path(notebook),
                _papermill_path(target),
                dict(parameters),
                kernel_name="python3",
                progress_bar=False,
                kernel_manager_class=_kernel_manager(sockets),
            )
        except papermill.PapermillExecutionError as error:
            return f"{error.ename}: {error.evalue}"
        except RuntimeError as error:  # the kernel died, perhaps for lack of memory
            return f"{type(error).__name__}: {error}"
    return None


def _papermill_path(path: Path) -> str:
    """papermill takes braces in a path for parameters to fill in."""
    return str(path.absolute()).replace("{", "{{").replace("}", "}}")


def _kernel_manager(sockets: str) -> type:
    """papermill takes a class, and offers no way to give it arguments."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    class OwnKernel(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            specs = KernelSpecManager(kernel_dirs=[])  # so "python3" is this interpreter, whatever is registered
            super().__init__(**options, kernel_spec_manager=specs, transport="ipc", ip=f"{sockets}/kernel")

    return OwnKernel
