"""The rows that a notebook measures on: the head of the reader's log, or synthetic ones.

The whole log is prepared once, into `OUT/prepared`. Everything else works on at most `rows` rows, so that no experiment
grows with the file. Working files go to `OUT/work`, where the other notebooks find and reuse them.
"""

import itertools
import re
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.errors import DataWarning, UsageError
from ctrlab.logs import CRITEO, Layout, synth
from ctrlab.logs.files import is_plain_text
from ctrlab.logs.layout import LAYOUT_OPTIONS
from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.util.files import PathLike, digest

_ROWS_AT_ONCE = 1 << 16


class Inputs:
    def __init__(
        self, data: str | Sequence[str], out: PathLike, rows: int, seed: int = 0, layout: dict[str, Any] | None = None
    ) -> None:
        if not isinstance(layout or {}, dict) or not set(layout or {}) <= set(LAYOUT_OPTIONS):
            raise UsageError(f"layout takes a mapping with any of {', '.join(LAYOUT_OPTIONS)}, not {layout!r}")
        if not isinstance(rows, int) or rows < 1:
            raise UsageError(f"rows must be a whole number of 1 or more, not {rows!r}")
        self._data, self._out, self._wanted, self._seed, self._options = data, Path(out), rows, seed, layout or {}
        self.is_synthetic = not data
        self.scratch = Path(out, "work").absolute()
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.total_rows = rows if self.is_synthetic else len(self.whole)
        self.rows = min(rows, self.total_rows)
        self._stands_in = False

    @cached_property
    def whole(self) -> Store:
        """The whole log, with every token."""
        if self.is_synthetic:
            return self.prepared() if self._stands_in else prepare(self.text, self._out / "prepared", quiet=True)
        return prepare(self._data, self._out / "prepared", **self._options)

    @property
    def description(self) -> str:
        if self.is_synthetic:
            return f"{self.rows:,} synthetic rows"
        sources = self.whole.manifest["sources"]
        name = Path(sources[0]["path"]).name + f" and {len(sources) - 1} more" * (len(sources) > 1)
        share = f"the first {self.rows:,} of " if self.rows < self.total_rows else ""
        return f"{name} ({share}{self.total_rows:,} rows)"

    @property
    def layout(self) -> Layout:
        """Of `text`."""
        if self.is_synthetic:
            return CRITEO
        label = self.whole.manifest["sources"][0]["layout"]["label"] or "label"
        return Layout.plain(self.whole.labelled, tuple(self.whole.dense_names), tuple(self.whole.sparse_names), label)

    @property
    def is_rewritten(self) -> bool:
        """Whether `text` had to be written anew, because the log is compressed, Parquet, or in another dialect."""
        return self.text.name.startswith("rewritten")

    @property
    def text_note(self) -> str:
        """For a notebook that measures raw text."""
        if not self.is_rewritten:
            return "The text is measured as it is."
        return (
            "This log is not one plain tab-separated file, so its rows were written out as one, and that is measured."
        )

    @cached_property
    def text(self) -> Path:
        """Plain, tab-separated and without a header, so that every peer can read it."""
        if self.is_synthetic:
            path = self.scratch / f"synthetic-{self.rows}-{self._seed}.tsv"
            return path if path.exists() else synth(path, self.rows, self._seed)
        names = (f"{kind}-{self.rows}-{self.whole.manifest['recipe']}.tsv" for kind in ("head", "rewritten"))
        copied, rewritten = (self.scratch / name for name in names)
        if not copied.exists() and not rewritten.exists():
            with open(draft := copied.with_suffix(".partial"), "wb") as target:
                if not (as_it_is := self._copy_head(target)):
                    target.truncate(target.seek(0))
                    for start in range(0, self.rows, _ROWS_AT_ONCE):
                        target.write(_as_text(self.whole, start, min(start + _ROWS_AT_ONCE, self.rows)))
            draft.replace(copied if as_it_is else rewritten)
        return copied if copied.exists() else rewritten

    def _copy_head(self, target: BinaryIO) -> bool:
        """False unless the log begins with `rows` lines that any peer would read as we do."""
        manifest, first = self.whole.manifest, self.whole.manifest["sources"][0]
        found = Layout(**first["layout"] | {key: tuple(first["layout"][key]) for key in ("columns", "dense", "sparse")})
        if found != self.layout or manifest["skipped"] or manifest["padded"] or not is_plain_text(first["path"]):
            return False
        ordinary = re.compile(rb"(?=\s*\S)(?:[-+.0-9eE]*+\t){%d}[^\r]*+" % len(found.numbers))
        with open(first["path"], "rb") as source:
            lines = itertools.takewhile(ordinary.fullmatch, itertools.islice(source, self.rows))
            return sum(bool(target.write(line)) for line in lines) == self.rows

    def prepared(self, **settings: Any) -> Store:
        """`text`, prepared with these settings."""
        folder = self.scratch / f"{self.text.stem}-{digest(repr(sorted(settings.items())))}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # the whole log has given them already
            return prepare(self.text, folder, layout=self.layout, quiet=True, **settings)

    def head(self, rows: int) -> "Inputs":
        """Fewer rows of the same kind, for a slow baseline."""
        if rows >= self.rows:
            return self
        if self.is_synthetic:
            return self.synthetic(rows)
        fewer = object.__new__(Inputs)
        vars(fewer).update({name: value for name, value in vars(self).items() if name != "text"}, rows=rows)
        return fewer

    def synthetic(self, rows: int | None = None) -> "Inputs":
        """For what the reader's log cannot show."""
        stand_in = Inputs("", self._out, rows or self._wanted, self._seed)
        stand_in._stands_in = True
        return stand_in

    def at_size(self) -> "Inputs":
        """For speeds, which a small log cannot show."""
        return self if self.rows == self._wanted else self.synthetic()


def _as_text(store: Store, start: int, stop: int) -> bytes:
    batch = store[start:stop]
    numbers = np.column_stack([batch.label, batch.dense]) if store.labelled else batch.dense
    fields = [
        pa.array(np.ascontiguousarray(column), from_pandas=True).cast(pa.string()).fill_null("") for column in numbers.T
    ]
    for column, ids in zip(store.vocab.values(), batch.sparse.T, strict=True):
        tokens = column.tokens.take(np.ascontiguousarray(ids)).cast(pa.string())
        fields.append(pc.replace_substring_regex(tokens, r"[\t\r\n]", "_"))
    return "".join(f"{line}\n" for line in pc.binary_join_element_wise(*fields, "\t").to_pylist()).encode()
