"""Which columns are labels, and what counts as a click in them."""

import re
from collections import Counter

from ctrlab.describing.columns import FEW_BAD_ROWS, Column, Guess, example, percent
from ctrlab.errors import DataError
from ctrlab.logs.known_logs import LABEL_NAME, OUTCOME_NAME
from ctrlab.logs.plain import BadRowError, parse_label

_CLICK_NAME = re.compile(r"(is_?|was_|did_|ad_)?(click|clicks|clicked|clk)(_(label|flag))?|label_click")
_LABEL_WORDS = {"click", "clicked", "converted", "label", "outcome", "purchased", "target"}
_RATING_NAME = re.compile(r"(user_|review_)?(ratings?|stars?|score)|overall")
_EVENT_NAME = re.compile(r"(event|action|behaviou?r|interaction)(_(type|name))?|outcome|result")
_YES = re.compile(r"y|yes|t|true|on|pos|positive|click|clicked|clk|success", re.I)
_NO = re.compile(r"n|no|f|false|off|neg|negative|none|(no|not|non|un)[ _-]?\w+|view|imp|impression|skip(ped)?", re.I)
_MOST_EVENTS = 8
UNUSABLE_OUTCOME = "an outcome that cannot be a label"


def guess_labels(columns: list[Column], chosen: list[Column]) -> dict[Column, Guess]:
    """The first label comes first. One `positive` holds for all, so an outcome that needs another is left out."""
    if chosen:
        return _as_chosen(chosen)
    named = sorted(filter(_rank, columns), key=_rank, reverse=True)
    readable = {column: guess for column in named if (guess := _as_label(column, is_chosen=False))}
    usable = [column for column in readable if _loses_few_rows(column, readable[column])]
    if not usable:
        return _left_out(readable) or _by_values(columns)
    # Beside a column of 0 and 1, a count such as `clicks` is of the past.
    first = min(usable, key=lambda column: _is_count(readable[column]))
    guesses = {first: readable.pop(first)}
    clicks = clicks_of(first, guesses[first])
    for column, guess in readable.items():
        if _is_outcome(column) and not guess.bad_rows and _agree(guesses[first], guess):
            guesses[column] = _as_further_label(column, guess, clicks)
    return guesses | _left_out({column: guess for column, guess in readable.items() if column not in guesses})


def _as_chosen(columns: list[Column]) -> dict[Column, Guess]:
    guesses: dict[Column, Guess] = {}
    for column in columns:
        guess = _as_label(column, is_chosen=True)
        if guess is None:
            raise DataError(f"--label names {column.name.text}, which has no value in any sampled row")
        first = next(iter(guesses.values()), guess)
        if not _agree(first, guess):
            raise DataError(
                f"{column.name.text} is not written as {columns[0].name.text} is, and one `positive` holds for all "
                "labels. Give --label one of them."
            )
        guesses[column] = guess
    return guesses


def _as_further_label(column: Column, guess: Guess, clicks: list[bool]) -> Guess:
    pairs = Counter(zip(clicks, clicks_of(column, guess), strict=True))
    if not pairs[True, True] and not pairs[False, False]:
        return Guess.sure("ignore", "the opposite of the label")
    if pairs[False, True] > pairs[True, True]:
        guess.doubts.append("mostly where the first label is not; if it is known beforehand, it is sparse")
    return guess


def clicks_of(label: Column, guess: Guess) -> list[bool]:
    """For each row of the sample."""
    positive = guess.options.get("positive")
    if positive is None:
        clicks = {text for text in label.values if _zero_or_one(text, label) == 1}
    elif positive.startswith(">="):
        clicks = {text for text, number in label.number_of.items() if number >= float(positive[2:])}
    elif label.is_numeric:
        clicks = {text for text, number in label.number_of.items() if number == float(positive)}
    else:
        clicks = {positive.removeprefix("==")}
    return [cell in clicks for cell in label.cells]


def _rank(column: Column) -> int:
    """How surely the name is a label's. From 2 up it is no feature's."""
    name = column.name.plain
    if _CLICK_NAME.fullmatch(name):
        return 4
    if LABEL_NAME.fullmatch(name):
        is_feature_too = name in ("class", "y") and len(column.values) > 2
        return 0 if is_feature_too else 3
    if OUTCOME_NAME.fullmatch(name):
        return 2
    return 1 if _RATING_NAME.fullmatch(name) or _EVENT_NAME.fullmatch(name) else 0


def _loses_few_rows(column: Column, guess: Guess) -> bool:
    return None not in column.cells and column.share(guess.bad_rows) <= FEW_BAD_ROWS


def _is_outcome(column: Column) -> bool:
    """Beside a label, `class` or `target` may be anything."""
    return _rank(column) > 1 and column.name.plain not in ("class", "y", "target", "response")


def _is_count(guess: Guess) -> bool:
    return guess.options.get("positive") == ">=1"


def _agree(first: Guess, other: Guess) -> bool:
    """A column of 0 and 1 can go with one of -1 and 1."""
    positives = {guess.options.get("positive", "1") for guess in (first, other)}
    return len(positives) == 1 or (_is_count(first) and not other.options)


def _left_out(readable: dict[Column, Guess]) -> dict[Column, Guess]:
    """Outcomes that cannot be labels. A count such as `clicks` may be of the past, and stays a feature."""
    guesses = {}
    for column, guess in readable.items():
        if _rank(column) > 1 and not _is_count(guess) and (guess.bad_rows or _is_outcome(column)):
            if None in column.cells:
                cause = "some files lack it"
            elif guess.bad_rows:
                cause = f"{percent(column.share(guess.bad_rows))} of its rows have no valid value"
            else:
                cause = "it is written differently from the first"
            guesses[column] = Guess.unsure("ignore", f"{UNUSABLE_OUTCOME}, since {cause}")
    return guesses


def _by_values(columns: list[Column]) -> dict[Column, Guess]:
    """A column of two values whose name hints at it, or that stands first or last, or is the only one."""
    own = [column for column in columns if not column.is_folder]
    binary = {}
    for column in own:
        guess = _as_label(column, is_chosen=False) if 2 <= len(column.values) <= 3 else None
        if not guess or guess.doubts or not _loses_few_rows(column, guess):
            continue
        if _LABEL_WORDS.intersection(column.name.words):
            guess.doubts.append("taken for its two values and a word of its name")
            return {column: guess}
        if not column.name.kind and column.name.words[:1] not in (["is"], ["has"]):
            binary[column] = guess
    at_edges = [column for column in (*own[:1], *own[-1:], *own[1:2]) if column in binary]
    if not at_edges and len(binary) != 1:
        return {}
    label = next(iter(at_edges or binary))
    binary[label].doubts.append("taken for its two values, as no name says which column is the label")
    return {label: binary[label]}


def _as_label(column: Column, is_chosen: bool) -> Guess | None:
    """None if no `positive` suggests itself."""
    counts = Counter(text for text in column.texts if text in column.values)
    others = sum(count for text, count in counts.items() if _zero_or_one(text, column) is None)
    is_count = column.is_numeric and column.is_whole and min(column.numbers) >= -1
    if not counts:
        return None
    if not others or (column.share(others) <= FEW_BAD_ROWS and not is_count):
        guess = Guess("label", bad_rows=others)
    else:
        found = _of_numbers(column, is_chosen) if column.is_numeric else _of_words(column, counts, is_chosen)
        if found is None:
            return None
        guess = found
    guess.bad_rows += column.gaps
    guess.reasons.insert(0, f"{percent(column.share(sum(clicks_of(column, guess))))} of rows are positive")
    return guess


def _zero_or_one(text: str, column: Column) -> float | None:
    try:
        return parse_label(text.encode(), column.decimal_comma)
    except BadRowError:
        return None


def _of_numbers(column: Column, is_chosen: bool) -> Guess | None:
    numbers = set(column.numbers)
    least = min(numbers)
    most = max(numbers)
    if numbers <= {-1, 1}:
        return Guess("label", ["written as -1 and 1"], options={"positive": "1"})
    is_named = is_chosen or _rank(column) > 1
    is_rating_name = bool(_RATING_NAME.fullmatch(column.name.plain))
    has_rating_steps = all((2 * number).is_integer() for number in numbers) and least >= 0 and 2 < most <= 10
    if has_rating_steps and (is_rating_name or (is_named and least > 0)):
        threshold = 4 if most <= 5 else 7
        return _with_doubt(f">={threshold}", f"ratings from {least:g} to {most:g}: choose which are good")
    if is_named and len(numbers) == 2 and least:
        return _with_doubt(f"{most:.17g}", f"its values are {least:g} and {most:g}: choose which is a click")
    if is_named and column.is_whole and least in (-1, 0):
        return _with_doubt(">=1", f"counts from {least:g} to {most:g}, of which any above 0 is taken as a click")
    if is_chosen:
        middle = sorted(column.numbers)[len(column.numbers) // 2]
        return _with_doubt(f">={middle!r}", f"numbers from {least:g} to {most:g}, cut at their median")
    return None


def _of_words(column: Column, counts: Counter[str], is_chosen: bool) -> Guess | None:
    words = [word for word, _ in counts.most_common()]
    yes = [word for word in words if _YES.fullmatch(word)]
    others = [word for word in words if word not in yes[:1]]
    shown = ", ".join(map(example, words[:_MOST_EVENTS]))
    if len(others) <= 1 and yes and all(map(_NO.fullmatch, others)):
        return Guess("label", [f"written as {shown}"], options={"positive": yes[0]})
    is_named = _rank(column) > 1 or bool(_EVENT_NAME.fullmatch(column.name.plain))
    if not is_chosen and not (is_named and 2 <= len(words) <= _MOST_EVENTS):
        return None
    not_no = [word for word in words if not _NO.fullmatch(word)] or words
    outcomes = [word for word in not_no if OUTCOME_NAME.fullmatch(word)]
    positive = [*yes, *outcomes, not_no[-1]][0]  # the last is the rarest
    if positive[0] in "<>=!":  # which would be read as a test
        positive = f"=={positive}"
    return _with_doubt(positive, f"its values are {shown}: choose which is a click")


def _with_doubt(positive: str, doubt: str) -> Guess:
    return Guess("label", doubts=[doubt], options={"positive": positive})
