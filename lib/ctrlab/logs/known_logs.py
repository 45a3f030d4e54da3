"""Recognising Criteo's and Avazu's logs in the many forms that they are passed around in.

A header is tried first, and then the shape of the rows. Criteo's columns are always called I1 to I13 and C1 to C26,
whatever the file calls them, so that one vocabulary fits every form. Where two readings are likely, the user is asked.
Columns are referred to by their position in the file, from 0.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ctrlab.errors import DataError
from ctrlab.logs.layout import CRITEO, Layout, few
from ctrlab.logs.plain import is_missing, looks_like_number

Positions = dict[str, list[int]]  # for each role, the columns that the user gave it

AVAZU = (
    "hour", "C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category",
    "device_id", "device_ip", "device_model", "device_type", "device_conn_type", *(f"C{i}" for i in range(14, 22)),
)  # fmt: skip
_NUMBERS = len(CRITEO.dense)
_TOKENS = len(CRITEO.sparse)
_FEATURES = _NUMBERS + _TOKENS
CRITEO_WIDTHS = range(_FEATURES, _FEATURES + 4)  # with or without a label, an id and an index
USE_INIT = "`ctrlab init LOG --out log.yaml` guesses how to read a log, and writes a file for --config."
HOW_TO_NAME = (
    f"{USE_INIT} Or name the columns with --label, --dense and --sparse (without a header, by position from 0)."
)
_HOW_TO_NAME_FEATURES = f"{USE_INIT} Or name the numbers with --dense, or the tokens with --sparse."

LABEL_NAME = re.compile(r"labels?|click(s|ed)?|is_?click(ed)?|target|y|class|response", re.I)
SHORT_LABEL_NAME = re.compile(r"(is_?)?clk", re.I)  # which may also be a count, or stand beside a label
OUTCOME_NAME = re.compile(
    r"(is_?|was_|did_|no[nt]?_?)?"
    r"(click(ed)?|clk|conv|conversion|convert(ed)?|purchased?|buy|bought|ordered|install(ed)?|attributed|liked?"
    r"|follow(ed)?|shared|forward|finish(ed)?|add(ed)?_to_cart|signed_up|churn(ed)?)(_label|_flag)?"
    r"|label_\w+",
    re.I,
)
ID_NAME = re.compile(r"|id|idx|index|row|row_?(id|num|number)|unnamed: ?\d+|level_0|__index_level_\d+__", re.I)
_NUMBERED_NAME = r"(?:{})[ _.-]?(?:feature|feat|fea|col|field)?s?[ _.-]?(\d+)"  # such as I1, int_0 or cat_feature_3
DENSE_NAME = re.compile(
    _NUMBERED_NAME.format("i|if|int|integer|d|dense|n|num|numeric|numerical|cont|continuous|count"), re.I
)
SPARSE_NAME = re.compile(_NUMBERED_NAME.format("c|cf|cat|cate|category|categorical|s|sparse|str"), re.I)
_BINARY = re.compile(r"\s*([01]([.,]0*)?|true|false)\s*", re.I)
_AVAZU_HOUR = re.compile(r"1410\d{4}")  # YYMMDDHH, in October 2014


def column_names(header: list[str] | None, width: int) -> list[str]:
    """What users call the columns: one without a name goes by its position, and a repeated name gets it appended."""
    names = [name.strip() or str(position) for position, name in enumerate(header or [""] * width)]
    times = Counter(names)
    return [f"{name}.{position}" if times[name] > 1 else name for position, name in enumerate(names)]


class Sample:
    """The first rows of a file, column by column."""

    def __init__(self, header: list[str] | None, rows: list[list[str]]) -> None:
        self.columns = [_Column(list(values)) for values in zip(*rows, strict=True)]
        self.header = [name.strip() for name in header] if header else [""] * len(self.columns)
        self.has_header = header is not None
        self.has_names = header is not None and not is_numbering(header)
        self.names = column_names(header, len(self.columns))

    def fillers(self) -> list[str]:
        """The columns without a name in the header that are an index, or follow a delimiter that ends each line."""
        if not self.has_header:
            return []
        positions = range(len(self.header))
        leading = itertools.takewhile(lambda position: not self.header[position], positions)
        trailing = itertools.takewhile(lambda position: not self.header[position], reversed(positions))
        indexes = [position for position in leading if self.columns[position].is_index()]
        empty = [position for position in trailing if not any(self.columns[position].values)]
        return [self.names[position] for position in indexes + empty]

    def positions_named(self, pattern: re.Pattern[str]) -> list[int]:
        if not self.has_names:
            return []
        return [position for position, name in enumerate(self.header) if pattern.fullmatch(name)]


@dataclass
class _Column:
    values: list[str]

    def number_share(self) -> float:
        return self._share(looks_like_number)

    def binary_share(self) -> float:
        return self._share(_BINARY.fullmatch)

    def is_binary(self) -> bool:
        return all(map(_BINARY.fullmatch, self.values))

    def is_id(self) -> bool:
        all_differ = len(set(self.values)) == len(self.values) and all(self.values)
        # The labels of a very few rows may all differ too.
        return all_differ and (self.binary_share() < 0.5 or self.values[:3] == ["0", "1", "2"])

    def is_index(self) -> bool:
        """Frames that were joined repeat their numbers, and one that was shuffled or filtered has them in any order."""
        return len(set(self.values)) == len(self.values) or counts_rows(self.values)

    def _share(self, test: Callable[[str], object]) -> float:
        """Among the values that are not missing."""
        present = [value for value in self.values if not is_missing(value.encode())]
        if not present:
            return 1.0
        return sum(bool(test(value)) for value in present) / len(present)


def counts_rows(values: list[str]) -> bool:
    """Whether they are integers that mostly go up by one, for longer than a short cycle of codes does."""
    if not all(value.isdecimal() and len(value) < 20 for value in values):
        return False
    steps = [int(later) - int(earlier) for earlier, later in itertools.pairwise(values)]
    return steps.count(1) > 0.8 * len(steps)


def is_numbering(header: list[str]) -> bool:
    """Whether a header only counts its columns, as Spark's `_c0,_c1` and pandas' `0,1` do."""
    names = [name.strip() for name in header]
    if not names[0]:  # pandas' index
        names = names[1:]
    first = re.fullmatch(r"(\D*)(0*[01])", names[0]) if len(names) > 2 else None
    if not first:
        return False
    numbered = enumerate(names, int(first[2]))
    return all(re.fullmatch(f"{re.escape(first[1])}0*{number}", name) for number, name in numbered)


def recognise_by_names(sample: Sample, given: Positions) -> Layout | None:
    """Avazu's header, or one that is mostly numbered dense and sparse columns."""
    standard_names: Sequence[str] = ()
    dense: list[int] = []
    sparse = _avazu_positions(sample.header)
    if sparse:
        standard_names = AVAZU
    else:
        dense = _by_number(DENSE_NAME, sample.header)
        sparse = _by_number(SPARSE_NAME, sample.header)
        if not dense or not sparse or len(dense + sparse) <= len(sample.header) / 2:
            return None
        if len(dense) == _NUMBERS and len(sparse) == _TOKENS:
            standard_names = CRITEO.dense + CRITEO.sparse
    features = dense + sparse

    with_role = {*features, *given["dense"], *given["sparse"], *given["ignore"], *sample.positions_named(ID_NAME)}
    others = [position for position in range(len(sample.header)) if position not in with_role]
    labels = given["label"]
    if not labels:
        labels = [position for position in others if LABEL_NAME.fullmatch(sample.header[position])]
    if not labels:
        labels = [position for position in others if sample.columns[position].is_binary()]
    unknown = [sample.names[position] for position in others if len(labels) > 1 or position not in labels]
    if unknown:
        remedy = "Or name the label with --label, and leave out the others with --ignore."
        raise DataError(f"the role of {few(unknown, 8)} is unknown. {USE_INIT} {remedy}")
    if labels and labels[0] in features:
        labels = []  # a feature that the user takes as the label keeps its standard name
    return _layout(sample, labels, dense, sparse, standard_names or [sample.names[position] for position in features])


def _avazu_positions(header: list[str]) -> list[int]:
    """Nothing unless all are there."""
    position_of = {_loosely(name): position for position, name in enumerate(header)}
    wanted = [_loosely(name) for name in AVAZU]
    return [position_of[name] for name in wanted] if position_of.keys() >= set(wanted) else []


def _loosely(name: str) -> str:
    return re.sub(r"[ _]", "", name.lower())


def _by_number(pattern: re.Pattern[str], header: list[str]) -> list[int]:
    """The columns whose names match, in the order of the numbers in their names."""
    numbers = {}
    for position, name in enumerate(header):
        if match := pattern.fullmatch(name):
            numbers[position] = int(match[1])
    return sorted(numbers, key=lambda position: numbers[position])


def recognise_by_shape(sample: Sample, given: Positions) -> Layout:
    """Raises if the rows are neither Criteo's nor Avazu's.

    An ignored column may be a stranger among Criteo's, or one of them. Taking one of them for a stranger would shift
    all the others, so the whole row is tried first, unless the user has spelt out the roles.
    """
    is_spelt_out = given["label"] and (given["dense"] or given["sparse"])
    if given["ignore"] and not is_spelt_out:
        with suppress(DataError):
            layout = _by_shape(sample, given, strangers=[])
            if _is_plainly_labelled(sample, layout, given["ignore"]):
                return layout
    return _by_shape(sample, given, strangers=given["ignore"])


def _is_plainly_labelled(sample: Sample, layout: Layout, ignored: list[int]) -> bool:
    if layout.label is None:
        return False
    label, *dense = layout.positions(layout.numbers)
    has_numbers = all(sample.columns[position].number_share() >= 0.5 for position in dense)
    return label not in ignored and sample.columns[label].is_binary() and has_numbers


def _by_shape(sample: Sample, given: Positions, strangers: list[int]) -> Layout:
    """The features are the last columns, apart from a label."""
    labels = given["label"] or sample.positions_named(LABEL_NAME)[:1]
    with_role = {*labels, *sample.positions_named(ID_NAME)}
    left = [position for position in range(len(sample.names)) if position not in with_role]
    if len(left) > _FEATURES:
        left = [position for position in left if position not in strangers]
    if _has_trailing_delimiter([sample.columns[position] for position in left]):
        left.pop()

    if _is_avazu(sample, left):
        front = left[: -len(AVAZU)]
        labels = labels or [position for position in front if sample.columns[position].binary_share() > 0.9]
        return _layout(sample, labels, [], left[-len(AVAZU) :], AVAZU)

    width = len(sample.names)
    if len(left) not in CRITEO_WIDTHS:
        names = f" ({few(sample.names, 8)})" if sample.has_names else ""
        message = f"{width} columns{names} are not the 40 fields of a Criteo log, nor Avazu's"
        message += f", so a label is not enough. {_HOW_TO_NAME_FEATURES}" if given["label"] else f". {HOW_TO_NAME}"
        if _TOKENS < width < _FEATURES:
            message += " If empty fields were stripped from the end of every line, put them back."
        raise DataError(message)
    if len(left) > _FEATURES and not labels:
        labels = _find_label(sample.columns, left)
        left = [position for position in left if position not in labels]
    if not all(sample.columns[position].is_id() for position in left[:-_FEATURES]):
        raise DataError(f"there are {width} fields, more than a Criteo log's 40, and no id among them. {HOW_TO_NAME}")

    features = left[-_FEATURES:]
    columns = [sample.columns[position] for position in features]
    if not _begins_with_numbers(columns):
        raise DataError(f"there are as many fields as in a Criteo log, but not its 13 numbers first. {HOW_TO_NAME}")
    if not labels and not strangers and _begins_with_label(columns):
        raise DataError(
            f"there are {width} fields, as in an unlabelled log, but the first looks like a label. {HOW_TO_NAME}"
        )
    return _layout(sample, labels, features[:_NUMBERS], features[_NUMBERS:], CRITEO.dense + CRITEO.sparse)


def _has_trailing_delimiter(columns: list[_Column]) -> bool:
    """An empty last column beyond Criteo's 40. After an id and a label it is C26, which a few rows may all lack."""
    if len(columns) <= _FEATURES + 1 or any(columns[-1].values):
        return False
    return not (len(columns) == _FEATURES + 2 and columns[0].is_id() and columns[1].is_binary())


def _is_avazu(sample: Sample, left: list[int]) -> bool:
    """Its features, after at most an id and a label."""
    if sample.has_names or not len(AVAZU) <= len(left) <= len(AVAZU) + 2:
        return False
    hours = sample.columns[left[-len(AVAZU)]]
    return all(map(_AVAZU_HOUR.fullmatch, hours.values))


def _begins_with_numbers(features: list[_Column]) -> bool:
    not_numbers = sum(column.number_share() < 0.5 for column in features[:_NUMBERS])
    # In a very few rows one bad value can be most of a column, and the parser's message about it helps more.
    return not_numbers <= (3 if len(features[0].values) < 10 else 0)


def _begins_with_label(features: list[_Column]) -> bool:
    """Whether this is a labelled log that has lost its last column, so that the tokens begin one field late."""
    tokens_begin_late = features[_NUMBERS].number_share() == 1 and features[_NUMBERS + 1].number_share() < 0.5
    return features[0].is_binary() and tokens_begin_late


def _find_label(columns: list[_Column], left: list[int]) -> list[int]:
    """The label stands just before the features, before an id, or last. Nothing if there are only ids."""
    front = left[:-_FEATURES]
    in_front = [position for position in front if _may_be_label(columns[position])]
    last = columns[left[-1]]
    if last.is_binary():
        tokens_begin_early = columns[left[-_TOKENS - 1]].number_share() < 0.5
        if not in_front or tokens_begin_early:
            return [left[-1]]
        if len(last.values) >= 20 and len(set(last.values)) > 1:  # too many to be 0 or 1 by chance
            if not columns[in_front[-1]].is_binary():
                return [left[-1]]
            raise DataError(
                f"the column at position {in_front[-1]} or at {left[-1]} may be the label. Give one of them as --label."
            )
    if in_front:
        return [in_front[-1]]
    if len(last.values) >= 3 and all(columns[position].is_id() for position in front):
        return []
    return [front[-1]]  # the parser will say what is wrong with it


def _may_be_label(column: _Column) -> bool:
    return column.binary_share() >= 0.5 and any(column.values) and not column.is_id()


def _layout(
    sample: Sample, labels: list[int], dense: list[int], sparse: list[int], feature_names: Sequence[str]
) -> Layout:
    """Gives the features these names. The first of `labels`, if there is one, is the label."""
    new_names = dict(zip(dense + sparse, feature_names, strict=True))
    dense_names = tuple(new_names[position] for position in dense)
    sparse_names = tuple(new_names[position] for position in sparse)
    label = None
    if labels:
        own_name = sample.names[labels[0]]
        label = own_name if LABEL_NAME.fullmatch(own_name) else "label"
        new_names[labels[0]] = label
    taken = {*feature_names, label}
    other_names = [f"{name}_" if name in taken else name for name in sample.names]
    columns = tuple(new_names.get(position, name) for position, name in enumerate(other_names))
    return Layout(columns, label, dense_names, sparse_names)
