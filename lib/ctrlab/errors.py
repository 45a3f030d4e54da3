"""What ctrlab raises for a user's mistake. A message names the place, the cause and the remedy."""

import linecache
import traceback
import warnings


class Error(Exception):
    """The command line prints these as one message, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """So does IPython, after the caller's own lines that led here. `%debug` still has every frame."""
        lines = []
        for frame, line_number in traceback.walk_tb(self.__traceback__):
            module = frame.f_globals.get("__name__", "")
            if module.partition(".")[0] == "ctrlab":
                break
            if module == "__main__":
                source = linecache.getline(frame.f_code.co_filename, line_number).strip()
                lines.append(f"Line {line_number}: {source}")
        return [*lines, f"{type(self).__name__}: {self}"]


class UsageError(Error, ValueError):
    """An argument or a setting that cannot work."""


class DataError(Error, ValueError):
    """A file that is missing, damaged, ambiguous or not what it should be."""


class DataWarning(UserWarning):
    """Data that can be read, but would probably waste a training run."""


def warn_of_data(message: str) -> None:
    """For a message that names its own file, and so needs no line of the user's program."""
    warnings.warn(message, DataWarning, stacklevel=2)
