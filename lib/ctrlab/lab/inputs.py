"""The rows that a notebook measures on: the head of the reader's log, or synthetic ones.

The whole log is prepared once, into `OUT/prepared`. Everything else works on at most `rows` rows, so that no experiment
grows with the file. Working files go to `OUT/work`, where the other notebooks find and reuse them.
"""

import copy
import io
import itertools
import re
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.errors import DataWarning
from ctrlab.lab.chosen_log import choose_log, synthetic_log
from ctrlab.logs import CRITEO, Layout
from ctrlab.logs.files import is_plain_text
from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, digest, local_path, replacing
from ctrlab.util.sockets import make_room_for_sockets

_ROWS_AT_ONCE = 1 << 16


class Inputs:
    """`rows` is how many there are to measure on, and `total_rows` how many the whole log has."""

    def __init__(
        self, data: str | Sequence[str], out: PathLike, rows: int, seed: int = 0, layout: dict[str, Any] | None = None
    ) -> None:
        self._log = choose_log(data, out, layout)
        self._wanted_rows = whole_number("rows", rows, 1)
        self._seed = whole_number("seed", seed)
        # Synthetic rows that stand in for the reader's must not replace the reader's store in OUT/prepared.
        self._is_stand_in = False
        self.is_synthetic = not self._log.files
        self.scratch = (local_path(out) / "work").absolute()
        self.scratch.mkdir(parents=True, exist_ok=True)
        make_room_for_sockets()  # here, since every notebook that starts workers begins with its inputs
        self.total_rows = self._wanted_rows if self.is_synthetic else len(self.whole)
        self.rows = min(self._wanted_rows, self.total_rows)

    @cached_property
    def whole(self) -> Store:
        """The whole log, with every token."""
        if self._is_stand_in:
            return self.prepared()
        if self.is_synthetic:
            return prepare(self.text, self._log.folder, quiet=True, sync=False)
        with redirect_stdout(io.StringIO()):  # a cell shows the same whether the store is built or reused
            return prepare(self._log.files, self._log.folder, **self._log.layout)

    @property
    def description(self) -> str:
        return self._describe(self.rows)

    @property
    def whole_description(self) -> str:
        return self._describe(self.total_rows)

    def _describe(self, rows: int) -> str:
        if self.is_synthetic:
            return f"{rows:,} synthetic rows"
        first, *others = self.whole.manifest["sources"]
        name = Path(first["path"]).name
        if others:
            name += f" and {len(others)} more"
        share = f"the first {rows:,} of " if rows < self.total_rows else ""
        unit = "row" if self.total_rows == 1 else "rows"
        return f"{name} ({share}{self.total_rows:,} {unit})"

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
        return "Not every peer can read this log as it is, so a clean tab-separated copy of its rows is measured."

    @cached_property
    def text(self) -> Path:
        """Plain, tab-separated and without a header, so that every peer can read it."""
        if self.is_synthetic:
            return synthetic_log(self.scratch.parent, self.rows, self._seed)
        ending = f"{self.rows}-{self.whole.manifest['recipe']}.tsv"
        copied = self.scratch / f"head-{ending}"
        rewritten = self.scratch / f"rewritten-{ending}"
        for path in (copied, rewritten):
            if path.exists():
                return path
        if self._has_plain_head():
            self._copy_head(copied)
            return copied
        self._rewrite_head(rewritten)
        return rewritten

    def _has_plain_head(self) -> bool:
        """Whether the log begins with `rows` lines that any peer would read as we do."""
        manifest = self.whole.manifest
        first = manifest["sources"][0]
        names = {key: tuple(first["layout"][key]) for key in ("columns", "dense", "sparse")}  # lists, in JSON
        stored = Layout(**first["layout"] | names)
        if stored != self.layout or manifest["skipped"] or manifest["padded"] or not is_plain_text(first["path"]):
            return False
        # Not blank, its numbers in plain digits, and no carriage return.
        plain_line = re.compile(rb"(?=\s*\S)(?:[-+.0-9eE]*+\t){%d}[^\r]*+" % len(stored.numbers))
        with open(first["path"], "rb") as log:
            plain_lines = itertools.takewhile(plain_line.fullmatch, itertools.islice(log, self.rows))
            return sum(1 for _ in plain_lines) == self.rows

    def _copy_head(self, path: Path) -> None:
        source = self.whole.manifest["sources"][0]["path"]
        with open(source, "rb") as log, replacing(path) as draft, open(draft, "wb") as head:
            head.writelines(itertools.islice(log, self.rows))

    def _rewrite_head(self, path: Path) -> None:
        with replacing(path) as draft, open(draft, "wb") as head:
            for start in range(0, self.rows, _ROWS_AT_ONCE):
                head.write(_as_text(self.whole, start, min(start + _ROWS_AT_ONCE, self.rows)))

    def prepared(self, **settings: Any) -> Store:
        """`text`, prepared with these settings. A working file is not worth forcing to disk."""
        folder = self.scratch / f"{self.text.stem}-{digest(repr(sorted(settings.items())))}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # the whole log has given them already
            return prepare(self.text, folder, layout=self.layout, quiet=True, sync=False, **settings)

    def head(self, rows: int) -> "Inputs":
        """Fewer rows of the same kind, for a slow baseline."""
        if rows >= self.rows:
            return self
        if self.is_synthetic:
            return self.synthetic(rows)
        fewer = copy.copy(self)  # shares the whole store
        fewer.rows = whole_number("rows", rows, 1)
        vars(fewer).pop("text", None)  # cached, for the longer head
        return fewer

    def synthetic(self, rows: int | None = None) -> "Inputs":
        """For what the reader's log cannot show."""
        stand_in = copy.copy(self)
        stand_in.is_synthetic = True
        stand_in._is_stand_in = True
        stand_in.rows = stand_in.total_rows = stand_in._wanted_rows = whole_number("rows", rows or self._wanted_rows, 1)
        for cached in ("whole", "text"):
            vars(stand_in).pop(cached, None)
        return stand_in

    def at_size(self) -> "Inputs":
        """For speeds, which a small log cannot show."""
        return self if self.rows == self._wanted_rows else self.synthetic()


def _as_text(store: Store, start: int, stop: int) -> bytes:
    """Those rows as tab-separated lines, in which a missing value is an empty field."""
    batch = store[start:stop]
    numbers = np.column_stack([batch.label, batch.dense]) if store.labelled else batch.dense
    fields = []
    for values in numbers.T:
        with_nulls = pa.array(np.ascontiguousarray(values), from_pandas=True)  # NaN becomes null
        fields.append(with_nulls.cast(pa.string()).fill_null(""))
    for column, ids in zip(store.vocab.values(), batch.sparse.T, strict=True):
        tokens = column.tokens.take(np.ascontiguousarray(ids)).cast(pa.string())
        fields.append(pc.replace_substring_regex(tokens, r"[\t\r\n]", "_"))
    lines = pc.binary_join_element_wise(*fields, "\t").to_pylist()
    # With one column, a missing value would leave a blank line, which is no row.
    return "".join(f"{line if line.strip(' ') else 'nan'}\n" for line in lines).encode()
