"""One description for all the files of a log. Their columns are matched by name, to each other and to a vocabulary."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from ctrlab.errors import DataError, UsageError
from ctrlab.logs.description import Description, ListColumn, element_names
from ctrlab.logs.files import folder_columns
from ctrlab.logs.known_logs import ID_NAME
from ctrlab.logs.layout import MAX_COLUMNS, few
from ctrlab.logs.roles import RoleOptions, TwoRolesError, no_such_column, select, spelled_as
from ctrlab.preparing.absent import features, wanted_columns, with_converters
from ctrlab.preparing.peeking import time_format_of, vector_lengths
from ctrlab.preparing.role_settings import RoleSettings
from ctrlab.preparing.sources import Source
from ctrlab.store.vocab import Vocab


class Matching:
    """`sources` each know how to give the columns of `description`, in its order."""

    def __init__(self, sources: list[Source], roles: RoleSettings, options: RoleOptions, base: Vocab | None) -> None:
        self.warnings: list[str] = []
        self._roles = roles
        self._options = options
        self._base = base
        self._inherited = None if base is None else base.description
        self._found = _alike_in_case(sources)
        self._layouts = list(dict.fromkeys(source.layout for source in self._found))
        self._columns = _union(layout.columns for layout in self._layouts)

        self.description = self._describe()
        self._check_roles()
        if base is not None:
            self._check_against(base)
        self.sources, about_absent = with_converters(self._found, self.description)
        self.warnings += about_absent

    @cached_property
    def _folder_keys(self) -> list[str]:
        return _union(folder_columns(source.path) for source in self._found)

    def _is_there(self, name: str) -> bool:
        return name in self._columns or name in self._folder_keys

    def _describe(self) -> Description:
        roles = self._roles
        inherited = self._inherited
        labels = self._labels()
        dense, vectors = self._dense()
        time = self._one("time", roles.time)
        positive = roles.positive
        if positive is None and inherited and labels[:1] == inherited.labels[:1]:
            positive = inherited.positive
        if positive is not None and not labels and not inherited:
            raise UsageError(
                f"positive says which labels are clicks, and {self._found[0].path} has none. Give --label."
            )
        if roles.time_format and not roles.time and not time:
            self.warnings.append("time_format has no effect without time")
        return Description(
            labels=labels,
            dense=dense,
            sparse=self._features("sparse", inherited.sparse if inherited else ()),
            positive=positive if labels else None,
            time=time,
            time_format=self._time_format(time) if time else None,
            weight=self._one("weight", roles.weight),
            keep=self._all_of("keep", roles.keep) if roles.keep is not None else self._present("keep"),
            lists=self._lists(),
            bins=inherited.bins if inherited and not roles.bins else tuple(roles.bins.items()),
            vectors=vectors,
        )

    def _named(self, role: str, selector: str) -> list[str]:
        positions = select(selector, self._columns)
        if positions:
            return [self._columns[position] for position in positions]
        if selector in self._folder_keys:
            return [selector]
        raise self._no_such(role, selector)

    def _no_such(self, role: str, selector: str) -> DataError:
        names = [*(self._options.own_names or self._columns), *self._folder_keys]
        return no_such_column(role, selector, names, self._options.first_place)

    def _all_of(self, role: str, selectors: Iterable[str]) -> tuple[str, ...]:
        return tuple(_union(self._named(role, selector) for selector in selectors))

    def _one(self, role: str, selector: str | None) -> str | None:
        if not selector:
            inherited = getattr(self._inherited, role, None) if role in ("time", "weight") else None
            return next(iter(self._present(role, [inherited] if inherited else [])), None)
        names = self._named(role, selector)
        if len(names) > 1:
            raise DataError(f"--{role} names {len(names)} columns: {few(names, 8)}")
        return names[0]

    def _present(self, role: str, names: Sequence[str] | None = None) -> tuple[str, ...]:
        """Those of the vocabulary's columns in this role that the log has. The store can do without the others."""
        if names is None:
            names = getattr(self._inherited, role, ())
        wanted = [name for name in names if name not in self._ignored]
        if lacking := [name for name in wanted if not self._is_there(name)]:
            self.warnings.append(f"the log lacks {few(lacking, 8)} ({role}), so this store goes without")
        return tuple(name for name in wanted if name not in lacking)

    @cached_property
    def _ignored(self) -> set[str]:
        selectors = self._options.selectors.get("ignore", [])
        return {*selectors, *(self._columns[at] for selector in selectors for at in select(selector, self._columns))}

    def _unmatched(self, role: str) -> list[str]:
        """The role's selectors that detection found in no file."""
        matched = self._options.matched or set()
        return [selector for selector in self._options.selectors.get(role, []) if selector not in matched]

    def _labels(self) -> tuple[str, ...]:
        labelled = [source for source in self._found if source.layout.label is not None]
        first = labelled[0].layout.label if labelled else None
        given = self._roles.label or []
        if first is None and self._unmatched("label"):
            first = self._one("label", given[0])
            if first is None or first in self._columns:
                raise self._no_such("label", given[0])
        if first is None and not given and self._inherited:
            first = next((name for name in self._inherited.labels[:1] if name in self._folder_keys), None)
        if labelled and len(labelled) < len(self._found):
            unlabelled = next(source for source in self._found if source.layout.label is None)
            raise DataError(
                f"{unlabelled.path} has {unlabelled.layout.roles()}, but {labelled[0].path} has "
                f"{labelled[0].layout.roles()}. Prepare them apart, the unlabelled one with --vocab."
            )
        if first is None:
            return ()
        if given or not self._inherited or self._inherited.labels[:1] != (first,):
            return (first, *filter(None, (self._one("label", selector) for selector in given[1:])))
        return (first, *self._present("label", self._inherited.labels[1:]))

    def _features(self, role: str, inherited: Sequence[str]) -> tuple[str, ...]:
        """In the order that the vocabulary, the user or the files give them, of which the first counts most."""
        selectors = self._options.selectors.get(role)
        names = _union(getattr(layout, role) for layout in self._layouts)
        for selector in self._unmatched(role):
            if selector not in self._folder_keys:
                raise self._no_such(role, selector)
            names.append(selector)
        if selectors is None:
            names += [name for name in inherited if name not in self._columns and name not in names]
        elif len(names) > len(getattr(self._layouts[0], role)):
            names.sort(key=lambda name: _first_selecting(selectors, name))
        if inherited and (role == "sparse" or selectors is None) and set(names) <= set(inherited):
            names.sort(key=inherited.index)
        return tuple(names)

    def _dense(self) -> tuple[tuple[str, ...], tuple[tuple[str, int], ...]]:
        """With each vector spelled out, and the vectors."""
        inherited = self._options.inherited
        names = self._features("dense", (inherited and inherited.dense) or ())
        known = dict(self._inherited.vectors) if self._inherited else {}
        lengths = {name: known[name] for name in names if name in known}
        lengths |= vector_lengths(self._found, [name for name in names if name not in known])
        spelled_out = [element_names(name, lengths[name]) if name in lengths else [name] for name in names]
        dense = [name for elements in spelled_out for name in elements]
        return tuple(dict.fromkeys(dense) if known else dense), tuple(lengths.items())

    def _time_format(self, time: str) -> str | None:
        if self._roles.time_format:
            return self._roles.time_format
        return time_format_of(self._found, time, self._inherited.time_format if self._inherited else None)

    def _lists(self) -> tuple[ListColumn, ...]:
        inherited = {column.name for column in self._inherited.lists} if self._inherited else set()
        columns = []
        for column in self._roles.list_columns(self._inherited):
            name = column.name if column.name in inherited else self._one("lists", column.name)
            if name is None:
                raise self._no_such("lists", column.name)
            if name not in self._ignored:
                columns.append(replace(column, name=name, vocab=name if column.vocab == column.name else column.vocab))
        return tuple(columns)

    def _check_roles(self) -> None:
        description = self.description
        self._all_of("ignore", self._unmatched("ignore"))
        lists = [column.name for column in description.lists]
        if not (description.dense or description.sparse or lists):
            raise DataError(
                f"{self._found[0].path}: no column is left as a feature. Name some with --dense or --sparse."
            )
        roles = {"label": description.labels, "dense": description.dense, "sparse": description.sparse, "lists": lists}
        roles["bins"] = description.sparse_names[len(description.sparse) :]
        times = Counter(name for names in roles.values() for name in names)
        for name, count in times.items():
            if count > 1:
                both = [role for role, names in roles.items() for other in names if other == name]
                message = f"two columns would be called {name}, from {' and '.join(both)}. Give it one role."
                raise TwoRolesError(message, name, both)
        if len(times) > MAX_COLUMNS:
            raise DataError(f"the store would have {len(times):,} columns, and the limit is {MAX_COLUMNS:,}")
        for name, _ in description.bins:
            if name not in description.dense:
                raise no_such_column("bins", name, description.dense)
        with_tokens = [name for name in description.vocabularies if name not in roles["bins"]]
        for column in description.lists:
            if column.vocab not in with_tokens:
                error = no_such_column("lists", column.vocab, with_tokens)
                error.args = (f"{column.name} cannot share a vocabulary: {error}".replace("--lists names", "it names"),)
                raise error

    def _check_against(self, base: Vocab) -> None:
        description = self.description
        wanted = base.description.vocabularies
        lacking = [name for name in wanted if name not in description.vocabularies]
        if ignored := [name for name in lacking if name in self._ignored]:
            raise UsageError(
                f"the vocabulary in {base.path} has {few(ignored, 8)}, so a store that uses it must too. "
                "Take that out of --ignore."
            )
        absent = [name for name in features(description) if not self._is_there(name)]
        if 2 * len(absent) > len(features(description)):
            lacking = [name for name in wanted if name in absent] or absent
        extra = [name for name in description.vocabularies if name not in wanted]
        new = self._new_columns()
        if absent and new and not lacking:
            raise UsageError(
                f"{self._found[0].path} lacks {few(absent, 8)}, which the vocabulary has, and has {few(new, 8)}, which "
                f"it lacks. If a column was renamed, give it its old name. If not, give --ignore {few(new, 8)}."
            )
        if new and not lacking:
            self.warnings.append(f"the vocabulary knows nothing of {few(new, 8)}, so this store goes without")
        if lacking or extra:
            chose = self._roles.sparse is not None or self._roles.lists
            raise UsageError(
                f"the vocabulary in {base.path} has the columns {few(wanted, 8)}, but {self._found[0].path} "
                f"{_difference('sparse', lacking, extra)}. "
                f"{'Leave out --sparse and --lists, and give' if chose else 'Give'} it a log of the same kind, "
                "with the same names."
            )
        if dict(description.bins) != dict(base.description.bins) or set(description.sparse) != set(
            base.description.sparse
        ):
            raise UsageError(
                f"the vocabulary in {base.path} has other bins or lists. Leave them out: they come with it."
            )
        self.description = replace(description, bins=base.description.bins)

    def _new_columns(self) -> list[str]:
        """Those that neither the vocabulary nor the user has said anything of."""
        if self._options.inherited is None or self._roles.sparse is not None or self._options.inherited.is_numbered:
            return []
        known = {*self._options.inherited.columns, *wanted_columns(self.description), *self.description.dense}
        known |= {*self._ignored, *(layout.label for layout in self._layouts if layout.label)}
        return [name for name in self._columns if name not in known and not _is_unnamed_or_id(name)]


def _alike_in_case(sources: list[Source]) -> list[Source]:
    """A column keeps the spelling of the first file that has it."""
    names: dict[str, None] = {}
    renamed = {}
    for layout in dict.fromkeys(source.layout for source in sources):
        new = dict(zip(layout.columns, spelled_as(layout.columns, names), strict=True))
        names |= dict.fromkeys(new.values())
        if tuple(new.values()) != layout.columns:
            roles = {
                role: tuple(new[name] for name in getattr(layout, role)) for role in ("columns", "dense", "sparse")
            }
            renamed[layout] = replace(layout, label=layout.label and new[layout.label], **roles)  # type: ignore[arg-type]
    if not renamed:
        return sources
    return [replace(source, layout=renamed.get(source.layout, source.layout)) for source in sources]


def _is_unnamed_or_id(name: str) -> bool:
    return name.isdecimal() or bool(ID_NAME.fullmatch(name))


def _union(sequences: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in sequences for name in names))


def _first_selecting(selectors: list[str], name: str) -> int:
    by_name = (selector == name or (not selector.isdecimal() and select(selector, [name])) for selector in selectors)
    return next((place for place, selects in enumerate(by_name) if selects), len(selectors))


def _difference(role: str, lacking: Sequence[str], extra: Sequence[str]) -> str:
    phrases = []
    if lacking:
        phrases.append(f"lacks the {role} {few(lacking, 8)}")
    if extra:
        phrases.append(f"also has the {role} {few(extra, 8)}")
    return " and ".join(phrases)
