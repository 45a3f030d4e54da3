"""What notebook 05 concludes about orders, and the words for it. `shuffle_figures` draws it."""

from collections.abc import Callable, Iterable, Iterator

import pandas as pd


def trace_buffer(shuffled: Callable[[Iterable[int]], Iterable[int]], rows: Iterable[int]) -> pd.DataFrame:
    """Watches a streaming shuffle from outside: its buffer is whatever it has read and not yet given out."""
    held: list[int] = []
    just_read: list[int] = []

    def source() -> Iterator[int]:
        for row in rows:
            just_read.append(row)
            yield row

    steps = []
    for row in shuffled(source()):
        held += just_read
        held.remove(row)
        steps.append({"reads": " ".join(map(str, just_read)), "gives out": row, "then holds": " ".join(map(str, held))})
        just_read.clear()
    return pd.DataFrame(steps, index=pd.RangeIndex(1, len(steps) + 1, name="step"))
