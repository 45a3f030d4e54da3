"""`word2id.pkl`: one dict for all token columns, numbered in order of first sight, with `***` for an empty field."""

import collections
import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ctrlab.errors import DataError
from ctrlab.logs.detect import NoRowsError, detect_layout
from ctrlab.logs.files import Logs, find_files, open_log, reading
from ctrlab.logs.keys import Keys
from ctrlab.logs.parser import Parser
from ctrlab.logs.tokens import TokenTable
from ctrlab.util.files import PathLike, local_path, replacing

EMPTY = "***"


def build_word2id(logs: Logs, save_path: PathLike | None = None) -> dict[str, int]:
    """From a text log, a folder of segments or a list of files."""
    table = TokenTable()
    for file in find_files(logs):
        with suppress(NoRowsError):
            _add_tokens(file, table)
    tokens = table.contents()[0][1:].to_pylist()
    word2id = dict(zip(tokens, range(len(tokens)), strict=True))
    if save_path is not None:
        save_word2id(word2id, save_path)
    return word2id


def _add_tokens(path: Path, table: TokenTable) -> None:
    layout = detect_layout(path)
    if not layout.delimiter:
        raise DataError(f"{path} is Parquet, and the recipes read text. Use ctrlab.prepare.")
    parser = Parser(layout)
    lines = layout.lines_before
    with open_log(path) as file, reading(path):
        file.read(layout.start)
        while parser.read(file):
            for block in parser.blocks():
                if block.bad:
                    raise DataError(f"{path}, line {lines + block.bad[0].line}: {block.bad[0].cause}")
                columns = [keys.words for keys in block.keys]
                words = np.stack(columns, axis=1).reshape(-1)  # row by row, which is the order of first sight
                words[words == 0] = int.from_bytes(EMPTY.encode(), "little")
                text = next((keys.long.text for keys in block.keys if keys.long), None)
                table.add(Keys.of_text(words, text), np.empty(len(words), np.int32))
            lines += block.lines


def save_word2id(word2id: Mapping[str, int], path: PathLike) -> None:
    with replacing(local_path(path)) as draft, open(draft, "wb") as file:
        pickle.dump({str(token): int(number) for token, number in word2id.items()}, file)


class _DictsOnly(pickle.Unpickler):
    """A pickle can only run code that it can name, and this lets it name nothing but dicts."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "collections" and name in ("OrderedDict", "defaultdict"):
            return getattr(collections, name)
        if (module, name) == ("builtins", "int"):  # the factory of a defaultdict
            return int
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def load_word2id(path: PathLike) -> dict[str, int]:
    """Reads the pickle without running any code that it holds."""
    path = local_path(path)
    if not path.is_file():
        raise DataError(f"{path}: no such file. Make it with build_word2id(log, save_path).")
    with open(path, "rb") as file:
        try:
            loaded = _DictsOnly(file).load()
        except Exception as error:  # a damaged pickle raises nearly anything
            raise DataError(f"{path} is not a plain pickled dict: {error}") from None
    if not isinstance(loaded, dict) or set(map(type, loaded)) - {str} or set(map(type, loaded.values())) - {int}:
        raise DataError(f"{path} is not a dict from strings to integers")
    return loaded if type(loaded) is dict else dict(loaded)
