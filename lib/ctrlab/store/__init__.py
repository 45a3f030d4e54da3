"""A prepared log and its vocabularies, and `TextLog`, which gives the same rows straight from text.

- `prepared` and `textlog` are the two sources of rows, and `batch` is what they give;
- `views` chooses some of a store's rows, `joined` and `agreeing` make one of several, and `frames` gives pandas;
- `vocab` turns tokens into ids and back, and `serving` does so for whole rows;
- `manifest`, `records`, `kept`, `token_files` and `checksums` are the files, which docs/formats.md describes.
"""

from ctrlab.store.batch import Batch, EventBatch, Ragged, RowError, row_numbers
from ctrlab.store.prepared import Store, concat, record_dtype
from ctrlab.store.prepared import _reopen as _reopen  # pickles name it here

__all__ = ["Batch", "EventBatch", "Ragged", "RowError", "Store", "concat", "record_dtype", "row_numbers"]
