"""The shapes that logs come in, and the same synthetic rows written in each.

A shape is a folder of files. Every shape gives the plain file's labels, numbers and counts, so their times compare.
Writers keep the defaults of the tools that users have: gzip at level 6, and Parquet as pandas and Arrow write it.
"""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import csv
from zlib_ng import gzip_ng

from ctrlab.baselines.lines import index_with_numpy
from ctrlab.logs.layout import CRITEO
from ctrlab.logs.synthetic import synth
from ctrlab.util.threads import thread_count

_PIECE_ROWS = 1 << 16  # of text, held at once
_GROUP_ROWS = 1 << 20  # Arrow's default
_ODD_FACTORS = np.array([1, 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35], np.uint32)  # each permutes the 32-bit numbers


@dataclass(frozen=True)
class Shape:
    name: str
    title: str
    files: int = 1
    suffix: Literal[".tsv", ".tsv.gz", ".parquet"] = ".tsv"
    tokens: Literal["hex", "int64", "long"] = "hex"  # Criteo's 8 digits, their value, or 32 digits like an MD5
    missing: str = ""  # how a missing number is written
    boolean_label: bool = False

    @property
    def is_respelt(self) -> bool:
        """Whether its text differs from Criteo's."""
        return self.tokens == "long" or bool(self.missing) or self.boolean_label

    def rows(self, plain_rows: int) -> int:
        """Lines of long tokens are over three times as long, so that shape has the first half of the rows."""
        return plain_rows // 2 if self.tokens == "long" else plain_rows


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("plain", "One plain file"),
        Shape("plain_200", "200 plain files", files=200),
        Shape("plain_5000", "5,000 small files", files=5000),
        Shape("gzip_8", "8 gzip files", files=8, suffix=".tsv.gz"),
        Shape("parquet", "One Parquet file, string tokens", suffix=".parquet"),
        Shape("parquet_200", "200 Parquet files, string tokens", files=200, suffix=".parquet"),
        Shape("parquet_int64", "One Parquet file, int64 tokens", suffix=".parquet", tokens="int64"),
        Shape("long_tokens", "Tokens of 32 characters", tokens="long"),
        Shape("missing_backslash", "Missing numbers as \\N", missing="\\N"),
        Shape("missing_na", "Missing numbers as NA", missing="NA"),
        Shape("missing_null", "Missing numbers as null", missing="null"),
        Shape("true_false", "Labels as true and false", boolean_label=True),
    )
}


def write_shape(shape: Shape, folder: Path, rows: int, copies: int = 1) -> Path:
    """The folder of the shape's files, written under `folder` unless it is there.

    `copies` repeats the rows in as many files as before, which makes a longer log with no new token.
    """
    target = folder / (f"{rows}" if copies == 1 else f"{rows}x{copies}") / shape.name
    if target.exists():
        return target
    draft = target.with_name(f".{shape.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    files = [draft / f"part-{number:05}{shape.suffix}" for number in range(min(shape.files, shape.rows(rows)))]
    if shape.name == "plain" and copies == 1:
        synth(files[0], rows)
    else:
        _write_files(shape, files, folder, rows, copies)
    return draft.rename(target)


def _write_files(shape: Shape, files: list[Path], folder: Path, rows: int, copies: int) -> None:
    # Respelling is slow, so copies are made of text that has been through it.
    source = shape if shape.is_respelt and copies > 1 else SHAPES["plain"]
    (text,) = write_shape(source, folder, rows).iterdir()
    lines = _Lines(text, shape.rows(rows), text.parent.with_suffix(".npy"))
    bounds = [len(lines) * copies * number // len(files) for number in range(len(files) + 1)]

    def write_file(file: Path, first: int, stop: int) -> None:
        if shape.suffix == ".parquet":
            _write_parquet(file, shape, lines, first, stop)
            return
        with gzip_ng.open(file, "wb", compresslevel=6) if shape.suffix == ".tsv.gz" else open(file, "wb") as target:
            for piece in lines.pieces(first, stop):
                target.write(_respelt(piece, shape) if shape.is_respelt and source != shape else piece)

    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(write_file, files, bounds, bounds[1:]))


class _Lines:
    """The first lines of a file, repeated without end."""

    def __init__(self, text: Path, rows: int, index: Path) -> None:
        self._text = text
        self._starts = np.append(index_with_numpy(text, index), text.stat().st_size)[: rows + 1]
        index.unlink()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def pieces(self, first: int, stop: int) -> Iterator[bytes]:
        with open(self._text, "rb") as file:
            while first < stop:
                line = first % len(self)
                count = min(stop - first, len(self) - line, _PIECE_ROWS)
                file.seek(self._starts[line])
                yield file.read(self._starts[line + count] - self._starts[line])
                first += count


def _write_parquet(file: Path, shape: Shape, lines: _Lines, first: int, stop: int) -> None:
    token_type = pa.int64() if shape.tokens == "int64" else pa.string()
    schema = pa.schema(dict.fromkeys(CRITEO.numbers, pa.int32()) | dict.fromkeys(CRITEO.sparse, token_type))
    with pq.ParquetWriter(file, schema) as writer:
        for start in range(first, stop, _GROUP_ROWS):
            table = pa.concat_tables(map(_fields, lines.pieces(start, min(start + _GROUP_ROWS, stop))))
            if shape.tokens == "int64":
                table = _with_tokens(table, lambda values: pa.array(values, pa.int64()))
            writer.write_table(table.cast(schema))


def _respelt(text: bytes, shape: Shape) -> pa.Buffer:
    table = _fields(text)
    if shape.tokens == "long":
        table = _with_tokens(table, _long_tokens)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if shape.missing:
        columns |= {name: table[name].fill_null(shape.missing) for name in CRITEO.dense}
    if shape.boolean_label:
        columns["label"] = pc.equal(table["label"], "1")
    sink = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, batch_size=4096, delimiter="\t", quoting_style="none")
    csv.write_csv(pa.table(columns), sink, options)
    return sink.getvalue()


def _fields(text: bytes) -> pa.Table:
    """Every field as a string, or null."""
    return csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=CRITEO.columns, block_size=len(text) + 1),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=dict.fromkeys(CRITEO.columns, pa.string()), strings_can_be_null=True),
    )


def _with_tokens(table: pa.Table, token_of: Callable[[NDArray[np.uint32]], pa.Array]) -> pa.Table:
    """Replaces each hex token by what `token_of` makes of its value."""
    for name in CRITEO.sparse:
        encoded = table[name].combine_chunks().dictionary_encode()
        values = np.frombuffer(bytes.fromhex("".join(encoded.dictionary.to_pylist())), ">u4").astype(np.uint32)
        table = table.set_column(CRITEO.columns.index(name), name, token_of(values).take(encoded.indices))
    return table


def _long_tokens(values: NDArray[np.uint32]) -> pa.Array:
    """Each begins with the short token, so they sort alike and get the same ids."""
    digits = np.outer(values, _ODD_FACTORS).astype(">u4").tobytes().hex().encode()
    return pa.array(np.frombuffer(digits, "S32")).cast(pa.string())
