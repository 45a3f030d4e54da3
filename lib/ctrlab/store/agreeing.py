"""Whether stores can be joined: their columns must mean the same, and their ids must stand for the same tokens."""

from typing import TYPE_CHECKING

from ctrlab.errors import UsageError
from ctrlab.logs.description import Description
from ctrlab.logs.layout import few
from ctrlab.store.manifest import column_setting
from ctrlab.store.vocab import Vocab

if TYPE_CHECKING:
    from ctrlab.store.prepared import Store


def require_columns_of(latest: "Store", part: "Store") -> None:
    _require_same_clicks(latest, part)
    ours = _roles(latest.description)
    for role, names in _roles(part.description).items():
        if names != ours[role]:
            phrases = [_only_in(part, names, ours[role]), _only_in(latest, ours[role], names)]
            difference = ", and ".join(filter(None, phrases)) or f"{few(names, 8)} against {few(ours[role], 8)}"
            raise UsageError(
                f"{part.path} and {latest.path} cannot be joined, as they differ in their {role}: {difference}. "
                f"{_remedy(latest, part)}"
            )


def _require_same_clicks(latest: "Store", part: "Store") -> None:
    ours = latest.description.positive
    theirs = part.description.positive
    if not ours or not theirs or ours == theirs:
        return
    from ctrlab.logs.labels import mean_the_same  # it brings in the parsers

    if not mean_the_same(ours, theirs):
        raise UsageError(
            f"{part.path} and {latest.path} cannot be joined, as a click is {theirs} in one and {ours} in the other. "
            "Prepare both with one positive."
        )


def _only_in(store: "Store", names: list[str], others: list[str]) -> str | None:
    own = [name for name in names if name not in others]
    return f"only {store.path.name} has {few(own, 8)}" if own else None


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
