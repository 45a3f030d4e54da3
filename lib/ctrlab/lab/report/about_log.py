"""What a report says of the whole log, whichever notebooks run: `log` in results.json."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from ctrlab.lab.kept_profile import kept_profile
from ctrlab.lab.wording import in_backticks
from ctrlab.logs.files.paths import short_names
from ctrlab.store import Store

_COPIED_FROM_MANIFEST = ("rows", "clicks", "labelled", "dense", "sparse", "fingerprint", "warnings")


def describe_log(store: Store, prepare_seconds: float, scratch: Path) -> dict[str, Any]:
    manifest = store.manifest
    paths = [source["path"] for source in manifest["sources"]]
    unread = _unread_columns(manifest["sources"])
    alerts = kept_profile(store, scratch).alerts
    description = {
        "files": [Path(path).name for path in paths],
        "bytes": sum(source["bytes"] for source in manifest["sources"]),
        "tokens": sum(size - 2 for size in store.vocab.sizes),  # ids 0 and 1 are for missing and unknown
        "prepare_seconds": prepare_seconds,
        "alerts": json.loads(alerts.to_json(orient="records")),
        "unread": list(unread),
        "uneven": _in_only_some_files(unread, short_names(paths)),
    }
    return description | {name: manifest[name] for name in _COPIED_FROM_MANIFEST}


def _unread_columns(sources: list[dict[str, Any]]) -> dict[str, list[int]]:
    """Those without a role, each with the numbers of the files that have it."""
    found = defaultdict(list)
    for number, source in enumerate(sources):
        layout = source["layout"]
        read = {layout["label"], *layout["dense"], *layout["sparse"]}
        for column in layout["columns"]:
            if column not in read:
                found[column].append(number)
    return found


def _in_only_some_files(unread: dict[str, list[int]], files: list[str]) -> list[str]:
    """A store cannot hold such a column, so the profile does not see it come or go."""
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
