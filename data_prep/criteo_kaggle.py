"""Criteo's Kaggle log, from the download to a store: a random 8:1:1 split by row, and tokens seen 10 times or more.

The whole log gives 36,672,493 training rows, and 4,584,062 each for validation and test.
"""

import argparse
from pathlib import Path

from downloads import errors_as_messages, find_log, note_if_not_whole

import ctrlab
from ctrlab.logs import SEGMENT_LINES, write_segments
from ctrlab.util.files import local_path

PUBLISHED_ROWS = 45_840_617


def write_recipe_files(log: Path, rows: int, folder: Path) -> None:
    """The recipe validates on a random tenth of the segments, and builds its word2id from the others."""
    from ctrlab import recipes  # here, since it imports torch

    train_folder = folder / "segmented_train"
    lines = min(SEGMENT_LINES, max(1, rows // 10))  # a small log gets shorter segments, to have ten
    write_segments(log, train_folder, lines, prefix="train")
    train, val = recipes.split_train_test(train_folder, 0.9)

    val_folder = folder / "segmented_val"
    val_folder.mkdir(exist_ok=True)
    for earlier in val_folder.glob("val_[0-9]*.txt"):
        earlier.unlink()
    for number, file in enumerate(val):
        Path(file).rename(val_folder / f"val_{number}.txt")

    word2id = recipes.build_word2id(train_folder, folder / "word2id.pkl")
    print(f"{folder}: {len(train)} training and {len(val)} validation segments, {len(word2id):,} tokens")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("download", help="the .tar.gz or .zip archive, the folder it unpacks to, or train.txt")
parser.add_argument("--out", required=True, help="folder for the store")
parser.add_argument("--min-count", type=int, default=10, help="rarer tokens share one id (default: %(default)s)")
parser.add_argument("--recipe", metavar="DIR", help="also write segment folders and word2id.pkl here")
args = parser.parse_args()

with errors_as_messages():
    out = local_path(args.out)
    recipe_folder = local_path(args.recipe) if args.recipe else None
    log = find_log(local_path(args.download), "train.txt", out)
    store = ctrlab.prepare(log, out, args.min_count, split="8:1:1", split_by="row")
    print(store)
    note_if_not_whole(store, PUBLISHED_ROWS)
    if recipe_folder:
        write_recipe_files(log, len(store), recipe_folder)
