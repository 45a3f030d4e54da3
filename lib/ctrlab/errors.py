"""What ctrlab raises for a user's mistake. A message names the place, the cause and the remedy."""

import warnings


class Error(Exception):
    """The command line prints these as one message, without a traceback."""


class UsageError(Error, ValueError):
    """An argument or a setting that cannot work."""


class DataError(Error, ValueError):
    """A file that is missing, damaged, ambiguous or not what it should be."""


class DataWarning(UserWarning):
    """Data that can be read, but would probably waste a training run."""


def warn_of_data(message: str) -> None:
    """For a message that names its own file, and so needs no line of the user's program."""
    warnings.warn(message, DataWarning, stacklevel=2)
