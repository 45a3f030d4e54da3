"""Criteo's Terabyte log, from the downloaded days to a store.

The last day is halved into validation and test, and the days before it are for training. A token needs 3 occurrences,
and a column has at most 40 million ids. The days may stay compressed. All 24 need about 1.2 TB of free disk while this
runs, and 0.7 TB afterwards.
"""

import argparse
from pathlib import Path

from downloads import errors_as_messages

import ctrlab
from ctrlab.logs.files import find_files

MAX_IDS = 40_000_000


def split_in_files(files: list[Path]) -> tuple[float, float, float]:
    """How many files' worth of rows go to training, validation and test."""
    if len(files) == 1:
        return 8, 1, 1
    folders = [file.parent for file in files]
    a_day_is_a_folder = len(set(folders)) > 1  # as in the Parquet edition
    last_day = folders.count(folders[-1]) if a_day_is_a_folder else 1
    return len(files) - last_day, last_day / 2, last_day / 2


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("download", help="the folder of days (day_0.gz, or day=2015-02-15/), or one day")
parser.add_argument("--out", required=True, help="folder for the store")
parser.add_argument("--min-count", type=int, default=3, help="rarer tokens share one id (default: %(default)s)")
args = parser.parse_args()

with errors_as_messages():
    files = find_files(args.download)
    split = split_in_files(files)
    print(ctrlab.prepare(files, args.out, args.min_count, split=split, split_by="file", max_size=MAX_IDS))
