"""How a text file is written, where `prepare` would have to be told: a rarer delimiter, or an unusual first line."""

from ctrlab.errors import DataError
from ctrlab.logs.detect import NoDelimiterError, TextForm, text_form
from ctrlab.logs.files import LogPath
from ctrlab.logs.other_formats import refuse_by_lines
from ctrlab.logs.roles import RoleOptions

_RARER_DELIMITERS = "\x01| "  # the first is Hive's


def guess_form(path: LogPath, delimiter: str | None, header: bool | None) -> TextForm:
    form = _form(path, delimiter, header) if delimiter else _with_any_delimiter(path, header)
    if delimiter is None:
        refuse_by_lines(path, form.lines)
    if header is None and form.has_names and _recurs(form):
        return _form(path, form.delimiter, False)
    return form


def _form(path: LogPath, delimiter: str | None, header: bool | None) -> TextForm:
    return text_form(path, RoleOptions(None, None, None, None), delimiter, header)


def _with_any_delimiter(path: LogPath, header: bool | None) -> TextForm:
    """Lists in the cells may hold a usual delimiter, but not equally often in every line."""
    try:
        usual = _form(path, None, header)
    except NoDelimiterError:
        if rarer := _with_rarer_delimiter(path, header):
            return rarer
        raise DataError(f"{path}: found no delimiter that parts its lines into columns. Give --delimiter.") from None
    if usual.is_regular:
        return usual
    return _with_rarer_delimiter(path, header) or usual


def _with_rarer_delimiter(path: LogPath, header: bool | None) -> TextForm | None:
    forms = (_form(path, delimiter, header) for delimiter in _RARER_DELIMITERS)
    return next((form for form in forms if form.is_regular), None)


def _recurs(form: TextForm) -> bool:
    """Whether the first line of a table of words is a row like the others."""
    rows = [row for row in form.rows if row != form.header]  # files that were joined repeat their header
    recurring = [name in values for name, *values in zip(form.header or [], *rows, strict=False) if name]
    return sum(recurring) >= len(recurring) / 2
