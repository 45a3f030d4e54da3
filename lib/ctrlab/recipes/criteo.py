"""The Criteo recipe's steps: segment files, their split, and the datasets over a folder that holds them."""

import warnings
from typing import Any

import torch

from ctrlab import shuffle as orders
from ctrlab.errors import DataWarning, UsageError
from ctrlab.logs.files import find_files
from ctrlab.logs.segments import SEGMENT_LINES, write_segments
from ctrlab.recipes.iterable import IterableCriteoDataset as IterableCriteoDataset  # pickles name it here
from ctrlab.recipes.word2id import load_word2id
from ctrlab.util.files import PathLike, local_path

_TRAIN_PERCENT = 0.9


def segment(root_path: PathLike, dataset_type: str, *, lines: int = SEGMENT_LINES) -> None:
    """Cut `<root>/<type>.txt` into `<root>/segmented_<type>/<type>_<i>.txt`."""
    if dataset_type not in ("train", "val", "test"):
        raise UsageError(f"dataset_type must be train, val or test, not {dataset_type!r}")
    root = local_path(root_path)
    write_segments(root / f"{dataset_type}.txt", root / f"segmented_{dataset_type}", lines, dataset_type)


def split_train_test(root_path: PathLike, train_percent: float = 0.8, *, seed: int = 0) -> tuple[list[str], list[str]]:
    """The folder's files, shuffled and cut in two. The shuffle is seeded, so that every rank gets the same lists."""
    if not 0 <= train_percent <= 1:
        raise UsageError(f"train_percent is a share from 0 to 1, not {train_percent}")
    files = find_files(root_path)
    shuffled = [str(files[i]) for i in orders.order("global", len(files), seed)[:]]
    cut = int(len(files) * train_percent)
    if train_percent and not cut:
        raise UsageError(
            f"{train_percent:.0%} of the {len(files)} file(s) in {root_path} is none, so there would be no training "
            "rows. Cut the log into more files with segment(..., lines=N), or give train_percent=1."
        )
    return shuffled[:cut], shuffled[cut:]


def create_iterable_criteo_dataset(
    data_root: PathLike,
    batch_size: int = 1024,
    shuffle: bool = True,
    buffer_size: int = 100000,
    train_percent: float = _TRAIN_PERCENT,
    distributed: bool = False,
    *,
    dtype: torch.dtype = torch.float32,
    equal_ranks: bool = False,
) -> tuple[IterableCriteoDataset, IterableCriteoDataset, dict[str, int], int]:
    """`(train, val, word2id, 13)`. `train_percent` divides `segmented_train` only if there is no `segmented_val`."""
    root = local_path(data_root)
    word2id = load_word2id(root / "word2id.pkl")
    train_files: list[Any]
    val_files: list[Any]
    if (root / "segmented_val").exists():
        if train_percent != _TRAIN_PERCENT:
            warnings.warn(f"train_percent has no effect, as {root} has a segmented_val", DataWarning, stacklevel=2)
        train_files = find_files(root / "segmented_train")
        val_files = find_files(root / "segmented_val")
    else:
        train_files, val_files = split_train_test(root / "segmented_train", train_percent)

    def dataset(files: list[Any]) -> IterableCriteoDataset:
        return IterableCriteoDataset(
            files, batch_size, word2id, shuffle, buffer_size, distributed, dtype=dtype, equal_ranks=equal_ranks
        )

    return dataset(train_files), dataset(val_files), word2id, 13
