"""The loaders, runs and objects whose saved forms are frozen, in calls that release 0.1.0 has too.

`freeze.py` runs these under that release, and the tests run them under today's code. Paths are relative to the folder
of frozen files. To change a scenario is to change what its frozen file means, so add new ones instead.
"""

import numpy as np
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import ctrlab
from ctrlab import features, logs, recipes, widedeep

ORDERS = [None, "global", "block", "reservoir"]
TRAINING = {"epochs": 3, "patience": 3, "batch_size": 32, "dim": 2, "hidden": (4,), "checkpoint_every": 4}
FEDERATING = {"dim": 2, "hidden": (4,), "checkpoint_every": 4, "quiet": True}
PARTIES = {"plain": ["leader.yaml", "follower.yaml"], "private": ["private_leader.yaml", "follower.yaml"]}
ODPS_ROWS = 30


def batches(source="store", shuffle="global", **settings):
    store = ctrlab.Store("prepared")
    rows = ctrlab.TextLog("train.txt", store.vocab) if source == "text" else store.split("train")
    return ctrlab.Batches(rows, 16, shuffle, buffer_size=40, seed=3, **settings)


def table(kind, **settings):
    settings = {"save_interval": 1} | settings
    if kind == "lake":
        dataset = features.LakeStreamDataset(4, **settings)
        dataset.add_path("lake", 100, 300)
    elif kind == "live lake":
        dataset = features.LakeStreamDataset(4, idle_seconds=0, **settings)
        dataset.add_path("lake", 100)
    elif kind == "odps":
        dataset = features.OdpsDataset(4, worker_slice_batch_num=2, **settings)
        dataset.add_path("odps://ads/tables/clicks")
    elif kind == "orc":
        dataset = features.OrcDataset(4, **settings)
        dataset.add_path("orc")
    elif kind == "compressed":
        dataset = features.ParquetDataset(4, is_compressed=True, **settings)
        dataset.add_path("compressed.parquet")
    else:
        dataset = features.ParquetDataset(4, **settings)
        dataset.add_path("parquet")
    dataset.fixedlen_feature("id", [0])
    dataset.varlen_feature("tags", "farm", 1000)
    return dataset


def loader(settings):
    """A dataset, and what to loop over: the dataset itself, or with `workers` a StatefulDataLoader of it."""
    settings = dict(settings)
    workers = settings.pop("workers", None)
    dataset = table(**settings) if "kind" in settings else batches(**settings)
    if workers is None:
        return dataset, dataset
    return dataset, StatefulDataLoader(dataset, batch_size=None, num_workers=workers)


def row_numbers(loop):
    """The rows of each batch of one pass."""
    return [
        (batch.row if isinstance(batch, ctrlab.Batch) else batch[0]["id"].flatten()).tolist()  # a table's first group
        for batch in loop
    ]


def criteo_recipe():
    word2id = recipes.load_word2id("word2id.pkl")
    return recipes.IterableCriteoDataset(["train.txt"], 16, word2id, buffer_size=40, epoch=2)


def text_recipe():
    return recipes.LargeTxtDataset("numbers.txt", recipes.build_line_index("numbers.txt", "numbers.npy"))


def objects():
    store = ctrlab.Store("prepared")
    return {
        "store": store,
        "split": store.split("val"),
        "text_log": ctrlab.TextLog("train.txt", store.vocab),
        "vocab": store.vocab,
        "column": store.vocab["C1"],
        "layout": logs.detect_layout("train.txt"),
        "batch": store[:3],
        "batches": batches("text", "block"),
        "batches_with_state": batches(),
        "parquet": table("parquet"),
        "parquet_with_state": table("parquet", shuffle=True),
        "orc": table("orc"),
        "lake": table("lake"),
        "ragged": next(iter(table("parquet")))[0]["tags"],
        "criteo_recipe": criteo_recipe(),
        "text_recipe": text_recipe(),
        "settings": widedeep.Settings(**TRAINING),
        "model": widedeep.load("widedeep/finished", store),
    }


def _rows(source):
    return dict(zip(ctrlab.Batch._fields, source.take(np.arange(len(source))), strict=False))


def _tokens(vocab):
    return {name: list(column.decode(range(len(column)))) for name, column in vocab.items()}


def _two_passes(dataset):
    return [row_numbers(dataset), row_numbers(dataset)]


def _hashed_tags(dataset):
    return [batch[0]["tags"].tolist() for batch in dataset]


def _predictions(model):
    return widedeep.predict(model, ctrlab.Store("prepared").split("test"))


# For each of the objects, what to read from it to see that it is whole.
CONTENTS = {
    "store": _rows,
    "split": _rows,
    "text_log": _rows,
    "vocab": _tokens,
    "column": lambda column: column.counts,
    "layout": lambda layout: _rows(ctrlab.TextLog("train.txt", "prepared", layout)),
    "batch": lambda batch: batch._asdict(),
    "batches": _two_passes,
    "batches_with_state": _two_passes,
    "parquet": _hashed_tags,
    "parquet_with_state": _two_passes,
    "orc": _two_passes,
    "lake": _two_passes,
    "ragged": lambda ragged: ragged.tolist(),
    "criteo_recipe": lambda dataset: [torch.cat([x, y.reshape(1)]) for x, y in dataset],
    "text_recipe": lambda dataset: dataset.__getitems__(range(len(dataset))),
    "settings": lambda settings: {name: getattr(settings, name) for name in TRAINING},
    "model": _predictions,
}


def plain(value):
    """As JSON holds it, with None for NaN."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value != value else value
