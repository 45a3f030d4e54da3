"""Files whose names say which split they are, such as `train.csv`, `valid.csv` and `test/part-0`.

In alphabetical order `test` comes first, where a split by position would train on it. So a split by file follows the
names. They count only if they name two splits or more, since `ab_test_1.csv` and `ab_test_2.csv` are just two days.
"""

import os
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from ctrlab.errors import UsageError
from ctrlab.preparing.settings import Settings
from ctrlab.preparing.sources import Source
from ctrlab.store.manifest import SPLIT_NAMES

_SPLIT_OF_WORD = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val", "eval": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def follow_file_names(sources: list[Source], settings: Settings) -> tuple[list[Source], Settings, list[str]]:
    """The files' order and the shares that put each file in the split it names, and what the user should be told."""
    root = Path(os.path.commonpath([source.path.parent for source in sources]))
    split_of = {source.path: _split_named_by(source.path.relative_to(root)) for source in sources}
    named = set(split_of.values()) - {None}
    if len(named) < 2:
        return sources, settings, []
    if settings.split_by != "file":
        advice = f"the files' names say which split each is, but a split by {settings.split_by} does not follow them"
        return sources, settings, [f"{advice}. Give --split-by file."] if settings.shares else []

    given = dict(zip(SPLIT_NAMES, settings.shares or [], strict=False))
    wanted = {name for name, share in given.items() if share}
    all_named = None not in split_of.values()
    if all_named:
        sources = sorted(sources, key=lambda source: SPLIT_NAMES.index(split_of[source.path]))
    if all_named and wanted <= named:
        files = [list(split_of.values()).count(name) for name in SPLIT_NAMES]
        shares = [Fraction(count, len(sources)) for count in files]
        if shares == [given.get(name, 0) for name in SPLIT_NAMES]:
            return sources, settings, []
        told = ["split has no effect: each file goes whole into the split that its name says"] if given else []
        return sources, replace(settings, shares=shares), told
    if not given:
        return sources, settings, []

    # Some file names no split, or the user asks for a split that no file names. Then only the shares can decide.
    training_files = given["train"] * len(sources)
    for position, source in enumerate(sources):
        if position < training_files and split_of[source.path] in ("val", "test"):
            raise UsageError(
                f"this split by file would train on {source.path}. "
                "Give only files that are named train, val or test, and leave out --split: then their names decide."
            )
    return sources, settings, ["the files' names do not settle every split, so they are cut by the shares in split"]


def _split_named_by(path: Path) -> str | None:
    """The file's own name comes first, and then its folders from the nearest."""
    for name in reversed(path.parts):
        words = re.findall("[a-z]+", name.lower())
        splits = {_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD}
        if len(splits) == 1:
            return splits.pop()
    return None
