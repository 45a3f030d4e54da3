"""Whether cells of text are lists, and what joins their items, judged from a sample.

`a|b` may be a list or one compound token, and `New York` is no list. Lists differ in length, and their items recur in
other company.
"""

import re
from collections.abc import Sequence

_SURE_SEPARATORS = "|^\x02"  # Hive joins items with the last
_ALSO_IN_TEXT = ";, "
_IN_BRACKETS = re.compile(r"\[.*\]|\{(?!.*(?:['\"]\s*:|=)).*\}", re.DOTALL)  # or in Postgres's braces, with no keys


def find_separator(cells: Sequence[str], is_named_as_list: bool = False) -> str | None:
    """`cells` are not empty."""
    distinct = set(cells)
    if distinct and all(map(_IN_BRACKETS.fullmatch, distinct)):
        if any(cell[1:].lstrip().startswith(("[", "{")) for cell in distinct):
            return None
        if all(cell.startswith("{") for cell in distinct):  # an id may be written in braces too
            return "," if any("," in cell or cell == "{}" for cell in distinct) else None
        is_spaced = not any("," in cell for cell in distinct) and any(" " in cell for cell in distinct)
        return " " if is_spaced else ","
    for separator in _SURE_SEPARATORS + _ALSO_IN_TEXT:
        joined = sum(separator in cell for cell in distinct)
        if joined and _are_lists(distinct, joined, separator, is_named_as_list):
            return separator
    return None


def items_of(cell: str, separator: str) -> tuple[str, ...]:
    if separator not in ", ":
        return tuple(filter(None, cell.split(separator)))
    items = [item.strip(" '\"") for item in cell.strip("[]{}").split(separator)]
    return tuple(filter(None, items))


def _are_lists(cells: set[str], joined: int, separator: str, is_named_as_list: bool) -> bool:
    if any(cell.startswith("{") or "://" in cell for cell in cells):
        return False  # JSON, or addresses
    if is_named_as_list:
        return True
    lists = [items_of(cell, separator) for cell in cells]
    if len(set(map(len, lists))) < 2 or joined < len(cells) / 10:
        return False
    items = [item for items in lists for item in items]
    if separator in _SURE_SEPARATORS:
        return joined >= 3 or len(set(items)) < len(items)
    are_ids = all(item.isascii() and item.replace("_", "").isalnum() and item[-1].isdecimal() for item in items)
    are_thousands = separator == "," and all(len(item) == 3 for items in lists for item in items[1:])
    if are_ids:
        return joined >= 3 and not (are_thousands and all(map(str.isdecimal, items)))
    return len(set(items)) < len(cells) / 2
