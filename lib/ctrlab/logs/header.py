"""Which of a text file's first lines names the columns, if any does."""

from ctrlab.errors import DataError
from ctrlab.logs.known_logs import LABEL_NAME, SHORT_LABEL_NAME, counts_rows, is_numbering
from ctrlab.logs.plain import is_missing, looks_like_number
from ctrlab.logs.roles import RoleOptions

_MOST_TITLE_LINES = 20
_ENOUGH_ROWS = 10  # to say what a column holds


def find_header(
    place: str, table: dict[int, list[str]], width: int, options: RoleOptions, has_header: bool | None
) -> int | None:
    """Its key in `table`. Lines above a header are a title. Without a header, nothing is passed over."""
    if has_header is False:
        return None
    lines = list(table.values())
    for above, (index, fields) in enumerate(list(table.items())[:_MOST_TITLE_LINES]):
        filled = [field for field in fields if field.strip()]
        if options.are_named_in(fields) and len(filled) > 1:
            return index
        only_words = not any(map(looks_like_number, filled))
        is_title = len(filled) < max(2, width / 2) and (only_words or len(filled) < 3)
        if is_title:
            continue
        if has_header:
            return index
        looks_like_names = only_words and len(filled) >= len(fields) - 2  # an index column or two may have no name
        if options.are_all_positions():  # which suggests that the user knows of no header
            could_be_names = looks_like_names and len(set(filled)) == len(filled)
            could_be_numbering = len(fields) < 10 and is_numbering(fields) and all(map(looks_like_number, fields))
            if could_be_names or could_be_numbering:
                raise DataError(f"{place}: the first row may be a header or data. Give --header or --no-header.")
        is_header = looks_like_names or is_numbering(fields) or _is_unlike(fields, lines[above + 1 :])
        return index if is_header else None
    return None


def _is_unlike(fields: list[str], below: list[list[str]]) -> bool:
    """For a header in which some names are numbers. A row with a bad value has others that recur in their columns."""
    names = [field.strip() for field in fields]
    filled = list(filter(None, names))
    if len(set(filled)) < len(filled) or len(filled) < len(names) - 2:
        return False
    rows = [row for row in below if len(row) >= len(names) and row != fields]
    columns = [{value.strip() for value in values} for values in zip(*rows, strict=False)]
    named = list(zip(names, columns, strict=False))
    above_numbers = [name for name, values in named if _is_word(name) and _are_numbers(values)]
    if any(LABEL_NAME.fullmatch(name) or SHORT_LABEL_NAME.fullmatch(name) for name in above_numbers):
        return True
    recurring = sum(name in values for name, values in named)
    is_enough = len(rows) >= _ENOUGH_ROWS or len(above_numbers) > max(len(names) / 2, 2)
    return is_enough and len(above_numbers) > recurring


def _is_word(field: str) -> bool:
    return not is_missing(field.encode()) and not looks_like_number(field)


def _are_numbers(values: set[str]) -> bool:
    return not any(map(_is_word, values)) and any(map(looks_like_number, values))


def fitted_header(header: list[str], rows: list[list[str]]) -> list[str]:
    """With as many names as all rows have fields, where one unnamed column makes the difference."""
    widths = {len(row) for row in rows}
    if widths == {len(header) - 1} and not header[-1].strip():
        return header[:-1]
    if widths == {len(header) + 1}:
        if not any(row[-1].strip() for row in rows):
            return [*header, ""]
        if counts_rows([row[0] for row in rows]):  # as R writes its rows' names
            return ["", *header]
    return header
