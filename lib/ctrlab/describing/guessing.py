"""From a sample to a role for each column, and to the settings that such a log needs."""

import warnings
from dataclasses import dataclass, replace
from itertools import takewhile

from ctrlab.describing import features, lists
from ctrlab.describing.columns import FEW_BAD_ROWS, Column, Guess, Setting, percent
from ctrlab.describing.labels import clicks_of, guess_labels
from ctrlab.describing.names import Name
from ctrlab.describing.sampling import LogSample, as_columns
from ctrlab.describing.splitting import guess_split
from ctrlab.describing.times import guess_times
from ctrlab.errors import DataError, DataWarning
from ctrlab.logs.detect import layout_of_file
from ctrlab.logs.files.paths import short_names
from ctrlab.logs.known_logs import AVAZU, DENSE_NAME
from ctrlab.logs.layout import CRITEO, DELIMITERS, Layout
from ctrlab.logs.plain import looks_like_number
from ctrlab.logs.roles import RoleOptions, as_selectors, no_such_column, select
from ctrlab.logs.samples import MOST_SKIPPED

_CALENDAR_FOLDERS = ("year", "month", "day", "split", "part", "bucket")


@dataclass
class Guesses:
    roles: dict[Column, Guess]  # the labels, and then the rest in the log's order
    settings: list[Setting]
    known_as: str | None

    def with_role(self, role: str) -> dict[Column, Guess]:
        return {column: guess for column, guess in self.roles.items() if guess.role == role}


def guess(sample: LogSample, label: str | None = None) -> Guesses:
    """`label` is the user's choice of labels, as the flag takes it."""
    known = _known_layout(sample)
    if known:
        sample = _as_known(sample, known)
    columns = sample.columns
    chosen = _chosen_labels(sample, label, known)
    preset = {column: role for column, role in _known_roles(columns, known).items() if column not in chosen}

    roles = guess_labels([column for column in columns if column not in preset], chosen)
    roles |= preset
    roles |= guess_times([column for column in columns if column not in roles])
    for column in columns:
        if column not in roles:
            has_weight = any(other.role == "weight" for other in roles.values())
            roles[column] = _other_role(column, has_weight)
    for column in _after_the_last_delimiter(columns):
        if column not in preset:
            roles[column] = Guess.sure("ignore", "empty, as if a delimiter ends each line")
    labels = [column for column in roles if roles[column].role == "label"]
    roles = {column: roles[column] for column in [*labels, *columns]}

    guesses = Guesses(roles, [], None if known is None else "Criteo" if known.dense else "Avazu")
    for column, list_guess in guesses.with_role("lists").items():
        lists.share_vocabulary(column, list_guess, list(guesses.with_role("sparse")))
    clicks = clicks_of(labels[0], roles[labels[0]]) if labels else None
    _remark_on_features(sample, roles, clicks)
    if known is None or sample.given_delimiter or sample.given_header is not None or _has_rare_delimiter(sample):
        guesses.settings += _dialect(sample)
    guesses.settings += _bad_rows(sample, roles, clicks)
    if clicks is not None:
        guesses.settings += guess_split(sample, guesses.with_role("time"), clicks)
    return guesses


def _known_layout(sample: LogSample) -> Layout | None:
    """Criteo's or Avazu's. A table with names of its own is not taken for what its shape resembles."""
    first = sample.samples[0]
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # which `prepare` will give
            layout = layout_of_file(first.path, RoleOptions(None, None, None, None), first.delimiter, first.has_header)
    except DataError:
        return None
    has_own_names = first.has_names and not any(map(DENSE_NAME.fullmatch, first.names))
    is_criteo = (layout.dense, layout.sparse) == (CRITEO.dense, CRITEO.sparse) and not has_own_names
    return layout if is_criteo or layout.sparse == AVAZU else None


def _as_known(sample: LogSample, known: Layout) -> LogSample:
    """Such a log's files may each be written in their own way, so those like the first stand for all."""
    alike = [other for other in sample.samples if other.names == sample.samples[0].names]
    columns = as_columns(alike)
    for column, name in zip(columns, known.columns, strict=False):
        if not column.name.is_given and name in (*known.numbers, *known.sparse):
            column.name = Name(name)
    return replace(sample, samples=alike, columns=columns)


def _known_roles(columns: list[Column], known: Layout | None) -> dict[Column, Guess]:
    roles = {}
    for column, name in zip(columns, known.columns if known else (), strict=False):
        if known and name in known.dense + known.sparse and name != "hour":
            roles[column] = Guess("dense" if name in known.dense else "sparse")
            roles[column].bad_rows = column.strays if name in known.dense else 0
    return roles


def _chosen_labels(sample: LogSample, label: str | None, known: Layout | None) -> list[Column]:
    if label is None:
        return [sample.columns[known.columns.index(known.label)]] if known and known.label else []
    names = [column.name.text for column in sample.columns]
    bare_names = [column.name.bare for column in sample.columns]
    chosen = []
    for selector in [label] if label in names else as_selectors(label):
        positions = select(selector, names, bare_names)
        if not positions:
            raise no_such_column("label", selector, names, str(sample.samples[0].path))
        chosen += [sample.columns[position] for position in positions]
    return list(dict.fromkeys(chosen))


def _after_the_last_delimiter(columns: list[Column]) -> list[Column]:
    own = [column for column in columns if not column.is_folder]
    return list(takewhile(lambda column: column.name.text.isdecimal() and not any(column.cells), reversed(own)))


def _other_role(column: Column, has_weight: bool) -> Guess:
    if column.is_folder and (column.name.plain in _CALENDAR_FOLDERS or len(column.distinct) == 1):
        return Guess.sure("ignore", "only names the folders")
    weight = None if has_weight else features.guess_weight(column)
    return weight or lists.guess_nested(column) or features.guess_bookkeeping(column) or features.guess_feature(column)


def _remark_on_features(sample: LogSample, roles: dict[Column, Guess], clicks: list[bool] | None) -> None:
    for column, guess in roles.items():
        if guess.role not in ("dense", "sparse", "lists"):
            continue
        if None in column.cells:
            files = zip(sample.samples, short_names([file.path for file in sample.samples]), strict=True)
            lacking = [name for file, name in files if column.name.text not in file.names]
            more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            guess.reasons.append("some folders lack it" if column.is_folder else f"not in {lacking[0]}{more}")
        if clicks and (doubt := features.suspected_leak(column, clicks)):
            guess.doubts = [doubt, *guess.doubts]


def _has_rare_delimiter(sample: LogSample) -> bool:
    return any(file.delimiter and file.delimiter not in DELIMITERS for file in sample.samples)


def _dialect(sample: LogSample) -> list[Setting]:
    """Only what `prepare` might not find by itself, since a setting holds for every file."""
    texts = [file for file in sample.samples if file.delimiter]
    settings = []
    delimiters = {file.delimiter for file in texts if file.delimiter}
    if len(delimiters) == 1 and (sample.given_delimiter or _has_rare_delimiter(sample)):
        settings.append(Setting("delimiter", delimiters.pop()))
    headers = {file.has_header for file in texts}
    if headers == {False}:
        settings.append(Setting("header", False, "so columns go by their position, from 0"))
    elif headers == {True} and (sample.given_header or any(map(looks_like_number, texts[0].names[1:]))):
        settings.append(Setting("header", True))
    return settings


def _bad_rows(sample: LogSample, roles: dict[Column, Guess], clicks: list[bool] | None) -> list[Setting]:
    short = sum(file.short_rows for file in sample.samples)
    broken = [cause for file in sample.samples for cause in file.broken]
    worst = max(roles, key=lambda column: roles[column].bad_rows)
    invalid = roles[worst].bad_rows
    are_stripped = all(file.ends_filled for file in sample.samples)
    if short and not broken and not invalid and (are_stripped or short > FEW_BAD_ROWS * sample.rows):
        cause = f"{percent(short / sample.rows)} of the sampled lines are short, as if empty fields were stripped"
        return [Setting("on_bad_row", "pad", f"Unsure: {cause}")]
    bad = short + len(broken) + invalid
    if not bad:
        return []
    cause = "lines are short" if short else f"{worst.name.called} has no valid value"
    if len(broken) > short + invalid:
        cause = broken[0]
    share = min(bad / (sample.rows + len(broken)), 1)
    if share > MOST_SKIPPED and bad > 1:
        return [Setting("on_bad_row", "error", f"Unsure: in {percent(share)} of the sampled rows, {cause}: mend them")]
    if bad > 1 and clicks is not None and not any(clicks):
        doubt = f"in {bad:,} of the sampled rows, {cause}, and none of the others is a click: mend them"
        return [Setting("on_bad_row", "error", f"Unsure: {doubt}")]
    return [
        Setting("on_bad_row", "skip", f"Unsure: in {bad:,} of the sampled rows, {cause}. The store lists such rows.")
    ]
