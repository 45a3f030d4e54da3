"""A store's fingerprint, which says what it holds however the log was written or cut.

Saved models and loader states name their data by these values, so they must never change. They are not the checksums
of `store.checksums`, which say whether a file's bytes are those that were written.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ctrlab.logs.tokens import Ids, string_buffers
from ctrlab.preparing.splits import AnySplit
from ctrlab.store.manifest import Manifest, description_of
from ctrlab.util.files import digest
from ctrlab.util.native import get, kernel, shift_right
from ctrlab.util.splitmix import GOLDEN


def column_fingerprint(tokens: pa.Array) -> str:
    """Of the tokens in the order of their ids, and not of their counts."""
    offsets, data = string_buffers(tokens)
    hashed = hashlib.sha256(data[offsets[0] : offsets[-1]].data)
    hashed.update(np.diff(offsets).astype(np.uint8).data)
    return hashed.hexdigest()


def vocab_fingerprint(names: Sequence[str], column_fingerprints: list[str]) -> str:
    return digest(names, column_fingerprints)


def store_fingerprint(manifest: Manifest, row_hash_sum: int, split: AnySplit | None) -> str:
    columns = {key: manifest[key] for key in ("labelled", "dense", "sparse")}
    description = description_of(manifest)
    if not description.fits_format_1:
        columns |= {key: getattr(description, key) for key in ("labels", "time", "weight", "keep")}
        columns["lists"] = [(column.name, column.vocab) for column in description.lists]
    split_facts = None if split is None else split.facts()
    return digest(manifest["rows"], columns, row_hash_sum % 2**64, manifest["vocab"]["fingerprint"], split_facts)


@kernel
def hash_rows(records: Ids, first_row: int) -> int:
    """The sum of a hash of each row and its number. Being a sum, it can be taken in pieces and in any order."""
    rows, width = records.shape
    total = 0
    for row in range(rows):
        hashed = (first_row + row) * GOLDEN
        for column in range(width):
            hashed += get(records, row * width + column) * np.int32(column * 0x9E3779B2 + 0x7FEB352D)
        hashed = (hashed ^ shift_right(hashed, 32)) * GOLDEN
        total += hashed ^ shift_right(hashed, 32)
    return total
