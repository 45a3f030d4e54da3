"""Guesses as a YAML file for a person to correct."""

from ctrlab.describing.columns import Column, Guess
from ctrlab.describing.guessing import Guesses
from ctrlab.describing.sampling import LogSample
from ctrlab.describing.yaml_text import commented, inline

_WIDTH = 116
_MOST_LINES = 20  # of a role; more columns share lines
_HEADINGS = {
    "dense": "numbers",
    "sparse": "tokens, each of which gets an id",
    "lists": "several tokens in a cell",
    "keep": "stored as they are, and no features",
    "ignore": "not stored",
}


def as_yaml(sample: LogSample, guesses: Guesses) -> str:
    sections = [_opening(sample, guesses), _single_roles(guesses)]
    sections += [_role(role, guesses.with_role(role)) for role in _HEADINGS]
    sections.append([commented(f"{one.key}: {inline(one.value)}", one.comment) for one in guesses.settings])
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _opening(sample: LogSample, guesses: Guesses) -> list[str]:
    files = "1 file" if len(sample.files) == 1 else f"{len(sample.samples):,} of {len(sample.files):,} files"
    known = f" It is {guesses.known_as}'s log." if guesses.known_as else ""
    return [
        commented("", f"Guessed by `ctrlab init` from {sample.rows:,} rows of {files}.{known}"),
        commented("", 'Check what is marked "Unsure". To change a role, move the name.'),
    ]


def _single_roles(guesses: Guesses) -> list[str]:
    labels = guesses.with_role("label")
    if not labels:
        lines = [commented("", "Unsure: no label was found. To train, name it here and add a split."), "# label:"]
        lines.append("# split: 8:1:1")
    elif len(labels) > 1 or "," in next(iter(labels)).name.called:
        lines = ["label:", *(commented(f"  - {_name(column)}", _comment(guess)) for column, guess in labels.items())]
    else:
        lines = _single("label", labels)
    lines += _options(labels)
    for role in ("time", "weight"):
        lines += _single(role, guesses.with_role(role)) + _options(guesses.with_role(role))
    return lines


def _single(role: str, columns: dict[Column, Guess]) -> list[str]:
    return [commented(f"{role}: {_name(column)}", _comment(guess)) for column, guess in columns.items()]


def _options(columns: dict[Column, Guess]) -> list[str]:
    """They hold for all the columns."""
    options = next((guess.options for guess in columns.values() if guess.options), {})
    return [f"{key}: {inline(value)}" for key, value in options.items()]


def _role(role: str, columns: dict[Column, Guess]) -> list[str]:
    if not columns:
        is_needed = role != "lists"  # the others are places to move a name to, and `sparse` has a default
        return [commented(f"{role}:", _HEADINGS[role])] if is_needed else []
    if role == "lists":
        entries = [
            commented(f"  {_name(column)}: {inline(guess.options)}", _comment(guess))
            for column, guess in columns.items()
        ]
    elif len(columns) <= _MOST_LINES:
        entries = [commented(f"  - {_name(column)}", _comment(guess)) for column, guess in columns.items()]
    else:
        return [commented(f"{role}: [", _HEADINGS[role]), *_packed(columns), "  ]"]
    return [commented(f"{role}:", _HEADINGS[role]), *entries]


def _packed(columns: dict[Column, Guess]) -> list[str]:
    """A column with a comment has a line to itself."""
    lines: list[str] = []
    is_open = False
    for column, guess in columns.items():
        item = f"{_name(column)},"
        comment = _comment(guess)
        if is_open and not comment and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f" {item}"
        else:
            lines.append(commented(f"  {item}", comment))
        is_open = not comment
    return lines


def _comment(guess: Guess) -> str:
    reasons = "; ".join(guess.reasons)
    doubts = f"Unsure: {'; '.join(guess.doubts)}" if guess.doubts else ""
    return ". ".join(filter(None, (reasons, doubts)))


def _name(column: Column) -> str:
    return inline(column.name.called)
