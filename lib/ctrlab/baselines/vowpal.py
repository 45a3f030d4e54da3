"""Vowpal Wabbit on the very features that `what_if` learns from, read from its own cache.

It runs under another Python, which has the `vowpalwabbit` package, so ctrlab does not depend on it. Each id and each
bin is a numbered feature, which needs no hashing and collides with none. A run learns from `train` and scores `val`.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ctrlab.analysis.linear import BINS, dense_bins
from ctrlab.errors import Error
from ctrlab.store import Store
from ctrlab.training.metrics import auc
from ctrlab.util.files import replacing

_ROWS_AT_ONCE = 1 << 17
_RATE = "0.1"
# It times itself, which leaves out starting Python and importing.
_PROGRAM = """
import json, sys, time
import vowpalwabbit
start, cpu_start = time.perf_counter(), time.process_time()
workspace = vowpalwabbit.Workspace(arg_list=sys.argv[1:])
if not workspace.parser_ran:
    workspace.run_parser()
workspace.finish()
seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "version": vowpalwabbit.__version__}))
"""


class Vowpal:
    """Writes its cache of the store into `folder`, unless it is there."""

    def __init__(self, python: Path, store: Store, folder: Path) -> None:
        self._python = python
        self._train = store.split("train")
        self._val = store.split("val")
        self._sizes = np.array(store.vocab.sizes + [BINS] * len(store.dense_names))
        self._bits = str(int(self._sizes.sum()).bit_length())
        self._cache = folder / f"{store.fingerprint}.cache"
        self.version: str = self._call()["version"]
        if not self._cache.exists():
            self._write_cache()

    def _call(self, *arguments: str | Path) -> dict[str, Any]:
        command = [self._python, "-c", _PROGRAM, "--quiet", "--no_stdin", "-b", self._bits, *arguments]
        remedy = "Give the Python of an environment in which `pip install vowpalwabbit` has been run."
        try:
            done = subprocess.run(command, capture_output=True, text=True)
        except OSError as error:
            raise Error(f"{self._python} cannot be run: {error.strerror}. {remedy}") from None
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise Error(f"Vowpal Wabbit failed under {self._python}: {cause}. {remedy}")
        return json.loads(done.stdout.splitlines()[-1])

    def _write_cache(self) -> None:
        text = self._cache.with_suffix(".txt")
        try:
            self._write_text(text)
            with replacing(self._cache) as draft:
                self._call("--data", text, "--kill_cache", "--cache_file", draft, "--noop")
        finally:
            text.unlink(missing_ok=True)

    def _write_text(self, text: Path) -> None:
        firsts = self._sizes.cumsum() - self._sizes
        options = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
        with open(text, "wb") as file:
            for split in (self._train, self._val):
                for start in range(0, len(split), _ROWS_AT_ONCE):
                    batch = split[start : start + _ROWS_AT_ONCE]
                    features = np.hstack([batch.sparse, dense_bins(batch.dense)]) + firsts
                    fields = [np.where(batch.label > 0.5, 1, -1), pa.repeat("|", len(features)), *features.T]
                    csv.write_csv(pa.table(fields, names=[""] * len(fields)), file, options)

    def run(self, *arguments: str | Path) -> dict[str, float]:
        """Returns its `seconds` and `cpu_seconds`. It writes nothing."""
        learning = ["--loss_function", "logistic", "--adaptive", "--learning_rate", _RATE]
        timed = self._call("--cache_file", self._cache, "--holdout_after", str(len(self._train)), *learning, *arguments)
        return {name: timed[name] for name in ("seconds", "cpu_seconds")}

    def auc(self) -> float | None:
        """From a run of its own, as writing predictions would slow a timed one."""
        predictions = self._cache.with_suffix(".predictions")
        try:
            self.run("--predictions", predictions)
            scores = np.loadtxt(predictions, skiprows=len(self._train))
        finally:
            predictions.unlink(missing_ok=True)
        return auc(self._val[:].label, scores)
