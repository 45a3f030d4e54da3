"""Which files a vocabulary has counted, so that extending it does not count the same rows twice in silence.

An exact copy of a counted file is known by its digest, and is not counted again. A file that has since grown, or been
packed or unpacked, is known only by how it begins. That does not prove which of its rows are old, so it is counted,
and the user is warned.
"""

import hashlib
from itertools import islice
from pathlib import Path
from typing import Any

from ctrlab.logs.files import open_log, reading
from ctrlab.logs.files.names import is_archive
from ctrlab.logs.layout import MAX_LINE
from ctrlab.preparing.sources import Source
from ctrlab.store.vocab import Vocab
from ctrlab.util.files import digest

_FIRST_ROWS = 32


def is_counted(source: Source, base: Vocab) -> bool:
    return source.content_digest in base.facts["counted"]


def beginnings(sources: list[Source], base: Vocab | None) -> list[dict[str, Any]]:
    """How each file begins that `base` has counted, or that is counted now, for the manifest."""
    found = list(known_beginnings(base))
    for source in sources:
        if base is None or not is_counted(source, base):
            rows = _first_rows(source)
            found.append({"name": source.path.name, "digest": digest(rows)})
    return found


def known_beginnings(base: Vocab | None) -> list[dict[str, Any]]:
    return [] if base is None else base.manifest.get("beginnings", [])


def counted_twice(sources: list[Source], base: Vocab) -> list[str]:
    """A message for each file whose rows `base` has probably counted already, in another file."""
    # A store of the first release does not say how its files begin, which leaves only their names to go by.
    old_sources = [] if "beginnings" in base.manifest else base.manifest["sources"]
    old_names = {_unpacked_name(Path(source["path"])) for source in old_sources}
    messages = []
    for source in sources:
        if is_counted(source, base):
            continue
        if name := _begins_like(source, base):
            sign = f"begins with the same rows as the {name}"
        elif _unpacked_name(source.path) in old_names:
            sign = "is named like a file"
        else:
            continue
        messages.append(
            f"{source.path.name} {sign} that the vocabulary has counted. Rows that are in both will be counted twice. "
            "To count each once, extend the vocabulary with a file of only the new rows."
        )
    return messages


def _unpacked_name(path: Path) -> str:
    return path.stem if is_archive(path) else path.name


def _begins_like(source: Source, base: Vocab) -> str | None:
    """The name of a counted file whose first rows are those of `source`."""
    rows = _first_rows(source)
    digests = {digest(rows[:count]) for count in range(1, len(rows) + 1)}  # the counted file may have had fewer
    return next((known["name"] for known in known_beginnings(base) if known["digest"] in digests), None)


def _first_rows(source: Source) -> list[str]:
    """A hash of each of the file's first rows, which packing the file or changing its line ends leaves as it is."""
    if source.layout.delimiter:
        with open_log(source.path) as file, reading(source.path):
            file.read(source.layout.start)
            lines = iter(lambda: file.readline(MAX_LINE), b"")
            rows = [line.rstrip(b"\r\n") for line in islice(lines, _FIRST_ROWS)]
    else:
        from ctrlab.logs import parquet

        _, fields = parquet.head(source.path, _FIRST_ROWS)
        rows = [repr(row).encode() for row in fields]
    return [hashlib.sha256(row).hexdigest() for row in rows]
