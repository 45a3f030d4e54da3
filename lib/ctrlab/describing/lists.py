"""Which columns hold several tokens in a cell, what joins them, and whose vocabulary they share."""

import pyarrow as pa

from ctrlab.describing.columns import Column, Guess, example
from ctrlab.logs.description import MAX_LIST
from ctrlab.logs.separators import find_separator, items_of

_FEWEST_SHARED = 3  # tokens; fewer may be words such as `other`
_LEAST_OVERLAP = 0.05  # of a list's distinct items. A sample shows only a little of a large vocabulary.


def guess_nested(column: Column) -> Guess | None:
    """For what Arrow holds as a list or a record, and for text that is a list."""
    kind = column.arrow_type
    if kind is not None and pa.types.is_nested(kind):
        is_list = hasattr(kind, "value_type") and not pa.types.is_nested(kind.value_type)
        if not is_list:
            return Guess.sure("ignore", "nested records, which no role can hold")
        if pa.types.is_floating(kind.value_type):
            return _of_floats(column)
    if column.name.stated_type == "float_seq":
        return Guess.sure("ignore", "vectors as text; only Parquet's lists of floats can be dense")

    separator = None if column.is_numeric else find_separator(column.texts, column.name.is_list)
    if separator is None and not any(isinstance(cell, tuple) for cell in column.cells):
        return None
    guess = Guess("lists", options={} if separator is None else {"sep": separator})
    lists = _lists(column, guess)
    items = [item for items in lists for item in items]
    if separator and sum(map(_is_fraction, items)) > len(items) / 2:
        return Guess.sure("ignore", "vectors as text; only Parquet's lists of floats can be dense")
    longest = max(map(len, lists))
    guess.reasons.append(f"up to {longest:,} items")
    if longest > MAX_LIST:
        guess.options["last"] = str(MAX_LIST)
        guess.doubts.append("a store holds no more than these last items, and far fewer may do")
    if separator in (" ", ",") and not column.name.is_list and not column.texts[0].startswith(("[", "{")):
        joined = next((text for text in column.texts if separator in text), column.texts[0])
        guess.doubts.append(f"if {example(joined)} is one token, it is sparse")
    return guess


def share_vocabulary(column: Column, guess: Guess, sparse: list[Column]) -> None:
    """Small integers overlap by chance, so there the names must agree too."""
    items = {item for items in _lists(column, guess) for item in items}
    scores = {}
    for other in sparse:
        shared = len(items & other.distinct)
        if not shared:
            continue
        overlap = shared / len(items)
        is_named = column.name.may_list(other.name)
        is_evident = shared >= _FEWEST_SHARED and overlap >= max(_LEAST_OVERLAP, 5 * _density(other))
        if is_named or is_evident:
            scores[other] = (is_named, overlap, is_evident)
    if scores:
        owner = max(scores, key=lambda other: scores[other])
        guess.options["vocab"] = owner.name.called
        if scores[owner][2]:
            guess.reasons.append(f"they also occur in {owner.name.called}")
        else:
            guess.doubts.append(f"remove vocab unless they are values of {owner.name.called}")


def _of_floats(column: Column) -> Guess:
    lengths = {len(cell) for cell in column.cells if isinstance(cell, tuple)}
    if len(lengths) == 1 and 0 not in lengths and not column.texts:
        return Guess.sure("dense", f"a vector of {lengths.pop():,} numbers")
    return Guess.sure("ignore", "lists of numbers that are not all of one length")


def _lists(column: Column, guess: Guess) -> list[tuple[str, ...]]:
    lists = [cell for cell in column.cells if isinstance(cell, tuple)]
    return lists + [items_of(text, guess.options.get("sep", "|")) for text in column.distinct]


def _is_fraction(item: str) -> bool:
    whole, point, rest = item.lstrip("-").partition(".")
    return bool(point) and whole.isdecimal() and rest[:1].isdecimal() and "." not in rest


def _density(column: Column) -> float:
    """The chance that any integer of its range is among its values."""
    if not column.is_numeric:
        return 0.0
    return len(column.values) / (max(column.numbers) - min(column.numbers) + 1)
