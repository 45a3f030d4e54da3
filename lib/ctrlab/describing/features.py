"""The role of a column that is neither a label, a time nor a list, and whether a feature gives the label away."""

import itertools
import math
import re
from collections import Counter

import pyarrow as pa

from ctrlab.describing.columns import FEW_BAD_ROWS, Column, Guess, example
from ctrlab.logs.known_logs import ID_NAME, OUTCOME_NAME

_AMOUNT = re.compile(r"-?[$€£¥]? ?-?(\d+|\d{1,3}([ ,.]\d{3})+)([.,]\d+)? ?[$€£¥%]?")
_FEW_CODES = 30
_ENOUGH_ROWS = 50  # for values that all differ to mean something
_NEARLY_ALL = 0.98  # a log may repeat a few rows
_EXACT_IN_FLOAT32 = 1 << 24
_ENOUGH_CLICKS = 10
_CHANCE = 1e-6  # that an ordinary column parts the clicks from the rest so well


def guess_weight(column: Column) -> Guess | None:
    has_gaps = column.gaps > column.cells.count(None)  # in a file without it, a row weighs 1
    if not column.name.is_weight or not column.is_numeric or has_gaps or min(column.numbers) < 0:
        return None
    values = f"from {min(column.numbers):g} to {max(column.numbers):g}"
    if column.name.plain == "weight" and len(column.values) > _FEW_CODES:
        return Guess.unsure("weight", f"{values}; if it is what a thing weighs, move it to dense")
    return Guess.sure("weight", f"how much a row counts, {values}")


def guess_bookkeeping(column: Column) -> Guess | None:
    """Indexes, the ids of rows, and what an earlier model said."""
    name = column.name
    all_differ = len(column.distinct) >= _NEARLY_ALL * len(column.cells)
    is_index_name = ID_NAME.fullmatch(name.bare) if name.is_given else False
    if name.is_prediction:
        return Guess.sure("keep", "what an earlier model or policy said, so no feature")
    if name.is_event_id:
        return Guess.sure("keep", "a row's id" if all_differ else "groups rows, and later rows have other values")
    if name.plain == "id" and (all_differ or _counts_rows(column)):
        return Guess.sure("keep", "a row's id")
    if is_index_name and name.plain != "id":
        return Guess.sure("ignore", "an index")
    if name.is_of_a_thing or name.kind == "dense" or column.is_folder:
        return None
    if not name.words and _counts_rows(column):
        return Guess.sure("ignore", "an index")
    is_measure = column.is_numeric and not (column.is_whole and (name.is_id or _rises(column) or _is_long(column)))
    if all_differ and len(column.cells) >= _ENOUGH_ROWS and not is_measure:
        return Guess.unsure("keep", "differs in every row, as a row's id does; if values do recur, it is sparse")
    return None


def guess_feature(column: Column) -> Guess:
    if column.arrow_type is not None and _is_opaque(column.arrow_type):
        return Guess.sure("ignore", f"{column.arrow_type} values, which no role can hold")
    if not column.values and not column.distinct:
        return Guess.unsure(column.name.kind or "sparse", "empty in the sample")
    if column.is_numeric or not column.values:
        return _of_numbers(column)
    if len(column.values) > 2 and all(map(_AMOUNT.fullmatch, column.values)) and column.name.kind != "sparse":
        amount = example(min(column.values - column.number_of.keys()))
        return Guess.unsure("sparse", f"amounts such as {amount}; it can be dense once they are plain numbers")
    if len(column.numbers) <= column.strays or column.name.kind == "sparse":
        return Guess.sure("sparse")
    as_numbers = _of_numbers(column)
    if as_numbers.role == "sparse":
        return Guess.sure("sparse")
    stray = example(min(column.values - column.number_of.keys()))
    if column.share(column.strays) <= FEW_BAD_ROWS:
        return Guess("dense", doubts=[f"a row with {stray} here is a bad row"], bad_rows=column.strays)
    return Guess.unsure("sparse", f"mostly numbers, but {stray} is none; it can be dense once such values are mended")


def suspected_leak(column: Column, clicks: list[bool]) -> str | None:
    """A sample can only suspect. The profile of the whole store gives the evidence."""
    remedy = "it may leak the label: if so, move it to ignore"
    if _parts(clicks, [cell in column.values for cell in column.cells]):
        return f"whether it has a value tells the click, so {remedy}"
    if column.is_numeric and _parts(clicks, [bool(column.number_of.get(str(cell))) for cell in column.cells]):
        return f"whether it is 0 tells the click, so {remedy}"
    if 1 < len(column.distinct) <= min(_FEW_CODES, len(clicks) // _ENOUGH_CLICKS):
        rows = Counter(column.cells)
        clicked = Counter(itertools.compress(column.cells, clicks))
        if _parts(clicks, [2 * clicked[cell] > rows[cell] for cell in column.cells]):
            return f"its value tells the click, so {remedy}"
    if column.name.is_aftermath or OUTCOME_NAME.fullmatch(column.name.plain):
        return f"named like an outcome, so {remedy}"
    return None


def _parts(clicks: list[bool], marked: list[bool]) -> bool:
    """Whether the marked rows, or the others, are all clicks, and are a good share of the clicks."""
    rate = sum(clicks) / len(clicks)
    counts = Counter(zip(marked, clicks, strict=True))
    for side in (True, False):
        hits = counts[side, True]
        is_pure = hits >= _NEARLY_ALL * (hits + counts[side, False])
        if is_pure and hits >= max(_ENOUGH_CLICKS, sum(clicks) / 2) and rate**hits < _CHANCE and rate < 0.9:
            return True
    return False


def _of_numbers(column: Column) -> Guess:
    name = column.name
    if not column.values:
        return Guess.unsure(name.kind or "sparse", f"only {example(column.texts[0])} in the sample")
    if not column.is_whole and name.stated_type != "token":
        is_code = (name.is_id or "version" in name.words) and len(column.values) < len(column.numbers) / 2
        return Guess.sure("sparse", "fractions, named as codes") if is_code else Guess.sure("dense")
    if name.kind == "dense":
        return Guess.sure("dense")
    if name.kind == "sparse":
        return Guess.sure("sparse", "" if name.words[-1:] in (["id"], ["categorical"]) else "numbers, named as codes")
    if any(len(text) > 1 and text.startswith("0") and text.isdecimal() for text in column.values):
        return Guess.sure("sparse", "numbers with leading zeros, so codes")
    if _is_long(column):
        return Guess.sure("sparse", "numbers too long to be amounts")
    # pandas writes any integers with a point once some are missing.
    if not column.gaps and not any(text.lstrip("-").isdecimal() for text in column.number_of):
        return Guess.sure("dense")
    if name.is_given and name.text[0].isdecimal() and not name.words:
        return Guess.sure("sparse", "whole numbers in a numbered field")
    least = min(column.numbers)
    most = max(column.numbers)
    span = f"whole numbers from {least:,.0f} to {most:,.0f}"
    if len(column.values) <= 2:
        return Guess.sure("sparse")
    if len(column.values) <= min(_FEW_CODES, len(column.numbers) / 3):
        return Guess.unsure("sparse", f"{len(column.values)} {span}; if they are amounts, it is dense")
    if _are_scattered(column.numbers):
        return Guess.unsure("sparse", f"{span}, which recur as ids do; if they are amounts, it is dense")
    return Guess.unsure("dense", f"{span}; if they are ids, it is sparse")


def _are_scattered(numbers: list[float]) -> bool:
    """Common counts lie side by side, and grow rarer with their size. Common ids lie anywhere."""
    counts = Counter(map(int, numbers))
    step = math.gcd(*counts)
    common = [number for number, count in counts.most_common(10) if count > 2]
    alone = [number for number in common if 4 * max(counts[number - step], counts[number + step]) < counts[number]]
    return len(common) >= 3 and len(alone) > len(common) / 2


def _steps(column: Column) -> list[float]:
    return [later - earlier for earlier, later in itertools.pairwise(column.numbers)] if column.is_numeric else []


def _counts_rows(column: Column) -> bool:
    """The sample jumps between its runs."""
    steps = _steps(column)
    return len(steps) >= 2 and steps.count(1) >= 0.9 * len(steps)


def _rises(column: Column) -> bool:
    steps = _steps(column)
    return sum(step >= 0 for step in steps) >= 0.9 * len(steps)


def _is_long(column: Column) -> bool:
    return sum(abs(number) > _EXACT_IN_FLOAT32 for number in column.numbers) > len(column.numbers) / 2


def _is_opaque(kind: pa.DataType) -> bool:
    is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    return is_bytes or pa.types.is_duration(kind) or (isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid())
