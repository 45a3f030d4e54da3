"""Which column is the label, which are dense and which sparse: from the user, the names, or the shape of the rows.

Criteo's columns are always called I1 to I13 and C1 to C26, whatever the file calls them.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ctrlab.errors import DataError
from ctrlab.logs.layout import CRITEO, Layout, few

ColumnChoice = str | Iterable[str | int] | None
Values = list[str]  # one column of the sampled rows
Given = dict[str, list[int]]  # the positions that the user gave each role

ROLES = ("label", "dense", "sparse", "ignore")
CRITEO_WIDTHS = (39, 40, 41, 42)
AVAZU = (
    "hour", "C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category",
    "device_id", "device_ip", "device_model", "device_type", "device_conn_type", *(f"C{i}" for i in range(14, 22)),
)  # fmt: skip
NAME_THEM = "Name the columns with --label, --dense, --sparse and --ignore (without a header, number them from 0)."

_LABEL = re.compile(r"labels?|click(s|ed)?|is_?click(ed)?|target|y|class|response", re.I)
_ID = re.compile(r"|id|idx|index|row|row_?(id|num|number)|unnamed: ?\d+|level_0|__index_level_\d+__", re.I)
_NUMBERED = r"(?:{})[ _.-]?(?:feature|feat|fea|col|field)?s?[ _.-]?(\d+)"
_DENSE = re.compile(_NUMBERED.format("i|if|int|integer|d|dense|n|num|numeric|numerical|cont|continuous|count"), re.I)
_SPARSE = re.compile(_NUMBERED.format("c|cf|cat|cate|category|categorical|s|sparse|str"), re.I)
_NUMBER = re.compile(r"\s*([+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?)\s*", re.I)
_BINARY = re.compile(r"\s*([01]([.,]0*)?|true|false)\s*", re.I)
_ABSENT = re.compile(r"\s*(|nan|na|n/a|#n/a|<na>|null|none|\\n)\s*", re.I)
_RANGE = re.compile(r"(\d{1,5})-(\d{1,5})")


@dataclass(frozen=True)
class Wishes:
    """The roles that the user gave: names, patterns such as `C*`, positions, or ranges such as `1-13`."""

    label: str | int | None
    dense: ColumnChoice
    sparse: ColumnChoice
    ignore: ColumnChoice

    def listed(self) -> dict[str, list[str]]:
        given = {"label": None if self.label is None else [self.label], "dense": self.dense, "sparse": self.sparse}
        return {
            role: [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names) if name != ""]
            for role, names in {**given, "ignore": self.ignore}.items()
            if names is not None
        }

    def _all(self) -> list[str]:
        return [name for names in self.listed().values() for name in names]

    def are_positions(self) -> bool:
        return bool(self._all()) and all(name.isdecimal() or _RANGE.fullmatch(name) for name in self._all())

    def are_among(self, fields: list[str]) -> bool:
        names = {name for name in self._all() if not name.isdecimal()}
        return bool(names) and names <= {field.strip() for field in fields}


def is_number(text: str) -> bool:
    return len(text) < 400 and bool(_NUMBER.fullmatch(text))


def is_numbering(names: list[str]) -> bool:
    """Whether a header only counts its columns, as Spark's `_c0,_c1` and pandas' `0,1` do."""
    found = [re.fullmatch(r"(\D*)(\d{1,5})", name.strip()) for name in (names[1:] if not names[0].strip() else names)]
    steps = {(match[1], int(match[2]) - position) if match else None for position, match in enumerate(found)}
    return len(found) > 2 and len(steps) == 1 and all(step and step[1] in (0, 1) for step in steps)


def assign_roles(header: list[str] | None, rows: list[list[str]], wishes: Wishes) -> Layout:
    values = [list(column) for column in zip(*rows, strict=True)]
    names = [name.strip() for name in header] if header else [""] * len(values)
    meaningful = header is not None and not is_numbering(header)
    own = _distinct([name or str(position) for position, name in enumerate(names)])
    listed = wishes.listed()
    given = {role: [p for wish in listed.get(role, []) for p in _matches(wish, (), own)] for role in ROLES}
    names_features, known = "dense" in listed or "sparse" in listed, None
    try:
        known = _by_names(names, own, values, given) if meaningful else None
        # A table with names of its own, whose features the user lists, is not taken for what it resembles.
        if not known and not (meaningful and names_features):
            known = _by_shape(names, own, values, meaningful, given)
    except DataError:
        if not names_features:
            raise
    labels = [name for name in own if _LABEL.fullmatch(name)]
    return _with_wishes(known or Layout(tuple(own), labels[0] if len(labels) == 1 else None, (), ()), own, listed)


def _distinct(names: list[str]) -> list[str]:
    times = Counter(names)
    return [f"{name}.{position}" if times[name] > 1 else name for position, name in enumerate(names)]


def _renamed(own: list[str], label: int | None, dense: list[int], sparse: list[int], names: Iterable[str]) -> Layout:
    roles = dict(zip(dense + sparse, names, strict=True))
    label_name = None if label is None else own[label] if _LABEL.fullmatch(own[label]) else "label"
    taken = {*roles.values(), label_name}
    columns = [roles.get(position, name + "_" * (name in taken)) for position, name in enumerate(own)]
    if label is not None and label_name:
        columns[label] = label_name
    return Layout(tuple(columns), label_name, tuple(roles[p] for p in dense), tuple(roles[p] for p in sparse))


def _by_names(names: list[str], own: list[str], values: list[Values], given: Given) -> Layout | None:
    position_of = {re.sub(r"[ _]", "", name.lower()): position for position, name in enumerate(names)}
    avazu = [position_of.get(name.lower().replace("_", ""), -1) for name in AVAZU]
    dense, sparse = ([], avazu) if -1 not in avazu else (_numbered(_DENSE, names), _numbered(_SPARSE, names))
    if -1 in avazu and not (dense and sparse and 2 * len(dense + sparse) > len(names)):
        return None
    accounted = {*dense, *sparse, *given["dense"], *given["sparse"], *given["ignore"]}
    others = [p for p, name in enumerate(names) if p not in accounted and not _ID.fullmatch(name)]
    labels = given["label"] or [p for p in others if _LABEL.fullmatch(names[p])]
    labels = labels or [p for p in others if _all_binary(values[p])]
    if strangers := [own[p] for p in others if len(labels) > 1 or p not in labels]:
        raise DataError(f"the role of {few(strangers, 8)} is unknown. Give --label, --dense, --sparse or --ignore.")
    usual = AVAZU if -1 not in avazu else CRITEO.columns[1:] if (len(dense), len(sparse)) == (13, 26) else None
    label = labels[0] if labels and labels[0] not in dense + sparse else None
    return _renamed(own, label, dense, sparse, usual or [own[p] for p in dense + sparse])


def _numbered(kind: re.Pattern[str], names: list[str]) -> list[int]:
    numbers = {position: int(match[1]) for position, name in enumerate(names) if (match := kind.fullmatch(name))}
    return sorted(numbers, key=lambda position: numbers[position])


def _share(pattern: re.Pattern[str], values: Values) -> float:
    present = [value for value in values if not _ABSENT.fullmatch(value)]
    matching = sum(len(value) < 400 and bool(pattern.fullmatch(value)) for value in present)
    return matching / len(present) if present else 1.0


def _all_binary(values: Values) -> bool:
    return all(map(_BINARY.fullmatch, values))


def _is_id(values: Values) -> bool:
    distinct = len(set(values)) == len(values) and all(values)
    return distinct and (_share(_BINARY, values) < 0.5 or values[:3] == ["0", "1", "2"])


def _by_shape(names: list[str], own: list[str], values: list[Values], meaningful: bool, given: Given) -> Layout:
    labels = given["label"] or [p for p, name in enumerate(names) if meaningful and _LABEL.fullmatch(name)][:1]
    left = [p for p in range(len(own)) if p not in labels and not (meaningful and _ID.fullmatch(names[p]))]
    if len(left) > 39:
        left = [p for p in left if p not in given["ignore"]]
    id_and_label = len(left) == 41 and _is_id(values[left[0]]) and _all_binary(values[left[1]])
    if len(left) > 40 and not any(values[left[-1]]) and not id_and_label:  # each line ends with a delimiter
        left.pop()
    if not meaningful and 22 <= len(left) <= 24 and all(re.fullmatch(r"1410\d{4}", x) for x in values[left[-22]]):
        labels = labels or [p for p in left[:-22] if _share(_BINARY, values[p]) > 0.9]
        return _renamed(own, labels[0] if labels else None, [], left[-22:], AVAZU)
    if len(left) not in CRITEO_WIDTHS:
        found = f"{len(own)} columns" + (f" ({few(own, 8)})" if meaningful else "")
        short = " If empty fields were stripped from the end of every line, put them back." * (27 <= len(own) < 39)
        raise DataError(f"{found} are not the 40 fields of a Criteo log, nor Avazu's. {NAME_THEM}{short}")
    if len(left) > 39 and not labels:
        labels = _find_label(left, values)
        left = [p for p in left if p not in labels]
    extra, features = left[:-39], left[-39:]
    if not all(_is_id(values[p]) for p in extra):
        raise DataError(f"there are {len(own)} fields, more than a Criteo log's 40, and no id among them. {NAME_THEM}")
    if sum(_share(_NUMBER, values[p]) < 0.5 for p in features[:13]) > (3 if len(values[0]) < 10 else 0):
        raise DataError(f"there are as many fields as in a Criteo log, but not its 13 numbers first. {NAME_THEM}")
    first, would_be_token = values[features[0]], values[features[13]]
    looks_labelled = _all_binary(first) and _share(_NUMBER, would_be_token) == 1
    if not labels and not given["ignore"] and looks_labelled and _share(_NUMBER, values[features[14]]) < 0.5:
        raise DataError(
            f"there are {len(own)} fields, as in an unlabelled log, but the first looks like a label. {NAME_THEM}"
        )
    return _renamed(own, labels[0] if labels else None, features[:13], features[13:], CRITEO.columns[1:])


def _find_label(left: list[int], values: list[Values]) -> list[int]:
    """The label stands just before the 39 features, before an id, or last. Nothing if there are only ids."""
    front = [p for p in left[:-39] if _share(_BINARY, values[p]) >= 0.5 and any(values[p]) and not _is_id(values[p])]
    last = values[left[-1]]
    if _all_binary(last):
        # With the label last, the tokens begin one field earlier.
        if not front or _share(_NUMBER, values[left[-27]]) < 0.5:
            return left[-1:]
        if len(last) >= 20 and len(set(last)) > 1:
            if not _all_binary(values[front[-1]]):
                return left[-1:]
            raise DataError(
                f"either field {front[-1]} or field {left[-1]}, counting from 0, may be the label. Give --label."
            )
    if front or (len(last) >= 3 and all(_is_id(values[p]) for p in left[:-39])):
        return front[-1:]
    return [left[-40]]  # the parser will say what is wrong with it


def _matches(wish: str, columns: tuple[str, ...], own: Iterable[str]) -> list[int]:
    own = list(own)
    for names in (own, columns):
        if wish in names:
            return [names.index(wish)]
    if numbers := _RANGE.fullmatch(f"{wish}-{wish}" if wish.isdecimal() else wish):
        return list(range(int(numbers[1]), int(numbers[2]) + 1)) if int(numbers[2]) < len(own) else []
    found = {p for names in (own, columns) for p, name in enumerate(names) if fnmatchcase(name.lower(), wish.lower())}
    # C* is not meant to take `click`, nor I* to take `Id`.
    features = {p for p in found if not _LABEL.fullmatch(own[p]) and not _ID.fullmatch(own[p])}
    return sorted(features or found)


def _with_wishes(known: Layout, own: list[str], listed: dict[str, list[str]]) -> Layout:
    roles: dict[str, str] = {}
    for role, wishes in listed.items():
        for wish in wishes:
            if not (positions := _matches(wish, known.columns, own)):
                raise DataError(f"--{role} names {wish!r}, but the columns are {few(own, 45)}")
            for name in (known.columns[position] for position in positions):
                # A range or pattern may cover a column that has a role; only a plain contradiction is an error.
                if role != "ignore" and roles.get(name, role) != role and len(positions) == 1:
                    raise DataError(f"column {name} is named by both --{roles[name]} and --{role}")
                roles[name] = role if role == "ignore" and roles.get(name) != "label" else roles.get(name, role)

    def having(role: str, otherwise: Iterable[str]) -> tuple[str, ...]:
        named = [name for name in roles if roles[name] == role]
        return tuple(named if role in listed else [name for name in otherwise if name not in roles])

    labels = having("label", [known.label] if known.label else [])
    if len(labels) > 1:
        raise DataError(f"--label names {len(labels)} columns: {few(labels, 8)}")
    dense = having("dense", known.dense)
    rest = [name for name in known.columns if name not in labels + dense and not _ID.fullmatch(name)]
    sparse = having("sparse", known.sparse or rest)
    if not dense and not sparse:
        raise DataError(f"no column is left as a feature. {NAME_THEM}")
    return Layout(known.columns, labels[0] if labels else None, dense, sparse)
