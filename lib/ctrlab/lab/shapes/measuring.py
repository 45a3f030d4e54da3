"""The experiments. Each gives the rows of results for one shape, and writes the inputs that it lacks."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ctrlab.baselines.shapes import SHAPES, Shape, write_shape
from ctrlab.errors import DataWarning
from ctrlab.lab import measure
from ctrlab.lab.serial_share import serial_share
from ctrlab.lab.shapes.worker import LIB, Worker, worker
from ctrlab.logs.layout import CRITEO
from ctrlab.preparing import prepare

OPEN_FILES = 256  # the default limit on macOS
IMAGINED_CORES = 16
SMALL_LOG_ROWS = 10_000
_FEWER_REPEATS = 3  # for the experiments that are long, and far from their limits

Row = dict[str, Any]
_NewWorker = AbstractContextManager[Worker]


def peer_arguments(shape: Shape) -> dict[str, Any]:
    """What the peer is told about a shape."""
    return {
        "numbers": CRITEO.numbers,
        "sparse": CRITEO.sparse,
        "short_tokens": shape.tokens == "hex",
        "missing": shape.missing,
        "boolean_label": shape.boolean_label,
    }


@dataclass(frozen=True)
class Benchmark:
    folder: Path  # for the inputs, which are kept, and for what the methods write
    rows: int = 4_000_000
    repeats: int = 5

    def beside_peer(self, shape: Shape, other_lib: Path | None = None) -> list[Row]:
        """Speed and memory, and the time against whatever else the shape is held to."""
        log = self.log(shape)
        with self._scratch() as out:
            self._compile(shape, out)
            for_peer = {"folder": log, "out": out, **peer_arguments(shape)}
            workers = {
                "ctrlab": _preparing(log, out),
                "peer": worker("ctrlab.baselines.shapes_peer:with_best_peer", for_peer),
            }
            if shape.suffix == ".tsv" and shape.tokens == "hex" and shape.name != "plain":
                workers["one_file"] = _preparing(self.log(SHAPES["plain"]), out)
            if shape.suffix == ".parquet" and shape.files > 1:
                workers["one_file"] = _preparing(self.log(SHAPES["parquet"]), out)
            if shape.suffix == ".tsv.gz":
                workers["unpacking"] = worker("ctrlab.baselines.shapes_peer:unpack", {"folder": log})
            if other_lib:
                workers["other"] = _preparing(log, out, lib=other_lib)
            times, peaks = in_turns(workers, self.repeats)

        rows = shape.rows(self.rows)
        found = {
            "rate": measure.ratio_of(rows, times.values("ctrlab")),
            "peer_rate": measure.ratio_of(rows, times.values("peer")),
            "speed_over_peer": times.ratio("peer", "ctrlab"),
            "peak_mib": peaks["ctrlab"] / 2**20,
            "peer_peak_mib": peaks["peer"] / 2**20,
            "memory_over_peer": peaks["ctrlab"] / peaks["peer"],
        }
        for name in ("one_file", "unpacking"):
            if name in workers:
                found[f"time_over_{name}"] = times.ratio("ctrlab", name)
        if other_lib:
            found["speed_over_other"] = times.ratio("other", "ctrlab")
        return self._rows(shape, found, times.busy)

    def ten_times(self, shape: Shape) -> list[Row]:
        """A quarter of the rows, and ten copies of those. Memory should follow the vocabulary, which is the same."""
        once, tenfold = self.logs_for_ten_times(shape)
        with self._scratch() as out:
            self._compile(shape, out)
            workers = {"once": _preparing(once, out), "tenfold": _preparing(tenfold, out)}
            times, peaks = in_turns(workers, min(self.repeats, _FEWER_REPEATS))
        found = {"tenfold_time": times.ratio("tenfold", "once"), "tenfold_memory": peaks["tenfold"] / peaks["once"]}
        return self._rows(shape, found, times.busy)

    def one_thread(self, shape: Shape) -> list[Row]:
        log = self.log(shape)
        with self._scratch() as out:
            self._compile(shape, out)
            serial = serial_share(log, IMAGINED_CORES, out.parent)
        found = {
            "one_thread_percent": 100 * serial.one_thread_share,
            "serial_percent": 100 * serial.share,
            "predicted_speedup": serial.predicted_speedup,
        }
        return self._rows(shape, found, busy=False)  # these count CPU seconds

    def cost_of_sync(self, shape: Shape) -> list[Row]:
        """The other experiments leave out forcing the store to disk, as the peer does."""
        log = self.log(shape)
        with self._scratch() as out:
            workers = {"with": _preparing(log, out, sync=True), "without": _preparing(log, out)}
            times, _ = in_turns(workers, self.repeats)
        return self._rows(shape, {"time_with_sync": times.ratio("with", "without")}, times.busy)

    def first_run(self, shape: Shape) -> list[Row]:
        """The whole command on a small log: once with nothing compiled, and then again and again."""
        log = self.small_log(shape)
        with self._scratch() as out:
            command = [sys.executable, "-P", "-m", "ctrlab", "prepare", str(log), "--out", str(out), "--force"]
            environment = os.environ | {"PYTHONPATH": str(LIB), "NUMBA_CACHE_DIR": str(out.with_name("compiled"))}
            run = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
            cold = measure.seconds(run)
            warm = measure.compare(
                {"warm": lambda: {"seconds": measure.seconds(run)}}, self.repeats, value="seconds", warm_up=False
            )
        return self._rows(shape, {"cold_seconds": cold, "warm_seconds": warm.mean("warm")}, warm.busy)

    def log(self, shape: Shape) -> Path:
        return write_shape(shape, self.folder, self.rows)

    def small_log(self, shape: Shape) -> Path:
        return write_shape(shape, self.folder, min(self.rows, SMALL_LOG_ROWS))

    def logs_for_ten_times(self, shape: Shape) -> list[Path]:
        return [write_shape(shape, self.folder, self.rows // 4, copies) for copies in (1, 10)]

    def _compile(self, shape: Shape, out: Path) -> None:
        """Here, so that no worker's memory includes the compiler's."""
        few_files = replace(shape, name=f"{shape.name}_small", files=min(shape.files, 2))
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            prepare(self.small_log(few_files), out.with_name("small"), quiet=True, sync=False)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder) / "out"

    def _rows(self, shape: Shape, found: Mapping[str, Any], busy: bool) -> list[Row]:
        rows = []
        for quantity, result in found.items():
            row = {"shape": shape.name, "quantity": quantity, "value": result, "low": None, "high": None}
            if isinstance(result, measure.Estimate):
                row["value"] = result.value
                if result.is_bounded:
                    row |= {"low": result.low, "high": result.high}
            rows.append(row | {"plain_rows": self.rows, "busy": busy})
        return rows


def measure_shapes(folder: Path, rows: int, repeats: int, names: Iterable[str] = SHAPES) -> pd.DataFrame:
    """`prepare` beside the peer, on each shape. The inputs stay in `folder`: about 2.3 GB for a million rows."""
    benchmark = Benchmark(folder, rows, repeats)
    return pd.DataFrame([row for name in names for row in benchmark.beside_peer(SHAPES[name])])


def _preparing(log: Path, out: Path, sync: bool = False, lib: Path = LIB) -> _NewWorker:
    """As a user calls it: the layout is not given."""
    return worker("ctrlab:prepare", {"logs": log, "out": out, "quiet": True, "sync": sync}, lib, OPEN_FILES)


def in_turns(new_workers: Mapping[str, _NewWorker], repeats: int) -> tuple[measure.Comparison, dict[str, int]]:
    """Seconds, and peak bytes. A process's first run gives its memory and fills the caches, and is not timed."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(new) for name, new in new_workers.items()}
        peaks = {name: one.peak_bytes() for name, one in workers.items()}
        runs = {name: one.run for name, one in workers.items()}
        return measure.compare(runs, repeats, value="seconds", warm_up=False), peaks
