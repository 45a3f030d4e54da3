"""How an object shows what it holds: as a line of text, and in a notebook's cell as a card with a small table.

Names and tokens are the user's, so everything is escaped. A card names no absolute path, since notebooks are passed on.
"""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MOST_ROWS = 12
_MOST_CHARACTERS = 80


@dataclass(frozen=True)
class Summary:
    facts: Mapping[str, object]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


class Shown:
    """A subclass gives `_summary`, which changes nothing, and reads no more than a few rows."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return _as_line(type(self).__name__, self._summary())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        summary = self._summary()
        kind = type(self).__name__
        return {"text/plain": _as_line(kind, summary), "text/html": _as_card(kind, summary)}


def _text(value: object) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}…"
    return text if text.isprintable() else repr(text)


def _as_line(kind: str, summary: Summary) -> str:
    facts = "; ".join(f"{name}: {_text(value)}" for name, value in summary.facts.items())
    return f"<{kind} {facts}>"


def _as_card(kind: str, summary: Summary) -> str:
    """The classes keep MathJax from reading a `$` as mathematics."""
    facts = " · ".join(f"{name}:&nbsp;{_escaped(value)}" for name, value in summary.facts.items())
    rows = [_table_row("td", row) for row in summary.rows[:MOST_ROWS]]
    parts = [f"<p><b>{_escaped(kind)}</b> · {facts}</p>"]
    if rows:
        header = _table_row("th", summary.header)
        parts.append(f'<table style="margin-left: 0"><thead>{header}</thead><tbody>{"".join(rows)}</tbody></table>')
    if len(summary.rows) > MOST_ROWS:
        parts.append(f"<p>and {len(summary.rows) - MOST_ROWS:,} more rows</p>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table_row(tag: str, cells: Sequence[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_escaped(cell)}</{tag}>' for cell in cells)}</tr>"


def _escaped(value: object) -> str:
    return html.escape(_text(value))
