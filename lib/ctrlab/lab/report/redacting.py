"""Takes this machine's paths and the log's tokens out of what a report passes on."""

import html
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctrlab.store import Store

# Not after a word, as in "and/or", nor in a URL or a closing tag.
_FOLDERS = re.compile(r"(?<![\w.~/<:*)\]}…-])(/[\w.-]+)/(?:[^\s/\"'<>`]+/)*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_QUOTED = re.compile(r"""(?<=')[^'\n]+(?=')|(?<=")[^"\n]+(?=")""")
# The examples in the warnings of `prepare`.
_EXAMPLES = re.compile(
    r"(?<=turned tokens into numbers), such as \S+,(?= in )"
    r"|(?<=begin or end with a space), such as .*(?=, and so differ)"
    r"|(?<=numbers )such as \S+ (?=are read as fractions)"
)


def _without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


class Redactor:
    """A path into the report becomes relative to it. Any other keeps only its end: "…/train.txt"."""

    def __init__(self, out: Path, store: Store | None, other_folders: list[Path]) -> None:
        self._store = store
        logs = [Path(source["path"]).parent for source in store.manifest["sources"]] if store else []
        # Known by name, since a pattern cannot tell where a path with spaces ends.
        usual = [Path.home(), Path.cwd(), Path(sys.prefix), Path(tempfile.gettempdir())]
        folders = dict.fromkeys([*usual, *logs, *other_folders], "…")
        self._stand_ins = {
            spelling: stand_in
            for folder, stand_in in (folders | {out: "."}).items()
            for path in {os.path.abspath(folder), str(folder.resolve())} - {"/"}
            for spelling in (path, html.escape(path), json.dumps(path)[1:-1], repr(path)[1:-1])
        }
        longest_first = sorted(self._stand_ins, key=len, reverse=True)
        self._known = re.compile(f"(?<![\\w.<…])(?:{'|'.join(map(re.escape, longest_first))})(?![\\w-]|\\.\\w)")

    def apply(self, content: Any) -> Any:
        """To each string of anything that JSON can hold."""
        if isinstance(content, dict):
            return {key: self.apply(value) for key, value in content.items()}
        if isinstance(content, list):
            return [self.apply(value) for value in content]
        if not isinstance(content, str):
            return content
        text = self._known.sub(lambda found: self._stand_ins[found[0]], _EXAMPLES.sub("", content))
        return _FOLDERS.sub(lambda found: "…/" if os.path.isdir(found[1]) else found[0], text)

    def message(self, text: str) -> str:
        """An error or a warning, which may quote a token that nobody asked to see."""
        tokens = self._tokens_among(_QUOTED.findall(text))
        return self.apply(_QUOTED.sub(lambda found: "…" if found[0] in tokens else found[0], text))

    def _tokens_among(self, words: list[str]) -> set[str]:
        found: set[str] = set()
        for column in self._store.vocab.values() if self._store and words else []:
            is_asked = pc.is_in(column.tokens, pa.array(words).cast(column.tokens.type))
            found.update(column.tokens.filter(is_asked).cast(pa.string()).to_pylist())
        return found

    def notebook(self, notebook: dict[str, Any]) -> dict[str, Any]:
        """In place."""
        notebook["metadata"].pop("widgets", None)
        notebook["metadata"] = self.apply(notebook["metadata"])
        for cell in notebook["cells"]:
            cell["source"] = self.apply(cell["source"])
            for output in cell.get("outputs", []):
                self._output(output)
        return notebook

    def _output(self, output: dict[str, Any]) -> None:
        if output["output_type"] == "error":
            output["evalue"] = self.message(output["evalue"])
            output["traceback"] = [self.message(_without_colours(line)) for line in output["traceback"]]
        elif output["output_type"] == "stream":
            redact = self.message if output["name"] == "stderr" else self.apply
            output["text"] = redact(_without_colours("".join(output["text"])))
        else:
            for kind, content in output["data"].items():
                if kind.startswith("text/") or kind.endswith("json"):
                    output["data"][kind] = self.apply(content)
