"""The first rows of a store or a text log, as a notebook shows them: with ids, and never a token or a kept value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctrlab.store.batch import EventBatch
from ctrlab.util.showing import Summary

_ROWS = 5
_COLUMNS_OF_A_ROLE = 6

_Column = tuple[str, Sequence[object]]  # a heading, and the cells below it


def preview(source: Any, facts: Mapping[str, object]) -> Summary:
    batch = EventBatch(*source.take(slice(_ROWS)))
    dense = [["" if math.isnan(value) else value for value in values] for values in batch.dense.T.tolist()]
    roles: list[list[_Column]] = [
        [("row", batch.row.tolist())],
        _labels(source, batch),
        [] if batch.time is None else [("time (UTC)", _shown_times(batch.time))],
        [] if batch.weight is None else [("weight", batch.weight.tolist())],
        list(zip(source.dense_names, dense, strict=True)),
        list(zip(source.sparse_names, batch.sparse.T.tolist(), strict=True)),
        [(name, [_shown_list(ids) for ids in lists.tolist()]) for name, lists in (batch.lists or {}).items()],
    ]
    gap = ("…", ["…"] * len(batch.row))
    header, cells = zip(*(column for role in roles for column in _cut(role, gap)), strict=True)
    return Summary({**facts, "rows": len(source), **_counts(source)}, header, list(zip(*cells, strict=True)))


def _labels(source: Any, batch: EventBatch) -> list[_Column]:
    if batch.label is None:
        return []
    if batch.label.ndim == 1:
        return [("label", batch.label.tolist())]
    return list(zip(source.label_names, batch.label.T.tolist(), strict=True))


def _shown_times(times: Any) -> list[str]:
    return [text.replace("T", " ") for text in np.datetime_as_string(times.view("datetime64[us]"), "s").tolist()]


def _shown_list(ids: list[int]) -> str:
    return f"[{', '.join(map(str, _cut(ids, '…')))}]"


def _counts(source: Any) -> dict[str, object]:
    counts: dict[str, object] = {
        "labelled": "yes" if source.labelled else "no",
        "dense columns": len(source.dense_names),
        "sparse columns": len(source.sparse_names),
    }
    lists = getattr(source, "list_names", [])
    if lists:
        counts["lists"] = len(lists)
    if hasattr(source, "description") and source.description.keep:
        counts["kept"] = ", ".join(source.description.keep)
    vocabularies = [source.vocab[name] for name in (*source.sparse_names, *lists)]
    sizes = {column.name: len(column) for column in vocabularies}  # a shared one counts once
    return counts | {"ids": sum(sizes.values())}


def _cut(items: Sequence[Any], gap: object) -> Sequence[Any]:
    if len(items) <= _COLUMNS_OF_A_ROLE:
        return items
    return [*items[: _COLUMNS_OF_A_ROLE - 2], gap, items[-1]]
