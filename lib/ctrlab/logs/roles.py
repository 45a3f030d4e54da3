"""Which column is the label, which are dense and which sparse.

A known log brings its own roles, and the user's options adjust them. Any other table has only the options: its label
may go by its name, and unless sparse columns are chosen, all that are left but for an id are sparse.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from ctrlab.errors import DataError
from ctrlab.logs.known_logs import (
    AVAZU,
    HOW_TO_NAME,
    ID_NAME,
    LABEL_NAME,
    Positions,
    Sample,
    recognise_by_names,
    recognise_by_shape,
)
from ctrlab.logs.layout import Layout, few

__all__ = ["AVAZU", "ROLES", "ColumnChoice", "RoleOptions", "assign_roles"]

# Selectors in a list, or in one string with commas. A selector is a name, a pattern (C*), a position or a range (1-13).
ColumnChoice = str | Iterable[str | int] | None

ROLES = ("label", "dense", "sparse", "ignore")
_RANGE = re.compile(r"(\d{1,5})-(\d{1,5})")


class RoleOptions:
    """The columns that the user chose for each role."""

    def __init__(
        self, label: str | int | None, dense: ColumnChoice, sparse: ColumnChoice, ignore: ColumnChoice
    ) -> None:
        # A role that was not given is absent. One with no selectors is meant to have no columns.
        self.selectors: dict[str, list[str]] = {}
        labels = None if label is None else [label]
        for role, choice in zip(ROLES, (labels, dense, sparse, ignore), strict=True):
            if choice is not None:
                selectors = choice.split(",") if isinstance(choice, str) else choice
                self.selectors[role] = [str(selector).strip() for selector in selectors if selector != ""]
        self._all = [selector for selectors in self.selectors.values() for selector in selectors]

    def are_all_positions(self) -> bool:
        return bool(self._all) and all(selector.isdecimal() or _RANGE.fullmatch(selector) for selector in self._all)

    def are_named_in(self, fields: list[str]) -> bool:
        names = {selector for selector in self._all if not selector.isdecimal()}
        return bool(names) and names <= {field.strip() for field in fields}


def assign_roles(header: list[str] | None, rows: list[list[str]], options: RoleOptions) -> Layout:
    sample = Sample(header, rows)
    layout = _recognise(sample, options)
    if layout is None:
        labels = [name for name in sample.names if LABEL_NAME.fullmatch(name)]
        layout = Layout(tuple(sample.names), labels[0] if len(labels) == 1 else None, (), ())
    return _with_options(layout, sample.names, options)


def _recognise(sample: Sample, options: RoleOptions) -> Layout | None:
    """A log that is not recognised is an error, unless the user has chosen its features."""
    given: Positions = {role: [] for role in ROLES}
    for role, selectors in options.selectors.items():
        for selector in selectors:
            given[role] += _select(selector, sample.names)
    chose_features = "dense" in options.selectors or "sparse" in options.selectors
    try:
        if sample.has_names:
            layout = recognise_by_names(sample, given)
            # A table with names of its own, whose features the user lists, is not taken for what it resembles.
            if layout or chose_features:
                return layout
        return recognise_by_shape(sample, given)
    except DataError:
        if chose_features:
            return None
        raise


def _select(selector: str, own_names: Sequence[str], standard_names: Sequence[str] = ()) -> list[int]:
    """The positions that it means. A column answers to the file's own name for it, and to a known log's."""
    for names in (own_names, standard_names):
        if selector in names:
            return [names.index(selector)]
    if bounds := _RANGE.fullmatch(f"{selector}-{selector}" if selector.isdecimal() else selector):
        first, last = map(int, bounds.groups())
        return list(range(first, last + 1)) if last < len(own_names) else []
    matching: set[int] = set()
    for names in (own_names, standard_names):
        matching |= {position for position, name in enumerate(names) if fnmatchcase(name.lower(), selector.lower())}
    # C* is not meant to take `click`, nor I* to take `Id`.
    features = {position for position in matching if not _is_label_or_id(own_names[position])}
    return sorted(features or matching)


def _is_label_or_id(name: str) -> bool:
    return bool(LABEL_NAME.fullmatch(name) or ID_NAME.fullmatch(name))


def _with_options(layout: Layout, own_names: list[str], options: RoleOptions) -> Layout:
    chosen = _chosen_roles(layout, own_names, options)

    def columns_of(role: str, default: Iterable[str]) -> tuple[str, ...]:
        if role in options.selectors:
            return tuple(name for name in chosen if chosen[name] == role)
        return tuple(name for name in default if name not in chosen)

    labels = columns_of("label", [layout.label] if layout.label else [])
    if len(labels) > 1:
        raise DataError(f"--label names {len(labels)} columns: {few(labels, 8)}")
    dense = columns_of("dense", layout.dense)
    rest = [name for name in layout.columns if name not in labels + dense and not ID_NAME.fullmatch(name)]
    sparse = columns_of("sparse", layout.sparse or rest)
    if not dense and not sparse:
        raise DataError(f"no column is left as a feature. {HOW_TO_NAME}")
    return Layout(layout.columns, labels[0] if labels else None, dense, sparse)


def _chosen_roles(layout: Layout, own_names: list[str], options: RoleOptions) -> dict[str, str]:
    """The role of each column that the user chose, in the order chosen.

    A range or a pattern may cover a column that has a role already. The earlier role then stays, except that `ignore`
    overrides dense and sparse.
    """
    chosen: dict[str, str] = {}
    for role, selectors in options.selectors.items():
        for selector in selectors:
            positions = _select(selector, own_names, layout.columns)
            if not positions:
                raise DataError(f"--{role} names {selector!r}, but the columns are {few(own_names, 45)}")
            for position in positions:
                name = layout.columns[position]
                earlier_role = chosen.setdefault(name, role)
                if role == "ignore":
                    if earlier_role != "label":
                        chosen[name] = role
                elif earlier_role != role and len(positions) == 1:
                    raise DataError(f"column {name} is named by both --{earlier_role} and --{role}")
    return chosen
