"""Which token a number, a boolean or a time stands for, when the log spelled it in a way of its own.

pandas writes `11.0` and `True`, Spark `1.0047882E7`, and people `007`. They come back as numbers and booleans, whose
*usual* spellings are `11`, `true`, `10047882` and `7`. Where a vocabulary lacks the usual spelling, the value stands
for a common token that reads as it, as does a float32 that Python has widened. Served text is never respelled.

Arrow pads a decimal to its scale and a time to its unit, which Python's values forget. Usual spellings are unpadded.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.logs.arrow import as_text
from ctrlab.logs.tokens import TokenTable
from ctrlab.store.token_files import arrow_integers
from ctrlab.store.vocab import UNKNOWN, Column

_TRUTH = r"(?i)^(true|false)$"
_PADDED_INTEGER = r"^(\+\d+|-?0\d+|-0|[+-]?\d+\.0*)$"
_DIGITS_THAT_COUNT = r"^(?:\+?(-?)0*([1-9]\d*)|[+-]?0*(0))(?:\.0*)?$"  # of such an integer
_FRACTION = r"^[+-]?(\d*\.\d*[1-9]\d*|\d+(\.\d*[eE][+-]?|[eE][+-])\d{1,2})$"  # 12e34 is more likely a hash
_BEYOND_A_FLOAT = r"[1-9](\.?\d){14,}\.?[1-9]"  # over 15 digits that count, so it may round to another value
_CLOCK = r"(?:\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d"
_ZONE = r"(Z|[+-]\d{4})?"
_PADDED_TIME = rf"^({_CLOCK})(?:\.0+|(\.\d*[1-9])0+){_ZONE}$"
_UNUSUAL = f"{_PADDED_INTEGER}|{_FRACTION}|{_TRUTH}|{_PADDED_TIME}"
_USUAL = rf"^-?\d+$|^{_CLOCK}(\.\d+)?{_ZONE}$"


class Spellings:
    def __init__(self, column: Column) -> None:
        self._column = column
        self._table = TokenTable()
        self._tokens = pa.nulls(1, pa.large_string())  # by the table's ids
        if column.buckets:
            return
        tokens, usual = _with_usual_spellings(column.tokens)
        fractions = _matching(tokens, _FRACTION)
        widened = fractions.cast(pa.float64()).cast(pa.float32(), safe=False).cast(pa.float64())
        is_still_fraction = pc.not_equal(pc.floor(widened), widened)
        tokens = pa.concat_arrays([tokens, fractions.filter(is_still_fraction)])
        usual = pa.concat_arrays([usual, as_text(widened.filter(is_still_fraction))])
        lacking = arrow_integers(np.flatnonzero(column.encode(usual) == UNKNOWN))
        _, firsts = np.unique(self._table.add_strings(usual.take(lacking)), return_index=True)
        self._tokens = pa.concat_arrays([self._tokens, tokens.take(lacking).take(arrow_integers(firsts))])

    def __bool__(self) -> bool:
        """Whether any value has another spelling than its usual one."""
        return len(self._tokens) > 1

    def respelled(self, values: pa.Array) -> pa.Array:
        """Numbers or booleans, as text."""
        return self.of_usual(as_text(values).fill_null(""))

    def repadded(self, texts: pa.Array) -> pa.Array:
        """Decimals or times, as text. A known one stays, since a log's files may pad one value in several ways."""
        texts = texts.fill_null("")
        is_unknown = self._column.encode(texts) == UNKNOWN
        if not is_unknown.any():
            return texts
        may_differ = pc.and_not(pa.array(is_unknown), pc.match_substring_regex(texts, _BEYOND_A_FLOAT))
        return pc.replace_with_mask(texts, may_differ, self.of_usual(usual_spellings(texts.filter(may_differ))))

    def of_usual(self, usual: pa.Array) -> pa.Array:
        ids = arrow_integers(self._table.find_strings(usual, 0).astype(np.int64))
        return pc.coalesce(self._tokens.take(ids), usual)


def may_be_values(tokens: pa.Array) -> pa.Array:
    return pc.match_substring_regex(tokens, f"{_USUAL}|{_UNUSUAL}")


def usual_spellings(tokens: pa.Array) -> pa.Array:
    unusual, usual = _with_usual_spellings(tokens)
    return pc.coalesce(usual.take(pc.index_in(tokens, unusual)), tokens)


def _matching(tokens: pa.Array, pattern: str) -> pa.Array:
    return tokens.filter(pc.match_substring_regex(tokens, pattern))


def _with_usual_spellings(tokens: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Those that may spell a value unusually, in their order within each kind."""
    candidates = _matching(tokens, _UNUSUAL)
    truths, integers, fractions = (_matching(candidates, pattern) for pattern in (_TRUTH, _PADDED_INTEGER, _FRACTION))
    times = _matching(candidates, _PADDED_TIME)
    usual = [
        pc.ascii_lower(truths),
        pc.replace_substring_regex(integers, _DIGITS_THAT_COUNT, r"\1\2\3"),
        as_text(fractions.cast(pa.float64())),
        pc.replace_substring_regex(times, _PADDED_TIME, r"\1\2\3"),
    ]
    return pa.concat_arrays([truths, integers, fractions, times]), pa.concat_arrays(usual)
