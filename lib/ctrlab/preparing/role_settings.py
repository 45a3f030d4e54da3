"""The settings that give columns their roles, checked before any file is read. `matching` finds what they name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ctrlab.errors import UsageError
from ctrlab.logs.description import LOG_SQUARE, MAX_LIST, Description, ListColumn, element_names
from ctrlab.logs.roles import ColumnChoice, Inherited, RoleOptions, as_selectors
from ctrlab.store.vocab import Vocab
from ctrlab.util.checks import did_you_mean, whole_number

MAX_BINS = 1 << 16
_LIST_KEYS = ("sep", "vocab", "last")
_USUAL_SEP = "|"

ListChoice = str | Iterable[str] | Mapping[str, Mapping[str, Any] | None] | None


@dataclass
class RoleSettings:
    label: Any
    dense: ColumnChoice
    sparse: ColumnChoice
    ignore: ColumnChoice
    positive: Any
    time: Any
    time_format: Any
    weight: Any
    keep: Any
    lists: Any
    bins: Any

    def __post_init__(self) -> None:
        """Afterwards `label` and `keep` are lists or None, and `lists` and `bins` are dicts."""
        if self.label is not None:
            self.label = _selectors("label", [self.label] if isinstance(self.label, int) else self.label) or [""]
        for role in ("dense", "sparse", "ignore", "keep"):
            if getattr(self, role) is not None:
                setattr(self, role, _selectors(role, getattr(self, role)))
        self.time = _one_column("time", self.time)
        self.weight = _one_column("weight", self.weight)
        self.lists = _checked_lists(self.lists)
        self.bins = {str(name): _checked_bins(name, bins) for name, bins in by_column("bins", self.bins).items()}
        # These two bring in Arrow's compute functions, which a Criteo log has no need of.
        if self.positive is not None:
            from ctrlab.logs.labels import check_positive

            self.positive = check_positive(self.positive)
        if self.time_format is not None:
            from ctrlab.logs.times import check_time_format

            self.time_format = check_time_format(self.time_format)

    def for_detection(self, base: Vocab | None, mentioned: Iterable[str]) -> RoleOptions:
        """`mentioned` has the columns that other settings name."""
        first_label, *other_labels = self.label or [None]
        options = RoleOptions(first_label, self.dense, self.sparse, self.ignore)
        options.others = [*other_labels, *filter(None, [self.time, self.weight]), *(self.keep or []), *self.lists]
        options.mentioned = [*mentioned, *self.bins, *(rules["vocab"] for rules in self._lists_that_share())]
        options.matched = set()
        if base is not None:
            columns = tuple(base.log_columns)
            is_spelt_out = self.sparse is not None and base.description.fits_format_1
            options.inherited = Inherited(base.description, columns, None if is_spelt_out else _read_as_dense(base))
        return options

    def _lists_that_share(self) -> list[dict[str, Any]]:
        return [rules for rules in self.lists.values() if "vocab" in rules]

    def list_columns(self, inherited: Description | None) -> tuple[ListColumn, ...]:
        """The vocabulary's lists come first, with whatever is said of them here."""
        columns = {column.name: column for column in inherited.lists} if inherited else {}
        for name, rules in self.lists.items():
            columns[name] = replace(columns.get(name) or ListColumn(name, _USUAL_SEP, name, None), **rules)
        return tuple(columns.values())


def _read_as_dense(base: Vocab) -> tuple[str, ...]:
    """Each vector stands before its elements, which a file may also have as columns of their own."""
    vector_of = {element_names(name, length)[0]: name for name, length in base.description.vectors}
    names: list[str] = []
    for name in base.description.dense:
        names += [vector_of[name], name] if name in vector_of else [name]
    return tuple(names)


def by_column(setting: str, value: Any) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise UsageError(f"{setting} must be a mapping from columns' names, not {value!r}")
    return value or {}


def _selectors(role: str, choice: Any) -> list[str]:
    if not isinstance(choice, Iterable):
        choice = [choice]
    if isinstance(choice, Mapping):
        raise UsageError(f"{role} must be a list of columns, not {choice!r}")
    return as_selectors(choice)


def _one_column(role: str, name: Any) -> str | None:
    if name is not None and not isinstance(name, str | int):
        raise UsageError(f"{role} must be one column's name, not {name!r}")
    return None if name is None else str(name).strip()


def _checked_lists(lists: ListChoice) -> dict[str, dict[str, Any]]:
    if not isinstance(lists, Mapping):
        return {name: {} for name in _selectors("lists", lists or [])}
    return {str(name): _checked_list(name, rules) for name, rules in lists.items()}


def _checked_list(name: str, rules: Mapping[str, Any] | None) -> dict[str, Any]:
    if rules is not None and not isinstance(rules, Mapping):
        raise UsageError(f"lists: {name} must be a mapping such as {{'sep': '|'}}, not {rules!r}")
    checked = {key: value for key, value in (rules or {}).items() if value is not None}
    for key in checked:
        if key not in _LIST_KEYS:
            nearest = did_you_mean(str(key), _LIST_KEYS)
            raise UsageError(f"lists: {name} has the key {key!r}, and a list takes sep, vocab and last.{nearest}")
    if "sep" in checked and not (isinstance(checked["sep"], str) and checked["sep"]):
        raise UsageError(f"lists: the sep of {name} must be one character or more, not {checked['sep']!r}")
    if "last" in checked:
        checked["last"] = whole_number(f"lists: last of {name}", checked["last"], 1, MAX_LIST)
    if "vocab" in checked:
        checked["vocab"] = str(checked["vocab"])
    return checked


def _checked_bins(name: str, bins: Any) -> int | str:
    if not isinstance(bins, str):
        return whole_number(f"bins of {name}", bins, 2, MAX_BINS)
    if bins != LOG_SQUARE:
        raise UsageError(f"bins of {name} must be a number of quantiles or {LOG_SQUARE}, not {bins!r}")
    return bins
