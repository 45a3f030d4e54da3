"""The one implementation behind all four datasets: settings, features, tensors and the saved position.

A subclass says only where the rows are: it adds to `_tables`, or for a source that grows overrides `_rounds`.
This is a loader apart from `Batches` because these files decode only in order, where a store gives any row by number.
"""

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any, Self

import numpy as np
import torch

from ctrlab.errors import DataWarning, UsageError
from ctrlab.features.blocks import INDICATOR, Decoder
from ctrlab.features.columns import Feature, FixedLen, VarLen
from ctrlab.features.hashing import check_hash
from ctrlab.features.packing import Packer
from ctrlab.features.sharing import Position, Run, SampleCounts, Share, Shuffle, batch_sizes, count_batches
from ctrlab.features.state import History, State, fingerprint
from ctrlab.features.tables import Table
from ctrlab.features.tensors import Packed, receive, sent_ahead
from ctrlab.loading import advice
from ctrlab.loading.callers import Caller
from ctrlab.loading.devices import Placement, check_device
from ctrlab.loading.loader import Loader, Pass, rank_property
from ctrlab.loading.resuming import Phase, Start
from ctrlab.loading.sharding import Ranks, find_worker, resume_in_turn
from ctrlab.loading.under_accelerate import advise_on_division
from ctrlab.util.checks import whole_number
from ctrlab.util.files import digest
from ctrlab.util.showing import Shown, Summary

Transform = Callable[[Any], Any]
Path = str | os.PathLike[str]


class FeatureDataset(Shown, Loader[Any]):
    """Batches are lists of dicts, one for each column group. docs/features.md describes every setting."""

    worker_idx = rank_property("rank")
    worker_num = rank_property("world_size")
    _has_length = True  # for Lightning
    _history: History | None = None  # of the latest pass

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
            super().__init__(Ranks(worker_idx, worker_num))
        except UsageError as error:
            raise UsageError(f"{error} (here the rank is worker_idx, and world_size is worker_num)") from None
        self.read_threads_num = whole_number("read_threads_num", read_threads_num, 1)
        self.prefetch = whole_number("prefetch", prefetch, 0)
        self.is_compressed = bool(is_compressed)
        self.drop_remainder = bool(drop_remainder)
        self.shuffle = bool(shuffle)
        self.shuffle_seed = whole_number("shuffle_seed", shuffle_seed, 0)
        if pack_threads_num is not None:
            warnings.warn("pack_threads_num has no effect: use read_threads_num", DataWarning, stacklevel=2)
        if shuffle_seed and not shuffle:
            warnings.warn("shuffle_seed has no effect without shuffle=True", DataWarning, stacklevel=2)
        self.equal_steps = bool(equal_steps)
        self.ragged_format = ragged_format
        self.save_interval = whole_number("save_interval", save_interval or 0, 0)
        if dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            raise UsageError(f"dtype must be torch.float16, bfloat16, float32 or float64, not {dtype!r}")
        self.dtype = dtype
        self.device = check_device(device)
        transforms = transform_fn if isinstance(transform_fn, Sequence) else [transform_fn]
        self._transforms = [transform for transform in transforms if transform is not None]
        if not all(map(callable, self._transforms)):
            raise UsageError(f"transform_fn must be a function or a list of functions, not {transform_fn!r}")
        self._maps: list[Transform] = []
        self._features: dict[str, Feature] = {}
        self._tables: list[Table] = []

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

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, unless a subclass keeps an attribute of its own by this name."""
        return vars(self)["epoch"] if "epoch" in vars(self) else super().epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        vars(self)["epoch"] = epoch

    def count_steps(self) -> int:
        """The batches in a whole pass of this rank, read without DataLoader workers."""
        return self._steps_of_shares(self.worker_num)[self.worker_idx]

    def dump_io_state(self) -> dict[str, Any] | None:
        """The position at the last multiple of `save_interval` delivered batches, or None without an interval."""
        if not self.save_interval:
            return None
        exact = self.state_dict()
        if self._history and self._cursor.phase == Phase.READING and exact["epoch"] == self._history.epoch:
            return exact | self._history.saved_by(exact["position"]["steps"]).to_json()
        return exact

    def load_io_state(self, state: Mapping[str, Any] | None) -> None:
        """The next pass continues from there; those after it start afresh."""
        if state is None:
            self._cursor.rewind()
        else:
            checked = State.from_json(state)
            self._load_checked({**state, **checked.to_json()})

    def state_dict(self) -> dict[str, Any]:
        """The exact position, whatever `save_interval`. StatefulDataLoader calls this and `load_state_dict`."""
        caller = self._find_caller()
        return self._state_reached(
            lambda start: start.state or self._beginning(start.epoch, self._share(caller)).to_json()
        )

    load_state_dict = load_io_state

    def with_stop_flag(self) -> Iterator[tuple[bool, Any]]:
        """As RecIS iterates: `(False, batch)`, and after the last `(True, None)` for ever."""
        return chain(zip(repeat(False), self), repeat((True, None)))

    def __len__(self) -> int:
        """Only for Lightning, which would otherwise read ahead. Counting can take a pass, so `list` must not ask."""
        caller = self._caller_of_len()
        steps = self._steps_under(caller) if caller.fit and self._has_length else None
        if steps is None:
            raise TypeError(f"{type(self).__name__} has no len(): call count_steps()")
        return steps

    def _summary(self) -> Summary:
        facts = {**self._sources_shown(), "features": len(self._features), "batch_size": self.batch_size}
        rows = [(name, str(feature)) for name, feature in self._features.items()]
        return Summary(facts | {"shuffle": self.shuffle}, ("feature", "read as"), rows)

    def _sources_shown(self) -> dict[str, object]:
        return {"tables": len(self._tables), "stored rows": sum(sum(table.segments) for table in self._tables)}

    def __bool__(self) -> bool:
        return True

    def _open_pass(self, start: Start, caller: Caller) -> Pass:
        # Not a generator itself, so that a wrong setting or state shows at once.
        placement = Placement(self.device)
        decoder = self._decoder()
        share, state = self._resume(start, caller)
        shuffle = self._shuffle(state.epoch)
        sizes = self._batch_sizes(share, state.position, self._has_equal_steps(caller))
        # Accelerate needs its one short batch last, and each worker would end on one. So only the first reads.
        is_idle = caller.divides_among > 1 and find_worker()[0] > 0
        rounds = [] if is_idle else self._rounds(list(state.begun), shuffle)
        packer = Packer(decoder, share, self.read_threads_num, shuffle, state.begun, state.position)
        packed = packer.batches(rounds, sizes, keep_short=not self.drop_remainder)
        history = History(state, self.save_interval, ahead=2 * caller.items_a_step)
        if not self._lightning.is_aside(caller):
            self._history = history
        return Pass(self._make_batches(packed, placement, history), lambda batches: history.after(batches).to_json())

    def _make_batches(self, packed: Packed, placement: Placement, history: History) -> Generator[Any, None, None]:
        with closing(sent_ahead(packed, self.dtype, placement, self.prefetch, self.batch_size)) as sent_batches:
            for sent, position in sent_batches:
                batch: Any = receive(sent, placement, self.ragged_format)
                for transform in (*self._maps, *self._transforms):
                    batch = transform(batch)
                history.add(position)
                yield batch
        history.end()

    def _resume(self, start: Start, caller: Caller) -> tuple[Share, State]:
        """The share that this worker reads, and where in it."""
        share = self._share(caller)
        steps_done = 0
        loaded = State.from_json(start.state) if start.state else None
        # Between passes a dataset cannot see Accelerate, so the state of an epoch's start is that of its own rank.
        if loaded and (loaded.position.steps or caller.divides_among == 1):
            if loaded.continues(self._beginning(start.epoch, share)):
                return share, loaded
            # Lightning saves only rank 0's state. The ranks keep in step, so it tells the others how far they came.
            worker, _ = find_worker()
            is_of_first_rank = loaded.continues(self._beginning(start.epoch, share._replace(number=worker)))
            if not (caller.fit and is_of_first_rank and not self._is_live()):
                raise UsageError(
                    "the loaded state is of other data or settings: resume with the same tables, batch size, rank, "
                    "workers, shuffle and seed, or start afresh with load_io_state(None)"
                )
            steps_done = loaded.position.steps
        elif start.skipped:
            worker, _ = find_worker()
            turn, steps_done = resume_in_turn(self._steps_of_workers(caller), start.skipped, worker)
            share = share._replace(number=share.number - worker + turn)
        state = self._beginning(start.epoch, share)
        if not steps_done:
            return share, state
        shuffle = self._shuffle(start.epoch)
        samples = sum(islice(self._batch_sizes(share, Position(), self.equal_steps), steps_done))
        runs = next(iter(self._rounds([], shuffle)))
        begun, position = share.locate(runs, shuffle, self._sample_column(runs), steps_done, samples)
        return share, state._replace(begun=begun, position=position)

    def _batch_sizes(self, share: Share, position: Position, equal_steps: bool) -> Iterator[int]:
        if not equal_steps:
            return repeat(self.batch_size)
        samples = self._count_samples(share.among)[share.number]
        steps = self._steps_of_shares(share.among)[share.number]
        return batch_sizes(samples - position.samples, steps - position.steps, self.batch_size)

    def _steps_under(self, caller: Caller) -> int | None:
        if self._is_live() or caller.loader.collates > 1:
            return None
        return sum(self._steps_of_workers(caller))

    def _is_spent(self, state: Mapping[str, Any], caller: Caller) -> bool:
        if self._is_live():
            return False
        steps = self._steps_of_shares(self._ranks_under(caller))[self._rank_under(caller)]
        return State.from_json(state).position.steps >= steps

    def _advise(self, caller: Caller) -> None:
        if caller.prepared and caller.prepared.dispatches and self.is_compressed:
            advice.warn("Accelerate cuts all tensors alike, which breaks compressed batches", advice.WITHOUT_PREPARE)
        elif caller.prepared and caller.divides_among > 1:
            rows = None if self._is_live() else self._count_samples(1)[0]
            if rows and self.drop_remainder:
                rows -= rows % self.batch_size
            advise_on_division(caller, caller.prepared, rows, self.batch_size)
        if caller.fit and not self._is_live():
            steps = [sum(self._steps_of_workers(caller, rank)) for rank in range(self.worker_num)]
            advice.check_equal_steps(steps, "Pass equal_steps=True")
        if caller.fit and caller.loader.is_stateful and caller.loader.workers and not self._has_length:
            advice.warn("Lightning reads ahead of a lake, so resuming would skip a batch", advice.WITHOUT_WORKERS)

    def _open(self, path: str) -> Sequence[Table]:
        raise NotImplementedError

    def _present(self) -> Sequence[Run]:
        """All the rows there are now."""
        if not self._tables:
            raise UsageError("the dataset has nothing to read: call add_path first")
        return [Run("", list(self._tables))]

    def _rounds(self, begun: Sequence[str], shuffle: Shuffle) -> Iterable[Sequence[Run]]:
        """The runs to read, starting with the last of those begun."""
        return [self._present()]

    def _is_live(self) -> bool:
        """Whether a pass waits for rows that are yet to be written."""
        return False

    def _contents(self) -> str | None:
        """A closer look at the tables than their identity, which saved states hold and so cannot be improved."""
        return digest([getattr(table, "contents", None) for table in self._tables]) if self._tables else None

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

    def _shuffle(self, epoch: int) -> Shuffle:
        return (self.shuffle_seed, epoch) if self.shuffle else None

    def _has_equal_steps(self, caller: Caller) -> bool:
        return self.equal_steps and caller.divides_among == 1  # Accelerate evens out the steps itself

    def _share(self, caller: Caller) -> Share:
        """Each DataLoader worker of each rank has one."""
        worker, workers = find_worker() if caller.divides_among == 1 else (0, 1)
        return Share(self._rank_under(caller) * workers + worker, self._ranks_under(caller) * workers)

    def _steps_of_workers(self, caller: Caller, rank: int | None = None) -> list[int]:
        workers = max(1, caller.loader.workers)
        first = workers * (self.worker_idx if rank is None else rank)
        return self._steps_of_shares(workers * self.worker_num)[first : first + workers]

    def _steps_of_shares(self, shares: int) -> list[int]:
        return count_batches(self._count_samples(shares), self.batch_size, self.drop_remainder, self.equal_steps)

    def _count_samples(self, shares: int) -> list[int]:
        runs = self._present()
        return self._sample_counts.of(runs, shares, self._sample_column(runs))

    @cached_property
    def _sample_counts(self) -> SampleCounts:
        return SampleCounts()

    def _sample_column(self, runs: Sequence[Run]) -> str | None:
        """The column of a compressed table that lists its samples."""
        if not self.is_compressed:
            return None
        decoder = self._decoder()
        for run in runs:
            for table in run.tables:
                decoder.check(table)
        return decoder.sample_column

    def _beginning(self, epoch: int, share: Share) -> State:
        order = (self.batch_size, self.is_compressed, self.drop_remainder, self.equal_steps, self.shuffle)
        settings = (self._identity(), tuple(share), order, self.shuffle_seed)
        return State(fingerprint(settings), epoch, [], Position(), self._contents())
