"""The rows that a notebook measures on: a sample of all of the reader's log, or synthetic ones.

The whole log is prepared into `OUT/prepared`. Everything else works on at most `rows` rows, so that no experiment grows
with the file. Those are plain text, which every peer reads: the first label and the dense and sparse columns. Working
files go to `OUT/work`, where the other notebooks find and reuse them.
"""

import copy
import io
import re
import shutil
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.analysis.profiling import Profile
from ctrlab.errors import DataWarning
from ctrlab.lab import sampling
from ctrlab.lab.chosen_log import choose_log, synthetic_log
from ctrlab.lab.kept_profile import columns_with, kept_profile
from ctrlab.lab.whole_log import WholeLog, file_names
from ctrlab.lab.wording import counted, in_backticks, joined
from ctrlab.logs import CRITEO, Layout
from ctrlab.logs.files import is_plain_text
from ctrlab.preparing import prepare
from ctrlab.store import Store
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, digest, local_path, replacing
from ctrlab.util.sockets import make_room_for_sockets
from ctrlab.util.urls import is_url


class Inputs:
    """`rows` is how many there are to measure on, and `total_rows` how many the whole log has."""

    def __init__(
        self,
        data: str | Sequence[str],
        out: PathLike,
        rows: int,
        seed: int = 0,
        layout: dict[str, Any] | None = None,
        config: PathLike = "",
    ) -> None:
        self._log = choose_log(data, out, layout, config)
        self._wanted_rows = whole_number("rows", rows, 1)
        self._seed = whole_number("seed", seed)
        # Synthetic rows that stand in for the reader's must not replace the reader's store in OUT/prepared.
        self._is_stand_in = False
        self._left_out: list[str] = []  # columns of `whole` that `text` lacks
        self._is_by_time = False  # whether `text` follows the time column, and not the log's order
        self.is_synthetic = not self._log.files
        self.scratch = (local_path(out) / "work").absolute()
        self.scratch.mkdir(parents=True, exist_ok=True)
        self._whole_log = WholeLog(self._log, self.scratch)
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
            return self._whole_log.store

    @property
    def own_split(self) -> dict[str, Any]:
        """The arguments of `prepare` for the split that the log's settings or its files' names give, if any."""
        return {} if self.is_synthetic else self._whole_log.own_split

    @property
    def divided(self) -> Store:
        """The whole log, with that split."""
        return self.whole if self.is_synthetic else self._whole_log.divided

    @cached_property
    def profile(self) -> Profile:
        """Of the whole log."""
        return self.profile_by(None)

    def profile_by(self, by: str | int | None) -> Profile:
        with redirect_stdout(io.StringIO()):  # as for `whole`
            return kept_profile(self.whole, self.scratch, by) if self.is_synthetic else self._whole_log.profile(by)

    @property
    def leaks(self) -> list[str]:
        """The columns of the whole log that give its label away. Synthetic rows have none."""
        if self.is_synthetic or not self.whole.labelled:
            return []
        return columns_with("leak", self.profile, self.whole.description)

    @property
    def description(self) -> str:
        return self._describe(self.rows)

    @property
    def whole_description(self) -> str:
        return self._describe(self.total_rows)

    def _describe(self, rows: int) -> str:
        if self.is_synthetic:
            return counted(rows, "synthetic row")
        name, *others = file_names(self.whole)
        if others:
            name += f" and {len(others)} more"
        share = f"a sample of {rows:,} of its " if rows < self.total_rows else ""
        return f"{name} ({share}{counted(self.total_rows, 'row')})"

    @property
    def caveat(self) -> str:
        """What `text` lacks of the whole log, for a notebook that studies it. Empty if that is nothing."""
        if self.is_synthetic:
            return ""
        whole = self.whole.description
        bins = whole.sparse_names[len(whole.sparse) :]
        lists = [] if self._lists_as_tokens else self.whole.list_names
        lacking = [*whole.labels[1:], *filter(None, [whole.time, whole.weight]), *bins, *lists]
        plain = "This study samples the log as plain text, with one label and one value in each column"
        return joined(
            f"{plain}, so it goes without {in_backticks(lacking, most=8)}." if lacking else "",
            "The log has only lists, so the last item of each stands for it." if self._lists_as_tokens else "",
        )

    @property
    def _lists_as_tokens(self) -> list[str]:
        description = self.whole.description
        return [] if description.dense or description.sparse else self.whole.list_names

    @property
    def layout(self) -> Layout:
        """Of `text`."""
        if self.is_synthetic:
            return CRITEO
        label = self.whole.manifest["sources"][0]["layout"]["label"] or "label"
        tokens = [*self.whole.description.sparse, *self._lists_as_tokens]
        dense = tuple(name for name in self.whole.dense_names if name not in self._left_out)
        sparse = tuple(name for name in tokens if name not in self._left_out)
        return Layout.plain(self.whole.labelled, dense, sparse, label)

    @cached_property
    def token_count(self) -> int:
        """How many fields of these rows hold a token."""
        return int(np.count_nonzero(self.prepared()[:].sparse)) if self.layout.sparse else 0

    @property
    def is_rewritten(self) -> bool:
        """Whether `text` had to be written anew, as a sample or from a log that not every peer can read."""
        return self.text.name.startswith("rewritten")

    @property
    def text_note(self) -> str:
        """For a notebook that measures raw text."""
        if not self.is_rewritten:
            return "The text is measured as it is."
        if self.rows < self.total_rows:
            return "A tab-separated copy of the sampled rows is measured."
        return "Not every peer can read this log as it is, so a clean tab-separated copy of its rows is measured."

    @cached_property
    def text(self) -> Path:
        """Plain, tab-separated and without a header, so that every peer can read it."""
        if self.is_synthetic:
            return synthetic_log(self.scratch.parent, self.rows, self._seed)
        facts = [self.whole.manifest["recipe"], self._seed, self._left_out, self._is_by_time]
        name = f"{self.rows}-{digest(*facts)}.tsv"
        copied = self.scratch / f"copied-{name}"
        rewritten = self.scratch / f"rewritten-{name}"
        for path in (copied, rewritten):
            if path.exists():
                return path
        if self._is_one_plain_file():
            with replacing(copied) as draft:
                shutil.copyfile(self.whole.manifest["sources"][0]["path"], draft)
            return copied
        rows = sampling.sample_rows(self.total_rows, self.rows, self._seed)
        if self._is_by_time:
            rows = sampling.in_time_order(self.whole, rows)
        sampling.write_text(self.whole, rows, self.layout, rewritten)
        return rewritten

    def _is_one_plain_file(self) -> bool:
        """Whether these rows are all of a file that any peer would read as we do."""
        manifest = self.whole.manifest
        first, *others = manifest["sources"]
        if others or self.rows < self.total_rows or manifest["skipped"] or manifest["padded"]:
            return False
        if not self.whole.description.fits_format_1 or self.whole.description.positive:
            return False
        names = {key: tuple(first["layout"][key]) for key in ("columns", "dense", "sparse")}  # lists, in JSON
        stored = Layout(**first["layout"] | names)
        if stored != self.layout or is_url(first["path"]) or not is_plain_text(first["path"]):
            return False
        # Not blank, its numbers in plain digits, and no carriage return.
        plain_line = re.compile(rb"(?=\s*\S)(?:[-+.0-9eE]*+\t){%d}[^\r]*+" % len(stored.numbers))
        with open(first["path"], "rb") as log:
            return all(map(plain_line.fullmatch, log))

    def prepared(self, **settings: Any) -> Store:
        """`text`, prepared with these settings. A working file is not worth forcing to disk."""
        folder = self.scratch / f"{self.text.stem}-{digest(repr(sorted(settings.items())))}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # the whole log has given them already
            return prepare(self.text, folder, layout=self.layout, quiet=True, sync=False, **settings)

    def sample(self, rows: int) -> "Inputs":
        """Fewer rows of the same kind, for a slow method."""
        if rows >= self.rows:
            return self
        if self.is_synthetic:
            return self.synthetic(rows)
        fewer = self._copy()
        fewer.rows = whole_number("rows", rows, 1)
        return fewer

    head = sample  # its name in released notebooks

    def synthetic(self, rows: int | None = None) -> "Inputs":
        """For what the reader's log cannot show."""
        stand_in = self._copy()
        stand_in.is_synthetic = True
        stand_in._is_stand_in = True
        stand_in.rows = stand_in.total_rows = stand_in._wanted_rows = whole_number("rows", rows or self._wanted_rows, 1)
        for cached in ("whole", "profile"):
            vars(stand_in).pop(cached, None)
        return stand_in

    def without_leaks(self) -> "Inputs":
        """The same rows, for whatever trains or scores. Its layout may be left without any column."""
        if not self.leaks:
            return self
        honest = self._copy()
        honest._left_out = self.leaks
        return honest

    @property
    def has_times(self) -> bool:
        return not self.is_synthetic and bool(self.whole.description.time)

    def in_time_order(self) -> "Inputs":
        """The same rows, for whatever holds out the latest. Without a time column, the log's order stands for it."""
        if not self.has_times:
            return self
        ordered = self._copy()
        ordered._is_by_time = True
        return ordered

    def _copy(self) -> "Inputs":
        """It shares the whole store, and forgets what was cached of these rows."""
        other = copy.copy(self)
        for cached in ("text", "token_count"):
            vars(other).pop(cached, None)
        return other

    def at_size(self) -> "Inputs":
        """For speeds, which a small log cannot show."""
        return self if self.rows == self._wanted_rows else self.synthetic()
