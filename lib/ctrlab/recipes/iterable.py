"""The Criteo recipe's streaming dataset, with its shuffle buffer.

An epoch lays the files end to end in a seeded order. Ranks, and then workers, each take one stretch of those rows, so
nobody parses a line that is not theirs. The buffer holds row numbers, and a row is parsed when it leaves.
"""

import functools
import math
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ctrlab import shuffle as orders
from ctrlab.errors import DataError, DataWarning, UsageError
from ctrlab.loading import advice
from ctrlab.loading.callers import Caller
from ctrlab.loading.loader import Loader, Pass, rank_property
from ctrlab.loading.resuming import Start, State
from ctrlab.loading.sharding import Ranks, find_worker, resume_in_turn
from ctrlab.loading.under_accelerate import advise_on_division
from ctrlab.logs.detect import NoRowsError, detect_layout
from ctrlab.logs.files import check_unchanged, fingerprint
from ctrlab.logs.lines import line_index, require_plain_text
from ctrlab.logs.plain import BadRowError, parse_line
from ctrlab.logs.rows import TextRows
from ctrlab.logs.tokens import TokenTable, Words
from ctrlab.recipes.word2id import EMPTY
from ctrlab.util.checks import whole_number
from ctrlab.util.files import PathLike, digest, local_path
from ctrlab.util.showing import Shown, Summary

Row = tuple[torch.Tensor, torch.Tensor]
STATE_FORMAT = 1
ROWS_AT_ONCE = 16_384
_OPEN_FILES = 16
_EXACT_UP_TO = {torch.float32: 1 << 24, torch.float64: 1 << 53}


class _Read(NamedTuple):
    """Some rows of one file, and their positions among those that are about to be yielded."""

    text: TextRows
    rows: Words
    positions: Words


class IterableCriteoDataset(Shown, Loader[Row]):
    """Yields `(x, y)`: 13 numbers (missing is 0) and 26 ids, and the label (NaN if the log has none).

    An unseen token gets the id `len(word2id)`. `batch_size` does not batch: give it to the DataLoader too. With
    `distributed`, the ranks' counts are at most one apart; `equal_ranks` drops the odd rows to make them equal.
    """

    rank = rank_property("rank")
    world_size = rank_property("world_size")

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
        super().__init__(Ranks() if distributed else Ranks(0, 1), whole_number("epoch", epoch))
        self.file_list = [file_list] if isinstance(file_list, str | os.PathLike) else list(file_list)
        self.batch_size = batch_size
        self.word2id = word2id
        self.shuffle = shuffle
        self.buffer_size = whole_number("buffer_size", buffer_size, 1)
        self.distributed = distributed
        self.seed = whole_number("seed", seed)
        self.dtype = dtype
        self.equal_ranks = equal_ranks
        self._table, self._ids = _lookup(word2id, dtype)
        self._index_files()

    def __init_subclass__(cls) -> None:
        """Its `__iter__` may hold rows back, which a state would miss. Without one, torchdata resumes by replaying."""
        super().__init_subclass__()
        if "__iter__" in vars(cls) and cls.state_dict is IterableCriteoDataset.state_dict:
            cls.state_dict = None  # type: ignore[method-assign, assignment]

    def _index_files(self) -> None:
        self._files = []
        sizes = []
        paths = [local_path(file).absolute() for file in self.file_list]
        if len({path.resolve() for path in paths}) < len(paths):
            warnings.warn("a file is listed twice, so its rows come twice an epoch", DataWarning, stacklevel=3)
        for path in paths:
            require_plain_text(path)
            with suppress(NoRowsError):
                layout = detect_layout(path)
                sizes.append(len(line_index(path, rows_of=layout)))
                self._files.append((path, layout, fingerprint(path)))
        columns = {(layout.label is None, layout.dense, layout.sparse) for _, layout, _ in self._files}
        if len(columns) > 1:
            raise UsageError("the files do not all have the same columns; are labelled and unlabelled ones mixed?")
        self._sizes = np.array(sizes, np.int64)

    @property
    def epoch(self) -> int:
        return super().epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._choose_epoch(whole_number("epoch", epoch))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        caller = self._caller_of_len()
        return len(self._rank_rows(caller, self._rank_under(caller)))

    def _summary(self) -> Summary:
        facts = {
            "files": len(self._files),
            "rows": int(self._sizes.sum()),
            "tokens": len(self.word2id),
            "buffer_size": self.buffer_size if self.shuffle else "no shuffle",
            "epoch": self.epoch,
        }
        rows = [(path.name, size) for (path, _, _), size in zip(self._files, self._sizes.tolist(), strict=True)]
        return Summary(facts, ("file", "rows"), rows)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON that says how many rows of the epoch this rank has delivered."""
        return self._state_reached(lambda start: start.state or self._beginning(start.epoch, self._find_caller()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass, and only that one, continue where the state was taken."""
        is_ours = isinstance(state, Mapping) and {"fingerprint", "epoch", "rows"} <= state.keys()
        if not is_ours or state.get("format") != STATE_FORMAT:
            raise UsageError("this is not a state of IterableCriteoDataset: pass what its state_dict() returned")
        epoch = whole_number("the state's epoch", state["epoch"])
        self._load_checked({**state, "epoch": epoch, "rows": whole_number("the state's rows", state["rows"], 0)})

    def process_line(self, line: str) -> Any:
        """One line's `(x, y)`. Override it to make items your own way, at the price of the compiled parser."""
        layout = self._files[0][1]
        try:
            numbers, tokens = parse_line(line.rstrip("\r\n").encode(), layout)
        except BadRowError as error:
            raise DataError(f"{line!r}: {error}") from None
        label = math.nan if layout.label is None else numbers.pop(0)
        dense = [0 if math.isnan(number) else number for number in numbers]
        found = self._table.find_strings(pa.array(tokens, pa.large_string()), self._table.size)
        x = torch.tensor(dense + self._ids.take(found).tolist(), dtype=self.dtype)
        return x, torch.tensor(label, dtype=torch.float32)

    def __getstate__(self) -> dict[str, Any]:
        """Workers have the table, which is far quicker to send than the dict. An overriding method may want both."""
        return super().__getstate__() | {"word2id": self.word2id if self._overrides_process_line() else None}

    def _overrides_process_line(self) -> bool:
        return getattr(self.process_line, "__func__", None) is not IterableCriteoDataset.process_line

    def _open_pass(self, start: Start, caller: Caller) -> Pass:
        worker, workers = find_worker()
        shares = self._worker_rows(caller, workers)
        beginning = self._beginning(start.epoch, caller)
        # Between passes a dataset cannot see Accelerate, so the state of an epoch's start is that of its own rank.
        if start.state and (start.state["rows"] or caller.divides_among == 1):
            if start.state["fingerprint"] != beginning["fingerprint"]:
                raise UsageError(
                    "the loaded state is of other data or settings: resume with the same files, ranks, workers, "
                    "shuffle, buffer_size and seed, or start afresh with another epoch"
                )
            share, rows_done = worker, start.state["rows"]
        elif caller.restoring and caller.is_direct and not caller.loader.workers:  # release 0.1.0 had no state
            share, rows_done = worker, caller.restoring.batches_without_state * caller.loader.collates
        else:
            lengths = [_count_batches(len(rows), caller) for rows in shares]
            share, batches_done = resume_in_turn(lengths, start.skipped, worker)
            rows_done = batches_done * caller.loader.collates
        rows = self._shuffled_rows(shares[share], start.epoch, rows_done)
        return Pass(rows, lambda count: beginning | {"rows": rows_done + count})

    def _beginning(self, epoch: int, caller: Caller) -> State:
        files = [(before["bytes"], before["ends_sha256"]) for _, _, before in self._files]
        order = (bool(self.shuffle), self.buffer_size, self.seed, bool(self.equal_ranks))
        worker, workers = find_worker()
        dealing = (worker, workers, _dealt_rows(caller)) if workers > 1 else None
        settings = digest(files, order, self._ranks_under(caller), dealing)
        return {"format": STATE_FORMAT, "fingerprint": settings, "epoch": epoch, "rows": 0}

    def _steps_under(self, caller: Caller) -> int:
        return _count_batches(len(self._rank_rows(caller, self._rank_under(caller))), caller)

    def _is_spent(self, state: State, caller: Caller) -> bool:
        return state["rows"] >= len(self._rank_rows(caller, self._rank_under(caller)))

    def _advise(self, caller: Caller) -> None:
        if caller.prepared and caller.divides_among > 1:
            advise_on_division(caller, caller.prepared, len(self._rank_rows(caller, 0)), item_rows=1)
        if caller.fit and not self.distributed and Ranks().world_size > 1:
            advice.warn("Every rank is reading every row", "Pass distributed=True")
        elif caller.fit:
            steps = [_count_batches(len(self._rank_rows(caller, rank)), caller) for rank in range(self.world_size)]
            advice.check_equal_steps(steps, "Pass equal_ranks=True")

    def _rank_rows(self, caller: Caller, rank: int) -> range:
        total = int(self._sizes.sum())
        if self.equal_ranks:
            total -= total % self.world_size
        return _share(range(total), rank, self._ranks_under(caller))

    def _worker_rows(self, caller: Caller, workers: int) -> list[range]:
        rows = self._rank_rows(caller, self._rank_under(caller))
        size = _dealt_rows(caller)
        if size is None:
            return [_share(rows, worker, workers) for worker in range(workers)]
        full, left = divmod(len(rows), size)
        counts = [len(range(worker, full, workers)) * size for worker in range(workers)]
        counts[full % workers] += left
        return [rows[stop - count : stop] for count, stop in zip(counts, accumulate(counts), strict=True)]

    def _shuffled_rows(self, mine: range, epoch: int, skipped: int) -> Generator[Row, None, None]:
        files = orders.order("global" if self.shuffle else None, len(self._files), self.seed, epoch)[:]
        first_rows = np.cumsum(self._sizes[files]) - self._sizes[files]
        own_seed = self.seed << 64 | mine.start
        order = orders.order("reservoir" if self.shuffle else None, len(mine), own_seed, epoch, self.buffer_size)
        opened = functools.lru_cache(_OPEN_FILES)(self._open)
        for start in range(skipped, len(mine), ROWS_AT_ONCE):
            rows = mine.start + order[start : start + ROWS_AT_ONCE]
            reads = _reads(rows, first_rows, lambda place: opened(files[place]))
            if self._overrides_process_line():
                yield from self._processed(reads, len(rows))
            else:
                yield from self._parsed(reads, len(rows))

    def _open(self, file: int) -> TextRows:
        path, layout, before = self._files[file]
        check_unchanged(path, before)
        return TextRows(path, layout, dtype=np.float64 if self.dtype == torch.float64 else np.float32)

    def _processed(self, reads: Iterable[_Read], count: int) -> Iterator[Any]:
        lines = [b""] * count
        for text, rows, positions in reads:
            for row, position in zip(rows, positions, strict=True):
                lines[position] = text.line(row)
        for line in lines:
            yield self.process_line(line.decode().removesuffix("\r") + "\n")

    def _parsed(self, reads: Iterable[_Read], count: int) -> Iterator[Row]:
        layout = self._files[0][1]
        x = torch.empty((count, len(layout.dense) + len(layout.sparse)), dtype=self.dtype)
        y = torch.full((count,), torch.nan, dtype=torch.float32)
        for read in reads:
            self._fill(read, x.numpy(), y.numpy())
        # A few rows at a time: thousands of live tensors would set off Python's full garbage collections.
        for some_x, some_y in zip(x.split(64), y.split(64), strict=True):
            yield from zip(some_x.unbind(), some_y.unbind(), strict=True)

    def _fill(self, read: _Read, x: Any, y: Any) -> None:
        labels = 0 if read.text.layout.label is None else 1
        dense = len(read.text.layout.dense)
        for place, block in read.text.blocks(read.rows):
            positions = read.positions[place]
            found = np.empty((len(block.keys), block.rows), np.int32)
            for keys, out in zip(block.keys, found, strict=True):
                self._table.find(keys, out, self._table.size)
            numbers = block.numbers[labels:]
            x[positions, :dense] = np.where(np.isnan(numbers), 0, numbers).T
            x[positions, dense:] = self._ids.take(found).T
            if labels:
                y[positions] = block.numbers[0]


def _reads(rows: Words, first_rows: Words, open_file: Callable[[int], TextRows]) -> Iterator[_Read]:
    """One file at a time, as there may be more than can be open at once."""
    files = np.searchsorted(first_rows, rows, side="right") - 1
    for file in np.unique(files):
        positions = np.flatnonzero(files == file)
        yield _Read(open_file(file), rows[positions] - first_rows[file], positions)


def _share(rows: range, index: int, count: int) -> range:
    return rows[len(rows) * index // count : len(rows) * (index + 1) // count]


def _dealt_rows(caller: Caller) -> int | None:
    """A trainer expects one short batch, and that last. So under one, workers are dealt this many rows at a time."""
    if caller.divides_among > 1 and caller.prepared and not caller.prepared.dispatches:
        return caller.items_a_step
    return caller.loader.collates if caller.in_lightning or caller.divides_among > 1 else None


def _count_batches(rows: int, caller: Caller) -> int:
    return rows // caller.loader.collates if caller.loader.drops_last else math.ceil(rows / caller.loader.collates)


def _lookup(word2id: Mapping[str, int], dtype: torch.dtype) -> tuple[TokenTable, Any]:
    """A table of the tokens, and the dict's id for each of the table's, followed by that of unseen tokens."""
    if dtype not in _EXACT_UP_TO:
        raise UsageError(f"dtype must be torch.float32 or torch.float64, not {dtype}")
    numbers = np.fromiter(word2id.values(), np.int64)
    largest = max(int(np.abs(numbers).max(initial=0)), len(word2id))
    if largest > _EXACT_UP_TO[dtype]:
        raise UsageError(
            f"ids reach {largest:,}, and {dtype} holds integers exactly only up to {_EXACT_UP_TO[dtype]:,}. "
            "Pass dtype=torch.float64."
        )
    table = TokenTable()
    table.reserve(len(numbers) + 1)
    places = table.add_strings(pa.chunked_array([list(word2id)], pa.large_string()).combine_chunks())
    ids = np.full(table.size + 1, len(word2id), np.float64 if dtype == torch.float64 else np.float32)
    ids[places] = numbers
    ids[0] = word2id.get(EMPTY, ids[0])  # the table's id 0 is the empty token
    return table, ids
