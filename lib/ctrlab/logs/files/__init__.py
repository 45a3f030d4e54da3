"""A log's files. Nothing here writes to them.

`finding` lists the files that a user means. It asks `names` which are no part of a log, and `copies` and
`table_formats` which would repeat rows. `opening` gives a file's bytes, and tells whether it has changed.
`glances` takes one short look at each of many files.

`paths` has the three kinds of file: local, remote, and a spooled table. A `remote` one is found by `remote_search`, and
read through one of the `servers`, which speak through `clients`.
"""

from ctrlab.logs.files.finding import Logs, find_files, find_logs, real_paths, shell_order
from ctrlab.logs.files.opening import (
    cache_folder,
    check_all_unchanged,
    check_unchanged,
    file_size,
    fingerprint,
    is_parquet,
    is_plain_text,
    open_bytes,
    open_log,
    reading,
)
from ctrlab.logs.files.paths import LogFile, LogPath, folder_columns

__all__ = [
    "LogFile",
    "LogPath",
    "Logs",
    "cache_folder",
    "check_all_unchanged",
    "check_unchanged",
    "file_size",
    "find_files",
    "find_logs",
    "fingerprint",
    "folder_columns",
    "is_parquet",
    "is_plain_text",
    "open_bytes",
    "open_log",
    "reading",
    "real_paths",
    "shell_order",
]
