"""A line index and a map-style dataset over numeric text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from ctrlab.errors import DataError, UsageError
from ctrlab.loading.sharding import in_worker
from ctrlab.logs import lines
from ctrlab.logs.layout import MAX_COLUMNS, Layout
from ctrlab.logs.plain import BadRowError, parse_number
from ctrlab.logs.rows import TextRows
from ctrlab.logs.tokens import Words
from ctrlab.store import row_numbers
from ctrlab.util.files import PathLike, local_path
from ctrlab.util.showing import Shown, Summary
from ctrlab.util.sockets import make_room_for_sockets

_FEWEST_FOR_PARSER = 4  # rows; fewer do not repay its set-up


def build_line_index(txt_path: PathLike, index_save_path: PathLike = "line_offset_index.npy") -> Words:
    """The byte offset of each line's start. A saved index is reused only if it was made from this very file."""
    lines.line_index(txt_path, index_save_path)
    return np.load(local_path(index_save_path), mmap_mode="c")  # the caller may shuffle it, and the file stays as it is


class LargeTxtDataset(Shown, Dataset[torch.Tensor]):
    """Item `i` is the line at `line_index[i]`, as a float32 tensor.

    `transform` gets the NumPy row first. Integers that it returns keep their type.
    """

    def __init__(
        self,
        txt_path: PathLike,
        line_index: Any,
        delimiter: str | None = " ",
        transform: Callable[[NDArray[np.float32]], Any] | None = None,
    ) -> None:
        path = local_path(txt_path).absolute()
        lines.require_plain_text(path)
        self.txt_path = txt_path
        self.delimiter = delimiter or " "
        self.transform = transform
        self.line_index = np.asarray(line_index)
        if self.line_index.ndim != 1 or (self.line_index.size and self.line_index.dtype.kind not in "iu"):
            raise UsageError("line_index must be the byte offsets that build_line_index returns")
        self._rows = TextRows(path, Layout((), None, (), ()), self.line_index)
        # The compiled parser takes whole batches, for as long as every line is like the first.
        width = len(self._fields(self._rows.line(0))) if len(self._rows) else 0
        self._regular = 0 < width <= MAX_COLUMNS and len(self.delimiter.encode()) == 1
        names = tuple(map(str, range(width))) if self._regular else ()
        self._rows.layout = replace(Layout.plain(False, names, ()), delimiter=self.delimiter)

    def __len__(self) -> int:
        return len(self._rows)

    def _summary(self) -> Summary:
        return Summary({"file": local_path(self.txt_path).name, "rows": len(self), "delimiter": repr(self.delimiter)})

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._tensor(self._parse(range(len(self))[index]))

    def __getitems__(self, indices: Sequence[int]) -> list[torch.Tensor]:
        """The DataLoader calls this with a batch's indices."""
        if in_worker():
            make_room_for_sockets()
        overridden = type(self).__getitem__ is not LargeTxtDataset.__getitem__
        if not self._regular or overridden or len(indices) < _FEWEST_FOR_PARSER:
            return [self[index] for index in indices]
        rows = row_numbers(indices, len(self))
        table = np.empty((len(rows), len(self._rows.layout.dense)), np.float32)
        try:
            for place, block in self._rows.blocks(rows):
                table[place] = block.numbers.T
            # Two spaces in a row are one gap, where the parser sees a missing value.
            self._regular = self.delimiter != " " or not np.isnan(table).any()
        except DataError:
            self._regular = False
        if not self._regular:
            return [self[index] for index in indices]
        return [self._tensor(row) for row in table] if self.transform else list(torch.from_numpy(table).unbind())

    def _fields(self, line: bytes) -> list[bytes]:
        line = line.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\r")
        if self.delimiter == " " or not line.strip(b" "):
            return line.split()
        return line.split(self.delimiter.encode())

    def _parse(self, row: int) -> NDArray[np.float32]:
        fields = self._fields(self._rows.line(row))
        with suppress(ValueError):
            if fields:
                return np.array(fields, np.float32)
        values: list[float] = []
        for field in fields:
            try:
                values.append(parse_number(field, self.delimiter == ";"))
            except BadRowError as error:
                raise self._rows.fault(row, f"field {len(values) + 1}: {error}") from None
        if not values:
            raise self._rows.fault(row, "the line is blank")
        return np.array(values, np.float32)

    def _tensor(self, row: NDArray[np.float32]) -> torch.Tensor:
        if not self.transform:
            return torch.from_numpy(row)
        try:
            transformed = self.transform(row)
        except StopIteration as error:  # a DataLoader would take it for the end of the epoch
            raise RuntimeError("transform raised StopIteration") from error
        if _holds_integers(transformed):
            return torch.as_tensor(transformed)
        return torch.as_tensor(transformed, dtype=torch.float32)


def _holds_integers(values: Any) -> bool:
    if isinstance(values, torch.Tensor):
        return not values.is_floating_point() and values.dtype != torch.bool
    if isinstance(values, np.ndarray | np.generic):
        return values.dtype.kind in "iu"
    if isinstance(values, list | tuple):
        return bool(values) and all(map(_holds_integers, values))
    return type(values) is int
