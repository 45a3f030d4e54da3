"""A small table with named columns, which a test can prepare with its columns in any order."""

import numpy as np
import pandas as pd
import torch

import ctrlab
from ctrlab.training import checkpoints

DENSE = ["price", "age", "rank"]
SPARSE = ["shop", "ad", "city"]


def table(rows=400, seed=0):
    """Every column bears on the label differently, so that swapping two changes the predictions."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.integers(0, 10**size, rows) for size, name in enumerate(DENSE, 1)})
    for size, name in enumerate(SPARSE, 4):
        frame[name] = [f"{name}{number}" for number in random.integers(0, size, rows)]
    frame["extra"] = random.integers(0, 9, rows)
    frame["tag"] = random.choice(["x", "y"], rows)
    frame["label"] = ((frame.price > 6) ^ (frame.shop == "shop1")).astype(int)
    return frame


def write(file, frame, dense=DENSE, sparse=SPARSE):
    """The file, and the options that read it."""
    frame[["label", *dense, *sparse]].to_csv(file, index=False)
    return file, {"label": "label", "dense": dense, "sparse": sparse}


def prepare(folder, frame, dense=DENSE, sparse=SPARSE, **options):
    file, roles = write(folder.with_suffix(".csv"), frame, dense, sparse)
    return ctrlab.prepare(file, folder, split="8:1:1", quiet=True, **roles, **options)


def text_log(file, frame, vocab, dense=DENSE, sparse=SPARSE):
    file, roles = write(file, frame, dense, sparse)
    return ctrlab.TextLog(file, vocab, **roles)


def as_released(path, keep=lambda name: True):
    """Rewrites a checkpoint as 0.1.0 wrote it, with nothing about its columns."""
    header = checkpoints.read_header(path)
    for name in ("schema", "arrangement", "sample"):
        del header[name]
    with np.load(path) as arrays:
        tensors = {name: torch.from_numpy(arrays[name]) for name in arrays if name != "header" and keep(name)}
    checkpoints.save(path, header.pop("run"), header, tensors)
