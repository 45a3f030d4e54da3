"""Whether stores can be joined: their columns must mean the same, and their ids must stand for the same tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ctrlab.errors import UsageError
from ctrlab.logs.description import Description
from ctrlab.logs.layout import few
from ctrlab.store.manifest import column_setting
from ctrlab.store.vocab import Vocab

if TYPE_CHECKING:
    from ctrlab.store.prepared import Store


def require_columns_of(latest: "Store", part: "Store") -> None:
    ours = _roles(latest.description)
    for role, names in _roles(part.description).items():
        if names == ours[role]:
            continue
        # A long list is cut, so it must begin with what differs.
        theirs = [name for name in names if name not in ours[role]] or names
        other = [name for name in ours[role] if name not in names] or ours[role]
        raise UsageError(
            f"{part.path} and {latest.path} cannot be joined, as they differ in their {role}: "
            f"{few(theirs, 8) or 'none'} against {few(other, 8) or 'none'}. "
            f"{_remedy(latest, part)}"
        )


def _remedy(latest: "Store", part: "Store") -> str:
    remedy = "Prepare one log with the other's store as vocab=, which brings its columns"
    if _roles(latest.description.plain) == _roles(part.description.plain):
        return f"{remedy}. If a log lacks some, join the plain() of each store."
    return f"{remedy}."


def _roles(description: Description) -> dict[str, list[str]]:
    """Only the labels' order matters. A part may lack the weight, which is then 1, and kept columns, which are null."""
    return {
        "labels": list(description.labels),
        "dense columns": sorted(description.dense),
        "sparse columns": sorted(description.sparse_names),
        "lists": sorted(column.name for column in description.lists),
        "time": [description.time] if description.time else [],
    }


def require_vocabulary_of(latest: "Store", part: "Store") -> None:
    for name in (*latest.sparse_names, *latest.list_names):
        if not _extends(latest.vocab, part.vocab, name):
            raise UsageError(
                f"{part.path} and {latest.path} cannot be joined, as their ids of {name} stand for other tokens. "
                "Prepare each log with the store of the one before it as vocab=, with or without extend=True."
            )


def _extends(later: Vocab, earlier: Vocab, name: str) -> bool:
    ours = later[name]
    theirs = earlier[name]
    has_same_bins = column_setting(later.facts, name, "edges") == column_setting(earlier.facts, name, "edges")
    if (ours.name, ours.buckets) != (theirs.name, theirs.buckets) or not has_same_bins:
        return False
    if ours.buckets or later.fingerprint == earlier.fingerprint:
        return True
    return ours.tokens[: len(theirs)].equals(theirs.tokens)


def kept_schema(parts: Sequence["Store"]) -> pa.Schema:
    schemas = [part._records.kept(np.empty(0, np.int64)).schema for part in parts if part.description.keep]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(
            f"the stores cannot be joined, as a kept column has another type in one of them ({error}). "
            "Prepare them from files of one format."
        ) from None
