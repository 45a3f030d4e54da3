"""Files whose names say which split they are, such as `train.csv`, `valid.csv` and `test/part-0`.

In alphabetical order `test` comes first, where a split by position would train on it. So a split by file follows the
names, unless the files are in order already and the user's shares train on none that is held out. Names count only if
they name two splits or more, since `ab_test_1.csv` and `ab_test_2.csv` are just two days.
"""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from ctrlab.errors import UsageError
from ctrlab.logs.files import LogPath
from ctrlab.logs.files.paths import short_names
from ctrlab.preparing.settings import Settings
from ctrlab.preparing.sources import Source
from ctrlab.store.manifest import SPLIT_NAMES

_SPLIT_OF_WORD = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def splits_named(files: Sequence[LogPath]) -> dict[LogPath, str | None]:
    return dict(zip(files, map(_split_named_by, short_names(files)), strict=True))


def follow_file_names(sources: list[Source], settings: Settings) -> tuple[list[Source], Settings, list[str]]:
    """The files' order and the shares that put each file in the split it names, and what the user should be told."""
    split_of = splits_named([source.path for source in sources])
    named = set(split_of.values()) - {None}
    all_named = None not in split_of.values()
    given = {name: share for name, share in zip(SPLIT_NAMES, settings.shares or [], strict=False) if share}
    leaves_none_to_train = all_named and "train" in given and "train" not in named
    if len(named) < 2 or leaves_none_to_train or list(given) == ["train"]:
        return sources, settings, []
    if settings.split_by != "file":
        advice = f"the files' names say which split each is, but a split by {settings.split_by} does not follow them"
        return sources, settings, [f"{advice}. Give --split-by file."] if given else []

    ordered = sorted(sources, key=lambda source: SPLIT_NAMES.index(split_of[source.path])) if all_named else sources
    leaked = _held_out_in_training([source.path for source in ordered], split_of, given)
    shares_are_sound = bool(given) and ordered == sources and leaked is None
    if all_named and set(given) <= named:
        shares = [Fraction(list(split_of.values()).count(name), len(sources)) for name in SPLIT_NAMES]
        if shares == [given.get(name, 0) for name in SPLIT_NAMES]:
            return ordered, settings, []
        if not shares_are_sound:
            told = ["split has no effect: each file goes whole into the split that its name says"] if given else []
            return ordered, replace(settings, shares=shares), told
    if leaked:
        raise UsageError(
            f"this split by file would train on {leaked}. "
            "Give only files that are named train, val or test, and leave out --split: then their names decide."
        )
    return ordered, settings, ["the files are cut by the shares in split, and not by their names"] if given else []


def _held_out_in_training(
    files: list[LogPath], split_of: dict[LogPath, str | None], shares: dict[str, Fraction]
) -> LogPath | None:
    """Without a share for validation, its files may be trained on, as for a final fit."""
    held_out = ("val", "test") if "val" in shares else ("test",)
    training_files = math.ceil(shares.get("train", 0) * len(files))
    return next((file for file in files[:training_files] if split_of[file] in held_out), None)


def _split_named_by(path: str) -> str | None:
    """The file's own name comes first, and then its folders from the nearest."""
    for name in reversed(path.split(os.sep)):
        words = re.findall("[a-z]+", name.lower())
        splits = {_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD}
        if len(splits) == 1:
            return splits.pop()
    return None
