"""Two well-known recipes for large text files, under their own names, on the fast code. See docs/recipes.md."""

from ctrlab.recipes.criteo import create_iterable_criteo_dataset, segment, split_train_test
from ctrlab.recipes.iterable import IterableCriteoDataset
from ctrlab.recipes.large_text import LargeTxtDataset, build_line_index
from ctrlab.recipes.word2id import build_word2id, load_word2id, save_word2id

__all__ = [
    "IterableCriteoDataset",
    "LargeTxtDataset",
    "build_line_index",
    "build_word2id",
    "create_iterable_criteo_dataset",
    "load_word2id",
    "save_word2id",
    "segment",
    "split_train_test",
]
