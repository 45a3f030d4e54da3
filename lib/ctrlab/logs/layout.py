"""What a log's columns mean and how its text is written. Detection makes a `Layout`, and both parsers follow it.

A column has one of four roles: the *label*, *dense* (a number), *sparse* (a token, which gets an id), or ignored.
The fields of `Layout` feed the digests that stores keep, so their names and defaults must stay as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

MAX_LINE = 1 << 24  # bytes
MAX_COLUMNS = 4096
DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma"}
# The settings that say how to read a log. `prepare`, the commands and the notebooks take them under these names.
LAYOUT_OPTIONS = ("label", "dense", "sparse", "ignore", "delimiter", "header", "on_bad_row")


@dataclass(frozen=True)
class Layout:
    columns: tuple[str, ...]  # in the file's order; those without a role below are ignored
    label: str | None
    dense: tuple[str, ...]
    sparse: tuple[str, ...]
    delimiter: str = "\t"  # empty for Parquet
    quoted: bool = False  # whether a field that starts with " ends at the closing one
    spaced: bool = False  # whether spaces around a field are decoration
    start: int = 0  # bytes before the first row: a byte-order mark, a title, a header
    lines_before: int = 0  # the lines in those bytes

    @classmethod
    def plain(cls, labelled: bool, dense: tuple[str, ...], sparse: tuple[str, ...], label: str = "label") -> "Layout":
        """Tab-separated and without a header: the label, the dense columns, the sparse ones."""
        if labelled:
            return cls((label, *dense, *sparse), label, dense, sparse)
        return cls((*dense, *sparse), None, dense, sparse)

    @property
    def numbers(self) -> tuple[str, ...]:
        """The columns that are parsed as numbers: the label, then the dense ones."""
        return self.dense if self.label is None else (self.label, *self.dense)

    @property
    def ignored(self) -> tuple[str, ...]:
        used = {*self.numbers, *self.sparse}
        return tuple(name for name in self.columns if name not in used)

    @property
    def is_criteo(self) -> bool:
        """Whether this is exactly the original labelled format."""
        return replace(self, start=0, lines_before=0) == CRITEO

    @property
    def blank(self) -> bytes:
        """A line of only these bytes is no row. In an unlabelled log, tabs alone are a row with every value missing."""
        if self.delimiter == "\t" and self.label is None:
            return b" \r\n"
        return b" \r\n\t" + self.delimiter.encode()

    def positions(self, names: tuple[str, ...]) -> list[int]:
        position_of = {name: position for position, name in enumerate(self.columns)}
        return [position_of[name] for name in names]

    def roles(self) -> str:
        """In words, for messages."""
        if self.label is None:
            phrases = ["no label"]
        else:
            name = "" if self.label == "label" else f" ({self.label})"
            phrases = [f"label at position {self.columns.index(self.label)}{name}"]
        for role, names in {"dense": self.dense, "sparse": self.sparse, "ignored": self.ignored}.items():
            if names:
                phrases.append(f"{len(names)} {role} ({few(names)})")
        return ", ".join(phrases)

    def dialect(self) -> str:
        """In words."""
        if not self.delimiter:
            return "Parquet"
        name = DELIMITERS.get(self.delimiter, repr(self.delimiter))
        above = f"rows from line {self.lines_before + 1}" if self.lines_before else "no header"
        return f"{name}-separated, {above}"

    def __str__(self) -> str:
        return f"{self.dialect()}; {self.roles()}"


def few(names: Sequence[str], most: int = 3) -> str:
    """A list for a message. A long one is cut to its first names and its last: `C1 ... C26`."""
    shown = names if len(names) <= most else [*names[: most - 2], "...", names[-1]]
    return " ".join(name if name.isprintable() else repr(name) for name in shown)


CRITEO = Layout.plain(True, tuple(f"I{i}" for i in range(1, 14)), tuple(f"C{i}" for i in range(1, 27)))
