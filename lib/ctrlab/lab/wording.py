"""Words that the inputs, the studies and the report share."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def joined(*sentences: str) -> str:
    """Those that are not empty."""
    return " ".join(filter(None, sentences))


def in_backticks(names: Sequence[str]) -> str:
    """As in "`a`, `b` and `c`"."""
    marked = ["`" + name.replace("`", "'") + "`" for name in names]
    return " and ".join(filter(None, [", ".join(marked[:-1]), *marked[-1:]]))


def leaks_left_out(columns: Sequence[str]) -> str:
    """Empty without any."""
    names = in_backticks(columns)
    if len(columns) > 1:
        return f"The columns {names} are left out, as they give the label away."
    return f"The column {names} is left out, as it gives the label away." if columns else ""
