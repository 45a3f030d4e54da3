"""Avazu's log, from the download to a store: a random 8:1:1 split by row, and tokens seen twice or more.

`id` is left out, and the other 22 columns are tokens.
"""

import argparse

from downloads import errors_as_messages, find_log, note_if_not_whole

import ctrlab
from ctrlab.util.files import local_path

PUBLISHED_ROWS = 40_428_967

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("download", help="Kaggle's .zip archive, the folder it unpacks to, or train.gz")
parser.add_argument("--out", required=True, help="folder for the store")
parser.add_argument("--min-count", type=int, default=2, help="rarer tokens share one id (default: %(default)s)")
args = parser.parse_args()

with errors_as_messages():
    out = local_path(args.out)
    log = find_log(local_path(args.download), "train*", out)
    store = ctrlab.prepare(log, out, args.min_count, split="8:1:1", split_by="row")
    print(store)
    note_if_not_whole(store, PUBLISHED_ROWS)
