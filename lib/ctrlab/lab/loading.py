"""The loaders that the notebooks compare, all on the same rows, and a stopwatch for any loader."""

import gc
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from ctrlab import recipes
from ctrlab.baselines import recipes as plain
from ctrlab.baselines.lines import numeric_rows, write_numeric_text
from ctrlab.baselines.loaders import Take
from ctrlab.lab.inputs import Inputs
from ctrlab.lab.measure import PeakMemory
from ctrlab.loading.batches import Batches
from ctrlab.store import Store
from ctrlab.store.textlog import TextLog

RECIPE_BATCH = 256  # the recipes' own


class Loaders:
    """Each method makes a new loader that opens its files anew, so that they can leave the page cache in between.

    The recipes read only labelled rows of Criteo's shape, and a small log shows no speed: `inputs` are then synthetic.
    """

    def __init__(self, inputs: Inputs, buffer_size: int) -> None:
        fits = inputs.layout.is_criteo and inputs.layout.label is not None
        self.inputs = inputs.at_size() if fits else inputs.synthetic()
        self.buffer_size = buffer_size
        store = self.inputs.prepared()
        self._store, self._vocab = store.path, store.vocab
        folder = self.inputs.scratch / f"loaders-{store.fingerprint}"
        self._numbers, self._index = folder / "numbers.txt", folder / "index.npy"
        self._arrays = [folder / f"{field}.npy" for field in ("label", "dense", "sparse")]
        self.files = [store.file, self.inputs.text, self._numbers, *self._arrays]
        if not self._index.exists():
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
        arguments = [self.inputs.text], RECIPE_BATCH, recipes.build_word2id(self.inputs.text), True, self.buffer_size
        return {"recipe": plain.IterableCriteoDataset(*arguments), "ctrlab": recipes.IterableCriteoDataset(*arguments)}

    def iterable(self, code: str) -> Any:
        """The dataset with a reservoir, in the "recipe"'s code or in "ctrlab"'s."""
        return self._iterables[code]

    def map_style(self, code: str) -> Any:
        """The dataset with a line index, likewise."""
        dataset: Any = plain.LargeTxtDataset if code == "recipe" else recipes.LargeTxtDataset
        return dataset(self._numbers, np.load(self._index))

    def store(self) -> Store:
        return Store(self._store)

    def text(self) -> TextLog:
        return TextLog(self.inputs.text, self._vocab, self.inputs.layout)

    def take(self, batch_size: int, threads: int) -> Take:
        return Take(self._arrays, batch_size, threads)

    def batches(self, source: Any, order: str | None, batch_size: int = RECIPE_BATCH, **settings: Any) -> Batches:
        """With raw dense values, which is the work that the others do."""
        return Batches(source, batch_size, order, self.buffer_size, dense="raw", rank=0, world_size=1, **settings)


def data_loader(dataset: Any, workers: int = 0, prefetch_factor: int = 2, **settings: Any) -> DataLoader[Any]:
    """As the recipes have it: a map-style dataset is shuffled here, and `Batches` is batched already."""
    size, shuffle = None if isinstance(dataset, Batches) else RECIPE_BATCH, not isinstance(dataset, Iterable)
    settings = {"batch_size": size, "shuffle": shuffle} | settings
    return DataLoader(dataset, num_workers=workers, prefetch_factor=prefetch_factor if workers else None, **settings)


def watch(loader: Iterable[Any], budget_s: float = np.inf, step_ms: float = 0, least: int = 4) -> dict[str, float]:
    """One pass, by a consumer that sleeps `step_ms` for each batch.

    The pass is cut short `budget_s` after the first batch, once `least` more have come. Its rate is then counted from
    the first batch, as a long epoch would forget its start. The waits and the share `waiting` leave that one out.
    """
    clock, waits, rows, first_rows = time.perf_counter, [], 0, 0
    began = start = asked = clock()
    for batch in loader:
        arrived = clock()
        waits.append(arrived - asked)
        rows += (batch[-1] if isinstance(batch, tuple | list) else batch).shape[0]
        if not first_rows:
            start, first_rows = arrived, rows
        if arrived - start > budget_s and len(waits) > least:
            rate = (rows - first_rows) / (arrived - start)
            break
        if step_ms:
            time.sleep(step_ms / 1e3)
        asked = clock()
    else:
        rate = rows / (asked - began)
    median, p99 = np.percentile(waits[1:] or [0], [50, 99]) * 1e3
    waiting = sum(waits[1:]) / (max(arrived, asked) - start)
    return {"rate": rate, "first_ms": waits[0] * 1e3, "median_ms": median, "p99_ms": p99, "waiting": waiting}


def memory_mib(make: Callable[[], Iterable[Any]]) -> float:
    """The private memory of all processes that a running loader adds, once its buffers and queues are full.

    It runs in a forked process, where memory that earlier loaders freed cannot hide it. NaN but on Linux.
    """
    if sys.platform != "linux":
        return np.nan
    process = multiprocessing.get_context("fork").Process(target=_run_a_while, args=(make,))
    with PeakMemory(interval=0.03) as memory:
        process.start()
        process.join()
    return memory.bytes / 2**20 if process.exitcode == 0 else np.nan


def _run_a_while(make: Callable[[], Iterable[Any]]) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and it would wait for them
    gc.freeze()  # a collection would write to every inherited object, and so copy it
    batches = iter(make())
    next(batches)
    until = time.perf_counter() + 0.05
    for _ in batches:
        if time.perf_counter() > until:
            break
    time.sleep(0.1)
