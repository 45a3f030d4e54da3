"""For each shape, the fastest way that we know to do the work of `prepare` with polars, Arrow and NumPy.

The peer is told what `prepare` must find out: the columns, that the numbers are whole, how missing ones are written,
and that short tokens have eight bytes. It keeps int64 tokens as numbers, and breaks their ties by value.
docs/speed.md lists the ways that were slower. Nothing here brings numba in, which would count as the peer's memory.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from isal import isal_zlib
from xopen import xopen

from ctrlab.baselines.vocabularies import coded, save_columns, tokens_as_words
from ctrlab.util.files import PathLike
from ctrlab.util.threads import thread_count

_JOINED_BYTES = 16 << 20  # polars pays about a millisecond for each file, so small ones are handed over together
_GZIP_FORMAT = 31  # as zlib's `wbits`


def with_best_peer(
    folder: PathLike,
    out: PathLike,
    numbers: Sequence[str],
    sparse: Sequence[str],
    short_tokens: bool = True,
    missing: str = "",
    boolean_label: bool = False,
) -> None:
    files = sorted(Path(folder).iterdir())
    schema: dict[str, type[pl.DataType]] = dict.fromkeys(numbers, pl.Int32) | dict.fromkeys(sparse, pl.String)
    if boolean_label:
        schema[numbers[0]] = pl.Boolean

    def collected(rows: pl.LazyFrame) -> pl.DataFrame:
        return (tokens_as_words(rows) if short_tokens else rows).collect(engine="streaming")

    def parsed(text: Path | bytes) -> pl.DataFrame:
        words = dict.fromkeys(numbers[1:], missing) if missing else None
        options: dict[str, Any] = {"separator": "\t", "has_header": False, "quote_char": None, "glob": False}
        return collected(pl.scan_csv(text, schema=schema, null_values=words, **options))

    def parquet_column(name: str) -> pl.Series:
        return collected(pl.scan_parquet(files, glob=False).select(name)).to_series()

    is_parquet = files[0].suffix == ".parquet"
    if is_parquet and len(files) == 1:
        column = parquet_column  # as quick as reading all at once, in less memory
    elif is_parquet:
        column = collected(pl.scan_parquet(files, glob=False)).get_column
    elif len(files) == 1:
        column = parsed(files[0]).get_column
    else:
        with ThreadPoolExecutor(thread_count()) as pool:
            column = pl.concat(pool.map(lambda group: parsed(b"".join(map(_text, group))), _groups(files))).get_column

    def factorize(name: str) -> tuple[Any, Any]:
        codes, tokens = coded(pa.chunked_array(column(name)))  # strings stay as polars' views, which spares a copy
        if pa.types.is_integer(tokens.type):
            return codes, tokens
        tokens = tokens.cast(pa.large_string())
        return codes, pc.if_else(pc.equal(tokens, ""), None, tokens)  # Arrow codes a null view as an empty one

    save_columns(numbers, sparse, Path(out), lambda name: column(name).cast(pl.Float32).to_numpy(), factorize)


def unpack(folder: PathLike) -> None:
    """Decompress each file on all cores, and keep nothing: a limit for any reader of them."""

    def read(file: Path) -> None:
        with xopen(file, "rb", threads=0) as opened:
            while opened.read(1 << 20):
                pass

    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(read, Path(folder).iterdir()))


def _groups(files: list[Path]) -> list[list[Path]]:
    size = max(1, _JOINED_BYTES // files[0].stat().st_size)
    return [files[first : first + size] for first in range(0, len(files), size)]


def _text(file: Path) -> bytes:
    content = file.read_bytes()
    return isal_zlib.decompress(content, _GZIP_FORMAT) if file.suffix == ".gz" else content
