"""Faults of a party's YAML, and of the other party."""

from ctrlab.errors import Error, UsageError


class ConfigError(UsageError):
    """A party's YAML that is wrong, or that does not fit its net, its data or the other party."""


class ConfigWarning(UserWarning):
    """A party's YAML that runs, though a part of it does nothing or is doubtful."""


class PeerError(Error):
    """The other party is absent, unknown, silent or out of step. The message is passed on to it, so it is no secret."""
