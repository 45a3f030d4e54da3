"""Fitting each file to the log's description, whichever of its columns the file has.

A feature that a file lacks is missing there. A file that lacks most features is probably of another table, and is
refused, as is one that lacks a label or the time.
"""

from dataclasses import replace

from ctrlab.errors import DataError
from ctrlab.logs.description import Description, element_names
from ctrlab.logs.files import folder_columns
from ctrlab.logs.layout import Layout, few
from ctrlab.preparing.converting import Converter
from ctrlab.preparing.sources import Source


def with_converters(found: list[Source], description: Description) -> tuple[list[Source], list[str]]:
    """Sources that give the description's columns in its order, and warnings of those that some lack."""
    layouts = dict.fromkeys(source.layout for source in found)
    in_order = {layout: _in_order(layout, description) for layout in layouts}
    wanted = wanted_columns(description)
    absent = {layout: [name for name in wanted if name not in layout.columns] for layout in layouts}
    for layout in layouts:
        if layout.label is None:  # then the log has none, or has it in the folders' names
            absent[layout] += description.labels[:1]
    is_direct = description.fits_format_1 and description.positive is None and not description.vectors
    lacking_in: dict[str, list[Source]] = {}
    sources = []
    for source in found:
        layout = in_order[source.layout]
        converter = None
        if absent[source.layout] or not is_direct:
            in_folders = folder_columns(source.path)
            values = tuple((name, in_folders[name]) for name in absent[source.layout] if name in in_folders)
            converter = Converter(description, layout, values)
            lacking = [name for name in absent[source.layout] if name not in in_folders]
            lacking = _without_vectors_spelled_out(lacking, description, layout)
            _check_lacking(source, lacking, description)
            for name in lacking:
                lacking_in.setdefault(name, []).append(source)
        is_as_found = converter is None and layout == source.layout
        sources.append(source if is_as_found else replace(source, layout=layout, converter=converter))
    return sources, _warnings(lacking_in, len(found), description.weight)


def _check_lacking(source: Source, lacking: list[str], description: Description) -> None:
    for name in filter(None, [*description.labels, description.time]):
        if name in lacking:
            role = "time" if name == description.time else "label"
            raise DataError(f"{source.path} lacks the {role} {name}. Leave out that file, or that {role}.")
    wanted = features(description)
    lacking = [name for name in lacking if name in wanted]
    has_only_numbers = all(map(str.isdecimal, source.layout.columns))
    if 2 * len(lacking) > len(wanted) or (lacking and has_only_numbers):
        raise DataError(
            f"{source.path} does not have the columns of the other files: it lacks {few(lacking, 8)}. "
            "Leave it out, or name the columns that most files have, with --dense and --sparse."
        )


def _warnings(lacking_in: dict[str, list[Source]], file_count: int, weight: str | None) -> list[str]:
    messages = []
    together: dict[str, list[str]] = {}
    for name, sources in lacking_in.items():
        files = f"{sources[0].path} lacks"
        if len(sources) > 1:
            files = f"{len(sources):,} of {file_count:,} files, such as {sources[0].path}, lack"
        if name == weight:
            messages.append(f"{files} the weight {name}, so each row there weighs 1")
        else:
            together.setdefault(files, []).append(name)
    for files, names in together.items():
        messages.append(f"{files} {few(names, 8)}, which {'is' if len(names) == 1 else 'are'} missing there")
    return messages


def features(description: Description) -> list[str]:
    """As files have them: a vector is one column."""
    elements = {element for vector in description.vectors for element in element_names(*vector)}
    dense = [name for name in description.dense if name not in elements]
    return [*dense, *dict(description.vectors), *description.sparse, *(column.name for column in description.lists)]


def wanted_columns(description: Description) -> list[str]:
    """A first label that is in the files is left out, as each may have its own name for it."""
    single = filter(None, [description.time, description.weight])
    return list(dict.fromkeys([*description.labels[1:], *features(description), *single, *description.keep]))


def _without_vectors_spelled_out(lacking: list[str], description: Description, layout: Layout) -> list[str]:
    spelled_out = [name for name, length in description.vectors if element_names(name, length)[0] in layout.columns]
    return [name for name in lacking if name not in spelled_out]


def _in_order(layout: Layout, description: Description) -> Layout:
    present = set(layout.columns)
    dense = tuple(name for name in description.dense if name in present)
    return replace(layout, dense=dense, sparse=tuple(name for name in description.sparse if name in present))
