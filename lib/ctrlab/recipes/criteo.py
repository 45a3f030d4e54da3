"""Segment files and a streaming dataset with a shuffle buffer.

An epoch lays the files end to end in a seeded order. Ranks, and then workers, each take one stretch of those rows, so
nobody parses a line that is not theirs. The buffer holds row numbers, and a row is parsed when it leaves.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterableDataset

from ctrlab import shuffle as orders
from ctrlab.errors import UsageError
from ctrlab.loading.sharding import SharedIntegers, find_rank, find_worker
from ctrlab.logs.detect import NoRowsError, detect_layout
from ctrlab.logs.files import check_unchanged, find_files, fingerprint
from ctrlab.logs.lines import line_index, require_plain_text
from ctrlab.logs.rows import TextRows
from ctrlab.logs.segments import SEGMENT_LINES, write_segments
from ctrlab.logs.tokens import TokenTable, Words
from ctrlab.recipes.word2id import EMPTY, load_word2id
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike

_ROWS_AT_ONCE = 16_384
_OPEN_FILES = 16
_EXACT_UP_TO = {torch.float32: 1 << 24, torch.float64: 1 << 53}


def segment(root_path: PathLike, dataset_type: str, *, lines: int = SEGMENT_LINES) -> None:
    """Cut `<root>/<type>.txt` into `<root>/segmented_<type>/<type>_<i>.txt`."""
    if dataset_type not in ("train", "val", "test"):
        raise UsageError(f"dataset_type must be train, val or test, not {dataset_type!r}")
    root = Path(root_path)
    write_segments(root / f"{dataset_type}.txt", root / f"segmented_{dataset_type}", lines, dataset_type)


def split_train_test(root_path: PathLike, train_percent: float = 0.8, *, seed: int = 0) -> tuple[list[str], list[str]]:
    """The folder's files, shuffled and cut in two. The shuffle is seeded, so that every rank gets the same lists."""
    if not 0 <= train_percent <= 1:
        raise UsageError(f"train_percent is a share from 0 to 1, not {train_percent}")
    files = find_files(root_path)
    shuffled = [str(files[i]) for i in orders.order("global", len(files), seed)[:]]
    cut = int(len(files) * train_percent)
    return shuffled[:cut], shuffled[cut:]


class IterableCriteoDataset(IterableDataset[tuple[torch.Tensor, torch.Tensor]]):
    """Yields `(x, y)`: 13 numbers (missing is 0) and 26 ids, and the label (NaN if the log has none).

    An unseen token gets the id `len(word2id)`. `batch_size` does not batch: give it to the DataLoader too. With
    `distributed`, the ranks' counts are at most one apart; `equal_ranks` drops the odd rows to make them equal.
    """

    def __init__(
        self,
        file_list: Iterable[PathLike],
        batch_size: int,
        word2id: Mapping[str, int],
        shuffle: bool = True,
        buffer_size: int = 100000,
        distributed: bool = False,
        epoch: int = 0,
        seed: int = 5,
        *,
        dtype: torch.dtype = torch.float32,
        equal_ranks: bool = False,
    ) -> None:
        self.file_list = [file_list] if isinstance(file_list, str | Path) else list(file_list)
        self.batch_size, self.word2id, self.shuffle, self.distributed = batch_size, word2id, shuffle, distributed
        self.buffer_size, self.seed = whole_number("buffer_size", buffer_size, 1), whole_number("seed", seed)
        self.dtype, self.equal_ranks = dtype, equal_ranks
        self.rank, self.world_size = find_rank() if distributed else (0, 1)
        self._epoch = SharedIntegers(1)
        self.set_epoch(epoch)
        self._table, self._ids = _lookup(word2id, dtype)

        self._files, sizes = [], []
        for path in (Path(file).absolute() for file in self.file_list):
            require_plain_text(path)
            with suppress(NoRowsError):
                layout = detect_layout(path)
                sizes.append(len(line_index(path, rows_of=layout)))
                self._files.append((path, layout, fingerprint(path)))
        if len({(layout.label is None, layout.dense, layout.sparse) for _, layout, _ in self._files}) > 1:
            raise UsageError("the files do not all have the same columns; are labelled and unlabelled ones mixed?")
        self._sizes = np.array(sizes, np.int64)

    @property
    def epoch(self) -> int:
        return int(self._epoch.values[0])

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch.values[0] = whole_number("epoch", epoch)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __getstate__(self) -> dict[str, Any]:
        """Workers have the table, which is far quicker to send than the dict."""
        return vars(self) | {"word2id": None}

    def __len__(self) -> int:
        return len(self._rank_rows())

    def _rank_rows(self) -> range:
        total = int(self._sizes.sum())
        return _share(range(total - total % self.world_size * self.equal_ranks), self.rank, self.world_size)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        mine, epoch = _share(self._rank_rows(), *find_worker()), self.epoch
        files = orders.order("global" if self.shuffle else None, len(self._files), self.seed, epoch)[:]
        firsts = np.cumsum(self._sizes[files]) - self._sizes[files]
        own_seed = self.seed << 64 | mine.start
        order = orders.order("reservoir" if self.shuffle else None, len(mine), own_seed, epoch, self.buffer_size)
        opened = functools.lru_cache(_OPEN_FILES)(self._open)
        for start in range(0, len(mine), _ROWS_AT_ONCE):
            rows = mine.start + order[start : start + _ROWS_AT_ONCE]
            places = np.searchsorted(firsts, rows, side="right") - 1
            layout = self._files[0][1]
            x = torch.empty((len(rows), len(layout.dense + layout.sparse)), dtype=self.dtype)
            y = torch.full((len(rows),), torch.nan, dtype=torch.float32)
            for place in np.unique(places):
                positions = np.flatnonzero(places == place)
                self._fill(opened(files[place]), rows[positions] - firsts[place], positions, x.numpy(), y.numpy())
            # A few rows at a time: thousands of live tensors would set off Python's full garbage collections.
            for some_x, some_y in zip(x.split(64), y.split(64), strict=True):
                yield from zip(some_x.unbind(), some_y.unbind(), strict=True)

    def _open(self, file: int) -> TextRows:
        path, layout, before = self._files[file]
        check_unchanged(path, before)
        return TextRows(path, layout, dtype=np.float64 if self.dtype == torch.float64 else np.float32)

    def _fill(self, text: TextRows, rows: Words, positions: Words, x: Any, y: Any) -> None:
        labelled, dense = text.layout.label is not None, len(text.layout.dense)
        for place, block in text.blocks(rows):
            found = np.empty((len(block.keys), block.rows), np.int32)
            for keys, long_tokens, out in zip(block.keys, block.texts, found, strict=True):
                self._table.find(keys, long_tokens, out, self._table.size)
            numbers = block.numbers[labelled:]
            x[positions[place], :dense] = np.where(np.isnan(numbers), 0, numbers).T
            x[positions[place], dense:] = self._ids.take(found).T
            if labelled:
                y[positions[place]] = block.numbers[0]


def _share(rows: range, index: int, count: int) -> range:
    return rows[len(rows) * index // count : len(rows) * (index + 1) // count]


def _lookup(word2id: Mapping[str, int], dtype: torch.dtype) -> tuple[TokenTable, Any]:
    """A table of the tokens, and the dict's id for each of the table's, followed by that of unseen tokens."""
    if dtype not in _EXACT_UP_TO:
        raise UsageError(f"dtype must be torch.float32 or torch.float64, not {dtype}")
    numbers = np.fromiter(word2id.values(), np.int64)
    if (largest := max(int(np.abs(numbers).max(initial=0)), len(word2id))) > _EXACT_UP_TO[dtype]:
        raise UsageError(
            f"ids reach {largest:,}, and {dtype} holds integers exactly only up to {_EXACT_UP_TO[dtype]:,}. "
            "Pass dtype=torch.float64."
        )
    table = TokenTable()
    table.reserve(len(numbers) + 1)
    places = table.add_strings(pa.chunked_array([list(word2id)], pa.large_string()).combine_chunks())
    ids = np.full(table.size + 1, len(word2id), np.float64 if dtype == torch.float64 else np.float32)
    ids[places] = numbers
    ids[0] = word2id.get(EMPTY, ids[0])
    return table, ids


def create_iterable_criteo_dataset(
    data_root: PathLike,
    batch_size: int = 1024,
    shuffle: bool = True,
    buffer_size: int = 100000,
    train_percent: float = 0.9,
    distributed: bool = False,
    *,
    dtype: torch.dtype = torch.float32,
    equal_ranks: bool = False,
) -> tuple[IterableCriteoDataset, IterableCriteoDataset, dict[str, int], int]:
    """`(train, val, word2id, 13)`. `train_percent` divides `segmented_train` only if there is no `segmented_val`."""
    root = Path(data_root)
    word2id = load_word2id(root / "word2id.pkl")
    lists: Iterable[Any]
    if (root / "segmented_val").exists():
        lists = find_files(root / "segmented_train"), find_files(root / "segmented_val")
    else:
        lists = split_train_test(root / "segmented_train", train_percent)
    train, val = (
        IterableCriteoDataset(
            files, batch_size, word2id, shuffle, buffer_size, distributed, dtype=dtype, equal_ranks=equal_ranks
        )
        for files in lists
    )
    return train, val, word2id, 13
