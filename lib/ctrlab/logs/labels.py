"""`positive`: what counts as a click in a log whose labels are not 0 and 1."""

import math
import operator
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ctrlab.errors import UsageError
from ctrlab.logs.arrow import Causes, as_text, numbers_of, values_of
from ctrlab.logs.plain import LABEL_WORDS, MISSING_WORDS, BadRowError, parse_label, parse_number

_COMPARISONS = {
    ">=": operator.ge, "<=": operator.le, "!=": operator.ne, "==": operator.eq, ">": operator.gt, "<": operator.lt,
    "=": operator.eq,
}  # fmt: skip
_TEST = re.compile(rf"\s*({'|'.join(_COMPARISONS)})?\s*(.*?)\s*", re.DOTALL)
_MISSING = "the label is missing"


class _Test(NamedTuple):
    compare: Any
    value: float | str  # a word is in lower case


def check_positive(positive: object) -> str:
    """As a manifest records it."""
    if not isinstance(positive, str | int | float | np.generic):
        raise UsageError(f"positive must be a value such as yes, or a test such as '>=4', not {positive!r}")
    _test_of(str(positive))
    return str(positive).strip()


def mean_the_same(positive: str, other: str) -> bool:
    return _test_of(positive) == _test_of(other)


def _test_of(positive: str) -> _Test:
    match = _TEST.fullmatch(positive)
    assert match
    compare = _COMPARISONS[match[1] or "="]
    with suppress(BadRowError):
        number = _number_or_truth(match[2].encode())
        if not math.isnan(number):
            return _Test(compare, number)
    if not match[2] or match[2][0] in "<=>" or compare not in (operator.eq, operator.ne):
        raise UsageError(f"positive must be a value such as yes, or a test of a number such as '>=4', not {positive!r}")
    return _Test(compare, match[2].lower())


def _number_or_truth(field: bytes, decimal_comma: bool = False) -> float:
    truth = LABEL_WORDS.get(field.strip().lower())
    return parse_number(field, decimal_comma) if truth is None else truth


def labels_of(column: pa.Array, positive: str | None, decimal_comma: bool) -> tuple[NDArray[np.float32], Causes]:
    """A word is compared whatever its case, and without the spaces around it."""
    if positive is None:
        return numbers_of(column, parse_label, decimal_comma)
    compare, value = _test_of(positive)
    if isinstance(value, str):
        coded = as_text(column).fill_null("").dictionary_encode()
        words = pc.utf8_trim_whitespace(coded.dictionary).to_pylist()
        codes = values_of(coded.indices)
        clicks = np.array([compare(word.lower(), value) for word in words], np.float32)[codes]
        missing_words = MISSING_WORDS - {b"none", value.encode()}  # "none" is a usual word for no click
        is_missing = np.array([word.lower().encode() in missing_words for word in words], bool)[codes]
        causes: Causes = {}
    else:
        numbers, causes = numbers_of(column, _number_or_truth, decimal_comma)
        clicks = compare(numbers, np.float32(value)).astype(np.float32)
        is_missing = np.isnan(numbers)
    return clicks, dict.fromkeys(np.flatnonzero(is_missing).tolist(), _MISSING) | causes
