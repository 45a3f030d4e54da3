"""Which column is the label, which are dense and which sparse.

A known log brings its own roles, and so does a store whose vocabulary is given. The user's options adjust them. Any
other table has only the options: its label may go by its name, and unless sparse columns are chosen, all that are left
but for an id are sparse.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from ctrlab.errors import DataError
from ctrlab.logs.description import Description
from ctrlab.logs.known_logs import (
    AVAZU,
    HOW_TO_NAME,
    ID_NAME,
    LABEL_NAME,
    SHORT_LABEL_NAME,
    Positions,
    Sample,
    is_numbering,
    recognise_by_names,
    recognise_by_shape,
)
from ctrlab.logs.layout import Layout, few
from ctrlab.util.checks import did_you_mean

__all__ = ["AVAZU", "ROLES", "ColumnChoice", "RoleOptions", "assign_roles"]

# Selectors in a list, or in one string with commas. A selector is a name, a pattern (C*), a position or a range (1-13).
ColumnChoice = str | Iterable[str | int] | None

ROLES = ("label", "dense", "sparse", "ignore")
_RANGE = re.compile(r"(\d{1,5})-(\d{1,5})")
TYPED_NAME = re.compile(r"(.+):\w+")  # as in RecBole's `rating:float`


class NoSuchColumnError(DataError):
    def __init__(self, message: str, role: str = "", selector: str = "", columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.role = role
        self.selector = selector
        self.columns = list(columns)
        self.place = ""  # with which the message begins


class TwoRolesError(DataError):
    def __init__(self, message: str, column: str = "", roles: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.column = column
        self.roles = roles


def no_such_column(role: str, selector: str, columns: Sequence[str], place: str = "") -> NoSuchColumnError:
    option = role if role in ("bins", "min_count", "buckets") else f"--{role}"
    kind = {"bins": "dense columns", "min_count": "vocabularies", "buckets": "vocabularies"}.get(role, "columns")
    message = f"{option} names {selector!r}, but the {kind} are {few(columns, 45) or 'none'}"
    if nearest := did_you_mean(selector, columns):
        message += f".{nearest}"
    error = NoSuchColumnError(f"{place}: {message}" if place else message, role, selector, columns)
    error.place = place
    return error


def as_selectors(choice: str | Iterable[str | int]) -> list[str]:
    selectors = choice.split(",") if isinstance(choice, str) else choice
    return [str(selector).strip() for selector in selectors if selector != ""]


@dataclass(frozen=True)
class Inherited:
    """The roles that come with a vocabulary."""

    description: Description
    columns: tuple[str, ...]  # all those of its first file
    dense: tuple[str, ...] | None  # with vectors under their own names; None to find them as in any log

    @property
    def features(self) -> set[str]:
        return {*(self.dense or ()), *self.description.sparse, *(column.name for column in self.description.lists)}

    @property
    def without_labels(self) -> list[str]:
        return [name for name in self.columns if name not in self.description.labels]

    @property
    def is_numbered(self) -> bool:
        return all(map(str.isdecimal, self.columns))

    def can_name(self, columns: list[str]) -> bool:
        """Columns that only have numbers must be the same ones, or some would be taken for their neighbours."""
        return not self.is_numbered or columns in (list(self.columns), self.without_labels)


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
                self.selectors[role] = as_selectors(choice)
        self.others: list[str] = []  # selectors of roles that a layout does not hold, such as the time
        self.mentioned: list[str] = []  # names in other settings
        self.inherited: Inherited | None = None
        # With a set here, a file may lack what a selector names, and the selectors that some file has are noted.
        self.matched: set[str] | None = None
        self.first_place = ""  # where the first file names its columns
        self.own_names: dict[str, None] = {}  # of all the files
        self.warned_of: set[str] = set()  # so that a doubt is told for one file, and not for each
        self.names_given: dict[str, str] = {}  # what a name in a header became, in the first file that has it

    @property
    def _all(self) -> list[str]:
        return [selector for selectors in (*self.selectors.values(), self.others) for selector in selectors]

    def are_all_positions(self) -> bool:
        return bool(self._all) and all(selector.isdecimal() or _RANGE.fullmatch(selector) for selector in self._all)

    def are_named_in(self, fields: list[str]) -> bool:
        """Most of the plain names will do, as a file may lack a column."""
        present = {field.strip() for field in fields}
        for selectors in (self._all, self.inherited.columns if self.inherited else ()):
            names = {name for name in selectors if not name.isdecimal() and not _RANGE.fullmatch(name)}
            names = {name for name in names if name in present or not re.search(r"[*?[]", name)}
            if 2 * len(names & present) > len(names):
                return True
        return False

    def names_for(self, header: list[str] | None, width: int) -> list[str] | None:
        """A header `rating:float` becomes `rating` if it is called so, and an unlabelled log's numbers do not shift."""
        known = self.inherited.columns if self.inherited else ()
        if self.inherited and self.inherited.is_numbered and (header is None or is_numbering(header)):
            lacks_labels = len(self.inherited.without_labels) == width < len(known)
            if lacks_labels and not self.selectors:
                return self.inherited.without_labels
        if header is None:
            return None
        called = {*self._all, *self.mentioned, *known} - {name.strip() for name in header}
        typed = [TYPED_NAME.fullmatch(name.strip()) for name in header]
        bare = [match[1] if match and match[1] in called else name for name, match in zip(header, typed, strict=True)]
        return list(spelled_as(bare, {*self.mentioned, *set(self._all).intersection(bare)}))


def assign_roles(header: list[str] | None, rows: list[list[str]], options: RoleOptions) -> Layout:
    sample = Sample(options.names_for(header, len(rows[0])), rows)
    options.own_names |= dict.fromkeys(sample.names)
    if options.inherited and options.inherited.can_name(sample.names):
        layout = _inherit(sample, options, options.inherited)
    else:
        layout = _recognise(sample, options) or _bare(sample)
    layout = _with_options(layout, sample, options)
    options.names_given = dict(zip(header or [], layout.columns, strict=False)) | options.names_given
    return layout


def _bare(sample: Sample) -> Layout:
    labels = [name for name in sample.names if LABEL_NAME.fullmatch(name)]
    if not labels:
        short = sample.positions_named(SHORT_LABEL_NAME)
        labels = [sample.names[position] for position in short if sample.columns[position].is_binary()]
    return Layout(tuple(sample.names), labels[0] if len(labels) == 1 else None, (), ())


def _recognise(sample: Sample, options: RoleOptions, without_role: Iterable[str] = ()) -> Layout | None:
    """A log that is not recognised is an error, unless the user has chosen its features or described it further."""
    given: Positions = {role: [] for role in ROLES}
    for role, selectors in options.selectors.items():
        for selector in selectors:
            given[role] += select(selector, sample.names)
    others = [position for selector in options.others for position in select(selector, sample.names)]
    unused = [sample.names.index(name) for name in without_role if name in sample.names]
    given["ignore"] += others + unused
    chose_features = "dense" in options.selectors or "sparse" in options.selectors
    try:
        layout = recognise_by_names(sample, given) if sample.has_names else None
        # A table with names of its own, whose features the user lists, is not taken for what it resembles.
        if layout is None and not (sample.has_names and (chose_features or others)):
            layout = recognise_by_shape(sample, given)
    except DataError:
        if chose_features:
            return None
        raise
    if layout and layout.label and others and sample.has_names:
        layout = _with_own_label_name(layout, sample.names)
    return layout


def _with_own_label_name(layout: Layout, own_names: list[str]) -> Layout:
    """A known log's label is called `label`, which would not tell it from a second one."""
    columns = [own if name == layout.label else name for name, own in zip(layout.columns, own_names, strict=True)]
    if len(set(columns)) < len(columns):
        return layout
    return replace(layout, columns=tuple(columns), label=own_names[layout.columns.index(layout.label or "")])


def _inherit(sample: Sample, options: RoleOptions, inherited: Inherited) -> Layout:
    """The file's columns under the names that the vocabulary knows best, with its roles."""
    description = inherited.description
    features = inherited.features
    layout = _bare(sample)
    known_as_they_are = len(features.intersection(spelled_as(sample.names, features)))
    unused = set(inherited.columns) - features - set(description.labels[:1]) if sample.has_names else set()
    try:
        recognised = _recognise(sample, options, unused)
    except DataError:
        if not known_as_they_are:
            raise
        recognised = None
    if recognised and len(features.intersection(recognised.columns)) >= known_as_they_are:
        layout = recognised
        if len(description.labels) > 1 and layout.label:
            layout = _with_own_label_name(layout, sample.names)

    others = filter(None, [description.time, description.weight, *description.keep])
    columns = spelled_as(layout.columns, {*features, *description.labels, *others})
    label = columns[layout.columns.index(layout.label)] if layout.label else None
    if description.labels and description.labels[0] in columns:
        label = description.labels[0]
    elif description.positive or len(description.labels) > 1 or label in inherited.columns:
        label = None
    dense = layout.dense if inherited.dense is None else tuple(name for name in inherited.dense if name in columns)
    return Layout(columns, label, dense, tuple(name for name in description.sparse if name in columns))


def spelled_as(columns: Sequence[str], names: Collection[str]) -> tuple[str, ...]:
    """A column that differs from one of `names` only in its case gets that name."""
    absent = {name.lower(): name for name in sorted(set(names) - set(columns))}
    return tuple(name if name in names else absent.pop(name.lower(), name) for name in columns)


def select(selector: str, own_names: Sequence[str], standard_names: Sequence[str] = ()) -> list[int]:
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


def _with_options(layout: Layout, sample: Sample, options: RoleOptions) -> Layout:
    own_names = sample.names
    inherits = bool(options.inherited and options.inherited.can_name(own_names))
    others = {layout.columns[at] for selector in options.others for at in select(selector, own_names, layout.columns)}
    chosen = _chosen_roles(layout, own_names, options, others)

    def columns_of(role: str, default: Iterable[str]) -> tuple[str, ...]:
        if role in options.selectors:
            return tuple(name for name in chosen if chosen[name] == role)
        return tuple(name for name in default if name not in chosen and (inherits or name not in others))

    labels = columns_of("label", [layout.label] if layout.label else [])
    if len(labels) > 1:
        raise DataError(f"--label names {len(labels)} columns: {few(labels, 8)}")
    dense = columns_of("dense", layout.dense)
    taken = {*labels, *dense, *sample.fillers()}
    rest = [name for name in layout.columns if name not in taken and not ID_NAME.fullmatch(name)]
    sparse = columns_of("sparse", layout.sparse if layout.sparse or inherits else rest)
    if not dense and not sparse and options.matched is None:
        raise DataError(f"no column is left as a feature. {HOW_TO_NAME}")
    return Layout(layout.columns, labels[0] if labels else None, dense, sparse)


def _chosen_roles(layout: Layout, own_names: list[str], options: RoleOptions, others: set[str]) -> dict[str, str]:
    """The role of each column that the user chose, in the order chosen.

    A range or a pattern may cover a column that has a role already. The earlier role then stays, except that `ignore`
    overrides dense and sparse.
    """
    chosen: dict[str, str] = {}
    for role, selectors in options.selectors.items():
        for selector in selectors:
            positions = select(selector, own_names, layout.columns)
            if options.matched is not None and _is_an_absent_name(selector, role, own_names, options):
                continue
            if not positions and options.matched is None:
                raise no_such_column(role, selector, own_names)
            if positions and options.matched is not None:
                options.matched.add(selector)
            for position in positions:
                name = layout.columns[position]
                if name in others and len(positions) > 1:
                    continue
                earlier_role = chosen.setdefault(name, role)
                if role == "ignore":
                    if earlier_role != "label":
                        chosen[name] = role
                elif earlier_role != role and len(positions) == 1:
                    message = f"column {name} is named by both --{earlier_role} and --{role}. Give it one role."
                    raise TwoRolesError(message, own_names[position], (earlier_role, role))
    return chosen


def _is_an_absent_name(selector: str, role: str, own_names: list[str], options: RoleOptions) -> bool:
    """Whether a number is the name of another file's column: as a position, it would give one a second role."""
    if not selector.isdecimal() or selector in own_names or role == "ignore":
        return False
    other_roles = [other for other in options.selectors if other not in (role, "ignore")]
    named = {*options.others, *(name for other in other_roles for name in options.selectors[other])}
    return any(own_names[position] in named for position in select(selector, own_names))
