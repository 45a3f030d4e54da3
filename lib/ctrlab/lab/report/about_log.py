"""What a report says of the whole log, whichever notebooks run: `log` in results.json."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from ctrlab.lab.whole_log import WholeLog, file_names
from ctrlab.lab.wording import in_backticks
from ctrlab.logs.times import as_iso
from ctrlab.store import Store
from ctrlab.store.vocab import RESERVED

_COPIED_FROM_MANIFEST = ("rows", "clicks", "labelled", "dense", "sparse", "fingerprint", "warnings")
_ROWS_AT_ONCE = 1 << 16


def describe_log(log: WholeLog, prepare_seconds: float) -> dict[str, Any]:
    store = log.store
    manifest = store.manifest
    files = file_names(store)
    unread = _unread_columns(store)
    description = {
        "files": files,
        "bytes": sum(source["bytes"] for source in manifest["sources"]),
        "tokens": sum(len(store.vocab[name]) - RESERVED for name in store.description.vocabularies),
        "prepare_seconds": prepare_seconds,
        "alerts": json.loads(log.profile().alerts.to_json(orient="records")),
        "unread": list(unread),
        "uneven": _in_only_some_files(unread, files),
        "description": store.description.to_json(),
        "split": log.own_split,
    }
    return description | _labels_and_times(store) | {name: manifest[name] for name in _COPIED_FROM_MANIFEST}


def _labels_and_times(store: Store) -> dict[str, Any]:
    """The first and the last time, and for each further label its positive rows and how many of those are clicks."""
    further = store.label_names[1:]
    positive = np.zeros(len(further), np.int64)
    clicked = np.zeros(len(further), np.int64)
    times = []
    for start in range(0, len(store) if further or store.description.time else 0, _ROWS_AT_ONCE):
        batch = store[start : start + _ROWS_AT_ONCE]
        if batch.time is not None:
            times += [int(batch.time.min()), int(batch.time.max())]
        if further:
            labels = batch.label > 0.5
            positive += labels[:, 1:].sum(axis=0)
            clicked += labels[labels[:, 0], 1:].sum(axis=0)
    counts = zip(further, positive.tolist(), clicked.tolist(), strict=True)
    return {
        "further_labels": [{"name": name, "positive": rows, "clicked": clicks} for name, rows, clicks in counts],
        "times": [as_iso(min(times)), as_iso(max(times))] if times else [],
    }


def _unread_columns(store: Store) -> dict[str, list[int]]:
    """Those without a role, each with the numbers of the files that have it."""
    whole = store.description
    with_roles = {*whole.labels, whole.time, whole.weight, *whole.keep, *store.list_names, *dict(whole.vectors)}
    found = defaultdict(list)
    for number, source in enumerate(store.manifest["sources"]):
        layout = source["layout"]
        read = {layout["label"], *layout["dense"], *layout["sparse"], *with_roles}
        for column in layout["columns"]:
            if column not in read:
                found[column].append(number)
    return found


def _in_only_some_files(unread: dict[str, list[int]], files: list[str]) -> list[str]:
    """The profile does not see such a column come or go, as it is not read."""
    alike = defaultdict(list)
    for column, numbers in unread.items():
        if len(numbers) < len(files):
            alike[tuple(numbers)].append(column)
    sentences = []
    for having, columns in alike.items():
        # The first file that differs from those before it.
        change = next(number for number in range(len(files)) if (number in having) != (0 in having))
        sentences.append(
            f"The files differ in their columns: {files[change]} is the first "
            f"{'without' if 0 in having else 'with'} {in_backticks(columns)}, "
            f"found in {len(having):,} of the {len(files):,} files."
        )
    return sentences
