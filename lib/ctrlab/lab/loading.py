"""The loaders that the notebooks compare, all on the same rows, and stopwatches for any loader."""

import gc
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader

from ctrlab import recipes
from ctrlab.baselines import recipes as plain
from ctrlab.baselines.lines import numeric_rows, write_numeric_text
from ctrlab.baselines.loaders import Take
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import PeakMemory, forget_file, read_through
from ctrlab.loading.batches import Batches
from ctrlab.store import Store
from ctrlab.store.textlog import TextLog

RECIPE_BATCH = 256  # the recipes' own
_MODULES: dict[str, Any] = {"recipe": plain, "ctrlab": recipes}  # whose code a dataset is
_ITERABLES: dict[str, Any] = {
    "recipe": plain.IterableCriteoDataset,
    "mended": plain.MendedCriteoDataset,
    "ctrlab": recipes.IterableCriteoDataset,
}


class Loaders:
    """Each method makes a new loader that opens its files anew, so that they can leave the page cache in between.

    The recipes read only labelled rows of Criteo's shape, and a small log shows no speed: `inputs` are then synthetic.
    """

    def __init__(self, inputs: Inputs, buffer_size: int) -> None:
        self.inputs = inputs.at_size() if inputs.layout.is_criteo else inputs.synthetic()
        self.buffer_size = buffer_size
        store = self.inputs.prepared()
        self._store_path = store.path
        self._vocab = store.vocab
        folder = self.inputs.scratch / f"loaders-{store.fingerprint}"
        self._numbers = folder / "numbers.txt"
        self._index = folder / "index.npy"
        self._arrays = [folder / f"{field}.npy" for field in ("label", "dense", "sparse")]
        self.files = [store.file, self.inputs.text, self._numbers, *self._arrays]
        if not self._index.exists():  # it is written last
            folder.mkdir(exist_ok=True)
            self._write_copies(store)

    def _write_copies(self, store: Store) -> None:
        """The map-style recipe reads only numbers, so its text has ids where the log has tokens."""
        for file, field in zip(self._arrays, store[:], strict=False):
            np.save(file, field)
        write_numeric_text(numeric_rows(store), self._numbers)
        recipes.build_line_index(self._numbers, self._index)

    @cached_property
    def _iterables(self) -> dict[str, Any]:
        word2id = recipes.build_word2id(self.inputs.text)
        return {
            code: dataset([self.inputs.text], RECIPE_BATCH, word2id, buffer_size=self.buffer_size)
            for code, dataset in _ITERABLES.items()
        }

    def iterable(self, code: str) -> Any:
        """The dataset with a reservoir, in the "recipe"'s code, in that code "mended", or in "ctrlab"'s."""
        return self._iterables[code]

    def map_style(self, code: str) -> Any:
        """The dataset with a line index, in the "recipe"'s code or in "ctrlab"'s."""
        return _MODULES[code].LargeTxtDataset(self._numbers, np.load(self._index))

    def store(self) -> Store:
        return Store(self._store_path)

    def text(self) -> TextLog:
        return TextLog(self.inputs.text, self._vocab, self.inputs.layout)

    def take(self, batch_size: int, threads: int) -> Take:
        return Take(self._arrays, batch_size, threads)

    def batches(self, source: Any, order: str | None, batch_size: int = RECIPE_BATCH, **settings: Any) -> Batches:
        """With raw dense values, which is the work that the others do."""
        return Batches(source, batch_size, order, self.buffer_size, dense="raw", rank=0, world_size=1, **settings)


def data_loader(dataset: Any, workers: int = 0, prefetch_factor: int = 2, **settings: Any) -> DataLoader[Any]:
    """As the recipes have it: a map-style dataset is shuffled here, and `Batches` is batched already."""
    settings.setdefault("batch_size", None if isinstance(dataset, Batches) else RECIPE_BATCH)
    settings.setdefault("shuffle", not isinstance(dataset, Iterable))
    return DataLoader(dataset, num_workers=workers, prefetch_factor=prefetch_factor if workers else None, **settings)


def watch(loader: Iterable[Any], budget_s: float = np.inf, step_ms: float = 0, least: int = 4) -> dict[str, float]:
    """One pass, by a consumer that sleeps `step_ms` for each batch.

    The pass is cut short `budget_s` after the first batch, once `least` more have come. Its rate is then counted from
    the first batch, as a long epoch would forget its start. The waits and the share `waiting` leave that one out.
    """
    waits = []
    rows = 0
    first_batch_rows = 0
    began = first_arrived = asked = time.perf_counter()
    for batch in loader:
        arrived = time.perf_counter()
        waits.append(arrived - asked)
        rows += _rows_in(batch)
        if len(waits) == 1:
            first_arrived = arrived
            first_batch_rows = rows
        if arrived - first_arrived > budget_s and len(waits) > least:
            ended = arrived
            rate = (rows - first_batch_rows) / (ended - first_arrived)
            break
        if step_ms:
            time.sleep(step_ms / 1e3)
        asked = time.perf_counter()
    else:
        ended = asked
        rate = rows / (ended - began)
    first_wait, *later_waits = waits
    median_ms, p99_ms = np.percentile(later_waits or [0], [50, 99]) * 1e3
    waiting = sum(later_waits) / (ended - first_arrived)
    return {"rate": rate, "first_ms": first_wait * 1e3, "median_ms": median_ms, "p99_ms": p99_ms, "waiting": waiting}


def steady_rate(
    loader: Iterable[Any], seconds: float, step_ms: float = 0, cycle: int = 1, steady_rows: float = np.inf
) -> float:
    """Rows a second over `seconds` or more, with no credit for rows that were made before the clock started.

    A DataLoader's clock starts once it has delivered every batch that it ordered at its start. It then covers whole
    cycles, if the work repeats every `cycle` batches, and must stop within `steady_rows`, after which a buffer drains.
    Where it cannot, and for any other loader, as those work far ahead, whole passes are timed with their starts.
    """
    with _older_objects_frozen():
        began = time.perf_counter()
        rows = 0
        while True:
            window = _Window(loader, seconds, cycle) if isinstance(loader, DataLoader) else None
            for batch in loader:
                rows += _rows_in(batch)
                if window and rows <= steady_rows and (rate := window.rate_at(rows)):
                    return rate
                if step_ms:
                    time.sleep(step_ms / 1e3)
            elapsed = time.perf_counter() - began
            if elapsed >= seconds:
                return rows / elapsed


class _Window:
    """The stretch of a DataLoader's pass that is timed."""

    def __init__(self, loader: DataLoader[Any], seconds: float, cycle: int) -> None:
        self._head_start = loader.num_workers * (loader.prefetch_factor or 0)
        self._cycle = math.lcm(max(1, loader.num_workers), cycle)  # workers deliver in turn
        self._seconds = seconds
        self._batches = 0
        self._start: tuple[int, int, float] | None = None  # batches, rows and time

    def rate_at(self, rows: int) -> float | None:
        """Takes note of a batch, which brought the total to `rows`. None until the window is complete."""
        now = time.perf_counter()
        self._batches += 1
        if self._start is None:
            if self._batches >= self._head_start:
                self._start = (self._batches, rows, now)
            return None
        batches_before, rows_before, started = self._start
        if (self._batches - batches_before) % self._cycle or now - started < self._seconds:
            return None
        return (rows - rows_before) / (now - started)


@contextmanager
def _older_objects_frozen() -> Iterator[None]:
    """A new worker's first full collection would copy all of its parent's objects. A long epoch pays that only once."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def onto_gpu(loader: Iterable[Any]) -> int:
    """Copy a whole pass to the GPU, and return its rows."""
    rows = 0
    for batch in loader:
        for field in batch if isinstance(batch, tuple) else [batch]:
            field.cuda(non_blocking=True)
        torch.cuda.current_stream().synchronize()
        rows += _rows_in(batch)
    return rows


def _rows_in(batch: Any) -> int:
    return (batch[-1] if isinstance(batch, tuple | list) else batch).shape[0]


def forget_files(files: Iterable[Path]) -> bool:
    """Drop them from the page cache. False where the system has no way to."""
    gc.collect()  # a file that is still mapped stays in the cache
    return all([forget_file(file) for file in files])


def comes_from_disk(file: Path) -> bool:
    """Whether the system reads the file from a disk once it was dropped from the cache, as a RAM disk does not."""
    if not forget_files([file]):
        return False
    before = psutil.Process().io_counters().read_bytes
    read_through(file)
    return psutil.Process().io_counters().read_bytes - before > file.stat().st_size / 2


def memory_mib(make: Callable[[], Iterable[Any]]) -> float:
    """The private memory of all processes that a running loader adds, once its buffers and queues are full.

    It runs in a forked process, where memory that earlier loaders freed cannot hide it. NaN but on Linux.
    """
    if sys.platform != "linux":
        return np.nan
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run_a_while, args=(make, theirs))
    with PeakMemory(interval=0.03) as memory:
        process.start()
        wait([ours, process.sentinel])  # until the queues are full, or it has failed
        memory.sample()  # on a busy machine the sampling thread can miss the loader's whole life
        ours.send("sampled")
        process.join()
    return memory.bytes / 2**20 if process.exitcode == 0 else np.nan


def _run_a_while(make: Callable[[], Iterable[Any]], parent: Connection) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and it would wait for them
    gc.freeze()  # a collection would write to every inherited object, and so copy it
    batches = iter(make())
    next(batches)
    until = time.perf_counter() + 0.05
    for _ in batches:
        if time.perf_counter() > until:
            break
    time.sleep(0.1)  # workers fill their queues
    parent.send("full")
    parent.poll(timeout=10)  # not for ever, as the parent may be interrupted
