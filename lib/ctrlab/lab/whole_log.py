"""The reader's whole log as stores, which a report and all its notebooks share.

`store` has no split, so that the last days keep their own tokens: a profile names them, and samples are written from
them. A model is scored on `divided`, which has the log's own split, as the advised store will.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ctrlab.analysis.profiling import Profile
from ctrlab.errors import DataWarning
from ctrlab.lab.chosen_log import ChosenLog
from ctrlab.lab.kept_profile import kept_profile
from ctrlab.logs.files.paths import short_names
from ctrlab.preparing import prepare
from ctrlab.preparing.named_splits import splits_named
from ctrlab.store import Store
from ctrlab.store.manifest import SPLIT_NAMES

USUAL_SPLIT = {"split": "8:1:1", "split_by": "time"}


@dataclass(frozen=True)
class WholeLog:
    chosen: ChosenLog
    scratch: Path

    @cached_property
    def store(self) -> Store:
        return prepare(self.chosen.files, self.chosen.folder, **self.chosen.layout)

    @property
    def own_split(self) -> dict[str, Any]:
        """That of the file of settings, or else of the files' names, as arguments of `prepare`. It may be empty."""
        return self.chosen.split or _split_by_names(self.store)

    @cached_property
    def divided(self) -> Store:
        """`store` itself, if the log has no split of its own."""
        if not self.own_split:
            return self.store
        settings: dict[str, Any] = self.chosen.layout | self.own_split | {"sync": False}
        folder = self.scratch / f"{self.chosen.folder.name}-split"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # `store` has given them already
            return prepare(self.chosen.files, folder, **settings, quiet=True)

    def profile(self, by: str | int | None = None) -> Profile:
        """What it says of unknown tokens is of the reader's own split, if there is one."""
        found = kept_profile(self.store, self.scratch, by)
        if not self.own_split:
            return found
        of_split = kept_profile(self.divided, self.scratch, 1)
        others = found.alerts[found.alerts["kind"] != "unknown"]
        is_named = of_split.alerts["column"].isin(others.loc[others["kind"] == "row_id", "column"])
        unknown = of_split.alerts[(of_split.alerts["kind"] == "unknown") & ~is_named]
        alerts = pd.concat([others, unknown], ignore_index=True) if len(unknown) else others.reset_index(drop=True)
        return replace(found, alerts=alerts, columns=found.columns.assign(unknown=of_split.columns["unknown"]))


def file_names(store: Store) -> list[str]:
    """With the folders that tell them apart, such as `dt=2026-12-14/part-0.parquet`."""
    return short_names([source["path"] for source in store.manifest["sources"]])


def _split_by_names(store: Store) -> dict[str, Any]:
    """Empty unless every file is named for a split. Cut by position, such a log would train on its test file."""
    files = [Path(source["path"]) for source in store.manifest["sources"]]
    files_in = Counter(splits_named(files).values())
    if files_in[None] or not 0 < files_in["train"] < len(files):
        return {}
    return {"split": ":".join(str(files_in[name]) for name in SPLIT_NAMES), "split_by": "file"}
