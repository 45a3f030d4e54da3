"""The kept columns: saved with each block, and then joined into the store's one file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctrlab.logs.keys import Bytes
from ctrlab.preparing.parts import ParsedPart, read_place
from ctrlab.store.kept import common_schema, in_schema


def packed(columns: dict[str, pa.Array]) -> Bytes:
    batch = pa.record_batch(columns)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def write_kept(parsed: list[ParsedPart], file: Path) -> None:
    schema = common_schema(batch.schema for batch in _saved_batches(parsed))
    with pa.ipc.new_file(str(file), schema) as writer:
        for batch in _saved_batches(parsed):
            writer.write_batch(in_schema(batch, schema))


def _saved_batches(parsed: list[ParsedPart]) -> Iterator[pa.RecordBatch]:
    for one in parsed:
        for block in one.blocks():
            assert block.kept is not None
            yield pa.ipc.open_stream(pa.py_buffer(read_place(one.part, block.kept))).read_next_batch()
