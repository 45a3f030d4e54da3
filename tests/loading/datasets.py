"""The same few rows as each kind of dataset, behind each kind of loader."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from logs_by_hand import criteo_rows, write_log
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import ctrlab
from ctrlab import features, recipes

ROWS = 76  # leaves a short last batch, on one rank and on two
BATCH = 8
KINDS = ["batches", "parquet", "recipe"]
LOADERS = {
    "bare": None,
    "loader": (DataLoader, {}),
    "workers": (DataLoader, {"num_workers": 2}),
    "persistent": (DataLoader, {"num_workers": 2, "persistent_workers": True}),
    "stateful": (StatefulDataLoader, {}),
    "stateful workers": (StatefulDataLoader, {"num_workers": 2}),
}
# The recipe gives single rows, so it always needs a DataLoader.
ARRANGEMENTS = [(kind, how) for kind in KINDS for how in LOADERS if (kind, how) != ("recipe", "bare")]
# With two ranks, workers are slow to start. Each kind of dataset is tried with stateful ones, and `Batches` with all.
ON_TWO_RANKS = [(kind, how) for kind, how in ARRANGEMENTS if kind == "batches" or how not in ("workers", "persistent")]


def write_data(folder, rows=ROWS):
    """The same rows for each kind of dataset, with their numbers in the first dense column."""
    log = write_log(folder / "train.txt", [[row[0], str(i), *row[2:]] for i, row in enumerate(criteo_rows(rows))])
    ctrlab.prepare(log, folder / "prepared", quiet=True)
    table = pa.table({"row": range(rows), "tags": [["a"] * (row % 3) for row in range(rows)]})
    pq.write_table(table, folder / "rows.parquet", row_group_size=3)
    for part in range(4):
        (folder / f"lake/{part}").mkdir(parents=True)
        pq.write_table(table[part * 20 : part * 20 + 20], folder / f"lake/{part}/rows.parquet", row_group_size=3)
    return folder


def dataset_of(folder, kind, **settings):
    if kind == "batches":
        return ctrlab.Batches(ctrlab.Store(Path(folder, "prepared")), BATCH, **settings)
    if kind == "recipe":
        settings = {"buffer_size": 20, "distributed": True} | settings
        return recipes.IterableCriteoDataset([Path(folder, "train.txt")], BATCH, {}, **settings)
    if kind == "parquet":
        dataset = features.ParquetDataset(BATCH, shuffle=True, **settings)
        dataset.add_path(Path(folder, "rows.parquet"))
    else:
        dataset = features.LakeStreamDataset(BATCH, shuffle=True, **settings)
        dataset.add_path(Path(folder, "lake"), 0, None if "idle_seconds" in settings else 9)
    dataset.varlen_feature("row")
    return dataset


def loader_of(dataset, how="loader", **options):
    if LOADERS[how] is None:
        return dataset
    loader, usual = LOADERS[how]
    batch_size = BATCH if isinstance(dataset, recipes.IterableCriteoDataset) else None
    return loader(dataset, batch_size=batch_size, **usual | options)


def rows_in(batch):
    if isinstance(batch, ctrlab.Batch):
        return batch.row.tolist()
    if isinstance(batch[0], dict):
        return batch[0]["row"].tolist()
    return batch[0][:, 0].long().tolist()


def joined(passes):
    return [batch for batches in passes for batch in batches]


def rows_of(*lists_of_batches):
    return sorted(row for batches in lists_of_batches for batch in batches for row in batch)


class Wrapper(IterableDataset):
    """A user's own dataset around ours, which passes nothing through but the items."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        yield from self.dataset
