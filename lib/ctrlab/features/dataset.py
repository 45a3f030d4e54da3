"""The one implementation behind all four datasets: settings, features, tensors and the saved position.

A subclass says only where the rows are: it adds to `_tables`, or for a source that grows overrides `_rounds`.
"""

import hashlib
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
import torch

from ctrlab.errors import DataWarning, UsageError
from ctrlab.features.blocks import INDICATOR, Block, Decoder
from ctrlab.features.columns import Feature, FixedLen, VarLen
from ctrlab.features.hashing import check_hash
from ctrlab.features.packing import Pass, Position, Run, agree_on_steps, batch_sizes, count_samples
from ctrlab.features.state import State
from ctrlab.features.tables import Table
from ctrlab.features.tensors import Batch, receive, send
from ctrlab.loading.devices import Placement, check_device
from ctrlab.loading.sharding import SharedIntegers, find_rank, find_worker, in_worker
from ctrlab.util.checks import whole_number
from ctrlab.util.threads import prefetched

Transform = Callable[[Any], Any]
Path = str | os.PathLike[str]
_EPOCH, _READ_IN_WORKERS = range(2)


class FeatureDataset(torch.utils.data.IterableDataset[Any]):
    """Batches are lists of dicts, one for each column group. docs/features.md describes every setting."""

    def __init__(
        self,
        batch_size: int,
        worker_idx: int | None = None,
        worker_num: int | None = None,
        read_threads_num: int = 4,
        pack_threads_num: int | None = None,  # holds its place in RecIS's order; packing only cuts views
        prefetch: int = 1,
        is_compressed: bool = False,
        drop_remainder: bool = False,
        *,
        shuffle: bool = False,
        shuffle_seed: int = 0,
        equal_steps: bool = False,
        ragged_format: bool = True,
        transform_fn: Transform | Sequence[Transform] | None = None,
        save_interval: int | None = 100,
        dtype: torch.dtype = torch.float32,
        device: str | torch.device = "cpu",
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        try:
            self.worker_idx, self.worker_num = find_rank(worker_idx, worker_num)
        except UsageError as error:
            raise UsageError(f"{error} (here the rank is worker_idx, and world_size is worker_num)") from None
        self.read_threads_num = whole_number("read_threads_num", read_threads_num, 1)
        self.prefetch = whole_number("prefetch", prefetch, 0)
        self.is_compressed, self.drop_remainder = bool(is_compressed), bool(drop_remainder)
        self.shuffle, self.shuffle_seed = bool(shuffle), whole_number("shuffle_seed", shuffle_seed, 0)
        if pack_threads_num is not None:
            warnings.warn("pack_threads_num has no effect: use read_threads_num", DataWarning, stacklevel=2)
        if shuffle_seed and not shuffle:
            warnings.warn("shuffle_seed has no effect without shuffle=True", DataWarning, stacklevel=2)
        self.equal_steps, self.ragged_format = bool(equal_steps), ragged_format
        self.save_interval = whole_number("save_interval", save_interval or 0, 0)
        if dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            raise UsageError(f"dtype must be torch.float16, bfloat16, float32 or float64, not {dtype!r}")
        self.dtype, self.device = dtype, check_device(device)
        transforms = transform_fn if isinstance(transform_fn, Sequence) else [transform_fn]
        self._transforms = [transform for transform in transforms if transform is not None]
        if not all(map(callable, self._transforms)):
            raise UsageError(f"transform_fn must be a function or a list of functions, not {transform_fn!r}")
        self._maps: list[Transform] = []
        self._features: dict[str, Feature] = {}
        self._tables: list[Table] = []
        self._shared = SharedIntegers(2)
        self._loaded: State | None = None  # waits for the next pass
        self._delivered: State | None = None
        self._saved: State | None = None

    def add_path(self, path: Path) -> None:
        self._tables += self._open(os.fspath(path))

    def add_paths(self, paths: Iterable[Path], *args: Any, **kwargs: Any) -> None:
        """`add_path` for each, with the same further arguments."""
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            self.add_path(path, *args, **kwargs)

    def get_table_size(self) -> list[int]:
        """The stored rows of each file or table."""
        return [sum(table.segments) for run in self._present() for table in run.tables]

    def fixedlen_feature(self, name: str, default_value: Sequence[float] | float) -> None:
        """A `[B, len(default_value)]` tensor. A null or an empty list takes the default."""
        default = np.atleast_1d(np.array(default_value, dtype=object)).tolist()
        if not default or not all(isinstance(value, int | float | np.number) for value in default):
            raise UsageError(f"default_value of {name!r} must be a list of one or more numbers, not {default_value!r}")
        self._declare(name, FixedLen(tuple(default)))

    def varlen_feature(
        self, name: str, hash_type: str | None = None, hash_bucket: int = 0, trans_int8: bool = False
    ) -> None:
        """A `RaggedTensor` of numbers, of hashes with `hash_type`, or of the strings' bytes with `trans_int8`."""
        if hash_type is not None:
            hash_bucket = check_hash(hash_type, hash_bucket)
        elif hash_bucket:
            raise UsageError(f"hash_bucket of {name!r} needs a hash_type: 'farm' or 'murmur'")
        self._declare(name, VarLen(hash_type, hash_bucket, bool(trans_int8)))

    def map(self, function: Transform) -> Self:
        """Apply a function to every batch, before `transform_fn`."""
        self._maps.append(function)
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the order that `shuffle` gives. A loaded position is kept if it is of this epoch."""
        self._shared.values[_EPOCH] = whole_number("epoch", epoch, 0)

    def count_steps(self) -> int:
        """The batches in a whole pass of this rank, read without DataLoader workers."""
        counts = self._count_samples(self._present(), self.worker_num)
        if self.equal_steps:
            return agree_on_steps(counts, self.batch_size, self.drop_remainder)
        whole, short = divmod(counts[self.worker_idx], self.batch_size)
        return whole + (short > 0 and not self.drop_remainder)

    def dump_io_state(self) -> dict[str, Any] | None:
        """The position at the last multiple of `save_interval` delivered batches, or None without an interval."""
        return self._state(self._saved) if self.save_interval else None

    def load_io_state(self, state: Mapping[str, Any] | None) -> None:
        """The next pass continues from there; those after it start afresh."""
        self._loaded = None if state is None else State.from_json(state)
        self._shared.values[_READ_IN_WORKERS] = in_worker()
        if self._loaded:
            self.set_epoch(self._loaded.epoch)

    def state_dict(self) -> dict[str, Any]:
        """The exact position, whatever `save_interval`. StatefulDataLoader calls this and `load_state_dict`."""
        return self._state(self._delivered)

    load_state_dict = load_io_state

    def with_stop_flag(self) -> Iterator[tuple[bool, Any]]:
        """As RecIS iterates: `(False, batch)`, and after the last `(True, None)` for ever."""
        return chain(zip(repeat(False), self), repeat((True, None)))

    def __iter__(self) -> Generator[Any, None, None]:
        # Not a generator itself: a wrong setting or state shows at once, and a loaded state goes to this very pass.
        placement, decoder = Placement(self.device), self._decoder()
        worker, workers = self._worker()
        state = self._start()
        if self._loaded and self._loaded.epoch == state.epoch:
            if self._loaded.fingerprint != state.fingerprint:
                raise UsageError(
                    "the loaded state is of other data or settings: resume with the same tables, batch size, workers, "
                    "shuffle and seed, or start afresh with load_io_state(None)"
                )
            state = self._loaded
        shuffle = (self.shuffle_seed, state.epoch) if self.shuffle else None
        reading = Pass(decoder, worker, workers, self.read_threads_num, shuffle, state.begun, state.position)
        rounds = self._rounds(list(state.begun), shuffle)
        sizes: Iterator[int] = repeat(self.batch_size)
        if self.equal_steps:
            counts = self._count_samples(self._present(), workers)
            steps = agree_on_steps(counts, self.batch_size, self.drop_remainder) - state.position.steps
            sizes = batch_sizes(counts[worker] - state.position.samples, steps, self.batch_size)
        self._loaded, self._delivered, self._saved = None, state, state
        self._shared.values[_READ_IN_WORKERS] = in_worker()
        return self._deliver(reading.batches(rounds, sizes, not self.drop_remainder), placement, state)

    def _deliver(
        self, blocks: Generator[tuple[Block, Position] | None, None, None], placement: Placement, state: State
    ) -> Generator[Any, None, None]:
        # Batches in ordinary memory are views that cost less than a switch of threads, so they go several at a time.
        burst = max(1, min(16, 65_536 // self.batch_size)) if self.device == "cpu" and self.prefetch else 1

        def prepare(_: None) -> list[tuple[Batch, Position]] | None:
            prepared = []
            for packed in blocks:
                if packed:
                    prepared.append((send(packed[0], self.dtype, placement), packed[1]))
                if not packed or len(prepared) == burst:
                    return prepared
            return prepared or None

        # One thread, so that batches are packed in order.
        with closing(blocks), closing(prefetched(prepare, repeat(None), 1, -(-self.prefetch // burst))) as ready:
            for sent, position in chain.from_iterable(iter(ready.__next__, None)):
                batch: Any = receive(sent, placement, self.ragged_format)
                for transform in (*self._maps, *self._transforms):
                    batch = transform(batch)
                self._delivered = state = State(state.fingerprint, state.epoch, state.begun, position)
                if self.save_interval and position.steps % self.save_interval == 0:
                    self._saved = state
                yield batch
        self._saved = state

    def _open(self, path: str) -> Sequence[Table]:
        raise NotImplementedError

    def _present(self) -> Sequence[Run]:
        """All the rows there are now."""
        if not self._tables:
            raise UsageError("the dataset has nothing to read: call add_path first")
        return [Run("", list(self._tables))]

    def _rounds(self, begun: Sequence[str], shuffle: tuple[int, int] | None) -> Iterable[Sequence[Run]]:
        """The runs to read, starting with the last of those begun."""
        return [self._present()]

    def _identity(self) -> object:
        return [table.identity for run in self._present() for table in run.tables]

    def _declare(self, name: str, feature: Feature) -> None:
        if not isinstance(name, str) or name == INDICATOR:
            raise UsageError(f"a feature cannot be named {name!r}")
        # By repr, under which a default of NaN equals itself.
        if self._features.setdefault(name, feature) != feature and repr(self._features[name]) != repr(feature):
            raise UsageError(f"{name!r} is already declared, as {self._features[name]}")

    def _decoder(self) -> Decoder:
        if not self._features:
            raise UsageError("the dataset has no features: call fixedlen_feature or varlen_feature first")
        return Decoder(self._features, self.is_compressed, np.float64 if self.dtype == torch.float64 else np.float32)

    def _worker(self) -> tuple[int, int]:
        subprocess, subprocesses = find_worker()
        return self.worker_idx * subprocesses + subprocess, self.worker_num * subprocesses

    def _count_samples(self, runs: Sequence[Run], workers: int) -> list[int]:
        listed_in = None
        if self.is_compressed:
            decoder = self._decoder()
            for run in runs:
                for table in run.tables:
                    decoder.check(table)
            listed_in = decoder.sample_column
        return [count_samples(runs, worker, workers, listed_in) for worker in range(workers)]

    def _start(self) -> State:
        order = (self.batch_size, self.is_compressed, self.drop_remainder, self.equal_steps, self.shuffle)
        settings = (self._identity(), self._worker(), order, self.shuffle_seed)
        fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()[:16]
        return State(fingerprint, int(self._shared.values[_EPOCH]), [], Position())

    def _state(self, reached: State | None) -> dict[str, Any]:
        if self._shared.values[_READ_IN_WORKERS] and not in_worker():
            raise UsageError(
                "DataLoader workers read this dataset, so it cannot know what was delivered: use torchdata's "
                "StatefulDataLoader and its state_dict(), or num_workers=0, as the dataset has threads of its own"
            )
        state = self._loaded or reached
        return (state if state and state.epoch == self._shared.values[_EPOCH] else self._start()).to_json()
