"""Which columns `prepare` can leave out only together."""

from collections.abc import Iterable

from ctrlab.logs.description import Description, bin_name, element_names


def features(description: Description) -> list[str]:
    return [*description.dense, *description.sparse_names, *(column.name for column in description.lists)]


def vector_of(description: Description) -> dict[str, str]:
    """For each dense column that is an element of one."""
    return {element: name for name, length in description.vectors for element in element_names(name, length)}


def with_companions(columns: Iterable[str], description: Description) -> list[str]:
    """An element takes the rest of its vector with it, and a number takes its bins."""
    names = list(columns)
    vectors = vector_of(description)
    dropped_vectors = {vectors[name] for name in names if name in vectors}
    names += [element for element, vector in vectors.items() if vector in dropped_vectors]
    names += [bin_name(name) for name, _ in description.bins if name in names]
    return list(dict.fromkeys(names))
