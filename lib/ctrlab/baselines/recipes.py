"""The two recipes as they are commonly written, in plain Python, to measure against.

`IterableCriteoDataset` keeps the habits that cost time, and `MendedCriteoDataset` is rid of them. All leave out the
faults that give wrong rows, except the shared file position, which `LargeTxtDataset` has on request.
"""

import itertools
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from ctrlab.util.files import PathLike

Row = tuple[torch.Tensor, torch.Tensor]


def build_line_index(txt_path: PathLike) -> NDArray[np.int64]:
    offsets = []
    with open(txt_path, encoding="utf-8") as file:
        position = 0
        while file.readline():
            offsets.append(position)
            position = file.tell()
    return np.array(offsets, np.int64)


class LargeTxtDataset(Dataset[torch.Tensor]):
    def __init__(
        self,
        txt_path: PathLike,
        line_index: NDArray[np.int64],
        delimiter: str = " ",
        transform: Callable[[NDArray[np.float32]], Any] | None = None,
        share_file: bool = False,
    ) -> None:
        """With `share_file`, forked workers go on using the parent's open file, as in the recipe."""
        self.txt_path = txt_path
        self.line_index = line_index
        self.delimiter = delimiter
        self.transform = transform
        self._share_file = share_file
        self._files: dict[int, IO[str]] = {}  # by process
        if share_file:
            self._file()

    def _file(self) -> IO[str]:
        owner = 0 if self._share_file else os.getpid()
        if owner not in self._files:
            self._files[owner] = open(self.txt_path, encoding="utf-8")  # noqa: SIM115
        return self._files[owner]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_files": {}}

    def __len__(self) -> int:
        return len(self.line_index)

    def line(self, index: int) -> str:
        file = self._file()
        file.seek(self.line_index[index])
        return file.readline()

    def __getitem__(self, index: int) -> torch.Tensor:
        row = np.array(self.line(index).strip().split(self.delimiter), dtype=np.float32)
        return torch.tensor(self.transform(row) if self.transform else row, dtype=torch.float32)


class IterableCriteoDataset(IterableDataset[Row]):
    def __init__(
        self,
        file_list: Iterable[PathLike],
        batch_size: int,
        word2id: Mapping[str, int],
        shuffle: bool = True,
        buffer_size: int = 100000,
    ) -> None:
        self.file_list = list(file_list)
        self.batch_size = batch_size
        self.word2id = word2id
        self.shuffle = shuffle
        self.buffer_size = buffer_size

    def _lines(self) -> Iterator[str]:
        for path in self.file_list:
            with open(path, encoding="utf-8") as file:
                yield from file

    def _parse(self, lines: Iterable[str]) -> Iterator[Row]:
        unseen = len(self.word2id)
        for line in lines:
            fields = line.rstrip("\r\n").split("\t")
            numbers = [float(field or 0) for field in fields[1:14]]
            ids = [self.word2id.get(field or "***", unseen) for field in fields[14:]]
            yield torch.tensor(numbers + ids, dtype=torch.float32), torch.tensor(float(fields[0]))

    def _rows_of(self, worker: int, workers: int) -> Iterator[Row]:
        """Every worker parses every line, and keeps its share."""
        return itertools.islice(self._parse(self._lines()), worker, None, workers)

    def _random_place(self) -> int:
        """Draws a batch of places for each row, and uses the first. That is most of the recipe's time."""
        return [random.randint(0, self.buffer_size - 1) for _ in range(self.batch_size)][0]  # noqa: RUF015

    def __iter__(self) -> Iterator[Row]:
        info = get_worker_info()
        mine = self._rows_of(0, 1) if info is None else self._rows_of(info.id, info.num_workers)
        if not self.shuffle:
            yield from mine
            return
        buffer = list(itertools.islice(mine, self.buffer_size))
        for row in mine:
            place = self._random_place()
            yield buffer[place]
            buffer[place] = row
        random.shuffle(buffer)
        yield from buffer


class MendedCriteoDataset(IterableCriteoDataset):
    """The same shuffle as a careful user would write it: one random number a row, and no line parsed twice."""

    def _rows_of(self, worker: int, workers: int) -> Iterator[Row]:
        return self._parse(itertools.islice(self._lines(), worker, None, workers))

    def _random_place(self) -> int:
        return random.randrange(self.buffer_size)
