"""Fills numba's cache with the kernels that most tests need, which each of pytest's workers would compile at once."""

import tempfile
from pathlib import Path

import ctrlab

with tempfile.TemporaryDirectory() as folder:
    log = ctrlab.synth(Path(folder, "log.tsv"), 200)
    store = ctrlab.prepare(log, Path(folder, "store"), min_count=2, split="8:1:1", split_by="row", quiet=True)
    store.take([0])
    ctrlab.TextLog(log, store.vocab).take([0])
