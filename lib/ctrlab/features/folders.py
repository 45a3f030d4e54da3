"""A `key=value` folder as a column. Its name has no type, so the feature that asks for it decides."""

import re

import numpy as np
import pyarrow as pa

from ctrlab.features.columns import BadEntry, Feature, FixedLen

_INTEGER = re.compile(r"-?[0-9]{1,19}")


def folder_column(value: str, feature: Feature, rows: int) -> pa.Array:
    """An empty value is null."""
    kind = folder_type(value, feature)
    try:
        single = pa.array([value or None], pa.string()).cast(kind)
    except pa.ArrowInvalid:
        wanted = "a 64-bit integer" if kind == pa.int64() else "a number"
        remedy = "Read text with varlen_feature and a hash_type"
        raise BadEntry(0, f"its folder says {value!r}, which is not {wanted}. {remedy}") from None
    return single.take(np.zeros(rows, np.int32))  # `pa.repeat` gives nulls one buffer for both values and validity


def folder_type(value: str, feature: Feature) -> pa.DataType:
    if isinstance(feature, FixedLen):
        return pa.int64() if isinstance(feature.default[0], int) else pa.float64()
    wants_text = feature.hash_type or feature.trans_int8
    return pa.int64() if _INTEGER.fullmatch(value) and not wants_text else pa.string()
