"""Datasets of tables with list-valued columns, with the interface of RecIS.

There are three sources of tables: `files`, a `lake` of `partitions`, and `odps` through its `tunnel`. A table is cut
into each worker's slices (`tables`, `sharing`), which threads read and turn into blocks of arrays (`columns`,
`hashing`, `blocks`). Blocks are packed into batches (`packing`), made tensors (`tensors`, `ragged`) and handed out
(`dataset`). `compressing` writes tables that store shared features once.
"""

from ctrlab.features.compressing import write_compressed
from ctrlab.features.files import OrcDataset, ParquetDataset
from ctrlab.features.lake import LakeStreamDataset
from ctrlab.features.odps import OdpsDataset
from ctrlab.features.ragged import RaggedTensor, hash_strings

__all__ = [
    "LakeStreamDataset",
    "OdpsDataset",
    "OrcDataset",
    "ParquetDataset",
    "RaggedTensor",
    "hash_strings",
    "write_compressed",
]
