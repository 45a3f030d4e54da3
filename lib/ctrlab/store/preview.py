"""The first rows of a store or a text log, as a notebook shows them: with ids, and never a token."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ctrlab.util.showing import Summary

_ROWS = 5
_COLUMNS_OF_A_ROLE = 6


def preview(source: Any, facts: Mapping[str, object]) -> Summary:
    batch = source.take(slice(_ROWS))
    header = ["row", *(["label"] if source.labelled else []), *_cut(source.dense_names), *_cut(source.sparse_names)]
    rows = []
    for position, number in enumerate(batch.row.tolist()):
        label = [float(batch.label[position])] if source.labelled else []
        dense = ["" if math.isnan(value) else value for value in batch.dense[position].tolist()]
        rows.append([number, *label, *_cut(dense), *_cut(batch.sparse[position].tolist())])
    columns = {
        "labelled": "yes" if source.labelled else "no",
        "dense columns": len(source.dense_names),
        "sparse columns": len(source.sparse_names),
        "ids": sum(source.vocab.sizes),
    }
    return Summary({**facts, "rows": len(source), **columns}, header, rows)


def _cut(columns: Sequence[Any]) -> Sequence[Any]:
    if len(columns) <= _COLUMNS_OF_A_ROLE:
        return columns
    return [*columns[: _COLUMNS_OF_A_ROLE - 2], "…", columns[-1]]
