"""Words that the inputs, the studies and the report share."""

from collections.abc import Sequence

from ctrlab.analysis.alert import FEWEST_ROWS


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def joined(*sentences: str) -> str:
    """Those that are not empty."""
    return " ".join(filter(None, sentences))


def in_backticks(names: Sequence[str], most: int | None = None) -> str:
    """As in "`a`, `b` and `c`", or with `most` "`a` and 2 more"."""
    marked = ["`" + name.replace("`", "'") + "`" for name in names[:most]]
    if len(marked) < len(names):
        marked.append(f"{len(names) - len(marked):,} more")
    return " and ".join(filter(None, [", ".join(marked[:-1]), *marked[-1:]]))


def leaks_left_out(columns: Sequence[str]) -> str:
    """Empty without any."""
    names = in_backticks(columns)
    if len(columns) > 1:
        return f"The columns {names} are left out, as they give the label away."
    return f"The column {names} is left out, as it gives the label away." if columns else ""


def without_alerts(rows: int, has_other_faults: bool = False) -> str:
    """What it means that a log's profile has none."""
    if rows < FEWEST_ROWS:
        return f"The log is too short to check: that takes {FEWEST_ROWS} rows."
    return f"The checks found nothing {'else ' if has_other_faults else ''}wrong."
