"""Room for the names of Unix sockets, which kernels and DataLoader workers make in the temporary folder."""

import os
import tempfile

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
            f"the path of {usual} is too long for a socket's name, and {_SHORT_FOLDER} is not writable. "
            f"Set TMPDIR to a path of at most {_LONGEST_FOLDER} characters; a link to that folder will do."
        )
    return _SHORT_FOLDER


def make_room_for_sockets() -> None:
    """For this process and its children. DataLoader workers pass tensors over a socket, and lose them without one."""
    folder = short_temporary_folder()
    if folder != tempfile.gettempdir():
        tempfile.tempdir = folder
        os.environ["TMPDIR"] = folder
