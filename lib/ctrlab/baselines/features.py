"""The plain ways to read a feature table: pyarrow's `iter_batches`, pyfarmhash, and NumPy to torch."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from ctrlab.util.files import PathLike

DECODE_ROWS = 65_536  # pyarrow is fastest on large batches, and a larger dictionary has more repeats to spare


def decode_only(path: PathLike, columns: Sequence[str]) -> int:
    """Decode on pyarrow's own threads and keep nothing: no null is filled and no tensor made. Returns the rows."""
    with pq.ParquetFile(path) as file:
        return sum(len(batch) for batch in file.iter_batches(DECODE_ROWS, columns=columns))


def hashed_lists(
    path: PathLike, column: str, batch_size: int, buckets: int, dictionary: bool = True
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Values and offsets of a column of string lists. With `dictionary`, each distinct string is hashed once."""
    from farmhash import fingerprint64

    def ids_of(strings: pa.Array) -> NDArray[np.int64]:
        hashes = np.fromiter(map(fingerprint64, strings.to_numpy(zero_copy_only=False)), np.uint64, len(strings))
        return (hashes % np.uint64(buckets)).view(np.int64)

    rows_at_once = max(1, DECODE_ROWS // batch_size) * batch_size
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(rows_at_once, columns=[column]):
            lists = batch.column(0)
            strings = lists.flatten().view(pa.binary())  # bytes spare Python the decoding of UTF-8
            if dictionary:
                encoded = strings.dictionary_encode()
                ids = ids_of(encoded.dictionary).take(encoded.indices.to_numpy())
            else:
                ids = ids_of(strings)
            offsets = lists.offsets.to_numpy() - lists.offsets[0].as_py()
            for start in range(0, len(lists), batch_size):
                ends = offsets[start : start + batch_size + 1]
                yield torch.from_numpy(ids[ends[0] : ends[-1]]), torch.from_numpy(ends - ends[0])
